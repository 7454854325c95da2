import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import generate_separated_clusters
from mixclust_spark import MixClust
from mixclust_spark.features.scaling import fit_scale

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=5000)


def fit_value_scale(values, scaling="auto"):
    distinct, counts = np.unique(np.asarray(values, float), return_counts=True)
    return fit_scale(distinct, counts.astype(float), scaling)


def test_named_scalings_by_hand():
    assert fit_value_scale([1, 1, 5, 5], "standard")[3:5] == (3, 2)
    assert fit_value_scale([1, 2, 5], "minmax")[3:5] == (1, 4)
    assert fit_value_scale([1, 2, 5], "none").spread == 1
    assert fit_value_scale([0, 3, 6, 9]).spread == 3


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (NORMAL, "range"),
        (np.exp(NORMAL), "arcsinh"),
        (-np.exp(NORMAL), "arcsinh"),
        (np.exp(NORMAL) * (RNG.random(5000) < 0.1), "arcsinh"),
        (NORMAL + 15 * (np.arange(5000) < 250), "range"),
        (NORMAL + 30 * (np.arange(5000) < 5), "range"),
    ],
)
def test_only_long_tails_use_arcsinh(values, name):
    assert fit_value_scale(values).name == name


def test_an_almost_constant_column_is_not_inflated():
    assert (
        fit_value_scale(np.arange(5000) == 0).spread == fit_value_scale(np.arange(5000) % 2).spread
    )


def test_one_far_value_does_not_flatten_a_small_column():
    assert fit_value_scale([*NORMAL[:60], 500]).spread < 2.5 * fit_value_scale(NORMAL[:60]).spread


def fit_weights(frame, **params):
    return MixClust(k=2, **params).fit(frame).columnPlan.set_index("column")["weight"]


def test_noise_is_weighed_down_unless_it_has_groups_of_its_own():
    frame = generate_separated_clusters((1, 1, 1), 5000, noise=True).assign(
        two=NORMAL + 9 * RNG.integers(0, 2, 5000)
    )
    weights = fit_weights(frame)
    assert weights.filter(regex="^[nm]").max() == 0.1
    assert weights.filter(regex="^[xt]").min() == 1
    assert fit_weights(frame, scaling="standard").filter(regex="^n").min() == 1


def test_unrelated_columns_keep_their_weight():
    assert fit_weights(pd.DataFrame(RNG.random((2000, 5)))).min() > 0.95


@pytest.mark.parametrize("unit", [1, -1e-6, 1e9])
def test_amounts_are_made_normal_in_any_unit(unit):
    amounts = unit * (7 + np.exp(1.2 * NORMAL))
    scale = fit_value_scale(amounts)
    curved = np.arcsinh((amounts - scale.center) / scale.spread)
    assert abs(np.corrcoef(curved, NORMAL)[0, 1]) > 0.99
