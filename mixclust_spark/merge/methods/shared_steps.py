"""The steps that the papers' methods share: embedding the summaries, and refining the borders."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from mixclust_spark.merge.factor_space import embed_in_factor_space
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.mixture import build_result
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.merge.validity import ValidityIndices
from mixclust_spark.merge.verdict import MAX_SEPARATE_CUT
from mixclust_spark.mixture.estimator import SEARCH_ROWS, MixtureEstimator
from mixclust_spark.mixture.sampling import Coreset
from mixclust_spark.summarize.summaries import renumber_groups

SHARED_OPTIONS = {
    "space": MethodOption(str, choices=("auto", "distance")),
    "finish": MethodOption(int, 0, 100),
}

_ITERATIONS = 3  # of EM: enough to move borders, and too few to find other clusters
_MAX_MOVED_SHARE = 0.05  # of the rows, across clean gaps


def with_shared_steps(merge: Callable[..., ClusteringResult]) -> Callable[..., ClusteringResult]:
    """Both steps are off under any distance but "auto", which leaves each paper's procedure as it
    is. Covariates need both, because only the refined mixture can adjust a row."""

    @wraps(merge)
    def run_steps(
        problem: ClusteringInput,
        k: int | None,
        *,
        space: str = "auto",
        finish: int | None = None,
        **options: Any,
    ) -> ClusteringResult:
        is_embedded = (space == "auto" and problem.metric.name == "auto") or bool(
            problem.layout.covariates
        )
        if not (is_embedded or finish) or not (estimator := problem.create_estimator()).variables:
            return merge(problem, k, **options)
        if is_embedded:
            estimator = estimator.select_variables()
            problem = embed_summaries(problem, estimator)
        return refine_boundaries(problem, estimator, merge(problem, k, **options), finish)

    return run_steps


def embed_summaries(problem: ClusteringInput, estimator: MixtureEstimator) -> ClusteringInput:
    """In the space of the variables that the default method would use."""
    numbers = [variable.column for variable in estimator.variables if variable.levels is None]
    if estimator.has_informative_categories or estimator.covariates:
        data = estimator.build_training_set(_draw_from_each_summary(problem))
        summary_ids = problem.weighted_sample[1][data.row_indices]
        points = embed_in_factor_space(data, summary_ids, problem.summaries.weights)
        return replace(problem, space="factors", coordinates=points)
    if numbers:
        return replace(problem, space="numbers", coordinates=problem.summaries.means[:, numbers])
    return problem


def refine_boundaries(
    problem: ClusteringInput,
    estimator: MixtureEstimator,
    result: ClusteringResult,
    iterations: int | None,
) -> ClusteringResult:
    """Describe each cluster by one component, which then labels rows in place of the summaries."""
    iterations = _ITERATIONS * problem.is_high_dimensional if iterations is None else iterations
    if not (iterations := max(iterations, bool(estimator.covariates))):
        return result
    labels = renumber_groups(result.labels)
    k = int(labels.max()) + 1
    mixture = estimator.describe_labels(labels[problem.weighted_sample[1]], iterations)
    if k == 1 or len(np.unique(mixture.candidate.result.labels)) < k:
        return result
    refined = build_result(problem, mixture, k, refinement_iterations=1)
    moved_share = np.average(refined.labels != labels, weights=problem.summaries.weights)
    follows_gaps = not (estimator.has_informative_categories or estimator.covariates) and (
        ValidityIndices(problem).score_cut(labels) < MAX_SEPARATE_CUT
    )
    if not refined.parameters or (follows_gaps and moved_share > _MAX_MOVED_SHARE):
        return result
    return replace(
        refined,
        selection_reason=result.selection_reason,
        k_scores=result.k_scores,
        diagnostics=result.diagnostics | refined.diagnostics,
    )


def _draw_from_each_summary(problem: ClusteringInput) -> Coreset:
    """Some rows of every summary, which together weigh what it does."""
    (rows, summary_ids), summary_weights = problem.weighted_sample, problem.summaries.weights
    order = np.argsort(summary_ids, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(summary_ids[order], summary_ids[order])
    indices = order[ranks <= 2.5 * SEARCH_ROWS // len(summary_weights)]
    growth = summary_weights / np.bincount(summary_ids[indices], rows.weights[indices])
    weights = rows.weights[indices] * growth[summary_ids[indices]] / summary_weights.sum()
    return Coreset(indices, weights, np.full(len(indices), 1 / problem.effective_sample_size))
