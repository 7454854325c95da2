"""Calibrating outlier scores, so that new rows are flagged as rarely as the thresholds intend."""

from dataclasses import replace

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.merge.outlier_thresholds import OutlierThresholds
from mixclust_spark.model.dependence_fitting import fit_dependences, update_dependences
from mixclust_spark.model.dependence_search import build_dependence_scorer
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.outliers import OUTLIER_THRESHOLD
from mixclust_spark.model.pooling import get_row_counts
from mixclust_spark.summarize.nearest import NearestSummaries

_LARGE_SUMMARY_ROWS = 100  # one row has no noticeable influence on a summary of so many
# Leaving a row out lengthens its distance from the mean of n rows by n / (n - 1). The others were
# also selected for being near it, and squaring that factor offsets the selection.
_SELECTION_EXPONENT = 2


def calibrate_outliers(
    fitted: FittedModel, rows: EncodedRows, copies: np.ndarray, observation_count: float | None
) -> FittedModel:
    """Fit the outlier thresholds and the dependences to `rows`.

    The first rows are sampled: each stands for `copies` fitted rows, and together they are worth
    `observation_count` independent ones. Any further rows are synthetic.
    """
    sampled, scorer = slice(len(copies)), fitted.outlier_scorer.without_dependences()
    distances, held_out = _compute_distances(fitted, rows)
    all_copies = np.append(copies, np.ones(rows.row_count - len(copies)))
    thresholds = OutlierThresholds.fit(
        rows, held_out, scorer.encoder.scales, fitted.metric.level_count, all_copies
    )
    scorer = replace(scorer, thresholds=thresholds)
    components = scorer.compute_components(rows, distances)
    excesses = components.excesses
    excesses = excesses._replace(
        distance=excesses.distance + (held_out - distances) / thresholds.distance_span
    )
    held_out_scores = components._replace(excesses=excesses).scores[sampled]
    # Unequal weights lower `observation_count`, but each distinct row is still evidence.
    counts = copies * min(max(observation_count or np.inf, len(copies)) / copies.sum(), 1)
    dependences, is_violation = fit_dependences(
        fitted.plan, rows.take_rows(sampled), counts, held_out_scores > OUTLIER_THRESHOLD
    )
    is_outlier = components.scores > OUTLIER_THRESHOLD
    is_outlier[sampled] |= is_violation
    rate = float(np.average(is_outlier, weights=rows.weights))
    return replace(fitted, extremes=thresholds, dependences=dependences, outlier_rate=rate)


def recalibrate_outliers(
    fitted: FittedModel, previous: FittedModel, new_rows: EncodedRows, copies: np.ndarray
) -> FittedModel:
    """Calibrate `fitted`, whose summaries hold `new_rows` and the rows of `previous`.

    The earlier rows are gone. Synthetic rows replace them, but have lighter tails, so a threshold
    falls below that of `previous` only in proportion to the share of `new_rows`.
    """
    old_rows, old_scorer = previous.synthetic_rows, previous.outlier_scorer.without_dependences()
    rows = EncodedRows(*map(np.concatenate, zip(old_rows, new_rows, strict=True)))
    old_copies = old_rows.weights * get_row_counts(previous).sum() / old_rows.weights.sum()
    scorer, (distances, held_out) = fitted.outlier_scorer, _compute_distances(fitted, rows)
    all_copies = np.append(old_copies.clip(max=1), copies)
    thresholds = OutlierThresholds.fit(
        rows, held_out, scorer.encoder.scales, fitted.metric.level_count, all_copies
    )
    new_share = float(new_rows.weights.sum() / rows.weights.sum())
    # The thresholds of model formats 1 and 2 are in-sample, and can be the values of single rows.
    if previous.extremes is not None and previous.summaries.row_counts is not None:
        cost_ratio = old_scorer.reference_cost / scorer.reference_cost
        thresholds = thresholds.widen_towards(previous.extremes, cost_ratio, 1 - new_share)
    dependences, new_rate = previous.dependences, 0.0
    scorer = replace(scorer, thresholds=thresholds)
    old_distances, new_distances = np.split(distances, [old_rows.row_count])
    if new_rows.row_count:
        dependences = update_dependences(dependences, fitted.plan, new_rows, copies, new_share)
        scorer = replace(scorer, dependences=build_dependence_scorer(fitted.plan, dependences))
        new_rate = scorer.compute_outlier_rate(new_rows, new_distances)
    change = scorer.without_dependences().compute_outlier_rate(old_rows, old_distances)
    change -= old_scorer.compute_outlier_rate(old_rows)
    old_rate = min(max(previous.fitted_outlier_rate + change, 0.0), 1.0)
    rate = old_rate + new_share * (new_rate - old_rate)
    return replace(fitted, extremes=thresholds, dependences=dependences, outlier_rate=rate)


def _compute_distances(fitted: FittedModel, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance, and what it would be had its nearest summary been built without it."""
    # An index finds only the nearest summary. Without one, a single search finds the second too.
    scorer, has_index = fitted.outlier_scorer, fitted.shortlists is not None
    nearest = fitted.centres.find_nearest(rows, 1 if has_index else 2)
    distances = scorer.convert_costs(nearest.costs[0], nearest.indices[0])
    row_counts = get_row_counts(fitted)[nearest.indices[0]]
    indices = np.flatnonzero(row_counts < _LARGE_SUMMARY_ROWS)
    if has_index:
        nearest = fitted.centres.find_nearest(rows.take_rows(indices), 2)
    else:
        nearest = NearestSummaries(nearest.indices[:, indices], nearest.costs[:, indices])
    costs, row_counts = nearest.costs.astype(np.float64), row_counts[indices]
    exponent = _SELECTION_EXPONENT * (2 if fitted.metric.is_rooted else 1)
    costs[0] *= (row_counts / np.maximum(row_counts - 1, 1e-3)) ** exponent
    if len(fitted.summaries) > 1:
        costs[0, row_counts < 2] = np.inf
    nearest_indices = costs.argmin(axis=0), np.arange(len(indices))
    held_out = distances.copy()
    held_out[indices] = scorer.convert_costs(
        costs[nearest_indices], nearest.indices[nearest_indices]
    )
    return distances, held_out
