"""The log density of each component. EM and the labelling of rows share these kernels."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.jit import kernel, kernel_part

DEGREES_OF_FREEDOM = 10  # of Student's t, whose tails keep outliers from moving a component
_BLOCK_ROWS = 256


class NumericDensity(NamedTuple):
    """Student's t whose correlations follow a factor model. A missing number is integrated out.

    All arrays are float32. The factors are shared by all components, or each has its own.
    """

    means: np.ndarray  # (components, numbers)
    inverse_scales: np.ndarray  # (components, numbers)
    log_norms: np.ndarray  # (components, numbers): what a number adds by being present
    loadings: np.ndarray  # (1 or components, numbers, factors)
    uniquenesses: np.ndarray  # (1 or components, numbers): the variance that the factors leave
    likelihood_weights: np.ndarray  # (numbers,) how many independent copies each counts as

    def compute_log_densities(
        self, numbers: np.ndarray, degrees_of_freedom: float = DEGREES_OF_FREEDOM
    ) -> tuple[np.ndarray, np.ndarray]:
        """(components, rows) log densities, up to a constant for each row, and latent scales.

        `numbers` is (numbers, rows) float32, with NaN where missing.
        """
        scores, distances = np.empty((2, len(self.means), numbers.shape[1]), np.float32)
        dimensions = np.empty(numbers.shape[1], np.float32)
        number_count, factor_count = self.loadings.shape[1:]
        shapes = (number_count,), (number_count,), (factor_count,) * 2, (factor_count,), (), ()
        buffers = [np.empty((*shape, _BLOCK_ROWS), np.float32) for shape in shapes]
        _compute_distances(numbers, *self, scores, distances, dimensions, *buffers)
        dimensions += degrees_of_freedom
        distances += degrees_of_freedom
        latent_scales = np.divide(dimensions, distances, out=distances)
        scores += dimensions / 2 * np.log(latent_scales)
        return scores, latent_scales


@kernel
def add_level_scores(codes: np.ndarray, level_scores: np.ndarray, scores: np.ndarray) -> None:
    """Add the (components, levels) scores of the (categories, rows) `codes` to `scores`."""
    for component in range(len(scores)):
        table, total = level_scores[component], scores[component]
        for category in range(len(codes)):
            column = codes[category]
            for row in range(len(total)):
                total[row] += table[column[row]]


@kernel
def _compute_distances(
    numbers: np.ndarray,
    means: np.ndarray,
    inverse_scales: np.ndarray,
    log_norms: np.ndarray,
    loadings: np.ndarray,
    uniquenesses: np.ndarray,
    likelihood_weights: np.ndarray,
    scores: np.ndarray,
    distances: np.ndarray,
    dimensions: np.ndarray,
    values: np.ndarray,
    observed: np.ndarray,
    cholesky: np.ndarray,
    projections: np.ndarray,
    residuals: np.ndarray,
    log_determinants: np.ndarray,
) -> None:
    """Fill `distances` with squared Mahalanobis distances, by Woodbury's identity, `scores` with
    the log normalizers, and `dimensions` with each row's weighted count of numbers."""
    number_count, factor_count = loadings.shape[1:]
    for start in range(0, len(dimensions), _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, len(dimensions) - start)
        dimension, missing_count = dimensions[start : start + size], 0
        dimension[:] = 0
        for j in range(number_count):
            source, value, known = numbers[j, start : start + size], values[j], observed[j]
            for i in range(size):
                known[i] = source[i] == source[i]
                value[i] = source[i] if source[i] == source[i] else np.float32(0)
                dimension[i] += likelihood_weights[j] * known[i]
                missing_count += source[i] != source[i]
        for c in range(len(means)):
            model = min(c, len(loadings) - 1)
            if model == c:  # complete rows all have the same factorization
                distinct = size if missing_count else 1
                _factorize(
                    loadings[c], uniquenesses[c], observed, distinct, cholesky, log_determinants
                )
            score, distance = scores[c, start : start + size], distances[c, start : start + size]
            projections[:] = 0
            for i in range(size):
                score[i], distance[i] = log_determinants[i], 0
            for j in range(number_count):
                value, known = values[j], observed[j]
                precision = np.float32(1) / uniquenesses[model, j]
                mean, inverse_scale, log_norm = means[c, j], inverse_scales[c, j], log_norms[c, j]
                for i in range(size):
                    residuals[i] = (value[i] - mean) * inverse_scale * known[i]
                    score[i] += log_norm * known[i]
                    distance[i] += precision * residuals[i] * residuals[i]
                for f in range(factor_count):
                    _add_multiple(
                        projections[f], residuals, loadings[model, j, f] * precision, size
                    )
            for f in range(factor_count):
                solved, pivot = projections[f], cholesky[f, f]
                for g in range(f):
                    _subtract_product(solved, cholesky[f, g], projections[g], size)
                for i in range(size):
                    solved[i] *= pivot[i]
                    distance[i] = max(distance[i] - solved[i] * solved[i], np.float32(0))


@kernel_part
def _factorize(
    loadings: np.ndarray,
    uniquenesses: np.ndarray,
    observed: np.ndarray,
    size: int,
    cholesky: np.ndarray,
    log_determinants: np.ndarray,
) -> None:
    """For `size` rows, the Cholesky factor of the factors' posterior precision with its diagonal
    inverted, and the log of that diagonal's product. Further rows get the first row's."""
    log_determinants[:] = 1
    for f in range(loadings.shape[1]):
        for g in range(f + 1):
            entry, pivot = cholesky[f, g], cholesky[g, g]
            entry[:] = f == g
            for j in range(len(loadings)):
                product = loadings[j, f] * loadings[j, g] / uniquenesses[j]
                _add_multiple(entry, observed[j], product, size)
            for h in range(g):
                _subtract_product(entry, cholesky[f, h], cholesky[g, h], size)
            for i in range(size):
                entry[i] = np.float32(1) / np.sqrt(entry[i]) if f == g else entry[i] * pivot[i]
            entry[size:] = entry[0]
        for i in range(size):
            log_determinants[i] *= cholesky[f, f, i]
    for i in range(size):
        log_determinants[i] = np.log(log_determinants[i]) if loadings.shape[1] else 0
    log_determinants[size:] = log_determinants[0]


@kernel_part
def _add_multiple(total: np.ndarray, values: np.ndarray, factor: np.float32, size: int) -> None:
    for i in range(size):
        total[i] += factor * values[i]


@kernel_part
def _subtract_product(total: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> None:
    for i in range(size):
        total[i] -= first[i] * second[i]
