"""The driver side of `MixClustModel.explain`."""

from itertools import pairwise
from typing import Any

import numpy as np

from mixclust_spark.features.columns.base import MIN_NOTABLE_EFFECT, NumericColumn
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.merge.isolation import find_neighbourhoods
from mixclust_spark.model.dependence_search import build_dependence_scorer
from mixclust_spark.model.dependences import Dependence
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.formatting import format_value
from mixclust_spark.report.row_explanations import NeighbourhoodStatistics, RowExplainer
from mixclust_spark.report.statistics import describe_clusters
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.label import label_table

_MIN_ROWS, _MIN_PROPORTION = 10, 0.005
_MIN_RELATIVE_DEVIATION = 0.1  # of a column's overall standard deviation
_UNSEEN_FREQUENCY = 1e-6


def explain_rows(fit: FittedModel, frame: Any) -> Any:
    """Return the labelled `frame` with the explanation columns. It is lazy on Spark."""
    with use_driver_threads():
        explainer = _build_explainer(fit)
    return label_table(fit, frame, fit.settings.output_cols, explainer.describe_rows)


def _build_explainer(fit: FittedModel) -> RowExplainer:
    clusters, number_count = describe_clusters(fit), len(fit.plan.numbers)
    overall, subjects = clusters.overall, clusters.redundancy.subject_ids
    # A few outliers resemble each other, so a small cluster is compared with the whole table.
    is_small = ((clusters.proportions < _MIN_PROPORTION) | (clusters.row_counts < _MIN_ROWS))[
        :, None
    ]
    variances = np.where(is_small, overall.scaled_variances, clusters.scaled_variances)
    frequencies = np.where(is_small, overall.frequencies, clusters.frequencies)
    level_scores = -np.log(np.maximum(frequencies, _UNSEEN_FREQUENCY))
    for span, _ in fit.metric.blocks:  # subtract the entropy
        level_scores[:, span] -= (frequencies * level_scores)[:, span].sum(axis=1, keepdims=True)
    level_scores[:, fit.plan.offsets[-1] :] = 0  # indicators
    level_scores[:, list(fit.plan.layout.redundant_levels)] = 0  # redundant with another column
    means = np.where(is_small, overall.scaled_means, clusters.scaled_means)
    phrases = _list_phrases(fit.plan)
    level_phrases = phrases[2 * number_count :]
    scorer = build_dependence_scorer(fit.plan, fit.dependences)
    subject_ids = [*subjects[:number_count], *subjects]
    for dependence in scorer.dependences:
        target = scorer.readers[dependence.target]
        term = target.column_index if target.keys is None else 2 * number_count + target.first_code
        subject_ids += [subject_ids[term]] * 2
        phrases += _describe_violations(fit.plan, dependence)
    return RowExplainer(
        np.ascontiguousarray(means, np.float32),
        _compute_inverse_scales(variances, overall.scaled_variances),
        np.ascontiguousarray(level_scores, np.float32),
        np.array(subject_ids, np.int64),
        phrases,
        scorer,
        _describe_neighbourhoods(fit, level_phrases) if fit.settings.outlierCol else None,
    )


def _describe_neighbourhoods(fit: FittedModel, level_phrases: list[str]) -> NeighbourhoodStatistics:
    summaries, (neighbours, weights) = fit.summaries, find_neighbourhoods(fit.summaries, fit.metric)
    mixing = np.zeros((len(weights), len(weights)))
    np.put_along_axis(mixing, neighbours, weights, axis=1)
    means, frequencies = mixing @ summaries.means, mixing @ summaries.level_frequencies
    variances = mixing @ (summaries.variances + summaries.means**2) - means**2
    overall_variances = summaries.merge_groups(np.zeros(len(summaries), int)).variances
    codes = [a + frequencies[:, a:b].argmax(axis=1) for a, b in pairwise(fit.metric.offsets)]
    modes = np.array(codes, np.int32).reshape(-1, len(summaries)).T
    scores = -np.log(np.maximum(1 - np.take_along_axis(frequencies, modes, 1), _MIN_PROPORTION))
    return NeighbourhoodStatistics(
        fit.outlier_scorer,
        means.astype(np.float32),
        _compute_inverse_scales(variances, overall_variances),
        modes,
        scores.astype(np.float32),
        np.array([bool(phrase) for phrase in level_phrases], bool),
    )


def _compute_inverse_scales(variances: np.ndarray, overall_variances: np.ndarray) -> np.ndarray:
    variances = np.maximum(variances, _MIN_RELATIVE_DEVIATION**2 * overall_variances)
    return np.ascontiguousarray(1 / np.sqrt(variances).clip(1e-15), np.float32)


def _describe_violations(plan: ColumnPlan, dependence: Dependence) -> list[str]:
    """The phrases for a target that is too high and too low, such as "fare low for its route"."""
    columns = {column.name: column for column in plan.columns}
    *others, last = dependence.predictors
    context = f"for its {', '.join(others)} and {last}" if others else f"for its {last}"
    if not isinstance(target := columns[dependence.target], NumericColumn):
        return [f"{target.name} unusual {context}"] * 2
    effects = MIN_NOTABLE_EFFECT, -MIN_NOTABLE_EFFECT
    return [f"{target.describe_effect(effect)} {context}" for effect in effects]


def _list_phrases(plan: ColumnPlan) -> list[str]:
    phrases = [
        column.describe_effect(effect)
        for effect in (MIN_NOTABLE_EFFECT, -MIN_NOTABLE_EFFECT)
        for column in plan.numbers
    ]
    for column, value in plan.level_values:
        phrases.append("" if value is None else column.describe_value(format_value(value)))
    return phrases
