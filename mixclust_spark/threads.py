"""Driver parallelism in which no result depends on the core count."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa

_MAX_THREADS = 8

_thread_state = threading.local()


class _ProcessLimit:
    """The limit of the libraries that have one for the whole process, such as OpenBLAS.

    The first concurrent fit sets it and the last restores it. Both use a temporary thread, so
    that per-thread limits, such as OpenMP's, are unaffected.
    """

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0

    @contextmanager
    def acquire_limit(self) -> Iterator[None]:
        with self._lock:
            if self._user_count == 0:
                self._limiter = _call_in_new_thread(_limit_libraries)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if self._user_count == 0:
                    _call_in_new_thread(self._limiter.restore_original_limits)


_process_limit = _ProcessLimit()


@contextmanager
def use_driver_threads() -> Iterator[None]:
    """Limit native libraries to one thread, since otherwise their summation order depends on the
    machine. `map_in_parallel` uses the cores instead."""
    _get_controller()  # imported in this thread, which may hold an import lock
    previous_count, _thread_state.threads = get_thread_count(), min(pa.cpu_count(), _MAX_THREADS)
    try:
        with _process_limit.acquire_limit(), _limit_libraries():
            yield
    finally:
        _thread_state.threads = previous_count


def get_thread_count() -> int:
    """Return 1 outside `use_driver_threads`, as on an executor or within a task."""
    return getattr(_thread_state, "threads", 1)


def map_in_parallel[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return the results in the order of `items`."""
    worker_count = min(get_thread_count(), len(items))
    if worker_count <= 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(worker_count, initializer=_limit_libraries) as pool:
        return list(pool.map(task, items))


def _call_in_new_thread(function: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def _limit_libraries() -> Any:
    return _get_controller().limit(limits=1)


@cache
def _get_controller() -> Any:
    import sklearn.cluster  # noqa: F401  (only libraries that are loaded are found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
