"""The query gives the labels of `transform` regardless of column names, collations and filters."""

import re
from functools import cache

import duckdb
import jinja2
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from mixclust_spark.export.dialects import DIALECTS
from tests.export.test_sql import (
    assert_matches_transform,
    load_postgres,
    run_in_duckdb,
    run_in_postgres,
)

# 15 characters stay within PostgreSQL's limit of 63 bytes.
NAME = st.text(st.characters(exclude_categories=["Cs"], min_codepoint=1), min_size=1, max_size=15)
NAMES = st.lists(
    NAME.filter(lambda name: name.lower() not in ("row", "prediction")),
    min_size=4,
    max_size=4,
    unique_by=lambda name: name.replace("`", "").lower(),
)


def make_table(names=("a", "b", "c", "d")):
    """Two numbers, a category, a column that is not clustered on, and `row`."""
    random, cluster = np.random.default_rng(0), np.arange(60) % 3
    columns = [
        pa.array(random.normal(5 * cluster), mask=np.arange(60) % 10 == 0),
        random.normal(4 * (cluster == 1)),
        np.array(["x", "X", "y"])[cluster],
        random.random(60),
        np.arange(60),
    ]
    return pa.table(columns, [*names, "row"])


@cache
def fit_model(names=("a", "b", "c")):
    table = make_table([*names, "unused"]).select(range(3))
    return MixClust(k=3, inputCols=list(names)).fit(table)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(names=NAMES)
@example(names=["年齢", "収入", "город", "_"])
@example(names=["score", "_mc0_score", "p", "_SCORE"])
@example(names=["t", "placeholder_0", "a\nb\\1", "source_t"])
def test_names_in_any_script(postgres, names):
    model, table = fit_model(tuple(names[:-1])), make_table(names)
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), table), table)
    load_postgres(postgres, table)
    actual = run_in_postgres(postgres, model.toSQL("customers", "postgres"))
    assert_matches_transform(model, actual, table)
    for dialect in ("spark", "snowflake", "bigquery"):
        query = sqlglot.parse_one(model.toSQL("customers", dialect), dialect)
        columns = {c.name.lower() for c in query.find_all(sqlglot.exp.Column) if c.table == "t"}
        assert columns
        assert columns <= {name.lower() for name in names}


def test_columns_named_like_the_steps_have_no_effect(postgres):
    model, table = fit_model(), make_table()
    for index, step in enumerate(dict.fromkeys(re.findall(r"\b_\w+", model.toSQL("t")))):
        table = table.append_column(step.upper() if index % 2 else step, pa.array([0.5] * 60))
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), table), table)
    load_postgres(postgres, table)
    actual = run_in_postgres(postgres, model.toSQL("customers", "postgres"))
    assert_matches_transform(model, actual, table)


def test_an_existing_output_column_is_replaced_or_fails(postgres):
    model, table = fit_model(), make_table()
    stale = table.append_column("Prediction", pa.array([7] * 60))
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), stale), table)
    load_postgres(postgres, table.append_column("prediction", pa.array([7] * 60)))
    with pytest.raises(Exception, match='"prediction" is ambiguous'):
        run_in_postgres(postgres, model.toSQL("customers", "postgres"))
    with pytest.raises(MixClustError, match=r"'A' is an input of the model\. Set nameCol"):
        model.copy({"nameCol": "A"}).toSQL("customers")


def test_spark_handles_names_filters_and_an_existing_output(spark, in_spark):
    names = ("年\n齢", "_score", "t")
    model, table = fit_model(names), make_table([*names, "__SCORE"])
    frame, sql = in_spark(table), model.toSQL("customers", "spark")
    frame.createOrReplaceTempView("customers")
    assert_matches_transform(model, spark.sql(sql).toArrow(), table)
    assert spark.sql(sql).where("prediction = 1").count() == 20
    plan = spark.sql(f"EXPLAIN SELECT * FROM ({sql}) WHERE prediction = 1").first()[0]
    assert plan.rindex("Filter (") < plan.index("Generate")  # the filter was not pushed down
    frame.selectExpr("*", "7 AS PREDICTION").createOrReplaceTempView("customers")
    with pytest.raises(Exception, match="AMBIGUOUS"):
        spark.sql(sql).collect()


