"""The Spark session of a run: the existing one, or a local one sized to the machine."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import IO, Any

from mixclust_spark.backends.table import is_connect
from mixclust_spark.errors import MixClustError
from mixclust_spark.io import resources
from mixclust_spark.io.atomic import find_existing_ancestor
from mixclust_spark.io.locations import Location, exists_on_spark
from mixclust_spark.io.saving.stores import is_on_driver_disk
from mixclust_spark.progress import log_stage

_DELTA_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_REFUSED_SETTING = re.compile(
    r"(?i)CONFIG_NOT_AVAILABLE|CANNOT_MODIFY|INVALID_CONF|not allowed|cannot modify"
)
_SHORT_JOB_BYTES = 8_000_000


class LazySession:
    """Starts on first use, so that a local file may need no JVM."""

    def __init__(
        self, master: str | None, conf: Mapping[str, str], verbose: bool, cleanup: ExitStack
    ) -> None:
        self.master, self.conf, self.verbose, self.cleanup = master, dict(conf), verbose, cleanup
        self.existing_session = _get_active_session()
        self.remote = os.environ.get("SPARK_REMOTE") if master is None else None
        if master and master.startswith("sc://"):
            self.remote = master
        self.is_managed = (
            "PYSPARK_GATEWAY_PORT" in os.environ or _is_on_databricks()
        )  # or spark-submit
        self.run_cleanup = ExitStack()  # unwound before the session stops
        self.needs_delta = False
        self.input_bytes = 0  # 0 if unknown

    @property
    def is_requested(self) -> bool:
        """Whether the user chose a Spark to run on."""
        return bool(
            self.master or self.remote or self.is_managed or self.existing_session or self.conf
        )

    @property
    def is_started_locally(self) -> bool:
        """Whether this run starts a local Spark, which resolves paths as this process does."""
        master = self.master or self.conf.get("spark.master", "local")
        return master.startswith("local") and not (
            self.remote or self.is_managed or self.existing_session
        )

    @property
    def has_shared_disk(self) -> bool:
        """Whether the executors are on this machine."""
        if self.is_started_locally or is_connect(self.session):
            return self.is_started_locally
        return self.session.conf.get("spark.master").startswith("local")

    def resolve_location(self, location: Location) -> Location:
        """Return `location`, with `path` set only if Spark sees the same directory."""
        if location.path is None or (
            self.is_started_locally and "spark.hadoop.fs.defaultFS" not in self.conf
        ):
            return location
        if is_on_driver_disk(location.address, session := self.session):
            return location
        # A shared mount, such as a Databricks volume.
        directory = find_existing_ancestor(location.path.parent)
        with suppress(Exception), tempfile.TemporaryDirectory("", ".mixclust-", directory) as probe:
            os.chmod(probe, 0o755)
            Path(probe, "probe").write_text("seen")
            if exists_on_spark(session, location.to_address(probe)):
                return location
        return replace(location, path=None)

    def set_conf(self, key: str, value: str, hint: str = "") -> None:
        """Set `key` until the run ends, since the session may be the caller's."""
        conf = self.session.conf
        try:
            previous = conf.get(key, None)
            if previous == value:
                return
            conf.set(key, value)
        except Exception as error:
            if not _REFUSED_SETTING.search(str(error)):
                raise
            raise MixClustError(
                f"This Spark does not let a job set {key}, or not to that value. "
                f"{hint or 'Remove it from --conf'}, or set it where the cluster is defined."
            ) from error
        if previous is None:
            self.cleanup.callback(conf.unset, key)
        else:
            self.cleanup.callback(conf.set, key, previous)

    @cached_property
    def session(self) -> Any:
        if (session := self.existing_session) is None:
            with log_stage("Starting Spark"):
                session = self._start_session()
            if not _is_on_databricks():
                self.cleanup.callback(session.stop)
        self.session = session  # cached first, so that a refused setting can be recorded
        if not self.verbose:  # pyspark logs each error as JSON before it raises it
            for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
                # Not logging.getLogger, which would register a class that pyspark cannot use.
                logger = import_module("pyspark.logger").PySparkLogger.getLogger(name)
                self.cleanup.callback(setattr, logger, "disabled", logger.disabled)
                logger.disabled = True
        # A builder would silently ignore the settings that a running Spark refuses.
        if self.existing_session or self.remote or _is_on_databricks():
            for key, value in self.conf.items():
                self.set_conf(key, value)
        return session

    def _start_session(self) -> Any:
        if not has_pyspark():
            raise MixClustError(
                "This needs Spark, as does all input but local files that fit in memory. "
                "Install the `spark` extra: pip install 'mixclust-spark[spark]'."
            )
        from pyspark.sql import SparkSession

        builder: Any = SparkSession.builder
        if self.remote or _is_on_databricks():
            return (builder.remote(self.remote) if self.remote else builder).getOrCreate()
        conf = {} if self.verbose else {"spark.log.level": "OFF"}
        if self.master:
            conf["spark.master"] = self.master
        if self.is_managed:
            return builder.config(map=conf | self.conf).getOrCreate()

        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise MixClustError("Spark needs Java 17 or newer. Install it, or set JAVA_HOME.")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf = (_build_local_conf(self.input_bytes) if self.is_started_locally else {}) | conf
        builder = builder.config(map=conf | (_DELTA_CONF if self.needs_delta else {}) | self.conf)
        if self.needs_delta and not {"spark.jars", "spark.jars.packages"} & set(self.conf):
            if find_spec("delta") is None:
                raise MixClustError(
                    "Delta needs its jars. Run `pip install delta-spark`, or name them with "
                    "--conf spark.jars=... or --conf spark.jars.packages=..."
                )
            builder = import_module("delta").configure_spark_with_delta_pip(builder)
        return builder.getOrCreate() if self.verbose else _start_without_output(builder)


