import csv
import gzip
import io
import json
import re
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixclust_spark import MixClustError
from mixclust_spark.io.table import Fidelity
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.reader import LocalFiles, read_text

CLEAN = "name,size,kind\nann,1.5,a\nbob,20,b\ncy,,a\ndee,-4.25,b\n"
EXPECTED = {
    "name": ["ann", "bob", "cy", "dee"],
    "size": [1.5, 20, None, -4.25],
    "kind": ["a", "b", "a", "b"],
}


@pytest.fixture(scope="module")
def read_table(tmp_path_factory):
    def read_parts(*parts, suffix=".csv", hints=None, as_input_table=False, **options):
        directory = tmp_path_factory.mktemp("text")
        files = {f"{index}{suffix}": directory / f"{index}{suffix}" for index in range(len(parts))}
        for file, part in zip(files.values(), parts, strict=True):
            file.write_bytes(part.encode() if isinstance(part, str) else part)
        source, format_ = LocalFiles(files, 10**7), suffix.split(".")[1]
        data = read_text(source, format_, TextOptions(**options), hints or ColumnHints())
        return data if as_input_table else data.table.select(data.names).to_pydict()

    return read_parts


@pytest.fixture
def read_column(read_table):
    def read_cells(*cells, separator=";", **options):
        rows = "".join(
            f'{"pq"[index % 2]}{separator}"{cell}"\n' for index, cell in enumerate(cells)
        )
        actual = read_table(f"k{separator}x\n{rows}", **options)
        return actual if options.get("as_input_table") else actual["x"]

    return read_cells


VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "spaces and quotes": CLEAN.replace(",", " , ").replace(" a\n", ' "a" \n'),
    "group names": "People,,\n" + CLEAN,
    "dashes for units": CLEAN.replace("kind\n", "kind\n,-,\n"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Sizes in May\n\n" + CLEAN,
    "padded title": "Sizes in May,,\n,,\n" + CLEAN,
    "comments": "# exported, today\n# by hand\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units row": CLEAN.replace("kind\n", "kind\n,mm,\n"),
    "empty rows": CLEAN.replace("bob", "\n   \n,,\nbob") + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
    "totals": CLEAN + "Total,17.25,\n",
    "repeated header": CLEAN.replace("cy", "name,size,kind\ncy"),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ["?", " ", "NA", "n/a", "#DIV/0!"]
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_equals_clean_file(read_table, name):
    assert read_table(VARIANTS[name]) == EXPECTED


def test_parts_and_gzip(read_table):
    head, *rows = CLEAN.splitlines(keepends=True)
    parts = [head + "".join(rows[:3]).rstrip(), "", head, head + rows[3]]
    assert read_table(*parts) == EXPECTED
    assert (
        read_table(*(gzip.compress(part.encode()) for part in parts), suffix=".csv.gz") == EXPECTED
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,NA,x\n2,3,y\n", {"column1": [1, 2], "column2": [None, 3], "column3": ["x", "y"]}),
        ("1,5;2,5\n2,5;3,1\n", {"column1": [1.5, 2.5], "column2": [2.5, 3.1]}),
        ("$5,x\n$6,y\n", {"column1": [5, 6], "column2": ["x", "y"]}),
        ("x,y\nx,z\nw,y\n", {"column1": ["x", "x", "w"], "column2": ["y", "z", "y"]}),
        ("x\ny\nx\n", {"column1": ["x", "y", "x"]}),
        ("a,b\nx,y\nw,z\n", {"a": ["x", "w"], "b": ["y", "z"]}),
        ("0,1\n1.5,2.5\n3.5,4.5\n", {"0": [1.5, 3.5], "1": [2.5, 4.5]}),
        ("land,2019,2020\nx,1,2\n", {"land": ["x"], "2019": [1], "2020": [2]}),
        (",x\n0,5\n1,7\n", {"column1": [0, 1], "x": [5, 7]}),
        ("a,A,a\n1,2,3\n", {"a": [1], "A_2": [2], "a_3": [3]}),
        ("a,b\n1,x;y\n2,x;z\n", {"a": [1, 2], "b": ["x;y", "x;z"]}),
        ('a,b\n"x\n""y"", z",1\nw,2\n', {"a": ['x\n"y", z', "w"], "b": [1, 2]}),
        ('a,b\n"x\\"y",1\n"z",2\n', {"a": ['x"y', "z"], "b": [1, 2]}),
        ('a,b\n5" pipe,1\n#2 nail,2\n', {"a": ['5" pipe', "#2 nail"], "b": [1, 2]}),
    ],
)
def test_headers_and_quotes(read_table, text, expected):
    assert read_table(text) == expected


