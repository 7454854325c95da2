"""Cluster validity scores: the silhouette, and the agreement with known classes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.merge.validity import compute_silhouette_scores
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.simd import allocate_lanes
from mixclust_spark.summarize.kernels import compute_row_costs
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows.aggregators import AggregatorState, SampledRows

_SYNTHETIC_ROWS = 3000


class Silhouette(NamedTuple):
    """From -1 to 1. NaN with fewer than two clusters."""

    overall: float
    by_cluster: dict[int, float]


def compute_silhouette(
    rows: EncodedRows, copies: np.ndarray, clusters: np.ndarray, metric: Metric
) -> Silhouette:
    """Rousseeuw's silhouette of distinct `rows`, each representing `rows.weights` table rows.

    Of those, `copies` are at distance 0 from the row, and the remainder are its unsampled
    neighbours.
    """
    ids, cluster_indices = np.unique(clusters, return_inverse=True)
    if len(ids) < 2:
        return Silhouette(np.nan, dict.fromkeys(ids.tolist(), np.nan))
    weights, row_indices = rows.weights, np.arange(rows.row_count)
    sizes = np.bincount(cluster_indices, weights)
    singletons = Centroids(Summaries.from_rows(rows, row_indices, metric.level_count), metric)
    panels = singletons.packed
    lanes, totals = allocate_lanes(len(panels.blocks)), np.empty((rows.row_count, len(ids)))
    costs = lanes.ravel()[: rows.row_count]
    for index in range(rows.row_count):
        compute_row_costs(rows.numbers, rows.codes, index, panels.blocks, metric.number_form, lanes)
        costs[index] = 0
        totals[index] = np.bincount(cluster_indices, weights * metric.to_distance(costs))

    neighbour_weights = sizes[cluster_indices] - (weights - copies) - np.minimum(copies, 1)
    is_singleton = neighbour_weights <= 1e-9 * sizes[cluster_indices]
    scores = compute_silhouette_scores(
        totals.T, cluster_indices, weights, np.where(is_singleton, 0, neighbour_weights)
    )
    by_cluster = np.bincount(cluster_indices, weights * scores) / sizes
    return Silhouette(
        float(by_cluster @ sizes / sizes.sum()),
        dict(zip(ids.tolist(), by_cluster.tolist(), strict=True)),
    )


def compute_sampled_silhouette(state: AggregatorState, metric: Metric) -> Silhouette:
    sampled = SampledRows(*state)
    return compute_silhouette(sampled.rows, sampled.copies, sampled.clusters, metric)


def estimate_silhouette(fitted: FittedModel) -> Silhouette:
    """The silhouette of synthetic rows drawn from the summaries."""
    summaries = fitted.summaries
    rows, summary_ids = fitted.build_clustering_input().weighted_sample
    has_variation, rows_per_summary = (
        summaries.has_variation,
        max(_SYNTHETIC_ROWS // len(summaries), 1),
    )
    is_selected = (
        np.arange(rows.row_count) - np.searchsorted(summary_ids, summary_ids) < rows_per_summary
    )
    rows, summary_ids = rows.take_rows(is_selected), summary_ids[is_selected]
    weights = (summaries.weights / np.bincount(summary_ids))[summary_ids]
    clusters = fitted.clustering.assigner.label_members(rows, summary_ids)
    copies = np.where(has_variation[summary_ids], np.minimum(weights, 1), weights)
    return compute_silhouette(rows._replace(weights=weights), copies, clusters, fitted.metric)


def compute_agreement(
    classes: np.ndarray, clusters: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """ARI, NMI and purity from the weight of each pair of a class and a cluster, coded from 0."""
    contingency = sparse.coo_matrix((weights.astype(np.float64), (classes, clusters))).tocsr()
    total = contingency.sum()
    by_class, by_cluster = (np.asarray(contingency.sum(axis)).ravel() for axis in (1, 0))
    # Weights below 1 would give negative pair counts.
    unit = min(contingency.data.min(), 1.0)

    def compute_pair_share(counts: np.ndarray) -> float:
        return float((counts / total) @ ((counts - unit) / max(total - unit, 1e-300)))

    def compute_entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / total
        return float(-shares @ np.log(shares))

    expected_index, max_index = (
        compute_pair_share(by_class) * compute_pair_share(by_cluster),
        (compute_pair_share(by_class) + compute_pair_share(by_cluster)) / 2,
    )
    mean_entropy = (compute_entropy(by_class) + compute_entropy(by_cluster)) / 2
    mutual_information = max(2 * mean_entropy - compute_entropy(contingency.data), 0)
    return {
        "ari": (compute_pair_share(contingency.data) - expected_index)
        / (max_index - expected_index)
        if max_index - expected_index > 1e-15
        else 1.0,
        "nmi": min(mutual_information / mean_entropy, 1.0) if mean_entropy > 1e-15 else 1.0,
        "purity": float(contingency.max(axis=0).sum() / total),
    }
