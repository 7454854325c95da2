"""Stage a file or directory next to its target, then publish it with an atomic rename."""

import ctypes
import glob
import os
import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from mixclust_spark.errors import MixClustError

_AT_FDCWD, _RENAME_EXCHANGE, _RENAME_SWAP = -100, 2, 2


class StagedPath(AbstractContextManager["StagedPath"]):
    """Write to `path`, then call `publish_path`. Exiting the context removes the staging files."""

    def __init__(self, target: Path) -> None:
        self.target = target.resolve()
        self.target.parent.mkdir(parents=True, exist_ok=True)
        # Hidden, so that readers of the parent directory ignore it.
        self.directory = Path(
            tempfile.mkdtemp(prefix=_get_prefix(self.target), dir=self.target.parent)
        )
        self.path = self.directory / "new"
        self.lock_file = (self.directory / "_claim").open("w")
        try_lock(self.lock_file)

    def __exit__(self, *_: object) -> None:
        self.lock_file.close()
        _restore_backup(self.directory, self.target)
        shutil.rmtree(self.directory, ignore_errors=True)

    def publish_path(self, overwrite: bool) -> None:
        if not is_occupied(self.target) and self.target.is_dir():
            self.target.rmdir()
        if not self.target.exists():
            self.path.rename(self.target)
            return
        if not overwrite:
            raise FileExistsError(f"{self.target} appeared during the run, and was left as it is.")
        if self.target.is_dir() == self.path.is_dir():
            shutil.copymode(self.target, self.path)  # a private result stays private
        if self.path.is_file() and self.target.is_file():
            self.path.replace(self.target)
        elif not _swap_paths(self.path, self.target):
            self.target.rename(self.directory / "old")
            self.path.rename(self.target)


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Create or replace a file. Readers see the old or the new content, even after a crash."""
    with StagedPath(Path(path)) as stage:
        with stage.path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if stage.target.is_dir():
            raise IsADirectoryError(f"{path} is a directory")
        stage.publish_path(overwrite=True)


def is_occupied(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def recover_target(target: Path) -> None:
    """Roll back and remove the staging directories of killed runs."""
    target = target.resolve()
    for directory in target.parent.glob(glob.escape(_get_prefix(target)) + "*"):
        with suppress(OSError), (directory / "_claim").open("a") as lock_file:
            if try_lock(lock_file):
                _restore_backup(directory, target)
                shutil.rmtree(directory, ignore_errors=True)


def check_target(option: str, name: str, path: Path, overwrite: bool) -> None:
    """Raise an error, before any work is done, if `path` cannot or must not be written."""
    recover_target(path)
    if is_occupied(path) and not overwrite:
        raise MixClustError(f"{option} {name} already exists. Pass --overwrite to replace it.")
    if not (ancestor := find_existing_ancestor(path.parent)).is_dir():
        raise MixClustError(f"{option} {name} cannot be written: {ancestor} is not a directory.")
    in_place = option == "--model" or (path / "_delta_log").is_dir()
    if not os.access(ancestor := path if in_place and path.is_dir() else ancestor, os.W_OK):
        raise MixClustError(f"{option} {name} cannot be written: {ancestor} is read-only.")


def find_existing_ancestor(path: Path) -> Path:
    return next(directory for directory in (path, *path.parents) if directory.exists())


def try_lock(file: IO[str] | int) -> bool | None:
    """False if another process holds the lock, and None if the file system has no locks."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except (ImportError, OSError):
        return None
    return True


def _get_prefix(target: Path) -> str:
    return f".{target.name}.mixclust-"


def _restore_backup(directory: Path, target: Path) -> None:
    if (directory / "old").exists() and not target.exists():
        (directory / "old").rename(target)


def _swap_paths(source: Path, target: Path) -> bool:
    """Swap two paths atomically if the OS can. rename() cannot replace a non-empty directory."""
    if sys.platform not in ("linux", "darwin"):
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(source), os.fsencode(target)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, _RENAME_SWAP) == 0
