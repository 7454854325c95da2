"""Fits and refits on an event log: the ordinary ones, on a sample of its entities."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.backends.event_log import EventLog, as_event_log
from mixclust_spark.backends.protocol import EventCount, Table
from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.events import conversion, options
from mixclust_spark.events.sample import (
    check_entity_values,
    draw_event_sample,
    estimate_entity_count,
    find_entity_hashes,
)
from mixclust_spark.features.fields import FieldIndex, check_present
from mixclust_spark.model.event_aggregation import EventAggregation
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import Settings
from mixclust_spark.progress import log_stage

_MAX_FITTED_ENTITIES, _MAX_FITTED_CELLS = 200_000, 16_000_000
_WEIGHT_COLUMN = "__mixclust_entity_weight"


class _Snapshot(NamedTuple):
    """A log as of one time."""

    log: EventLog
    as_of: str | None
    cutoff: float
    event_count: EventCount
    entity_hashes: list[int]


def fit_entities(
    fit_table: Callable[[Any, Settings], FittedModel], frame: Any, settings: Settings
) -> FittedModel:
    """Call `fit_table` on the entities of `frame` or, without `entityCol`, on its rows."""
    if settings.entityCol is None:
        return fit_table(frame, settings)
    from mixclust_spark.events.planning import AggregationPlanner

    table = as_table(frame)
    events = options.resolve_key_and_time(table, settings)
    with log_stage("Aggregating"):
        snapshot = _take_snapshot(table, events, settings.asOf)
        requests, excluded = options.select_event_fields(table, settings, events)
        entity_fields = options.find_entity_fields(table, settings)
        fields = list(dict.fromkeys([*events.fields, *(r.field for r in requests), *entity_fields]))
        sample = draw_event_sample(snapshot.log, fields, snapshot.cutoff, snapshot.entity_hashes)
        check_entity_values(sample, entity_fields)
        taken = [*(field.name for field in table.fields), *settings.output_cols.values()]
        planner = AggregationPlanner(replace(events, as_of=snapshot.as_of), sample, taken)
        plan = planner.build_plan(requests)
        entities, weight_col = _collect_entities(table, snapshot, plan.events, settings)
    options.check_excluded_names(table, settings, entities.column_names)
    entity_settings = options.translate_settings(settings, plan, requests, entities.column_names)
    fitted = fit_table(entities, replace(entity_settings, weightCol=weight_col))
    # An attribute that the fit left out, such as a name, is not required of later logs.
    used_names = {field.name for field in fitted.plan.fields}
    attributes = tuple(a for a in plan.events.attributes if a.name in used_names)
    reasons = fitted.plan.excluded | excluded | plan.excluded
    reasons |= {name: plan.described[name] for name in plan.described.keys() - used_names}
    fitted = replace(fitted, plan=replace(fitted.plan, excluded=dict(sorted(reasons.items()))))
    return _attach_events(fitted, settings, replace(plan.events, attributes=attributes), snapshot)


def refit_entities(
    refit_table: Callable[[FittedModel, Any], FittedModel], previous: FittedModel, frame: Any
) -> FittedModel:
    """Call `refit_table` on the entities of `frame`, with the aggregation of `previous`."""
    if previous.events is None or conversion.is_entity_table(previous.events, as_table(frame)):
        return refit_table(previous, frame)
    table, settings = as_table(frame), previous.settings
    check_present(previous.events.fields, table.fields)
    with log_stage("Aggregating"):
        snapshot = _take_snapshot(table, previous.events, settings.asOf)
        events = replace(previous.events, as_of=snapshot.as_of)
        entities, weight_col = _collect_entities(table, snapshot, events, settings)
    entity_settings = replace(
        options.keep_present_columns(settings, entities.column_names), weightCol=weight_col
    )
    fitted = refit_table(replace(previous, settings=entity_settings), entities)
    return _attach_events(fitted, settings, events, snapshot)


def _take_snapshot(table: Table, events: EventAggregation, as_of: str | None) -> _Snapshot:
    log = as_event_log(table, events.entity, events.time)
    cutoff = conversion.compute_cutoff(replace(events, as_of=as_of))
    count = log.count_events(cutoff)
    if count.usable == 0:
        raise MixClustError(
            f"The log has no usable event: {count.no_entity:,} have no {events.entity.name}, "
            f"{count.no_time:,} have no time and {count.later:,} are later than asOf. "
            "Check entityCol, timeCol and asOf."
        )
    for field, missing_count in ((events.entity, count.no_entity), (events.time, count.no_time)):
        if field and missing_count:
            message = f"{missing_count:,} events have no {field.name}, and are ignored."
            warnings.warn(message, MixClustWarning, stacklevel=4)
    if events.time:
        as_of = as_of or conversion.format_latest_time(count.latest_seconds, events.time)
    return _Snapshot(log, as_of, cutoff, count, find_entity_hashes(log, cutoff, count.usable))


def _collect_entities(
    table: Table, snapshot: _Snapshot, events: EventAggregation, settings: Settings
) -> tuple[pa.Table, str | None]:
    """Aggregate a bounded sample of entities. Return it, and the name of its weight column."""
    names = settings.list_columns(*conversion.ENTITY_PARAMS)
    events = conversion.add_attributes(events, table, names)
    max_count = min(_MAX_FITTED_ENTITIES, _MAX_FITTED_CELLS / len(list(events.iter_features())))
    # Known labels are few, so a sample would lose most of them.
    entity_count = 1 if settings.knownLabelCol else estimate_entity_count(snapshot.entity_hashes)
    weight = math.ceil(entity_count / max_count)
    build_query = conversion.make_query_builder(events, snapshot.log)
    entities = snapshot.log.collect_query(events.fields, build_query, 1 / weight)
    entities = entities.remove_column(0)  # the key
    if weight == 1:
        return entities, settings.weightCol
    weights = pa.repeat(float(weight), len(entities))
    if settings.weightCol:
        field, *_ = FieldIndex(table.fields).find_nested_fields(settings.weightCol)
        weights = pc.multiply(weights, entities[field.name].combine_chunks())
    return entities.append_column(_WEIGHT_COLUMN, weights), _WEIGHT_COLUMN


def _attach_events(
    fitted: FittedModel, settings: Settings, events: EventAggregation, snapshot: _Snapshot
) -> FittedModel:
    """Restore the user's `settings`, and record the event counts in the column plan."""
    count, reasons = snapshot.event_count, dict(fitted.plan.excluded)
    reasons.pop(_WEIGHT_COLUMN, None)
    reasons[events.entity.name] = f"the entity of {count.usable:,} events" + (
        f"; {count.no_entity:,} events have none, and are ignored" * bool(count.no_entity)
    )
    if events.time:
        reasons[events.time.name] = (
            f"the time of each event, as of {events.as_of}"
            + f"; {count.later:,} later events are ignored" * bool(count.later)
            + f"; {count.no_time:,} events have none, and are ignored" * bool(count.no_time)
        )
    plan = replace(fitted.plan, excluded=reasons)
    return replace(fitted, settings=settings, plan=plan, events=events)
