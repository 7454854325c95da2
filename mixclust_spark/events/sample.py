"""A sample of a log's entities and events, chosen by content hash."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mixclust_spark.backends.event_log import EventLog
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import to_floats
from mixclust_spark.features.sample import RankedValues
from mixclust_spark.model.event_aggregation import DAY_SECONDS

MAX_ENTITY_EVENTS = 200

_MAX_ENTITIES, _MIN_ENTITIES = 5000, 500
_MAX_CELLS = 12_000_000


@dataclass(frozen=True)
class EventSample:
    values: dict[Field, pa.Array]
    entities: np.ndarray  # (events,) the index of each one's entity, ascending
    local_seconds: np.ndarray | None

    @cached_property
    def event_counts(self) -> np.ndarray:
        return np.bincount(self.entities)

    @cached_property
    def active_days(self) -> np.ndarray:
        """(events,) an index of each one's entity and day or, if there is no time, of itself."""
        if self.local_seconds is None:
            return np.arange(len(self.entities))
        days = np.unique(self.local_seconds // DAY_SECONDS, return_inverse=True)[1]
        return np.unique(self.entities * (days.max() + 1) + days, return_inverse=True)[1]

    @cached_property
    def daily_indices(self) -> np.ndarray:
        """The index of one event of each of `active_days`."""
        return np.unique(self.active_days, return_index=True)[1]

    def rank_values(self, field: Field, missing_values: Sequence[object] = ()) -> RankedValues:
        if field.kind in ("text", "boolean"):
            values = RankedValues.from_texts(self.values[field])
            is_missing = np.isin(values.distinct, [str(code) for code in missing_values])
        else:
            values = RankedValues.from_floats(to_floats(self.values[field]))
            codes = [code for code in missing_values if isinstance(code, int | float)]
            is_missing = np.isin(values.distinct, codes) | np.isinf(values.distinct)
        distinct = values.distinct[~is_missing]
        ranks = np.where(is_missing, len(distinct), np.cumsum(~is_missing) - 1)
        return RankedValues(distinct, np.append(ranks, len(distinct))[values.ranks])


def find_entity_hashes(log: EventLog, cutoff: float, event_count: int) -> list[int]:
    """Return the lowest hashes of the entities. Only a log of very long histories is read twice."""
    rate = min(_MAX_ENTITIES * MAX_ENTITY_EVENTS / event_count, 1.0)
    hashes = log.find_lowest_hashes(cutoff, rate, _MAX_ENTITIES)
    if len(hashes) < _MAX_ENTITIES and rate < 1:
        return log.find_lowest_hashes(cutoff, 1.0, _MAX_ENTITIES)
    return hashes


def estimate_entity_count(hashes: list[int]) -> float:
    """`hashes` is a result of `find_entity_hashes`."""
    if len(hashes) < _MAX_ENTITIES:
        return len(hashes)
    return (len(hashes) - 1) * 2**64 / (hashes[-1] + 2**63)


def draw_event_sample(
    log: EventLog, fields: Sequence[Field], cutoff: float, hashes: list[int]
) -> EventSample:
    entity_count = max(_MAX_CELLS // (MAX_ENTITY_EVENTS * len(fields)), _MIN_ENTITIES)
    table = log.draw_events(fields, cutoff, hashes[:entity_count][-1], MAX_ENTITY_EVENTS)
    table = table.sort_by([("entity_hash", "ascending"), ("event_hash", "ascending")])
    has_time = "local_seconds" in table.column_names
    return EventSample(
        {field: table[f"field_{index}"].combine_chunks() for index, field in enumerate(fields)},
        np.unique(table["entity_hash"].to_numpy(), return_inverse=True)[1],
        table["local_seconds"].to_numpy() if has_time else None,
    )


def check_entity_values(sample: EventSample, fields: Sequence[Field]) -> None:
    from mixclust_spark.events.statistics import is_constant_within

    for field in fields:
        if not is_constant_within(sample.rank_values(field), sample.entities):
            raise MixClustError(
                f"Column {field.name!r} varies within an entity, but an outcome, target, label, "
                "weight or described column needs one value for each. Join that value to the log."
            )
