"""Prediction for one row of Python values, with the encoder and assigner of `transform`."""

import datetime as dt
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.age import Age
from mixclust_spark.features.columns.array import ArrayElement
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.cycle import Cycle
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.features.columns.time import Time
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import format_length_error
from mixclust_spark.features.tag_sets import TAG_PADDING, TAG_SEPARATOR
from mixclust_spark.model.fitted import FittedModel

type FieldReader = Callable[[Any], Any]  # from a normalized value to its columns' raw cells

_EPOCH = dt.datetime(1970, 1, 1)
_EXPECTED_TYPES = {
    "number": "a number",
    "time": "a date or time",
    "text": "text",
    "boolean": "true or false",
    "array": "a list of numbers",
    "tags": "a list of texts",
}


class RowLabeller:
    """Reads cells in Python, since Arrow's per-call overhead would dominate for one row."""

    def __init__(self, fitted: FittedModel) -> None:
        self.derivation, self.labeller = fitted.plan.derivation, fitted.labeller
        self.cell_count = len(fitted.plan.sources)
        indices_by_field: dict[Field, list[int]] = {}
        for index, column in enumerate(fitted.plan.sources):
            indices_by_field.setdefault(column.field, []).append(index)
        self.readers = []
        for field, indices in indices_by_field.items():
            columns = [fitted.plan.sources[index] for index in indices]
            missing_codes = () if field.kind == "array" else columns[0].missing_values or ()
            target = indices[0] if len(indices) == 1 else np.array(indices)
            levels = frozenset(columns[0].levels if isinstance(columns[0], LevelColumn) else ())
            self.readers.append((field, levels, missing_codes, target, _make_field_reader(columns)))

    def __call__(self, row: Mapping[str, Any]) -> int:
        if not hasattr(row := _convert_struct(row), "keys"):
            raise MixClustError(
                f"predict takes one row, as a dict; got {type(row).__name__}. "
                "Call transform for a table."
            )
        cells = np.full(self.cell_count, np.nan)
        for field, levels, missing_codes, target, read in self.readers:
            value = _normalize_value(_get_value(row, field), field, levels)
            if value is not None and value not in missing_codes:
                cells[target] = read(value)
        rows = self.labeller.encoder.encode_rows(self.derivation(cells[None]))
        return int(self.labeller.label(rows)[0])


def _convert_struct(value: Any) -> Any:
    """Convert a Spark `Row` to a dict."""
    return value.asDict() if isinstance(value, tuple) and hasattr(value, "asDict") else value


