from itertools import product

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError
from tests.workflows.customers import predict_labels


def make_orders(row_count, seed, groups=(0, 1, 2)):
    random = np.random.default_rng(seed)
    group = random.choice(groups, row_count)
    return pd.DataFrame(
        {
            "mass": random.normal(20 + 15 * group, 2),
            "price": random.lognormal(3 + group / 2, 1),
            "refund": random.lognormal(2, 0.5, row_count) * (random.random(row_count) < 0.2),
            "balance": random.normal(size=row_count),
            "celsius": random.normal(10 + 4 * (group % 3), 3),
            "shop": np.array(list("abcd"))[np.minimum(group, 3)],
        }
    )


@pytest.fixture(scope="module")
def model():
    return MixClust(k=3, maxSummaries=100).fit(make_orders(1500, 0))


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        *product(["mass", "price", "balance"], [1000, 2.2, 1 / 2.54, 0.001]),
        *product(["refund"], [100, 0.01]),
    ],
)
def test_another_unit_is_refused(model, name, factor):
    rows = make_orders(600, 1)
    message = f"'{name}' is about [0-9,.]+ times {'larger' if factor > 1 else 'smaller'}.*--force"
    for method in (model.update, model.refit):
        with pytest.raises(MixClustError, match=message):
            method(rows.assign(**{name: rows[name] * factor}))


@pytest.mark.parametrize(("factor", "offset"), [(1.8, 32), (1, 273.15), (1, -40)])
def test_another_origin_is_refused(model, factor, offset):
    rows = make_orders(300, 1)
    for method in (model.update, model.refit):
        with pytest.raises(MixClustError, match=r"'celsius'.*force=True"):
            method(rows.assign(celsius=factor * rows["celsius"] + offset))


def test_several_columns_of_one_cluster_are_refused(model):
    rows = make_orders(60, 1, groups=[2])
    with pytest.raises(MixClustError, match=r"'mass' is about 1,000 times larger.*'price' is"):
        model.update(rows.assign(mass=rows["mass"] * 1000, price=rows["price"] * 1000))


@pytest.mark.parametrize(
    "rows",
    [
        make_orders(200, 1, groups=[0]),
        make_orders(200, 1, groups=[2]),
        make_orders(200, 1, groups=[12]),
        make_orders(200, 1).assign(balance=lambda rows: rows["balance"] + 30 * (rows.index > 60)),
        make_orders(200, 1).assign(mass=lambda rows: rows["mass"] * 1.2),
        make_orders(5, 1).assign(price=lambda rows: rows["price"] * 100),
        make_orders(260, 1).assign(mass=lambda rows: rows["mass"] * 100 ** (rows.index >= 200)),
    ],
    ids=["low", "high", "new group", "partial shift", "growth", "few rows", "minority"],
)
def test_other_changes_are_accepted(model, rows):
    assert sum(model.update(rows).clusterSizes.values()) == pytest.approx(1500 + len(rows), abs=2)


def test_gradual_drift_is_accepted_by_small_updates(model):
    for night in range(1, 6):
        model = model.update(make_orders(40, night).eval(f"balance = balance + {0.9 * night}"))
    assert sum(model.clusterSizes.values()) == pytest.approx(1700, abs=2)


def test_a_forced_refit_converts_the_model_to_the_new_unit(model):
    rows = make_orders(1500, 1)
    converted = rows.assign(mass=rows["mass"] * 2.2, celsius=1.8 * rows["celsius"] + 32)
    refitted = model.refit(converted, force=True)
    assert np.mean(predict_labels(refitted, converted) == predict_labels(model, rows)) > 0.99
    assert refitted.refit(converted).alignment.kept == (0, 1, 2)


def make_claims(row_count, seed):
    """`loss` is mostly 0 and has a top code. `is_ill` raises `hormone` and `treated`."""
    random, rows = np.random.default_rng(seed), make_orders(row_count, seed)
    loss = random.lognormal(7.5, 0.3, row_count).round() * (random.random(row_count) < 0.04)
    is_ill = random.random(row_count) < 0.06
    return rows[["mass", "celsius", "shop"]].assign(
        loss=np.where(random.random(row_count) < 0.005, 99999, loss),
        hormone=random.lognormal(2.0 * is_ill, 0.8),
        treated=random.random(row_count) < np.where(is_ill, 0.7, 0.2),
        is_ill=is_ill,
    )


@pytest.fixture(scope="module")
def claims_model():
    return MixClust(k=3, maxSummaries=100, excludeCols=["is_ill"]).fit(make_claims(3000, 0))


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("is_code_converted", [False, True])
def test_another_unit_in_a_sparse_number_is_refused(claims_model, factor, is_code_converted):
    rows = make_claims(2000, 1)
    rows["loss"] *= np.where((rows["loss"] < 99999) | is_code_converted, factor, 1)
    for method in (claims_model.update, claims_model.refit):
        with pytest.raises(MixClustError, match="'loss' is about"):
            method(rows)


def test_rows_selected_by_an_outcome_are_no_other_unit(claims_model):
    rows = make_claims(2000, 1)
    updated = claims_model.update(selected := rows[rows["is_ill"]])
    assert sum(updated.clusterSizes.values()) == pytest.approx(3000 + len(selected), abs=2)
    with pytest.raises(MixClustError, match="'hormone' is about"):
        claims_model.update(rows.assign(hormone=7 * rows["hormone"]))
