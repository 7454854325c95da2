"""Formatting of values for descriptions, plots and the report."""

import math
from typing import Any

import pandas as pd

from mixclust_spark.features.columns.age import Age
from mixclust_spark.features.columns.base import Column

_MAX_SPREAD_WITH_TIME = 5 * 86400  # seconds; a wider column of timestamps shows dates only

VERDICT_SENTENCES = {
    "separate": "The clusters are separate: there are gaps between them.",
    "overlapping": "The clusters are real but overlap: some rows could belong to either of two.",
    "continuum": "The rows form one continuous cloud: the clusters are slices of it, not groups.",
    "none": "The rows do not fall into groups.",
}


def format_heading(column: Column) -> str:
    """Return the name above a column's means, with the unit if the table does not imply it."""
    return f"{column.name} (days ago)" if isinstance(column, Age) else column.name


def format_mean(column: Column, mean: Any, spread: float) -> str:
    return format_value(mean, spread) + " days" * isinstance(column, Age)


def get_direction(column: Column) -> int:
    """Return -1 if the displayed value falls as the raw cell rises, and otherwise 1."""
    return -1 if isinstance(column, Age) else 1


def format_value(value: Any, spread: float = math.nan) -> str:
    """Round to the precision that suits the column's `spread`, or to six digits without one."""
    if pd.isna(value):
        return "\N{EN DASH}"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}" if spread < _MAX_SPREAD_WITH_TIME else f"{value:%Y-%m-%d}"
    if isinstance(value, pd.Timedelta):
        return str(value.round("ms" if spread < 10 else "s")).removeprefix("0 days ")
    if not isinstance(value, float):
        return str(value) or "(empty)"
    if not (1e-7 < spread < math.inf and abs(value) < 1e15):
        return f"{value:.6g}"
    decimals = max(1 - math.floor(math.log10(spread / 2)), 0)
    return f"{value:z{',' * (abs(value) >= 1e4)}.{decimals}f}"


def format_percent(proportion: float) -> str:
    """A `proportion` strictly between 0 and 1 is never rounded to 0% or 100%."""
    if math.isnan(proportion):
        return "\N{EN DASH}"
    if 0 < proportion < 0.001:
        return "<0.1%"
    if 0.999 < proportion < 1 - 1e-9:
        return ">99.9%"
    decimals = int(0 < proportion < 0.0995 or 0.99 < proportion <= 0.999)
    return f"{proportion:.{decimals}%}"


def format_outcome(value: float, is_rate: bool, spread: float) -> str:
    return format_percent(value) if is_rate else format_value(float(value), spread / 4)


def format_lift(lift: float) -> str:
    if math.isnan(lift):
        return "\N{EN DASH}"
    return f"{lift:.{1 if lift >= 2 else 2}f}\N{MULTIPLICATION SIGN}"


def format_count(count: float, noun: str = "") -> str:
    """Return, for example, "1 row" or "1,200 rows". Row weights can make `count` fractional."""
    number = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    return f"{number} {noun}{'s' * (number != '1')}" if noun else number


def format_score(value: float | None) -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else f"{value:z.2f}"
