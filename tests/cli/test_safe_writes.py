import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from mixclust_spark import MixClustModel
from mixclust_spark.io import writers

FIT = "fit people.csv --output out --model model"


def count_clusters(output="out"):
    return pd.read_parquet(output).prediction.nunique(), MixClustModel.load("model").numClusters


@pytest.mark.parametrize("option", ["output", "model", "report", "record"])
def test_nothing_is_replaced_without_overwrite(mixclust, option):
    mixclust(f"fit people.csv --output first --{option} kept")
    assert "--overwrite" in mixclust(f"fit people.csv --output o --{option} kept", code=2).err


@pytest.mark.parametrize(
    "options",
    [
        "data/people.csv --output data/people.csv",
        "data/people.csv --output data",
        "data/people.csv --output link",
        "data/people.csv --output data/../data/",
        "link --output data/out",
        "*/people.csv --output data",
        "data --output out --report data/people.csv",
        "data --output out --model out/model",
        "data --output out --previous out",
        "s3a://bucket/a/b --output s3a://bucket/a/",
        "table:db.people --output table:spark_catalog.DB.`people`",
    ],
)
def test_overlapping_locations_are_rejected(mixclust, options):
    os.mkdir("data")
    shutil.copy("people.csv", "data")
    os.symlink("data", "link")
    assert "is or contains" in mixclust(f"fit {options} --overwrite", code=2).err
    assert Path("data/people.csv").read_bytes() == Path("people.csv").read_bytes()


def test_unrelated_directory_is_not_replaced(mixclust):
    os.mkdir("documents")
    Path("documents/thesis.tex").touch()
    assert "thesis.tex" in mixclust("fit people.csv --output documents --overwrite", code=2).err


def test_overwrite_replaces_all_and_keeps_permissions(mixclust, working_directory):
    os.mkdir("out")
    mixclust(FIT, "--k", 3)
    os.chmod("out", 0o700)
    mixclust(FIT, "--k", 2, "--overwrite")
    assert count_clusters() == (2, 2)
    assert os.stat("out").st_mode & 0o777 == 0o700
    assert sorted(os.listdir(working_directory)) == ["model", "out", "people.csv"]


def test_a_failed_write_leaves_the_earlier_result(mixclust, monkeypatch, working_directory):
    def raise_disk_full(table, format_, file, gzip):
        file.write_text("half")
        raise OSError("No space left on device")

    mixclust(FIT, "--k", 3)
    monkeypatch.setattr(writers, "write_arrow", raise_disk_full)
    result = mixclust(FIT, "--k", 2, "--overwrite", "--record", "run.json", code=1)
    assert "No space left" in result.record["error"]
    assert count_clusters() == (3, 3)
    assert not list(working_directory.glob(".*"))


def test_a_retry_replaces_the_record_of_a_failed_run(mixclust):
    mixclust("fit people.csv --output out --exclude nobody --record run.json", code=2)
    assert mixclust("fit people.csv --output out --record run.json").record["result"] == "done"


# Forks one run per file system change, kills it at that change, and prints the resulting state.
KILL_SCRIPT = """
import os, shutil, signal, sys
import pandas as pd
from mixclust_spark import MixClustModel
from mixclust_spark.io import atomic
from mixclust_spark.cli.main import run_command

if sys.argv[1] == "two renames":
    atomic._swap_paths = lambda *_: False

def fit(k):
    line = f"fit people.csv --output out --model model --overwrite --quiet --k {k}"
    return run_command(line.split())

def run_killed_fit(point):
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    def count_writes(event, arguments, seen=[]):
        writes = event == "open" and "w" in str(arguments[1])
        changes = writes or event in ("os.rename", "os.remove", "os.rmdir", "os.chmod")
        if changes and os.path.abspath(str(arguments[0])).startswith(os.getcwd()):
            seen.append(event)
            if len(seen) == point:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count_writes)
    os._exit(fit(2))

def print_state():
    exists = os.path.exists("out")
    atomic.recover_target(atomic.Path("out"))
    rows = pd.read_parquet("out")
    print(exists, len(rows), rows.prediction.nunique(), MixClustModel.load("model").numClusters)
    sys.stdout.flush()

fit(3)
for name in ("out", "model"):
    shutil.copytree(name, f"first/{name}")
for point in range(1, 100):
    status = run_killed_fit(point)
    print_state()
    if status == 0:
        break
    for name in ("out", "model"):
        shutil.rmtree(name)
        shutil.copytree(f"first/{name}", name)
"""


@pytest.mark.matrix
@pytest.mark.skipif(sys.platform != "linux", reason="forks after imports")
@pytest.mark.parametrize("swap", ["exchange", "two renames"])
def test_kill_at_any_step_leaves_complete_results(working_directory, swap):
    process = subprocess.run(
        [sys.executable, "-c", KILL_SCRIPT, swap], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    states = [line.split(maxsplit=1) for line in process.stdout.splitlines()]
    assert len(states) > 10
    # Old and old, then the new output beside the old model, then new and new.
    assert list(dict.fromkeys(state for _, state in states)) == ["300 3 3", "300 2 3", "300 2 2"]
    assert [exists for exists, _ in states].count("False") == (swap == "two renames")


def test_sigterm_removes_staging_files(mixclust, monkeypatch, working_directory):
    mixclust(FIT, "--k", 3)
    monkeypatch.setattr(writers, "write_arrow", lambda *_: signal.raise_signal(signal.SIGTERM))
    mixclust(FIT, "--k", 2, "--overwrite", code=130)
    assert count_clusters() == (3, 3)
    assert not list(working_directory.glob(".*"))
