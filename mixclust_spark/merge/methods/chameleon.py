"""Chameleon: partition the summary graph into small parts, and merge the most similar."""

from typing import NamedTuple

import numpy as np
import pymetis
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixclust_spark.merge.graph import (
    build_summary_graph,
    choose_neighbour_count,
    compute_normalised_cut,
    sum_edges_by_group,
)
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.merge.partition import attach_outliers, compute_min_cluster_weight
from mixclust_spark.merge.tree import build_merge_tree, compute_min_child_weights, cut_tree

OPTIONS = {
    **SHARED_OPTIONS,
    "score": MethodOption(str, choices=("chameleon2", "classic")),
    "neighbours": MethodOption(int, 1, 1000),
    "parts": MethodOption(int, 2),
    "alpha": MethodOption(float, 0, 10),
    "beta": MethodOption(float, 0, 10),
}

_NEIGHBOURS, _FACTOR_NEIGHBOURS = 8, 40
_PART_SIZES = (7, 4, 10, 5, 8, 6)  # in summaries; one tree is built for each
_MAX_MERGES = 2000  # no tree is started after this many merges in total
_IMBALANCE = 200  # METIS ufactor: the allowed imbalance, in thousandths
_MIN_RELATIVE_WEIGHTS = (0.25, 0.1)  # minimum cluster weights, relative to the mean
_SCORE_OFFSET = 0.003  # relative to the median score; lower scores count as equal
_MAX_SCORE = 1e200  # a part without internal edges merges first


class _MergeTree(NamedTuple):
    parts: np.ndarray  # (summaries,) leaf indices
    weights: np.ndarray  # (parts,)
    linkage: np.ndarray
    scores: np.ndarray  # of each merge