def _is_null(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return is_nan or value is None or value is pd.NA or value is pd.NaT


def _get_value(row: Any, field: Field) -> Any:
    """Follow `field.path` through dicts and MultiIndex keys, preferring the exact letter case."""
    if type(row) is dict and field.name in row:
        return row[field.name]
    path = field.path
    while path and not _is_null(row):
        items: Any = getattr(_convert_struct(row), "items", list)()
        members = [(_get_key_path(key), value) for key, value in items]
        matches = [
            (key, value)
            for normalize in (str, str.lower)
            for key, value in members
            if normalize(".".join(key)) == normalize(".".join(path[: len(key)]))
        ]
        if not matches:
            raise MixClustError(
                f"The row has no {field.name!r}. Add it, with None if its value is unknown."
            )
        key, row = matches[0]
        path = path[len(key) :]
    return row


def _get_key_path(key: Any) -> tuple[str, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(str(part) for part in parts if part != "") or ("",)


def _normalize_value(value: Any, field: Field, levels: frozenset[Any]) -> Any:
    """Return a number, seconds, a string or an array, as in a `Sample`; None if it is missing."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    elif isinstance(value, np.number | np.bool_) and field.kind != "time":
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if _is_null(value) or (isinstance(value, float) and math.isinf(value)):
        return None
    try:
        match field.kind:
            case "number" if isinstance(value, int | float) and not isinstance(value, bool):
                return value
            case "number" if isinstance(value, Real) and not isinstance(value, bool):
                return float(value)
            case "text" if isinstance(value, str):
                return value.rstrip(" ") if field.is_padded else value
            case "text" if isinstance(value, pd.Interval):
                return _format_interval(value, levels)
            case "boolean" if isinstance(value, bool):
                return "true" if value else "false"
            case "time" if not isinstance(value, Real) or isinstance(value, np.timedelta64):
                return _to_seconds(value, field)
            case "array" if not isinstance(value, str):
                return _to_floats(value.toArray() if hasattr(value, "toArray") else value)
            case "tags" if not isinstance(value, str):
                return TAG_SEPARATOR.join(sorted({tag for tag in value if not _is_null(tag)}))
    except (TypeError, ValueError):
        pass
    raise MixClustError(
        f"The row's {field.name!r} must be {_EXPECTED_TYPES[field.kind]}, or None; "
        f"got {type(value).__name__}."
    )


def _format_interval(interval: pd.Interval, levels: frozenset[Any]) -> str:
    """pandas turns integer bounds into floats when it iterates over a column that has nulls."""
    text = str(interval)
    return text if text in levels else re.sub(r"\.0\b", "", text)


def _to_floats(elements: Any) -> np.ndarray | None:
    if not isinstance(elements, np.ndarray) or elements.dtype == object:
        elements = [None if element is pd.NA else element for element in elements]
    values = np.asarray(elements, np.float64)
    return values.reshape(len(values)) if len(values) else None


def _to_seconds(value: Any, field: Field) -> float | None:
    """ISO 8601 text is accepted, since JSON has no temporal type."""
    if field.zone is None:
        duration = pd.Timedelta(value)
        return None if duration is pd.NaT else duration.total_seconds()
    value = value.to_timestamp() if isinstance(value, pd.Period) else value
    time = dt.datetime.fromisoformat(value) if isinstance(value, str) else pd.Timestamp(value)
    if time is pd.NaT:
        return None
    if not field.zone:
        return (time.replace(tzinfo=None) - _EPOCH).total_seconds()
    return (time if time.tzinfo else time.replace(tzinfo=_parse_zone(field.zone))).timestamp()


def _parse_zone(name: str) -> dt.tzinfo | None:
    is_offset = re.fullmatch(r"[+-]\d\d:\d\d", name)
    return dt.datetime.strptime(name, "%z").tzinfo if is_offset else ZoneInfo(name)


def _make_field_reader(columns: list[Any]) -> FieldReader:
    """`columns` are all the columns of one field."""
    kinds = {type(column) for column in columns}
    if kinds == {ArrayElement}:
        positions = [column.position for column in columns]
        return partial(_read_elements, columns[0], positions, _stack_missing_codes(columns))
    if kinds == {Tag}:
        tags = [(set(column.spellings), column.is_rest) for column in columns]
        return partial(_read_tags, columns[0].separator, tags)
    if not kinds <= {Number, Time, Age, Category, Ordinal, Cycle}:
        raise MixClustError(
            f"predict cannot read {columns[0].display_name!r}. Call transform instead."
        )
    readers = list(map(_make_cell_reader, columns))
    return readers[0] if len(readers) == 1 else lambda value: [read(value) for read in readers]


def _make_cell_reader(column: Column) -> FieldReader:
    if isinstance(column, LevelColumn) and column.as_text:
        keys = dict(zip(column.texts, column.keys.tolist(), strict=True))
        padding = " " * column.ignores_padding
        return lambda value: keys.get(_to_text(value).rstrip(padding), 0.5)  # no key is a fraction
    if isinstance(column, Cycle):
        return lambda value: column.convert_numbers(np.asarray(value, np.float64), 0)
    if isinstance(column, Number):
        return lambda x: (
            np.nan if (cell := float(x - column.origin)) in column.unknown_codes else cell
        )
    return float


def _to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(int(value) if value % 1 == 0 else value)


def _stack_missing_codes(columns: list[ArrayElement]) -> np.ndarray:
    """Return (codes, columns), padded with NaN."""
    code_lists = [[*column.unknown_codes, *(column.missing_values or ())] for column in columns]
    max_length = max(map(len, code_lists))
    return np.array([codes + [np.nan] * (max_length - len(codes)) for codes in code_lists]).T


def _read_elements(
    column: ArrayElement, positions: list[int], missing_codes: np.ndarray, values: np.ndarray
) -> Any:
    if len(values) != column.length:
        raise MixClustError(format_length_error(column.field.name, column.length))
    cells = values[positions]
    cells[(missing_codes == cells).any(axis=0)] = np.nan
    return cells if len(cells) > 1 else cells[0]


def _read_tags(separator: str, columns: list[tuple[set[str], bool]], text: str) -> list[bool]:
    padding = "" if separator == TAG_SEPARATOR else TAG_PADDING
    tags = {tag.strip(padding) for tag in text.split(separator)} - {""}
    return [bool(tags - listed if is_rest else tags & listed) for listed, is_rest in columns]
