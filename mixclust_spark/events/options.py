"""The params of a fit on an event log. They may name the log's columns, or features."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mixclust_spark.backends.protocol import Table
from mixclust_spark.errors import MixClustError
from mixclust_spark.events.conversion import ENTITY_PARAMS, SCALAR_KINDS
from mixclust_spark.features.fields import ColumnRequest, Field, FieldIndex
from mixclust_spark.features.roles import Role
from mixclust_spark.model.event_aggregation import EventAggregation
from mixclust_spark.model.settings import Settings
from mixclust_spark.workflows.named_columns import get_scalar_field

if TYPE_CHECKING:
    from mixclust_spark.events.planning import EventPlan

# They set how a raw column is read, so they reach the entity table only for attributes.
_KIND_PARAMS = ("categoricalCols", "ordinalCols", "tagCols", "cyclicCols", "missingValues")
_LIST_PARAMS = ("inputCols", "plainCols", "covariateCols", "describeCols")


def resolve_key_and_time(table: Table, settings: Settings) -> EventAggregation:
    """Return an aggregation with no features yet."""
    assert settings.entityCol is not None
    if table.is_known_empty:
        raise MixClustError("The log has no events. Check its source and its filters.")
    entity = get_scalar_field(table, settings.entityCol, "entityCol")
    if entity.kind not in ("number", "text"):
        raise MixClustError(f"entityCol {entity.name!r} must hold numbers or text. Cast it.")
    time = get_scalar_field(table, settings.timeCol, "timeCol") if settings.timeCol else None
    if time and not time.is_point_in_time:
        raise MixClustError(
            f"timeCol {time.name!r} has type {time.type_name}. Cast it to a date or a timestamp."
        )
    return EventAggregation(entity, time, None)


def find_entity_fields(table: Table, settings: Settings) -> list[Field]:
    """Return the fields that must have one value for each entity."""
    index = FieldIndex(table.fields)
    return [
        field
        for param in ENTITY_PARAMS
        for name in settings.list_columns(param)
        for field in (
            index.find_nested_fields(name)  # it may name a feature instead
            if param == "describeCols"
            else index.require_fields(name, param)
        )
        if field.kind in SCALAR_KINDS
    ]


def select_event_fields(
    table: Table, settings: Settings, events: EventAggregation
) -> tuple[list[ColumnRequest], dict[str, str]]:
    """Return the fields to aggregate, sorted by name, and the reasons to leave out the others."""
    index = FieldIndex(table.fields)

    def resolve_names(*params: str) -> dict[Field, str]:
        names = (name for param in params for name in getattr(settings, param) or ())
        return {field: name for name in names for field in index.find_nested_fields(name)}

    inputs, excluded = resolve_names("inputCols"), resolve_names("excludeCols")
    categorical, missing = resolve_names("categoricalCols"), resolve_names("missingValues")
    roles = {f: Role(param) for param in ("tagCols", "cyclicCols") for f in resolve_names(param)}
    extra, ordinal = resolve_names("covariateCols"), resolve_names("ordinalCols")
    named = inputs | categorical | ordinal | extra | resolve_names("columnWeights")
    # The features that inputCols names can only be found by aggregating every column.
    is_restricted = bool(inputs) and all(map(index.find_nested_fields, settings.inputCols or ()))
    reserved = {*events.fields, *find_entity_fields(table, settings)}
    outputs = {"label", *map(str.lower, settings.output_cols.values())}
    requests, reasons = [], {}
    for field in sorted(table.fields, key=lambda field: field.name):
        if field in reserved:
            continue
        if field in excluded and field not in extra:
            reasons[field.name] = "in excludeCols"
        elif is_restricted and field not in inputs | extra:
            reasons[field.name] = "not in inputCols"
        elif field.kind not in SCALAR_KINDS:
            reason = f"type {field.type_name} cannot be aggregated: give each element a row"
            reasons[field.name] = "all null" if field.kind == "empty" else reason
            if field in inputs and field.kind != "empty":
                raise MixClustError(f"inputCols names {field.name!r}, but {reason}.")
        elif field.name.lower() in outputs and field not in named:
            reasons[field.name] = "named like an answer, not an input"
        else:
            request = ColumnRequest(
                replace(field, declared_levels=None),
                named=field in named,
                listed=field in inputs,
                categorical=field in categorical,
                ordered_levels=field.declared_levels or None,
                declared=field.declared_levels is not None and field not in ordinal,
                role=roles.get(field, Role()),
                missing_values=(settings.missingValues or {}).get(missing.get(field, "")),
            )
            requests.append(request)
    return requests, reasons


def translate_settings(
    settings: Settings, plan: "EventPlan", requests: Sequence[ColumnRequest], columns: list[str]
) -> Settings:
    """Return `settings` for the entity table, whose column names are `columns`."""
    features = list(plan.events.iter_features())
    log_index = FieldIndex([*(request.field for request in requests), *plan.events.fields])
    attributes = {attribute.field for attribute in plan.events.attributes}

    def expand_names(names: Iterable[str]) -> list[str]:
        """Replace each column of the log by its clustered features."""
        expanded = []
        for name in names:
            fields = log_index.find_nested_fields(name)
            derived = [n for n, field in features if field in fields and n not in plan.described]
            expanded += derived if fields else [name]
        return expanded

    def expand_lists(items: Sequence[Any]) -> list[Any]:
        if all(isinstance(item, str) for item in items):
            return expand_names(items)
        return list(map(expand_names, items))

    def is_carried(name: str) -> bool:
        return attributes.issuperset(log_index.find_nested_fields(name))

    changes: dict[str, Any] = {"entityCol": None, "timeCol": None, "asOf": None}
    for param in (*_LIST_PARAMS, "geoCols", "relativeCols"):
        changes[param] = expand_lists(getattr(settings, param) or ()) or None
    if settings.inputCols and all(map(log_index.find_nested_fields, settings.inputCols)):
        activities = [a.name for a in plan.events.activities if a.name not in plan.described]
        habits = expand_names([plan.events.time.name] if plan.events.time else [])
        changes["inputCols"] = list({*(changes["inputCols"] or ()), *activities, *habits})
        changes["inputCols"] = sorted(set(changes["inputCols"]) - set(settings.excludeCols or ()))
    for param in _KIND_PARAMS:
        value = getattr(settings, param) or {}
        names = list(filter(is_carried, value))
        changes[param] = {n: value[n] for n in names} if isinstance(value, dict) else names
    changes["categoricalCols"] = list(changes["categoricalCols"])
    changes["tagCols"] = list(changes["tagCols"])
    for request in (r for r in requests if r.declared and r.field in attributes):
        if request.ordered_levels and not request.categorical:
            changes["ordinalCols"][request.field.name] = request.ordered_levels
        elif request.field.kind == "number":
            changes["categoricalCols"].append(request.field.name)
    changes["columnGroups"] = {
        group: expand_names(names) for group, names in (settings.columnGroups or {}).items()
    }
    changes["columnWeights"] = {
        feature: weight
        for name, weight in (settings.columnWeights or {}).items()
        for feature in expand_names([name])
    }
    chosen = {*(settings.inputCols or ()), *changes["columnWeights"]}
    chosen |= {*(changes["covariateCols"] or ()), *(changes["describeCols"] or ())}
    ignored = {name.lower() for name in settings.excludeCols or ()}
    changes["excludeCols"] = [
        *(name for name in plan.described if name not in chosen),
        *(name for name in columns if name.lower() in ignored),
        *expand_names(filter(log_index.find_nested_fields, settings.excludeCols or ())),
    ]
    changes = {param: value or None for param, value in changes.items()}
    return replace(settings, **changes)


def check_excluded_names(table: Table, settings: Settings, columns: list[str]) -> None:
    """Raise if `excludeCols` names neither a column of the log nor one of the features."""
    index = FieldIndex([*table.fields, *(Field((name,), "number") for name in columns)])
    for name in settings.excludeCols or ():
        index.require_fields(name, "excludeCols")


def keep_present_columns(settings: Settings, columns: list[str]) -> Settings:
    """Return `settings` for a refit, which looks up these params in the entity table."""
    present = set(map(str.lower, columns))
    changes: dict[str, Any] = {
        param: [name for name in getattr(settings, param) or () if name.lower() in present] or None
        for param in (*_LIST_PARAMS, "categoricalCols")
    }
    return replace(settings, entityCol=None, timeCol=None, asOf=None, **changes)
