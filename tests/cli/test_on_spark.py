import csv
import gzip
import json
import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.api.persistence import unpickle
from mixclust_spark.backends.table import is_connect
from mixclust_spark.cli.main import run_command
from mixclust_spark.cli.record import write_record
from mixclust_spark.io import delta, reading, session
from mixclust_spark.io.locations import Location
from mixclust_spark.io.parquet import read_local, read_on_spark
from mixclust_spark.io.saving import codec, stores

GROUPS = [0, 0, 0, 1, 1, 2] * 50
MESSY = (
    'Export of May\n\n"a.b `c`";zip;day;weight;land;note\n'
    + '1,5; 01234 ;31.01.2024;5 kg;NA;"say ""hi""; go"\n' * 40
    + "\n;;;;;\n"
    + "NA;90210;01.02.2024;70 kg;Köln;=1+1\n" * 20
    + '2,5;90210;01.02.2024;70 kg;Köln;"two\nlines;1;2;3;4;5"\n'
    + "62,5;;;;Total;\n"
)


def read_labels(path):
    return pd.read_parquet(Path(path).absolute()).set_index("person_id").prediction


@pytest.fixture
def other_disk(monkeypatch):
    """As on a cluster: nothing shows that Spark's file system is this machine's."""
    monkeypatch.setattr(stores, "_get_default_scheme", lambda _: "hdfs:")
    monkeypatch.setattr(
        session.LazySession, "resolve_location", lambda _, place: replace(place, path=None)
    )


def test_fit_on_the_active_session(on_spark, spark, people):
    seen = pd.Timestamp("2024-07-01 12:00:00.000001")
    rows = people().assign(seen=seen, zoned=seen.tz_localize("UTC"))
    rows = rows.astype({"seen": "datetime64[ns]", "zoned": "datetime64[ns, UTC]"})
    source, out = "in 03:00 [1].parquet", "out 03:00 {2}*"
    rows.assign(fine=rows.seen + pd.Timedelta(5)).to_parquet(source)
    if is_connect(spark):  # it can take either, but not both in one path
        assert "both a colon and" in on_spark("fit", source, "--output", out, code=2).err
        source, out = Path(source).rename("in 03:00.parquet"), "out [1] {2}*"
    result = on_spark("fit", source, "--k", 3, "--output", out, "--record", "r.json")
    assert read_labels(out)[people().person_id].tolist() == GROUPS
    first = pd.read_parquet(Path(out).absolute()).iloc[0]
    assert (first.seen, first.zoned.tz_localize(None)) == (seen, seen)
    assert first.fine == "2024-07-01 12:00:00.000001005"
    assert result.record["engine"] == "spark"
    assert [cluster["rows"] for cluster in result.record["clusters"]] == [150, 100, 50]
    assert spark.range(1).count() == 1  # it is left running


