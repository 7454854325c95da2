"""The `EventLog` protocol on Spark. It uses only calls that Spark Connect supports."""

from collections.abc import Callable, Sequence
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import DataFrame

from mixclust_spark.backends.arrow.values import normalize_numbers
from mixclust_spark.backends.protocol import EventCount, compute_hash_threshold
from mixclust_spark.backends.spark.sql import build_content_hash
from mixclust_spark.backends.spark.table import SparkTable
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import Field
from mixclust_spark.features.sql_text import format_text_literal


class SparkEventLog:
    dialect = "spark"

    def __init__(self, table: SparkTable, entity: Field, time: Field | None) -> None:
        if table.frame.isStreaming:
            raise MixClustError(
                "With entityCol, a label depends on all events of an entity, so a stream cannot be "
                "used. Write the stream to a table, and call this on that table on a schedule."
            )
        self.table, self.entity, self.time = table, entity, time
        key = table.get_leaf(entity)
        self._has_entity = (
            f"({key.text} <> '') IS TRUE"
            if entity.kind == "text"
            else f"(abs({key.to_double_sql()}) < 1e308) IS TRUE"
        )
        self._entity_hash = build_content_hash([key])
        self._seconds = table.get_leaf(time).to_double_sql() if time else "0D"

    def count_events(self, cutoff: float) -> EventCount:
        has_entity, seconds = self._has_entity, self._seconds
        (row,) = self.table.frame.selectExpr(
            f"count_if({self._is_usable(cutoff)})",
            f"count_if(NOT ({has_entity}))",
            f"count_if({has_entity} AND {seconds} IS NULL)",
            f"count_if({has_entity} AND {seconds} > DOUBLE('{cutoff!r}'))",
            f"max({seconds})",
        ).collect()
        return EventCount(*row)

    def find_lowest_hashes(self, cutoff: float, rate: float, count: int) -> list[int]:
        events = self._select_events(cutoff, compute_hash_threshold(rate))
        hashes = events.selectExpr(f"{self._entity_hash} AS hash").distinct()
        return hashes.orderBy("hash").limit(count).toArrow().column(0).to_pylist()

    def draw_events(
        self, fields: Sequence[Field], cutoff: float, max_hash: int, max_entity_events: int
    ) -> pa.Table:
        leaves = [self.table.get_leaf(field) for field in fields]
        events = self._select_events(cutoff, max_hash).selectExpr(
            *(f"{leaf.value} AS field_{index}" for index, leaf in enumerate(leaves)),
            *self._read_local_time(),
            f"{self._entity_hash} AS entity_hash",
            f"{build_content_hash(leaves)} AS event_hash",
        )
        # Spark applies this limit before the shuffle too, so a dominant entity causes no skew.
        rank = "row_number() OVER (PARTITION BY entity_hash ORDER BY event_hash) AS rank"
        ranked = events.selectExpr("*", rank).where(f"rank <= {max_entity_events}")
        table = ranked.drop("rank").toArrow()
        columns = [
            normalize_numbers(c) if pa.types.is_decimal(c.type) else c for c in table.columns
        ]
        return pa.table(columns, names=table.column_names)

    def run_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float = 1.0
    ) -> DataFrame:
        frame = self.table.frame
        if rate < 1:
            frame = frame.where(f"{self._entity_hash} <= {compute_hash_threshold(rate)}L")
        leaves = map(self.table.get_leaf, fields)
        values = [
            leaf.sql if field == self.entity else leaf.untruncated_value
            for field, leaf in zip(fields, leaves, strict=True)
        ]
        source = frame.selectExpr(
            *(f"{value} AS field_{index}" for index, value in enumerate(values)),
            *self._read_local_time(),
        )
        marker = uuid4().hex  # `sql` reads its query as a format string
        query = build_query(marker).replace("{", "{{").replace("}", "}}")
        return frame.sparkSession.sql(query.replace(marker, "{events}"), events=source)

    def collect_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float
    ) -> pa.Table:
        return self.run_query(fields, build_query, rate).toArrow()

    def _is_usable(self, cutoff: float) -> str:
        return f"{self._has_entity} AND {self._seconds} <= DOUBLE('{cutoff!r}')"

    def _select_events(self, cutoff: float, max_hash: int) -> DataFrame:
        condition = f"{self._entity_hash} <= {max_hash}L AND {self._is_usable(cutoff)}"
        return self.table.frame.where(condition)

    def _read_local_time(self) -> list[str]:
        if self.time is None:
            return []
        seconds = self._seconds
        if self.time.zone:
            instant = f"timestamp_micros(BIGINT(floor(({seconds}) * 1e6D + 0.5D)))"
            zone = format_text_literal(self.time.zone)
            seconds = f"unix_micros(from_utc_timestamp({instant}, {zone})) / 1e6D"
        return [f"{seconds} AS local_seconds"]
