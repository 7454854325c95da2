import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.model.settings import CHOICES
from tests.workflows.customers import make_customers


def test_probabilities_by_nearest_summary(line):
    explained = line.copy().setProbabilityCol("p").explain(pd.DataFrame({"x": [2.0, 6, 7, None]}))
    far, midway, near, unknown = explained["confidence"]
    assert (midway, unknown) == pytest.approx((0.5, 0.5))
    assert 0.5 < near < far < 1
    # The log odds follow the gap between the squared distances to 2 and to 10.
    assert special.logit(far) / special.logit(near) == pytest.approx(64 / 16, rel=1e-4)
    assert (explained["runnerUp"] == 1 - explained["prediction"]).all()


def test_probabilities_by_components(line_by_components):
    x = np.array([2.0, 6, 9])
    explained = line_by_components.copy().setProbabilityCol("p").explain(pd.DataFrame({"x": x}))
    expected = special.softmax(stats.norm.logpdf(x[:, None], [1, 11], 3), axis=1)
    np.testing.assert_allclose(np.stack(explained["p"]), expected, atol=1e-5)
    np.testing.assert_allclose(explained["confidence"], expected.max(axis=1), atol=1e-5)
    assert (explained["runnerUp"] == 1 - explained["prediction"]).all()


@pytest.mark.parametrize("missing_rate", [0, 0.4])
def test_confidence_is_calibrated(missing_rate):
    """Also for missing cells in columns that were complete in the fit."""
    sizes = {0: 1500, 1: 900, 2: 600}
    model, rows = (
        MixClust(k=3, maxSummaries=100).fit(make_customers(sizes, 0, 5)),
        make_customers(sizes, 1, 5),
    )
    is_missing = np.random.default_rng(0).random(rows.shape) < missing_rate
    explained = model.explain(rows.mask(is_missing))
    errors = explained["confidence"] - (explained["prediction"] == rows["label"])
    bins = (10 * explained["confidence"]).astype(int)
    assert errors.groupby(bins).sum().abs().sum() / len(rows) < 0.03


def test_a_row_of_nulls_gets_the_clusters_shares():
    rows = make_customers({0: 500, 1: 300, 2: 200})
    model = MixClust(k=3, probabilityCol="p", maxSummaries=100).fit(rows)
    (row,) = model.explain(rows[:1].map(lambda _: None)).itertuples()
    assert [*row.p, row.confidence] == pytest.approx([0.5, 0.3, 0.2, 0.5], abs=0.01)


@pytest.mark.parametrize("method", CHOICES["method"])
def test_explain_agrees_with_transform(shoppers, method):
    model = MixClust(k=3, method=method, maxSummaries=60, outlierCol="odd").fit(shoppers)
    model.setParams(nameCol="name", probabilityCol="p")
    explained, labelled = model.explain(shoppers), model.transform(shoppers)
    pd.testing.assert_frame_equal(explained[labelled.columns], labelled)
    probabilities = np.stack(explained["p"])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), explained["prediction"])
    np.testing.assert_array_equal(probabilities.max(axis=1), explained["confidence"])
    assert (explained["unusualColumns"][explained["odd"] > 0.5] != "").all()
    assert (explained["runnerUp"] != explained["prediction"]).all()
    assert set(explained["runnerUp"]) <= set(model.clusterSizes)


def test_unusual_columns_are_named_strongest_first(model):
    rows = pd.DataFrame(
        {
            "tenure": [10.0, -30, 10, 10],
            "spend": [20.0, 31, 20, None],
            "plan": "monthly",
            "shop": ["north", "north", "moon", "north"],
        }
    )
    expected = ["", "tenure low for its plan, spend high", "shop rare or new", ""]
    assert model.explain(rows)["unusualColumns"].tolist() == expected


def test_a_cluster_of_outliers_is_compared_with_the_whole_table():
    frame = pd.DataFrame({"x": np.r_[np.linspace(0, 1, 400), 9, 9.1], "y": np.arange(402) % 5.0})
    explained = MixClust(k=402).fit(frame).explain(frame.tail(2))
    assert explained["unusualColumns"].tolist() == ["x high"] * 2


def test_one_cluster_has_no_runner_up(shoppers):
    explained = MixClust(k=1).fit(shoppers).explain(shoppers)
    assert (set(explained["runnerUp"]), set(explained["confidence"])) == ({-1}, {1})


def test_no_column_is_overwritten(model, shoppers):
    with pytest.raises(MixClustError, match="'confidence'"):
        model.explain(shoppers.assign(Confidence=1))


def test_an_empty_table_is_explained(model, shoppers):
    assert model.explain(shoppers.head(0)).shape == (0, shoppers.shape[1] + 4)
