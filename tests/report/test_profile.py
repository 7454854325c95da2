from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

from benchmarks.profiles import estimate_errors
from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust, MixClustError, MixClustModel, MixClustWarning
from mixclust_spark.model.settings import CHOICES

pytestmark = pytest.mark.filterwarnings("ignore:Column .* decides nearly everything")


@pytest.mark.parametrize("method", CHOICES["method"])
def test_exact_profile_matches_a_group_by(shoppers, method):
    model = MixClust(k=3, method=method, maxSummaries=60).fit(shoppers)
    groups, profile = model.transform(shoppers).groupby("prediction"), model.profile(shoppers)
    assert profile["rows"].to_dict() == groups.size().to_dict()
    np.testing.assert_allclose(profile["share"], groups.size() / 600)
    np.testing.assert_allclose(profile[["tenure", "spend"]], groups[["tenure", "spend"]].mean())
    for cluster, rows in groups:
        counts = rows["shop"].value_counts(dropna=False, normalize=True)
        assert profile.loc[cluster, "shop"] == counts.index[0]
        assert profile.loc[cluster, "shop share"] == pytest.approx(counts.iloc[0])


def test_descriptions_name_the_distinguishing_features(model, shoppers):
    lines = [set(line.split(", ")) for line in model.profile(shoppers)["description"]]
    assert lines[0] == {"plan = monthly", "spend low (20)"}  # tenure is redundant with plan
    assert lines[1] == {"tenure high (60)", "spend low (19)"}
    assert lines[2] == {"spend very high (90)", "tenure mid-range (35)"}
    assert not any("shop" in phrase for line in lines for phrase in line)


def test_a_description_omits_redundant_terms():
    random, group = np.random.default_rng(0), np.arange(800) % 4
    months = 30 + 40 * (group // 2) + random.normal(0, 4, 800)
    frame = pd.DataFrame(
        {
            "months": months,
            "days": 30 * months + random.normal(0, 40, 800),
            "bills": months + random.normal(0, 1.5, 800),
            "spend": 50 + 30 * (group % 2) + random.normal(0, 4, 800),
            "label": group,
        }
    )
    for line in MixClust(k=4).fit(frame).profile(frame, "label")["description"]:
        assert "spend" in line
        assert sum(name in line for name in ("months", "days", "bills")) == 1


def test_a_missing_number_is_described():
    random, group = np.random.default_rng(0), np.arange(400) % 2
    loans = np.where(group, np.nan, random.normal(900, 50, 400))
    frame = pd.DataFrame({"loan": loans, "age": random.normal(30 + 20 * group, 3)})
    lines = MixClust(k=2).fit(frame).profile()["description"]
    assert sorted("loan missing" in line for line in lines) == [False, True]


@pytest.mark.parametrize("labels", [[7, -2, 40], ["b", "a", "c"]])
def test_labels_that_the_table_has_are_described(model, shoppers, labels):
    frame = shoppers.assign(old=pd.Series(np.resize(labels, 600)).mask(shoppers.index < 9))
    profile, groups = model.profile(frame, predictionCol="old"), frame.groupby("old")
    assert list(profile.index) == sorted(labels)
    assert list(profile["rows"]) == list(groups.size())
    np.testing.assert_allclose(profile["spend"], groups["spend"].mean())


def test_a_column_that_holds_no_labels_is_refused(model, shoppers):
    with pytest.raises(MixClustError, match="'tenure' must hold labels"):
        model.profile(shoppers, "tenure")
    with pytest.raises(MixClustError, match="pass df too"):
        model.profile(predictionCol="label")


def test_descriptions_differ_among_many_clusters():
    grid = np.repeat(np.indices((6, 6)).reshape(2, -1).T, 4, axis=0) * 10.5
    frame = pd.DataFrame(grid, columns=["x", "y"])
    assert MixClust(k=36).fit(frame).profile()["description"].is_unique


def test_an_estimate_is_marked(model, shoppers):
    estimate, exact = model.profile(), model.profile(shoppers)
    assert "estimated" in str(estimate)
    assert "estimated" not in str(exact)
    assert (estimate.attrs["exact"], exact.attrs["exact"]) == (False, True)


def test_the_estimate_is_close_beyond_the_sample():
    frame = PlantedClusters().draw_rows(150_000).to_pandas()
    sizes, means = estimate_errors(MixClust(k=8).fit(frame), frame)
    assert sizes < 0.01
    assert means < 0.02


def test_a_dominant_column_warns(shoppers):
    model = MixClust(k=2, columnWeights={"tenure": 30}).fit(shoppers)
    with pytest.warns(MixClustWarning, match="'tenure' decides nearly everything"):
        profile = model.profile()
    shares = profile.attrs["column_shares"]
    assert shares["tenure"] > 0.99
    assert sum(shares.values()) == pytest.approx(1)
    assert "decides nearly everything" in profile.attrs["notes"][-1]


def test_column_shares_are_those_of_the_variance_between_clusters():
    frame = pd.DataFrame({"a": [0.0, 0.5, 30, 30.5], "b": [0.0, 0.5, 40, 40.5]})
    shares = MixClust(k=2, scaling="none").fit(frame).profile(frame).attrs["column_shares"]
    assert shares == pytest.approx({"b": 16 / 25, "a": 9 / 25})


def test_row_weights_count_as_rows(shoppers):
    frame = shoppers.assign(w=np.random.default_rng(1).choice([0, 0.001, 2.5, 7e4], 600))
    model = MixClust(k=3, weightCol="w").fit(frame)
    sums = model.transform(frame.assign(t=frame.tenure * frame.w)).groupby("prediction")[["t", "w"]]
    profile, sums = model.profile(frame), sums.sum()
    np.testing.assert_allclose(profile["rows"], sums["w"], rtol=1e-12)
    np.testing.assert_allclose(profile["tenure"], sums["t"] / sums["w"], rtol=1e-12)
    assert model.profile(shoppers)["rows"].sum() == 600


@pytest.mark.parametrize("exact", [True, False])
def test_means_have_the_types_of_their_columns(exact):
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-01", "2020-01-03"] * 2 + ["2024-06-01"] * 2),
            "wait": pd.to_timedelta([1, 3, 1, 3, 50, 50], unit="h"),
            "size": ["S", "S", "S", "M", "L", "L"],
            "zone": [7, 7, 7, 7, 9, 9],
            "share": [0.1, 0.2, 0.1, 0.2, 0.9, 0.9],
        }
    )
    roles = {"ordinalCols": {"size": ["S", "M", "L"]}, "categoricalCols": ["zone"]}
    model = MixClust(k=2, inputCols=list(frame), **roles).fit(frame)
    first = model.profile(frame if exact else None).loc[0]
    assert first["day"].round("min") == pd.Timestamp("2020-01-02")
    assert first["wait"].round("min") == pd.Timedelta(hours=2)
    assert (first["size"], first["zone"]) == ("S", 7)
    assert (first["share"], first["share_"]) == pytest.approx((4 / 6, 0.15))


