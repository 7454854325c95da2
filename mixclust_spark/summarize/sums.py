"""Sums over the rows that each initial summary absorbs.

They are integers, so they do not depend on the order of the rows. Row weights are counted in
*units*. Moments are centred on the summary, scaled to its radius and split into two limbs, which do
not overflow at 10 billion rows.
"""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.jit import kernel
from mixclust_spark.simd import CACHE_LINE, prefetch_array
from mixclust_spark.summarize.nearest import Centroids, NearestSummaries
from mixclust_spark.summarize.summaries import Summaries

_FULL_SCALE = 2.0**56  # of one row's term
_LIMB_BITS = 28


class WeightUnits(NamedTuple):
    """The quantization of row weights to integers."""

    size: float = 1.0  # the weight of one unit
    max_units: int = 1  # the units of the heaviest row

    @classmethod
    def from_max_weight(cls, max_weight: float) -> "WeightUnits":
        """The unit is a power of two, so that integer weights up to 2**24 are exact."""
        return cls(2.0 ** (int(np.frexp(max_weight)[1]) - 24), 2**24)


class SummarySums:
    """`sums` has a row for each summary: units, row count, moments, units by level."""

    def __init__(self, centres: Centroids, max_cost: float, units: WeightUnits) -> None:
        self.centres, self.max_cost, self.units = centres, max_cost, units
        self.max_gap = max(centres.metric.compute_max_difference(max_cost), 1e-30) * 1.01
        self.level_offset = 2 + 4 * centres.means.shape[1]
        self.sums = np.zeros(
            (len(centres), self.level_offset + centres.metric.level_count), np.int64
        )

    def absorb_rows(self, rows: EncodedRows) -> np.ndarray:
        """Add the rows within `max_cost`, weighted in units, and return a mask of the others."""
        nearest = self.centres.find_nearest(rows)
        means, scale = self.centres.means, _FULL_SCALE / self.units.max_units
        prefetch_array(self.sums, rows.codes.size * CACHE_LINE)
        _accumulate_rows(
            rows.numbers,
            rows.codes,
            rows.weights,
            nearest,
            means,
            self.max_cost,
            1 / self.max_gap,
            scale,
            self.sums,
        )
        return nearest.costs[0].astype(np.float64) > self.max_cost

    def to_summaries(self) -> Summaries:
        """The summaries that absorbed at least one row."""
        units = self.sums[:, :1].astype(np.float64)
        limbs = self.sums[:, 2 : self.level_offset].reshape(len(units), -1, 2, 2)
        totals = limbs[..., 0] * 2.0**_LIMB_BITS + limbs[..., 1]
        moments = totals * (self.units.max_units / _FULL_SCALE) / np.maximum(units, 1)[..., None]
        return Summaries(
            units[:, 0] * self.units.size,
            self.centres.means + moments[..., 0] * self.max_gap,
            np.maximum(moments[..., 1] - moments[..., 0] ** 2, 0) * self.max_gap**2,
            self.sums[:, self.level_offset :] / np.maximum(units, 1),
            self.sums[:, 1].astype(np.float64),
        ).take_summaries(units[:, 0] > 0)


@kernel
def _accumulate_rows(
    numbers: np.ndarray,
    codes: np.ndarray,
    units: np.ndarray,
    nearest: NearestSummaries,
    means: np.ndarray,
    max_cost: float,
    gap_scale: float,
    unit_scale: float,
    sums: np.ndarray,
) -> None:
    """Add each row within `max_cost` to the entry of `sums` for its nearest summary."""
    number_count, low_limb_mask = numbers.shape[1], (1 << _LIMB_BITS) - 1
    for i in range(len(units)):
        if nearest.costs[0, i] > max_cost:
            continue
        summary, count = nearest.indices[0, i], np.int64(units[i])
        entry = sums[summary]
        entry[0] += count
        entry[1] += count > 0
        for j in range(number_count):
            gap = (np.float64(numbers[i, j]) - means[summary, j]) * gap_scale
            first, second = (
                np.int64(gap * unit_scale) * count,
                np.int64(gap * gap * unit_scale) * count,
            )
            entry[2 + 4 * j] += first >> _LIMB_BITS
            entry[3 + 4 * j] += first & low_limb_mask
            entry[4 + 4 * j] += second >> _LIMB_BITS
            entry[5 + 4 * j] += second & low_limb_mask
        for c in range(codes.shape[1]):
            entry[2 + 4 * number_count + codes[i, c]] += count
