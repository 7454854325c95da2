"""Segments that differ in a target, and consist of similar rows.

A softmax gate maximizes the proportion of the features' variance that lies between the segments,
plus a multiple of the proportion of the target's deviance that they explain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.merge.guided.gate import (
    FeatureMap,
    build_gate_result,
    fit_classifier,
    optimize_gate,
    score_gate,
)
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.mixture.em import to_responsibilities
from mixclust_spark.mixture.initialization import bisect_rows, run_kmeans
from mixclust_spark.mixture.sampling import thin_rows

_TRAINING_ROWS, _SEARCH_ROWS = 12_000, 3000
_RIDGE = 3.0  # for each observation
_ITERATIONS, _SEARCH_ITERATIONS = 80, 30
_START_SHRINKAGE = 0.1  # soft borders can still move
_MAX_AXES = 24
_DEFAULT_MAX_K = 12
_MIN_GAIN = 0.06  # of the objective, for each further segment


class TargetGuide(NamedTuple):
    rows: EncodedRows  # in random order
    targets: np.ndarray  # (rows, classes) probabilities; a number is a mix of low and high
    weight: float

    def merge(self, problem: ClusteringInput, k: int | None) -> ClusteringResult:
        feature_map = FeatureMap.fit(self.rows, problem.layout)
        reason = "The rows were divided into {} clusters of similar rows that differ in the target"
        if k is None:
            min_k, max_k = problem.k_range
            search = self._build_objective(feature_map, _SEARCH_ROWS)
            k = search.select_count(max(min_k, 2), max_k or max(_DEFAULT_MAX_K, min_k))
            reason += ": more would add little"
        gate = self._build_objective(feature_map, _TRAINING_ROWS).fit_gate(k, _ITERATIONS)
        return build_gate_result(problem, feature_map, gate, reason.format(gate.shape[1]) + ".")

    def _build_objective(self, feature_map: FeatureMap, row_count: int) -> "TargetObjective":
        indices, weights = thin_rows(self.targets.argmax(axis=1), self.rows.weights, row_count)
        features = feature_map.transform_rows(self.rows.take_rows(indices))
        weights = weights / weights.sum()
        return TargetObjective(features, self.targets[indices], weights, self.weight)


@dataclass(frozen=True, eq=False)
class TargetObjective:
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray  # they add up to 1
    target_weight: float

    @cached_property
    def _scales(self) -> tuple[float, float]:
        """The multipliers of the variance between segments and of the explained deviance."""
        variance = self.weights @ (self.features**2).sum(axis=1)
        deviance = entr(self.weights @ self.targets).sum() - self.weights @ entr(self.targets).sum(
            1
        )
        share = 1 / (1 + self.target_weight)
        return share / max(variance, 1e-12), (1 - share) / max(deviance, 1e-12)

    @cached_property
    def _ridge(self) -> float:
        """Rare classes limit the information, however many rows there are."""
        counts = self.targets.sum(axis=0)
        return _RIDGE / max(2 * (counts.sum() - counts.max()), 1)

    @cached_property
    def _starting_points(self) -> list[np.ndarray]:
        """The features beside the predicted target, at two ratios of their variances."""
        scaled = self.features * np.sqrt(self.weights, dtype=np.float32)[:, None]
        points = self.features @ compute_principal_axes(scaled, _MAX_AXES)
        ridge = self._ridge * 10 * entr(self.weights @ self.targets).sum()
        gate = fit_classifier(self.features, self.targets, self.weights, ridge, 40)
        predictions = np.exp(score_gate(gate, self.features))
        prior = self.weights @ self.targets
        predictions = (predictions - prior) / np.sqrt(2 * prior + 1e-12)  # to second order
        feature_scale, target_scale = self._scales
        return [
            np.hstack([points * feature_scale**0.5, predictions * (ratio * target_scale) ** 0.5])
            for ratio in (1.0, 0.1)
        ]

    def compute_loss(self, log_probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        """Each segment's mean and target rates are optimal, so they add nothing to the gradient."""
        probabilities = np.exp(log_probabilities)
        members = probabilities * self.weights.astype(np.float32)[:, None]
        sizes = members.sum(axis=0, dtype=np.float64)[:, None] + 1e-12
        means = (members.T @ self.features / sizes).astype(np.float32)
        prior, pseudo_weight = self.weights @ self.targets + 1e-12, 1 / len(self.weights)
        rates = (members.T @ self.targets + pseudo_weight * prior) / (sizes + pseudo_weight)
        feature_scale, target_scale = self._scales
        gains = feature_scale * (2 * means @ self.features.T - (means**2).sum(axis=1)[:, None])
        gains = (gains + target_scale * np.log(rates / prior) @ self.targets.T).T
        row_gains = (probabilities * gains).sum(axis=1, keepdims=True)
        return -float(self.weights @ row_gains[:, 0]), members * (row_gains - gains)

    def evaluate_gate(self, gate: np.ndarray) -> float:
        """The objective when each row is wholly in its best segment."""
        labels = score_gate(gate, self.features).argmax(axis=1)
        return -self.compute_loss(np.where(labels[:, None] == np.unique(labels), 0.0, -30.0))[0]

    def fit_gate(self, k: int, iterations: int) -> np.ndarray:
        """The best gate that uses all `k` segments, or else as many as the rows allow."""
        gates = []
        for points in self._starting_points:
            *_, labels = bisect_rows(points, self.weights, k)
            members = to_responsibilities(run_kmeans(points, self.weights, labels, 10), np.ones(1))
            start = fit_classifier(self.features, members.T, self.weights, 1e-3, 20)
            gates += [
                start,
                optimize_gate(
                    _START_SHRINKAGE * start,
                    self.features,
                    self.compute_loss,
                    self._ridge / 10,
                    iterations,
                ),
            ]

        def rank_gate(gate: np.ndarray) -> tuple[int, float]:
            labels = score_gate(gate, self.features).argmax(axis=1)
            return len(np.unique(labels)), self.evaluate_gate(gate)

        return max(gates, key=rank_gate)

    def select_count(self, min_k: int, max_k: int) -> int:
        """The search ends when two further segments do not raise the objective enough."""
        best_k, best_score = min_k, -np.inf
        for k in range(min_k, max_k + 1):
            if k > best_k + 2:
                break
            objective = self.evaluate_gate(self.fit_gate(k, _SEARCH_ITERATIONS))
            if (score := np.log(max(objective, 1e-12)) - _MIN_GAIN * k) > best_score:
                best_k, best_score = k, score
        return best_k
