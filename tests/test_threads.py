"""The driver's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from threadpoolctl import threadpool_info, threadpool_limits

from mixclust_spark.threads import get_thread_count, map_in_parallel, use_driver_threads


def test_tasks_share_the_cores_only_on_the_driver(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    barrier = threading.Barrier(3, timeout=30)

    def run_task(item):
        barrier.wait()
        return item, get_thread_count(), max(pool["num_threads"] for pool in threadpool_info())

    with use_driver_threads():
        assert map_in_parallel(run_task, "abc") == [("a", 1, 1), ("b", 1, 1), ("c", 1, 1)]
    assert set(map_in_parallel(lambda _: threading.get_ident(), "abc")) == {threading.get_ident()}


def test_overlapping_fits_keep_the_limit_and_then_restore_it():
    def get_limits():
        return [pool["num_threads"] for pool in threadpool_info()]

    entered, first_exited = threading.Event(), threading.Event()

    def run_second_fit():
        with use_driver_threads():
            entered.set()
            assert first_exited.wait(30)
            return get_limits()

    with use_driver_threads():  # loads every library
        pass
    # threadpoolctl lets only one live thread set OpenBLAS's limit, so this one ends first.
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2).result()
    expected = get_limits()
    with ThreadPoolExecutor(1) as pool:
        with use_driver_threads():
            second_fit = pool.submit(run_second_fit)
            assert entered.wait(30)
        first_exited.set()
    actual = get_limits()
    with limiter:  # restores the limits of the test session
        assert set(second_fit.result()) == {1}
        assert actual == expected
