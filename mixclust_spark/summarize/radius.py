"""Searching for the radius at which a summarizer fills a budget."""

from collections.abc import Callable

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize import one_pass, ppa
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries

# (rows, metric, max_cost, max_groups) -> each row's group, or -1 once max_groups is exceeded.
Summarizer = Callable[[EncodedRows, Metric, float, int], np.ndarray]
SUMMARIZERS: dict[str, Summarizer] = {
    "one_pass": one_pass.summarize_rows,
    "ppa": ppa.summarize_rows,
}

_PROBE_ROWS = 500
_MAX_REFINEMENTS = 4


def search_radius(
    summarizer: Summarizer, rows: EncodedRows, metric: Metric, budget: int, min_cost: float = 0.0
) -> tuple[np.ndarray, float]:
    """Groups that use most of `budget`, and their radius as a cost of at least `min_cost`."""
    if rows.row_count <= budget:
        return summarizer(rows, metric, min_cost, rows.row_count), min_cost
    max_cost = max(min_cost, _estimate_initial_cost(rows, metric, budget))
    lower_bound, best_groups, best_cost, refinements = min_cost, None, 0.0, 0
    while True:
        groups = summarizer(rows, metric, max_cost, budget)
        if groups.min() < 0:
            lower_bound = max_cost
        else:
            best_groups, best_cost = groups, max_cost
        if best_groups is None:
            max_cost *= 2
            continue
        refinements += 1
        if (
            best_groups.max() >= budget * 0.6
            or refinements > _MAX_REFINEMENTS
            or best_cost <= min_cost
        ):
            return best_groups, best_cost
        max_cost = float(np.sqrt(lower_bound * best_cost)) if lower_bound else best_cost / 2


def _estimate_initial_cost(rows: EncodedRows, metric: Metric, budget: int) -> float:
    """The cost that would cover most rows if the first `budget` rows were the summaries."""
    leaders = Summaries.from_rows(
        rows.take_rows(slice(budget)), np.arange(budget), metric.level_count
    )
    costs = (
        Centroids(leaders, metric)
        .find_nearest(rows.take_rows(slice(budget, budget + _PROBE_ROWS)))
        .costs[0]
    )
    return max(float(np.quantile(costs, 0.9)), float(costs.max()) * 1e-3, 1e-12)
