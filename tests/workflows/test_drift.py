from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError
from tests.workflows.customers import encode_frame, make_customers

SIZES = {0: 1500, 1: 900, 2: 600}
OLD = make_customers(SIZES)
OLD.loc[::10, "visits"] = None


@pytest.fixture(scope="module")
def model():
    return MixClust(k=3, maxSummaries=200).fit(OLD)


def test_the_fitted_rows_show_no_drift(model):
    drift = model.drift(OLD)
    assert drift.rows == 3000
    assert (drift.share_shift, drift.null_rate_change, drift.unseen_rate) == pytest.approx(
        (0, 0, 0), abs=1e-9
    )
    assert drift.outlier_rate_change == pytest.approx(0, abs=1e-9)


def test_outliers_are_compared_with_the_rate_that_the_fit_had():
    rows = OLD[["region", "plan"]]
    model = MixClust(k=3, outlierCol="odd").fit(rows)
    assert abs((model.transform(rows)["odd"] > 0.5).mean() - 0.01) > 0.002
    unrecorded = type(model)(replace(model._fitted, outlier_rate=None))  # as format 1 is
    for candidate in (model, unrecorded, model.recluster(k=2), model.update(rows)):
        assert candidate.drift(rows).outlier_rate_change == pytest.approx(0, abs=1e-9)


def test_the_weight_column_matches_in_any_letter_case():
    rows = OLD.assign(w=1 + 9 * (OLD["label"] == 2))
    exact, loose = (MixClust(k=3, maxSummaries=50, weightCol=name).fit(rows) for name in "wW")
    assert loose.drift(rows).share_shift < 0.001
    assert loose.profile(rows)["rows"].sum() == rows["w"].sum()
    assert loose.evaluate(rows, "LABEL") == exact.evaluate(rows, "label")
    assert "in 8,400 rows" in loose.report(df=rows)


@pytest.mark.parametrize("share", [0.1, 1])
def test_rows_of_the_same_distribution_show_little_drift(share):
    model = MixClust(k=3).fit(make_customers(SIZES).sample(frac=share, random_state=0))
    drift = model.drift(make_customers(SIZES, seed=1))
    assert abs(drift.outlier_rate_change) < 0.03
    assert drift.share_shift < 0.06


def test_known_changes_are_reported(model):
    rows = make_customers({0: 300, 1: 700}, seed=1)
    rows.loc[:249, "plan"] = None
    rows.loc[960:, "region"] = "moon"
    drift = model.drift(rows)
    assert list(drift.clusters["cluster"]) == [0, 1, 2]
    assert list(drift.clusters["share_change"]) == pytest.approx([-0.2, 0.4, -0.2])
    assert (drift.share_shift, drift.null_rate_change, drift.unseen_rate) == pytest.approx(
        (0.4, 0.25, 0.04)
    )
    columns = drift.columns.set_index("column")
    assert columns.loc["visits", "null_rate_change"] == pytest.approx(-0.1)
    assert columns["unseen_rate"].idxmax() == "region"
    assert str(drift).startswith("1,000 rows: cluster shares moved by 40.0%")


@pytest.mark.parametrize("has_histograms", [True, False], ids=["format 3", "formats 1 and 2"])
def test_distribution_shift_is_the_share_of_rows_that_changed(has_histograms):
    table = OLD.assign(children=np.random.default_rng(0).poisson(1 + OLD["label"]))
    model = MixClust(k=3, maxSummaries=300).fit(table)
    if not has_histograms:
        model = type(model)(replace(model._fitted, histograms=None))
    tolerance = 1e-9 if has_histograms else 0.1
    assert model.drift(table).column_shift < tolerance
    changed = table.assign(plan="free", children=1, basket=table["basket"].median())
    changed.loc[:599, "spend"] = np.nan
    drift = model.drift(changed)
    shifts = drift.columns.set_index("column")["distribution_shift"]
    assert shifts["plan"] == pytest.approx(np.mean(table["plan"] != "free"))
    assert shifts["children"] == pytest.approx(np.mean(table["children"] != 1), abs=tolerance)
    assert shifts["spend"] == pytest.approx(0.2, abs=tolerance + 0.01)
    assert drift.column_shift == shifts["basket"] > 0.9
    assert shifts[["visits", "tenure", "region"]].max() < tolerance


def test_histograms_hold_no_value_of_a_single_row(model):
    numbers = encode_frame(model._fitted.plan, OLD).numbers
    for edges, values in zip(model._fitted.histograms.edges, numbers.T, strict=True):
        assert np.sum(values < edges[0]) >= 5
        assert np.sum(values > edges[-1]) >= 5
        assert np.isin(edges, values).sum() <= 2  # a mean can round to a value


def test_a_new_group_shows_as_outliers(model):
    rows = make_customers({**SIZES, 5: 1000}, seed=1)
    scored = model.transform(rows, {model.outlierCol: "odd"})
    drift = model.drift(rows)
    assert drift.outlier_rate_change == pytest.approx(0.25, abs=0.02)
    rates = (scored["odd"] > 0.5).groupby(scored["prediction"]).mean()
    assert list(drift.clusters["outlier_rate"]) == pytest.approx(list(rates))


def test_weights_count_as_rows():
    model = MixClust(k=3, maxSummaries=200, weightCol="w").fit(OLD.assign(w=1))
    weighted = model.drift(OLD.assign(w=1 + (OLD["label"] == 2)))
    repeated = model.drift(pd.concat([OLD, OLD[OLD["label"] == 2]]))
    pd.testing.assert_frame_equal(weighted.clusters, repeated.clusters)
    pd.testing.assert_frame_equal(weighted.columns, repeated.columns)


def test_an_unlisted_ordinal_level_is_unseen_not_null():
    rows = OLD.assign(size=["S", "M", "L"] * 1000)
    model = MixClust(k=3, maxSummaries=50, ordinalCols={"size": ["S", "M", "L"]}).fit(rows)
    drift = model.drift(rows.replace({"L": "XL"}))
    assert (drift.unseen_rate, drift.null_rate_change) == pytest.approx((1 / 3, 0))


def test_tables_that_cannot_be_measured(model):
    with pytest.raises(MixClustError, match="no rows"):
        model.drift(OLD[:0])
    with pytest.raises(MixClustError, match="'spend' is missing"):
        model.drift(OLD.drop(columns="spend"))
