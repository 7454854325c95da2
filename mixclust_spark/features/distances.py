"""The `Metric` of each value of `distance`, and the column scaling that it needs."""

from dataclasses import replace

import numpy as np

from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.cooccurrence import Cooccurrence
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import (
    ABSOLUTES,
    CENTRED,
    PLAIN,
    ROOT_OF_SQUARES,
    SQUARED,
    SQUARES,
    Metric,
    stack_gaps,
)
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.reasons import NoteKind

_DOMINANT_SHARE = 0.75


def make_metric(name: str, plan: ColumnPlan, sample: EncodedRows) -> Metric:
    match _select_formula(name, plan):
        case "auto":  # Euclidean, with the levels of a category at the corners of a simplex
            return Metric(
                name, SQUARES, CENTRED, plan.code_offsets, compute_mismatch_costs(plan, power=2)
            )
        case "summary":  # Jiang, Pang and Zhang's: the root mean square of the columns' differences
            costs = compute_mismatch_costs(plan)
            return Metric(name, SQUARES, SQUARED, plan.code_offsets, costs, len(plan.columns))
        case "mostly numbers":
            return Metric(
                name, ROOT_OF_SQUARES, PLAIN, plan.code_offsets, compute_mismatch_costs(plan)
            )
        case "mostly categories":
            return Metric(name, ABSOLUTES, PLAIN, plan.code_offsets, compute_mismatch_costs(plan))
    cooccurrence = _fit_cooccurrence(plan, sample)
    gaps = [
        c.weight * cooccurrence.compute_level_distances(index)
        for index, c in enumerate(plan.categories, len(plan.numbers))
    ]
    gaps += [np.zeros((len(indicator.values) + 2,) * 2) for indicator in plan.indicators]
    return Metric(name, ABSOLUTES, PLAIN, plan.code_offsets, stack_gaps(gaps))


def fit_columns(name: str, scaling: str, plan: ColumnPlan, sample: EncodedRows) -> list[Column]:
    """Return the columns as distance `name` needs them. `sample` has NaN for missing numbers.

    Absolute differences are added to level distances of at most 1, so automatic scaling gives each
    number a unit range. The co-occurrence distance also sets each number's weight.
    """
    formula, columns = _select_formula(name, plan), list(plan.columns)
    if scaling == "auto" and formula in ("mostly categories", "cooccurrence"):
        for index, values in enumerate(sample.numbers.T):
            columns[index] = _with_unit_range(plan.numbers[index], values[~np.isnan(values)])
    if formula == "cooccurrence":
        cooccurrence = _fit_cooccurrence(plan, sample)
        for index, column in enumerate(columns[: len(plan.numbers)]):
            weighted = replace(column, weight=cooccurrence.compute_column_weight(index))
            columns[index] = weighted.with_note(NoteKind.COOCCURRENCE_WEIGHT)
    return columns


def compute_mismatch_costs(plan: ColumnPlan, power: int = 1) -> np.ndarray:
    """Return the weighted level distances of each category, raised to `power`."""
    gaps = [category.compute_level_distances(power) for category in plan.categories]
    gaps += [1 - np.eye(len(indicator.values) + 2) for indicator in plan.indicators]
    return stack_gaps([w**power * block for w, block in zip(plan.code_weights, gaps, strict=True)])


def _fit_cooccurrence(plan: ColumnPlan, sample: EncodedRows) -> Cooccurrence:
    rows = sample._replace(codes=sample.codes[:, : len(plan.categories)])
    return Cooccurrence(rows, plan.offsets)


def _select_formula(name: str, plan: ColumnPlan) -> str:
    """Dominance (Chen, He and others) picks a formula by the share of numeric columns."""
    if name != "dominance":
        return name
    if len(plan.numbers) >= _DOMINANT_SHARE * len(plan.columns):
        return "mostly numbers"
    if len(plan.categories) >= _DOMINANT_SHARE * len(plan.columns):
        return "mostly categories"
    return "cooccurrence"


def _with_unit_range(column: NumericColumn, values: np.ndarray) -> NumericColumn:
    scale = column.scale
    if len(values) == 0 or values.min() == values.max():
        return column
    name = f"{scale.name}, minmax" if scale.uses_arcsinh else "minmax"
    factor = scale.factor / float(np.ptp(values))
    return replace(column, scale=scale._replace(name=name, factor=factor))
