"""The table operations that workflows use, implemented on Spark and in process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from mixclust_spark.features.fields import Field
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.summarize.sums import WeightUnits

Mapper = Callable[[Iterable[np.ndarray]], Iterator[pa.RecordBatch]]
Reducer = Callable[[Iterable[pa.RecordBatch]], Iterator[tuple[int, bytes]]]


class Weighting(NamedTuple):
    """The source of row weights. If `field` is None, every row is one unit of weight 1."""

    field: Field | None = None
    units: WeightUnits = WeightUnits()
    total: float | None = None  # the weight of all rows


class RowCount(NamedTuple):
    rows: int
    min_weight: float = 1.0  # row weights; NaN if any is null or not finite
    max_weight: float = 1.0
    total_weight: float | None = None  # None if the rows have no weights


class EventCount(NamedTuple):
    usable: int  # with an entity, and not after the cutoff
    no_entity: int
    no_time: int  # with an entity, as are `later`
    later: int
    latest_seconds: float | None  # of any event, also one with no entity


class OutputColumns(NamedTuple):
    """Columns to append. `compute` derives all of them from raw cells, on the executors."""

    compute: Callable[[np.ndarray], list[pa.Array]]
    schema: pa.Schema


class Table(Protocol):
    """`draw_rows` and `map_reduce` skip rows of weight 0.

    The `fields` of a method may be a model's, after `check_present` has validated them.
    """

    fields: list[Field]
    column_names: list[str]
    is_known_empty: bool  # empty, and known to be so without a Spark job

    def count_rows(self, weight: Field | None) -> RowCount: ...

    def compute_checksum(self) -> int:
        """Return a hash of every column's content that is independent of the row order."""

    def collect_if_small(
        self, fields: Sequence[Field], weighting: Weighting, row_count: int
    ) -> "Table":
        """Return an in-process copy of `fields` if the table is small, and otherwise `self`."""

    def filter_rows(
        self, fields: Sequence[Field], field: Field, excluded: Sequence[str | float]
    ) -> "Table":
        """Return `fields` of the rows whose `field` is neither missing nor in `excluded`."""

    def measure_array_lengths(self, fields: Sequence[Field]) -> list[tuple[int, int]]:
        """Return each field's minimum and maximum non-empty array length, or (0, 0)."""

    def draw_rows(
        self, fields: Sequence[Field], weighting: Weighting, rate: float, min_units: float = 0
    ) -> pa.Table:
        """Return the distinct rows whose content hash is in the lowest fraction `rate` of the
        hash range, and whose duplicates total at least `min_units`.

        The columns are `fields`, the hash (int64), the duplicate count and the weight in units.
        """

    def map_reduce(
        self, plan: ColumnPlan, weighting: Weighting, mapper: Mapper, reducer: Reducer
    ) -> dict[int, bytes]:
        """Run one pass. `mapper` receives a partition as batches of raw cells, with the weight in
        units as the last column. `reducer` receives its `RECORD_SCHEMA` batches, sorted."""

    def with_columns(self, plan: ColumnPlan, outputs: OutputColumns) -> Any:
        """Return the user's frame with `outputs` appended."""


def compute_hash_threshold(rate: float) -> int:
    """Return the maximum int64 hash in the lowest fraction `rate` of the hash range."""
    return min(int(rate * 2**64) - 2**63, 2**63 - 1)
