"""Quality and repeatability on large generated tables, through Spark, with k not given.

python -m benchmarks.at_scale [--rows 2000000]
"""

import argparse
import tempfile
from contextlib import ExitStack
from itertools import count

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks.interfaces import SparkInterface
from benchmarks.tables import (
    PlantedClusters,
    generate_interlocked_shapes,
    generate_separated_clusters,
)
from mixclust_spark import MixClust, MixClustModel

SIZES = (1000, 300, 100, 10, 1)


class SparkRunner:
    def __init__(self, spark, directory):
        self.spark, self.paths = spark, (f"{directory}/{index}" for index in count())

    def to_spark(self, frame):
        frame.to_parquet(path := next(self.paths), row_group_size=250_000)
        return self.spark.read.parquet(path)

    def fit_predict(self, frame):
        """Fit through Spark, and label through pandas to preserve the row order."""
        return MixClust().fit(self.to_spark(frame)).transform(frame)["prediction"]


def print_score(name, truth, labels):
    print(f"{name:44} k = {labels.nunique():<3} ARI {adjusted_rand_score(truth, labels):.4f}")


def measure_quality(runner, rows):
    for shape in ("rings", "moons", "spirals"):
        frame = generate_interlocked_shapes(shape, rows)
        print_score(f"{shape} with two categories", frame["label"], runner.fit_predict(frame))
    frame = PlantedClusters().draw_rows(rows).to_pandas()
    print_score("planted", frame["label"], runner.fit_predict(frame))
    print_score(
        "  by the rule that drew it",
        frame["label"],
        pd.Series(PlantedClusters().predict_bayes_labels(frame)),
    )
    for sizes in ((1000, 1), SIZES):
        for noise in (False, True):
            frame = generate_separated_clusters(sizes, rows, noise)
            labels = runner.fit_predict(frame)
            print_score(f"sizes {sizes}{', noise' * noise}", frame["label"], labels)
    for name, changed in {
        "another unit": frame.assign(x0=frame["x0"] * 1e-4),
        "1e12 added": frame.assign(x1=frame["x1"] + 1e12),
        "every row twice": pd.concat([frame, frame]),
    }.items():
        print_score(f"  {name}, against the last", labels, runner.fit_predict(changed)[:rows])


def measure_anomaly_detection(runner, rows):
    for name, spread in (("scattered", 6.0), ("in a burst", 0.02)):
        planted, rng = PlantedClusters(), np.random.default_rng(0)
        frame = planted.draw_rows(rows).to_pandas()
        anomalies = (
            rng.normal(rng.normal(0, 4, 10) * (spread < 1), spread, (100, 10)) * planted.scales
        )
        frame.iloc[:100, :10] = anomalies
        model = MixClust(outlierCol="score").fit(runner.to_spark(frame))
        auc = roc_auc_score(frame.index < 100, model.transform(frame)["score"])
        print(f"{'100 anomalies ' + name:44} k = {model.numClusters:<3} AUC {auc:.4f}")


def measure_repeatability(runner, rows):
    frame = PlantedClusters().draw_rows(rows).to_pandas()
    frame.iloc[:20, :10] += 40 * PlantedClusters().scales
    table = runner.to_spark(frame.rename_axis("row").reset_index())
    expected = None
    for name, arranged in {
        "1 partition": table.coalesce(1),
        "7 partitions, shuffled": table.repartition(7),
        "200 partitions, most empty, sorted": table.repartition(200, "c5").sortWithinPartitions(
            "x0"
        ),
    }.items():
        model = MixClust(excludeCols=["row"]).fit(arranged)
        labels = model.transform(frame)["prediction"]
        expected = labels if expected is None else expected
        outlier_weights = model._fitted.summaries.weights[model._fitted.summaries.means[:, 0] > 8]
        print(
            f"{name:44} same labels: {labels.equals(expected)}; outliers: {outlier_weights.sum():g}"
        )
    model.save(path := next(runner.paths))
    model = MixClustModel.load(path)
    through_spark = model.transform(table).select("row", "prediction").toPandas().set_index("row")
    same = [model.transform(frame)["prediction"], through_spark["prediction"].sort_index()]
    print(
        f"{'reloaded: pandas, Spark':44} same labels:", [np.array_equal(s, expected) for s in same]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--heap", default="3g")
    arguments = parser.parse_args()
    with ExitStack() as cleanup:
        directory = cleanup.enter_context(tempfile.TemporaryDirectory())
        runner = SparkRunner(SparkInterface(arguments, cleanup).spark, directory)
        measure_quality(runner, arguments.rows)
        measure_anomaly_detection(runner, arguments.rows // 2)
        measure_repeatability(runner, arguments.rows // 2)


if __name__ == "__main__":
    main()
