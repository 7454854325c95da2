"""Per-cluster statistics, counted from rows or estimated from the summaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.number import Number
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.pooling import get_row_counts
from mixclust_spark.progress import log_stage
from mixclust_spark.report.aggregators import (
    Measure,
    MeasureMoments,
    MomentAggregator,
    ReencodingAggregator,
)
from mixclust_spark.report.described_columns import ColumnSet, plan_described_columns
from mixclust_spark.report.distributions import (
    build_sketched_cells,
    estimate_distributions,
    select_sketched_numbers,
)
from mixclust_spark.report.figures import NumberFigures, compute_number_figures
from mixclust_spark.report.moments import (
    ClusterMoments,
    compute_cohens_h,
    divide_or_nan,
    find_missing_codes,
)
from mixclust_spark.report.outcomes import Outcome, OutcomeReader
from mixclust_spark.report.sketch import SketchAggregator
from mixclust_spark.workflows.aggregate import aggregate_table, as_batch_table
from mixclust_spark.workflows.aggregators import (
    Aggregator,
    AggregatorState,
    ClusterSumAggregator,
    ClusterSums,
    StratifiedSampler,
)
from mixclust_spark.workflows.named_columns import build_label_column
from mixclust_spark.workflows.scores import (
    Silhouette,
    compute_sampled_silhouette,
    estimate_silhouette,
)


@dataclass(frozen=True, eq=False)
class ClusterStatistics(ClusterMoments):
    """All that profiles, plots and the report show."""

    outcomes: Sequence[Outcome] = ()
    labels: Sequence[Any] | None = None  # the values of `label_col`, if that was given
    described: "ClusterStatistics | None" = None  # of `describeCols`
    contrast_names: frozenset[str] = frozenset()  # of an event log's features, which have no unit

    @cached_property
    def figures(self) -> list[NumberFigures]:
        """What is shown for each number."""
        return [compute_number_figures(self, index) for index in range(len(self.plan.numbers))]

    @cached_property
    def figure_effects(self) -> np.ndarray:
        """(clusters, numbers) the effects of `figures`."""
        effects = np.array([figures.effects for figures in self.figures])
        return effects.reshape(-1, len(self.ids)).T

    @cached_property
    def point_mass_effects(self) -> np.ndarray:
        """(clusters, numbers) Cohen's h of the frequency of the values that `figures` set apart."""
        effects = np.zeros(self.means.shape)
        for index, figures in enumerate(self.figures):
            if figures.levels and not figures.is_discrete:
                effects[:, index] = compute_cohens_h(
                    np.sum([level.frequencies for level in figures.levels], axis=0),
                    sum(level.overall for level in figures.levels),
                )
        return effects


def describe_clusters(
    fit: FittedModel, frame: Any = None, label_col: str | None = None
) -> ClusterStatistics:
    """Count `frame` in one pass, or estimate without it. `label_col` overrides the clusters."""
    return _estimate_statistics(fit) if frame is None else _count_rows(fit, frame, label_col)[0]


def describe_and_score(fit: FittedModel, frame: Any = None) -> tuple[ClusterStatistics, Silhouette]:
    if frame is None:
        return _estimate_statistics(fit), estimate_silhouette(fit)
    statistics, (sampled,) = _count_rows(fit, frame, None, StratifiedSampler(fit.centres))
    return statistics, compute_sampled_silhouette(sampled, fit.metric)


def _count_rows(
    fit: FittedModel, frame: Any, label_col: str | None, *extra_aggregators: Aggregator
) -> tuple[ClusterStatistics, list[AggregatorState]]:
    """Also return the states of `extra_aggregators`, which share the pass."""
    table = as_batch_table(frame)
    with log_stage("Describing the clusters"):
        labels = build_label_column(table, label_col) if label_col is not None else None
        ids = np.sort(labels.keys.astype(np.int64) if labels else fit.clustering.ids)
        sketched = _select_sketched_numbers(_estimate_moments(fit))
        counter = _ColumnCounter(ColumnSet.from_model(fit), ids, sketched)
        columns = list(counter.raw_columns)
        reader = OutcomeReader(fit, table, ids, first_cell=len(columns))
        columns += reader.columns
        aggregators = [*counter.aggregators, *reader.aggregators]
        described_counter = None
        if described := plan_described_columns(fit, table):
            sketched = select_sketched_numbers(described.plan, np.ones(len(described.plan.numbers)))
            described_counter = _ColumnCounter(described, ids, sketched)
            cells = slice(len(columns), len(columns) + len(described_counter.raw_columns))
            columns += described_counter.raw_columns
            aggregators += [
                ReencodingAggregator(aggregator, described.plan.encoder, cells)
                for aggregator in described_counter.aggregators
            ]
        extra_columns = columns[len(fit.plan.columns) :]
        states = iter(
            aggregate_table(fit, table, [*aggregators, *extra_aggregators], labels, extra_columns)
        )
    weights_are_counts = fit.settings.weightsAreCounts
    statistics = counter.read_statistics(states, weights_are_counts)
    statistics = replace(
        statistics,
        contrast_names=_get_contrast_names(fit),
        outcomes=reader.read_outcomes(states, statistics.row_counts),
        labels=[labels.level_names[i] for i in np.argsort(labels.keys)] if labels else None,
    )
    if described_counter:
        described_statistics = described_counter.read_statistics(states, weights_are_counts)
        statistics = replace(statistics, described=described_statistics)
    return statistics, list(states)


