import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from mixclust_spark.backends.arrow import table


@pytest.fixture(scope="module")
def frame(shoppers):
    random, label = np.random.default_rng(1), shoppers["label"].to_numpy()
    left = random.random(600) < np.array([0.4, 0.1, 0])[label]
    return shoppers.assign(
        revenue=pd.Series(1e9 + random.normal(10 * label, 5)).mask(shoppers.index % 7 == 0),
        left=left,
        ones=left.astype(int),
        churn=np.where(left, "Yes", "No"),
        reply=np.resize(["call", "mail", "none"], 600),
    )


@pytest.fixture(scope="module")
def model(frame):
    return MixClust(k=3, outcomeCols=["revenue", "left", "ones", "CHURN", "reply"]).fit(frame)


def get_interval(profile, name, cluster):
    return profile.loc[cluster, [name, f"{name} low", f"{name} high"]].tolist()


def test_outcomes_are_not_clustered_on(model, frame, shoppers):
    assert set(model.inputKinds) == {"tenure", "spend", "plan", "shop"}
    assert model.columnPlan.set_index("column").loc["churn", "reason"] == "an outcome"
    assert model.transform(shoppers)["prediction"].equals(model.transform(frame)["prediction"])


def test_means_and_rates_have_the_textbook_intervals(model, frame, monkeypatch):
    monkeypatch.setattr(table, "_MIN_ROWS_PER_THREAD", 100)  # so that parts are combined
    profile = model.profile(frame)
    for cluster, rows in model.transform(frame).groupby("prediction"):
        revenue = rows["revenue"].dropna() - 1e9
        expected = revenue.mean(), *stats.ttest_1samp(revenue, 0).confidence_interval()
        actual = np.array(get_interval(profile, "revenue", cluster)) - 1e9
        assert actual == pytest.approx(expected, abs=1e-4)
        test = stats.binomtest(rows["left"].sum(), len(rows))
        expected = test.statistic, *test.proportion_ci(method="wilson")
        for name in ("left", "ones", "churn"):
            assert get_interval(profile, name, cluster) == pytest.approx(expected)
        assert profile.loc[cluster, "reply = mail"] == (rows["reply"] == "mail").mean()
    assert profile.attrs["outcomes"]["churn"] == "the rate of Yes"


def test_the_scale_of_weights_narrows_an_interval_only_if_they_are_counts(frame):
    def compute_width(weight, counts):
        rows = frame[["tenure", "spend", "left"]].assign(w=weight)
        estimator = MixClust(k=3, weightCol="w", weightsAreCounts=counts, outcomeCols=["left"])
        return np.ptp(get_interval(estimator.fit(rows).profile(rows), "left", 0))

    assert compute_width(100, False) == pytest.approx(compute_width(1, False))
    assert compute_width(100, True) == pytest.approx(compute_width(1, False) / 10, rel=0.02)


def test_an_outcome_that_is_not_known_yet(model, frame):
    with pytest.warns(MixClustWarning, match="no column 'left'"):
        profile = model.profile(frame.drop(columns="left").assign(revenue=None))
    assert "left" not in profile
    assert profile["revenue"].isna().all()


def test_unusable_outcomes_are_refused(model, frame):
    for call, message in {
        lambda: MixClust(outcomeCols=["revenu"]).fit(frame): "Did you mean 'revenue'",
        lambda: MixClust(inputCols=["left"], outcomeCols=["left"]).fit(frame): "in both",
        lambda: model.copy().setOutcomeCols(["spend"]).profile(frame): "clusters on 'spend'",
        lambda: model.profile(frame.assign(reply=frame.index.astype(str))): "more than 20",
    }.items():
        with pytest.raises(MixClustError, match=message):
            call()


def test_medians_total_shares_and_lifts_match_a_group_by(model, frame):
    frame = frame.assign(revenue=(frame["revenue"] - 1e9 + 3) ** 3)
    profile, groups = model.profile(frame), model.transform(frame).groupby("prediction")
    np.testing.assert_allclose(profile["revenue median"], groups["revenue"].median())
    shares = groups["revenue"].sum() / frame["revenue"].sum()
    np.testing.assert_allclose(profile["revenue total share"], shares)
    np.testing.assert_allclose(profile["left lift"], groups["left"].mean() / frame["left"].mean())
    assert not {"left median", "revenue lift"} & set(profile)
    finding = f"Cluster 2: 17% of the rows, and {shares[2]:.0%} of total revenue."
    assert finding in model.report(df=frame)


def test_a_weighted_median_is_that_of_repeated_rows(frame):
    rows = frame[["tenure", "spend", "revenue"]].assign(w=1 + frame.index % 4)
    model = MixClust(k=3, weightCol="w", outcomeCols=["revenue"], maxSummaries=60).fit(rows)
    repeated = model.transform(rows).loc[rows.index.repeat(rows["w"])]
    expected = repeated.groupby("prediction")["revenue"].median()
    np.testing.assert_allclose(model.profile(rows)["revenue median"], expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "positive", "value"),
    [
        ("churn", "no", "No"),
        ("left", False, False),
        ("left", "False", False),
        ("ones", "0", 0),
        ("ones", 1, 1),
        ("reply", "call", "call"),
    ],
)
def test_the_positive_class_can_be_chosen(model, frame, name, positive, value):
    profile = model.copy({"positiveClasses": {name: positive}}).profile(frame)
    rates = (frame[name] == value).groupby(model.transform(frame)["prediction"]).mean()
    np.testing.assert_allclose(profile[name], rates)
    np.testing.assert_allclose(profile[f"{name} lift"], rates / (frame[name] == value).mean())


def test_an_unknown_positive_class_is_refused_unless_there_is_one_class(model, frame):
    with pytest.raises(MixClustError, match="positiveClasses gives 'maybe' for 'churn'"):
        model.copy({"positiveClasses": {"churn": "maybe"}}).profile(frame)
    profile = model.copy({"positiveClasses": {"churn": "Yes"}}).profile(frame.assign(churn="No"))
    assert (profile["churn"] == 0).all()