def test_options_override_detection(read_table):
    assert read_table("1 2\n3 4\n", separator=" ", header=True) == {"1": [3], "2": [4]}
    assert read_table("a,b,c\n" + CLEAN, skip_lines=1) == EXPECTED
    assert read_table("a,b\nx,y\n", header=False) == {"column1": ["a", "x"], "column2": ["b", "y"]}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_must_be_named(read_table, encoding):
    text = CLEAN.replace("name", "name" if "le" in encoding else "nämé").encode(encoding)
    with pytest.raises(MixClustError, match="--encoding"):
        read_table(text)
    assert list(read_table(text, encoding=encoding).values()) == list(EXPECTED.values())


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([""], "is empty"),
        ([CLEAN + "eve,5\n"], "line 6 of 0.csv has 2 cells, and the table has 3"),
        ([CLEAN + "eve,5,5,a\n"], "line 6 of 0.csv has 4 cells"),
        ([CLEAN + '"eve,5,a\nfay,6,b\n'], "quote in line 6"),
        ([CLEAN + '\n"e\nve",5,a\nfay,6,"b\ngus,7,b\n'], "quote in line 9"),
        (["a,b,c\nx,1\n"], "line 2"),
        (["a,b\nx,y,z\nu,v,w\nr,s,t\n"], "first line"),
        (["a,b\nx,2,3\ny,5,6\n"], "first line"),
        ([CLEAN, "kind,name,size\na,eve,5\n"], "second header"),
    ],
)
def test_malformed_csv_error_names_cause(read_table, parts, message):
    with pytest.raises(MixClustError, match=message):
        read_table(*parts)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "1\xa0234,5"], [1234.5, 1234.5]),
        (["1e3", "-.5", "+2", "\N{MINUS SIGN}3", "inf"], [1000, -0.5, 2, -3, float("inf")]),
        (["$1,200.50", "($3)", "-$4"], [1200.5, -3, -4]),
        (["5 kg", "6.5 kg"], [5, 6.5]),
        ([str(2**63 - 1), "NA", "-1"], [2**63 - 1, None, -1]),
        (["01234", "90210"], ["01234", "90210"]),
        (["1" * 20, "2"], ["1" * 20, "2"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["Male", "male", "Male", "a", "A"], ["Male", "Male", "Male", "a", "A"]),
    ],
)
def test_values(read_column, cells, expected):
    assert read_column(*cells) == expected


def test_ambiguous_decimal_mark(read_table, read_column):
    with pytest.raises(MixClustError, match=r"'1\.234'.*--decimal"):
        read_column("1.234", "5.678")
    assert read_column("1.234", "5.678", decimal=",") == [1234, 5678]
    assert read_column("1.234", "5.678", separator=",") == [1.234, 5.678]
    assert read_table("x;y\n1.234;0,5\n5.678;1,5\n")["x"] == [1234, 5678]


def test_text_among_numbers_logs_warning(read_column, caplog):
    cells = [*map(str, range(30)), "about 5"]
    assert read_column(*cells) == [*range(30), None]
    assert re.search(r"'x' has .'about 5'. in line 32 of 0.csv: read as missing", caplog.text)
    assert read_column(*cells, numeric=["x"]) == [*range(30), None]
    assert read_column(*cells, missing=["about 5"]) == [*range(30), None]
    assert read_column(*cells, hints=ColumnHints({"x": "category"})) == cells
    assert read_column("0", "1", "2", "3+") == ["0", "1", "2", "3+"]
    assert "line 5 of 0.csv is not a number" in caplog.text


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31 Jan 2024",
        "January 31st, 2024",
        "Wed, 31-Jan-24",
        "31. 1. 2024",
    ],
)
def test_dates(read_column, spelling):
    assert read_column(spelling, "NA") == [date(2024, 1, 31), None]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03",
        "2024/3",
        "03/2024",
        "Mar 2024",
        "March, 2024",
        "2024 Mar",
        "Mar-24",
        "2024-03-00",
        "00.03.2024",
    ],
)
def test_date_without_day(read_column, text):
    assert read_column(text, header=True) == [date(2024, 3, 1)]


