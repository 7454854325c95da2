"""Density peaks, with the radius searched by a particle swarm (Chen, He and others)."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mixclust_spark.jit import kernel
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.options import DISTANCE_OPTION, MethodOption
from mixclust_spark.merge.partition import compute_min_cluster_weight
from mixclust_spark.merge.validity import ValidityIndices, compute_mean_silhouette

OPTIONS = {
    **SHARED_OPTIONS,
    "cutoff": DISTANCE_OPTION,
    "particles": MethodOption(int, 1, 100),
    "rounds": MethodOption(int, 1, 200),
}

_QUANTILES = 0.01, 0.2  # of the pairwise distances: the search range of the radius
_MIN_RADIUS_FACTOR = 0.55  # in high dimensions, even the lower quantile gives a single peak
_SAMPLED_PAIRS = 20_000
_RADIUS_COUNT = 40  # log-spaced; a finer grid gives the same peaks
_INERTIA, _ACCELERATION = 0.729, 1.494
_CUT_PENALTY = 2.0
_GAP_REWARD = 0.1
_BLOCK_ROWS = 64


class DecisionGraph(NamedTuple):
    """The decision graph at one radius. All are (summaries,)."""

    density: np.ndarray
    rank: np.ndarray  # 0 for the densest; ties go to the earlier summary
    parent: np.ndarray  # the nearest summary of a lower rank, or itself for the densest
    separation: np.ndarray  # the distance to `parent`; for the densest, the maximum distance


class _RadiusResult(NamedTuple):
    fitness: float
    radius: float
    peaks: DecisionGraph
    centres: np.ndarray
    labels: np.ndarray


@with_shared_steps
def merge(
    problem: ClusteringInput,
    k: int | None,
    cutoff: float | None = None,
    particles: int = 10,
    rounds: int = 20,
) -> ClusteringResult:
    random = np.random.default_rng(problem.seed)
    radii = np.array([cutoff]) if cutoff else _generate_radii(problem, random)
    validity = ValidityIndices(problem)
    weights, k_scores = problem.summaries.weights, dict[int, float]()

    def evaluate_centres(radius: float, peaks: DecisionGraph, centres: np.ndarray) -> _RadiusResult:
        labels = assign_to_centres(peaks, centres)
        if k is not None:  # the paper's mean distance is comparable only at a fixed k
            to_centre = problem.distances[np.arange(len(labels)), centres[labels]]
            mean = max(float(np.average(to_centre, weights=weights)), 1e-300)
            fitness = _GAP_REWARD * validity.score_gaps(labels) - np.log(mean)
        elif len(centres) == 1:
            fitness = k_scores[1] = -1 - _CUT_PENALTY
        else:
            fitness = compute_mean_silhouette(problem, labels) - _CUT_PENALTY * validity.score_cut(
                labels
            )
            k_scores[len(centres)] = max(fitness, k_scores.get(len(centres), fitness))
        return _RadiusResult(fitness, radius, peaks, centres, labels)

    @cache
    def evaluate_radius(step: int) -> _RadiusResult:
        peaks = build_decision_graph(problem, radii[step])
        if k is not None:
            return evaluate_centres(radii[step], peaks, select_top_peaks(peaks, k))
        graph = validity.graph
        local_peaks = peaks.rank <= np.minimum.reduceat(
            peaks.rank[graph.indices], graph.indptr[:-1]
        )
        choices = (
            _filter_centres(problem, peaks, p)
            for p in (local_peaks & flag_separation_outliers(peaks), local_peaks)
        )
        return max(
            (evaluate_centres(radii[step], peaks, c) for c in choices), key=lambda o: o.fitness
        )

    step = run_particle_swarm(
        lambda x: evaluate_radius(round(x)).fitness, len(radii) - 1, particles, rounds, random
    )
    best = evaluate_radius(round(step))
    radius, peaks, centres, labels = best.radius, best.peaks, best.centres, best.labels
    criterion = "as asked" if k else "those that stand out and part the rows best"
    reason = f"At radius {radius:.3g}, {len(centres)} density peaks became centres, {criterion}."
    diagnostics = {"density": peaks.density, "separation": peaks.separation, "centres": centres}
    return ClusteringResult(labels, reason, k_scores=k_scores, diagnostics=diagnostics)


def build_decision_graph(problem: ClusteringInput, radius: float) -> DecisionGraph:
    """Compute density with the weighted Gaussian kernel exp(-(distance / radius)**2)."""
    distances, weights = problem.distances, problem.summaries.weights
    density = np.empty(len(weights))
    for start in range(0, len(weights), _BLOCK_ROWS):  # each block fits the CPU cache
        scaled = np.minimum(distances[start : start + _BLOCK_ROWS], 7 * radius) / radius
        density[start : start + _BLOCK_ROWS] = np.exp(-(scaled * scaled)) @ weights
    rank = np.argsort(np.argsort(-density, kind="stable"))
    parent = _find_nearest_denser(problem.neighbours, rank)
    separation = distances[np.arange(len(parent)), parent]
    separation[rank.argmin()] = distances[rank.argmin()].max()
    return DecisionGraph(density, rank, parent, separation)


def select_top_peaks(peaks: DecisionGraph, k: int) -> np.ndarray:
    """Return the densest summary and the k - 1 others of highest density times separation."""
    scores = np.where(peaks.rank == 0, np.inf, peaks.density * peaks.separation)
    return np.argsort(-scores, kind="stable")[:k]


def flag_separation_outliers(peaks: DecisionGraph) -> np.ndarray:
    """Flag significant positive residuals of the regression of separation on 1 / density."""
    terms = np.column_stack([np.ones(len(peaks.density)), peaks.density.min() / peaks.density])
    residuals = peaks.separation - terms @ np.linalg.lstsq(terms, peaks.separation, rcond=None)[0]
    deviation = 1.4826 * np.median(np.abs(residuals - np.median(residuals)))
    return residuals > deviation * np.sqrt(2 * np.log(len(residuals)))


def assign_to_centres(peaks: DecisionGraph, centres: np.ndarray) -> np.ndarray:
    """Return the index of the centre that each summary's chain of parents reaches."""
    roots, position = peaks.parent.copy(), np.zeros(len(peaks.parent), int)
    roots[centres], position[centres] = centres, np.arange(len(centres))
    for _ in range(len(roots).bit_length()):
        roots = roots[roots]
    return position[roots]


