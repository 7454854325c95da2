"""Greedy search for a short conjunction of predicates that selects one cluster's rows."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mixclust_spark.features.columns.base import NumericColumn
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.report.aggregators import Predicate, match_rule

_QUANTILE_COUNT = 40
_MAX_KEYS = 8  # per predicate
_BETA = 0.8  # of the F score: a false positive costs slightly more than a false negative
# One per predicate. The first ones favour recall, since later ones can only remove rows.
_INITIAL_BETAS = (3.0, 1.5, 1.0, _BETA)
_PREDICATE_PENALTY = 0.01  # on the F score
_KEY_PENALTY = 0.002  # accepting missing cells costs as much as two keys
_EMPTY = np.empty(0)


class Binning(NamedTuple):
    """A column's bins: between `thresholds`, or else one for unlisted values and one per key."""

    thresholds: np.ndarray = _EMPTY
    keys: np.ndarray = _EMPTY  # ascending

    @classmethod
    def from_numbers(
        cls, column: NumericColumn, cells: np.ndarray, weights: np.ndarray, clusters: np.ndarray
    ) -> "Binning":
        """Each threshold is the roundest number near a quantile, or in a gap between clusters."""
        if not (observed := np.isfinite(cells)).any():
            return cls()
        probabilities = (np.arange(1, _QUANTILE_COUNT)[:, None] + [-0.3, 0.3]) / _QUANTILE_COUNT
        distinct = np.unique(cells[observed])
        bounds = compute_quantiles(cells[observed], weights[observed], probabilities)
        intervals = {(low, high) for low, high in bounds.tolist() if low < high}
        point_masses = bounds[bounds[:, 0] == bounds[:, 1], 0]
        for index in np.searchsorted(distinct, point_masses).tolist():
            intervals |= set(pairwise(distinct[max(index - 1, 0) : index + 2].tolist()))
        intervals |= _find_cluster_gaps(cells[observed], clusters[observed])
        return cls(np.unique([column.choose_threshold(*interval) for interval in intervals]))

    def assign_bins(self, cells: np.ndarray, missing_bin: int) -> np.ndarray:
        if len(self.keys):
            bins = np.where(np.isin(cells, self.keys), np.searchsorted(self.keys, cells) + 1, 0)
        else:
            bins = np.searchsorted(self.thresholds, cells, "right")
        return np.where(np.isfinite(cells), bins, missing_bin)


def _find_cluster_gaps(values: np.ndarray, clusters: np.ndarray) -> set[tuple[float, float]]:
    """Return the intervals that have each cluster wholly on one side."""
    lows, highs = np.full(clusters.max() + 1, np.inf), np.full(clusters.max() + 1, -np.inf)
    np.minimum.at(lows, clusters, values)
    np.maximum.at(highs, clusters, values)
    order = np.argsort(lows)
    gaps = zip(np.maximum.accumulate(highs[order]).tolist(), lows[order][1:].tolist(), strict=False)
    return {(start, end) for start, end in gaps if start < end < np.inf}


class RuleSearch:
    """Adds one predicate at a time, and then re-optimizes each given the others."""

    def __init__(self, binnings: Sequence[Binning], raw: np.ndarray, weights: np.ndarray) -> None:
        self.binnings, self.raw, self.weights = binnings, np.asfortranarray(raw), weights
        self.bin_counts = np.array([len(b.thresholds) + len(b.keys) + 1 for b in binnings])
        self.is_categorical = np.array([len(binning.keys) > 0 for binning in binnings])
        self.stride = int(self.bin_counts.max()) + 1  # the last bin is for missing cells
        bins = [
            binning.assign_bins(raw[:, index], self.stride - 1) + index * self.stride
            for index, binning in enumerate(binnings)
        ]
        starts = np.arange(len(raw) + 1) * len(binnings)
        self.one_hot = sparse.csr_array(
            (np.ones(raw.size), np.array(bins).T.ravel(), starts),
            (len(raw), len(binnings) * self.stride),
        )

    def find_rule(self, is_member: np.ndarray) -> list[Predicate]:
        slots: list[list[Predicate]] = [[] for _ in _INITIAL_BETAS]  # of at most one predicate
        for iteration, beta in enumerate([*_INITIAL_BETAS, *[_BETA] * (2 * len(slots) - 1)]):
            slots[index := iteration % len(slots)] = []
            slots[index] = self._find_best_predicate(list(chain(*slots)), is_member, beta)
        rule = list(chain(*slots))
        columns = [predicate.cell_index for predicate in rule]
        return sorted(rule, key=lambda p: (columns.index(p.cell_index), not p.negated))

    def _find_best_predicate(
        self, others: list[Predicate], is_member: np.ndarray, beta: float
    ) -> list[Predicate]:
        """Return the predicate that improves `others` most, if its gain exceeds the penalty."""
        rows = np.flatnonzero(match_rule(others, self.raw))
        weights = self.weights[rows] * np.array([is_member[rows], np.ones(len(rows))])
        # (2, columns, bins): the weight of the cluster's rows, and of all rows
        counts = (weights @ self.one_hot[rows]).reshape(2, len(self.binnings), self.stride)
        observed, missing = counts[..., :-1], counts[..., -1:]

        def compute_f_score(matched: np.ndarray) -> np.ndarray:
            return (1 + beta**2) * matched[0] / (beta**2 * (self.weights @ is_member) + matched[1])

        best_score, best = compute_f_score(weights.sum(axis=1)) + _PREDICATE_PENALTY, []
        lengths, is_categorical = np.arange(self.stride - 1), self.is_categorical[:, None]
        invalid = (lengths >= self.bin_counts[:, None]) | (is_categorical & (lengths > _MAX_KEYS))
        penalties = np.where(invalid, np.inf, _KEY_PENALTY * is_categorical * lengths)
        penalties[[p.cell_index for p in others if self.is_categorical[p.cell_index]]] = np.inf
        for negated in (False, True):
            order = self._order_bins(observed, negated)
            ordered = np.take_along_axis(observed, order[None], axis=2)
            prefixes = ordered.cumsum(axis=2) - ordered  # the sums of the first 0, 1, ... bins
            matched = observed.sum(axis=2, keepdims=True) - prefixes if negated else prefixes
            for accepts_missing in (False, True):
                scores = compute_f_score(matched + accepts_missing * missing) - penalties
                scores = (scores - _KEY_PENALTY * (2 * accepts_missing + negated / 4)).round(9)
                column, length = map(int, np.unravel_index(scores.argmax(), scores.shape))
                if scores[column, length] > best_score:
                    best_score, binning = scores[column, length], self.binnings[column]
                    if length > 0 and not self.is_categorical[column]:
                        threshold, keys = float(binning.thresholds[length - 1]), _EMPTY
                    else:
                        threshold, keys = np.nan, binning.keys[order[column, :length] - 1]
                    best = [Predicate(column, threshold, keys, negated, accepts_missing)]
        return best

    def _order_bins(self, counts: np.ndarray, negated: bool) -> np.ndarray:
        """Return (columns, bins) indices: ascending for numbers, and by precision for keys."""
        with np.errstate(invalid="ignore"):
            precisions = (counts[0] / counts[1]).round(9)
        ranks = np.nan_to_num(precisions if negated else -precisions, nan=2.0)
        bins = np.arange(counts.shape[2])
        ranks[(bins == 0) | (bins >= self.bin_counts[:, None])] = 3.0  # bins without a key
        return np.argsort(ranks * self.is_categorical[:, None], axis=1, kind="stable")
