"""Text answers get their order from the data."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustModel
from tests.features.plans import build_plan

SCALE = ("jamais", "rarement", "parfois", "souvent", "toujours")
BRANDS = np.array(["Acme", "Bolt", "Crest", "Dune"])
ROW_COUNT = 1500


def simulate_answers(levels=SCALE, prefix="q", seed=0):
    """Eight items of one trait, of which every third is reversed."""
    random = np.random.default_rng(seed)
    trait = random.normal(size=(ROW_COUNT, 1)) * np.where(np.arange(8) % 3, 1, -1)
    values = trait + random.normal(0, 0.4, 8) + random.normal(0, 0.8, (ROW_COUNT, 8))
    ranks = np.digitize(values, np.linspace(-1.5, 1.5, len(levels) + 1)[1:-1] * 1.4)
    return pd.DataFrame(np.array(levels, object)[ranks]).add_prefix(prefix)


def with_off_scale_answers(frame):
    random = np.random.default_rng(1)
    frame = frame.mask(random.random(frame.shape) < 0.06, "sans avis")
    frame.loc[:1, "q2"] = "typo"
    return frame.mask(random.random(frame.shape) < 0.02, None)


def get_scales(frame):
    columns = build_plan(frame).columns
    return {c.name: min(c.levels, c.levels[::-1]) for c in columns if c.role == "ordinal"}


@pytest.mark.parametrize("levels", [SCALE, ("b", "a", "c"), tuple("agcfbed")])
def test_order_is_inferred(levels):
    frame = simulate_answers(levels)
    assert get_scales(frame) == dict.fromkeys(frame, levels)


def test_each_battery_has_its_order_despite_absent_and_off_scale_levels():
    first = with_off_scale_answers(simulate_answers())
    first["q1"] = first["q1"].replace("jamais", "rarement")
    second = simulate_answers(("bon", "parfois", "mal"), "r", seed=2)
    expected = dict.fromkeys(first, SCALE) | dict.fromkeys(second, ("bon", "parfois", "mal"))
    assert get_scales(first.join(second)) == expected


@pytest.mark.parametrize("pattern", ["independent", "by column", "two classes", "favorite"])
def test_unordered_levels_stay_categories(pattern):
    random = np.random.default_rng(0)
    probabilities = {
        "independent": random.dirichlet(np.ones(4), (1, 10)),
        "by column": random.dirichlet(np.ones(4), (3, 10)),
        "two classes": random.dirichlet(np.ones(4), (2, 1)),
        "favorite": 0.6 * np.eye(4)[:, None] + 0.1,
    }[pattern]
    cumulative = probabilities[random.integers(len(probabilities), size=ROW_COUNT)].cumsum(axis=2)
    codes = (random.random((ROW_COUNT, 10, 1)) > cumulative).sum(axis=2)
    assert get_scales(pd.DataFrame(BRANDS[codes]).add_prefix("choice")) == {}


def test_inferred_order_is_saved_exported_and_described(tmp_path):
    frame = with_off_scale_answers(simulate_answers())
    MixClust(k=2, categoricalCols=["q7"]).fit(frame).save(str(tmp_path / "model"))
    model = MixClustModel.load(str(tmp_path / "model"))
    plan = model.columnPlan.set_index("column")
    assert plan["role"].tolist() == ["ordinal"] * 7 + ["category"]
    assert " < ".join(SCALE) in plan["reason"]["q0"]
    assert not any(b"typo" in path.read_bytes() for path in tmp_path.rglob("*.txt"))
    assert "to toujours" in model.profile(frame).to_csv()
    labels = model.transform(frame)["prediction"].tolist()
    assert duckdb.sql(model.toSQL("frame", dialect="duckdb")).df()["prediction"].tolist() == labels
    assert [model.predict(row) for row in frame.head(50).to_dict("records")] == labels[:50]
    assert (model.refit(frame).transform(frame)["prediction"] == labels).mean() > 0.97
