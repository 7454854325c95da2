"""A table's fields, and the selection of those that a fit reads."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal

from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.roles import (
    CYCLE,
    GEO,
    GROUP,
    PLAIN,
    RELATIVE,
    TAGS,
    Role,
    Roles,
    check_role,
)
from mixclust_spark.features.time_zones import normalize_zone
from mixclust_spark.limits import MAX_COLUMNS

FieldKind = Literal["number", "time", "text", "boolean", "array", "tags", "empty", "other"]

_ANSWER_NAMES = ("label", "prediction")
_FOLD_COLUMN = re.compile(r"(CrossValidator|TrainValidationSplit)_[0-9a-f]+_rand")


@dataclass(frozen=True)
class Field:
    """A column, or a leaf of a struct.

    Kind "tags" is an array of strings, and "empty" a column of nulls that has no type.
    """

    path: tuple[str, ...]
    kind: FieldKind
    type_name: str = field(default="", compare=False)
    # Set for a categorical type: its levels, lowest first, or () if they have no order.
    declared_levels: tuple[Any, ...] | None = field(default=None, compare=False)
    # Of a date or timestamp: the time zone that it is shown in, or "" if it has none.
    zone: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.zone:  # models of formats 1 and 2 may hold a Java zone id
            object.__setattr__(self, "zone", normalize_zone(self.zone))

    def has_other_zone_awareness(self, other: "Field") -> bool:
        """Whether one field holds instants and the other wall-clock times."""
        return None not in (self.zone, other.zone) and bool(self.zone) != bool(other.zone)

    def can_substitute(self, other: "Field") -> bool:
        """Whether it can be read as `other`. Untyped arrays can be read as tags."""
        is_untyped = self.kind == "array" and re.search(r"\b(null|void)>", self.type_name)
        return self.kind in (other.kind, "empty") or bool(is_untyped and other.kind == "tags")

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_point_in_time(self) -> bool:
        """Whether it is a date or timestamp, as opposed to a duration or another kind."""
        return self.kind == "time" and not self.type_name.startswith(("duration", "interval"))

    @property
    def is_padded(self) -> bool:
        """Whether it is SQL's CHAR, whose trailing spaces are insignificant."""
        return self.type_name.startswith("char(")


@dataclass(frozen=True)
class ColumnRequest:
    """The options and schema metadata that apply to one field."""

    field: Field
    named: bool = False  # named in any option, so never excluded by a heuristic
    listed: bool = False  # named in inputCols, so never read as a code
    categorical: bool = False
    ordered_levels: Sequence[Any] | None = None
    weight: float | None = None
    declared: bool = False  # its type is categorical, and no option overrides that
    role: Role = Role()  # noqa: RUF009  (it is a tuple)
    missing_values: Sequence[Any] | None = None
    as_of: str | None = None  # the ISO 8601 time from which ages are measured
    is_covariate: bool = False

    @property
    def is_kind_inferred(self) -> bool:
        """Whether no option sets its kind."""
        return not (self.categorical or self.role.option)


class FieldIndex:
    """Looks up fields by name. As in Spark, case matters only if it distinguishes two fields."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self._exact: dict[str, list[Field]] = defaultdict(list)
        self._normalized: dict[str, list[Field]] = defaultdict(list)
        for f in fields:
            for end in range(len(f.path)):
                name = ".".join(f.path[: end + 1])
                self._exact[name].append(f)
                self._normalized[_normalize_name(name)].append(f)

    def find_nested_fields(self, name: str) -> list[Field]:
        """Return the field called `name`, or all fields inside the struct of that name."""
        return self._exact.get(name) or self._normalized.get(_normalize_name(name), [])

    def require_fields(self, name: str, option: str) -> list[Field]:
        """Like `find_nested_fields`, but raise an error naming `option` if there is none."""
        if matches := self.find_nested_fields(name):
            return matches
        names = {f.name.lower(): f.name for f in self.fields}
        suggestions = get_close_matches(name.lower(), names, n=1)
        hint = (
            f"Did you mean {names[suggestions[0]]!r}?"
            if suggestions
            else f"It has: {_format_list(names.values())}."
        )
        raise MixClustError(f"{option} names {name!r}, which the table does not have. {hint}")

    def find_counterparts(self, expected: Field) -> list[Field]:
        """Return the fields matching another table's `expected`, or its untyped null struct."""
        for end in range(len(expected.path), 0, -1):
            name = ".".join(expected.path[:end])
            matches = [f for f in self.find_nested_fields(name) if is_named_exactly(f, name)]
            if matches and (end == len(expected.path) or matches[0].kind == "empty"):
                return matches
        return []


