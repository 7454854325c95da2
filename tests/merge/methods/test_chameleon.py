import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from mixclust_spark.merge.methods import chameleon
from mixclust_spark.merge.methods.chameleon import SCORERS, Chameleon2Scorer, ClassicScorer
from tests.clustering_inputs import make_blobs, make_clustering_input

# A triangle, a chain of four and a lone node.
EDGES = {(0, 1): 4, (1, 2): 6, (0, 2): 2, (3, 4): 9, (4, 5): 3, (5, 6): 12}
EDGES |= {(2, 3): 1, (1, 3): 3, (6, 7): 0.5}
PARTS = np.array([0, 0, 0, 1, 1, 1, 1, 2])


def build_graph():
    one_way = sparse.csr_matrix((list(EDGES.values()), tuple(zip(*EDGES, strict=True))), (8, 8))
    return one_way + one_way.T


def test_chameleon2_score_matches_the_formula():
    # Each part has 3 edges, of mean 4 and 8; the 2 between them have mean 2.
    expected = 2 / 3 * (4 / 8) ** 3 * (2 * 6 / (12 + 24)) ** 2
    assert Chameleon2Scorer(build_graph(), PARTS, 2, 3).score_part(0)[1] == pytest.approx(expected)


def test_classic_score_matches_the_formula():
    # The bisections cut 2 edges of weight 6 in all, and 1 of weight 3.
    interconnectivity, closeness = 2 * 4 / (6 + 3), 2 / ((3 * 3 + 4 * 3) / 7)
    actual = ClassicScorer(build_graph(), PARTS, 2, 1).score_part(0)[1]
    assert actual == pytest.approx(interconnectivity * closeness**2)


@pytest.mark.parametrize("scorer", SCORERS.values())
def test_a_part_without_edges_merges_first_and_scores_follow_the_merge(scorer):
    merging = scorer(build_graph(), PARTS, 2, 1)
    scores = merging.score_all_pairs()
    assert scores[1, 2] > 1e9 * scores[0, 1] > scores[0, 2] == 0
    rebuilt = scorer(build_graph(), np.minimum(PARTS, 1), 2, 1)
    assert merging.merge_parts(1, 2)[0] == pytest.approx(rebuilt.score_part(1)[0])


@pytest.mark.parametrize(("k", "score"), [(2, "classic"), (2, "chameleon2"), (None, None)])
def test_rings_are_found(k, score):
    points, truth = make_circles(500, noise=0.04, factor=0.4, random_state=0)
    assert (
        adjusted_rand_score(
            truth, chameleon.merge(make_clustering_input(points), k, score=score).labels
        )
        == 1
    )


def test_small_outlying_parts_do_not_count_towards_k():
    random, truth = np.random.default_rng(0), np.repeat([0, 1], 300)
    overlapping = random.normal(size=(600, 2)) + np.outer(truth, [5, 0])
    outliers = random.normal(size=(24, 2)) + np.repeat([[60, 60], [-60, 60]], 12, axis=0)
    labels = chameleon.merge(make_clustering_input(np.vstack([overlapping, outliers])), 2).labels
    assert adjusted_rand_score(truth, labels[:600]) > 0.9


def test_the_merge_tree_is_a_valid_linkage():
    points, _ = make_blobs(3)
    merged = chameleon.merge(make_clustering_input(points), None, parts=12)
    tree, leaves = merged.diagnostics["tree"], merged.diagnostics["tree_leaves"]
    assert is_valid_linkage(tree)
    assert is_monotonic(tree)
    assert 12 <= leaves.max() + 1 == len(tree) + 1 < 24
    assert max(merged.k_scores, key=merged.k_scores.get) == merged.labels.max() + 1 == 3
