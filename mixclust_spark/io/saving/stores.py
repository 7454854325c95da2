"""Storage for a model's files: the driver's disk, or any store that Spark can access.

Both hold directories of part files, as Spark writes them, so either reads what the other wrote.
"""

import glob
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from mixclust_spark.backends.table import is_connect
from mixclust_spark.errors import MixClustError, ModelError
from mixclust_spark.io.atomic import write_atomically
from mixclust_spark.io.locations import load_paths

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(?=/)")  # one letter is a Windows drive


class Store(Protocol):
    """Names are relative to the model's path. Each file is written atomically."""

    def is_empty(self) -> bool:
        """Return whether the path is absent, or is a directory without data."""

    def list_directories(self, pattern: str) -> set[str]:
        """Return the directories that match the glob `pattern` and have a part file."""

    def read_parts(self, directory: str) -> list[bytes]:
        """Return the contents of the directory's part files."""

    def write_line(self, directory: str, line: str) -> None: ...

    def write_blobs(self, directory: str, blobs: Mapping[str, bytes]) -> None:
        """Write Parquet with the columns `name` and `data`."""

    def remove_directory(self, directory: str) -> None: ...


def open_store(path: str, spark: Any) -> Store:
    """Resolve `path` through the session, if there is one."""
    if not path.strip():
        raise MixClustError("The model's path is empty. Name a directory.")
    if spark is None and (sql := sys.modules.get("pyspark.sql")):
        with suppress(sys.modules["pyspark.errors"].PySparkRuntimeError):
            spark = sql.SparkSession.active()
    if spark is not None and not is_on_driver_disk(path, spark):
        return SparkStore(path, spark)
    if _SCHEME.match(path) and not path.startswith("file:"):
        raise MixClustError(f"{path} can only be reached through Spark. Start a session first.")
    return LocalStore(Path(re.sub("^file:(//(localhost)?)?(?=/)", "", path)).expanduser())


def is_on_driver_disk(path: str, spark: Any) -> bool:
    if is_connect(spark):
        return False
    return (match[0] if (match := _SCHEME.match(path)) else _get_default_scheme(spark)) == "file:"


def _get_default_scheme(spark: Any) -> str:
    return spark.sql("SET fs.defaultFS").collect()[0][1].partition("/")[0]


class LocalStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def is_empty(self) -> bool:
        if not self.root.is_dir():
            return not self.root.exists()
        return all(_is_temporary_entry(entry) for entry in self.root.rglob("*"))

    def list_directories(self, pattern: str) -> set[str]:
        # Unlike Path.glob, this skips a directory that a concurrent save removes.
        parts = glob.glob(f"{pattern}/part-*", root_dir=self.root)
        return {Path(part).parent.as_posix() for part in parts}

    def read_parts(self, directory: str) -> list[bytes]:
        return [part.read_bytes() for part in (self.root / directory).glob("part-*")]

    def write_line(self, directory: str, line: str) -> None:
        write_atomically(self.root / directory / "part-00000.txt", f"{line}\n".encode())

    def write_blobs(self, directory: str, blobs: Mapping[str, bytes]) -> None:
        columns = {"name": pa.array(blobs, pa.string()), "data": pa.array(blobs.values(), "binary")}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns), sink, write_statistics=False)
        write_atomically(self.root / directory / "part-00000.parquet", sink.getvalue().to_pybytes())

    def remove_directory(self, directory: str) -> None:
        shutil.rmtree(self.root / directory, ignore_errors=True)


def _is_temporary_entry(entry: Path) -> bool:
    """Return whether `entry` is a directory, a killed save's draft, or macOS metadata."""
    is_staged = entry.parent.name.startswith(".part-") or entry.suffix == ".draft"
    return entry.is_dir() or is_staged or entry.name == ".DS_Store"


class SparkStore:
    """Uses only DataFrame reads and writes, since Spark Connect has no file system API."""

    def __init__(self, root: str, spark: Any) -> None:
        # Hadoop would parse the start of 03:00/model as a scheme.
        needs_prefix = ":" in root.partition("/")[0] and not _SCHEME.match(root)
        self.root, self.spark = "./" * needs_prefix + root.rstrip("/"), spark

    def is_empty(self) -> bool:
        return not self._list_files()

    def list_directories(self, pattern: str) -> set[str]:
        directories = {file.rpartition("/part-")[0] for file in self._list_files()}
        # Spark normalizes the root's URI; the shallowest metadata directory gives that form.
        root = min(
            (path for path in directories if path.endswith("/metadata")), key=len, default=""
        )
        names = (directory.removeprefix(root.removesuffix("metadata")) for directory in directories)
        return {
            name
            for name in names
            if fnmatchcase(name, pattern) and name.count("/") == pattern.count("/")
        }

    def read_parts(self, directory: str) -> list[bytes]:
        try:
            files = self._load_files(f"{self.root}/{directory}").select("path", "content").collect()
        except Exception as error:  # its class differs between Spark versions, and on Connect
            if re.search("ChecksumException|FAILED_READ_FILE", str(error)):
                raise ModelError(
                    f"The model at {self.root} is damaged or inaccessible: Spark cannot read one "
                    "of its files. Check the store, or restore the model from a copy."
                ) from error
            _raise_unless_missing(error)
            return []
        return [bytes(data) for path, data in files if f"/{directory}/part-" in path]

    def write_line(self, directory: str, line: str) -> None:
        frame = self.spark.createDataFrame([(line,)], "value string").coalesce(1)
        frame.write.mode("append").text(f"{self.root}/{directory}", compression="none")

    def write_blobs(self, directory: str, blobs: Mapping[str, bytes]) -> None:
        frame = self.spark.createDataFrame(list(blobs.items()), "name string, data binary")
        frame.coalesce(1).write.parquet(f"{self.root}/{directory}")

    def remove_directory(self, directory: str) -> None:
        """Spark cannot delete a directory, but overwriting it with no partitions empties it."""
        empty_writer = self.spark.range(0).selectExpr("id", "'' AS value").write.partitionBy("id")
        empty_writer.option("partitionOverwriteMode", "static").mode("overwrite").text(
            f"{self.root}/{directory}"
        )

    def _load_files(self, address: str) -> Any:
        return load_paths(
            self.spark, "binaryFile", [address], recursiveFileLookup=True, ignoreMissingFiles=True
        )

    def _list_files(self) -> list[str]:
        try:
            return self._load_files(self.root).inputFiles()
        except Exception as error:
            _raise_unless_missing(error)
            return []


def _raise_unless_missing(error: Exception) -> None:
    if not re.search("PATH_NOT_FOUND|FileNotFoundException|NoSuchFileException", str(error)):
        raise error
