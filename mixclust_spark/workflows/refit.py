"""The passes of a refit: the whole table is summarized again, and the clusters are updated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import Field, FieldIndex, check_present
from mixclust_spark.features.imputation import fit_imputer
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample
from mixclust_spark.merge.interface import ClusteringInput, Verdict
from mixclust_spark.merge.verdict import classify_separation
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.assigners.base import AssignedRows, Assigner, transfer_to_summaries
from mixclust_spark.model.cluster_changes import ClusterChangeDetector
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.level_refit import refit_levels
from mixclust_spark.model.size_bounds import restore_size_bounds
from mixclust_spark.progress import log_stage
from mixclust_spark.summarize.append import reuse_initial_summaries
from mixclust_spark.summarize.initialization import InitialSummaries
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.radius import SUMMARIZERS
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.align import compute_in_distribution_cost
from mixclust_spark.workflows.collapse_check import check_collapsed_columns
from mixclust_spark.workflows.comparison import mask_columns
from mixclust_spark.workflows.finalization import finalize_fit
from mixclust_spark.workflows.named_columns import check_not_clustered
from mixclust_spark.workflows.sampling import (
    NO_ROWS,
    EncodedSample,
    count_weighted_rows,
    draw_sample,
)
from mixclust_spark.workflows.summarization import get_start_capacity, summarize_table
from mixclust_spark.workflows.tracking import rescale_columns, track_drift
from mixclust_spark.workflows.unit_check import check_units, find_unit_changes

_MAX_MOVED_SHARE = 0.02  # of the rows in one refit; the rest of a larger change waits for the next
_ITERATIONS = 2
_UNLIMITED_ITERATIONS = 8
_IMPUTER_ROWS = 4000
_STEP_HALVINGS = 6
_MIN_OUT_OF_DISTRIBUTION_SHARE = 0.8  # of a cluster's rows


def refit_model(previous: FittedModel, frame: Any, force: bool = False) -> FittedModel:
    """The model of the rows of `frame`. `force` skips the checks for a broken feed."""
    table, settings, fields = as_table(frame), previous.settings, previous.plan.fields
    if table.is_known_empty:
        raise MixClustError(NO_ROWS)
    try:
        check_present(fields, table.fields)
    except MixClustError as error:
        hint = "If the change is intended, fit a new model and call alignTo, or pass --fresh."
        raise MixClustError(f"{error} {hint}") from None
    for name in settings.outcomeCols or ():
        check_not_clustered(previous.plan, name)
    input_fields = table.fields

    with log_stage("Profiling"):
        table_rows, weighting = count_weighted_rows(table, settings.weightCol)
        table = table.collect_if_small(fields, weighting, table_rows)
        sample = draw_sample(table, fields, table_rows, weighting, 2 * settings.maxSummaries)
        with use_driver_threads():
            previous_raw = previous.plan.to_raw(sample.values)
            old, replaced_columns, encoded = _adjust_model(previous, sample, previous_raw, force)
            plan = _exclude_new_fields(_refit_imputer(old.plan, encoded), input_fields)
            metric = old.metric
            rows = plan.encoder.encode_rows(encoded.raw, encoded.rows.weights)
            plan = plan.with_rates(encoded.raw, rows, 1.0)

    with log_stage("Summarising"), use_driver_threads():
        nearest, summarizer = old.centres.find_nearest(rows), SUMMARIZERS[settings.summarizer]
        stored = InitialSummaries(old.summaries, old.max_cost)
        capacity = get_start_capacity(settings, sample)
        start = reuse_initial_summaries(stored, summarizer, rows, nearest, metric, capacity)
        summarized = summarize_table(
            table, weighting, settings, plan, metric, start, rows, sample.is_complete
        )

    with log_stage("Following the rows"), use_driver_threads():
        problem = summarized.build_clustering_input(settings, plan, encoded.effective_sample_size)
        detector = ClusterChangeDetector(old, problem, summarized.centres)
        members = AssignedRows.from_input(problem)
        assigner = transfer_to_summaries(old.clustering.assigner, problem, old.summaries)
        if replaced_columns:  # the old assigner cannot read them, so its labels are no baseline
            assigner = _update_without_limit(assigner, members)
            summaries, other_columns = mask_columns(old, rows, replaced_columns)
            nearest = Centroids(summaries, metric).find_nearest(other_columns)
        baseline_labels = old.clustering.assigner.label_members(rows, nearest.indices[0])
        assigner = detector.remove_retired_clusters(assigner)
        assigner = _renumber_out_of_distribution_clusters(
            assigner, old, rows, baseline_labels, nearest.costs[0]
        )
        next_id = max(old.next_id, int(assigner.clusters.max()) + 1)
        assigner = _update_with_limit(detector.add_new_clusters(assigner, next_id), members)

        clustering = old.clustering.replace_assigner(_drop_empty_parts(assigner, problem), problem)
        clustering = restore_size_bounds(clustering, problem, settings, sample.is_complete)
        clustering = replace(clustering, verdict=_classify_clusters(clustering, problem))
        next_id = max(old.next_id, int(clustering.ids.max()) + 1)
        fitted = replace(
            summarized.build_model(settings, plan, problem, clustering, next_id),
            stored_baseline_weights=detector.compute_baseline_weights(clustering),
            provenance=previous.provenance,
        )
        fitted = finalize_fit(fitted, problem, sample, summarized.summary_ids)
        old_labels = previous.labeller.label(previous.plan.encoder.encode_rows(previous_raw))
        labels = fitted.labeller.label(plan.encoder.encode_rows(plan.to_raw(sample.values)))
        moved_share = math.fsum(sample.weights[labels != old_labels]) / math.fsum(sample.weights)
        alignment = Alignment.from_ids(moved_share, clustering.ids, old.clustering.ids, {}, {})
        return replace(fitted, alignment=alignment)


def _adjust_model(
    previous: FittedModel, sample: Sample, raw: np.ndarray, force: bool
) -> tuple[FittedModel, list[int], EncodedSample]:
    """`previous` with the units, levels and positions of the rows of `sample`; the columns whose
    values were replaced; and those rows under the new plan."""
    weights_are_counts = previous.settings.weightsAreCounts
    encoded = EncodedSample.from_sample(sample, previous.plan, weights_are_counts, raw)
    if not force:
        check_collapsed_columns(previous, sample, encoded, is_whole_table=True)
    changes = find_unit_changes(previous, encoded, is_whole_table=True)
    if not force:
        check_units(previous, changes)
    rescaled = rescale_columns(previous, changes)
    fitted, replaced_columns = refit_levels(rescaled, sample, raw, is_whole_table=True)
    if fitted is not previous:
        encoded = EncodedSample.from_sample(sample, fitted.plan, weights_are_counts)
    return track_drift(fitted, encoded), replaced_columns, encoded


def _refit_imputer(plan: ColumnPlan, encoded: EncodedSample) -> ColumnPlan:
    encoder = replace(plan, imputer=None).encoder
    rows = encoder.encode_rows(encoded.raw[:_IMPUTER_ROWS], encoded.rows.weights[:_IMPUTER_ROWS])
    return replace(plan, imputer=fit_imputer(plan, rows, plan.imputer))


def _drop_empty_parts(assigner: Assigner, problem: ClusteringInput) -> Assigner:
    """Drop the components without rows, whose parameters describe deleted rows."""
    rows, summary_ids = problem.weighted_sample
    by_part = assigner.with_clusters(np.arange(len(assigner.clusters), dtype=np.int32))
    occupied = np.unique(by_part.label_members(rows, summary_ids))
    if len(occupied) == len(assigner.clusters):
        return assigner
    by_part = by_part.retain_clusters(problem, occupied)
    return by_part.with_clusters(assigner.clusters[by_part.clusters])


def _classify_clusters(clustering: Clustering, problem: ClusteringInput) -> Verdict:
    if len(clustering.ids) == 1:
        return "none"
    row_labels = clustering.assigner.label_members(*problem.weighted_sample)
    return classify_separation(problem, clustering.labels, row_labels)


def _update_without_limit(assigner: Assigner, members: AssignedRows) -> Assigner:
    """Update `assigner` until the labels converge, or until a cluster would become empty."""
    labels = assigner.label_members(members.rows, members.summary_ids)
    for _ in range(_UNLIMITED_ITERATIONS):
        moved = assigner.apply_moment_shift(members, 1.0)
        moved_labels = moved.label_members(members.rows, members.summary_ids)
        if len(np.unique(moved_labels)) < len(np.unique(labels)):
            break
        if np.array_equal(moved_labels, labels):
            return moved
        assigner, labels = moved, moved_labels
    return assigner


def _update_with_limit(assigner: Assigner, members: AssignedRows) -> Assigner:
    """Apply the change in the rows' moments, in a step that relabels at most `_MAX_MOVED_SHARE`."""
    rows, summary_ids = members.rows, members.summary_ids
    initial_labels = assigner.label_members(rows, summary_ids)
    for _ in range(_ITERATIONS):
        for step in 0.5 ** np.arange(_STEP_HALVINGS):
            moved = assigner.apply_moment_shift(members, float(step))
            is_relabelled = moved.label_members(rows, summary_ids) != initial_labels
            if np.average(is_relabelled, weights=rows.weights) <= _MAX_MOVED_SHARE:
                break
        else:
            return assigner
        if step < 1:
            return moved
        assigner = moved
    return assigner.set_reference_statistics(members)


