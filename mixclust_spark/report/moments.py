"""Sizes, moments and frequencies by cluster, and the effect sizes that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.report.disclosure import find_rare_values, find_sparse_means
from mixclust_spark.report.sketch import Distribution
from mixclust_spark.report.term_redundancy import TermRedundancy


@dataclass(frozen=True, eq=False)
class ClusterMoments:
    """Arrays by cluster, in id order. A statistic of no rows is NaN."""

    plan: ColumnPlan
    metric: Metric
    redundancy: TermRedundancy
    exact: bool
    ids: np.ndarray
    weights: np.ndarray
    row_counts: np.ndarray  # lower bounds, regardless of row weights
    means: np.ndarray  # (clusters, numbers) in original units; a rank for an ordinal
    mean_weights: np.ndarray  # (clusters, numbers) of the rows that `means` averages
    scaled_means: np.ndarray  # (clusters, numbers)
    scaled_variances: np.ndarray  # (clusters, numbers)
    scaled_weights: np.ndarray  # (clusters, numbers) of the rows that `scaled_means` averages
    frequencies: np.ndarray  # (clusters, levels)
    distributions: Mapping[int, Distribution] = field(default_factory=dict)  # by number index

    @cached_property
    def overall(self) -> Self:
        """The statistics of all rows, as one cluster."""
        scaled_mean = _pool_clusters(self.scaled_means, self.scaled_weights)
        squares = self.scaled_variances + (self.scaled_means - scaled_mean) ** 2
        return replace(
            self,
            ids=np.array([-1]),
            weights=self.weights.sum(keepdims=True),
            row_counts=self.row_counts.sum(keepdims=True),
            means=_pool_clusters(self.means, self.mean_weights),
            mean_weights=self.mean_weights.sum(axis=0, keepdims=True),
            scaled_means=scaled_mean,
            scaled_variances=_pool_clusters(squares, self.scaled_weights),
            scaled_weights=self.scaled_weights.sum(axis=0, keepdims=True),
            frequencies=_pool_clusters(self.frequencies, self.weights[:, None]),
        )

    @property
    def proportions(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @property
    def sizes(self) -> np.ndarray:
        """`weights`, as integers unless row weights make them fractional."""
        rounded = self.weights.round()
        is_estimated_count = not self.exact and np.array_equal(rounded, self.row_counts)
        is_count = is_estimated_count or np.array_equal(rounded, self.weights)
        return rounded.astype(np.int64) if is_count else self.weights

    @property
    def size_order(self) -> np.ndarray:
        """Cluster indices by descending size."""
        return np.argsort(-self.proportions.round(12), kind="stable")

    @property
    def disclosable(self) -> np.ndarray:
        """False for a cluster whose statistics would reveal its few rows."""
        return self.row_counts >= MIN_GROUP_ROWS

    @cached_property
    def spreads(self) -> np.ndarray:
        """(numbers,) approximate overall standard deviations, in displayed units."""
        mean, step = self.overall.scaled_means, np.sqrt(self.overall.scaled_variances) / 2
        low, high = self.plan.restore_means(
            np.vstack([mean - step, mean + step]), np.zeros_like(step)
        )
        return (high - low) * [column.display_unit for column in self.plan.numbers]

    @cached_property
    def display_means(self) -> list[list[Any]]:
        """`means` in the type of each column."""
        return list(
            map(self.plan.to_display_values, np.where(self.suppressed_means, np.nan, self.means))
        )

    @cached_property
    def suppressed_means(self) -> np.ndarray:
        """(clusters, numbers) true where a mean would reveal the few rows that have a value."""
        rates = divide_or_nan(self.mean_weights, self.weights[:, None])
        return find_sparse_means(rates * self.row_counts[:, None], self.row_counts[:, None])

    @cached_property
    def suppressed_levels(self) -> np.ndarray:
        """(levels,) true for the listed values that too few rows of the table have."""
        row_count = self.row_counts.sum()
        is_rare = find_rare_values(self.overall.frequencies[0] * row_count, row_count)
        is_listed = np.zeros(len(is_rare), bool)
        for column, start in zip(self.plan.categories, self.plan.offsets, strict=False):
            is_listed[start : start + len(column.levels)] = column.angles is None
        return is_rare & is_listed

    @cached_property
    def observed_rates(self) -> np.ndarray:
        """(clusters, numbers) the proportion of rows in which the number is not missing."""
        rates = divide_or_nan(self.scaled_weights, self.weights[:, None])
        has_indicator, missing_codes = find_missing_codes(self.plan)
        rates[:, has_indicator] = 1 - self.frequencies[:, missing_codes]
        return rates

    @cached_property
    def number_effects(self) -> np.ndarray:
        """(clusters, numbers) standard deviations above the overall mean."""
        differences = self.scaled_means - self.overall.scaled_means
        return np.nan_to_num(divide_or_nan(differences, np.sqrt(self.overall.scaled_variances)))

    @cached_property
    def level_effects(self) -> np.ndarray:
        """(clusters, levels) Cohen's h against all rows, on the scale of `number_effects`."""
        return compute_cohens_h(self.frequencies, self.overall.frequencies)

    @cached_property
    def column_separations(self) -> np.ndarray:
        """(columns,) the proportion of each column's own variance that is between clusters.

        Unlike `column_importances`, it is as high for a redundant column as for its original.
        """
        separations = list(self.proportions @ self.number_effects**2)
        overall = self.overall.frequencies[0]
        between = self.proportions @ np.nan_to_num(self.frequencies - overall) ** 2
        for start, end in pairwise(self.plan.code_offsets):
            total = overall[start:end] @ (1 - overall[start:end])
            separations.append(between[start:end].sum() / total if total > 1e-12 else 0.0)
        by_column = np.zeros(len(self.plan.columns))
        owners = [self.plan.get_source_indices(index)[0] for index in range(len(separations))]
        np.maximum.at(by_column, owners, separations)
        return by_column

    @cached_property
    def redundant_levels(self) -> np.ndarray:
        """(levels,) true if a level of another column has equal frequencies and a shorter name."""
        columns = self.plan.categories
        owners = np.repeat(np.arange(len(columns)), np.diff(self.plan.offsets))
        lengths = [len(f"{c.name}{level}") for c in columns for level in (*c.levels, "", "")]
        frequencies, first_owners = np.nan_to_num(self.frequencies).round(6), dict[bytes, int]()
        is_redundant = np.zeros(len(owners), bool)
        for level in np.argsort(lengths, kind="stable"):
            owner = first_owners.setdefault(frequencies[:, level].tobytes(), owners[level])
            is_redundant[level] = owner != owners[level]
        return is_redundant

    @cached_property
    def column_importances(self) -> np.ndarray:
        """(columns,) proportions of the between-cluster variance, after scaling and weighting."""
        deviations = np.nan_to_num(self.scaled_means - self.overall.scaled_means)
        variances = list((self.scaled_weights * deviations**2).sum(axis=0))
        deviations = np.nan_to_num(self.frequencies - self.overall.frequencies)
        for span, points in self.metric.embed_levels():
            variances.append(self.weights @ ((deviations[:, span] @ points) ** 2).sum(axis=1))
        owners = [self.plan.get_source_indices(index)[0] for index in range(len(variances))]
        if np.count_nonzero(self.weights) < 2 or sum(variances) == 0:
            return np.zeros(len(self.plan.columns))
        return np.bincount(owners, variances) / sum(variances)

    @property
    def heading_importances(self) -> dict[str, float]:
        """`column_importances` summed by heading, in descending order."""
        headings = self.plan.indices_by_display_name.items()
        sums = {name: float(self.column_importances[indices].sum()) for name, indices in headings}
        return dict(sorted(sums.items(), key=lambda item: -round(item[1], 9)))


def compute_cohens_h(frequency: np.ndarray | float, overall: np.ndarray | float) -> np.ndarray:
    first, second = (np.arcsin(np.sqrt(np.clip(p, 0, 1))) for p in (frequency, overall))
    return np.nan_to_num(2 * (first - second))


def find_missing_codes(plan: ColumnPlan) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the numbers with a missingness indicator, and its missing code for each."""
    indicators = plan.layout.indicator_indices
    return indicators >= 0, plan.layout.missing_codes[indicators[indicators >= 0]]


def divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    out = np.full(numerators.shape, np.nan)
    return np.divide(numerators, denominators, out=out, where=denominators > 0)


def _pool_clusters(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (1, columns) weighted mean over clusters."""
    total = (np.nan_to_num(values) * weights).sum(axis=0, keepdims=True)
    return divide_or_nan(total, weights.sum(axis=0, keepdims=True))