def test_year_is_a_date_only_among_dates(read_column):
    expected = [date(1999, 1, 1), date(2001, 1, 1), date(2024, 3, 5)]
    assert read_column("1999", "2001-00-00", "2024-03-05") == expected
    assert read_column("1999", "2001") == [1999, 2001]
    assert read_column("1/1000", "1/4000", header=True) == ["1/1000", "1/4000"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["3:05", "03:05", "125:00", "1:02:03", "-0:30", "0", "NA"],
            [185, 185, 7500, 3723, -30, 0, None],
        ),
        (["1:02.5", "0:59"], [62.5, 59]),
        (["1:02,5", "0:59"], [62.5, 59]),
        (["1 days 00:00:05", "2 days, 1:00:00", "-1 days +23:59:00"], [86405, 176400, -60]),
        (["16:9", "4:3"], ["16:9", "4:3"]),
    ],
)
def test_durations(read_column, cells, expected):
    assert read_column(*cells, header=True) == expected


@pytest.mark.parametrize(
    "text", ["30 (estimated)", "<5", "30 est", "1.2k", "12,5", "2024-01-31", "3:05"]
)
@pytest.mark.parametrize("template", ["{}.5", "${}.5", "{}.5 kg"])
def test_rare_text_among_numbers_is_missing(read_column, caplog, template, text):
    assert read_column(*map(template.format, range(30)), text) == [
        *(n + 0.5 for n in range(30)),
        None,
    ]
    assert re.search("'x' has .* read as missing", caplog.text)


@pytest.mark.parametrize("text", ["pending", "2024-02-30", "17"])
def test_rare_text_among_dates_is_missing(read_column, caplog, text):
    assert read_column(*["31/01/2024"] * 20, text) == [*[date(2024, 1, 31)] * 20, None]
    assert re.search("'x' has .* read as missing", caplog.text)


def test_recurring_second_date_order_is_an_error(read_column):
    with pytest.raises(MixClustError, match="should hold dates"):
        read_column(*["31/01/2024", "01/02/2024"] * 20, *["01/31/2024"] * 2)


def test_times(read_column):
    assert read_column("2024-01-31T23:30:00.5", "2024-01-31 12:05 AM") == [
        datetime(2024, 1, 31, 23, 30, 0, 500_000),
        datetime(2024, 1, 31, 0, 5),
    ]
    assert read_column("2024-01-31T23:30:00-02:00") == [datetime(2024, 2, 1, 1, 30, tzinfo=UTC)]


def test_ambiguous_date_order(read_column):
    with pytest.raises(MixClustError, match=r"01/02/2024.*--date-order"):
        read_column("01/02/2024", "03/04/2024")
    assert read_column("01/02/2024", date_order="mdy") == [date(2024, 1, 2)]
    assert read_column("01/02/2024", "13/02/2024")[0] == date(2024, 2, 1)
    with pytest.raises(MixClustError, match="should hold dates"):
        read_column("13/02/2024", "02/13/2024")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("25/12/55", date(1955, 12, 25)),
        ("25 Sept 05", date(2005, 9, 25)),
        ("31.01.2024, 1:02:03,5 pm", datetime(2024, 1, 31, 13, 2, 3, 500_000)),
        ("31 Oct 2024 10:00 GMT", datetime(2024, 10, 31, 10, tzinfo=UTC)),
        ("2024-01-31 10:00:00.1234567 +0530", datetime(2024, 1, 31, 4, 30, 0, 123456, tzinfo=UTC)),
        ("1969-12-31T10:00:00Z", datetime(1969, 12, 31, 10, tzinfo=UTC)),
        ("2024-02-30", "2024-02-30"),
    ],
)
def test_uncommon_date_formats(read_column, cell, expected):
    assert read_column(cell, header=True) == [expected]


@pytest.mark.parametrize(
    "cells",
    [
        ["950", "1.2k", "400"],
        ["1.2k", "15k"],
        ["$3bn", "$4bn"],
        ["2 million", "3 million"],
        ["1.5M", "2M"],
        ["5 kg", "600", "7 kg"],
        ["7%", "0.08"],
        ["5 kg", "600 g"],
        ["12E3", "45E10", "7E2"],
        ["038.9", "250.0"],
        ["10³", "20²"],
        ["NA", "US", "DE"],
        ["NA", "EMEA", "APAC"],
        ["Na", "Nan", "Null", "Bob"],
    ],
)
def test_ambiguous_values_stay_text(read_column, cells):
    assert read_column(*cells, header=True) == cells


def test_numeric_option_rejects_abbreviations(read_column):
    with pytest.raises(MixClustError, match=r"'x'.*abbreviated"):
        read_column("950", "1.2k", numeric=["x"])


