"""Parse flags and a config file into a validated job, without importing a heavy library."""

import argparse
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from mixclust_spark import __version__
from mixclust_spark.cli.options import (
    COMMAND_SUMMARIES,
    OPTION_GROUPS,
    OPTIONS,
    READING_COMMANDS,
    CommandOption,
)
from mixclust_spark.cli.thresholds import THRESHOLDS
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.locations import Location
from mixclust_spark.io.text.options import TextOptions
from mixclust_spark.model.settings import Settings

_REQUIRED_OPTIONS = {
    "fit": ("input", "output"),
    "assign": ("input", "model", "output"),
    "update": ("input", "model"),
    "rename": ("model", "name"),
    "merge": ("model", "clusters"),
    "split": ("input", "model", "cluster"),
    "recluster": ("model", "k"),
    "hierarchy": ("model",),
    "profile": ("input", "model"),
    "rules": ("input", "model"),
    "stability": ("input", "model"),
    "alternatives": ("input", "model"),
    "migration": ("input", "model"),
    "sql": ("model", "table"),
    "communities": ("input", "output"),
}
_INPUT = CommandOption("input", str)
_TYPE_NAMES = {
    str: "text in quotes",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: 'a list, such as ["a", "b"]',
    dict: "a table",
}


@dataclass(frozen=True)
class Job:
    """A command and the options that were passed, by name."""

    command: str
    options: Mapping[str, Any]

    def get(self, name: str, default: Any = None) -> Any:
        return self.options.get(name, default)

    def get_location(self, name: str) -> Location | None:
        return Location.from_name(self.options[name]) if name in self.options else None

    @property
    def settings(self) -> dict[str, Any]:
        """The estimator's params."""
        passed = (option for option in OPTIONS.values() if option.name in self.options)
        return {option.setting: self.options[option.name] for option in passed if option.setting}

    @property
    def text_options(self) -> TextOptions:
        names = {field.name: field.name.replace("_", "-") for field in fields(TextOptions)}
        return TextOptions(
            **{key: self.options[name] for key, name in names.items() if name in self.options}
        )

    @property
    def thresholds(self) -> dict[str, float]:
        return {name: self.options[name] for name in THRESHOLDS if name in self.options}

    def validate_options(self) -> None:
        for name in _REQUIRED_OPTIONS[self.command]:
            if name not in self.options:
                usage = "an INPUT" if name == "input" else _format_usage(name)
                raise MixClustError(
                    f"{self.command} needs {usage}. See mixclust {self.command} -h."
                )
        if self.command == "migration" and not {"before", "before-as-of"} & set(self.options):
            raise MixClustError(
                "migration needs the earlier snapshot. Pass --before PATH, or --before-as-of TIME "
                "for an event log."
            )
        Settings(**self.settings)
        self.text_options.validate_values()
        for name, threshold in self.thresholds.items():
            if not 0 <= threshold <= 1:
                raise MixClustError(
                    f"--{name} is a share from 0 to 1, such as 0.05; got {threshold:g}."
                )


def parse_arguments(arguments: Sequence[str] | None) -> Job:
    flags = vars(_build_parser().parse_args(arguments))
    command = flags.pop("command")
    values = _read_config(flags["config"], command) if "config" in flags else {}
    for name, value in flags.items():
        option = OPTIONS.get(name, _INPUT)
        if option.value_type is dict:
            value = values.get(name, {}) | dict(_parse_entry(option, text) for text in value)
        values[name] = value
    if values.get("as-of") == "now":  # resolved once, so that every step uses the same time
        values["as-of"] = datetime.now(UTC).isoformat(timespec="seconds")
    # An empty flag unsets the config file's value.
    return Job(command, {name: value for name, value in values.items() if value not in ("", [])})


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MixClustError(f"{message}. See {self.prog} -h.")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mixclust", description="Cluster tables of numbers and categories.")
    parser.add_argument("--version", action="version", version=f"mixclust {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for command, summary in COMMAND_SUMMARIES.items():
        subparser = commands.add_parser(
            command,
            prog=f"mixclust {command}",
            usage=f"%(prog)s {' '.join(map(_format_usage, _REQUIRED_OPTIONS[command]))} [options]",
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if command in READING_COMMANDS:
            subparser.add_argument(
                "input", nargs="?", metavar="INPUT", help="a path, or table:NAME"
            )
        subparser.add_argument(
            "--config", metavar="FILE", help="TOML with these options; flags win"
        )
        for title, options in OPTION_GROUPS.items():
            group = subparser.add_argument_group(title)
            for option in options:
                if command in option.commands:
                    group.add_argument(
                        f"--{option.name}", dest=option.name, **_get_argparse_keywords(option)
                    )
    return parser


def _format_usage(name: str) -> str:
    return "INPUT" if name == "input" else f"--{name} {OPTIONS[name].metavar}"


def _get_argparse_keywords(option: CommandOption) -> dict[str, Any]:
    if option.value_type is bool:
        return {"help": option.help, "action": argparse.BooleanOptionalAction}
    keywords = {"help": option.help, "metavar": option.metavar}
    if option.value_type is list:
        return {**keywords, "action": "extend", "type": option.parse}
    if option.value_type is dict:
        return {**keywords, "action": "append"}
    return {**keywords, "type": option.value_type, "choices": option.choices}


def _parse_entry(option: CommandOption, text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or option.parse is None:
        raise MixClustError(f"--{option.name} takes {option.metavar}; got {text!r}.")
    return key.strip(), option.parse(value.strip())


def _read_config(path: str, command: str) -> dict[str, Any]:
    """Return the options of `command`. One file may serve several, so others' keys are ignored."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MixClustError(f"--config {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise MixClustError(f"--config {path} is not UTF-8 TOML: {error}.") from None
    by_param = {option.setting: option for option in OPTIONS.values() if option.setting}
    options_by_key = {"input": _INPUT, **OPTIONS, **by_param}
    values = {}
    for key, value in document.items():
        if key not in options_by_key:
            matches = get_close_matches(key, options_by_key, n=1)
            hint = f"Did you mean {matches[0]!r}?" if matches else "Its keys are the flags' names."
            raise MixClustError(f"{path} has the unknown key {key!r}. {hint}")
        option = options_by_key[key]
        if option.name.endswith("as-of") and isinstance(
            value, date
        ):  # TOML has dates without quotes
            value = value.isoformat()
        if type(value) is not option.value_type and (type(value), option.value_type) != (
            int,
            float,
        ):
            raise MixClustError(
                f"In {path}, {key} is {_TYPE_NAMES[option.value_type]}; got {value!r}."
            )
        if option.choices and value not in option.choices:
            raise MixClustError(f"In {path}, {key} is one of {option.choices}; got {value!r}.")
        if command in option.commands:
            values[option.name] = _flatten_keys(value) if key == "conf" else value
    return values


def _flatten_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Restore dotted keys: TOML reads spark.driver.memory = "4g" as nested tables."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten_keys(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat
