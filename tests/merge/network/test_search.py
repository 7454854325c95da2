import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from benchmarks.graphs import build_adjacency, generate_planted_edges, run_plain_cnm
from mixclust_spark.errors import MixClustError
from mixclust_spark.merge.network import compute_modularity, find_communities, search
from mixclust_spark.merge.network.cnm import apply_merges, compute_merge_order
from mixclust_spark.merge.network.graph import build_csr_graph
from mixclust_spark.merge.network.moves import CountConstraint, move_nodes

KARATE = nx.to_scipy_sparse_array(nx.karate_club_graph(), weight=None)
TWO_TRIANGLES = nx.to_scipy_sparse_array(nx.barbell_graph(3, 0))
RESOLUTIONS = st.sampled_from([0.3, 1.0, 2.5])


@st.composite
def draw_adjacency(draw, max_nodes=30):
    """Weighted graphs with loops, isolated nodes and several components."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    size = draw(st.integers(1, max_nodes))
    present = rng.random((size, size)) < draw(st.sampled_from([0.05, 0.2, 0.6]))
    upper = np.triu(rng.random((size, size)) * present)
    return sparse.csr_matrix(upper + upper.T)


def as_sets(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels)}


def enumerate_partitions(size):
    if size == 0:
        yield []
        return
    for rest in enumerate_partitions(size - 1):
        for label in range(max(rest, default=-1) + 2):
            yield [*rest, label]


def compute_dense_modularity(matrix, labels, resolution=1.0):
    dense, labels = matrix.toarray(), np.asarray(labels)
    total, degrees = dense.sum() or 1, dense.sum(axis=1)
    modularity_matrix = dense - resolution * np.outer(degrees, degrees) / total
    return modularity_matrix[labels[:, None] == labels].sum() / total


def test_modularity_of_two_bridged_triangles():
    # 7 edges; each triangle keeps 3 and has degree 7.
    assert compute_modularity(TWO_TRIANGLES, list("aaabbb")) == pytest.approx(6 / 7 - 1 / 2)
    assert compute_modularity(TWO_TRIANGLES, list("aaabbb"), 2.0) == pytest.approx(6 / 7 - 1)


def test_a_loop_is_stored_at_twice_its_weight():
    graph = nx.Graph([(0, 0, {"weight": 3}), (0, 1, {"weight": 1})])
    expected = 3 / 4 - (7 / 8) ** 2 - (1 / 8) ** 2
    assert compute_modularity(sparse.csr_matrix([[6, 1], [1, 0]]), [0, 1]) == pytest.approx(
        expected
    )
    assert nx.community.modularity(graph, [{0}, {1}]) == pytest.approx(expected)


def test_first_merge_gain_matches_the_formula():
    result = run_plain_cnm(TWO_TRIANGLES)
    assert set(result.merges[0]) in ({0, 1}, {4, 5})
    assert result.gains[0] == pytest.approx(1 / 7 - 2 * 2 / (2 * 7**2))
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("resolution", [0.5, 1.0, 2.0])
@pytest.mark.parametrize("seed", range(4))
def test_cnm_agrees_with_networkx(seed, resolution):
    graph, rng = nx.gnm_random_graph(80, 200, seed), np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: rng.random() for edge in graph.edges}, "weight")
    expected = nx.community.greedy_modularity_communities(graph, "weight", resolution)
    result = run_plain_cnm(nx.to_scipy_sparse_array(graph), resolution)
    assert as_sets(result.labels) == set(expected)
    assert result.modularity == pytest.approx(
        nx.community.modularity(graph, expected, resolution=resolution)
    )


@given(draw_adjacency(max_nodes=10), RESOLUTIONS)
def test_each_merge_is_the_best_of_all_pairs(matrix, resolution):
    size = matrix.shape[0]
    merges, gains = compute_merge_order(build_csr_graph(matrix), resolution, k=1)
    assert len(merges) == size - 1
    for step, gain in enumerate(gains):
        labels = apply_merges(merges[:step], size)
        before = compute_dense_modularity(matrix, labels, resolution)
        best = max(
            compute_dense_modularity(matrix, np.where(labels == a, b, labels), resolution)
            for a, b in itertools.combinations(set(labels), 2)
        )
        after = compute_dense_modularity(matrix, apply_merges(merges[: step + 1], size), resolution)
        assert [before + gain, after] == pytest.approx([best, best])


def test_unconnected_nodes_merge_lightest_first_as_in_a_huffman_code():
    for size in range(2, 70):
        degrees = dict(enumerate(np.random.default_rng(size).random(size)))
        degrees[0] = 1e-6
        merges, _ = compute_merge_order(
            build_csr_graph(sparse.diags(list(degrees.values()))), 1.0, k=1
        )
        for union, pair in enumerate(merges.tolist(), size):
            assert set(pair) == set(sorted(degrees, key=degrees.get)[:2])
            degrees[union] = sum(map(degrees.pop, pair))


@given(draw_adjacency(max_nodes=12), RESOLUTIONS, st.data())
def test_a_node_moves_to_its_best_community(matrix, resolution, data):
    size = matrix.shape[0]
    labels = np.random.default_rng(size).integers(0, max(size // 2, 1), size)
    node = data.draw(st.integers(0, size - 1))
    moved = move_nodes(
        build_csr_graph(matrix), labels, np.array([node]), resolution, CountConstraint.FREE
    )
    options = [np.where(np.arange(size) == node, label, labels) for label in range(size)]
    best = max(compute_dense_modularity(matrix, option, resolution) for option in options)
    assert compute_dense_modularity(matrix, moved, resolution) == pytest.approx(best)


@given(draw_adjacency(), RESOLUTIONS)
def test_contraction_preserves_modularity(matrix, resolution):
    groups = np.arange(matrix.shape[0]) // 3
    coarse = build_csr_graph(matrix).contract_groups(groups)
    labels = np.arange(coarse.node_count) % 2
    expected = compute_dense_modularity(matrix, labels[groups], resolution)
    assert coarse.compute_modularity(labels, resolution) == pytest.approx(expected)


@given(draw_adjacency(), RESOLUTIONS, st.integers(-5, 5))
def test_communities_are_connected_numbered_and_never_below_cnm(matrix, resolution, seed):
    labels, modularity = find_communities(matrix, resolution=resolution, seed=seed)
    assert modularity == pytest.approx(compute_dense_modularity(matrix, labels, resolution))
    assert modularity >= run_plain_cnm(matrix, resolution).modularity - 1e-12
    sizes = np.bincount(labels)
    assert sizes.min() > 0
    assert (np.diff(sizes) <= 0).all()
    inner = matrix.toarray() * (labels[:, None] == labels)
    assert connected_components(sparse.csr_matrix(inner))[0] == len(sizes)


@given(draw_adjacency(), st.integers(1, 35))
def test_k_is_met_exactly(matrix, k):
    labels, modularity = find_communities(matrix, k=k)
    assert set(labels) == set(range(min(k, matrix.shape[0])))
    assert modularity == pytest.approx(compute_dense_modularity(matrix, labels))


@given(draw_adjacency(max_nodes=7), st.sampled_from([None, 2, 3, 4]))
def test_tiny_graphs_come_close_to_the_exhaustive_best(matrix, k):
    size = matrix.shape[0]
    allowed = (p for p in enumerate_partitions(size) if k is None or max(p) + 1 == min(k, size))
    best = max(compute_dense_modularity(matrix, labels) for labels in allowed)
    assert find_communities(matrix, k=k).modularity >= best - 0.01


@pytest.mark.parametrize(("k", "best_known"), [(None, 0.4198), (2, 0.3718), (3, 0.4020)])
def test_karate_club(k, best_known):
    assert find_communities(KARATE, k=k).modularity == pytest.approx(best_known, abs=1e-4)


def test_components_are_balanced_when_k_is_below_their_count():
    cliques = nx.disjoint_union_all([nx.complete_graph(4)] * 6)
    labels, modularity = find_communities(nx.to_scipy_sparse_array(cliques), k=3)
    assert np.bincount(labels).tolist() == [8, 8, 8]
    assert modularity == pytest.approx(1 - 1 / 3)


@pytest.mark.parametrize("k", [None, 5])
def test_coarsening_keeps_99_percent_of_modularity(monkeypatch, k):
    matrix = build_adjacency(generate_planted_edges(30_000))
    uncoarsened = find_communities(matrix, k=k)
    monkeypatch.setattr(search, "MAX_CNM_NODES", 20)
    assert find_communities(matrix, k=k).modularity >= 0.99 * uncoarsened.modularity


def test_the_result_depends_on_the_seed_alone():
    matrix = nx.to_scipy_sparse_array(nx.gnm_random_graph(300, 900, 1), format="coo")
    order = np.random.default_rng(0).permutation(matrix.nnz)
    shuffled = sparse.coo_matrix(
        (matrix.data[order] * 1e305, (matrix.row[order], matrix.col[order])), matrix.shape
    )
    labels = find_communities(matrix, seed=3).labels
    assert np.array_equal(find_communities(shuffled, seed=3).labels, labels)
    assert not np.array_equal(find_communities(matrix, seed=4).labels, labels)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_without_edges_every_node_is_a_singleton(size):
    for result in (
        function(sparse.csr_matrix((size, size))) for function in (find_communities, run_plain_cnm)
    ):
        assert (result.labels.tolist(), result.modularity) == (list(range(size)), 0)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[0, 1, 1]], {}, "square"),
        ([[0, 1], [0, 0]], {}, "symmetric"),
        ([[0, -1], [-1, 0]], {}, "not negative"),
        ([[np.nan]], {}, "finite"),
        ([[1]], {"k": 0}, "k must"),
        ([[1]], {"resolution": 0}, "resolution must"),
    ],
)
def test_invalid_input_raises(rows, options, message):
    with pytest.raises(MixClustError, match=message):
        find_communities(sparse.csr_matrix(rows), **options)
