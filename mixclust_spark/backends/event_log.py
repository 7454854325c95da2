"""The operations on an event log, implemented on Spark and in process."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from mixclust_spark.backends.arrow.event_log import LocalEventLog
from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.backends.protocol import EventCount, Table
from mixclust_spark.features.fields import Field


class EventLog(Protocol):
    """`cutoff` is in epoch seconds, and `rate` is the lowest fraction of the keys' hash range."""

    dialect: str

    def count_events(self, cutoff: float) -> EventCount: ...

    def find_lowest_hashes(self, cutoff: float, rate: float, count: int) -> list[int]:
        """Return the `count` lowest hashes of the entities within `rate`, ascending."""

    def draw_events(
        self, fields: Sequence[Field], cutoff: float, max_hash: int, max_entity_events: int
    ) -> pa.Table:
        """Return the events of lowest content hash of each entity up to `max_hash`.

        The columns are `field_N` for `fields[N]`, `local_seconds`, `entity_hash` and `event_hash`.
        """

    def run_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float = 1.0
    ) -> Any:
        """Run the SELECT that `build_query` makes of a relation's name, and return a frame of the
        user's type. The relation has the entities within `rate`, and the columns `field_N` and
        `local_seconds`."""

    def collect_query(
        self, fields: Sequence[Field], build_query: Callable[[str], str], rate: float
    ) -> pa.Table:
        """As `run_query`, with the result in process."""


def as_event_log(table: Table, entity: Field, time: Field | None) -> EventLog:
    if isinstance(table, LocalTable):
        return LocalEventLog(table, entity, time)
    from mixclust_spark.backends.spark.event_log import SparkEventLog
    from mixclust_spark.backends.spark.table import SparkTable

    assert isinstance(table, SparkTable)
    return SparkEventLog(table, entity, time)
