"""Console output. Progress and warnings go to standard error, results to standard output."""

import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mixclust_spark.cli.options import replace_params_with_flags
from mixclust_spark.errors import MixClustWarning
from mixclust_spark.io.redaction import redact_for_console, redact_for_record
from mixclust_spark.progress import log

_MAX_TABLE_ROWS = 40
_MIN_STAGE_SECONDS = 1.0  # a faster stage is shown only with --verbose
_LONG_STAGE_SECONDS = 30.0  # after which a log, which has no spinner, names the running stage


class Display(logging.Handler):
    """Shows the slow stages, live in a terminal, and collects all timings and the warnings."""

    def __init__(self, quiet: bool, verbose: bool) -> None:
        super().__init__()
        self.quiet, self.verbose = quiet, verbose
        self.timings: dict[str, float] = {}
        self.warnings: list[str] = []
        self.running_stages: dict[str, float] = {}  # each running stage's seconds in nested stages
        self._shown_stages: set[str] = set()
        self._timer: threading.Timer | None = None
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        is_terminal = sys.stderr.isatty()
        # Schedulers keep and share their logs, so a warning quotes a cell only on request.
        self._format_warning = redact_for_console if is_terminal or verbose else redact_for_record
        # The descriptor is duplicated, since standard error is redirected while the JVM starts.
        stream = os.fdopen(os.dup(sys.stderr.fileno()), "w") if is_terminal else sys.stderr
        self.stderr = Console(file=stream, soft_wrap=True, force_jupyter=False)
        self.stdout = Console(width=None if sys.stdout.isatty() else 400, force_jupyter=False)
        self.spinner = self.stderr.status("") if is_terminal and not (quiet or verbose) else None

    @contextmanager
    def capture_logs(self) -> Iterator[None]:
        logger_state = log.level, log.propagate, log.handlers
        log.propagate, log.handlers = False, [self]
        log.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default" if self.verbose else "ignore")
                warnings.simplefilter("default", MixClustWarning)
                warnings.showwarning = self._show_warning
                yield
        finally:
            level, log.propagate, log.handlers = logger_state
            log.setLevel(level)
            self._announce_later(None)
            if self.spinner:
                self.spinner.stop()

    def _show_warning(self, message: Any, category: type, *_: Any, **__: Any) -> None:
        if issubclass(category, MixClustWarning):
            log.warning("%s", message)
        else:  # another library's warning may quote a cell, so it is not recorded
            self.stderr.print(_escape_text(f"warning: {message}"))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            if (
                redact_for_record(message := replace_params_with_flags(record.getMessage()))
                not in self.warnings
            ):
                self.warnings.append(redact_for_record(message))
                self.stderr.print(
                    Text.assemble(
                        ("warning: ", "yellow"), _escape_text(self._format_warning(message))
                    )
                )
        elif name := getattr(record, "stage", None):
            seconds = getattr(record, "seconds", None)
            self._start_stage(name) if seconds is None else self._finish_stage(name, seconds)

    def _start_stage(self, name: str) -> None:
        self.running_stages[name] = 0
        if self.spinner:
            self.spinner.update(Text(name))
            self.spinner.start()
        elif self.verbose and not self.quiet:
            self.stderr.print(_escape_text(f"{name} ..."))
        else:
            self._announce_later(name)

    def _announce_later(self, name: str | None) -> None:
        """Print `name` if no other stage starts or ends in the next _LONG_STAGE_SECONDS."""
        if self._timer:
            self._timer.cancel()
        if name and not (self.quiet or self.verbose or self.spinner):
            line = _escape_text(f"{name} ...")
            self._timer = threading.Timer(_LONG_STAGE_SECONDS, self.stderr.print, [line])
            self._timer.daemon = True
            self._timer.start()

    def _finish_stage(self, name: str, seconds: float) -> None:
        exclusive_seconds = seconds - self.running_stages.pop(name, 0)
        self.timings[name] = round(self.timings.get(name, 0) + exclusive_seconds, 3)
        if outer_stage := next(reversed(self.running_stages), None):
            self.running_stages[outer_stage] += seconds
        if self.spinner:
            self.spinner.update(Text(outer_stage)) if outer_stage else self.spinner.stop()
        self._announce_later(outer_stage)
        is_notable = exclusive_seconds >= _MIN_STAGE_SECONDS and name not in self._shown_stages
        if self.quiet or not (is_notable or self.verbose):
            return
        self._shown_stages.add(name)
        if self.spinner:
            self.stderr.print(Text.assemble(f"{name:<28}", (f"{exclusive_seconds:6.1f} s", "dim")))
        else:
            self.stderr.print(_escape_text(f"{name} took {exclusive_seconds:.1f} s"))

    def print_line(self, line: str = "") -> None:
        if not self.quiet:
            self.stdout.print(_escape_text(line), soft_wrap=True)

    def print_table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[Any]],
        right_aligned: Container[str] = (),
    ) -> None:
        """Print at most _MAX_TABLE_ROWS rows. `right_aligned` lists numeric columns."""
        if self.quiet:
            return
        all_rows = list(rows)
        table = Table(box=None, pad_edge=False)
        for name in header:
            table.add_column(
                _escape_text(name),
                justify="right" if name in right_aligned else "left",
                overflow="fold",
            )
        for row in all_rows[:_MAX_TABLE_ROWS]:
            table.add_row(*(_escape_text(str(cell)) for cell in row))
        self.print_line()
        if self.stdout.is_terminal:
            self.stdout.print(table)
        else:
            for line in self.stdout.render_lines(table, pad=False):
                self.print_line("".join(segment.text for segment in line).rstrip())
        if len(all_rows) > _MAX_TABLE_ROWS:
            self.print_line(
                f"... and {len(all_rows) - _MAX_TABLE_ROWS:,} more; --record FILE lists them all."
            )


def _escape_text(text: str) -> Text:
    """Return `text` with no markup, and with terminal control characters escaped."""
    return Text("".join(char if char.isprintable() else repr(char)[1:-1] for char in text))
