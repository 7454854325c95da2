import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.report.plots.migration import render_migration_page
from tests.events.logs import END, make_orders

BEFORE = pd.DataFrame({"id": list("abcdef"), "x": [0.0, 0.1, 0.2, 0.3, 9.0, 9.1]})
AFTER = pd.DataFrame({"id": list("bcdefg"), "x": [0.0, 9.0, 9.0, 9.0, 9.0, 0.0]})


@pytest.fixture(scope="module")
def model():
    return MixClust(k=2, inputCols=["x"]).fit(BEFORE)


def test_moves_arrivals_and_departures_are_counted(model):
    table = model.computeMigration(BEFORE, AFTER, "id")
    assert table.to_dict("split") == {
        "index": [0, 1, "arrived"],
        "columns": [0, 1, "departed"],
        "data": [[1, 2, 1], [0, 2, 0], [1, 0, 0]],
    }
    assert table.attrs["moved_share"] == pytest.approx(0.4)
    assert "<b>" not in render_migration_page(table, {0: "<b>$low$"})


def test_a_repeated_key_is_refused(model):
    with pytest.raises(MixClustError, match="repeats within a snapshot"):
        model.computeMigration(BEFORE, pd.concat([AFTER, AFTER]), "id")


def test_one_log_gives_two_snapshots():
    orders, start = make_orders(), END - pd.Timedelta(days=100)
    model = MixClust(entityCol="customer", timeCol="time").fit(orders)
    orders = orders[(orders["customer"] >= 10) | (orders["time"] > start)]
    table = model.computeMigration(orders, orders, beforeAsOf=start)
    assert table.loc["arrived"].sum() == 10
    assert table.to_numpy().sum() == 300
