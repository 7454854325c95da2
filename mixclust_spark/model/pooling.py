"""Pooling the summaries of a fitted model, so that none holds fewer than `MIN_GROUP_ROWS` rows."""

from dataclasses import replace

import numpy as np

from mixclust_spark.features.disclosure import (
    MIN_GROUP_ROWS,
    MIN_PROTECTED_TABLE_ROWS,
    cap_dominant_weights,
    clip_extreme_values,
)
from mixclust_spark.model.assigners.base import ScoringAssigner
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.inverted_index import InvertedFileIndex
from mixclust_spark.summarize.summaries import Summaries, renumber_groups

_COUNT_TOLERANCE = 1e-6  # summed weights and memberships are rounded
# A mixture does not label by summaries, so one can join a far nearer summary of another cluster.
_CROSS_CLUSTER_PENALTY = 10


def get_row_counts(fitted: FittedModel) -> np.ndarray:
    """(summaries,) the rows in each, or a lower bound if the model did not record them."""
    summaries = fitted.summaries
    return summaries.weights if fitted.settings.has_count_weights else summaries.min_row_counts


def find_protected_summaries(fitted: FittedModel) -> np.ndarray:
    """(summaries,) false where a table or a cluster has too few rows to pool."""
    row_counts, membership = get_row_counts(fitted), fitted.clustering.membership
    is_large = row_counts @ membership > MIN_GROUP_ROWS - _COUNT_TOLERANCE
    return is_large[membership.argmax(axis=1)] & (row_counts.sum() >= MIN_PROTECTED_TABLE_ROWS)


def find_pools(fitted: FittedModel) -> np.ndarray:
    """(summaries,) the index of the pool that each joins. A large summary can be its own pool.

    The most isolated small summary takes in its nearest neighbours of the same cluster until it
    has enough rows, and so on, as in microaggregation.
    """
    summaries, labels = fitted.summaries, fitted.clustering.labels
    row_counts, is_protected = get_row_counts(fitted) + 0.0, find_protected_summaries(fitted)
    pools, min_rows = np.arange(len(summaries)), MIN_GROUP_ROWS - _COUNT_TOLERANCE
    seeds = np.flatnonzero(is_protected & (row_counts < min_rows))
    if len(seeds) == 0:
        return pools
    costs = fitted.metric.compute_pairwise_costs(
        summaries.take_summaries(seeds).centroids, summaries.centroids
    )
    costs[np.arange(len(seeds)), seeds] = np.inf
    member_counts = np.ones(len(summaries))
    labels_by_summary = not isinstance(fitted.clustering.assigner, ScoringAssigner)
    for index in np.argsort(-costs.min(axis=1), kind="stable"):
        seed = seeds[index]
        while row_counts[pool := pools[seed]] < min_rows:
            candidates = pools != pool
            if (candidates & is_protected).any():
                candidates &= is_protected
            # Among many columns a few summaries are nearest to most others, and would take all.
            penalties = np.where(row_counts[pools] < min_rows, 1, member_counts[pools])
            is_other_cluster = labels != labels[seed]
            if labels_by_summary and (candidates & ~is_other_cluster).any():
                candidates &= ~is_other_cluster
            penalties[is_other_cluster] *= _CROSS_CLUSTER_PENALTY
            other = pools[np.where(candidates, costs[index] * penalties, np.inf).argmin()]
            pools[pools == pool] = other
            row_counts[other] += row_counts[pool]
            member_counts[other] += member_counts[pool]
    return renumber_groups(pools)


def merge_into_pools(fitted: FittedModel, pools: np.ndarray) -> Summaries:
    """The summaries of `pools`, in which no extreme value or heavy row dominates."""
    summaries, row_counts = fitted.summaries, get_row_counts(fitted)
    is_protected = find_protected_summaries(fitted)[:, None]
    means = np.where(
        is_protected, clip_extreme_values(summaries.means, row_counts), summaries.means
    )
    variances = np.where(means == summaries.means, summaries.variances, 0)
    weights = summaries.weights
    if not fitted.settings.has_count_weights:
        weights = cap_dominant_weights(weights, pools, row_counts)
    return Summaries(
        weights, means, variances, summaries.level_frequencies, row_counts
    ).merge_groups(pools)


def replace_summaries(fitted: FittedModel, pools: np.ndarray, pooled: Summaries) -> FittedModel:
    """`fitted` with the summaries `pooled`, and every array that is indexed by summary to match."""
    clustering, weights = fitted.clustering, fitted.summaries.weights
    diagnostics = dict(clustering.diagnostics)
    # Each pool is represented by its densest or heaviest summary, and so never by an outlier.
    order = np.lexsort((-diagnostics.get("density", weights), pools))
    representatives = order[np.unique(pools[order], return_index=True)[1]]
    for key in diagnostics.keys() & {"density", "separation", "tree_leaves"}:
        diagnostics[key] = diagnostics[key][representatives]
    if "centres" in diagnostics:
        diagnostics["centres"] = pools[diagnostics["centres"]]

    cluster_weights = np.zeros((len(pooled), len(clustering.ids)))
    np.add.at(cluster_weights, pools, clustering.membership * weights[:, None])
    clustering = replace(
        clustering,
        assigner=clustering.assigner.select_summaries(representatives),
        membership=cluster_weights / cluster_weights.sum(axis=1, keepdims=True),
        diagnostics=diagnostics,
    )
    inverted_index, baseline = fitted.shortlists, fitted.stored_baseline_weights
    return replace(
        fitted,
        summaries=pooled,
        clustering=clustering,
        shortlists=inverted_index and _pool_inverted_index(inverted_index, pools, representatives),
        stored_baseline_weights=None if baseline is None else np.bincount(pools, baseline),
    )


def pool_summaries(fitted: FittedModel) -> FittedModel:
    """Pool a model whose rows are not available. It is returned as it is if no summary is small."""
    pools = find_pools(fitted)
    if pools.max() + 1 == len(pools):
        return fitted
    return replace_summaries(fitted, pools, merge_into_pools(fitted, pools))


def _pool_inverted_index(
    inverted_index: InvertedFileIndex, pools: np.ndarray, representatives: np.ndarray
) -> InvertedFileIndex:
    occupied, cells = np.unique(inverted_index.cells[representatives], return_inverse=True)
    candidate_lists = np.zeros((len(occupied), len(representatives)), bool)
    cell_indices, summary_indices = np.nonzero(inverted_index.candidates[occupied])
    candidate_lists[cell_indices, pools[summary_indices]] = True
    return InvertedFileIndex(cells, candidate_lists)