@pytest.mark.parametrize(
    "encoding",
    [
        "utf-8-sig",
        pytest.param("utf-16", marks=pytest.mark.matrix),
        pytest.param("cp1252", marks=pytest.mark.matrix),
    ],
)
def test_executors_read_text_as_this_process_does(on_spark, distributed_text_read, encoding):
    Path("messy.csv").write_text(MESSY.replace("\n", "\r\n").replace("two\r", "two"), encoding)
    on_spark("fit messy.csv --k 2 --output out.csv --encoding", encoding)
    with open("out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["a.b `c`", "zip", "day", "weight", "land", "note", "prediction"]
    assert sorted(rows) == [
        *[["1,5", " 01234 ", "31.01.2024", "5 kg", "NA", 'say "hi"; go', "0"]] * 40,
        ["2,5", "90210", "01.02.2024", "70 kg", "Köln", "two\nlines;1;2;3;4;5", "1"],
        *[["NA", "90210", "01.02.2024", "70 kg", "Köln", "'=1+1", "1"]] * 20,
    ]


def test_the_parsed_copy_goes_to_scratch_and_is_removed(
    on_spark, distributed_text_read, people, monkeypatch
):
    monkeypatch.setattr(session.LazySession, "has_shared_disk", False)
    people(12).to_csv("in.csv", index=False)
    on_spark("fit in.csv --k 3 --output out --scratch tmp")
    assert read_labels("out")[people(12).person_id].tolist() == GROUPS[:12]
    assert os.listdir("tmp") == []


@pytest.mark.matrix
def test_lines_are_skipped_by_position(on_spark, distributed_text_read):
    Path("in.csv").write_text("y,n\n" + "y,n\nn,n\ny,y\nn,y\n" * 40)
    line = "fit in.csv --output out --no-header --skip-lines 1 --k 2 --record r.json"
    assert on_spark(line).record["rows"] == 160


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (b"x,1,2\n", "line 62 of in.csv has 3 cells"),
        (b"x,1,2,K\xf6ln\n", "--encoding"),
    ],
)
def test_a_malformed_line_in_a_large_file_is_reported(
    on_spark, distributed_text_read, people, tail, message
):
    Path("in.csv").write_bytes(people(60).to_csv(index=False).encode() + tail)
    assert message in on_spark("fit in.csv --output out", code=2).err


@pytest.mark.matrix
@pytest.mark.parametrize("location", ["on_spark", "large"])
def test_partitioned_gzipped_parts(on_spark, people, request, location):
    request.getfixturevalue(location)
    for plan, rows in people().groupby("plan"):
        os.makedirs(f"in/plan={plan}")
        text = rows.drop(columns="plan").to_csv(index=False, sep="\t")
        Path(f"in/plan={plan}/part-0.tsv.gz").write_bytes(gzip.compress(text.encode()))
    on_spark("fit in --k 3 --output out")
    assert read_labels("out")[people().person_id].tolist() == GROUPS
    assert set(pd.read_parquet("out").plan) == {"free", "basic", "premium"}


@pytest.mark.matrix
def test_json_lines_and_orc(on_spark, monkeypatch, people):
    monkeypatch.setattr(reading, "get_max_text_bytes", lambda _: 0)
    rows = people().to_dict("records")
    rows[0]["age"] = "NA"
    lines = (json.dumps({**row, "home": {"zip": "01234"}}) + "\n" for row in rows)
    Path("in.jsonl").write_text("".join(lines))
    result = on_spark("fit in.jsonl --k 3 --output out.orc --model m --record r.json")
    assert {c["column"]: c["role"] for c in result.record["columns"]}["age"] == "number"
    on_spark("assign out.orc --model m --prediction-col again --output out.jsonl")
    actual = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    actual.sort(key=lambda row: int(row["person_id"][3:]))
    assert [row["again"] for row in actual] == [row["prediction"] for row in actual] == GROUPS
    assert (actual[0]["age"], actual[0]["home"]) == (None, {"zip": "01234"})

    Path("in.jsonl").write_text('{"age": 25.0000000000000000001, "spend": 900, "plan": "free"}\n{}')
    on_spark("assign in.jsonl --model m --output same --output-format jsonl")
    first, empty = "".join(part.read_text() for part in Path("same").glob("*.json")).splitlines()
    assert first == Path("in.jsonl").read_text().partition("}")[0] + ',"prediction":0}'
    assert list(json.loads(empty)) == ["prediction"]

    Path("bad.jsonl").write_text('{"a": 1}\n{"a": \n')
    assert "JSON" in on_spark("fit bad.jsonl --output o", code=2).err


@pytest.mark.matrix
def test_catalog_tables(on_spark, spark, people):
    spark.createDataFrame(people()).write.option("path", os.path.abspath("files")).saveAsTable(
        "cli_in"
    )
    try:
        line = "fit table:cli_in --k 3 --overwrite --output"
        on_spark(line, "table:cli_out")
        assert spark.table("cli_out").where("prediction = 2").count() == 50
        assert "Delta" in on_spark(line, "table:cli_out", code=2).err
        assert "holds the files" in on_spark(line, "files", code=2).err
        assert "nowhere" in on_spark("fit table:nowhere --output o", code=2).err
    finally:
        for name in ("cli_in", "cli_out"):
            spark.sql(f"DROP TABLE IF EXISTS {name}")


