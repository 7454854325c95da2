"""Every summarizer with every method on one large table, through Spark, in two partitionings.

python -m benchmarks.papers_flights DATA/large/flights.parquet [--methods annce,mixture]
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import product
from unittest import mock

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from mixclust_spark import MixClust
from mixclust_spark.backends.spark import table as spark_table
from mixclust_spark.model.settings import CHOICES
from mixclust_spark.workflows import fit


def fit_with_merge_time(estimator, table):
    """The model, and the CPU seconds of its driver stage."""
    find_clusters, seconds = fit.find_clusters, []

    def time_find_clusters(*arguments):
        start = time.process_time()
        clustering = find_clusters(*arguments)
        seconds.append(time.process_time() - start)
        return clustering

    with mock.patch.object(fit, "find_clusters", time_find_clusters):
        return estimator.fit(table), sum(seconds)


def compute_fingerprint(model, table):
    """For each cluster, its number of rows and the sum of their hashes."""
    content = F.xxhash64(*table.columns).cast("decimal(38,0)")
    return sorted(
        model.transform(table).groupBy("prediction").agg(F.count("*"), F.sum(content)).collect()
    )


@mock.patch.object(spark_table, "_MAX_COLLECTED_CELLS", 0)  # so that the partitions do the work
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a Parquet file")
    parser.add_argument("--methods", type=lambda text: text.split(","), default=CHOICES["method"])
    arguments = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")
    table = spark.read.parquet(arguments.table)
    with tempfile.TemporaryDirectory() as directory:
        table.repartition(7).write.parquet(f"{directory}/shuffled")
        shuffled, agreed = spark.read.parquet(f"{directory}/shuffled"), []
        for summarizer, method in product(CHOICES["summarizer"], arguments.methods):
            estimator = MixClust(summarizer=summarizer, method=method)
            model, seconds = fit_with_merge_time(estimator, table)
            clusters = compute_fingerprint(model, table)
            agreed.append(clusters == compute_fingerprint(estimator.fit(shuffled), shuffled))
            print(
                f"{summarizer:9}{method:14}{sum(row[1] for row in clusters):>10,} rows"
                f"{len(clusters):4} clusters  merge {seconds:4.1f} s  same labels: {agreed[-1]}",
                flush=True,
            )
    spark.stop()
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
