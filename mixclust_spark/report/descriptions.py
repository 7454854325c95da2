"""The distinguishing features of each cluster, and their text.

A term is an encoded number or a level. Terms are selected greedily, each by how much it reduces the
remaining overlap with the other clusters.
"""

import numpy as np
from scipy import special

from mixclust_spark.features.columns.base import MIN_NOTABLE_EFFECT
from mixclust_spark.report.phrases import (
    MIN_SLIGHT_EFFECT,
    OFTEN,
    FeatureEffect,
    describe_term,
    list_cycles,
)
from mixclust_spark.report.statistics import ClusterStatistics

_MAX_PHRASES, _MAX_DESCRIBED_PHRASES = 3, 2
_MAX_NEIGHBOURS = 40
_MIN_SEPARATION = 0.02  # that of two normal distributions 0.4 standard deviations apart
_MARGINAL_WEIGHT = 0.15  # of a term's separation, regardless of the earlier terms
_TYPICAL_PRIOR = 0.6  # of a number whose figure is near that of all rows
_CONTRAST_PRIOR = 0.3  # a figure without a unit tells a reader little
_MIN_RELATIVE_VARIANCE = 0.01
_MIN_ARC_EXCESS = 0.1  # the frequency of an arc in the cluster, minus its overall frequency
_FAMILY_ERROR_RATE = 0.01


def format_descriptions(statistics: ClusterStatistics) -> list[str]:
    lines = []
    for cluster, proportion in enumerate(statistics.proportions):
        line = ", ".join(f.phrase for f in select_features(statistics, cluster, _MAX_PHRASES))
        line = line or {0: "no rows", 1: "all rows"}.get(proportion, "near the overall average")
        if features := select_described_features(statistics, cluster, _MAX_DESCRIBED_PHRASES):
            line += "; also " + ", ".join(feature.phrase for feature in features)
        lines.append(line)
    return lines


def select_described_features(
    statistics: ClusterStatistics, cluster: int, max_count: int
) -> list[FeatureEffect]:
    """Return the cluster's significant differences in `describeCols`, the largest first."""
    if (described := statistics.described) is None or not described.weights[cluster]:
        return []
    scores = score_significant_terms(described, cluster)
    features = list[FeatureEffect]()
    while len(features) < max_count and scores.any():
        term = int(scores.round(6).argmax())
        features.append(describe_term(described, cluster, term))
        scores[_find_redundant_terms(described, term)] = 0
    return features


def score_significant_terms(statistics: ClusterStatistics, cluster: int) -> np.ndarray:
    """Return (terms,) effect sizes, or 0 where the difference is slight or could be chance."""
    row_count, rates = statistics.row_counts[cluster], statistics.observed_rates[cluster]
    effects = np.abs(
        np.append(statistics.number_effects[cluster], statistics.level_effects[cluster])
    )
    value_counts = row_count * np.append(rates, np.ones(len(effects) - len(rates)))
    z_scores = effects * np.sqrt(
        value_counts.clip(0) / max(1 - statistics.proportions[cluster], 1e-9)
    )
    min_z_score = -special.ndtri(_FAMILY_ERROR_RATE / 2 / len(effects) / len(statistics.ids))
    is_notable = effects >= MIN_SLIGHT_EFFECT
    shown_effects = np.abs(
        [statistics.figure_effects[cluster], statistics.point_mass_effects[cluster]]
    )
    is_notable[: len(rates)] &= shown_effects.max(axis=0) >= MIN_SLIGHT_EFFECT
    priors = _compute_term_priors(statistics, cluster, MIN_SLIGHT_EFFECT)
    return effects * priors * (is_notable & (z_scores >= min_z_score))


def select_features(
    statistics: ClusterStatistics, cluster: int, max_count: int
) -> list[FeatureEffect]:
    """Return the features of the cluster at index `cluster`, in the order of selection."""
    neighbours = _find_neighbours(statistics, cluster)
    if statistics.weights[cluster] == 0 or len(neighbours) == 0:
        return []
    overlaps = _compute_overlaps(statistics, cluster, neighbours)
    weights = np.sqrt(statistics.weights[neighbours])
    weights /= weights.sum()
    priors, separations = _compute_term_priors(statistics, cluster), weights @ (1 - overlaps)
    # A term also qualifies if it separates the cluster from just one neighbour.
    priors *= np.maximum(separations, (1 - overlaps).max(axis=0) / 4) >= _MIN_SEPARATION
    remaining, features = np.ones((len(neighbours), 1)), list[FeatureEffect]()
    while len(features) < max_count and priors.any():
        gains = weights @ np.maximum(remaining - overlaps, 0)
        scores = priors * (gains + _MARGINAL_WEIGHT * separations)
        term = int(scores.round(6).argmax())
        if scores[term] < _MARGINAL_WEIGHT * _MIN_SEPARATION:
            break
        features.append(describe_term(statistics, cluster, term))
        remaining = np.minimum(remaining, overlaps[:, [term]])
        priors[_find_redundant_terms(statistics, term)] = 0
    return [feature for feature in features if not feature.is_typical] or features[:1]


