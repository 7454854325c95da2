"""Post-processing of summary labels: attaching outliers, and splitting to reach k."""

import numpy as np

from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.summarize.summaries import renumber_groups

_MIN_PROPORTION, _MIN_ROWS = 0.005, 5


def compute_min_cluster_weight(problem: ClusteringInput) -> float:
    """Return the weight below which a group counts as outliers when k is not specified."""
    weights = problem.summaries.weights
    # The cap lets a table of very few summaries still form clusters.
    min_rows = min(_MIN_ROWS * min(weights.min(), 1.0), weights.sum() / 4)
    return float(max(_MIN_PROPORTION * weights.sum(), min_rows))


def attach_outliers(problem: ClusteringInput, labels: np.ndarray) -> np.ndarray:
    """Assign the summaries labelled -1 to clusters in single-linkage (Prim's) order."""
    outliers, labelled = np.flatnonzero(labels < 0), np.flatnonzero(labels >= 0)
    labels = labels.copy()
    distances = problem.distances[np.ix_(outliers, labelled)]
    shortest, nearest_labels = distances.min(axis=1), labels[labelled[distances.argmin(axis=1)]]
    for _ in outliers:
        index = shortest.argmin()
        labels[outliers[index]], shortest[index] = nearest_labels[index], np.inf
        next_distances = problem.distances[outliers[index], outliers]
        closer = (next_distances < shortest) & (labels[outliers] < 0)
        shortest[closer], nearest_labels[closer] = next_distances[closer], nearest_labels[index]
    return labels


def split_to_k_clusters(problem: ClusteringInput, labels: np.ndarray, k: int) -> np.ndarray:
    """Bisect the heaviest cluster between two distant members until there are `k` clusters."""
    labels, distances = renumber_groups(labels), problem.distances
    for new_label in range(labels.max() + 1, k):
        sizes = np.bincount(labels, problem.summaries.weights) * (np.bincount(labels) > 1)
        members = np.flatnonzero(labels == sizes.argmax())
        first = members[distances[members[0], members].argmax()]
        members = members[members != first]
        second = members[distances[first, members].argmax()]
        labels[members[distances[second, members] < distances[first, members]]] = new_label
        labels[second] = new_label
    return labels
