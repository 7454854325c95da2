"""Fusion of partial priority algorithm (PPA) runs by weighted centres (Yu, Bao, Cao and Zhu).

A centre is a convex combination of summaries. Its squared distance to a summary follows from the
pairwise distances, so numbers and categories are handled alike under every metric.
"""

from operator import itemgetter

import numpy as np
from scipy import sparse

from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.options import DISTANCE_OPTION, MethodOption
from mixclust_spark.merge.partition import compute_min_cluster_weight, split_to_k_clusters
from mixclust_spark.merge.validity import compute_mean_silhouette
from mixclust_spark.summarize.summaries import renumber_groups

OPTIONS = {**SHARED_OPTIONS, "runs": MethodOption(int, 1, 100), "class_radius": DISTANCE_OPTION}

_MAX_DRAWS = 5  # if no draw is a typical point, a run uses the densest
_TYPICAL_PROPORTION = 0.5  # of the remaining weight per class, within a typical point's radius
_COVERAGE = 0.8  # without k, extraction stops at this proportion of the rows
_MAX_RADII = 14
_MAX_OPERATIONS = 2_000_000  # radii times classes times summaries
_MAX_CLASSES = 200


@with_shared_steps
def merge(
    problem: ClusteringInput, k: int | None, runs: int = 10, class_radius: float | None = None
) -> ClusteringResult:
    """Choose the radius by mean distance to the centres, or by silhouette if `k` is None."""
    fusion = PPAFusion(problem, runs)
    radius_count = np.clip(_MAX_OPERATIONS // ((k or 1) * len(problem.summaries)), 3, _MAX_RADII)
    results = []
    for radius in (
        [class_radius]
        if class_radius
        else np.geomspace(*fusion.compute_radius_range(), radius_count)
    ):
        labels = fusion.extract_classes(radius, k)
        if k is None:
            results.append((compute_mean_silhouette(problem, labels), radius, labels))
            if labels.max() + 1 > _MAX_CLASSES // 2:
                break
        else:
            labels = split_to_k_clusters(problem, labels, k)
            results.append((-fusion.compute_mean_distance(labels), radius, labels))
    results.sort(key=itemgetter(0))
    _, radius, labels = results[-1]
    criterion = "as asked" if k else "the number with the best silhouette"
    reason = (
        f"PPA runs of radius {radius:.3g} were fused into {labels.max() + 1} classes, {criterion}."
    )
    k_scores = {} if k else {int(labels.max()) + 1: score for score, _, labels in results}
    return ClusteringResult(labels, reason, k_scores=k_scores)


class PPAFusion:
    def __init__(self, problem: ClusteringInput, runs: int) -> None:
        self.squares, self.runs, self.seed = problem.distances**2, runs, problem.seed
        self.weights = problem.summaries.weights / problem.summaries.weights.sum()
        self.min_weight = compute_min_cluster_weight(problem) / problem.summaries.weights.sum()

    def compute_radius_range(self) -> tuple[float, float]:
        """Return the RMS pairwise distance and a lower bound from nearest-neighbour distances."""
        nearest = self.squares.min(axis=1, where=self.squares > 0, initial=self.squares.max() or 1)
        low = float(np.median(nearest)) / 2
        return max(float(self.weights @ self.squares @ self.weights), 4 * low) ** 0.5, low**0.5

    def compute_mean_distance(self, labels: np.ndarray) -> float:
        """Return the mean distance to the class centres, unsquared to be robust to outliers."""
        proportions = self.weights / np.bincount(labels, self.weights)[labels]
        indices = np.arange(len(labels))
        centres = sparse.csr_matrix((proportions, (labels, indices)))
        means = (centres @ self.squares)[labels, indices]
        costs = means - np.bincount(labels, proportions * means)[labels] / 2
        return float(self.weights @ np.sqrt(np.maximum(costs, 0)))

    def extract_classes(self, radius: float, k: int | None) -> np.ndarray:
        """Extract `k` classes, or enough to reach `_COVERAGE`, and label by the nearest centre."""
        random, remaining = np.random.default_rng(self.seed), self.weights.copy()
        costs: list[np.ndarray] = []
        for extracted in range(k or _MAX_CLASSES):
            if not remaining.any() or (k is None and remaining.sum() <= 1 - _COVERAGE):
                break
            min_density = _TYPICAL_PROPORTION * remaining.sum() / (k - extracted if k else 1)
            centres = self._propose_centres(remaining, radius**2, min_density, random)
            cost = self._compute_costs(self.fuse_centres(*centres, radius**2)[None])[0]
            members = cost <= max(radius**2, cost[remaining > 0].min())
            if k or not costs or remaining[members].sum() >= self.min_weight:
                costs.append(cost)
            remaining[members] = 0
        return renumber_groups(np.argmin(costs, axis=0))

    def fuse_centres(self, centres: np.ndarray, sizes: np.ndarray, max_cost: float) -> np.ndarray:
        """Return the size-weighted mean of the `centres` within `max_cost` of the largest one."""
        costs, largest = self._compute_costs(centres), sizes.argmax()
        offsets = centres @ costs[largest] - (centres * costs).sum(axis=1)
        weights = sizes * (offsets <= max(max_cost, offsets[largest]))
        return weights @ centres / weights.sum()

    def _propose_centres(
        self, remaining: np.ndarray, max_cost: float, min_density: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and size of the next class of each run."""
        draws = rng.choice(len(remaining), (self.runs, _MAX_DRAWS), p=remaining / remaining.sum())
        near = self.squares[draws] <= max_cost
        first_typical = np.minimum(near @ remaining, min_density).argmax(axis=1)
        neighbourhoods = near[np.arange(self.runs), first_typical] * remaining
        centres = neighbourhoods / neighbourhoods.sum(axis=1, keepdims=True)
        costs = np.where(remaining > 0, self._compute_costs(centres), np.inf)
        members = (costs <= np.maximum(max_cost, costs.min(axis=1, keepdims=True))) * remaining
        sizes = members.sum(axis=1)
        return members / sizes[:, None], sizes

    def _compute_costs(self, centres: np.ndarray) -> np.ndarray:
        """Return (centres, summaries) mean squared distances minus each centre's variance."""
        used = np.flatnonzero(centres.any(axis=0))
        means = centres[:, used] @ self.squares[used]
        return means - (means * centres).sum(axis=1, keepdims=True) / 2
