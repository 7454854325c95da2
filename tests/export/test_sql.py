from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot

from mixclust_spark import MixClust, MixClustError, load
from mixclust_spark.export.dialects import DIALECTS
from tests.export.edge_cases import MODELS, NAMES, make_edge_case_table

TABLE = make_edge_case_table(2000, 1).append_column("row", pa.array(range(2000)))
POSTGRES_TYPES = {
    "double": "float8",
    "int64": "int8",
    "string": "text",
    "bool": "bool",
    "timestamp[us, tz=UTC]": "timestamptz",
    "date32[day]": "date",
    "list<item: string>": "text[]",
    "list<item: double>": "float8[]",
}


def list_model_params(count):
    """Mark the models after the first `count`, which repeat an assigner, as `matrix`."""
    return [*MODELS[:count], *(pytest.param(m, marks=pytest.mark.matrix) for m in MODELS[count:])]


def run_in_duckdb(sql, table=TABLE):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("customers", table)
        return connection.sql(sql).to_arrow_table()


def load_postgres(connection, table):
    from psycopg import sql

    columns = (
        sql.SQL("{} " + POSTGRES_TYPES[str(f.type)]).format(sql.Identifier(f.name))
        for f in table.schema
    )
    connection.execute("DROP TABLE IF EXISTS customers")
    connection.execute(sql.SQL("CREATE TABLE customers ({})").format(sql.SQL(",").join(columns)))
    with connection.cursor().copy("COPY customers FROM STDIN") as copy:
        for row in table.to_pylist():
            copy.write_row(list(row.values()))


def run_in_postgres(connection, sql):
    cursor = connection.execute(sql)
    names, columns = [column.name for column in cursor.description], zip(*cursor, strict=True)
    return pa.table([pa.array(column) for column in columns], names)


def assert_matches_transform(model, actual, table=TABLE):
    expected, actual = model.transform(table), actual.sort_by("row")
    assert actual.column_names == expected.column_names
    assert len(set(expected["prediction"].to_pylist())) > 1
    for name in actual.column_names[table.num_columns :]:
        assert actual[name].to_pylist() == expected[name].to_pylist()


def get_named_model(models, name):
    return models(name).copy({"nameCol": 'the "name" `x`'})


@pytest.fixture(scope="module")
def loaded_postgres(postgres):
    load_postgres(postgres, TABLE)
    return postgres


def test_the_models_cover_every_assigner(models):
    fits = {name: models(name)._fitted for name in MODELS[:7]}
    assigners = {name: type(fit.clustering.assigner).__name__ for name, fit in fits.items()}
    assert (assigners["free shape"], assigners["edited"]) == ("GaussianMixture", "NestedAssigner")
    assert assigners["shortlists"] == "NearestSummary"
    assert fits["shortlists"].shortlists is not None
    assert fits["auto"].clustering.assigner.loadings.size
    assert len(fits["own correlations"].clustering.assigner.loadings) == 2


@pytest.mark.parametrize("name", list_model_params(9))
def test_in_duckdb(models, name):
    model = get_named_model(models, name)
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers")))


@pytest.mark.parametrize("name", list_model_params(7))
def test_in_postgresql(models, loaded_postgres, name):
    model = get_named_model(models, name)
    actual = run_in_postgres(loaded_postgres, model.toSQL("public.customers", dialect="PostgreSQL"))
    assert_matches_transform(model, actual)


@pytest.mark.parametrize("name", list_model_params(2))
def test_in_spark(models, spark, in_spark, name):
    model = get_named_model(models, name)
    in_spark(TABLE).createOrReplaceTempView("edge_cases")
    assert_matches_transform(model, spark.sql(model.toSQL("edge_cases", "spark")).toArrow())


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
@pytest.mark.parametrize("name", ["auto", "free shape", "shortlists"])
def test_the_other_dialects_parse_as_one_select(models, dialect, name):
    (query,) = sqlglot.parse(
        get_named_model(models, name).toSQL("shop.customers", dialect), dialect
    )
    assert query.named_selects == ["*", "prediction", 'the "name" `x`']
    texts = {literal.name for literal in query.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert name != "auto" or NAMES[0] in texts


def test_no_value_reads_as_a_template_but_a_dbt_relation_does(models):
    sql = models("auto").copy({"nameCol": "name"}).toSQL("{{ ref('customers') }}")
    assert (sql.count("{{"), sql.count("{%")) == (1, 0)
    assert "FROM {{ ref('customers') }} AS t" in sql


@pytest.mark.parametrize("name", ["mixture", "free_shape", "density_peaks"])
def test_a_format_1_model_is_exported(name):
    directory = Path(__file__).parents[1] / "io" / "format1"
    model = load(directory / name).setOutlierCol(None)
    table = pq.read_table(directory / "expected.parquet", columns=list(model.inputKinds))
    table = table.append_column("row", pa.array(range(len(table))))
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), table), table)


def test_structs_durations_and_one_cluster():
    values = np.arange(40) % 2 * 100 + np.arange(40)
    table = pa.table(
        {
            "a": pa.StructArray.from_arrays([pa.array(values * 1.5)], ["b c"]),
            "wait": pa.array(values[::-1] ** 2, pa.duration("s")),
            "row": range(40),
        }
    )
    model = MixClust(k=2, excludeCols=["row"]).fit(table)
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), table), table)
    single = run_in_duckdb(model.recluster(k=1).toSQL("customers"), table)
    assert single["prediction"].to_pylist() == [0] * 40
    with pytest.raises(MixClustError, match=r"'wait' is a duration.*excludeCols"):
        model.toSQL("customers", "bigquery")


@pytest.mark.parametrize(
    ("table", "dialect", "message"),
    [
        ("t; DROP TABLE t", "duckdb", "must name one table"),
        ("a JOIN b", "postgres", "must name one table"),
        ("", "spark", "table must be"),
        ("t", "oracle", "dialect must be one of duckdb"),
    ],
)
def test_invalid_arguments_are_rejected(models, table, dialect, message):
    with pytest.raises(MixClustError, match=message):
        models("free shape").toSQL(table, dialect)


def test_a_query_over_the_length_limit_is_rejected(models, monkeypatch):
    monkeypatch.setitem(DIALECTS, "bigquery", DIALECTS["bigquery"]._replace(max_query_length=900))
    with pytest.raises(MixClustError, match=r"bigquery allows 900\. Fit with fewer columns"):
        models("free shape").toSQL("t", "bigquery")


def test_a_value_outside_a_detected_cycle_is_not_wrapped():
    random, cluster = np.random.default_rng(0), np.arange(600) % 3
    hours = (8 * cluster + random.integers(-3, 4, 600)) % 24
    table = pa.table({"hour": hours, "z": random.normal(2 * cluster), "row": np.arange(600)})
    model = MixClust(k=3, excludeCols=["row"]).fit(table)
    assert model.columnPlan.set_index("column")["role"]["hour"] == "cycle"
    table = table.set_column(0, "hour", pa.array(np.resize([-999, 24, 33, 9, 0], 600)))
    assert_matches_transform(model, run_in_duckdb(model.toSQL("customers"), table), table)
