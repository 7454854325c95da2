"""The figure that is shown for a number in each cluster, and its comparison with all rows.

Every word and colour derives from `NumberFigures.effects`, which is computed from the figures
that are printed, so the two cannot disagree.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.report.disclosure import find_rare_values, find_sparse_means
from mixclust_spark.report.formatting import (
    format_heading,
    format_percent,
    format_value,
    get_direction,
)
from mixclust_spark.report.moments import ClusterMoments, compute_cohens_h
from mixclust_spark.report.sketch import Distribution

# Groeneveld and Meeden's (mean - median) / mean absolute deviation; 0.44 for an exponential.
_MIN_SKEWNESS = 0.3
_MIN_DISTINCT_VALUES = 10  # with fewer, a median is too coarse to compare clusters
_MAJORITY = 0.5
_MIN_MASS_FREQUENCY = 0.2  # of a point mass at either end of the range
_MAX_EFFECT = 4.0
_INTEGER_SPREAD = 20.0  # `format_value` shows no decimals from this spread


class Comparison(NamedTuple):
    """One cluster's figure beside that of all rows."""

    column: str
    level: str | None  # if the figures are frequencies
    note: str  # such as "median"
    text: str
    overall: str
    effect: float  # in standard deviations; its sign is that of `text` minus `overall`

    @classmethod
    def from_frequencies(
        cls, column: Column, level: str, frequency: float, overall: float
    ) -> "Comparison":
        text, overall_text = format_percent(frequency), format_percent(overall)
        effect = float(compute_cohens_h(frequency, overall)) if text != overall_text else 0.0
        return cls(column.display_name, level, "", text, overall_text, effect)


class ValueFrequencies(NamedTuple):
    """How often a number has one value."""

    value: Any  # as displayed
    frequencies: np.ndarray  # (clusters,)
    overall: float

    def compare_cluster(self, column: Column, cluster: int) -> Comparison:
        comparison = Comparison.from_frequencies(
            column, format_value(self.value), self.frequencies[cluster], self.overall
        )
        return comparison._replace(column=format_heading(column))


@dataclass(frozen=True, eq=False)
class NumberFigures:
    """A number's means or medians, without the rows that `levels` counts."""

    column: NumericColumn
    values: list[Any]  # by cluster, as displayed
    overall: Any
    spread: float  # which sets the precision
    effects: np.ndarray  # (clusters,) in the direction of the displayed values
    is_median: bool = False
    levels: tuple[ValueFrequencies, ...] = ()  # point masses, or all values if `is_discrete`
    is_discrete: bool = False  # an ordinal or a flag, which is described like a category
    distribution: Distribution | None = None

    def compare_cluster(self, cluster: int) -> Comparison:
        text, overall = (format_value(v, self.spread) for v in (self.values[cluster], self.overall))
        note = "median" * self.is_median
        if self.levels:
            note = f"{note or 'mean'} of the rest"
        effect = float(self.effects[cluster]) if text != overall else 0.0
        return Comparison(format_heading(self.column), None, note, text, overall, effect)


@np.errstate(all="ignore")
def compute_number_figures(statistics: ClusterMoments, index: int) -> NumberFigures:
    column, distribution = statistics.plan.numbers[index], statistics.distributions.get(index)
    levels: list[ValueFrequencies] = []
    if pair := statistics.plan.binary_values.get(index):
        levels = _count_flag_values(statistics, index, pair)
    elif distribution is not None and isinstance(column, Ordinal):
        ranks = np.arange(len(column.levels), dtype=float)
        levels = _count_values(statistics, column, distribution, ranks)
    elif distribution is not None and len(distribution.lows):
        return _summarize_distribution(statistics, index, distribution)
    values = [means[index] for means in statistics.display_means]
    overall, spread = statistics.overall.display_means[0][index], float(statistics.spreads[index])
    differences = statistics.means[:, index] - statistics.overall.means[0, index]
    effects = differences * column.display_unit * get_direction(column) / spread
    if levels:
        effects = statistics.number_effects[:, index]
    elif isinstance(column, DerivedColumn):  # its display is not linear in the mean
        effects = statistics.number_effects[:, index]
        effects = effects * ((np.array(values, float) - np.array(overall, float)) * effects > 0)
    effects = _limit_effects(effects, statistics.suppressed_means[:, index])
    return NumberFigures(
        column, values, overall, spread, effects, levels=tuple(levels), is_discrete=bool(levels)
    )


