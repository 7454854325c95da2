"""The options that set a column's kind, resolved for each field."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mixclust_spark.errors import MixClustError

TAGS, CYCLE, GEO, GROUP, RELATIVE = (
    "tagCols",
    "cyclicCols",
    "geoCols",
    "columnGroups",
    "relativeCols",
)
PLAIN = "plainCols"

_NUMBERS = ("number", "empty")
# The field kinds that each option accepts, and their description in errors.
_ACCEPTED_KINDS = {
    TAGS: (("tags", "text", "empty"), "arrays of strings, or text with a separator"),
    CYCLE: ((*_NUMBERS, "time", "text"), "numbers, times, or the names of weekdays or months"),
    GEO: (_NUMBERS, "degrees, as numbers"),
    RELATIVE: ((*_NUMBERS, "array"), "numbers, arrays of numbers, or columns in ordinalCols"),
}


class Role(NamedTuple):
    """The option that names a field, and its entry for that field."""

    option: str = ""
    entry: Any = None  # a cycle's period, a group's name, or which pair or list it is in
    position: int = 0  # within that pair or list


@dataclass(frozen=True)
class Roles:
    tags: Sequence[str] = ()
    periods: Mapping[str, float] = field(default_factory=dict)
    geo_pairs: Sequence[Sequence[str]] = ()
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    relative: Sequence[Sequence[str]] = ()
    plain: Sequence[str] = ()

    def resolve_roles[F](self, find: Callable[[str, str], list[F]]) -> dict[F, Role]:
        """Return each field's role. `find` resolves a name and an option to fields."""
        roles: dict[F, Role] = {}
        for name, role in self._iter_named_roles():
            fields = find(name, role.option)
            if role.option == GEO and len(fields) > 1:
                raise MixClustError(f"geoCols names {name!r}, a struct. Name its two fields.")
            for match in fields:
                if match in roles:
                    raise _build_conflict_error(name, roles[match].option, role.option)
                roles[match] = role
        return roles

    def _iter_named_roles(self) -> Iterator[tuple[str, Role]]:
        yield from ((name, Role(TAGS)) for name in self.tags)
        yield from ((name, Role(PLAIN)) for name in self.plain)
        yield from ((name, Role(CYCLE, period)) for name, period in self.periods.items())
        for option, lists in (
            (GEO, enumerate(self.geo_pairs)),
            (GROUP, self.groups.items()),
            (RELATIVE, enumerate(self.relative)),
        ):
            for entry, names in lists:
                yield from ((name, Role(option, entry, index)) for index, name in enumerate(names))


def check_role(name: str, kind: str, role: Role, also_in: str) -> None:
    """Raise if `role` conflicts with `kind`, or with `also_in`: categoricalCols or ordinalCols."""
    if role.option == GROUP or (role.option, also_in) == (RELATIVE, "ordinalCols"):
        return
    if role.option and also_in:
        raise _build_conflict_error(name, also_in, role.option)
    kinds, description = _ACCEPTED_KINDS.get(role.option, ((kind,), ""))
    if kind not in kinds:
        raise MixClustError(
            f"{role.option} names {name!r}, but takes only {description}. "
            "Cast the column, or remove it there."
        )


def _build_conflict_error(name: str, first: str, second: str) -> MixClustError:
    conflict = f"named twice in {first}" if first == second else f"in both {first} and {second}"
    return MixClustError(f"Column {name!r} is {conflict}. A column has one kind: keep one.")
