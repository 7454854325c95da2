"""Distances between a column's levels, from the conditional distributions of other columns."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.scaling import compute_quantiles

BINS = 5
_PRIOR_ROWS = 1.0  # pseudo-count that shrinks a rare level towards the marginal distribution
_MIN_DISTANCE = 0.01  # keeps levels distinct even if no other column separates them
_MAX_CONTEXT_COLUMNS = 64


class Cooccurrence:
    """Columns are indexed as in `EncodedRows`: numbers, then categories."""

    def __init__(self, rows: EncodedRows, offsets: np.ndarray) -> None:
        bins = [_bin_values(values, rows.weights) for values in rows.numbers.T]
        self._values = [*bins, *(rows.codes - offsets[:-1]).T]
        self._levels = np.array([BINS + 1] * len(bins) + np.diff(offsets).tolist())
        self._weights = rows.weights / rows.weights.mean()
        count = len(self._values)
        self._context = (
            np.linspace(0, count - 1, min(count, _MAX_CONTEXT_COLUMNS)).round().astype(int)
        )
        self._features = sparse.hstack([self._to_one_hot(q) for q in self._context], "csr")
        self._feature_columns = np.repeat(self._context, self._levels[self._context])
        self._marginal = self._weights @ self._features / rows.row_count

    def compute_level_distances(self, column: int) -> np.ndarray:
        """(levels, levels): the total variation of P(.|a) from P(.|b), averaged over columns."""
        others = np.count_nonzero(self._context != column)
        if others == 0:
            return 1 - np.eye(self._levels[column])
        weighted = self._to_one_hot(column).T.multiply(self._weights).tocsr()
        counts = (weighted @ self._features).toarray() + _PRIOR_ROWS * self._marginal
        conditional = counts / (np.asarray(weighted.sum(axis=1)) + _PRIOR_ROWS)
        variation = pdist(conditional[:, self._feature_columns != column], "cityblock") / 2
        return squareform(np.maximum(variation / others, _MIN_DISTANCE))

    def compute_column_weight(self, column: int) -> float:
        """Return the weight of a numeric column: the mean distance between its bins."""
        used = np.setdiff1d(self._values[column], [BINS])
        if len(used) < 2:
            return _MIN_DISTANCE
        return float(squareform(self.compute_level_distances(column)[np.ix_(used, used)]).mean())

    def _to_one_hot(self, column: int) -> sparse.csr_matrix:
        return sparse.identity(self._levels[column], format="csr")[self._values[column]]


def _bin_values(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted quantile bins. The bin `BINS` holds missing values."""
    known = np.flatnonzero(~np.isnan(values))
    bins = np.full(len(values), BINS)
    if len(known):
        edges = compute_quantiles(values[known], weights[known], np.arange(1, BINS) / BINS)
        # A point mass at the maximum must not share a bin with lower values.
        top = values[known].max()
        bins[known] = np.where(
            values[known] == top, BINS - 1, np.searchsorted(edges, values[known])
        )
    return bins
