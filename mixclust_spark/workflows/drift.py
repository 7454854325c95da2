"""Measuring the drift of a table from a model's fitted rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.progress import log_stage
from mixclust_spark.workflows.aggregate import aggregate_table, as_batch_table, draw_model_sample
from mixclust_spark.workflows.aggregators import DriftCounter, DriftCounts
from mixclust_spark.workflows.sampling import EncodedSample


@dataclass(frozen=True, eq=False)
class Drift:
    """How a table differs from the fitted rows. Rates are from 0 to 1, and follow row weights.

    Attributes
    ----------
    rows : int
        The number of rows in the table.
    share_shift : float
        The share of rows that would have to change cluster to restore the fitted shares.
    outlier_rate_change : float
        The share of rows that score above 0.5, minus that share among the fitted rows.
    null_rate_change, unseen_rate : float
        The largest change in any column's nulls, and the largest rise in its unlisted values.
    column_shift : float
        The largest `distribution_shift` of any column: the largest change in the share of any
        range of a number, or of any set of a category's values, nulls included.
    clusters, columns : pandas.DataFrame
        The same statistics for each cluster and each column.
    """

    rows: int
    share_shift: float
    outlier_rate_change: float
    null_rate_change: float
    unseen_rate: float
    column_shift: float
    clusters: pd.DataFrame
    columns: pd.DataFrame

    def __str__(self) -> str:
        return (
            f"{self.rows:,} rows: cluster shares moved by {self.share_shift:.1%}, outliers by "
            f"{self.outlier_rate_change:+.1%}, nulls by up to {self.null_rate_change:.1%}; "
            f"up to {self.unseen_rate:.1%} of a column's values are unseen; "
            f"a column's distribution shifted by up to {self.column_shift:.1%}"
        )


def measure_drift(fitted: FittedModel, frame: Any) -> Drift:
    order, plan_columns = np.argsort(fitted.clustering.ids), fitted.plan.columns
    ids = fitted.clustering.ids[order]
    with log_stage("Measuring drift"):
        table = as_batch_table(frame)
        histograms = fitted.get_histograms(
            lambda: (
                EncodedSample.from_sample(draw_model_sample(fitted, table), fitted.plan, False).rows
            )
        )
        counter = DriftCounter(ids, fitted.outlier_scorer, histograms.edges)
        counts = DriftCounts(*aggregate_table(fitted, table, [counter])[0])
    total = counts.clusters.sum()

    clusters = pd.DataFrame({"cluster": ids})
    clusters["fitted_share"] = fitted.sizes[order] / fitted.sizes.sum()
    clusters["share"] = counts.clusters / total
    clusters["share_change"] = clusters["share"] - clusters["fitted_share"]
    clusters["outlier_rate"] = pd.Series(counts.outliers) / counts.clusters

    columns = pd.DataFrame({"column": [column.display_name for column in plan_columns]})
    columns["fitted_null_rate"] = [column.missing_rate for column in plan_columns]
    columns["null_rate"] = counts.nulls / total
    columns["null_rate_change"] = columns["null_rate"] - columns["fitted_null_rate"]
    columns["fitted_unlisted_rate"] = [column.unlisted_rate for column in plan_columns]
    unlisted = counts.unseen / total
    columns["unseen_rate"] = (unlisted - columns["fitted_unlisted_rate"]).clip(lower=0)
    category_shifts = _compute_category_shifts(fitted, counts.levels / total)
    columns["distribution_shift"] = [*histograms.compute_shifts(counts.bins), *category_shifts]
    columns = columns.groupby(
        "column", sort=False, as_index=False
    ).max()  # a set of tags or a block has several

    return Drift(
        rows=int(counts.rows[0]),
        share_shift=float(clusters["share_change"].abs().sum() / 2),
        outlier_rate_change=float(counts.outliers.sum() / total - fitted.fitted_outlier_rate),
        null_rate_change=float(columns["null_rate_change"].abs().max()),
        unseen_rate=float(columns["unseen_rate"].max()),
        column_shift=float(columns["distribution_shift"].max()),
        clusters=clusters,
        columns=columns,
    )


def _compute_category_shifts(fitted: FittedModel, level_shares: np.ndarray) -> list[float]:
    """The total variation distance of each category from its fitted level shares."""
    summaries = fitted.summaries
    changes = np.abs(level_shares - np.average(summaries.level_frequencies, 0, summaries.weights))
    return [min(changes[start:end].sum() / 2, 1.0) for start, end in pairwise(fitted.plan.offsets)]
