"""Distributed local moving, with the shuffles simulated in pyarrow."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse

from benchmarks.graphs import build_adjacency, generate_planted_edges
from mixclust_spark.graph.local_moving import LocalMoving
from mixclust_spark.merge.network import compute_modularity, find_communities

PLANTED = build_adjacency(generate_planted_edges(40_000)).astype(np.int64)


def split_by_block(messages):
    return [messages.filter(pc.field("block") == b) for b in pc.unique(messages["block"])]


def run_local_moving(matrix, labels, blocks, iterations, shuffle=0):
    size = matrix.shape[0]
    entries = (matrix + sparse.eye(size, dtype=np.int64)).tocoo()  # every node needs a loop
    weights = entries.data - (entries.row == entries.col)
    table = np.column_stack([entries.row, entries.col, weights, labels[entries.col]])
    chunks = np.array_split(np.random.default_rng(shuffle).permutation(table), shuffle + 2)
    moving = LocalMoving(blocks, int(matrix.sum()), resolution=1.0, seed=0)
    batches = [pa.record_batch(list(chunk.T), list("abcd")) for chunk in chunks]
    messages = pa.Table.from_batches(moving.send_initial_messages(batches))
    for iteration in range(iterations):
        messages = pa.concat_tables(
            moving.run_iteration(block, iteration) for block in split_by_block(messages)
        )
    result = pa.concat_tables(
        moving.run_last_iteration(b, iterations) for b in split_by_block(messages)
    ).to_pandas()
    assert sorted(result.node) == list(range(size))
    return result.sort_values("node").label.to_numpy()


def test_the_order_of_the_messages_changes_nothing():
    singletons = np.arange(PLANTED.shape[0])
    labels = run_local_moving(PLANTED, singletons, 5, 3)
    assert len(set(labels)) < len(singletons) / 2
    assert np.array_equal(run_local_moving(PLANTED, singletons, 5, 3, shuffle=4), labels)


@pytest.mark.parametrize("blocks", [1, 20])
def test_local_moving_repairs_corrupted_labels(blocks):
    best = find_communities(PLANTED)
    rng = np.random.default_rng(0)
    corrupted = np.where(
        rng.random(len(best.labels)) < 0.3, rng.permutation(best.labels), best.labels
    )
    assert compute_modularity(PLANTED, corrupted) < 0.7 * best.modularity
    assert (
        compute_modularity(PLANTED, run_local_moving(PLANTED, corrupted, blocks, 4))
        > 0.99 * best.modularity
    )


def test_degrees_in_other_blocks_are_not_underestimated():
    groups = sparse.csr_matrix(np.ones((30, 30), np.int64) + 500 * np.eye(30, dtype=np.int64))
    assert run_local_moving(groups, np.arange(30), 8, 4).tolist() == list(range(30))


def test_executors_import_only_what_the_docs_name():
    script = "import sys, mixclust_spark.graph.local_moving, mixclust_spark.graph.transfer"
    imported = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"])
    driver_only = "duckdb jinja2 matplotlib pymetis rich sklearn threadpoolctl xxhash"
    assert set(imported.decode().split()).isdisjoint(driver_only.split())
