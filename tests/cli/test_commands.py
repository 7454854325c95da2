import csv
import datetime
import decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.io import resources, session, writers

GROUPS = [0, 0, 0, 1, 1, 2] * 50
FIT = "fit people.csv --k 3 --output out --model model"


def test_fit_labels_the_rows_and_prints_the_plan_and_clusters(mixclust, people):
    result = mixclust(FIT, "--record", "run.json", "--report", "report.html")
    expected = people().assign(prediction=GROUPS)
    pd.testing.assert_frame_equal(pd.read_parquet("out"), expected, check_dtype=False)
    words = [line.split() for line in result.out.splitlines()]
    assert ["person_id", "left", "out"] in [line[:3] for line in words]
    summary_rows = [line[:3] for line in words if line[:1] in (["0"], ["1"], ["2"])]
    assert summary_rows == [["0", "150", "50.0%"], ["1", "100", "33.3%"], ["2", "50", "16.7%"]]
    assert " ..." not in result.err
    assert "\x1b" not in result.out + result.err
    assert "premium" in Path("report.html").read_text(encoding="utf-8")

    record = result.record
    assert (record["result"], record["exit_code"], record["rows"]) == ("done", 0, 300)
    assert record["settings"]["k"] == 3
    assert [cluster["rows"] for cluster in record["clusters"]] == [150, 100, 50]
    assert {"Reading", "Profiling", "Labelling"} <= set(record["timings"])


def test_the_command_agrees_with_the_library(mixclust, people):
    mixclust("fit people.csv --output out --k 7 --exclude plan --outlier-col score")
    model = MixClust(k=7, excludeCols=["plan"], outlierCol="score").fit(people())
    expected = model.transform(people())
    pd.testing.assert_frame_equal(pd.read_parquet("out"), expected, check_dtype=False)


def test_assign_reads_text_as_the_model_was_fitted(mixclust):
    mixclust(FIT)
    Path("new.csv").write_text("PLAN;Spend;age;note\nPremium;500,5;65;x\nfree;900;25;y\n")
    mixclust("assign new.csv --model model --output new.tsv --prediction-col segment")
    assert Path("new.tsv").read_text().splitlines() == [
        "PLAN\tSpend\tage\tnote\tsegment",
        "Premium\t500,5\t65\tx\t2",
        "free\t900\t25\ty\t0",
    ]


def test_assign_of_no_rows_writes_none(mixclust):
    mixclust(FIT)
    Path("none.csv").write_text("age,spend,plan\n")
    assert "0 rows" in mixclust("assign none.csv --model model --output none").out
    assert pq.read_table("none").shape == (0, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,plan\n25,free\n", "'spend' is missing"),
        (
            "age,spend,plan\n25,lots,free\n",
            "'spend' should hold numbers, but has a value in line 2",
        ),
        ("age,spend,plan,prediction\n25,1,free,0\n", "--prediction-col"),
    ],
)
def test_assign_names_the_invalid_column(mixclust, text, message):
    mixclust(FIT)
    Path("new.csv").write_text(text)
    assert message in mixclust("assign new.csv --model model --output new", code=2).err
    assert not Path("new").exists()


def test_parquet_columns_come_out_unchanged(mixclust, people):
    table = pa.Table.from_pandas(people(6))
    for name, values in {
        "big": [2**62 + 1, None] * 3,
        "price.net": [decimal.Decimal("1.10"), None] * 3,
        "day": [datetime.date(2024, 1, day) for day in range(1, 7)],
        "flag": [True, None, False] * 2,
        "kind": pa.array(list("aabbcc")).dictionary_encode(),
        "blob": [b"\x00"] * 6,
        "nothing": [None] * 6,
    }.items():
        table = table.append_column(name, pa.array(values))
    pq.write_table(table, "typed.parquet")
    mixclust("fit typed.parquet --output out")
    assert pq.read_table("out").drop(["prediction"]).equals(table)
    mixclust("fit typed.parquet --output out.csv.gz")
    assert pd.read_csv("out.csv.gz", dtype=str)["big"][0] == str(2**62 + 1)


def test_formulas_stay_text_and_codes_stay_codes(mixclust):
    cells = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-5", "+4930123456", "01234", "-", "a=b"]
    pq.write_table(pa.table({"=name": cells, "x": [-1.5] * 8 + [2.5]}), "in.parquet")
    mixclust("fit in.parquet --output out.csv")
    with open("out.csv", newline="") as file:
        first, second, _ = zip(*csv.reader(file), strict=True)
    assert first == ("'=name", "'=1+1", "'@SUM(A1)", "'+A1", "'-2+3", *cells[4:])
    assert second[1] == "-1.5"


def test_names_from_the_data_are_shown_as_text(mixclust, people):
    people().rename(columns={"plan": "[bold]\x1b[2Jplan"}).to_parquet("escapes.parquet")
    output = mixclust("fit escapes.parquet --output out --k 3").out
    assert "[bold]\\x1b[2Jplan" in output
    assert "\x1b" not in output


