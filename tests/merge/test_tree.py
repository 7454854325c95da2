import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score, silhouette_score

from mixclust_spark.merge.graph import build_summary_graph, compute_normalised_cut
from mixclust_spark.merge.partition import attach_outliers, split_to_k_clusters
from mixclust_spark.merge.tree import build_merge_tree, cut_tree
from mixclust_spark.merge.validity import compute_mean_silhouette
from tests.clustering_inputs import make_clustering_input


@given(st.integers(0, 1000), st.integers(2, 30), st.sampled_from(["single", "complete"]))
def test_agglomeration_and_its_cuts_agree_with_scipy(seed, count, kind):
    distances = pdist(np.random.default_rng(seed).random((count, 2)))
    similarity, combine = -squareform(distances), np.maximum if kind == "single" else np.minimum

    def merge_pair(a, b):
        similarity[a] = similarity[:, a] = combine(similarity[a], similarity[b])
        return similarity[a]

    tree, scores = build_merge_tree(similarity.copy(), merge_pair)
    expected = linkage(distances, kind)
    np.testing.assert_allclose(-scores, expected[:, 2])
    np.testing.assert_array_equal(np.sort(tree[:, :2]), expected[:, :2])
    for k in range(1, count + 1):
        labels = cut_tree(tree, np.ones(count), k, 0)
        assert adjusted_rand_score(labels, fcluster(expected, k, "maxclust")) == 1


def test_a_branch_below_min_weight_is_an_outlier_unless_k_requires_it():
    tree, weights = linkage([[0], [1], [10], [12], [100]]), np.array([5, 5, 5, 5, 1])
    assert cut_tree(tree, weights, 2, min_weight=3).tolist() == [0, 0, 1, 1, -1]
    assert sorted(cut_tree(tree, weights, 5, min_weight=3)) == [0, 1, 2, 3, 4]


def test_summary_graph_weights_match_the_formula():
    # The nearest are 0 <-> 1 and 2 -> 1, at 1, 1 and 2 median lengths.
    graph = build_summary_graph(make_clustering_input([0, 1, 3], weights=[4, 4, 1]), 1)
    mutual, one_way = 1 / 1.1**2, (2 / 4) / 2.1**2 / 2
    expected = [[0, mutual, 0], [mutual, 0, one_way], [0, one_way, 0]]
    np.testing.assert_allclose(graph.toarray(), expected)
    expected_cut = (one_way / (2 * mutual + one_way) + 1) / 2
    assert compute_normalised_cut(graph, np.array([0, 0, 1])) == pytest.approx(expected_cut)


def test_silhouette_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    points, labels = random.random((50, 3)), np.append(random.integers(3, size=49), 3)
    expected = silhouette_score(points, labels)
    assert compute_mean_silhouette(make_clustering_input(points), labels) == pytest.approx(
        expected, abs=1e-6
    )


def test_outliers_attach_by_single_linkage():
    labels = attach_outliers(make_clustering_input([0, 2, 4, 6, 9]), np.array([0, -1, -1, -1, 1]))
    assert labels.tolist() == [0, 0, 0, 0, 1]


def test_splitting_bisects_the_heaviest_cluster():
    labels = split_to_k_clusters(
        make_clustering_input([0, 1, 9, 10, 50, 70]), np.array([0, 0, 0, 0, 5, 5]), 3
    )
    assert labels.tolist() == [2, 2, 0, 0, 1, 1]
