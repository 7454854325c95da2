"""Which columns are used by default, and as what."""

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from mixclust_spark.features.column_names import has_code_hint
from tests.frames import get_reasons, get_roles, is_same_partition, make_two_groups, predict_labels

ROWS = 300
GROUP, X = make_two_groups(ROWS)
RANDOM = np.random.default_rng(0)
SCATTERED = RANDOM.choice(10**9, ROWS, replace=False)
COUNTER = np.arange(ROWS)


def fit_beside_x(name, values, **params):
    return MixClust(k=1, **params).fit(pd.DataFrame({"x": X[: len(values)], name: values}))


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("customer_id", SCATTERED, "a key"),
        ("CUSTOMERID", SCATTERED, "a key"),
        ("accountNumber", SCATTERED, "a key"),
        ("invoice_no", SCATTERED.astype(float), "a key"),
        ("id", 2**62 + SCATTERED, "a key"),
        ("id", [7, 3, 9], "a key"),
        ("Unnamed: 0", [0, 1, 5, 6], "a key"),
        ("name", [f"n{index}" for index in range(12)], "a key"),
        ("name", [f"n{index % 280}" for index in COUNTER], "a key"),
        ("visitor_id", COUNTER // 3, "few rows share each value"),
        ("n", RANDOM.permutation(COUNTER), "a row number"),
        ("n", np.delete(np.arange(1000, 1330), np.s_[::11]), "a row number"),
        ("n", COUNTER % 100 + (COUNTER // 100 << 33), "a row number"),
        ("prediction", GROUP, "the output column"),
        ("label", GROUP, "an answer"),
        ("CrossValidator_0a1b2c_rand", RANDOM.random(ROWS), "model selection"),
    ],
)
def test_left_out(name, values, reason):
    model = fit_beside_x(name, values)
    assert get_roles(model) == {"x": "number", name: "left out"}
    assert reason in get_reasons(model)[name]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("amount_paid", SCATTERED, "number"),
        ("lines_of_code", SCATTERED, "number"),
        ("education_num", COUNTER % 16, "number"),
        ("grid_id", X, "number"),
        ("seconds", 1_700_000_000 + 60 * COUNTER, "number"),
        ("seconds", 1_700_000_000 + 10**7 * GROUP + COUNTER, "number"),
        ("day", pd.date_range("2020-01-01", periods=ROWS), "left out"),
        ("store_id", COUNTER % 25, "category"),
        ("zip", 10_000 + COUNTER % 7, "category"),
        ("postcode", [f"{index % 30:05}" for index in COUNTER], "category"),
        ("city", [f"c{index % 25}" for index in COUNTER], "category"),
    ],
)
@pytest.mark.filterwarnings("error::mixclust_spark.MixClustWarning")
def test_used(name, values, role):
    assert get_roles(fit_beside_x(name, values))[name] == role


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("n", COUNTER, "number"),
        ("store_id", COUNTER % 25, "number"),
        ("name", [f"n{index}" for index in COUNTER], "category"),
        ("label", GROUP, "number"),
    ],
)
def test_input_cols_overrule_every_guess(name, values, role):
    assert get_roles(fit_beside_x(name, values, inputCols=["x", name]))[name] == role


def test_a_weight_does_not_turn_a_code_into_a_number():
    model = fit_beside_x("store_id", COUNTER % 25, columnWeights={"store_id": 2})
    assert get_roles(model)["store_id"] == "category"


@pytest.mark.parametrize(
    ("name", "code"),
    [("id", True), ("ID_CLIENTE", True), ("orderId", True), ("user.id", True), ("valid", False),
     ("monkey", False), ("idle", False), ("", False)],
)  # fmt: skip
def test_names_of_codes(name, code):
    assert has_code_hint(name) == code


def test_numbers_stored_as_text_draw_a_warning():
    with pytest.warns(MixClustWarning, match="'charges' holds numbers as text"):
        model = fit_beside_x("charges", [" ", *map(str, X[1:])])
    assert "numbers stored as text" in get_reasons(model)["charges"]


def test_a_category_whose_kept_values_would_hold_few_rows_is_a_key():
    frame = pd.DataFrame(
        {"x": RANDOM.random(18_000), "who": [f"w{index // 12}" for index in range(18_000)]}
    )
    assert "commonest values hold few" in get_reasons(MixClust(k=1).fit(frame))["who"]


@pytest.mark.parametrize(
    "values",
    [list("abc"), list("abcdefghijkl"), [f"c{index % 30}" for index in range(90)], COUNTER],
)
def test_with_nothing_else_a_doubtful_column_is_used(values):
    model = MixClust(k=2).fit(pd.DataFrame({"only": values}))
    assert list(model.inputKinds) == ["only"]


def test_with_only_keys_the_error_gives_each_reason():
    frame = pd.DataFrame({"email": [f"u{index}" for index in COUNTER], "label": GROUP})
    with pytest.raises(MixClustError, match=r"No column is left.*'label': named.*'email': a key"):
        MixClust().fit(frame)


def test_a_key_changes_no_label():
    frame = pd.DataFrame({"x": X, "customer_id": SCATTERED})
    with_key = predict_labels(MixClust(k=2).fit(frame), frame)
    assert is_same_partition(with_key, GROUP)
    assert np.array_equal(with_key, predict_labels(MixClust(k=2).fit(frame[["x"]]), frame))
