"""Detection of numbers that have moved as a whole, as pounds do from kilograms.

A new group may also lie far from the fitted rows, but no change of unit maps it back onto them.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.workflows.collapse_check import FORCE_HINT
from mixclust_spark.workflows.comparison import (
    compute_number_shifts,
    compute_standard_error,
    resample_indices,
)
from mixclust_spark.workflows.measured_values import MeasuredValues
from mixclust_spark.workflows.sampling import EncodedSample

MIN_ROW_COUNT = 20
MAX_DRIFT = 2.0  # standard deviations of a column; a larger step is no gradual drift

_MIN_FACTOR = 1.55  # just under kilometres to a mile
_MIN_SPREAD_RATIO = 0.45  # just under Celsius to Fahrenheit; a new group is narrower
_MIN_SHIFT = 0.02
_DISJOINT_SHIFT = 0.9
_MIN_EFFECT_SIZE = 0.2
_MAX_SPARSE_SHARE = 0.2  # of the rows, that have a measured value
_MIN_SUBSET_SHARE = 0.01  # of the fitted rows
_MAX_DISCREPANCY = 0.5
_MAX_SCORE = 10.0
_MAX_OUTLIER_RATE = 0.1
_MAX_DOMINANT_SHARE = 0.9
_MAX_SINGLE_CLUSTERS = 12
_QUANTILES = np.linspace(0.1, 0.9, 17)


class LinearChange(NamedTuple):
    """A new value is `factor` times the old one, plus `offset`."""

    factor: float
    offset: float = 0.0


type Changes = Mapping[int, LinearChange]  # by index in `ColumnPlan.numbers`


def check_units(fitted: FittedModel, changes: Changes) -> None:
    """Raise `MixClustError` if there are any `changes`."""
    descriptions = []
    for index, (factor, offset) in changes.items():
        ratio = float(f"{max(factor, 1 / factor):.2g}")
        scaled = f"is about {ratio:,.10g} times {'larger' if factor > 1 else 'smaller'} than"
        description = "lies far from where it did" if offset else scaled
        descriptions.append(
            f"{fitted.plan.numbers[index].name!r} {description} in the model's rows"
        )
    if descriptions:
        raise MixClustError(
            f"A number has moved as a whole, as if in another unit: {'; '.join(descriptions)}. "
            f"Convert it, {FORCE_HINT}"
        )


def find_unit_changes(fitted: FittedModel, encoded: EncodedSample, is_whole_table: bool) -> Changes:
    """The linear changes that turn rows like the fitted ones into `encoded`, if there are any."""
    if encoded.effective_sample_size < MIN_ROW_COUNT or not fitted.plan.numbers:
        return {}
    return _UnitComparison(fitted, encoded, is_whole_table).find_changes()


class _UnitComparison:
    """Compares the measured values of each number in a batch with those of the fitted rows."""

    def __init__(self, fitted: FittedModel, encoded: EncodedSample, is_whole_table: bool) -> None:
        self.fitted, self.plan, self.is_whole_table = fitted, fitted.plan, is_whole_table
        self.observations = encoded.effective_sample_size
        self.old = MeasuredValues.from_model(fitted)
        self.raw = self.old.restore_codes(encoded.raw[resample_indices(encoded.rows.weights)])
        self.rows = self.plan.encoder.encode_rows(self.raw)
        self.shifts = compute_number_shifts(fitted, self.rows)

        self.is_measured = ~self.rows.missing
        for index, point_masses in enumerate(self.old.unitless):
            self.is_measured[:, index] &= ~np.isin(self.raw[:, index], point_masses)
        self.measured_shares = self.is_measured.mean(axis=0)
        # A histogram misses the few values of a sparse number, and their moments are imprecise.
        self.is_sparse = self.measured_shares < _MAX_SPARSE_SHARE
        self.standard_errors = compute_standard_error(self.observations) / np.sqrt(
            self.measured_shares + 1e-9
        )
        self.means, self.deviations = self.old.compute_moments(fitted.clustering.membership)
        self.discrepancies = self._compute_discrepancies(self.rows)
        self.candidates = self._find_candidates()

    def find_changes(self) -> Changes:
        if not self.candidates:
            return {}
        # The batch may hold all the clusters, or a single one.
        sizes = self.fitted.sizes
        singles = np.eye(len(sizes))[np.argsort(-sizes, kind="stable")[:_MAX_SINGLE_CLUSTERS]]
        marginal_changes = self._estimate_changes(sizes)
        proposals = []
        for initial in filter(None, (marginal_changes, *map(self._estimate_changes, singles))):
            refined = self._estimate_changes(self._count_clusters(self._invert_changes(initial)))
            proposals += [initial, refined] if refined else [initial]
        residuals = list(map(self._evaluate_changes, proposals))
        if np.isfinite(residuals).any():
            return proposals[int(np.argmin(residuals))]
        # A whole table is no new group, so its values need not keep their shape.
        is_disjoint = (self.shifts >= _DISJOINT_SHIFT) & (self.discrepancies > 2 * MAX_DRIFT)
        return {
            index: change
            for index, change in marginal_changes.items()
            if self.is_whole_table and is_disjoint[index]
        }

    def _find_candidates(self) -> list[int]:
        """The measurements that differ from those of their clusters and of the last batch."""
        is_candidate = (self.shifts > _MIN_SHIFT) | self.is_sparse
        is_candidate &= self._is_significant(self.discrepancies, self.standard_errors)
        is_candidate &= self.measured_shares * self.observations >= MIN_ROW_COUNT
        if (last_means := self.fitted.batch_means) is not None and not self.is_whole_table:
            total = self.fitted.summaries.merge_groups(np.zeros(len(self.fitted.summaries), int))
            means = self.rows.numbers.mean(axis=0)
            distances = np.abs(means - total.means[0])
            is_gradual = np.abs(means - last_means) < distances / 2
            is_candidate &= ~(is_gradual & (distances > np.sqrt(total.variances[0]) / 2))
        return [
            index
            for index, column in enumerate(self.plan.numbers)
            if is_candidate[index] and column.is_measurement and not column.origin
            if column.weight and index not in self.plan.binary_values
        ]

    @staticmethod
    def _is_significant(scores: np.ndarray, standard_errors: np.ndarray | float) -> np.ndarray:
        """A mask of the standardized differences that exceed the largest one due to chance."""
        return (
            scores > _MIN_EFFECT_SIZE + np.sqrt(2 * np.log(4 * len(scores) + 1)) * standard_errors
        )

    def _find_clusters(self, rows: EncodedRows) -> np.ndarray:
        """The index in `clustering.ids` of each row's cluster."""
        order = np.argsort(ids := self.fitted.clustering.ids)
        return order[np.searchsorted(ids[order], self.fitted.labeller.label(rows))]

    def _count_clusters(self, rows: EncodedRows) -> np.ndarray:
        return np.bincount(self._find_clusters(rows), minlength=len(self.fitted.sizes))

    def _compute_discrepancies(self, rows: EncodedRows) -> np.ndarray:
        """(numbers,) how far the standard scores within clusters are from mean 0 and variance 1."""
        clusters = self._find_clusters(rows)
        scores = (rows.numbers - self.means[clusters]) / self.deviations[clusters]
        known = np.ma.masked_array(scores.clip(-_MAX_SCORE, _MAX_SCORE), ~self.is_measured)
        return np.hypot(known.mean(axis=0).filled(0), np.log(known.std(axis=0).filled(1) + 0.01))

    def _invert_changes(self, changes: Changes) -> EncodedRows:
        raw = self.raw.copy()
        for index, (factor, offset) in changes.items():
            is_measured = self.is_measured[:, index]
            raw[is_measured, index] = (raw[is_measured, index] - offset) / factor
        return self.plan.encoder.encode_rows(raw)

    def _weigh_summaries(self, cluster_sizes: np.ndarray) -> np.ndarray:
        """(summaries,) the factors that give the clusters these relative sizes."""
        return self.fitted.clustering.membership @ (cluster_sizes / self.fitted.sizes)

    def _get_new_values(self, index: int) -> np.ndarray:
        return self.raw[self.is_measured[:, index], index]

    def _estimate_changes(self, cluster_sizes: np.ndarray) -> Changes:
        """Compare each candidate with fitted rows whose clusters have these relative sizes."""
        factors, changes = self._weigh_summaries(cluster_sizes), {}
        for index in self.candidates:
            old, new = self.old.draw_values(index, factors), self._get_new_values(index)
            if change := _estimate_factor(old, new) or _estimate_offset(old, new):
                changes[index] = change
        return changes

    def _evaluate_changes(self, changes: Changes) -> float:
        """The mean discrepancy once `changes` are undone, or infinity if they do not explain it."""
        rows, indices = self._invert_changes(changes), list(changes)
        before, after = self.discrepancies, self._compute_discrepancies(rows)
        limits = np.minimum(
            before / 2, _MAX_DISCREPANCY * (1 + self.is_sparse) + 2 * self.standard_errors
        )
        # An estimated factor is too inexact to restore an exact dependence.
        get_outlier_rate = self.fitted.outlier_scorer.without_dependences().compute_outlier_rate
        is_explained = (
            np.all(after[indices] < limits[indices])
            and np.sum(after[self.candidates] ** 2) < np.sum(before[self.candidates] ** 2) / 3
            and not self._may_be_new_group(changes, rows)
            and not self._may_be_subset(changes, rows, after)
            and get_outlier_rate(rows) <= _MAX_OUTLIER_RATE + get_outlier_rate(self.rows) / 5
        )
        return float(after[self.candidates].mean()) if is_explained else np.inf

    def _may_be_new_group(self, changes: Changes, restored: EncodedRows) -> bool:
        """An offset maps any new group onto one cluster, or onto the whole of a continuum."""
        if not (factors := [change.factor for change in changes.values() if change.offset]):
            return False
        sizes, counts = self.fitted.sizes, self._count_clusters(restored)
        is_one_cluster = counts.max() >= _MAX_DOMINANT_SHARE * restored.row_count
        is_most_columns = 2 * len(factors) > len(self.plan.columns) + 1
        return bool(
            (is_one_cluster and sizes.max() <= 0.8 * sizes.sum())
            or (is_most_columns and self.fitted.verdict != "separate")
            or min(factors) < _MIN_SPREAD_RATIO
        )

    def _may_be_subset(
        self, changes: Changes, restored: EncodedRows, discrepancies: np.ndarray
    ) -> bool:
        """Rows selected by an outcome have values that fitted rows had, and unlike rows in another
        unit they differ from their clusters in other columns too."""
        for index in changes:
            old = self.old.draw_values(index)
            low, high = np.quantile(self._get_new_values(index), _QUANTILES[[0, -1]])
            if np.mean((low <= old) & (old <= high)) < _MIN_SUBSET_SHARE:
                return False
        summaries = self.fitted.summaries
        weights = summaries.weights * self._weigh_summaries(self._count_clusters(restored))
        expected = np.average(summaries.level_frequencies, 0, weights)
        observed = np.bincount(restored.codes.ravel(), minlength=len(expected)) / restored.row_count
        # Cohen's h, which has the standard error of a mean of standard scores.
        effects = 2 * np.abs(np.arcsin(np.sqrt(observed)) - np.arcsin(np.sqrt(expected.clip(0, 1))))
        is_level_shifted = self._is_significant(effects, compute_standard_error(self.observations))
        is_number_shifted = self._is_significant(discrepancies, self.standard_errors)
        is_number_shifted &= ~self.is_sparse
        others = [index for index in self.candidates if index not in changes]
        is_level_shifted[_list_indicator_levels(self.plan, changes)] = False
        return bool(is_level_shifted.any() or is_number_shifted[others].any())


