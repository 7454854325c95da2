import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError
from tests.workflows.customers import make_customers


def make_accounts(sizes, seed):
    """`tier` and `loans` are constant within group 0, and `channel` is unrelated to the groups."""
    rows, random = make_customers(sizes, seed), np.random.default_rng(seed)
    return rows.assign(
        tier=[f"tier {group}" for group in rows["label"]],
        loans=random.poisson(2 * rows["label"]),
        channel=random.choice(["web", "shop"], len(rows), p=[0.8, 0.2]),
    )


SIZES = {0: 500, 1: 300, 2: 200}
NEW = make_accounts(SIZES, 1)


@pytest.fixture(scope="module")
def model():
    return MixClust(k=3, maxSummaries=100).fit(make_accounts(SIZES, 0))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("plan", "free"),
        ("plan", "n/a"),
        ("plan", None),
        ("tier", "tier 0"),
        ("channel", "web"),
        ("loans", 0),
        ("spend", 0.0),
        ("basket", -1.0),
        ("spend", np.nan),
    ],
)
def test_a_collapsed_column_is_refused(model, name, value):
    for method in (model.refit, model.update):
        with pytest.raises(MixClustError, match=f"collapsed: '{name}' .*force=True.*--force"):
            method(NEW.assign(**{name: value}))


@pytest.mark.parametrize("value", ["free", None])
def test_a_forced_refit_learns_the_constant(model, value):
    table = NEW.assign(plan=value)
    refitted = model.refit(table, force=True).refit(table)
    assert (refitted.alignment.kept, refitted.drift(table).column_shift) == (
        (0, 1, 2),
        pytest.approx(0, abs=1e-6),
    )
    assert "basic" not in refitted.toSQL("customers")


@pytest.mark.parametrize(
    "rows",
    [
        make_accounts({0: 300}, 2),
        make_accounts({5: 300}, 2),
        NEW[:8].assign(plan="free"),
        NEW.assign(plan="new " + NEW["plan"]),
    ],
    ids=["one cluster", "new group", "few rows", "new values"],
)
def test_an_explained_constant_is_accepted(model, rows):
    assert sum(model.update(rows).clusterSizes.values()) == pytest.approx(1000 + len(rows))


def test_a_refit_accepts_the_rows_of_one_cluster(model):
    assert model.refit(make_accounts({0: 300}, 2)).alignment.retired == (1, 2)


def test_an_update_accepts_the_rows_of_one_date():
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(1000) % 50, "D")
    model = MixClust(k=3, maxSummaries=50, inputCols=["spend", "visits", "day"])
    updated = model.fit(NEW.assign(day=dates)).update(NEW.assign(day=pd.Timestamp("2024-06-01")))
    assert sum(updated.clusterSizes.values()) == pytest.approx(2000)
