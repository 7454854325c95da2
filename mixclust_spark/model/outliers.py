"""Outlier scoring. It runs on the executors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Encoder
from mixclust_spark.merge.outlier_thresholds import OutlierThresholds, RowExcesses
from mixclust_spark.model.dependences import DependenceScorer, Violations
from mixclust_spark.summarize.nearest import Centroids

OUTLIER_THRESHOLD = 0.5  # a row with a higher score is an outlier


class OutlierComponents(NamedTuple):
    """Per-row terms of the score. Any one above 1 makes an outlier."""

    excesses: RowExcesses
    unseen: np.ndarray  # the count of levels that no fitted row had
    violations: Violations

    @property
    def scores(self) -> np.ndarray:
        # A violation is not added to the others, so that their calibrated rates stay additive.
        odds = self.excesses.extreme**2 + self.unseen + self.excesses.distance**2
        odds = np.maximum(odds, self.violations.excesses**2)
        return odds / (1 + odds)


@dataclass(frozen=True, eq=False)
class OutlierScorer:
    """Computes scores from 0 to 1. Under 2% of new rows exceed `OUTLIER_THRESHOLD`."""

    encoder: Encoder
    centroids: Centroids
    isolation: np.ndarray  # (summaries,) the mean cost to each summary's neighbourhood
    reference_cost: float  # the sum of cost and isolation at which the distance is 1
    unseen: np.ndarray  # (levels,) true for the levels that no fitted row had
    thresholds: OutlierThresholds
    dependences: DependenceScorer

    def without_dependences(self) -> "OutlierScorer":
        """The scorer for rows that are drawn from summaries, which keep no exact dependence."""
        return replace(self, dependences=DependenceScorer((), {}))

    def convert_costs(self, costs: np.ndarray, summary_ids: np.ndarray) -> np.ndarray:
        """The distances, in units of `reference_cost`, of rows at `costs` from their summaries."""
        return (costs + self.isolation[summary_ids]) / self.reference_cost

    def compute_components(
        self, rows: EncodedRows, distances: np.ndarray | None = None
    ) -> OutlierComponents:
        if distances is None:
            nearest = self.centroids.find_nearest(rows)
            distances = self.convert_costs(nearest.costs[0], nearest.indices[0])
        excesses = self.thresholds.measure_rows(rows, distances, self.encoder.scales)
        unseen = self.unseen[rows.codes].sum(axis=1)
        return OutlierComponents(excesses, unseen, self.dependences.find_violations(rows))

    def score_rows(self, rows: EncodedRows) -> np.ndarray:
        return self.compute_components(rows).scores

    def compute_outlier_rate(self, rows: EncodedRows, distances: np.ndarray | None = None) -> float:
        """The weighted proportion of `rows` that are outliers."""
        is_outlier = self.compute_components(rows, distances).scores > OUTLIER_THRESHOLD
        return float(np.average(is_outlier, weights=rows.weights))
