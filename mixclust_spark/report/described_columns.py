"""A column plan for `describeCols`. It is made from the table that is described, and not saved."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixclust_spark.backends.protocol import Table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.distances import make_metric
from mixclust_spark.features.fields import ColumnRequest, Field, FieldIndex, select_fields
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.roles import Roles
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import Settings
from mixclust_spark.report.term_redundancy import TermRedundancy
from mixclust_spark.selection.planning import build_column_plan
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import find_weight_column
from mixclust_spark.workflows.sampling import count_weighted_rows, draw_sample

_MAX_REDUNDANCY_ROWS = 2000


class ColumnSet(NamedTuple):
    """Encoded columns that are described together."""

    plan: ColumnPlan
    metric: Metric
    redundancy: TermRedundancy

    @classmethod
    def from_model(cls, fit: FittedModel) -> "ColumnSet":
        redundancy = TermRedundancy(fit.plan, fit.summaries, fit.clustering.labels)
        return cls(fit.plan, fit.metric, redundancy)


def plan_described_columns(fit: FittedModel, table: Table) -> ColumnSet | None:
    """Return None if `table` has nothing to describe. An unusable column gives a warning."""
    settings = fit.settings
    if not (fields := _find_fields(fit, table)):
        return None
    requests = _build_requests(fields, settings)
    row_count, weighting = count_weighted_rows(table, find_weight_column(fit, table))
    sample = draw_sample(table, [r.field for r in requests], row_count, weighting, min_rows=0)
    for request in requests:
        if not len(sample.values[request.field.name].drop_null()):
            _warn_undescribed(request.field.name, "all null")
    requests = [r for r in requests if len(sample.values[r.field.name].drop_null())]
    if not requests:
        return None
    with use_driver_threads():
        try:
            plan, rows, _ = build_column_plan(
                requests, {}, sample, "auto", "auto", 0, settings.weightsAreCounts, settings.asOf
            )
        except MixClustError as error:
            raise MixClustError(f"describeCols cannot be described. {error}") from error
        metric = make_metric("auto", plan, rows)
    for name, reason in plan.excluded.items():
        _warn_undescribed(name, reason)
    indices = np.arange(min(rows.row_count, _MAX_REDUNDANCY_ROWS))
    summaries = Summaries.from_rows(rows.take_rows(indices), indices, metric.level_count)
    return ColumnSet(plan, metric, TermRedundancy(plan, summaries, np.zeros_like(indices)))


def _find_fields(fit: FittedModel, table: Table) -> list[Field]:
    """Omit the fields that the model clusters on, since they are described anyway."""
    index, fields = FieldIndex(table.fields), list[Field]()
    for name in fit.settings.describeCols or ():
        if not (matches := index.find_nested_fields(name)):
            _warn_undescribed(name, "the table has no such column")
        for field in matches:
            if field.kind == "other":
                _warn_undescribed(field.name, f"its type is {field.type_name}")
            elif field.kind == "empty":
                _warn_undescribed(field.name, "all null")
            elif field not in fit.plan.fields and field not in fields:
                fields.append(field)
    return fields


def _build_requests(fields: list[Field], settings: Settings) -> list[ColumnRequest]:
    is_described = FieldIndex(fields).find_nested_fields
    requests, _ = select_fields(
        fields,
        inputs=[field.name for field in fields],
        excluded=(),
        categorical=list(filter(is_described, settings.categoricalCols or ())),
        ordinal={n: v for n, v in (settings.ordinalCols or {}).items() if is_described(n)},
        weights={},
        roles=Roles(),
        missing={n: v for n, v in (settings.missingValues or {}).items() if is_described(n)},
        reserved={},
    )
    # Any text is a category, and is not `named`, so that its rare and personal values are dropped.
    return [
        replace(request, named=False, categorical=request.ordered_levels is None)
        if request.field.kind == "text"
        else replace(request, listed=False)
        for request in requests
    ]


def _warn_undescribed(name: str, reason: str) -> None:
    message = f"Column {name!r} of describeCols is not described: {reason}."
    warnings.warn(message, MixClustWarning, stacklevel=2)
