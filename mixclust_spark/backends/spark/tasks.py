"""The functions that Spark runs on the executors. They import none of the driver's code."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from mixclust_spark.backends.protocol import Mapper, Reducer

Compute = Callable[[np.ndarray], list[pa.Array]]
Derive = Callable[[np.ndarray], np.ndarray]
Task = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]

TEXT_SEPARATOR, NULL_MARKER = b"\xff", b"\xfe"  # neither occurs in UTF-8

_LZ4_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_WARNING_FILTERS_LOCK = threading.RLock()  # catch_warnings is not thread-safe
_HEADER_BYTES = 500  # per column, whatever the row count


@contextmanager
def suppress_pandas_warning() -> Iterator[None]:
    """pyspark warns of pandas 3 even for Arrow functions, which never touch pandas."""
    with _WARNING_FILTERS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def map_in_arrow(frame: Any, task: Task, schema: Any) -> Any:
    with suppress_pandas_warning():
        return frame.mapInArrow(task, schema)


def _to_raw_cells(lists: Sequence[pa.Array]) -> np.ndarray:
    """Return a (rows, cells) array from columns of equal-length lists, with NaN for null."""
    return _stack_blocks([a.flatten().to_numpy(zero_copy_only=False) for a in lists], len(lists[0]))


def _stack_blocks(cells: list[np.ndarray], row_count: int) -> np.ndarray:
    blocks = [block.reshape(row_count, -1) for block in cells]
    return (np.hstack(blocks) if len(blocks) > 1 else blocks[0]).astype(np.float64, copy=False)


def make_serialize_task(
    column_count: int, max_bytes_per_row: float, max_compressed_bytes_per_row: float
) -> Task:
    """Unpack each batch of `sql.pack_by_type` into `column_count` columns, and serialize it.

    A partition stops at a batch that exceeds a byte limit, or in which a text has the separator.
    """

    def serialize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            row_count = len(batch)
            if batch.nbytes > max_bytes_per_row * row_count:
                return
            cells = list(map(_unpack_cells, batch.columns))
            if sum(map(len, cells)) != column_count * row_count:
                return
            arrays = [
                pack.take(indices)
                for pack in cells
                for indices in np.arange(len(pack)).reshape(row_count, -1).T
            ]
            payload = serialize_batch(
                pa.record_batch(arrays, names=list(map(str, range(column_count))))
            )
            if (
                len(payload)
                > max_compressed_bytes_per_row * row_count + _HEADER_BYTES * column_count
            ):
                return
            yield pa.record_batch([[payload]], names=["batch"])

    return serialize_batches


def _unpack_cells(pack: pa.Array) -> pa.Array:
    """Return the cells in row-major order."""
    if pa.types.is_list(pack.type) or pa.types.is_large_list(pack.type):
        return pack.flatten()
    cells = pc.split_pattern(pack.cast(pa.binary()), TEXT_SEPARATOR).flatten()
    return pc.if_else(pc.equal(cells, NULL_MARKER), None, cells).view(pa.string())


def serialize_batch(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_LZ4_OPTIONS) as stream:
        stream.write_batch(batch)
    return sink.getvalue().to_pybytes()


def make_map_task(mapper: "Mapper", derive: Derive) -> Task:
    return lambda batches: mapper(derive(_to_raw_cells(b.columns)) for b in batches if len(b))


def make_reduce_task(reducer: "Reducer") -> Task:
    def reduce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for key, payload in reducer(batches):
            yield pa.record_batch([[key], [payload]], names=["key", "payload"])

    return reduce_batches


def make_arrow_udf(compute: Compute, derive: Derive, schema: pa.Schema) -> Callable[..., pa.Array]:
    def mixclust(*lists: pa.Array) -> pa.Array:
        return _combine_columns(
            compute(derive(_to_raw_cells(lists))) if len(lists[0]) else None, schema
        )

    mixclust.__annotations__ = {}  # to read them pyspark imports pandas, and warns about pandas 3
    return mixclust


def make_pandas_udf(compute: Compute, derive: Derive, schema: pa.Schema) -> Callable[..., Any]:
    def mixclust(*lists: Any) -> Any:
        columns = None
        if row_count := len(lists[0]):
            cells = [np.concatenate(series.to_numpy()) for series in lists]
            columns = compute(derive(_stack_blocks(cells, row_count)))
        result = _combine_columns(columns, schema)
        return (pa.Table.from_struct_array(result) if len(schema) > 1 else result).to_pandas()

    mixclust.__annotations__ = {}
    return mixclust


def _combine_columns(columns: list[pa.Array] | None, schema: pa.Schema) -> pa.Array:
    """Return the only column, or a struct of all. `columns` is None for an empty batch."""
    columns = columns or [pa.array([], type_) for type_ in schema.types]
    names = [f"c{index}" for index in range(len(columns))]
    return pa.StructArray.from_arrays(columns, names) if len(columns) > 1 else columns[0]
