"""Infer each column's format from its statistics, the options and the model's saved formats."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.redaction import mark_sensitive
from mixclust_spark.io.table import Fidelity
from mixclust_spark.io.text import cells, dates, numbers
from mixclust_spark.io.text.cells import mask_values, match_cells
from mixclust_spark.io.text.jsonl import to_storable_type
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.statistics import ColumnStatistics
from mixclust_spark.progress import log

# With this fraction of numbers or dates, the other values are missing and not categories.
_MIN_VALID_FRACTION = 0.9
# The exception is a scale with few levels whose text recurs, such as 0, 1, 2, 3+.
_MAX_SCALE_LEVELS, _MAX_RARE_FRACTION = 12, 0.02
# This many other values are tolerated in a small file too.
_MIN_TOLERATED_COUNT = 3
_DURATION_UNITS = ("m:ss", "h:mm:00", "h:mm:ss")
_STYLES = {"decimal": numbers.MARKS, "date_order": dates.ORDERS}


@dataclass(frozen=True)
class ColumnFormat:
    """The conversion of one string column. A model saves `rules`, which contain no cell values."""

    type: pa.DataType
    fidelity: Fidelity
    rules: Mapping[str, Any] = field(default_factory=dict)
    replacements: Mapping[str, str | None] = field(default_factory=dict)
    valid_units: Sequence[str] = ()  # if any, numbers in other units are missing

    def convert_cells(self, texts: pa.Array) -> pa.Array:
        if pa.types.is_nested(self.type):
            return pa.array([text and json.loads(text) for text in texts.to_pylist()], self.type)
        values = cells.trim_cells(texts, self.rules.get("missing", ()))
        if self.type == pa.bool_():
            return mask_values(values, ~match_cells(values, cells.BOOLEAN)).cast(self.type)
        if pa.types.is_temporal(self.type):
            parsed = dates.parse_dates(values, self.rules["date_order"], self.rules["year_pivot"])
            return parsed.cast(self.type, safe=False)
        if self.valid_units:
            units = numbers.extract_units(cells.normalize_text(values))
            is_valid = pc.is_in(units, pa.array([*self.valid_units, None]))
            values = mask_values(values, pc.invert(is_valid))
        if self.type != pa.string():
            return numbers.parse_numbers(values, self.rules.get("decimal") or ".", self.type)
        return cells.replace_values(values, self.replacements) if self.replacements else values


def infer_formats(
    columns: Mapping[str, ColumnStatistics],
    options: TextOptions,
    hints: ColumnHints,
    separator: str | None,
) -> dict[str, ColumnFormat]:
    """Raises an error for the first used column that is ambiguous or invalid."""
    for name in options.numeric:
        if name.lower() not in map(str.lower, columns):
            raise MixClustError(f"--numeric names {name!r}, which the table does not have.")
    file_styles = {
        style
        for stats, rule in product(columns.values(), _STYLES)
        if not stats.counts[f"not {(style := _get_majority_style(stats, rule))}"]
        and stats.json_type != pa.float64()
    }
    formats, errors = {}, {}
    for name, stats in columns.items():
        column = _FormatInferrer(name, stats, options, hints, separator, file_styles)
        try:
            formats[name] = column.infer_format()
        except MixClustError as error:
            if hints.uses_column(name):
                errors[name] = str(error)
            else:
                formats[name] = column.infer_text()
    if errors:
        first, *other_names = errors
        suffix = f" Check {', '.join(map(repr, other_names[:8]))} too." if other_names else ""
        raise MixClustError(errors[first] + suffix)
    return formats


def _get_majority_style(stats: ColumnStatistics, rule: str) -> str | None:
    minority, majority = sorted(_STYLES[rule], key=stats.counts.__getitem__)
    return majority if stats.counts[majority] > stats.counts[minority] else None


def _split_rare_units(units: Counter[str]) -> tuple[set[str], int]:
    """The column's units, and the count of numbers such as "30 est" that have another."""
    ranked = sorted(units, key=lambda unit: (units[unit], unit), reverse=True)
    common = set(ranked[:1])
    currencies = [unit for unit in ranked if match_cells(pa.array([unit]), numbers.CURRENCY)[0]]
    if currencies and common <= {"", *currencies}:  # a currency sign is optional
        common = {currencies[0], ""} & set(units)
    total = units.total()
    rare_count = total - sum(units[unit] for unit in common)
    is_rare = rare_count <= min(max(_MAX_RARE_FRACTION * total, _MIN_TOLERATED_COUNT), total / 10)
    return (common, rare_count) if is_rare else (set(units), 0)


