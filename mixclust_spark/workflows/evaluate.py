"""Scoring the clusters of a table: by their silhouette, and against known classes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixclust_spark.backends.protocol import Weighting
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.number import Number
from mixclust_spark.limits import MAX_CLASSES, MAX_K
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import Settings
from mixclust_spark.progress import log_stage
from mixclust_spark.workflows import scores
from mixclust_spark.workflows.aggregate import (
    NO_MEASURABLE_ROWS,
    aggregate_table,
    as_batch_table,
    find_weight_column,
)
from mixclust_spark.workflows.aggregators import StratifiedSampler
from mixclust_spark.workflows.fit import fit
from mixclust_spark.workflows.label import label_table
from mixclust_spark.workflows.named_columns import check_cardinality, get_scalar_field
from mixclust_spark.workflows.sampling import count_weighted_rows

_TEMPORARY_COLUMN = "__mixclust_cluster"
_STRATUM_COUNT = 100


def evaluate_model(fitted: FittedModel, frame: Any, label_col: str | None) -> dict[str, float]:
    table, agreement = as_batch_table(frame), {}
    with log_stage("Evaluating"):
        if label_col is not None:
            labelled = label_table(fitted, frame, {"predictionCol": _TEMPORARY_COLUMN})
            agreement = compare_columns(
                labelled, label_col, _TEMPORARY_COLUMN, find_weight_column(fitted, table)
            )
        (sampled,) = aggregate_table(fitted, table, [StratifiedSampler(fitted.centres)])
        silhouette = scores.compute_sampled_silhouette(sampled, fitted.metric)
    return {"silhouette": silhouette.overall, **agreement}


def compare_columns(
    frame: Any, label_col: str, prediction_col: str, weight_col: str | None
) -> dict[str, float]:
    """The agreement of two columns, over the rows that have both."""
    table = as_batch_table(frame)
    fields = [get_scalar_field(table, label_col, "labelCol")]
    fields.append(get_scalar_field(table, prediction_col, "predictionCol"))
    row_count, weighting = count_weighted_rows(table, weight_col)
    check_cardinality(table, fields[0], weighting, row_count, MAX_CLASSES)
    counts = table.draw_rows(fields, weighting, 1.0)
    if counts.num_rows == 0:
        raise MixClustError(NO_MEASURABLE_ROWS)
    classes, clusters = _factorize_values(counts.column(0)), _factorize_values(counts.column(1))
    is_known = (classes >= 0) & (clusters >= 0)
    if not is_known.any():
        raise MixClustError(f"labelCol {label_col!r} is null in every row. Name another column.")
    weights = counts.column(4).to_numpy() * weighting.units.size
    return scores.compute_agreement(classes[is_known], clusters[is_known], weights[is_known])


def compute_column_silhouette(frame: Any, settings: Settings) -> float:
    """The silhouette of `settings.predictionCol`, under the distance that `settings` define."""
    table = as_batch_table(frame)
    field = get_scalar_field(table, settings.predictionCol, "predictionCol")
    if field.kind != "number":
        raise MixClustError(f"predictionCol {field.name!r} must hold integers. Cast it.")
    check_cardinality(table, field, Weighting(), table.count_rows(None).rows, 10 * MAX_K)
    fitted = fit(frame, replace(settings, k=1, maxSummaries=_STRATUM_COUNT))
    (sampled,) = aggregate_table(
        fitted, table, [StratifiedSampler(fitted.centres)], Number(field=field)
    )
    return scores.compute_sampled_silhouette(sampled, fitted.metric).overall


def _factorize_values(values: pa.ChunkedArray) -> np.ndarray:
    """Integer codes from 0, and -1 where `values` are missing."""
    return pd.factorize(np.array(values.to_pylist(), object))[0]
