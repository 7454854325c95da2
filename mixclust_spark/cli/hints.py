"""Hints for parsing a text file, from the job's params and the model's column formats."""

from collections.abc import Iterable
from typing import Any

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.cli.context import get_used_columns
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.io.table import InputTable
from mixclust_spark.io.text.options import ColumnHints
from mixclust_spark.model.settings import RESERVED_REASONS, Settings


def build_fit_hints(settings: Settings, previous: MixClustModel | None) -> ColumnHints:
    inherited = ColumnHints() if previous is None else build_model_hints(previous)
    ordinals = {
        name.lower(): list(map(str, levels))
        for name, levels in (settings.ordinalCols or {}).items()
    }
    categories = dict.fromkeys([*normalize_names(settings.categoricalCols), *ordinals], "category")
    named = normalize_names(
        settings.list_columns(*RESERVED_REASONS, "covariateCols", "entityCol", "timeCol")
    )
    missing_formats = {
        name.lower(): {**inherited.formats.get(name.lower(), {}), "missing": list(map(str, codes))}
        for name, codes in (settings.missingValues or {}).items()
    }
    return ColumnHints(
        kinds={
            **categories,
            **dict.fromkeys(normalize_names(settings.tagCols), "text"),
            **inherited.kinds,
            **dict.fromkeys(normalize_names([settings.weightCol]), "number"),
            **dict.fromkeys(normalize_names([settings.entityCol]), "id"),
            **dict.fromkeys(normalize_names([settings.timeCol]), "time"),
        },
        only=None if settings.inputCols is None else normalize_names(settings.inputCols) + named,
        excluded=[name for name in normalize_names(settings.excludeCols) if name not in named],
        levels={**inherited.levels, **ordinals},
        formats={**inherited.formats, **missing_formats},
    )


def build_model_hints(model: MixClustModel, extra_columns: Iterable[str] = ()) -> ColumnHints:
    """Return hints that parse the model's columns as at the fit, whatever the file's values."""
    kinds = {name.lower(): kind for name, kind in model.inputKinds.items()}
    kinds |= dict.fromkeys(normalize_names([model.getWeightCol()]), "number")
    kinds |= dict.fromkeys(normalize_names([model.getEntityCol()]), "id")
    text_columns = (
        column
        for column in model._fitted.plan.sources
        if isinstance(column, LevelColumn) and column.as_text
    )
    levels = {column.name.lower(): column.levels for column in text_columns}
    if events := model._fitted.events:
        levels |= {
            mix.field.name.lower(): tuple(map(str, mix.levels))
            for mix in events.mixes
            if mix.field.kind == "text"
        }
    other_columns = normalize_names(
        [*model._settings.list_columns(*RESERVED_REASONS), *extra_columns]
    )
    integer_columns = [
        field.path[0].lower()
        for field in model._fitted.plan.fields
        if model._provenance.get("integer_durations") and "bigint" in field.type_name
    ]
    formats = model._provenance.get("column_formats", {})
    return ColumnHints(kinds, other_columns, (), levels, formats, integer_columns)


def store_column_formats(model: MixClustModel, data: InputTable) -> MixClustModel:
    """Return `model` with the input's column formats added. Stored formats take precedence."""
    formats = dict(model._provenance.get("column_formats", {}))
    for name in sorted(get_used_columns(model) & set(data.formats)):
        stored = {rule: value for rule, value in formats.get(name, {}).items() if value is not None}
        formats[name] = {**data.formats[name], **stored}
    return model._with_provenance(column_formats=formats)


def normalize_names(names: Any) -> list[str]:
    return [name.lower() for name in names or () if name]
