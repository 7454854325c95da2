import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.deploy.servers import JAVA_OPTIONS

os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["SPARK_SUBMIT_OPTS"] = JAVA_OPTIONS  # for every driver, in a subprocess too
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the other core has a worker of its own

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_itemcollected(item):
    """Mark the tests that .ci/matrix repeats on Connect and on the oldest versions."""
    # A fixture that is parametrized by backend requests `spark` too late for `fixturenames`.
    params = item.callspec.params if hasattr(item, "callspec") else {}
    backends = {value for value in params.values() if isinstance(value, str)} & {"pandas", "spark"}
    if "spark" in backends or "spark" in item.fixturenames:
        item.add_marker("spark")
    if backends or "spark" in item.fixturenames or item.nodeid.startswith("tests/backends/"):
        item.add_marker("floor")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A local session, or the Connect server named by MIXCLUST_TEST_REMOTE."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.config("spark.sql.shuffle.partitions", "4")
    if remote := os.environ.get("MIXCLUST_TEST_REMOTE"):
        builder = builder.remote(remote)
    else:
        builder = (
            builder.master("local[2]")
            .config("spark.ui.enabled", "false")
            .config("spark.ui.showConsoleProgress", "false")
            .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        )
    session = builder.getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def distributed(monkeypatch):
    """No table is small enough to be read to the driver, so the executors run every pass."""
    monkeypatch.setattr("mixclust_spark.backends.spark.table._MAX_COLLECTED_CELLS", 0)
