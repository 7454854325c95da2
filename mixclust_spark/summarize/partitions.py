"""The summarizing pass as a map and a reduce, independent of row order and partitioning.

Each partition absorbs rows into the shared initial summaries and emits its sums. Uncovered rows go
by content hash to a fixed number of buckets, where the summarizer processes them in hash order. The
driver receives one result for each key, whatever the number of partitions.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from mixclust_spark.features.encode import EncodedRows, Encoder
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.radius import SUMMARIZERS, search_radius
from mixclust_spark.summarize.shrink import shrink_summaries
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.summarize.sums import SummarySums, WeightUnits

RECORD_SCHEMA = pa.schema([("key", pa.int64()), ("order", pa.int64()), ("payload", pa.binary())])

_SLICE_COUNT = 32  # lower keys carry a slice of the sums, and the next ones a bucket
_BUCKET_COUNT = 8
_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class SummaryPass:
    """`Table.map_reduce` runs `map` and `reduce`, and `collect_summaries` reads the results."""

    encoder: Encoder
    centroids: Centroids
    max_cost: float
    units: WeightUnits
    summarizer: str
    budget: int

    def map(self, raw_batches: Iterable[np.ndarray]) -> Iterator[pa.RecordBatch]:
        """A batch's last column is the row's weight in units."""
        totals = None
        for raw in raw_batches:
            totals = totals or SummarySums(self.centroids, self.max_cost, self.units)
            rows = self.encoder.encode_rows(raw, raw[:, -1].copy())
            if (uncovered := totals.absorb_rows(rows)).any():
                yield self._pack_rows(rows.take_rows(uncovered))
        if totals:
            payloads = [
                _pack_sums(part) for part in np.array_split(totals.sums.ravel(), _SLICE_COUNT)
            ]
            yield pa.record_batch(
                [range(_SLICE_COUNT), [0] * _SLICE_COUNT, payloads], schema=RECORD_SCHEMA
            )

    def reduce(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
        """`batches` are sorted by key and order, and hold all records of the keys they have."""
        for key, runs in groupby(_split_by_key(batches), key=lambda run: run[0]):
            if key < _SLICE_COUNT:
                sums = np.array_split(self._create_empty_sums().sums.ravel(), _SLICE_COUNT)[key]
                for _, run in runs:
                    for payload in run["payload"]:
                        _add_sums(sums, payload.as_py())
                yield key, _pack_sums(sums)
            else:
                yield key, pack_arrays(astuple(self._summarize_bucket(run for _, run in runs)))

    def collect_summaries(self, results: dict[int, bytes]) -> Summaries:
        totals, bucket_summaries = self._create_empty_sums(), []
        for key, payload in sorted(results.items()):
            if key < _SLICE_COUNT:
                _add_sums(np.array_split(totals.sums.ravel(), _SLICE_COUNT)[key], payload)
            else:
                bucket_summaries.append(Summaries(*unpack_arrays(payload)))
        absorbed = totals.to_summaries()
        if not bucket_summaries:
            return absorbed
        capacity = max(self.budget - len(absorbed), self.budget // 10)
        new = shrink_summaries(
            Summaries.from_parts(bucket_summaries), self.centroids.metric, capacity
        )
        return shrink_summaries(
            Summaries.from_parts([absorbed, new]), self.centroids.metric, self.budget
        )

    def _create_empty_sums(self) -> SummarySums:
        return SummarySums(self.centroids, self.max_cost, self.units)

    @property
    def _row_type(self) -> np.dtype:
        column_count = len(self.encoder.layout.sources)
        return np.dtype([("units", "<i8"), ("copies", "<i8"), ("cells", "<i4", (column_count,))])

    def _pack_rows(self, rows: EncodedRows) -> pa.RecordBatch:
        packed = np.empty(rows.row_count, self._row_type)
        packed["units"] = rows.weights
        packed["copies"] = 1
        packed["cells"] = np.hstack([rows.numbers.view(np.int32), rows.codes])
        hashes, packed = _merge_copies(rows.compute_hashes().view(np.int64), packed)
        payload_type = pa.binary(packed.itemsize)
        payloads = pa.Array.from_buffers(
            payload_type, len(packed), [None, pa.py_buffer(packed.tobytes())]
        )
        keys = _SLICE_COUNT + hashes % _BUCKET_COUNT
        return pa.record_batch([keys, hashes, payloads.cast(pa.binary())], schema=RECORD_SCHEMA)

    def _summarize_bucket(self, runs: Iterable[pa.RecordBatch]) -> Summaries:
        metric, summarizer = self.centroids.metric, SUMMARIZERS[self.summarizer]
        budget = max(self.budget // 8, 2)
        accumulated: list[Summaries] = []
        for packed in self._iter_chunks(runs):
            rows = self._unpack_rows(packed)
            groups, _ = search_radius(summarizer, rows, metric, budget, min_cost=self.max_cost)
            accumulated.append(
                Summaries.from_rows(rows, groups, metric.level_count, packed["copies"])
            )
            accumulated = [shrink_summaries(Summaries.from_parts(accumulated), metric, budget)]
        return accumulated[0]

    def _iter_chunks(self, runs: Iterable[pa.RecordBatch]) -> Iterator[np.ndarray]:
        """A bucket's distinct packed rows in chunks of a fixed size, whatever the batch sizes."""
        size = _CHUNK_CELLS * 4 // self._row_type.itemsize
        hashes, packed = np.empty(0, np.int64), np.empty(0, self._row_type)
        for run in runs:
            received = np.frombuffer(b"".join(run["payload"].to_pylist()), self._row_type)
            hashes, packed = _merge_copies(
                np.concatenate([hashes, run["order"].to_numpy()]),
                np.concatenate([packed, received]),
            )
            while len(packed) > size:  # copies of the last row can be in the next batch
                yield packed[:size]
                hashes, packed = hashes[size:], packed[size:]
        yield packed

    def _unpack_rows(self, packed: np.ndarray) -> EncodedRows:
        numbers, codes = np.split(packed["cells"], [len(self.encoder.scales)], axis=1)
        return EncodedRows.from_complete(
            numbers.copy().view(np.float32), codes.copy(), packed["units"] * self.units.size
        )


def _merge_copies(hashes: np.ndarray, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row for each hash, in hash order, with the total units and count of its copies."""
    distinct, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    merged = packed[first]
    for name in ("units", "copies"):
        totals = np.zeros(len(first), np.int64)
        np.add.at(totals, inverse, packed[name])
        merged[name] = totals
    return distinct, merged


def _split_by_key(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        runs = np.unique(batch["key"].to_numpy(), return_index=True, return_counts=True)
        for key, start, length in zip(*runs, strict=True):
            yield int(key), batch.slice(start, length)


def pack_arrays(arrays: Iterable[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def unpack_arrays(payload: bytes) -> tuple[np.ndarray, ...]:
    return tuple(np.load(io.BytesIO(payload)).values())


def _pack_sums(sums: np.ndarray) -> bytes:
    indices = np.flatnonzero(sums)
    return np.concatenate([indices, sums[indices]]).tobytes()


def _add_sums(sums: np.ndarray, payload: bytes) -> None:
    indices, values = np.frombuffer(payload, np.int64).reshape(2, -1)
    sums[indices] += values
