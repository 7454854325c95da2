import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mixclust_spark
from mixclust_spark import MixClust
from mixclust_spark.model.dependence_fitting import _pool_moments
from mixclust_spark.model.dependences import Moments


def make_orders(row_count, seed=0, cities=range(20)):
    generator = np.random.default_rng(seed)
    city = generator.choice(cities, row_count)
    weight = generator.uniform(1, 30, row_count)
    price, quantity = generator.lognormal(3, 0.5, row_count), generator.integers(1, 20, row_count)
    rent, food, travel = generator.gamma(4, 100, (3, row_count)).round(2)
    return pd.DataFrame(
        {
            "city": [f"city {index}" for index in city],
            "region": [f"region {index % 4}" for index in city],
            "transit": generator.normal(20 + 5 * city, 1 + city / 20),
            "weight": weight,
            "postage": generator.normal(10 + (weight - 12) ** 2, 2),
            "price": price.round(2),
            "quantity": quantity,
            "revenue": (price.round(2) * quantity).round(2),
            "rent": rent,
            "food": food,
            "travel": travel,
            "spend": rent + food + travel,
        }
    )


def fit_model(frame, **params):
    return MixClust(k=1, method="mixture", outlierCol="score", maxSummaries=100, **params).fit(
        frame
    )


TYPICAL_ROW = {"city": "city 9", "region": "region 1", "transit": 65.0, "weight": 20.0}
TYPICAL_ROW |= {"postage": 74.0, "price": 20.0, "quantity": 10, "revenue": 200.0}
TYPICAL_ROW |= {"rent": 400.0, "food": 300.0, "travel": 500.0, "spend": 1200.0}
VIOLATIONS = [
    ({"transit": 53.0}, "transit low for its city"),
    ({"postage": 100.0}, "postage high for its weight"),
    ({"region": "region 2"}, "region unusual for its city"),
    ({"spend": 1150.0}, "spend low for its "),
    ({"revenue": 220.0}, "revenue high for its "),
]


def explain_changes(model, *changes):
    return model.explain(pd.DataFrame([TYPICAL_ROW | change for change in changes]))


@pytest.fixture(scope="module")
def model():
    return fit_model(make_orders(3000))


@pytest.mark.parametrize("workflow", ["fit", "load", "refit", "update", "recluster"])
def test_each_kind_of_violation_is_flagged_and_named(model, workflow, tmp_path):
    model.save(tmp_path)
    successor = {
        "fit": lambda: model,
        "load": lambda: mixclust_spark.load(tmp_path),
        "refit": lambda: model.refit(make_orders(3000, 1)),
        "update": lambda: model.update(make_orders(500, 1)),
        "recluster": lambda: model.recluster(k=2),
    }[workflow]()
    assert explain_changes(successor, {})["score"].item() < 0.5
    for change, expected in VIOLATIONS:
        (row,) = explain_changes(successor, change).itertuples()
        assert row.score > 0.5
        assert row.unusualColumns.startswith(expected)
    assert (successor.transform(make_orders(4000, 2))["score"] > 0.5).mean() < 0.02


def test_a_formula_names_exactly_its_terms(model):
    formulas = {
        dependence.target: (set(dependence.predictors), dependence.uses_logs)
        for dependence in model._fitted.dependences
        if dependence.coefficients is not None
    }
    expected = {
        "spend": ({"rent", "food", "travel"}, False),
        "revenue": ({"price", "quantity"}, True),
    }
    assert formulas == expected


def test_explain_names_a_violation_without_an_outlier_column(model):
    explained = explain_changes(model.copy().setOutlierCol(None), {"transit": 53.0})
    assert explained["unusualColumns"].item().startswith("transit low for its city")


def test_very_unequal_weights_keep_the_dependences():
    frame = make_orders(1000).assign(w=np.random.default_rng(0).lognormal(0, 3, 1000))
    explained = explain_changes(fit_model(frame, weightCol="w"), {"transit": 53.0})
    assert "transit low for its city" in explained["unusualColumns"].item()


def test_a_missing_cell_breaks_no_dependence(model):
    explained = explain_changes(model, *({name: None} for name in TYPICAL_ROW))
    assert not explained["unusualColumns"].str.contains("for its").any()


def test_violations_among_the_fitted_rows_do_not_mask_each_other():
    frame = make_orders(5000)
    frame.loc[:9, "spend"] += 150
    frame.loc[10:19, "transit"] = (
        140 - frame["transit"][10:20] + 30 * np.sign(70 - frame["transit"][10:20])
    )
    frame.loc[20:29, "region"] = frame["region"][20:30].map(
        lambda name: f"region {(int(name[-1]) + 1) % 4}"
    )
    explained = fit_model(frame).explain(frame)[:30]
    assert (explained["score"] > 0.5).all()
    assert explained["unusualColumns"].str.contains("for its").all()


def test_a_dependence_that_many_rows_break_keeps_the_outlier_rate():
    frame = make_orders(8000)
    frame.loc[::30, "spend"] += np.random.default_rng(0).uniform(50, 300, len(frame[::30]))
    model = fit_model(frame[:4000])
    assert (model.transform(frame[4000:])["score"] > 0.5).mean() < 0.025
    assert explain_changes(model, {"transit": 53.0})["score"].item() > 0.5


def test_an_update_learns_the_dependences_of_a_new_level(model):
    updated = model.update(make_orders(600, 1, range(10, 22)))
    new_city = {"city": "city 21", "region": "region 1", "transit": 125.0}
    explained = explain_changes(updated, new_city, new_city | {"transit": 105.0}, {"transit": 53.0})
    assert list(explained["unusualColumns"].str.contains("transit low for its city")) == [
        False,
        True,
        True,
    ]


def test_an_update_drops_a_formula_that_no_longer_holds(model):
    batch = make_orders(1000, 1)
    batch.loc[::10, "spend"] += 200
    assert not explain_changes(model.update(batch), {"spend": 1400.0})["score"].item() > 0.5


def test_no_statistic_describes_under_five_rows():
    frame = make_orders(1000)
    frame.loc[0, ["city", "region"]] = "city 0", "region 3"
    frame.loc[1:7, "city"] = "village"
    fitted = fit_model(frame)._fitted
    assert {dependence.target_keys is None for dependence in fitted.dependences} == {True, False}
    numbers = fitted.plan.encoder.encode_rows(
        fitted.plan.to_raw({name: pa.array(frame[name]) for name in frame})
    ).numbers
    for dependence in fitted.dependences:
        counts = dependence.statistics
        if dependence.target_keys is None:
            counts = Moments(*counts.T).counts
            assert counts[counts > 0].min() >= 10
        assert not (counts % 5).any()
        assert not np.isin(dependence.group_keys, numbers).any()


def test_a_table_of_under_100_rows_and_independent_columns_have_no_dependence():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 6))).add_prefix("x")
    assert fit_model(make_orders(99))._fitted.dependences == ()
    assert fit_model(noise)._fitted.dependences == ()


def test_pooled_moments_are_those_of_all_rows():
    points = np.random.default_rng(0).normal(size=(50, 2)).cumsum(axis=0)

    def compute_moments(values):
        (x_variance, covariance), (_, y_variance) = np.cov(values.T, ddof=0)
        return np.array([[len(values), *values.mean(axis=0), x_variance, covariance, y_variance]])

    actual = _pool_moments(compute_moments(points[:20]), compute_moments(points[20:]))
    np.testing.assert_allclose(actual, compute_moments(points))