def find_fields(available: Sequence[Field], name: str, option: str) -> list[Field]:
    """Call `FieldIndex.require_fields` for a single `name`."""
    return FieldIndex(available).require_fields(name, option)


def is_named_exactly(f: Field, name: str | None) -> bool:
    """Whether `name` refers to `f` itself rather than to an enclosing struct."""
    return name is not None and _normalize_name(f.name) == _normalize_name(name)


def _normalize_name(name: str) -> str:
    return name.replace("`", "").lower()


def select_fields(
    available: Sequence[Field],
    *,
    inputs: Sequence[str] | None,
    excluded: Sequence[str],
    categorical: Sequence[str],
    ordinal: Mapping[str, Sequence[Any]],
    weights: Mapping[str, float],
    roles: Roles,
    missing: Mapping[str, Sequence[Any]],
    reserved: Mapping[str, str],
    covariates: Sequence[str] = (),
) -> tuple[list[ColumnRequest], dict[str, str]]:
    """Return the requests sorted by name, and the reasons for fields excluded by schema or option.

    `reserved` maps names with another purpose, such as the row weight, to their exclusion reason.
    """
    index = FieldIndex(available)

    def resolve_names(names: Iterable[str], option: str) -> dict[Field, str]:
        # Longest last, so that an option for a struct's field overrides one for the struct.
        return {
            f: name for name in sorted(names, key=len) for f in index.require_fields(name, option)
        }

    input_names = resolve_names(inputs or (), "inputCols")
    excluded_names = resolve_names(excluded, "excludeCols")
    as_category = resolve_names(categorical, "categoricalCols")
    as_ordinal = resolve_names(ordinal, "ordinalCols")
    in_role, coded = (
        roles.resolve_roles(index.require_fields),
        resolve_names(missing, "missingValues"),
    )
    weighted = resolve_names(
        (name for name in weights if name not in roles.groups), "columnWeights"
    )
    adjusted = resolve_names(covariates, "covariateCols")
    for f in adjusted:
        option = "excludeCols" * (f in excluded_names) or "columnWeights" * (f in weighted)
        _check_covariate(f, option or in_role.get(f, Role()).option)
    for f, role in in_role.items():
        also_in = "categoricalCols" * (f in as_category) or "ordinalCols" * (f in as_ordinal)
        kind = "number" if role.option == RELATIVE and f.declared_levels else f.kind
        check_role(f.name, kind, role, also_in)
        if role.option == GROUP and f in weighted:
            raise MixClustError(
                f"Column {f.name!r} is in columnWeights, but counts as part of {role.entry!r} in "
                "columnGroups. Give the weight to that name."
            )
        if role.option == GROUP and role.entry in weights:
            weighted[f] = role.entry
    reserved_reasons = {
        f: reason for name, reason in reserved.items() for f in index.find_nested_fields(name)
    }

    requests, exclusions, ignored = [], {}, []
    for f in available:
        weight = weights[weighted[f]] if f in weighted else None
        listed = is_named_exactly(f, input_names.get(f))
        described = any(
            is_named_exactly(f, names.get(f)) for names in (as_category, as_ordinal, weighted)
        )
        role = in_role.get(f, Role())
        described |= bool(role.option)
        is_covariate = f in adjusted
        # A covariate is checked for personal values and free text even if inputCols lists it.
        named = (listed and not is_covariate) or described
        if f in excluded_names:
            exclusions[f.name] = "in excludeCols"
        elif weight == 0:
            exclusions[f.name] = "its weight is 0"
        elif inputs is not None and f not in input_names and not is_covariate:
            exclusions[f.name] = "not in inputCols"
            ignored += [repr(f.name)] if described else []
        elif f.kind == "other" and named:
            raise MixClustError(
                f"Column {f.name!r} has type {f.type_name}, which cannot be clustered. "
                "Cast it, derive numbers or categories from it, or leave it out."
            )
        elif f.kind == "other":
            exclusions[f.name] = f"type {f.type_name} cannot be clustered"
        elif f in reserved_reasons and not (listed or is_covariate):
            exclusions[f.name] = reserved_reasons[f]
        elif _FOLD_COLUMN.fullmatch(f.name):
            exclusions[f.name] = "added by Spark's model selection"
        elif f.name.lower() in _ANSWER_NAMES and not (named or is_covariate):
            exclusions[f.name] = "named like an answer, not an input"
        else:
            overridden = f in as_category or f in as_ordinal or role.option in (TAGS, CYCLE, GEO)
            declared = f.declared_levels is not None and not overridden
            levels = ordinal[as_ordinal[f]] if f in as_ordinal else None
            levels = (f.declared_levels or None) if declared else levels
            plain_field = replace(f, declared_levels=None)
            codes = missing[coded[f]] if f in coded else None
            declared &= role.option != RELATIVE or bool(levels)
            requests.append(
                ColumnRequest(
                    plain_field,
                    named,
                    listed,
                    f in as_category,
                    levels,
                    weight,
                    declared,
                    role,
                    codes,
                    is_covariate=is_covariate,
                )
            )

    for name, count in Counter(r.field.name for r in requests).items():
        if count > 1:
            raise MixClustError(f"{count} columns are called {name!r}. Rename or drop all but one.")
    check_usable(len(requests), exclusions)
    if ignored:
        warnings.warn(
            f"inputCols leaves out {_format_list(ignored)}, given a role or weight by another "
            "option. Add them to inputCols to use them.",
            MixClustWarning,
            stacklevel=2,
        )
    # Sorted, so that the order of the table's columns does not affect the result.
    return sorted(requests, key=lambda r: r.field.name), exclusions


