"""One-pass clustering (Jiang, Pang and Zhang 2010) as a summarizer."""

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.simd import MAX_LANE_COUNT, allocate_lanes
from mixclust_spark.summarize.kernels import run_one_pass


def summarize_rows(
    rows: EncodedRows, metric: Metric, max_cost: float, max_groups: int
) -> np.ndarray:
    """Each row in order joins the nearest summary within `max_cost`, or creates a new one.

    Returns each row's group, numbered from 0, or -1 for the rows that remain when more than
    `max_groups` are needed.
    """
    groups = np.full(rows.row_count, -1, np.int32)
    panel_count, level_shape = max_groups // MAX_LANE_COUNT + 1, (max_groups, metric.level_count)
    panels = allocate_lanes(panel_count, rows.numbers.shape[1] + metric.level_count)
    panels.fill(np.inf)
    run_one_pass(
        rows.numbers,
        rows.codes,
        rows.weights,
        metric.offsets,
        metric.gaps,
        metric.number_form,
        metric.category_form,
        float(max_cost),
        panels,
        costs=allocate_lanes(panel_count),
        summary_weights=np.zeros(max_groups),
        frequencies=np.zeros(level_shape),
        expected=np.zeros(level_shape),
        level_costs=np.empty(level_shape, np.float32),
        groups=groups,
    )
    return groups
