"""Assigners as query steps that compute the cluster id."""

from itertools import combinations_with_replacement

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.export.encoding_sql import EncodedRow
from mixclust_spark.export.formulas import (
    build_case,
    count_non_null,
    format_number,
    subtract_constant,
    sum_products,
    sum_terms,
)
from mixclust_spark.export.query import Query
from mixclust_spark.features.metric import ABSOLUTES, ROOT_OF_SQUARES
from mixclust_spark.features.variables import Standardizer
from mixclust_spark.mixture.density import DEGREES_OF_FREEDOM
from mixclust_spark.model.assigners.base import Assigner
from mixclust_spark.model.assigners.gaussian_mixture import GaussianMixture
from mixclust_spark.model.assigners.latent_classes import LatentClassAssigner
from mixclust_spark.model.assigners.nearest_summary import NearestSummary
from mixclust_spark.model.assigners.nested import NestedAssigner
from mixclust_spark.selection.adjustment import Adjustment
from mixclust_spark.summarize.inverted_index import IndexedCentroids
from mixclust_spark.summarize.nearest import Centroids


def add_cluster_steps(query: Query, row: EncodedRow, assigner: Assigner, centres: Centroids) -> str:
    """Return the step, or the constant, that holds the cluster id."""
    if len(set(assigner.clusters.tolist())) == 1:
        return str(assigner.clusters[0])
    match assigner:
        case NestedAssigner():
            outer = add_cluster_steps(query, row, assigner.outer, centres)
            inner = add_cluster_steps(query, row, assigner.inner, centres)
            delegated = build_case(inner, dict(enumerate(assigner.inner_ids.tolist())))
            ids = dict(enumerate(assigner.outer_ids.tolist())) | {0: delegated}
            return query.add_step("cluster", build_case(outer, ids))
        case LatentClassAssigner():
            scores = _compute_class_scores(query, row, assigner)
            max_score = query.add_step("max score", f"GREATEST({', '.join(scores)})")
            clusters = dict(zip(scores, assigner.clusters, strict=True))
            return query.add_step("cluster", build_case(max_score, clusters))
        case GaussianMixture():
            index = _find_likeliest_component(query, row, assigner)
        case NearestSummary():
            index = _find_nearest_summary(query, row, centres)
        case _:
            raise MixClustError(
                f"This model labels rows by {type(assigner).__name__}, which has no form in SQL. "
                "Fit with another method."
            )
    cluster = query.lookup_constant(assigner.clusters, index)
    return query.add_step("cluster", f"CAST({cluster} AS INT)")


def _find_nearest_summary(query: Query, row: EncodedRow, centres: Centroids) -> str:
    parameters = {f"mean{x}": means for x, means in zip(row.numbers, centres.means.T, strict=True)}
    # A row of integers is often equidistant from two summaries, so rounding must match the kernel.
    differences = [
        f"{query.round_to_float32(x)} - "
        f"{query.round_to_float32(query.get_parameter(parameters, f'mean{x}'))}"
        for x in row.numbers
    ]
    form = centres.metric.number_form
    cost = sum_terms(f"ABS({x})" if form == ABSOLUTES else f"POWER({x}, 2)" for x in differences)
    cost = f"SQRT({cost})" if form == ROOT_OF_SQUARES else cost
    level_costs = row.lookup_level_costs(query, parameters, centres.level_costs)
    cost = query.round_to_float32(sum_terms([cost, *level_costs]))
    if isinstance(
        centres, IndexedCentroids
    ):  # a candidate within `max_cost` beats all non-candidates
        parameters["is_candidate"] = centres.candidates.T.astype(int)
        cell = _find_nearest_summary(query, row, centres.cells)
        is_candidate = query.get_parameter(parameters, "is_candidate", cell)
        condition = f"{is_candidate} = 1 AND {cost} <= {format_number(centres.max_cost)}"
        bonus = format_number(2 * centres.max_cost + 1)
        cost += f" - CASE WHEN {condition} THEN {bonus} ELSE 0 END"
    return query.add_argmin_step("nearest summary", parameters, cost)


def _find_likeliest_component(query: Query, row: EncodedRow, mixture: GaussianMixture) -> str:
    parameters = {"bias": -mixture.bias}

    def project_residuals(name: str, weights: np.ndarray) -> str:
        terms = []
        for index in np.flatnonzero(weights.any(axis=0)):
            value = row.numbers[index]
            parameters[f"mean{value}"] = mixture.means[:, index]
            parameters[name + value] = weights[:, index]
            mean = query.get_parameter(parameters, f"mean{value}")
            weight = query.get_parameter(parameters, name + value)
            terms.append(f"{weight} * ({value} - {mean})")
        return sum_terms(terms)

    squares = [
        f"POWER({project_residuals(f'axis_{index}', axis)}, 2) / 2"
        for index, axis in enumerate(mixture.axes.transpose(1, 0, 2))
        if axis.any()
    ]
    terms = [
        query.get_parameter(parameters, "bias"),
        project_residuals("slope", -mixture.slopes),
        *squares,
        *row.lookup_level_costs(query, parameters, -mixture.level_scores),
    ]
    return query.add_argmin_step("likeliest component", parameters, sum_terms(terms))


