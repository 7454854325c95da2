"""The `Table` protocol in process, with no JVM."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.backends.arrow.content_hash import compute_content_hashes
from mixclust_spark.backends.arrow.values import convert_zone, truncate_texts
from mixclust_spark.backends.protocol import (
    Mapper,
    OutputColumns,
    Reducer,
    RowCount,
    Weighting,
    compute_hash_threshold,
)
from mixclust_spark.features.fields import Field, FieldIndex
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.raw import get_list_lengths, to_floats
from mixclust_spark.summarize.partitions import RECORD_SCHEMA

_BATCH_CELLS = 500_000
_MIN_ROWS_PER_THREAD = 20_000


class LocalTable:
    """A subclass in `frames` reads the user's frame, and appends columns to it."""

    def __init__(
        self, names: list[str], field_values: list[tuple[Field, pa.Array]], row_count: int
    ) -> None:
        self.column_names, self.row_count, self.is_known_empty = names, row_count, row_count == 0
        self.fields = [field for field, _ in field_values]
        self._values = dict(field_values)
        self._index = FieldIndex(self.fields)
        self._hashes: dict[tuple[Field, ...], np.ndarray] = {}

    def get_values(self, field: Field) -> pa.Array:
        stored_field = self._index.find_counterparts(field)[0]
        values = self._values[stored_field]
        return (
            convert_zone(values, stored_field, field)
            if stored_field.has_other_zone_awareness(field)
            else values
        )

    def count_rows(self, weight: Field | None) -> RowCount:
        if weight is None or self.is_known_empty:
            return RowCount(self.row_count)
        weights = to_floats(self.get_values(weight))
        return RowCount(
            len(weights), float(weights.min()), float(weights.max()), float(weights.sum())
        )

    def compute_checksum(self) -> int:
        total = int(self._compute_hashes(self.fields).sum())
        # Columns that cannot be clustered, such as a binary key, also distinguish two batches.
        opaque_names = {field.path[0] for field in self.fields if field.kind == "other"}
        columns = {
            index: pd.Series(map(_to_hashable, self._get_objects(index)), dtype=object)
            for index, name in enumerate(self.column_names)
            if name in opaque_names
        }
        if columns:
            total += int(pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).sum())
        return total

    def collect_if_small(
        self, fields: Sequence[Field], weighting: Weighting, row_count: int
    ) -> "LocalTable":
        return self

    def filter_rows(
        self, fields: Sequence[Field], field: Field, excluded: Sequence[str | float]
    ) -> "LocalTable":
        values = self.get_values(field)
        if field.kind == "number":
            numbers = to_floats(values)
            mask = ~np.isnan(numbers) & ~np.isin(numbers, excluded)
        else:
            missing = pa.array([None, *excluded], pa.large_string())
            mask = ~np.asarray(pc.is_in(values.cast(pa.large_string()), missing))
        if mask.all():
            return self
        field_values = [(each, self.get_values(each).filter(mask)) for each in fields]
        return LocalTable([each.name for each in fields], field_values, int(mask.sum()))

    def measure_array_lengths(self, fields: Sequence[Field]) -> list[tuple[int, int]]:
        lengths = [n[n > 0] for n in (get_list_lengths(self.get_values(field)) for field in fields)]
        return [(int(n.min()), int(n.max())) if len(n) else (0, 0) for n in lengths]

    def draw_rows(
        self, fields: Sequence[Field], weighting: Weighting, rate: float, min_units: float = 0
    ) -> pa.Table:
        if tuple(fields) not in self._hashes:
            self._hashes[tuple(fields)] = self._compute_hashes(fields)
        hashes, units = self._hashes[tuple(fields)], self._compute_units(weighting)
        indices = np.flatnonzero((hashes <= compute_hash_threshold(rate)) & (units > 0))
        if min_units:
            inverse = pd.factorize(hashes[indices])[0]
            indices = indices[np.bincount(inverse, units[indices])[inverse] >= min_units]
        inverse, distinct = pd.factorize(hashes[indices])
        representatives = np.empty(len(distinct), np.int64)
        representatives[inverse] = indices
        columns = [truncate_texts(self.get_values(f).take(representatives), f.kind) for f in fields]
        columns += [distinct, np.bincount(inverse), np.bincount(inverse, units[indices])]
        return pa.table(columns, names=[str(index) for index in range(len(columns))])

    def map_reduce(
        self, plan: ColumnPlan, weighting: Weighting, mapper: Mapper, reducer: Reducer
    ) -> dict[int, bytes]:
        units = self._compute_units(weighting)

        def iter_weighted_batches(partition: range) -> Iterator[np.ndarray]:
            for rows, raw in self._iter_raw_batches(plan, partition):
                raw = np.column_stack([raw, units[rows]])
                yield raw if weighting.field is None else raw[raw[:, -1] > 0]

        results = self._map_partitions(
            lambda partition: list(mapper(iter_weighted_batches(partition)))
        )
        records = pa.Table.from_batches(
            [batch for partition in results for batch in partition], RECORD_SCHEMA
        )
        ordered = records.sort_by([("key", "ascending"), ("order", "ascending")])
        return dict(reducer(ordered.to_batches(max_chunksize=10_000)))

    def with_columns(self, plan: ColumnPlan, outputs: OutputColumns) -> Any:
        def compute_outputs(partition: range) -> list[list[pa.Array]]:
            return [outputs.compute(raw) for _, raw in self._iter_raw_batches(plan, partition)]

        batches = [
            batch for partition in self._map_partitions(compute_outputs) for batch in partition
        ]
        columns = (
            pa.chunked_array([batch[index] for batch in batches], added.type)
            for index, added in enumerate(outputs.schema)
        )
        return self._append_columns(pa.table(list(columns), outputs.schema.names))

    def create_frame(self, table: pa.Table) -> Any:
        """Return `table` as a frame of the user's type."""
        raise NotImplementedError

    def _append_columns(self, added: pa.Table) -> Any:
        raise NotImplementedError

    def _get_objects(self, column_index: int) -> list[Any]:
        raise NotImplementedError

    @cached_property
    def _partitions(self) -> list[range]:
        row_count = self.row_count
        size = max(-(-row_count // pa.cpu_count()), _MIN_ROWS_PER_THREAD)
        return [range(start, min(start + size, row_count)) for start in range(0, row_count, size)]

    def _map_partitions(self, function: Callable[[range], Any]) -> list[Any]:
        """The kernels and Arrow release the GIL."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(function, self._partitions))

    def _iter_raw_batches(
        self, plan: ColumnPlan, partition: range
    ) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(_BATCH_CELLS // len(plan.sources), 4000)
        values = {field.name: self.get_values(field) for field in plan.fields}
        for start in partition[::step]:
            rows = slice(start, min(start + step, partition.stop))
            yield rows, plan.to_raw({name: column[rows] for name, column in values.items()})

    def _compute_units(self, weighting: Weighting) -> np.ndarray:
        if weighting.field is None:
            return np.ones(self.row_count)
        return np.ceil(to_floats(self.get_values(weighting.field)) / weighting.units.size)

    def _compute_hashes(self, fields: Sequence[Field]) -> np.ndarray:
        hashes, values = np.empty(self.row_count, np.int64), list(map(self.get_values, fields))

        def fill_hashes(partition: range) -> None:
            for start in partition[::50_000]:  # small enough for the CPU cache
                rows = slice(start, min(start + 50_000, partition.stop))
                columns = (column[rows] for column in values)
                hashes[rows] = compute_content_hashes(columns, rows.stop - start)

        self._map_partitions(fill_hashes)
        return hashes


def _to_hashable(value: Any) -> bytes | None:
    if value is None or value is pd.NA:
        return None
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogatepass")
