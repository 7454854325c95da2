"""Write a job's output. The previous output is unchanged until the new one is complete."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.io import delta, writers
from mixclust_spark.io.atomic import StagedPath, check_target, is_occupied
from mixclust_spark.io.locations import Location, exists_on_spark, get_format_by_suffix, load_paths
from mixclust_spark.io.session import LazySession
from mixclust_spark.io.table import quote_name

_COLUMNAR = ("parquet", "orc", "delta", None)
_OUTPUT_PREFIXES = ("part-", ".part-", "_SUCCESS", "._", "_committed", "_started", ".DS_Store")


class Output:
    """Local outputs are staged and renamed. A Delta commit needs no staging."""

    def __init__(self, location: Location, format_: str | None, spark: LazySession) -> None:
        self.location, self.spark = location, spark
        suffix_format = get_format_by_suffix(location.address) if not location.table else None
        if suffix_format == "xlsx":
            raise MixClustError(
                f"--output {location}: workbooks are not written. Name a .csv file."
            )
        # None leaves the choice to the catalog.
        default = (
            None if location.table else "delta" if location.is_delta else suffix_format or "parquet"
        )
        self.format, self.is_format_explicit = format_ or default, format_ is not None
        self.is_single_file = suffix_format is not None and self.format not in _COLUMNAR
        self.gzip = location.name.lower().endswith(".gz")
        self.staged: StagedPath | None = None
        self.replaces_delta = self.overwrite = False

    @property
    def needs_spark(self) -> bool:
        return self.location.path is None or self.format not in writers.IN_PROCESS

    def prepare_target(self, overwrite: bool, cleanup: ExitStack) -> None:
        """Validate the target and choose the write strategy, before any work is done."""
        location, self.overwrite = self.location, overwrite
        if location.path:
            self._check_local_path(location.path)
            self.replaces_delta = location.is_delta
            if not location.is_delta:
                self.staged = cleanup.enter_context(StagedPath(location.path))
                if not self.spark.is_started_locally:  # executors may run as another user
                    shutil.copymode(self.staged.directory.parent, self.staged.directory)
            return
        session = self.spark.session
        if location.table:
            is_existing = session.catalog.tableExists(location.table)
            self.replaces_delta = is_existing and delta.is_delta_table(session, location)
        else:
            self.replaces_delta = exists_on_spark(session, f"{location.address}/_delta_log")
            is_existing = self.replaces_delta or exists_on_spark(session, location.address)
        if self.replaces_delta and not self.is_format_explicit:
            self.format = "delta"
        if is_existing and not (self.replaces_delta and self.format == "delta"):
            raise MixClustError(
                f"--output {location} already exists, and cannot be replaced atomically. "
                "Write to a new path, such as a dated directory, or write to a Delta "
                "table (--output-format delta)."
            )
        if is_existing and not overwrite:
            raise MixClustError(
                f"--output {location} already exists. Pass --overwrite to replace it."
            )

    def write(self, rows: Any, label: str) -> dict[int, int]:
        """Write `rows` and return each label's row count. Staged rows need `publish_staged`."""
        if isinstance(rows, pa.Table):
            assert self.staged is not None
            write = writers.write_arrow if self.is_single_file else writers.write_arrow_parts
            write(rows, str(self.format), self.staged.path, self.gzip)
            return count_labels(rows, label)
        session, rows = self.spark.session, delta.drop_source_metadata(rows)
        if self.format in ("delta", None):
            rows = delta.cast_intervals(rows)
        address = (
            self.location.to_address(self.staged.path) if self.staged else self.location.address
        )
        if self.replaces_delta:
            delta.overwrite_table(session, self.location, rows)
        else:
            self._create_table(rows, address)
        if self.format not in _COLUMNAR:
            return count_labels(rows, label)
        # Reading one column back is far cheaper than labelling again.
        if self.location.table:
            return count_labels(session.table(self.location.table), label)
        if self.format == "delta":
            return count_labels(session.read.format("delta").load(address), label)
        return count_labels(
            load_paths(session, str(self.format), [address], rows.select(quote_name(label)).schema),
            label,
        )

    def publish_staged(self) -> None:
        if self.staged is not None:
            self.staged.publish_path(self.overwrite)

    def _check_local_path(self, path: Path) -> None:
        location = self.location
        check_target("--output", location.name, path, self.overwrite)
        if is_occupied(path) and location.is_delta != (self.format == "delta"):
            raise MixClustError(
                f"--output {location} is {'' if location.is_delta else 'not '}a Delta table, so it "
                f"cannot be replaced safely by {self.format}. Choose a new path."
            )
        if location.is_delta or not path.is_dir():
            return
        names = (entry.name for entry in path.iterdir())
        if foreign := next((name for name in names if not name.startswith(_OUTPUT_PREFIXES)), ""):
            raise MixClustError(
                f"--output {location} contains {foreign!r}, so it is not a previous output and is "
                "not replaced. Choose a new directory."
            )
        if os.path.ismount(path):
            raise MixClustError(f"--output {location} is a mount point. Choose a subdirectory.")

    def _create_table(self, rows: Any, address: str) -> None:
        staged = self.staged if self.is_single_file else None
        writer = writers.build_spark_writer(
            rows.coalesce(1) if staged else rows, self.format, self.gzip
        )
        if self.format in ("delta", None) and set("".join(rows.columns)) & set(" ,;{}()\n\t="):
            writer = writer.option("delta.columnMapping.mode", "name")
        writer.saveAsTable(address) if self.location.table else writer.save(address)
        if staged:
            parts = staged.path.rename(staged.directory / "parts")
            next(parts.glob("part-*")).rename(staged.path)
        elif self.staged and self.format == "jsonl":  # lines that were passed through
            for part in list(self.staged.path.glob("part-*.txt*")):
                part.rename(part.with_name(part.name.replace(".txt", ".json")))


def get_output_signature(location: Location, spark: LazySession) -> str:
    """A token that changes when an output is published at `location`. Empty if there is none."""
    if location.path:
        if location.is_delta:
            return max((log.name for log in location.path.glob("_delta_log/*.json")), default="")
        return str(location.path.stat().st_mtime_ns) if is_occupied(location.path) else ""
    session = spark.session
    if location.table and not session.catalog.tableExists(location.table):
        return ""
    if location.table or exists_on_spark(session, f"{location.address}/_delta_log"):
        with suppress(Exception):  # not a Delta table, or its history is inaccessible
            return str(delta.get_current_version(session, location))
        return "written"
    files = (
        exists_on_spark(session, location.address)
        and location.load(session, "binaryFile").inputFiles()
    )
    return "written" if files else ""


def count_labels(rows: Any, label: str) -> dict[int, int]:
    if isinstance(rows, pa.Table):
        return dict(sorted(tuple(row.values()) for row in rows[label].value_counts().to_pylist()))
    return dict(sorted(map(tuple, rows.groupBy(quote_name(label)).count().collect())))
