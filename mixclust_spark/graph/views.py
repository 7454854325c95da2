"""Temporary views, which keep Spark Connect's messages small."""

import uuid
from contextlib import ExitStack

from pyspark.sql import DataFrame

from mixclust_spark.backends.table import is_connect


def as_view(table: DataFrame, cleanup: ExitStack | None = None) -> DataFrame:
    """Register `table` as a temporary view on Spark Connect. `cleanup` drops the view.

    Connect sends a plan in one message of limited size, and repeats the rows of a local table at
    every reference. A view is sent once, and remains valid after the views that it reads are
    dropped.
    """
    spark, name = table.sparkSession, f"mixclust_{uuid.uuid4().hex}"
    if not is_connect(spark):
        return table
    table.createTempView(name)
    if cleanup:
        cleanup.callback(spark.catalog.dropTempView, name)
    return spark.table(name)
