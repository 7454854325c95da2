"""Column kinds as query steps, each of which holds a raw cell, a level index or null."""

import re
from collections.abc import Callable
from typing import Any

from mixclust_spark.errors import MixClustError
from mixclust_spark.export.formulas import build_case, format_number, subtract_constant
from mixclust_spark.export.query import Query
from mixclust_spark.features.columns.age import Age
from mixclust_spark.features.columns.array import ArrayElement
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.cycle import Cycle
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.features.columns.time import Time
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import format_length_error
from mixclust_spark.features.tag_sets import TAG_PADDING, TAG_SEPARATOR

_MAX_FINITE = "1e308"  # `NaN < x` is false in every dialect


class CellReader:
    def __init__(self, query: Query) -> None:
        self.query, self.dialect = query, query.dialect
        self._tag_lists: dict[Field, str] = {}
        self._arrays: dict[Field, tuple[str, str]] = {}  # the array's step and its length check

    def read_cell(self, column: Column) -> str:
        readers: dict[type, Callable[[Any], str]] = {
            **dict.fromkeys((Number, Time, Age, ArrayElement), self._read_number),
            **dict.fromkeys((Category, Ordinal), self._read_level),
            Cycle: self._read_cycle,
            Tag: self._read_tag,
        }
        if type(column) not in readers:
            raise _make_error(column, "is of a kind that has no form in SQL")
        return self.query.add_step(column.name, readers[type(column)](column))

    def _read_number(self, column: Column) -> str:
        field, dialect = column.field, self.dialect
        origin, codes = (
            (column.origin, column.unknown_codes) if isinstance(column, Number) else (0, ())
        )
        value = self.query.quote_column(field.path)
        if isinstance(column, ArrayElement):
            value = self._read_element(column, value)
        if field.kind == "time":
            seconds = dialect.instant_seconds if field.zone else dialect.local_seconds
            if (template := dialect.duration_seconds if field.zone is None else seconds) is None:
                raise _make_error(column, f"is a duration, which {dialect.name} cannot read")
            value = subtract_constant(template.format(value), origin)
        elif origin:
            exact_type = "BIGNUMERIC" if dialect.name == "bigquery" else "DECIMAL(38, 0)"
            value = f"CAST({value} AS {exact_type}) - ({origin})"
        value = f"CAST({value} AS {dialect.float64})"
        condition = f"ABS({value}) < {_MAX_FINITE}"
        missing_codes = [code - origin for code in column.missing_values or ()]
        if missing_codes := [*missing_codes, *codes]:
            condition += f" AND {value} NOT IN ({', '.join(map(format_number, missing_codes))})"
        return f"CASE WHEN {condition} THEN {value} END"

    def _read_element(self, column: ArrayElement, array: str) -> str:
        field, query = column.field, self.query
        if "vector" in field.type_name and self.dialect.name == "spark":
            raise _make_error(column, "is in an ML vector, which SQL cannot read")
        if field not in self._arrays:
            array = query.add_step(field.name, array)
            length = self.dialect.array_length.format(array)
            message = format_length_error(field.name, column.length)
            check = query.add_check_step(length, f"NOT IN (0, {column.length})", message)
            self._arrays[field] = array, check
        array, check = self._arrays[field]
        return query.get_element(array, f"{column.position} + {check}")

    def _read_text(self, column: Column) -> str:
        value = self.query.quote_column(column.field.path)
        if column.field.kind == "tags":
            joined = self.dialect.array_join.format(
                array=value, separator=self.query.quote_text(TAG_SEPARATOR)
            )
            value = f"CASE WHEN {value} IS NOT NULL THEN COALESCE({joined}, '') END"
        elif column.field.kind == "number":  # integers that a float64 would round
            value = f"CAST({value} AS DECIMAL(38, 0))"
        value = self.dialect.binary_text.format(value)
        value = f"RTRIM({value})" if column.field.is_padded else value
        for code in column.missing_values or ():
            text = code if isinstance(code, str) else f"{code:.0f}"
            value = f"NULLIF({value}, {self.query.quote_text(text)})"
        return f"RTRIM({value})" if getattr(column, "ignores_padding", False) else value

    def _read_level(self, column: LevelColumn) -> str:
        if column.field.kind == "tags":
            raise _make_error(column, "is a set that is compared whole, which SQL cannot do")
        if column.as_text:
            value, keys = self._read_text(column), list(map(self.query.quote_text, column.texts))
        else:
            value, keys = self._read_number(column), list(map(format_number, column.levels))
        value = self.query.add_step(f"{column.name} value", value)
        other = f"CASE WHEN {value} IS NOT NULL THEN {len(column.levels)} END"
        return build_case(value, {key: index for index, key in enumerate(keys)}, other)

    def _read_cycle(self, column: Cycle) -> str:
        if column.as_text:
            return self._read_level(column)
        cell = self.query.add_step(f"{column.name} value", self._read_number(column))
        value = self.query.flush_to_zero(subtract_constant(cell, column.start), 1e-200)
        period, float64 = format_number(float(column.period)), self.dialect.float64
        remainder = f"{value} - {period} * CAST(FLOOR({value} / {period}) AS {float64})"
        level = self.query.add_step(
            f"{column.name} level", f"FLOOR(({remainder}) / {format_number(column.step)})"
        )
        branches = f"WHEN {level} NOT BETWEEN 0 AND {len(column.levels) - 1} THEN 0"  # by rounding
        if column.bounds:
            low, high = map(format_number, column.bounds)
            branches = (
                f"WHEN {cell} NOT BETWEEN {low} AND {high} THEN {len(column.levels)} {branches}"
            )
        return f"CAST(CASE {branches} ELSE {level} END AS INT)"

    def _read_tag(self, column: Tag) -> str:
        tags, quote_text = self._read_tag_list(column), self.query.quote_text
        separator = column.separator
        if column.is_rest:
            spellings = "|".join(map(_escape_pattern, column.spellings))
            pattern = f"{_escape_pattern(separator)}({spellings}){_escape_pattern(separator)}"
            other_tags = self._replace_matches(tags, pattern, "")
            has_tag = f"REPLACE({other_tags}, {quote_text(separator)}, '') <> ''"
        else:
            substrings = (quote_text(separator + tag + separator) for tag in column.spellings)
            positions = (self.dialect.position.format(text=tags, substring=s) for s in substrings)
            has_tag = " OR ".join(f"{position} > 0" for position in positions)
        return f"CASE WHEN {has_tag} THEN 1 WHEN {tags} IS NOT NULL THEN 0 END"

    def _read_tag_list(self, column: Tag) -> str:
        """Return a step for one string in which each tag is enclosed in its own separators."""
        if column.field not in self._tag_lists:
            separator = self.query.quote_text(column.separator)
            padding = (
                "" if column.separator == TAG_SEPARATOR else f"[{_escape_pattern(TAG_PADDING)}]*"
            )
            tags = self._replace_matches(
                f"{separator} || {self._read_text(column)} || {separator}",
                padding + _escape_pattern(column.separator) + padding,
                column.separator * 2,
            )
            self._tag_lists[column.field] = self.query.add_step(column.display_name, tags)
        return self._tag_lists[column.field]

    def _replace_matches(self, text: str, pattern: str, replacement: str) -> str:
        pattern, replacement = map(self.query.quote_text, (pattern, replacement))
        return self.dialect.regexp_replace.format(
            text=text, pattern=pattern, replacement=replacement
        )


def _make_error(column: Column, cause: str) -> MixClustError:
    return MixClustError(
        f"Column {column.display_name!r} {cause}. Fit with it as plain numbers or text, or with it "
        "in excludeCols."
    )


def _escape_pattern(text: str) -> str:
    """Unlike `re.escape`, escape only the characters that are special in every dialect."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)