@pytest.mark.matrix
def test_a_store_that_only_spark_reaches(on_spark, other_disk, spark, people):
    directory = Path("2027-01-05T03:00:00 [a] 5%").absolute()
    directory.mkdir()
    people().to_csv(directory / "03:00.csv", index=False)
    line = [
        "fit",
        directory / "03:00.csv",
        "--output",
        directory / "out",
        "--model",
        directory / "m:1",
    ]
    on_spark("", *line, "--k", 3)
    assert Location.from_name(f"{directory.parent}/2027*/*.csv").load(spark, "text").count() == 301
    Path("parts").mkdir()  # Hadoop's own wildcards fail beside a name with a colon
    people().to_csv("parts/1.csv", index=False)
    assert replace(Location.from_name("parts/*.csv"), path=None).load(spark, "text").count() == 301
    assert "such as a dated" in on_spark("", *line, "--k", 2, "--overwrite", code=2).err
    assert read_labels(directory / "out")[people().person_id].tolist() == GROUPS
    assert MixClustModel.load(directory / "m:1").numClusters == 3


def test_a_forbidden_setting_is_refused_and_recorded_in_a_table(on_spark, spark, capsys):
    line = "fit people.csv --output out --conf spark.sql.warehouse.dir=hush --record table:cli_runs"
    try:
        assert [run_command(line.split()) for _ in "ab"] == [2, 2]
        assert "does not let a job set spark.sql.warehouse.dir" in capsys.readouterr().err
        rows = spark.table("cli_runs").collect()
        assert [json.loads(row.record)["exit_code"] for row in rows] == [2, 2]
        assert "hush" not in str(rows)
    finally:
        spark.sql("DROP TABLE IF EXISTS cli_runs")


def test_a_setting_that_serverless_lacks_is_refused(on_spark, spark, monkeypatch, people):
    def reject_setting(*_):
        raise AnalysisException("[CONFIG_NOT_AVAILABLE] Configuration is not available.")

    people().assign(at=pd.Timestamp(1)).to_parquet("in.parquet")
    monkeypatch.setattr(type(spark.conf), "set", reject_setting)
    assert "nanoseconds" in on_spark("fit in.parquet --output out", code=2).err
    assert "--conf" in on_spark("fit people.csv --output out --conf a.b=1", code=2).err


def test_the_record_is_added_to_a_shared_directory(spark, working_directory):
    location = replace(Location.from_name("runs"), path=None)
    for result in ("failed", "done"):
        record = {"started": "now", "command": "fit", "result": result}
        write_record(record, location, SimpleNamespace(session=spark))
    results = [
        json.loads(part.read_text())["result"] for part in working_directory.glob("runs/part-*")
    ]
    assert sorted(results) == ["done", "failed"]


def test_communities(on_spark):
    edges = ["Bob,bob", "bob,NA", "NA,Bob", "01,1", "1,1.0", "1.0,01", "Bob,1"]
    Path("edges.csv").write_text("Source,Target\n" + "\n".join(edges))
    result = on_spark("communities edges.csv --output out --record r.json")
    groups = pd.read_parquet("out").groupby("prediction").id.agg(frozenset)
    assert set(groups) == {frozenset(["Bob", "bob", "NA"]), frozenset(["01", "1", "1.0"])}
    assert result.record["modularity"] == pytest.approx(6 / 7 - 1 / 2)
    assert "--src" in on_spark("communities people.csv --output o", code=2).err


@pytest.mark.matrix
def test_update_is_retried_safely_without_a_shared_disk(on_spark, monkeypatch, people):
    monkeypatch.setattr(session.LazySession, "has_shared_disk", False)
    on_spark("fit people.csv --k 3 --output out --model model")
    for rows in (people(60, seed=1), people(60, seed=1)[::-1]):
        rows.to_csv("new.csv", index=False)
        on_spark("update new.csv --model model --overwrite")
        assert MixClustModel.load("model").clusterSizes == {0: 180, 1: 120, 2: 60}


