"""Choosing a mixture: the number of components, and the structure of their covariances."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import entr, softmax

from mixclust_spark.mixture.diagnostics import (
    compute_interconnectivity,
    compute_residual_dependence,
)
from mixclust_spark.mixture.em import EMResult, run_em, to_responsibilities
from mixclust_spark.mixture.families.base import Family
from mixclust_spark.mixture.families.student_t import Covariance
from mixclust_spark.mixture.initialization import bisect_rows, merge_closest_components, run_kmeans
from mixclust_spark.mixture.training_set import TrainingSet
from mixclust_spark.threads import map_in_parallel

MAX_ITERATIONS = 8  # of EM or k-means, for a fit that may be chosen; others get 3
LABEL_PENALTY = 0.08  # nats for each nat of the labels' entropy
MAX_INTERCONNECTIVITY = 0.7  # above this, components are parts of one continuum
_MAX_RESIDUAL_DEPENDENCE = 0.1  # nats a row
FEW_COMPONENTS = 8  # every count up to this is fitted in full


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted mixture, and the figures by which it is compared with others."""

    data: TrainingSet
    result: EMResult

    @property
    def component_count(self) -> int:
        return self.result.component_count

    @cached_property
    def penalties(self) -> np.ndarray:
        """(variables,) BIC's penalty for letting each differ between the components.

        A component's estimates are as exact as its own rows make them, against a prior of one row
        for each parameter. The last factor is for small samples, in which BIC is too lenient.
        """
        data, result = self.data, self.result
        counts = np.concatenate([family.count_parameters() for family in result.families])
        units = result.responsibilities @ data.units / result.proportions
        row_count = data.observation_count
        costs = np.log1p(row_count / np.maximum(counts, 1) ** 1.5) * 0.75 / 2
        costs *= max(units.sum() - 1 / row_count, 0)
        return counts * costs * (1 + (10 * (self.component_count - 1) * data.units.min()) ** 2)

    @cached_property
    def penalized_likelihood(self) -> float:
        """A variable that gains less than its penalty is charged only its gain, as if it were the
        same in all components (Marbac and Sedki)."""
        result = self.result
        penalty = np.clip(result.information, 0, self.penalties).sum() + self.penalties.min() / 1.5
        if self.data.numeric:
            penalty += self.data.numeric.compute_factor_penalty(result.parameters[0])
        return float(result.log_likelihood - penalty)

    @property
    def icl(self) -> float:
        return self.penalized_likelihood - self.result.entropy / 2

    @cached_property
    def label_entropy(self) -> float:
        return float(entr(self.result.proportions).sum())

    @cached_property
    def explained_variance(self) -> float:
        members = to_responsibilities(self.result.labels, self.data.weights)
        between = ((members @ self.data.points) ** 2).sum(axis=1) @ (1 / members.sum(axis=1))
        return float(between / ((self.data.weights @ self.data.points**2).sum() + 1e-30))

    @cached_property
    def residual_dependence(self) -> float:
        return compute_residual_dependence(self.data, self.result)

    @cached_property
    def interconnectivity(self) -> np.ndarray:
        return compute_interconnectivity(self.data, self.result)

    @cached_property
    def continuity(self) -> float:
        """From 0 to 1: the mean over the rows of the fourth power of their component's highest
        interconnectivity. Any clear valley counts as a gap."""
        return float(self.result.proportions @ self.interconnectivity.max(axis=1) ** 4)

    @property
    def covariance(self) -> Covariance:
        return getattr(self.result.families[0], "covariance", Covariance())

    @property
    def is_continuum(self) -> bool:
        return self.continuity > MAX_INTERCONNECTIVITY**4

    @property
    def has_residual_dependence(self) -> bool:
        return self.residual_dependence > _MAX_RESIDUAL_DEPENDENCE


@dataclass(frozen=True, eq=False)
class Selection:
    best: Candidate
    baseline: Candidate  # of one component
    scores: dict[int, float]  # by number of components
    is_sliced: bool = False  # one component explains the rows as well, so k-means divided them
    is_approximate: bool = False  # the rows do not follow the model

    @property
    def gain_rate(self) -> float:
        """The gain in ICL for each nat of the labels."""
        return (self.best.icl - self.baseline.icl) / (self.best.label_entropy + 1e-9)

    @property
    def has_clusters(self) -> bool:
        return self.best.component_count > 1 and not (self.is_sliced or self.best.is_continuum)


