"""A nightly job that the tests run on each deployment: `job.py URL TABLE DIRECTORY [FLAG]`.

It writes to DIRECTORY the model, and each row's labels from that model and from its update.
`--report` adds a report and the versions in use, and `--stall` makes one task hang.
"""

import json
import logging
import os
import sys
import time
from pathlib import Path

from pyspark import TaskContext
from pyspark.sql import SparkSession

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.backends.spark import table as spark_table

PARTITIONS = 6
spark_table._MAX_COLLECTED_CELLS = 0  # so that the executors run every pass


def with_stalled_task(frame, directory):
    """Return a frame on which one task of the summarizing pass writes its process id and hangs."""
    armed, stalled = directory / "armed", directory / "stalled"

    def enable_stall(record):
        if getattr(record, "stage", None) == "Summarising":
            armed.touch()

    def yield_and_stall(batches):
        for batch in batches:
            yield batch
            is_target = TaskContext.get().partitionId() == PARTITIONS - 2
            if is_target and armed.exists() and not stalled.exists():
                armed.write_text(str(os.getpid()))
                armed.rename(stalled)
                time.sleep(300)

    logging.getLogger("mixclust_spark").setLevel(logging.INFO)
    logging.getLogger("mixclust_spark").addFilter(enable_stall)
    return frame.mapInArrow(yield_and_stall, frame.schema)


def main(url, table, directory, *flags):
    directory = Path(directory)
    builder = SparkSession.builder.config("spark.sql.shuffle.partitions", "4")
    if url.startswith("sc://"):
        spark = builder.remote(url).getOrCreate()
    else:
        quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        spark = builder.master(url).config(map=quiet).getOrCreate()
    frame = spark.read.parquet(table)
    source = frame.repartition(PARTITIONS)
    source = with_stalled_task(source, directory) if "--stall" in flags else source

    MixClust(excludeCols=["row"], outlierCol="odd").fit(source).save(directory / "model")
    model = MixClustModel.load(directory / "model")
    updated = model.update(frame).setPredictionCol("updated").setOutlierCol(None)
    labelled = updated.transform(model.transform(frame))
    labelled.select("row", "prediction", "odd", "updated").write.parquet(str(directory / "labels"))
    if "--report" in flags:
        model.report(directory / "report.html", frame)
        java = "java_method('java.lang.System', 'getProperty', 'java.specification.version')"
        versions = [sys.version_info[:2], spark.sql(f"SELECT {java}").first()[0], spark.version]
        (directory / "versions.json").write_text(json.dumps(versions))
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
