"""Which slot of `EncodedRows` holds what. Executors import this module.

The encoded columns are the numbers, then the categories, then the indicators. The last two are the
columns of `EncodedRows.codes`, and each has a code for every level, then "other", then "missing".
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np


def compute_offsets(level_counts: Iterable[int]) -> np.ndarray:
    """Return the first code of each category, followed by the total number of codes."""
    return np.cumsum([0, *(count + 2 for count in level_counts)], dtype=np.int64)


def get_other_codes(offsets: np.ndarray) -> np.ndarray:
    return offsets[1:] - 2


def get_missing_codes(offsets: np.ndarray) -> np.ndarray:
    return offsets[1:] - 1


class FeatureLayout(NamedTuple):
    """A column is an index among all encoded columns, and a category one among those of `codes`."""

    likelihood_weights: np.ndarray  # by column. 0: excluded; NaN: automatic; else set by the user
    sources: np.ndarray  # by column: the same for a number and its indicator
    indicator_indices: np.ndarray  # (numbers,) the category that tells when each is ordinary, or -1
    offsets: np.ndarray  # see `compute_offsets`
    redundant_levels: tuple[int, ...] = ()  # codes that duplicate another column's level
    angles: Mapping[int, np.ndarray] = {}  # of the levels of each column that is a cycle
    tags: frozenset[int] = frozenset()  # the columns that each say whether a set has one tag
    proxy_columns: tuple[tuple[int, int], ...] = ()  # (number, column that is redundant with it)
    covariates: tuple[int, ...] = ()  # the columns to adjust for
    has_principal_components: bool = False  # whether some numbers are those of a block

    @classmethod
    def create_default(cls, numbers: int, offsets: np.ndarray) -> "FeatureLayout":
        count = numbers + len(offsets) - 1
        return cls(np.full(count, np.nan), np.arange(count), np.full(numbers, -1), offsets)

    @property
    def number_count(self) -> int:
        return len(self.indicator_indices)

    @property
    def category_count(self) -> int:
        """Including the indicators."""
        return len(self.offsets) - 1

    @property
    def code_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def other_codes(self) -> np.ndarray:
        """By category. For a number's indicator, this code marks an ordinary value."""
        return get_other_codes(self.offsets)

    @property
    def missing_codes(self) -> np.ndarray:
        return get_missing_codes(self.offsets)

    def get_codes(self, category: int) -> np.ndarray:
        return np.arange(self.offsets[category], self.offsets[category + 1])

    def get_category(self, code: int) -> int:
        return int(np.searchsorted(self.offsets, code, "right")) - 1

    def get_level_indices(self, codes: np.ndarray) -> np.ndarray:
        """Return the (rows, categories) `codes`, counted from 0 in each category."""
        return codes - self.offsets[:-1]
