"""Weighted subsamples of rows, drawn without any random choice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.variables import Variable


class Coreset(NamedTuple):
    indices: np.ndarray
    weights: np.ndarray  # they add up to 1
    units: np.ndarray  # the weight that one observation has, for each row


def draw_coreset(
    variables: Sequence[Variable], weights: np.ndarray, observation_count: float, size: int
) -> Coreset:
    """At most `size` rows that represent all.

    Half the draws go by weight and half by sensitivity, so a small distant group is well
    represented (Bachem, Lucic and Krause). The rows are in order of sensitivity, which does not
    depend on the names of columns.
    """
    weights, sensitivities = weights / weights.sum(), np.full(len(weights), 1e-9)
    for variable in variables:
        is_known = ~np.isnan(variable.values)
        if variable.levels is None:
            sensitivities[is_known] += variable.values[is_known].astype(np.float64) ** 2 / 2
        else:
            codes = variable.values[is_known].astype(int)
            sensitivities[is_known] -= np.log(np.bincount(codes, weights[is_known])[codes])
    order = np.argsort(sensitivities.astype(np.float32), kind="stable")
    importance = weights * (1 + sensitivities / (weights @ sensitivities))
    drawn, probabilities = draw_systematic_sample(importance[order], size)
    drawn_weights = weights[order[drawn]] / probabilities
    units = np.maximum(drawn_weights * (probabilities < 1), 1 / observation_count)
    return Coreset(order[drawn], drawn_weights / drawn_weights.sum(), units)


def thin_rows(
    clusters: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and new weights of about `size` rows, which are in random order.

    A row's inclusion probability follows its weight, and is higher in a small cluster.
    """
    cluster_indices = np.unique(clusters, return_inverse=True)[1]
    order = np.argsort(cluster_indices, kind="stable")
    importance = weights / np.sqrt(np.bincount(cluster_indices, weights))[cluster_indices]
    drawn, probabilities = draw_systematic_sample(importance[order], size)
    original_order = np.argsort(order[drawn])
    return order[drawn][original_order], (weights[order[drawn]] / probabilities)[original_order]


def draw_systematic_sample(sizes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` indices, evenly spaced along `sizes`, and their inclusion probabilities."""
    ascending = np.sort(sizes)
    # The largest are certain, and the rest share the remaining draws.
    remaining = count - np.arange(len(sizes))[::-1]
    steps = np.cumsum(ascending) / np.maximum(remaining, 1)
    is_uncertain = (ascending <= steps) & (remaining > 0)
    step = steps[is_uncertain][-1] if is_uncertain.any() and count < np.count_nonzero(sizes) else 0
    probabilities = np.minimum(sizes, step) / step if step else np.sign(sizes)
    drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0))
    return drawn, probabilities[drawn]
