"""Mixtures of other sets of variables, ranked as alternatives to a reference clustering."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.estimator import FittedMixture, MixtureEstimator
from mixclust_spark.mixture.model_selection import Candidate, select_mixture, slice_rows
from mixclust_spark.selection.views import compute_correlations, find_views
from mixclust_spark.threads import map_in_parallel

MAX_OVERLAP = 0.7  # adjusted Rand index, between any two segmentations

_SEARCH_ROWS = 1500
_MAX_VIEWS = 6
_MAX_CHOSEN_COMPONENTS = 24  # unless the reference has more than half as many
_MIN_NOVELTY = 0.02  # nats a row, over the reference's description of the same variables


class _Search(NamedTuple):
    estimator: MixtureEstimator
    is_other_view: bool = False  # its variables are independent of the reference's
    uses_kmeans: bool = False


def rank_mixtures(
    estimator: MixtureEstimator, reference: np.ndarray, min_count: int, max_count: int
) -> list[FittedMixture]:
    """Mixtures with structure that the labels `reference` lack.

    Those of independent views come first, and then those with the deepest valleys.
    """
    limit = max(_MAX_CHOSEN_COMPONENTS, 2 * len(np.unique(reference)), min_count)
    max_count = min(max_count, limit)

    def run_search(search: _Search) -> FittedMixture | None:
        restricted = search.estimator
        data = restricted.build_training_set(
            restricted.draw_rows(max(_SEARCH_ROWS, 20 * min_count))
        )
        selection = (slice_rows if search.uses_kmeans else select_mixture)(
            data, min_count, max_count
        )
        if selection.best.component_count == 1 or selection.gain_rate <= 0:
            return None
        needs_valleys = min_count < max_count or not restricted.has_dependence
        if needs_valleys and not selection.has_clusters:
            return None
        is_novel = _compute_novelty(selection.best, reference) > _MIN_NOVELTY
        return FittedMixture(restricted, selection) if is_novel else None

    distinct: dict[object, _Search] = {}
    for search in _list_searches(estimator, reference):
        variables = search.estimator.variables
        if variables and (min_count == max_count or not search.uses_kmeans):
            distinct.setdefault((search.uses_kmeans, *map(id, variables)), search)
    searches = list(distinct.values())
    ranks = [
        ((search.is_other_view, _score_separation(mixture.candidate)), mixture)
        for search, mixture in zip(searches, map_in_parallel(run_search, searches), strict=True)
        if mixture
    ]
    return [mixture for _, mixture in sorted(ranks, key=lambda item: item[0], reverse=True)]


def compute_overlap(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """The adjusted Rand index of two labelings, over pairs drawn with replacement."""
    first, second = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))
    joint = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(joint, (first, second), weights / weights.sum(dtype=np.float64))
    by_first, by_second = ((joint.sum(axis=axis) ** 2).sum() for axis in (1, 0))
    expected = by_first * by_second
    span = (by_first + by_second) / 2 - expected
    return float(((joint**2).sum() - expected) / span) if joint.size > 1 else 1.0


def _list_searches(estimator: MixtureEstimator, reference: np.ndarray) -> Iterator[_Search]:
    """Each view, and the parts of the view that the reference follows."""
    variables, weights = estimator.variables, estimator.rows.weights
    described = estimator.describe_labels(reference).candidate
    information = dict.fromkeys((variable.source for variable in variables), 0.0)
    for variable, value in zip(described.data.variables, described.result.information, strict=True):
        information[variable.source] += float(value)

    views = (
        find_views(variables, weights, estimator.observation_count) if len(variables) > 3 else []
    )
    if views:
        current = max(views, key=lambda view: sum(information[s] for s in {v.source for v in view}))
        others = [view for view in views if view is not current]
        for view in others[:_MAX_VIEWS]:
            yield _Search(estimator.with_variables(view), is_other_view=True)
        # A mixture of several views would be the product of their groupings.
        excluded = {id(variable) for view in others for variable in view}
        variables = [variable for variable in variables if id(variable) not in excluded]
    if not variables:
        return
    yield _Search(estimator.with_variables(variables), uses_kmeans=True)

    sources = sorted(
        {variable.source for variable in variables}, key=lambda s: (-information[s], s)
    )
    cumulative = np.cumsum([information[source] for source in sources])
    drivers = sources[: np.searchsorted(cumulative, cumulative[-1] / 2) + 1]
    bipartitions = [
        np.array([variable.source in drivers for variable in variables]),
        np.array([variable.levels is None for variable in variables]),
    ]
    if len(variables) > 3:
        bipartitions.append(_bisect_dependence_graph(estimator, variables))
    for mask in bipartitions:
        for side in (mask, ~mask):
            yield _Search(estimator.with_variables(list(compress(variables, side))))


def _bisect_dependence_graph(estimator: MixtureEstimator, variables: list[Variable]) -> np.ndarray:
    """Two communities of the variables, by the leading eigenvector of the modularity matrix."""
    weights, count = estimator.rows.weights, estimator.observation_count
    affinities = compute_correlations(variables, weights, count)[0] ** 2
    degrees = affinities.sum(axis=1)
    modularity = affinities - np.outer(degrees, degrees) / (degrees.sum() + 1e-30)
    return np.linalg.eigh(modularity)[1][:, -1] > 0


def _compute_novelty(candidate: Candidate, reference: np.ndarray) -> float:
    """The gain over `reference` on the same variables. A coarser or noisier copy of it has none."""
    data, result = candidate.data, candidate.result
    start = to_responsibilities(reference[data.row_indices], data.weights)
    known = Candidate(data, run_em(data, start, 1, result.families))
    return min(
        candidate.penalized_likelihood - known.penalized_likelihood,
        result.log_likelihood - known.result.log_likelihood,
    )


def _score_separation(candidate: Candidate) -> float:
    """From 0 to 1: high for components of like size with valleys between them."""
    return candidate.label_entropy / np.log(candidate.component_count) * (1 - candidate.continuity)
