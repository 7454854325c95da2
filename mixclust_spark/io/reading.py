"""Read a job's input. Local files that fit in memory stay in process unless Spark is requested."""

import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixclust_spark.backends.spark.tasks import map_in_arrow, serialize_batch
from mixclust_spark.errors import MixClustError
from mixclust_spark.io import delta, parquet, resources
from mixclust_spark.io.locations import (
    TEXT_FORMATS,
    Location,
    exists_on_spark,
    get_format_by_suffix,
    infer_format_of_files,
    load_paths,
)
from mixclust_spark.io.session import LazySession
from mixclust_spark.io.table import InputTable, to_spark_schema
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.reader import LocalFiles, TooLargeError, read_text
from mixclust_spark.io.text.spark_files import SparkFiles
from mixclust_spark.io.text.workbook import read_workbooks
from mixclust_spark.io.typed import apply_saved_formats

_MAX_UPLOAD_BYTES = 64_000_000  # text that the driver parses in a job on Spark
_MAX_ARROW_BYTES = 600_000_000  # more could exceed the 2 GB limit of a string array
_UPLOAD_ROWS = 20_000


def find_format(location: Location, explicit: str | None, spark: LazySession) -> str:
    if location.table:
        return "table"
    if location.is_delta and explicit in (None, "delta"):
        return "delta"
    if location.is_delta:
        raise MixClustError(
            f"{location} is a Delta table, with files of old versions. Read it as one."
        )
    if files := location.list_files():
        return explicit or infer_format_of_files(location, [file.name for file in files])
    if location.path and (spark.is_started_locally or not location.has_wildcard):
        cause = "has no files" if location.path.exists() else "does not exist"
        raise MixClustError(f"The input {location} {cause}.")
    if Location.from_name(location.name).list_files() and not (
        location.has_wildcard or exists_on_spark(spark.session, location.address)
    ):
        raise MixClustError(
            f"{location} is on this machine, but a path with no scheme is on Spark's file system, "
            f"where it does not exist. Copy it there, or write file:{location.address}."
        )
    if format_ := explicit or get_format_by_suffix(location.address):
        return format_
    if exists_on_spark(spark.session, f"{location.address}/_delta_log"):
        return "delta"
    return infer_format_of_files(location, location.load(spark.session, "binaryFile").inputFiles())


def read_input(
    location: Location,
    format_: str,
    spark: LazySession,
    options: TextOptions,
    hints: ColumnHints,
    *,
    allow_in_process: bool,
    scratch: Location | None = None,
) -> InputTable:
    """`allow_in_process` means that the rest of the job does not need Spark."""
    allow_in_process = allow_in_process and not spark.is_requested
    if format_ == "xlsx":
        data = read_workbooks(_fetch_contents(location, spark), _MAX_ARROW_BYTES, options, hints)
        return data if allow_in_process else replace(data, table=_upload_table(data.table, spark))
    if format_ not in TEXT_FORMATS:
        return apply_saved_formats(
            _read_typed(location, format_, spark, hints, allow_in_process), options, hints
        )
    if files := {location.get_relative_path(str(file)): file for file in location.list_files()}:
        with suppress(TooLargeError):
            source = LocalFiles(files, get_max_text_bytes(allow_in_process))
            data = read_text(source, format_, options, hints)
            return (
                data if allow_in_process else replace(data, table=_upload_table(data.table, spark))
            )
    data = read_text(SparkFiles(spark.session, location, options), format_, options, hints)
    if scratch is None and not spark.has_shared_disk:
        return data
    return replace(data, table=_materialize_parquet(data.table, spark, scratch))


def get_max_text_bytes(in_process: bool) -> int:
    """Parsing text needs about four times the memory of the resulting table."""
    return min(
        resources.get_max_table_bytes() // 4, _MAX_ARROW_BYTES if in_process else _MAX_UPLOAD_BYTES
    )


def _fetch_contents(location: Location, spark: LazySession) -> dict[str, bytes]:
    """Each file's bytes on the driver. Spark fetches them from a remote store."""
    if files := location.list_files():
        return {location.get_relative_path(str(file)): file.read_bytes() for file in files}
    if rows := location.load(spark.session, "binaryFile", recursiveFileLookup=True).collect():
        return {location.get_relative_path(row.path): row.content for row in rows}
    raise MixClustError(f"The input {location} has no files.")


def _read_typed(
    location: Location, format_: str, spark: LazySession, hints: ColumnHints, in_process: bool
) -> InputTable:
    if format_ == "parquet":
        local = parquet.read_local(location) if in_process and location.list_files() else None
        return local or parquet.read_on_spark(location, spark, hints.integer_columns)
    session = spark.session
    if format_ == "delta" or (location.table and delta.is_delta_table(session, location)):
        return delta.read_table(session, location)
    if location.table:
        return InputTable(session.table(location.table))
    return InputTable(parquet.load_columnar(location, session, format_))


def _materialize_parquet(frame: Any, spark: LazySession, scratch: Location | None) -> Any:
    """Copy `frame` to Parquet, so that later passes do not parse the text again."""
    copy = _create_temporary(spark, scratch)
    renamed = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    renamed.write.parquet(copy.address)
    if not (copy.path and copy.path.exists()):  # Spark cannot delete, but it can overwrite
        spark.run_cleanup.callback(renamed.limit(0).write.mode("overwrite").parquet, copy.address)
    return load_paths(spark.session, "parquet", [copy.address], renamed.schema).toDF(*frame.columns)


def _upload_table(table: pa.Table, spark: LazySession) -> Any:
    session, schema = spark.session, to_spark_schema(table.schema)
    renamed = table.rename_columns(schema.names)
    if spark.has_shared_disk:
        copy = _create_temporary(spark, None)
        pq.write_table(renamed, copy.path, row_group_size=_UPLOAD_ROWS)
        return load_paths(session, "parquet", [copy.address], schema).toDF(*table.column_names)

    def unpack_batches(batches: Any) -> Any:
        for part in (part for batch in batches for part in batch.column(0)):
            yield from pa.ipc.open_stream(part.as_buffer())

    # Compressed, so that it fits a message of Spark Connect.
    parts = [[serialize_batch(batch)] for batch in renamed.to_batches(_UPLOAD_ROWS)]
    frame = map_in_arrow(session.createDataFrame(parts, "part binary"), unpack_batches, schema)
    return frame.toDF(*table.column_names)


def _create_temporary(spark: LazySession, root: Location | None) -> Location:
    root = root or Location.from_name("file:" + tempfile.gettempdir())
    directory = root.join_path(f"mixclust-{uuid.uuid4().hex}")
    if directory.path:
        if spark.has_shared_disk:
            directory.path.mkdir(0o700, parents=True)
        spark.run_cleanup.callback(shutil.rmtree, directory.path, ignore_errors=True)
    return directory.join_path("rows")
