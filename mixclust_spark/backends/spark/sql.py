"""SQL expressions that read a Spark table's fields. As text, they need only one JVM call."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from mixclust_spark.backends.arrow.content_hash import LOW_BITS_MODULUS, MAX_EXACT_INTEGER
from mixclust_spark.backends.spark.tasks import NULL_MARKER, TEXT_SEPARATOR
from mixclust_spark.features.columns.array import ArrayElement
from mixclust_spark.features.columns.base import Column as PlanColumn
from mixclust_spark.features.fields import Field, FieldKind
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sql_text import format_text_literal, quote_path
from mixclust_spark.features.tag_sets import TAG_SEPARATOR
from mixclust_spark.limits import MAX_TEXT_LENGTH

NAN = "DOUBLE('NaN')"

_SEPARATOR_SQL, _NULL_MARKER_SQL = (f"X'{mark.hex()}'" for mark in (TEXT_SEPARATOR, NULL_MARKER))
_MIN_SLICE_LENGTH = 8
_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
_SECONDS = {
    T.DateType: "unix_date({}) * 86400D",
    T.TimestampType: "unix_micros({}) / 1e6D",
    T.TimestampNTZType: f"timestampdiff(MICROSECOND, {_EPOCH}, {{}}) / 1e6D",
    T.DayTimeIntervalType: "DOUBLE(CAST(CAST({} AS INTERVAL SECOND) AS DECIMAL(20, 6)))",
}


class Leaf(NamedTuple):
    """A field, its Spark type, and the SQL that names it."""

    field: Field
    type: T.DataType
    sql: str

    @property
    def is_vector(self) -> bool:
        return type(self.type).__name__ == "VectorUDT"

    @property
    def is_text(self) -> bool:
        """Whether its value is a string."""
        return self.field.kind in ("text", "tags", "boolean")

    @property
    def is_integer(self) -> bool:
        is_integral_decimal = isinstance(self.type, T.DecimalType) and self.type.scale == 0
        return is_integral_decimal or isinstance(self.type, T.IntegralType)

    @property
    def is_wide(self) -> bool:
        """A decimal with more digits than a bigint."""
        return getattr(self.type, "precision", 0) > 18

    def convert_zone(self, target: Field) -> "Leaf":
        """Convert instants to wall-clock times, or the reverse, to match `target`."""
        if not self.field.has_other_zone_awareness(target):
            return self
        sql = f"CAST({self.sql} AS TIMESTAMP_NTZ)"
        if target.zone:
            sql = f"convert_timezone({format_text_literal(target.zone)}, 'UTC', {sql})"
        return self._replace(type=T.TimestampNTZType(), sql=sql)

    def mask_codes(self, codes: Sequence[str | float]) -> "Leaf":
        """Replace the values in `codes` with null."""
        if self.field.kind == "array":
            literals = ", ".join(f"{code!r}D" for code in codes)
            return self._replace(
                sql=f"transform({self.untruncated_value}, x -> if(x IN ({literals}), NULL, x))"
            )
        value = self.text if isinstance(codes[0], str) else self.to_double_sql()
        literals = ", ".join(
            format_text_literal(c) if isinstance(c, str) else f"{c!r}D" for c in codes
        )
        return self._replace(sql=f"if({value} IN ({literals}), NULL, {self.sql})")

    def to_double_sql(self, origin: int = 0) -> str:
        """Subtract `origin`, exactly for integers, and cast to double."""
        if origin and self.is_integer:
            return f"DOUBLE(CAST({self.sql} AS DECIMAL(38, 0)) - {origin}BD)"
        double = _SECONDS.get(type(self.type), "DOUBLE({})").format(self.sql)
        return f"{double} - {origin}D" if origin else double

    @property
    def value(self) -> str:
        """The value as a `Sample` holds it, with long texts truncated."""
        if self.field.kind != "text":
            return self.untruncated_value
        start = f"left({self.text}, {MAX_TEXT_LENGTH + 1})"
        return f"if(octet_length({self.sql}) > {MAX_TEXT_LENGTH}, {start}, {self.text})"

    @property
    def untruncated_value(self) -> str:
        """A bigint, a wider integral decimal, a double, a string or an array of doubles."""
        if self.field.kind == "array":
            return f"CAST({self.sql} AS ARRAY<DOUBLE>)"
        if self.is_text:
            return self.text
        if not self.is_integer:
            return self.to_double_sql()
        return self.sql if self.is_wide else f"BIGINT({self.sql})"

    @property
    def text(self) -> str:
        """The cast also drops a collation, under which different texts would be equal."""
        if self.field.kind == "tags":
            tags = f"array_distinct(CAST({self.sql} AS ARRAY<STRING>))"
            return f"array_join(sort_array({tags}), {format_text_literal(TAG_SEPARATOR)})"
        if self.field.kind == "number":
            return f"STRING(try_cast({self.sql} AS DECIMAL(38, 0)))"
        return f"rtrim(STRING({self.sql}))" if self.field.is_padded else f"STRING({self.sql})"

    @property
    def hashable(self) -> str:
        """Never null: Spark's hash skips nulls, so that (null, 1) and (1, null) would collide."""
        if self.field.kind == "array":
            # array_contains is null if an element is. A lambda would disable code generation.
            has_missing = f"array_contains({self.sql}, FLOAT('NaN')) IS NOT FALSE"
            filled = f"CAST(split(array_join({self.value}, ',', 'NaN'), ',') AS ARRAY<DOUBLE>)"
            value = f"if({has_missing}, {filled}, {self.value})"
            return f"if(array_size({self.sql}) > 0, {value}, array({NAN}))"
        if self.is_text or self.field.kind == "other":
            value = self.text  # untruncated, to keep the generated code small
            if not self.is_text:
                is_binary = isinstance(self.type, T.BinaryType)
                value = (
                    self.sql if is_binary else f"STRING({_encode_binaries(self.sql, self.type)})"
                )
            return f"{value}, if({self.sql} IS NULL, {NAN}, NULL)"
        double = f"coalesce({self.to_double_sql()}, {NAN})"
        if not (self.is_integer and isinstance(self.type, T.LongType | T.DecimalType)):
            return double
        is_inexact = f"abs({self.to_double_sql()}) >= {MAX_EXACT_INTEGER}D"
        return f"{double}, if({is_inexact}, BIGINT(pmod({self.sql}, {LOW_BITS_MODULUS})), NULL)"


