"""Consensus clustering by co-association, with each method weighted by its validity."""

from collections.abc import Sequence
from inspect import unwrap

import numpy as np

from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods import get_method
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.options import MethodOption, parse_names
from mixclust_spark.merge.partition import compute_min_cluster_weight, split_to_k_clusters
from mixclust_spark.merge.tree import build_merge_tree, compute_min_child_weights, cut_tree
from mixclust_spark.merge.validity import ValidityIndices
from mixclust_spark.summarize.summaries import renumber_groups

MEMBERS = ("mixture", "chameleon", "density_peaks", "modularity", "annce", "ppa_fusion")
OPTIONS = {**SHARED_OPTIONS, "members": MethodOption(list, choices=MEMBERS)}

_COHESION_POWER, _GAP_POWER = 5, 2
_MIXTURE_VOTES = 3  # offsets the correlated votes of the graph-based methods
_MIN_RELATIVE_WEIGHT = 0.05  # of a cluster, relative to the mean


@with_shared_steps
def merge(
    problem: ClusteringInput, k: int | None, members: str | Sequence[str] = MEMBERS
) -> ClusteringResult:
    names = parse_names(members)
    # `unwrap` skips the shared steps, which have already embedded the summaries.
    runs = [unwrap(get_method(name).merge)(problem, k).labels for name in names]
    return combine_labellings(problem, k, dict(zip(names, map(renumber_groups, runs), strict=True)))


def combine_labellings(
    problem: ClusteringInput, k: int | None, runs: dict[str, np.ndarray]
) -> ClusteringResult:
    """Run average linkage on the co-association of the groups that no run splits."""
    votes = _compute_vote_weights(problem, runs)
    labellings, leaves = np.unique(
        np.column_stack(list(runs.values())), axis=0, return_inverse=True
    )
    leaves = leaves.ravel()
    weights = np.bincount(leaves, problem.summaries.weights)
    association = compute_co_association(labellings, votes)
    tree = _build_average_linkage(association.copy(), weights)
    if k is None:
        min_weight = compute_min_cluster_weight(problem)
        count = 1 + int(
            np.sum((compute_min_child_weights(tree, weights) >= min_weight) & (tree[:, 2] > 0.5))
        )
        criterion = "keeping apart what most of the vote keeps apart"
    else:
        min_weight = _MIN_RELATIVE_WEIGHT * weights.sum() / k
        count, criterion = min(k, len(weights)), "as asked"
    labels = cut_tree(tree, weights, count, min_weight)
    labelled = np.flatnonzero(labels >= 0)
    nearest = labelled[association[:, labelled].argmax(axis=1)]
    labels = np.where(labels >= 0, labels, labels[nearest])
    vote_text = ", ".join(f"{name} {vote:.0%}" for name, vote in zip(runs, votes, strict=True))
    reason = f"A weighted vote ({vote_text}) gave {k or count} clusters, {criterion}."
    diagnostics = {"tree": tree, "tree_leaves": leaves} if len(tree) else {}
    return ClusteringResult(
        split_to_k_clusters(problem, labels[leaves], k or count), reason, diagnostics=diagnostics
    )


def _compute_vote_weights(problem: ClusteringInput, runs: dict[str, np.ndarray]) -> np.ndarray:
    """Return weights that sum to 1: a softmax of validity, so a clear best run has a majority."""
    validity = ValidityIndices(problem)
    scores = [
        _COHESION_POWER * validity.score_cohesion(labels) + _GAP_POWER * validity.score_gaps(labels)
        for labels in runs.values()
    ]
    votes = np.exp(scores) * [_MIXTURE_VOTES if name == "mixture" else 1 for name in runs]
    return votes / votes.sum()


def compute_co_association(labellings: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return the (groups, groups) vote weight for equal labels. `labellings` is (groups, runs)."""
    association = np.zeros((len(labellings), len(labellings)))
    for labels, vote in zip(labellings.T, votes, strict=True):
        np.add(association, vote, out=association, where=labels[:, None] == labels)
    return association


def _build_average_linkage(association: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted average linkage, whose heights are 1 - co-association."""
    node_weights = weights.copy()

    def merge_pair(a: int, b: int) -> np.ndarray:
        pair = [a, b]
        row = np.average(np.maximum(association[pair], 0), axis=0, weights=node_weights[pair])
        node_weights[a] += node_weights[b]
        return row

    tree, scores = build_merge_tree(association, merge_pair)
    tree[:, 2] = np.maximum.accumulate(np.clip(1 - scores, 0, 1))
    return tree
