"""The components of a Gaussian and multinomial mixture, in the form used to score rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.jit import kernel

_BLOCK_ROWS = 256
_MAX_SCORES_PER_CHUNK = 4_000_000


def find_best_components(
    compute_scores: Callable[[EncodedRows], np.ndarray], component_count: int, rows: EncodedRows
) -> np.ndarray:
    """The index of each row's best component, computed in chunks to bound memory."""
    chunks = rows.iter_chunks(max(_MAX_SCORES_PER_CHUNK // component_count, 1))
    return np.concatenate([compute_scores(chunk).argmax(axis=0) for chunk in chunks])


class GaussianComponents(NamedTuple):
    """With g = x - means[c], a row's log score for component c is

    bias[c] + slopes[c] @ g - |axes[c] @ g|^2 / 2 + the level_scores[c] of its levels.

    Components that share a covariance need no axes; those with their own have no slope. Scores are
    defined up to a constant for each row. All arrays are float32.
    """

    bias: np.ndarray  # (components,)
    means: np.ndarray  # (components, numbers)
    slopes: np.ndarray  # (components, numbers)
    axes: np.ndarray  # (components, axes, numbers)
    level_scores: np.ndarray  # (components, levels)

    def compute_scores(self, rows: EncodedRows) -> np.ndarray:
        """(components, rows) float32."""
        scores = np.empty((len(self.bias), rows.row_count), np.float32)
        _score_rows(rows.numbers, rows.codes, *self, scores)
        return scores


@kernel
def _score_rows(
    numbers: np.ndarray,
    codes: np.ndarray,
    bias: np.ndarray,
    means: np.ndarray,
    slopes: np.ndarray,
    axes: np.ndarray,
    level_scores: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores`. Rows go in transposed blocks, so that the inner loops run over rows."""
    number_count, half = numbers.shape[1], np.float32(0.5)
    block = np.empty((number_count, _BLOCK_ROWS), np.float32)
    levels = np.empty((codes.shape[1], _BLOCK_ROWS), np.uint32)
    projections = np.empty(_BLOCK_ROWS, np.float32)
    for start in range(0, len(numbers), _BLOCK_ROWS):
        row_count = min(_BLOCK_ROWS, len(numbers) - start)
        for i in range(row_count):
            for j in range(number_count):
                block[j, i] = numbers[start + i, j]
            for j in range(len(levels)):
                levels[j, i] = codes[start + i, j]
        for component in range(len(bias)):
            total, table = scores[component, start : start + row_count], level_scores[component]
            for i in range(row_count):
                total[i] = bias[component]
            for j in range(len(levels)):
                level = levels[j]
                for i in range(row_count):
                    total[i] += table[level[i]]
            for j in range(number_count):
                mean, slope, values = means[component, j], slopes[component, j], block[j]
                for i in range(row_count if slope else 0):
                    total[i] += slope * (values[i] - mean)
            for axis in range(axes.shape[1]):
                for i in range(row_count):
                    projections[i] = 0
                for j in range(number_count):
                    mean, loading, values = means[component, j], axes[component, axis, j], block[j]
                    for i in range(row_count if loading else 0):
                        projections[i] += loading * (values[i] - mean)
                for i in range(row_count):
                    total[i] -= half * projections[i] * projections[i]
