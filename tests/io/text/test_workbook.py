from datetime import date, datetime, time, timedelta

import pytest
from openpyxl import Workbook

from mixclust_spark import MixClustError
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.workbook import read_workbooks

ROWS = [["name", "size"], ["ann", 1.234], ["bob", 20.125], ["cy", None]]
EXPECTED = {"name": ["ann", "bob", "cy"], "size": [1.234, 20.125, None]}
NOTES = [["Read me"], [], ["Sizes are in metres."]]


@pytest.fixture
def read_workbook(tmp_path):
    def read_sheets(*sheets, hidden=(), hints=None, **options):
        workbook = Workbook()  # its first sheet stays empty
        for index, rows in enumerate(sheets):
            sheet = workbook.create_sheet(f"Data{index}")
            sheet.sheet_state = "hidden" if index in hidden else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "in.xlsx")
        contents = {"in.xlsx": (tmp_path / "in.xlsx").read_bytes()}
        data = read_workbooks(contents, 10**7, TextOptions(**options), hints or ColumnHints())
        return data.table.select(data.names).to_pydict()

    return read_sheets


@pytest.mark.parametrize(
    "sheets",
    [
        [ROWS],
        [NOTES, ROWS],
        [[["Sizes in May"], [], *ROWS]],
        [[[], *([None, *row] for row in ROWS)]],
        [[*ROWS[:2], [], *ROWS[2:], [], ["Total", 21.359]]],
        [[*ROWS[:2], ["bob", "20.125"], ["cy", "#DIV/0!"]]],
    ],
    ids=["plain", "notes", "title", "offset", "totals", "text cells"],
)
def test_layouts(read_workbook, sheets):
    assert read_workbook(*sheets) == EXPECTED


def test_cell_types(read_workbook):
    row = [
        date(2024, 1, 2),
        datetime(2024, 1, 2, 3, 4),
        time(0, 3, 5),
        timedelta(1, 5),
        True,
        "01234",
        'a,"b"\nc',
    ]
    table = read_workbook([list("abcdefg"), row])
    assert [cells[0] for cells in table.values()] == [*row[:2], 185, 86405, *row[4:]]


def test_numeric_cells_have_no_decimal_mark(read_workbook):
    hints = ColumnHints({"size": "number"}, formats={"size": {"decimal": ","}})
    assert read_workbook(ROWS, hints=hints) == read_workbook(ROWS, decimal=",") == EXPECTED
    assert read_workbook([["a", "b"], [1.234, "0,5"]]) == {"a": [1.234], "b": [0.5]}
    assert read_workbook([["a", "b"], ["1.234", "0,5"]]) == {"a": [1234], "b": [0.5]}


def test_sheet_selection(read_workbook):
    assert read_workbook(ROWS[:2], ROWS, sheet="data1") == EXPECTED
    assert read_workbook(ROWS[:2], ROWS, hidden=[0]) == EXPECTED
    with pytest.raises(MixClustError, match=r"'Data0', 'Data1'.*--sheet"):
        read_workbook(ROWS, ROWS)
    with pytest.raises(MixClustError, match=r"--sheet 'other' is not in in\.xlsx"):
        read_workbook(ROWS, sheet="other")
    with pytest.raises(MixClustError, match="is empty"):
        read_workbook()


def test_corrupt_workbook():
    with pytest.raises(MixClustError, match=r"not a readable \.xlsx"):
        read_workbooks({"in.xlsx": b"a,b\n1,2\n"}, 10**7, TextOptions(), ColumnHints())
