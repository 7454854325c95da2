"""Points in time are left out by default, and become ages with `asOf`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mixclust_spark import MixClust
from tests.frames import get_reasons, get_roles, make_two_groups

GROUP, X = make_two_groups(300)
START = pd.Timestamp("2024-03-01")
AGES = pd.to_timedelta(5 + 80 * GROUP + np.arange(300) % 7, "D")
ORDERS = pd.DataFrame({"x": X, "last_order": START - AGES, "wait": AGES})


def encode_rows(plan, frame):
    seconds = (frame.last_order - pd.Timestamp(0, tz=frame.last_order.dt.tz)).dt.total_seconds()
    return plan.encoder.encode_rows(
        plan.to_raw({"x": pa.array(X), "last_order": pa.array(seconds)})
    )


def test_a_point_in_time_is_left_out_and_a_duration_is_used():
    model = MixClust(k=1).fit(ORDERS)
    assert get_roles(model) == {"x": "number", "wait": "number", "last_order": "left out"}
    assert "asOf" in get_reasons(model)["last_order"]


@pytest.mark.parametrize(
    ("columns", "params"),
    [
        (["last_order"], {}),
        (["x", "last_order"], {"inputCols": ["x", "last_order"]}),
        (["x", "last_order"], {"columnWeights": {"last_order": 2}}),
    ],
)
def test_a_point_in_time_is_used_if_named_or_alone(columns, params):
    model = MixClust(k=1, **params).fit(ORDERS[columns])
    assert get_roles(model)["last_order"] == "number"
    assert not model._fitted.plan.has_ages


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_profile_shows_ages_in_days(zone):
    frame = ORDERS[["x"]].assign(last_order=ORDERS.last_order.dt.tz_localize(zone))
    profile = MixClust(k=2, asOf=START).fit(frame).profile(frame)
    expected = AGES.days.to_series().groupby(GROUP).mean()
    assert sorted(profile.last_order) == pytest.approx(expected.tolist())


@pytest.mark.parametrize("params", [{}, {"columnGroups": {"both": ["x", "last_order"]}}])
@pytest.mark.parametrize("ages", [AGES, pd.to_timedelta(5 + 80 * GROUP, "D")])
def test_equal_ages_are_encoded_equally_after_as_of_advances(ages, params):
    frame, delay = pd.DataFrame({"x": X, "last_order": START - ages}), pd.Timedelta(days=61)
    plan = MixClust(k=1, asOf=START, **params).fit(frame)._fitted.plan
    later = frame.assign(last_order=frame.last_order + delay)
    actual = encode_rows(plan.with_as_of((START + delay).isoformat()), later)
    assert np.array_equal(actual.numbers, encode_rows(plan, frame).numbers)
    assert not any(indicator.replaces_columns for indicator in plan.indicators)


def test_a_placeholder_date_stays_a_point_mass_after_as_of_advances():
    ages = pd.to_timedelta(np.arange(300), "D")
    dates = (START - ages).where(GROUP == 0, pd.Timestamp("1900-01-01"))
    frame = pd.DataFrame({"x": X, "last_order": dates})
    plan = MixClust(k=1, asOf=START).fit(frame)._fitted.plan
    codes = encode_rows(plan.with_as_of("2025-01-01"), frame).codes
    assert np.array_equal(codes[:, 0] == 0, GROUP == 1)
