"""The error of `profile()` against `profile(df)`: python -m benchmarks.profiles [--rows N]"""

import argparse

from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust
from mixclust_spark.model.settings import CHOICES


def estimate_errors(model, frame):
    """Return the maximum errors of sizes (relative to all rows) and of standardised means."""
    estimate, exact = model.profile(), model.profile(frame)
    numbers = [name for name, kind in model.inputKinds.items() if kind == "number"]
    sizes = (estimate["rows"] - exact["rows"]).abs() / len(frame)
    means = (estimate[numbers] - exact[numbers]).abs() / frame[numbers].std()
    return sizes.max(), means.max().max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--methods", nargs="+", default=CHOICES["method"])
    arguments = parser.parse_args()
    frame = PlantedClusters().draw_rows(arguments.rows).to_pandas()
    print("| Method | Worst size | Worst mean |\n|---|---|---|")
    for method in arguments.methods:
        sizes, means = estimate_errors(MixClust(k=8, method=method).fit(frame), frame)
        print(f"| `{method}` | {sizes:.2%} | {means:.2%} |", flush=True)


if __name__ == "__main__":
    main()
