"""Hive-style partition columns, from directories such as year=2024."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")
# 01234 and 1.10 do not round-trip.
_ROUND_TRIP_PATTERNS = {
    pa.int64(): r"0|-?[1-9]\d{0,17}",
    pa.float64(): r"(?=.{3,16}$)-?(0|[1-9]\d*)\.(0|\d*[1-9])",
    pa.date32(): r"\d{4}-\d\d-\d\d",
    pa.timestamp("us"): r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
}


def parse_partition_values(file: str) -> dict[str, str | None]:
    """The partition values in `file`, which is relative to the table's root."""
    pairs = re.findall(r"([^/=]+)=([^/]*)/", file)
    return {unquote(name): None if value in _NULLS else unquote(value) for name, value in pairs}


def build_partition_columns(file: str, row_count: int) -> dict[str, pa.Array]:
    values = parse_partition_values(file).items()
    return {name: pa.repeat(pa.scalar(value, pa.string()), row_count) for name, value in values}


def infer_partition_types(files: Iterable[str]) -> dict[str, pa.DataType]:
    """A column is a string unless all its values round-trip through another type."""
    columns: dict[str, set[str | None]] = {}
    for file in files:
        for name, value in parse_partition_values(file).items():
            columns.setdefault(name, set()).add(value)
    return {name: _infer_exact_type(list(filter(None, values))) for name, values in columns.items()}


def _infer_exact_type(values: list[str]) -> pa.DataType:
    for type_, pattern in _ROUND_TRIP_PATTERNS.items():
        if values and all(re.fullmatch(pattern, value) for value in values):
            with suppress(pa.ArrowInvalid):  # as for 2024-13-01
                return pa.array(values).cast(type_).type
    return pa.string()
