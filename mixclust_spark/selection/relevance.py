"""Marks the redundant and unrelated columns of a plan, and lowers their weights."""

from dataclasses import replace
from itertools import compress

import numpy as np

from mixclust_spark.features.columns.base import REDUNDANT_WEIGHT, NumericColumn
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.variables import Standardizer, Variable, build_variables
from mixclust_spark.selection.dependence import find_informative, select_features
from mixclust_spark.selection.redundancy import (
    find_derived_columns,
    find_redundant_columns,
    find_shared_levels,
)

# Never 0, so that the summaries still describe the column.
_UNRELATED_WEIGHT = 0.1


class FeatureSelector:
    """Returns all and the informative variables of a plan. `rows` have NaN for missing numbers."""

    def __init__(self, rows: EncodedRows, observations: float) -> None:
        self.rows, self.observations = rows, observations
        self._cache: dict[object, tuple[list[Variable], list[Variable]]] = {}

    def __call__(self, plan: ColumnPlan) -> tuple[list[Variable], list[Variable]]:
        rows, layout = self.rows, plan.layout
        if (
            key := (layout.likelihood_weights.tobytes(), layout.redundant_levels)
        ) not in self._cache:
            variables = build_variables(rows, layout, Standardizer.fit(rows, layout))
            kept = find_informative(variables, rows.weights, self.observations)
            self._cache = {key: (variables, list(compress(variables, kept)))}
        return self._cache[key]


def mark_redundant_columns(
    plan: ColumnPlan, raw: np.ndarray, selector: FeatureSelector
) -> ColumnPlan:
    """Return the plan with redundant columns and levels marked."""
    rows, (variables, related) = selector.rows, selector(plan)
    ordinary = {v.column: v.values for v in variables if v.levels is None}
    layout, width = plan.layout, len(plan.numbers)
    complete = [_with_point_masses(v, plan, rows) for v in variables if v.levels is None]
    categorical = {v.column for v in variables} - {*ordinary, *(width + layout.indicator_indices)}
    levels, weights = layout.get_level_indices(rows.codes).T, layout.likelihood_weights
    complete += [
        Variable(
            levels[index - width].astype(np.float32), index, index, np.empty(0), weights[index]
        )
        for index in sorted(categorical)
    ]
    originals = find_redundant_columns(
        complete, ordinary, {v.source for v in related}, layout.covariates
    )

    amounts = [
        index for index in ordinary if index not in originals and plan.numbers[index].can_be_derived
    ]
    free = np.isnan(layout.likelihood_weights[amounts])
    derived = [amounts[index] for index in find_derived_columns(raw[:, amounts], free)]
    names: dict[int, str | None] = dict.fromkeys(derived)
    for copy, original in originals.items():
        names[copy] = plan.columns[plan.get_source_indices(original)[0]].name

    columns = list(plan.columns)
    for copy, name in names.items():
        kind = NoteKind.DERIVED if name is None else NoteKind.REDUNDANT
        for index in plan.get_source_indices(copy):
            column = columns[index].with_note(kind, name or "")
            columns[index] = replace(column, likelihood_weight=0.0, redundant_with=name)
    indicators = tuple(
        replace(indicator, likelihood_weight=0.0) if source in names else indicator
        for indicator, source in zip(plan.indicators, layout.sources[len(columns) :], strict=True)
    )
    plan = replace(plan, columns=tuple(columns), indicators=indicators)
    return _mark_shared_levels(plan, selector)


def _with_point_masses(number: Variable, plan: ColumnPlan, rows: EncodedRows) -> Variable:
    """Return `number` with its point masses, but without missing values and cellwise outliers."""
    known = ~np.isnan(number.values)
    if (indicator := plan.layout.indicator_indices[number.column]) >= 0:
        known |= rows.codes[:, indicator] < plan.layout.other_codes[indicator]
    return number._replace(values=np.where(known, rows.numbers[:, number.column], np.nan))


def _mark_shared_levels(plan: ColumnPlan, selector: FeatureSelector) -> ColumnPlan:
    if not (sets := find_shared_levels(rows := selector.rows, plan.layout)):
        return plan
    redundant = [code for codes in sets for code in codes[1:]]
    _, related = selector(replace(plan, redundant_levels=tuple(redundant)))
    columns, redundant = list(plan.columns), []
    for first, *others in sets:
        owner, *owners = map(plan.layout.get_category, [first, *others])
        inside = rows.codes[:, owner] == first
        # Rows that lack most informative variables form a cluster, so keep all their indicators.
        if 2 * sum(np.isnan(v.values[inside]).all() for v in related) < len(related):
            redundant += others
            name = columns[plan.get_category_source(owner)].name
            for index in map(plan.get_category_source, owners):
                columns[index] = columns[index].with_note(NoteKind.SHARED_LEVEL, name)
    return replace(plan, columns=tuple(columns), redundant_levels=tuple(redundant))


def assign_column_weights(
    plan: ColumnPlan, selector: FeatureSelector, weight_numbers: bool
) -> ColumnPlan:
    """Return the plan with the default distance's weights, where the user set none."""
    (variables, related), observations = selector(plan), selector.observations
    informative = {id(variable) for variable in related}
    kept = select_features(np.array([id(v) in informative for v in variables], bool), observations)
    used = {index for v in compress(variables, kept) for index in plan.get_source_indices(v.column)}
    columns = list(plan.columns)
    for index, column in enumerate(columns):
        if column.likelihood_weight == 0:
            weight = REDUNDANT_WEIGHT
        elif column.likelihood_weight is None and not kept.all() and index not in used:
            weight, column = _UNRELATED_WEIGHT, column.with_note(NoteKind.UNRELATED)
        else:
            continue
        keeps_unit = isinstance(column, NumericColumn) and not weight_numbers
        columns[index] = column if keeps_unit else replace(column, weight=weight)

    indicators, meaningful = [], {v.column for v in related}
    for index, indicator in enumerate(plan.indicators, len(columns)):
        source = indicator.columns[0]
        if not indicator.replaces_columns and index in meaningful:
            indicator = replace(indicator, weight=columns[source].weight)
        if any(v.column == index and v.is_missingness for v in related):
            columns[source] = columns[source].with_note(NoteKind.INFORMATIVE_MISSINGNESS)
        indicators.append(indicator)
    return replace(plan, columns=tuple(columns), indicators=tuple(indicators))
