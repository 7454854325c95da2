"""Each outcome by cluster: a rate with its lift, or a mean with its median and total."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mixclust_spark.backends.protocol import Table
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.fields import Field, FieldIndex, is_named_exactly
from mixclust_spark.limits import MAX_OUTCOME_VALUES
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.aggregators import (
    HoldoutAggregator,
    Measure,
    MeasureMoments,
    MomentAggregator,
)
from mixclust_spark.report.disclosure import find_rare_values, find_sparse_means
from mixclust_spark.report.sketch import Distribution, SketchAggregator, SketchedCell
from mixclust_spark.workflows.aggregators import Aggregator, AggregatorState
from mixclust_spark.workflows.guidance import get_holdout
from mixclust_spark.workflows.named_columns import (
    build_category_column,
    check_not_clustered,
    get_outcome_field,
)

_UPPER_QUANTILE = 0.975  # of a 95% interval
_MAX_MEDIAN_BINS = 2**17
_YES, _NO = {"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}


class Outcome(NamedTuple):
    """The arrays are by cluster, and NaN where too few rows have a value."""

    column: str
    title: str
    value: str | None  # the text whose rate it is
    is_rate: bool
    means: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    effective_sizes: np.ndarray
    overall: float
    spread: float  # the overall standard deviation
    total_shares: np.ndarray  # each cluster's proportion of the sum over all rows
    medians: np.ndarray  # NaN for a rate
    overall_median: float

    @property
    def lifts(self) -> np.ndarray:
        """Each cluster's rate divided by the overall rate."""
        return self.means / (self.overall or np.nan)


