import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mixclust_spark.cli.main import run_command
from mixclust_spark.io import reading, session
from tests import jars


def make_people(rows=300, seed=0):
    """Three groups far apart, of 1/2, 1/3 and 1/6 of the rows."""
    random = np.random.default_rng(seed)
    group = np.array([0, 0, 0, 1, 1, 2])[np.arange(rows) % 6]
    return pd.DataFrame(
        {
            "person_id": [f"p{seed}-{index}" for index in range(rows)],
            "age": (25 + 20 * group + random.normal(0, 1, rows)).round(2),
            "spend": (np.array([900, 100, 500])[group] + random.normal(0, 9, rows)).round(2),
            "plan": np.array(["free", "basic", "premium"])[group],
        }
    )


@pytest.fixture
def people():
    return make_people


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A working directory that holds only people.csv."""
    monkeypatch.chdir(tmp_path)
    make_people().to_csv("people.csv", index=False)
    return tmp_path


@pytest.fixture
def command(working_directory, capsys):
    def run_cli(line, *extra_arguments, code=0):
        capsys.readouterr()
        arguments = [*line.split(), *map(str, extra_arguments)]
        exit_code = run_command(arguments)
        out, err = capsys.readouterr()
        assert exit_code == code, err
        result = SimpleNamespace(out=out, err=err)
        if "--record" in arguments:
            result.record = json.loads(
                (working_directory / arguments[arguments.index("--record") + 1]).read_text()
            )
        return result

    return run_cli


@pytest.fixture
def mixclust(command, monkeypatch):
    """The command where no session exists. Starting one fails the test."""
    monkeypatch.setattr(session, "_get_active_session", lambda: None)
    monkeypatch.setattr(
        session.LazySession, "_start_session", lambda _: pytest.fail("Spark was started")
    )
    for name in ("PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"):
        monkeypatch.delenv(name, raising=False)
    return command


@pytest.fixture
def on_spark(command, spark):
    """The command on the active session, as in a Databricks wheel task."""
    return command


@pytest.fixture
def distributed_text_read(spark, monkeypatch):
    """Every text file is read by the executors, in several partitions."""
    key, copied = "spark.sql.files.maxPartitionBytes", reading._materialize_parquet

    def disable_in_process_read(_):
        spark.conf.set(key, "300")
        return 0

    def copy_without_splitting(*arguments):
        """Splitting the Parquet copy too would only add hundreds of empty tasks."""
        frame = copied(*arguments)
        spark.conf.unset(key)
        return frame

    monkeypatch.setattr(reading, "get_max_text_bytes", disable_in_process_read)
    monkeypatch.setattr(reading, "_materialize_parquet", copy_without_splitting)
    yield
    spark.conf.unset(key)


@pytest.fixture(scope="session")
def delta_jars():
    return jars.fetch_delta_jars()
