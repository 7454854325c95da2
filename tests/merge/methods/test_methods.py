"""The contract of every merge method."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.merge.methods import METHODS, get_method
from mixclust_spark.model.clustering import find_clusters
from tests import clustering_inputs
from tests.clustering_inputs import METRIC_FORMS, make_blobs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RANDOM = np.random.default_rng(0)
EDGE_CASES = {
    "three": {"numbers": [0, 1, 5]},
    "two": {"numbers": [0, 1]},
    "categories": {"values": list(product(range(3), repeat=4))},
    "equidistant": {"values": np.arange(40)[:, None]},
    "lattice": {"numbers": list(product(range(9), repeat=2))},
    "coincident": {"numbers": [0] * 30 + [1] * 2},
    "constant": {"numbers": [0] * 12},
    "weights": {"numbers": RANDOM.random((60, 2)), "weights": 10 ** RANDOM.uniform(-9, 12, 60)},
    "dominant weight": {"numbers": RANDOM.random((60, 2)), "weights": [1e18] + [1] * 59},
    "scales": {"numbers": 10 ** RANDOM.uniform(-12, 12, 60)},
}


def build_input(numbers=None, values=None, weights=None, forms=METRIC_FORMS[0], seed=0):
    """Return a clustering input whose sample is all rows, as in a fit."""
    rows, _ = clustering_inputs.make_rows_and_metric(numbers, values, weights, forms)
    problem = clustering_inputs.make_clustering_input(numbers, values, weights, forms, seed)
    return replace(problem, sample=rows, summary_ids=np.arange(rows.row_count))


def run_method(method, problem, k, **options):
    return find_clusters(problem, method, k, options)


def assert_partition(labels, count, k, method=None):
    if k and method in ("auto", "mixture"):  # they label rows, so cannot separate equal ones
        k = min(k, labels.max() + 1)
    assert labels.shape == (count,)
    assert np.unique(labels).tolist() == list(range(k or labels.max() + 1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [4, None])
def test_blobs_are_found(method, k):
    points, truth = make_blobs(4)
    merged = run_method(method, build_input(points), k)
    assert adjusted_rand_score(truth, merged.labels) == 1
    assert "4" in merged.selection_reason


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_give_k_clusters(method, case, capfd):
    problem = build_input(**EDGE_CASES[case])
    count = len(problem.summaries)
    for k in [None, *(k for k in {2, count // 3, count - 1} if 2 <= k < count)]:
        assert_partition(run_method(method, problem, k).labels, count, k, method)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.integers(3, 40), st.sampled_from(METRIC_FORMS), st.data())
def test_methods_are_deterministic_and_do_not_mutate_their_input(method, seed, count, forms, data):
    k, random = data.draw(st.none() | st.integers(2, count - 1)), np.random.default_rng(seed)
    table = random.normal(size=(count, 2)).round(1), random.integers(3, size=(count, 2))
    problem = build_input(*table, random.integers(1, 100, count), forms, seed)
    distances = problem.distances.copy()
    labels = run_method(method, problem, k).labels
    assert_partition(labels, count, k, method)
    np.testing.assert_array_equal(labels, run_method(method, problem, k).labels)
    np.testing.assert_array_equal(distances, problem.distances)


@pytest.mark.parametrize("method", [name for name in METHODS if get_method(name).OPTIONS])
def test_every_option_works_at_its_bounds(method):
    problem = build_input(make_blobs(3, rows_per_blob=15)[0])
    for name, option in get_method(method).OPTIONS.items():
        for value, k in product(option.choices or (option.low, min(option.high, 1e30)), (3, None)):
            value = value if option.choices else option.kind(value)
            assert_partition(run_method(method, problem, k, **{name: value}).labels, 45, k)


@pytest.mark.matrix
@pytest.mark.parametrize("method", METHODS)
def test_max_summaries_and_max_k(method):
    problem = build_input(np.random.default_rng(0).normal(size=(5000, 4)))
    assert_partition(run_method(method, problem, 1000).labels, 5000, 1000, method)


@pytest.fixture(scope="module")
def fitted():
    points, truth = make_blobs(4, rows_per_blob=200)
    frame = pd.DataFrame(points, columns=["x", "y"]).assign(kind=np.array(list("abcd"))[truth])
    return frame, truth, MixClust(k=2, maxSummaries=120).fit(frame)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [4, None])
def test_a_model_reclusters_by_any_method(fitted, method, k):
    frame, truth, model = fitted
    labels = model.recluster(k=k, method=method).transform(frame)["prediction"]
    assert adjusted_rand_score(truth, labels) == 1
    assert model.numClusters == 2


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("chameleon", {"score": "best"}, "one of chameleon2, classic"),
        ("annce", {"threshold": 2}, "a number from 0.001 to 1"),
        ("modularity", {"runs": 3}, "does not take"),
        ("consensus", {"members": "annce,consensus"}, "one or more of mixture"),
        ("consensus", {"members": []}, "one or more of mixture"),
    ],
)
def test_an_invalid_option_raises(fitted, method, options, message):
    *_, model = fitted
    with pytest.raises(MixClustError, match=message):
        model.recluster(method=method, methodParams=options)
