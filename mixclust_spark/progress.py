"""Named stages of a run, logged to the `mixclust_spark` logger and shown in notebooks."""

import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape

log = logging.getLogger("mixclust_spark")


@contextmanager
def log_stage(name: str) -> Iterator[None]:
    """Log the start and end of a stage. Both records carry `log_stage`; the last has `seconds`."""
    log.info("%s ...", name, extra={"stage": name})
    started = time.perf_counter()
    with _show_in_notebook(name):
        yield
    seconds = time.perf_counter() - started
    log.info("%s took %.1f s", name, seconds, extra={"stage": name, "seconds": seconds})


@contextmanager
def _show_in_notebook(name: str) -> Iterator[None]:
    """Show the stage in a Jupyter cell, unless the logger's level is above INFO."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel") or log.level > logging.INFO:
        yield
        return
    line, started = _get_progress_line(getattr(shell, "execution_count", 0)), time.perf_counter()
    line.show_stages(running=name)
    outcome = "stopped"
    try:
        yield
        outcome = f"{time.perf_counter() - started:.1f} s"
    finally:
        line.finished.append(f"{name} {outcome}")
        line.show_stages()


class _ProgressLine:
    """One cell output that is updated in place, however many fits the cell runs."""

    def __init__(self) -> None:
        from IPython.display import display

        self.finished: deque[str] = deque(maxlen=4)
        self.output = display({"text/plain": "", "text/html": ""}, raw=True, display_id=True)

    def show_stages(self, running: str | None = None) -> None:
        text = " \N{MIDDLE DOT} ".join([*self.finished, *([f"{running} ..."] if running else [])])
        bar = ' <progress style="width:6em"></progress>' if running else ""
        html = f'<small style="opacity:.7">{escape(text)}{bar}</small>'
        self.output.update({"text/plain": text, "text/html": html}, raw=True)


@lru_cache(maxsize=1)
def _get_progress_line(execution_count: int) -> _ProgressLine:
    """Return the current cell's line. `execution_count` is the cache key."""
    return _ProgressLine()
