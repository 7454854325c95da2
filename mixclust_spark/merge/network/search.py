"""Modularity maximisation by greedy merges, multilevel local moving and restarts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixclust_spark.errors import MixClustError
from mixclust_spark.merge.network.cnm import apply_merges, compute_merge_order
from mixclust_spark.merge.network.graph import (
    CSRGraph,
    build_csr_graph,
    compress_labels,
    count_communities,
    renumber_by_size,
    validate_resolution,
)
from mixclust_spark.merge.network.moves import CountConstraint, move_nodes, refine_communities

# CNM's time can grow with the square of the nodes, so larger graphs are coarsened to this size.
MAX_CNM_NODES = 10_000
# The restart count is this budget divided by the number of matrix entries.
RESTART_ENTRIES = 400_000
MAX_RESTARTS = 12
MAX_CYCLES = 10
MIN_CYCLE_GAIN = 1e-4  # relative to Q


class Communities(NamedTuple):
    labels: np.ndarray  # (nodes,) from 0, largest community first
    modularity: float


def find_communities(
    adjacency: sparse.spmatrix, k: int | None = None, resolution: float = 1.0, seed: int = 0
) -> Communities:
    """Return the partition of highest modularity found. It is deterministic given `seed`.

    With `k`, there are exactly min(k, nodes) communities. Without it, each is connected, so an
    isolated node is a singleton. Up to `MAX_CNM_NODES` nodes, plain CNM is one initialisation.
    """
    if k is not None and (not isinstance(k, Integral) or k < 1):
        raise MixClustError(f"k must be an integer of at least 1, or None, not {k!r}.")
    graph, resolution = build_csr_graph(adjacency), validate_resolution(resolution)
    if graph.node_count == 0:
        return Communities(np.empty(0, np.int64), 0.0)
    search = _ModularitySearch(resolution, np.random.default_rng(int(seed) % 2**64))
    restarts = int(np.clip(RESTART_ENTRIES // (len(graph.weights) + 1), 1, MAX_RESTARTS))
    if k is None:
        labels = search.select_best(graph, search.generate_partitions(graph, restarts))
        labels = _split_disconnected(graph, labels)
    else:
        labels = _find_k_communities(graph, search, min(int(k), graph.node_count), restarts)
    return Communities(renumber_by_size(labels), graph.compute_modularity(labels, resolution))


@dataclass(frozen=True)
class _ModularitySearch:
    resolution: float
    rng: np.random.Generator
    k: int | None = None

    def generate_partitions(self, graph: CSRGraph, restarts: int) -> Iterator[np.ndarray]:
        if graph.node_count <= MAX_CNM_NODES:
            yield self.run_cnm(graph)
        for _ in range(restarts):
            yield self.coarsen_and_run_cnm(graph)

    def select_best(self, graph: CSRGraph, partitions: Iterator[np.ndarray]) -> np.ndarray:
        results = (self.refine_partition(graph, labels) for labels in partitions)
        return max(results, key=lambda result: result.modularity).labels

    def run_local_moving(self, graph: CSRGraph, labels: np.ndarray) -> np.ndarray:
        constraint = CountConstraint.FREE if self.k is None else CountConstraint.FIXED
        order = self.rng.permutation(graph.node_count)
        return compress_labels(move_nodes(graph, labels, order, self.resolution, constraint))

    def run_cnm(self, graph: CSRGraph) -> np.ndarray:
        """Run CNM, then local moving at each level of its merge tree, from coarse to fine."""
        merges, _ = compute_merge_order(graph, self.resolution, self.k)
        labels = apply_merges(merges, graph.node_count)
        branches = 2 * count_communities(labels)
        while branches < graph.node_count:
            groups = apply_merges(merges[: graph.node_count - branches], graph.node_count)
            group_labels = _get_group_labels(labels, groups)
            labels = self.run_local_moving(graph.contract_groups(groups), group_labels)[groups]
            branches *= 2
        return self.run_local_moving(graph, labels)

    def coarsen_and_run_cnm(self, graph: CSRGraph) -> np.ndarray:
        """Contract the groups from local moving until the graph is small enough for CNM."""
        groups = self.run_local_moving(graph, np.arange(graph.node_count))
        coarse = graph.contract_groups(groups)
        if MAX_CNM_NODES < coarse.node_count < graph.node_count:
            return self.coarsen_and_run_cnm(coarse)[groups]
        return self.run_cnm(coarse)[groups]

    def run_cycle(self, graph: CSRGraph, labels: np.ndarray) -> np.ndarray:
        """Run one V-cycle of local moving and contraction.

        A group that moves to an empty community splits its previous community.
        """
        levels = []
        while True:
            labels = self.run_local_moving(graph, labels)
            groups = refine_communities(
                graph, labels, self.rng.permutation(graph.node_count), self.resolution
            )
            if count_communities(groups) == graph.node_count:
                break
            levels.append((graph, groups))
            graph, labels = graph.contract_groups(groups), _get_group_labels(labels, groups)
        for finer, groups in reversed(levels):
            labels = self.run_local_moving(finer, labels[groups])
        return labels

    def refine_partition(self, graph: CSRGraph, labels: np.ndarray) -> Communities:
        modularity = graph.compute_modularity(labels, self.resolution)
        for _ in range(MAX_CYCLES):
            labels = self.run_cycle(graph, labels)
            previous, modularity = modularity, graph.compute_modularity(labels, self.resolution)
            if modularity - previous <= MIN_CYCLE_GAIN * abs(modularity):
                break
        return Communities(labels, modularity)


def _find_k_communities(
    graph: CSRGraph, base: _ModularitySearch, k: int, restarts: int
) -> np.ndarray:
    """Return the best partition into `k` communities, bisecting the resolution to initialise."""
    constrained = replace(base, k=k)

    def generate_partitions() -> Iterator[np.ndarray]:
        if graph.node_count <= MAX_CNM_NODES:
            yield constrained.run_cnm(graph)
        search, step, was_above_k = base, 2.0, None
        for _ in range(max(restarts, 3)):
            labels = search.run_cycle(graph, search.coarsen_and_run_cnm(graph))
            is_above_k = count_communities(labels) > k
            if is_above_k:
                yield constrained.run_cnm(graph.contract_groups(labels))[labels]
            else:
                yield _split_off_singletons(graph, labels, k, base.resolution)
            if was_above_k not in (None, is_above_k):
                step **= 0.5
            search = replace(
                search, resolution=search.resolution * (1 / step if is_above_k else step)
            )
            was_above_k = is_above_k

    return constrained.select_best(graph, generate_partitions())


def _split_off_singletons(
    graph: CSRGraph, labels: np.ndarray, k: int, resolution: float
) -> np.ndarray:
    """Reach `k` communities by making singletons of the nodes with the lowest modularity loss."""
    entry_rows = graph.get_entry_rows()
    internal = graph.weights * (
        graph.mask_internal_entries(labels) & (entry_rows != graph.neighbours)
    )
    rest = np.bincount(labels, graph.degrees)[labels] - graph.degrees
    loss = np.bincount(entry_rows, internal, graph.node_count) - resolution * graph.degrees * rest
    by_loss = np.argsort(-loss, kind="stable")
    representatives = np.unique(labels[by_loss], return_index=True)[1]
    singletons = np.delete(by_loss, representatives)[::-1][: k - len(representatives)]
    result = labels.copy()
    result[singletons] = np.arange(len(representatives), k)
    return result


def _get_group_labels(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the label of each group. No group may span two communities."""
    result = np.empty(count_communities(groups), np.int32)
    result[groups] = labels
    return result


def _split_disconnected(graph: CSRGraph, labels: np.ndarray) -> np.ndarray:
    """Split disconnected communities, which never lowers Q."""
    shape = (graph.node_count, graph.node_count)
    inner = sparse.csr_matrix(
        (graph.mask_internal_entries(labels), graph.neighbours, graph.offsets), shape, copy=True
    )
    inner.eliminate_zeros()
    return connected_components(inner, directed=False)[1]
