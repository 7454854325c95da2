import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics import adjusted_rand_score

from mixclust_spark.merge.methods import annce
from tests.clustering_inputs import make_clustering_input


@pytest.mark.parametrize("neighbours", [3, 29])
def test_similarity_agrees_with_a_plain_loop(neighbours):
    points = np.random.default_rng(1).normal(size=(30, 2))
    distances = cdist(points, points)
    mean_distances = np.sort(distances)[:, 1 : neighbours + 1].mean(axis=1)
    expected, random = np.zeros((30, 30)), np.random.default_rng(0)
    for _ in range(10):
        for i in range(30):
            radius = mean_distances.mean() + random.random() * (
                (mean_distances[i] + mean_distances.mean()) / 2 - mean_distances.mean()
            )
            for j in np.flatnonzero(distances[i] <= radius):
                expected[i, j] += 1 / 20
                expected[j, i] += 1 / 20
    actual = annce.compute_similarity(make_clustering_input(points), neighbours, 10)
    np.testing.assert_allclose(actual.toarray(), expected)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 1.0])
def test_the_published_rule_gives_one_cluster_on_iris(threshold):
    merged = annce.merge(
        make_clustering_input(load_iris().data), None, neighbours=149, threshold=threshold
    )
    assert merged.labels.max() == 0


def test_small_groups_join_the_nearest_large_one():
    line = [*range(20), *range(100, 120), 40, 80, 300]
    labels = annce.merge(make_clustering_input(line), None, neighbours=1, threshold=1.0).labels
    assert labels.tolist() == [0] * 20 + [1] * 20 + [0, 1, 1]


def test_moons_need_no_settings():
    points, truth = make_moons(400, noise=0.06, random_state=0)
    assert adjusted_rand_score(truth, annce.merge(make_clustering_input(points), 2).labels) == 1
