"""Everyday features of a table neither hide its segments nor pass for segments."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.complications import COMPLICATIONS, generate_table
from mixclust_spark import MixClust, load
from mixclust_spark.features.variables import round_to_observed


def fit_labels(frame, **params):
    return MixClust(**params).fit(frame).transform(frame)["prediction"]


@pytest.mark.parametrize("complication", COMPLICATIONS)
def test_segments_are_found(complication):
    frame, truth = generate_table(complication, seed=0, rows=1200)
    model = MixClust().fit(frame)
    assert model.numClusters == 4
    assert model.verdict in ("separate", "overlapping")
    assert adjusted_rand_score(truth, model.transform(frame)["prediction"]) > 0.85


@pytest.mark.parametrize("complication", COMPLICATIONS)
def test_one_population_is_not_called_groups(complication):
    frame, _ = generate_table(complication, seed=0, rows=1200, k=1)
    frame = frame.drop(columns=["loan", "rate"], errors="ignore")  # having a loan is a group
    assert MixClust().fit(frame).verdict in ("none", "continuum")


def test_writing_a_table_another_way_changes_no_label():
    frame, _ = generate_table("noise", seed=1, rows=800)
    expected = fit_labels(frame)
    for rewritten in (
        frame.set_axis(list("zyxwvutsrq"), axis=1),
        frame.assign(cents=100 * frame["spend"], owed=-frame["spend"], tier="a" + frame["plan"]),
        pd.get_dummies(frame, dtype=int),
        pd.get_dummies(frame),
    ):
        assert adjusted_rand_score(expected, fit_labels(rewritten)) == 1
    assert list(fit_labels(frame, seed=7)) == list(expected)


@pytest.mark.parametrize("otherwise", [0, np.nan])
def test_which_amounts_a_row_has_can_be_its_segment(otherwise, tmp_path):
    random, truth = np.random.default_rng(0), np.arange(1500) % 3
    has = random.random((1500, 6)) < np.where(truth[:, None] == np.arange(6) // 2, 0.95, 0.04)
    frame = pd.DataFrame(np.where(has, random.lognormal(3, 1, has.shape), otherwise))
    MixClust(maxSummaries=200).fit(frame).save(tmp_path / "model")
    model = load(tmp_path / "model")
    for each in (model, model.recluster()):  # the summaries know it too
        assert adjusted_rand_score(truth, each.transform(frame)["prediction"]) > 0.9


def test_categories_that_all_agree_are_the_structure_and_not_a_repeat():
    random, truth = np.random.default_rng(0), np.arange(900) % 3
    codes = np.where(random.random((4, 900)) < 0.95, truth, random.integers(3, size=(4, 900)))
    frame = pd.DataFrame(codes.T.astype(str)).assign(noise=random.normal(size=900))
    assert adjusted_rand_score(truth, fit_labels(frame)) > 0.97


def test_rows_that_lack_every_informative_number_are_a_cluster():
    frame, truth = generate_table("none", seed=2, rows=1500)
    frame = frame[["tenure", "score", "spend", "basket"]]
    frame[:600], truth[:600] = 0.0, 4
    assert adjusted_rand_score(truth, fit_labels(frame)) > 0.95


@pytest.mark.parametrize("rows", [6, 10, 20])
def test_two_far_groups_in_a_tiny_table(rows):
    points = np.random.default_rng(rows).normal(20 * (np.arange(rows) % 2), size=(2, rows))
    assert MixClust().fit(pd.DataFrame(points.T)).clusterSizes == {0: rows // 2, 1: rows // 2}


def test_reclustering_a_small_table_finds_its_clusters_again():
    frame, _ = generate_table("none", seed=0, rows=160, k=3)
    model = MixClust().fit(frame)
    assert model.recluster().clusterSizes == model.clusterSizes


def test_integers_in_a_large_table_have_no_modes():
    frame, _ = generate_table("said_twice", 101, rows=150_000, k=1)
    assert MixClust().fit(frame).verdict == "none"


def test_drawn_values_are_rounded_as_observed_ones_unless_they_lie_apart():
    observed = np.repeat([1.0, 2, 3, 10, 11], 4)
    found = round_to_observed(np.array([0.7, 2.4, 6, 10.6, 40]), observed)
    assert found.tolist() == [1, 2, 6, 11, 40]
