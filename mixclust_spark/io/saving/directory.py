"""The directory of a saved model. A save adds a generation, whose manifest is written last.

metadata/                      the class, where pyspark.ml looks for it; written once
generation-N-TOKEN/arrays/     Parquet
generation-N-TOKEN/manifest/   JSON: the format, the content and its checksums
generation-N-TOKEN/pending/    JSON: the manifest, while a run publishes the model's output
"""

import json
import uuid
import zlib
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mixclust_spark.errors import MixClustError, ModelError
from mixclust_spark.io.saving.codec import (
    FORMAT_VERSION,
    contains_record_type,
    decode_record,
    encode_record,
)
from mixclust_spark.io.saving.stores import open_store

_PACKAGE = "mixclust_spark."
_GENERATION_GLOB = "generation-[0-9]*-*"
_MAX_LISTING_ATTEMPTS = 8  # one listing can miss both generations of a concurrent save


class ConflictError(OSError):
    """Another run is changing the model, or has changed it."""


class PendingSave(NamedTuple):
    """A generation that lacks only its manifest. If set, `replaces` must still be the latest.

    The field names are the keys of the `pending` file.
    """

    generation: str
    manifest: str
    replaces: str | None
    note: dict[str, Any] | None


class ModelDirectory:
    """`kind` is the public name of the class that is saved there."""

    def __init__(self, path: Any, kind: str, spark: Any = None) -> None:
        self.path, self.kind = str(path), kind
        self.store = open_store(self.path, spark)

    def check_writable(self, overwrite: bool) -> bool:
        """Raise if `save` would. Return whether the directory already has our metadata."""
        if self.store.is_empty():
            return False
        if (saved_kind := self._read_saved_kind()) != self.kind:
            state = (
                f"holds a saved {saved_kind}"
                if saved_kind
                else f"exists and is not a saved {self.kind}"
            )
            raise MixClustError(f"{self.path} {state}, so it is never replaced. Save elsewhere.")
        if not overwrite and self._list_generations("manifest"):
            raise MixClustError(
                f"{self.path} already holds a {self.kind}. Save elsewhere, or replace it with "
                "write().overwrite() or --overwrite."
            )
        return True

    def save(self, uid: str, record: Any, overwrite: bool) -> None:
        self.commit_save(self.prepare_save(uid, record, overwrite))

    def get_latest_generation(self) -> str:
        """Return the generation that a load would read, or ""."""
        return "".join(self._list_generations("manifest")[-1:])

    def prepare_save(
        self,
        uid: str,
        record: Any,
        overwrite: bool,
        replaces: str | None = None,
        note: dict[str, Any] | None = None,
    ) -> PendingSave:
        """Write all but the manifest. With a `note`, a later run can finish the save."""
        document, arrays = encode_record(record)
        content = {"uid": uid, "record": document}
        content["arrays"] = {name: sha256(data).hexdigest() for name, data in arrays.items()}
        manifest = {
            "format": FORMAT_VERSION,
            "sha256": _compute_checksum(content),
            "content": content,
        }

        if replaces is not None and replaces != self.get_latest_generation():
            raise self.make_conflict_error()
        if not self.check_writable(overwrite):
            self.store.write_line("metadata", json.dumps({"class": _PACKAGE + self.kind}))
        last_number, _ = max(map(_get_sort_key, self._list_generations("*")), default=(0, ""))
        generation = f"generation-{last_number + 1:06}-{uuid.uuid4().hex[:8]}"
        pending = PendingSave(generation, json.dumps(manifest, allow_nan=False), replaces, note)
        if arrays:
            self.store.write_blobs(f"{generation}/arrays", arrays)
        if note is not None:
            self.store.write_line(f"{generation}/pending", json.dumps(pending._asdict()))
        return pending

    def commit_save(self, pending: PendingSave) -> None:
        """Write the manifest. Stores have no locks, so conflicts are checked before and after."""
        self._discard_if_superseded(pending)
        self.store.write_line(f"{pending.generation}/manifest", pending.manifest)
        self._discard_if_superseded(pending)
        if pending.note is not None:
            self.store.remove_directory(f"{pending.generation}/pending")
        for name in self._list_generations("*"):
            if _get_sort_key(name) < _get_sort_key(pending.generation):
                self.store.remove_directory(name)

    def discard_save(self, pending: PendingSave) -> None:
        self.store.remove_directory(pending.generation)

    def find_pending_save(self) -> PendingSave | None:
        """Return a save with a `note` that was not committed, and still can be."""
        for name in reversed(self._list_generations("pending")):
            for text in self.store.read_parts(f"{name}/pending"):
                if (
                    pending := PendingSave(**json.loads(text))
                ).replaces == self.get_latest_generation():
                    return pending
        return None

    def make_conflict_error(self) -> ConflictError:
        return ConflictError(
            f"Another run is changing the model at {self.path}, so this one saved nothing. "
            "Run it again."
        )

    def load(self, record_type: type) -> tuple[str, Any]:
        """Return the uid and the record of the latest complete generation."""
        while generation := next(
            filter(None, (self.get_latest_generation() for _ in range(_MAX_LISTING_ATTEMPTS))), ""
        ):
            try:
                return self._read_generation(generation, record_type)
            except (ModelError, FileNotFoundError):
                if self.get_latest_generation() == generation:
                    raise
                # A save replaced it while it was being read.
        raise ModelError(self._explain_absence())

    def _discard_if_superseded(self, pending: PendingSave) -> None:
        if pending.replaces is None:
            return
        complete = self._list_generations("manifest")
        latest_other = "".join([name for name in complete if name != pending.generation][-1:])
        # If this is the only generation, another run presumed this one dead and committed it.
        if latest_other != pending.replaces and complete != [pending.generation]:
            self.discard_save(pending)
            raise self.make_conflict_error()

    def _read_generation(self, generation: str, record_type: type) -> tuple[str, Any]:
        manifests = self.store.read_parts(f"{generation}/manifest")
        tables = self.store.read_parts(f"{generation}/arrays")
        version, content = self._parse_manifest(b"".join(manifests[:1]))
        if not contains_record_type(content["record"], version, record_type):
            raise ModelError(self._explain_absence())
        try:
            rows = [
                row
                for table in tables
                for row in pq.ParquetFile(pa.py_buffer(table)).read().to_pylist()
            ]
            arrays = {row["name"]: row["data"] or b"" for row in rows}
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise self._make_damage_error("its arrays are not readable Parquet") from error
        for name, expected in content["arrays"].items():
            if name not in arrays or sha256(arrays[name]).hexdigest() != expected:
                raise self._make_damage_error(f"the array {name} is missing or fails its checksum")
        try:
            return content["uid"], decode_record(
                content["record"], arrays, version, record_type, content["uid"]
            )
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise ModelError(
                f"{self.path} holds something that this release does not know ({error}). "
                "Upgrade mixclust-spark to the release that saved it."
            ) from error

    def _parse_manifest(self, text: bytes) -> tuple[int, dict[str, Any]]:
        try:
            manifest = json.loads(text)
            version = manifest["format"]
        except (KeyError, TypeError, ValueError) as error:
            raise self._make_damage_error("its manifest is not readable") from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{self.path} is in model format {version!r}, and this release reads formats up to "
                f"{FORMAT_VERSION}. Upgrade mixclust-spark."
            )
        if _compute_checksum(manifest.get("content")) != manifest.get("sha256"):
            raise self._make_damage_error("its manifest fails its checksum")
        return version, manifest["content"]

    def _list_generations(self, part: str) -> list[str]:
        """Return the generations that have the subdirectory `part`, oldest first."""
        names = {
            name.partition("/")[0]
            for name in self.store.list_directories(f"{_GENERATION_GLOB}/{part}")
        }
        valid_names = (name for name in names if name.split("-")[1].isdecimal())
        return sorted(valid_names, key=_get_sort_key)

    def _read_saved_kind(self) -> str | None:
        parts = self.store.read_parts("metadata")
        try:
            name = json.loads(parts[0])["class"]
            return name.removeprefix(_PACKAGE) if name.startswith(_PACKAGE) else name
        except (AttributeError, LookupError, TypeError, ValueError):
            return None

    def _explain_absence(self) -> str:
        saved_kind = self._read_saved_kind()
        if saved_kind == self.kind:
            return f"{self.path} is incomplete: no save finished there. Save the model again."
        if saved_kind:
            return (
                f"{self.path} holds a saved {saved_kind}, not a {self.kind}. "
                "Load it with that class."
            )
        return f"There is no saved {self.kind} at {self.path}. Check the path."

    def _make_damage_error(self, cause: str) -> ModelError:
        return ModelError(
            f"The model at {self.path} is damaged: {cause}. Restore it from a copy, or fit again."
        )


def _get_sort_key(generation: str) -> tuple[int, str]:
    return int(generation.split("-")[1]), generation


def _compute_checksum(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