class OutcomeReader:
    """The columns and measures that read a table's outcomes. An absent outcome gives a warning."""

    def __init__(self, fit: FittedModel, table: Table, ids: np.ndarray, first_cell: int) -> None:
        self.columns: list[Column] = []
        self.measures: list[Measure] = []
        self._names: list[tuple[str, str | None]] = []  # each measure's column and value
        self._text_columns: set[str] = set()  # with one measure per value
        self._first_cell = first_cell
        self._positive_classes = fit.settings.positiveClasses or {}
        self._positive_values: dict[str, str] = {}  # by column
        self._weights_are_counts = fit.settings.weightsAreCounts
        index = FieldIndex(table.fields)
        for name in fit.settings.list_columns("outcomeCols", "targetCol"):
            check_not_clustered(fit.plan, name)
            if index.find_nested_fields(name):
                field = get_outcome_field(table, name)
                if all(column.field != field for column in self.columns):
                    self._add_field(table, field)
            elif name != fit.settings.targetCol:  # rows need no target
                message = f"The table has no column {name!r}, so that outcome is not reported."
                warnings.warn(message, MixClustWarning, stacklevel=2)
        self._sketched = {
            name: SketchedCell(measure.cell_index, _MAX_MEDIAN_BINS)
            for (name, _), measure in zip(self._names, self.measures, strict=True)
            if measure.keys is None
        }
        self.aggregators: list[Aggregator] = [
            MomentAggregator(ids, self.measures),
            SketchAggregator(ids, list(self._sketched.values())),
        ]
        # The fit saw the target of the other rows, so their rates would be optimistic.
        holdout, target = get_holdout(fit), fit.settings.targetCol or ""
        for cell_index, column in enumerate(self.columns, first_cell):
            if holdout and is_named_exactly(column.field, target):
                self.aggregators = [
                    HoldoutAggregator(inner, holdout, cell_index) for inner in self.aggregators
                ]

    def read_outcomes(
        self, states: Iterator[AggregatorState], cluster_sizes: np.ndarray
    ) -> list[Outcome]:
        """Consume the states of `aggregators`."""
        state = next(states)
        sketches = SketchAggregator.read_distributions(next(states), self._weights_are_counts)
        distributions = dict(zip(self._sketched, sketches, strict=True))
        all_outcomes = (
            self._estimate_outcome(
                column, value, MeasureMoments(*fields), distributions.get(column), cluster_sizes
            )
            for (column, value), *fields in zip(self._names, *state, strict=True)
        )
        outcomes: list[Outcome] = []
        for column, group in groupby(all_outcomes, lambda outcome: outcome.column):
            rates = list(group)
            if column not in self._text_columns:
                outcomes += rates
                continue
            row_counts = np.array(
                [rate.overall * np.nansum(rate.effective_sizes) for rate in rates]
            )
            common = list(compress(rates, ~find_rare_values(row_counts, cluster_sizes.sum())))
            positive = [r for r in rates if r.value == self._positive_values.get(column)]
            outcomes += positive or common[-1:]  # the value that sorts last is stable between runs
            if len(rates) > 2:
                outcomes += [rate._replace(title=f"{column} = {rate.value}") for rate in common]
        return outcomes

    def _add_field(self, table: Table, field: Field) -> None:
        cell_index = self._first_cell + len(self.columns)
        keys_by_value: dict[str | None, np.ndarray | None] = {None: None}
        positives = [v for n, v in self._positive_classes.items() if is_named_exactly(field, n)]
        if field.kind == "empty" or (field.kind == "number" and not positives):
            self.columns.append(Number(field=field))
        elif positives:
            self.columns.append(column := build_category_column(table, field, MAX_OUTCOME_VALUES))
            names = [str(name) for name in column.level_names[: len(column.levels)]]
            matches = _match_positive_class(column, positives[0])
            positive = names[matches[0]] if matches else str(positives[0])
            keys_by_value = {positive: column.keys[matches]}
            if len(names) > 2 and len(matches) == 1:
                self._text_columns.add(field.name)
                self._positive_values[field.name] = positive
                keys_by_value = dict(zip(names, column.keys[:, None], strict=True))
        else:
            self.columns.append(column := build_category_column(table, field, MAX_OUTCOME_VALUES))
            words = [value.strip().lower() for value in column.levels]
            if set(words) <= _YES | _NO:
                yes = [index for index, word in enumerate(words) if word in _YES]
                keys_by_value = {column.levels[yes[0]] if yes else "yes": column.keys[yes]}
            else:
                self._text_columns.add(field.name)
                keys_by_value = dict(zip(column.levels, column.keys[:, None], strict=True))
        self._names += [(field.name, value) for value in keys_by_value]
        self.measures += [Measure(cell_index, keys) for keys in keys_by_value.values()]

    @np.errstate(divide="ignore", invalid="ignore")
    def _estimate_outcome(
        self,
        column: str,
        value: str | None,
        moments: MeasureMoments,
        distribution: Distribution | None,
        cluster_sizes: np.ndarray,
    ) -> Outcome:
        """Use Wilson's interval for a rate and Student's for a mean, with Kish's sample size."""
        by_cluster = (MeasureMoments(*fields) for fields in zip(*moments, strict=True))
        total = reduce(MeasureMoments.merge_moments, by_cluster)
        weights, is_rate = moments.weights, not moments.non_binary_counts.any()
        sizes = weights if self._weights_are_counts else weights**2 / moments.squared_weights
        value_counts = np.maximum(weights * self._weights_are_counts, moments.row_counts)
        is_sparse = find_sparse_means(value_counts, cluster_sizes)
        means = np.where((weights > 0) & ~is_sparse, moments.means, np.nan)
        if is_rate:
            shrinkage = special.ndtri(_UPPER_QUANTILE) ** 2 / sizes
            midpoints = (means + shrinkage / 2) / (1 + shrinkage)
            margins = np.sqrt(shrinkage * means * (1 - means) + shrinkage**2 / 4) / (1 + shrinkage)
        else:
            errors = np.sqrt(moments.scatters / weights / (sizes - 1))
            midpoints, margins = means, special.stdtrit(sizes - 1, _UPPER_QUANTILE) * errors
        bounds = np.array([midpoints - margins, midpoints + margins])
        lows, highs = bounds.round(15).clip(0, 1) if is_rate else bounds
        is_suppressed = is_sparse.any() and not is_rate and np.nansum(sizes) < MIN_GROUP_ROWS
        overall = float(total.means) if total.weights and not is_suppressed else np.nan
        spread = float(np.sqrt(total.scatters / total.weights))
        totals = weights * moments.means
        has_total = abs(totals.sum()) > 1e-9 * np.abs(totals).sum()  # gains and losses can cancel
        total_shares = np.where(is_sparse | ~has_total, np.nan, totals / totals.sum())
        medians, overall_median = np.full(len(means), np.nan), np.nan
        if distribution is not None and not is_rate:
            medians = np.where(is_sparse, np.nan, distribution.compute_quantiles(0.5, len(means)))
            if not np.isnan(overall):
                (overall_median,) = distribution.pool_clusters().compute_quantiles(0.5, 1)
        return Outcome(
            column,
            column,
            value,
            is_rate,
            means,
            lows,
            highs,
            sizes,
            overall,
            spread,
            total_shares,
            medians,
            overall_median,
        )


def _match_positive_class(column: Category, positive: Any) -> list[int]:
    """Return the indices of the levels that mean `positive`, which the command gives as text."""

    def normalize_value(value: Any) -> Any:
        word = str(value).strip().lower()
        with suppress(ValueError):
            return float(word)
        return 1.0 if word in _YES else 0.0 if word in _NO else word

    levels = column.levels
    matches = [index for index, level in enumerate(levels) if level == str(positive)] or [
        i for i, level in enumerate(levels) if normalize_value(level) == normalize_value(positive)
    ]
    if not matches and len(levels) > 1:  # a table of one class may just have no positive row
        raise MixClustError(
            f"positiveClasses gives {positive!r} for {column.name!r}, but none of that column's "
            f"{len(levels)} values equals it. Give one of its values."
        )
    return matches
