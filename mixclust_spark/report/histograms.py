"""A number's histogram in each cluster and in all rows, on one axis."""

import math
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.report.figures import NumberFigures
from mixclust_spark.report.formatting import format_value, get_direction
from mixclust_spark.report.sketch import Distribution

_BIN_COUNT = 24
_TAIL_PROBABILITY = 0.03  # of each cluster; the first and last bins include the tails
_MIN_TAIL_RATIO = 3  # of the upper to the lower half of the range, for a logarithmic axis


class Histograms(NamedTuple):
    """A bin of fewer than `MIN_GROUP_ROWS` rows is shown as empty."""

    proportions: np.ndarray  # (clusters, bins)
    overall: np.ndarray  # (bins,)
    labels: list[str]  # the start, middle and end of the axis
    is_logarithmic: bool

    @classmethod
    def from_figures(cls, figures: NumberFigures) -> "Histograms | None":
        """Return None if the number has no distribution, or too few different values."""
        bins, cluster_count, column = figures.distribution, len(figures.values), figures.column
        if bins is None or (limits := _find_limits(bins, cluster_count)) is None:
            return None
        edges, ticks, is_logarithmic = _choose_edges(bins, *limits, figures.is_median)
        bin_count, direction = len(edges) + 1, get_direction(column)
        cells = bins.clusters * bin_count + np.searchsorted(edges, bins.lows, "right")
        weights, row_counts = (
            np.bincount(cells, amounts, cluster_count * bin_count).reshape(cluster_count, -1)
            for amounts in (bins.weights, bins.row_counts)
        )
        weights, row_counts = (np.vstack([a, a.sum(axis=0)]) for a in (weights, row_counts))
        totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        proportions = ((row_counts >= MIN_GROUP_ROWS) * weights / totals)[:, ::direction]
        labels = [
            f"{tick + column.origin:z,.15g}"
            if column.is_measurement
            else format_value(column.to_display_value(tick + column.origin), figures.spread)
            for tick in ticks[::direction]
        ]
        return cls(proportions[:-1], proportions[-1], labels, is_logarithmic)

    def draw_paths(self, cluster: int) -> tuple[str, str] | None:
        """Return SVG paths, 100 units high with one unit per bin: all rows, and the cluster."""
        proportions = self.proportions[cluster]
        if proportions.sum() < 0.5:  # mostly suppressed
            return None
        scale = 96 / max(proportions.max(), self.overall.max())
        area = "".join(f"V{100 - p * scale:.1f}h1" for p in self.overall)
        bars = "".join(
            f"M{index + 0.2:.1f} 100v{-p * scale:.1f}h.6V100z"
            for index, p in enumerate(proportions)
            if p
        )
        return f"M0 100{area}V100z", bars


def _find_limits(bins: Distribution, cluster_count: int) -> tuple[float, float] | None:
    """Return a range that covers each cluster's bulk, and reveals no cluster's extreme rows."""
    row_counts = bins.sum_by_cluster(bins.row_counts, cluster_count)
    is_large = row_counts >= 2 * MIN_GROUP_ROWS
    if not is_large.any():
        return None
    tails = (MIN_GROUP_ROWS / row_counts.clip(2 * MIN_GROUP_ROWS)).clip(_TAIL_PROBABILITY)
    unweighted = bins._replace(weights=bins.row_counts)
    low = unweighted.compute_quantiles(tails, cluster_count)[is_large].min()
    high = unweighted.compute_quantiles(1 - tails, cluster_count)[is_large].max()
    return (float(low), float(high)) if 1e-290 < high / 2 - low / 2 < 1e290 else None


def _choose_edges(
    bins: Distribution, low: float, high: float, is_skewed: bool
) -> tuple[np.ndarray, list[float], bool]:
    """Return the inner edges, three round ticks, and whether the axis is logarithmic."""
    is_integer = not (bins.lows % 1).any()
    (median,) = bins.pool_clusters().compute_quantiles(0.5, 1)
    min_step = 1.0 if is_integer else 0.0
    low = _round_value(low, (median - low) or (high - low), min_step, -1)
    high = _round_value(high, high - low, min_step, 1)
    fractions = np.arange(1, _BIN_COUNT) / _BIN_COUNT
    has_few_values = is_integer and high - low <= 2 * _BIN_COUNT
    if is_skewed and not has_few_values and 0 < _MIN_TAIL_RATIO * (median - low) < high - median:
        centre = max(low, min(0.0, median))
        unit = (median - centre or median - low) / 2
        start, end = np.arcsinh((np.array([low, high]) - centre) / unit)
        edges = centre + unit * np.sinh(start + (end - start) * fractions)
        edges = np.unique(np.ceil(edges)) if is_integer else edges
        middle = edges[len(edges) // 2]
        return edges, [low, _round_value(middle, middle - low, min_step), high], True
    if is_integer:  # each bin holds equally many integers
        width = 1 if has_few_values else math.ceil((high - low) / _BIN_COUNT)
        edges = np.arange(low + width, high + has_few_values, width)
    else:
        edges = low + (high - low) * fractions
    return edges, [low, _round_value(low / 2 + high / 2, high - low, min_step / 10), high], False


def _round_value(value: float, extent: float, min_step: float, direction: int = 0) -> float:
    """Round to two digits of `extent`: down, to the nearest or up for `direction` -1, 0 or 1."""
    step = max(10.0 ** (math.floor(math.log10(abs(extent))) - 1), min_step)
    return float((np.floor, np.round, np.ceil)[direction + 1](round(value / step, 6)) * step)