def run_particle_swarm(
    fitness: Callable[[float], float],
    high: float,
    particles: int,
    iterations: int,
    random: np.random.Generator,
) -> float:
    """Return the position in [0, `high`] of highest `fitness` that a particle swarm visits."""
    position = (np.arange(particles) + random.random(particles)) * high / particles
    velocity, best, best_fitness = np.zeros(particles), position, np.full(particles, -np.inf)
    for _ in range(iterations):
        scores = np.array([fitness(float(x)) for x in position])
        best = np.where(scores > best_fitness, position, best)
        best_fitness = np.maximum(scores, best_fitness)
        cognitive, social = _ACCELERATION * random.random((2, particles))
        leader = best[best_fitness.argmax()]
        velocity = (
            _INERTIA * velocity + cognitive * (best - position) + social * (leader - position)
        )
        position = np.clip(position + velocity, 0, high)
    return float(best[best_fitness.argmax()])


def _generate_radii(problem: ClusteringInput, random: np.random.Generator) -> np.ndarray:
    weights = problem.summaries.weights
    first, second = random.choice(len(weights), (2, _SAMPLED_PAIRS), p=weights / weights.sum())
    distances = problem.distances[first, second]
    if not distances.any():  # one summary holds nearly all rows
        distances = problem.distances[weights.argmax()]
    low, high = np.quantile(distances[distances > 0], _QUANTILES) if distances.any() else (1.0, 1.0)
    return np.geomspace(_MIN_RADIUS_FACTOR * low, high, _RADIUS_COUNT)


def _filter_centres(
    problem: ClusteringInput, peaks: DecisionGraph, is_candidate: np.ndarray
) -> np.ndarray:
    """Return the densest summary and those in `is_candidate` whose cluster is heavy enough."""
    centres = np.flatnonzero(is_candidate | (peaks.rank == 0))
    cluster_weights = np.bincount(assign_to_centres(peaks, centres), problem.summaries.weights)
    return centres[
        (cluster_weights >= compute_min_cluster_weight(problem)) | (peaks.rank[centres] == 0)
    ]


@kernel
def _find_nearest_denser(neighbours: np.ndarray, rank: np.ndarray) -> np.ndarray:
    parent = np.arange(len(rank))
    for summary in range(len(rank)):
        for other in neighbours[summary]:
            if rank[other] < rank[summary]:
                parent[summary] = other
                break
    return parent
