"""Internal validity indices, which score a labelling without ground truth."""

import numpy as np
from scipy import sparse

from mixclust_spark.merge.graph import (
    build_summary_graph,
    choose_neighbour_count,
    compute_normalised_cut,
)
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.merge.network import compute_modularity

_NEIGHBOURS = 8
_CUT_OFFSET = 0.003  # differences between cuts below this value are negligible


class ValidityIndices:
    """Scores of summary labels, which must be consecutive integers from 0."""

    def __init__(self, problem: ClusteringInput) -> None:
        self.problem = problem
        self.graph = build_summary_graph(problem, choose_neighbour_count(problem, _NEIGHBOURS))

    def score_cut(self, labels: np.ndarray) -> float:
        """Return the normalised cut, from 0 (best) to 1. A single cluster scores 1."""
        return compute_normalised_cut(self.graph, labels) if labels.any() else 1.0

    def score_gaps(self, labels: np.ndarray) -> float:
        """Return the log-scale score of how well cluster boundaries follow density gaps.

        Every change of category resembles a gap, so the score is 0 if categories are used.
        """
        if self.problem.metric.level_count and self.problem.space != "numbers":
            return 0.0
        # An arbitrary partition of a plane has a cut proportional to sqrt(k).
        return float(np.log(np.sqrt(labels.max() + 1) / (self.score_cut(labels) + _CUT_OFFSET)))

    def score_cohesion(self, labels: np.ndarray) -> float:
        """Return silhouette, which favours few clusters, plus modularity, which favours many."""
        return compute_mean_silhouette(self.problem, labels) + compute_modularity(
            self.graph, labels
        )


def compute_mean_silhouette(problem: ClusteringInput, labels: np.ndarray) -> float:
    """Return the weighted mean silhouette of the summaries. A singleton cluster scores 0."""
    weights, indices = problem.summaries.weights, np.arange(len(labels))
    if labels.max() == 0:
        return 0.0
    members = sparse.csr_matrix((weights, (labels, indices)))
    peer_weights = np.bincount(labels, weights)[labels] - weights
    scores = compute_silhouette_scores(
        members @ problem.bounded_distances, labels, weights, peer_weights
    )
    return float(np.average(scores, weights=weights))


def compute_silhouette_scores(
    totals: np.ndarray, labels: np.ndarray, weights: np.ndarray, peer_weights: np.ndarray
) -> np.ndarray:
    """Return Rousseeuw's silhouette of each item, or 0 where `peer_weights` is 0.

    `totals` holds the (clusters, items) weighted sums of distances, and is overwritten.
    `peer_weights` is the weight of the other items in each item's cluster.
    """
    assigned = labels, np.arange(len(labels))
    within = totals[assigned] / np.where(peer_weights > 0, peer_weights, 1)
    totals[assigned] = np.inf
    between = (totals / np.bincount(labels, weights)[:, None]).min(axis=0)
    return (between - within) / np.maximum(between, within).clip(1e-300) * (peer_weights > 0)
