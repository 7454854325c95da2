"""One pass that labels a table's rows and runs aggregators over them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.fields import check_present, is_named_exactly
from mixclust_spark.features.sample import Sample
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.partitions import unpack_arrays
from mixclust_spark.workflows.aggregators import AggregationPass, Aggregator, AggregatorState
from mixclust_spark.workflows.sampling import count_weighted_rows, draw_sample

NO_MEASURABLE_ROWS = "The table has no rows to measure. Check its filters and its row weights."


def as_batch_table(frame: Any) -> Table:
    table = as_table(frame)
    if getattr(frame, "isStreaming", False) is True:
        raise MixClustError("A streaming DataFrame cannot be measured. Pass a batch of its rows.")
    if table.is_known_empty:
        raise MixClustError(NO_MEASURABLE_ROWS)
    return table


def find_weight_column(fitted: FittedModel, table: Table) -> str | None:
    """The model's `weightCol`, or None if `table` lacks it."""
    name = fitted.settings.weightCol
    return name if any(is_named_exactly(field, name) for field in table.fields) else None


def draw_model_sample(fitted: FittedModel, table: Table) -> Sample:
    """A sample of the fields that the model reads."""
    check_present(fitted.plan.fields, table.fields)
    row_count, weighting = count_weighted_rows(table, find_weight_column(fitted, table))
    return draw_sample(table, fitted.plan.fields, row_count, weighting, min_rows=0)


def aggregate_table(
    fitted: FittedModel,
    table: Table,
    aggregators: Sequence[Aggregator],
    clusters: Column | None = None,
    extra_columns: Sequence[Column] = (),
) -> list[AggregatorState]:
    """Run `aggregators` in one pass. The model labels the rows, unless `clusters` holds labels.

    The raw cells of `extra_columns` directly follow those of the model's columns.
    """
    check_present(fitted.plan.fields, table.fields)
    weight_col, cell_count = (
        find_weight_column(fitted, table),
        len(fitted.plan.columns) + len(extra_columns),
    )
    weighting = count_weighted_rows(table, weight_col)[1] if weight_col else Weighting()
    # Weights are read as a column, so they are not rounded to units. Without a weight field,
    # the same cell holds the backend's weight units, which are all 1.
    weights = Number(field=weighting.field) if weighting.field else None
    trailing_columns = [column for column in (clusters, weights) if column]
    plan = replace(fitted.plan, columns=(*fitted.plan.columns, *extra_columns, *trailing_columns))
    aggregation = AggregationPass(
        fitted.labeller, aggregators, cell_count + bool(clusters), cell_count if clusters else None
    )
    results = table.map_reduce(plan, weighting, aggregation.map, aggregation.reduce)
    if not results:
        raise MixClustError(NO_MEASURABLE_ROWS)
    return [unpack_arrays(results[key]) for key in range(len(aggregators))]