def _encode_binaries(sql: str, type_: T.DataType) -> str:
    """Return `sql` with its binary and spatial values in hex, so that it casts to valid UTF-8."""
    if not re.search("binary|geometry|geography", type_.simpleString()):
        return sql
    if isinstance(type_, T.ArrayType):
        return f"transform({sql}, x -> {_encode_binaries('x', type_.elementType)})"
    if isinstance(type_, T.MapType):
        entry = T.StructType().add("key", type_.keyType).add("value", type_.valueType)
        return _encode_binaries(f"map_entries({sql})", T.ArrayType(entry))
    if isinstance(type_, T.StructType):
        members = (
            _encode_binaries(f"{sql}[{format_text_literal(f.name)}]", f.dataType) for f in type_
        )
        return f"struct({', '.join(members)})"
    return f"hex({sql})" if isinstance(type_, T.BinaryType) else f"hex(st_asbinary({sql}))"


def iter_leaves(
    schema: T.StructType, aliases: Sequence[str], get_session_zone: Callable[[], str]
) -> Iterator[Leaf]:
    """Yield the leaves of `schema`, for a frame whose columns are named `aliases`."""
    for column, alias in zip(schema.fields, aliases, strict=True):
        # A schema reports CHAR(5) as a string, and has the declared type in its metadata.
        declared = column.metadata.get("__CHAR_VARCHAR_TYPE_STRING", "")
        for path, leaf, type_name in _flatten_column(column, declared):
            type_ = leaf.dataType
            zone = "" if isinstance(type_, T.DateType | T.TimestampNTZType) else None
            zone = get_session_zone() if isinstance(type_, T.TimestampType) else zone
            field = Field(path, _get_field_kind(type_), type_name, _get_declared_levels(leaf), zone)
            yield Leaf(field, type_, quote_path((alias, *path[1:])))


def _flatten_column(
    column: T.StructField, declared: str
) -> Iterator[tuple[tuple[str, ...], T.StructField, str]]:
    if not isinstance(column.dataType, T.StructType):
        is_char = declared.startswith("char(") and isinstance(column.dataType, T.StringType)
        yield (column.name,), column, declared if is_char else column.dataType.simpleString()
        return
    members = _parse_member_types(declared)
    for child in column.dataType.fields:
        for path, leaf, type_name in _flatten_column(child, members.get(child.name, "")):
            yield (column.name, *path), leaf, type_name


def _parse_member_types(struct: str) -> dict[str, str]:
    """Parse a type string such as struct<a:char(5),b:struct<c:int,d:int>>."""
    members, depth = [""], 0
    for character in struct.removeprefix("struct<")[:-1]:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            members.append("")
        else:
            members[-1] += character
    return dict(member.partition(":")[::2] for member in members)


class ArraySlice(str):
    """An array of cells. Spark compiles it much faster than one expression per cell."""


