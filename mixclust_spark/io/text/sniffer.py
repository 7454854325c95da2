"""Detect a CSV's dialect, title rows, header and units row from its first lines."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, pairwise, product
from typing import IO

import numpy as np
import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.text import dates, numbers
from mixclust_spark.io.text.cells import BOOLEAN, PADDING, PLACEHOLDER, match_cells, normalize_text
from mixclust_spark.io.text.delimited import (
    MAX_TITLE_ROWS,
    CsvDialect,
    CsvParser,
    Row,
    normalize_row,
)
from mixclust_spark.io.text.options import TextOptions
from mixclust_spark.io.text.splits import FileSplit
from mixclust_spark.limits import MAX_COLUMNS
from mixclust_spark.progress import log

HEAD_LINES = 1_000
_SEPARATORS = "\t;|,"  # the first wins a tie, as in 1,5;2,5
_BLANK, _WORD, _DATE, _NUMBER, _BOOLEAN = range(5)  # cell types
_TYPES = {f"|{PLACEHOLDER}": _BLANK, dates.DATE: _DATE, numbers.NUMBER: _NUMBER, BOOLEAN: _BOOLEAN}
_UNIT = rf"[(\[].*|.*[/%°].*|{numbers.CURRENCY}|[kcmμ]?[gmsl]|h|min|years?|days?|usd|eur|gbp"


def sniff_csv(split: FileSplit, stream: IO[bytes], options: TextOptions) -> CsvParser:
    skip = options.skip_lines or 0
    head = list(islice(split.read_lines(stream, options), skip + HEAD_LINES))
    dialect, rows = _detect_dialect(head, split, options)
    if not rows:
        next(dialect.iter_rows(head, split, skip), None)  # raises for an unclosed quote
        raise MixClustError(f"{split.file} is empty.")
    if (cell_count := _get_modal_width(rows)) > 5 * MAX_COLUMNS:
        raise MixClustError(f"{split.file} has over {5 * MAX_COLUMNS:,} columns. Export fewer.")
    width = max(len(normalize_row(row)) for row in rows if len(row) == cell_count)
    max_filled = max(sum(map(bool, row)) for row in rows[: MAX_TITLE_ROWS + 1])

    def has_table_width(row: Row) -> bool:
        is_padded = len(row) >= width and len(normalize_row(row)) <= cell_count
        return len(row) == cell_count or is_padded

    def is_sparse(row: Row) -> bool:
        """Spreadsheets pad titles with separators. ",x" is a header with an unnamed index."""
        return sum(map(bool, row)) <= max_filled / 2 and bool(row[0] or max_filled > 2)

    candidates = rows[: MAX_TITLE_ROWS + 1] if options.skip_lines is None else []
    is_table_row = [has_table_width(row) and not is_sparse(row) for row in candidates]
    start = is_table_row.index(True) if any(is_table_row) else 0
    table = [(row + [""] * cell_count)[:cell_count] for row in rows[start : start + 200]]
    header, is_typed = _has_header(table)
    misaligned = [row for row in rows[:start] if not has_table_width(row)]
    are_titles = is_typed or all(is_sparse(row) or row[0][:1] == "#" for row in misaligned)
    if misaligned and options.header is None and not (header and are_titles):
        raise MixClustError(
            f"The first line of {split.file} does not have the table's {cell_count} columns. "
            "Complete it if it is the header, or pass --skip-lines or --no-header if it is a title."
        )
    header = header if options.header is None else options.header
    if skipped_count := start if header else len(misaligned):
        log.warning("The %d row(s) above the table are skipped.", skipped_count)
    if not header and options.header is None:
        log.warning("No header found: columns are column1, column2, ... If wrong, pass --header.")
    if cell_count == 1 and options.separator is None:
        log.warning("The file is read as one column. If it has more, pass --separator.")
    if not header:
        return CsvParser(options, dialect, _deduplicate_names([""] * cell_count), start)
    units = normalize_row(table[1]) if _has_units(table[1:]) else None
    if units:
        log.warning("The row of units below the header is skipped.")
    # Rows may end in a separator.
    names = _deduplicate_names(table[0][: max(len(normalize_row(row)) for row in rows[start:])])
    return CsvParser(options, dialect, names, start, normalize_row(table[0]), units, is_typed)


def _deduplicate_names(header: Iterable[str]) -> list[str]:
    """Make the names unique regardless of case, as Spark requires."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, start=1):
        name = stem = unicodedata.normalize("NFC", cell) or f"column{position}"
        suffix = 1
        while name.lower() in names:
            suffix += 1
            name = f"{stem}_{suffix}"
        names[name.lower()] = name
    return list(names.values())


