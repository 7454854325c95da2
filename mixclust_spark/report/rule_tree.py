"""A decision tree that predicts the clusters. Its leaves are mutually exclusive rules."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.report.aggregators import Conjunction, Predicate
from mixclust_spark.report.rule_search import Binning

_MAX_COLUMNS = 40
_MAX_KEYS = 8  # per split
_ORDERING_CLUSTERS = 3  # a category's keys are ordered by their precision for each of these
_EXTRA_DEPTH = 4  # beyond that of a balanced tree with one leaf per cluster
# A split must add this much agreement, divided by the number of clusters, or else this proportion
# of the cluster that it recovers, so that a small cluster gets a rule too.
_SPLIT_PENALTY, _CLUSTER_PENALTY = 0.01, 0.03


class _Leaf(NamedTuple):
    cluster: int
    path: list[Predicate]


class RuleTree:
    """Grown by Gini impurity, and pruned by cost-complexity."""

    def __init__(
        self,
        binnings: Sequence[Binning],
        raw: np.ndarray,
        weights: np.ndarray,
        row_counts: np.ndarray,
        clusters: np.ndarray,
    ) -> None:
        self.binnings, self.raw, self.row_counts, self.clusters = (
            binnings,
            raw,
            row_counts,
            clusters,
        )
        totals = np.bincount(clusters, weights) / weights.sum()
        cluster_count = int(np.count_nonzero(totals))
        self.weights = weights / weights.sum()
        self.penalties = np.minimum(
            _SPLIT_PENALTY / max(cluster_count, 4), _CLUSTER_PENALTY * totals
        )
        self.max_depth = math.ceil(math.log2(cluster_count)) + _EXTRA_DEPTH
        self.min_rows = MIN_GROUP_ROWS if row_counts.sum() >= MIN_PROTECTED_TABLE_ROWS else 1e-9
        # The last bin is for missing cells.
        self.bin_counts = [len(b.thresholds) + len(b.keys) + 2 for b in binnings]
        self.bins = [
            binning.assign_bins(cells, count - 1)
            for binning, cells, count in zip(binnings, raw.T, self.bin_counts, strict=True)
        ]

    def find_rules(self, cluster_count: int) -> list[list[Conjunction]]:
        """Return the conjunctions of each cluster index. Any row matches exactly one."""
        rows, columns = np.arange(len(self.raw)), list(range(len(self.binnings)))
        if len(columns) > _MAX_COLUMNS:
            columns.sort(key=lambda column: -self._find_split(rows, [column])[0])
        _, leaves = self._grow_subtree(rows, columns[:_MAX_COLUMNS], [])
        rules: list[list[Conjunction]] = [[] for _ in range(cluster_count)]
        for leaf in leaves:
            rules[leaf.cluster].append(_simplify_path(leaf.path))
        return rules

    def _grow_subtree(
        self, rows: np.ndarray, columns: list[int], path: list[Predicate]
    ) -> tuple[float, list[_Leaf]]:
        """Return the error plus the split penalties of the pruned subtree, and its leaves."""
        totals = np.bincount(self.clusters[rows], self.weights[rows]).round(12)
        error = float(totals.sum() - totals.max())
        majority, *others = np.argsort(-totals, kind="stable").tolist()
        penalty = float(self.penalties[others[0]]) if others else np.inf
        as_leaf = error, [_Leaf(majority, path)]
        if error <= penalty or len(path) >= self.max_depth:
            return as_leaf
        _, predicate = self._find_split(rows, columns)
        if predicate is None:
            return as_leaf
        matches = predicate.match_rows(self.raw[rows])
        left_cost, left = self._grow_subtree(rows[matches], columns, [*path, predicate])
        right_cost, right = self._grow_subtree(rows[~matches], columns, [*path, predicate.negate()])
        if round(left_cost + right_cost + penalty - error, 9) >= 0:
            return as_leaf
        return left_cost + right_cost + penalty, left + right

    def _find_split(self, rows: np.ndarray, columns: list[int]) -> tuple[float, Predicate | None]:
        """Return the highest purity of any split of `rows`, and the predicate of its left side."""
        present, clusters = np.unique(self.clusters[rows], return_inverse=True)
        weights, row_counts = self.weights[rows], self.row_counts[rows]
        best_purity, best = 0.0, None
        for column in columns:
            bins, bin_count = self.bins[column][rows], self.bin_counts[column]
            # (bins, clusters + 1): the weight of each cluster, and then the row count
            table = np.column_stack(
                [
                    np.bincount(
                        bins * len(present) + clusters, weights, bin_count * len(present)
                    ).reshape(bin_count, -1),
                    np.bincount(bins, row_counts, bin_count),
                ]
            )
            binning = self.binnings[column]
            for order in _order_bins(binning, table[:, :-1]):
                prefixes = np.vstack([0 * table[0], table[order].cumsum(axis=0)])
                # Missing cells go right on a tie, so that a listed key never implies null.
                for accepts_missing in (False, True):
                    left = prefixes + accepts_missing * table[-1]
                    purities = self._compute_purities(left, table.sum(axis=0) - left)
                    # Among equal thresholds the middle one is farthest from both sides' rows.
                    ties = np.flatnonzero(purities == purities.max())
                    length = int(ties[0 if len(binning.keys) or not ties[0] else len(ties) // 2])
                    if purities[length] > best_purity:
                        best_purity = float(purities[length])
                        best = _build_predicate(column, binning, order[:length], accepts_missing)
        return best_purity, best

    def _compute_purities(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        purities = sum(
            (side[:, :-1] ** 2).sum(axis=1) / np.maximum(side[:, :-1].sum(axis=1), 1e-15)
            for side in (left, right)
        )
        is_large_enough = np.minimum(left[:, -1], right[:, -1]) >= self.min_rows
        return np.where(is_large_enough, np.round(purities, 10), 0.0)


def _order_bins(binning: Binning, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sequences of bins whose prefixes are the candidates for the left side."""
    if not len(binning.keys):
        yield np.arange(len(binning.thresholds))
        return
    bins = np.flatnonzero(weights[1:-1].any(axis=1)) + 1
    precisions = (weights[bins] / weights[bins].sum(axis=1, keepdims=True)).round(9)
    orders = [
        bins[np.argsort(sign * precisions[:, cluster], kind="stable")[:_MAX_KEYS]]
        for cluster in np.argsort(-weights.sum(axis=0).round(12), kind="stable")[
            :_ORDERING_CLUSTERS
        ]
        for sign in (-1, 1)
    ]
    yield from (order[:1] for order in orders)  # first, so that one key wins a tie
    yield from orders if len(bins) > 2 else ()


