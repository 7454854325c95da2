"""The isolation of each summary, which is a term of the outlier score."""

import numpy as np

from mixclust_spark.features.metric import CENTRED, Metric
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.summarize.summaries import Summaries

_NEIGHBOURHOOD_SHARE = 0.005  # a group with a smaller share of the rows is isolated
_MIN_NEIGHBOURHOOD_ROWS = 5
_REFERENCE_QUANTILE = 0.99


def compute_isolation(summaries: Summaries, metric: Metric) -> tuple[np.ndarray, float]:
    """Each summary's mean cost to its neighbourhood, and the 99th percentile of the rows' costs."""
    costs = metric.compute_pairwise_costs(summaries.centroids, summaries.centroids)
    weights = summaries.weights
    neighbours, mixing_weights = _select_neighbours(costs, summaries)
    isolations = (mixing_weights * np.take_along_axis(costs, neighbours, axis=1)).sum(axis=1)
    # A fitted row is closer to its summary than a new row would be, so leave it out.
    row_counts = weights / weights.min() if summaries.row_counts is None else summaries.row_counts
    scatters = compute_scatter(summaries, metric)
    other_costs = costs + np.diag(np.full(len(costs), np.inf if len(costs) > 1 else 0))
    singleton_costs = other_costs.min(axis=1) + isolations[other_costs.argmin(axis=1)] + scatters
    held_out_costs = np.where(
        row_counts < 2,
        singleton_costs,
        isolations + scatters * (row_counts + 1) / np.maximum(row_counts - 1, 1),
    )
    reference_cost = float(compute_quantiles(held_out_costs, weights, _REFERENCE_QUANTILE))
    return isolations, max(
        reference_cost, 1e-3 * float(weights @ costs @ weights) / weights.sum() ** 2
    ) or 1


def find_neighbourhoods(summaries: Summaries, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Two (summaries, neighbours) arrays: the nearest summaries, and their mixing weights."""
    costs = metric.compute_pairwise_costs(summaries.centroids, summaries.centroids)
    return _select_neighbours(costs, summaries)


def _select_neighbours(costs: np.ndarray, summaries: Summaries) -> tuple[np.ndarray, np.ndarray]:
    weights = summaries.weights
    row_weight = (weights / summaries.min_row_counts).min()
    size = max(
        _NEIGHBOURHOOD_SHARE * weights.sum(),
        min(_MIN_NEIGHBOURHOOD_ROWS * row_weight, weights.sum() / 4),
    )
    # The `max_index + 1` lightest summaries reach `size`, so only that many are sorted.
    max_index = min(int(np.searchsorted(np.sort(weights).cumsum(), size)) + 1, len(weights) - 1)
    nearest = np.sort(np.argpartition(costs, max_index, axis=1)[:, : max_index + 1], axis=1)
    ranks = np.take_along_axis(costs, nearest, axis=1).argsort(axis=1, kind="stable")
    order = np.take_along_axis(nearest, ranks, axis=1)
    return order, np.diff(np.minimum(weights[order].cumsum(axis=1), size), axis=1, prepend=0) / size


def compute_neighbour_costs(summaries: Summaries, metric: Metric) -> np.ndarray:
    """The mean cost of each summary's rows against the nearest other summary."""
    costs = metric.compute_pairwise_costs(summaries.centroids, summaries.centroids)
    np.fill_diagonal(costs, np.inf)
    return costs.min(axis=1) + compute_scatter(summaries, metric)


def compute_scatter(summaries: Summaries, metric: Metric) -> np.ndarray:
    """The approximate mean cost of each summary's rows against that summary."""
    numbers = summaries.variances.sum(axis=1)
    total = numbers if metric.is_rooted else np.sqrt(numbers)
    for span, gaps in metric.blocks:
        frequencies = summaries.level_frequencies[:, span]
        expected_gaps = ((frequencies @ gaps) * frequencies).sum(axis=1)
        total = total + expected_gaps * (0.5 if metric.category_form == CENTRED else 1)
    return total
