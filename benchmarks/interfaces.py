"""The interfaces that benchmarks/speed.py times."""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.suite import compute_ari

_SCORED_ROWS = 200_000


class PandasInterface:
    def __init__(self, arguments, cleanup):
        pass

    def read_parquet(self, path):
        return pd.read_parquet(path)

    def take_rows(self, frame, rows):
        return frame.head(rows)

    def materialize_frame(self, frame):
        """pandas is eager, so there is nothing to compute."""

    def to_pandas(self, frame):
        return frame

    def compute_ari(self, frame, label):
        if "label" not in frame.columns:
            return None
        labelled = self.to_pandas(
            label(self.take_rows(frame, _SCORED_ROWS))[["label", "prediction"]]
        )
        return compute_ari(labelled["label"], labelled["prediction"])


class SparkInterface:
    """A local session with default settings, except for the heap size."""

    compute_ari = PandasInterface.compute_ari

    def __init__(self, arguments, cleanup):
        from pyspark.sql import SparkSession

        os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
        self.spark = self.configure_builder(SparkSession.builder, arguments, cleanup).getOrCreate()
        cleanup.callback(self.spark.stop)

    def configure_builder(self, builder, arguments, cleanup):
        quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings = quiet | {"spark.log.level": "ERROR", "spark.driver.memory": arguments.heap}
        return builder.master("local[*]").config(map=settings)

    def read_parquet(self, path):
        return self.spark.read.parquet(path)

    def take_rows(self, frame, rows):
        return frame.limit(rows)

    def materialize_frame(self, frame):
        frame.write.format("noop").mode("overwrite").save()

    def to_pandas(self, frame):
        return frame.toPandas()


class ConnectInterface(SparkInterface):
    def configure_builder(self, builder, arguments, cleanup):
        from tests.deploy.servers import start_connect_server

        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        environment = {"JAVA_TOOL_OPTIONS": "", "SPARK_DRIVER_MEMORY": arguments.heap}
        return builder.remote(cleanup.enter_context(start_connect_server(directory, **environment)))


INTERFACES = {"spark": SparkInterface, "connect": ConnectInterface, "pandas": PandasInterface}