def _renumber_out_of_distribution_clusters(
    assigner: Assigner, old: FittedModel, rows: EncodedRows, labels: np.ndarray, costs: np.ndarray
) -> Assigner:
    """Give a new id to each cluster whose rows are far from all earlier rows."""

    def find_distant_clusters(cost: float) -> np.ndarray:
        distant_weights = np.bincount(labels, rows.weights * (costs > cost))
        return np.flatnonzero(
            distant_weights > _MIN_OUT_OF_DISTRIBUTION_SHARE * np.bincount(labels, rows.weights)
        )

    ids = np.arange(old.next_id, dtype=np.int32)
    if len(find_distant_clusters(old.max_cost)):
        distant_ids = np.intersect1d(
            find_distant_clusters(compute_in_distribution_cost(old)), assigner.clusters
        )
        # If every cluster is distant, the whole table has moved, and the ids stay.
        if len(distant_ids) < len(np.unique(labels)):
            ids[distant_ids] = old.next_id + np.arange(len(distant_ids))
    return assigner.with_clusters(ids[assigner.clusters])


def _exclude_new_fields(plan: ColumnPlan, fields: list[Field]) -> ColumnPlan:
    index, known = FieldIndex(fields), {name.lower() for name in plan.excluded}
    used = {field for planned in plan.fields for field in index.find_counterparts(planned)}
    new_names = [f.name for f in fields if f not in used and f.name.lower() not in known]
    return replace(
        plan, excluded=plan.excluded | dict.fromkeys(new_names, "not in the table at the fit")
    )
