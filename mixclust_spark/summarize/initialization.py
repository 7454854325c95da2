"""The initial summaries, which are computed from the sample and shared by every partition."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize.nearest import Centroids, NearestSummaries
from mixclust_spark.summarize.radius import Summarizer, search_radius
from mixclust_spark.summarize.summaries import Summaries, renumber_groups

_COVERING_SHARE = 0.35  # of the budget; the remainder splits the largest summaries
_SEARCH_ROWS_PER_SUMMARY = 12
_COVERED_SHARE = 0.998


class InitialSummaries(NamedTuple):
    summaries: Summaries
    max_cost: float  # the highest cost at which a summary absorbs a row


def initialize_summaries(
    summarizer: Summarizer, sample: EncodedRows, metric: Metric, budget: int, radius: float | None
) -> InitialSummaries:
    """At most `budget` summaries of `sample`. With `radius`, the summarizer's unrefined ones."""
    if radius is not None:
        groups = summarizer(sample, metric, metric.to_cost(radius), budget)
        if groups.min() < 0:
            raise MixClustError(
                f"A radius of {radius:g} needs more than {budget:,} summaries. Raise "
                "methodParams['radius'] or maxSummaries, or omit the radius."
            )
        return InitialSummaries(
            Summaries.from_rows(sample, groups, metric.level_count), metric.to_cost(radius)
        )
    if sample.row_count <= budget:
        return InitialSummaries(
            Summaries.from_rows(sample, np.arange(sample.row_count), metric.level_count), 0.0
        )

    # A single radius covers sparse regions well, but leaves dense ones to a few large summaries.
    head = sample.take_rows(slice(budget * _SEARCH_ROWS_PER_SUMMARY))
    groups, max_cost = search_radius(
        summarizer, head, metric, max(int(budget * _COVERING_SHARE), 1)
    )
    summaries = _split_large_groups(head, groups, metric, budget)
    for rows in (head, sample):  # one iteration of k-means on each
        nearest = Centroids(summaries, metric).find_nearest(rows, 2)
        groups = renumber_groups(nearest.indices[0])
        summaries = Summaries.from_rows(rows, groups, metric.level_count)
    return InitialSummaries(summaries, max(max_cost, _estimate_covering_cost(nearest)))


def assign_to_summaries(
    summaries: Summaries, sample: EncodedRows, metric: Metric
) -> tuple[Summaries, np.ndarray]:
    """The summaries of a `sample` that is the complete table, and each row's summary index."""
    if len(summaries) == sample.row_count:  # identical rows must not leave a summary empty
        groups = np.arange(sample.row_count)
    else:
        groups = renumber_groups(Centroids(summaries, metric).find_nearest_indices(sample))
    return Summaries.from_rows(sample, groups, metric.level_count), groups


def _split_large_groups(
    rows: EncodedRows, groups: np.ndarray, metric: Metric, budget: int
) -> Summaries:
    """Replace each large group by a proportional number of its rows, up to `budget` in total."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    ranks = np.empty(rows.row_count)
    ranks[order] = np.arange(rows.row_count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # Highest averages method: the priority of a group's n-th seed is its size divided by n.
    priorities = np.where(ranks == 0, np.inf, sizes[groups] / (ranks + 1))
    seeds = np.argsort(-priorities, kind="stable")[:budget]
    is_split = np.bincount(groups[seeds]) > 1
    seeds = seeds[is_split[groups[seeds]]]
    unsplit = Summaries.from_rows(rows, groups, metric.level_count).take_summaries(~is_split)
    return Summaries.from_parts(
        [
            unsplit,
            Summaries.from_rows(rows.take_rows(seeds), np.arange(len(seeds)), metric.level_count),
        ]
    )


def _estimate_covering_cost(nearest: NearestSummaries) -> float:
    """The cost within which nearly all new rows have a summary.

    A row that is alone in its summary is measured against the second nearest.
    """
    is_singleton = np.bincount(nearest.indices[0])[nearest.indices[0]] == 1
    costs = np.where(
        is_singleton & np.isfinite(nearest.costs[1]), nearest.costs[1], nearest.costs[0]
    )
    return 1.2 * float(np.quantile(costs, _COVERED_SHARE))
