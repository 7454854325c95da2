"""Tests for informative variables: those that depend on another, or are multimodal.

In a mixture, any two columns that separate the groups are dependent. A unimodal variable that is
independent of all others is therefore noise, whatever its distribution.
"""

from collections.abc import Sequence

import numpy as np

from mixclust_spark.features.sample import compute_mid_ranks
from mixclust_spark.features.variables import Variable, is_multimodal
from mixclust_spark.threads import map_in_parallel

_MAX_FEATURES = 12  # per variable
_MAX_TOTAL_FEATURES = 2000  # beyond this, each variable gets fewer
_MAX_PRODUCTS = 10**10  # rows times pairs of features
_MIN_ROWS = 1000
_FIRST_TEST_ROWS = 5000  # a first test on this many rows often suffices
_MIN_OBSERVATIONS = 100
_MARGIN = 3.0  # nats beyond Bonferroni: about one false positive per 100 variables


def find_informative(
    variables: Sequence[Variable], weights: np.ndarray, observations: float
) -> np.ndarray:
    """Return a mask of the informative `variables`. The rows must be in random order."""
    if not variables:
        return np.zeros(0, bool)
    limit = int(np.clip(_MAX_TOTAL_FEATURES // len(variables), 2, _MAX_FEATURES))
    max_rows = max(_MAX_PRODUCTS // (limit * len(variables)) ** 2, _MIN_ROWS)
    related = np.zeros(len(variables), bool)
    # Synthetic rows of rare groups come last, so subsample by stride instead of truncating.
    for step in sorted(
        {len(weights) // size or 1 for size in (min(_FIRST_TEST_ROWS, max_rows), max_rows)},
        reverse=True,
    ):
        if not related.all():
            thinned = [variable._replace(values=variable.values[::step]) for variable in variables]
            related |= _test_dependence(thinned, weights[::step], observations / step, limit)
    return np.array([r or _has_modes(v) for r, v in zip(related, variables, strict=True)])


def _test_dependence(
    variables: list[Variable], weights: np.ndarray, count: float, limit: int
) -> np.ndarray:
    shares = weights / weights.sum()
    blocks = map_in_parallel(
        lambda variable: build_test_features(variable, shares, limit), variables
    )
    features, owners = np.vstack(blocks), np.repeat(range(len(blocks)), list(map(len, blocks)))
    sources = np.array([variable.source for variable in variables])[owners]
    scores = compute_significance(features, features, shares, count)
    strongest = np.max(scores, axis=1, where=sources[:, None] != sources, initial=0)
    tests = len(owners) * np.bincount(owners)[owners]
    return np.bincount(owners, is_significant(strongest, tests), len(variables)) > 0


def select_features(informative: np.ndarray, observations: float) -> np.ndarray:
    """Return the `informative` mask, or all true if there are too few variables or rows."""
    return informative | (
        not informative.any() or len(informative) <= 3 or observations < _MIN_OBSERVATIONS
    )


def build_test_features(
    variable: Variable, shares: np.ndarray, limit: int = _MAX_FEATURES
) -> np.ndarray:
    """Return standardised (features, rows) for dependence tests, with 0 for missing values.

    A number gives itself and Legendre polynomials of its ranks, as in Neyman's smooth test. A cycle
    gives its first harmonics, and any other category its most frequent levels.
    """
    known = ~np.isnan(variable.values)
    if variable.levels is None:
        values, mass = variable.values[known], shares[known]
        ranks = 2 * compute_mid_ranks(values) / (len(values) + 1) - 1
        basis = np.polynomial.legendre.legvander(ranks, min(limit - 1, 4)).T
        basis[0], indices = values, np.cumsum(known) - 1
    else:  # computed per level, not per row
        indices = np.nan_to_num(variable.values).astype(int)
        mass = np.bincount(indices, shares * known)
        if variable.angles is not None:
            phases = np.outer(np.arange(1, max(limit // 4, 1) + 1), variable.angles[: len(mass)])
            basis = np.vstack([np.cos(phases), np.sin(phases)]).round(9)
        else:
            count = np.count_nonzero(mass)
            commonest = np.argsort(-mass, kind="stable")[: min(count - (count == 2), limit)]
            basis = commonest[:, None] == np.arange(len(mass))
    basis = basis - (basis @ mass / (mass.sum() or 1))[:, None]
    basis /= np.sqrt(basis**2 @ mass + 1e-12)[:, None]
    with_unknown = np.pad(basis.astype(np.float32), ((0, 0), (0, 1)))
    return with_unknown.take(np.where(known, indices, -1), axis=1)


def compute_significance(
    first: np.ndarray, second: np.ndarray, shares: np.ndarray, count: float
) -> np.ndarray:
    """Return a negative log p-value bound for the correlation of each pair of features.

    This is Bernstein's bound, which unlike a normal approximation also holds for rare levels.
    """
    weighted = first * np.sqrt(shares, dtype=np.float32)  # A @ A.T takes half the time
    other = weighted if second is first else second * np.sqrt(shares, dtype=np.float32)
    correlations = np.abs(weighted @ other.T)
    peaks = np.outer(
        peak := _compute_max_abs(first), peak if second is first else _compute_max_abs(second)
    )
    return count / 2 * correlations**2 / np.maximum(1 + (peaks / 3 - 1) * correlations, 1)


def _compute_max_abs(features: np.ndarray) -> np.ndarray:
    return np.maximum(features.max(axis=1, initial=0), -features.min(axis=1, initial=0))


def is_significant(scores: np.ndarray, tests: np.ndarray | int) -> np.ndarray:
    return scores > np.log(np.maximum(tests, 1)) + _MARGIN


def _has_modes(variable: Variable) -> bool:
    values = variable.values[~np.isnan(variable.values)]
    if variable.angles is None:
        return variable.levels is None and is_multimodal(values)
    counts = np.bincount(values.astype(int), minlength=len(variable.angles))
    return is_multimodal((values - counts.argmin()) % len(counts))  # unroll at the antimode
