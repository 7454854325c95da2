"""A plan's derivation and encoder as query steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.export.column_sql import CellReader
from mixclust_spark.export.formulas import (
    count_non_null,
    format_number,
    subtract_constant,
    sum_products,
    sum_terms,
)
from mixclust_spark.export.query import Query
from mixclust_spark.features import derivations
from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.features.columns.part import Composite, DerivedColumn
from mixclust_spark.features.indicators import Indicator
from mixclust_spark.features.plan import ColumnPlan

_MAX_MAGNITUDE = 1e38  # a cast of a much larger value to a 32-bit float fails
_NEGLIGIBLE_SPREAD = 1e-60  # products and squares of values above its ulp do not underflow


class EncodedRow(NamedTuple):
    """The steps that correspond to the fields of `Rows`."""

    names: list[str]  # of the numeric columns
    nullable_numbers: list[str]
    numbers: list[str]  # imputed
    codes: list[str]  # 0-based within each category
    offsets: np.ndarray

    def lookup_level_scores(self, query: Query, scores: np.ndarray) -> list[str]:
        """Return one term per category from the (levels,) `scores`."""
        blocks = zip(self.codes, np.split(scores, self.offsets[1:-1]), strict=False)
        return [query.lookup_constant(block, code) for code, block in blocks if block.any()]

    def lookup_level_costs(
        self, query: Query, parameters: dict[str, np.ndarray], costs: np.ndarray
    ) -> list[str]:
        """Add the (rows, levels) `costs` to `parameters`, and return one term per category."""
        blocks = zip(self.codes, np.split(costs, self.offsets[1:-1], axis=1), strict=False)
        nonzero = {code: block for code, block in blocks if block.any()}
        parameters |= {f"cost{code}": block for code, block in nonzero.items()}
        return [query.get_parameter(parameters, f"cost{code}", code) for code in nonzero]


def encode_row(query: Query, plan: ColumnPlan) -> EncodedRow:
    reader = CellReader(query)
    parts = {composite: _derive_parts(query, reader, composite) for composite in plan.parts}
    cells = [
        query.add_step(column.name, parts[column.composite][column.position])
        if isinstance(column, DerivedColumn)
        else reader.read_cell(column)
        for column in plan.columns
    ]
    row = _encode_cells(query, plan, cells)
    row.codes.extend(
        _encode_indicator(query, indicator, plan.columns, cells) for indicator in plan.indicators
    )
    return _impute_numbers(query, plan, row)


def _encode_cells(query: Query, plan: ColumnPlan, cells: list[str]) -> EncodedRow:
    numbers = [
        query.add_step(f"{column.name} scaled", _scale_cell(query, column, cell))
        for column, cell in zip(plan.numbers, cells, strict=False)
    ]
    codes = [
        query.add_step(f"{column.name} code", f"COALESCE({cell}, {len(column.levels) + 1})")
        for column, cell in zip(plan.categories, cells[len(numbers) :], strict=True)
    ]
    return EncodedRow([c.name for c in plan.numbers], numbers, numbers, codes, plan.code_offsets)


def _scale_cell(query: Query, column: NumericColumn, cell: str) -> str:
    low, high, centre, spread, uses_arcsinh, shift, factor = column.scale.to_weighted_parameters(
        column.weight
    )
    if isinstance(column, LevelColumn):
        cell = f"CAST(NULLIF({cell}, {len(column.levels)}) AS {query.dialect.float64})"
    bounds = np.nan_to_num([low, high], neginf=-_MAX_MAGNITUDE, posinf=_MAX_MAGNITUDE)
    lower, upper = map(format_number, bounds)
    branches = f"WHEN {cell} < {lower} THEN {lower} WHEN {cell} > {upper} THEN {upper}"
    cell = f"CASE {branches} ELSE {cell} END"
    value = query.flush_to_zero(subtract_constant(cell, centre), _NEGLIGIBLE_SPREAD * spread)
    value += f" / {format_number(spread)}" * (spread != 1)
    value = subtract_constant(f"ASINH({value})" if uses_arcsinh else value, shift)
    return value + f" * {format_number(factor)}" * (factor != 1)


def _encode_indicator(
    query: Query, indicator: Indicator, columns: Sequence[Column], cells: list[str]
) -> str:
    branches = []
    for level, (index, value) in enumerate(zip(indicator.columns, indicator.values, strict=True)):
        if not np.isnan(value):
            column = columns[index]
            value = list(column.keys).index(value) if isinstance(column, LevelColumn) else value
            branches.append(f"WHEN {cells[index]} = {format_number(value)} THEN {level}")
    is_missing = " OR ".join(f"{cells[i]} IS NULL" for i in dict.fromkeys(indicator.columns))
    other_code = len(indicator.values)
    return query.add_step(
        f"{columns[indicator.columns[0]].name} indicator",
        f"CASE {' '.join(branches)} WHEN {is_missing} THEN {other_code + 1} ELSE {other_code} END",
    )


def _impute_numbers(query: Query, plan: ColumnPlan, row: EncodedRow) -> EncodedRow:
    if plan.imputer is None or not row.numbers:
        return row
    prototypes, level_costs = plan.imputer
    parameters = {f"mean{x}": means for x, means in zip(row.numbers, prototypes.T, strict=True)}
    squares = [
        f"COALESCE(POWER({x} - {query.get_parameter(parameters, f'mean{x}')}, 2), 0)"
        for x in row.numbers
    ]
    cost = sum_terms([*squares, *row.lookup_level_costs(query, parameters, level_costs)])
    nearest = query.add_argmin_step("nearest prototype", parameters, cost)
    numbers = [
        query.add_step(f"{name} imputed", f"COALESCE({x}, {query.lookup_constant(means, nearest)})")
        for name, x, means in zip(row.names, row.numbers, prototypes.T, strict=True)
    ]
    return row._replace(numbers=numbers)


def _derive_parts(query: Query, reader: CellReader, composite: Composite) -> list[str]:
    plan = ColumnPlan(composite.sources, {})
    row = _encode_cells(query, plan, list(map(reader.read_cell, plan.columns)))
    values = list(map(query.round_to_float32, row.numbers))  # affects latitudes and point masses
    match composite.transformer:
        case derivations.MapProjection() as projection:
            return _project_coordinates(query, projection, values)
        case derivations.RowNormalizer(as_proportions):
            total = query.add_step("row total", sum_terms(f"COALESCE({x}, 0)" for x in values))
            if as_proportions:
                return [f"CASE WHEN {total} > 0 THEN {value} / {total} END" for value in values]
            mean = query.add_step("row mean", f"{total} / NULLIF({count_non_null(row.numbers)}, 0)")
            return [f"{value} - {mean}" for value in values]
        case derivations.LinearProjection(loadings, level_loadings):
            column_count = len(plan.columns)
            observed = f"{count_non_null(row.numbers)} + {len(row.codes)}"
            observed = query.add_step("observed count", observed)
            filled = [f"COALESCE({value}, 0)" for value in row.numbers]
            components = (
                sum_terms([sum_products(weights, filled), *row.lookup_level_scores(query, scores)])
                for weights, scores in zip(loadings.T, level_loadings.T, strict=True)
            )
            is_valid = f"{observed} >= {format_number(derivations.MIN_COVERAGE * column_count)}"
            return [
                f"CASE WHEN {is_valid} THEN ({component}) * {column_count} / {observed} END"
                for component in components
            ]
    raise MixClustError(f"A {composite.role} has no form in SQL. Put its columns in plainCols.")


def _project_coordinates(
    query: Query, projection: derivations.MapProjection, degrees: list[str]
) -> list[str]:
    radians = []
    for index, (low, high) in enumerate((derivations.LATITUDES, derivations.LONGITUDES)):
        value, in_range = degrees[index], f"BETWEEN {low} AND {high}"
        angle = f"CASE WHEN {value} {in_range} THEN {value} * {format_number(np.pi / 180)} END"
        if projection.range_errors:
            message = projection.range_errors[index].replace("of {value}", "out of range", 1)
            angle += " + " + query.add_check_step(value, f"NOT {in_range}", message)
        radians.append(query.add_step("radians", angle))
    latitude, longitude = radians
    point = (
        f"COS({latitude}) * COS({longitude})",
        f"COS({latitude}) * SIN({longitude})",
        f"SIN({latitude})",
    )
    north, east, up = (
        query.add_step(name, sum_products(axis, point))
        for name, axis in zip(("north", "east", "up"), projection.axes, strict=True)
    )
    length = f"(SQRT({north} * {north} + {east} * {east}) + 1e-30)"
    scale = query.add_step(
        "km", f"{format_number(derivations.EARTH_RADIUS)} * ATAN2({length}, {up}) / {length}"
    )
    return [f"{scale} * {north}", f"{scale} * {east}"]
