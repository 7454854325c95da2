"""Write labelled rows in each format, from this process or from Spark."""

import json
import math
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixclust_spark.io.table import JSON_LINE, quote_name

IN_PROCESS = ("parquet", "csv", "tsv", "jsonl")

_PART_ROWS, _BATCH_ROWS = 500_000, 50_000
_SEPARATORS = {"csv": ",", "tsv": "\t"}
# Spreadsheets evaluate text that starts like this, unless it is a number or a lone sign.
_FORMULA = r"^(\s*[=@]|\s*[+-]\s*\S|[\t\r])"
_NUMBER = (
    r"^\s*[+-]([$€£]?[\d.,]+([ '\x{A0}\x{202F}]\d{3}[\d.,]*)*([eE][+-]?\d+)? ?[%€]?|[iI]nf)\s*$"
)
_TIMESTAMP_OPTIONS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


class JsonFloat(float):
    def __init__(self, text: str) -> None:
        self.text = text  # as in the input, with every digit


def write_arrow(table: pa.Table, format_: str, file: Path, gzip: bool) -> None:
    if format_ == "parquet":
        pq.write_table(table, file)
        return
    separator = _SEPARATORS.get(format_, "")
    with pa.output_stream(file, compression="gzip" if gzip else None) as stream:
        if separator:
            header = _format_csv_cells(pa.array(table.column_names), separator).to_pylist()
            stream.write(f"{separator.join(header)}\n".encode())
        for batch in table.to_batches(_BATCH_ROWS):
            if separator:
                cells = [_format_csv_cells(column, separator) for column in batch.columns]
                lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
            else:
                lines = list(map(_format_json_line, batch.to_pylist()))
            stream.write("\n".join([*lines, ""]).encode())


def write_arrow_parts(table: pa.Table, format_: str, directory: Path, gzip: bool) -> None:
    """Write a directory of part files in Spark's layout, preserving the row order."""

    def write_part(part: int) -> None:
        rows = table.slice(part * _PART_ROWS, _PART_ROWS)
        write_arrow(rows, format_, directory / f"part-{part:05}.{format_}", gzip)

    directory.mkdir()
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(write_part, range(max(math.ceil(len(table) / _PART_ROWS), 1))))
    (directory / "_SUCCESS").touch()


def build_spark_writer(frame: Any, format_: str | None, gzip: bool) -> Any:
    """If `format_` is None, the catalog's default format is used."""
    options: dict[str, Any] = {"compression": "gzip"} if gzip else {}
    if frame.columns[0] == JSON_LINE:
        added = f"to_json(struct({', '.join(map(quote_name, frame.columns[1:]))}))"
        start = f"substr({JSON_LINE}, 1, length({JSON_LINE}) - 1)"
        line = (
            f"concat({start}, if({JSON_LINE} RLIKE '^[{{][ \t]*[}}]', '', ','), substr({added}, 2))"
        )
        return frame.selectExpr(line).write.format("text").options(**options)
    if format_ == "jsonl":
        return frame.write.format("json").options(
            ignoreNullFields=False, **options, **_TIMESTAMP_OPTIONS
        )
    if format_ not in _SEPARATORS:
        return frame.write.format(format_) if format_ else frame.write
    header = _escape_formulas(pa.array(frame.columns)).to_pylist()
    cells = frame.select(*map(_format_spark_cell, frame.schema)).toDF(*header)
    return cells.write.format("csv").options(
        header=True,
        sep=_SEPARATORS[format_],
        escape='"',
        ignoreLeadingWhiteSpace=False,
        ignoreTrailingWhiteSpace=False,
        **options,
        **_TIMESTAMP_OPTIONS,
    )


def _escape_formulas(texts: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    if not is_formula.true_count:
        return texts
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _format_csv_cells(values: pa.Array, separator: str) -> pa.Array:
    """Quote only where necessary. Arrow's writer would quote every string, even numerals."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if "binary" in str(values.type) or pa.types.is_nested(values.type):
        encode = (
            encode_json if pa.types.is_nested(values.type) else lambda value: value.hex().upper()
        )
        values = pa.array([None if v is None else encode(v) for v in values.to_pylist()], "string")
    if "string" not in str(values.type):
        return values.cast(pa.string()).fill_null("")
    texts = _escape_formulas(values.cast(pa.string()))
    if (needs_quotes := pc.match_substring_regex(texts, f'["\r\n{separator}]|^$')).true_count:
        inner = pc.replace_substring(texts, '"', '""')
        texts = pc.if_else(needs_quotes, pc.binary_join_element_wise('"', inner, '"', ""), texts)
    return texts.fill_null("")


def _format_json_line(row: dict[str, Any]) -> str:
    """If the row was read from JSON, append the added keys to its original line."""
    start = row.pop(JSON_LINE, "{}")[:-1]
    return start + ("," if start[1:].strip() else "") + encode_json(row)[1:]


def encode_json(value: Any) -> str:
    """Encode as Spark does, keeping every digit of a Decimal or JsonFloat."""
    match value:
        case dict():
            return (
                "{" + ",".join(f"{encode_json(k)}:{encode_json(v)}" for k, v in value.items()) + "}"
            )
        case list() | tuple():
            return "[" + ",".join(map(encode_json, value)) + "]"
        case JsonFloat():
            return value.text
        case Decimal():
            return str(value)
        case float() if not math.isfinite(value):
            return f'"{json.dumps(value)}"'
        case bytes():
            value = b64encode(value).decode()
    text = value.isoformat() if hasattr(value, "isoformat") else value
    return json.dumps(text, ensure_ascii=False, default=str)


def _format_spark_cell(field: Any) -> Any:
    from pyspark.sql import functions as F
    from pyspark.sql import types as T

    cell = F.col(quote_name(field.name))
    if isinstance(field.dataType, T.StringType):
        is_formula = cell.rlike(_FORMULA) & ~cell.rlike(_NUMBER)
        return F.when(is_formula, F.concat(F.lit("'"), cell)).otherwise(cell)
    if isinstance(field.dataType, T.ArrayType | T.MapType | T.StructType | T.VariantType):
        return F.to_json(cell)
    if isinstance(field.dataType, T.UserDefinedType | T.NullType):
        return cell.cast("string")
    return F.hex(cell) if isinstance(field.dataType, T.BinaryType) else cell