def test_a_cluster_with_no_rows_keeps_its_line(model, shoppers):
    profile = model.profile(shoppers.head(50))
    assert profile["rows"].tolist() == [50, 0, 0]
    assert profile["description"].tolist() == ["all rows", "no rows", "no rows"]
    assert profile.loc[1, ["tenure", "plan"]].isna().all()


def test_unusable_tables_are_refused(model, shoppers):
    with pytest.raises(MixClustError, match="no rows"):
        model.profile(shoppers.head(0))
    with pytest.raises(MixClustError, match="'spend' is missing"):
        model.profile(shoppers.drop(columns="spend"))


@pytest.mark.parametrize("is_read_as_missing", [False, True])
def test_a_guessed_code_counts_in_the_exact_mean(is_read_as_missing):
    random, cluster = np.random.default_rng(0), np.arange(300) % 2
    gains = np.where(
        np.arange(300) % 25 == 0, 99999, random.normal(900 + 400 * cluster, 50).round()
    )
    frame = pd.DataFrame({"gains": gains, "age": random.normal(30 + 20 * cluster, 2)})
    fitted = MixClust(k=2).fit(frame)._fitted
    if is_read_as_missing:  # as in a model of format 2
        columns = (
            replace(column, unknown_codes=(99999.0,)) if column.name == "gains" else column
            for column in fitted.plan.columns
        )
        fitted = replace(fitted, plan=replace(fitted.plan, columns=tuple(columns)))
    model = MixClustModel(fitted)
    expected = model.transform(frame).groupby("prediction")["gains"].mean()
    np.testing.assert_allclose(model.profile(frame)["gains"], expected)


def test_a_time_under_as_of_is_described_as_an_age():
    days = np.resize([3, 90, 5, 94], 120)
    frame = pd.DataFrame({"ordered": pd.Timestamp("2024-01-01") - pd.to_timedelta(days, "D")})
    model = MixClust(k=2, asOf="2024-01-01").fit(frame)
    profile = model.profile(frame).sort_values("ordered")
    np.testing.assert_allclose(profile["ordered"], [4, 92])
    assert list(profile["description"]) == ["ordered recent (4 days)", "ordered long ago (92 days)"]
    assert "ordered (days ago)" in model.report(df=frame)
    labels = model.transform(frame)["prediction"]
    for rule in model.rules(frame).itertuples():
        assert len(duckdb.sql(f"FROM frame WHERE {rule.rule}")) == sum(labels == rule.cluster)
