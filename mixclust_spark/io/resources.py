"""The CPU and memory limits of this machine or container."""

import os
from importlib import import_module
from pathlib import Path

GIB = 2**30


def get_cpu_count() -> int:
    return import_module("joblib").cpu_count()  # respects a container's quota


def get_memory_limit() -> int:
    if not hasattr(os, "sysconf"):
        return 4 * GIB
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    quota = Path("/sys/fs/cgroup/memory.max")
    limit = quota.read_text().strip() if quota.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def get_max_table_bytes() -> int:
    """The maximum size of an in-process table. A run needs several times as much memory."""
    return get_memory_limit() // 8
