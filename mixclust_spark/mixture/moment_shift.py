"""Moving a mixture's components as far as their rows have moved, and no further.

More iterations of EM would move them even on the same table, because k-means cells and local
components are not at an optimum. So a model stores the moments that its components had among the
fitted rows, as reference statistics, and a refit adds only the change in those.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.jit import kernel

_PRIOR_ROWS = 5  # at each component's present parameters, so that a few rows move it little
_UPDATED_VARIANCE = 0.7  # the rest of a variance keeps its present value
_MAX_CHUNK_CELLS = 4_000_000


class ComponentMoments(NamedTuple):
    """Side by side in one array, these are an assigner's reference statistics."""

    log_mixing_weights: np.ndarray  # (components, 1)
    means: np.ndarray  # (components, numbers)
    log_scales: np.ndarray  # (components, numbers)
    level_scores: np.ndarray  # (components, levels); NaN for a level that no row has

    @classmethod
    def from_array(cls, array: np.ndarray, number_count: int) -> "ComponentMoments":
        return cls(*np.split(array, [1, 1 + number_count, 1 + 2 * number_count], axis=1))

    def to_array(self, previous: np.ndarray | None = None) -> np.ndarray:
        """A level that no row has keeps its value in `previous`."""
        array = np.hstack(self).astype(np.float32)
        return array if previous is None else np.where(np.isnan(array), previous, array)


class AssignedChunk(NamedTuple):
    rows: EncodedRows
    numbers: np.ndarray  # (numbers, rows), NaN where missing
    responsibilities: np.ndarray  # (components, rows)
    latent_scales: np.ndarray | float = 1.0


def iter_chunks(rows: EncodedRows, component_count: int) -> Iterable[EncodedRows]:
    return rows.iter_chunks(max(_MAX_CHUNK_CELLS // component_count, 1))


def compute_moments(
    chunks: Iterable[AssignedChunk], means: np.ndarray, variances: np.ndarray, level_count: int
) -> ComponentMoments:
    """`means` and `variances` are the components' present ones."""
    sums, counts = np.zeros((len(means), 3 * means.shape[1])), np.zeros((level_count, len(means)))
    weights, row_count = np.zeros((len(means), 1)), 0
    for rows, numbers, responsibilities, latent_scales in chunks:
        weighted, values = responsibilities * rows.weights, np.nan_to_num(numbers)
        sums += weighted * latent_scales @ np.vstack([~np.isnan(numbers), values, values**2]).T
        _count_levels(rows.codes, np.ascontiguousarray(weighted.T), counts)
        weights += weighted.sum(axis=1, keepdims=True)
        row_count += rows.row_count
    unit = weights.sum() / row_count if row_count else 1
    prior = _PRIOR_ROWS * unit
    observed, totals, squares = np.split(sums, 3, axis=1)
    new_means = (totals + prior * means) / (observed + prior)
    scatters = np.maximum(squares - 2 * new_means * totals + observed * new_means**2, 0)
    new_variances = (scatters + prior * variances) / (observed + prior)
    with np.errstate(invalid="ignore"):
        expected = counts.T / counts.sum(axis=1) * weights.sum()
    return ComponentMoments(
        np.log((weights + unit) / (weights + unit).sum()),
        new_means,
        np.log(_UPDATED_VARIANCE * new_variances + (1 - _UPDATED_VARIANCE) * variances) / 2,
        np.log((expected + prior) / (weights + prior)),
    )


def compute_shifts(
    moments: ComponentMoments,
    reference: np.ndarray,
    step: float,
    level_scores: np.ndarray,
    offsets: np.ndarray,
) -> tuple[ComponentMoments, np.ndarray]:
    """The fraction `step` of the change since `reference`, and `reference` moved by as much."""
    number_count, current = moments.means.shape[1], moments.to_array()
    differences = step * np.nan_to_num(current - np.nan_to_num(reference))
    moved = np.where(np.isnan(current), reference, np.nan_to_num(reference) + differences)
    # A level that the model leaves out stays out. A new one joins if its category is in, or new.
    is_used = level_scores.any(axis=0)
    is_new = np.isnan(ComponentMoments.from_array(reference, number_count).level_scores[0])
    categories = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    is_open = np.isin(categories, categories[is_used]) | is_new[offsets[:-1]][categories]
    shifts = ComponentMoments.from_array(differences, number_count)
    shifts.level_scores[:, ~(is_used | (is_new & is_open))] = 0
    return shifts, moved


def recode_reference(reference: np.ndarray | None, recoding: Recoding) -> np.ndarray | None:
    if reference is None:
        return None
    others, levels = np.split(reference, [reference.shape[1] - len(recoding.new_codes)], axis=1)
    return np.hstack([others, levels[:, recoding.sources]])


@kernel
def _count_levels(codes: np.ndarray, weighted: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(codes)):
        for code in codes[row]:
            for component in range(weighted.shape[1]):
                counts[code, component] += weighted[row, component]
