"""Nearest-summary search."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.simd import MAX_LANE_COUNT, allocate_lanes, prefetch_array
from mixclust_spark.summarize.kernels import LANE_STEP, compute_level_costs, find_nearest_summaries
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.threads import get_thread_count, map_in_parallel

_MIN_ROWS_PER_THREAD = 2000
_ROWS_PER_BLOCK = 32


class NearestSummaries(NamedTuple):
    """Row 0 is each row's nearest summary, and row 1, if requested, its second nearest."""

    indices: np.ndarray  # int32
    costs: np.ndarray  # float32; infinite where there is no second summary


type SearchFunction = Callable[[EncodedRows, np.ndarray, NearestSummaries], None]


class PackedCentroids(NamedTuple):
    """Summaries in the layout of `kernels`."""

    blocks: np.ndarray
    summary_indices: np.ndarray  # the summary in each lane, padded to a multiple of LANE_STEP
    number_form: int

    def search_rows(
        self, rows: EncodedRows, row_indices: np.ndarray, result: NearestSummaries
    ) -> None:
        """Fill `result` at `row_indices`."""
        blocks, summary_indices, number_form = self
        prefetch_array(blocks, len(row_indices) * rows.codes.shape[1] * blocks[:, 0].nbytes)
        costs = allocate_lanes(_ROWS_PER_BLOCK, lane_count=len(summary_indices))
        inputs = rows.numbers, rows.codes, row_indices, blocks, summary_indices, number_form
        find_nearest_summaries(*inputs, costs, result.indices, result.costs)


class Centroids:
    """A search index over summaries. The level frequencies are sparse, to keep its pickle small."""

    def __init__(self, summaries: Summaries, metric: Metric) -> None:
        self.metric = metric
        self.means = np.ascontiguousarray(summaries.means, np.float32)
        self._nonzero_indices = np.flatnonzero(summaries.level_frequencies).astype(np.int32)
        self._frequencies = summaries.level_frequencies.ravel()[self._nonzero_indices].astype(
            np.float32
        )

    def __len__(self) -> int:
        return len(self.means)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    @cached_property
    def level_costs(self) -> np.ndarray:
        """The cost of each level at each summary, of shape (summaries, levels)."""
        metric = self.metric
        frequencies, expected = np.zeros((2, len(self), metric.level_count))
        frequencies.ravel()[self._nonzero_indices] = self._frequencies
        costs = np.empty(frequencies.shape, np.float32)
        compute_level_costs(
            frequencies, metric.offsets, metric.gaps, metric.category_form, expected, costs
        )
        return costs

    @cached_property
    def packed(self) -> PackedCentroids:
        return self.pack_summaries(np.arange(len(self)))

    def pack_summaries(self, indices: np.ndarray) -> PackedCentroids:
        padded_count = -(-len(indices) // LANE_STEP) * LANE_STEP
        lane_count, number_count = min(padded_count, MAX_LANE_COUNT), self.means.shape[1]
        block_count = -(-padded_count // lane_count)
        by_lane = np.resize(indices, (block_count, lane_count))
        blocks = allocate_lanes(
            block_count, number_count + self.metric.level_count, lane_count=lane_count
        )
        blocks[:, :number_count] = self.means[by_lane].mT
        blocks[:, number_count:] = self.level_costs[by_lane].mT
        blocks[-1, :, len(indices) - (block_count - 1) * lane_count :] = np.inf
        return PackedCentroids(blocks, by_lane.ravel()[:padded_count], self.metric.number_form)

    def find_nearest(self, rows: EncodedRows, neighbor_count: int = 1) -> NearestSummaries:
        shape = neighbor_count, rows.row_count
        result = NearestSummaries(np.empty(shape, np.int32), np.empty(shape, np.float32))
        search = self._make_search_function(neighbor_count)
        step = max(-(-rows.row_count // get_thread_count()), _MIN_ROWS_PER_THREAD)
        parts = np.split(np.arange(rows.row_count), range(step, rows.row_count, step))
        map_in_parallel(lambda row_indices: search(rows, row_indices, result), parts)
        return result

    def _make_search_function(self, neighbor_count: int) -> SearchFunction:
        """Pack the summaries once, before the threads start."""
        return self.packed.search_rows

    def find_nearest_indices(self, rows: EncodedRows) -> np.ndarray:
        """Return the index of each row's nearest summary."""
        return self.find_nearest(rows).indices[0]