class _ColumnCounter:
    """The aggregators for one plan's columns, and the statistics from their states."""

    def __init__(self, columns: ColumnSet, ids: np.ndarray, sketched: list[int]) -> None:
        self.columns, self.ids, self.sketched, plan = columns, ids, sketched, columns.plan
        self.centres = np.array([column.scale.center for column in plan.numbers])
        # Models of formats 1 and 2 read guessed codes as missing, but an exact mean counts them.
        self.uncoded = {
            index: replace(column, unknown_codes=())
            for index, column in enumerate(plan.numbers)
            if isinstance(column, Number) and column.unknown_codes
        }
        self.raw_columns: list[Column] = [*plan.columns, *self.uncoded.values()]
        uncoded_cells = {index: cell for cell, index in enumerate(self.uncoded, len(plan.columns))}
        sketched_cells = {index: uncoded_cells.get(index, index) for index in sketched}
        self.aggregators: list[Aggregator] = [
            ClusterSumAggregator(ids, self.centres, columns.metric.level_count),
            MomentAggregator(ids, list(map(Measure, uncoded_cells.values()))),
            SketchAggregator(ids, build_sketched_cells(plan, sketched_cells)),
        ]

    def read_statistics(
        self, states: Iterator[AggregatorState], weights_are_counts: bool
    ) -> ClusterStatistics:
        """Consume the states of `aggregators`."""
        plan, uncoded = self.columns.plan, list(self.uncoded)
        sums, moments = ClusterSums(*next(states)), MeasureMoments(*next(states))
        distributions = SketchAggregator.read_distributions(next(states), weights_are_counts)
        scaled_means = divide_or_nan(sums.scaled, sums.present)
        variances = np.maximum(divide_or_nan(sums.squares, sums.present) - scaled_means**2, 0)
        cell_means = divide_or_nan(sums.original, sums.present) + self.centres
        means, mean_weights = plan.restore_means(scaled_means, variances), sums.present.copy()
        for index, column in enumerate(plan.numbers):
            means[:, index] = column.get_exact_mean(cell_means[:, index], means[:, index])
        means[:, uncoded] = np.where(moments.weights > 0, moments.means, np.nan).T
        mean_weights[:, uncoded] = moments.weights.T
        return ClusterStatistics(
            *self.columns,
            exact=True,
            ids=self.ids,
            weights=sums.weights,
            row_counts=sums.weights if weights_are_counts else sums.rows,
            means=means,
            mean_weights=mean_weights,
            scaled_means=scaled_means,
            scaled_variances=variances,
            scaled_weights=sums.present,
            frequencies=divide_or_nan(sums.levels, sums.weights[:, None]),
            distributions=dict(zip(self.sketched, distributions, strict=True)),
        )


def _estimate_statistics(fit: FittedModel) -> ClusterStatistics:
    statistics = _estimate_moments(fit)
    distributions = estimate_distributions(fit, _select_sketched_numbers(statistics))
    return replace(statistics, distributions=distributions, contrast_names=_get_contrast_names(fit))


def _get_contrast_names(fit: FittedModel) -> frozenset[str]:
    mixes = fit.events.mixes if fit.events else ()
    return frozenset(contrast.name for mix in mixes for contrast in mix.contrasts)


def _select_sketched_numbers(estimate: ClusterStatistics) -> list[int]:
    plan = estimate.plan
    return select_sketched_numbers(plan, estimate.column_separations[: len(plan.numbers)])


def _estimate_moments(fit: FittedModel) -> ClusterStatistics:
    plan, summaries, order = fit.plan, fit.summaries, np.argsort(fit.clustering.ids)
    membership = fit.clustering.membership[:, order]
    joint_weights = (membership * summaries.weights[:, None]).T
    weights = joint_weights.sum(axis=1)
    proportions = divide_or_nan(joint_weights, weights[:, None])
    # A summary's mean is only imputed for the rows in which the number is missing.
    observed, (has_indicator, missing_codes) = (
        np.ones(summaries.means.shape),
        find_missing_codes(plan),
    )
    observed[:, has_indicator] = np.maximum(1 - summaries.level_frequencies[:, missing_codes], 1e-9)

    def average_summaries(values: np.ndarray) -> np.ndarray:
        return proportions @ (observed * values) / (proportions @ observed)

    scaled_means = average_summaries(summaries.means)
    squares = average_summaries(summaries.variances + summaries.means**2)
    variances = np.maximum(squares - scaled_means**2, 0)
    means = average_summaries(plan.restore_means(summaries.means, summaries.variances))
    frequencies = proportions @ summaries.level_frequencies
    if (corrections := fit.clustering.corrections) is not None:
        mean_shifts, level_shifts = np.split(corrections[order], [len(plan.numbers)], axis=1)
        uncorrected = plan.restore_means(scaled_means, variances)
        scaled_means = scaled_means + mean_shifts
        frequencies = (frequencies + level_shifts).round(12).clip(0, 1)
        means += plan.restore_means(scaled_means, variances) - uncorrected
    return ClusterStatistics(
        *ColumnSet.from_model(fit),
        exact=False,
        ids=fit.clustering.ids[order],
        weights=weights,
        row_counts=(get_row_counts(fit) @ membership).round(),
        means=means,
        mean_weights=joint_weights @ observed,
        scaled_means=scaled_means,
        scaled_variances=variances,
        scaled_weights=np.repeat(weights[:, None], len(plan.numbers), axis=1),
        frequencies=frequencies,
    )
