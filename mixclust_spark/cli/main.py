"""The `mixclust` command: run a job, and turn its outcome into one line and an exit code."""

import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

from mixclust_spark.cli.arguments import Job, parse_arguments
from mixclust_spark.cli.guards import check_locations
from mixclust_spark.cli.options import replace_params_with_flags
from mixclust_spark.cli.record import redact_options, write_record
from mixclust_spark.cli.thresholds import ThresholdError
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.redaction import mark_sensitive, redact_for_console, redact_for_record

EXIT_DONE, EXIT_FAILED, EXIT_REFUSED, EXIT_STOPPED, EXIT_INTERRUPTED = 0, 1, 2, 3, 130
_RESULTS = {
    EXIT_DONE: "done",
    EXIT_FAILED: "failed",
    EXIT_REFUSED: "refused",
    EXIT_STOPPED: "stopped",
    EXIT_INTERRUPTED: "interrupted",
}
_BAD_INPUT = re.compile(
    r"MixClustError: (.*)"
    r"|(\[(?:PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND|UNABLE_TO_INFER_SCHEMA|PARQUET_TYPE_ILLEGAL"
    r"|CANNOT_MERGE_SCHEMAS|COLUMN_ALREADY_EXISTS|DELTA_MISSING_DELTA_TABLE"
    r"|CONFIG_NOT_AVAILABLE|CANNOT_MODIFY_CONFIG|DELTA_NOT_NULL_CONSTRAINT_VIOLATED"
    r"|DELTA_MISSING_NOT_NULL_COLUMN_VALUE|NOT_NULL_ASSERT_VIOLATION)[\w.]*\].*)"
)
# Spark, Arrow and DuckDB put a cell in quotes, and a whole row in brackets.
_QUOTED_VALUE = re.compile(r"""(?<!\w)(?:'.*'|".*"|['"].*)|\[[^]]*,(?:.*\]|.*)""")
_HINTS = {
    "DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES": (
        "A column's name has a space or one of ,;{}()=, which this Delta table does not allow. "
        "Set its property delta.columnMapping.mode to 'name', or write a new table."
    ),
    "DELTA_VIOLATE_CONSTRAINT": "A row breaks a CHECK constraint of the output table. Fix either.",
    "Relative path in absolute URI": (
        "Hadoop cannot take a colon there, as beside a wildcard. Name the directory, or rename it."
    ),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Return normally on success, since Databricks treats any SystemExit as a failure."""
    if code := run_command(arguments):
        sys.exit(code)


def run_command(arguments: Sequence[str] | None = None) -> int:
    try:
        job = parse_arguments(arguments)
        job.validate_options()
        check_locations(job)
    except (MixClustError, OSError) as error:
        _print_error(str(error))
        return EXIT_REFUSED

    started = time.perf_counter()
    record: dict[str, Any] = {
        "command": job.command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": redact_options(job),
    }
    from mixclust_spark.cli.console import Display
    from mixclust_spark.io.session import LazySession

    display = Display(job.get("quiet", False), job.get("verbose", False))
    record |= {"timings": display.timings, "warnings": display.warnings}
    code = EXIT_DONE
    # The session outlives the run's temporary files, since the record may be written through it.
    with display.capture_logs(), ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            # SIGTERM from a scheduler then runs the same cleanup as Ctrl-C.
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, previous_handler)
        spark = LazySession(job.get("master"), job.get("conf", {}), job.get("verbose"), cleanup)
        try:
            from mixclust_spark.cli.commands import COMMAND_HANDLERS
            from mixclust_spark.cli.context import RunContext

            with spark.run_cleanup:
                COMMAND_HANDLERS[job.command](RunContext(job, display, record, spark))
        except (Exception, KeyboardInterrupt) as error:
            code, record["error"] = _report_error(error, job)
        record |= {"result": _RESULTS[code], "exit_code": code}
        record["seconds"] = round(time.perf_counter() - started, 3)
        try:
            if location := job.get_location("record"):
                write_record(record, location, spark)
        except Exception as error:
            _, message = _classify_error(error)
            _print_error(f"The record was not written. {message}", job)
            return code or EXIT_FAILED
    return code


def _report_error(error: BaseException, job: Job) -> tuple[int, str]:
    """Print the error. Return the exit code and the message for the record."""
    if job.get("verbose"):
        traceback.print_exc()
    code, message = _classify_error(error)
    line = _print_error(message, job)
    if code != EXIT_FAILED or isinstance(error, OSError | MemoryError):
        return code, redact_for_record(line)
    # The messages of Spark, Arrow and DuckDB may quote cells, so only their names are recorded.
    names = re.findall(r"\[[A-Z]+(?:[_.][A-Z]+)+\]|\b[A-Z]\w+(?:Error|Exception)(?=:)", str(error))
    names = list(dict.fromkeys([type(error).__name__, *names]))
    return code, f"{' '.join(names[:6])}; standard error has its message."


def _classify_error(error: BaseException) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return EXIT_INTERRUPTED, "Interrupted."
    if isinstance(error, ThresholdError):
        return EXIT_STOPPED, str(error)
    if isinstance(error, OSError) and type(error).__module__.startswith("mixclust_spark"):
        return EXIT_FAILED, str(error)
    if isinstance(error, MixClustError | ImportError):
        return EXIT_REFUSED, str(error)
    text = str(error).strip()
    for pattern, hint in _HINTS.items():
        if pattern in text:
            return EXIT_REFUSED, hint
    if match := _BAD_INPUT.search(text):  # raised on an executor, or by Spark's readers
        return EXIT_REFUSED, match[1] or match[2]
    causes = re.findall(r"^(?:Caused by)?: (.*)|^\s*(\w+Error: .*)", text, re.MULTILINE)
    cause = "".join(causes[-1]) if causes else text.partition("\n")[0]
    cause = _QUOTED_VALUE.sub(lambda match: mark_sensitive(match[0][1:-1]), cause[:500])
    return EXIT_FAILED, f"{type(error).__name__}: {cause} (--verbose shows more)"


def _print_error(message: str, job: Job | None = None) -> str:
    """Quote a cell only on a terminal or on request, since schedulers keep and share logs."""
    shows_cells = sys.stderr.isatty() or (job and job.get("verbose"))
    redact = redact_for_console if shows_cells else redact_for_record
    line = replace_params_with_flags(" ".join(message.splitlines()))
    print(f"mixclust: {redact(line)}", file=sys.stderr)
    return line


if __name__ == "__main__":
    main()