def test_na_among_words_is_missing(read_column):
    assert read_column("MALE", "NA", "FEMALE") == ["MALE", None, "FEMALE"]
    assert read_column("US", "NA", "DE", missing=["NA"]) == ["US", None, "DE"]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("co,n,flag\na,1,0\nb,2,1\nTotal,9,1\n", {}, 3),
        ("co,n,m\na,1,5\nb,2,6\nTotal,3,12\n", {}, 3),
        ("co,flag\na,0\nb,1\nTotal,1\n", {}, 3),
        ("co,n\na,100000\nb,200000\nTotal,300001\n", {}, 3),
        ("co,n\na,1\nb,2\nTotal,3\nc,4\n", {}, 4),
        ("co,n\na,1\nb,2\nc,3\n", {}, 3),
        ("co,n,m\na,1,-5\nb,2,6\nTotal,3,1\n,,\n", {}, 2),
        ("co;n\na;1.000,33\nb;2,33\nSumme:;1.002,67\n", {}, 2),
        ("y,n\ny,n\nn,n\ny,n\n", {"skip_lines": 1, "header": False}, 3),
        ("y,n\ny,n\nn,y\ny,n\n", {"header": True}, 3),
        ("Sales,,\nco,n,m\na,1,2\nSales,,\nb,3,4\n", {}, 3),
        ("2024-01-01,a\n2024-01-02,b\n", {}, 2),
        ("s,t\nAl,Bo\nBo,Al\n1,2\n2,3\n3,4\n4,1\n", {}, 6),
        ("a,,\nb,1,2\nc,3,4\n", {}, 3),
        ('n\n1\n""\n\n2\n', {}, 3),
    ],
)
def test_detection_drops_no_data_row(read_table, text, options, rows):
    assert len(read_table(text, as_input_table=True, **options).table) == rows


def test_placeholder_row_is_not_units_row(read_table):
    table = read_table("a,b\ntbd,tbd\n" + "".join(f"{n},{n}\n" for n in range(30)))
    assert table["a"] == [None, *range(30)]


def test_totals_row_per_part(read_table):
    actual = read_table("k,n\na,1\nb,2\nTotal,3\n", "k,n\nc,3\nd,4\nTotal,7\n")
    assert actual == {"k": list("abcd"), "n": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("cells", "fidelity"),
    [
        (["1", "-20", ""], "EXACT"),
        (["1.5", "20", "0.30000000000000004", "1e-05"], "EXACT"),
        (["2024-01-31"], "EXACT"),
        (["1.10"], "LOSSLESS"),
        (["250", "250.0"], "LOSSLESS"),
        (["1", "NA"], "LOSSLESS"),
        ([" 1", "2"], "LOSSLESS"),
        (["1,5"], "LOSSLESS"),
        (["31.01.2024"], "LOSSLESS"),
        (["1.123456789012345678"], "LOSSY"),
        ([str(2**53 + 1), "0.5"], "LOSSY"),
        (["5 kg"], "LOSSY"),
        (["3:05"], "LOSSY"),
        (["2024-03"], "LOSSY"),
        (["2024-03-00"], "LOSSY"),
        (["2024-03-05", "2024"], "LOSSY"),
        ([*map(str, range(20)), "tbd"], "LOSSY"),
        ([*map(str, range(20)), "5 est"], "LOSSY"),
        (["2024-03-05"] * 20 + ["tbd"], "LOSSY"),
        (["25/12/55"], "LOSSY"),
        (["2024-03-01T23:30:00-08:00"], "LOSSY"),
        (["2024-03-01T23:30:00.123456789"], "LOSSY"),
        (["word", "?"], "LOSSY"),
        (["word", "Köln"], "SAME_TEXT"),
    ],
)
def test_conversion_fidelity(read_column, cells, fidelity):
    assert read_column(*cells, header=True, as_input_table=True).fidelity["x"] == Fidelity[fidelity]


@pytest.fixture
def read_with_model(read_column):
    """Read cells with the formats saved from a fit on other cells."""

    def read_cells(kind, fitted, cells, fit=None, **options):
        formats = read_column(*fitted, as_input_table=True, **fit or {}).formats
        return read_column(*cells, hints=ColumnHints({"x": kind}, (), formats=formats), **options)

    return read_cells


