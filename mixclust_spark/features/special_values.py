"""Values of a number that are not measurements: codes for "unknown", and point masses."""

import re

import numpy as np

from mixclust_spark.features.scaling import find_far_outliers

_MAX_POINT_MASSES = 3
_MIN_DISTINCT_VALUES = 10
_MIN_FREQUENCY = 0.02
_MIN_PROMINENCE = 5  # the ratio to the counts of neighboring values
_NINES = re.compile(r"-?9+[789]")


def find_unknown_codes(values: np.ndarray) -> np.ndarray:
    """Return a mask of the sorted distinct `values` that are like 999 and far from the rest."""
    is_nines = np.zeros(len(values), bool)
    for end in (*range(len(values))[:_MAX_POINT_MASSES], *range(len(values))[-_MAX_POINT_MASSES:]):
        is_nines[end] = values[end].is_integer() and bool(_NINES.fullmatch(f"{values[end]:.0f}"))
    others = values[~is_nines]
    if len(others) < _MAX_POINT_MASSES:
        return np.zeros(len(values), bool)
    return is_nines & (np.maximum(values - others[-1], others[0] - values) > np.ptp(others))


def find_point_masses(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a mask of the frequent `values` that are not part of the others' distribution.

    Such a value is much more frequent than its neighbors, a far outlier, or the only negative one.
    """
    if len(values) <= _MAX_POINT_MASSES + 1:
        return np.zeros(len(values), bool)
    neighbor_counts = np.pad(counts, 2)
    neighbor_counts = np.max(
        [neighbor_counts[:-4], neighbor_counts[1:-3], neighbor_counts[3:-1], neighbor_counts[4:]],
        axis=0,
    )
    lone_negative = (values < 0) & (values[1] == 0) & (len(values) >= _MIN_DISTINCT_VALUES)
    is_isolated = find_far_outliers(values, np.ones(len(values))) | lone_negative
    is_point_mass = (counts > _MIN_PROMINENCE * (neighbor_counts * ~is_isolated + 2)) & (
        counts > _MIN_FREQUENCY * counts.sum()
    )
    is_point_mass[np.argsort(-counts * is_point_mass, kind="stable")[_MAX_POINT_MASSES:]] = False
    return is_point_mass
