"""The validated params of a fit. It imports no heavy library, so invalid arguments fail fast."""

import math
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from itertools import batched, combinations, product
from numbers import Integral, Real
from typing import Any

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.roles import Roles
from mixclust_spark.limits import MAX_COLUMN_WEIGHT, MAX_K, MAX_SUMMARIES, MIN_SUMMARIES
from mixclust_spark.merge.methods import METHODS, check_options

CHOICES: dict[str, Collection[str]] = {
    "method": METHODS.keys(),
    "summarizer": ("one_pass", "ppa"),
    "distance": ("auto", "summary", "dominance", "cooccurrence"),
    "scaling": ("auto", "standard", "minmax", "none"),
}
# The methods that label by scores, to which an offset can be added to move a border.
SCORING_METHODS = ("auto", "mixture")
# These affect only the output and reports, so they can be set after a fit.
OUTPUT_COLS = ("predictionCol", "nameCol", "probabilityCol", "outlierCol")
OUTPUT_SETTINGS = (*OUTPUT_COLS, "outcomeCols", "positiveClasses", "describeCols")
# The columns of these params are never clustered on. Each value is the column plan's reason.
RESERVED_REASONS = {
    "describeCols": "only described",
    "outcomeCols": "an outcome",
    "knownLabelCol": "the known labels",
    "targetCol": "the target",
}
_INPUT_PARAMS = (
    *("columnWeights", "tagCols", "cyclicCols", "geoCols", "columnGroups", "relativeCols"),
    *("covariateCols", "inputCols"),
)
_SINGLE_ROLE_PARAMS = ("targetCol", "knownLabelCol", "weightCol", "entityCol", "timeCol")
# The pairs of params that must not name the same column.
_EXCLUSIVE_PARAMS = (
    *product(_INPUT_PARAMS, ("targetCol", "knownLabelCol")),
    *product(("inputCols", "covariateCols"), ("outcomeCols", "describeCols")),
    *product(("excludeCols", "weightCol", "entityCol", "timeCol"), ("covariateCols",)),
    *product(("outcomeCols", "describeCols"), ("entityCol", "timeCol")),
    *combinations(_SINGLE_ROLE_PARAMS, 2),
    ("categoricalCols", "ordinalCols"),
)
_DEPENDENT_PARAMS = {"targetWeight": "targetCol", "timeCol": "entityCol"}


