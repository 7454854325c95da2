import pandas as pd
import psutil
import pytest

from tests.deploy.servers import start_standalone_cluster, wait_until

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with start_standalone_cluster(directory) as (url, workers):
        yield url, {worker.pid for worker in workers}, directory


def test_a_cluster_gives_the_local_labels_though_it_loses_an_executor(job, classic, cluster):
    url, workers, cluster_directory = cluster
    with job.start_job(url, "--stall") as (process, directory):
        wait_until((directory / "stalled").exists, process, directory / "log")
        task = psutil.Process(int((directory / "stalled").read_text()))
        (executor,) = [parent for parent in task.parents() if parent.ppid() in workers]
        for member in (executor, *executor.children(recursive=True)):
            member.kill()
    assert "Lost executor" in (directory / "log").read_text()
    pd.testing.assert_frame_equal(job.read_labels(directory), classic, check_exact=True)
    logs = cluster_directory.glob("*/app-*/*/stderr")
    assert len({log.parents[2] for log in logs if "Finished task" in log.read_text()}) == 2
