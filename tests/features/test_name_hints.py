"""A column's name proposes a role, and only its values can confirm it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.features.plans import build_plan, get_reason, get_role

ROW_COUNT = 1200
GROUP = np.arange(ROW_COUNT) % 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(8 * GROUP)
AMOUNTS = RANDOM.lognormal(18 + GROUP, 0.3).round()
UNRELATED_AMOUNTS = RANDOM.normal(5e8, 3e7, ROW_COUNT).round()
SERIALS = RANDOM.choice(10**7, ROW_COUNT, replace=False)
BATTERY_HOURS = RANDOM.normal(np.array([1.2, 12, 22.8])[GROUP], 0.8).clip(0.1, 24)
NOISE = RANDOM.normal(size=(2, ROW_COUNT))


@pytest.mark.parametrize("values", [AMOUNTS, UNRELATED_AMOUNTS])
@pytest.mark.parametrize(
    "name", ["bytes_per_user", "revenue_mobile", "price_index", "sales_by_zip", "premium_key"]
)
def test_amounts_are_not_keys(name, values):
    assert get_role(build_plan({"x": X, name: values}), name) == "number"


@pytest.mark.parametrize(
    "values",
    [
        700_000_000 + SERIALS,
        np.array([1, 4, 9])[RANDOM.integers(0, 3, ROW_COUNT)] * 10**9 + SERIALS,
        708_000_033 + 75 * np.cumsum(RANDOM.geometric(np.linspace(0.3, 0.01, ROW_COUNT))),
        np.repeat(300_000_000 + SERIALS[:400], 3),
    ],
    ids=["uniform", "branch prefixes", "too dense for chance", "repeated"],
)
def test_integer_keys_are_left_out_under_any_name(values):
    assert "a key" in build_plan({"x": X, "Konto": values}).excluded["Konto"]


def test_a_doubtful_key_is_used_with_a_hint():
    plan = build_plan({"x": X, "total": (1 + 3 * GROUP) * 10**8 + SERIALS})
    assert "excludeCols" in get_reason(plan, "total")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("battery_hr", BATTERY_HOURS),
        ("flight_hour", BATTERY_HOURS.round().clip(1, 23)),
        ("contract_month", RANDOM.geometric(0.3, ROW_COUNT).clip(1, 12)),
        ("course", RANDOM.uniform(100, 340, ROW_COUNT)),
    ],
)
def test_values_that_do_not_cross_the_seam_are_numbers(name, values):
    plan = build_plan({"x": X, name: values})
    assert get_role(plan, name) == "number"
    assert "cyclicCols" in get_reason(plan, name)


def test_a_detected_cycle_does_not_wrap_values_out_of_range():
    plan = build_plan({"hour": np.arange(ROW_COUNT) % 24})
    raw = plan.to_raw({"hour": pa.array([9, 24, -999, 33, None])})
    names = [
        plan.columns[0].level_names[code] for code in plan.encoder.encode_rows(raw).codes[:, 0]
    ]
    assert names == ["09:00", "00:00", "(other)", "(other)", "(missing)"]


@pytest.mark.parametrize(
    ("stem", "center", "spread", "role"),
    [
        ("load", (0, 0), 8, "number"),
        ("drift", (3, -3), 2, "number"),
        ("accel", (30, 30), 2, "number"),
        ("pickup", (51.5, 0), 0.1, "place"),
        ("pickup", (6.5, 3.4), 0.1, "place"),
    ],
)
def test_a_place_needs_plausible_coordinates(stem, center, spread, role):
    latitudes, longitudes = np.array(center)[:, None] + spread * NOISE
    plan = build_plan({f"{stem}_lat": latitudes, f"{stem}_long": longitudes})
    assert get_role(plan, f"{stem}_lat") == role
    assert ("geoCols" in get_reason(plan, f"{stem}_lat")) == (role == "number")


@pytest.mark.parametrize(("modulus", "expected"), [(100, False), (15, False), (3, True), (2, True)])
def test_rare_flags_that_never_meet_are_not_one_hot(modulus, expected):
    remainders = np.arange(ROW_COUNT) % modulus
    plan = build_plan({"x": X, "is_vip": remainders == 0, "is_fraud": remainders == 1})
    assert ("one-hot" in get_reason(plan, "is_vip")) == expected


@pytest.mark.parametrize("word_count", [3, 5])
def test_short_titles_suggest_tag_cols(word_count):
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    titles = [" ".join(RANDOM.choice(words, word_count)) for _ in GROUP]
    assert "tagCols" in build_plan({"x": X, "title": titles}).excluded["title"]


def test_dates_stored_as_text_are_left_out():
    dates = pd.date_range("2024-01-01", periods=30).astype(str)[np.arange(ROW_COUNT) % 30]
    assert "asOf" in build_plan({"x": X, "seen": dates}).excluded["seen"]


@pytest.mark.parametrize("name", ["CustomerID", "user", "account_no"])
def test_a_repeating_key_suggests_entity_col(name):
    indices = np.arange(len(X))
    keys = np.where(indices % 11, 1000.0 + indices * 7 % 40, np.nan)
    plan = build_plan({"x": X, name: keys, "customers": indices % 23, "store_id": indices % 29})
    assert "entityCol" in get_reason(plan, name)
    assert "entityCol" not in get_reason(plan, "customers") + get_reason(plan, "store_id")
