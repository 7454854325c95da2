"""Columns that a call names and the plan does not read: classes, labels and outcomes."""

import numpy as np

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.levels import rank_levels
from mixclust_spark.features.fields import Field, find_fields, is_named_exactly
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.raw import are_integers
from mixclust_spark.features.sample import Sample, find_truncated_texts
from mixclust_spark.limits import MAX_K, MAX_TEXT_LENGTH


def get_scalar_field(table: Table, name: str, option: str) -> Field:
    field = _get_single_field(table, name, option, ("number", "time", "text", "boolean"))
    if field.kind == "empty":
        raise MixClustError(f"{option} {name!r} is null in every row. Name another column.")
    return field


def get_outcome_field(table: Table, name: str) -> Field:
    """The field may be null in every row, since an outcome can be unknown."""
    return _get_single_field(table, name, "outcomeCols", ("number", "text", "boolean"))


def check_not_clustered(plan: ColumnPlan, outcome: str) -> None:
    if any(is_named_exactly(field, outcome) for field in plan.fields):
        raise MixClustError(
            f"The model clusters on {outcome!r}, so it cannot be an outcome. Remove it from "
            "outcomeCols, or fit a new model."
        )


def build_label_column(table: Table, name: str) -> Category:
    """A column whose raw cells are one integer for each label."""
    column = build_category_column(table, get_scalar_field(table, name, "predictionCol"), MAX_K)
    if not column.levels or not are_integers(column.keys) or np.abs(column.keys).max() > 2**62:
        raise MixClustError(
            f"predictionCol {name!r} must hold labels, as integers or text. Name another "
            "column, or cast it."
        )
    return column


def build_category_column(table: Table, field: Field, max_levels: int) -> Category:
    """A category whose levels are all the values of `field`, in ascending order."""
    row_count = table.count_rows(None).rows
    check_cardinality(table, field, Weighting(), row_count, 10 * MAX_K)  # before all are collected
    cells = table.draw_rows([field], Weighting(), 1.0).column(0).combine_chunks()
    ones = np.ones(len(cells))
    as_text, values = rank_levels(
        field, Sample({field.name: cells}, ones, ones, row_count, True, {})
    )
    if len(values.distinct) > max_levels:
        raise _make_cardinality_error(field, max_levels)
    if as_text and len(values.distinct) and find_truncated_texts(values.distinct).any():
        raise MixClustError(
            f"Column {field.name!r} has a value of over {MAX_TEXT_LENGTH:,} characters. Shorten it."
        )
    return Category(field=field, as_text=as_text, levels=tuple(values.distinct.tolist()))


def check_cardinality(
    table: Table, field: Field, weighting: Weighting, row_count: int, max_values: int
) -> None:
    """Estimate the distinct count from a sample, so that a key column is never collected."""
    if row_count > max_values:
        rate = min(max(max_values / row_count, 100 / max_values), 1.0)
        if table.draw_rows([field], weighting, rate).num_rows > max_values * rate:
            raise _make_cardinality_error(field, max_values)


def _make_cardinality_error(field: Field, max_values: int) -> MixClustError:
    return MixClustError(
        f"Column {field.name!r} has more than {max_values:,} different values, so it holds no "
        "classes or clusters. Name another column, or bin it."
    )


def _get_single_field(table: Table, name: str, option: str, kinds: tuple[str, ...]) -> Field:
    field, *others = find_fields(table.fields, name, option)
    if others or not is_named_exactly(field, name) or field.kind not in (*kinds, "empty"):
        raise MixClustError(
            f"{option} must name one column of numbers or text, and {name!r} is not."
        )
    return field
