"""Starting points for EM that need no random choice: bisections, k-means, and merges."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from mixclust_spark.features.lloyd import run_lloyd
from mixclust_spark.mixture.em import EMResult, to_responsibilities

_BISECTION_ITERATIONS = 3


def bisect_rows(points: np.ndarray, weights: np.ndarray, max_cells: int) -> Iterator[np.ndarray]:
    """Labels for 1, 2, ... cells. The most scattered cell is cut across its principal axis."""
    labels, scatters = np.zeros(len(points), int), [np.inf]
    yield labels
    while len(scatters) < max_cells and max(scatters) > 0:
        rows = np.flatnonzero(labels == (cell := int(np.argmax(scatters))))
        centred, cell_weights = _center_points(points[rows], weights[rows]), weights[rows]
        axis = np.linalg.eigh((centred.T * cell_weights) @ centred)[1][:, -1]
        side = run_kmeans(centred, cell_weights, centred @ axis > 0, _BISECTION_ITERATIONS) > 0
        scatters[cell] = 0
        if side.any() and not side.all():
            labels = labels.copy()
            labels[rows[side]] = len(scatters)
            scatters[cell], scatter = (
                (cell_weights[half] @ _center_points(centred[half], cell_weights[half]) ** 2).sum()
                for half in (~side, side)
            )
            scatters.append(scatter)
            yield labels


def run_kmeans(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, iterations: int
) -> np.ndarray:
    def compute_centres(labels: np.ndarray, _: object = None) -> np.ndarray:
        members = to_responsibilities(labels, weights)
        return members @ points / members.sum(axis=1, keepdims=True)

    def assign_points(centres: np.ndarray) -> np.ndarray:
        return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)

    return run_lloyd(compute_centres(labels), assign_points, compute_centres, iterations)[1]


def merge_closest_components(result: EMResult, merge_count: int) -> np.ndarray:
    """The responsibilities after merging the disjoint pairs that lose the least likelihood."""
    proportions, responsibilities = result.proportions, result.responsibilities.copy()
    cross = responsibilities @ result.log_posteriors.T / proportions[:, None] - np.log(proportions)
    divergences = np.maximum(cross.diagonal()[:, None] - cross, 0)  # Kullback and Leibler's
    joint = np.add.outer(proportions, proportions)
    losses = np.sqrt(divergences * divergences.T) * np.outer(proportions, proportions) / joint
    losses += (entr(joint) - np.add.outer(entr(proportions), entr(proportions))) / 2
    pairs = np.column_stack(np.triu_indices(len(proportions), 1))
    merged, removed = set[int](), list[int]()
    for kept, other in pairs[np.argsort(losses[*pairs.T], kind="stable")[: 2 * merge_count]]:
        if len(removed) < merge_count and not merged & {kept, other}:
            responsibilities[kept] += responsibilities[other]
            merged |= {kept, other}
            removed.append(other)
    return np.delete(responsibilities, removed, axis=0)


def _center_points(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shifted = points - points[0]  # so that equal points leave exactly 0
    return shifted - weights @ shifted / weights.sum()
