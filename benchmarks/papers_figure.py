"""Draw every method on six generated shapes, k given.

python -m benchmarks.papers_figure docs/images/methods.png
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust
from mixclust_spark.model.settings import CHOICES

ROWS = 1500


def generate_shapes():
    random, arm = np.random.default_rng(0), np.arange(ROWS) % 3
    radius = np.sqrt(random.uniform(1, 36, ROWS))
    angle = radius + arm * 2 * np.pi / 3
    spirals = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    blobs, blob_labels = make_blobs(ROWS, centers=[(-6, 0), (0, 0), (6, 3)], random_state=0)
    unequal = {"centers": [(0, 0), (6, 3), (6, -3)], "cluster_std": [1.8, 0.5, 0.5]}
    grid = [(x, y) for x in (0, 4.5, 9) for y in (0, 4.5, 9)]
    return {
        "rings": make_circles(ROWS, noise=0.05, factor=0.5, random_state=0),
        "moons": make_moons(ROWS, noise=0.08, random_state=0),
        "spirals": (spirals + random.normal(0, 0.12, (ROWS, 2)), arm),
        "stretched": (blobs @ [[0.35, 0.0], [-1.0, 1.2]], blob_labels),
        "unequal": make_blobs([1200, 200, 100], random_state=0, **unequal),
        "touching": make_blobs(ROWS, centers=grid, random_state=0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the PNG file to write")
    output, datasets, methods = (
        parser.parse_args().output,
        generate_shapes(),
        list(CHOICES["method"]),
    )
    figure = Figure(figsize=(12, 8.6), layout="constrained")
    panels = figure.subplots(len(datasets), len(methods), subplot_kw={"xticks": [], "yticks": []})
    for row, (name, (points, truth)) in zip(panels, datasets.items(), strict=True):
        frame = pd.DataFrame(points, columns=["x", "y"])
        row[0].set_ylabel(name, fontsize=12)
        for panel, method in zip(row, methods, strict=True):
            model = MixClust(k=truth.max() + 1, method=method, scaling="none").fit(frame)
            labels = model.transform(frame)["prediction"].to_numpy()
            panel.scatter(*points.T, s=3, c=colormaps["tab10"](labels), linewidths=0)
            score = f"{adjusted_rand_score(truth, labels):.2f}".replace("-0.00", "0.00")
            panel.set_xlabel(score, labelpad=2)
    for panel, method in zip(panels[0], methods, strict=True):
        panel.set_title(method)
    figure.savefig(output, dpi=90)
    Image.open(output).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(output)


if __name__ == "__main__":
    main()