def _find_redundant_terms(statistics: ClusterStatistics, term: int) -> np.ndarray:
    """A number's phrase includes its point masses, so it also covers what those imply."""
    plan, redundancy = statistics.plan, statistics.redundancy
    terms, index = [term], redundancy.column_indices[term]
    if index < len(plan.numbers) and (
        values := [v.value for v in statistics.figures[index].levels]
    ):
        codes = np.flatnonzero(redundancy.column_indices[len(plan.numbers) :] == index)
        terms += [
            len(plan.numbers) + c for c in codes.tolist() if plan.level_values[c][1] in values
        ]
    return np.logical_or.reduce([redundancy.find_redundant_terms(term) for term in terms])


def _find_neighbours(statistics: ClusterStatistics, cluster: int) -> np.ndarray:
    """Return the indices of the nearest non-empty clusters."""
    others = np.setdiff1d(np.flatnonzero(statistics.weights), [cluster])
    distances = sum(
        ((effects[others] - effects[cluster]) ** 2).sum(axis=1)
        for effects in (statistics.number_effects, statistics.level_effects)
    )
    return others[np.argsort(np.round(distances, 6), kind="stable")[:_MAX_NEIGHBOURS]]


def _compute_overlaps(
    statistics: ClusterStatistics, cluster: int, neighbours: np.ndarray
) -> np.ndarray:
    """Return (neighbours, terms) Bhattacharyya coefficients, from 0 (disjoint) to 1 (identical)."""

    def compare_rates(rates: np.ndarray, conditional_overlap: np.ndarray | float) -> np.ndarray:
        p, q = rates[cluster].clip(0, 1), rates[neighbours].clip(0, 1)
        return np.sqrt(p * q) * conditional_overlap + np.sqrt((1 - p) * (1 - q))

    min_variances = _MIN_RELATIVE_VARIANCE * statistics.overall.scaled_variances + 1e-300
    means, variances = (
        statistics.scaled_means,
        np.maximum(statistics.scaled_variances, min_variances),
    )
    u, v = variances[cluster], variances[neighbours]
    normal = np.sqrt(2 * np.sqrt(u) * np.sqrt(v) / (u + v))
    normal *= np.exp(-((means[neighbours] - means[cluster]) ** 2) / (u + v) / 4)
    numbers = compare_rates(statistics.observed_rates, np.nan_to_num(normal))
    frequencies, levels = (
        statistics.frequencies.clip(0, 1),
        compare_rates(statistics.frequencies, 1),
    )
    for cycle, codes in list_cycles(statistics):  # each level represents the whole distribution
        products = frequencies[cluster, codes] * frequencies[neighbours][:, codes]
        levels[:, codes[: len(cycle.levels)]] = np.sqrt(products).sum(axis=1, keepdims=True)
    return np.hstack([numbers, levels])


def _compute_term_priors(
    statistics: ClusterStatistics, cluster: int, min_difference: float = MIN_NOTABLE_EFFECT
) -> np.ndarray:
    """Return (terms,) weights from 0 to 1, which prefer a level's presence to its absence."""
    plan, first_indicator = statistics.plan, statistics.plan.offsets[-1]
    frequencies, effects = statistics.frequencies[cluster], statistics.level_effects[cluster]
    levels = np.where(
        effects > 0, np.sqrt(frequencies.clip(0, 1)), 0.4 * (effects < -MIN_NOTABLE_EFFECT / 2)
    )
    is_singleton = (frequencies < 1) & (frequencies * statistics.row_counts[cluster] < 1.5)
    levels[(effects > 0) & is_singleton] = 0  # it may be a name
    levels[:first_indicator] *= np.where(statistics.redundant_levels, 0.9, 1)
    for cycle, codes in list_cycles(statistics):
        arc, listed = (
            codes[cycle.find_typical_value(frequencies[codes])[1]],
            codes[: len(cycle.levels)],
        )
        excess = (frequencies - statistics.overall.frequencies[0])[arc].sum()
        levels[listed] = (excess > _MIN_ARC_EXCESS) & (listed == arc[0])
    levels[:first_indicator] *= np.concatenate(
        [[], *(c.describable_levels for c in plan.categories)]
    )
    levels[statistics.suppressed_levels] = 0
    levels *= [value is not None for _, value in plan.level_values]
    levels[first_indicator:] *= effects[first_indicator:] > 0  # the number's term covers absence

    rates = statistics.observed_rates
    figure_effects = statistics.figure_effects
    # A difference in variance alone has no phrase.
    differences = (figure_effects[cluster] - figure_effects) * (statistics.scaled_weights > 0)
    differs = np.abs(differences).max(axis=0) >= min_difference
    differs |= rates[cluster] - np.nanmin(rates, 0) > OFTEN
    is_notable = np.abs(figure_effects[cluster]) >= MIN_SLIGHT_EFFECT
    has_notable_mass = np.abs(statistics.point_mass_effects[cluster]) >= min_difference
    differs |= has_notable_mass
    numbers = np.where(is_notable | has_notable_mass, 1, _TYPICAL_PRIOR)
    numbers *= differs & (rates[cluster] >= OFTEN) & ~statistics.suppressed_means[cluster]
    for one_hot in (set(i.columns) for i in plan.indicators if len(set(i.columns)) > 1):
        for index in (index for index in one_hot if index < len(numbers)):
            numbers[index] *= 1 if statistics.number_effects[cluster, index] > 0 else 0.4
    is_contrast = np.array([column.name in statistics.contrast_names for column in plan.columns])
    legibilities = np.where(is_contrast, _CONTRAST_PRIOR, 1)[statistics.redundancy.column_indices]
    return np.append(numbers, levels) * legibilities
