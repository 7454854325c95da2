"""The aggregators for outcomes and rules. They run on the executors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import Encoder
from mixclust_spark.features.holdout import Holdout
from mixclust_spark.workflows.aggregators import (
    Aggregator,
    AggregatorState,
    LabelledBatch,
    add_states,
)


class Measure(NamedTuple):
    """A raw cell or, if `keys` is set, the indicator that it is one of them."""

    cell_index: int
    keys: np.ndarray | None = None

    def read_values(self, raw: np.ndarray) -> np.ndarray:
        cells = raw[:, self.cell_index]
        values = cells if self.keys is None else np.isin(cells, self.keys)
        return np.where(np.isfinite(cells), values, np.nan)


class MeasureMoments(NamedTuple):
    """Each field is (measures, clusters), over the rows that have a value."""

    row_counts: np.ndarray
    non_binary_counts: np.ndarray  # of values other than 0 and 1
    weights: np.ndarray
    squared_weights: np.ndarray
    means: np.ndarray
    scatters: np.ndarray  # weighted sums of squared deviations

    def merge_moments(self, other: "MeasureMoments") -> "MeasureMoments":
        """Use Chan's formula, which is numerically stable for large values."""
        sums = MeasureMoments(*add_states(self, other))
        differences = other.means - self.means
        proportions = other.weights / np.where(sums.weights > 0, sums.weights, 1)
        return sums._replace(
            means=self.means + differences * proportions,
            scatters=sums.scatters + differences**2 * self.weights * proportions,
        )


class MomentAggregator(NamedTuple):
    """Its state is `MeasureMoments`."""

    ids: np.ndarray  # ascending
    measures: Sequence[Measure]

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        k, all_clusters = len(self.ids), np.searchsorted(self.ids, batch.clusters)
        state = np.zeros((len(MeasureMoments._fields), len(self.measures), k))
        for index, measure in enumerate(self.measures):
            observed = ~np.isnan(values := measure.read_values(batch.raw))
            values, clusters = values[observed], all_clusters[observed]
            weights = batch.rows.weights[observed]
            totals = np.bincount(clusters, weights, k)
            means = np.bincount(clusters, weights * values, k) / np.where(totals > 0, totals, 1)
            state[:, index] = MeasureMoments(
                np.bincount(clusters, minlength=k),
                np.bincount(clusters, (values != 0) & (values != 1), k),
                totals,
                np.bincount(clusters, weights**2, k),
                means,
                np.bincount(clusters, weights * (values - means[clusters]) ** 2, k),
            )
        return tuple(state)

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return MeasureMoments(*first).merge_moments(MeasureMoments(*second))


class ReencodingAggregator(NamedTuple):
    """Runs `inner` on the raw cells of another plan, with the same clusters and weights."""

    inner: Aggregator
    encoder: Encoder
    cells: slice

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        raw = np.ascontiguousarray(batch.raw[:, self.cells])
        rows = self.encoder.encode_rows(raw, batch.rows.weights)
        return self.inner.aggregate_batch(LabelledBatch(raw, rows, batch.clusters))

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return self.inner.combine_states(first, second)


class HoldoutAggregator(NamedTuple):
    """Runs `inner` with one raw cell missing in the rows outside `holdout`."""

    inner: Aggregator
    holdout: Holdout
    cell_index: int

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        raw = batch.raw.copy()
        raw[~self.holdout.select_rows(raw, batch.rows), self.cell_index] = np.nan
        return self.inner.aggregate_batch(batch._replace(raw=raw))

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return self.inner.combine_states(first, second)


class Predicate(NamedTuple):
    """`cell < threshold` or `cell IN keys`, optionally negated."""

    cell_index: int
    threshold: float  # NaN if `keys` applies
    keys: np.ndarray
    negated: bool
    accepts_missing: bool

    def match_rows(self, raw: np.ndarray) -> np.ndarray:
        cells = raw[:, self.cell_index]
        matches = np.isin(cells, self.keys) if np.isnan(self.threshold) else cells < self.threshold
        return np.where(np.isfinite(cells), matches != self.negated, self.accepts_missing)

    def negate(self) -> "Predicate":
        """Return the predicate that matches exactly the other rows."""
        return self._replace(negated=not self.negated, accepts_missing=not self.accepts_missing)


type Conjunction = Sequence[Predicate]


def match_rule(rule: Conjunction, raw: np.ndarray) -> np.ndarray:
    return np.all([np.ones(len(raw), bool), *(term.match_rows(raw) for term in rule)], axis=0)


class RuleAggregator(NamedTuple):
    """Its state is, by cluster, the weight of its rows, of its rule's matches, and of both."""

    ids: np.ndarray
    rules: Sequence[Sequence[Conjunction]]  # a row matches a rule if it matches any conjunction
    cell_indices: Sequence[int]  # maps `Predicate.cell_index` to a column of `LabelledBatch.raw`

    def aggregate_batch(self, batch: LabelledBatch) -> AggregatorState:
        raw = batch.raw.T[self.cell_indices].T  # column-major
        state = np.zeros((3, len(self.ids)))
        for index, (id_, rule) in enumerate(zip(self.ids, self.rules, strict=True)):
            members, matches = batch.clusters == id_, np.zeros(len(raw), bool)
            for conjunction in rule:
                matches |= match_rule(conjunction, raw)
            state[:, index] = [
                batch.rows.weights @ m for m in (members, matches, members & matches)
            ]
        return tuple(state)

    def combine_states(self, first: AggregatorState, second: AggregatorState) -> AggregatorState:
        return add_states(first, second)
