"""Numbers as Student's t, with continuous traits as the factors of their correlations."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.variables import Variable, compute_rounding_intervals
from mixclust_spark.mixture.density import DEGREES_OF_FREEDOM, NumericDensity
from mixclust_spark.mixture.families.base import Likelihood
from mixclust_spark.mixture.families.factor_model import (
    MAX_VARIANCE,
    StudentParameters,
    fit_scales,
    get_diagonals,
    impute_by_factors,
    whiten_loadings,
)

MAX_FACTORS = 6
_OUTLIER_Z_SCORE = 10  # only outliers reach this standard score
_MAX_CORRELATED_NUMBERS = 150  # the time for factors grows with the cube of their count
_PRIOR_ROWS = 5
_POOLING = 0.2  # further prior rows for each row of a component, if correlations are tied
RIDGE = 2e-3  # the smallest variance that is resolved, as a proportion of a number's own
_MIN_RESPONSIBILITY = 0.01  # smaller ones are left out of the scatter matrices


class Covariance(NamedTuple):
    """The structure of the components' covariance matrices."""

    max_factors: int = MAX_FACTORS
    is_tied: bool = True  # the components share their correlations, and differ in their scales


class Moments(NamedTuple):
    """Sums by component, of residuals from its previous mean, weighted by the latent scales."""

    weights: np.ndarray  # (components,) without the latent scales
    scaled_weights: np.ndarray  # (components,)
    sums: np.ndarray  # (components, numbers)
    scatters: np.ndarray  # (components, numbers, numbers); without factors only the diagonals
    observed_weights: np.ndarray  # (components, numbers)


