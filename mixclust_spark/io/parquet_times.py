"""Parquet's nanosecond timestamps and durations, which Spark reads as plain integers."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from mixclust_spark.features.sql_text import format_text_literal, quote_path
from mixclust_spark.io.table import Fidelity, InputTable, get_source_column_name

_SECONDS_PER_UNIT = {"s": "1BD", "ms": "0.001BD", "us": "0.000001BD"}


def convert_times(frame: Any, arrow_types: Mapping[str, pa.DataType]) -> InputTable:
    """Convert those integers, at any depth, to timestamps and intervals in microseconds.

    If that rounds a value, the column's exact text is kept for the output.
    """
    expressions, texts, has_nanoseconds = {}, {}, {}
    for field in frame.schema:
        name, sql = field.name, quote_path((field.name,))
        types = field.dataType, arrow_types.get(name)
        expressions[name] = _map_times(sql, *types, _build_time)
        remainders = _map_times(sql, *types, _build_remainder)
        zeros = _map_times(sql, *types, lambda *_: "0")
        if remainders != zeros:
            if field.dataType.typeName() != "long":  # maps cannot be compared, but their JSON can
                remainders, zeros = f"to_json({remainders})", f"to_json({zeros})"
            has_nanoseconds[name] = f"any({remainders} != {zeros})"
            texts[name] = _map_times(sql, *types, _build_text)
    if all(sql == quote_path((name,)) for name, sql in expressions.items()):
        return InputTable(frame)
    flags = frame.selectExpr(*has_nanoseconds.values()).first() if texts else ()
    lossy_names = [name for name, is_lossy in zip(texts, flags, strict=True) if is_lossy]
    expressions |= {get_source_column_name(name): texts[name] for name in lossy_names}
    converted = frame.selectExpr(*expressions.values()).toDF(*expressions)
    return InputTable(converted, dict.fromkeys(lossy_names, Fidelity.LOSSY))


def _map_times(sql: str, spark_type: Any, arrow_type: Any, build: Callable[[str, Any], str]) -> str:
    """Apply `build` to each leaf that is a bigint in `spark_type` and a time in `arrow_type`."""
    match spark_type.typeName(), arrow_type:
        case "long", pa.TimestampType() | pa.DurationType():
            return build(sql, arrow_type)
        case "array", pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            element = _map_times("x", spark_type.elementType, arrow_type.value_type, build)
            return sql if element == "x" else f"transform({sql}, x -> {element})"
        case "map", pa.MapType():
            value = _map_times("x", spark_type.valueType, arrow_type.item_type, build)
            return sql if value == "x" else f"transform_values({sql}, (k, x) -> {value})"
        case "struct", pa.StructType():
            member_types = {member.name: member.type for member in arrow_type}
            members, is_changed = [], False
            for member in spark_type:
                name = format_text_literal(member.name)
                value = _map_times(
                    f"{sql}[{name}]", member.dataType, member_types.get(member.name), build
                )
                members.append(f"{name}, {value}")
                is_changed |= value != f"{sql}[{name}]"
            if is_changed:
                return f"if({sql} IS NULL, NULL, named_struct({', '.join(members)}))"
    return sql


def _build_time(sql: str, arrow_type: Any) -> str:
    unit = arrow_type.unit
    if unit == "ns":
        sql, unit = f"(({sql} - pmod({sql}, 1000)) DIV 1000)", "us"
    interval = f"make_dt_interval(0, 0, 0, {sql} * {_SECONDS_PER_UNIT[unit]})"
    if pa.types.is_duration(arrow_type):
        return interval
    return (
        f"timestamp_micros({sql})" if arrow_type.tz else f"TIMESTAMP_NTZ '1970-01-01' + {interval}"
    )


def _build_text(sql: str, arrow_type: Any) -> str:
    if arrow_type.unit != "ns":
        return _build_time(sql, arrow_type)
    if pa.types.is_duration(arrow_type):
        return f"{sql} || ' ns'"
    start = f"date_format({_build_time(sql, pa.timestamp('ns'))}, 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    return f"{start} || lpad(pmod({sql}, 1000), 3, '0') || '{'Z' * bool(arrow_type.tz)}'"


def _build_remainder(sql: str, arrow_type: Any) -> str:
    return f"coalesce(pmod({sql}, 1000), 0)" if arrow_type.unit == "ns" else "0"
