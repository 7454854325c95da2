"""Scoring rows that break a dependence between columns. It runs on the executors.

A dependence groups the rows by the level or quantile bin of its predictor, and holds the
distribution of its target in each group. It refers to columns by name and to levels by raw cell,
so it stays valid when an update adds levels.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.scaling import Scale

# A deviation is in standard deviations for a number, and in nats for a category.
MIN_DEVIATION, MIN_FENCE = 2.0, 4.0
MIN_ROWS_PER_GROUP = 10
_MAX_EXTRAPOLATION = 4.0  # standard deviations of the predictor within its bin
_PRIOR_ROWS = 5  # the weight of the median group's variance in each group's
_INFLATION_ROWS = 8  # a variance from n rows grows by 1 + this / n, for its estimation error


class ColumnReader(NamedTuple):
    """Reads one planned column from `EncodedRows`."""

    column_index: int  # in `numbers` or `codes`
    scale: Scale | None = None  # of a number, with the weight in its factor
    keys: np.ndarray | None = None  # of a category: the raw cell of each level
    first_code: int = 0

    def read_numbers(self, rows: EncodedRows) -> np.ndarray:
        """The encoded values, with NaN for missing."""
        values = rows.numbers[:, self.column_index].astype(np.float64)
        values[rows.missing[:, self.column_index]] = np.nan
        return values

    def read_amounts(self, rows: EncodedRows, uses_logs: bool) -> np.ndarray:
        """The values in original units, or their logarithms, with NaN where there is none."""
        assert self.scale is not None
        amounts = self.scale.restore_mean(self.read_numbers(rows))
        if not uses_logs:
            return amounts
        # Encoding in float32 turns 0 into a tiny number of either sign.
        return np.log(np.where(amounts > 1e-5 * abs(self.scale.center), amounts, np.nan))

    def read_levels(self, rows: EncodedRows, keys: np.ndarray) -> np.ndarray:
        """The index in the sorted `keys` of each row's level, or -1."""
        assert self.keys is not None
        indices = np.searchsorted(keys, self.keys)
        indices[np.append(keys, np.nan)[indices] != self.keys] = -1
        return np.append(indices, [-1, -1])[rows.codes[:, self.column_index] - self.first_code]


type ColumnReaders = Mapping[str, ColumnReader]


class Observations(NamedTuple):
    """The rows as one dependence sees them."""

    groups: np.ndarray  # -1 where a cell is missing or has an unknown level
    x: np.ndarray  # the regressor within a group, or 0
    y: np.ndarray  # the target's value or level index, or the residual of a formula


class Moments(NamedTuple):
    """(groups,) arrays, all 0 for a group of under `MIN_ROWS_PER_GROUP` rows."""

    counts: np.ndarray
    x_means: np.ndarray
    y_means: np.ndarray
    x_variances: np.ndarray
    covariances: np.ndarray
    y_variances: np.ndarray


