"""Parquet input: in this process if it fits, and otherwise on Spark."""

import json
import re
from collections.abc import Collection
from contextlib import closing, suppress
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mixclust_spark.backends.table import is_connect
from mixclust_spark.errors import MixClustError
from mixclust_spark.io import resources
from mixclust_spark.io.locations import Location, load_paths
from mixclust_spark.io.parquet_times import convert_times
from mixclust_spark.io.partitions import build_partition_columns, infer_partition_types
from mixclust_spark.io.session import LazySession, has_pyspark
from mixclust_spark.io.table import InputTable

_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_MAX_WHOLE_FILE_BYTES = 300_000_000  # an executor holds the file twice


def read_local(location: Location) -> InputTable | None:
    """Return None if the table is too large, or has nested, INT96 or differing schemas."""
    files, available_bytes = location.list_files(), resources.get_max_table_bytes()
    footers = list(map(_read_footer, files))
    if sum(footer.num_rows * footer.num_columns * 8 for footer in footers) > available_bytes:
        return None
    schema, *others = (footer.schema.to_arrow_schema() for footer in footers)
    partitions = infer_partition_types(location.get_relative_path(str(file)) for file in files)
    has_int96 = any(column.physical_type == "INT96" for column in footers[0].schema)
    is_flat = not (has_int96 or any(map(pa.types.is_nested, schema.types)))
    if partitions or not (is_flat and all(map(schema.equals, others))):
        return None if has_pyspark() else InputTable(_concatenate_files(location, partitions))
    batches = []
    for batch in chain.from_iterable(pq.ParquetFile(file).iter_batches() for file in files):
        batches.append(batch)
        if (
            available_bytes := available_bytes - batch.nbytes
        ) < 0:  # the footers lack the text lengths
            return None
    return InputTable(_restore_intervals(pa.Table.from_batches(batches, schema), footers[0]))


def read_on_spark(
    location: Location, spark: LazySession, integer_columns: Collection[str] = ()
) -> InputTable:
    """Times in the lower-case `integer_columns` stay the integers that Spark reads."""
    footers = _read_footers(location, spark)
    columns = (column for footer in footers for column in footer.schema)
    if any(re.match("Timestamp.*nanoseconds", str(column.logical_type)) for column in columns):
        spark.set_conf(
            _NANOS_AS_LONG, "true", f"{location} has timestamps in nanoseconds. Save microseconds"
        )
    types: dict[str, pa.DataType] = {}
    for field in (field for footer in footers for field in footer.schema.to_arrow_schema()):
        first_type = types.setdefault(field.name, field.type)
        if _get_duration_units(field.type) != _get_duration_units(first_type):
            raise MixClustError(
                f"The files of {location} store {field.name!r} in different units, "
                "which Spark cannot distinguish. Save them all in one unit."
            )
    types = {name: type_ for name, type_ in types.items() if name.lower() not in integer_columns}
    return convert_times(load_columnar(location, spark.session, "parquet"), types)


def load_columnar(location: Location, session: Any, format_: str) -> Any:
    """Load Parquet or ORC with merged schemas. The files are listed once, not per pass."""
    from pyspark.sql.types import StringType

    frame = location.load(session, format_, mergeSchema=len(location.list_files()) != 1)
    partitions = infer_partition_types(
        location.get_relative_path(file, is_url_encoded=True) for file in frame.inputFiles()
    )
    text_names = {name.lower() for name, type_ in partitions.items() if type_ == pa.string()}
    schema = deepcopy(frame.schema)
    for field in schema:
        if field.name.lower() in text_names:  # Spark infers an integer for zip=01234
            field.dataType = StringType()
    return frame if schema == frame.schema else location.load(session, format_, schema=schema)


def _concatenate_files(location: Location, partitions: dict[str, pa.DataType]) -> pa.Table:
    """Concatenate the files, each with the values of its partition directories."""
    parts = []
    for file in location.list_files():
        part = _restore_intervals(pq.ParquetFile(file).read(), _read_footer(file))
        for name, values in build_partition_columns(
            location.get_relative_path(str(file)), len(part)
        ).items():
            if name not in part.column_names:
                part = part.append_column(name, values.cast(partitions[name]))
        parts.append(part)
    return pa.concat_tables(parts, promote_options="default")


def _get_duration_units(type_: Any) -> tuple[str, ...]:
    if pa.types.is_duration(type_):
        return (type_.unit,)
    children = (type_.field(index).type for index in range(type_.num_fields))
    return tuple(unit for child in children for unit in _get_duration_units(child))


def _restore_intervals(table: pa.Table, footer: pq.FileMetaData) -> pa.Table:
    """Spark writes an interval as microseconds, and its type only in metadata of its own."""
    spark_schema = json.loads((footer.metadata or {}).get(_SPARK_SCHEMA, "{}"))
    spark_types = {field["name"]: str(field["type"]) for field in spark_schema.get("fields", ())}
    for index, field in enumerate(table.schema):
        if field.type == pa.int64() and spark_types.get(field.name, "").startswith("interval"):
            table = table.set_column(index, field.name, table[index].cast(pa.duration("us")))
    return table


def _read_footers(location: Location, spark: LazySession) -> list[pq.FileMetaData]:
    """Read the first and last footers or, if these have durations, every footer."""
    local_files = location.list_files()
    files: list[Any] = local_files or sorted(
        location.load(spark.session, "binaryFile", recursiveFileLookup=True).inputFiles()
    )

    def read_files(files: list[Any]) -> list[pq.FileMetaData]:
        return (
            list(map(_read_footer, files))
            if local_files
            else _read_remote_footers(files, spark.session)
        )

    footers = read_files(list(dict.fromkeys(files[:1] + files[-1:])))
    types = (type_ for footer in footers for type_ in footer.schema.to_arrow_schema().types)
    return read_files(files) if len(files) > 2 and any(map(_get_duration_units, types)) else footers


def _read_remote_footers(uris: list[str], session: Any) -> list[pq.FileMetaData]:
    """Read through Spark, which has the credentials. A file ends in: footer, length, PAR1."""
    if is_connect(session):  # it can read only whole files
        frame = load_paths(session, "binaryFile", list(map(unquote, uris)))
        length = " + ".join(
            f"INT(conv(hex(substring(content, {index - 8}, 1)), 16, 10)) * {256**index}L"
            for index in range(4)
        )
        tail = f"substring(content, -INT(least({length} + 8, length)))"
        rows = frame.where(f"length <= {_MAX_WHOLE_FILE_BYTES}").selectExpr(tail).collect()
        tails = [row[0] for row in rows]
    else:
        tails = [_read_tail(uri, session) for uri in uris]
    with suppress(pa.ArrowInvalid):  # Spark names the file that is not Parquet
        return [pq.read_metadata(pa.BufferReader(bytes(tail))) for tail in tails]
    return []


def _read_tail(uri: str, session: Any) -> bytes:
    path = session._jvm.org.apache.hadoop.fs.Path(session._jvm.java.net.URI(uri))
    file_system = path.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
    size = file_system.getFileStatus(path).getLen()
    with closing(file_system.open(path)) as stream:
        stream.seek(max(size - 8, 0))
        footer_length = int.from_bytes(stream.readNBytes(4), "little")
        stream.seek(max(size - 8 - footer_length, 0) if stream.readNBytes(4) == b"PAR1" else size)
        return stream.readAllBytes()


def _read_footer(file: Path) -> pq.FileMetaData:
    try:
        return pq.read_metadata(file)
    except pa.ArrowInvalid:
        raise MixClustError(f"{file} is not Parquet, or is truncated.") from None
