"""Other segmentations of a table, each a model of its own, from one read of its sample."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.limits import DEFAULT_MAX_K
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.merge.methods.mixture import build_result
from mixclust_spark.merge.options import SUMMARIZER_OPTIONS
from mixclust_spark.mixture.alternatives import MAX_OVERLAP, compute_overlap, rank_mixtures
from mixclust_spark.mixture.estimator import FittedMixture
from mixclust_spark.model.assigners.base import AssignedRows
from mixclust_spark.model.clustering import Clustering, build_clustering
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import Settings
from mixclust_spark.model.size_bounds import SizeBounds, find_bounded_clusters
from mixclust_spark.progress import log_stage
from mixclust_spark.summarize.inverted_index import build_centroids
from mixclust_spark.summarize.summaries import Summaries, renumber_groups
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import as_batch_table, draw_model_sample
from mixclust_spark.workflows.finalization import finalize_fit
from mixclust_spark.workflows.sampling import EncodedSample
from mixclust_spark.workflows.summarization import SummarizedTable

_COMPARED_ROWS = 5000


def find_alternatives(fitted: FittedModel, frame: Any, count: int) -> list[FittedModel]:
    """Up to `count` models whose clusters are unlike those of `fitted` and of each other."""
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise MixClustError(f"count must be an integer of at least 1; got {count!r}.")
    settings, plan = _build_unguided_settings(fitted.settings), fitted.plan
    with log_stage("Profiling"):
        sample = draw_model_sample(fitted, as_batch_table(frame))
    with log_stage("Finding alternatives"), use_driver_threads():
        _, rows, observations = EncodedSample.from_sample(sample, plan, settings.weightsAreCounts)
        summarized = _summarize_sample(fitted, rows, sample.is_complete)
        problem = summarized.build_clustering_input(settings, plan, observations)
        bounds = SizeBounds.from_settings(settings, rows.weights.sum(), sample.is_complete)
        bounds.check_feasible()
        min_k = settings.k or max(settings.minK, bounds.min_count)
        max_k = settings.k or min(settings.maxK or max(DEFAULT_MAX_K, min_k), bounds.max_count)
        estimator, rows = problem.create_estimator(), problem.weighted_sample[0]
        if max_k == 1 or not estimator.variables:
            return []
        reference, compared = fitted.labeller.label(rows), rows.take_rows(slice(_COMPARED_ROWS))
        labelings, alternatives = [reference[:_COMPARED_ROWS]], []
        provenance = {
            key: value for key, value in fitted.provenance.items() if key != "holdout_rate"
        }
        for mixture in rank_mixtures(estimator, reference, min_k, max_k):
            clustering = _build_alternative(mixture, problem, settings, sample.is_complete)
            if clustering is None:
                continue
            labels = clustering.assigner.make_label_function(summarized.centres)(compared)
            if any(compute_overlap(labels, o, compared.weights) > MAX_OVERLAP for o in labelings):
                continue  # merged components or moved borders made it like an earlier one
            model = summarized.build_model(settings, plan, problem, clustering, len(clustering.ids))
            model = replace(model, provenance=provenance, events=fitted.events)
            alternatives.append(finalize_fit(model, problem, sample, summarized.summary_ids))
            labelings.append(labels)
            if len(alternatives) == count:
                break
        return alternatives


def _build_unguided_settings(settings: Settings) -> Settings:
    """An alternative is an unguided mixture. A target remains as an outcome."""
    outcomes = list(dict.fromkeys(settings.list_columns("outcomeCols", "targetCol")))
    options = settings.methodParams or {}
    return replace(
        settings,
        method="mixture",
        methodParams={name: options[name] for name in options if name in SUMMARIZER_OPTIONS}
        or None,
        outcomeCols=outcomes or None,
        targetCol=None,
        targetWeight=None,
        knownLabelCol=None,
    )


def _summarize_sample(fitted: FittedModel, rows: EncodedRows, is_complete: bool) -> SummarizedTable:
    """Beyond the sample, the stored summaries are kept for the rare rows that they cover."""
    summary_ids = fitted.centres.find_nearest_indices(rows)
    if is_complete:
        summary_ids = renumber_groups(summary_ids)
        summaries = Summaries.from_rows(rows, summary_ids, fitted.metric.level_count)
        shortlists = None
    else:
        summaries, shortlists = fitted.summaries, fitted.shortlists
        weights = np.bincount(summary_ids, rows.weights, len(summaries))
        growth = weights.sum() / summaries.weights.sum()
        weights = np.where(
            weights > 0, weights, np.minimum(summaries.weights * growth, rows.weights.mean())
        )
        summaries = replace(summaries, weights=weights * rows.weights.sum() / weights.sum())
    centres = build_centroids(summaries, fitted.metric, fitted.max_cost, shortlists)
    return SummarizedTable(
        summaries, fitted.max_cost, shortlists, centres, rows, summary_ids, is_complete
    )


def _build_alternative(
    mixture: FittedMixture, problem: ClusteringInput, settings: Settings, is_complete: bool
) -> Clustering | None:
    """None if the clusters of `mixture` cannot meet k or the size bounds."""

    def find_clusters(k: int | None, min_size: float) -> Clustering:
        count = mixture.candidate.component_count
        fit = mixture if k in (None, count) else mixture.estimator.fit_mixture(k or 1, k or 1)
        return build_clustering(problem, build_result(problem, fit, k), min_size)

    try:
        clustering = find_bounded_clusters(find_clusters, problem, settings, is_complete)
    except MixClustError:
        return None
    count = len(clustering.ids)
    if count < (settings.k or max(settings.minK, 2)) or "modelled" not in clustering.diagnostics:
        return None
    return replace(
        clustering,
        assigner=clustering.assigner.set_reference_statistics(AssignedRows.from_input(problem)),
        diagnostics=clustering.diagnostics | {"alternative": clustering.diagnostics["modelled"]},
    )
