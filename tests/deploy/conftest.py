import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from tests.deploy.servers import run_process, start_connect_server
from tests.workflows.customers import make_customers

JOB = Path(__file__).with_name("job.py")


class Job:
    """job.py on one table, which is too large to be its own sample."""

    def __init__(self, path_factory):
        self.path_factory = path_factory
        rows = make_customers({0: 30_000, 1: 20_000, 2: 15_000, 3: 10_000, 4: 5_000}, noise=2.5)
        rows.loc[::50, "spend"] = rows.loc[::70, "region"] = None
        self.rows = rows.assign(row=range(len(rows)))
        self.table = path_factory.mktemp("table") / "customers.parquet"
        self.rows.to_parquet(self.table)

    @contextmanager
    def start_job(self, url, *flags, python=sys.executable, **environment):
        """Yields the process and its directory, and then waits for it to succeed."""
        directory = self.path_factory.mktemp("job")
        command = [python, JOB, url, self.table, directory, *flags]
        environment["PYSPARK_PYTHON"] = python
        with run_process(command, directory / "log", directory, **environment) as process:
            yield process, directory
            assert process.wait(timeout=900) == 0, (directory / "log").read_text()[-8000:]

    def run_job(self, url, *flags, **options):
        with self.start_job(url, *flags, **options) as (_, directory):
            return directory

    @staticmethod
    def read_labels(directory):
        return pd.read_parquet(directory / "labels").sort_values("row", ignore_index=True)


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return Job(tmp_path_factory)


@pytest.fixture(scope="session")
def classic(job):
    """The labels from a local session, which every other deployment must give too."""
    return job.read_labels(job.run_job("local[2]"))


@pytest.fixture(scope="session")
def environment():
    """A function that returns the directory of an environment created by .ci/matrix."""

    def find_environment(name):
        if not (directory := os.environ.get("MIXCLUST_TEST_ENVIRONMENTS")):
            pytest.skip(f".ci/matrix makes the environment `{name}`")
        return Path(directory, name)

    return find_environment


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    with start_connect_server(tmp_path_factory.mktemp("connect")) as url:
        yield url
