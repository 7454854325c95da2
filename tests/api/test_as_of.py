"""`asOf` is validated, and a value that is set on a model holds in every operation."""

import pickle
from datetime import date, datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustModel, api

FIT_TIME, LATER_TIME = "2024-01-01T00:00:00", "2024-03-01T00:00:00"


def make_orders(as_of):
    """Return the same 300 customers, whose last order is 3, 30 or 90 days before `as_of`."""
    random = np.random.default_rng(0)
    days = np.repeat([3, 30, 90], [150, 100, 50]) + random.uniform(-2, 2, 300)
    last_order = pd.Timestamp(as_of) - pd.to_timedelta(days, "D").round("s")
    return pd.DataFrame({"last_order": last_order, "noise": random.normal(size=300)})


@pytest.fixture(scope="module", params=[MixClust, api.estimator.MixClust], ids=["ml", "api"])
def model(request):
    return request.param(k=3, asOf=FIT_TIME, maxSummaries=30).fit(make_orders(FIT_TIME))


EXPECTED_LABELS = [0] * 150 + [1] * 100 + [2] * 50


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(2024, 1, 31), "2024-01-31T00:00:00"),
        (datetime(2024, 1, 31, 3, 5), "2024-01-31T03:05:00"),
        (pd.Timestamp("2024-01-31 03:05", tz="Europe/Paris"), "2024-01-31T03:05:00+01:00"),
        (np.datetime64("2024-01-31", "ns"), "2024-01-31T00:00:00"),
        ("2024-01-31T03:05Z", "2024-01-31T03:05:00+00:00"),
    ],
)
def test_as_of_is_stored_as_iso_text(value, expected):
    assert MixClust(asOf=value).getAsOf() == expected


@pytest.mark.parametrize("value", ["now", "01/02/2024", "", 20240131, pd.NaT, ["2024-01-31"]])
def test_an_invalid_as_of_is_refused(value):
    with pytest.raises(MixClustError, match="asOf must be a date, a timestamp or ISO 8601 text"):
        MixClust(asOf=value)


def test_a_new_as_of_holds_in_labelling_and_saving(model, tmp_path):
    later, moved = make_orders(LATER_TIME), model.copy({"asOf": LATER_TIME})
    moved.save(tmp_path)
    for candidate in (moved, MixClustModel.load(tmp_path), pickle.loads(pickle.dumps(moved))):
        assert candidate.getAsOf() == LATER_TIME
        assert list(candidate.transform(later)["prediction"]) == EXPECTED_LABELS
    assert list(duckdb.sql(moved.toSQL("later")).df()["prediction"]) == EXPECTED_LABELS
    assert list(model.transform(later, {model.asOf: LATER_TIME})["prediction"]) == EXPECTED_LABELS
    assert list(model.transform(make_orders(FIT_TIME))["prediction"]) == EXPECTED_LABELS


def test_predict_follows_the_setter(model):
    model, row = model.copy(), {"last_order": "2023-12-02", "noise": 0.0}
    assert model.predict(row) == 1
    assert model.setAsOf(LATER_TIME).predict(row) == 2
    assert model.setAsOf(None).predict(row) == 1


def test_a_new_as_of_holds_in_refits_and_reports(model):
    later, moved = make_orders(LATER_TIME), model.copy().setAsOf(LATER_TIME)
    assert moved.drift(later).column_shift < 0.02
    assert list(moved.profile(later)["rows"]) == [150, 100, 50]
    assert moved.evaluate(later.assign(label=EXPECTED_LABELS), "label")["ari"] == 1
    assert list(moved.rules(later)["recall"]) == list(model.rules(make_orders(FIT_TIME))["recall"])
    fresh = MixClust(k=3, asOf=LATER_TIME, maxSummaries=30).fit(later)
    aligned = fresh.alignTo(model, later), fresh.alignTo(model)
    for successor in (moved.refit(later), moved.update(later), *aligned):
        assert (successor.getAsOf(), successor.alignment.kept) == (LATER_TIME, (0, 1, 2))
        assert list(successor.transform(later)["prediction"]) == EXPECTED_LABELS


@pytest.mark.parametrize("input_columns", [None, ["last_order", "noise"]])
def test_a_model_without_ages_refuses_as_of(input_columns):
    rows = make_orders(FIT_TIME)
    model = MixClust(k=2, inputCols=input_columns, maxSummaries=10).fit(rows).setAsOf(LATER_TIME)
    for operation in (model.transform, model.refit, model.drift):
        with pytest.raises(MixClustError, match="fitted without asOf"):
            operation(rows)
    with pytest.raises(MixClustError, match="fitted without asOf"):
        model.predict(rows.iloc[0].to_dict())
