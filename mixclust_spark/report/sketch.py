"""A mergeable quantile sketch of each cluster's values. It is built on the executors.

A bin holds the values whose floats agree in all but the lowest `shift` bits, and `shift` is the
smallest that keeps the bin count within a limit. So the sketch is exact for few distinct values,
and does not depend on the order or partitioning of the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixclust_spark.workflows.aggregators import AggregatorState, LabelledBatch

_GROUPS_PER_CLUSTER = 16  # one for each point mass, and one for all other values
_MIN_BINS_PER_CLUSTER = 64
_TIE_TOLERANCE = 1e-9


class Distribution(NamedTuple):
    """Bins of values. All fields are (bins,)."""

    clusters: np.ndarray  # indices
    lows: np.ndarray
    highs: np.ndarray
    row_counts: np.ndarray
    weights: np.ndarray
    sums: np.ndarray  # of the weighted values

    @classmethod
    def from_values(
        cls, clusters: np.ndarray, values: np.ndarray, row_counts: np.ndarray, weights: np.ndarray
    ) -> "Distribution":
        """Return one bin for each finite value of positive weight."""
        bins = cls(clusters, values, values, row_counts, weights, values * weights)
        return bins.select_bins(np.isfinite(values) & (weights > 0))

    def select_bins(self, selection: np.ndarray) -> "Distribution":
        return Distribution(*(field[selection] for field in self))

    def pool_clusters(self) -> "Distribution":
        return self._replace(clusters=np.zeros_like(self.clusters))

    def sum_by_cluster(self, values: np.ndarray, cluster_count: int) -> np.ndarray:
        return np.bincount(self.clusters, values, cluster_count)

    def compute_means(self, cluster_count: int) -> np.ndarray:
        weights = self.sum_by_cluster(self.weights, cluster_count)
        return self.sum_by_cluster(self.sums, cluster_count) / np.where(weights, weights, np.nan)

    def compute_quantiles(self, probability: float | np.ndarray, cluster_count: int) -> np.ndarray:
        """Return (clusters,) weighted quantiles. One between two values is their midpoint."""
        totals = self.sum_by_cluster(self.weights, cluster_count)
        if not totals.any():
            return np.full(cluster_count, np.nan)
        bins = self.select_bins(np.lexsort((self.lows, self.clusters)))
        proportions = bins.weights / totals[bins.clusters]
        ends, targets = proportions.cumsum(), (totals > 0).cumsum() - 1 + probability
        below, above = (
            np.searchsorted(ends, targets + offset).clip(0, len(ends) - 1)
            for offset in (-_TIE_TOLERANCE, _TIE_TOLERANCE)
        )
        fractions = (1 - (ends[below] - targets) / proportions[below]).round(6).clip(0, 1)
        interpolated = bins.lows[below] + (bins.highs[below] - bins.lows[below]) * fractions
        midpoints = bins.highs[below] / 2 + bins.lows[above] / 2
        return np.where(totals > 0, np.where(below == above, interpolated, midpoints), np.nan)

    def compute_mid_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return the proportion of all weight below each of `values`, plus half of that at it."""
        order = np.argsort(centres := self.lows / 2 + self.highs / 2, kind="stable")
        running = np.append(0, self.weights[order].cumsum()) / self.weights.sum()
        below, through = (np.searchsorted(centres[order], values, s) for s in ("left", "right"))
        return (running[below] + running[through]) / 2


class SketchedCell(NamedTuple):
    cell_index: int
    max_bins: int
    point_masses: tuple[float, ...] = ()  # values that never share a bin
    ordered_keys: np.ndarray | None = None  # of an ordinal, whose ranks are sketched

    def read_values(self, raw: np.ndarray) -> np.ndarray:
        cells = raw[:, self.cell_index] + 0.0  # -0.0 becomes 0.0
        if self.ordered_keys is None:
            return cells
        order = np.argsort(self.ordered_keys)
        ranks = order[np.searchsorted(self.ordered_keys[order], cells).clip(0, len(order) - 1)]
        return np.where(self.ordered_keys[ranks] == cells, ranks, np.nan)


class SketchAggregator(NamedTuple):
    """Its state is the shifts, and then each cell's `Distribution` as an array, by group."""

    ids: np.ndarray  # ascending
    cells: Sequence[SketchedCell]

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        clusters, ones = np.searchsorted(self.ids, batch.clusters), np.ones(len(batch.raw))
        sketches = []
        for cell in self.cells:
            values, groups = cell.read_values(batch.raw), clusters * _GROUPS_PER_CLUSTER
            for offset, mass in enumerate(cell.point_masses[: _GROUPS_PER_CLUSTER - 1], 1):
                groups = groups + offset * (values == mass)
            bins = Distribution.from_values(groups, values, ones, batch.rows.weights)
            sketches.append(self._merge_bins(bins, 0, cell))
        return self._build_state(sketches)

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        (first_shifts, *first_bins), (second_shifts, *second_bins) = first, second
        shifts = np.maximum(first_shifts, second_shifts).tolist()
        parts = zip(first_bins, second_bins, shifts, self.cells, strict=True)
        return self._build_state(
            [
                self._merge_bins(Distribution(*np.hstack([a, b])), shift, cell)
                for a, b, shift, cell in parts
            ]
        )

    @staticmethod
    def read_distributions(state: AggregatorState, weights_are_counts: bool) -> list[Distribution]:
        _, *arrays = state
        return [
            bins._replace(
                clusters=bins.clusters.astype(np.int64) // _GROUPS_PER_CLUSTER,
                row_counts=bins.weights if weights_are_counts else bins.row_counts,
            )
            for bins in (Distribution(*array) for array in arrays)
        ]

    @staticmethod
    def _build_state(sketches: list[tuple[int, Distribution]]) -> AggregatorState:
        shifts = np.array([shift for shift, _ in sketches], np.int64)
        return shifts, *(np.array(bins, np.float64) for _, bins in sketches)

    def _merge_bins(
        self, bins: Distribution, min_shift: int, cell: SketchedCell
    ) -> tuple[int, Distribution]:
        if len(bins.lows) == 0:
            return min_shift, bins
        order = np.argsort(bins.lows)
        groups = bins.clusters[order].astype(np.int16)  # which numpy sorts by radix
        bins = bins.select_bins(order[np.argsort(groups, kind="stable")])
        bits, is_new_group = bins.lows.view(np.uint64), np.diff(bins.clusters) != 0
        differences = np.where(is_new_group, np.uint64(2**64 - 1), bits[1:] ^ bits[:-1])
        max_bins, shift = max(cell.max_bins, _MIN_BINS_PER_CLUSTER * len(self.ids)), min_shift
        if len(differences) >= max_bins:
            shift = max(shift, int(np.partition(differences, -max_bins)[-max_bins]).bit_length())
        starts = np.flatnonzero(np.append(True, differences >> np.uint64(shift)))
        return shift, Distribution(
            bins.clusters[starts],
            bins.lows[starts],
            np.maximum.reduceat(bins.highs, starts),
            *(np.add.reduceat(f, starts) for f in (bins.row_counts, bins.weights, bins.sums)),
        )
