"""Wall time and peak memory of one step."""

import signal
import threading
import time
from contextlib import suppress

import psutil


class _Timeout(BaseException):
    pass


def _raise_timeout(*_):
    raise _Timeout


def measure_step(step, timeout=0):
    """Return the result of `step`, and its seconds and peak resident MB by process type.

    If `timeout` is not 0, a step that takes more seconds is interrupted and its result is None.
    """
    peaks = {"driver MB": 0, "JVM MB": 0, "worker MB": 0}
    done = threading.Event()

    def poll_memory():
        while not done.wait(1):
            _record_peaks(peaks)

    watcher = threading.Thread(target=poll_memory)
    watcher.start()
    started = time.perf_counter()
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(timeout)
    try:
        result = step()
    except _Timeout:
        result = None
    finally:
        signal.alarm(0)
        seconds = time.perf_counter() - started
        done.set()
        watcher.join()
    _record_peaks(peaks)
    return result, {"seconds": seconds, **peaks}


def _record_peaks(peaks):
    current = psutil.Process()
    for process in (current, *current.children(recursive=True)):
        with suppress(psutil.Error):
            command = process.cmdline()
            if command and command[0].endswith("java"):
                kind = "JVM MB"
            else:
                kind = "worker MB" if "pyspark.daemon" in command else "driver MB"
            peaks[kind] = max(peaks[kind], process.memory_info().rss // 2**20)
