"""Labels a row by the cluster of its nearest summary."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.metric import Metric
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.assigners.base import (
    AssignedRows,
    LabelFunction,
    LogProbaFunction,
    normalize_log_scores,
    shrink_towards_uniform,
)
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries


@dataclass(frozen=True, eq=False)
class NearestSummary:
    """Needs no moment shift in a refit, because the summaries themselves are recomputed."""

    saved_as: ClassVar[Mapping[str, str]] = {}

    clusters: np.ndarray  # (summaries,)

    def with_clusters(self, clusters: np.ndarray) -> Self:
        return replace(self, clusters=clusters)

    def make_label_function(self, centroids: Centroids) -> LabelFunction:
        return partial(self._label_rows, centroids)

    def get_input_columns(self, layout: FeatureLayout) -> np.ndarray:
        return np.arange(len(layout.likelihood_weights))

    def make_log_proba_function(
        self, summaries: Summaries, centroids: Centroids
    ) -> LogProbaFunction:
        ids, metric = np.unique(self.clusters), centroids.metric
        members = [Centroids(summaries.take_summaries(self.clusters == id_), metric) for id_ in ids]
        return partial(
            self._predict_log_proba, centroids, members, self._fit_temperature(summaries, metric)
        )

    def label_members(self, rows: EncodedRows, summary_ids: np.ndarray) -> np.ndarray:
        return self.clusters[summary_ids]

    def compute_membership(self, problem: ClusteringInput) -> np.ndarray:
        return np.eye(self.clusters.max() + 1)[self.clusters]

    def retain_clusters(self, problem: ClusteringInput, retained_ids: np.ndarray) -> Self:
        is_retained, clusters = np.isin(self.clusters, retained_ids), self.clusters.copy()
        if not is_retained.all():
            nearest = problem.distances[np.ix_(~is_retained, is_retained)].argmin(axis=1)
            clusters[~is_retained] = clusters[is_retained][nearest]
        return self.with_clusters(clusters)

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> Self:
        nearest = problem.metric.find_nearest(
            problem.summaries.centroids, previous_summaries.centroids
        )
        return self.with_clusters(
            np.where(new_ids < 0, self.clusters[nearest], new_ids).astype(np.int32)
        )

    def select_summaries(self, indices: np.ndarray) -> Self:
        return self.with_clusters(self.clusters[indices])

    def apply_recoding(self, recoding: Recoding) -> Self:
        return self

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        return self

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        return self

    def _label_rows(self, centroids: Centroids, rows: EncodedRows) -> np.ndarray:
        return self.clusters[centroids.find_nearest_indices(rows)]

    def _predict_log_proba(
        self, centroids: Centroids, members: list[Centroids], temperature: float, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and a log softmax of the cost to each cluster's nearest summary."""
        costs = np.array([part.find_nearest(rows).costs[0] for part in members], np.float64)
        log_probabilities = shrink_towards_uniform(
            normalize_log_scores(-costs / temperature), rows, centroids.metric.offsets
        )
        return self._label_rows(centroids, rows), log_probabilities

    def _fit_temperature(self, summaries: Summaries, metric: Metric) -> float:
        """The softmax temperature that best predicts each summary's cluster from the others."""
        costs = metric.compute_pairwise_costs(summaries.centroids, summaries.centroids)
        np.fill_diagonal(costs, np.inf)
        ids, cluster_indices = np.unique(self.clusters, return_inverse=True)
        nearest = np.array([costs[self.clusters == id_].min(axis=0) for id_ in ids])
        assigned = cluster_indices, np.arange(len(cluster_indices))
        nearest[assigned] = np.nan_to_num(nearest[assigned], posinf=0)  # a cluster of one summary
        margins = nearest - nearest[assigned]
        margins[assigned] = np.inf
        if not (median_margin := np.median(np.abs(margins.min(axis=0)))) or len(ids) == 1:
            return 1.0
        # As in Platt scaling, one additional summary is assumed to be misclassified.
        error_rate, runner_up = (
            1 / (len(cluster_indices) + 2),
            (margins.argmin(axis=0), assigned[1]),
        )

        def compute_log_likelihood(temperature: float) -> float:
            log_probabilities = normalize_log_scores(-nearest / temperature)
            return summaries.weights @ (
                (1 - error_rate) * log_probabilities[assigned]
                + error_rate * log_probabilities[runner_up]
            )

        return float(max(median_margin * 2.0 ** np.arange(-7, 2, 0.25), key=compute_log_likelihood))
