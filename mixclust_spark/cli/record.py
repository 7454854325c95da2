"""The JSON record of a run."""

import json
from pathlib import Path
from typing import Any

from mixclust_spark.cli.arguments import Job
from mixclust_spark.io.atomic import write_atomically
from mixclust_spark.io.locations import Location
from mixclust_spark.io.redaction import redact_credentials


def redact_options(job: Job) -> dict[str, Any]:
    """Return the options, without the values of Spark settings, which are often secrets."""
    return {name: sorted(value) if name == "conf" else value for name, value in job.options.items()}


def write_record(record: dict[str, Any], location: Location, spark: Any) -> None:
    """Replace a local file, or append to a shared store or a table."""
    text = json.dumps(
        record, indent=2 if location.path else None, ensure_ascii=False, default=_to_json_value
    )
    text = redact_credentials(text)
    if location.path:
        write_atomically(location.path, f"{text}\n".encode(errors="backslashreplace"))
        return
    row = (record["started"], record["command"], record["result"], text)
    columns = "started string, command string, result string, record string"
    frame = spark.session.createDataFrame([row], columns).coalesce(1)
    if location.table:
        frame.write.mode("append").saveAsTable(location.table)
    else:
        frame.select("record").write.mode("append").text(location.address, compression="none")


def is_failed_run_record(path: Path) -> bool:
    """Return whether `path` records a failed run. A retry replaces it without --overwrite."""
    try:
        record = json.loads(path.read_bytes())
        return bool(record["command"] and record["exit_code"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