@pytest.mark.parametrize("is_remote", [False, True])
def test_parquet_times_are_read_at_any_depth(spark, working_directory, is_remote):
    time, duration = pa.timestamp("ns"), pa.duration("ms")
    event = pa.struct({"a.b": time, "waits": pa.list_(duration)})
    columns = {
        "event": pa.array([{"a.b": -1000, "waits": [1500, None]}, None], event),
        "by_key": pa.array([[("k", 1005)], None], pa.map_(pa.string(), time)),
        "wait": pa.array([90, None], pa.duration("s")),
    }
    pq.write_table(pa.table(columns), "in 1%.parquet")
    location = Location.from_name("in 1%.parquet")
    with ExitStack() as cleanup:
        lazy_session = session.LazySession(None, {}, False, cleanup)
        data = read_on_spark(replace(location, path=None) if is_remote else location, lazy_session)
        first, second = data.frame.collect()
        output = data.label_rows(lambda frame: frame, "parquet", ()).first()
        data.frame.select("wait").write.parquet(str(working_directory / "out"))
    assert first.event == (datetime(1969, 12, 31, 23, 59, 59, 999_999), [timedelta(0, 1.5), None])
    assert (first.wait, second) == (timedelta(0, 90), (None, None, None))
    assert output.by_key == {"k": "1970-01-01 00:00:00.000001005"}
    assert read_local(Location.from_name("out")).table["wait"].to_pylist() == [
        timedelta(0, 90),
        None,
    ]


def test_a_released_model_reads_a_duration_as_it_did(on_spark, spark, people):
    rows = people()[["person_id"]].assign(wait=[60_000 * group + 7 for group in GROUPS])
    model = MixClust(k=3, inputCols=["wait"]).fit(spark.createDataFrame(rows))
    rows.astype({"wait": "timedelta64[ms]"}).to_parquet("in.parquet")
    model.save(str(Path("new").absolute()))
    assert "was bigint" in on_spark("assign in.parquet --model new --output out", code=2).err

    document, arrays = codec.encode_record(model._to_record())
    unpickle("MixClustModel", False, model.uid, document, arrays, version=2).save("released")
    on_spark("assign in.parquet --model released --output out")
    assert read_labels("out")[rows.person_id].tolist() == GROUPS


def test_the_callers_spark_errors_are_unchanged_after_a_run(spark, monkeypatch):
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        monkeypatch.delitem(logging.root.manager.loggerDict, name, raising=False)
    with ExitStack() as cleanup:
        assert session.LazySession(None, {}, False, cleanup).session is spark
    with pytest.raises(AnalysisException, match="absent"):
        spark.sql("SELECT absent").collect()


def test_intervals_become_text_for_delta(spark):
    rows = spark.sql("SELECT INTERVAL 90 SECOND AS `a.b`, array(INTERVAL 1 YEAR) AS years, 1 AS x")
    expected = "INTERVAL '90' SECOND", ["INTERVAL '1' YEAR"], 1
    assert delta.cast_intervals(rows).collect() == [expected]


def test_durations_in_different_units_are_refused(on_spark):
    Path("in").mkdir()
    for index, unit in enumerate(["s", "ms", "s"]):
        pq.write_table(pa.table({"wait": pa.array([1], pa.duration(unit))}), f"in/{index}.parquet")
    assert "'wait' in different units" in on_spark("fit in --output out", code=2).err


def test_session_settings_are_restored_after_a_failure(on_spark, spark):
    key = "spark.sql.shuffle.partitions"
    expected = spark.conf.get(key)
    on_spark(f"fit table:absent --output out --conf {key}=7 --conf a.b=1", code=2)
    assert (spark.conf.get(key), spark.conf.get("a.b", None)) == (expected, None)
