"""The `EventLog` protocol in process. DuckDB runs the aggregation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.backends.arrow.content_hash import compute_content_hashes
from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.backends.arrow.values import convert_zone, truncate_texts
from mixclust_spark.backends.protocol import EventCount, compute_hash_threshold
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import to_floats


class LocalEventLog:
    dialect = "duckdb"

    def __init__(self, table: LocalTable, entity: Field, time: Field | None) -> None:
        self.table, self.entity, self.time = table, entity, time
        keys = self._get_values(entity)
        if entity.kind == "text":
            self._has_entity = np.asarray(pc.not_equal(keys, "").fill_null(False))
        else:
            self._has_entity = np.isfinite(to_floats(keys))
        self._seconds = to_floats(self._get_values(time)) if time else np.zeros(len(keys))

    def count_events(self, cutoff: float) -> EventCount:
        seconds, known = self._seconds[self._has_entity], self._seconds[~np.isnan(self._seconds)]
        return EventCount(
            usable=int((seconds <= cutoff).sum()),
            no_entity=len(self._seconds) - len(seconds),
            no_time=int(np.isnan(seconds).sum()),
            later=int((seconds > cutoff).sum()),
            latest_seconds=float(known.max()) if len(known) else None,
        )

    def find_lowest_hashes(self, cutoff: float, rate: float, count: int) -> list[int]:
        hashes = self._entity_hashes[self._select_events(cutoff, compute_hash_threshold(rate))]
        return np.sort(pd.unique(hashes))[:count].tolist()

    def draw_events(
        self, fields: Sequence[Field], cutoff: float, max_hash: int, max_entity_events: int
    ) -> pa.Table:
        indices = self._select_events(cutoff, max_hash)
        columns = {name: values.take(indices) for name, values in self._read(fields).items()}
        values = [columns[f"field_{index}"] for index in range(len(fields))]
        hashes = pd.DataFrame(
            {
                "entity_hash": self._entity_hashes[indices],
                "event_hash": compute_content_hashes(values, len(indices)),
            }
        )
        kept = hashes.sort_values("event_hash").groupby("entity_hash").head(max_entity_events)
        columns = {name: truncate_texts(column, "text") for name, column in columns.items()}
        return pa.table(columns | dict(hashes.items())).take(kept.index.to_numpy())

    def run_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float = 1.0
    ) -> Any:
        return self.table.create_frame(self.collect_query(fields, build_query, rate))

    def collect_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float
    ) -> pa.Table:
        import duckdb

        source = pa.table(self._read(fields))
        if rate < 1:
            source = source.filter(self._entity_hashes <= compute_hash_threshold(rate))
        with duckdb.connect(config={"threads": pa.cpu_count()}) as connection:
            connection.register("events", source)
            return connection.sql(f"{build_query('events')} ORDER BY 1").to_arrow_table()

    @cached_property
    def _entity_hashes(self) -> np.ndarray:
        return compute_content_hashes([self._get_values(self.entity)], len(self._seconds))

    def _select_events(self, cutoff: float, max_hash: int) -> np.ndarray:
        is_usable = self._has_entity & (self._seconds <= cutoff)
        return np.flatnonzero(is_usable & (self._entity_hashes <= max_hash))

    def _read(self, fields: Sequence[Field]) -> dict[str, pa.Array]:
        columns = {f"field_{index}": self._get_values(field) for index, field in enumerate(fields)}
        if self.time:
            local_seconds = self._get_values(self.time)
            if self.time.zone:
                local_seconds = convert_zone(local_seconds, self.time, replace(self.time, zone=""))
            columns["local_seconds"] = local_seconds
        return columns

    def _get_values(self, field: Field) -> pa.Array:
        values = self.table.get_values(field)
        if not pa.types.is_null(values.type):
            return values
        return values.cast(pa.large_string() if field.kind in ("text", "boolean") else pa.float64())
