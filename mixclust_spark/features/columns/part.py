"""Numbers derived from several columns together, such as the map coordinates of a point."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mixclust_spark.features.columns.base import (
    Column,
    ColumnCandidate,
    ColumnFitContext,
    NumericColumn,
    RequestsByField,
)
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import ColumnRequest, Field
from mixclust_spark.features.sample import Sample
from mixclust_spark.features.scaling import Scale

_MAX_CONSTRAINED_PARTS = 4


class FittedColumns(NamedTuple):
    """The fitted columns and sampled rows in which composites are detected."""

    columns: list[Column]  # in encoding order
    requests: RequestsByField
    raw: np.ndarray  # of the sample's rows
    weights: np.ndarray
    support: np.ndarray  # what each row counts towards `MIN_GROUP_ROWS`

    def find_indices(self, predicate: Callable[[Column, ColumnRequest], bool]) -> list[int]:
        return [
            index for index, c in enumerate(self.columns) if predicate(c, self.requests[c.field])
        ]

    def get_unscaled_columns(self, positions: Sequence[int]) -> tuple[Column, ...]:
        """Return the numeric columns at `positions` with the identity scale."""
        numbers = (self.columns[index] for index in positions)
        return tuple(replace(c, scale=NumericColumn.scale, point_masses=()) for c in numbers)  # type: ignore[call-arg]

    def mask_codes(self, sources: Sequence[Column], indices: list[int]) -> tuple[Column, ...]:
        """Return `sources` with codes such as 999 as missing, or they would swamp the parts."""
        discounted = list(sources)
        for index, (source, cells) in enumerate(zip(sources, self.raw.T[indices], strict=True)):
            if isinstance(source, Number) and np.any((np.abs(cells) >= 97) & (cells % 1 == 0)):
                values = np.unique(cells[~np.isnan(cells)])
                codes = tuple(values[source.find_codes(values)].tolist())
                discounted[index] = replace(source, unknown_codes=codes)
        return tuple(discounted)

    def read_sources(self, sources: Sequence[Column], indices: list[int]) -> np.ndarray:
        """The raw cells of `sources`, which were made from the columns at `indices`."""
        raw = self.raw[:, indices]
        for cells, source in zip(raw.T, sources, strict=True):
            if codes := getattr(source, "unknown_codes", ()):
                cells[np.isin(cells, codes)] = np.nan
        return raw


@dataclass(frozen=True, kw_only=True, eq=False)
class Composite:
    """Source columns that are transformed together into parts, each a `DerivedColumn`."""

    has_principal_components: ClassVar[bool] = False
    saved_as: ClassVar[Mapping[str, str]]
    is_missing_jointly: ClassVar[bool] = True  # a row has all the parts, or none

    display_unit: ClassVar[float] = 1.0

    sources: tuple[Column, ...]  # in encoding order

    @classmethod
    def find_composites(cls, fitted: FittedColumns) -> Iterator[tuple[Self, list[int]]]:
        """Yield each composite of this kind, with the indices of its sources."""
        raise NotImplementedError

    @property
    def role(self) -> str:
        raise NotImplementedError

    @property
    def reason(self) -> str:
        raise NotImplementedError

    @property
    def keeps_sources(self) -> bool:
        """Whether the sources stay in the plan, so that profiles describe them."""
        return False

    @property
    def transformer(self) -> Callable[[EncodedRows], np.ndarray]:
        """The function from encoded sources to parts, defined in `features.derivations`."""
        raise NotImplementedError

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(source.field for source in self.sources))

    def get_part_names(self, position: int) -> tuple[str, str]:
        """Return the name and the display name of the part at `position`."""
        return (self.sources[position].name,) * 2

    def fit_shared_scales(self, parts: np.ndarray, fitted: FittedColumns) -> list[Scale] | None:
        """Return a scale per part if they must share a unit, and otherwise None."""
        return None

    def invert_parts(self, parts: np.ndarray) -> np.ndarray:
        """Return (rows, sources) encoded numbers that approximately give `parts`."""
        raise NotImplementedError

    def to_display_values(self, means: np.ndarray) -> Sequence[Any]:
        """Convert the `means` of the parts to the values that a profile shows."""
        return means.tolist()

    def describe_location(self, means: np.ndarray, deviations: np.ndarray) -> str | None:
        """Describe all the parts in one phrase, or return None to describe each."""
        return None

    def get_subject(self, position: int) -> str:
        return self.get_part_names(position)[0]

    def get_effect_label(self, position: int) -> str:
        """Return the label that precedes "high" or "low" in a description."""
        return self.get_part_names(position)[0]

    def to_rule_column(self, part: "DerivedColumn") -> Column:
        """Return the column that represents `part` in a rule."""
        return part

    def get_sql_operand(self, position: int) -> str | None:
        return None


@dataclass(frozen=True, kw_only=True)
class DerivedColumn(Number):
    saved_as: ClassVar = {
        "scale": "scale",
        "spikes": "point_masses",
        "position": "position",
        "composite": "composite",
    }
    is_measurement = False

    composite: Composite
    position: int

    @property
    def role(self) -> str:  # type: ignore[override]
        return self.composite.role

    @property
    def name(self) -> str:
        return self.composite.get_part_names(self.position)[0]

    @property
    def display_name(self) -> str:
        return self.composite.get_part_names(self.position)[1]

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.composite.fields

    @property
    def missingness_group(self) -> object:
        return self.composite if self.composite.is_missing_jointly else None

    @property
    def can_be_derived(self) -> bool:
        """Parts with a fixed sum constrain each other, which matters if they are few."""
        return (
            not self.composite.is_missing_jointly
            and len(self.composite.sources) <= _MAX_CONSTRAINED_PARTS
        )

    @property
    def subject(self) -> str:
        return self.composite.get_subject(self.position)

    @property
    def display_unit(self) -> float:
        return self.composite.display_unit

    @property
    def sql_operand(self) -> str | None:
        return self.composite.get_sql_operand(self.position)

    def to_rule_column(self) -> Column:
        return self.composite.to_rule_column(self)

    def describe_effect(self, effect: float) -> str:
        return self.composite.get_effect_label(self.position) + super().describe_effect(
            effect
        ).removeprefix(self.name)

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        return []  # `Composite.find_composites` detects them after fitting

    def fit(self, fitting: ColumnFitContext) -> Self:
        return super().fit(fitting) if fitting.support.sum() >= MIN_GROUP_ROWS else self
