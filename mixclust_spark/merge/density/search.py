"""Density-based clusters in the numbers. Categories stay out, since each change of one is a gap."""

from dataclasses import replace
from inspect import unwrap
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mixclust_spark.features.variables import Variable, compute_rounding_intervals
from mixclust_spark.merge.density.graph import NEIGHBOUR_COUNT, NeighbourGraph, Neighbours
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.merge.methods import chameleon
from mixclust_spark.mixture.estimator import FittedMixture
from mixclust_spark.mixture.sampling import draw_systematic_sample
from mixclust_spark.summarize.summaries import renumber_groups

_MAX_POINTS, _MAX_CELLS = 10_000, 30_000
_PROBE_POINTS = 1500
_MIN_POINTS = 40
_MAX_RESOLVED_DIMENSION = 3.5  # where the points fill more, edges are too long to show a valley
_SHORT_DEGREE = 10
_GAP = 0.08  # a lower interconnectivity is no better than this one
_MIN_IMPROVEMENT, _MARGIN = 1.5, 0.05  # over the interconnectivity of the mixture's clusters
_MAX_INTERCONNECTIVITY = 0.55  # no higher one parts clusters


class DensityClusters(NamedTuple):
    graph: NeighbourGraph
    columns: list[int]  # the numbers that its points are made of
    labels: np.ndarray  # of its points
    scores: dict[int, float]  # by k

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1

    def label_points(self, numbers: np.ndarray) -> np.ndarray:
        return self.labels[KDTree(self.graph.points).query(numbers[:, self.columns])[1]]


def find_density_clusters(
    problem: ClusteringInput, mixture: FittedMixture, clusters: np.ndarray, k: int | None
) -> DensityClusters | None:
    """Clusters whose borders are less dense than those between the components' `clusters`."""
    estimator = mixture.estimator
    numbers = [variable for variable in estimator.variables if variable.levels is None]
    numbers.sort(key=lambda v: np.nanmean(np.abs(v.values)))  # so that their names have no say
    is_repeated = estimator.observation_count < problem.effective_sample_size
    if len(numbers) < 2 or is_repeated:  # on a line there are only gaps, which a mixture finds
        return None
    rows, points = _draw_points(problem, numbers)
    probe = points[:: len(points) // _PROBE_POINTS + 1]
    if len(points) < _MIN_POINTS or not (estimator.has_dependence or _are_dependent(probe)):
        return None
    is_resolved = Neighbours.from_points(probe).dimension <= _MAX_RESOLVED_DIMENSION
    if not is_resolved and mixture.selection.has_clusters:
        return None

    neighbours, columns = Neighbours.from_points(points), [variable.column for variable in numbers]
    degree = min(round(2.5 * np.log(len(points))), NEIGHBOUR_COUNT, len(points) // 4)
    # Long edges are steadier, and short ones follow thin lines. The short ones score every border.
    graph = NeighbourGraph(points, neighbours, min(_SHORT_DEGREE, degree))
    baseline = renumber_groups(clusters[mixture.predict_components(estimator.rows.take_rows(rows))])
    limit = _MAX_INTERCONNECTIVITY
    if baseline.any():
        border = graph.compute_interconnectivity(baseline)
        limit = min(limit, border)
        if mixture.selection.has_clusters and not mixture.selection.is_approximate:
            # A mixture that the rows follow gives way only to gaps.
            limit = min((border - _MARGIN) / _MIN_IMPROVEMENT, 2.5 * _GAP)
    if limit < 0:
        return None
    if k and is_resolved:
        labels, scores = _run_chameleon(problem, columns, k)[rows], dict[int, float]()
    else:
        threshold = _MAX_INTERCONNECTIVITY if is_resolved else _GAP
        graphs = NeighbourGraph(points, neighbours, degree), graph
        cuts = (_find_best_cut(g, (k, k) if k else problem.k_range, threshold) for g in graphs)
        labels, scores = max(cuts, key=lambda cut: max(cut[1].values(), default=-np.inf))
    dense = DensityClusters(graph, columns, renumber_groups(labels), scores)
    is_valid = dense.k > 1 and k in (None, dense.k)
    return dense if is_valid and graph.compute_interconnectivity(dense.labels) <= limit else None


def _are_dependent(points: np.ndarray) -> bool:
    """Points on a manifold lie closer together than they would with each column shuffled."""
    shuffled = np.random.default_rng(0).permuted(points, axis=0)
    actual, chance = (np.median(KDTree(x).query(x, 3)[0][:, -1]) for x in (points, shuffled))
    return bool(_MIN_IMPROVEMENT * actual < chance)


def _find_best_cut(
    graph: NeighbourGraph, k_range: tuple[int, int | None], threshold: float
) -> tuple[np.ndarray, dict[int, float]]:
    """The labels and the score of each k, or one cluster and no scores."""
    (labels, heights), (min_k, max_k) = graph.build_hierarchy(), k_range
    scores = {k: score for k, score in _score_levels(heights).items() if min_k <= k <= (max_k or k)}
    best = max(scores, key=scores.__getitem__, default=1)
    return (labels[best], scores) if heights.get(best, 1) <= threshold else (np.zeros(1, int), {})


def _run_chameleon(problem: ClusteringInput, columns: list[int], k: int) -> np.ndarray:
    """The labels of the sample's rows. Chameleon draws borders better, but counts them worse."""
    embedded = replace(problem, space="numbers", coordinates=problem.summaries.means[:, columns])
    return unwrap(chameleon.merge)(embedded, k).labels[problem.weighted_sample[1]]


def _score_levels(heights: dict[int, float]) -> dict[int, float]:
    """A good k has weak edges between its clusters, and only strong ones within them."""
    scores = {1: float(np.log(min(heights.get(2, 1), 1) / (_MAX_INTERCONNECTIVITY / 2)))}
    highest = _GAP
    for k in sorted(heights):
        if (highest := max(highest, heights[k])) > _MAX_INTERCONNECTIVITY:
            break
        scores[k] = float(np.log(min(heights.get(k + 1, 1), 1) / highest))
    return scores


def _draw_points(
    problem: ClusteringInput, numbers: list[Variable]
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of complete rows, drawn by weight, and their numbers, with rounding undone.

    There are none unless most rows are complete.
    """
    rows, scores = problem.weighted_sample[0], np.array([variable.values for variable in numbers])
    order = np.argsort(np.sort(np.abs(scores), axis=0).sum(axis=0), kind="stable")
    weights = (rows.weights * ~np.isnan(scores).any(axis=0))[order]
    weights *= 2 * weights.sum() > rows.weights.sum()
    size = int(np.clip(_MAX_CELLS // len(numbers), _PROBE_POINTS, _MAX_POINTS))
    generator = np.random.default_rng(0)
    drawn = generator.permutation(order[draw_systematic_sample(weights, size)[0]])
    points = rows.numbers[drawn][:, [variable.column for variable in numbers]].astype(np.float64)
    below, above = np.stack([compute_rounding_intervals(values) for values in points.T], axis=-1)
    return drawn, points + generator.uniform(-below, above)
