"""Date and time formats. Regular expressions normalize the field order, and DuckDB parses."""

from functools import cache
from itertools import product
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.io.text.cells import mask_values, match_cells, normalize_text

ORDERS = ("dmy", "mdy")
_MONTH = (
    "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_WEEKDAY, _DAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", r"(\d\d?)(?:st|nd|rd|th)?"
# Each ends where the year begins, and is rewritten as "day month ".
_SLASHED = r"(\d\d?)[-/](\d\d?)[-/]"
_DOTTED = r"(\d\d?)\. ?(\d\d?)\. ?"
_DAY_NAME = rf"{_WEEKDAY}{_DAY}\.?[ /-]?{_MONTH},?[ /-]?"
_NAME_DAY = rf"{_WEEKDAY}{_MONTH}[ -]{_DAY},?[ -]"
_YEAR_FIRST = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_OFFSET = r"(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
_TIME = rf"(?:(?:t|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?{_OFFSET}?)?"
# Without a day. Mar-24 is Excel's format for March 2024.
_YEAR_MONTH = (
    rf"\d{{4}}(?:[-/]\d\d?|[ /-]{_MONTH})|(?:\d\d?[-/]|{_MONTH},?[ /-]?)\d{{4}}"
    rf"|{_MONTH}(?:-| ?')\d\d"
)
_YEAR = r"((?:1[5-9]|2[01])\d\d)"

SHORT_YEAR = rf"(?i:(?:{_SLASHED}|\d\d\.\d\d\.|{_DAY_NAME}|{_NAME_DAY})\d\d{_TIME})"
DATE = (
    rf"{SHORT_YEAR}|(?i:{_YEAR_MONTH})|"
    rf"(?i:(?:{_YEAR_FIRST}|(?:{_SLASHED}|{_DOTTED}|{_DAY_NAME}|{_NAME_DAY})\d{{4}}){_TIME})"
)
ZONE = rf"(?i:.*:.*{_OFFSET})"
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|\+00:00)?)?"
# A timestamp keeps no guessed century, day or month, no offset and no nanoseconds.
LOSSY = (
    rf"{SHORT_YEAR}|(?i:{_YEAR_MONTH})|00[-/.].*|[\d/.-]*[-/.]00"
    r"|.*:.*(?:[+-][0:]*[1-9][\d:]*|[.,]\d{6}0*[1-9].*)"
)

_TIME_FORMATS = (
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S.%f",
    " %I:%M%p",
    " %I:%M:%S%p",
    " %I:%M:%S.%f%p",
)
_DATE_FORMATS = ["%d %m %Y", "%d %b %Y"]
_FORMATS = list(map("".join, product(_DATE_FORMATS, _TIME_FORMATS, ("", "%z"))))


def parse_dates(values: pa.Array, order: str, pivot: int = 40) -> pa.Array:
    """UTC timestamps, or null. `order` disambiguates 01/02/2024. Years < `pivot` are 20xx."""
    encoded = values.dictionary_encode()
    texts, expression = normalize_text(encoded.dictionary), "try_cast(text AS TIMESTAMPTZ)"
    if not match_cells(texts, ISO).all() or match_cells(texts, ".{4,7}-00.*").any():
        texts = pc.utf8_lower(mask_values(texts, ~match_cells(texts, f"{DATE}|{_YEAR}")))
        for old, new in (
            # A missing day or month is the first.
            (f"^{_YEAR}$", r"1 1 \1"),
            (rf"^{_YEAR}(?:[-/](\d\d?)|[ /-]{_MONTH})$", r"1 \2\3 \1"),
            (rf"^(?:(\d\d?)[-/]|{_MONTH},?[ /-]?){_YEAR}$", r"1 \1\2 \3"),
            (rf"^{_MONTH}(?:-| ?')(\d\d)$", r"1 \1 \2"),
            (f"^{_DOTTED}|^{_DAY_NAME}", r"\1\3 \2\4 "),
            (f"^{_NAME_DAY}", r"\2 \1 "),
            (f"^{_SLASHED}", r"\2 \1 " if order == "mdy" else r"\1 \2 "),
            (f"^{_YEAR_FIRST}", r"\3 \2 \1"),
            (rf"^00 00 {_YEAR}$", r"1 1 \1"),
            (rf"^00 (\w+) {_YEAR}$", r"1 \1 \2"),
            (r"(?:t|,? +)(\d\d?:)", r" \1"),
            (rf"^(\w+ \w+ )({'|'.join(f'{year:02}' for year in range(pivot))})\b", r"\120\2"),
            (r"^(\w+ \w+ )(\d\d)\b", r"\119\2"),
            (r"[.,](\d{1,6})\d*", r".\1"),
            (r" ?(?:z|utc|gmt)$", "+00"),
            (r" ([ap]m|[+-]|$)", r"\1"),
        ):
            texts = pc.replace_substring_regex(texts, old, new)
        # With %z among the formats, DuckDB would read 30 February as 1 March.
        day = rf"try_strptime(regexp_extract(text, '^\w+ \w+ \d+'), {_DATE_FORMATS})"
        expression = f"CASE WHEN {day} IS NOT NULL THEN try_strptime(text, {_FORMATS}) END"
    with _get_connection().cursor() as cursor:
        relation = cursor.from_arrow(pa.table({"text": texts})).project(f"epoch_us({expression})")
        micros = relation.to_arrow_table().column(0).combine_chunks()
    return micros.cast(pa.timestamp("us")).take(encoded.indices)


def match_years(values: pa.Array) -> np.ndarray:
    """Among dates, a bare year is a date."""
    return match_cells(values, _YEAR)


@cache
def _get_connection() -> Any:
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection
