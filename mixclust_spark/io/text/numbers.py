"""Number formats: 1,234.5 and 1.234,5, (12) and 12-, $5, 5 kg and 3:05."""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.io.text.cells import mask_values, match_cells, normalize_text

MARKS = (".", ",")
_FLOAT = pa.float64()
CURRENCY = r"[$¢£¥\x{20A0}-\x{20BF}]"
# Multipliers, which must not be stripped like units.
MAGNITUDE = r"(?i:k|mn|mio|mrd|bn|tsd|[mb]illion|thousand|lakh|crore)"
# Digit strings that a conversion would alter: 038.9, phone numbers, long identifiers, 12E3.
CODE = r"0\d+(?:\.\d+)?|\+\d{7,}|\d{20,}|\d\d+[eE]\d+"
# Numbers that round-trip: formatting the parsed value gives the same text.
CANONICAL = r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.(?:0|\d*[1-9])|[1-9](?:\.\d*[1-9])?e[+-]\d\d+)"

# A capital straight after the digits is more often a code (12A, 4G) than a unit.
_UNIT = rf" ?(?:[%°][A-Z]?|{CURRENCY})|(?: ?[a-zμ]| [A-Z])[A-Za-z/μ]{{0,7}}"
_INFINITY = r"[+-]?(?i:inf|infinity)"
_DURATION = r"(?:-?\d+ days?,? )?[+-]?\d+(?::\d\d){1,2}"
DURATION = "duration"  # the unit of 3:05, which is read as seconds
_GROUPING = " '\N{RIGHT SINGLE QUOTATION MARK}"


def build_pattern(mark: str) -> str:
    """The regular expression for numbers with the decimal mark `mark`."""
    group = "," if mark == "." else r"\."
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:[{_GROUPING}]\d{{3}})+)"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    digits = rf"(?:(?:\d+|{grouped}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    amount = rf"(?:{CURRENCY} ?-?)?{digits}(?:{_UNIT})?"
    return rf"[+-]?{amount}|{amount}-|\({amount}\)|{_INFINITY}|{_DURATION}(?:[{mark}]\d+)?"


NUMBER = "|".join(map(build_pattern, MARKS))


def extract_units(numbers: pa.Array) -> pa.Array:
    """The currency sign or unit of each number, or "". Null for 0, which needs no unit."""
    nonzero = mask_values(numbers, match_cells(numbers, rf"[0.,]+|{_INFINITY}"))
    digits = rf"(?:[\d.,()+{_GROUPING}-]+(?:[eE][+-]?\d+)?)+"
    return pc.replace_substring_regex(
        pc.replace_substring_regex(nonzero, digits, ""), ".*:.*", DURATION
    )


def count_units(numbers: pa.Array, frequencies: np.ndarray) -> Counter[str]:
    table = pa.table({"unit": extract_units(numbers), "count": frequencies}).drop_null()
    totals = table.group_by("unit", use_threads=False).aggregate([("count", "sum")]).to_pydict()
    return Counter(dict(zip(totals["unit"], totals["count_sum"], strict=True)))


def parse_numbers(values: pa.Array, mark: str, type_: pa.DataType = _FLOAT) -> pa.Array:
    """Invalid values become null."""
    if mark == "." and type_ == _FLOAT:
        with suppress(pa.ArrowInvalid):
            parsed = values.cast(type_)
            return mask_values(parsed, pc.is_nan(parsed))
    return _extract_digits(values, mark).cast(type_)


def has_precision_loss(numbers: pa.Array, mark: str) -> bool:
    """Whether any of `numbers` loses a digit as a float64."""
    texts = _extract_digits(numbers, mark)
    candidates = texts.filter(pc.not_equal(texts, texts.cast(pa.float64()).cast(pa.string())))
    return any(Decimal(text) != Decimal(repr(float(text))) for text in candidates.to_pylist())


def _extract_digits(values: pa.Array, mark: str) -> pa.Array:
    """Reduce each number to its sign, digits and decimal point."""
    simple = r"-?\d+" if mark == "," else r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?"
    if match_cells(values, simple).sum() == len(values) - values.null_count:
        return values
    values = mask_values(
        values := normalize_text(values), ~match_cells(values, build_pattern(mark))
    )
    if (is_duration := match_cells(values, ".*:.*")).any():
        seconds = _parse_durations(mask_values(values, ~is_duration)).cast(pa.string())
        return pc.coalesce(seconds, _extract_digits(mask_values(values, is_duration), mark))
    sign = pc.if_else(pc.match_substring_regex(values, rf"^(?:{CURRENCY} ?)?[(-]|-$"), "-", "")
    grouping = rf"[{',' if mark == '.' else '.'}{_GROUPING}]"
    values = pc.replace_substring(pc.replace_substring_regex(values, grouping, ""), ",", ".")
    digits = pc.extract_regex(values, r"(?P<digits>[\d.]+(?:[eE][+-]?\d+)?|(?i:inf))")
    return pc.binary_join_element_wise(sign, digits.flatten()[0], "")


def _parse_durations(values: pa.Array) -> pa.Array:
    """Seconds. Two fields are minutes and seconds. A sign after the days applies to the rest."""
    fields = r"(?:(?P<days>-?\d+) days?\.? )?(?P<sign>[+-]?)(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>.+)"
    days, sign, *clock = pc.extract_regex(pc.replace_substring(values, ",", "."), fields).flatten()
    days, hours, minutes, seconds = (
        pc.utf8_lpad(field, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for field in (days, *clock)
    )
    signs = np.where(match_cells(sign, "-"), -1, 1)
    total = 86400 * days + signs * (3600 * hours + 60 * minutes + seconds)
    return pa.array(total, from_pandas=True)
