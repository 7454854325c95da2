"""Rules are executed in DuckDB, and in Spark for its types and identifiers."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixclust_spark import MixClust
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.fields import Field
from mixclust_spark.workflows import sampling
from tests.workflows.customers import make_customers

SCORES = """
SELECT sum(w * member * matched) / sum(w * matched), sum(w * member * matched) / sum(w * member)
FROM (SELECT w, (prediction = {})::INT AS member, coalesce({}, false)::INT AS matched FROM rows)"""


@pytest.mark.parametrize("sample", [400, 50_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_precision_and_recall_are_those_of_running_the_rule(monkeypatch, sample, weighted):
    frame = make_customers({0: 600, 1: 400, 2: 300, 3: 40}, noise=3)
    frame["w"] = 1 + frame.index % 7 / 3 * weighted
    frame.loc[::4, "spend"] = frame.loc[::5, "region"] = None
    frame.loc[::50, "visits"] = 9999  # a code for unknown, which SQL compares as it is
    model = MixClust(k=4, maxSummaries=100, weightCol="w" if weighted else None).fit(frame)
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", sample)
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", sample)
    actual, database = model.rules(frame), duckdb.connect()
    database.register("rows", model.transform(frame))
    assert list(actual["cluster"]) == [0, 1, 2, 3]
    for cluster, rule, *scores in actual.itertuples(index=False):
        assert database.sql(SCORES.format(cluster, rule)).fetchall()[0] == pytest.approx(scores)
        assert rule.count(" AND ") <= 3
    assert actual["precision"].mean() > 0.8
    assert actual["recall"].mean() > 0.7
    pd.testing.assert_frame_equal(model.rules(frame[::-1]), actual)


@pytest.mark.parametrize("weighted", [False, True])
def test_any_row_meets_exactly_one_exclusive_rule(weighted):
    frame = make_customers({0: 600, 1: 400, 2: 300, 3: 40}, noise=3)
    frame["w"] = 1 + frame.index % 7 / 3 * weighted
    frame.loc[::4, "spend"] = frame.loc[::5, "region"] = None
    model = MixClust(k=4, maxSummaries=100, weightCol="w" if weighted else None).fit(frame)
    actual, database = model.rules(frame, exclusive=True), duckdb.connect()
    database.register("rows", rows := model.transform(frame))
    for cluster, rule, *scores in actual.itertuples(index=False):
        assert database.sql(SCORES.format(cluster, rule)).fetchall()[0] == pytest.approx(scores)
    sizes = rows.groupby("prediction")["w"].sum()
    assert actual.attrs["agreement"] == pytest.approx(np.average(actual["recall"], weights=sizes))
    assert actual.attrs["agreement"] > 0.85
    pd.testing.assert_frame_equal(model.rules(frame[::-1], exclusive=True), actual)

    random = np.random.default_rng(0)
    later = frame.apply(lambda column: column.sample(frac=1, random_state=random).to_numpy())
    later = later.mask(random.random(later.shape) < 0.3)
    later.loc[::3, "region"] = "a new region"
    database.register("later", later)
    match_count = " + ".join(f"coalesce({rule}, false)::INT" for rule in actual["rule"])
    assert database.sql(f"SELECT DISTINCT {match_count} FROM later").fetchall() == [(1,)]


def test_a_small_cluster_gets_an_exclusive_rule():
    x = np.random.default_rng(0).normal(np.repeat([0, 20, 60], [2500, 2490, 10]))
    frame = pd.DataFrame({"x": x})
    actual = MixClust(k=3, maxSummaries=60).fit(frame).rules(frame, exclusive=True)
    assert (actual["recall"] == 1).all()
    assert [rule.count("x <") + rule.count("x >") for rule in actual["rule"]] == [1, 2, 1]


def test_exclusive_rules_of_one_cluster(model, shoppers):
    actual = model.rules(shoppers[:300], exclusive=True)
    assert (list(actual["rule"]), actual.attrs) == (["true", "false", "false"], {"agreement": 1})


def test_a_rule_has_no_needless_predicate(model, shoppers):
    actual = model.rules(shoppers)
    assert (actual[["precision", "recall"]] > 0.97).all(axis=None)
    assert " AND " not in actual["rule"][0] + actual["rule"][1]


def test_one_cluster_and_a_cluster_with_no_rows(model, shoppers):
    actual = model.rules(shoppers[:300])
    assert list(actual["rule"]) == ["true", "false", "false"]
    assert list(actual["precision"].isna()) == [False, True, True]


@given(st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=2, unique=True).map(sorted))
def test_a_threshold_separates_the_two_values(ends):
    assert ends[0] < Number(field=Field(("x",), "number")).choose_threshold(*ends) <= ends[1]


def test_a_threshold_is_round():
    cut = Number(field=Field(("x",), "number")).choose_threshold
    assert (cut(912.4, 1130.2), cut(36, 37), cut(-0.3, 0.2), cut(0.121, 0.138)) == (
        1000,
        37,
        0,
        0.13,
    )


def test_rules_on_every_type_and_name_run_in_spark(in_spark):
    steps = np.arange(60) % 20 + 100 * (np.arange(60) % 3 == 0)
    high, seconds = steps >= 100, steps * 3607
    columns = {
        "select": np.where(high, "it's \\ ${x}\n", "' OR 1=1 --"),
        "a.b `c` ${d}": steps / 7,
        "nan": pa.array(np.where(np.arange(60) % 5, steps / 3, np.nan)),
        "flag": high,
        "zip_code": high + 10,
        "huge": steps + 2**60,
        "day": pa.array(steps.astype("datetime64[D]")),
        "clock": pa.array(seconds * 10**6, pa.timestamp("us")),
        "instant": pa.array(seconds * 10**6, pa.timestamp("us", "UTC")),
        "list": [[step / 2] for step in steps],
        "struct": [{"from": step / 2} for step in steps],
    }
    frame, counts, expected, partitions = in_spark(columns), [], [], []
    for name, values in columns.items():
        local = pa.table({name: values}).to_pandas()
        model = MixClust(k=2).fit(local)
        actual = model.rules(frame if name == "nan" else local)
        for rule, precision, recall in actual.iloc[:, 1:].itertuples(index=False):
            assert precision * recall > 0.75, rule
            counts.append(f"count_if({rule})")
        exclusive = model.rules(frame if name == "nan" else local, exclusive=True)["rule"]
        partitions.append(f"count_if((({exclusive[0]}) IS TRUE) <> (({exclusive[1]}) IS TRUE))")
        sizes = model.transform(local)["prediction"].value_counts().sort_index()
        expected += list(sizes * actual["recall"] / actual["precision"])
    assert list(frame.selectExpr(*counts).first()) == pytest.approx(expected)
    assert set(frame.selectExpr(*partitions).first()) == {60}
