"""The last step of each workflow that makes a model: pool summaries, then calibrate outliers."""

import warnings
from dataclasses import replace

import numpy as np

from mixclust_spark.errors import MixClustWarning
from mixclust_spark.features.disclosure import cap_dominant_weights, clip_extreme_values
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model import pooling
from mixclust_spark.model.calibration import calibrate_outliers, recalibrate_outliers
from mixclust_spark.model.clustering import COLUMN_DIAGNOSTICS
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.mean_corrections import compute_mean_corrections


def finalize_fit(
    fitted: FittedModel, problem: ClusteringInput, sample: Sample, summary_ids: np.ndarray
) -> FittedModel:
    """Finish a fit or refit. `summary_ids` has the summary of each row of `problem.sample`."""
    rows = problem.sample
    assert rows is not None
    copies = _count_observations(fitted, sample, rows)
    if sample.is_complete:
        summaries = replace(fitted.summaries, row_counts=np.bincount(summary_ids, copies))
        fitted = replace(fitted, summaries=summaries)
    pools = pooling.find_pools(fitted)
    pool_ids, is_protected = pools[summary_ids], pooling.find_protected_summaries(fitted)
    masked = _mask_rows(fitted, rows, copies, pool_ids, is_protected[summary_ids])
    if sample.is_complete:  # a large summary can hold an extreme row, which only its rows show
        pooled = Summaries.from_rows(masked, pool_ids, fitted.metric.level_count, copies)
        pooled = replace(pooled, weights=np.bincount(pool_ids, rows.weights))
    else:
        pooled = pooling.merge_into_pools(fitted, pools)
    fitted = pooling.replace_summaries(fitted, pools, pooled)

    clustering, labels = fitted.clustering, fitted.labeller.label(rows)
    order = np.argsort(clustering.ids)
    cluster_indices = order[np.searchsorted(clustering.ids, labels, sorter=order)]
    if sample.is_complete and len(np.unique(labels)) == len(order):
        # Pooling moves a few rows between nearest summaries, and the sizes must stay exact.
        cluster_weights = np.zeros(clustering.membership.shape)
        np.add.at(cluster_weights, (pool_ids, cluster_indices), rows.weights)
        clustering = replace(
            clustering, membership=cluster_weights / cluster_weights.sum(1)[:, None]
        )
    corrections = compute_mean_corrections(
        pooled, clustering.membership, masked, copies, pool_ids, cluster_indices
    )
    fitted = replace(fitted, clustering=replace(clustering, corrections=corrections))
    covering_rows, _ = problem.weighted_sample
    return calibrate_outliers(fitted, covering_rows, copies, problem.observation_count)


def finalize_update(
    updated: FittedModel, previous: FittedModel, sample: Sample, rows: EncodedRows
) -> FittedModel:
    """Finish the update of `previous` by the table that `sample` and its encoded `rows` are of."""
    copies = _count_observations(updated, sample, rows)
    return recalibrate_outliers(pooling.pool_summaries(updated), previous, rows, copies)


def finalize_recluster(fitted: FittedModel) -> FittedModel:
    """Pool what was exempt before: summaries of a former tiny cluster, or of an earlier format."""
    with use_driver_threads():
        if (pooled := pooling.pool_summaries(fitted)) is fitted:
            return fitted
        return recalibrate_outliers(
            pooled, fitted, fitted.synthetic_rows.take_rows(slice(0)), np.empty(0)
        )


def finalize_merge(merged: FittedModel, previous: FittedModel) -> FittedModel:
    """Remove the components and summaries of each tiny cluster of `previous` that was merged.

    A rule that sends a few rows elsewhere than their surroundings must say where they are. So they
    stay, with a warning, if a label would otherwise change.
    """
    is_hidden = pooling.find_protected_summaries(merged) & ~pooling.find_protected_summaries(
        previous
    )
    if not is_hidden.any():
        return merged
    old, clustering = previous.clustering, merged.clustering
    if len(retained_ids := np.setdiff1d(old.ids, old.labels[is_hidden])):
        with use_driver_threads():
            assigner = old.assigner.retain_clusters(previous.stored_input, retained_ids)
            (survivor,) = np.unique(clustering.labels[is_hidden])
            ids = np.where(np.isin(assigner.clusters, clustering.ids), assigner.clusters, survivor)
            clustering = replace(
                clustering,
                assigner=assigner.with_clusters(ids.astype(np.int32)),
                diagnostics={k: v for k, v in old.diagnostics.items() if k in COLUMN_DIAGNOSTICS},
            )
            pooled = finalize_recluster(replace(merged, clustering=clustering))
            rows = previous.synthetic_rows
            if np.array_equal(pooled.labeller.label(rows), merged.labeller.label(rows)):
                return pooled
    warnings.warn(
        "The model still holds the values of the merged cluster of under 5 rows, because its rows "
        "would otherwise get another label. To remove them, merge it with its runnerUp in "
        "explain, or call recluster with a lower k.",
        MixClustWarning,
        stacklevel=3,
    )
    return merged


def count_copies(sample: Sample, plan: ColumnPlan, rows: EncodedRows) -> np.ndarray:
    """(rows,) how many rows of `sample` each of the distinct encoded `rows` stands for."""
    if sample.copies.sum() == rows.row_count:
        return np.ones(rows.row_count)
    hashes = plan.encoder.encode_rows(plan.to_raw(sample.values)).compute_hashes()
    distinct, inverse = np.unique(np.append(rows.compute_hashes(), hashes), return_inverse=True)
    row_groups, sample_groups = np.split(inverse, [rows.row_count])
    totals = np.bincount(sample_groups, sample.copies, len(distinct))
    # Rows that differ only in unlisted values encode alike, and share their total.
    return np.maximum(totals[row_groups] / np.bincount(row_groups)[row_groups], 1)


def _count_observations(fitted: FittedModel, sample: Sample, rows: EncodedRows) -> np.ndarray:
    if fitted.settings.has_count_weights and sample.is_complete:
        return rows.weights
    return count_copies(sample, fitted.plan, rows)


def _mask_rows(
    fitted: FittedModel,
    rows: EncodedRows,
    copies: np.ndarray,
    pool_ids: np.ndarray,
    is_protected: np.ndarray,
) -> EncodedRows:
    """`rows` with extreme values clipped and dominant weights capped, where `is_protected`."""
    numbers = np.where(
        is_protected[:, None], clip_extreme_values(rows.numbers, copies), rows.numbers
    )
    weights = rows.weights
    if not fitted.settings.has_count_weights:
        weights = np.where(is_protected, cap_dominant_weights(weights, pool_ids, copies), weights)
    return rows._replace(numbers=numbers, weights=weights)
