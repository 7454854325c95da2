"""What the plan says of codes, spikes, repeats and noise."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.complications import generate_table
from mixclust_spark import MixClust
from mixclust_spark.features.special_values import find_point_masses, find_unknown_codes
from mixclust_spark.features.variables import Variable
from mixclust_spark.selection.dependence import find_informative


def fit_reasons(frame, **params):
    return MixClust(k=2, **params).fit(frame).columnPlan.set_index("column")["reason"]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([-999, 1, 5, 80, 9999], [-999, 9999]),
        ([1, 40, 80, 99], []),
        ([1, 2, 3, 5000], []),
        ([1, 2, 3, 98], [98]),
    ],
)
def test_only_far_nines_are_codes(values, codes):
    values = np.array(values, float)
    assert list(values[find_unknown_codes(values)]) == codes


@pytest.mark.parametrize(
    ("first", "counts", "expected"),
    [
        (0, [900, 3, 2, 4, 1, 2], [0]),
        (0, [600, 300, 80, 15, 4, 1], []),
        (-1, [60, 300, 400, 200, 30, 9], []),
        (-1, [60, 300, 400, 200, 90, 40, 20, 9, 4, 1], [-1]),
    ],
)
def test_a_point_mass_is_not_part_of_the_distribution(first, counts, expected):
    values = first + np.arange(len(counts), dtype=float)
    assert list(values[find_point_masses(values, np.array(counts))]) == expected


def test_noise_of_any_shape_is_distinguished_from_dependence_and_from_modes():
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 2000)
    noise = [random.lognormal(size=2000), random.random(2000), random.poisson(2, 2000) * 1.0]
    two_modes = random.normal(7 * random.integers(2, size=2000))
    columns = [
        *noise,
        np.cos(angle) + random.normal(0, 0.3, 2000),
        np.sin(angle) + random.normal(0, 0.3, 2000),
        two_modes,
    ]
    variables = [Variable(values, index, index) for index, values in enumerate(columns)]
    assert list(find_informative(variables, np.ones(2000), 2000)) == [False] * 3 + [True] * 3


def test_the_plan_says_which_columns_are_redundant_unrelated_or_coded():
    frame, _ = generate_table("everything", seed=0)
    model = MixClust(k=4).fit(frame)
    column_reasons = model.columnPlan.set_index("column")["reason"]
    assert "restates 'age'" in column_reasons["born"]
    assert "restates 'age'" in column_reasons["band"]
    assert "restates 'town'" in column_reasons["region"]
    assert "unrelated" in column_reasons["n3"]
    assert "999, which may be a code" in column_reasons["tenure"]
    assert "a spike at 0" in column_reasons["loan"]
    assert "exactly as 'lender' does" in column_reasons["rate"]
    assert "another grouping" in column_reasons["t0"]

    profile = model.profile(frame)
    assert set(frame) == set(model.inputKinds) == set(model.drift(frame).columns["column"])
    assert set(frame) <= set(profile)
    assert profile["tenure"] @ profile["share"] == pytest.approx(frame["tenure"].mean())
    assert model.drift(frame).null_rate_change == pytest.approx(0, abs=1e-9)


def test_totals_copies_and_one_hot_columns_are_named():
    assert "follows from" in fit_reasons(generate_table("total", 0, 600)[0])["minutes"]
    frame, random = generate_table("none", 0, 600)[0], np.random.default_rng(1)
    months, price = random.integers(1, 72, 600), random.lognormal(4, 0.4, 600)
    frame = frame.assign(
        months=months, price=price, bill=months * price * random.normal(1, 0.02, 600)
    )
    assert "follows from" in fit_reasons(frame)["bill"]
    assert "restates 'billing'" in fit_reasons(generate_table("noisy_copy", 0, 1500)[0])["shipping"]
    assert "one of 4 one-hot" in fit_reasons(generate_table("one_hot", 0, 600)[0])["shop_v0"]


def test_the_attributes_of_customers_with_several_orders_do_not_become_redundant():
    frame, _ = generate_table("none", seed=0, rows=300)
    orders = frame.loc[frame.index.repeat(8)].assign(amount=np.random.default_rng(0).random(2400))
    assert not fit_reasons(orders).str.contains("restates").any()


def test_a_flag_is_described_by_its_value():
    frame, truth = generate_table("none", seed=0, rows=400, k=2)
    frame = frame[["tenure", "score"]].assign(channel=truth + 1)
    lines = MixClust(k=2).fit(frame).profile(frame)["description"]
    assert sorted(lines.str.extract(r"channel = (\d)")[0]) == ["1", "2"]


def test_float_noise_in_one_cell_changes_nothing():
    frame, _ = generate_table("none", seed=0, rows=600)
    clean = frame.assign(discount=np.resize([0, 0.3, 1], 600))
    noisy = clean.assign(discount=clean["discount"].mask(clean.index == 1, 0.1 + 0.2))
    first, second = (MixClust().fit(variant).transform(clean) for variant in (clean, noisy))
    pd.testing.assert_frame_equal(first, second)


def test_rates_that_a_period_nearly_determines_are_redundant():
    frame, truth = generate_table("none", seed=0)
    random = np.random.default_rng(1)
    period = random.integers(24, size=len(frame))
    rates = {
        f"rate{index}": random.normal(random.normal(size=24)[period], 0.02) for index in range(3)
    }
    frame = frame.assign(period=period.astype(str).astype(object) + "m", **rates)
    assert fit_reasons(frame).filter(like="rate").str.contains("restates 'period'").all()
    assert MixClust().fit(frame).numClusters == len(set(truth))