def _add_param(default: Any, doc: str) -> Any:
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True)
class Settings:
    """The estimator's params under their public names, validated on construction."""

    inputCols: Sequence[str] | None = _add_param(None, "columns to use; default: all usable")
    excludeCols: Sequence[str] | None = _add_param(None, "columns to leave out")
    categoricalCols: Sequence[str] | None = _add_param(None, "columns to treat as categories")
    ordinalCols: Mapping[str, Sequence[Any]] | None = _add_param(
        None, "column name -> its levels, lowest first"
    )
    tagCols: Sequence[str] | None = _add_param(None, "columns of sets, such as drama|comedy")
    cyclicCols: Mapping[str, float] | None = _add_param(None, "column name -> period, such as 24")
    geoCols: Sequence[Any] | None = _add_param(None, "pairs of latitude and longitude columns")
    columnGroups: Mapping[str, Sequence[str]] | None = _add_param(
        None, "a name -> columns that count as one block"
    )
    relativeCols: Sequence[Any] | None = _add_param(
        None, "amounts to take as shares of the row's total, or ratings against its mean"
    )
    plainCols: Sequence[str] | None = _add_param(
        None, "columns not to detect as tags, a cycle, coordinates or a block"
    )
    missingValues: Mapping[str, Sequence[Any]] | None = _add_param(
        None, "column name -> the values that mean unknown"
    )
    asOf: str | None = _add_param(None, "the time from which ages are measured")
    columnWeights: Mapping[str, float] | None = _add_param(
        None, "column name -> weight; 1 is an ordinary column, 0 leaves it out"
    )
    weightCol: str | None = _add_param(None, "column of row weights, for sizes and means")
    weightsAreCounts: bool = _add_param(False, "a row of weight 3 was observed three times")
    outcomeCols: Sequence[str] | None = _add_param(
        None, "columns to report by cluster, and never to cluster on"
    )
    positiveClasses: Mapping[str, Any] | None = _add_param(
        None, "outcome name -> the value whose rate is reported"
    )
    describeCols: Sequence[str] | None = _add_param(
        None, "columns to describe by cluster, and never to cluster on"
    )
    covariateCols: Sequence[str] | None = _add_param(
        None, "columns to adjust for: clusters are the differences that these do not explain"
    )
    targetCol: str | None = _add_param(None, "an outcome in which the clusters should differ")
    targetWeight: float | None = _add_param(None, "how strongly the target guides the fit")
    knownLabelCol: str | None = _add_param(
        None, "column with the cluster of the rows for which it is known, and null elsewhere"
    )
    entityCol: str | None = _add_param(
        None, "the table is an event log, and this column identifies the entities to cluster"
    )
    timeCol: str | None = _add_param(None, "column with the time of each event")
    k: int | None = _add_param(None, "number of clusters; default: chosen from the data")
    minK: int = _add_param(1, "the minimum chosen number of clusters")
    maxK: int | None = _add_param(None, "the maximum chosen number of clusters")
    method: str = _add_param("auto", "how summaries are merged: " + ", ".join(CHOICES["method"]))
    summarizer: str = _add_param("one_pass", "how rows are summarised: one_pass, ppa")
    distance: str = _add_param("auto", "how rows are compared: " + ", ".join(CHOICES["distance"]))
    scaling: str = _add_param("auto", "how numbers are scaled: " + ", ".join(CHOICES["scaling"]))
    maxSummaries: int = _add_param(1000, "the maximum number of summaries on the driver")
    minClusterSize: float | None = _add_param(
        None, "the minimum rows in a cluster, or a share below 1"
    )
    maxClusterSize: float | None = _add_param(
        None, "the maximum rows in a cluster, or a share below 1"
    )
    seed: int = _add_param(0, "seed of every random choice")
    methodParams: Mapping[str, Any] | None = _add_param(None, "the method's options, by name")
    predictionCol: str = _add_param("prediction", "output column for the cluster")
    nameCol: str | None = _add_param(None, "output column for the cluster's name")
    probabilityCol: str | None = _add_param(None, "output column for each cluster's probability")
    outlierCol: str | None = _add_param(None, "output column for an outlier score from 0 to 1")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None or setting.default is not None:
                object.__setattr__(self, setting.name, check_setting(setting.name, value))
        check_options(self.method, self.methodParams or {})
        for name, count in {"k": self.k, "minK": self.minK}.items():
            if count is not None and count > self.maxSummaries:
                raise MixClustError(
                    f"{name}={count} is more than maxSummaries={self.maxSummaries}. "
                    "Raise maxSummaries."
                )
        if self.maxK is not None and self.minK > self.maxK:
            raise MixClustError(f"minK={self.minK} is more than maxK={self.maxK}. Change one.")
        for (first, name), (second, other) in combinations(self.output_cols.items(), 2):
            if name.lower() == other.lower():
                raise MixClustError(f"{second} and {first} have the same name. Change one.")
        for param, required in _DEPENDENT_PARAMS.items():
            if getattr(self, param) is not None and getattr(self, required) is None:
                raise MixClustError(f"{param} needs {required}. Set {required}, or unset {param}.")
        self._check_column_conflicts()
        self._check_size_bounds()
        self._check_guidance()

    def _check_column_conflicts(self) -> None:
        for first, second in _EXCLUSIVE_PARAMS:
            first_names = {name.lower() for name in self.list_columns(first)}
            for name in self.list_columns(second):
                if name.lower() in first_names:
                    raise MixClustError(f"{name!r} is in both {first} and {second}. Keep one.")
        outcomes = {name.lower() for name in self.list_columns("outcomeCols", "targetCol")}
        for name in self.positiveClasses or ():
            if name.lower() not in outcomes:
                raise MixClustError(
                    f"positiveClasses names {name!r}, which is not an outcome. "
                    "Add it to outcomeCols, or remove it."
                )

    def _check_guidance(self) -> None:
        if self.targetCol and self.knownLabelCol:
            raise MixClustError("targetCol and knownLabelCol cannot guide the same fit. Keep one.")
        if (param := self.guiding_param) and self.method not in ("auto", "mixture"):
            raise MixClustError(
                f"method {self.method!r} cannot follow {param}. Use method 'auto', or unset it."
            )

    @property
    def guiding_param(self) -> str | None:
        """The param whose column guides the clusters, if there is one."""
        if self.targetCol and self.targetWeight != 0:
            return "targetCol"
        return "knownLabelCol" if self.knownLabelCol else None

    def _check_size_bounds(self) -> None:
        """Refuse the bounds that no table can meet. The others depend on the row count."""
        low, high = self.minClusterSize, self.maxClusterSize
        if low and high and (low < 1) == (high < 1) and low > high:
            raise MixClustError(
                f"minClusterSize={low:,} is more than maxClusterSize={high:,}. Change one."
            )
        if high and self.method not in SCORING_METHODS:
            raise MixClustError(
                f"Method {self.method!r} cannot move the borders of its clusters, which "
                "maxClusterSize needs. Use method 'auto' or 'mixture', or unset maxClusterSize."
            )
        name, count = ("k", self.k) if self.k else ("maxK", self.maxK)
        if high and count and high * count < 1 - 1e-9:
            raise MixClustError(
                f"{name}={count} clusters of maxClusterSize={high} hold only {high * count:.1%} "
                f"of the rows. Raise {name} or maxClusterSize."
            )

    def list_columns(self, *params: str) -> list[str]:
        """Return the column names in `params`. A column of weight 0 is not in `columnWeights`."""
        names: list[str] = []
        for param in params:
            value = getattr(self, param) or []
            if param == "columnWeights":
                value = [name for name in value if value[name]]
            elif param == "columnGroups":
                value = list(dict(value).values())
            for item in [value] if isinstance(value, str) else value:
                names += [item] if isinstance(item, str) else item
        return names

    @property
    def roles(self) -> Roles:
        coordinate_names, relative = self.geoCols or [], self.relativeCols or []
        return Roles(
            self.tagCols or (),
            self.cyclicCols or {},
            list(batched(coordinate_names, 2)) if _is_flat(coordinate_names) else coordinate_names,
            self.columnGroups or {},
            [relative] if _is_flat(relative) else relative,
            self.plainCols or (),
        )

    @property
    def output_cols(self) -> dict[str, str]:
        """The name of each output column that is set, by param."""
        return {param: name for param in OUTPUT_COLS if (name := getattr(self, param))}

    @property
    def has_count_weights(self) -> bool:
        """Whether the weight of a summary is a number of observations."""
        return self.weightCol is None or self.weightsAreCounts

    def list_clustering_changes(self, other: "Settings") -> list[str]:
        """Return the differing params that affect clusters. The order of a list is ignored."""

        def get_value(settings: Settings, name: str) -> Any:
            value = getattr(settings, name)
            if name == "asOf":  # it advances; only its presence selects a row table's columns
                return value is not None and settings.entityCol is None
            return (sorted(map(repr, value)) if isinstance(value, list) else value) or 0

        names = (setting.name for setting in fields(self) if setting.name not in OUTPUT_SETTINGS)
        return [name for name in names if get_value(self, name) != get_value(other, name)]

    def get_min_cluster_share(self, total_weight: float) -> float:
        """Return `minClusterSize` as a share of the rows, or 0."""
        size = self.minClusterSize or 0
        return size if size < 1 else size / total_weight

    def get_max_cluster_share(self, total_weight: float) -> float:
        """Return `maxClusterSize` as a share of the rows, or 1."""
        size = self.maxClusterSize or total_weight
        return min(size if self.maxClusterSize and size < 1 else size / total_weight, 1.0)


