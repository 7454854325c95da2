"""Helpers for comparing a sample of new rows with the rows that a model holds."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.histograms import count_bins
from mixclust_spark.summarize.summaries import Summaries

COMPARED_ROW_COUNT = 2000


def resample_indices(weights: np.ndarray) -> np.ndarray:
    """A systematic sample with replacement, whose rows all have the same weight."""
    cumulative = np.cumsum(weights)
    positions = (np.arange(COMPARED_ROW_COUNT) + 0.5) / COMPARED_ROW_COUNT
    return np.searchsorted(cumulative, positions * cumulative[-1])


def compute_standard_error(observations: float) -> float:
    """That of a mean of standard scores over the rows of `resample_indices`."""
    return min(observations, COMPARED_ROW_COUNT) ** -0.5


def compute_number_shifts(fitted: FittedModel, rows: EncodedRows) -> np.ndarray:
    """(numbers,) the distribution shift of each number among `rows`."""
    histograms = fitted.get_histograms(lambda: rows)
    return histograms.compute_shifts(count_bins(histograms.edges, rows))


def mask_columns(
    fitted: FittedModel, rows: EncodedRows, columns: Collection[int]
) -> tuple[Summaries, EncodedRows]:
    """The summaries and `rows`, with the plan's `columns` and their indicators made constant."""
    plan, summaries, number_count = fitted.plan, fitted.summaries, len(fitted.plan.numbers)
    encoded = range(len(plan.columns) + len(plan.indicators))
    masked = np.array([any(c in columns for c in plan.get_source_indices(e)) for e in encoded])
    is_kept, is_masked_code = ~masked[:number_count], masked[number_count:]
    first_codes = plan.code_offsets[:-1].astype(np.int32)
    shares = summaries.level_frequencies * np.repeat(~is_masked_code, np.diff(plan.code_offsets))
    shares[:, first_codes[is_masked_code]] = 1
    means, variances = summaries.means * is_kept, summaries.variances * is_kept
    codes = np.where(is_masked_code, first_codes, rows.codes)
    return (
        replace(summaries, means=means, variances=variances, level_frequencies=shares),
        rows._replace(numbers=rows.numbers * is_kept, codes=codes),
    )
