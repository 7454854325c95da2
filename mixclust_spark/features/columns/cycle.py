"""Periodic values such as hours: levels on a circle, with the last adjacent to the first."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.column_names import split_name
from mixclust_spark.features.columns.base import (
    Column,
    ColumnCandidate,
    ColumnFitContext,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.category import MISSING, OTHER, Category
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.time import Time
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.raw import FieldValues, SqlField, are_integers, to_floats
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.roles import CYCLE
from mixclust_spark.features.sample import RankedValues, Sample

_MAX_STEPS = 60  # of an integer cycle; any other is divided into arcs
_ARC_COUNT = 48
_MIN_DISTINCT_VALUES = 5
_SECONDS_PER_DAY = 86400
_ANGLE_PERIODS = (2 * np.pi, 360)
_TOLERANCE = 1e-3  # for rounded radians
_OUT_OF_RANGE = -1  # a raw cell that matches no level
_SEAM_ROWS = 10  # on each side, from which the density at the seam is estimated
_MAX_SEAM_GAPS = 8  # the seam may be this many typical gaps wide
_MAX_DENSITY_RATIO = 5
_ARC_COVERAGE = 0.8  # the proportion of a cluster's rows in the arc that describes it

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
# The candidate periods for each ending of a column name.
_PERIODS_BY_NAME = {
    r"hour|hr|hod|hour ?of ?(the )?day|time ?of ?day": (24,),
    r"week ?day|dow|wday|day ?(of ?)?(the )?week": (7,),
    r"month|mnth|mon|month ?of ?(the )?year": (12,),
    r"doy|yday|day ?of ?(the )?year": (366,),
    r"woy|week ?of ?(the )?year": (53,),
    r"bearing|heading|azimuth|course|direction|dir|winddir": (2 * np.pi, 360),
}
_SUFFIX = r"( (num|number|no|idx|index|name|utc|local|deg|degrees|rad|radians))?"
# These names state the period, whereas "hour" and "month" are also units of durations.
_EXPLICIT_NAME = re.compile(r"of ?(the )?(day|week|year)|week ?day|\b(hod|dow|doy|woy|[wy]day)\b")
_DURATION = re.compile(
    r"\b(per|tenure|duration|age|since|total|n|num|count|worked|spent|elapsed|avg|mean|term"
    r"|until|remaining|length|last|this|a|an|by|in|credit|work|working|sleep|study"
    r"|life|lifetime|runtime|wait|delay|warranty)\b"
)


@dataclass(frozen=True, kw_only=True)
class Cycle(Category):
    """The raw cell of a number is its arc index. Weekday and month names are matched as text."""

    role = "cycle"
    saved_as: ClassVar = {
        **Category.saved_as,
        "period": "period",
        "start": "start",
        "bounds": "bounds",
    }

    period: float
    start: float = 0.0  # the value at which the first level begins
    bounds: tuple[float, float] | None = None  # a value outside is "other"; with None it wraps

    @property
    def angles(self) -> np.ndarray:
        if self.as_text:
            turns = (
                np.array([_find_name_index(level, self.period) for level in self.levels])
                / self.period
            )
            return 2 * np.pi * turns
        return 2 * np.pi * np.arange(len(self.levels)) / len(self.levels)

    @property
    def step(self) -> float:
        """The length of a level, in the column's unit."""
        return 1.0 if self.as_text else self.period / len(self.levels)

    @property
    def level_names(self) -> list[Any]:
        if self.as_text:
            return super().level_names
        starts = self.start + self.step * np.arange(len(self.levels))
        return [*map(self.format_value, starts.tolist()), OTHER, MISSING]

    def find_typical_value(self, shares: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the shortest arc that holds `_ARC_COVERAGE` of the rows, and its codes."""
        count = len(self.levels)
        level_shares, other_shares = np.split(shares, [count])
        if not level_shares.sum() >= other_shares.sum():
            return super().find_typical_value(shares)
        arcs = (np.arange(count)[:, None] + np.arange(count)) % count
        coverage = level_shares[arcs].cumsum(axis=1).round(9)  # by first level and by length
        length = (
            int((coverage.max(axis=0) >= _ARC_COVERAGE * level_shares.sum() - 1e-9).argmax()) + 1
        )
        codes, names = arcs[coverage[:, length - 1].argmax(), :length], self.level_names
        # A range of days or months includes its end; one of times or angles excludes it.
        is_inclusive = self.as_text or (self.step == 1 and self.period != 24)
        last = names[codes[-1] if is_inclusive else (codes[-1] + 1) % count]
        return (last if is_inclusive and length == 1 else f"{names[codes[0]]} to {last}"), codes

    def describe_value(self, value: str, how: str = "=") -> str:
        is_arc = how == "=" and " to " in value
        return f"{self.name} {value}" if is_arc else super().describe_value(value, how)

    def to_rule_column(self) -> Column:
        if self.as_text:
            return Category(field=self.field, as_text=True, levels=self.levels)
        if self.step == 1:
            return Category(
                field=self.field, levels=tuple(self.start + index for index in self.levels)
            )
        return (Time if self.field.kind == "time" else Number)(field=self.field)

    def format_value(self, value: float) -> str:
        if self.period in (24, _SECONDS_PER_DAY):
            return "{:02d}:{:02d}".format(*divmod(round(value / self.period * 1440) % 1440, 60))
        if (self.period, self.start) == (12, 1) and "mon" in self.name.lower():
            return _MONTHS[int(value) - 1][:3].title()
        return f"{value:.4g}"

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        field, is_named = request.field, request.role.option == CYCLE
        periods = (request.role.entry,) if is_named else _get_hinted_periods(request)
        if not periods or field.kind not in ("number", "time", "text"):
            return []
        reason = "in cyclicCols" if is_named else "by its name and values"
        override_hint = "" if is_named else " (list it in plainCols if not)"
        if field.kind == "text":
            values, period = RankedValues.from_texts(sample.values[field.name]), periods[0]
            if any(_find_name_index(text, period) is None for text in values.distinct):
                if is_named:
                    raise MixClustError(
                        f"cyclicCols names {field.name!r}, whose texts are not all English "
                        "weekdays (period 7) or months (period 12). Turn them into numbers."
                    )
                return []
            column = cls(field=field, period=period, as_text=True)
        else:
            cells = to_floats(sample.values[field.name])
            distinct = np.unique(cells[~np.isnan(cells)])
            matching = [p for p in periods if is_named or _is_cycle(cells, distinct, p, field.name)]
            if not matching:
                return []
            period = matching[0]
            is_integer = are_integers(np.append(distinct, period))
            steps = int(period) if is_integer and 2 <= period <= _MAX_STEPS else _ARC_COUNT
            is_one_based = (
                is_integer and len(distinct) and distinct[0] >= 1 and period in (7, 12, 53, 366)
            )
            levels = tuple(map(float, range(steps)))
            column = cls(field=field, period=period, start=float(bool(is_one_based)), levels=levels)
            if not is_named:
                low = -period / 2 if period in _ANGLE_PERIODS else column.start
                column = replace(column, bounds=(low - _TOLERANCE, period + _TOLERANCE))
            values = RankedValues.from_floats(column.convert_numbers(cells, 0))
        column = replace(column, reason=f"a cycle of {period:.6g}, {reason}{override_hint}")
        return [ColumnCandidate(column, values, check_constant(request, values, sample))]

    def fit(self, fitting: ColumnFitContext) -> Self:
        if not self.as_text:
            return self
        texts = fitting.candidate.values.distinct.tolist()
        texts.sort(key=lambda text: _find_name_index(text, self.period))
        return replace(self, levels=tuple(texts))

    def compute_level_distances(self, power: int) -> np.ndarray:
        """Return chord lengths: at most 1 for `power` 1, and on a unit circle for `power` 2."""
        sines = np.abs(np.sin(np.subtract.outer(self.angles, self.angles) / 2))
        gaps = np.pad((power * sines) ** power, (0, 2), constant_values=1)
        gaps[len(sines) :, len(sines) :] = 0
        return gaps

    def to_raw(self, values: FieldValues) -> np.ndarray:
        cells = super().to_raw(values)
        return cells if self.as_text else self.convert_numbers(cells, 0)

    def to_sql(self, fields: Mapping[str, SqlField]) -> str:
        cell = super().to_sql(fields)
        if self.as_text:
            return cell
        turn = f"pmod({cell} - {self.start!r}D, {float(self.period)!r}D)"
        level = f"floor({turn} / {self.step!r}D) % {len(self.levels)}"
        if self.bounds:
            low, high = map(float, self.bounds)
            level = f"if({cell} NOT BETWEEN {low!r}D AND {high!r}D, {_OUT_OF_RANGE}, {level})"
        return f"if(isnan({turn}), NULL, DOUBLE({level}))"

    def convert_numbers(self, values: np.ndarray, origin: int) -> np.ndarray:
        if self.as_text:
            return np.full(len(values), np.nan)
        values = values + origin
        levels = np.floor((values - self.start) % self.period / self.step) % len(self.levels)
        low, high = self.bounds or (-np.inf, np.inf)
        return np.where(
            np.isfinite(values) & ((values < low) | (values > high)), _OUT_OF_RANGE, levels
        )

    def convert_levels(self, levels: Any) -> np.ndarray:
        if self.as_text:
            return super().convert_levels(levels)
        return np.append(self.convert_numbers(np.array(levels, np.float64), 0), np.nan)

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        if self.as_text:
            return super().translate_cells(encoded, target)
        values = self.start + self.step * (np.arange(len(self.levels)) + 0.5 * (self.step != 1))
        return np.append(target.convert_numbers(values, 0), [np.nan] * 2)[encoded]


def _get_hinted_periods(request: ColumnRequest) -> tuple[float, ...]:
    """Return the periods that the field's name suggests."""
    if not request.is_kind_inferred or request.field.kind == "time":
        return ()
    name = " ".join(split_name(request.field.name))
    for ending, periods in _PERIODS_BY_NAME.items():
        if match := re.fullmatch(rf"(.*? )??({ending}){_SUFFIX}", name):
            return () if _DURATION.search(match[1] or "") else periods
    return ()


def add_cycle_hint(candidate: ColumnCandidate, request: ColumnRequest) -> ColumnCandidate:
    """For a number that is named like a cycle and fits in one turn, but was not taken."""
    column = candidate.column
    if type(column) is Number and not (candidate.exclusion_reason or column.notes):
        for period in _get_hinted_periods(request):
            if _is_within_one_turn(candidate.values.distinct, period):
                column = column.with_note(NoteKind.CYCLE_HINT, f"{period:.6g}")
                return candidate._replace(column=column)
    return candidate


def _is_cycle(cells: np.ndarray, distinct: np.ndarray, period: float, name: str) -> bool:
    """Whether the values continue across the seam, where the turn ends and starts again.

    If they do not, a plain number orders them correctly, whether or not they are a cycle.
    """
    if not _is_within_one_turn(distinct, period):
        return False
    words = split_name(name)
    if _EXPLICIT_NAME.search(" ".join(words)):
        return True
    values, seam = np.sort(cells[~np.isnan(cells)]), period - np.ptp(distinct)
    if period not in _ANGLE_PERIODS and seam < _TOLERANCE:  # both 0 and 24: a capped duration
        return False
    count = min(_SEAM_ROWS, len(values) // 2)
    row_gap = (values[count] - values[0] + values[-1] - values[-1 - count]) / 2 / count
    if seam > max(np.median(np.diff(distinct)) + _TOLERANCE, _MAX_SEAM_GAPS * row_gap):
        return False
    if len(words) == 1 or period in _ANGLE_PERIODS:
        return True
    first, last = np.sum(values < values[0] + 1), np.sum(values > values[-1] - 1)
    return bool(max(first, last) <= _MAX_DENSITY_RATIO * (min(first, last) + 3))


def _is_within_one_turn(distinct: np.ndarray, period: float) -> bool:
    """Whether the sorted `distinct` values lie within one `period` and cover half of it."""
    is_angle = period in _ANGLE_PERIODS
    if len(distinct) < _MIN_DISTINCT_VALUES or distinct[0] < -is_angle * period / 2 - 1e-3:
        return False
    if not (is_angle or period == 24 or are_integers(distinct)):
        return False
    if period == 2 * np.pi and are_integers(distinct):
        return False
    return bool(
        distinct[-1] <= period + 1e-3 and period / 2 <= distinct[-1] - distinct[0] <= period + 1e-3
    )


def _find_name_index(text: str, period: float) -> int | None:
    """Return the index of an English weekday or month name, which may be abbreviated."""
    word = text.strip(" .").lower()
    names = {7: _WEEKDAYS, 12: _MONTHS}.get(period, ())  # type: ignore[call-overload]
    return next(
        (index for index, name in enumerate(names) if word[2:] and name.startswith(word)), None
    )
