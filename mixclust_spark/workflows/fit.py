"""The sequence of passes in a fit, for any backend."""

import warnings
from dataclasses import replace
from typing import Any

from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.distances import make_metric
from mixclust_spark.features.fields import find_fields, select_fields
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.assigners.base import AssignedRows
from mixclust_spark.model.clustering import Clustering, find_clusters
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import RESERVED_REASONS, Settings
from mixclust_spark.model.size_bounds import SizeBounds, find_bounded_clusters
from mixclust_spark.progress import log_stage
from mixclust_spark.selection.planning import build_column_plan
from mixclust_spark.summarize.initialization import initialize_summaries
from mixclust_spark.summarize.radius import SUMMARIZERS
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.finalization import finalize_fit
from mixclust_spark.workflows.guidance import Guidance, get_guiding_field, read_guiding_column
from mixclust_spark.workflows.named_columns import get_outcome_field
from mixclust_spark.workflows.sampling import NO_ROWS, count_weighted_rows, draw_sample
from mixclust_spark.workflows.summarization import get_start_capacity, summarize_table


def fit(frame: Any, settings: Settings) -> FittedModel:
    table = as_table(frame)
    if table.is_known_empty:
        raise MixClustError(NO_ROWS)
    reserved = {
        settings.predictionCol: "named like the output column",
        settings.outlierCol or "": "named like the outlier column",
        settings.nameCol or "": "named like the column for names",
        settings.probabilityCol or "": "named like the column for probabilities",
        settings.weightCol or "": "the row weight",
    }
    for name in settings.outcomeCols or ():
        get_outcome_field(table, name)
    for param, reason in RESERVED_REASONS.items():
        for name in settings.list_columns(param):
            reserved |= {field.name: reason for field in find_fields(table.fields, name, param)}
    requests, left_out = select_fields(
        table.fields,
        inputs=settings.inputCols,
        excluded=settings.excludeCols or (),
        categorical=settings.categoricalCols or (),
        ordinal=settings.ordinalCols or {},
        weights=settings.columnWeights or {},
        roles=settings.roles,
        missing=settings.missingValues or {},
        reserved={name: reason for name, reason in reserved.items() if name},
        covariates=settings.covariateCols or (),
    )
    max_summaries, seed = settings.maxSummaries, settings.seed % 2**32

    with log_stage("Profiling"):
        row_count, weighting = count_weighted_rows(table, settings.weightCol)
        if settings.weightCol is None:  # otherwise the total weight is known after the next pass
            SizeBounds.from_settings(settings, row_count, is_exact=True).check_feasible()
        fields = [request.field for request in requests]
        guiding_field = get_guiding_field(table, settings)
        table = table.collect_if_small(
            [*fields, *filter(None, [guiding_field])], weighting, row_count
        )
        guiding_column = guiding_field and read_guiding_column(
            table, fields, guiding_field, weighting, settings
        )
        sample = draw_sample(table, fields, row_count, weighting, min_rows=2 * max_summaries)
        with use_driver_threads():
            scaling, distance = settings.scaling, settings.distance
            plan, rows, effective_sample_size = build_column_plan(
                requests,
                left_out,
                sample,
                scaling,
                distance,
                seed,
                settings.weightsAreCounts,
                settings.asOf,
            )
            metric = make_metric(settings.distance, plan, rows)
            guidance = None
            if guiding_column and settings.guiding_param:
                guidance = Guidance.from_column(guiding_column, plan, settings)

    with log_stage("Summarising"), use_driver_threads():
        summarizer = SUMMARIZERS[settings.summarizer]
        radius = (settings.methodParams or {}).get("radius")
        start = initialize_summaries(
            summarizer, rows, metric, get_start_capacity(settings, sample), radius
        )
        summarised = summarize_table(
            table, weighting, settings, plan, metric, start, rows, sample.is_complete
        )

    with log_stage("Merging"), use_driver_threads():
        problem = summarised.build_clustering_input(settings, plan, effective_sample_size)
        problem = replace(problem, guide=guidance.guide.merge) if guidance else problem
        clustering = _merge_summaries(problem, settings, sample.is_complete)
        fitted = summarised.build_model(settings, plan, problem, clustering, len(clustering.ids))
        fitted = finalize_fit(fitted, problem, sample, summarised.summary_ids)
        return guidance.annotate_model(fitted) if guidance else fitted


def recluster(fitted: FittedModel, settings: Settings) -> FittedModel:
    """Merge the stored summaries into clusters again, under `settings`."""
    with log_stage("Merging"), use_driver_threads():
        problem, previous = fitted.build_clustering_input(settings), fitted.clustering
        kept = {}
        if "alternative" in previous.diagnostics:  # all columns would give the default again
            problem = previous.restrict_input(problem)
            kept = {key: previous.diagnostics[key] for key in ("alternative", "other_views")}
        clustering = _merge_summaries(problem, settings)
        clustering = replace(clustering, diagnostics=clustering.diagnostics | kept)
    fitted = replace(fitted, settings=settings, clustering=clustering)
    return replace(
        fitted, next_id=len(clustering.ids), alignment=None, stored_baseline_weights=None
    )


def _merge_summaries(
    problem: ClusteringInput, settings: Settings, is_complete: bool = False
) -> Clustering:
    k, options = settings.k, settings.methodParams or {}
    clustering = find_bounded_clusters(
        lambda count, min_size: find_clusters(problem, settings.method, count, options, min_size),
        problem,
        settings,
        is_complete,
    )
    name, expected_k = ("k", k) if k else ("minK", settings.minK)
    if (actual_k := len(clustering.ids)) < expected_k:
        if len(problem.summaries) < expected_k:
            cause = f"the table has only {len(problem.summaries):,} distinct rows or summaries"
        elif settings.minClusterSize:
            cause = f"no more reach minClusterSize={settings.minClusterSize:,}"
        else:
            cause = f"method {settings.method!r} can tell no more apart"
        warnings.warn(
            f"{name}={expected_k} was asked for, but there are {actual_k} clusters: {cause}.",
            MixClustWarning,
            stacklevel=2,
        )
    return replace(
        clustering,
        assigner=clustering.assigner.set_reference_statistics(AssignedRows.from_input(problem)),
    )