def build_source_cells(plan: ColumnPlan, by_name: Mapping[str, Leaf]) -> list[str]:
    """Return doubles equal to `Column.to_raw` for `plan.sources`. The first is not a slice."""
    cells: list[str] = []
    checked = set()
    for _, run in groupby(enumerate(plan.sources), key=_get_run_key):
        first, *others = (column for _, column in run)
        for column in (first, *others) if len(others) < _MIN_SLICE_LENGTH else (first,):
            column_leaves = {field.name: by_name[field.name] for field in column.fields}
            if any(leaf.field.kind == "empty" for leaf in column_leaves.values()):
                cells.append(NAN)
                continue
            if column.missing_values:
                column_leaves[column.field.name] = column_leaves[column.field.name].mask_codes(
                    column.missing_values
                )
            cell = column.to_sql(column_leaves)
            validation = column.get_sql_validation(column_leaves)
            if validation and validation not in checked:
                checked.add(validation)
                condition, message = validation
                cell = f"if({condition}, raise_error({format_text_literal(message)}), {cell})"
            cells.append(f"coalesce({cell}, {NAN})")
        if isinstance(first, ArrayElement) and len(others) >= _MIN_SLICE_LENGTH:
            cells.append(_build_slice(by_name[first.field.name], first, len(others)))
    return cells


def _get_run_key(indexed_column: tuple[int, PlanColumn]) -> object:
    """Return a key that is equal for consecutive elements of one array."""
    index, column = indexed_column
    if isinstance(column, ArrayElement) and not column.unknown_codes:
        return column.field, column.missing_values, index - column.position
    return index


def _build_slice(leaf: Leaf, previous: ArrayElement, count: int) -> ArraySlice:
    values, nan = leaf.untruncated_value, NAN
    if previous.missing_values:
        values = leaf.mask_codes(previous.missing_values).untruncated_value
    elif getattr(leaf.type, "elementType", None) == T.FloatType():  # Python widens them faster
        values, nan = leaf.sql, "FLOAT('NaN')"
    all_missing = f"array_repeat({nan}, {count})"
    if leaf.field.kind == "empty":
        return ArraySlice(all_missing)
    elements = f"slice({values}, {previous.position + 2}, {count})"
    return ArraySlice(f"if(array_size({leaf.sql}) > 0, {elements}, {all_missing})")


def disable_codegen(cell: str) -> str:
    """Wrap `cell` in a no-op sort, for which Spark disables whole-stage code generation."""
    return f"array_sort(array({cell}))[0]"


def build_content_hash(field_leaves: Sequence[Leaf]) -> str:
    return f"xxhash64({', '.join(leaf.hashable for leaf in field_leaves)})"


def pack_by_type(leaves_by_name: Mapping[str, Leaf]) -> tuple[list[str], list[str]]:
    """Return the names in packed order, and one array or binary expression for each type.

    Spark takes longer to convert a column to Arrow than to read it, especially for strings.
    """
    groups: dict[str, dict[str, str]] = {}
    for name, leaf in leaves_by_name.items():
        number = "double" if not leaf.is_integer else "decimal" if leaf.is_wide else "bigint"
        groups.setdefault("text" if leaf.is_text else number, {})[name] = leaf.untruncated_value

    def build_pack(type_: str, values: Iterable[str]) -> str:
        if type_ != "text":
            return f"array({', '.join(values)})"
        # Joined as binary, since native engines refuse a string that is not valid UTF-8.
        texts = (f"coalesce(BINARY({value}), {_NULL_MARKER_SQL})" for value in values)
        return f"concat({f', {_SEPARATOR_SQL}, '.join(texts)})"

    names = [name for group in groups.values() for name in group]
    return names, [build_pack(type_, group.values()) for type_, group in groups.items()]


def pack_cells(cells: Sequence[str]) -> list[Column]:
    """A few arrays are much cheaper to transfer to Python than one column per cell."""
    arrays: list[str] = []
    for is_slice, run in groupby(cells, key=lambda cell: isinstance(cell, ArraySlice)):
        members = list(run)
        arrays += members if is_slice else [f"array({', '.join(members)})"]
    return list(map(F.expr, arrays))


def _get_declared_levels(column: T.StructField) -> tuple[()] | None:
    """MLlib's StringIndexer marks its output as nominal; Bucketizer's has an order too."""
    attribute = (column.metadata or {}).get("ml_attr", {})
    return () if attribute.get("type") == "nominal" and not attribute.get("ord") else None


def _get_field_kind(type_: T.DataType) -> FieldKind:
    if isinstance(type_, T.NumericType):
        return "number"
    if type(type_) in _SECONDS:
        return "time"
    if isinstance(type_, T.StringType | T.VarcharType | T.CharType):
        return "text"
    if isinstance(type_, T.BooleanType):
        return "boolean"
    if isinstance(type_, T.ArrayType) and isinstance(type_.elementType, T.NumericType | T.NullType):
        return "array"
    if isinstance(type_, T.ArrayType) and _get_field_kind(type_.elementType) == "text":
        return "tags"
    if type(type_).__name__ == "VectorUDT":
        return "array"
    return "empty" if isinstance(type_, T.NullType) else "other"
