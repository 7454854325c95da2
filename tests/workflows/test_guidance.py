"""Fits that `targetCol` or `knownLabelCol` guides."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from mixclust_spark import MixClust, MixClustError, MixClustModel
from mixclust_spark.backends.protocol import Weighting
from mixclust_spark.backends.table import as_table
from mixclust_spark.model.settings import Settings
from mixclust_spark.workflows import sampling
from mixclust_spark.workflows.guidance import read_guiding_column


def make_groups(row_count=1500, seed=0, prefix="x", separation=7):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=row_count)
    numbers = separation * np.eye(3)[groups] @ [[1, 0, 0, 1], [0, 1, 0, -1], [0, 0, 1, 0]]
    return pd.DataFrame(numbers + rng.normal(size=numbers.shape)).add_prefix(prefix), groups


def make_churn_table(row_count=1500):
    frame, _ = make_groups(row_count)
    rng = np.random.default_rng(1)
    frame["calls"], frame["plan"] = rng.normal(size=row_count), rng.choice(["a", "b"], row_count)
    return frame.assign(churn=frame.calls + 0.3 * rng.normal(size=row_count) > 0.8)


def make_known_labels(groups, names, count=5):
    labels = pd.Series(groups).map(dict(enumerate(names)))
    return labels.where(labels.groupby(groups).cumcount() < count)


@pytest.fixture(scope="module")
def churn_fit():
    frame = make_churn_table()
    return frame, MixClust(k=6, targetCol="churn").fit(frame)


def compute_auc(labels, target):
    return roc_auc_score(target, target.groupby(labels).transform("mean"))


def test_segments_differ_in_the_target_and_keep_the_groups_apart(churn_fit):
    frame, model = churn_fit
    labels = model.transform(frame.drop(columns="churn")).prediction
    assert compute_auc(labels, frame.churn) > 0.88
    assert pd.crosstab(labels, make_groups()[1]).max(axis=1).sum() > 0.9 * len(frame)


@pytest.mark.parametrize("kind", ["number", "category"])
def test_numeric_and_categorical_targets_with_nulls(kind):
    frame = make_churn_table().drop(columns="churn")
    target = np.exp(frame.calls)
    if kind == "category":
        target = pd.cut(frame.calls, [-9, -0.5, 0.8, 9], labels=["low", "mid", "high"])
    frame["target"] = target.where(frame.index % 3 > 0)
    model = MixClust(targetCol="target").fit(frame)
    segment_means = frame.calls.groupby(model.transform(frame).prediction).transform("mean")
    assert segment_means.var() > 0.4 * frame.calls.var()


def test_stability_of_a_guided_model_uses_the_target(churn_fit):
    frame, model = churn_fit
    assert model.stability(frame).stability.mean() > 0.8


@pytest.mark.spark
def test_spark_gives_the_labels_and_held_out_rates_of_pandas(churn_fit, spark):
    frame, expected = churn_fit
    rows = spark.createDataFrame(frame).repartition(3)
    actual = MixClust(k=6, targetCol="churn").fit(rows)
    assert actual.transform(frame).prediction.equals(expected.transform(frame).prediction)
    pd.testing.assert_series_equal(actual.profile(rows).churn, expected.profile(frame).churn)


def test_target_weight_of_zero_is_an_unguided_fit():
    frame = make_churn_table(600)
    actual = MixClust(k=3, targetCol="churn", targetWeight=0).fit(frame).transform(frame)
    expected = MixClust(k=3, excludeCols=["churn"]).fit(frame).transform(frame)
    assert actual.prediction.equals(expected.prediction)


def test_guided_labels_survive_row_order_saving_refit_update_and_sql(churn_fit, tmp_path):
    frame, model = churn_fit
    expected = model.transform(frame).prediction
    model.save(str(tmp_path / "model"))
    loaded = MixClustModel.load(str(tmp_path / "model"))
    shuffled = MixClust(k=6, targetCol="churn").fit(frame.sample(frac=1, random_state=0))
    assert loaded.transform(frame).prediction.equals(expected)
    assert shuffled.transform(frame).prediction.equals(expected)
    assert loaded.profile(frame).churn.equals(model.profile(frame).churn)
    for revised in (loaded.refit(frame), loaded.update(make_churn_table(4000))):
        assert (revised.transform(frame).prediction == expected).mean() > 0.98
    actual = duckdb.sql(model.toSQL("frame", dialect="duckdb")).df().prediction
    assert (actual == expected).all()


def test_reported_rates_of_a_noise_target_are_not_overfitted():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 60))).add_prefix("x")
    frame["target"] = rng.integers(2, size=1000)
    model = MixClust(k=2, targetCol="target", targetWeight=20).fit(frame)
    profile = model.profile(frame)
    assert np.ptp(frame.target.groupby(model.transform(frame).prediction).mean()) > 0.2
    assert profile["target low"].max() < profile["target high"].min()
    assert "held out" in model.choice


@pytest.mark.parametrize("backend", ["pandas", pytest.param("spark", marks=pytest.mark.spark)])
@pytest.mark.parametrize("values", [(0.0, 1.0), (False, True), ("no", "yes")])
def test_every_row_of_a_rare_value_is_read(values, backend, monkeypatch, request):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 5000)
    target = pd.Series(np.array(values)[(np.arange(30_000) < 40).astype(int)])
    frame = pd.DataFrame({"x": np.arange(30_000.0), "target": target})
    if backend == "spark":
        frame = request.getfixturevalue("spark").createDataFrame(frame)
    table = as_table(frame)
    *fields, field = table.fields
    column = read_guiding_column(table, fields, field, Weighting(), Settings(targetCol="target"))
    assert (column.codes == 1).sum() == 40
    assert np.bincount(column.codes, column.sample.weights) == pytest.approx([29_960, 40], rel=0.01)


def test_known_labels_name_their_clusters_and_further_ones_are_found():
    frame, groups = make_groups()
    frame["known"] = make_known_labels(groups, ["loyal", "new"])
    frame.loc[np.flatnonzero(groups == 2)[0], "known"] = "loyal"  # a wrong label
    model = MixClust(knownLabelCol="known", nameCol="name").fit(frame)
    labelled = model.transform(frame.drop(columns="known"))
    assert adjusted_rand_score(groups, labelled.prediction) > 0.98
    loyal, new, further = labelled.name.groupby(groups).agg(lambda names: names.mode()[0])
    assert (loyal, new) == ("loyal", "new")
    assert further.startswith("Cluster")
    assert "Of the 11 rows with a known label, the model labels 1 otherwise" in model.choice


@pytest.mark.parametrize("k", [3, None])
def test_known_labels_select_the_weaker_of_two_groupings(k):
    strong, _ = make_groups(seed=1, prefix="a", separation=12)
    weak, groups = make_groups(seed=2, prefix="b", separation=5)
    frame = pd.concat([strong, weak], axis=1).assign(known=make_known_labels(groups, [1, 2, 3]))
    model = MixClust(k=k, knownLabelCol="known").fit(frame)
    assert adjusted_rand_score(groups, model.transform(frame).prediction) > 0.95


def test_known_rows_outside_the_sample_are_used(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 5000)
    frame, groups = make_groups(30_000)
    frame["known"] = make_known_labels(groups, ["a", "b", "c"], count=2)
    model = MixClust(k=3, knownLabelCol="known").fit(frame)
    assert "Of the 6 rows with a known label, the model labels 0 otherwise" in model.choice


@pytest.mark.parametrize("param", ["targetCol", "knownLabelCol"])
@pytest.mark.parametrize(
    ("value", "params", "message"),
    [
        (1, {}, "is constant"),
        (np.nan, {}, "null in every row"),
        (None, {}, "null in every row"),
        (1, {"inputCols": ["x0", "guide"]}, "in both"),
        (1, {"method": "chameleon"}, "'chameleon' cannot follow"),
    ],
)
def test_unusable_guidance_is_refused(param, value, params, message):
    frame = make_groups(100)[0].assign(guide=value)
    with pytest.raises(MixClustError, match=message):
        MixClust(**{param: "guide"}, **params).fit(frame)


def test_k_below_the_number_of_known_labels_is_refused():
    frame, groups = make_groups(100)
    frame["known"] = make_known_labels(groups, ["a", "b", "c"])
    with pytest.raises(MixClustError, match="k=2 is less than the 3 labels"):
        MixClust(k=2, knownLabelCol="known").fit(frame)
