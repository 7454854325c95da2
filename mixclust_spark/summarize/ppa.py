"""The partial priority algorithm (Yu, Bao, Cao and Zhu) as a summarizer."""

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries

SAMPLE_ROWS = 1024
MIN_POINTS = 3
MAX_DRAWS = 3


def summarize_rows(
    rows: EncodedRows, metric: Metric, max_cost: float, max_groups: int
) -> np.ndarray:
    """Repeatedly find a typical point, and remove the rows within `max_cost` of it.

    `rows` are in hash order, so the first remaining ones are a random sample. Returns each row's
    group, numbered from 0, or -1 for the rows that remain after `max_groups` groups.
    """
    groups, remaining = np.full(rows.row_count, -1, np.int32), np.arange(rows.row_count)
    for group in range(max_groups):
        if rows.row_count == 0:
            break
        sample = rows.take_rows(slice(SAMPLE_ROWS))
        seed_index, neighbourhood = _find_typical_point(sample, metric, max_cost)
        is_member = _find_rows_within(rows, sample.take_rows(neighbourhood), metric, max_cost)
        is_member[seed_index] = True  # guarantees progress despite rounding
        groups[remaining[is_member]] = group
        rows, remaining = rows.take_rows(~is_member), remaining[~is_member]
    return groups


def _find_typical_point(
    sample: EncodedRows, metric: Metric, max_cost: float
) -> tuple[int, np.ndarray]:
    """The first row with `MIN_POINTS` neighbours, or else the best draw, and its neighbours."""
    neighbourhoods = []
    for seed_index in range(min(MAX_DRAWS, sample.row_count)):
        is_neighbour = _find_rows_within(
            sample, sample.take_rows(slice(seed_index, seed_index + 1)), metric, max_cost
        )
        is_neighbour[seed_index] = True
        neighbourhoods.append(is_neighbour)
        if is_neighbour.sum() >= MIN_POINTS:
            break
    return max(enumerate(neighbourhoods), key=lambda draw: draw[1].sum())


def _find_rows_within(
    rows: EncodedRows, members: EncodedRows, metric: Metric, max_cost: float
) -> np.ndarray:
    """A mask of the `rows` within `max_cost` of the mean of `members`."""
    mean = Summaries.from_rows(members, np.zeros(members.row_count, np.int32), metric.level_count)
    return Centroids(mean, metric).find_nearest(rows).costs[0] <= max_cost
