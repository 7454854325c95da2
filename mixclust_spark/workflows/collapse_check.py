"""Detection of columns that a broken feed has overwritten with one value or with null."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.levels import rank_levels
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.sample import Sample
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows.align import compute_in_distribution_cost
from mixclust_spark.workflows.comparison import (
    compute_number_shifts,
    compute_standard_error,
    mask_columns,
    resample_indices,
)
from mixclust_spark.workflows.sampling import EncodedSample

FORCE_HINT = "or pass force=True (--force in the command) if the change is real."

_MAX_OBSERVED_EXCEPTIONS = 0.01  # the share of rows with another value in a collapsed column
_MIN_EXPECTED_EXCEPTIONS = 0.05  # the share of rows that should have had another value
_MIN_EXPECTED_EXCEPTION_COUNT = 10


class _ConstantColumn(NamedTuple):
    indices: list[int]  # in the plan; a set of tags and a one-hot group have several
    is_null: bool
    exceptions: np.ndarray  # (summaries,) the share of the fitted rows with another value


def check_collapsed_columns(
    fitted: FittedModel, sample: Sample, encoded: EncodedSample, is_whole_table: bool
) -> None:
    """Raise `MixClustError` for a constant column, unless the rows' other columns explain it.

    They explain it if the rows are a new group, or belong to clusters that had only that value.
    """
    rows = encoded.rows.take_rows(resample_indices(encoded.rows.weights))
    rows = rows._replace(weights=np.ones(rows.row_count))
    min_share = max(
        _MIN_EXPECTED_EXCEPTIONS, _MIN_EXPECTED_EXCEPTION_COUNT / encoded.effective_sample_size
    )
    marginal = fitted.summaries.weights / fitted.summaries.weights.sum()
    constants = _find_constant_columns(fitted, sample, rows, is_whole_table)
    if not (candidates := [c for c in constants if marginal @ c.exceptions >= min_share]):
        return
    summaries, others = mask_columns(fitted, rows, {i for c in candidates for i in c.indices})
    nearest = Centroids(summaries, fitted.metric).find_nearest(others)
    if np.median(nearest.costs[0]) > compute_in_distribution_cost(fitted) / 2 + 1e-9:
        return

    clustering, labels = fitted.clustering, fitted.labeller.label(rows)
    cluster_shares = np.mean(labels[:, None] == clustering.ids, axis=0)
    by_cluster = summaries.weights * (clustering.membership @ (cluster_shares / fitted.sizes))
    by_summary = np.bincount(nearest.indices[0], minlength=len(summaries)) / rows.row_count
    # The constant itself may have pulled the rows into its clusters.
    evidence = _compare_means(summaries, others, marginal, by_cluster)
    margin = 3 * compute_standard_error(encoded.effective_sample_size) ** 2
    is_subset = evidence > (margin if is_whole_table else -margin)
    descriptions = [
        f"{fitted.plan.columns[indices[0]].display_name!r} "
        + ("is null" if is_null else "has one value")
        for indices, is_null, exceptions in candidates
        if not is_subset or min(by_cluster @ exceptions, by_summary @ exceptions) >= min_share
    ]
    if descriptions:
        raise MixClustError(
            f"A clustered column has collapsed: {', '.join(descriptions)} in nearly every row, but "
            f"varied in the model's rows. Fix the input, {FORCE_HINT}"
        )


def _compare_means(
    summaries: Summaries, rows: EncodedRows, first_weights: np.ndarray, second_weights: np.ndarray
) -> float:
    """How much closer the mean of `rows` is to the second weighted mean of `summaries` than to
    the first, as a share of the total variance."""
    centers, level_count = np.hstack(summaries.centroids), summaries.level_frequencies.shape[1]
    level_shares = np.bincount(rows.codes.ravel(), minlength=level_count) / rows.row_count
    mean = np.append(rows.numbers.mean(axis=0, dtype=np.float64), level_shares)
    first, second = first_weights @ centers, second_weights @ centers
    squares = np.hstack([summaries.means**2 + summaries.variances, summaries.level_frequencies])
    variance = np.sum(first_weights @ squares - first**2)
    return float(np.sum((mean - first) ** 2 - (mean - second) ** 2) / max(variance, 1e-9))


def _find_constant_columns(
    fitted: FittedModel, sample: Sample, rows: EncodedRows, is_whole_table: bool
) -> list[_ConstantColumn]:
    plan, number_count = fitted.plan, len(fitted.plan.numbers)
    is_missing_code = (rows.codes == plan.layout.missing_codes)[:, : len(plan.categories)]
    missing = np.hstack([rows.missing, is_missing_code])
    cells = [*rows.numbers.T, *rows.codes.T]
    one_hot = {i: group.columns for group in plan.indicators for i in group.columns}
    groups: dict[object, list[int]] = {}
    for index, column in enumerate(plan.columns):
        is_one_hot = len(set(one_hot.get(index, ()))) > 1
        groups.setdefault(one_hot[index] if is_one_hot else column.display_name, []).append(index)

    constants = []
    for indices in groups.values():
        if missing[:, indices].mean() >= 1 - _MAX_OBSERVED_EXCEPTIONS:
            exceptions = 1 - _get_null_shares(fitted, indices[0])
            constants.append(_ConstantColumn(indices, True, exceptions))
            continue
        modes = [_find_dominant_value(cells[index][~missing[:, index]]) for index in indices]
        column = plan.columns[indices[0]]
        # The rows of one night share their date, and so their weekday and month.
        is_calendar = getattr(column, "angles", None) is not None or column.field.kind == "time"
        if np.isnan(modes).any() or (is_calendar and not is_whole_table):
            continue
        if isinstance(column, Category):  # distinct new values all have the code "other"
            weights = rank_levels(column.field, sample)[1].sum_weights(sample.weights)
            if weights.max() < (1 - _MAX_OBSERVED_EXCEPTIONS) * weights.sum():
                continue
        shares = [_estimate_exceptions(fitted, *pair) for pair in zip(indices, modes, strict=True)]
        constants.append(_ConstantColumn(indices, False, np.max(shares, axis=0)))
    if any(constant.indices[0] < number_count for constant in constants):
        # A summary's moments overstate the exceptions of a number that was nearly constant.
        shifts = np.append(compute_number_shifts(fitted, rows), np.ones(len(plan.categories)))
        return [c for c in constants if shifts[c.indices].max() >= _MIN_EXPECTED_EXCEPTIONS]
    return constants


def _find_dominant_value(values: np.ndarray) -> float:
    """The value that nearly all of `values` have, or NaN."""
    if len(values) == 0:
        return np.nan
    median = np.partition(values, len(values) // 2)[len(values) // 2]
    return float(median) if np.mean(values != median) <= _MAX_OBSERVED_EXCEPTIONS else np.nan


def _get_null_shares(fitted: FittedModel, index: int) -> np.ndarray:
    """(summaries,) the share of the fitted rows that lack the plan's column `index`."""
    plan, number_count = fitted.plan, len(fitted.plan.numbers)
    category = (
        plan.layout.indicator_indices[index] if index < number_count else index - number_count
    )
    if category < 0:
        return np.full(len(fitted.summaries), plan.columns[index].missing_rate)
    return fitted.summaries.level_frequencies[:, plan.layout.missing_codes[category]]


def _estimate_exceptions(fitted: FittedModel, index: int, value: float) -> np.ndarray:
    """(summaries,) the share of the fitted rows whose encoded cell is known and is not `value`.

    For a number it is the lower bound that the Cauchy-Schwarz inequality gives.
    """
    summaries, known = fitted.summaries, 1 - _get_null_shares(fitted, index)
    if index >= len(fitted.plan.numbers):
        return known - summaries.level_frequencies[:, int(value)]
    squared_bias = (summaries.means[:, index] - value) ** 2
    return known * squared_bias / (squared_bias + summaries.variances[:, index] + 1e-10)
