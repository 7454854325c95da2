"""Equality of vertex ids, and their mapping to 64-bit keys."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from mixclust_spark.errors import MixClustError

_BINARY = "UTF8_BINARY"


def quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def unify_id_types(
    table: DataFrame, fields: list[T.StructField]
) -> tuple[T.DataType, list[Column]]:
    """Return the common type of the ids in `fields`, and each field cast to that type."""
    summary = ", ".join(f"`{f.name}` is {f.dataType.simpleString()}" for f in fields)
    if "map<" in summary:
        raise MixClustError(f"Spark cannot compare maps, and {summary}. Use to_json on the ids.")

    def find_common_type(types: list[T.DataType]) -> T.DataType:
        if len({type_.simpleString() for type_ in types}) == 1 and not _get_nested_types(types):
            return T.StringType() if isinstance(types[0], T.CharType | T.VarcharType) else types[0]
        if nested := _get_nested_types(types):
            if isinstance(types[0], T.ArrayType):
                return T.ArrayType(find_common_type(nested[""]))
            return T.StructType([T.StructField(n, find_common_type(nested[n])) for n in nested])
        if all(isinstance(type_, T.NumericType) for type_ in types):
            return table.select(F.coalesce(*map(F.lit(None).cast, types))).schema[0].dataType
        # Integers mixed with strings become strings, in the one non-binary collation if any.
        text_types = T.StringType | T.CharType | T.VarcharType | T.IntegralType | T.NullType
        collations = {getattr(type_, "collation", _BINARY) for type_ in types} - {_BINARY}
        if len(collations) <= 1 and all(isinstance(type_, text_types) for type_ in types):
            return T.StringType(*collations)
        raise MixClustError(
            f"Vertex ids must be of one type and collation, but {summary}. Cast them to one type."
        )

    id_type = find_common_type([f.dataType for f in fields])
    declared = list(map(_get_declared_type, fields))
    return id_type, [_strip_padding(_cast_id(field, id_type), declared) for field in fields]


def _cast_id(field: T.StructField, id_type: T.DataType) -> Column:
    id_ = F.col(quote_identifier(field.name))
    if field.dataType.simpleString() == id_type.simpleString():
        return id_
    # pyspark 4.0 drops the collation of a type that is not a struct field.
    return F.struct(id_).cast(T.StructType().add("id", id_type))["id"]


def _get_nested_types(types: list[T.DataType]) -> dict[str, list[T.DataType]]:
    """Return the element types of arrays, or the types by field of matching structs, or {}."""
    arrays = [type_.elementType for type_ in types if isinstance(type_, T.ArrayType)]
    structs = [type_ for type_ in types if isinstance(type_, T.StructType)]
    if len(structs) == len(types) and all(type_.names == structs[0].names for type_ in structs):
        return {name: [type_[name].dataType for type_ in structs] for name in structs[0].names}
    return {"": arrays} if len(arrays) == len(types) else {}


def _get_declared_type(field: T.StructField) -> T.DataType:
    """Spark reads CHAR as a padded STRING, and records the declared type in the metadata."""
    declared = field.metadata.get("__CHAR_VARCHAR_TYPE_STRING")
    return T.DataType.fromDDL(declared) if declared else field.dataType


def _strip_padding(id_: Column, types: list[T.DataType]) -> Column:
    """Strip trailing spaces wherever a CHAR is compared with differently padded text."""
    names = {type_.simpleString() for type_ in types}
    if len(names) == 1 or not any("char(" in name for name in names):
        return id_
    nested = _get_nested_types(types)
    if isinstance(types[0], T.ArrayType):
        return F.transform(id_, lambda item: _strip_padding(item, nested[""]))
    result = F.rtrim(id_) if any(isinstance(type_, T.CharType) for type_ in types) else id_
    for name, inner in nested.items():
        result = result.withField(quote_identifier(name), _strip_padding(id_[name], inner))
    return result


def is_collated(id_type: T.DataType) -> bool:
    """Whether equal ids can have different bytes, and therefore different hashes."""
    return " collate " in id_type.simpleString()


def make_key_function(id_type: T.DataType, salt: int) -> Callable[[Column], Column]:
    if isinstance(id_type, T.IntegralType):
        return lambda id_: id_.cast("long")
    if isinstance(id_type, T.StructType | T.ArrayType):
        # xxhash64 skips nulls, so the JSON is needed to distinguish (null, 1) from (1, null).
        return lambda id_: F.xxhash64(F.lit(salt), id_, F.to_json(id_))
    return lambda id_: F.xxhash64(F.lit(salt), id_)


def select_first_spelling(id_: Column) -> Column:
    """Aggregate the spellings of one id to the first in byte order."""
    return F.min_by(id_, id_.cast("string").cast("binary"))
