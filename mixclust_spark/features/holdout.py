"""The rows whose target a fit does not read. Executors import this module."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.sample import hash_rows

_ROUNDED_BITS = 20  # of a float64, since the last bits of a derived cell can vary


class Holdout(NamedTuple):
    """Selects rows by their inputs alone, so independently of the target and of row order."""

    rate: float
    other_codes: np.ndarray  # of the plan's categories, without the indicators

    def compute_keys(self, raw: np.ndarray, rows: EncodedRows) -> np.ndarray:
        """A uint64 for each row. Backends differ in the raw cell of an unlisted value."""
        is_unlisted = rows.codes[:, : len(self.other_codes)] >= self.other_codes
        is_ignored = np.hstack([rows.missing, is_unlisted])
        cells = raw[:, : is_ignored.shape[1]]
        cells = np.where(is_ignored | ~np.isfinite(cells), np.inf, cells + 0.0)
        return hash_rows(cells.view(np.int64).T >> _ROUNDED_BITS, len(cells))

    def select_rows(self, raw: np.ndarray, rows: EncodedRows) -> np.ndarray:
        return self.compute_keys(raw, rows) < np.uint64(self.rate * 2**64)
