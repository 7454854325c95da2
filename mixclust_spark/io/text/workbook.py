"""Convert a worksheet to CSV, so that its titles, header, totals and types are read as a CSV's."""

import csv
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time
from itertools import chain, zip_longest
from typing import Any

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.table import InputTable
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.reader import LocalFiles, TooLargeError, read_text

Sheet = list[Sequence[Any]]
_AMBIGUOUS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def read_workbooks(
    contents: Mapping[str, bytes], max_bytes: int, options: TextOptions, hints: ColumnHints
) -> InputTable:
    files, format_ = {}, "xlsx"
    for name, content in sorted(contents.items()):
        rows = _select_sheet(name, _read_sheets(name, content, options))
        # Numeric cells have no decimal mark, so it is inferred only for text cells such as 1.234.
        if any(isinstance(cell, str) and _AMBIGUOUS.fullmatch(cell) for cell in chain(*rows)):
            format_ = "csv"
        files[name] = _to_csv(rows, options.decimal or ".")
    options = replace(options, separator=",", encoding=None)
    try:
        return read_text(LocalFiles(files, max_bytes), format_, options, hints)
    except TooLargeError:
        raise MixClustError("The workbook is too large. Save it as CSV or Parquet.") from None


def _select_sheet(name: str, sheets: Mapping[str, Sheet]) -> Sheet:
    """The only sheet with a table. A sheet of notes has one column or one row."""
    widths = {
        title: [sum(cell not in (None, "") for cell in row) for row in rows]
        for title, rows in sheets.items()
    }
    tables = [title for title in sheets if sum(width > 1 for width in widths[title]) > 1]
    if len(tables := tables or [title for title in sheets if any(widths[title])]) > 1:
        raise MixClustError(f"{name} has tables in the sheets {tables}. Pass --sheet NAME.")
    return sheets[tables[0]] if tables else []


def _to_csv(rows: Sheet, decimal_mark: str) -> bytes:
    """Drop empty columns. Keep empty rows as blank lines, so that lines match row numbers."""
    texts = ([_format_cell(cell, decimal_mark) for cell in row] for row in rows)
    columns = filter(any, zip_longest(*texts, fillvalue=""))
    stream = io.StringIO()
    csv.writer(stream).writerows(row if any(row) else () for row in zip(*columns, strict=True))
    return stream.getvalue().encode()


def _read_sheets(name: str, content: bytes, options: TextOptions) -> dict[str, Sheet]:
    """The sheet that `options.sheet` names, or else all visible sheets."""
    from openpyxl import load_workbook

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and unsupported extensions
            workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                is_named = sheet.title.lower() == str(options.sheet).lower()
                if is_named or (options.sheet is None and sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # some writers store a wrong cell range
                    sheets[sheet.title] = list(sheet.values)
    except Exception as error:  # zipfile, the XML parser and openpyxl share no exception class
        raise MixClustError(
            f"{name} is not a readable .xlsx workbook ({type(error).__name__}). Save it again, "
            "without a password, or pass --input-format."
        ) from None
    if options.sheet is not None and not sheets:
        raise MixClustError(f"--sheet {options.sheet!r} is not in {name}: {workbook.sheetnames}.")
    return sheets


def _format_cell(value: Any, decimal_mark: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal_mark)
    if isinstance(value, datetime) and value.time() == time.min:  # Excel has no date type
        return str(value.date())
    return "" if value is None else str(value)
