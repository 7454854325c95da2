"""A corrupt, stale or unwritable kernel cache causes a recompilation."""

import errno
import importlib
import sys

import pytest
from numba.core import caching

CALLEE = """
from mixclust_spark.jit import kernel_part

OFFSET = {offset}

@kernel_part
def add_offset(x):
    return x {operator} OFFSET
"""
CALLER = """
from mixclust_spark.jit import kernel
from jit_callee import add_offset

@kernel
def compute_value(x):
    return add_offset((x, x)[x % 2])
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Import the kernel anew, and return its result and whether it came from the cache."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "jit_caller.py").write_text(CALLER)

    def import_and_run(offset=1, operator="+"):
        (tmp_path / "jit_callee.py").write_text(CALLEE.format(offset=offset, operator=operator))
        importlib.invalidate_caches()
        function = importlib.import_module("jit_caller").compute_value
        result = function(10)
        del sys.modules["jit_caller"], sys.modules["jit_callee"]
        return result, bool(function.stats.cache_hits)

    return import_and_run


def test_a_change_in_another_file_invalidates_the_entry(run_kernel):
    assert [run_kernel(), run_kernel()] == [(11, False), (11, True)]
    assert run_kernel(offset=2) == (12, False)
    assert [run_kernel(2, "-"), run_kernel(2, "-")] == [(8, False), (8, True)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("is_truncated", [True, False])
def test_a_corrupt_file_is_replaced(run_kernel, tmp_path, pattern, is_truncated):
    run_kernel()
    (path,) = tmp_path.rglob(pattern)
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(b"" if is_truncated else content[:middle] + bytes(64) + content[middle + 64 :])
    assert [run_kernel(), run_kernel()] == [(11, False), (11, True)]


def test_a_full_disk_neither_fails_nor_leaves_old_code(run_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_kernel()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
    assert [run_kernel(offset=2), run_kernel(offset=2)] == [(12, False), (12, False)]


def test_a_kernel_compiles_in_a_deleted_working_directory(run_kernel, tmp_path, monkeypatch):
    (directory := tmp_path / "deleted").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(directory)
        directory.rmdir()
        result = run_kernel()
    assert result == (11, False)