class MixtureSearch:
    """The best fit for each number of components, under one structure of the covariances.

    The rows are bisected into many components, which are then merged, with EM after each step.
    That avoids most of the poor optima of a start at the final count. k-means is a second start.
    """

    def __init__(self, data: TrainingSet, families: list[Family], baseline: Candidate) -> None:
        self.data, self.families, self.baseline = data, families, baseline
        self.candidates: dict[int, Candidate] = {1: baseline}

    def fit_candidate(self, start: np.ndarray, max_iterations: int = MAX_ITERATIONS) -> Candidate:
        """A small component of scattered outliers is no group, and is removed."""
        result = run_em(self.data, start, max_iterations, self.families)
        if self.data.numeric:
            is_kept = ~result.parameters[0].is_diffuse | (result.proportions > 0.02)
            if not is_kept.all():
                start = softmax(result.log_posteriors[is_kept], axis=0) * self.data.weights
                result = run_em(self.data, start, max_iterations, self.families)
        return Candidate(self.data, result)

    def add_candidate(self, candidate: Candidate) -> None:
        """Of two fits with about the same gain, the more compact is kept."""

        def rank_candidate(fit: Candidate) -> float:
            gain = fit.icl - self.baseline.icl
            return gain * fit.explained_variance**0.25 if gain > 0 else gain

        incumbent = self.candidates.get(candidate.component_count)
        if incumbent is None or rank_candidate(candidate) > rank_candidate(incumbent):
            self.candidates[candidate.component_count] = candidate

    def merge_down(self, start: np.ndarray, min_count: int, full_counts: set[int]) -> None:
        """From the components of `start` down to `min_count`, through each of `full_counts`."""
        while True:
            candidate = self.fit_candidate(
                start, MAX_ITERATIONS if len(start) in full_counts else 3
            )
            self.add_candidate(candidate)
            if (count := candidate.component_count) <= max(min_count, 2):
                return
            next_count = max((c for c in full_counts if c < count), default=min_count)
            start = merge_closest_components(
                candidate.result, min(max(count // 5, 1), count - next_count)
            )

    def try_kmeans_starts(self, partitions: Iterable[np.ndarray]) -> None:
        data = self.data

        def fit_from_kmeans(labels: np.ndarray) -> Candidate:
            labels = run_kmeans(data.points, data.weights, labels, MAX_ITERATIONS)
            return self.fit_candidate(to_responsibilities(labels, data.weights))

        for candidate in map_in_parallel(fit_from_kmeans, list(partitions)):
            self.add_candidate(candidate)

    def compute_gains(self, label_penalty: float) -> dict[int, float]:
        """Each fit's ICL over that of one component, less a penalty on its labels' entropy."""
        return {  # among many components each gains little, however real it is
            count: fit.icl - self.baseline.icl - label_penalty * min(fit.label_entropy, 2.5)
            for count, fit in sorted(self.candidates.items())
        }

    def select_candidate(self, min_count: int, max_count: int, label_penalty: float) -> Selection:
        """The highest gain wins if the rows follow that fit.

        Otherwise ever more components gain something by approximating the density. Then only the
        gain across valleys counts, and each nat of the labels costs half the best fit's rate.
        """
        scores = self.compute_gains(label_penalty)
        counts, top_count = list(scores), max(scores, key=scores.__getitem__)
        top = self.candidates[top_count]
        # A component that adds next to nothing does not make the others a continuum.
        near_top = min(c for c in counts if scores[c] >= scores[top_count] * 0.95 or c == top_count)
        is_approximate = top_count > 1 and (
            (top.is_continuum and self.candidates[near_top].is_continuum)
            or all(
                self.candidates[count].has_residual_dependence
                for count in counts[counts.index(top_count) :][:2]
            )
        )
        # In so few dimensions the merge tree and the density search see the valleys themselves.
        if is_approximate and min_count < max_count and len(self.data.variables) > 2:
            rate = scores[top_count] / top.label_entropy / 2
            for count, fit in self.candidates.items():
                scores[count] -= max(scores[count], 0) * fit.continuity + rate * fit.label_entropy
            min_count = max(min_count, 2)
        allowed = [count for count in counts if min_count <= count <= max_count]
        allowed = allowed or [max(count for count in counts if count <= max_count)]
        best = self.candidates[max(allowed, key=scores.__getitem__)]
        return Selection(best, self.baseline, scores, top_count == 1, is_approximate)


def select_mixture(
    data: TrainingSet, min_count: int, max_count: int, label_penalty: float = LABEL_PENALTY
) -> Selection:
    """The mixture with from `min_count` to `max_count` components that the criterion prefers."""
    baseline = Candidate(data, run_em(data, data.weights[None], MAX_ITERATIONS))
    search = MixtureSearch(data, data.families, baseline)
    full_counts = {max_count, *range(min_count, max(FEW_COMPONENTS, min_count + 2) + 1)}
    # A narrow table can afford a higher start. The start rises while the best fit is near it.
    start_count = max(3 * FEW_COMPONENTS, 2 * min_count, 200 // len(data.variables))
    limit = max(min(data.row_count // 6, 2 * max_count + 3 * FEW_COMPONENTS), 2 * min_count, 5)
    while True:
        # Weights have no say, so that a small distant group, which is drawn densely, gets a cell.
        partitions = list(bisect_rows(data.points, data.outlier_weights, min(start_count, limit)))
        start = to_responsibilities(partitions[-1], data.weights)
        search.merge_down(start, max(min_count, max(search.candidates) // 2), full_counts)
        count = search.select_candidate(min_count, max_count, label_penalty).best.component_count
        if min_count == max_count or start_count >= limit or 2 * count < start_count:
            break
        start_count, full_counts = 4 * start_count, {max_count}
    if count > FEW_COMPONENTS and min_count < max_count:  # its neighbours were skipped
        above = min((c for c in search.candidates if c > count), default=count)
        below = max(count - count // FEW_COMPONENTS - 1, min_count)
        search.merge_down(
            search.candidates[above].result.responsibilities, below, set(range(below, above))
        )
    counts = {count, *range(max(min_count, 2), min(count + 1, max_count, FEW_COMPONENTS) + 1)} - {1}
    search.try_kmeans_starts(partitions[c - 1] for c in sorted(counts) if c <= len(partitions))
    selection = search.select_candidate(min_count, max_count, label_penalty)
    selection = _try_untied_correlations(search, selection, min_count, max_count, label_penalty)

    is_correlated = bool(data.numeric and baseline.result.parameters[0].loadings.size)
    needs_slices = selection.is_sliced and (min_count > 1 or (max_count > 1 and is_correlated))
    if needs_slices or len(np.unique(selection.best.result.labels)) < min_count:
        min_count = max(min_count, 2)
        slices = slice_rows(data, min_count, min(max_count, max(min_count, FEW_COMPONENTS)))
        return replace(slices, is_sliced=selection.is_sliced)
    return selection


def _try_untied_correlations(
    tied: MixtureSearch, selection: Selection, min_count: int, max_count: int, label_penalty: float
) -> Selection:
    """Components with correlations of their own, if they gain more and leave no dependence."""
    data = tied.data
    if not (data.numeric and data.numeric.has_factors):
        return selection
    is_narrow = len(data.numeric.variables) <= 4  # then the search is cheap, and always made
    if not (is_narrow or selection.is_approximate):
        return selection
    search = MixtureSearch(data, data.with_covariance(Covariance(is_tied=False)), tied.baseline)
    start_count = max(min(selection.best.component_count, FEW_COMPONENTS), min_count) + 4
    start = tied.candidates[min(tied.candidates, key=lambda count: abs(count - start_count))]
    search.add_candidate(finest := search.fit_candidate(start.result.responsibilities))
    if finest.component_count <= 2 or (finest.has_residual_dependence and not is_narrow):
        return selection
    full_counts = set(range(min_count, finest.component_count))
    search.merge_down(merge_closest_components(finest.result, 1), min_count, full_counts)
    untied_gain, tied_gain = (max(s.compute_gains(label_penalty).values()) for s in (search, tied))
    untied = search.select_candidate(min_count, max_count, label_penalty)
    is_better = untied_gain > tied_gain + LABEL_PENALTY and untied.best.component_count >= min_count
    return untied if is_better and untied.best.component_count <= max_count else selection


def slice_rows(data: TrainingSet, min_count: int, max_count: int) -> Selection:
    """Components that only describe the cells of k-means, with no factors.

    A continuum is best cut across its main axes, which factors would explain away.
    """
    families = data.with_covariance(Covariance(max_factors=0))
    # Winsorized, so that an extreme row does not take a cell.
    points = data.points.clip(*np.quantile(data.points, [0.01, 0.99], axis=0, method="nearest"))
    partitions = list(bisect_rows(points, data.weights * data.outlier_weights, max_count))
    baseline = Candidate(data, run_em(data, data.weights[None], 1, families))
    search = MixtureSearch(data, families, baseline)
    for labels in partitions[min(min_count, len(partitions)) - 1 :]:
        labels = run_kmeans(points, data.weights, labels, 3 * MAX_ITERATIONS)
        search.add_candidate(search.fit_candidate(to_responsibilities(labels, data.weights), 1))
    scores = search.compute_gains(10 * LABEL_PENALTY)
    allowed = [count for count in scores if count >= min_count] or [max(scores)]
    return Selection(
        search.candidates[max(allowed, key=scores.__getitem__)], baseline, scores, True
    )
