"""A softmax gate: one linear score of a row's features for each component."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.merge.components import GaussianComponents
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult

# From (rows, components) log probabilities to a loss and its gradient by the scores.
type GateLoss = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MAX_Z_SCORE = 6.0
_INDICATOR_WEIGHT = 0.25  # an indicator is a part of its number's column
_LEARNING_RATE = 0.15
_MAX_LEVELS = 400  # the most frequent ones are features


class FeatureMap(NamedTuple):
    """Maps rows to z-scores and one-hot levels, centred and weighted, less covariate effects."""

    levels: np.ndarray  # the codes that are features
    code_count: int
    centers: np.ndarray  # (features,)
    scales: np.ndarray  # (features,)
    column_weights: np.ndarray  # (features,) 0 for a covariate
    covariates: np.ndarray  # the indices of their features
    effects: np.ndarray  # (covariates, features)

    @classmethod
    def fit(cls, rows: EncodedRows, layout: FeatureLayout) -> "FeatureMap":
        number_count, weights = layout.number_count, rows.weights / rows.weights.sum()
        categories = np.repeat(np.arange(layout.category_count), np.diff(layout.offsets))
        columns = np.append(np.arange(number_count), number_count + categories)
        is_covariate = np.isin(layout.sources[columns], layout.sources[list(layout.covariates)])
        # A column that the mixture skips as redundant still makes rows similar, and may predict.
        user_weights = np.where(layout.likelihood_weights > 0, layout.likelihood_weights, 1.0)
        indicators = layout.indicator_indices[layout.indicator_indices >= 0]
        user_weights[number_count + indicators] *= _INDICATOR_WEIGHT
        column_weights = user_weights[columns] * ~is_covariate
        # The score of a rarer level would reveal the rows that have it.
        counts = np.bincount(rows.codes.ravel(), minlength=layout.code_count)
        min_count = MIN_GROUP_ROWS if rows.row_count >= MIN_PROTECTED_TABLE_ROWS else 1
        counts *= (counts >= min_count) & (counts < rows.row_count)
        frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        levels = np.sort(frequent[counts[frequent] > 0])
        selected = np.append(np.arange(number_count), number_count + levels)

        means = weights @ rows.numbers
        deviations = np.sqrt(weights @ (rows.numbers - means) ** 2)
        row_weights = np.repeat(weights, layout.category_count)
        frequencies = np.bincount(rows.codes.ravel(), row_weights, layout.code_count)
        covariates = np.flatnonzero(is_covariate[selected])
        unadjusted = cls(
            levels,
            layout.code_count,
            np.append(means, frequencies[levels]),
            np.append(np.where(deviations > 1e-9, deviations, 1), np.ones(len(levels))),
            column_weights[selected] / (column_weights.max() or 1),
            covariates,
            np.zeros((len(covariates), len(selected))),
        )
        if len(covariates) == 0:
            return unadjusted
        values = unadjusted._standardize_rows(rows) * np.sqrt(weights)[:, None]
        return unadjusted._replace(effects=np.linalg.lstsq(values[:, covariates], values, 1e-5)[0])

    def _standardize_rows(self, rows: EncodedRows) -> np.ndarray:
        positions = np.full(self.code_count, len(self.levels))
        positions[self.levels] = np.arange(len(self.levels))
        indicators = np.zeros((rows.row_count, len(self.levels) + 1), np.float32)
        np.put_along_axis(indicators, positions[rows.codes], 1, axis=1)
        values = np.hstack([rows.numbers, indicators[:, :-1]])
        values -= self.centers
        values /= self.scales
        return values.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=values)

    def transform_rows(self, rows: EncodedRows) -> np.ndarray:
        """(rows, features) float32."""
        values = self._standardize_rows(rows)
        if len(self.covariates):
            values -= values[:, self.covariates] @ self.effects
        values *= self.column_weights
        return values

    def build_components(self, gate: np.ndarray, rows: EncodedRows) -> GaussianComponents:
        """The scores of the (features + 1, components) `gate`, whose last row is the bias."""
        coefficients = gate[:-1] * self.column_weights[:, None]
        coefficients[self.covariates] -= self.effects @ coefficients
        coefficients /= self.scales[:, None]
        number_count, count = rows.numbers.shape[1], gate.shape[1]
        slopes, level_scores = coefficients[:number_count].T, np.zeros((count, self.code_count))
        level_scores[:, self.levels] = coefficients[number_count:].T
        # Scores are centred on the overall means, which reveal no row.
        means = np.tile(self.centers[:number_count], (count, 1))
        bias = gate[-1] - self.centers[number_count:] @ coefficients[number_count:]
        arrays = bias, means, slopes, np.zeros((count, 0, number_count)), level_scores
        return GaussianComponents(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def build_gate_result(
    problem: ClusteringInput, feature_map: FeatureMap, gate: np.ndarray, reason: str
) -> ClusteringResult:
    sample, summary_ids = problem.weighted_sample
    components = feature_map.build_components(gate, sample)
    labels = np.zeros(len(problem.summaries), int)
    labels[summary_ids] = components.compute_scores(sample).argmax(axis=0)
    return ClusteringResult(
        labels,
        reason,
        diagnostics={"adjusted": np.array(problem.layout.covariates, np.int64)},
        assigner="gaussian_mixture",
        parameters={"clusters": np.arange(gate.shape[1])} | components._asdict(),
    )


def score_gate(gate: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(rows, components) log probabilities."""
    coefficients = gate.astype(np.float32)
    return special.log_softmax(coefficients[:-1].T @ features.T + coefficients[-1:].T, axis=0).T


def optimize_gate(
    gate: np.ndarray, features: np.ndarray, compute_loss: GateLoss, ridge: float, iterations: int
) -> np.ndarray:
    """Adam, which escapes more of a non-convex loss's local minima than a line search does."""
    momentum, squares = np.zeros((2, *gate.shape))
    for step in range(1, iterations + 1):
        _, gradient = _compute_objective(gate, features, compute_loss, ridge)
        momentum += 0.1 * (gradient - momentum)
        squares += 0.01 * (gradient**2 - squares)
        scales = np.sqrt(squares / (1 - 0.99**step)) + 1e-4
        gate = gate - _LEARNING_RATE * momentum / (1 - 0.9**step) / scales
    return gate


def _compute_objective(
    gate: np.ndarray, features: np.ndarray, compute_loss: GateLoss, ridge: float
) -> tuple[float, np.ndarray]:
    loss, score_gradient = compute_loss(score_gate(gate, features).clip(min=-30))
    slope_gradient = features.T @ score_gradient.astype(np.float32) + ridge * gate[:-1]
    gradient = np.vstack([slope_gradient, score_gradient.sum(axis=0)])
    return loss + ridge / 2 * (gate[:-1] ** 2).sum(), gradient


def fit_classifier(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float, iterations: int
) -> np.ndarray:
    """The gate of a logistic regression on the (rows, classes) probabilities `targets`."""
    shares = (weights / weights.sum())[:, None]

    def compute_loss(log_probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        loss = -float((shares * targets * log_probabilities).sum())
        return loss, shares * (np.exp(log_probabilities) - targets)

    gate = np.zeros((features.shape[1] + 1, targets.shape[1]))
    gate[-1] = np.log((shares * targets).sum(axis=0) + 1e-9)

    def compute_objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _compute_objective(flat.reshape(gate.shape), features, compute_loss, ridge)
        return loss, gradient.ravel()

    options = {"maxiter": iterations, "ftol": 1e-6}
    result = optimize.minimize(
        compute_objective, gate.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return result.x.reshape(gate.shape)
