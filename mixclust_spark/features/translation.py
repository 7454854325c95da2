"""Conversion of rows encoded by one plan to the raw cells of another."""

import numpy as np

from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.plan import ColumnPlan


def find_shared_columns(plan: ColumnPlan, target: ColumnPlan) -> set[str]:
    """The target's sources that rows encoded by `plan` can fill."""
    kinds = {column.name: column.field.kind for column in plan.sources if column.weight}
    return {c.name for c in target.sources if kinds.get(c.name) == c.field.kind}


def translate_rows(rows: EncodedRows, plan: ColumnPlan, target: ColumnPlan) -> np.ndarray:
    """Columns that `plan` lacks are missing."""
    encoded, shared = _collect_sources(rows, plan), find_shared_columns(plan, target)
    cells = np.full((rows.row_count, len(target.sources)), np.nan)
    for index, column in enumerate(target.sources):
        if column.name in shared:
            source, values, plan_index = encoded[column.name]
            cells[:, index] = source.translate_cells(np.nan_to_num(values), column)
            cells[np.isnan(values), index] = np.nan
            for level, mass in enumerate(getattr(source, "point_masses", ())):  # exactly
                indicator = plan.layout.indicator_indices[plan_index]
                is_mass = rows.codes[:, indicator] == plan.code_offsets[indicator] + level
                origin = plan.numbers[plan_index].origin
                cells[is_mass, index] = column.convert_numbers(np.array([mass]), origin)
    return target.derivation(cells)


def _collect_sources(
    rows: EncodedRows, plan: ColumnPlan
) -> dict[str, tuple[Column, np.ndarray, int]]:
    """Return, by name, the column, its numbers or level indices, and its plan index or -1."""
    numbers = np.where(rows.missing, np.nan, rows.numbers)
    values = [*numbers.T, *plan.layout.get_level_indices(rows.codes).T]
    by_name: dict[str, tuple[Column, np.ndarray, int]] = {}
    for composite, indices in plan.parts.items():
        if not composite.keeps_sources:
            parts = [plan.numbers[index].unscale_mean(numbers[:, index]) for index in indices]
            sources = zip(
                composite.sources, composite.invert_parts(np.transpose(parts)).T, strict=True
            )
            by_name |= {source.name: (source, cells, -1) for source, cells in sources}
    for index, column in enumerate(plan.columns):
        if not isinstance(column, DerivedColumn):
            by_name[column.name] = column, values[index], index
    return by_name