def _check_covariate(f: Field, option: str) -> None:
    """Raise if `f` cannot be a covariate, by its type or because `option` names it too."""
    if option not in ("", CYCLE, PLAIN):
        raise MixClustError(f"{f.name!r} is in both {option} and covariateCols. Keep one.")
    if f.kind in ("array", "tags", "other"):
        raise MixClustError(
            f"covariateCols names {f.name!r}, which has type {f.type_name}. A covariate is one "
            "number, category, boolean or time: derive one from it."
        )


def check_usable(count: int, exclusions: Mapping[str, str]) -> None:
    if count == 0:
        reasons = _format_list(f"{name!r}: {reason}" for name, reason in exclusions.items())
        raise MixClustError(
            f"No column is left to cluster on ({reasons or 'the table has none'}). "
            "Name the columns to use in inputCols, or add numbers or categories."
        )
    check_width(count)


def check_width(count: int, array_name: str | None = None) -> None:
    if count > MAX_COLUMNS:
        counted = f"the elements of {array_name!r}" if array_name else "array elements"
        raise MixClustError(
            f"{count:,} columns (counting {counted}) are more than the limit of "
            f"{MAX_COLUMNS:,}. Choose fewer with inputCols or excludeCols."
        )


def check_present(required: Iterable[Field], available: Sequence[Field]) -> None:
    """Raise if `available` lacks a field of `required`, or has it with another kind."""
    index = FieldIndex(available)
    errors = []
    for expected in required:
        matches = index.find_counterparts(expected)
        if not matches:
            errors.append(f"{expected.name!r} is missing")
        elif len(matches) > 1:
            errors.append(f"{expected.name!r} is there {len(matches)} times")
        elif not matches[0].can_substitute(expected):
            errors.append(
                f"{expected.name!r} is {matches[0].type_name} but was {expected.type_name}"
            )
    if errors:
        raise MixClustError(
            f"The table does not fit the model: {_format_list(errors)}. "
            "Add, rename or cast the columns to match the table it was fitted on."
        )


def _format_list(items: Iterable[str], max_count: int = 10) -> str:
    listed = list(items)
    rest = f" and {len(listed) - max_count:,} more" if len(listed) > max_count else ""
    return ", ".join(listed[:max_count]) + rest
