"""The base classes of column kinds, which detect, fit, encode, describe and save a column.

A column is encoded as one scaled number (`NumericColumn`) or one level code (`Category`). A kind
that needs several, such as an array, detects several columns. Columns that are transformed
together form a `part.Composite`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.fields import ColumnRequest, Field
from mixclust_spark.features.raw import FieldValues, SqlField
from mixclust_spark.features.reasons import Exclusion, Note, NoteKind
from mixclust_spark.features.roles import Role
from mixclust_spark.features.sample import RankedValues, Sample
from mixclust_spark.features.scaling import Scale
from mixclust_spark.features.sql_text import format_number_literal, quote_path

type RequestsByField = Mapping[Field, ColumnRequest]

OTHER, MISSING = "(other)", "(missing)"
MIN_NOTABLE_EFFECT, MIN_LARGE_EFFECT = 0.4, 1.5  # in standard deviations: "high", "very high"
REDUNDANT_WEIGHT = 0.02  # positive, so that the summaries still describe the column


class ColumnCandidate(NamedTuple):
    """A detected column and its values in the sample."""

    column: "Column"
    values: RankedValues
    exclusion_reason: Exclusion | None = None  # why it is excluded by default
    is_private: np.ndarray | None = None  # a mask of the distinct values never to store


class ColumnFitContext(NamedTuple):
    """The sample statistics and settings that a candidate is fitted with."""

    candidate: ColumnCandidate
    frequencies: np.ndarray  # each distinct value's proportion of the total weight
    counts: np.ndarray  # each distinct value's unweighted row count
    support: np.ndarray  # the same, as counted towards `MIN_GROUP_ROWS`
    scaling: str
    max_levels: int
    role: Role = Role()


@dataclass(frozen=True, kw_only=True)
class Column:
    role: ClassVar[str]  # as `columnPlan` shows it
    saved_as: ClassVar[Mapping[str, str]]  # the kind's own keys in a saved model -> attributes

    field: Field
    reason: str = ""  # why it is of this kind
    notes: tuple[Note, ...] = ()
    weight: float = 1.0  # in distances
    # In a mixture: None if the data decide, 0 if it is redundant, or the user's weight.
    likelihood_weight: float | None = None
    redundant_with: str | None = None  # the column that makes it redundant
    is_covariate: bool = False  # in covariateCols
    missing_rate: float = 0.0
    unlisted_rate: float = 0.0  # the proportion of rows whose value is not a level
    missing_values: tuple[Any, ...] | None = None  # codes that a backend replaces by null

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def display_name(self) -> str:
        """The name shown to users, shared by all columns of one tag set or block."""
        return self.name

    @property
    def missingness_group(self) -> object:
        """A key shared by columns that are always missing together, or None."""
        return None

    @property
    def fields(self) -> tuple[Field, ...]:
        return (self.field,)

    @property
    def scaling(self) -> str:
        return ""

    def with_note(self, kind: NoteKind, detail: object = "") -> Self:
        note = Note(kind, str(detail))
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        """Return this kind's columns in `request.field`. They may read `unclaimed` fields too."""
        raise NotImplementedError

    def fit(self, fitting: ColumnFitContext) -> Self:
        """Return the column with its fitted scale or levels."""
        raise NotImplementedError

    def to_raw(self, values: FieldValues) -> np.ndarray:
        """Return the raw cells: one float64 per row, with NaN for missing."""
        raise NotImplementedError

    def to_sql(self, fields: Mapping[str, SqlField]) -> str:
        """Return the Spark SQL equivalent of `to_raw`, with null for NaN."""
        raise NotImplementedError

    def get_sql_validation(self, fields: Mapping[str, SqlField]) -> tuple[str, str] | None:
        """Return the SQL condition under which `to_raw` raises, and the error message."""
        return None

    @property
    def subject(self) -> str:
        """The topic of the column. A description names each subject at most once."""
        return self.name

    def describe_value(self, value: str, how: str = "=") -> str:
        """Describe a level. `how` is "=", "often", "more often", "less often" or "not"."""
        if label := {OTHER: "rare or new", MISSING: "missing"}.get(value):
            return f"{self.name} {label}" if how == "=" else f"{self.name} {how} {label}"
        return f"{self.name} {how} {value}"

    @property
    def sql_operand(self) -> str | None:
        """The Spark SQL expression for the column in a rule, or None if rules omit it."""
        return quote_path(self.field.path, always_quoted=False)

    def to_rule_column(self) -> "Column":
        """Return the column whose raw cells equal `sql_operand`, with no code read as missing."""
        return replace(self, missing_values=None)

    def translate_cells(self, encoded: np.ndarray, target: "Column") -> np.ndarray:
        """Convert `encoded` numbers or level indices to the raw cells of `target`."""
        raise NotImplementedError

    def convert_numbers(self, values: np.ndarray, origin: int) -> np.ndarray:
        """Convert another model's `values`, which are relative to `origin`, to raw cells."""
        raise NotImplementedError

    def convert_levels(self, levels: Sequence[Any]) -> np.ndarray:
        """Convert another model's `levels`, followed by its "other", to raw cells."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class NumericColumn(Column):
    """A column that is encoded as a scaled number, and described by its mean."""

    is_measurement: ClassVar[bool] = False  # the raw cells are amounts in some unit

    scale: Scale = Scale("none", -np.inf, np.inf, 0.0, 1.0)  # noqa: RUF009  (it is a tuple)
    origin: int = 0  # subtracted first: from integers beyond 2**53, and `asOf` from times
    point_masses: tuple[float, ...] = ()  # raw cells that are modelled as categories

    @property
    def scaling(self) -> str:
        return self.scale.name

    @property
    def has_stable_values(self) -> bool:
        """Whether later rows repeat its exact raw cells, so that two values can be a flag."""
        return True

    @property
    def can_be_derived(self) -> bool:
        """Whether the raw cells could be a sum or product of other columns."""
        return self.is_measurement

    @property
    def direction_labels(self) -> tuple[str, str]:
        """The labels for values below and above the mean."""
        return "low", "high"

    def describe_effect(self, effect: float) -> str:
        """Describe a mean that is `effect` standard deviations above the overall mean."""
        if abs(effect) < MIN_NOTABLE_EFFECT:
            return f"{self.name} mid-range"
        intensifier = "very " if abs(effect) >= MIN_LARGE_EFFECT else ""
        return f"{self.name} {intensifier}{self.direction_labels[effect > 0]}"

    def choose_threshold(self, low: float, high: float) -> float:
        """Return a round raw cell in the interval (`low`, `high`]."""
        min_digits = -math.ceil(math.log10(max(abs(low), abs(high))))
        roundings = product(range(min_digits, min_digits + 15), (low / 2 + high / 2, high))
        thresholds = (round(value, digits) + 0.0 for digits, value in roundings)
        return next((threshold for threshold in thresholds if low < threshold <= high), high)

    def format_threshold_condition(self, operand: str, threshold: float, below: bool) -> str:
        """Return the Spark SQL for raw cell < `threshold` if `below`, and otherwise for >=."""
        return f"{operand} {'<' if below else '>='} {self._format_literal(threshold)}"

    def _format_literal(self, cell: float) -> str:
        return format_number_literal(cell, self.origin)

    def unscale_mean(self, mean: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the raw mean, relative to `origin`, for an encoded `mean` and `variance`."""
        return self.scale.restore_mean(mean / self.weight, variance / self.weight**2)

    def get_exact_mean(self, raw_mean: np.ndarray, restored_mean: np.ndarray) -> np.ndarray:
        """Return the mean to report for counted rows: `raw_mean` or `restored_mean`."""
        return raw_mean + float(self.origin)

    @property
    def display_unit(self) -> float:
        """The approximate size of one raw unit in displayed values."""
        return 1.0

    def to_display_value(self, mean: float) -> Any:
        """Convert `mean` to the value that a profile shows, or None if it has none."""
        return mean


def check_constant(
    request: ColumnRequest, values: RankedValues, sample: Sample, null_is_value: bool = True
) -> Exclusion | None:
    """The exclusion reason of a column that is constant or almost empty in `sample`, or None."""
    if len(values.distinct) and values.sum_weights(sample.support).sum() < MIN_GROUP_ROWS:
        return Exclusion.TOO_FEW_VALUES
    if values.varies if null_is_value else len(values.distinct) > 1:
        return None
    if len(values.distinct) == 0:
        is_certain = sample.is_complete or request.field.kind == "empty"
        return Exclusion.ALL_NULL if is_certain else Exclusion.ALL_NULL_IN_SAMPLE
    if sample.is_complete:
        return Exclusion.CONSTANT
    # Rows that the sample missed may differ, and may be why the user named the column.
    return None if request.named else Exclusion.CONSTANT_IN_SAMPLE
