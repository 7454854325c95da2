"""Rows that repeat one entity's attributes, as a customer's orders do, are one observation."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mixclust_spark.features.variables import Variable

_MAX_TIE_RATE = 0.1  # of two rows being equal, for a number to identify anything
_MIN_AGREEMENT = 0.8  # of an attribute, among the rows of an entity
_MAX_CANDIDATES = 6


def count_entities(variables: Sequence[Variable]) -> int | None:
    """The number of entities that the rows repeat, or None if they repeat none.

    Rows that are equal in two fine numbers are one entity if they are then equal in a third too,
    and if none of the three follows from one other alone.
    """
    codes = [np.unique(v.values, return_inverse=True)[1] for v in variables if v.levels is None]
    tie_rates = [_compute_tie_rate(column) for column in codes]
    fine = [codes[i] for i in np.argsort(tie_rates, kind="stable") if tie_rates[i] < _MAX_TIE_RATE]
    fine = [column for column in fine if 2 * (column.max() + 1) <= len(column)][:_MAX_CANDIDATES]
    for first, second in combinations(range(len(fine)), 2):
        entities = _combine_codes(fine[first], fine[second])
        if 2 * (entities.max() + 1) > len(entities):
            continue
        for third in (column for i, column in enumerate(fine) if i not in (first, second)):
            refined = _combine_codes(entities, third)
            is_attribute = _compute_tie_rate(refined) > _MIN_AGREEMENT * _compute_tie_rate(entities)
            if is_attribute:
                return int(refined.max()) + 1
    return None


def _combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _compute_tie_rate(codes: np.ndarray) -> float:
    """The probability that two different rows have the same code."""
    counts = np.bincount(codes).astype(np.float64)
    return float(counts @ (counts - 1) / max(len(codes) * (len(codes) - 1), 1))
