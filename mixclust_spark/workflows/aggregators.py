"""Table statistics that are computed for each batch and then combined. Runs on the executors.

An aggregator's state is a tuple of arrays.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.model.histograms import count_bins
from mixclust_spark.model.labelling import Labeller
from mixclust_spark.model.outliers import OUTLIER_THRESHOLD, OutlierScorer
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.partitions import RECORD_SCHEMA, pack_arrays, unpack_arrays

AggregatorState = tuple[np.ndarray, ...]

MAX_STRATIFIED_ROWS = 4000


class LabelledBatch(NamedTuple):
    raw: np.ndarray
    rows: EncodedRows
    clusters: np.ndarray  # (rows,) cluster ids


class Aggregator(Protocol):
    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState: ...

    def combine_states(
        self, first: AggregatorState, second: AggregatorState
    ) -> AggregatorState: ...


def add_states(first: AggregatorState, second: AggregatorState) -> AggregatorState:
    return tuple(a + b for a, b in zip(first, second, strict=True))


class AggregationPass(NamedTuple):
    """Runs several aggregators in one `Table.map_reduce`."""

    labeller: Labeller
    aggregators: Sequence[Aggregator]
    weight_index: int  # of the raw cell that holds the row weight
    cluster_index: int | None = None  # of the cell with the cluster, if the rows have labels

    def map(self, raw_batches: Iterable[np.ndarray]) -> Iterator[pa.RecordBatch]:
        states: dict[int, AggregatorState] = {}
        for batch in map(self._label_batch, raw_batches):
            for key, aggregator in enumerate(self.aggregators if batch.rows.row_count else ()):
                self._merge_state(states, key, aggregator.aggregate_batch(batch))
        for key, state in states.items():
            yield pa.record_batch([[key], [0], [pack_arrays(state)]], schema=RECORD_SCHEMA)

    def reduce(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
        states: dict[int, AggregatorState] = {}
        for batch in batches:
            for key, payload in zip(batch["key"].to_pylist(), batch["payload"], strict=True):
                self._merge_state(states, key, unpack_arrays(payload.as_py()))
        return ((key, pack_arrays(state)) for key, state in states.items())

    def _merge_state(
        self, states: dict[int, AggregatorState], key: int, state: AggregatorState
    ) -> None:
        states[key] = (
            self.aggregators[key].combine_states(states[key], state) if key in states else state
        )

    def _label_batch(self, raw: np.ndarray) -> LabelledBatch:
        if self.cluster_index is not None:
            raw = raw[np.isfinite(raw[:, self.cluster_index])]
        rows = self.labeller.encoder.encode_rows(raw, raw[:, self.weight_index].copy())
        if self.cluster_index is not None:
            return LabelledBatch(raw, rows, raw[:, self.cluster_index].astype(np.int64))
        return LabelledBatch(raw, rows, self.labeller.label(rows))


class ClusterSums(NamedTuple):
    """Sums by cluster. Missing numbers are skipped."""

    rows: np.ndarray  # (clusters,)
    weights: np.ndarray  # (clusters,)
    present: np.ndarray  # (clusters, numbers) the weight of the rows that have it
    original: np.ndarray  # (clusters, numbers) of the value minus `ClusterSumAggregator.origins`
    scaled: np.ndarray  # (clusters, numbers)
    squares: np.ndarray  # (clusters, numbers) of the scaled value
    levels: np.ndarray  # (clusters, levels)


class ClusterSumAggregator(NamedTuple):
    """The aggregator whose state is `ClusterSums`."""

    ids: np.ndarray  # ascending
    origins: np.ndarray  # (numbers,) typical values, so that sums of large numbers keep precision
    level_count: int

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        cluster_count, (numbers, codes, weights, missing) = len(self.ids), batch.rows
        cluster = np.searchsorted(self.ids, batch.clusters)

        def sum_by_cluster(values: np.ndarray, weights: ArrayLike) -> np.ndarray:
            column_count = values.shape[1]
            cells = (cluster[:, None] * column_count + np.arange(column_count)).ravel()
            return np.bincount(
                cells, (values * weights).ravel(), cluster_count * column_count
            ).reshape(cluster_count, -1)

        present = ~missing
        original = np.where(present, batch.raw[:, : len(self.origins)] - self.origins, 0)
        present_weights = present * weights[:, None]
        cells = (cluster[:, None] * self.level_count + codes).ravel()
        levels = np.bincount(
            cells, np.repeat(weights, codes.shape[1]), cluster_count * self.level_count
        )
        return ClusterSums(
            np.bincount(cluster, minlength=cluster_count),
            np.bincount(cluster, weights, cluster_count),
            sum_by_cluster(present_weights, 1),
            sum_by_cluster(original, present_weights),
            sum_by_cluster(numbers, present_weights),
            sum_by_cluster(numbers.astype(np.float64) ** 2, present_weights),
            levels.reshape(cluster_count, -1),
        )

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return add_states(first, second)


class SampledRows(NamedTuple):
    """Distinct rows in hash order. A stratum is a cluster's rows with one nearest summary."""

    hashes: np.ndarray
    strata: np.ndarray
    clusters: np.ndarray
    numbers: np.ndarray
    codes: np.ndarray
    copies: np.ndarray  # the summed weight of the row's duplicates
    represented_weights: np.ndarray  # sums, over a stratum, to its weight in the table

    @property
    def rows(self) -> EncodedRows:
        """The rows, reweighted so that each stratum has its weight in the table."""
        stratum = np.unique(self.strata, return_inverse=True)[1]
        growth = np.bincount(stratum, self.represented_weights) / np.bincount(stratum, self.copies)
        return EncodedRows.from_complete(self.numbers, self.codes, self.copies * growth[stratum])


