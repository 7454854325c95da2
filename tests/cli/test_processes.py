"""The command in a process of its own, which starts its own Spark."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pyspark
import pytest

from mixclust_spark import MixClustModel
from tests.deploy.servers import start_connect_server

pytestmark = pytest.mark.matrix

ROOT = Path(__file__).parents[2]
MIXCLUST = [sys.executable, "-m", "mixclust_spark.cli.main"]


def run_process(*arguments, code=0):
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    assert process.returncode == code, process.stderr[-3000:]
    return process


def kill_when(is_ready, *arguments):
    """Kill the command, its JVM and their workers as soon as `is_ready` returns true."""
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while not is_ready():
            assert process.poll() is None, "the process exited before it could be killed"
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)


def test_local_spark_is_quiet_and_a_kill_loses_no_data(working_directory):
    fit = [*MIXCLUST, "fit", "people.csv", "--output", "out", "--model", "model", "--overwrite"]
    on_spark = [*fit, "--master", "local[2]"]
    run_process(*fit, "--k", 3)
    kill_when(lambda: any(working_directory.glob(".out.*/new/_temporary")), *on_spark, "--k", "2")
    assert pd.read_parquet("out").prediction.value_counts().tolist() == [150, 100, 50]
    assert MixClustModel.load("model").numClusters == 3

    retry = run_process(*on_spark, "--k", 2)
    assert pd.read_parquet("out").prediction.nunique() == 2
    assert sorted(os.listdir(working_directory)) == ["model", "out", "people.csv"]
    other_lines = [line for line in retry.stderr.splitlines() if not line.endswith((" ...", " s"))]
    assert "Starting Spark took" in retry.stderr
    assert [line for line in other_lines if not line.startswith("warning: ")] == []


def test_spark_submit(working_directory, people):
    submit = Path(pyspark.__file__).parent / "bin" / "spark-submit"
    people().to_parquet("people.parquet")
    run_process(
        submit, ROOT / "jobs/fit.py", "people.parquet", "--output", "a", "--model", "m", "--k", 3
    )
    process = run_process(
        submit, ROOT / "jobs/assign.py", "people.csv", "--output", "b", "--model", "m"
    )
    assert "300 rows in 3 clusters" in process.stdout
    pd.testing.assert_frame_equal(pd.read_parquet("a"), pd.read_parquet("b"))


def test_spark_connect(working_directory, tmp_path_factory, people):
    people().to_json("people.jsonl", orient="records", lines=True)
    with start_connect_server(tmp_path_factory.mktemp("connect")) as url:
        shared = ["--model", "2027-01-05T03:00:00", "--master", url, "--overwrite"]
        run_process(*MIXCLUST, "fit", "people.csv", "--k", 3, "--output", "out", *shared)
        first = pd.read_parquet("out")
        run_process(*MIXCLUST, "assign", "people.jsonl", "--output", "out", *shared)
        line = ["assign", "people.csv", "--output", "table:labels", "--record", "table:runs"]
        refusal = run_process(
            *MIXCLUST, *line, *shared, "--conf", "spark.sql.warehouse.dir=x", code=2
        )
    assert refusal.stderr.splitlines()[-1].startswith("mixclust: This Spark does not let a job set")
    assert first.prediction.tolist() == [0, 0, 0, 1, 1, 2] * 50
    pd.testing.assert_frame_equal(pd.read_parquet("out")[first.columns], first)


def test_a_path_with_no_scheme_is_sparks_in_every_step(working_directory, people):
    """The same names exist on this machine, and hold something else."""
    store = working_directory / "store"
    (remote_directory := store / working_directory.relative_to("/")).mkdir(parents=True)
    people(60).to_csv(remote_directory / "people.csv", sep=";", index=False)
    Path("out").write_text("mine")
    Path("local.csv").write_text("a\n1\n")
    top_directory = working_directory.parts[1]
    conf = [
        "fs.defaultFS=viewfs://cluster/",
        f"fs.viewfs.mounttable.cluster.link./{top_directory}=file://{store}/{top_directory}",
    ]
    command = [sys.executable, "-m", "mixclust_spark.cli.main", "fit", "--k", "3", "--model", "m"]
    command += [f"--conf=spark.hadoop.{setting}" for setting in conf]

    process = subprocess.run(
        [*command, "people.csv", "--output", "out"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert (len(pd.read_parquet(remote_directory / "out")), Path("out").read_text()) == (60, "mine")
    assert (remote_directory / "m").exists() > Path("m").exists()
    process = subprocess.run(
        [*command, "local.csv", "--output", "o"], capture_output=True, text=True
    )
    assert (process.returncode, f"write file:{working_directory}/local.csv" in process.stderr) == (
        2,
        True,
    )


def test_a_terminal_gets_live_progress(working_directory):
    screen, terminal = pty.openpty()
    arguments = [*MIXCLUST, "fit", "people.csv", "--output", "out"]
    with subprocess.Popen(arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        output = b""
        while b"Labelling" not in output:
            output += os.read(screen, 4096)
    assert b"\x1b[2K" in output  # a line is redrawn
    assert b"took" not in output


def read_delta_rows(table):
    """Read the files that the table's log lists, without Delta."""
    active_files = set()
    for commit in sorted(Path(table, "_delta_log").glob("[0-9]*.json")):
        for action in map(json.loads, commit.read_text().splitlines()):
            active_files |= {action["add"]["path"]} if "add" in action else set()
            active_files -= {action["remove"]["path"]} if "remove" in action else set()
    return pd.concat(pd.read_parquet(Path(table, file)) for file in active_files)


def test_a_killed_delta_overwrite_leaves_a_complete_table(working_directory, delta_jars):
    fit = [*MIXCLUST, "fit", "people.csv", "--output", "out", "--overwrite", "--model", "model"]
    fit += ["--output-format", "delta", "--conf", f"spark.jars={delta_jars}"]
    run_process(*fit, "--k", 3)
    first = set(working_directory.glob("out/part-*"))
    kill_when(lambda: set(working_directory.glob("out/part-*")) - first, *fit, "--k", "2")
    assert read_delta_rows("out").prediction.value_counts().tolist() == [150, 100, 50]
    kill_when(lambda: any(working_directory.glob("out/_delta_log/*01.json")), *fit, "--k", "1")
    assert read_delta_rows("out").prediction.tolist() == [0] * 300
    assert MixClustModel.load("model").numClusters == 3
    run_process(*MIXCLUST, "assign", "people.csv", "--output", "recovered", "--model", "model")
    assert MixClustModel.load("model").numClusters == 1
