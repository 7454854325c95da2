"""Real Delta, behind a Connect server of its own."""

import logging
import os
from pathlib import Path
from unittest import mock

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from mixclust_spark.io import session
from tests.deploy.servers import start_connect_server

pytestmark = pytest.mark.matrix

COLUMNS = "person_id STRING NOT NULL COMMENT 'who', age DOUBLE, spend DECIMAL(9, 2), plan STRING"


@pytest.fixture(scope="module")
def server(delta_jars, tmp_path_factory):
    directory = tmp_path_factory.mktemp("delta")
    # Delta's own Hadoop and Jackson must not come before Spark's.
    delta_paths = [
        j for j in delta_jars.split(",") if Path(j).name.startswith(("delta", "unity", "jts"))
    ]
    settings = session._DELTA_CONF | {
        "spark.driver.extraClassPath": os.pathsep.join(delta_paths),
        "spark.sql.sources.default": "delta",  # as on Databricks
        "spark.databricks.delta.snapshotPartitions": 1,
    }
    (directory / "spark-defaults.conf").write_text(
        "".join(f"{k} {v}\n" for k, v in settings.items())
    )
    # A remote session puts the process, and those that it starts, in Connect mode permanently.
    with (
        start_connect_server(directory, SPARK_CONF_DIR=directory) as url,
        mock.patch.dict(os.environ),
    ):
        remote = SparkSession.builder.remote(url).create()
        yield remote
        remote.stop()


@pytest.fixture
def spark(server, command, monkeypatch):
    """The command runs on this session, and finds a model of three clusters."""
    with monkeypatch.context() as patch:
        patch.setattr(session, "_get_active_session", lambda: None)
        patch.setattr(SparkSession, "active", lambda: None)
        command("fit people.csv --k 3 --output first --model model")
    monkeypatch.setattr(session, "_get_active_session", lambda: server)
    monkeypatch.setattr(SparkSession, "active", lambda: server)
    return server


@pytest.fixture
def assign(command):
    def run_assign(source, output, *arguments, code=0):
        line = ["--output", output, "--overwrite", "--record", "run.json", *arguments]
        return command("assign --model model", source, *line, code=code)

    return run_assign


def get_definition(spark, table):
    detail = spark.sql(f"DESCRIBE DETAIL {table}").first()
    columns = [(f.name, f.nullable, f.metadata.get("comment")) for f in spark.table(table).schema]
    layout = detail.partitionColumns, detail.clusteringColumns
    return detail.description, detail.properties.get("team"), layout, columns[0]


def test_delta_input_is_pinned_while_it_grows(spark, assign, people):
    rows = spark.createDataFrame(people())
    rows.write.saveAsTable("growing")

    def append_rows(record):
        if getattr(record, "stage", "") == "Labelling" and "took" not in record.msg:
            rows.limit(10).write.insertInto("growing")
        return True

    logging.getLogger("mixclust_spark").addFilter(append_rows)
    try:
        record = assign("table:growing", "table:fresh").record
    finally:
        logging.getLogger("mixclust_spark").removeFilter(append_rows)
    assert (record["input_version"], record["rows"]) == (0, 300)
    assert spark.sql("DESCRIBE DETAIL fresh").first().format == "delta"  # the catalog's default
    files = spark.sql("DESCRIBE DETAIL growing").first().location
    assert "holds the files" in assign("table:growing", files, code=2).err


@pytest.mark.parametrize("layout", ["PARTITIONED BY (plan)", "CLUSTER BY (age)"])
@pytest.mark.parametrize("strict", [True, False])
def test_delta_overwrite_keeps_the_definition(spark, assign, people, layout, strict):
    table = f"kept_{layout[0]}_{strict}"
    spark.sql(
        f"CREATE TABLE {table} ({COLUMNS if strict else COLUMNS.replace('NOT NULL', '')}) "
        f"{layout} COMMENT \"Jo's {{segments}}\" TBLPROPERTIES (team = 'sales')"
    )
    spark.sql(f"INSERT INTO {table} VALUES ('old', 1, 1, 'gone')")
    before = get_definition(spark, table)
    assert assign("people.csv", f"table:{table}", "--outlier-col", "odd").record["rows"] == 300
    assert get_definition(spark, table) == before

    # One column is dropped, and another needs more digits.
    people().assign(spend=people().spend + 0.001).to_csv("finer.csv", index=False)
    result = assign("finer.csv", f"table:{table}", code=2 * strict)
    assert ("cannot hold" in result.err, "odd" in spark.table(table).columns) == (strict, strict)
    assert get_definition(spark, table) == before
    earlier = spark.sql(f"SELECT person_id, plan FROM {table} VERSION AS OF 1")
    assert earlier.collect() == [("old", "gone")]


def test_delta_source_with_a_default(spark, assign):
    spark.sql(
        "CREATE TABLE defaults (age DOUBLE, spend DOUBLE DEFAULT 9, plan STRING DEFAULT 'free' "
        "COMMENT 'tier') TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported')"
    )
    spark.sql("INSERT INTO defaults (age) VALUES (25)")
    for _ in ("new", "replaced"):
        assert assign("table:defaults", "table:from_defaults").record["rows"] == 1
    assert spark.table("from_defaults").schema["plan"].metadata == {"comment": "tier"}


@pytest.mark.parametrize("refused", ["DESCRIBE HISTORY", "versionAsOf"])
def test_delta_table_with_masks_is_read_unpinned(spark, assign, people, monkeypatch, refused):
    """Only Databricks refuses these, so that is simulated."""
    spark.createDataFrame(people()).write.mode("ignore").saveAsTable("masked")
    owner, name = (type(spark), "sql") if " " in refused else (type(spark.read), "option")
    original = getattr(owner, name)

    def reject_call(self, text, *arguments):
        if text.startswith(refused):
            raise AnalysisException("[ROW_COLUMN_ACCESS_POLICIES_NOT_SUPPORTED] Time travel.")
        return original(self, text, *arguments)

    monkeypatch.setattr(owner, name, reject_call)
    record = assign("table:masked", "out").record
    assert (record["rows"], "input_version" in record) == (300, False)
    assert "unpinned" in record["warnings"][0]


def test_delta_by_path(spark, assign):
    path = "03:00 [a].delta"
    assign("people.csv", path)
    assert assign(path, "copy.csv", "--prediction-col", "again").record["input_version"] == 0
    assert assign("people.csv", path, "--outlier-col", "odd").record["rows"] == 300
    assert "odd" in spark.read.load(os.path.abspath(path)).columns
    assign("people.csv", path, "--output-format", "parquet", code=2)

    # Only a new table is given the column mapping that such a name needs.
    Path("spaced.csv").write_text("age,spend,plan,a (b)\n25,900,free,1\n")
    assert "columnMapping" in assign("spaced.csv", path, code=2).err
    assign("spaced.csv", "table:spaced")
    assert tuple(spark.table("spaced").first())[-2:] == (1, 0)
