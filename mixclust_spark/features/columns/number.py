"""Plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow.compute as pc

from mixclust_spark.features.columns.base import (
    Column,
    ColumnCandidate,
    ColumnFitContext,
    NumericColumn,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.levels import convert_levels_to_numbers
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.raw import FieldValues, SqlField, has_huge_integers, to_floats
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.roles import GEO, RELATIVE
from mixclust_spark.features.sample import RankedValues, Sample
from mixclust_spark.features.scaling import fit_scale
from mixclust_spark.features.special_values import find_point_masses, find_unknown_codes

_ORIGIN_BITS = 32


@dataclass(frozen=True, kw_only=True)
class Number(NumericColumn):
    role = "number"
    saved_as: ClassVar = {
        "origin": "origin",
        "scale": "scale",
        "spikes": "point_masses",
        "unknown": "unknown_codes",
    }
    is_measurement = True

    reason: str = "a number"
    # Codes that are read as missing: only in a composite's sources, and in formats 1 and 2.
    unknown_codes: tuple[float, ...] = ()

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        cells, origin = sample.values[request.field.name], 0
        if has_huge_integers(cells):
            distinct = pc.unique(cells).drop_null().sort()
            # Without its low bits, `origin` is no row's value.
            origin = distinct[len(distinct) // 2].as_py() >> _ORIGIN_BITS << _ORIGIN_BITS
        values = RankedValues.from_floats(to_floats(cells, origin))
        column = cls(field=request.field, origin=origin)
        exclusion_reason = check_constant(request, values, sample)
        if request.role.option in (GEO, RELATIVE) and len(values.distinct):
            # Even a constant is part of the point, or of the total.
            return [ColumnCandidate(column, values, exclusion_reason if values.varies else None)]
        if not exclusion_reason and values.varies and len(values.distinct) == 1:
            return [Category.build_candidate(request, sample, "one value, or missing")]
        return [ColumnCandidate(column, values, exclusion_reason)]

    def fit(self, fitting: ColumnFitContext) -> Self:
        values, support, column = fitting.candidate.values.distinct, fitting.support, self
        is_code, is_spike = np.zeros((2, len(values)), bool)
        if fitting.scaling == "auto":
            is_code = self.find_codes(values)
            is_spike[~is_code] = self._find_point_masses(values[~is_code], fitting.counts[~is_code])
        if support[~is_code & ~is_spike].sum() < MIN_GROUP_ROWS:  # too few rows for a scale
            is_code[:] = is_spike[:] = False
        is_ordinary = ~is_code & ~is_spike
        scale = fit_scale(
            values[is_ordinary],
            fitting.frequencies[is_ordinary],
            fitting.scaling,
            support[is_ordinary],
        )
        is_code &= support >= MIN_GROUP_ROWS
        if is_code.any():
            column = column.with_note(NoteKind.UNKNOWN_CODE, _format_values(values[is_code]))
        if is_spike.any():
            text = _format_values(values[is_spike] + self.origin)
            column = column.with_note(
                NoteKind.POINT_MASS, text if self.is_measurement else "one value"
            )
        point_masses = values[is_code | is_spike]
        low, high = point_masses.min(initial=scale.low), point_masses.max(initial=scale.high)
        return replace(
            column,
            scale=scale._replace(low=float(low), high=float(high)),
            point_masses=tuple(point_masses.tolist()),
        )

    def find_codes(self, values: np.ndarray) -> np.ndarray:
        """A mask of the sorted distinct `values` that look like codes for unknown."""
        if self.is_measurement and self.origin == 0 and self.missing_values is None:
            return find_unknown_codes(values)
        return np.zeros(len(values), bool)

    def _find_point_masses(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return find_point_masses(values, counts)

    def to_raw(self, values: FieldValues) -> np.ndarray:
        cells = self._read_cells(values)
        return (
            np.where(np.isin(cells, self.unknown_codes), np.nan, cells)
            if self.unknown_codes
            else cells
        )

    def to_sql(self, fields: Mapping[str, SqlField]) -> str:
        cell, codes = (
            self._build_cell_sql(fields),
            ", ".join(f"{code!r}D" for code in self.unknown_codes),
        )
        return f"if({cell} IN ({codes}), NULL, {cell})" if codes else cell

    def to_rule_column(self) -> Column:
        return replace(self, unknown_codes=(), missing_values=None)

    def _read_cells(self, values: FieldValues) -> np.ndarray:
        return to_floats(values[self.field.name], self.origin)

    def _build_cell_sql(self, fields: Mapping[str, SqlField]) -> str:
        return fields[self.field.name].to_double_sql(self.origin)

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        return target.convert_numbers(self.unscale_mean(encoded), self.origin)

    def convert_numbers(self, values: np.ndarray, origin: int) -> np.ndarray:
        return values + float(origin - self.origin)

    def convert_levels(self, levels: Sequence[Any]) -> np.ndarray:
        return np.append(convert_levels_to_numbers(levels, self.origin), np.nan)


def _format_values(values: np.ndarray) -> str:
    return " and ".join(f"{value:.15g}" for value in values)