class StudentT:
    """The prior adds to each component some rows with the pooled scatter of the initial ones.

    Each number is taken to be uniform over the interval that it was rounded from, so that a
    component gains nothing from sitting on one value.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        weights: np.ndarray,
        observation_count: float,
        covariance: Covariance = Covariance(),  # noqa: B008  (it is a tuple)
        degrees_of_freedom: float = DEGREES_OF_FREEDOM,
    ) -> None:
        self.variables, self.covariance = variables, covariance
        self.degrees_of_freedom = degrees_of_freedom
        self.likelihood_weights = np.array([v.likelihood_weight for v in variables])
        self.numbers = np.array([v.values for v in variables], np.float32)
        self.observed = np.ascontiguousarray(~np.isnan(self.numbers.T), np.float32)
        self.filled = np.ascontiguousarray(np.nan_to_num(self.numbers.T))
        self.is_incomplete = ~self.observed.all(axis=1)
        self.outlier_weights = (
            _OUTLIER_Z_SCORE / np.abs(self.filled).max(axis=1, initial=_OUTLIER_Z_SCORE)
        ) ** 2
        # Many clusters in few dimensions lie closer together, and need a finer resolution.
        self.ridge = RIDGE * min(len(variables) / 4, 1) ** 2
        self.rounding = np.array([compute_rounding_variance(v, weights) for v in variables])
        self.rounding += self.ridge
        self.factor_penalty = 0.6 * len(variables) * np.log(observation_count) / observation_count
        # A number that counts as several copies of itself has no correlations.
        is_correlated = (self.likelihood_weights == 1) & (len(variables) <= _MAX_CORRELATED_NUMBERS)
        self.correlation_mask = np.outer(is_correlated, is_correlated) | np.eye(
            len(variables), dtype=bool
        )
        self.can_correlate = is_correlated.sum() > 1

    @property
    def has_factors(self) -> bool:
        return self.can_correlate and self.covariance.max_factors > 0

    def initialize_parameters(
        self, responsibilities: np.ndarray, units: np.ndarray
    ) -> StudentParameters:
        """Independent numbers, from the cells that are present."""
        weighted = responsibilities * self.outlier_weights
        totals = weighted @ self.observed + 1e-20
        values = self.filled.astype(np.float64)
        means = weighted @ values / totals
        variances = np.maximum(weighted @ values**2 / totals - means**2, 0) + self.rounding
        pooled = np.average(np.minimum(variances, MAX_VARIANCE), 0, totals)
        prior_weights = _PRIOR_ROWS * units
        if self.covariance.is_tied:
            prior_weights = prior_weights + _POOLING * responsibilities.sum(axis=1)
        variances += (pooled - variances) / (1 + totals / prior_weights[:, None])
        no_loadings = np.zeros((1, len(pooled), 0))
        return StudentParameters(
            means, np.sqrt(variances), no_loadings, np.ones((1, len(pooled))), prior_weights
        )

    def build_density(self, parameters: StudentParameters) -> NumericDensity:
        scales, uniquenesses = parameters.scales, parameters.uniquenesses
        reduction = whiten_loadings(parameters)[0]
        precisions = (1 / uniquenesses - (reduction**2).sum(axis=2)) / scales**2
        log_norms = -(np.log(scales**2 * uniquenesses) + self.rounding * precisions) / 2
        weights = self.likelihood_weights
        parts = [parameters.means, np.sqrt(weights) / scales, weights * log_norms]
        parts += [parameters.loadings, uniquenesses, weights]
        return NumericDensity(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def compute_log_likelihood(self, parameters: StudentParameters) -> Likelihood:
        density = self.build_density(parameters)
        return Likelihood(*density.compute_log_densities(self.numbers, self.degrees_of_freedom))

    def accumulate_statistics(
        self,
        responsibilities: np.ndarray,
        parameters: StudentParameters,
        likelihood: Likelihood | None,
    ) -> Moments:
        component_count, number_count = parameters.means.shape
        is_relevant = responsibilities > _MIN_RESPONSIBILITY * responsibilities.sum(axis=0)
        components, rows = np.nonzero(is_relevant)
        weights = responsibilities[is_relevant]
        latent_scales = (
            self.outlier_weights[rows]
            if likelihood is None
            else np.asarray(likelihood.latent_scales)[is_relevant]
        )
        scaled_weights = weights * latent_scales
        shape = (number_count,) * (1 + self.has_factors)
        sums, scatters = np.zeros(parameters.means.shape), np.zeros((component_count, *shape))
        bounds = np.searchsorted(components, np.arange(component_count + 1))
        means, has_missing = parameters.means.astype(np.float32), self.is_incomplete.any()
        for component, (start, end) in enumerate(pairwise(bounds.tolist())):
            members, roots = rows[start:end], np.sqrt(scaled_weights[start:end])
            residuals = self.filled.take(members, axis=0)
            residuals -= means[component]
            if has_missing:
                scatters[component] = self._impute_residuals(
                    residuals, members, weights[start:end], parameters, component
                )
            residuals *= roots[:, None]
            sums[component] = roots @ residuals
            scatters[component] += (
                residuals.T @ residuals if self.has_factors else np.square(residuals).sum(axis=0)
            )
        return Moments(
            np.bincount(components, weights, component_count),
            np.bincount(components, scaled_weights, component_count) + 1e-30,
            sums,
            scatters,
            responsibilities @ self.observed,
        )

    def _impute_residuals(
        self,
        residuals: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        parameters: StudentParameters,
        component: int,
    ) -> np.ndarray:
        """Set missing cells to their conditional means. Return their summed covariances."""
        model = min(component, len(parameters.loadings) - 1)
        scales = parameters.scales[component]
        loadings = (parameters.loadings[model] * scales[:, None]).astype(np.float32)
        noise = (parameters.uniquenesses[model] * scales**2).astype(np.float32)
        observed = self.observed.take(rows, axis=0)
        variances = weights @ (1 - observed) * noise
        residuals *= observed
        if not self.has_factors:
            return variances
        covariances = np.diag(variances)
        if loadings.size:
            weighted, identity = (
                loadings / noise[:, None],
                np.eye(loadings.shape[1], dtype=np.float32),
            )
            precisions = (
                np.tensordot(observed, weighted[:, :, None] * loadings[:, None], 1) + identity
            )
            inputs = precisions, residuals @ weighted, observed, weights, loadings.T.copy()
            impute_by_factors(*inputs, residuals, covariances)
        return covariances

    def estimate_parameters(
        self, moments: Moments, previous: StudentParameters
    ) -> StudentParameters:
        shifts = moments.sums / moments.scaled_weights[:, None]
        rounding = moments.observed_weights * self.rounding
        if self.has_factors:
            scatters = moments.scatters - shifts[:, :, None] * moments.sums[:, None]
            scatters = scatters * self.correlation_mask
            get_diagonals(scatters)[:] += rounding
        else:
            scatters = moments.scatters - shifts * moments.sums + rounding
        is_first = previous.prior_scatter is None
        prior_scatter = (
            self._pool_scatters(scatters, moments)
            if previous.prior_scatter is None
            else previous.prior_scatter
        )
        weights = moments.weights + previous.prior_weights
        covariances = (
            (scatters + np.multiply.outer(previous.prior_weights, prior_scatter)).T / weights
        ).T
        covariances = (covariances.T * self._compute_discounts(covariances)).T
        parameters = previous._replace(means=previous.means + shifts, prior_scatter=prior_scatter)
        if not self.has_factors:
            return parameters._replace(scales=np.sqrt(covariances))
        return self._fit_covariances(covariances, weights, parameters, is_first)

    def _pool_scatters(self, scatters: np.ndarray, moments: Moments) -> np.ndarray:
        discounts = self._compute_discounts((scatters.T / (moments.weights + 1e-30)).T)
        return np.tensordot(discounts, scatters, 1) / (discounts @ moments.weights)

    def _compute_discounts(self, covariances: np.ndarray) -> np.ndarray:
        """The factors that cap each component's variances, so that none fits scattered outliers."""
        variances = get_diagonals(covariances) if self.has_factors else covariances
        return np.minimum(MAX_VARIANCE / (variances.max(axis=1) + 1e-30), 1)

    def _fit_covariances(
        self, covariances: np.ndarray, weights: np.ndarray, start: StudentParameters, is_first: bool
    ) -> StudentParameters:
        """Conditional maximization of the loadings, the uniquenesses and the scales in turn."""
        scales, uniquenesses = start.scales, start.uniquenesses
        if is_first:
            scales = np.sqrt(get_diagonals(covariances))
        correlations = covariances / scales[:, :, None] / scales[:, None]
        if self.covariance.is_tied:
            correlations = np.average(correlations, 0, weights)[None]
        model_weights = weights.sum(keepdims=True) if self.covariance.is_tied else weights
        variances = get_diagonals(correlations)
        uniquenesses = variances if is_first else uniquenesses
        for _ in range(1 + 3 * is_first):
            roots = np.sqrt(uniquenesses)[..., None]
            values, vectors = np.linalg.eigh(correlations / roots / roots.mT)
            count = min(self.covariance.max_factors, len(self.numbers) - 1)
            excess = np.maximum(values[:, : -count - 1 : -1] - 1, 0)
            gains = model_weights[:, None] * (excess - np.log1p(excess)) / 2
            excess *= gains > self.factor_penalty
            count = int(excess.any(axis=0).sum())
            loadings = roots * vectors[..., : -count - 1 : -1] * np.sqrt(excess[:, None, :count])
            uniquenesses = np.maximum(variances - (loadings**2).sum(axis=2), RIDGE)
        fitted = start._replace(scales=scales, loadings=loadings, uniquenesses=uniquenesses)
        if self.covariance.is_tied:
            fitted = fitted._replace(scales=fit_scales(covariances, fitted))
        return fitted

    def compute_log_prior(self, parameters: StudentParameters) -> float:
        """Less the divergence of each component from the prior's scatter, and the factors' cost."""
        scales, uniquenesses = parameters.scales, parameters.uniquenesses
        scatter = np.asarray(parameters.prior_scatter)
        variances = scatter.diagonal() if self.has_factors else scatter
        terms = variances / scales**2 / uniquenesses + np.log(scales**2 * uniquenesses)
        costs = terms @ self.likelihood_weights
        if parameters.loadings.size:
            reduction, log_determinants = whiten_loadings(parameters)
            reduction = reduction / scales[..., None]
            costs += log_determinants - (reduction * (scatter @ reduction)).sum(axis=(1, 2))
        return -float(parameters.prior_weights @ costs) / 2 - self.compute_factor_penalty(
            parameters
        )

    def compute_factor_penalty(self, parameters: StudentParameters) -> float:
        return float(self.factor_penalty * parameters.loadings.any(axis=1).sum())

    def count_parameters(self) -> np.ndarray:
        return np.full(len(self.variables), 1.5)  # a scale is partly pooled, and counts as half

    def compute_information(self, moments: Moments, parameters: StudentParameters) -> np.ndarray:
        weights, means = moments.observed_weights + 1e-20, parameters.means
        shapes = parameters.uniquenesses + (parameters.loadings**2).sum(axis=2)
        variances = parameters.scales**2 * shapes
        overall = np.average(variances + (means - np.average(means, 0, weights)) ** 2, 0, weights)
        return self.likelihood_weights * (weights * np.log(overall / variances)).sum(axis=0) / 2


def compute_rounding_variance(variable: Variable, weights: np.ndarray) -> float:
    """The mean variance of a number within the intervals that its values were rounded from."""
    if variable.rounding is not None:
        return variable.rounding
    widths = compute_rounding_intervals(variable.values).sum(axis=0)
    return float(weights @ widths**2 / 12 / (weights @ ~np.isnan(variable.values) + 1e-30))
