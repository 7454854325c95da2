"""Embedding of the summaries by factor analysis, so that categories create no density gaps.

Columns that separate the same groups load on common factors. Each column is whitened by its unique
variance, and only the common factors are kept. Rows that differ in a single category are then
close, and kernel smoothing connects them.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.mixture.training_set import TrainingSet

_MAX_FACTORS = 40
_ITERATIONS = 4
_THRESHOLD = 0.8  # for eigenvalues, relative to the Marchenko-Pastur upper edge
_MIN_UNIQUENESS = 0.1  # as a proportion of a column's variance
_RIDGE = 0.02  # limits the magnification of rare levels
_BANDWIDTH = 1.4  # squared, of the smoothing kernel, in units of the unique variance


def embed_in_factor_space(
    data: TrainingSet, summary_ids: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return (summaries, factors) coordinates. `data` must have rows of every summary."""
    row_weights = data.weights / np.bincount(summary_ids, data.weights)[summary_ids]
    members = sparse.csr_array((row_weights, (summary_ids, np.arange(data.row_count))))
    points = (members @ _compute_factor_scores(data)).astype(np.float64)
    kernel = np.exp(-np.minimum(cdist(points, points, "sqeuclidean") / _BANDWIDTH, 600)) * weights
    return kernel @ points / kernel.sum(axis=1, keepdims=True)


def _compute_factor_scores(data: TrainingSet) -> np.ndarray:
    """Return (rows, factors) scores, each shrunk by its noise ratio as in a Wiener filter."""
    features, variables = data.features, data.feature_variables
    weighted = features * np.sqrt(data.weights)[:, None]
    blocks = np.split(np.arange(len(variables)), np.flatnonzero(np.diff(variables)) + 1)
    covariances = [(weighted[:, b].T @ weighted[:, b]).astype(np.float64) for b in blocks]
    threshold = (
        _THRESHOLD
        * (1 + np.sqrt(len(variables) / min(data.observation_count, data.row_count))) ** 2
    )
    loadings = np.zeros((len(variables), 0))
    for _ in range(_ITERATIONS):
        noises = (
            covariance - (1 - _MIN_UNIQUENESS) * loadings[block] @ loadings[block].T
            for block, covariance in zip(blocks, covariances, strict=True)
        )
        whitening = sparse.block_diag(list(map(_compute_inverse_sqrt, noises)), "csr", np.float32)
        axes = whitening @ compute_principal_axes(weighted @ whitening, _MAX_FACTORS)
        scores = weighted @ axes
        variances = np.maximum((scores**2).sum(axis=0), 1e-12)
        keep = (variances > threshold) | (np.arange(len(variances)) < 2)
        signals = np.maximum(1 - 1 / variances[keep], 0.01)
        loadings = weighted.T @ scores[:, keep] * np.sqrt(signals / variances[keep])
    feature_weights = data.feature_scales
    return features @ (feature_weights[:, None] * axes[:, keep]) * np.sqrt(signals)


def _compute_inverse_sqrt(covariance: np.ndarray) -> sparse.coo_array:
    values, vectors = np.linalg.eigh(covariance)
    roots = np.maximum(values + _RIDGE * values.max(), 1e-12) ** -0.5
    return sparse.coo_array(vectors * np.where(values > 1e-6, roots, 0) @ vectors.T)
