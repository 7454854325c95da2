import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from mixclust_spark.merge.methods import ppa_fusion
from mixclust_spark.merge.methods.ppa_fusion import PPAFusion
from tests.clustering_inputs import make_clustering_input


def test_centres_near_the_largest_are_averaged_by_class_size():
    fusion = PPAFusion(make_clustering_input([0, 2, 4, 50]), runs=3)
    centres = np.array([[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1]])  # at 1, 3 and 50
    sizes, positions = np.array([30, 10, 20]), [0, 2, 4, 50]
    assert fusion.fuse_centres(centres, sizes, max_cost=2.1**2) @ positions == pytest.approx(1.5)
    assert fusion.fuse_centres(centres, sizes, max_cost=1.9**2) @ positions == pytest.approx(1)


def test_mean_distance_to_the_centres():
    fusion = PPAFusion(make_clustering_input([0, 4, 10, 12], weights=[3, 1, 2, 2]), runs=1)
    assert fusion.compute_mean_distance(np.array([0, 0, 1, 1])) == pytest.approx(
        (3 * 1 + 3 + 2 + 2) / 8
    )


def test_uncovered_summaries_get_the_nearest_centre():
    problem = make_clustering_input([0, 1, 20, 21, 8, 13], weights=[500, 500, 500, 500, 1, 1])
    labels = ppa_fusion.merge(problem, 2, class_radius=2.0).labels
    assert adjusted_rand_score(labels, [0, 0, 1, 1, 0, 1]) == 1


def test_fusion_is_more_accurate_than_one_run():
    truth = np.repeat(np.arange(6), 60)
    points = 3.5 * np.eye(6)[truth] + np.random.default_rng(0).normal(size=(360, 6))
    problems = [make_clustering_input(points, seed=seed) for seed in range(10)]
    one, fused = (
        [adjusted_rand_score(truth, ppa_fusion.merge(p, 6, runs=runs).labels) for p in problems]
        for runs in (1, 10)
    )
    assert np.mean(fused) > np.mean(one)