def test_names_that_differ_only_in_case_are_never_confused():
    model = fit_model(("a", "A", "c"))
    with pytest.raises(MixClustError, match="'A' and 'a' differ only in letter case"):
        model.toSQL("customers")
    assert {'t."a"', 't."A"'} <= set(re.findall(r't\."\w"', model.toSQL("t", "snowflake")))


def test_snowflake_quotes_only_its_own_reserved_words():
    sql = fit_model(("start", "time", "my plan")).toSQL("customers", "snowflake")
    assert set(re.findall(r'\bt\.(".*?"|\w+)', sql)) == {'"START"', "time", '"my plan"'}


def test_dbt_renders_names_as_text():
    model = fit_model(("{{ 1 + 1 }}", "{% x", "{#"))
    rendered = jinja2.Template(model.toSQL("{{ ref('customers') }}")).render(ref=str)
    assert rendered == model.toSQL("customers")


@pytest.mark.parametrize("default_collation", ["binary", "nocase"])
def test_duckdb_ignores_collations(default_collation):
    frame = pd.DataFrame({"grade": ["a", "A", "á"] * 20})
    model = MixClust(k=3).fit(frame)
    with duckdb.connect(config={"default_collation": default_collation}) as connection:
        connection.execute("CREATE TABLE grades (grade TEXT COLLATE NOCASE.NOACCENT)")
        connection.append("grades", frame)
        actual = connection.sql(model.toSQL("grades")).df()
    assert actual["prediction"].tolist() == model.transform(frame)["prediction"].tolist()


@pytest.mark.parametrize(
    "params", [{}, {"method": "annce", "scaling": "none"}, {"relativeCols": [["a", "b"]]}]
)
def test_postgres_does_not_underflow(postgres, params):
    cluster, large = np.arange(120) % 3, np.linspace(80, 90, 120)
    tiny = np.resize([0, 5e-324, 1e-300, 1e-170, 1e-50, 1e-44, 0], 120)
    values = {name: np.where(cluster == index, large, tiny) for index, name in enumerate("ab")}
    table = pa.table(values | {"c": np.where(cluster == 2, large, tiny), "row": np.arange(120)})
    model = MixClust(k=3, excludeCols=["row"], **params).fit(table)
    load_postgres(postgres, table)
    actual = run_in_postgres(postgres, model.toSQL("customers", "postgres"))
    assert_matches_transform(model, actual, table)


def test_a_query_too_long_for_a_bigquery_view_warns(monkeypatch):
    monkeypatch.setitem(DIALECTS, "bigquery", DIALECTS["bigquery"]._replace(max_view_length=900))
    with pytest.warns(MixClustWarning, match="900 in a view. Store the result as a table"):
        fit_model().toSQL("customers", "bigquery")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"pair": [[1.0]]}, "length is not 2"), ({"lat": [95.0]}, "latitude out of range")],
)
def test_values_that_transform_refuses_fail_the_query(postgres, change, message):
    values = np.random.default_rng(0).normal(np.arange(60) % 2 * 20, 1, (4, 60))
    table = pa.table({"lat": values[0], "lon": values[1], "pair": values[2:].T.tolist()})
    model = MixClust(k=2, geoCols=[["lat", "lon"]], method="annce").fit(table)
    invalid = pa.table(table.slice(0, 1).to_pydict() | change)
    with pytest.raises(duckdb.Error, match=message):
        run_in_duckdb(model.toSQL("customers"), invalid)
    load_postgres(postgres, invalid)
    with pytest.raises(Exception, match=message):
        run_in_postgres(postgres, model.toSQL("customers", "postgres"))
