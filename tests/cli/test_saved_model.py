"""Runs that overlap, repeat or are interrupted."""

import os
from pathlib import Path

import pandas as pd
import pytest

from mixclust_spark import MixClustModel
from mixclust_spark.cli import saved_model
from mixclust_spark.cli.main import run_command
from mixclust_spark.io import output
from mixclust_spark.io.saving.directory import ModelDirectory

FIT = "fit people.csv --k 3 --output out --model model"


def count_model_rows():
    return sum(MixClustModel.load("model").clusterSizes.values())


def make_update_command(name):
    return f"update {name}.csv --model model --output out --overwrite"


@pytest.fixture
def batch_files(mixclust, people):
    mixclust(FIT)
    for name, rows, seed in (("A", 60, 1), ("B", 30, 2), ("empty", 0, 3)):
        people(rows, seed).to_csv(f"{name}.csv", index=False)


def disable_cleanup(monkeypatch):
    """Make an interrupted run leave its pending save behind, as a killed one does."""
    monkeypatch.setattr(ModelDirectory, "discard_save", raise_os_error)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def raise_os_error(*_):
    raise OSError


@pytest.mark.usefixtures("batch_files")
def test_a_batch_retried_after_other_batches_counts_once(mixclust):
    for name in ("A", "empty", "B", "A", "B"):
        mixclust(make_update_command(name))
    assert count_model_rows() == 390
    mixclust(FIT, "--previous", "model", "--overwrite")
    assert "not added again" in mixclust(make_update_command("A")).err


@pytest.mark.usefixtures("batch_files")
@pytest.mark.parametrize("has_locks", [True, False])
def test_of_two_updates_at_once_one_fails_and_can_be_retried(mixclust, monkeypatch, has_locks):
    codes, write = [], output.Output.write

    def write_after_concurrent_update(*arguments):
        monkeypatch.setattr(output.Output, "write", write)
        codes.append(run_command(make_update_command("B").split()))
        return write(*arguments)

    if not has_locks:
        monkeypatch.setattr(saved_model, "try_lock", lambda _: None)
    monkeypatch.setattr(output.Output, "write", write_after_concurrent_update)
    codes.append(run_command(make_update_command("A").split()))
    assert (codes, count_model_rows()) == (([1, 0], 360) if has_locks else ([0, 1], 330))
    for name in "AB":
        mixclust(make_update_command(name))
    assert count_model_rows() == 390


@pytest.mark.usefixtures("batch_files")
@pytest.mark.parametrize(
    ("line", "rows"),
    [
        (make_update_command("B"), 390),
        (make_update_command("A"), 360),
        ("assign B.csv --model model --output b", 360),
    ],
)
def test_the_next_run_saves_the_model_of_a_published_output(mixclust, monkeypatch, line, rows):
    with monkeypatch.context() as patch:
        patch.setattr(ModelDirectory, "commit_save", raise_interrupt)
        disable_cleanup(patch)
        mixclust(make_update_command("A"), code=130)
    assert (len(pd.read_parquet("out")), count_model_rows()) == (60, 300)
    assert "Its model is saved now" in mixclust(line).err
    assert count_model_rows() == rows
    assert len(list(Path("model").glob("generation-*/*"))) == 2


@pytest.mark.usefixtures("batch_files")
def test_a_model_whose_output_was_not_published_is_dropped(mixclust, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(output.Output, "publish_staged", raise_interrupt)
        disable_cleanup(patch)
        mixclust(make_update_command("A"), code=130)
    mixclust(make_update_command("B"))
    assert count_model_rows() == 330


def test_a_first_run_that_was_interrupted_is_retried_without_overwrite(mixclust, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ModelDirectory, "commit_save", raise_interrupt)
        disable_cleanup(patch)
        mixclust(FIT, code=130)
    mixclust(FIT)
    assert count_model_rows() == 300
    mixclust(FIT, code=2)
    assert sorted(os.listdir()) == ["model", "out", "people.csv"]


def test_column_formats_survive_updates(mixclust, people):
    def write_ages(name, rows, factor, unit):
        rows.assign(age=(rows.age * factor).map(f"{{:.1f}} {unit}".format)).to_csv(
            name, index=False
        )

    write_ages("people.csv", people(), 1, "years")
    write_ages("A.csv", people(60, 1), 1, "years")
    write_ages("B.csv", people(60, 2), 12, "months")
    mixclust(FIT)
    mixclust(make_update_command("A"))
    assert "fitted on years" in mixclust(make_update_command("B"), code=2).err
    assert count_model_rows() == 360
