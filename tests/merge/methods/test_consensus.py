import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from mixclust_spark.merge.methods import consensus
from tests.clustering_inputs import make_blobs, make_clustering_input


def test_co_association_sums_the_vote_weights():
    labellings = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 0]])
    association = consensus.compute_co_association(labellings, np.array([0.5, 0.3, 0.2]))
    np.testing.assert_allclose(association, [[1, 0.7, 0.2], [0.7, 1, 0.5], [0.2, 0.5, 1]])


@pytest.mark.parametrize("k", [2, None])
def test_five_weak_members_do_not_outvote_a_clearly_better_one(k):
    points, truth = make_moons(400, noise=0.05, random_state=0)
    halves = (points[:, 0] > 0.5).astype(int)
    runs = dict.fromkeys(["mixture", "a", "b", "c", "d"], halves) | {"good": truth}
    assert (
        adjusted_rand_score(
            truth, consensus.combine_labellings(make_clustering_input(points), k, runs).labels
        )
        == 1
    )


@pytest.mark.parametrize("k", [3, None])
def test_independent_member_errors_are_corrected(k):
    points, truth = make_blobs(3)
    problem, runs = make_clustering_input(points, truth[:, None]), {}
    for run in range(5):
        runs[f"run {run}"] = np.where(np.arange(120) % 20 == run, (truth + 1) % 3, truth)
    assert adjusted_rand_score(truth, consensus.combine_labellings(problem, k, runs).labels) == 1


def test_members_are_named_in_a_list_or_with_commas():
    problem = make_clustering_input(make_blobs(3)[0])
    for members in (["annce", "chameleon"], "annce, chameleon"):
        assert (
            "(annce 50%, chameleon 50%)"
            in consensus.merge(problem, 3, members=members).selection_reason
        )
