"""Encoding: from raw cells, one float64 for each column, to scaled numbers and level codes.

Every backend produces the same cells (see `raw`), so this is the only encoder. It runs on the
executors.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.sample import hash_rows
from mixclust_spark.jit import kernel, kernel_part

_BLOCK_ROWS = 128


class EncodedRows(NamedTuple):
    """Encoded rows. A code is a position among the levels of all categories together."""

    numbers: np.ndarray  # (rows, numbers) float32, scaled and weighted, with the missing imputed
    codes: np.ndarray  # (rows, categories) int32
    weights: np.ndarray  # (rows,) float64
    missing: np.ndarray  # (rows, numbers) bool: true where the input was missing

    @classmethod
    def from_complete(
        cls, numbers: np.ndarray, codes: np.ndarray, weights: np.ndarray
    ) -> "EncodedRows":
        return cls(numbers, codes, weights, np.zeros(numbers.shape, bool))

    @property
    def row_count(self) -> int:
        return len(self.weights)

    def compute_hashes(self, *more: np.ndarray) -> np.ndarray:
        """Return a uint64 hash of each row's content and of the integer columns `more`."""
        return hash_rows([*self.numbers.view(np.int32).T, *self.codes.T, *more], self.row_count)

    def take_rows(self, which: np.ndarray | slice) -> "EncodedRows":
        return EncodedRows(*(part[which] for part in self))

    def iter_chunks(self, size: int) -> Iterator["EncodedRows"]:
        """Yield chunks of `size` rows, or one empty chunk if there are no rows."""
        return (
            self.take_rows(slice(start, start + size))
            for start in range(0, self.row_count or 1, size)
        )


class Recoding(NamedTuple):
    """From one plan's level codes and encoded columns to those after a refit's changes."""

    new_codes: np.ndarray  # (earlier levels,) the code that each has now
    sources: np.ndarray  # (levels,) the earlier code of each; a new one was "other"
    categories: np.ndarray | None = None  # (earlier categories,) the index of each now, or -1
    number_count: int = 0

    def move_categories(self, indices: np.ndarray) -> np.ndarray:
        """The present indices of columns of `EncodedRows.codes`. -1 stays."""
        return indices if self.categories is None else np.append(self.categories, -1)[indices]

    def move_columns(self, indices: np.ndarray) -> np.ndarray:
        """The same for encoded columns, where the numbers come first."""
        moved = self.move_categories(np.maximum(indices - self.number_count, -1))
        is_number = indices < self.number_count
        return np.where(is_number, indices, np.where(moved < 0, -1, moved + self.number_count))

    def expand_levels(self, by_level: np.ndarray) -> np.ndarray:
        """(any, levels) with each new level like "other"."""
        return np.ascontiguousarray(by_level[:, self.sources])

    def map_codes(self, codes: np.ndarray) -> np.ndarray:
        """The codes as they are now. -1 stays."""
        return np.append(self.new_codes, -1)[codes]


class Imputer(NamedTuple):
    """Prototype rows. A missing number is imputed from the nearest prototype."""

    numbers: np.ndarray  # (prototypes, numbers) float32
    level_costs: np.ndarray  # (prototypes, levels) float32

    @classmethod
    def create_empty(cls, numbers: int, levels: int) -> "Imputer":
        """Leaves missing numbers as NaN."""
        return cls(np.zeros((0, numbers), np.float32), np.zeros((0, levels), np.float32))