def _fold_text(text: str) -> str:
    """Normalize letter case, character width and a trailing full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return re.sub(r"(?<=[^\W\d]{2})\.$", "", text).casefold() if len(text) > 1 else text


@dataclass
class _FormatInferrer:
    name: str
    stats: ColumnStatistics
    options: TextOptions
    hints: ColumnHints
    separator: str | None  # None for a workbook
    file_styles: set[str | None]  # the decimal marks and date orders that some column proves

    def __post_init__(self) -> None:
        self.counts, self.present = self.stats.counts, self.stats.counts["present"]
        self.kind = self.hints.kinds.get(self.name.lower())
        self.saved = self.hints.formats.get(self.name.lower(), {})
        self.forced = self.name.lower() in map(str.lower, self.options.numeric)
        self.lenient = self.forced or self.saved.get("numeric", False)
        self.is_used = self.hints.uses_column(self.name)
        self.missing = self.hints.get_missing(self.name, self.options)
        self.units, self.rare_unit_count = _split_rare_units(self.stats.units)
        self.is_unmodified = self.present == self.counts["non-empty"] and not self.counts["padded"]
        self.min_valid = _MIN_VALID_FRACTION * self.present

    def infer_format(self) -> ColumnFormat:
        counts, kind, present = self.counts, self.kind, self.present
        if pa.types.is_nested(self.stats.json_type):
            return ColumnFormat(to_storable_type(self.stats.json_type), Fidelity.EXACT)
        if counts["U+FFFD"]:
            example = self.stats.describe_first("U+FFFD")
            self._log_warning(f"has broken characters, as in {example}. Check --encoding.")
        if kind == "number" or self.forced:
            return self._infer_number()
        is_time = counts["date"] and counts["date"] + counts["year"] >= self.min_valid
        if kind == "time" or (not kind and is_time):
            return self._infer_time()
        if kind == "boolean" or (not kind and counts["boolean"] == present > 0):
            self._check_invalid_cells("boolean", "true and false", is_tolerated=False)
            return self._build_format(pa.bool_(), True, len(self.stats.values or ()) <= 2)
        is_integer = counts["integer"] == counts["canonical"] == present > 0 and not counts["code"]
        has_placeholders = counts["placeholder"] != counts["marker"] * (kind == "category")
        if kind in ("category", "id") and is_integer and not has_placeholders:
            return self._build_format(pa.int64(), lossless=True, canonical=True)
        if kind == "id":
            return ColumnFormat(pa.string(), Fidelity.LOSSY)
        if kind or counts["number"] < present / 2 or not present:
            return self.infer_text()
        if cause := self._find_number_error() or self._find_unit_error(allow_unitless=False):
            self._log_warning(f"is read as text: {cause}. To read numbers, name it in --numeric.")
            return self.infer_text()
        return self._infer_number()

    def infer_text(self) -> ColumnFormat:
        levels = self.hints.levels.get(self.name.lower(), ())
        # Among letter codes, NA is Namibia or North America. A model's levels take precedence.
        has_codes = self.counts["letter code"] >= self.min_valid > 0 and self.kind != "text"
        defaults = [word for word in cells.MISSING if not (has_codes and word.lower() == "na")]
        markers = [word for word in self.saved.get("markers", defaults) if word not in levels]
        keep = self.options.keep_spellings or self.saved.get("keep_spellings", False)
        variants = self._map_spellings(levels, markers) if self.is_used and not keep else {}
        rules = {"missing": self.missing, "markers": markers, "keep_spellings": keep}
        fidelity = Fidelity.SAME_TEXT if self.is_unmodified and not variants else Fidelity.LOSSY
        return ColumnFormat(pa.string(), fidelity, rules, variants | dict.fromkeys(markers))

    def _infer_number(self) -> ColumnFormat:
        counts, mark, unit = self.counts, self._resolve_style("decimal"), self._resolve_unit()
        is_tolerated = self.lenient or self._has_few_invalid("decimal", "number", mark or ".")
        has_invalid = self._check_invalid_cells(mark or ".", "numbers", is_tolerated)
        if rare_units := set(self.stats.units) - self.units:
            self._log_warning(
                f"has {self.rare_unit_count:,} value(s) with another unit or suffix "
                f"({_format_units(rare_units)}): read as missing."
            )
        is_integer = counts["integer"] == counts["number"] and self.present and not counts["code"]
        loses_digits = counts["code"] or (counts["rounded"] and not is_integer)
        is_canonical = (
            counts["canonical"] == self.present
            and (is_integer or mark != ",")
            and not (counts["integer"] and counts["point zero"])  # as codes, 250 and 250.0 differ
        )
        result = self._build_format(
            pa.int64() if is_integer else pa.float64(),
            lossless=not (unit or has_invalid or rare_units or loses_digits),
            canonical=is_canonical or self.stats.json_type == pa.float64(),
            decimal=mark,
            unit=unit,
            numeric=self.lenient,
        )
        return replace(result, valid_units=sorted(self.units)) if rare_units else result

    def _infer_time(self) -> ColumnFormat:
        counts, order = self.counts, self._resolve_style("date_order")
        is_tolerated = self._has_few_invalid("date_order", "date", order or "dmy")
        has_invalid = self._check_invalid_cells(order or "dmy", "dates", is_tolerated)
        timestamp = pa.timestamp("us", "UTC" if counts["zone"] else None)
        return self._build_format(
            timestamp if counts["time"] else pa.date32(),
            lossless=not (counts["lossy"] or counts["year"] or has_invalid)
            and counts["zone"] in (0, self.present),
            canonical=counts["canonical"] == self.present and counts["time"] in (0, self.present),
            date_order=order,
            # Models without saved formats were fitted with a pivot of 69.
            year_pivot=self.saved.get("year_pivot", 69 if self.kind else 40),
        )

    def _build_format(
        self, type_: pa.DataType, lossless: Any, canonical: Any, **rules: Any
    ) -> ColumnFormat:
        exact = canonical and self.is_unmodified and self.stats.json_type != pa.string()
        fidelity = (Fidelity.EXACT if exact else Fidelity.LOSSLESS) if lossless else Fidelity.LOSSY
        return ColumnFormat(type_, fidelity, {"missing": self.missing, **rules})

    def _resolve_style(self, rule: str) -> str | None:
        """The decimal mark or date order. None if no value indicates it or depends on it."""
        styles, saved = _STYLES[rule], self.saved.get(rule)
        if self.stats.json_type == pa.float64():
            return "."
        if option := getattr(self.options, rule):
            return str(option)
        majority = _get_majority_style(self.stats, rule)
        if rule == "decimal" and self.separator is None:  # numeric cells were given a point
            return majority or "."
        candidates = self.file_styles & set(styles)
        file_style = candidates.pop() if len(candidates) == 1 else None
        if not self.counts[f"ambiguous {rule}"]:
            return majority or saved or file_style
        has_commas = self.separator == ";" or self.counts["comma"]
        if saved:
            saved_styles = {rules.get(rule) for rules in self.hints.formats.values()}
            if majority == saved or (majority is None and file_style in (None, *saved_styles)):
                return str(saved)
        elif majority or file_style:
            return majority or file_style
        elif rule == "decimal" and (self.separator == "," or not has_commas):
            return "."
        flag = "--" + rule.replace("_", "-")
        example = self.stats.describe_first(f"ambiguous {rule}")
        conflict = f"The model was fitted with {flag} {saved}, and this file seems to differ. "
        raise MixClustError(
            f"Column {self.name!r} has {example}, which is ambiguous. "
            f"{conflict * bool(saved)}Pass {flag} {styles[0]} or {flag} {styles[1]}"
        )

    def _resolve_unit(self) -> str:
        if cause := self._find_unit_error(allow_unitless=self.lenient):
            raise MixClustError(
                f"Column {self.name!r} cannot be read as numbers: {cause}. Write them in full and "
                "in one unit, or name it in --exclude."
            )
        unit = max(self.units, default=self.saved.get("unit", ""))
        if unit == numbers.DURATION:
            layouts = (key for key in _DURATION_UNITS if self.counts[key] == self.stats.units[unit])
            unit = next(layouts, "h:mm:ss")
        saved_unit = self.saved.get("unit", unit)
        # A spreadsheet saves 3:05 as 3:05:00, which is 60 times as long. Other layouts agree.
        if "h:mm:ss" in (unit, saved_unit) and {unit, saved_unit} <= set(_DURATION_UNITS):
            return unit
        if unit != saved_unit and ((unit and saved_unit) or not self.forced):
            raise MixClustError(
                f"Column {self.name!r} is in {unit or 'no unit'}, and the model was fitted on "
                f"{saved_unit or 'no unit'}. Convert the column, or fit a new model"
                + ("." if unit and saved_unit else "; if they mean the same, name it in --numeric.")
            )
        return unit

    def _find_unit_error(self, allow_unitless: bool) -> str | None:
        named = pa.array(self.units - {""}, pa.string())
        if match_cells(named, f"{numbers.CURRENCY}?{numbers.MAGNITUDE}{numbers.CURRENCY}?").any():
            return "some are abbreviated, like 1.2k"
        is_optional = allow_unitless or match_cells(named, numbers.CURRENCY).all()
        units = self.units - {""} if is_optional else self.units
        return f"it mixes the units {_format_units(units)}" if len(units) > 1 else None

    def _find_number_error(self) -> str | None:
        stats, number_count = self.stats, self.counts["number"]
        if self.counts["code"]:
            return f"{stats.describe_first('code')} looks like a code"
        has_few_levels = stats.values is not None and len(stats.values) <= _MAX_SCALE_LEVELS
        text_recurs = self.present - number_count > max(_MAX_RARE_FRACTION * self.present, 1)
        if (has_few_levels and text_recurs) or number_count < self.min_valid:
            mark = _get_majority_style(stats, "decimal") or "."
            return f"{stats.describe_first(f'not {mark}')} is not a number"
        return None

    def _has_few_invalid(self, rule: str, kind: str, style: str) -> bool:
        """Whether the cells that are invalid in `style` may be read as missing."""
        counts, present = self.counts, self.present
        # If another mark or order recurs, values that are valid in both may have it too.
        if counts[f"ambiguous {rule}"] and counts[kind] - counts[style] > present / 100:
            return False
        max_count = max(present / 10, min(_MIN_TOLERATED_COUNT, (present - 1) / 2))
        return counts[f"not {style}"] <= max_count

    def _check_invalid_cells(self, style: str, expected: str, is_tolerated: bool) -> bool:
        """Whether any cell is invalid in `style`. That is a warning or else an error."""
        if not (count := self.counts[f"not {style}"]):
            return False
        invalid = self.stats.describe_first(f"not {style}")
        invalid += f", and {count - 1:,} more like it" if count > 1 else ""
        if is_tolerated:
            self._log_warning(f"has {invalid}: read as missing.")
            return True
        hint = "Correct the file, or pass --missing VALUE to read a value as missing"
        if expected == "numbers":
            hint += ", or name the column in --numeric to read all such values as missing"
        if not self.kind:
            hint += "; --categorical and --exclude leave the column unconverted"
        raise MixClustError(
            f"Column {self.name!r} should hold {expected}, but has {invalid}. {hint}."
        )

    def _map_spellings(self, levels: Sequence[str], markers: list[str]) -> dict[str, str | None]:
        """Map each variant spelling to the model's level, or else to the most frequent variant."""
        counts: Mapping[str, int] = self.stats.values or {}
        words = sorted(set(counts) - {*markers, *levels}, key=lambda word: (-counts[word], word))
        canonical = {_fold_text(word): word for word in reversed([*levels, *words])}
        variants = [(old, new) for old in words if (new := canonical[_fold_text(old)]) != old]
        if variants:
            example = " as ".join(map(mark_sensitive, variants[0]))
            self._log_warning(f"is read with {example}. To keep both, pass --keep-spellings.")
        return dict(variants)

    def _log_warning(self, text: str) -> None:
        if self.is_used:
            log.warning("Column %r %s", self.name, text)


def _format_units(units: set[str]) -> str:
    return mark_sensitive(", ".join(unit or "none" for unit in sorted(units)))
