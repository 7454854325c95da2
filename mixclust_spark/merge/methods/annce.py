"""The adaptive nearest-neighbour clustering ensemble (Huang, Li and Liu 2012)."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixclust_spark.limits import MAX_SUMMARIES
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.merge.partition import compute_min_cluster_weight, split_to_k_clusters
from mixclust_spark.merge.validity import ValidityIndices

OPTIONS = {
    **SHARED_OPTIONS,
    "neighbours": MethodOption(int, 1, MAX_SUMMARIES),
    "threshold": MethodOption(float, 0.001, 1),
    "rounds": MethodOption(int, 1, 100),
}

NEIGHBOUR_COUNTS = (1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50)
THRESHOLDS = (0.05, 0.25, 0.5, 0.75, 1.0)
_MIN_RELATIVE_WEIGHT = 0.05
_CUT_PENALTY = 3.0


@dataclass(frozen=True, eq=False)
class LinkageCandidate:
    labels: np.ndarray
    neighbours: int
    threshold: float


@with_shared_steps
def merge(
    problem: ClusteringInput,
    k: int | None,
    neighbours: int | None = None,
    threshold: float | None = None,
    rounds: int = 10,
) -> ClusteringResult:
    """Search `neighbours` and `threshold` where they are None, scoring on the summary graph."""
    counts = (
        [neighbours] if neighbours else [q for q in NEIGHBOUR_COUNTS if q < len(problem.summaries)]
    )
    thresholds = [threshold] if threshold else list(THRESHOLDS)
    validity = ValidityIndices(problem)

    def compute_fitness(labels: np.ndarray) -> tuple[int, float]:
        """Return (rank, score). The rank prefers reaching `k` clusters, or 2 if `k` is None."""
        count = int(labels.max()) + 1
        if k is not None:
            return count, validity.score_cohesion(labels) + validity.score_gaps(labels)
        return min(count, 2), validity.score_cohesion(labels) - _CUT_PENALTY * validity.score_cut(
            labels
        )

    fitness = {
        c: compute_fitness(c.labels)
        for c in generate_candidates(problem, k, counts, thresholds, rounds)
    }
    best = max(fitness, key=fitness.__getitem__)
    labels, neighbours, threshold = best.labels, best.neighbours, best.threshold
    reason = (
        f"Linking at a similarity of {threshold:g}, with radii from {neighbours} neighbours, "
        f"left {labels.max() + 1} large groups"
    )
    if k is not None:
        reason += ", as asked." if labels.max() + 1 == k else f", which were split into {k}."
        return ClusteringResult(split_to_k_clusters(problem, labels, k), reason)
    ranked = sorted(fitness.items(), key=itemgetter(1))
    k_scores = {int(c.labels.max()) + 1: score for c, (rank, score) in ranked if rank > 1}
    return ClusteringResult(
        labels, reason + ", the number that parts the rows best.", k_scores=k_scores
    )


def generate_candidates(
    problem: ClusteringInput,
    k: int | None,
    neighbour_counts: list[int],
    thresholds: list[float],
    iterations: int,
) -> Iterator[LinkageCandidate]:
    """Yield the distinct single-linkage partitions for each neighbour count and threshold."""
    seen = set()
    for neighbours in neighbour_counts:
        votes = compute_similarity(problem, neighbours, iterations)
        for threshold in thresholds:
            groups = connected_components(votes >= threshold * (1 - 1e-9), directed=False)[1]
            cores = _select_cores(problem, groups, k)
            if cores.tobytes() not in seen:
                seen.add(cores.tobytes())
                yield LinkageCandidate(_attach_to_cores(problem, cores), neighbours, threshold)


def compute_similarity(
    problem: ClusteringInput, neighbours: int, iterations: int
) -> sparse.csr_matrix:
    """Return, for each pair, the proportion of both endpoints' random radii that cover it."""
    distances = problem.distances
    local = np.take_along_axis(distances, problem.neighbours[:, :neighbours], axis=1).mean(axis=1)
    overall = np.average(local, weights=problem.summaries.weights)
    draws = np.random.default_rng(problem.seed).random((iterations, len(local)))
    radii = (overall + draws * (local - overall) / 2) * (1 + 1e-9)  # tolerance for ties
    first, second = np.nonzero(distances <= radii.max(axis=0)[:, None])
    lengths = distances[first, second]
    votes = sum(lengths <= radius[first] for radius in radii) / (2 * iterations)
    directed = sparse.csr_matrix((votes, (first, second)), distances.shape)
    return directed + directed.T


def _select_cores(problem: ClusteringInput, groups: np.ndarray, k: int | None) -> np.ndarray:
    """Label the `k` heaviest groups, or all large ones if `k` is None, from 0. Others get -1."""
    sizes = np.bincount(groups, problem.summaries.weights)
    if k is None:
        large = sizes >= max(
            compute_min_cluster_weight(problem), _MIN_RELATIVE_WEIGHT * sizes.max()
        )
        k = max(int(large.sum()), 1)
    rank = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(rank < k, rank, -1)[groups]


def _attach_to_cores(problem: ClusteringInput, cores: np.ndarray) -> np.ndarray:
    """Give each non-core summary the label of its nearest core summary."""
    labels, pending, start = cores.copy(), np.flatnonzero(cores < 0), 0
    while len(pending):  # doubling the window is fast, since the nearest core is usually close
        window = cores[problem.neighbours[pending, start : 2 * start + 16]]
        labels[pending] = window[np.arange(len(pending)), (window >= 0).argmax(axis=1)]
        pending, start = pending[labels[pending] < 0], 2 * start + 16
    return labels
