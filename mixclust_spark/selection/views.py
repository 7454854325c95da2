"""Views: sets of variables that depend on each other, and hardly on the other sets.

One mixture of two independent views would return the product of their groupings.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.features.variables import Variable
from mixclust_spark.selection.dependence import (
    build_test_features,
    compute_significance,
    is_significant,
)

_MAX_ROWS = 4000
_MAX_FEATURES = 600
_MAX_MISSING_SHARE, _MIN_EMPTY_SHARE = 0.75, 0.01  # of a view's variables, and of the rows
_MAX_CROSS_CORRELATION = 0.25  # between two views, relative to the strongest within either
_MAX_COMPONENT_CORRELATION = 0.15  # between their first principal components


def find_views(
    variables: Sequence[Variable], weights: np.ndarray, observation_count: float
) -> list[list[Variable]]:
    """The views of two or more variables, strongest first. The rows are in random order."""
    correlations, is_link = compute_correlations(variables, weights, observation_count)
    view_ids, peaks = np.arange(len(variables)), np.full(len(variables), np.inf)
    firsts, seconds = minimum_spanning_tree(-correlations).nonzero()
    order = np.argsort(-correlations[firsts, seconds], kind="stable")
    for first, second in zip(firsts[order].tolist(), seconds[order].tolist(), strict=True):
        one, other, link = view_ids[first], view_ids[second], correlations[first, second]
        low, high = sorted([peaks[one], peaks[other]])  # infinite for a single variable
        is_single = high == np.inf and (low == np.inf or is_link[first, second])
        # In a small table chance correlations are large, and then independence is not shown.
        limit = _MAX_CROSS_CORRELATION * (1 if is_link[first, second] else 2)
        if is_single or link >= limit * low:
            peaks[one] = max(link, *(peak for peak in (low, high, 0) if peak < np.inf))
            view_ids[view_ids == other] = one
    strongest = correlations.max(axis=1)
    is_indicator = np.array([variable.is_missingness for variable in variables])

    def compute_strength(members: np.ndarray) -> float:
        """A pattern of missing cells counts as one variable, however many columns it covers."""
        pattern = strongest[members & is_indicator].max(initial=0)
        return float(strongest[members & ~is_indicator].sum() + pattern)

    views = [view_ids == view_id for view_id in np.flatnonzero(np.bincount(view_ids) > 1)]
    views = _join_correlated_views(views, variables, weights, observation_count)
    views.sort(key=compute_strength, reverse=True)
    # Rows that lack nearly all of a view are a group of their own, which its indicators mark.
    sources = np.array([variable.source for variable in variables])
    is_missing = np.isnan([variable.values for variable in variables])
    for view in views:
        is_empty = is_missing[view].mean(axis=0) > _MAX_MISSING_SHARE
        if np.average(is_empty, weights=weights) > _MIN_EMPTY_SHARE:
            view |= np.isin(sources, sources[view])
    # A stronger view of those indicators must not replace the numbers that they belong to.
    for index, view in enumerate(views):
        if (weaker := next((v for v in views[index + 1 :] if (v & view).any()), None)) is not None:
            view |= weaker
            weaker[:] = False
    views = [view for view in views if view.any()]
    return [[variables[index] for index in np.flatnonzero(view).tolist()] for view in views]


def _join_correlated_views(
    views: list[np.ndarray], variables: Sequence[Variable], weights: np.ndarray, count: float
) -> list[np.ndarray]:
    """Join the views, given as masks, whose first principal components are correlated.

    Many weak links add up: each of four segments that exclude each other can have its own columns.
    """
    if len(views) < 2:
        return views
    step = -(-len(weights) // _MAX_ROWS)
    weights, scores = weights[::step] / weights[::step].sum(), []
    for view in views:
        members = (v._replace(values=v.values[::step]) for v in compress(variables, view))
        features = np.vstack([build_test_features(v, weights, 2) for v in members])
        features *= np.sqrt(weights)
        scores.append(features.T @ compute_principal_axes(features.T, 1)[:, 0])
    normalized = np.array(scores) / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-30)
    limit = max(_MAX_COMPONENT_CORRELATION, 4 / np.sqrt(count / step))
    group_count, groups = connected_components(np.abs(normalized @ normalized.T) > limit)
    return [np.any(np.array(views)[groups == group], axis=0) for group in range(group_count)]


def compute_correlations(
    variables: Sequence[Variable], weights: np.ndarray, observation_count: float
) -> tuple[np.ndarray, np.ndarray]:
    """(variables, variables) each: the strongest correlation of any two of their features, and
    whether it is significant."""
    step = -(-len(weights) // _MAX_ROWS)
    weights, count = weights[::step] / weights[::step].sum(), observation_count / step
    feature_count = int(np.clip(_MAX_FEATURES // len(variables), 2, 12))
    blocks = [
        build_test_features(
            variable._replace(values=variable.values[::step]), weights, feature_count
        )
        for variable in variables
    ]
    blocks = [block if len(block) else np.zeros((1, len(weights)), np.float32) for block in blocks]
    features, starts = np.vstack(blocks), np.cumsum([0, *map(len, blocks[:-1])])
    evidence = compute_significance(features, features, weights, count)
    evidence = np.maximum.reduceat(np.maximum.reduceat(evidence, starts), starts, axis=1)
    sources = np.array([variable.source for variable in variables])
    correlations = np.sqrt(2 * evidence / count) * (sources[:, None] != sources)
    return correlations, is_significant(evidence, len(features) ** 2)
