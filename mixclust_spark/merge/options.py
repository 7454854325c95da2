"""Declarations of the options in `methodParams`. Imports no numerical library."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class MethodOption(NamedTuple):
    """The valid values of an option: one of `choices` (a list: any subset), or a numeric range."""

    kind: type
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()

    def is_valid(self, value: Any) -> bool:
        if self.kind is list:
            names = parse_names(value) if isinstance(value, str | list | tuple) else []
            return bool(names) and all(name in self.choices for name in names)
        if self.choices:
            return value in self.choices
        kinds = (int, float) if self.kind is float else (int,)
        return type(value) in kinds and math.isfinite(value) and self.low <= value <= self.high

    def __str__(self) -> str:
        if self.choices:
            return ("one or more of " if self.kind is list else "one of ") + ", ".join(self.choices)
        noun = "a number" if self.kind is float else "an integer"
        return f"{noun} from {self.low:g}" + (f" to {self.high:g}" if self.high < math.inf else "")


DISTANCE_OPTION = MethodOption(float, 1e-30, 1e30)

# Options of the summarizer, valid with every method.
SUMMARIZER_OPTIONS = {"radius": MethodOption(float)}


def parse_names(names: str | Sequence[str]) -> list[str]:
    """Parse a list of names, or a comma-separated string as the command line passes it."""
    return [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
