"""The number of clusters, the verdict, and what the user sets."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.complications import generate_table
from mixclust_spark import MixClust, MixClustError, MixClustWarning
from mixclust_spark.merge.methods import mixture


def make_blobs(gap, rows=900):
    truth = np.arange(rows) % 3
    return pd.DataFrame(np.random.default_rng(0).normal(gap * np.eye(3)[truth]))


def make_continuum(rows=900):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.normal(random.normal(size=(rows, 1)), 0.7, (rows, 5)))


@pytest.mark.parametrize("method", ["auto", "mixture", "ppa_fusion"])
def test_the_verdict(method):
    frames = {
        "separate": make_blobs(9),
        "overlapping": make_blobs(2.8),
        "continuum": make_continuum(),
    }
    models = {name: MixClust(k=3, method=method).fit(frame) for name, frame in frames.items()}
    assert [model.verdict for model in models.values()] == list(frames)
    assert "slices" in models["continuum"].report()


def test_a_continuum_is_cut_into_even_slices_along_its_main_axis():
    frame = make_continuum()
    model = MixClust(k=3).fit(frame)
    along = frame.mean(axis=1).groupby(model.transform(frame)["prediction"])
    assert min(model.clusterSizes.values()) > 180
    assert np.diff(np.sort(along.mean())).min() > 1
    assert MixClust().fit(frame).verdict == "continuum"


@pytest.mark.parametrize("method", ["auto", "density_peaks"])
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [({"maxK": 2}, [2]), ({"minK": 2, "maxK": 9}, [3]), ({"minK": 5}, range(5, 11))],
)
def test_k_is_chosen_within_its_range(method, bounds, expected):
    assert MixClust(method=method, **bounds).fit(make_blobs(9, 300)).numClusters in expected


@pytest.mark.parametrize(
    "params",
    [{"minK": 4, "maxK": 3}, {"minK": 0}, {"minClusterSize": 1.5}, {"weightsAreCounts": 1}],
)
def test_bad_bounds_are_refused_by_name(params):
    with pytest.raises(MixClustError, match=next(iter(params))):
        MixClust(**params).fit(make_blobs(9, 30))


def test_more_clusters_than_are_looked_for_draw_a_warning(monkeypatch):
    monkeypatch.setattr(mixture, "DEFAULT_MAX_K", 2)
    with pytest.warns(MixClustWarning, match="Raise maxK"):
        assert MixClust(method="mixture").fit(make_blobs(9, 300)).numClusters == 2


def test_the_minimum_size_may_be_a_share():
    frame = pd.concat([make_blobs(9), make_blobs(0, 30) - 9])
    sizes = [MixClust(minClusterSize=share).fit(frame).numClusters for share in (0.02, 0.05)]
    assert sizes == [4, 3]


def test_weights_are_evidence_only_if_they_count_observations():
    random, truth = np.random.default_rng(0), np.arange(20_000) % 2
    flags = random.random((20_000, 4)) < np.where(truth, 0.9, 0.1)[:, None]
    counted = pd.DataFrame(flags).add_prefix("f").value_counts().rename("n").reset_index()
    assert MixClust(weightCol="n", weightsAreCounts=True).fit(counted).numClusters == 2
    noise = pd.DataFrame(random.normal(size=(300, 4))).assign(w=random.lognormal(7, 1, 300))
    assert MixClust(weightCol="w").fit(noise).numClusters == 1


def test_a_column_that_the_user_weighs_is_used_whatever_the_data_say():
    frame, _ = generate_table("said_twice", seed=0, rows=800)
    model = MixClust(k=2, columnWeights={"born": 10}).fit(frame)
    ranges = frame.groupby(model.transform(frame)["prediction"])["born"].quantile([0.02, 0.98])
    assert ranges[0, 0.98] <= ranges[1, 0.02] or ranges[1, 0.98] <= ranges[0, 0.02]
    assert min(model.clusterSizes.values()) > 200
    assert MixClust(columnWeights={"spend": 3}).fit(frame).numClusters == 4