def test_saved_formats_apply(read_with_model):
    assert read_with_model("number", ["1.234.567", "950.000"], ["950.000"], separator="\t") == [
        950_000
    ]
    assert read_with_model("number", ["3:05"], ["1:02:03"]) == [3723]
    assert read_with_model("number", ["1"], ["tbd", "2", "3"]) == [None, 2, 3]
    assert read_with_model("time", ["2024-01-31"], ["1999"]) == [date(1999, 1, 1)]
    assert read_with_model("text", ["a"], ["3:05", "2024-03"]) == ["3:05", "2024-03"]
    assert read_with_model("number", ["1.5"], ["2,5"]) == [2.5]
    assert read_with_model("time", ["1/31/2024"], ["01/02/2024"]) == [date(2024, 1, 2)]
    assert read_with_model("number", ["1"], ["-999", "2"], {"missing": ["-999"]}) == [None, 2]
    assert read_with_model("number", ["1"], ["lots", "2"], {"numeric": ["x"]}) == [None, 2]
    assert read_with_model("text", ["US", "DE"], ["NA", "?"]) == ["NA", None]
    assert read_with_model("text", ["north", "south"], ["NA", "US"]) == [None, "US"]
    assert read_with_model("number", ["2 kg"], ["3"], numeric=["x"]) == [3]


@pytest.mark.parametrize(
    ("kind", "fitted", "cells", "message"),
    [
        ("number", ["2.0 kg"], ["2000 g"], "is in g, and the model was fitted on kg"),
        ("number", ["3:05"], ["03:05:00"], "is in h:mm:00, and the model was fitted on m:ss"),
        ("number", ["3:05"], ["185"], "is in no unit"),
        ("number", ["1"], ["lots"], "should hold numbers"),
        ("number", ["1"], ["lots"] * 4 + ["2"] * 20, "should hold numbers"),
        ("time", ["2024-01-31"], ["soon"] * 4 + ["2024-01-31"] * 20, "should hold dates"),
        ("number", ["$2"], ["€2"], "is in €"),
        ("number", ["7%"], ["0.07"], "is in no unit"),
        ("number", ["2"], ["2000 g"], "fitted on no unit"),
        ("number", ["1.234.567"], ["950.000", "12.5"], "fitted with --decimal ,"),
        ("time", ["31/01/2024"], ["01/02/2024", "01/31/2024"], "fitted with --date-order dmy"),
    ],
)
def test_conflict_with_saved_format_is_error(read_with_model, kind, fitted, cells, message):
    with pytest.raises(MixClustError, match=message):
        read_with_model(kind, fitted, cells)


def test_json_lines(read_table):
    lines = (
        '{"n": 1.50, "s": "31.01.2024", "h": {"z": [1], "e": null}}\n{}\n\n{"n": "NA", "b": true}\n'
    )
    assert read_table(lines, '{"h": {"z": [2.5]}}', suffix=".jsonl") == {
        "b": [None, None, True, None],
        "h": [{"e": None, "z": [1]}, None, None, {"e": None, "z": [2.5]}],
        "n": [1.5, None, None, None],
        "s": [date(2024, 1, 31), None, None, None],
    }
    with pytest.raises(MixClustError, match="JSON object in line 2"):
        read_table('{"a": 1}\n{"a": \n', suffix=".jsonl")


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array(read_table, indent):
    records = [
        dict(zip(EXPECTED, row, strict=True)) for row in zip(*EXPECTED.values(), strict=True)
    ]
    assert (
        read_table("\ufeff\n" + json.dumps(records, indent=indent), "[]", suffix=".jsonl")
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n[{"a": 1},\n{"a" 2}]', "Invalid JSON in line 3"),
        ("[[1, 2], [3, 4]]", "not objects"),
        ('{"a": {"0": 1, "1": 2}}', "single JSON object.*orient='records'"),
        ('{"count": 2, "data": [{"a": 1}, {"a": 2}]}', "single JSON object"),
    ],
)
def test_other_json_layouts_are_errors(read_table, text, message):
    with pytest.raises(MixClustError, match=message):
        read_table(text, suffix=".jsonl")


def test_ids_are_unmodified(read_column):
    cells = ["Bob", "bob", "NA", "1.10"]
    assert read_column(*cells, hints=ColumnHints({"x": "id"}, only=())) == cells


WORDS = st.text('xy,;|\t"\n é', max_size=6).map(lambda middle: f"w{middle}z")
ROWS = st.tuples(st.integers(-(2**63) + 1, 2**63 - 1), WORDS, st.floats(-1e300, 1e300))


@given(st.lists(ROWS, min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_csv_writer_round_trip(read_table, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("a", "b", "c"), *rows])
    actual = read_table(text.getvalue(), decimal=".", keep_spellings=True)
    assert list(zip(*actual.values(), strict=True)) == rows
