"""The join of two labelled snapshots on their key."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import Field

_QUERY = """
SELECT COALESCE(before, -1) AS before, COALESCE(after, -1) AS after,
  COUNT(*) AS key_count, MAX(row_count) AS max_rows
FROM (
  SELECT MAX(before) AS before, MAX(after) AS after,
    GREATEST(COUNT(before), COUNT(after)) AS row_count
  FROM (
    SELECT id, label AS before, NULL AS after FROM {first}
    UNION ALL SELECT id, NULL, label FROM {second}
  ) WHERE id IS NOT NULL GROUP BY id
) GROUP BY 1, 2
"""


def count_transitions(tables: Sequence[Any], keys: Sequence[Field], label_col: str) -> pd.DataFrame:
    """Return `key_count` by the labels `before` and `after`, which are -1 for an absent key.

    `max_rows` is the highest number of rows that one of those keys has in a snapshot.
    """
    label, sides = Field((label_col,), "number"), list(zip(tables, keys, strict=True))
    is_local = [isinstance(table, LocalTable) for table in tables]
    if all(is_local):
        import duckdb

        with duckdb.connect() as connection:
            for name, (table, key) in zip(("old_rows", "new_rows"), sides, strict=True):
                columns = {"id": table.get_values(key), "label": table.get_values(label)}
                connection.register(name, pa.table(columns))
            return connection.sql(_QUERY.format(first="old_rows", second="new_rows")).df()
    if any(is_local):
        raise MixClustError("before and after must both be Spark DataFrames, or neither.")
    first, second = (
        table.frame.selectExpr(
            f"{table.get_leaf(key).untruncated_value} AS id",
            f"{table.get_leaf(label).sql} AS label",
        )
        for table, key in sides
    )
    return first.sparkSession.sql(_QUERY, first=first, second=second).toArrow().to_pandas()
