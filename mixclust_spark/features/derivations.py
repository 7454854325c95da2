"""Derivation of composite columns' raw cells from the source cells that a backend reads.

It runs on the executors in numpy and numba, not in SQL, so that all backends agree bit for bit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows, Encoder
from mixclust_spark.jit import kernel

EARTH_RADIUS = 6371.0  # km
LATITUDES, LONGITUDES = (-90, 90), (-180, 360)
MIN_COVERAGE = 0.2  # of a block's numbers; below this, the row's block is missing


class DerivationStep(NamedTuple):
    """The computation of one composite's parts from a slice of the source cells."""

    cells: slice
    encoder: Encoder
    transformer: Callable[[EncodedRows], np.ndarray]  # (rows, parts) float64, NaN where missing
    parts: list[int]  # indices of the parts that the plan uses
    columns: list[int]  # their column indices in the plan


@dataclass(frozen=True, eq=False)
class Derivation:
    width: int  # the plan's column count; columns that are not read are 0
    direct: list[int]  # the plan's column index for each leading cell
    steps: list[DerivationStep]

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """Return the raw cells. Extra input cells are appended unchanged."""
        if len(self.direct) == self.width:
            return cells
        extra = cells[:, self.steps[-1].cells.stop if self.steps else len(self.direct) :]
        raw = np.zeros((len(cells), self.width + extra.shape[1]))
        raw[:, self.direct], raw[:, self.width :] = cells[:, : len(self.direct)], extra
        for step in self.steps:
            parts = step.transformer(step.encoder.encode_rows(cells[:, step.cells]))
            raw[:, step.columns] = parts[:, step.parts]
        return raw


@dataclass(frozen=True, eq=False)
class MapProjection:
    """Azimuthal equidistant projection, in kilometres north and east of a centre."""

    axes: np.ndarray  # (3, 3): north, east and up at the centre
    range_errors: tuple[str, str] | None  # for latitude and longitude; None gives missing values

    def __call__(self, rows: EncodedRows) -> np.ndarray:
        low, high = np.transpose([LATITUDES, LONGITUDES])
        outside = (rows.numbers < low) | (rows.numbers > high)
        if self.range_errors and outside.any():
            row, column = np.argwhere(outside)[0]
            value = f"{rows.numbers[row, column]:g}"
            raise MixClustError(self.range_errors[column].replace("{value}", value, 1))
        offsets = np.empty((rows.row_count, 2))
        _project_azimuthal(np.where(outside, np.float32("nan"), rows.numbers), self.axes, offsets)
        return offsets


@dataclass(frozen=True, eq=False)
class RowNormalizer:
    """Divides each number by the row's total, or subtracts the row's mean."""

    as_shares: bool

    def __call__(self, rows: EncodedRows) -> np.ndarray:
        parts = np.empty(rows.numbers.shape)
        _normalize_rows(rows.numbers, self.as_shares, parts)
        return parts


@dataclass(frozen=True, eq=False)
class LinearProjection:
    """Principal components, rescaled by the proportion of each row's numbers that are present."""

    loadings: np.ndarray  # (numbers, components) float32
    level_loadings: np.ndarray  # (levels, components) float32

    def __call__(self, rows: EncodedRows) -> np.ndarray:
        parts = np.empty((rows.row_count, self.loadings.shape[1]))
        _project_linear(rows.numbers, rows.codes, self.loadings, self.level_loadings, parts)
        return parts


@kernel
def _project_azimuthal(degrees: np.ndarray, axes: np.ndarray, offsets: np.ndarray) -> None:
    for i in range(len(degrees)):
        latitude, longitude = degrees[i, 0] * (np.pi / 180), degrees[i, 1] * (np.pi / 180)
        x, y = math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude)
        z = math.sin(latitude)
        north = axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z
        east = axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z
        up = axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z
        radius = math.sqrt(north * north + east * east) + 1e-30
        scale = EARTH_RADIUS * math.atan2(radius, up) / radius
        offsets[i, 0], offsets[i, 1] = scale * north, scale * east


@kernel
def _normalize_rows(numbers: np.ndarray, as_shares: bool, parts: np.ndarray) -> None:
    for i in range(len(numbers)):
        total, count = 0.0, 0
        for value in numbers[i]:
            if value == value:
                total, count = total + value, count + 1
        total = np.nan if as_shares and total <= 0 else total
        for j in range(numbers.shape[1]):
            parts[i, j] = numbers[i, j] / total if as_shares else numbers[i, j] - total / count


@kernel
def _project_linear(
    numbers: np.ndarray,
    codes: np.ndarray,
    loadings: np.ndarray,
    level_loadings: np.ndarray,
    parts: np.ndarray,
) -> None:
    width, sums = numbers.shape[1] + codes.shape[1], np.empty(parts.shape[1], np.float32)
    for i in range(len(numbers)):
        sums[:], present = 0, codes.shape[1]
        for j in range(numbers.shape[1]):
            value, loading = numbers[i, j], loadings[j]
            if value == value:
                present += 1
                for c in range(len(sums)):
                    sums[c] += value * loading[c]
        for code in codes[i]:
            for c in range(len(sums)):
                sums[c] += level_loadings[code, c]
        for c in range(len(sums)):
            parts[i, c] = sums[c] * width / present if present >= MIN_COVERAGE * width else np.nan
