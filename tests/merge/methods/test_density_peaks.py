import numpy as np
import pytest

from mixclust_spark.merge.methods import density_peaks
from mixclust_spark.merge.methods.density_peaks import (
    DecisionGraph,
    assign_to_centres,
    build_decision_graph,
    flag_separation_outliers,
    run_particle_swarm,
    select_top_peaks,
)
from tests.clustering_inputs import make_blobs, make_clustering_input


def test_the_decision_graph_matches_the_formula():
    peaks = build_decision_graph(
        make_clustering_input([0, 1, 2, 20, 21], weights=[1, 3, 2, 2, 1]), 1.0
    )
    one, two = np.exp(-1), np.exp(-4)
    expected = [1 + 3 * one + 2 * two, 3 + 3 * one, 2 + 3 * one + two, 2 + one, 1 + 2 * one]
    np.testing.assert_allclose(peaks.density, expected)
    assert peaks.parent.tolist() == [1, 1, 1, 2, 3]
    np.testing.assert_allclose(peaks.separation, [1, 20, 1, 18, 1])
    assert select_top_peaks(peaks, 2).tolist() == [1, 3]
    assert assign_to_centres(peaks, np.array([1, 3])).tolist() == [0, 0, 0, 1, 1]


def test_a_long_chain_reaches_its_centre():
    peaks = build_decision_graph(
        make_clustering_input(np.arange(300), weights=np.arange(300, 0, -1)), 0.1
    )
    assert assign_to_centres(peaks, np.array([0, 290])).tolist() == [0] * 290 + [1] * 10


def test_separation_outliers_are_relative_to_density():
    density = np.linspace(1, 50, 200)
    separation = 5 / density + np.random.default_rng(0).uniform(0, 0.2, 200)
    separation[[150, 199]] = 2
    assert separation[0] > 2
    peaks = DecisionGraph(density, np.arange(200)[::-1], np.arange(200), separation)
    assert np.flatnonzero(flag_separation_outliers(peaks)).tolist() == [150, 199]


@pytest.mark.parametrize("seed", range(3))
def test_the_swarm_escapes_a_local_maximum_and_returns_the_best_position(seed):
    evaluated = {}

    def compute_fitness(x):
        return evaluated.setdefault(x, max(1 - abs(x - 2), 2 - abs(x - 7.3)))

    best = run_particle_swarm(compute_fitness, 10, 10, 20, np.random.default_rng(seed))
    assert best == max(evaluated, key=evaluated.get) == pytest.approx(7.3, abs=0.05)


def test_a_cutoff_is_used_as_given():
    problem = make_clustering_input(make_blobs(4)[0])
    merged = density_peaks.merge(problem, None, cutoff=2.0)
    np.testing.assert_array_equal(
        merged.diagnostics["density"], build_decision_graph(problem, 2.0).density
    )
    assert merged.labels[merged.diagnostics["centres"]].tolist() == [0, 1, 2, 3]
