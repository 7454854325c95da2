"""A run's model directory: locking against concurrent runs, and recovery after a killed run."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.cli.arguments import Job
from mixclust_spark.io.atomic import check_target, recover_target, try_lock
from mixclust_spark.io.locations import Location
from mixclust_spark.io.output import Output, get_output_signature
from mixclust_spark.io.redaction import redact_credentials
from mixclust_spark.io.saving.directory import ModelDirectory, PendingSave
from mixclust_spark.io.session import LazySession
from mixclust_spark.progress import log, log_stage


class SavedModel:
    def __init__(self, job: Job, option: str, spark: LazySession, output: Output | None) -> None:
        self.spark, self.output = spark, output.location if output else None
        self.location = spark.resolve_location(Location.from_name(job.get(option)))
        session = None if self.location.path else spark.session
        self.directory = ModelDirectory(self.location.address, "MixClustModel", session)
        locations = [str(job.get_location(name)) for name in ("input", "output", "report")]
        self.job_hash = sha256(json.dumps([job.command, *locations]).encode()).hexdigest()
        self.replaces = ""

    def load(self) -> MixClustModel:
        with log_stage("Loading the model"):
            if self.directory.find_pending_save():
                with ExitStack() as stack, suppress(PermissionError):
                    self._recover_pending_save(self._try_lock(stack))
            return MixClustModel.load(self.location.address)

    def acquire_lock(self) -> bool:
        """Lock the model for this run. Return whether a killed run of this job was recovered."""
        if (locked := self._try_lock(self.spark.run_cleanup)) is False:
            raise self.directory.make_conflict_error()
        is_recovered = self._recover_pending_save(locked)
        self.replaces = self.directory.get_latest_generation()
        return is_recovered

    def check_writable(self, overwrite: bool) -> None:
        if self.location.path:
            check_target("--model", self.location.name, self.location.path, overwrite=True)
        self.directory.check_writable(overwrite)

    @contextmanager
    def save_after_block(self, model: MixClustModel, overwrite: bool) -> Iterator[None]:
        """The block publishes the output. If the run then dies, the next run commits the model."""
        note = None
        if self.output:
            old_signature = get_output_signature(self.output, self.spark)
            note = {
                "job": self.job_hash,
                "output": _get_address(self.output),
                "before": old_signature,
            }
        with log_stage("Saving the model"):
            pending = self.directory.prepare_save(
                model.uid, model._current_fit, overwrite, self.replaces, note
            )
        try:
            yield
        except BaseException:
            with suppress(Exception):  # then the next run decides
                if not self._is_output_published(pending):
                    self.directory.discard_save(pending)
            raise
        with log_stage("Saving the model"):
            self.directory.commit_save(pending)

    def _try_lock(self, stack: ExitStack) -> bool | None:
        """Return None for a new directory or a store without locks. A commit detects conflicts."""
        with suppress(OSError):
            if self.location.path:
                stack.callback(os.close, descriptor := os.open(self.location.path, os.O_RDONLY))
                return try_lock(descriptor)
        return None

    def _recover_pending_save(self, locked: bool | None) -> bool:
        if locked is False or not (pending := self.directory.find_pending_save()):
            return False
        if not self._is_output_published(pending):
            if locked:  # without the lock, its run may still be alive
                self.directory.discard_save(pending)
            return False
        self.directory.commit_save(pending)
        log.warning("A run was interrupted after it published its output. Its model is saved now.")
        return bool(pending.note and pending.note["job"] == self.job_hash)

    def _is_output_published(self, pending: PendingSave) -> bool:
        if pending.note is None:
            return False
        location = self.output
        if location is None or _get_address(location) != pending.note["output"]:
            location = self.spark.resolve_location(Location.from_name(pending.note["output"]))
        if location.path:
            recover_target(location.path)
        return get_output_signature(location, self.spark) not in ("", pending.note["before"])


def _get_address(location: Location) -> str:
    return location.name if location.table else redact_credentials(location.address)
