"""Small Gaussian components that label rows by density-based clusters."""

import numpy as np
from scipy.spatial import KDTree

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.lloyd import run_lloyd
from mixclust_spark.merge.components import GaussianComponents
from mixclust_spark.merge.density.search import DensityClusters
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult, Verdict
from mixclust_spark.summarize.summaries import renumber_groups

_MAX_COMPONENTS = 300
_POINTS_PER_COMPONENT = 10
_MAX_SEPARATE_INTERCONNECTIVITY = 0.15


def build_local_result(problem: ClusteringInput, dense: DensityClusters) -> ClusteringResult:
    points, cells = dense.graph.points, _partition_points(dense)
    sizes, dimension = np.bincount(cells), points.shape[1]
    means = _average_points(points, cells)
    residuals = np.split((points - means[cells])[np.argsort(cells)], np.cumsum(sizes)[:-1])
    scatters = np.array([part.T @ part for part in residuals])
    # The prior is as many isotropic points as there are dimensions.
    prior = (np.trace(scatters.sum(axis=0)) / len(points) + 1e-20) * np.eye(dimension)
    covariances = (scatters + prior) / (sizes + dimension)[:, None, None]
    whitening = np.linalg.inv(np.linalg.cholesky(covariances))
    embedding = np.eye(problem.summaries.means.shape[1])[dense.columns]
    bias = np.log(sizes) + np.linalg.slogdet(whitening)[1]
    level_scores = np.zeros((len(sizes), problem.metric.level_count))
    parts = bias, means @ embedding, 0 * means @ embedding, whitening @ embedding, level_scores
    components = GaussianComponents(*(np.ascontiguousarray(part, np.float32) for part in parts))

    border = dense.graph.compute_interconnectivity(dense.labels)
    verdict: Verdict = "separate" if border < _MAX_SEPARATE_INTERCONNECTIVITY else "overlapping"
    return ClusteringResult(
        dense.label_points(problem.summaries.means),
        f"The rows form {dense.k} clusters of free shape, which compact ones would cut through.",
        dense.scores if len(dense.scores) > 1 else {},
        {},
        "gaussian_mixture",
        {"clusters": dense.labels[np.unique(cells, return_index=True)[1]], **components._asdict()},
        verdict,
    )


def _average_points(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(cells, column) / np.bincount(cells) for column in points.T]).T


def _partition_points(dense: DensityClusters) -> np.ndarray:
    """A few iterations of k-means, with the clusters set far apart."""
    points, labels = dense.graph.points, dense.labels
    points = np.column_stack([points, labels * 2 * np.linalg.norm(np.ptp(points, axis=0))])
    firsts = np.unique(labels, return_index=True)[1]
    cell_count = min(_MAX_COMPONENTS, len(points) // _POINTS_PER_COMPONENT)

    def assign_points(means: np.ndarray) -> np.ndarray:
        return renumber_groups(KDTree(means).query(points)[1])

    start = points[np.union1d(firsts, np.arange(cell_count))]
    means, cells = run_lloyd(start, assign_points, lambda c, _: _average_points(points, c), 4)
    # A cell of too few points would reveal them, so they join the nearest larger cell.
    is_large = np.bincount(cells) >= MIN_GROUP_ROWS
    is_large[cells[firsts]] |= np.bincount(labels, is_large[cells])[labels[firsts]] == 0
    return assign_points(means[is_large])
