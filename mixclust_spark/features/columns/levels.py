"""The base class of categories and ordinals, which match cells against a list of levels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import (
    HASH_SEED,
    KEY_SHIFT,
    FieldValues,
    SqlField,
    has_huge_integers,
    to_floats,
)
from mixclust_spark.features.sample import RankedValues, Sample
from mixclust_spark.features.sql_text import format_number_literal, format_text_literal

_UNLISTED = np.finfo(np.float64).max  # a raw cell that matches no level


@dataclass(frozen=True, kw_only=True)
class LevelColumn(Column):
    as_text: bool = False  # the levels are matched as text, not as numbers
    levels: tuple[Any, ...] = ()

    @property
    def level_names(self) -> list[Any]:
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in self.levels]

    @cached_property
    def keys(self) -> np.ndarray:
        """The raw cell of each level."""
        if not self.as_text:
            return np.array(self.levels, np.float64)
        hashes = [xxh64_intdigest(text.encode(), HASH_SEED) for text in self.texts]
        return (np.array(hashes, np.uint64).view(np.int64) >> KEY_SHIFT).astype(np.float64)

    def to_raw(self, values: FieldValues) -> np.ndarray:
        cells = values[self.field.name]
        return (
            self._convert_texts(cells.cast(pa.large_string())) if self.as_text else to_floats(cells)
        )

    def to_sql(self, fields: Mapping[str, SqlField]) -> str:
        cells = fields[self.field.name]
        if not self.as_text:
            return cells.to_double_sql()
        text = f"rtrim({cells.text})" if self.ignores_padding else cells.text
        return f"if({cells.sql} IS NULL, DOUBLE('NaN'), shiftright(xxhash64({text}), {KEY_SHIFT}))"

    def format_level_condition(self, operand: str, positions: Sequence[int], negated: bool) -> str:
        """Return the Spark SQL for IN, or NOT IN if `negated`, over the levels at `positions`."""
        operand = f"rtrim({operand})" if self.as_text and self.ignores_padding else operand
        literals = ", ".join(self._format_level_literal(index) for index in positions)
        if len(positions) == 1:
            return f"{operand} {'<>' if negated else '='} {literals}"
        return f"{operand} {'NOT ' * negated}IN ({literals})"

    def _format_level_literal(self, index: int) -> str:
        if not self.as_text:
            return format_number_literal(self.levels[index])
        return (
            format_text_literal(self.texts[index])
            if self.field.kind == "text"
            else self.levels[index]
        )

    def convert_numbers(self, values: np.ndarray, origin: int) -> np.ndarray:
        """Map each value to the nearest level, since synthetic rows are inexact."""
        if not self.levels:
            return values + float(origin)
        levels = convert_levels_to_numbers(self.levels, origin)
        order = np.argsort(levels)
        midpoints = (levels[order][1:] + levels[order][:-1]) / 2
        return self.keys[order[np.searchsorted(midpoints, values)]]

    def convert_levels(self, levels: Sequence[Any]) -> np.ndarray:
        if self.as_text and all(isinstance(level, str) for level in levels):
            return np.append(self._convert_texts(pa.array(levels, pa.large_string())), _UNLISTED)
        return np.append(self.convert_numbers(convert_levels_to_numbers(levels, 0), 0), _UNLISTED)

    def _convert_texts(self, texts: pa.Array) -> np.ndarray:
        texts = pc.utf8_rtrim(texts, " ") if self.ignores_padding else texts
        level_texts = pa.array(self.texts, pa.large_string())
        position = pc.index_in(texts, level_texts).fill_null(len(level_texts)).to_numpy()
        keys = np.append(self.keys, 0.5)[position]  # no hash is a fraction
        return np.where(texts.is_null().to_numpy(zero_copy_only=False), np.nan, keys)

    @cached_property
    def ignores_padding(self) -> bool:
        """Whether it was fitted on CHAR, or on texts padded to one width as CHAR is."""
        has_one_width = self.as_text and len(set(map(len, self.levels))) == 1
        return self.field.is_padded or (has_one_width and any(v.endswith(" ") for v in self.levels))

    @cached_property
    def texts(self) -> list[str]:
        return [level.rstrip(" ") if self.ignores_padding else level for level in self.levels]


def rank_levels(field: Field, sample: Sample) -> tuple[bool, RankedValues]:
    """Return whether `field` is matched as text, and its ranked values."""
    values = sample.values[field.name]
    if field.kind in ("text", "tags", "boolean") or has_huge_integers(values):
        return True, RankedValues.from_texts(values)
    return False, RankedValues.from_floats(to_floats(values))


def convert_levels_to_numbers(levels: Sequence[Any], origin: int) -> np.ndarray:
    """Return `levels` minus `origin`. Integers stored as text are parsed; other text gives NaN."""
    numbers = np.full(len(levels), np.nan)
    for index, level in enumerate(levels):
        with suppress(ValueError):
            numbers[index] = (int(level) if isinstance(level, str) else level) - origin
    return numbers
