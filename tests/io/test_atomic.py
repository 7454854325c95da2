import os

import pytest

from mixclust_spark.io import atomic


def test_recovery_skips_locked_directory(tmp_path):
    with atomic.StagedPath(tmp_path / "out") as stage:
        stage.path.write_text("rows")
        atomic.recover_target(tmp_path / "out")
        stage.publish_path(overwrite=False)
    assert (tmp_path / "out").read_text() == "rows"


def test_concurrently_created_target_is_kept(tmp_path):
    with atomic.StagedPath(tmp_path / "out") as stage:
        stage.path.write_text("mine")
        (tmp_path / "out").write_text("theirs")
        with pytest.raises(FileExistsError):
            stage.publish_path(overwrite=False)
    assert (tmp_path / "out").read_text() == "theirs"


def test_write_replaces_file_but_not_directory(tmp_path):
    for content in (b"old", b"new"):
        atomic.write_atomically(tmp_path / "in" / "file", content)
    with pytest.raises(IsADirectoryError):
        atomic.write_atomically(tmp_path / "in", b"")
    assert os.listdir(tmp_path / "in") == ["file"]
    assert (tmp_path / "in" / "file").read_bytes() == b"new"