def check_setting(name: str, value: Any) -> Any:
    """Return `value` in plain Python types, or raise an error that names the param."""
    if name in CHOICES:
        return check_choice(CHOICES[name], name, value)
    return _CHECKS[name](name, value)


def check_choice(choices: Collection[str], name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise MixClustError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value


def _make_integer_check(low: int, high: int) -> Any:
    def check_integer(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise MixClustError(f"{name} must be an integer; got {value!r}.")
        if not low <= int(value) <= high:
            raise MixClustError(f"{name} must be between {low:,} and {high:,}; got {value}.")
        return int(value)

    return check_integer


def check_column_name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise MixClustError(f"{name} must be a column name, as text; got {value!r}.")
    return value


def _check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise MixClustError(f"{name} must be True or False; got {value!r}.")
    return value


def check_timestamp(name: str, value: Any) -> str:
    """Return ISO 8601 text, which is what `str` gives for the standard, pandas and numpy types."""
    if not isinstance(value, Real):
        with suppress(ValueError):
            return datetime.fromisoformat(str(value)).isoformat()
    raise MixClustError(
        f"{name} must be a date, a timestamp or ISO 8601 text such as '2025-01-31'; got {value!r}."
    )


def _check_cluster_size(name: str, value: Any) -> float:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, Integral):
        return _make_integer_check(1, 2**62)(name, value)
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise MixClustError(
            f"{name} must be an integer row count, or a share between 0 and 1; got {value!r}."
        )
    return float(value)


def _check_target_weight(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise MixClustError(f"{name} must be a finite number of 0 or more; got {value!r}.")
    return float(value)


def _check_positive_classes(name: str, value: Any) -> dict[str, Any]:
    classes = {
        key: item.item() if hasattr(item, "item") else item
        for key, item in _check_dict(name, value).items()
    }
    for key, item in classes.items():
        if not isinstance(item, str | int | float) or item != item:
            raise MixClustError(
                f"{name}[{key!r}] must be one text, number or boolean; got {item!r}."
            )
    return classes


def _check_list(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__iter__"):
        raise MixClustError(f"{name} must be a list, such as [{value!r}].")
    return [item.item() if hasattr(item, "item") else item for item in value]


def _check_label(name: str, value: Any) -> str:
    """Return a column name as text. A pandas column label may be an integer."""
    is_number = isinstance(value, Integral) and not isinstance(value, bool)
    if is_number or isinstance(value, str):
        return str(value)
    raise MixClustError(f"{name} takes column names, as text; got {value!r}.")


def _check_names(name: str, value: Any) -> list[str]:
    return [_check_label(name, item) for item in _check_list(name, value)]


def _check_dict(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise MixClustError(f"{name} must be a dict keyed by name; got {value!r}.")
    return {
        _check_label(name, key): item.item()
        if isinstance(item, Real) and hasattr(item, "item")
        else item
        for key, item in value.items()
    }


def _check_ordinal_levels(name: str, value: Any) -> dict[str, list[Any]]:
    if any(isinstance(levels, Set) for levels in _check_dict(name, value).values()):
        raise MixClustError(f"{name} takes lists of levels, lowest first; a set has no order.")
    ordered = {
        key: _check_list(f"{name}[{key!r}]", v) for key, v in _check_dict(name, value).items()
    }
    for key, levels in ordered.items():
        are_scalars = all(isinstance(level, str | int | float) for level in levels)
        if not are_scalars or len(levels) < 2 or len(set(levels)) < len(levels):
            raise MixClustError(f"{name}[{key!r}] must list two or more different levels.")
    return ordered


def _check_column_weights(name: str, value: Any) -> dict[str, float]:
    weights = _check_dict(name, value)
    for key, weight in weights.items():
        if not isinstance(weight, int | float) or not 0 <= weight <= MAX_COLUMN_WEIGHT:
            raise MixClustError(
                f"{name}[{key!r}] must be a number from 0 to {MAX_COLUMN_WEIGHT:,.0f}; "
                f"got {weight!r}."
            )
    return {key: float(weight) for key, weight in weights.items()}


def _is_flat(items: Sequence[Any]) -> bool:
    return all(isinstance(item, str | Integral) for item in items)


def _check_name_lists(name: str, value: Any) -> list[Any]:
    """Accept one list of names, or a list of such lists."""
    items = _check_list(name, value)
    return (
        _check_names(name, items)
        if _is_flat(items)
        else [_check_names(name, item) for item in items]
    )


def _check_coordinate_pairs(name: str, value: Any) -> list[Any]:
    items = _check_name_lists(name, value)
    if len(items) % 2 if _is_flat(items) else any(len(pair) != 2 for pair in items):
        raise MixClustError(f"{name} takes pairs, such as [('lat', 'lon')]; got {value!r}.")
    return items


def _check_periods(name: str, value: Any) -> dict[str, float]:
    periods = _check_dict(name, value)
    for key, period in periods.items():
        if type(period) not in (int, float) or not 1e-100 < period < 1e100:
            raise MixClustError(
                f"{name}[{key!r}] must be a period above 0, such as 24 for hours; got {period!r}."
            )
    return periods


def _check_column_groups(name: str, value: Any) -> dict[str, list[str]]:
    groups = {
        key: _check_names(f"{name}[{key!r}]", v) for key, v in _check_dict(name, value).items()
    }
    for key in (key for key, names in groups.items() if not names):
        raise MixClustError(f"{name}[{key!r}] lists no column. List its columns, or remove it.")
    return groups


def _check_missing_values(name: str, value: Any) -> dict[str, list[Any]]:
    codes_by_column = {}
    for key, listed in _check_dict(name, value).items():
        codes = _check_list(name, [listed] if isinstance(listed, str | Real | date) else listed)
        codes = [code.isoformat() if isinstance(code, date) else code for code in codes]
        codes_by_column[key] = [code for code in codes if code is not None and code == code]
        if not all(isinstance(code, str | int | float) for code in codes_by_column[key]):
            raise MixClustError(
                f"{name}[{key!r}] must list numbers, texts or dates; got {listed!r}."
            )
    return codes_by_column


_CHECKS = {
    "tagCols": _check_names,
    "cyclicCols": _check_periods,
    "geoCols": _check_coordinate_pairs,
    "columnGroups": _check_column_groups,
    "relativeCols": _check_name_lists,
    "plainCols": _check_names,
    "missingValues": _check_missing_values,
    "asOf": check_timestamp,
    "inputCols": _check_names,
    "excludeCols": _check_names,
    "categoricalCols": _check_names,
    "outcomeCols": _check_names,
    "positiveClasses": _check_positive_classes,
    "describeCols": _check_names,
    "covariateCols": _check_names,
    "targetCol": _check_label,
    "targetWeight": _check_target_weight,
    "knownLabelCol": _check_label,
    "entityCol": _check_label,
    "timeCol": _check_label,
    "maxClusterSize": _check_cluster_size,
    "ordinalCols": _check_ordinal_levels,
    "columnWeights": _check_column_weights,
    "weightCol": _check_label,
    "k": _make_integer_check(1, MAX_K),
    "minK": _make_integer_check(1, MAX_K),
    "maxK": _make_integer_check(1, MAX_K),
    "weightsAreCounts": _check_boolean,
    "maxSummaries": _make_integer_check(MIN_SUMMARIES, MAX_SUMMARIES),
    "minClusterSize": _check_cluster_size,
    "seed": _make_integer_check(-(2**63), 2**63 - 1),
    "methodParams": _check_dict,
    "predictionCol": check_column_name,
    "nameCol": check_column_name,
    "probabilityCol": check_column_name,
    "outlierCol": check_column_name,
}
