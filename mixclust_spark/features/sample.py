"""The sample that a fit is planned on, and its canonical order."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.limits import MAX_TEXT_LENGTH


class Sample(NamedTuple):
    """Distinct rows in Arrow form: integers as they were, times as float64 seconds.

    A text beyond the length limit is cut one character past it.
    """

    values: dict[str, pa.Array]  # by field name
    copies: np.ndarray  # how often each row occurs
    weights: np.ndarray  # the summed weight of those copies
    table_rows: int
    is_complete: bool  # it holds every distinct row of the table
    lengths: dict[str, tuple[int, int]]  # of each array field's shortest and longest in the table
    weights_are_counts: bool = False

    @property
    def support(self) -> np.ndarray:
        """What each row counts towards `MIN_GROUP_ROWS`. In a small table, one row reaches it."""
        if self.table_rows < MIN_PROTECTED_TABLE_ROWS:
            return MIN_GROUP_ROWS * self.copies
        return np.maximum(self.copies, self.weights) if self.weights_are_counts else self.copies


class RankedValues(NamedTuple):
    """A column of the sample as its distinct values, ascending, and each row's rank among them."""

    distinct: np.ndarray  # float64, or str objects
    ranks: np.ndarray  # len(distinct) where missing

    @classmethod
    def from_floats(cls, floats: np.ndarray) -> "RankedValues":
        distinct, ranks = np.unique(floats, return_inverse=True)  # NaN sorts last, as one value
        return cls(distinct[~np.isnan(distinct)], ranks)

    @classmethod
    def from_texts(cls, values: pa.Array) -> "RankedValues":
        texts = values.cast(pa.large_string())
        distinct = pc.unique(texts).drop_null().sort()
        ranks = pc.index_in(texts, distinct).fill_null(len(distinct)).to_numpy().astype(np.int64)
        return cls(distinct.to_numpy(zero_copy_only=False), ranks)

    @property
    def varies(self) -> bool:
        return bool(self.ranks.any())

    def sum_weights(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The weight of each distinct value's rows."""
        return np.bincount(self.ranks, weights, len(self.distinct) + 1)[:-1]


def compute_mid_ranks(values: np.ndarray) -> np.ndarray:
    """Return average ranks from 1, and NaN for NaN. scipy's rankdata is several times slower."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (np.cumsum(counts) - (counts - 1) / 2)[inverse])


def hash_rows(columns: Iterable[np.ndarray], rows: int, seed: int = 0) -> np.ndarray:
    """A uint64 hash of each row of the integer `columns`, after splitmix64."""
    state = np.full(rows, seed % 2**64, np.uint64)
    for column in columns:
        state += column.astype(np.uint64, copy=False) + np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(30)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(27)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def find_truncated_texts(texts: np.ndarray) -> np.ndarray:
    """A mask of the `texts` that the sample has truncated."""
    return np.array([len(text) > MAX_TEXT_LENGTH for text in texts], bool)
