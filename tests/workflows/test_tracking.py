import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust
from tests.workflows.customers import make_customers, predict_labels

NAMES = {0: "Active", 1: "Lapsing", 2: "Lost"}
TABLE = make_customers({0: 600, 1: 400, 2: 300}, noise=2)


def make_orders(elapsed_days, seed):
    """`elapsed_days` has the advance of `last_order` in each group."""
    group, random = TABLE["label"].to_numpy(), np.random.default_rng(seed)
    days = np.array(elapsed_days)[group] + random.normal(np.array([-3, -30, -90])[group], 3)
    return TABLE.assign(last_order=pd.Timestamp("2024-01-01") + pd.to_timedelta(days.round(), "D"))


@pytest.mark.parametrize("step", [(30, 30, 30), (365, 365, 365), (30, 30, 0), (60, 0, 0)], ids=str)
@pytest.mark.parametrize(
    "params",
    [
        {"inputCols": ["last_order", "spend", "visits", "plan"]},
        {"inputCols": ["last_order", "basket"]},
        {"inputCols": ["last_order", "spend", "plan"], "method": "modularity"},
    ],
    ids=["mixture", "time alone", "nearest summary"],
)
def test_clusters_keep_their_names_as_time_advances(step, params):
    model = MixClust(k=3, maxSummaries=100, **params).fit(make_orders((0, 0, 0), 0)).rename(NAMES)
    for month in (1, 2):
        table = make_orders(month * np.array(step), month)
        model = model.refit(table)
        assert (model.clusterNames, model.alignment.new) == (NAMES, ())
        assert np.mean(predict_labels(model, table) == table["label"]) > 0.98


def test_a_new_group_is_found_while_time_advances():
    model = MixClust(k=3, maxSummaries=100, inputCols=["last_order", "spend", "visits", "basket"])
    table = make_orders((30, 30, 30), 1)
    arrivals = make_customers({3: 300}, seed=1).assign(last_order=table["last_order"].max())
    refitted = model.fit(make_orders((0, 0, 0), 0)).refit(pd.concat([table, arrivals]))
    assert np.mean(predict_labels(refitted, table) == table["label"]) > 0.98
    assert np.mean(predict_labels(refitted, arrivals) == 3) > 0.95


def test_partitions_of_a_continuum_track_a_steady_drift():
    table = make_customers({0: 2000}, noise=3)[["spend", "visits"]]
    model = first = MixClust(k=5, maxSummaries=100).fit(table)
    for night in range(1, 7):
        model = model.refit(drifted := table.assign(spend=table["spend"] + 1.5 * night))
    assert np.mean(predict_labels(model, drifted) == predict_labels(first, table)) > 0.97