def _list_indicator_levels(plan: ColumnPlan, indices: Iterable[int]) -> list[int]:
    """The codes of the indicators that tell these numbers' point masses from other values."""
    gates = [gate for index in indices if (gate := plan.layout.indicator_indices[index]) >= 0]
    return [code for gate in gates for code in range(*plan.code_offsets[gate : gate + 2])]


def _estimate_factor(old: np.ndarray, new: np.ndarray) -> LinearChange | None:
    """A large factor by which both the size and the spread of the values have changed."""
    zero_share = np.mean(new == 0)  # zeros are the same in any unit
    quantiles = zero_share + (1 - zero_share) * _QUANTILES
    old, new = np.quantile(np.abs(old), quantiles), np.quantile(np.abs(new), quantiles)
    if min(np.ptp(old), np.ptp(new)) == 0:
        return None
    log_factor, log_spread = np.log([new.mean() / old.mean(), new.std() / old.std()])
    is_proportional = abs(log_spread - log_factor) < 0.4 * abs(log_factor)
    if is_proportional and abs(log_factor) >= np.log(_MIN_FACTOR):
        return LinearChange(float(np.exp(log_factor)))
    return None


def _estimate_offset(old: np.ndarray, new: np.ndarray) -> LinearChange | None:
    """A change that has moved the values by more than `MAX_DRIFT`."""
    deviation, old, new = old.std(), np.quantile(old, _QUANTILES), np.quantile(new, _QUANTILES)
    if min(np.ptp(old), np.ptp(new)) == 0:
        return None
    factor = float(new.std() / old.std())
    if abs(new.mean() - old.mean()) < MAX_DRIFT * deviation * min(factor, 1):
        return None
    return LinearChange(factor, float(new.mean() - factor * old.mean()))
