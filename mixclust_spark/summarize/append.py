"""Adding new rows to summaries whose original rows are not available."""

import numpy as np

from mixclust_spark.features.disclosure import MIN_PROTECTED_TABLE_ROWS, clip_extreme_values
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize.initialization import InitialSummaries, initialize_summaries
from mixclust_spark.summarize.nearest import Centroids, NearestSummaries
from mixclust_spark.summarize.radius import Summarizer
from mixclust_spark.summarize.shrink import shrink_summaries
from mixclust_spark.summarize.summaries import Summaries, renumber_groups

_MIN_NEW_SUMMARIES = 8
_COST_TOLERANCE = 1e-10  # the cost of a row against a summary of its own copies


def extend_initial_summaries(
    stored: InitialSummaries,
    summarizer: Summarizer,
    sample: EncodedRows,
    metric: Metric,
    budget: int,
) -> InitialSummaries:
    """The `stored` summaries, then new ones for the rows of `sample` that they do not cover.

    The new ones get the unused `budget`, or a part of it in proportion to their weight. `sample` is
    weighted to represent all the new rows.
    """
    summaries, max_cost = stored
    costs = Centroids(summaries, metric).find_nearest(sample).costs[0]
    uncovered = sample.take_rows(costs > max(max_cost, _COST_TOLERANCE))
    if uncovered.row_count == 0:
        return stored
    share = uncovered.weights.sum() / (summaries.weights.sum() + sample.weights.sum())
    capacity = max(budget - len(summaries), int(budget * share), _MIN_NEW_SUMMARIES)
    new_summaries, new_max_cost = initialize_summaries(
        summarizer, uncovered, metric, capacity, None
    )
    extended = Summaries.from_parts([summaries, new_summaries])
    # A few scattered rows must not raise `max_cost` for all other summaries.
    if share > 0.5 or max_cost == 0:
        neighbour_cost = np.quantile(
            Centroids(extended, metric).find_nearest(sample, 2).costs[1], 0.99
        )
        max_cost = max(max_cost, min(new_max_cost, 2 * float(neighbour_cost)))
    return InitialSummaries(extended, max_cost)


def reuse_initial_summaries(
    stored: InitialSummaries,
    summarizer: Summarizer,
    sample: EncodedRows,
    nearest: NearestSummaries,
    metric: Metric,
    budget: int,
) -> InitialSummaries:
    """Initial summaries for a refit: the `stored` ones that still have rows, and new ones for the
    most distant rows. `nearest` has each row's nearest stored summary.
    """
    costs, (summaries, max_cost) = nearest.costs[0], stored
    share = np.average(costs > max_cost, weights=sample.weights)
    if sample.row_count <= budget or max_cost == 0 or share > 0.5:
        return initialize_summaries(summarizer, sample, metric, budget, None)
    summaries = summaries.take_summaries(np.unique(nearest.indices[0]))
    unused_budget = max(budget - len(summaries), 0)
    is_distant = costs > max(min(max_cost, np.sort(costs)[-1 - unused_budget]), _COST_TOLERANCE)
    if is_distant.any():
        capacity = max(unused_budget, int(budget * share), min(_MIN_NEW_SUMMARIES, budget // 10))
        new_summaries = initialize_summaries(
            summarizer, sample.take_rows(is_distant), metric, capacity, None
        ).summaries
        summaries = Summaries.from_parts([summaries, new_summaries])
    return InitialSummaries(shrink_summaries(summaries, metric, budget), max_cost)


def absorb_rows(
    start: Summaries,
    stored_count: int,
    rows: EncodedRows,
    metric: Metric,
    copies: np.ndarray | None = None,
) -> Summaries:
    """Add `rows` to `start`. Keep its first `stored_count` summaries and the other used ones."""
    summary_ids = Centroids(start, metric).find_nearest_indices(rows)
    present, groups = np.unique(summary_ids, return_inverse=True)
    previous, copies = (
        start.take_summaries(np.arange(stored_count)),
        np.ones(rows.row_count) if copies is None else copies,
    )
    row_counts = np.append(copies, previous.min_row_counts)
    if (
        row_counts.sum() >= MIN_PROTECTED_TABLE_ROWS
    ):  # once absorbed, an extreme row cannot be clipped
        numbers = clip_extreme_values(np.vstack([rows.numbers, previous.means]), row_counts)[
            : rows.row_count
        ]
        rows = rows._replace(numbers=numbers.astype(np.float32))
    return _join_summaries(
        previous, Summaries.from_rows(rows, groups, metric.level_count, copies), present
    )


def absorb_summaries(
    start: InitialSummaries, stored_count: int, added: Summaries, metric: Metric
) -> Summaries:
    """Like `absorb_rows`, for the summaries `added` by a pass that began from `start`."""
    costs = metric.compute_pairwise_costs(added.centroids, start.summaries.centroids)
    new_ids = len(start.summaries) + np.arange(len(added))
    summary_ids = np.where(
        costs.min(axis=1) <= max(start.max_cost, _COST_TOLERANCE), costs.argmin(axis=1), new_ids
    )
    return _join_summaries(
        start.summaries.take_summaries(np.arange(stored_count)), added, summary_ids
    )


def _join_summaries(stored: Summaries, added: Summaries, summary_ids: np.ndarray) -> Summaries:
    groups = renumber_groups(np.concatenate([np.arange(len(stored)), summary_ids]))
    return Summaries.from_parts([stored, added]).merge_groups(groups)
