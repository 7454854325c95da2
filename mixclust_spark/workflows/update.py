"""The passes of an update: new rows join the stored summaries, and the clusters are updated."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.disclosure import clip_extreme_values
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import check_present
from mixclust_spark.features.sample import Sample
from mixclust_spark.limits import MAX_K
from mixclust_spark.model.alignment import Alignment, describe_change
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.level_refit import refit_levels
from mixclust_spark.model.size_bounds import restore_size_bounds
from mixclust_spark.progress import log_stage
from mixclust_spark.summarize.append import absorb_rows, absorb_summaries, extend_initial_summaries
from mixclust_spark.summarize.initialization import InitialSummaries
from mixclust_spark.summarize.inverted_index import build_centroids, build_inverted_index
from mixclust_spark.summarize.partitions import SummaryPass
from mixclust_spark.summarize.radius import SUMMARIZERS
from mixclust_spark.summarize.shrink import find_merge_groups
from mixclust_spark.summarize.summaries import renumber_groups
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.align import estimate_contingency, inherit_cluster_ids
from mixclust_spark.workflows.collapse_check import check_collapsed_columns
from mixclust_spark.workflows.finalization import count_copies, finalize_update
from mixclust_spark.workflows.fit import recluster
from mixclust_spark.workflows.sampling import (
    NO_ROWS,
    EncodedSample,
    count_weighted_rows,
    draw_sample,
)
from mixclust_spark.workflows.unit_check import MIN_ROW_COUNT, check_units, find_unit_changes

_REFIT_GROWTH = 1.5
_NEW_GROUP_GROWTH = 2.0  # a new group has grown this many times as much as the table
_RETRIED_BATCH = "These are the rows of an earlier update, and are not added again."


def update_model(fitted: FittedModel, frame: Any, force: bool = False) -> FittedModel:
    """The model of the old rows and those of `frame`. `force` skips the broken-feed checks."""
    table, plan, settings = as_table(frame), fitted.plan, fitted.settings
    if table.is_known_empty:
        return _mark_unchanged(fitted)
    check_present(plan.fields, table.fields)
    with log_stage("Profiling"):
        try:
            table_rows, weighting = count_weighted_rows(table, settings.weightCol)
        except MixClustError as error:
            if str(error) == NO_ROWS:  # an empty batch is no error
                return _mark_unchanged(fitted)
            raise
        batch = f"{table.compute_checksum() % 2**64:016x}"
        batches = fitted.provenance.get("batches", [])
        if batch in batches:
            warnings.warn(_RETRIED_BATCH, MixClustWarning, stacklevel=3)
            return _mark_unchanged(fitted)
        table = table.collect_if_small(plan.fields, weighting, table_rows)
        sample = draw_sample(table, plan.fields, table_rows, weighting, 2 * settings.maxSummaries)
        with use_driver_threads():
            raw = plan.to_raw(sample.values)
            encoded = EncodedSample.from_sample(sample, plan, settings.weightsAreCounts, raw)
            if not force:
                check_collapsed_columns(fitted, sample, encoded, is_whole_table=False)
                check_units(fitted, find_unit_changes(fitted, encoded, is_whole_table=False))
            fitted = refit_levels(fitted, sample, raw, is_whole_table=False).fitted
            if fitted.plan is not plan:
                encoded = EncodedSample.from_sample(
                    sample, plan := fitted.plan, settings.weightsAreCounts
                )
            rows = encoded.rows

    with log_stage("Summarising"), use_driver_threads():
        grown = _absorb_batch(fitted, table, weighting, sample, rows)

    reclustered = recluster(grown, settings)
    with log_stage("Matching clusters"), use_driver_threads():
        updated = _preserve_previous_clusters(
            _inherit_ids(reclustered, fitted), fitted, grown.baseline_weights
        )
        new_share = 1 - fitted.summaries.weights.sum() / grown.summaries.weights.sum()
        means = clip_extreme_values(rows.numbers, np.ones(rows.row_count)).mean(
            axis=0, dtype=np.float64
        )
        updated = replace(
            updated,
            plan=plan.with_rates(encoded.raw, rows, new_share),
            histograms=fitted.histograms and fitted.histograms.add_rows(rows, new_share),
            batch_means=means if rows.row_count >= MIN_ROW_COUNT else fitted.batch_means,
            provenance=fitted.provenance | {"batches": [*batches, batch]},
        )
        return finalize_update(updated, fitted, sample, rows)


def _preserve_previous_clusters(
    reclustered: FittedModel, old: FittedModel, baseline_weights: np.ndarray
) -> FittedModel:
    """The clusters of `old` plus the new groups of `reclustered`, or else `reclustered` itself.

    Real tables have several local optima of similar quality, and a few rows can switch a fit
    between them. So the clusters are replaced only after growth by `_REFIT_GROWTH`, and never if
    the user has named or edited one.
    """
    weights, candidate = reclustered.summaries.weights, reclustered.clustering
    growth, is_guided = weights.sum() / baseline_weights.sum(), bool(old.settings.guiding_param)
    is_user_edited = old.clustering.is_user_edited or is_guided  # `reclustered` is unguided
    if growth >= _REFIT_GROWTH and not is_user_edited:
        return reclustered
    has_grown = reclustered.sizes >= _NEW_GROUP_GROWTH * growth * (
        baseline_weights @ candidate.membership
    )
    new_groups = candidate.ids[has_grown & (candidate.ids >= old.next_id)]
    max_k = (
        (None if is_user_edited else reclustered.settings.k) or reclustered.settings.maxK or MAX_K
    )
    capacity = max(max_k - len(old.clustering.ids), 0)
    if is_guided and not old.clustering.is_user_edited:  # a gate cannot add a cluster
        capacity = 0
    if len(new_groups) > capacity and not is_user_edited:  # old clusters must merge
        return reclustered
    new_ids, is_new = np.full(len(weights), -1), np.isin(candidate.labels, new_groups[:capacity])
    new_ids[is_new] = old.next_id + renumber_groups(candidate.labels[is_new])

    problem = reclustered.build_clustering_input()
    if (clustering := old.clustering.update_clusters(problem, old.summaries, new_ids)) is None:
        return reclustered
    if growth >= _REFIT_GROWTH:  # the verdict is then judged again from the summaries
        clustering = replace(clustering, verdict=None)
    clustering = restore_size_bounds(clustering, problem, reclustered.settings, is_exact=False)
    preserved = replace(reclustered, clustering=clustering)
    has_small_cluster = preserved.sizes.min() <= problem.min_cluster_share * weights.sum() * (
        1 - 1e-9
    )
    if not is_user_edited and (
        has_small_cluster or not np.isin(old.clustering.ids, clustering.ids).all()
    ):
        return reclustered
    current, earlier = estimate_contingency(preserved, old), estimate_contingency(old, preserved)
    ids, old_ids = clustering.ids, np.sort(old.clustering.ids)
    return replace(
        preserved,
        next_id=max(old.next_id, int(ids.max()) + 1),
        alignment=describe_change(
            current, earlier, ids, old_ids, earlier.compute_moved_share(old_ids, ids)
        ),
        stored_baseline_weights=np.where(is_new, weights / growth, baseline_weights),
    )


def _inherit_ids(updated: FittedModel, old: FittedModel) -> FittedModel:
    current, earlier = estimate_contingency(updated, old), estimate_contingency(old, updated)
    return inherit_cluster_ids(updated, old, current, earlier, is_appended=True)


def _mark_unchanged(fitted: FittedModel) -> FittedModel:
    ids = tuple(sorted(fitted.clustering.ids.tolist()))
    return replace(fitted, alignment=Alignment(0.0, ids, (), (), {}, {}))


def _absorb_batch(
    fitted: FittedModel, table: Table, weighting: Weighting, sample: Sample, rows: EncodedRows
) -> FittedModel:
    """Add `rows` to the summaries. The clustering of the result is stale."""
    plan, metric, stored_count = fitted.plan, fitted.metric, len(fitted.summaries)
    summarizer, budget = fitted.settings.summarizer, fitted.settings.maxSummaries
    start = InitialSummaries(fitted.summaries, fitted.max_cost)
    start = extend_initial_summaries(start, SUMMARIZERS[summarizer], rows, metric, budget)
    if sample.is_complete:
        copies = count_copies(sample, plan, rows)
        summaries = absorb_rows(start.summaries, stored_count, rows, metric, copies)
    else:
        capacity = len(start.summaries) + budget // 10
        shortlists = build_inverted_index(start.summaries, metric, rows)
        centers = build_centroids(start.summaries, metric, start.max_cost, shortlists)
        summary_pass = SummaryPass(
            plan.encoder, centers, start.max_cost, weighting.units, summarizer, capacity
        )
        added = summary_pass.collect_summaries(
            table.map_reduce(plan, weighting, summary_pass.map, summary_pass.reduce)
        )
        summaries = absorb_summaries(start, stored_count, added, metric)
    groups = find_merge_groups(summaries, metric, budget)
    baseline_weights = np.bincount(groups[:stored_count], fitted.baseline_weights, groups.max() + 1)
    summaries = summaries.merge_groups(groups)
    return replace(
        fitted,
        summaries=summaries,
        max_cost=start.max_cost,
        shortlists=None,
        stored_baseline_weights=baseline_weights,
    )
