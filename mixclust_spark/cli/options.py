"""Every option's definition. Each is a flag, and a config key of the same name."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from mixclust_spark.cli.thresholds import THRESHOLDS
from mixclust_spark.export.dialects import DIALECTS
from mixclust_spark.io.locations import FORMATS
from mixclust_spark.model.settings import Settings

COMMAND_SUMMARIES = {
    "fit": "find clusters in a table and write its rows with their cluster",
    "assign": "label a table's rows with a saved model",
    "update": "add new rows to a saved model, keeping its cluster ids",
    "rename": "name a saved model's clusters",
    "merge": "make one cluster of several in a saved model",
    "split": "divide one cluster of a saved model",
    "recluster": "make a coarser or finer level of a saved model's clusters",
    "hierarchy": "show a saved model's merge tree",
    "profile": "describe a model's clusters, or labels that the table has",
    "rules": "find a short SQL condition for each of a model's clusters",
    "stability": "find which of a model's clusters recur when rows are resampled",
    "alternatives": "find other segmentations of a table, and show them beside a model's",
    "migration": "count the keys that moved between a model's clusters in two snapshots",
    "sql": "print a saved model as one SELECT that labels a table",
    "communities": "find communities in a table of edges",
}
_FIT, _REFIT, _MODEL = ("fit",), ("fit", "update"), ("fit", "assign", "update")
_GRAPH, _ALL = ("communities",), tuple(COMMAND_SUMMARIES)
_SQL, _MIGRATION = ("sql",), ("migration",)
_DESCRIBING = (*_MODEL, "profile", "alternatives")
_WRITING = _MODEL + _GRAPH
_EDITS, _VIEWS = (
    ("rename", "merge", "split", "recluster"),
    ("profile", "rules", "stability", "alternatives", *_MIGRATION),
)
SAVING_COMMANDS = (*_REFIT, *_EDITS)
READING_COMMANDS = (*_MODEL, "split", *_VIEWS, *_GRAPH)


@dataclass(frozen=True)
class CommandOption:
    """`parse` converts the text of one flag or, for a dict, of one entry's value."""

    name: str
    value_type: type
    metavar: str = ""
    help: str = ""
    commands: tuple[str, ...] = READING_COMMANDS
    parse: Callable[[str], Any] | None = None
    choices: tuple[str, ...] | None = None
    setting: str = ""  # the field of Settings that it fills


