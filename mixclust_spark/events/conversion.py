"""From the event log that a caller passes to the entity table that a model reads."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from mixclust_spark.backends.event_log import EventLog, as_event_log
from mixclust_spark.backends.protocol import Table
from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.events.sample import check_entity_values, draw_event_sample
from mixclust_spark.features.fields import Field, FieldIndex, check_present
from mixclust_spark.model.event_aggregation import Attribute, EventAggregation
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import RESERVED_REASONS

# Params that name columns with one value for each entity, which the entity table carries.
ENTITY_PARAMS = ("outcomeCols", "targetCol", "knownLabelCol", "weightCol", "describeCols")
SCALAR_KINDS = ("number", "time", "text", "boolean")

_CHECKED_ENTITIES = 1000


def to_entity_table(
    fitted: FittedModel, frame: Any, extra_column: str | None = None, at_latest_event: bool = False
) -> Any:
    """Aggregate `frame` if it is the event log of `fitted`, and otherwise return it.

    If the model has no `asOf`, `at_latest_event` uses the log's latest event, and not the fit's.
    """
    if (events := fitted.events) is None or frame is None:
        return frame
    table = as_table(frame)
    if is_entity_table(events, table):
        return frame
    check_present(events.fields, table.fields)
    log, as_of = as_event_log(table, events.entity, events.time), fitted.settings.asOf
    if events.time and not as_of and at_latest_event:
        as_of = format_latest_time(log.count_events(math.inf).latest_seconds, events.time)
    events = replace(events, as_of=as_of or events.as_of)
    if log.dialect != "spark" and not as_of:  # on Spark, counting would start a job
        _warn_of_later_events(log, events)
    names = [*fitted.settings.list_columns(*ENTITY_PARAMS), extra_column]
    own_fields, events = events.fields, add_attributes(events, table, filter(None, names))
    checked_reasons = {*RESERVED_REASONS.values(), "the row weight"}  # a fit checked these
    if unchecked := [
        field
        for field in events.fields
        if field not in own_fields and fitted.plan.excluded.get(field.name) not in checked_reasons
    ]:
        cutoff = compute_cutoff(events)
        if hashes := log.find_lowest_hashes(cutoff, 1.0, _CHECKED_ENTITIES):
            check_entity_values(draw_event_sample(log, unchecked, cutoff, hashes), unchecked)
    return log.run_query(events.fields, make_query_builder(events, log))


def to_shared_entity_table(fitted: FittedModel, previous: FittedModel, frame: Any) -> Any:
    """As `to_entity_table`, plus the features that only `previous` has, for `alignTo`."""
    if fitted.events and previous.events and frame is not None:
        events, other, index = fitted.events, previous.events, FieldIndex(as_table(frame).fields)
        names = {name.lower() for name, _ in events.iter_features()}

        def is_added(name: str, field: Field) -> bool:
            return name.lower() not in names and bool(index.find_counterparts(field))

        mixes = [
            replace(mix, share_names=(), contrasts=contrasts)
            for mix in other.mixes
            if (contrasts := tuple(c for c in mix.contrasts if is_added(c.name, mix.field)))
        ]
        attributes = [a for a in other.attributes if is_added(a.name, a.field)]
        measures = [m for m in other.measures if is_added(m.typical_name, m.field)]
        events = replace(
            events,
            attributes=(*events.attributes, *attributes),
            measures=(*events.measures, *measures),
            mixes=(*events.mixes, *mixes),
        )
        fitted = replace(fitted, events=events)
    return to_entity_table(fitted, frame)


def check_row_model(fitted: FittedModel, method: str) -> None:
    if fitted.events:
        raise MixClustError(
            f"{method} cannot be used with entityCol, since new events change entities that the "
            "model has already counted. Call refit on the whole log."
        )


def is_entity_table(events: EventAggregation, table: Table) -> bool:
    """Whether `table` has the features, as a result of `transform` does, and not the events."""
    index = FieldIndex(table.fields)
    return all(index.find_nested_fields(activity.name) for activity in events.activities)


def add_attributes(
    events: EventAggregation, table: Table, names: Iterable[str]
) -> EventAggregation:
    """Carry those of the columns `names` that `table` has into the entity table."""
    index, carried = FieldIndex(table.fields), {}
    present = {events.entity.name.lower(), *(name.lower() for name, _ in events.iter_features())}
    aggregated = {field.name.lower() for field in events.fields}
    for field in (field for name in names for field in index.find_nested_fields(name)):
        is_scalar = field.kind in (*SCALAR_KINDS, "empty") and not field.is_point_in_time
        if is_scalar and field.name.lower() not in present | aggregated:
            typed_field = replace(field, kind="number") if field.kind == "empty" else field
            carried[field.name] = Attribute(field.name, typed_field)
    return replace(events, attributes=(*events.attributes, *carried.values()))


def make_query_builder(events: EventAggregation, log: EventLog) -> Callable[[str], str]:
    from mixclust_spark.export.dialects import DIALECTS
    from mixclust_spark.export.event_sql import build_aggregation

    return lambda source: build_aggregation(events, source, DIALECTS[log.dialect])


def compute_cutoff(events: EventAggregation) -> float:
    """Return the epoch seconds after which events are ignored."""
    from mixclust_spark.export.event_sql import to_epoch_seconds

    return to_epoch_seconds(events.as_of, events.time) if events.time and events.as_of else math.inf


def format_latest_time(seconds: float | None, time: Field) -> str | None:
    """Return ISO 8601 text, rounded up to a second so that the event itself is not later."""
    if seconds is None:
        return None
    return pd.Timestamp(math.ceil(seconds), unit="s", tz=time.zone or None).isoformat()


def _warn_of_later_events(log: EventLog, events: EventAggregation) -> None:
    if later_count := log.count_events(compute_cutoff(events)).later:
        warnings.warn(
            f"{later_count:,} events are ignored, since they are later than the latest event of "
            f"the fit, {events.as_of}. Set asOf on the model to use them.",
            MixClustWarning,
            stacklevel=4,
        )
