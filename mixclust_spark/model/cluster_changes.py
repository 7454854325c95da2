"""Cluster death and birth at a refit. Each requires a significant change in the rows."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.limits import MAX_K
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.mixture.estimator import FittedMixture
from mixclust_spark.mixture.new_components import detect_new_component
from mixclust_spark.mixture.sampling import thin_rows
from mixclust_spark.model.assigners import LatentClassAssigner
from mixclust_spark.model.assigners.base import AssignedRows, Assigner
from mixclust_spark.model.assigners.nested import DELEGATED, NestedAssigner
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.size_bounds import has_movable_borders
from mixclust_spark.summarize.nearest import Centroids

_MAX_TESTED_ROWS = 5000
_SHRINK_RATIO = 0.25  # of its baseline share, below which a cluster is tested for retirement
_EM_ITERATIONS = 30
_MIN_LOSS_PER_ROW = 1.5  # nats lost without a tested cluster, for it to stay; 1 is no gain
_MIN_TOTAL_LOSS = 15.0  # nats
_GROWTH_RATIO = 3.0  # times its baseline share, for a component to be new
_STANDARD_ERRORS = 3.0
_MIN_NEW_SHARE = 0.005
_MAX_NEW_CLUSTERS = 5  # in one refit
_BASELINE_DECAY = 0.98  # from one refit to the next


@dataclass(frozen=True, eq=False)
class ClusterChangeDetector:
    """Compares a table with the baseline weights. These are an exponential moving average over
    about 50 refits, so a group that grows or shrinks slowly is detected too."""

    previous: FittedModel
    problem: ClusteringInput  # of the table as it is now
    centres: Centroids

    def remove_retired_clusters(self, assigner: Assigner) -> Assigner:
        members, ids = self._subsample_members(assigner), np.unique(assigner.clusters)
        old, weights = self.previous, members.rows.weights / members.rows.weights.sum()
        indices = np.argsort(old.clustering.ids)[np.isin(np.sort(old.clustering.ids), ids)]
        baseline = (self._baseline_shares @ old.clustering.membership)[indices]
        labels = np.searchsorted(ids, assigner.label_members(members.rows, members.summary_ids))
        shares = np.bincount(labels, weights, len(ids))
        min_share = self.problem.min_cluster_share * (1 - 1e-9)
        can_grow = has_movable_borders(old.settings) and min_share * len(ids) <= 1
        is_retired = (shares == 0) | (shares < (0 if can_grow else min_share))
        if (shares < 2 * _SHRINK_RATIO * baseline).any():
            predict = assigner.make_log_proba_function(self.problem.summaries, self.centres)
            earlier = old.synthetic_rows
            (_, earlier_logs), (_, log_posteriors) = predict(earlier), predict(members.rows)
            priors = np.average(np.exp(earlier_logs), 1, earlier.weights) + 1e-12
            estimated_shares, losses = _estimate_shares_and_losses(log_posteriors, priors, weights)
            shares = np.minimum(shares, estimated_shares)
            min_losses = np.maximum(
                _MIN_LOSS_PER_ROW * estimated_shares,
                _MIN_TOTAL_LOSS / self.problem.effective_sample_size,
            )
            is_retired |= (shares < _SHRINK_RATIO * baseline) & (losses < min_losses)
        is_retired[np.argsort(-shares, kind="stable")[: self.previous.settings.minK]] = False
        return (
            assigner.retain_clusters(self.problem, ids[~is_retired])
            if is_retired.any()
            else assigner
        )

    def add_new_clusters(self, assigner: Assigner, next_id: int) -> Assigner:
        capacity = (self.previous.settings.maxK or MAX_K) - len(np.unique(assigner.clusters))
        for new_id in range(next_id, next_id + min(capacity, _MAX_NEW_CLUSTERS)):
            if (detected := self._detect_new_component(assigner)) is None:
                break
            mixture, new_component = detected
            clusters = np.where(
                np.arange(mixture.candidate.component_count) == new_component, new_id, DELEGATED
            )
            outer = LatentClassAssigner(clusters, **mixture.assigner_parameters)
            assigner = NestedAssigner.from_assigners(
                outer.set_reference_statistics(AssignedRows.from_input(self.problem)), assigner
            )
        return assigner

    def compute_baseline_weights(self, clustering: Clustering) -> np.ndarray:
        """(summaries,) the baseline for the next refit. A new cluster enters with its full weight,
        and a retired one is removed."""
        old, weights = self.previous.clustering, self.problem.summaries.weights
        carried = np.zeros(len(weights))
        # A cluster keeps its baseline weight, even if its summaries become empty.
        for id_, baseline_weights in zip(
            old.ids, old.membership.T * self._baseline_shares, strict=True
        ):
            if id_ in clustering.ids:
                membership = clustering.membership[:, clustering.ids == id_][:, 0]
                spread = membership * (
                    np.bincount(self._successors, baseline_weights, len(membership)) + 1e-12
                )
                carried += spread * baseline_weights.sum() / spread.sum()
        decay = _BASELINE_DECAY * (clustering.membership @ np.isin(clustering.ids, old.ids))
        baseline = decay * carried * weights.sum() + (1 - decay) * weights
        return baseline * weights.sum() / baseline.sum()

    @cached_property
    def _baseline_shares(self) -> np.ndarray:
        """(earlier summaries,) as shares."""
        return self.previous.baseline_weights / self.previous.baseline_weights.sum()

    @cached_property
    def _successors(self) -> np.ndarray:
        """(earlier summaries,) the nearest of the present ones."""
        old, current = self.previous.summaries, self.problem.summaries
        return self.problem.metric.find_nearest(old.centroids, current.centroids)

    @cached_property
    def _baseline_rows(self) -> tuple[EncodedRows, np.ndarray]:
        """Rows drawn from the earlier summaries, with baseline weights, and their labels."""
        old = self.previous
        rows, summary_ids = old.stored_input.weighted_sample
        weights = rows.weights * (self._baseline_shares / old.summaries.weights)[summary_ids]
        labels = old.clustering.assigner.label_members(rows, summary_ids)
        return rows._replace(weights=weights), labels

    def _detect_new_component(self, assigner: Assigner) -> tuple[FittedMixture, int] | None:
        problem, (rows, summary_ids, _) = self.problem, self._subsample_members(assigner)
        labels, weights = assigner.label_members(rows, summary_ids), problem.summaries.weights
        observations = (
            problem.effective_sample_size * rows.row_count / problem.weighted_sample[0].row_count
        )
        subset = self.previous.build_subset_input(rows, labels, observations)
        estimator = self.previous.clustering.restrict_input(subset).create_estimator()
        if not estimator.variables:
            return None
        carried = np.bincount(self._successors, self._baseline_shares, len(weights))
        new_row_shares = (1 - carried / weights * weights.sum())[summary_ids]
        return detect_new_component(
            estimator, labels, new_row_shares, partial(self._compute_novelty, assigner, labels)
        )

    def _subsample_members(self, assigner: Assigner) -> AssignedRows:
        members = AssignedRows.from_input(self.problem)
        labels = assigner.label_members(members.rows, members.summary_ids)
        indices, weights = thin_rows(labels, members.rows.weights, _MAX_TESTED_ROWS)
        members = members.take_rows(indices)
        return members._replace(rows=members.rows._replace(weights=weights))

    def _compute_novelty(
        self, assigner: Assigner, labels: np.ndarray, mixture: FittedMixture
    ) -> np.ndarray:
        """Each component's share relative to its expected share if only whole clusters grew."""
        earlier, earlier_labels = self._baseline_rows
        data, fit = mixture.candidate.data, mixture.candidate.result
        current, previous_shares = np.zeros(
            (2, fit.component_count, max(labels.max(), earlier_labels.max()) + 1)
        )
        np.add.at(current, (fit.labels, labels[data.row_indices]), data.weights)
        np.add.at(
            previous_shares, (mixture.predict_components(earlier), earlier_labels), earlier.weights
        )
        previous_shares *= np.isin(np.arange(previous_shares.shape[1]), assigner.clusters)
        row_share = 1 / data.observation_count
        growth = (current.sum(axis=0) - current + row_share) / (
            previous_shares.sum(axis=0) - previous_shares + row_share
        )
        shares, expected = (
            current.sum(axis=1),
            (previous_shares * np.maximum(growth, 1)).sum(axis=1),
        )
        # Rows are not new if they have a new cluster already, or if the component is their old one.
        is_explained = (previous_shares > previous_shares.sum(axis=0) / 2) & (
            current > current.sum(axis=0) / 2
        )
        is_explained[:, self.previous.next_id :] = True
        expected = np.maximum(expected, (current * is_explained).sum(axis=1))
        novelty = np.minimum(
            shares / (_GROWTH_RATIO * expected + row_share),
            (shares - expected)
            / np.sqrt((shares + expected + row_share) * row_share)
            / _STANDARD_ERRORS,
        )
        min_share = max(_MIN_NEW_SHARE, self.problem.min_cluster_share)
        return np.minimum(novelty, shares / min_share)


def _estimate_shares_and_losses(
    log_posteriors: np.ndarray, priors: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's maximum-likelihood share, and the nats per row lost without it.

    Hard labels overstate a vanished cluster, which still takes the tails of its neighbours.
    """
    likelihoods, shares = (
        np.exp(np.maximum(log_posteriors, -40), dtype=np.float64) / priors[:, None],
        priors,
    )
    for _ in range(_EM_ITERATIONS):
        posteriors = likelihoods * shares[:, None] / (shares @ likelihoods)
        shares = posteriors @ weights
    return shares, -np.log1p(-np.minimum(posteriors, 1 - 1e-9)) @ weights
