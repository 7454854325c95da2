"""Splitting a cluster: its rows are clustered separately, and the new assigner is nested."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.disclosure import clip_extreme_values
from mixclust_spark.limits import MAX_K, MIN_SPLIT_ROWS
from mixclust_spark.merge.interface import ClusteringInput, Verdict
from mixclust_spark.model.assigners.base import AssignedRows, Assigner, transfer_to_summaries
from mixclust_spark.model.assigners.nested import DELEGATED, NestedAssigner
from mixclust_spark.model.clustering import Clustering, find_clusters
from mixclust_spark.model.edits import record_edit, validate_cluster_id
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import check_setting
from mixclust_spark.progress import log_stage
from mixclust_spark.summarize.initialization import assign_to_summaries, initialize_summaries
from mixclust_spark.summarize.radius import SUMMARIZERS
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import as_batch_table, draw_model_sample
from mixclust_spark.workflows.sampling import EncodedSample

_MIN_SUMMARIES_PER_PART = 10
_SCALING_ITERATIONS = 50


def split_cluster(fitted: FittedModel, id_: Any, frame: Any, k: Any) -> FittedModel:
    id_, k = validate_cluster_id(fitted, id_), check_setting("k", k)
    max_k = MAX_K + 1 - len(fitted.clustering.ids)
    if not 2 <= k <= max_k:
        raise MixClustError(f"k is the number of parts, from 2 to {max_k:,}; got {k}.")
    with log_stage("Profiling"):
        sample = draw_model_sample(fitted, as_batch_table(frame))
        _, rows, observations = EncodedSample.from_sample(
            sample, fitted.plan, fitted.settings.weightsAreCounts
        )
    with log_stage("Splitting"), use_driver_threads():
        cluster_rows = rows.take_rows(fitted.labeller.label(rows) == id_)
        observations = max(
            observations * cluster_rows.weights.sum() / rows.weights.sum(), cluster_rows.row_count
        )
        if cluster_rows.row_count < k or observations < k * MIN_SPLIT_ROWS * (1 - 1e-9):
            location = "" if sample.is_complete else " in the table's sample"
            raise MixClustError(
                f"Cluster {id_} is too small to split into {k}: it has {observations:,.0f} rows"
                f"{location}, {cluster_rows.row_count:,} of them distinct, and each part needs "
                f"{MIN_SPLIT_ROWS}. Pass more of its rows, or a lower k."
            )
        members = AssignedRows(
            cluster_rows, fitted.centres.find_nearest_indices(cluster_rows), fitted.metric.offsets
        )
        inner, verdict = _fit_parts(fitted, members, observations, k, id_)
        return _insert_parts(fitted, id_, members, inner, verdict)


def _fit_parts(
    fitted: FittedModel, members: AssignedRows, observations: float, k: int, id_: int
) -> tuple[Assigner, Verdict | None]:
    """An assigner that gives the parts their ids, and its verdict."""
    settings, rows, groups = fitted.settings, members.rows, members.summary_ids
    if len(np.unique(groups)) < _MIN_SUMMARIES_PER_PART * k:
        summarizer, budget = SUMMARIZERS[settings.summarizer], _MIN_SUMMARIES_PER_PART * k
        start = initialize_summaries(summarizer, rows, fitted.metric, budget, None).summaries
        groups = assign_to_summaries(start, rows, fitted.metric)[1]
    problem = fitted.build_subset_input(rows, groups, observations)
    problem = fitted.clustering.restrict_input(problem, keep_views=True)
    min_size = settings.get_min_cluster_share(fitted.sizes.sum()) * fitted.sizes.sum()
    min_share = min_size / fitted.sizes[fitted.clustering.ids == id_][0]
    # `NearestSummary` cannot separate rows that share a stored summary, but a mixture can.
    for method, options in ((settings.method, settings.methodParams or {}), ("mixture", {})):
        clustering = find_clusters(problem, method, k, options, min_share * rows.weights.sum())
        inner = transfer_to_summaries(
            clustering.assigner, fitted.build_clustering_input(), problem.summaries
        )
        sizes = np.bincount(inner.label_members(members.rows, members.summary_ids), rows.weights, k)
        if np.count_nonzero(sizes) == k:
            ids = np.append(id_, fitted.next_id + np.arange(k - 1)).astype(np.int32)
            ranks = np.argsort(np.argsort(-(sizes / sizes.sum()).round(12), kind="stable"))
            return inner.with_clusters(ids[ranks[inner.clusters]]).set_reference_statistics(
                members
            ), clustering.verdict
    cause = f"small for minClusterSize={settings.minClusterSize:,}" if min_share else "uniform"
    raise MixClustError(f"Cluster {id_} is too {cause} to split into {k}. Try a lower k.")


def _insert_parts(
    fitted: FittedModel, id_: int, members: AssignedRows, inner: Assigner, verdict: Verdict | None
) -> FittedModel:
    previous, summaries, ids = fitted.clustering, fitted.summaries, np.unique(inner.clusters)
    is_other, rows = previous.ids != id_, members.rows
    part_indices = np.searchsorted(ids, inner.label_members(members.rows, members.summary_ids))
    masked = rows._replace(numbers=clip_extreme_values(rows.numbers, np.ones(rows.row_count)))
    parts = Summaries.from_rows(masked, part_indices, fitted.metric.level_count)
    stored = replace(fitted.build_clustering_input(), sample=rows, summary_ids=members.summary_ids)
    part_weights = _distribute_weights(
        stored, inner, previous.membership[:, ~is_other] * summaries.weights[:, None], parts
    )

    centroids = np.hstack(summaries.centroids)
    corrections = (
        np.zeros((len(is_other), centroids.shape[1]))
        if previous.corrections is None
        else previous.corrections
    )
    shifts = (
        np.hstack(parts.centroids) - part_weights.T @ centroids / part_weights.sum(axis=0)[:, None]
    )
    assigner = previous.assigner
    outer = assigner.with_clusters(np.where(assigner.clusters == id_, DELEGATED, assigner.clusters))
    clustering: Clustering = replace(
        previous,
        assigner=NestedAssigner.from_assigners(outer, inner),
        ids=np.append(previous.ids[is_other], ids),
        membership=np.hstack(
            [previous.membership[:, is_other], part_weights / summaries.weights[:, None]]
        ),
        corrections=np.vstack([corrections[is_other], shifts]),
        verdict=_get_weaker_verdict(previous.verdict, verdict),
        edited=previous.edited | dict.fromkeys(ids.tolist(), 1),
    )
    moved_share = float(part_weights[:, 1:].sum() / summaries.weights.sum())
    return record_edit(fitted, clustering, moved_share, splits={id_: tuple(ids.tolist())})


def _distribute_weights(
    stored: ClusteringInput, inner: Assigner, weights: np.ndarray, parts: Summaries
) -> np.ndarray:
    """(summaries, parts) `weights` divided among `parts` by iterative proportional fitting."""
    part_weights = inner.compute_membership(stored)[:, np.unique(inner.clusters)] + 1e-9
    for _ in range(_SCALING_ITERATIONS):
        part_weights *= parts.weights / part_weights.sum(axis=0)
        part_weights *= weights / np.maximum(part_weights.sum(axis=1, keepdims=True), 1e-300)
    return part_weights


def _get_weaker_verdict(parent: Verdict | None, parts: Verdict | None) -> Verdict | None:
    if parent is None or parts is None or parent == "none":
        return parts if parent == "none" else None
    return max(parent, parts, key=get_args(Verdict.__value__).index)
