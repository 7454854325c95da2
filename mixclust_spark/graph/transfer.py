"""Transfer of int64 tables between Spark and the driver, through Arrow."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from mixclust_spark.backends.spark.tasks import map_in_arrow

ROWS_PER_CHUNK = 100_000
MAX_BROADCAST_ROWS = 1_000_000
LABEL_SCHEMA = "node long, label long"


def to_matrix(table: pa.Table | pa.RecordBatch) -> np.ndarray:
    return np.column_stack([column.to_numpy() for column in table.columns])


def unpack_chunks(chunks: pa.Array | pa.ChunkedArray, column_count: int) -> np.ndarray:
    return np.frombuffer(b"".join(chunks.to_pylist()), np.int64).reshape(-1, column_count)


def upload_labels(spark: SparkSession, pairs: np.ndarray) -> DataFrame:
    """Create a DataFrame of `node` and `label` from an array of shape (nodes, 2)."""
    if len(pairs) <= ROWS_PER_CHUNK:
        return spark.createDataFrame(pa.table(list(pairs.T), ["node", "label"]), LABEL_SCHEMA)

    def expand_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch(list(unpack_chunks(batch["chunk"], 2).T), ["node", "label"])

    # Spark creates an object per row of a local table, so a few binary chunks are faster.
    chunks = [
        pairs[start : start + ROWS_PER_CHUNK].tobytes()
        for start in range(0, len(pairs), ROWS_PER_CHUNK)
    ]
    table = map_in_arrow(
        spark.createDataFrame(pa.table({"chunk": chunks})), expand_chunks, LABEL_SCHEMA
    )
    # Spark cannot estimate the row count of the chunks, so it needs a join hint.
    return table.hint("broadcast" if len(pairs) <= MAX_BROADCAST_ROWS else "merge")
