"""Adjusting variables for covariates, and finding a column that acts as one."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.features.variables import Variable
from mixclust_spark.selection.adjustment import Adjustment

_KNOT_QUANTILES = np.array([0.01, 0.2, 0.4, 0.6, 0.8, 0.99])
_MAX_SCREENED_ROWS = 3000
_MAX_SCREENED_VARIABLES = 40
_MIN_STRATUM_ROWS = 30
_MIN_EFFECT = 0.4  # in variances of other numbers
_MAX_HETEROGENEITY = 0.2


def create_adjustment(
    rows: EncodedRows, layout: FeatureLayout, columns: Sequence[int]
) -> Adjustment:
    """For these encoded columns, with no outputs yet. A number's indicator is a covariate too."""
    number_count = len(layout.indicator_indices)
    encoded = np.flatnonzero(np.isin(layout.sources, layout.sources[list(columns)]))
    ramps: list[tuple[int, float, float, float]] = []
    for column in encoded[encoded < number_count].tolist():
        is_known = ~rows.missing[:, column]
        values, weights = rows.numbers[is_known, column], rows.weights[is_known]
        if len(values) and values.min() < values.max():
            knots = compute_quantiles(values, weights, _KNOT_QUANTILES)
            knots = knots if np.ptp(knots) else np.array([values.min(), values.max()])
            step = np.ptp(knots) / 50  # a coarse grid, so that no knot is one row's value
            for start, end in pairwise(np.unique((knots / step).round()) * step):
                center = np.average(((values - start) / (end - start)).clip(0, 1), weights=weights)
                ramps.append((column, start, end, center))
    ramp_columns, starts, ends, centers = np.array(ramps, np.float32).reshape(-1, 4).T.copy()
    return Adjustment(
        encoded[encoded >= number_count] - number_count,
        ramp_columns.astype(np.int64),
        starts,
        ends,
        centers,
        np.zeros((0, layout.offsets[-1]), np.float32),
        np.zeros((0, len(ramps)), np.float32),
    )


def build_design_matrix(adjustment: Adjustment, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
    """The level codes that have an effect, and (rows, those levels + ramps) features."""
    codes = rows.codes[:, adjustment.categories]
    levels = np.flatnonzero(np.bincount(codes.ravel()) >= MIN_GROUP_ROWS)
    is_level = (codes[..., None] == levels).any(axis=1)
    return levels, np.hstack([is_level, adjustment.compute_ramps(rows)], dtype=np.float32)


def fit_effects(adjustment: Adjustment, rows: EncodedRows, targets: np.ndarray) -> Adjustment:
    """With the least-squares effects on the (outputs, rows) `targets`, which may have NaN.

    The effects average 0 over `rows`, so they leave the mean of each target as it is.
    """
    levels, features = build_design_matrix(adjustment, rows)
    weights = rows.weights / rows.weights.mean()
    # The ridge picks one solution where covariates are collinear.
    gram = (features.T * weights) @ features + 1e-2 * np.eye(features.shape[1])
    effects = np.zeros((len(targets), features.shape[1]), np.float32)
    for index, target in enumerate(targets):
        is_missing = np.isnan(target)
        absent, knstratum_weights = features[is_missing], weights * ~is_missing
        mean = knstratum_weights @ np.nan_to_num(target) / (knstratum_weights.sum() or 1)
        moments = (knstratum_weights * np.nan_to_num(target - mean)) @ features
        effects[index] = np.linalg.solve(gram - (absent.T * weights[is_missing]) @ absent, moments)
    level_effects = np.zeros((len(targets), adjustment.level_effects.shape[1]), np.float32)
    level_effects[:, levels] = effects[:, : len(levels)]
    return adjustment._replace(
        level_effects=level_effects, ramp_effects=effects[:, len(levels) :].copy()
    )


def assign_strata(variable: Variable) -> np.ndarray:
    """Each row's level, or its quintile of a number, from 0. Missing is a stratum too."""
    values = variable.values
    if variable.levels is None and len(np.unique(values)) > len(_KNOT_QUANTILES):
        edges = np.nanquantile(values, _KNOT_QUANTILES[1:-1])
        values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
    return np.unique(values, return_inverse=True)[1]


def find_shifting_variable(variables: Sequence[Variable], weights: np.ndarray) -> Variable | None:
    """The variable that shifts the other numbers most while it leaves their covariances the same.

    Segments that repeat within each of its values do that. A variable that tells segments apart
    does not, because each of its values then has another mixture of them.
    """
    step = -(-len(weights) // _MAX_SCREENED_ROWS)
    thinned = [variable._replace(values=variable.values[::step]) for variable in variables]
    numbers = [v for v in thinned if v.levels is None][:_MAX_SCREENED_VARIABLES]
    values = np.array([v.values for v in numbers]).reshape(len(numbers), -1 if numbers else 0).T
    best, best_score = None, 0.0
    for variable, candidate in list(zip(variables, thinned, strict=True))[::-1][
        :_MAX_SCREENED_VARIABLES
    ]:
        others = [number.source != variable.source for number in numbers]
        if variable.is_automatic and sum(others) >= 2:
            effect, heterogeneity = _compare_strata(
                values[:, others], assign_strata(candidate), weights[::step]
            )
            score = effect / max(heterogeneity, _MAX_HETEROGENEITY / 10)
            if effect > _MIN_EFFECT and heterogeneity < _MAX_HETEROGENEITY and score > best_score:
                best, best_score = variable, score
    return best


def _compare_strata(
    values: np.ndarray, strata: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The variance between the strata's means, and the squared difference of their covariance
    matrices beyond chance, relative to that of the pooled correlations from 0."""
    sizes = np.bincount(strata)
    large = np.flatnonzero(sizes >= _MIN_STRATUM_ROWS)
    if len(large) < 2 or 2 * sizes[large].sum() < len(strata):
        return 0.0, np.inf
    proportions, means, covariances, noises = [], [], [], []
    for rows in (strata == stratum for stratum in large):
        stratum_weights, is_known = weights[rows] / weights[rows].sum(), ~np.isnan(values[rows])
        mean = stratum_weights @ np.nan_to_num(values[rows]) / (stratum_weights @ is_known + 1e-9)
        residuals = np.nan_to_num(values[rows] - mean)
        covariance = (residuals.T * stratum_weights) @ residuals
        squares = (residuals.T**2 * stratum_weights) @ residuals**2
        proportions.append(weights[rows].sum())
        means.append(mean)
        covariances.append(covariance)
        noises.append((squares - covariance**2) * (stratum_weights @ stratum_weights))
    pooled = np.average(covariances, 0, proportions)
    scales = np.outer(pooled.diagonal(), pooled.diagonal()) + 1e-12
    excess = np.average(
        (covariances - pooled) ** 2 - np.array(noises) * (1 - 1 / len(large)), 0, proportions
    )
    effect = np.average((means - np.average(means, 0, proportions)) ** 2, 0, proportions).sum()
    structure = (pooled**2 / scales).sum() - len(pooled)
    return float(effect), float((excess / scales).sum() / (structure + 1e-9))