class Encoder(NamedTuple):
    scales: np.ndarray  # (numbers, 7): see `Scale`
    keys: np.ndarray  # the levels' raw cells, sorted within each ordinal and category
    key_levels: np.ndarray  # the level of each key
    key_starts: np.ndarray  # where each such column's keys begin
    layout: FeatureLayout
    tested_columns: np.ndarray  # the indicators' columns and values, one after the other
    tested_values: np.ndarray
    test_starts: np.ndarray  # where each indicator's begin
    imputer: Imputer

    @property
    def column_count(self) -> int:
        """The number of the plan's columns, which excludes the indicators."""
        return len(self.layout.sources) - (len(self.test_starts) - 1)

    def encode_rows(self, raw: np.ndarray, weights: np.ndarray | None = None) -> EncodedRows:
        """`raw` is (rows, at least the plan's columns) float64; further columns are ignored."""
        numbers = np.empty((len(raw), len(self.scales)), np.float32)
        codes = np.empty((len(raw), self.layout.category_count), np.int32)
        missing = np.zeros(numbers.shape, bool)
        raw = np.ascontiguousarray(raw).view()
        raw.flags.writeable = False  # as Arrow's buffers are, so one compiled kernel serves both
        offsets, category_count = self.layout.offsets, self.column_count - len(self.scales)
        if len(self.tested_columns):
            tests = self.tested_columns, self.tested_values, self.test_starts
            _encode_indicators(raw, *tests, offsets[category_count:], codes)
        incomplete = np.zeros(len(raw), bool)
        scratch = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS, np.uint32)
        tables = self.scales, self.keys, self.key_levels, self.key_starts, offsets[:category_count]
        _encode_columns(raw, *tables, *scratch, numbers, codes, incomplete)
        if incomplete.any():
            prototypes, level_costs = self.imputer
            _impute_missing(prototypes, level_costs, incomplete, numbers, codes, missing)
        return EncodedRows(
            numbers, codes, np.ones(len(raw)) if weights is None else weights, missing
        )

    def find_null_and_unlisted(
        self, raw: np.ndarray, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, columns) masks of null cells, and of cells that match no level."""
        null = ~np.isfinite(raw[:, : self.column_count])
        unknown = np.hstack([rows.missing, rows.codes >= self.layout.other_codes])
        return null, unknown[:, : self.column_count] & ~null


@kernel
def _encode_indicators(
    raw: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Fill the last columns of `codes`, which are the indicators'."""
    first = codes.shape[1] - (len(starts) - 1)
    for i in range(len(raw)):
        for j in range(len(starts) - 1):
            code = other_code = offsets[j] + starts[j + 1] - starts[j]
            for test in range(starts[j], starts[j + 1]):
                if not math.isfinite(raw[i, columns[test]]):
                    code = other_code + 1
                elif raw[i, columns[test]] == values[test]:
                    code = offsets[j] + test - starts[j]
                    break
            codes[i, first + j] = code


@kernel
def _encode_columns(
    raw: np.ndarray,
    scales: np.ndarray,
    keys: np.ndarray,
    key_levels: np.ndarray,
    key_starts: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
    incomplete: np.ndarray,
) -> None:
    """Fill `numbers`, `codes` and `incomplete` from `raw`, by column within blocks of rows."""
    width, categories = numbers.shape[1], len(offsets)
    first_keyed = width + categories - (len(key_starts) - 1)
    for start in range(0, len(raw), _BLOCK_ROWS):
        block = raw[start : start + _BLOCK_ROWS]
        count = len(block)
        for j in range(width + categories):
            for i in range(count):
                values[i] = block[i, j]
            if j >= first_keyed:
                first, end = key_starts[j - first_keyed], key_starts[j - first_keyed + 1]
                indices[:] = first
                span = end - first
                # A binary search for all rows at once, with no branch to mispredict.
                while span > 1:
                    half = np.uint32(span >> 1)
                    for i in range(count):
                        indices[i] += half * np.uint32(keys[indices[i] + half] <= values[i])
                    span -= half
                for i in range(count):
                    known = span == 1 and keys[indices[i]] == values[i]
                    if j < width:
                        values[i] = key_levels[indices[i]] if known else np.nan
                    elif known:
                        codes[start + i, j - width] = offsets[j - width] + key_levels[indices[i]]
                    else:
                        is_missing = not math.isfinite(values[i])
                        codes[start + i, j - width] = offsets[j - width] + end - first + is_missing
            if j < width:
                low, high, centre, spread, uses_arcsinh, shift, factor = scales[j]
                for i in range(count):
                    value = (min(max(values[i], low), high) - centre) / spread
                    values[i] = value if abs(values[i]) < np.inf else np.nan
                for i in range(count if uses_arcsinh else 0):
                    values[i] = _compute_asinh(values[i])
                out, has_nan = numbers[start : start + count], incomplete[start : start + count]
                for i in range(count):
                    out[i, j] = (values[i] - shift) * factor
                    has_nan[i] |= values[i] != values[i]


@kernel_part
def _compute_asinh(value: float) -> float:
    """Match the library's asinh to float32 precision, in a third of the time."""
    size = abs(value)
    return math.copysign(math.log(size + (size if size > 1e9 else math.sqrt(size**2 + 1))), value)


@kernel
def _impute_missing(
    prototypes: np.ndarray,
    prototype_costs: np.ndarray,
    incomplete: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Mark each NaN as `missing`, and fill it from the nearest prototype."""
    width = numbers.shape[1]
    for i in range(len(numbers)):
        for j in range(width if incomplete[i] else 0):
            missing[i, j] = math.isnan(numbers[i, j])
        if incomplete[i] and len(prototypes):
            nearest, min_cost = 0, np.inf
            for prototype in range(len(prototypes)):
                cost = 0.0
                for j in range(width):
                    difference = numbers[i, j] - prototypes[prototype, j]
                    cost += difference * difference if difference == difference else 0.0
                for c in range(codes.shape[1]):
                    cost += prototype_costs[prototype, codes[i, c]]
                if cost < min_cost:
                    nearest, min_cost = prototype, cost
            for j in range(width):
                if missing[i, j]:
                    numbers[i, j] = prototypes[nearest, j]