@dataclass(frozen=True, eq=False)
class Dependence:
    target: str
    predictors: tuple[str, ...]  # one column, or the terms of a formula
    group_keys: np.ndarray  # ascending: the predictor's levels, or the edges between its bins
    # For a numeric target, (groups, 6) `Moments`. For a category, (groups, levels + 1) row counts
    # in multiples of `MIN_GROUP_ROWS`, of which the last pools the rare levels.
    statistics: np.ndarray
    target_keys: np.ndarray | None = None  # ascending: the levels of a categorical target
    coefficients: np.ndarray | None = None  # of a formula's `predictors`
    uses_logs: bool = False  # the formula is a product
    min_scale: float = 0.0  # the lowest standard deviation of a group
    fences: tuple[float, float] = (MIN_FENCE, MIN_FENCE)  # above and below the expected value

    def read_observations(self, readers: ColumnReaders, rows: EncodedRows) -> Observations:
        target, predictor = readers[self.target], readers[self.predictors[0]]
        x = np.zeros(rows.row_count)
        if self.coefficients is not None:
            expected = self.compute_formula(readers, rows)
            groups = np.searchsorted(self.group_keys, expected)
            y = target.read_amounts(rows, self.uses_logs) - expected
            return Observations(np.where(np.isnan(y), -1, groups), x, np.nan_to_num(y))
        if predictor.keys is None:
            x = predictor.read_numbers(rows)
            groups = np.searchsorted(self.group_keys, x)
        else:
            groups = predictor.read_levels(rows, self.group_keys)
        if self.target_keys is None:
            y = target.read_numbers(rows)
            is_unknown = np.isnan(x + y)
        else:
            y = target.read_levels(rows, self.target_keys)
            is_unknown = np.isnan(x) | (y < 0)
        groups[is_unknown], x[is_unknown], y[is_unknown] = -1, 0, 0
        return Observations(groups, x, y)

    def compute_formula(self, readers: ColumnReaders, rows: EncodedRows) -> np.ndarray:
        """The target that the formula gives for each row, up to a constant."""
        assert self.coefficients is not None
        expected = np.zeros(rows.row_count)
        for name, coefficient in zip(self.predictors, self.coefficients, strict=True):
            expected += coefficient * readers[name].read_amounts(rows, self.uses_logs)
        return expected

    def compute_deviations(self, observations: Observations) -> np.ndarray:
        """Each row's signed deviation from its group, or 0 if it cannot be judged."""
        groups, x, y = observations
        if self.target_keys is not None:
            return self.level_deviations[groups, y]
        x_means, y_means, slopes, max_offsets, inverse_scales = self._regressions
        offsets = x - x_means[groups]
        residuals = y - y_means[groups] - slopes[groups] * offsets
        return residuals * inverse_scales[groups] * (np.abs(offsets) <= max_offsets[groups])

    @cached_property
    def _regressions(self) -> np.ndarray:
        """(5, groups + 1) each group's regression line and its validity. Group -1 has zeros."""
        moments = Moments(*self.statistics.T)
        counts, is_known = moments.counts, moments.counts > 0
        slopes = moments.covariances / (moments.x_variances + 1e-12)
        variances = np.maximum(moments.y_variances - slopes * moments.covariances, 0)
        prior = np.median(variances[is_known]) if is_known.any() else 0
        variances = (counts * variances + _PRIOR_ROWS * prior) / (counts + _PRIOR_ROWS)
        scales = np.sqrt(variances * (1 + _INFLATION_ROWS / np.maximum(counts, 1)))
        inverse_scales = is_known / np.maximum(scales, self.min_scale)
        max_offsets = _MAX_EXTRAPOLATION * np.sqrt(moments.x_variances) + 1e-6
        table = [moments.x_means, moments.y_means, slopes, max_offsets, inverse_scales]
        return np.pad(table, ((0, 0), (0, 1)))

    @cached_property
    def level_deviations(self) -> np.ndarray:
        """(groups + 1, levels) the log of how many times rarer a level is in a group than overall.

        The levels that a group does not list share its rare rows in proportion to their frequency.
        """
        listed, rare_counts = self.statistics[:, :-1], self.statistics[:, -1]
        counts, total = np.maximum(self.statistics.sum(axis=1), 1), max(self.statistics.sum(), 1)
        overall = listed.sum(axis=0) / total
        rare_shares = np.maximum(rare_counts / counts, max(rare_counts.sum(), 1) / total)
        ratios = np.where(
            listed > 0,
            overall * counts[:, None] / np.maximum(listed, 1),
            ((listed == 0) @ overall / rare_shares)[:, None],
        )
        is_known = (counts >= MIN_ROWS_PER_GROUP)[:, None] & (overall > 0)
        return np.pad(np.log(np.maximum(ratios, 1)) * is_known, ((0, 1), (0, 0)))


class Violations(NamedTuple):
    """The dependence that each row breaks most."""

    excesses: np.ndarray  # 0 up to `MIN_DEVIATION`, 1 at the fence, and logarithmic
    indices: np.ndarray  # twice the dependence's index, plus 1 if the target is too low


class DependenceScorer(NamedTuple):
    dependences: tuple[Dependence, ...]
    readers: ColumnReaders

    def find_violations(self, rows: EncodedRows) -> Violations:
        excesses, indices = np.zeros(rows.row_count), np.zeros(rows.row_count, np.int64)
        for index, dependence in enumerate(self.dependences):
            observations = dependence.read_observations(self.readers, rows)
            deviations = dependence.compute_deviations(observations) / MIN_DEVIATION
            deviating = np.flatnonzero(np.abs(deviations) > 1)
            sides = (deviations[deviating] < 0).astype(np.int64)
            log_fences = np.log(np.divide(dependence.fences, MIN_DEVIATION))
            candidates = np.log(np.abs(deviations[deviating])) / log_fences[sides]
            is_greater = candidates > excesses[deviating]
            excesses[deviating[is_greater]] = candidates[is_greater]
            indices[deviating[is_greater]] = 2 * index + sides[is_greater]
        return Violations(excesses, indices)