def _build_predicate(
    column: int, binning: Binning, bins: np.ndarray, accepts_missing: bool
) -> Predicate:
    if len(bins) and not len(binning.keys):
        threshold = float(binning.thresholds[bins[-1]])
        return Predicate(column, threshold, binning.keys, False, accepts_missing)
    return Predicate(column, np.nan, np.sort(binning.keys[bins - 1]), False, accepts_missing)


def _simplify_path(path: list[Predicate]) -> list[Predicate]:
    """Return an equivalent conjunction with at most two bounds or one key list per column."""
    columns = [predicate.cell_index for predicate in path]
    simplified = []
    for _, group in groupby(
        sorted(path, key=lambda p: columns.index(p.cell_index)), lambda p: p.cell_index
    ):
        predicates = list(group)
        bounds = sorted(
            (p for p in predicates if not np.isnan(p.threshold)), key=lambda p: p.threshold
        )
        kept = [p for p in bounds if p.negated][-1:] + [p for p in bounds if not p.negated][:1]
        if lists := [p for p in predicates if np.isnan(p.threshold)]:
            merged = reduce(_intersect_key_lists, lists)
            kept = kept if kept and merged.negated else [merged]
        accepts_missing = all(predicate.accepts_missing for predicate in predicates)
        simplified += [p._replace(accepts_missing=accepts_missing) for p in kept]
    return simplified


def _intersect_key_lists(first: Predicate, second: Predicate) -> Predicate:
    if first.negated and second.negated:
        return first._replace(keys=np.union1d(first.keys, second.keys))
    listed, other = (second, first) if first.negated else (first, second)
    return listed._replace(keys=listed.keys[np.isin(listed.keys, other.keys) != other.negated])
