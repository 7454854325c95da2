"""A mixture of the sampled rows, whose components are merged into clusters."""

import warnings
from collections.abc import Mapping

import numpy as np
from scipy.special import entr

from mixclust_spark.errors import MixClustWarning
from mixclust_spark.limits import DEFAULT_MAX_K, MAX_K
from mixclust_spark.merge.component_tree import build_component_tree
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.merge.partition import split_to_k_clusters
from mixclust_spark.merge.verdict import classify_mixture, find_isolated_clusters
from mixclust_spark.mixture.em import to_responsibilities
from mixclust_spark.mixture.estimator import FittedMixture, MixtureEstimator
from mixclust_spark.mixture.model_selection import FEW_COMPONENTS

OPTIONS: Mapping[str, MethodOption] = {}

NO_STRUCTURE = (
    "There is no clear structure: no division of the rows describes them better than one group "
    "does. Set k to divide them anyway."
)
_MIN_MERGED_INTERCONNECTIVITY = 0.8  # components with so shallow a valley are one cluster
_MAX_MERGED_SHARE = 0.9  # of the rows
_MIN_REPEATED_INFORMATION = 0.9  # of the entropy of both the clusters and a column


def merge(problem: ClusteringInput, k: int | None) -> ClusteringResult:
    return build_result(problem, fit_mixture(problem, problem.create_estimator(), k), k)


def fit_mixture(
    problem: ClusteringInput, estimator: MixtureEstimator, k: int | None
) -> FittedMixture | None:
    """None if no variable varies."""
    if not estimator.variables:
        return None
    min_k, max_k = (k, k) if k else problem.k_range
    mixture = estimator.fit_segments(min_k, max_k or max(DEFAULT_MAX_K, min_k))
    if not max_k and mixture.candidate.component_count == DEFAULT_MAX_K:
        message = f"There may be more than {DEFAULT_MAX_K} clusters. Raise maxK to look for them."
        warnings.warn(message, MixClustWarning, stacklevel=2)
    return mixture


def build_result(
    problem: ClusteringInput,
    mixture: FittedMixture | None,
    k: int | None,
    refinement_iterations: int = 2,
) -> ClusteringResult:
    one_cluster = np.zeros(len(problem.summaries), int)
    min_k, max_k = problem.k_range
    scores = {} if k or not mixture else mixture.selection.scores
    scores = {count: score for count, score in scores.items() if min_k <= count <= (max_k or count)}
    if k is None and (mixture is None or mixture.candidate.component_count == 1):
        return ClusteringResult(one_cluster, NO_STRUCTURE, scores, verdict="none")
    if mixture is not None:
        clusters = merge_components(mixture, k or max(min_k, 2))
        verdict = classify_mixture(mixture.selection, clusters)
        isolated = find_isolated_clusters(mixture.candidate, clusters)
        mixture = mixture.refine_parameters(
            1 if mixture.selection.is_sliced else refinement_iterations
        )
        if len(np.unique(mixture.candidate.result.labels)) >= (k or 1):
            count = int(clusters.max()) + 1
            if count < len(clusters) and scores:  # the chosen fit now stands for its merged count
                scores[count] = scores.pop(len(clusters))
            return ClusteringResult(
                clusters[_label_summaries(problem, mixture)],
                _describe_selection(mixture, count, k),
                scores,
                _describe_columns(mixture, clusters) | {"isolated": isolated},
                "latent_classes",
                {"clusters": clusters} | mixture.assigner_parameters,
                verdict,
            )
    reason = f"The rows are too alike for a mixture, so the farthest were parted into {k} groups."
    labels = split_to_k_clusters(problem, one_cluster, k or 1)
    return ClusteringResult(labels, reason, verdict="continuum")


def merge_components(mixture: FittedMixture, min_count: int, max_count: int = MAX_K) -> np.ndarray:
    """Each component's cluster: the first level of the tree at which every border is a valley."""
    count = mixture.candidate.component_count
    if count <= min_count or (mixture.selection.is_sliced and count <= max_count):
        return np.arange(count)
    tree = build_component_tree(mixture.candidate)
    merge_count = np.cumprod(tree.interconnectivity >= _MIN_MERGED_INTERCONNECTIVITY).sum()
    cluster_count = count - int(merge_count)
    shares = np.bincount(tree.cut_at(cluster_count), mixture.candidate.result.proportions)
    if shares.max() > _MAX_MERGED_SHARE and merge_count:  # one continuum, which is cut into slices
        cluster_count = min(count, max(cluster_count, FEW_COMPONENTS))
    return tree.cut_at(int(np.clip(cluster_count, min_count, max_count)))


def _label_summaries(problem: ClusteringInput, mixture: FittedMixture) -> np.ndarray:
    """Each summary's component, by the vote of its rows, or else its nearest summary's."""
    data, result = mixture.candidate.data, mixture.candidate.result
    votes = np.zeros((len(problem.summaries), result.component_count))
    np.add.at(votes, problem.weighted_sample[1][data.row_indices], result.responsibilities.T)
    labels, has_rows = votes.argmax(axis=1), votes.any(axis=1)
    if not has_rows.all():
        centroids = (problem.summaries.take_summaries(m).centroids for m in (~has_rows, has_rows))
        labels[~has_rows] = labels[has_rows][problem.metric.find_nearest(*centroids)]
    return labels


def _describe_columns(mixture: FittedMixture, clusters: np.ndarray) -> dict[str, np.ndarray]:
    """Encoded columns, by the part that they have in the fit."""
    candidate, estimator = mixture.candidate, mixture.estimator
    data, result = candidate.data, candidate.result
    columns = np.array([variable.column for variable in data.variables])
    members = to_responsibilities(clusters[result.labels], data.weights)
    repeated = []
    for variable in data.variables:
        values = variable.values
        if variable.levels is not None and np.nanmax(values) < 4 * len(members):
            codes = np.nan_to_num(values, nan=-1)
            joint = members @ (np.unique(codes) == codes[:, None])
            entropies = entr(joint.sum(axis=0)).sum(), entr(joint.sum(axis=1)).sum()
            if sum(entropies) - entr(joint).sum() > _MIN_REPEATED_INFORMATION * max(entropies):
                repeated.append(variable.column)
    return {
        "modelled": np.unique(columns),
        "separating": np.unique(columns[result.information > candidate.penalties]),
        "adjusted": np.array(estimator.covariates, np.int64),
        "other_views": np.setdiff1d(estimator.informative_columns, columns),
        "repeated": np.array(repeated, np.int64),
    }


def _describe_selection(mixture: FittedMixture, count: int, k: int | None) -> str:
    if k is not None:
        return f"The rows were divided into the {count} likeliest clusters, because k was given."
    if mixture.selection.is_sliced:
        return (
            f"One group describes the rows as well as several. They were cut into {count} slices."
        )
    reason = (
        f"{count} clusters describe the rows best: fewer would mix unlike rows, and more would "
        "add little."
    )
    component_count = mixture.candidate.component_count
    if component_count == count:
        return reason
    return f"{reason} They were merged from {component_count} components."
