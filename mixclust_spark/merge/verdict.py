"""Classification of how well the clusters of any method are separated."""

import numpy as np
from scipy.special import entr

from mixclust_spark.merge.interface import ClusteringInput, Verdict
from mixclust_spark.merge.validity import ValidityIndices
from mixclust_spark.mixture.model_selection import MAX_INTERCONNECTIVITY, Candidate, Selection
from mixclust_spark.summarize.summaries import renumber_groups

MAX_SEPARATE_CUT = 0.01
_MAX_SEPARATE_ENTROPY = 0.03  # nats, of a row's posterior


def classify_separation(
    problem: ClusteringInput, summary_labels: np.ndarray, row_labels: np.ndarray
) -> Verdict:
    """Return the verdict for the labels of the summaries and of their weighted sample rows."""
    estimator, labels = problem.create_estimator(), renumber_groups(summary_labels)
    # A low cut shows separation for any cluster shape, but only if no variable is categorical.
    numbers_only = all(variable.levels is None for variable in estimator.variables)
    if not estimator.variables or (
        numbers_only and ValidityIndices(problem).score_cut(labels) < MAX_SEPARATE_CUT
    ):
        return "separate"
    selection = estimator.describe_labels(row_labels).selection
    verdict = classify_mixture(selection, np.arange(selection.best.component_count))
    return "continuum" if verdict == "none" else verdict


def classify_mixture(selection: Selection, clusters: np.ndarray) -> Verdict:
    """`clusters` has each component's. One cluster that stands apart rules out a continuum."""
    candidate = selection.best
    if candidate.component_count == 1:
        return "none"
    borders = (candidate.interconnectivity * (clusters[:, None] != clusters)).max(axis=1)
    is_continuous = candidate.result.proportions @ borders**4 > MAX_INTERCONNECTIVITY**4
    if selection.is_sliced:
        return "continuum"
    if is_continuous:
        return "overlapping" if len(find_isolated_clusters(candidate, clusters)) else "continuum"
    weights, entropies = _compute_entropies(candidate, clusters)
    return "separate" if weights @ entropies < _MAX_SEPARATE_ENTROPY else "overlapping"


def find_isolated_clusters(candidate: Candidate, clusters: np.ndarray) -> np.ndarray:
    """The clusters of whose membership hardly any row is in doubt."""
    return np.flatnonzero(_compute_entropies(candidate, clusters)[1] < _MAX_SEPARATE_ENTROPY / 2)


def _compute_entropies(candidate: Candidate, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's weight, and its term of the posterior entropy for each unit of that weight."""
    row_weights = candidate.data.weights
    responsibilities = (
        np.unique(clusters)[:, None] == clusters
    ) @ candidate.result.responsibilities
    weights = responsibilities.sum(axis=1)
    return weights, entr((responsibilities / row_weights).clip(max=1)) @ row_weights / weights
