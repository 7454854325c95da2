"""How a column varies within and between entities."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.utils.extmath import randomized_svd

from mixclust_spark.features.sample import RankedValues

_MAX_DISAGREEMENT = 0.02  # within an entity, relative to that between any two events
_SIGNIFICANCE = 1e-3
_MAX_CONTRASTS = 8
_MAX_UNREGULARIZED_LEVELS = 50
_NULL_MARGIN = 1.15  # on the highest eigenvalue of permuted levels
_MIN_RELATIVE_EIGENVALUE = 0.05


class RandomEffect(NamedTuple):
    """A one-way analysis of variance, by entity."""

    mean: float  # of the entities' means
    prior_count: float  # the variance within entities over that between them; inf if none is
    is_significant: bool


def fit_random_effect(values: np.ndarray, entities: np.ndarray) -> RandomEffect:
    entities = np.unique(entities, return_inverse=True)[1]
    counts = np.bincount(entities)
    means = np.bincount(entities, values) / counts
    within_degrees, between_degrees = len(values) - len(counts), len(counts) - 1
    if min(within_degrees, between_degrees) < 1:
        return RandomEffect(float(means.mean()), 0.0, True)
    within = ((values - means[entities]) ** 2).sum() / within_degrees
    between = counts @ (means - values.mean()) ** 2 / between_degrees
    mean_count = (len(values) - counts @ counts / len(values)) / between_degrees
    variance = (between - within) / mean_count
    return RandomEffect(
        float(means.mean()),
        float(within / variance) if variance > 0 else np.inf,
        bool(between > within * stats.f.isf(_SIGNIFICANCE, between_degrees, within_degrees)),
    )


def is_constant_within(values: RankedValues, groups: np.ndarray) -> bool:
    """Whether two events of a group nearly always agree, far more often than by chance."""
    is_known = values.ranks < len(values.distinct)
    ranks, groups = values.ranks[is_known], groups[is_known]
    order = np.argsort(groups, kind="stable")
    ranks, is_pair = ranks[order], np.diff(groups[order]) == 0
    if not is_pair.any():
        return True
    by_chance = 1 - ((np.bincount(ranks) / len(ranks)) ** 2).sum()
    return bool((np.diff(ranks) != 0)[is_pair].mean() <= _MAX_DISAGREEMENT * by_chance)


def count_entities_by_value(values: RankedValues, entities: np.ndarray) -> np.ndarray:
    size = len(values.distinct) + 1
    return np.bincount(np.unique(entities * size + values.ranks) % size, minlength=size)[:-1]


def fit_level_scores(levels: np.ndarray, entities: np.ndarray, level_count: int) -> np.ndarray:
    """Return (contrasts, levels) scores by correspondence analysis of entities and levels.

    Only axes on which entities differ more than they do with permuted levels are returned. A mean
    of scores is linear in the shares, so its expectation does not depend on the number of events.
    """
    entities = np.unique(entities, return_inverse=True)[1]
    counts = np.bincount(entities)
    if (rank := min(_MAX_CONTRASTS, level_count - 1, len(counts) - 1)) < 1:
        return np.empty((0, level_count))
    masses = np.minimum(counts, np.quantile(counts, 0.75))  # no entity dominates an axis
    weights = (masses / counts)[entities]

    def decompose(event_levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        level_masses = np.maximum(np.bincount(event_levels, weights, level_count), 1e-9)
        if level_count > _MAX_UNREGULARIZED_LEVELS:  # or else an axis is one entity's rare levels
            level_masses += level_masses.mean()
        cells = weights / np.sqrt(masses[entities] * level_masses[event_levels])
        matrix = sparse.csr_array((cells, (entities, event_levels)), (len(counts), level_count))
        _, singular_values, axes = randomized_svd(matrix, rank + 1, n_iter=10, random_state=0)
        # The first axis is the constant one.
        return singular_values[1:] ** 2, axes[1:] * np.sqrt(masses.sum() / level_masses)

    eigenvalues, scores = decompose(levels)
    rng = np.random.default_rng(0)
    noise = max(decompose(rng.permutation(levels))[0].max() for _ in range(3))
    excess = eigenvalues - noise
    is_real = eigenvalues > _NULL_MARGIN * noise
    return scores[is_real & (excess >= _MIN_RELATIVE_EIGENVALUE * excess.max())]
