"""Ordered levels, encoded as evenly spaced ranks."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.base import (
    MIN_LARGE_EFFECT,
    MIN_NOTABLE_EFFECT,
    Column,
    ColumnCandidate,
    ColumnFitContext,
    NumericColumn,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.levels import LevelColumn, rank_levels
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.sample import Sample
from mixclust_spark.features.scaling import fit_scale


@dataclass(frozen=True, kw_only=True)
class Ordinal(LevelColumn, NumericColumn):
    role = "ordinal"
    saved_as: ClassVar = {
        "match_as_text": "as_text",
        "levels": "levels",
        "scale": "scale",
        "spikes": "point_masses",
        "inferred": "is_inferred",
    }

    is_inferred: bool = False  # the data gave the order, so its direction is arbitrary

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        if request.ordered_levels is None:
            return []
        as_text, values = rank_levels(request.field, sample)
        reason = "an ordered category" if request.declared else "in ordinalCols"
        levels = tuple(request.ordered_levels)
        column = cls(field=request.field, reason=reason, as_text=as_text, levels=levels)
        return [ColumnCandidate(column, values, check_constant(request, values, sample))]

    def fit(self, fitting: ColumnFitContext) -> Self:
        values, levels = (
            fitting.candidate.values.distinct,
            tuple(map(self._parse_level, self.levels)),
        )
        rank = {level: index for index, level in enumerate(levels)}
        is_listed = np.array([value in rank for value in values.tolist()], bool)
        if (unlisted_count := np.sum(~is_listed)) and not self.is_inferred:
            raise MixClustError(
                f"Column {self.name!r} holds values that its levels in ordinalCols do not list "
                f"({unlisted_count:,} of {len(values):,}). Add them there."
            )
        ranks = np.array([rank[value] for value in values[is_listed].tolist()], np.float64)
        frequencies = fitting.frequencies[is_listed]
        scaling = "standard" if fitting.scaling == "auto" else fitting.scaling
        scale = fit_scale(np.sort(ranks), frequencies[np.argsort(ranks)], scaling)
        unlisted_rate = float(fitting.frequencies[~is_listed].sum())
        return replace(self, levels=levels, scale=scale, unlisted_rate=unlisted_rate)

    def describe_effect(self, effect: float) -> str:
        if not self.is_inferred or abs(effect) < MIN_NOTABLE_EFFECT:
            return super().describe_effect(effect)
        intensifier = "far " if abs(effect) >= MIN_LARGE_EFFECT else ""
        return f"{self.name} {intensifier}{self.direction_labels[effect > 0]}"

    @property
    def direction_labels(self) -> tuple[str, str]:
        if not self.is_inferred:
            return super().direction_labels
        return f"towards {self.levels[0]}", f"towards {self.levels[-1]}"

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        ranks = self.unscale_mean(encoded).round().clip(0, len(self.levels) - 1).astype(int)
        return target.convert_levels(self.levels)[ranks]

    def get_exact_mean(self, raw_mean: np.ndarray, restored_mean: np.ndarray) -> np.ndarray:
        return restored_mean  # the cells are the levels' keys, not their ranks

    def to_display_value(self, mean: float) -> Any:
        nearest = np.abs(np.arange(len(self.levels)) - mean).argmin()
        return None if math.isnan(mean) else self.level_names[nearest]

    def _parse_level(self, level: Any) -> Any:
        if self.as_text:
            return str(level).lower() if isinstance(level, bool) else str(level)
        try:
            return float(level)
        except ValueError:
            raise MixClustError(
                f"ordinalCols lists {level!r} for column {self.name!r}, which holds numbers. "
                "List its numbers in order."
            ) from None