def test_previous_keeps_ids_when_the_size_order_changes(mixclust, people):
    mixclust(FIT)
    later = people(1200, seed=1)
    later = later[(later.plan == "premium") | (later.index < 240)]
    later.to_csv("people.csv", index=False)
    result = mixclust(FIT, "--previous", "model", "--overwrite", "--record", "run.json")
    ids = pd.read_parquet("out").groupby("plan").prediction.unique().map(list).to_dict()
    assert ids == {"free": [0], "basic": [1], "premium": [2]}
    assert result.record["alignment"]["moved_share"] == 0


def test_update_adds_rows_to_the_model(mixclust, people):
    mixclust(FIT)
    people(60, seed=1).to_csv("new.csv", index=False)
    assert "--overwrite" in mixclust("update new.csv --model model", code=2).err
    mixclust("update new.csv --previous model --model next --output new")
    assert pd.read_parquet("new").prediction.tolist() == GROUPS[:60]
    assert MixClustModel.load("next").clusterSizes == {0: 180, 1: 120, 2: 60}
    for _ in ("a run", "its retry"):
        mixclust("update new.csv --model model --overwrite")
        assert MixClustModel.load("model").clusterSizes == {0: 180, 1: 120, 2: 60}
    people(60, seed=2).to_csv("new.csv", index=False)
    mixclust("update new.csv --model model --overwrite")
    assert MixClustModel.load("model").clusterSizes == {0: 210, 1: 140, 2: 70}


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "option", "expected_text"),
    [
        (lambda rows: rows[rows.plan != "free"], "--max-share-shift 0.4", "50.00%"),
        (lambda rows: rows.assign(age=rows.age[60:]), "--max-null-change 0.1", "20.00%"),
        (lambda rows: rows.replace("premium", "gold"), "--max-unseen 0.1", "16.67%"),
        (lambda rows: rows.assign(age=rows.age + 500), "--max-outlier-change 0.5", "outlier"),
        (lambda rows: rows, "--max-moved 0.4 --k 1", "50.00%"),
    ],
)
def test_a_threshold_stops_the_run_before_it_publishes(
    mixclust, working_directory, people, change, option, expected_text
):
    mixclust(FIT)
    change(people()).to_csv("people.csv", index=False)
    before = read_files(working_directory)
    result = mixclust(f"{FIT} --previous model --overwrite --record run.json {option}", code=3)
    assert expected_text in result.err
    assert result.record["result"] == "stopped"
    Path("run.json").unlink()
    assert read_files(working_directory) == before


def test_similar_rows_pass_the_thresholds(mixclust, people):
    mixclust(FIT)
    people(seed=1).to_csv("new.csv", index=False)
    Path("job.toml").write_text("max-share-shift = 0.01\nmax-unseen = 0\nmax-moved = 0\n")
    result = mixclust("assign new.csv --model model --output new --config job.toml --record r.json")
    assert result.record["drift"]["share_shift"] == pytest.approx(0, abs=1e-6)


def test_the_record_holds_no_secret(mixclust):
    line = "fit nobody.csv --output s3a://key:s3cr3t@bucket/x --conf fs.s3a.secret.key=s3cr3t"
    mixclust(line, "--record", "run.json", code=2)
    assert "s3cr3t" not in Path("run.json").read_text()


@pytest.mark.parametrize("format_", ["parquet", "csv"])
def test_a_table_beyond_the_sample_stays_in_process(mixclust, people, monkeypatch, format_):
    monkeypatch.setattr(writers, "_PART_ROWS", 25_000)
    rows = people(60_000)
    getattr(rows, f"to_{format_}")(f"many.{format_}", index=False)
    line = f"fit many.{format_} --k 3 --max-summaries 50 --output out --output-format {format_}"
    record = mixclust(line, "--record", "run.json").record
    parts = [getattr(pd, f"read_{format_}")(part) for part in sorted(Path("out").glob("part-*"))]
    assert [len(part) for part in parts] == [25_000, 25_000, 10_000]
    expected = rows.assign(prediction=GROUPS * 200)
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected, check_dtype=False)
    assert [cluster["rows"] for cluster in record["clusters"]] == [30_000, 20_000, 10_000]


@pytest.mark.parametrize(
    ("name", "available_bytes"),
    [("people.csv", 9_000), ("pages.parquet", 9_000), ("pages.parquet", 99_000)],
)
def test_a_table_too_large_for_the_process_runs_on_spark(
    mixclust, people, monkeypatch, name, available_bytes
):
    def refuse_start(_):
        raise RuntimeError("Spark was requested")

    people().assign(page="word " * 200).to_parquet("pages.parquet")  # small until it is read
    monkeypatch.setattr(resources, "get_max_table_bytes", lambda: available_bytes)
    monkeypatch.setattr(session.LazySession, "_start_session", refuse_start)
    assert "Spark was requested" in mixclust(f"fit {name} --output out", code=1).err