def has_pyspark() -> bool:
    return find_spec("pyspark") is not None


def _is_on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def _get_active_session() -> Any:
    """This thread's session, or else the process's, which `getOrCreate` would return."""
    if sql := sys.modules.get("pyspark.sql"):
        with suppress(import_module("pyspark.errors").PySparkRuntimeError):
            return sql.SparkSession.active()
    return None


def _build_local_conf(input_bytes: int) -> dict[str, str]:
    """Half of the memory is for the JVM, as the Python workers need the rest."""
    core_count = resources.get_cpu_count()
    # A short job ends before the JVM's optimizing compiler amortizes its cost.
    compiler = "-XX:TieredStopAtLevel=1" if 0 < input_bytes < _SHORT_JOB_BYTES else ""
    heap_gib = min(max(resources.get_memory_limit() // 2 // resources.GIB, 1), 31)
    return {
        "spark.driver.defaultJavaOptions": compiler,
        "spark.master": f"local[{core_count}]",
        "spark.app.name": "mixclust",
        "spark.driver.memory": f"{heap_gib}g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.hadoop.fs.defaultFS": "file:///",
        "spark.sql.shuffle.partitions": str(2 * core_count),
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.databricks.delta.snapshotPartitions": str(core_count),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


def _start_without_output(builder: Any) -> Any:
    """The JVM and its Python workers inherit the redirected stdout and stderr."""
    # The driver's own libraries load while the JVM does.
    import_thread = Thread(target=import_module, args=["sklearn.cluster"])
    with tempfile.TemporaryFile() as log:
        try:
            with _capture_output(log):
                import_thread.start()
                return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            cause = next((line for line in lines if "Error" in line or "Exception" in line), error)
            raise OSError(f"Spark did not start: {cause}") from error
        finally:
            import_thread.join()


@contextmanager
def _capture_output(log: IO[bytes]) -> Iterator[None]:
    saved_descriptors = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        for stream in saved_descriptors:
            os.dup2(log.fileno(), stream)
        yield
    finally:
        for stream, original in saved_descriptors.items():
            os.dup2(original, stream)
            os.close(original)
