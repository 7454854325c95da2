"""The output equals the input plus the added columns."""

import csv
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixclust_spark.io import parquet, reading
from mixclust_spark.io.locations import Location, get_format_by_suffix

UNUSED_COLUMNS = {
    "amount": ["1.123456789012345678", "2.5", "3"],
    "icd9": ["038.9", "250.00", "250.0"],
    "price": ["1.10", "2.00", ""],
    "born": ["25/12/55", "14/03/62", "30/01/85"],
    "sku": ["12E3", "45E10", "7E2"],
    "local_time": ["2024-03-01T23:30:00-08:00", "2024-03-02T00:30:00+05:30", ""],
    "note": [" padded ", "NA", "two\r\nlines"],
    "count": ["1", "NA", "3"],
}


def read_rows(path, separator=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=separator))


def test_unused_columns_are_unmodified(mixclust, people):
    table = people().assign(
        **{name: cells * 100 for name, cells in UNUSED_COLUMNS.items()}, row=range(300)
    )
    table["spend"] = table.spend.map("{:,.3f}".format)
    table.to_csv("in.csv", index=False)
    mixclust(f"fit in.csv --k 3 --model m --output out.tsv --exclude {','.join(UNUSED_COLUMNS)}")
    assert [row[:-1] for row in read_rows("out.tsv", "\t")] == read_rows("in.csv")

    mixclust("assign in.csv --model m --output typed")
    mixclust("assign in.csv --model m --output out.jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    for actual in (pq.read_table("typed"), pa.Table.from_pylist(list(lines))):
        for name, cells in UNUSED_COLUMNS.items():
            assert actual[name].to_pylist()[:3] == [cell or None for cell in cells]
        assert (actual["spend"].type, actual["row"].type) == (pa.float64(), pa.int64())


def test_automatically_excluded_column_is_unmodified(mixclust, people):
    people().assign(rate="1.10").to_csv("in.csv", index=False)
    mixclust("fit in.csv --k 3 --output out")
    assert set(pd.read_parquet("out").rate) == {"1.10"}


def test_json_lines_are_unmodified(mixclust, people):
    extra = ', "x": 1.123456789012345678, "zip": "12345", "home": {"n": [1.50]}}'
    lines = [json.dumps(row)[:-1] + extra for row in people().to_dict("records")]
    lines += ["{ }", '{"age": null}']
    Path("in.jsonl").write_text("\n".join(lines))
    mixclust("fit in.jsonl --k 3 --model m --output out.jsonl --exclude x,zip,home")
    written = Path("out.jsonl").read_text().splitlines()
    assert [line.partition('"prediction"')[0].rstrip(",") + "}" for line in written] == lines
    assert all("prediction" in json.loads(line) for line in written)
    mixclust("assign in.jsonl --model m --output typed")
    first = pq.read_table("typed").to_pylist()[0]
    assert (first["x"], first["zip"], first["home"]) == (
        "1.123456789012345678",
        "12345",
        {"n": [1.5]},
    )


def check_formats_give_equal_output(command, table):
    table = table.astype({"age": object}).assign(length=table.spend.map("{:.0f}:05".format))
    table.loc[7, "age"] = "30 (estimated)"
    table.to_csv("in.csv", index=False)
    table.to_excel("in.xlsx", index=False)
    table.to_json("in.json", orient="records", indent=1)
    assert "'age'" in command("fit in.csv --k 3 --model m --output out.csv").err
    expected = pd.read_csv("out.csv", index_col="person_id").sort_index()
    assert (expected.age["p0-7"], expected.prediction.nunique()) == ("30 (estimated)", 3)
    for name in ("in.xlsx", "in.json"):
        assert "'age'" in command(f"assign {name} --model m --output out.csv --overwrite").err
        actual = pd.read_csv("out.csv", index_col="person_id")
        pd.testing.assert_frame_equal(actual, expected, check_like=True)


def test_workbook_and_json_array_in_process(mixclust, people):
    check_formats_give_equal_output(mixclust, people(30))


@pytest.mark.matrix
def test_workbook_and_json_array_on_spark(on_spark, distributed_text_read, people, monkeypatch):
    monkeypatch.setattr(Location, "list_files", lambda _: [])  # as on a remote store
    monkeypatch.setattr(reading, "find_format", lambda path, *_: get_format_by_suffix(path.name))
    check_formats_give_equal_output(on_spark, people(30))


def test_json_array_keeps_its_digits(mixclust):
    Path("in.json").write_text('[{"x": 1.10, "y": [0.123456789012345678]},\n {"x": 9}]')
    mixclust("fit in.json --k 2 --columns x --output out.jsonl")
    first_line, _ = Path("out.jsonl").read_text().splitlines()
    assert first_line.startswith('{"x":1.10,"y":[0.123456789012345678],"prediction":')


def test_an_all_null_record_of_parquet_is_a_row(mixclust):
    amounts = [Decimal("1.123456789012345678"), Decimal(2), None]
    pq.write_table(pa.table({"x": [1.0, 9.0, None], "amount": amounts}), "in.parquet")
    mixclust("fit in.parquet --k 2 --output out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_float=Decimal)["amount"] for line in lines] == amounts


@pytest.mark.parametrize("engine", ["mixclust", "on_spark"])
def test_csv_and_parquet_give_equal_labels(request, engine):
    command = request.getfixturevalue(engine)
    table = pd.DataFrame(
        {
            "country": ["NA", "US", None, "DE"] * 30,
            "plan": ["free", "?", " Free", "gold", None, "free"] * 20,
            "n": [1, 2, -999, 40, 41] * 24,
            "row": range(120),
        }
    )
    table.to_csv("in.csv", index=False)
    table.to_parquet("in.parquet")
    command("fit in.csv --k 8 --output a --model m --outlier-col odd --missing=-999 --exclude row")
    command("assign in.parquet --output b --model m")
    first, second = (pd.read_parquet(name).sort_values("row", ignore_index=True) for name in "ab")
    pd.testing.assert_frame_equal(first[["prediction", "odd"]], second[["prediction", "odd"]])
    pd.testing.assert_frame_equal(second[table.columns], table)


@pytest.mark.parametrize("engine", ["mixclust", "on_spark"])
def test_partition_values_are_unmodified(request, monkeypatch, engine):
    command = request.getfixturevalue(engine)
    monkeypatch.setattr(parquet, "has_pyspark", lambda: engine == "on_spark")
    directories = [
        "zip=01234/rate=1.10/code=7/year=2024/day=2024-01-31",
        "zip=1234/rate=1.1/code=1%2E5/year=__HIVE_DEFAULT_PARTITION__/day=2024-02-01",
    ]
    for index, directory in enumerate(directories):
        (path := Path("x=01/in", directory)).mkdir(parents=True)
        pq.write_table(pa.table({"x": [index], f"only{index}": [True]}), path / "part.parquet")
    command("fit x=01/in --k 2 --columns x --output out")
    assert pq.read_table("out").sort_by("x").drop_columns("prediction").to_pydict() == {
        "x": [0, 1],
        "only0": [True, None],
        "only1": [None, True],
        "zip": ["01234", "1234"],
        "rate": ["1.10", "1.1"],
        "code": ["7", "1.5"],
        "year": [2024, None],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
    }


CELLS = st.one_of(
    st.sampled_from(
        [*(cell for cells in UNUSED_COLUMNS.values() for cell in cells), "Total", "a", "1.2k"]
    ),
    st.text('xé1.,;|\t"\\\r\n #', max_size=6).filter(lambda text: text[:1] not in ("\t", "\r")),
)
TABLES = st.tuples(
    st.lists(st.tuples(CELLS, CELLS), min_size=2, max_size=40), st.sampled_from(",;\t")
)


def check_rows_round_trip(command, table):
    cells, separator = table
    rows = [[str(index), f"{index % 2 * 9}.50", *pair] for index, pair in enumerate(cells)]
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([["row", "x", "a", "b"], *rows])
    command("fit in.csv --k 2 --columns x --output out.csv --overwrite")
    assert sorted(row[:-1] for row in read_rows("out.csv")[1:]) == sorted(rows)


@given(TABLES)
def test_rows_round_trip_in_process(mixclust, table):
    check_rows_round_trip(mixclust, table)


@settings(max_examples=4)
@given(TABLES.filter(lambda table: len(table[0]) > 8))
def test_rows_round_trip_on_spark(on_spark, distributed_text_read, table):
    check_rows_round_trip(on_spark, table)


def test_local_files_need_no_pyspark(working_directory, people):
    people().assign(home=[{"zip": 1}] * 300).to_parquet("nested.parquet")
    script = """
import sys
sys.modules["pyspark"] = None
from mixclust_spark.cli.main import run_command
for line in (
    "fit people.csv --k 3 --output a.jsonl --model m",
    "update a.jsonl --model m --prediction-col again --output b --overwrite",
    "assign nested.parquet --model m --output c.csv",
    "assign people.csv --model m --output d.orc",
):
    print(run_command([*line.split(), "--quiet"]))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.split() == ["0", "0", "0", "2"], process.stderr
    assert "`spark` extra" in process.stderr
    assert read_rows("c.csv")[1][-2:] == ['{"zip":1}', "0"]
