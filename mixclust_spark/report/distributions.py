"""Which numbers of a plan are sketched, and an estimate of their sketches from the summaries."""

import numpy as np
from scipy import special

from mixclust_spark.features.columns.base import NumericColumn
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.pooling import get_row_counts
from mixclust_spark.report.figures import list_point_masses
from mixclust_spark.report.sketch import Distribution, SketchedCell

_MAX_SKETCHED_NUMBERS = 60  # a sketch sorts its column
_TOTAL_BINS, _MIN_BINS = 2**17, 2**12
_NORMAL_SCORES = special.ndtri((np.arange(5) + 0.5) / 5)
_MIN_MEMBERSHIP = 1e-4


def select_sketched_numbers(plan: ColumnPlan, separations: np.ndarray) -> list[int]:
    """Return the indices of all ordinals, and of the numbers with the highest `separations`."""
    ordinals = [i for i, column in enumerate(plan.numbers) if isinstance(column, Ordinal)]
    numbers = [
        index
        for index in np.argsort(-separations.round(9), kind="stable").tolist()
        if not isinstance(plan.numbers[index], Ordinal | DerivedColumn)
        and index not in plan.binary_values
    ]
    return sorted(ordinals + numbers[:_MAX_SKETCHED_NUMBERS])


def build_sketched_cells(plan: ColumnPlan, cell_indices: dict[int, int]) -> list[SketchedCell]:
    """`cell_indices` maps the index of each sketched number to that of its raw cell."""
    max_bins = max(_TOTAL_BINS // max(len(cell_indices), 1), _MIN_BINS)
    return [
        SketchedCell(cell_index, max_bins, ordered_keys=column.keys)
        if isinstance(column := plan.numbers[index], Ordinal)
        else SketchedCell(cell_index, max_bins, list_point_masses(column))
        for index, cell_index in cell_indices.items()
    ]


def estimate_distributions(fit: FittedModel, indices: list[int]) -> dict[int, Distribution]:
    """Estimate those of `indices` that a mean cannot describe. Clusters are in id order."""
    membership = fit.clustering.membership[:, np.argsort(fit.clustering.ids)]
    summaries, clusters = np.nonzero(membership > _MIN_MEMBERSHIP)
    distributions = {}
    for index in indices:
        column = fit.plan.numbers[index]
        is_needed = column.point_masses or column.scale.uses_arcsinh or isinstance(column, Ordinal)
        if is_needed and column.weight:
            values, proportions = (array[summaries] for array in _expand_summaries(fit, index))
            proportions = proportions * membership[summaries, clusters, None]
            distributions[index] = Distribution.from_values(
                clusters.repeat(values.shape[1]),
                values.ravel(),
                (proportions * get_row_counts(fit)[summaries, None]).ravel(),
                (proportions * fit.summaries.weights[summaries, None]).ravel(),
            )
    return distributions


def _expand_summaries(fit: FittedModel, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (summaries, points) values and proportions: point masses, then normal quantiles."""
    plan, summaries, column = fit.plan, fit.summaries, fit.plan.numbers[index]
    masses, frequencies = np.empty(0), np.empty((len(summaries), 0))
    rest = np.ones(len(summaries))
    if (indicator := plan.layout.indicator_indices[index]) >= 0:
        start, end = plan.code_offsets[indicator : indicator + 2]
        masses = np.array(plan.indicators[indicator - len(plan.categories)].values)
        frequencies = summaries.level_frequencies[:, start : end - 2]
        rest = summaries.level_frequencies[:, end - 2]
    scaled_masses = _scale_values(column, masses)
    means, others = summaries.means[:, index], np.maximum(1 - frequencies.sum(axis=1), 1e-3)
    squares = summaries.variances[:, index] + means**2
    means = (means - frequencies @ scaled_masses) / others
    variances = np.maximum((squares - frequencies @ scaled_masses**2) / others - means**2, 0)
    scores = _NORMAL_SCORES / _NORMAL_SCORES.std()
    values = column.unscale_mean(means[:, None] + np.sqrt(variances)[:, None] * scores)
    if isinstance(column, Ordinal):
        values = values.round().clip(0, len(column.levels) - 1)
    return (
        np.hstack([np.tile(masses, (len(summaries), 1)), values]),
        np.hstack([frequencies, np.tile(rest[:, None] / len(scores), len(scores))]).round(7),
    )


def _scale_values(column: NumericColumn, values: np.ndarray) -> np.ndarray:
    scale = column.scale
    units = (values.clip(scale.low, scale.high) - scale.center) / scale.spread
    units = np.arcsinh(units) if scale.uses_arcsinh else units
    return (units - scale.shift) * scale.factor * column.weight
