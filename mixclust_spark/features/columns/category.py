"""Unordered values: texts, booleans and codes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from mixclust_spark.features.column_names import has_code_hint
from mixclust_spark.features.columns.base import (
    MISSING,
    OTHER,
    Column,
    ColumnCandidate,
    ColumnFitContext,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.levels import LevelColumn, rank_levels
from mixclust_spark.features.disclosure import MIN_DISTINCT_VALUES, MIN_GROUP_ROWS
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.personal_values import find_personal_values
from mixclust_spark.features.raw import are_integers, has_huge_integers, to_floats
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.roles import GROUP
from mixclust_spark.features.sample import RankedValues, Sample, find_truncated_texts
from mixclust_spark.features.tag_sets import TAG_SEPARATOR


@dataclass(frozen=True, kw_only=True)
class Category(LevelColumn):
    """Its level codes are those of `levels`, then "other", then "missing"."""

    role = "category"
    saved_as: ClassVar = {"match_as_text": "as_text", "levels": "levels"}

    @property
    def level_names(self) -> list[Any]:
        names = super().level_names
        if self.field.kind == "tags":  # each level is an entire set
            names = [name.replace(TAG_SEPARATOR, "|") for name in names]
        return [*names, OTHER, MISSING]

    @property
    def angles(self) -> np.ndarray | None:
        """The angle of each level if the column is a cycle, and otherwise None."""
        return None

    @property
    def sql_operand(self) -> str | None:
        return None if self.field.kind == "tags" else super().sql_operand

    @property
    def describable_levels(self) -> np.ndarray:
        """A mask of the level codes that descriptions may mention."""
        return np.ones(len(self.levels) + 2, bool)

    def find_typical_value(self, shares: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the typical value for level frequencies `shares`, and the codes it covers."""
        return self.level_names[mode := int(shares.argmax())], np.array([mode])

    def compute_level_distances(self, power: int) -> np.ndarray:
        """Return the matrix of distances between level codes, raised to `power` (1 or 2)."""
        return 1 - np.eye(len(self.levels) + 2)

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        field, values = request.field, sample.values[request.field.name]
        is_code = field.kind == "number" and has_code_hint(field.name) and not request.listed
        is_code &= request.role.option in ("", GROUP)
        if request.categorical:
            return [cls.build_candidate(request, sample, "in categoricalCols")]
        if field.kind in ("text", "boolean"):
            return [cls.build_candidate(request, sample, field.kind)]
        if request.declared:
            return [cls.build_candidate(request, sample, "a category by its type")]
        if is_code and (has_huge_integers(values) or are_integers(to_floats(values))):
            reason = "integers named like a code (list it in inputCols if it is a number)"
            return [cls.build_candidate(request, sample, reason)]
        return []

    @classmethod
    def build_candidate(
        cls, request: ColumnRequest, sample: Sample, reason: str
    ) -> ColumnCandidate:
        as_text, values = rank_levels(request.field, sample)
        column = cls(field=request.field, reason=reason, as_text=as_text)
        exclusion_reason = check_constant(request, values, sample)
        is_private = find_private_values(request, values, sample)
        return ColumnCandidate(column, values, exclusion_reason, is_private)

    def fit(self, fitting: ColumnFitContext) -> Self:
        values, is_private = fitting.candidate.values.distinct, fitting.candidate.is_private
        indices = np.argsort(-fitting.frequencies, kind="stable")
        indices = indices if is_private is None else indices[~is_private[indices]]
        indices = (indices[~find_truncated_texts(values[indices])] if self.as_text else indices)[
            : fitting.max_levels
        ]
        unlisted_rate = float(np.delete(fitting.frequencies, indices).sum())
        column = replace(self, levels=tuple(values[indices].tolist()), unlisted_rate=unlisted_rate)
        if len(indices) < len(values):
            return column.with_note(NoteKind.TRUNCATED_LEVELS, f"{len(indices)} of {len(values):,}")
        return column

    def match_levels(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` that are levels."""
        cells = self._convert_texts(pa.array(values, pa.large_string())) if self.as_text else values
        return np.isin(cells, self.keys)

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        return np.append(target.convert_levels(self.levels), np.nan)[encoded]


def find_private_values(request: ColumnRequest, values: RankedValues, sample: Sample) -> np.ndarray:
    """A mask of the distinct values that a model must not store: rare or personal ones."""
    counts = values.sum_weights(sample.support)
    is_private = (counts < MIN_GROUP_ROWS) & (request.field.kind != "boolean")
    if request.field.kind == "text" and not request.named:
        if len(counts) >= MIN_DISTINCT_VALUES:  # even in a small table
            is_private |= values.sum_weights(sample.copies) < MIN_GROUP_ROWS
        is_private[~is_private] = find_personal_values(values.distinct[~is_private].tolist())
    return is_private