def _detect_dialect(
    head: list[str], split: FileSplit, options: TextOptions
) -> tuple[CsvDialect, list[Row]]:
    """The dialect that gives the most adjacent rows of equal width, and its rows."""
    text = "".join(head)
    separators = options.separator or [mark for mark in _SEPARATORS if mark in text] or ","
    candidates = []
    for fields in product(separators, {False, '\\"' in text}, (False, True)):
        dialect = CsvDialect(*fields)
        rows: list[Row] = []
        with suppress(MixClustError):  # the head may end inside a value
            rows.extend(row for _, row in dialect.iter_rows(head, split, options.skip_lines or 0))
        width = _get_modal_width(rows) if rows else 0
        consistent_count = sum(len(a) == len(b) == width for a, b in pairwise(rows))
        later_cells = [
            cell for row in rows[:MAX_TITLE_ROWS] if len(row) == width for cell in row[1:]
        ]
        all_padded = later_cells and all(cell[:1] == " " for cell in later_cells)
        score = (width > 1, consistent_count, not all_padded, width > 1 or dialect.separator == ",")
        candidates.append((score, dialect, rows))
    _, dialect, rows = max(candidates, key=lambda candidate: candidate[0])
    if rows and _get_modal_width(rows) == 1 and not options.separator:
        dialect = dialect._replace(separator=",")
    return dialect, [[cell.strip(PADDING) for cell in row] for row in rows]


def _get_modal_width(rows: list[Row]) -> int:
    widths = Counter(map(len, rows[-max(len(rows) // 2, 3) :]))
    return max(widths, key=lambda width: (widths[width], width))


def _classify_cells(table: list[Row], min_fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The types of the first row's cells, and the dominant type of each column below it."""
    cells = normalize_text(pa.array([cell for row in table for cell in row[:200]], pa.string()))
    kinds = np.select([match_cells(cells, p) for p in _TYPES], list(_TYPES.values()), _WORD)
    first, below = np.split(kinds.reshape(len(table), -1), [1])
    threshold = (below != _BLANK).sum(0) * min_fraction
    types = [_DATE, _NUMBER, _BOOLEAN]
    return first[0], np.select([(below == type_).sum(0) > threshold for type_ in types], types)


def _has_header(table: list[Row]) -> tuple[bool, bool]:
    """Whether the first row is a header, and whether its cell types prove that."""
    first, *rest = table
    kinds, types = _classify_cells(table, 0.5)
    if np.any((types != _BLANK) & (kinds != _BLANK) & (kinds != types)):
        return True, True
    integers = [int(cell) for cell in first if cell.isascii() and cell.isdigit() and len(cell) < 5]
    is_consecutive = len(integers) > 1 and all(b == a + 1 for a, b in pairwise(integers))
    # Column names may be consecutive years, or pandas' default 0, 1, 2.
    if rest and is_consecutive and len(integers) >= np.sum(kinds == _NUMBER):
        is_range_index = integers[0] == 0 and (len(integers) > 2 or "." in "".join(rest[0]))
        if is_range_index or 1900 <= integers[0] <= 2100:
            return True, False
    # If all columns are text, the header is a row whose cells do not recur as values.
    others = [row for row in rest if row != first or len(row) == 1]
    columns = zip(first, zip(*others, strict=True), strict=False)
    names_recur = sum(bool(name) and name in below for name, below in columns) > len(first) / 2
    return not (types.any() or names_recur), False


def _has_units(table: list[Row]) -> bool:
    """Whether the first row has only units or dashes, all over numeric columns."""
    if len(table) < 4:
        return False
    (kinds, types), first = _classify_cells(table, 0.999), np.array(table[0][:200])
    if np.any(types[first != ""] != _NUMBER) or np.any(kinds > _WORD):
        return False
    if words := set(first[kinds == _WORD].tolist()):
        is_unit = match_cells(normalize_text(pa.array(words)), f"(?i:{_UNIT})")
        return len(words) > 1 or bool(is_unit[0])
    return set(first) == {"", "-"} and not any("-" in row for row in table[1:])
