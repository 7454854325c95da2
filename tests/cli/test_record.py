"""The record gets shared, so it names lines and columns but holds no cell."""

import json
from pathlib import Path

import pytest

from mixclust_spark.io import writers

ROWS = "".join(f"user{index},{index % 7}.5,{index},{'ab'[index % 2]}\n" for index in range(200))


@pytest.mark.parametrize(
    ("first_lines", "last_lines", "options", "code", "expected_message"),
    [
        ("", "secret,secret,1,2,a\n", "", 2, "line 202"),
        ("", 'x,1,2,"secret\n', "", 2, "line 202"),
        ("", "x,secret,2,a\n", "", 0, "'x' has a value in line 202"),
        ("", "x,secret,2,a\n", "--numeric x", 0, "line 202"),
        ("", "x,1,2,secret\n", "--ordinal kind=a,b", 2, "'kind' holds"),
        ("", "x,1,2,secret\nx,1,2,SECRET\n", "", 0, "'kind' is read with"),
        ("", "x,1,2,secret\ufffd\n", "", 0, "broken characters"),
        ("Made for secret\n", "", "", 0, "above the table"),
    ],
)
def test_no_cell_is_recorded(mixclust, first_lines, last_lines, options, code, expected_message):
    Path("in.csv").write_text(f"{first_lines}name,x,n,kind\n{ROWS}{last_lines}", encoding="utf-8")
    line = f"fit in.csv --k 2 --output out --record r.json --exclude name {options}"
    result = mixclust(line, code=code)
    record = result.record
    messages = json.dumps([record.get("error"), record["warnings"]])
    assert expected_message in messages
    assert "secret" not in (messages + result.err).lower()


@pytest.mark.parametrize("value", ["'secret'", '"a secret"', "'it's secret'", "[1,secret,null]"])
@pytest.mark.parametrize("is_verbose", [False, True])
def test_another_library_s_error_quotes_a_cell_only_on_request(
    mixclust, monkeypatch, value, is_verbose
):
    def raise_cast_error(*_):
        raise RuntimeError(f"[CAST_INVALID_INPUT] The value {value} cannot be cast")

    monkeypatch.setattr(writers, "write_arrow", raise_cast_error)
    line = "fit people.csv --k 3 --output out --record r.json" + " --verbose" * is_verbose
    result = mixclust(line, code=1)
    assert "cannot be cast" in result.err
    assert ("secret" in result.err) == is_verbose
    assert result.record["error"].startswith("RuntimeError [CAST_INVALID_INPUT];")
    assert "secret" not in Path("r.json").read_text()
