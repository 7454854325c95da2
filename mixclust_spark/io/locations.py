"""The location of a table or model (a path, URI or catalog table), and its file format."""

import glob
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from mixclust_spark.errors import MixClustError

FORMATS = ("parquet", "csv", "tsv", "jsonl", "orc", "delta")
TEXT_FORMATS = ("csv", "tsv", "jsonl")

_SUFFIXES = {
    **{f".{name}": name for name in FORMATS},
    **{".pq": "parquet", ".tab": "tsv", ".json": "jsonl", ".ndjson": "jsonl"},
    **dict.fromkeys((".txt", ".data", ".dat", ".psv"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
_UNREADABLE = (".xls", ".xlsb", ".ods", ".zip", ".xz", ".zst", ".avro", ".feather", ".pkl")
_URI = re.compile(r"[a-z][a-z0-9+.-]+:/")
# Checked here because it goes into SQL as text: Delta's parser takes no parameters.
_TABLE = re.compile(r"(?:\w+|`[^`$]+`)(?:\.(?:\w+|`[^`$]+`))*")
_WILDCARD = re.compile(r"[*?\[\]{}\\]")
_HOST = re.compile(r"^[a-z][a-z0-9+.-]+:(//[^/]*)?")
# Hadoop cannot name the checksum file of a local file whose name has a colon.
_NO_CHECKSUMS = {
    "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "fs.file.impl.disable.cache": True,
}


@dataclass(frozen=True)
class Location:
    """`path` is set for a local path, and `table` for a catalog table."""

    name: str  # as the user wrote it
    address: str  # as passed to Spark
    path: Path | None = None
    table: str | None = None

    @classmethod
    def from_name(cls, name: str) -> "Location":
        if name.startswith("table:"):
            if not _TABLE.fullmatch(name.removeprefix("table:")):
                raise MixClustError(
                    f"{name} is not a table's name. Write table:schema.name, with backticks "
                    "around a part with characters other than letters, digits and _."
                )
            return cls(name, name.removeprefix("table:"), table=name.removeprefix("table:"))
        if _URI.match(name) and not name.startswith("file:/"):
            return cls(name, name.rstrip("/"))
        path = os.path.abspath(os.path.expanduser(re.sub(r"^file:(//localhost)?/+", "/", name)))
        return cls(name, "file:" * name.startswith("file:/") + path, Path(path))

    def __str__(self) -> str:
        return self.name

    @property
    def has_wildcard(self) -> bool:
        return bool(_WILDCARD.search(self.address))

    def to_address(self, path: Path | str) -> str:
        """The Spark address of the local `path`, with this location's scheme."""
        return "file:" * self.address.startswith("file:") + str(path)

    def join_path(self, name: str) -> "Location":
        path = self.path and self.path / name
        return replace(
            self, name=f"{self.name}/{name}", address=f"{self.address}/{name}", path=path
        )

    def get_relative_path(self, file: str, is_url_encoded: bool = False) -> str:
        """The path of `file` relative to this location. Wildcard matches are not partitions."""
        root, file = (
            _HOST.sub("", text)
            for text in (self.address, unquote(file) if is_url_encoded else file)
        )
        if file.startswith(f"{root}/"):
            return file.removeprefix(f"{root}/")
        return file.rpartition("/")[2] if file == root else file.replace("=", "%3D")

    def load(self, session: Any, format_: str, **options: Any) -> Any:
        """Load a DataFrame. An existing path such as sales[1].csv is not treated as a wildcard."""
        if self.path and any(":" in file.name for file in self.list_files()):
            options |= _NO_CHECKSUMS
        if self.path and not self.path.exists() and (matches := glob.glob(str(self.path))):
            return load_paths(
                session, format_, list(map(self.to_address, sorted(matches))), **options
            )
        if self.has_wildcard and not exists_on_spark(session, self.address):
            return session.read.load(self.address, format_, **options)
        return load_paths(session, format_, [self.address], **options)

    def list_files(self) -> list[Path]:
        """The local data files: a single file, a directory's files or a wildcard's matches."""
        if self.path is None:
            return []
        roots = [self.path] if self.path.exists() else map(Path, glob.glob(str(self.path)))
        return sorted(file for root in roots for file in _list_data_files(root))

    def contains_location(self, other: "Location") -> bool:
        """Whether `other` equals this location or is inside it."""
        if self.table and other.table:
            parts, other_parts = (
                table.replace("`", "").lower().split(".") for table in (self.table, other.table)
            )
            return all(a == b for a, b in zip(reversed(parts), reversed(other_parts), strict=False))
        if self.path and other.path:
            return other.path.resolve().is_relative_to(self.path.resolve())
        return f"{other.address}/".startswith(f"{self.address}/")

    @property
    def is_delta(self) -> bool:
        return self.path is not None and (self.path / "_delta_log").is_dir()


def load_paths(
    session: Any, format_: str, addresses: list[str], schema: Any = None, **options: Any
) -> Any:
    """Load `addresses` without globbing. Hadoop cannot escape a path that has a colon."""
    from mixclust_spark.backends.table import is_connect  # --help must not wait for pandas

    if any(":" in address.rpartition("/")[2] for address in addresses):
        options |= _NO_CHECKSUMS
    if not is_connect(session):
        return session.read.load(addresses, format_, schema, __globPaths__=False, **options)
    # Connect puts that option's name in lower case, under which Spark does not find it.
    for address in addresses:
        if _WILDCARD.search(address) and ":" in _HOST.sub("", address):
            raise MixClustError(
                f"Spark Connect cannot read {address}, which has both a colon and one of "
                "*?[]{}\\. Use a path without one or the other."
            )
    escaped = [_WILDCARD.sub(r"\\\g<0>", address) for address in addresses]
    return session.read.load(escaped, format_, schema, **options)


def exists_on_spark(session: Any, address: str) -> bool:
    """Whether `address` exists on Spark's file system."""
    try:
        files = load_paths(session, "binaryFile", [address], recursiveFileLookup=True)
        # Spark does not check a path that looks like a wildcard, so only its files show it.
        return bool(files.inputFiles() if _WILDCARD.search(address) else files.schema)
    except Exception as error:  # its class differs on Spark Connect
        if "PATH_NOT_FOUND" in str(error):
            return False
        raise


def get_format_by_suffix(name: str) -> str | None:
    uncompressed = re.sub(r"\.(gz|bz2)$", "", name.lower())
    return _SUFFIXES.get(PurePosixPath(uncompressed).suffix)


def infer_format_of_files(location: Location, names: list[str]) -> str:
    """The format that all `names` have. An unknown suffix means CSV."""
    if any(name.lower().endswith(_UNREADABLE) for name in names):
        raise MixClustError(
            f"{location} has an unsupported format. Save it as CSV, .xlsx or Parquet."
        )
    formats = {get_format_by_suffix(name) for name in names}
    if len(formats) > 1:
        raise MixClustError(
            f"{location} has files of several formats. Select some with a quoted wildcard, such as "
            f"'{location.name.rstrip('/')}/*.csv', or pass --input-format."
        )
    return next(iter(formats), None) or get_format_by_suffix(location.name) or "csv"


def _list_data_files(root: Path) -> list[Path]:
    """As in Spark, names that start with _ or . are ignored inside a directory."""
    if not root.is_dir():
        return [root]
    visible = (
        child
        for child in root.iterdir()
        if not child.name.startswith(("_", ".")) or "=" in child.name
    )
    return [file for child in visible for file in _list_data_files(child)]
