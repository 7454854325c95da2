"""pandas and Arrow columns as fields, with their values in the Arrow types of `Sample`."""

import datetime as dt
from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixclust_spark.backends.arrow.values import (
    decode_array,
    get_field_kind,
    get_time_zone,
    normalize_values,
)
from mixclust_spark.features.fields import Field
from mixclust_spark.limits import MAX_COLUMNS

FieldPath = tuple[str, ...]


class _UnsupportedObjectError(Exception):
    """Objects that must not be converted. The message names their type."""


def parse_column_path(label: Hashable) -> FieldPath:
    """The levels of a MultiIndex nest like the fields of a struct."""
    parts = label if isinstance(label, tuple) else (label,)
    return tuple(str(part) for part in parts if part != "") or ("",)


def iter_pandas_leaves(path: FieldPath, series: pd.Series) -> Iterator[tuple[Field, pa.Array]]:
    """Yield the column, or the leaves of its dicts."""
    series = _normalize_dtype(series)
    try:
        values = _to_arrow(series)
    except _UnsupportedObjectError as error:
        yield Field(path, "other", str(error)), pa.nulls(len(series))
    except (pa.ArrowException, OverflowError, TypeError, ValueError, AttributeError):
        type_names = sorted({type(value).__name__ for value in series.dropna()})
        yield Field(path, "other", f"object ({' and '.join(type_names)})"), pa.nulls(len(series))
    else:
        yield from iter_arrow_leaves(path, values, _get_declared_levels(series))


def _normalize_dtype(series: pd.Series) -> pd.Series:
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return series.astype(object)
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex):
        return series.cat.rename_categories(str)  # as pd.cut makes
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.PeriodIndex):
        return series.cat.rename_categories(dtype.categories.to_timestamp())
    if isinstance(dtype, np.dtype) and not dtype.isnative:  # as FITS and netCDF files give
        return series.astype(dtype.newbyteorder("="))
    return series.astype(np.float64) if dtype == np.longdouble else series


def _get_declared_levels(series: pd.Series) -> tuple[Any, ...] | None:
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return None
    return _get_ordered_levels(series.cat.categories.tolist() if series.cat.ordered else ())


def _get_ordered_levels(categories: Iterable[Any]) -> tuple[Any, ...]:
    levels = tuple(level for level in categories if level is not None)
    return levels if all(isinstance(level, str | int | float) for level in levels) else ()


def _to_arrow(series: pd.Series) -> pa.Array:
    if series.dtype != object:
        return pa.array(series, from_pandas=True)
    try:
        return pa.array(_unwrap_objects(series), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Arrow infers no type for integers beyond 64 bits, or for decimals among floats.
        if not all(isinstance(value, Real | Decimal) for value in series.dropna()):
            raise
        return pa.array(series.map(float, na_action="ignore").astype("Float64"))


def _unwrap_objects(objects: pd.Series) -> pd.Series:
    """Replace the objects that Arrow does not convert, such as Spark's vectors and rows."""
    first: Any = next((value for value in objects if pd.isna(value) is not True), None)
    if hasattr(first, "toArray") and hasattr(first, "norm"):
        if len(first) > MAX_COLUMNS:
            raise _UnsupportedObjectError(f"vector of more than {MAX_COLUMNS:,} elements")
        return objects.map(lambda vector: vector.toArray(), na_action="ignore")
    if hasattr(first, "asDict"):
        return objects.map(lambda row: row.asDict(recursive=True), na_action="ignore")
    for type_, convert in (
        (pd.Period, pd.Period.to_timestamp),
        (pd.Interval, str),
        (frozenset, list),
    ):
        if isinstance(first, type_):
            return objects.map(convert, na_action="ignore")
    # Among dates, Arrow would drop the time of a datetime.
    if isinstance(first, np.datetime64) or (
        isinstance(first, dt.date) and {dt.date} < set(map(type, objects.dropna()))
    ):
        return objects.map(pd.Timestamp, na_action="ignore")
    if isinstance(first, dict) and any(
        isinstance(value, dict) and value.keys() != first.keys() for value in objects
    ):
        raise _UnsupportedObjectError("map (dicts whose keys differ)")
    return objects


def iter_arrow_leaves(
    path: FieldPath, values: pa.Array, levels: tuple[Any, ...] | None = None
) -> Iterator[tuple[Field, pa.Array]]:
    """Yield the column, or the leaves of its structs. A dictionary array is categorical."""
    if isinstance(values, pa.ChunkedArray):
        large_values = values.cast(pa.large_string()) if values.type == pa.string() else values
        values = large_values.combine_chunks()
    if pa.types.is_dictionary(values.type) and levels is None and len(path) == 1:
        levels = _get_ordered_levels(values.dictionary.to_pylist() if values.type.ordered else ())
    values = decode_array(values)
    if pa.types.is_struct(values.type):
        for child, child_values in zip(values.type, values.flatten(), strict=True):
            yield from iter_arrow_leaves((*path, child.name), child_values)
    else:
        # pandas has no typed null: an all-null column has dtype float or object.
        kind = "empty" if values.null_count == len(values) else get_field_kind(values.type)
        type_name = "string" if kind == "text" else str(values.type)
        yield (
            Field(path, kind, type_name, levels, get_time_zone(values.type)),
            normalize_values(values, kind),
        )
