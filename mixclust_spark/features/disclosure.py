"""Statistical disclosure control: no stored statistic may stand for a single row."""

import numpy as np

MIN_GROUP_ROWS = 5
MIN_PROTECTED_TABLE_ROWS = 100  # a smaller table has too few rows to pool
MIN_DISTINCT_VALUES = 20  # with fewer distinct values, uniqueness may be chance

_TOP_CODE_MARGIN = 0.25  # of the range between the two MIN_GROUP_ROWS-th most extreme rows


def clip_extreme_values(numbers: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """Clip the values that lie far beyond all but `MIN_GROUP_ROWS - 1` rows. NaN is kept.

    One such value dominates the mean and variance of its group, and can be computed from them.
    `numbers` is (entries, columns), and `row_counts` holds the table rows of each entry.
    """
    if len(numbers) <= 1:
        return numbers
    low, high = (sign * _find_protected_maxima(sign * numbers, row_counts) for sign in (-1, 1))
    margin = _TOP_CODE_MARGIN * (high - low)
    is_bounded = margin >= 0
    margin[~is_bounded] = 0
    low, high = np.where(is_bounded, [low - margin, high + margin], [[-np.inf], [np.inf]])
    return numbers.clip(low, high).astype(numbers.dtype)


def cap_dominant_weights(
    weights: np.ndarray, groups: np.ndarray, row_counts: np.ndarray
) -> np.ndarray:
    """Cap each entry of under `MIN_GROUP_ROWS` rows at the weight of the rest of its group.

    Otherwise the group's weighted mean would be that entry's value. Group totals are preserved.
    """
    totals = np.bincount(groups, weights)[groups]
    remainders = totals - weights
    is_dominant = (row_counts < MIN_GROUP_ROWS) & (weights > remainders) & (remainders > 0)
    capped = np.where(is_dominant, remainders, weights)
    return capped * (totals / np.bincount(groups, capped)[groups])


def _find_protected_maxima(numbers: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """For each column, the highest value that `MIN_GROUP_ROWS` rows reach, or else -inf."""
    negated = np.ascontiguousarray(np.where(np.isnan(numbers), np.inf, -numbers).T)
    count = min(MIN_GROUP_ROWS, len(numbers))
    indices = np.argpartition(negated, count - 1, axis=1)[:, :count]
    highest = -np.take_along_axis(negated, indices, axis=1)
    reaching_rows = (
        (highest[:, None, :] >= highest[:, :, None]) * row_counts[indices][:, None]
    ).sum(axis=2)
    return np.where(reaching_rows >= MIN_GROUP_ROWS, highest, -np.inf).max(axis=1)
