"""Refuse, before any work, a job that would destroy data or could not finish."""

from itertools import permutations

from mixclust_spark.cli.arguments import Job
from mixclust_spark.cli.options import SAVING_COMMANDS
from mixclust_spark.cli.record import is_failed_run_record
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.atomic import check_target
from mixclust_spark.io.locations import Location

_LOCATION_OPTIONS = (
    *("input", "before", "output", "model", "previous", "save-to"),
    *("report", "record", "config"),
)


def check_locations(job: Job) -> None:
    locations = {
        name: location for name in _LOCATION_OPTIONS if (location := job.get_location(name))
    }
    written_options = {"output", "report", "record", "save-to"} | (
        {"model"} if job.command in SAVING_COMMANDS else set()
    )
    for (name, location), (other_name, other) in permutations(locations.items(), 2):
        if (
            {name, other_name} == {"model", "previous"}
            and location.contains_location(other)
            and other.contains_location(location)
        ):
            continue
        if written_options & {name, other_name} and _contains_location(location, other):
            raise MixClustError(
                f"{_describe_option(name)} {location} is or contains "
                f"{_describe_option(other_name)} {other}. Use separate paths."
            )
    for name, location in locations.items():
        if name in ("model", "previous", "save-to") and location.table:
            raise MixClustError(f"--{name} is a directory, not a table; got {location}.")
        is_directory = location.path and location.path.is_dir()
        if (name == "report" and location.path is None) or (
            name in ("report", "record") and is_directory
        ):
            raise MixClustError(f"--{name} is a file on this machine; got {location}.")
        if name == "output" and location.name.lower().endswith((".xlsx", ".xls", ".zip", ".bz2")):
            raise MixClustError(
                f"--output {location} is in a format that is not written. Try .csv."
            )
    if (record := locations.get("record")) and record.path:
        overwrite = job.get("overwrite") or is_failed_run_record(record.path)
        check_target("--record", record.name, record.path, overwrite)


def _contains_location(location: Location, other: Location) -> bool:
    is_wildcard = other.path is not None and not other.path.exists()
    matched = [Location.from_name(str(file)) for file in other.list_files()] if is_wildcard else []
    return any(location.contains_location(inner) for inner in [other, *matched])


def _describe_option(name: str) -> str:
    return "the input" if name == "input" else f"--{name}"
