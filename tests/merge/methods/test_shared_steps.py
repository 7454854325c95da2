"""The papers' methods on mixed tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust
from mixclust_spark.mixture import estimator as mixture_estimator
from tests.frames import predict_labels

PAPERS = ["chameleon", "density_peaks", "modularity", "annce", "ppa_fusion"]


@pytest.fixture(scope="module")
def segments():
    """Three segments. No one column tells them apart, and every category has noisy values."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=900)
    frame = pd.DataFrame(random.normal(2.2 * np.eye(3)[truth]), columns=list("xyz"))
    for name in "abcd":
        values = np.where(random.random(900) < 0.65, truth, random.integers(3, size=900))
        frame[name] = np.array(["p", "q", "r"])[values]
    return frame.assign(noise=random.choice(list("uvw"), 900)), truth


@pytest.mark.parametrize("method", [*PAPERS, "consensus"])
@pytest.mark.parametrize("k", [3, None])
def test_a_change_of_category_is_no_gap(segments, method, k):
    frame, truth = segments
    model = MixClust(k=k, method=method, maxSummaries=300).fit(frame)
    assert adjusted_rand_score(truth, predict_labels(model, frame)) > 0.9


@pytest.mark.parametrize("method", PAPERS)
def test_the_method_decides_and_the_finish_only_moves_borders(segments, method, monkeypatch):
    monkeypatch.setattr(mixture_estimator, "select_mixture", None)  # the mixture's own answer
    monkeypatch.setattr(mixture_estimator.MixtureEstimator, "select_variables", lambda self: self)
    frame, truth = segments
    estimator = MixClust(k=3, method=method, maxSummaries=100)
    finished = predict_labels(estimator.fit(frame), frame)
    unrefined = predict_labels(estimator.setMethodParams({"finish": 0}).fit(frame), frame)
    assert adjusted_rand_score(unrefined, finished) > 0.8
    assert adjusted_rand_score(truth, finished) > adjusted_rand_score(truth, unrefined)


@pytest.mark.parametrize(
    "params", [{"distance": "summary"}, {"methodParams": {"space": "distance"}}]
)
def test_the_published_procedure_takes_neither_step(segments, params, monkeypatch):
    monkeypatch.setattr("mixclust_spark.merge.interface.ClusteringInput.create_estimator", None)
    model = MixClust(k=3, method="ppa_fusion", maxSummaries=100, **params).fit(segments[0])
    assert len(model._fitted.clustering.assigner.clusters) == len(model._fitted.summaries)


@pytest.mark.parametrize("method", ["chameleon", "annce"])
def test_shapes_are_kept_beside_an_unrelated_category(method):
    points, truth = make_moons(600, noise=0.05, random_state=0)
    frame = pd.DataFrame(points, columns=["x", "y"]).assign(kind=list("abc") * 200)
    assert (
        adjusted_rand_score(truth, predict_labels(MixClust(k=2, method=method).fit(frame), frame))
        == 1
    )