@with_shared_steps
def merge(
    problem: ClusteringInput,
    k: int | None,
    score: str | None = None,
    neighbours: int | None = None,
    parts: int | None = None,
    alpha: float = 2.0,
    beta: float = 1.0,
) -> ClusteringResult:
    """Build trees from several initial partitions, and keep the labels with the lowest cut."""
    count = len(problem.summaries)
    score = score or ("classic" if k else "chameleon2")  # only chameleon2 indicates a good k
    graph = build_summary_graph(
        problem, neighbours or choose_neighbour_count(problem, _NEIGHBOURS, _FACTOR_NEIGHBOURS)
    )
    trees: list[_MergeTree] = []
    for attempt, size in enumerate(_PART_SIZES):
        part_count = parts or max(count // size, 3 * (k or 4))
        leaves = _partition_graph(graph, part_count, k or 2, problem.seed + attempt)
        scorer = SCORERS[score](graph, leaves, alpha, beta)
        linkage, scores = build_merge_tree(scorer.score_all_pairs(), scorer.merge_parts)
        weights = np.bincount(leaves, problem.summaries.weights)
        trees.append(_MergeTree(leaves, weights, linkage, scores))
        if len(scores) + 1 == count or sum(len(t.scores) for t in trees) >= scorer.max_merges:
            break

    total, k_scores, criterion = problem.summaries.weights.sum(), {}, "as asked"
    if k is None:
        min_weights = [compute_min_cluster_weight(problem)]
        k_scores = _compute_score_drops(trees, min_weights[0])
        k = max(k_scores, key=k_scores.__getitem__)
        criterion = "at the largest drop in the merge score"
    else:
        min_weights = [ratio * total / k for ratio in _MIN_RELATIVE_WEIGHTS]
    results = (
        (
            attach_outliers(
                problem, cut_tree(tree.linkage, tree.weights, k, min_weight)[tree.parts]
            ),
            tree,
        )
        for min_weight in min_weights
        for tree in trees
        if len(tree.weights) >= k
    )
    labels, tree = min(results, key=lambda result: compute_normalised_cut(graph, result[0]))
    reason = (
        f"Chameleon merged {len(tree.weights)} parts of the summary graph into {k}, {criterion}."
    )
    diagnostics = {"tree": _with_heights(tree), "tree_leaves": tree.parts}
    return ClusteringResult(labels, reason, k_scores=k_scores, diagnostics=diagnostics)


class Chameleon2Scorer:
    """Scores pairs of parts by the count and mean weight of the edges within and between them."""

    max_merges = _MAX_MERGES

    def __init__(self, graph: sparse.csr_matrix, parts: np.ndarray, alpha: float, beta: float):
        self.graph, self.parts, self.alpha, self.beta = graph, parts.copy(), alpha, beta
        self.weights = sum_edges_by_group(graph, parts)
        self.edges = sum_edges_by_group(graph.sign(), parts)
        self.sizes = np.bincount(parts).astype(float)
        self.inner_weights, self.inner_edges = np.array(
            [self._measure_internal_edges(part) for part in range(len(self.sizes))]
        ).T

    def score_all_pairs(self) -> np.ndarray:
        return np.array([self.score_part(part) for part in range(len(self.sizes))])

    def score_part(self, a: int) -> np.ndarray:
        """Return the score of part `a` with every part, or 0 where they are not adjacent."""
        adjacent = np.flatnonzero(self.edges[a])
        edgeless = np.minimum(self.inner_edges[a], self.inner_edges[adjacent]) == 0
        scores = np.zeros(len(self.sizes))
        forced, scored = adjacent[edgeless], adjacent[~edgeless]
        scores[forced] = _MAX_SCORE * self.weights[a, forced] / self.edges[a, forced]
        if len(scored):
            with np.errstate(over="ignore"):
                scores[scored] = np.minimum(self._compute_scores(a, scored), _MAX_SCORE)
        return scores

    def merge_parts(self, a: int, b: int) -> np.ndarray:
        for between in (self.weights, self.edges):
            between[a] += between[b]
            between[a, a] += between[a, b]
            between[:, a], between[:, b] = between[a], 0
        self.sizes[a] += self.sizes[b]
        self.parts[self.parts == b] = a
        self.inner_weights[a], self.inner_edges[a] = self._measure_internal_edges(a)
        return self.score_part(a)

    def _measure_internal_edges(self, part: int) -> tuple[float, float]:
        """Return the total weight and the count of the edges that measure a part's cohesion."""
        return self.weights[part, part] / 2, self.edges[part, part] / 2

    def _compute_scores(self, a: int, b: np.ndarray) -> np.ndarray:
        weights, edges = self.inner_weights, self.inner_edges
        ratio = weights[a] / edges[a] / (weights[b] / edges[b])
        within = (weights[a] + weights[b]) / (edges[a] + edges[b])
        closeness = self.weights[a, b] / self.edges[a, b] / within
        connectivity = self.edges[a, b] / np.minimum(edges[a], edges[b])
        return connectivity * np.minimum(ratio, 1 / ratio) ** self.beta * closeness**self.alpha


class ClassicScorer(Chameleon2Scorer):
    """Relative interconnectivity times relative closeness, both against each part's bisection."""

    max_merges = _MAX_MERGES // 4

    def _measure_internal_edges(self, part: int) -> tuple[float, float]:
        members = np.flatnonzero(self.parts == part)
        if len(members) == 1:
            return 0.0, 0.0
        subgraph = self.graph[members][:, members]
        sides = _run_metis(subgraph, 2, seed=0) if len(members) > 3 else _isolate_node(subgraph)
        crossing = np.repeat(sides, np.diff(subgraph.indptr)) < sides[subgraph.indices]
        if not crossing.any():  # the part is disconnected, so use its lightest edge
            return (subgraph.data.min(), 1) if subgraph.nnz else (0.0, 0.0)
        return subgraph.data[crossing].sum(), crossing.sum()

    def _compute_scores(self, a: int, b: np.ndarray) -> np.ndarray:
        weights, edges, sizes = self.inner_weights, self.inner_edges, self.sizes
        within = sizes[a] * weights[a] / edges[a] + sizes[b] * weights[b] / edges[b]
        closeness = self.weights[a, b] / self.edges[a, b] * (sizes[a] + sizes[b]) / within
        return 2 * self.weights[a, b] / (weights[a] + weights[b]) * closeness**self.alpha


SCORERS = {"chameleon2": Chameleon2Scorer, "classic": ClassicScorer}


def _partition_graph(
    graph: sparse.csr_matrix, part_count: int, min_count: int, seed: int
) -> np.ndarray:
    """Return about `part_count` connected parts, and at least `min_count`."""
    count = graph.shape[0]
    part_count = min(max(part_count, min_count), count // 3)  # METIS fails on smaller parts
    if part_count >= min_count:
        labels, inner = _run_metis(graph, part_count, seed), graph.tocoo(copy=True)
        inner.data *= labels[inner.row] == labels[inner.col]
        inner.eliminate_zeros()
        component_count, parts = connected_components(inner, directed=False)
        if component_count >= min_count:
            return parts
    return np.arange(count)


def _run_metis(graph: sparse.csr_matrix, part_count: int, seed: int) -> np.ndarray:
    # METIS needs integer weights, whose sum must fit 32 bits in some builds.
    weights = np.ceil(graph.data * (1e8 / (graph.data.sum() or 1))).astype(np.int64)
    partition = pymetis.part_graph(
        part_count,
        pymetis.CSRAdjacency(graph.indptr, graph.indices),
        eweights=weights,
        recursive=True,
        options=pymetis.Options(seed=seed % 2**31, ufactor=_IMBALANCE),
    )
    return np.array(partition.vertex_part)


def _isolate_node(graph: sparse.csr_matrix) -> np.ndarray:
    """Return the minimum bisection of a graph of two or three nodes."""
    return np.arange(graph.shape[0]) == graph.sum(axis=1).argmin()


def _compute_score_drops(trees: list[_MergeTree], min_weight: float) -> dict[int, float]:
    """Return, for each k, the drop in the log merge score, averaged over `trees`."""
    ascending = [
        np.sort(t.scores[compute_min_child_weights(t.linkage, t.weights) >= min_weight])
        for t in trees
    ]
    ascending = [scores for scores in ascending if len(scores) > 0]
    if not ascending:
        return {1: 0.0}
    drops = np.zeros(max(len(scores) for scores in ascending))
    for scores in ascending:
        offset = _SCORE_OFFSET * (np.median(scores) or scores[-1] or 1)
        # Pad with the score of merging two identical parts, which is about 1.
        steps = np.append(scores, scores[-1] if len(scores) > 3 else max(scores[-1], 1))
        drops[: len(scores)] += np.diff(np.log(np.minimum(steps, 1) + min(offset, _SCORE_OFFSET)))
    return {index + 2: float(drop) / len(ascending) for index, drop in enumerate(drops)}


def _with_heights(tree: _MergeTree) -> np.ndarray:
    """Return the linkage with heights that rise as the score falls, to 1 for a score of 0."""
    heights = 1 / (1 + tree.scores / (np.median(tree.scores) or 1))
    return np.column_stack(
        [tree.linkage[:, :2], np.maximum.accumulate(heights), tree.linkage[:, 3]]
    )
