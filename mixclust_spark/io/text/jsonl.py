"""Parse JSON Lines or a JSON array into batches of strings, so that no number is rounded."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, chain
from typing import IO, Any

import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.partitions import build_partition_columns
from mixclust_spark.io.table import JSON_LINE
from mixclust_spark.io.text.options import TextOptions
from mixclust_spark.io.text.splits import FileSplit, TextBatch
from mixclust_spark.io.writers import JsonFloat, encode_json

LAYOUT_HINT = (
    "Write one object for each row, either one per line or all in one array, "
    "as DataFrame.to_json(orient='records') does."
)
_DECODER = json.JSONDecoder(parse_float=JsonFloat)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def parse_json(options: TextOptions, split: FileSplit, stream: IO[bytes]) -> Iterator[TextBatch]:
    lines = enumerate(map(str.strip, split.read_lines(stream, options)), start=1)
    line, text = next((pair for pair in lines if pair[1]), (0, ""))
    if text.startswith("["):
        text = "\n" * (line - 1) + "\n".join(chain([text], (text for _, text in lines)))
        array, split = _decode_array(text, split), split._replace(row_label="object")
        rows = ((index, encode_json(row), row) for index, row in enumerate(array, start=1))
    else:
        pairs = chain([(line, text)], lines)
        rows = ((line, text, _decode_record(text, split, line)) for line, text in pairs if text)
    for chunk in batched(rows, 20_000):
        line_numbers, texts, records = zip(*chunk, strict=True)
        columns, types = build_partition_columns(split.file, len(records)), {}
        for name in set().union(*records):
            values = [record.get(name) for record in records]
            columns[name] = pa.array(map(_to_cell, values), pa.string())
            if {str, list, dict} & set(map(type, values)):
                types[name] = _infer_type(values)
            elif columns[name].null_count < len(values):
                types[name] = pa.float64()  # for any scalar
        columns[JSON_LINE] = pa.array(texts)
        yield TextBatch(columns, split, pa.array(line_numbers), types)


def merge_types(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Incompatible types unify to JSON text."""
    try:
        schemas = [pa.schema({"value": first}), pa.schema({"value": second})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def to_storable_type(type_: pa.DataType) -> pa.DataType:
    """Replace null types and empty structs, which Parquet and Spark cannot store."""
    if pa.types.is_struct(type_):
        fields = sorted((field.name, to_storable_type(field.type)) for field in type_)
        return pa.struct(fields or {"_": pa.string()})
    if pa.types.is_list(type_):
        return pa.list_(to_storable_type(type_.value_type))
    return pa.string() if pa.types.is_null(type_) else type_


def _decode_record(text: str, split: FileSplit, line: int) -> Any:
    with suppress(ValueError):
        if isinstance(record := _DECODER.decode(text), dict):
            return record
    raise MixClustError(f"No complete JSON object in {split.locate_line(line)}. {LAYOUT_HINT}")


def _decode_array(text: str, split: FileSplit) -> list[dict[str, Any]]:
    try:
        records: list[Any] = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        position = split.locate_line(error.lineno)
        raise MixClustError(f"Invalid JSON in {position}: {error.msg}. {LAYOUT_HINT}") from None
    if not all(isinstance(record, dict) for record in records):
        raise MixClustError(f"{split.file} has array items that are not objects. {LAYOUT_HINT}")
    return records


def _to_cell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.text if isinstance(value, JsonFloat) else _ENCODER.encode(value)


def _infer_type(values: list[Any]) -> pa.DataType:
    try:
        return pa.array(values).type
    except (pa.ArrowException, OverflowError):
        return pa.string()