def _compute_class_scores(query: Query, row: EncodedRow, classes: LatentClassAssigner) -> list[str]:
    """Return each class's log joint density, up to a term that all classes share."""
    z_scores = _standardize_numbers(query, row, classes.standardizer)
    score_effects = [""] * len(classes.clusters)
    if adjustment := classes.adjustment:
        effects = _compute_effects(query, row, adjustment)
        score_effects = [f"-({effect})" for effect in effects[len(z_scores) :]]
        z_scores = [
            query.add_step(f"{z} adjusted", f"{z} - ({effect})")
            for z, effect in zip(z_scores, effects, strict=False)
        ]
    observed = [
        query.add_step(f"{z} observed", f"CAST({count_non_null([z])} AS {query.dialect.float64})")
        for z in z_scores
    ]
    exponent = query.add_step(
        "exponent",
        f"({DEGREES_OF_FREEDOM} + {sum_products(classes.likelihood_weights, observed)}) / 2.0",
    )
    scores = []
    for c in range(len(classes.clusters)):
        if c < len(classes.loadings):
            loadings, inverses = classes.loadings[c], 1 / classes.uniquenesses[c]
            precision = _factorize_precision(query, loadings, inverses, observed)
        residuals = [
            f"COALESCE({subtract_constant(z, mean)} * {format_number(scale)}, 0)"
            for z, mean, scale in zip(
                z_scores, classes.means[c], classes.inverse_scales[c], strict=True
            )
        ]
        distance = sum_products(inverses, (f"POWER({residual}, 2)" for residual in residuals))
        factors: list[str] = []
        for f, factor_loadings in enumerate(loadings.T):
            terms = [sum_products(factor_loadings * inverses, residuals)]
            terms += [f"-{precision[g, f]} / {precision[g, g]} * {factors[g]}" for g in range(f)]
            factors.append(query.add_step(f"class {c} factor {f}", sum_terms(terms)))
            distance += f" - POWER({factors[f]}, 2) / {precision[f, f]}"
        terms = [
            format_number(classes.log_mixing_weights[c]),
            score_effects[c],
            sum_products(classes.log_norms[c], observed),
            *row.lookup_level_scores(query, classes.level_scores[c]),
        ]
        if len(classes.loadings) > 1:
            terms += [f"-LN({precision[f, f]}) / 2" for f in range(len(factors))]
        if z_scores:
            terms.append(f"-{exponent} * LN(GREATEST({DEGREES_OF_FREEDOM} + {distance}, 1))")
        scores.append(query.add_step(f"class {c} score", sum_terms(terms)))
    return scores


def _compute_effects(query: Query, row: EncodedRow, adjustment: Adjustment) -> list[str]:
    """Return the covariates' effect on each number, and then on each class's score."""
    ramps = []
    for index, start, end, center in zip(
        adjustment.ramp_columns,
        adjustment.ramp_starts,
        adjustment.ramp_ends,
        adjustment.ramp_centers,
        strict=True,
    ):
        value = row.nullable_numbers[index]
        ramp = f"{subtract_constant(value, start)} / {format_number(end - start)}"
        ramp = subtract_constant(f"LEAST(GREATEST({ramp}, 0), 1)", center)
        ramps.append(
            query.add_step(
                f"{row.names[index]} ramp", f"CASE WHEN {value} IS NULL THEN 0 ELSE {ramp} END"
            )
        )
    return [
        sum_terms([*row.lookup_level_scores(query, levels), sum_products(slopes, ramps)])
        for levels, slopes in zip(adjustment.level_effects, adjustment.ramp_effects, strict=True)
    ]


def _factorize_precision(
    query: Query, loadings: np.ndarray, inverses: np.ndarray, observed: list[str]
) -> dict[tuple[int, int], str]:
    """Return U of the LU decomposition of the factors' precision, given the observed numbers."""
    upper: dict[tuple[int, int], str] = {}
    for f, g in combinations_with_replacement(range(loadings.shape[1]), 2):
        terms = ["1" * (f == g), sum_products(loadings[:, f] * loadings[:, g] * inverses, observed)]
        terms += [f"-{upper[h, f]} * {upper[h, g]} / {upper[h, h]}" for h in range(f)]
        upper[f, g] = query.add_step(f"factor precision {f} {g}", sum_terms(terms))
    return upper


def _standardize_numbers(query: Query, row: EncodedRow, reader: Standardizer) -> list[str]:
    """Return the z-scores, which are null for missing cells and cellwise outliers."""
    z_scores, is_outlier = [], {}
    number_count = len(row.numbers)
    for entries in zip(*reader, strict=True):
        index, gate, observed_code, proxies, null_codes, centre, scale, low, high, limit = entries
        value = row.nullable_numbers[index]
        has_proxy = " OR ".join(
            f"{row.nullable_numbers[proxy]} IS NOT NULL"
            if proxy < number_count
            else f"{row.codes[proxy - number_count]} <> {code - row.offsets[proxy - number_count]}"
            for proxy, code in zip(proxies, null_codes, strict=True)
            if proxy >= 0
        )
        if gate >= 0:
            is_observed = f"{row.codes[gate]} = {observed_code - row.offsets[gate]}"
            value = f"CASE WHEN {is_observed} THEN {value} END"
        elif has_proxy:
            value = f"CASE WHEN {has_proxy} THEN {row.numbers[index]} ELSE {value} END"
        expression = f"{subtract_constant(value, centre)} / {format_number(scale)}"
        z_scores.append(z := query.add_step(f"{row.names[index]} z", expression))
        if np.isfinite([low, high]).all():
            is_outlier[z] = f"{z} NOT BETWEEN {format_number(low)} AND {format_number(high)}"
    flags = (f"CASE WHEN {condition} THEN 1 ELSE 0 END" for condition in is_outlier.values())
    outlier_count = query.add_step("outlier cells", sum_terms(flags))
    return [
        query.add_step(
            f"{z} masked",
            f"CASE WHEN {outlier_count} <= {int(limit)} AND {is_outlier[z]} THEN NULL ELSE {z} END",
        )
        if z in is_outlier
        else z
        for z in z_scores
    ]
