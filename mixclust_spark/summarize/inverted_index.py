"""An inverted file index, which limits the summaries that a row is compared with.

The summaries are grouped into cells. A cell's candidates are its members, and the two nearest
summaries of each sample row in it. The index is the same on every executor, so a row's summary
still depends on that row alone.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.lloyd import run_lloyd
from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize.nearest import (
    Centroids,
    NearestSummaries,
    PackedCentroids,
    SearchFunction,
)
from mixclust_spark.summarize.summaries import Summaries, renumber_groups

_CELL_COUNT = 32
_LLOYD_ITERATIONS = 5
_MAX_FLOATS = 8_000_000  # summed over all candidate lists
_MAX_CANDIDATE_SHARE = 0.6  # a longer mean candidate list saves no time


class InvertedFileIndex(NamedTuple):
    cells: np.ndarray  # (summaries,) cell indices
    candidates: np.ndarray  # (cells, summaries) bool


def build_inverted_index(
    summaries: Summaries, metric: Metric, sample: EncodedRows
) -> InvertedFileIndex | None:
    """Returns None if the index would save no time."""
    cut_points = (np.arange(_CELL_COUNT) + 0.5) * summaries.weights.sum() / _CELL_COUNT
    cell_summaries = summaries.take_summaries(
        np.unique(np.searchsorted(np.cumsum(summaries.weights), cut_points))
    )
    cell_summaries, cells = run_lloyd(
        cell_summaries,
        lambda current: renumber_groups(
            metric.find_nearest(summaries.centroids, current.centroids)
        ),
        lambda cells, _: summaries.merge_groups(cells),
        _LLOYD_ITERATIONS,
    )
    row_cells = Centroids(cell_summaries, metric).find_nearest_indices(sample)
    is_candidate = np.arange(len(cell_summaries))[:, None] == cells
    is_candidate[row_cells, Centroids(summaries, metric).find_nearest(sample, 2).indices] = True
    float_count = is_candidate.sum() * (summaries.means.shape[1] + metric.level_count)
    is_faster = (
        is_candidate.mean(axis=1)[row_cells].mean() < _MAX_CANDIDATE_SHARE
        and float_count < _MAX_FLOATS
    )
    return InvertedFileIndex(cells, is_candidate) if is_faster else None


def build_centroids(
    summaries: Summaries, metric: Metric, max_cost: float, inverted_index: InvertedFileIndex | None
) -> Centroids:
    if inverted_index is None:
        return Centroids(summaries, metric)
    return IndexedCentroids(summaries, metric, max_cost, inverted_index)


class IndexedCentroids(Centroids):
    """Finds a summary within `max_cost` whenever there is one, and nearly always the nearest."""

    def __init__(
        self,
        summaries: Summaries,
        metric: Metric,
        max_cost: float,
        inverted_index: InvertedFileIndex,
    ) -> None:
        super().__init__(summaries, metric)
        self.max_cost, self.candidates = max_cost, inverted_index.candidates
        self.cells = Centroids(summaries.merge_groups(inverted_index.cells), metric)

    @cached_property
    def _lists(self) -> list[PackedCentroids]:
        return [
            self.pack_summaries(np.flatnonzero(is_candidate)) for is_candidate in self.candidates
        ]

    def _make_search_function(self, neighbour_count: int) -> SearchFunction:
        if neighbour_count > 1:
            return self.packed.search_rows
        cells, lists, all_summaries = self.cells.packed, self._lists, self.packed

        def search_rows(rows: EncodedRows, indices: np.ndarray, nearest: NearestSummaries) -> None:
            cells.search_rows(rows, indices, nearest)
            # Search cell by cell, so that one candidate list at a time is in the CPU cache.
            row_cells = nearest.indices[0, indices].astype(np.uint8)
            ordered = indices[np.argsort(row_cells, kind="stable")]
            for panels, cell_rows in zip(
                lists, np.split(ordered, np.bincount(row_cells).cumsum()[:-1]), strict=False
            ):
                panels.search_rows(rows, cell_rows, nearest)
            is_uncovered = nearest.costs[0, indices].astype(np.float64) > self.max_cost
            all_summaries.search_rows(rows, indices[is_uncovered], nearest)

        return search_rows
