"""The parameters of Student's t, and the linear algebra of their factor-structured covariances."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.jit import kernel

MAX_VARIANCE = 10  # of a component's standard scores


class StudentParameters(NamedTuple):
    """A component's scale matrix is S (L L' + U) S, of its scales, loadings and uniquenesses."""

    means: np.ndarray  # (components, numbers)
    scales: np.ndarray  # (components, numbers)
    loadings: np.ndarray  # (1 or components, numbers, factors)
    uniquenesses: np.ndarray  # (1 or components, numbers)
    prior_weights: np.ndarray  # (components,)
    prior_scatter: np.ndarray | None = None  # of one unit of weight; set by the first M-step

    def compute_covariance(self, component: int, numbers: np.ndarray | slice) -> np.ndarray:
        model, scales = min(component, len(self.loadings) - 1), self.scales[component, numbers]
        loadings = self.loadings[model, numbers]
        correlations = loadings @ loadings.T + np.diag(self.uniquenesses[model, numbers])
        return correlations * np.outer(scales, scales)

    @property
    def is_diffuse(self) -> np.ndarray:
        """(components,) whether each is about as wide as is allowed, as scattered outliers are."""
        variances = self.scales**2 * (self.uniquenesses + (self.loadings**2).sum(axis=2))
        return variances.max(axis=1) > MAX_VARIANCE / 2

    def compare_components(self, first: int, second: int) -> tuple[np.ndarray, float]:
        """Fisher's discriminant, and the Bhattacharyya coefficient of the two scale matrices for
        each two dimensions."""
        gap = self.means[first] - self.means[second]
        if self.loadings.size:
            one, other = (self.compute_covariance(c, slice(None)) for c in (first, second))
            direction = np.linalg.solve((one + other) / 2, gap)
            volumes = np.linalg.slogdet([one, other, (one + other) / 2])[1]
        else:
            one, other = self.scales[[first, second]] ** 2
            direction = gap / ((one + other) / 2)
            volumes = np.log([one, other, (one + other) / 2]).sum(axis=1)
        return direction, float(np.exp(volumes @ [0.5, 0.5, -1] / max(len(gap), 2)))


def get_diagonals(matrices: np.ndarray) -> np.ndarray:
    """A writable view."""
    return np.einsum("...jj->...j", matrices)


def whiten_loadings(parameters: StudentParameters) -> tuple[np.ndarray, np.ndarray]:
    """W such that the inverse correlations are diag(1 / uniquenesses) - W W', and the log
    determinant of the factors' posterior precision."""
    weighted = parameters.loadings / parameters.uniquenesses[..., None]
    precisions = parameters.loadings.mT @ weighted + np.eye(weighted.shape[2])
    cholesky = np.linalg.cholesky(precisions)
    return weighted @ np.linalg.inv(cholesky).mT, 2 * np.log(get_diagonals(cholesky)).sum(axis=1)


def fit_scales(covariances: np.ndarray, parameters: StudentParameters) -> np.ndarray:
    """A damped Newton step in 1 / scales. The objective is self-concordant, and so must rise."""
    reduction = whiten_loadings(parameters)[0][0]
    precision = np.diag(1 / parameters.uniquenesses[0]) - reduction @ reduction.T
    scales = parameters.scales
    products = precision * covariances / scales[:, :, None] / scales[:, None]
    gradient = 1 - products.sum(axis=2)
    step = np.linalg.solve(products + np.eye(len(precision)), gradient[..., None])[..., 0]
    decrement = np.sqrt(np.maximum((gradient * step).sum(axis=1, keepdims=True), 0))
    return scales / (1 + step / (1 + decrement))


@kernel
def impute_by_factors(
    precisions: np.ndarray,
    projections: np.ndarray,
    observed: np.ndarray,
    weights: np.ndarray,
    loadings: np.ndarray,
    residuals: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Fill the missing `residuals`, and add their `covariances`, from each row's factor posterior.

    That posterior has the (rows, factors, factors) `precisions`, and its mean is their inverse
    times `projections`.
    """
    factor_count, number_count = loadings.shape
    missing_loadings = np.empty((factor_count, number_count), np.float32)
    for row in range(len(residuals)):
        if observed[row].all():
            continue
        inverse = precisions[row]
        for f in range(factor_count):  # Gauss-Jordan elimination, in place
            pivot, inverse[f, f] = np.float32(1) / inverse[f, f], 1
            for g in range(factor_count):
                inverse[f, g] *= pivot
            for h in range(factor_count):
                if h != f:
                    multiple, inverse[h, f] = inverse[h, f], 0
                    for g in range(factor_count):
                        inverse[h, g] -= multiple * inverse[f, g]
            for j in range(number_count):
                missing_loadings[f, j] = loadings[f, j] * (np.float32(1) - observed[row, j])
        for j in range(number_count):
            for f in range(0 if observed[row, j] else factor_count):
                gain = np.float32(0)
                for g in range(factor_count):
                    gain += inverse[f, g] * loadings[g, j]
                residuals[row, j] += gain * projections[row, f]
                gain *= weights[row]
                for other in range(number_count):
                    covariances[j, other] += gain * missing_loadings[f, other]
