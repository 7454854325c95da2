"""Options for reading text files, from the command line and from a fitted model."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mixclust_spark.errors import MixClustError


@dataclass(frozen=True)
class TextOptions:
    """The file's format. A field that is None is inferred."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    keep_spellings: bool = False

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        object.__setattr__(self, "missing", [str(value) for value in self.missing])

    def validate_values(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise MixClustError(
                f"--separator must be one character or 'tab', not {self.separator!r}."
            )
        if self.skip_lines is not None and self.skip_lines < 0:
            raise MixClustError(f"--skip-lines must be at least 0, not {self.skip_lines}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise MixClustError(
                f"--encoding {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None

    @property
    def codec(self) -> str:
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


@dataclass(frozen=True)
class ColumnHints:
    """Per-column settings of the job and its model, keyed by lower-case column name."""

    kinds: Mapping[str, str] = field(default_factory=dict)  # `inputKinds`, "category" or "id"
    only: Collection[str] | None = None  # None: every column but the excluded
    excluded: Collection[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a model's category levels
    formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # saved by the fit
    integer_columns: Collection[str] = ()  # whose Parquet durations stay the stored integers

    def uses_column(self, name: str) -> bool:
        """Only a column that the job uses can cause an error or a warning."""
        listed = self.only is None or name.lower() in self.only
        return name.lower() in self.kinds or (listed and name.lower() not in self.excluded)

    def get_missing(self, name: str, options: TextOptions) -> list[str]:
        """The --missing values of this run and of the fit."""
        return sorted({*options.missing, *self.formats.get(name.lower(), {}).get("missing", ())})
