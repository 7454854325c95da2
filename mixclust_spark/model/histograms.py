"""The marginal distribution of each encoded number, against which drift is measured.

Executors import this module.
"""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.variables import round_to_observed

_EDGE_QUANTILES = np.arange(1, 20) / 20
_BIN_COUNT = 2 * len(_EDGE_QUANTILES) + 2
_ROWS_PER_EDGE = 5  # an edge is the mean of this many rows, so it reveals none of them
_MAX_SORTED_ROWS = 4000


class Histograms(NamedTuple):
    """The bins are: below and equal to each edge, above the last edge, and missing."""

    edges: np.ndarray  # (numbers, edges) float32, ascending
    shares: np.ndarray  # (numbers, bins)

    @classmethod
    def from_rows(cls, rows: EncodedRows) -> "Histograms":
        columns = zip(rows.numbers.T, rows.missing.T, strict=True)
        edges = np.array([_compute_edges(values[~missing]) for values, missing in columns])
        edges = edges.astype(np.float32).reshape(-1, len(_EDGE_QUANTILES))
        return cls(edges, count_bins(edges, rows) / rows.weights.sum())

    @classmethod
    def from_synthetic_rows(
        cls, synthetic: EncodedRows, observed: EncodedRows, missing: np.ndarray
    ) -> "Histograms":
        """Estimate them for a model of format 1 or 2, which stored none.

        Rows drawn from summaries are continuous, so they are rounded as `observed` is. `missing`
        has each number's share of missing values.
        """
        numbers = synthetic.numbers.copy()
        for index, values in enumerate(observed.numbers.T):
            if len(known := values[~observed.missing[:, index]]):
                numbers[:, index] = round_to_observed(numbers[:, index], known)
        edges, shares = cls.from_rows(synthetic._replace(numbers=numbers))
        shares *= ((1 - missing) / np.maximum(1 - shares[:, -1], 1e-12))[:, None]
        shares[:, -1] = missing
        return cls(edges, shares)

    def add_rows(self, rows: EncodedRows, share: float) -> "Histograms":
        """Return the histograms of a table of which `rows` are the given `share`."""
        added = count_bins(self.edges, rows) / rows.weights.sum()
        return self._replace(shares=self.shares + share * (added - self.shares))

    def compute_shifts(self, counts: np.ndarray) -> np.ndarray:
        """(numbers,) the largest change in the share of any interval, missing values included.

        This is Kuiper's statistic. `counts` is a result of `count_bins`.
        """
        changes = counts / counts.sum(axis=1, keepdims=True) - self.shares
        shifts = []
        for signed in (changes, -changes):
            cumulative = np.pad(signed[:, :-1].cumsum(axis=1), ((0, 0), (1, 0)))
            gains = cumulative - np.minimum.accumulate(cumulative, axis=1)
            shifts.append(gains.max(axis=1) + signed[:, -1].clip(min=0))
        return np.max(shifts, axis=0).clip(0, 1)

    def compute_edge_quantiles(self, index: int) -> np.ndarray:
        """The mid-rank of each edge of number `index` among its known values, from 0 to 1."""
        edges, shares = self.edges[index], self.shares[index, :-1]
        return (shares.cumsum() - shares / 2)[_find_bins(edges, edges)] / (shares.sum() or 1)


def count_bins(edges: np.ndarray, rows: EncodedRows) -> np.ndarray:
    """(numbers, bins) the weight of the rows in each bin."""
    counts = np.empty((len(edges), _BIN_COUNT))
    for index, values in enumerate(rows.numbers.T):
        bins = np.where(rows.missing[:, index], _BIN_COUNT - 1, _find_bins(edges[index], values))
        counts[index] = np.bincount(bins, rows.weights, _BIN_COUNT)
    return counts


def _find_bins(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    thresholds = np.sort(np.append(edges, np.nextafter(edges, np.float32(np.inf))))
    return np.searchsorted(thresholds, values, "right")


def _compute_edges(values: np.ndarray) -> np.ndarray:
    """The means of disjoint blocks of the sorted `values`, without the two outer blocks."""
    values = np.sort(values[:: len(values) // _MAX_SORTED_ROWS + 1]).astype(np.float64)
    if not (block_count := len(values) // _ROWS_PER_EDGE):
        return np.zeros(len(_EDGE_QUANTILES))
    means = values[: block_count * _ROWS_PER_EDGE].reshape(block_count, -1).mean(axis=1)
    margin = int(block_count > 2)
    return means[(_EDGE_QUANTILES * block_count).astype(int).clip(margin, block_count - 1 - margin)]
