"""Backend selection for a user's frame."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

from mixclust_spark.backends.arrow.frames import ArrowTable, PandasTable
from mixclust_spark.backends.protocol import Table
from mixclust_spark.errors import MixClustError


def as_table(frame: Any) -> Table:
    if isinstance(frame, pd.DataFrame):
        return PandasTable(frame)
    if nw.dependencies.is_into_dataframe(frame):
        return ArrowTable(frame)
    if hasattr(type(frame), "mapInArrow"):
        from mixclust_spark.backends.spark.table import SparkTable

        return SparkTable(frame)
    type_name = f"{type(frame).__module__}.{type(frame).__name__}".removeprefix("builtins.")
    hint = "Call its to_spark()" if hasattr(type(frame), "to_spark") else "Convert it to one"
    hint = "Call its collect()" if type_name.endswith(".LazyFrame") else hint
    raise MixClustError(
        f"Expected a Spark, pandas or Polars DataFrame, or an Arrow table; got {type_name}. {hint}."
    )


def is_connect(session: Any) -> bool:
    return ".connect." in type(session).__module__