def _summarize_distribution(
    statistics: ClusterMoments, index: int, distribution: Distribution
) -> NumberFigures:
    column, cluster_count = statistics.plan.numbers[index], len(statistics.ids)
    masses = _find_separate_values(statistics, column, distribution)
    rest = distribution.select_bins(
        (distribution.lows < distribution.highs) | ~np.isin(distribution.lows, masses)
    )
    pooled = rest.pool_clusters()
    is_median = _is_skewed(rest, column, cluster_count, statistics.exact)
    (overall,) = pooled.compute_means(1)
    deviations = rest.sums / rest.weights - overall
    unit = np.abs(deviations).max() or 1.0  # squares of the values could overflow
    spread = float(unit * np.sqrt(rest.weights @ (deviations / unit) ** 2 / rest.weights.sum()))
    if is_median:
        figures = rest.compute_quantiles(0.5, cluster_count)
        low, overall, high = (pooled.compute_quantiles(p, 1)[0] for p in (0.25, 0.5, 0.75))
        spread = min(gap for gap in (2 * (overall - low), 2 * (high - overall), spread) if gap > 0)
        # Normal scores, since a long tail inflates the standard deviation.
        scores = special.ndtri(rest.compute_mid_ranks(np.append(figures, overall)).clip(0, 1))
        effects = scores[:-1] - scores[-1]
        figures, overall = figures + column.origin, overall + column.origin
    else:
        figures, overall = (
            rest.compute_means(cluster_count) + column.origin,
            overall + column.origin,
        )
        if len(masses) == 0:  # the same figures as in the profile
            figures, overall = statistics.means[:, index], statistics.overall.means[0, index]
        effects = (figures - overall) / spread
    row_counts = rest.sum_by_cluster(rest.row_counts, cluster_count)
    figures = np.where(find_sparse_means(row_counts, statistics.row_counts), np.nan, figures)
    if find_rare_values(row_counts.sum(), statistics.row_counts.sum()):
        overall = np.nan
    spread *= column.display_unit
    if is_median and column.is_measurement and not np.nansum(np.append(figures, overall) % 1):
        spread = max(spread, _INTEGER_SPREAD)
    return NumberFigures(
        column,
        [column.to_display_value(figure) for figure in figures.tolist()],
        column.to_display_value(float(overall)),
        spread,
        _limit_effects(effects * get_direction(column), np.isnan(figures + overall)),
        is_median,
        tuple(_count_values(statistics, column, distribution, masses)),
        distribution=rest,
    )


def _limit_effects(effects: np.ndarray, is_suppressed: np.ndarray) -> np.ndarray:
    limited = np.nan_to_num(effects).clip(-_MAX_EFFECT, _MAX_EFFECT).round(9)
    return np.where(is_suppressed, 0.0, limited)


def _find_separate_values(
    statistics: ClusterMoments, column: NumericColumn, bins: Distribution
) -> np.ndarray:
    """Return the values that would distort a mean or median: codes, and frequent point masses."""
    single = bins.select_bins(bins.lows == bins.highs)
    values, inverse = np.unique(single.lows, return_inverse=True)
    frequencies = np.bincount(inverse, single.weights) / bins.weights.sum()
    is_planned = np.isin(values, list_point_masses(column))
    is_mass = is_planned | (frequencies > _MAJORITY) & (
        len(np.unique(bins.lows)) >= _MIN_DISTINCT_VALUES
    )
    rest = bins.select_bins((bins.lows < bins.highs) | ~np.isin(bins.lows, values[is_mass]))
    if len(rest.lows) == 0:
        return values[:0]
    low, high = rest.lows.min(), rest.highs.max()
    is_code = (np.maximum(values - high, low - values) > (high - low) / 2) | (values < 0) & (
        low >= 0
    )
    is_rare = find_rare_values(np.bincount(inverse, single.row_counts), statistics.row_counts.sum())
    min_frequencies = np.where((low < values) & (values < high), _MAJORITY, _MIN_MASS_FREQUENCY)
    return values[is_mass & ~is_rare & (is_code | (frequencies >= min_frequencies))]


def list_point_masses(column: NumericColumn) -> tuple[float, ...]:
    """Include the codes that a model of format 1 or 2 reads as missing."""
    return tuple(dict.fromkeys((*column.point_masses, *getattr(column, "unknown_codes", ()))))


def _is_skewed(bins: Distribution, column: NumericColumn, cluster_count: int, exact: bool) -> bool:
    """Whether the column has a long tail. Distant groups alone do not count as one."""
    if len(np.unique(bins.lows)) < _MIN_DISTINCT_VALUES:
        return False
    groupings = [bins] * exact + [bins.pool_clusters()] * bool(column.scale.uses_arcsinh)
    for grouping in groupings:
        medians = grouping.compute_quantiles(0.5, cluster_count)[grouping.clusters]
        deviations = grouping.sums - medians * grouping.weights
        # The second term is twice the standard error of the skewness of a normal sample.
        threshold = max(_MIN_SKEWNESS, 1.5 / np.sqrt(bins.row_counts.sum()))
        if abs(deviations.sum()) > threshold * np.abs(deviations).sum():
            return True
    return False


def _count_values(
    statistics: ClusterMoments, column: NumericColumn, bins: Distribution, values: np.ndarray
) -> list[ValueFrequencies]:
    """Return the frequencies of those `values` that enough rows have."""
    counted = []
    for value in values.tolist():
        equal = bins.select_bins((bins.lows == value) & (bins.highs == value))
        weights = equal.sum_by_cluster(equal.weights, len(statistics.ids))
        if weights.any() and not find_rare_values(
            equal.row_counts.sum(), statistics.row_counts.sum()
        ):
            counted.append(
                ValueFrequencies(
                    _to_level(column, value),
                    (weights / statistics.weights).round(9),
                    round(float(weights.sum() / statistics.weights.sum()), 9),
                )
            )
    return counted


def _count_flag_values(
    statistics: ClusterMoments, index: int, pair: tuple[float, ...]
) -> list[ValueFrequencies]:
    column = statistics.plan.numbers[index]
    means = np.where(statistics.suppressed_means[:, index], np.nan, statistics.means[:, index])
    means = np.append(means, statistics.overall.means[0, index]) - column.origin
    counted = []
    for value, other in (pair, pair[::-1]):
        rates = ((means - other) / (value - other)).round(6).clip(0, 1)
        counted.append(ValueFrequencies(_to_level(column, value), rates[:-1], float(rates[-1])))
    return counted


def _to_level(column: NumericColumn, cell: float) -> Any:
    if column.is_measurement and float(cell).is_integer():
        return int(cell) + column.origin
    return column.to_display_value(cell + column.origin)