class StratifiedSampler(NamedTuple):
    """The aggregator whose state is `SampledRows`: the lowest hashes of all, and of each stratum.

    Every cluster is sampled, and the result is independent of row order and partitioning.
    """

    centres: Centroids
    max_rows: int = MAX_STRATIFIED_ROWS

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        rows, clusters = batch.rows, batch.clusters.astype(np.int64)
        hashes, weights = rows.compute_hashes(clusters), rows.weights
        strata = clusters * len(self.centres) + self.centres.find_nearest_indices(rows)
        return self._reduce_sample(
            SampledRows(hashes, strata, clusters, rows.numbers, rows.codes, weights, weights)
        )

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return self._reduce_sample(
            SampledRows(*map(np.concatenate, zip(first, second, strict=True)))
        )

    def _reduce_sample(self, sampled: SampledRows) -> SampledRows:
        _, distinct, inverse = np.unique(sampled.hashes, return_index=True, return_inverse=True)
        _, stratum_starts, stratum = np.unique(
            sampled.strata[distinct], return_index=True, return_inverse=True
        )
        stratum_weights = np.zeros(len(distinct))
        stratum_weights[stratum_starts] = np.bincount(stratum[inverse], sampled.represented_weights)
        kept_indices = np.union1d(np.arange(min(self.max_rows, len(distinct))), stratum_starts)
        copies = np.bincount(inverse, sampled.copies)[kept_indices]
        thinned = SampledRows(*(array[distinct[kept_indices]] for array in sampled))
        return thinned._replace(copies=copies, represented_weights=stratum_weights[kept_indices])


class CrossTabulator(NamedTuple):
    """Cross-tabulates the labels of two models. Its state is an `alignment.Contingency`."""

    cluster_ids: np.ndarray  # ascending
    other_ids: np.ndarray  # ascending
    other: Labeller
    centres: Centroids  # the other model's
    max_cost: float  # of an in-distribution row against its nearest summary
    first_cell: int  # the index of the other model's first raw cell

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        raw = batch.raw[:, self.first_cell :]
        return self.count_pairs(
            batch.clusters, self.other.encoder.encode_rows(raw, batch.rows.weights)
        )

    def count_pairs(self, clusters: np.ndarray, rows: EncodedRows) -> AggregatorState:
        """`rows` are encoded for the other model."""
        shape = len(self.cluster_ids), len(self.other_ids)
        cells = np.searchsorted(self.cluster_ids, clusters) * shape[1]
        cells += np.searchsorted(self.other_ids, self.other.label(rows))
        in_distribution = rows.weights * (self.centres.find_nearest(rows).costs[0] <= self.max_cost)
        return tuple(
            np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (rows.weights, in_distribution)
        )

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return add_states(first, second)


class DriftCounts(NamedTuple):
    """`rows` is a count, and the other fields are sums of weights."""

    rows: np.ndarray  # (1,)
    clusters: np.ndarray  # (clusters,)
    outliers: np.ndarray  # (clusters,)
    nulls: np.ndarray  # (columns,)
    unseen: np.ndarray  # (columns,)
    bins: np.ndarray  # (numbers, bins)
    levels: np.ndarray  # (levels,)


class DriftCounter(NamedTuple):
    """The aggregator whose state is `DriftCounts`."""

    ids: np.ndarray  # ascending
    scorer: OutlierScorer
    edges: np.ndarray  # of the model's histograms

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        raw, codes, weights = batch.raw, batch.rows.codes, batch.rows.weights
        null, unlisted = self.scorer.encoder.find_null_and_unlisted(raw, batch.rows)
        cluster = np.searchsorted(self.ids, batch.clusters)
        is_outlier = self.scorer.score_rows(batch.rows) > OUTLIER_THRESHOLD
        return DriftCounts(
            np.array([len(raw)]),
            np.bincount(cluster, weights, len(self.ids)),
            np.bincount(cluster, weights * is_outlier, len(self.ids)),
            weights @ null,
            weights @ unlisted,
            count_bins(self.edges, batch.rows),
            np.bincount(codes.ravel(), weights.repeat(codes.shape[1]), len(self.scorer.unseen)),
        )

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return add_states(first, second)
