"""Two checks of a fitted mixture: dependence that it leaves, and density between its components."""

import numpy as np

from mixclust_spark.mixture.em import EMResult
from mixclust_spark.mixture.training_set import TrainingSet

_MAX_FEATURES = 200
_NEIGHBOUR_COUNT = 3  # of each component, by overlap
_SIMILAR_SHAPES = 0.75  # a higher closeness counts as 1
_BANDWIDTH = 0.12  # of the distance between two components


def compute_residual_dependence(data: TrainingSet, result: EMResult) -> float:
    """Half the sum of squared correlations within components that the model does not have, less
    what chance could give. That is about the nats a row which the model loses."""
    number_count = len(data.numeric.variables) if data.numeric else 0
    variances = data.weights @ data.features**2
    selected = np.sort(np.argsort(-variances, kind="stable")[:_MAX_FEATURES])
    selected = selected[variances[selected] > 0.1]  # the correlations of rare levels are noise
    features, owners = data.features[:, selected], data.feature_variables[selected]
    numbers, is_pair = selected[selected < number_count], owners[:, None] < owners
    numeric_block, excess, noise = np.s_[: len(numbers), : len(numbers)], 0.0, 0.0
    for component, responsibilities in enumerate(result.responsibilities):
        rows = np.flatnonzero(responsibilities > 0.03 * data.weights)
        weights = responsibilities[rows] * data.outlier_weights[rows] ** 2
        weights, values = weights / (weights.sum() or 1), features[rows]
        observed = (values != 0).astype(np.float32)
        residuals = (values - weights @ values / (weights @ observed + 1e-9)) * observed
        scales = np.sqrt(variances[selected])
        expected = np.zeros((len(numbers), len(numbers)))
        if len(numbers):
            covariance = result.parameters[0].compute_covariance(component, numbers)
            model_scales = np.sqrt(covariance.diagonal())
            empirical_scales = np.sqrt(weights @ residuals**2 / (weights @ observed + 1e-9))
            scales[: len(numbers)] = np.maximum(empirical_scales[: len(numbers)], model_scales / 2)
            expected = covariance / np.outer(model_scales, model_scales)
        residuals /= scales
        products = (residuals.T * weights) @ residuals
        chance = (residuals.T**2 * weights**2) @ residuals**2 - products**2 * (weights @ weights)
        together = observed[:, : len(numbers)]
        products[numeric_block] -= expected * ((together.T * weights) @ together)
        excess += result.proportions[component] * (products**2 - chance)[is_pair].sum() / 2
        noise += result.proportions[component] ** 2 * (chance[is_pair] ** 2).sum() / 2
    return max(excess - 2 * float(np.sqrt(noise)), 0.0)


def compute_interconnectivity(data: TrainingSet, result: EMResult) -> np.ndarray:
    """(components, components) from 0 to 1: Chameleon's interconnectivity times its closeness.

    The first is the density of rows midway along two components' linear discriminant, over the
    densities at their means: 0 across a gap, and 1 within one body. The second is the
    Bhattacharyya coefficient of their covariances, which is low where they differ in shape.
    """
    count, labels = result.component_count, result.labels
    overlaps = result.responsibilities / data.weights @ result.responsibilities.T
    np.fill_diagonal(overlaps, 0)
    is_neighbour = overlaps >= np.sort(overlaps)[:, [-min(_NEIGHBOUR_COUNT, count)]]
    np.fill_diagonal(is_neighbour, False)
    members = [np.flatnonzero(labels == component) for component in range(count)]
    level_scores = np.zeros(result.responsibilities.shape, np.float32)
    for family, parameters in zip(result.families, result.parameters, strict=True):
        if family in data.discrete:
            level_scores += family.compute_log_likelihood(parameters).log_densities

    ratios = np.zeros((count, count))
    for first, second in np.argwhere(np.triu(is_neighbour | is_neighbour.T)).tolist():
        if not (len(members[first]) and len(members[second])):
            continue
        rows = np.concatenate([members[first], members[second]])
        weights, closeness, rounding = data.weights[rows], 1.0, 0.0
        sides = np.array([labels[rows] == first, labels[rows] == second])
        positions = level_scores[first, rows] - level_scores[second, rows]
        if data.numeric:
            parameters = result.parameters[0]
            direction, closeness = parameters.compare_components(first, second)
            means, observed = parameters.means[[first, second]], data.numeric.observed[rows]
            # A component that lacks a number has no mean of it to compare.
            shares = (sides * weights) @ observed / (sides @ weights)[:, None]
            direction = direction * (shares.min(axis=0) > 0.01)
            # Adjacent integers have no gap between them.
            rounding = 2 * direction**2 @ (data.numeric.rounding - data.numeric.ridge)
            # A row that lacks the numbers which part the two lies midway, but says nothing.
            parts = np.abs(direction * (means[0] - means[1]))
            rest = np.ptp(sides @ positions / sides.sum(axis=1)) + 1e-9
            weights = weights * ((observed @ parts + rest) / (parts.sum() + rest)) ** 6 + 1e-30
            positions = (
                positions + (data.numeric.filled[rows] - means.mean(0)) * observed @ direction
            )
        start, end = sides @ (weights * positions) / (sides @ weights)
        offsets = positions - np.linspace(start, end, 3)[:, None]
        variance = max((_BANDWIDTH * (end - start)) ** 2, rounding, 1e-30)
        first_peak, midway, second_peak = np.exp(-(offsets**2) / variance / 2) @ weights
        ratio = midway / np.sqrt(first_peak * second_peak + 1e-60)
        ratios[first, second] = min(ratio, 1) * min(closeness / _SIMILAR_SHAPES, 1)
    return ratios + ratios.T
