"""Moving a model to where its rows have drifted, before a refit compares it with them.

A model that lags behind an advancing date would label its rows wrongly, and then retire the
clusters that seem to have lost them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.sample import compute_mid_ranks
from mixclust_spark.model.assigners.base import AssignedRows
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.nearest import Centroids, NearestSummaries
from mixclust_spark.workflows.align import compute_in_distribution_cost
from mixclust_spark.workflows.comparison import (
    COMPARED_ROW_COUNT,
    compute_number_shifts,
    compute_standard_error,
    mask_columns,
    resample_indices,
)
from mixclust_spark.workflows.sampling import EncodedSample
from mixclust_spark.workflows.unit_check import MAX_DRIFT, MIN_ROW_COUNT, Changes, LinearChange

_MIN_SHIFT = 0.02
_MAX_GREEDY_COLUMNS = 20
_ITERATIONS = 3
_MIN_CLUSTER_OFFSET = 0.5  # within-cluster standard deviations; smaller ones need no replay
_MIN_COST_REDUCTION = 0.1
_MAX_ABANDONED_SHARE = 0.1  # of a cluster, that may stay behind when it moves
_MAX_STEPS = 32


def rescale_columns(fitted: FittedModel, changes: Changes) -> FittedModel:
    """Return a model that encodes the changed values as `fitted` encoded the original ones."""
    columns = list(fitted.plan.columns)
    for index, (factor, offset) in changes.items():
        column = fitted.plan.numbers[index]
        scale = column.scale._replace(
            low=min([factor * column.scale.low + offset, *column.point_masses]),
            high=max([factor * column.scale.high + offset, *column.point_masses]),
            center=factor * column.scale.center + offset,
            spread=factor * column.scale.spread,
        )
        columns[index] = replace(column, scale=scale)
    return replace(fitted, plan=replace(fitted.plan, columns=tuple(columns))) if changes else fitted


def track_drift(fitted: FittedModel, encoded: EncodedSample) -> FittedModel:
    """Move the scale of each column that drifted as a whole, and then each cluster that did."""
    if encoded.effective_sample_size < MIN_ROW_COUNT or not fitted.plan.numbers:
        return fitted
    raw = encoded.raw[resample_indices(encoded.rows.weights)]
    fitted = rescale_columns(
        fitted, _estimate_column_offsets(fitted, raw, encoded.effective_sample_size)
    )
    rows = fitted.plan.encoder.encode_rows(raw)
    if not (columns := _find_drifting_columns(fitted, rows, encoded.effective_sample_size)):
        return fitted
    offsets = _ClusterOffsetEstimator(fitted, rows, columns, encoded.effective_sample_size)
    return offsets.move_clusters(fitted.plan.encoder.encode_rows(encoded.raw, encoded.rows.weights))


def _find_drifting_columns(
    fitted: FittedModel, rows: EncodedRows, observations: float
) -> list[int]:
    """The indices of the numbers whose distribution has changed, by descending shift."""
    plan, shifts = fitted.plan, compute_number_shifts(fitted, rows)
    min_shift = _MIN_SHIFT + 2 * compute_standard_error(observations)
    return [
        index
        for index in np.argsort(-shifts, kind="stable").tolist()
        if isinstance(column := plan.numbers[index], Number)
        and not isinstance(column, DerivedColumn)
        if column.weight and index not in plan.binary_values and not rows.missing[:, index].all()
        if shifts[index] > min_shift or column.field.is_point_in_time
    ]


def _estimate_column_offsets(fitted: FittedModel, raw: np.ndarray, observations: float) -> Changes:
    """The offsets between quantiles that bring the rows closer to the summaries.

    A change in the sizes of the clusters moves quantiles too, but fails that test.
    """
    rows = fitted.plan.encoder.encode_rows(raw)
    if not (columns := _find_drifting_columns(fitted, rows, observations)):
        return {}
    histograms, max_cost = fitted.get_histograms(lambda: rows), compute_in_distribution_cost(fitted)
    offsets = np.zeros(raw.shape[1])
    for index in columns:
        old = fitted.plan.numbers[index].unscale_mean(histograms.edges[index])
        values = raw[~rows.missing[:, index], index]
        new = np.quantile(values, histograms.compute_edge_quantiles(index).clip(0, 1))
        offsets[index] = np.median(new - old)

    def compute_cost(is_moved: np.ndarray) -> float:
        moved = fitted.plan.encoder.encode_rows(raw - offsets * is_moved)
        return float(np.minimum(fitted.centres.find_nearest(moved).costs[0], max_cost).mean())

    is_moved = min([np.zeros(len(offsets), bool), offsets != 0], key=compute_cost)
    for index in columns[:_MAX_GREEDY_COLUMNS]:
        is_moved = min([is_moved, is_moved ^ (np.arange(len(offsets)) == index)], key=compute_cost)
    is_moved &= compute_cost(is_moved) < 0.99 * compute_cost(np.zeros(len(offsets), bool))
    return {index: LinearChange(1.0, float(offsets[index])) for index in columns if is_moved[index]}


class _ClusterOffsetEstimator:
    """Translates each cluster's summaries along `columns`, by iterative closest point."""

    def __init__(
        self, fitted: FittedModel, rows: EncodedRows, columns: list[int], observations: float
    ) -> None:
        self.fitted, self.rows, self.columns = fitted, rows, columns
        self.cluster_count = len(fitted.clustering.ids)
        self.summary_clusters = fitted.clustering.membership.argmax(axis=1)
        self.observations_per_row = min(observations / COMPARED_ROW_COUNT, 1)
        self.max_cost = compute_in_distribution_cost(fitted)
        self.unmoved = fitted.centres.find_nearest(rows)

        synthetic, summary_ids = fitted.stored_input.weighted_sample
        self.reference = self._to_frame(synthetic.take_rows(resample_indices(synthetic.weights)))
        clusters = self._to_frame(synthetic).groupby(self.summary_clusters[summary_ids])
        self.medians = clusters.median().reindex(range(self.cluster_count)).to_numpy()
        deviations = self.reference.std().to_numpy()
        spreads = clusters.std().reindex(range(self.cluster_count)).to_numpy()
        self.spreads = np.fmax(spreads, deviations / 50).clip(min=1e-12)
        # A time may advance by any amount. In another column, a distant group is a new one.
        is_time = [fitted.plan.numbers[index].field.is_point_in_time for index in columns]
        self.max_offsets = np.where(is_time, np.inf, MAX_DRIFT * deviations)

    def move_clusters(self, sample: EncodedRows) -> FittedModel:
        """Return the model with its summaries and assigner moved to the rows of `sample`."""
        candidates = [
            np.zeros(self.medians.shape),
            *map(self._refine_offsets, self._initialize_assignments()),
        ]
        offsets = min(
            candidates,
            key=lambda candidate: self._cap_costs(self._match_rows(candidate, self.rows)).mean(),
        )
        if not offsets.any():
            return self.fitted
        # An assigner update handles only small moves, so the drift is replayed to it in steps.
        clustering, nearest = self.fitted.clustering, self._match_rows(offsets, sample)
        is_in_distribution = nearest.costs[0] <= self.max_cost
        sample = sample.take_rows(is_in_distribution)
        summary_ids = nearest.indices[0, is_in_distribution]
        assigner, row_offsets = clustering.assigner, offsets[self.summary_clusters[summary_ids]]
        step_count = min(int(2 * np.nanmax(np.abs(offsets) / self.spreads)) + 1, _MAX_STEPS)
        for remaining in np.linspace(1, 0, step_count + 1):
            numbers = sample.numbers.copy()
            numbers[:, self.columns] -= remaining * row_offsets
            rows = sample._replace(numbers=numbers)
            assigner = assigner.apply_moment_shift(
                AssignedRows(rows, summary_ids, self.fitted.metric.offsets), 1
            )
        expected = clustering.labels[summary_ids]
        assigner = max(
            (assigner, clustering.assigner),
            key=lambda candidate: (
                sample.weights @ (candidate.label_members(sample, summary_ids) == expected)
            ),
        )
        return replace(
            self.fitted,
            summaries=replace(self.fitted.summaries, means=self._translate_means(offsets)),
            clustering=replace(clustering, assigner=assigner),
            shortlists=None,
        )

    def _initialize_assignments(self) -> list[np.ndarray]:
        """Each row's summary as it is, by the other columns alone, and by its ranks."""
        summaries, others = mask_columns(self.fitted, self.rows, self.columns)
        numbers = self.rows.numbers.copy()
        for index, (_, reference) in zip(self.columns, self.reference.items(), strict=True):
            if reference.notna().any():
                quantiles = compute_mid_ranks(numbers[:, index]) / (self.rows.row_count + 1)
                numbers[:, index] = np.nanquantile(reference, quantiles)
        return [
            self.unmoved.indices[0],
            Centroids(summaries, self.fitted.metric).find_nearest_indices(others),
            self.fitted.centres.find_nearest_indices(self.rows._replace(numbers=numbers)),
        ]

    def _refine_offsets(self, summary_ids: np.ndarray) -> np.ndarray:
        """(clusters, columns) offsets, which are 0 for a cluster that has not clearly moved."""
        for _ in range(_ITERATIONS):
            clusters = self._to_frame(self.rows).groupby(self.summary_clusters[summary_ids])
            medians, counts = (
                statistic.reindex(range(self.cluster_count)).to_numpy()
                for statistic in (clusters.median(), clusters.count())
            )
            offsets, observations = medians - self.medians, counts * self.observations_per_row
            min_offsets = self.spreads * (_MIN_CLUSTER_OFFSET + 3 / np.sqrt(observations + 1e-9))
            is_drift = (np.abs(offsets) > min_offsets) & (np.abs(offsets) < self.max_offsets)
            offsets = np.where(is_drift, offsets, 0)
            summary_ids = (moved := self._match_rows(offsets, self.rows)).indices[0]

        def sum_by_cluster(nearest: NearestSummaries, values: np.ndarray) -> np.ndarray:
            return np.bincount(
                self.summary_clusters[nearest.indices[0]], values, self.cluster_count
            )

        before, after = self._cap_costs(self.unmoved), self._cap_costs(moved)
        gains = sum_by_cluster(moved, before * (1 - _MIN_COST_REDUCTION) - after)
        is_abandoned = (before < self.max_cost / 2) & (after == self.max_cost)
        sizes = self.rows.row_count * self.fitted.sizes / self.fitted.sizes.sum()
        has_left = sum_by_cluster(self.unmoved, is_abandoned) <= _MAX_ABANDONED_SHARE * sizes
        return offsets * ((gains > 0) & has_left)[:, None]

    def _translate_means(self, offsets: np.ndarray) -> np.ndarray:
        means = self.fitted.summaries.means.copy()
        means[:, self.columns] += offsets[self.summary_clusters]
        return means

    def _match_rows(self, offsets: np.ndarray, rows: EncodedRows) -> NearestSummaries:
        summaries = replace(self.fitted.summaries, means=self._translate_means(offsets))
        return Centroids(summaries, self.fitted.metric).find_nearest(rows)

    def _cap_costs(self, nearest: NearestSummaries) -> np.ndarray:
        return np.minimum(nearest.costs[0].astype(np.float64), self.max_cost)

    def _to_frame(self, rows: EncodedRows) -> pd.DataFrame:
        return pd.DataFrame(np.where(rows.missing, np.nan, rows.numbers)[:, self.columns])
