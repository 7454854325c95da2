import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import PlantedClusters, create_wide_generator
from mixclust_spark import MixClust


@pytest.fixture(scope="module")
def trips():
    """The island route is long and frequent. Delays have a long tail."""
    generator, rows = np.random.default_rng(0), 20_000
    miles = {"island": 5000, **{f"town {index}": 200 + 100 * index for index in range(12)}}
    destinations = generator.choice(list(miles), rows, p=[0.004, *[0.083] * 12])
    minutes = pd.Series(destinations).map(miles) / 8 * generator.normal(1, 0.04, rows)
    delays = (generator.lognormal(2, 1.2, rows) - 10).round()
    return pd.DataFrame({"to": destinations, "minutes": minutes.round(), "delay": delays}).assign(
        late=(delays + generator.normal(0, 5, rows)).round()
    )


@pytest.fixture(scope="module")
def model(trips):
    return MixClust(k=3, outlierCol="score", maxSummaries=300).fit(trips)


def test_long_delays_rank_first_and_a_frequent_long_route_is_no_outlier(model, trips):
    explained = model.explain(trips)
    is_outlier, longest = explained["score"] > 0.5, trips["delay"].nlargest(5).index
    assert explained["score"].rank(ascending=False)[longest].max() <= 20
    assert explained["unusualColumns"][longest].str.match("(delay|late) high").all()
    assert is_outlier.groupby(trips["to"]).mean().max() < 0.25
    assert 0.003 < is_outlier.mean() < 0.025
    assert (explained["unusualColumns"][is_outlier] != "").all()


def test_a_level_tolerance_applies_only_to_its_level(model):
    rows = pd.DataFrame({"to": ["island", "town 11", "island"], "minutes": [625, 625, 2000]})
    explained = model.explain(rows.assign(delay=0, late=0))
    assert list(explained["score"] > 0.5) == [False, True, True]
    assert explained["unusualColumns"][1:].str.startswith("minutes high").all()


def test_many_extreme_amounts_do_not_mask_each_other():
    amounts = np.random.default_rng(0).lognormal(6, 0.8, 3000)
    frame = pd.DataFrame({"amount": np.r_[amounts, amounts.max() * np.linspace(10, 12, 50)]})
    is_outlier = (
        MixClust(outlierCol="score", maxSummaries=200).fit(frame).transform(frame)["score"] > 0.5
    )
    assert is_outlier[3000:].all()
    assert is_outlier[:3000].mean() < 0.02


def test_an_unusual_combination_of_typical_values_is_explained():
    x = np.random.default_rng(0).uniform(0, 10, 1000)
    model = MixClust(k=1, outlierCol="score").fit(
        pd.DataFrame({"x": x, "y": x + np.sin(99 * x) / 2})
    )
    (row,) = model.explain(pd.DataFrame({"x": [3.0], "y": [7.0]})).itertuples()
    assert row.score > 0.5
    assert row.unusualColumns in ("x low for its y", "y high for its x")


def test_a_remote_row_that_breaks_no_dependence_is_explained():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    ring = pd.DataFrame({"x": np.cos(angles), "y": np.sin(angles)})
    model = MixClust(k=1, outlierCol="score").fit(ring)
    (row,) = model.explain(pd.DataFrame({"x": [0.4], "y": [0.0]})).itertuples()
    assert row.score > 0.5
    assert row.unusualColumns == "x low"


@pytest.mark.parametrize("rows", [20_000, 120_000])
def test_few_ordinary_rows_are_flagged_however_many_share_a_summary(rows):
    model = MixClust(k=8, outlierCol="score", maxSummaries=200).fit(
        PlantedClusters().draw_rows(rows)
    )
    scores = model.transform(PlantedClusters().draw_rows(10_000, seed=1))["score"].to_numpy()
    assert 0.003 < (scores > 0.5).mean() < 0.025


def test_few_rows_are_flagged_among_hundreds_of_numbers():
    frame = create_wide_generator(600).draw_rows(12_000).to_pandas().drop(columns="label")
    scores = (
        MixClust(k=8, outlierCol="score", maxSummaries=600).fit(frame).transform(frame)["score"]
    )
    assert (scores > 0.5).mean() < 0.05
