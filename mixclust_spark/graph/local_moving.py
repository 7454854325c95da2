"""Louvain's local moving on the executors, one block of nodes at a time.

A block holds the adjacency rows of its nodes. After moving them, it sends each entry, transposed,
to the block of the other endpoint. The matrix is symmetric, so that block receives its rows with
updated labels. An iteration is therefore one shuffle, with no join and no cache.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from mixclust_spark.graph.transfer import to_matrix, unpack_chunks
from mixclust_spark.merge.network.graph import CSRGraph
from mixclust_spark.merge.network.moves import CountConstraint, move_nodes

MESSAGE_SCHEMA = "block long, entries binary"
# Column indices of an entry. The last three describe the other endpoint.
NODE, OTHER, WEIGHT, LABEL, DEGREE, ROW_LENGTH = range(ENTRY_LENGTH := 6)


def _hash_nodes(nodes: np.ndarray, salt: int) -> np.ndarray:
    return pd.util.hash_array(pd.util.hash_array(nodes) ^ np.uint64(salt % 2**64))


@dataclass(frozen=True)
class LocalMoving:
    block_count: int
    total_degree: int
    resolution: float
    seed: int

    def send_initial_messages(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Send rows of node, other, weight and other's label. Every node needs a self-loop."""
        for batch in batches:
            if batch.num_rows:
                entries = np.pad(to_matrix(batch), [(0, 0), (0, ENTRY_LENGTH - DEGREE)])
                yield from self._pack_messages(entries).to_batches()

    def run_iteration(self, messages: pa.Table, iteration: int) -> pa.Table:
        """Run one iteration on one block. Iteration 0 only propagates the degrees."""
        block = _NodeBlock(messages)
        labels = self._move_nodes(block, iteration) if iteration else block.labels
        rows, entry_rows = block.rows, block.entry_rows
        entries = np.empty((rows.nnz, ENTRY_LENGTH), np.int64)
        entries[:, NODE], entries[:, WEIGHT] = block.nodes[rows.indices], rows.data
        entries[:, OTHER], entries[:, LABEL] = block.nodes[entry_rows], labels[entry_rows]
        entries[:, DEGREE] = (rows @ np.ones(len(labels), np.int64))[entry_rows]
        entries[:, ROW_LENGTH] = np.diff(rows.indptr)[entry_rows]
        return self._pack_messages(entries)

    def run_last_iteration(self, messages: pa.Table, iteration: int) -> pa.Table:
        """Run the last iteration on one block, and return the labels of its nodes."""
        block = _NodeBlock(messages)
        labels = self._move_nodes(block, iteration)
        return pa.table({"node": block.nodes[block.local], "label": labels[block.local]})

    def _move_nodes(self, block: "_NodeBlock", iteration: int) -> np.ndarray:
        # The block observes only its nodes' neighbours. Inverse probability weighting estimates the
        # total degree of a community, most accurately for large ones.
        probabilities = 1 - (1 - 1 / self.block_count) ** block.row_lengths
        degrees = block.degrees / self.total_degree
        codes, label_keys = pd.factorize(block.labels, sort=True)
        totals = np.bincount(codes, degrees / probabilities, len(codes))

        # Neighbours that move simultaneously can swap labels indefinitely, so a random half of the
        # nodes moves in one iteration and the other half in the next.
        hashes = _hash_nodes(block.nodes[block.local], self.seed * 1009 + (iteration + 1) // 2)
        is_active = (hashes >> np.uint64(63)) == iteration % 2
        order = block.local[is_active][np.argsort(hashes[is_active], kind="stable")]
        rows = block.rows
        offsets, neighbours = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
        graph = CSRGraph(offsets, neighbours, rows.data / self.total_degree, degrees)
        return label_keys[
            move_nodes(graph, codes, order, self.resolution, CountConstraint.NON_INCREASING, totals)
        ]

    def _pack_messages(self, entries: np.ndarray) -> pa.Table:
        targets = pd.util.hash_array(entries[:, NODE]) % np.uint64(self.block_count)
        groups = pd.Series(targets).groupby(targets).indices
        packed = [entries[rows].tobytes() for rows in groups.values()]
        return pa.table({"block": np.array(list(groups), np.int64), "entries": packed})


class _NodeBlock:
    """A block's nodes and their neighbours, sorted by key to be independent of message order."""

    def __init__(self, messages: pa.Table) -> None:
        entries = unpack_chunks(messages["entries"], ENTRY_LENGTH)
        others, self.nodes = pd.factorize(entries[:, OTHER], sort=True)
        count = len(self.nodes)
        entry_rows = pd.Index(self.nodes).get_indexer(entries[:, NODE])
        self.rows = sparse.csr_matrix((entries[:, WEIGHT], (entry_rows, others)), (count, count))
        self.entry_rows = np.repeat(np.arange(count), np.diff(self.rows.indptr))
        self.local = np.flatnonzero(np.diff(self.rows.indptr))
        entry_indices = np.empty(count, np.int64)
        entry_indices[others] = np.arange(len(entries))
        self.labels, self.degrees, self.row_lengths = entries[entry_indices, LABEL:].T