def _parse_list(text: str) -> list[str]:
    """Split a,b into a list. An item that contains a comma must be double-quoted."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True)) if item]


def _parse_nested_list(text: str) -> list[list[str]]:
    """Wrap the list, so that repeating the flag gives a list of lists."""
    return [items] if (items := _parse_list(text)) else []


def _parse_scalar(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False}.get(text, text)


_PARAM_DOCS = {setting.name: setting.metadata["doc"] for setting in fields(Settings)}


def _make_option(
    name: str, setting: str, value_type: type, metavar: str, **overrides: Any
) -> CommandOption:
    overrides = {"commands": _FIT, "help": _PARAM_DOCS[setting]} | overrides
    return CommandOption(name, value_type, metavar, setting=setting, **overrides)


OPTION_GROUPS = {
    "input and output": [
        CommandOption(
            "output", str, "PATH", "where the labelled rows go: a path or table:NAME", _WRITING
        ),
        CommandOption(
            "model",
            str,
            "PATH",
            "the model directory",
            (*_MODEL, *_EDITS, *_VIEWS, *_SQL, "hierarchy"),
        ),
        CommandOption("previous", str, "PATH", "the model to start from", SAVING_COMMANDS),
        CommandOption(
            "fresh", bool, "", "fit afresh, and take only ids and names from --previous", _FIT
        ),
        CommandOption(
            "force", bool, "", "accept a column that has collapsed or moved as a whole", _REFIT
        ),
        CommandOption(
            "report", str, "FILE", "write an HTML report of the clusters", _MODEL + _MIGRATION
        ),
        CommandOption(
            "record", str, "PATH", "a JSON record of the run: a file, a URI or table:NAME", _ALL
        ),
        CommandOption("overwrite", bool, "", "replace what is already there", _ALL),
        CommandOption(
            "input-format", str, "FORMAT", "default: by extension", choices=(*FORMATS, "xlsx")
        ),
        CommandOption(
            "output-format",
            str,
            "FORMAT",
            "default: by name, or the catalog's",
            _WRITING,
            choices=FORMATS,
        ),
    ],
    "columns": [
        _make_option("columns", "inputCols", list, "A,B", parse=_parse_list),
        _make_option("exclude", "excludeCols", list, "A,B", parse=_parse_list),
        _make_option("categorical", "categoricalCols", list, "A,B", parse=_parse_list),
        _make_option("ordinal", "ordinalCols", dict, "A=LOW,HIGH", parse=_parse_list),
        _make_option("tags", "tagCols", list, "A,B", parse=_parse_list),
        _make_option("cyclic", "cyclicCols", dict, "A=24", parse=_parse_scalar),
        _make_option("geo", "geoCols", list, "LAT,LON", parse=_parse_nested_list),
        _make_option("column-group", "columnGroups", dict, "NAME=A,B", parse=_parse_list),
        _make_option("relative", "relativeCols", list, "A,B", parse=_parse_nested_list),
        _make_option("plain", "plainCols", list, "A,B", parse=_parse_list),
        _make_option("missing-values", "missingValues", dict, "A=-1,999", parse=_parse_list),
        _make_option(
            "as-of",
            "asOf",
            str,
            "TIME",
            help="the ISO 8601 date or time from which ages are measured, or 'now'",
            commands=(*_MODEL, "split", *_VIEWS, *_SQL),
        ),
        _make_option("column-weight", "columnWeights", dict, "A=2", parse=_parse_scalar),
        _make_option("weight-col", "weightCol", str, "A", commands=_FIT + _GRAPH),
        _make_option("weights-are-counts", "weightsAreCounts", bool, ""),
        _make_option(
            "outcomes", "outcomeCols", list, "A,B", parse=_parse_list, commands=_DESCRIBING
        ),
        _make_option(
            "positive-class", "positiveClasses", dict, "A=VALUE", parse=str, commands=_DESCRIBING
        ),
        _make_option(
            "describe", "describeCols", list, "A,B", parse=_parse_list, commands=_DESCRIBING
        ),
        _make_option("covariates", "covariateCols", list, "A,B", parse=_parse_list),
        _make_option("target-col", "targetCol", str, "A"),
        _make_option("target-weight", "targetWeight", float, "X"),
        _make_option("known-label-col", "knownLabelCol", str, "A"),
        _make_option("entity-col", "entityCol", str, "A"),
        _make_option("time-col", "timeCol", str, "A"),
        _make_option("prediction-col", "predictionCol", str, "NAME", commands=_MODEL + _SQL),
        _make_option("name-col", "nameCol", str, "NAME", commands=_MODEL + _SQL),
        _make_option("probability-col", "probabilityCol", str, "NAME", commands=_MODEL),
        _make_option("outlier-col", "outlierCol", str, "NAME", commands=_MODEL),
        CommandOption("explain", bool, "", "add confidence, runnerUp and unusualColumns", _MODEL),
        CommandOption("labels", str, "A", "a column of labels to describe instead", ("profile",)),
        CommandOption("exclusive", bool, "", "rules of which each row meets one", ("rules",)),
        CommandOption("src", str, "A", "column of one end of each edge; default: src", _GRAPH),
        CommandOption("dst", str, "B", "column of the other end; default: dst", _GRAPH),
    ],
    "clustering": [
        _make_option("k", "k", int, "N", commands=(*_FIT, "recluster")),
        _make_option("min-k", "minK", int, "N"),
        _make_option("max-k", "maxK", int, "N"),
        _make_option("method", "method", str, "NAME"),
        _make_option("method-param", "methodParams", dict, "NAME=VALUE", parse=_parse_scalar),
        _make_option("summarizer", "summarizer", str, "NAME"),
        _make_option("distance", "distance", str, "NAME"),
        _make_option("scaling", "scaling", str, "NAME"),
        _make_option("max-summaries", "maxSummaries", int, "N"),
        _make_option("min-cluster-size", "minClusterSize", float, "N|SHARE"),
        _make_option("max-cluster-size", "maxClusterSize", float, "N|SHARE"),
        _make_option("seed", "seed", int, "N", commands=_FIT + _GRAPH),
        CommandOption(
            "resolution", float, "X", "higher gives smaller communities; default: 1", _GRAPH
        ),
        CommandOption("max-driver-edges", int, "N", "larger graphs are coarsened first", _GRAPH),
    ],
    "edits": [
        CommandOption(
            "name", dict, "ID=NAME", "a cluster's name; empty removes it", ("rename",), str
        ),
        CommandOption("clusters", list, "ID,ID", "the clusters to merge", ("merge",), _parse_list),
        CommandOption("cluster", int, "ID", "the cluster to split", ("split",)),
        CommandOption("parts", int, "N", "the number of parts; default: 2", ("split",)),
    ],
    "alternatives": [
        CommandOption("count", int, "N", "the maximum number; default: 3", ("alternatives",)),
        CommandOption(
            "save-to", str, "PATH", "save them as the models PATH/1, PATH/2, ...", ("alternatives",)
        ),
    ],
    "snapshots": [
        CommandOption("before", str, "PATH", "the earlier table; default: INPUT", _MIGRATION),
        CommandOption("before-as-of", str, "TIME", "the time of the earlier snapshot", _MIGRATION),
        CommandOption(
            "key-col", str, "A", "the key of both tables; default: the model's entity", _MIGRATION
        ),
    ],
    "query": [
        CommandOption("table", str, "NAME", "the table or view that the query reads", _SQL),
        CommandOption("dialect", str, "NAME", ", ".join(DIALECTS) + "; default: duckdb", _SQL),
    ],
    "text files": [
        CommandOption(
            "sheet", str, "NAME", "the sheet of a workbook; default: the only one with a table"
        ),
        CommandOption("separator", str, "CHAR", "one character, or 'tab'; default: detected"),
        CommandOption(
            "decimal", str, "MARK", ". or , where values are ambiguous", choices=(".", ",")
        ),
        CommandOption("encoding", str, "NAME", "such as utf-16 or cp1252; default: utf-8"),
        CommandOption(
            "header", bool, help="whether the first row names the columns; default: detected"
        ),
        CommandOption("skip-lines", int, "N", "lines above the table; default: detected"),
        CommandOption(
            "date-order", str, "ORDER", "dmy or mdy, for 01/02/2024", choices=("dmy", "mdy")
        ),
        CommandOption("missing", list, "A,B", "more values that mean missing", parse=_parse_list),
        CommandOption(
            "numeric", list, "A,B", "numeric columns; text is missing", parse=_parse_list
        ),
        CommandOption("keep-spellings", bool, help="keep 'Male' and 'male' as two categories"),
    ],
    "thresholds (exit code 3, nothing published)": [
        CommandOption(
            name,
            float,
            "SHARE",
            f"the maximum {threshold.description}",
            _REFIT if threshold.uses_alignment else _MODEL,
        )
        for name, threshold in THRESHOLDS.items()
    ],
    "running": [
        CommandOption("master", str, "URL", "a Spark master, or sc://HOST for Spark Connect", _ALL),
        CommandOption("conf", dict, "KEY=VALUE", "a Spark setting", _ALL, parse=str),
        CommandOption(
            "scratch", str, "PATH", "a shared directory for a large text file's parsed copy"
        ),
        CommandOption("quiet", bool, "", "show only warnings and errors", _ALL),
        CommandOption("verbose", bool, "", "show Spark's log and full tracebacks", _ALL),
    ],
}
OPTIONS = {option.name: option for group in OPTION_GROUPS.values() for option in group}

_FLAGS = {option.setting: f"--{option.name}" for option in OPTIONS.values() if option.setting}
_FLAGS |= {"keyCol": "--key-col", "beforeAsOf": "--before-as-of", "afterAsOf": "--as-of"}
_CAMEL_CASE_PARAMS = "|".join(name for name in _FLAGS if not name.islower())
_SETTING_NAME = re.compile(rf"(?<![\w'\"/])({_CAMEL_CASE_PARAMS})(?![\w'\"/])(=?)")


def get_flag(setting: str) -> str:
    return _FLAGS[setting]


def replace_params_with_flags(message: str) -> str:
    """Return a library message with each param's name replaced by its flag."""
    return _SETTING_NAME.sub(lambda match: _FLAGS[match[1]] + " " * len(match[2]), message)
