"""Bytes that the summarising pass sends to the driver, for few and for many partitions.

python -m benchmarks.driver_traffic [--rows 1000000] [--partitions 50 5000]
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.interfaces import SparkInterface
from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust
from mixclust_spark.backends.spark import table as spark_table
from mixclust_spark.summarize.partitions import SummaryPass


def measure_driver_traffic(frame):
    """Return the count and total bytes of the records that reach the driver."""
    finish = patch.object(
        SummaryPass, "collect_summaries", autospec=True, side_effect=SummaryPass.collect_summaries
    )
    with finish as spy, patch.object(spark_table, "_MAX_COLLECTED_CELLS", 0):
        MixClust(k=8).fit(frame)
    payloads = spy.call_args.args[1].values()
    return len(payloads), sum(map(len, payloads))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, nargs="+", default=[50, 5000])
    parser.add_argument("--heap", default="2g")
    arguments = parser.parse_args()
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        spark = SparkInterface(arguments, cleanup).spark
        frame = spark.read.parquet(
            PlantedClusters().write_parquet(directory / "rows", arguments.rows)
        )
        for count in arguments.partitions:
            records, size = measure_driver_traffic(frame.repartition(count))
            print(f"{count:>6,} partitions: {records} records, {size:,} bytes")


if __name__ == "__main__":
    main()
