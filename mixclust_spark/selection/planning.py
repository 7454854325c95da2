"""From a sample to a column plan, and to the sample's rows encoded by it."""

from dataclasses import replace

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns import KINDS
from mixclust_spark.features.columns.base import Column, ColumnCandidate, ColumnFitContext
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.cycle import add_cycle_hint
from mixclust_spark.features.columns.part import DerivedColumn, FittedColumns
from mixclust_spark.features.composites.assembly import with_composites
from mixclust_spark.features.disclosure import MIN_DISTINCT_VALUES
from mixclust_spark.features.distances import fit_columns
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import ColumnRequest, Field, check_usable
from mixclust_spark.features.imputation import fit_imputer
from mixclust_spark.features.indicators import find_indicators
from mixclust_spark.features.missing_values import mask_missing_codes, parse_missing_codes
from mixclust_spark.features.plan import ColumnPlan, get_encoding_order
from mixclust_spark.features.reasons import Exclusion, NoteKind, format_reason
from mixclust_spark.features.sample import Sample, hash_rows
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.limits import MAX_LEVELS, MAX_TOTAL_LEVELS
from mixclust_spark.selection.keys import KEY_EXCLUSIONS, add_entity_hints, screen_candidate
from mixclust_spark.selection.level_order import infer_ordinals
from mixclust_spark.selection.relevance import (
    FeatureSelector,
    assign_column_weights,
    mark_redundant_columns,
)
from mixclust_spark.threads import map_in_parallel

_IMPUTER_ROWS = 4000
_SELECTION_ROWS = 12_000
_MANY_ROWS = 100


def build_column_plan(
    requests: list[ColumnRequest],
    excluded: dict[str, str],
    sample: Sample,
    scaling: str,
    distance: str,
    seed: int,
    weights_are_counts: bool = False,
    as_of: str | None = None,
) -> tuple[ColumnPlan, EncodedRows, float]:
    """Return the plan, the sample's distinct encoded rows, and their effective sample size.

    The row order depends only on content. Columns without a user weight get the one that `distance`
    estimates. With `as_of`, an ISO 8601 time, dates and timestamps become ages.
    """
    requests = [replace(request, as_of=as_of) for request in requests]
    by_field = {request.field: request for request in requests}
    codes = {
        r.field: parse_missing_codes(r.field, r.missing_values)
        for r in requests
        if r.missing_values is not None
    }
    known = {
        f.name: mask_missing_codes(sample.values[f.name], values) for f, values in codes.items()
    }
    sample = sample._replace(values=sample.values | known, weights_are_counts=weights_are_counts)
    candidates = _detect_candidates(requests, sample)
    inputs = [c for c in candidates if not by_field[c.column.field].is_covariate]
    used, excluded = _select_candidates(inputs, sample, excluded)
    used += [_to_covariate(c) for c in candidates if by_field[c.column.field].is_covariate]
    used = infer_ordinals(used, by_field, sample)
    used.sort(key=lambda candidate: get_encoding_order(candidate.column))
    # Ranks, unlike values, are the same in any unit and any number type.
    hashes = hash_rows((candidate.values.ranks for candidate in used), len(sample.weights), seed)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, sample.weights)
    copies = weights if weights_are_counts else np.bincount(inverse, sample.copies)
    support = np.bincount(inverse, sample.support)
    finest = max(len(c.values.distinct) for c in used)
    observations = _estimate_sample_size(
        weights, copies, weights_are_counts or 2 * finest < max(len(first), 2 * _MANY_ROWS)
    )

    sizes = [len(c.values.distinct) for c in used if isinstance(c.column, Category)]
    max_levels = _compute_level_cap(sizes)

    def fit_column(candidate: ColumnCandidate, ranks: np.ndarray) -> Column:
        size, request = len(candidate.values.distinct) + 1, by_field[candidate.column.field]
        shares = np.bincount(ranks, weights, size) / weights.sum()
        counts = np.bincount(ranks, copies, size)
        weight = 1.0 if request.is_covariate else request.weight
        column = replace(candidate.column, missing_rate=float(shares[-1]), likelihood_weight=weight)
        if not isinstance(column, DerivedColumn) and column.field in codes:
            missing_values = codes[column.field] + (column.missing_values or ())
            column = replace(column, missing_values=missing_values)
            column = column.with_note(NoteKind.MISSING_VALUES) if codes[column.field] else column
        totals = shares[:-1], counts[:-1], np.bincount(ranks, support, size)[:-1]
        return column.fit(ColumnFitContext(candidate, *totals, scaling, max_levels, request.role))

    columns = map_in_parallel(
        lambda candidate: fit_column(candidate, candidate.values.ranks[first]), used
    )
    raw = ColumnPlan(tuple(columns), excluded).to_raw(sample.values)[first]
    columns, raw = with_composites(
        FittedColumns(columns, by_field, raw, weights, support), fit_column
    )
    plan = _with_indicators(ColumnPlan(tuple(columns), excluded), raw, support)
    plan = _weight_columns(plan, raw, weights, observations, scaling, distance)
    head = plan.encoder.encode_rows(raw[:_IMPUTER_ROWS], weights[:_IMPUTER_ROWS])
    plan = replace(plan, imputer=fit_imputer(plan, head))
    return plan, plan.encoder.encode_rows(raw, weights), observations


def _weight_columns(
    plan: ColumnPlan,
    raw: np.ndarray,
    weights: np.ndarray,
    observations: float,
    scaling: str,
    distance: str,
) -> ColumnPlan:
    """Return `plan` with its redundant columns marked, and with each column's distance weight."""
    subset = plan.encoder.encode_rows(raw[:_SELECTION_ROWS], weights[:_SELECTION_ROWS])
    selector = FeatureSelector(subset, observations * subset.row_count / len(raw))
    marked = mark_redundant_columns(plan, raw[:_SELECTION_ROWS], selector)
    if distance == "auto":
        marked = assign_column_weights(marked, selector, scaling == "auto")
        columns = list(marked.columns)
    else:
        columns = fit_columns(distance, scaling, marked, marked.encoder.encode_rows(raw, weights))
    for index, column in enumerate(plan.columns):
        if column.likelihood_weight and not column.is_covariate:
            weight, notes = column.likelihood_weight * column.weight, marked.columns[index].notes
            weighted = replace(columns[index], weight=weight, notes=notes)
            columns[index] = weighted.with_note(NoteKind.USER_WEIGHT)
    return replace(marked, columns=tuple(columns))


def _detect_candidates(requests: list[ColumnRequest], sample: Sample) -> list[ColumnCandidate]:
    """Return the candidate columns, in the order of `requests`."""
    unclaimed = {request.field: request for request in requests}
    detected: dict[Field, list[ColumnCandidate]] = {}
    for kind in KINDS.values():
        for request in (request for request in requests if request.field in unclaimed):
            detected[request.field] = kind.detect_candidates(request, sample, unclaimed)
            for field in {
                field for candidate in detected[request.field] for field in candidate.column.fields
            }:
                del unclaimed[field]
    candidates = [
        add_cycle_hint(screen_candidate(candidate, request, sample), request)
        for request in requests
        for candidate in detected.get(request.field, ())
    ]
    return add_entity_hints(candidates, sample)


def _select_candidates(
    candidates: list[ColumnCandidate], sample: Sample, excluded: dict[str, str]
) -> tuple[list[ColumnCandidate], dict[str, str]]:
    """Return the selected candidates, and `excluded` plus the reasons for the others."""
    # With nothing else, times are used, a tiny or repetitive table's keys are categories,
    # constants make one cluster, and consecutive numbers are the data.
    allow_keys = len(sample.weights) < MIN_DISTINCT_VALUES or sample.copies.mean() >= 2
    last_resorts = (
        Exclusion.CONSTANT,
        Exclusion.CONSTANT_IN_SAMPLE,
        Exclusion.ROW_NUMBER,
        Exclusion.INTEGER_KEY,
    )
    for tolerated in (
        None,
        Exclusion.POINT_IN_TIME,
        *[Exclusion.KEY] * int(allow_keys),
        *last_resorts,
    ):
        if used := [
            candidate for candidate in candidates if candidate.exclusion_reason == tolerated
        ]:
            break
    unused = [c for c in candidates if c.exclusion_reason != tolerated]
    excluded = excluded | {
        c.column.name: format_reason(str(c.exclusion_reason), c.column.notes) for c in unused
    }
    check_usable(len(used), excluded)
    return used, excluded


def _to_covariate(candidate: ColumnCandidate) -> ColumnCandidate:
    """Return `candidate` marked as a covariate. Raise if it has no values to adjust for."""
    if candidate.exclusion_reason not in (None, Exclusion.POINT_IN_TIME, *KEY_EXCLUSIONS):
        raise MixClustError(
            f"covariateCols names {candidate.column.name!r}, which cannot be adjusted for "
            f"({candidate.exclusion_reason}). Remove it there, or derive a number or category."
        )
    column = replace(candidate.column, is_covariate=True, notes=())
    return candidate._replace(column=column, exclusion_reason=None)


def _estimate_sample_size(weights: np.ndarray, copies: np.ndarray, coincide: bool) -> float:
    """Return Kish's effective sample size, which is invariant to the scale of `weights`.

    Duplicates count as observations only if rows can `coincide`, as categorical rows do. Duplicate
    continuous rows are assumed to be copies, as from a join.
    """
    counts = np.maximum(copies, 1) if coincide else np.ones(len(copies))
    unit = weights / counts
    unit = np.minimum(unit, compute_quantiles(unit, counts, 0.99))  # limits a few large weights
    unit /= unit.max()
    return float((unit @ counts) ** 2 / (unit**2 @ counts))


def _with_indicators(plan: ColumnPlan, raw: np.ndarray, support: np.ndarray) -> ColumnPlan:
    indicators, columns = find_indicators(plan.columns, raw, support), list(plan.columns)
    for group in (indicator.columns for indicator in indicators if indicator.replaces_columns):
        for index in group if len(set(group)) > 1 else ():
            columns[index] = columns[index].with_note(NoteKind.ONE_HOT, len(group))
    return replace(plan, columns=tuple(columns), indicators=indicators)


def _compute_level_cap(counts: list[int]) -> int:
    """Return the maximum levels per category that keeps the total within `MAX_TOTAL_LEVELS`."""
    caps = np.arange(8, MAX_LEVELS + 1)
    totals = np.minimum.outer(caps, counts).sum(axis=1)
    return int(caps[max(int(np.searchsorted(totals, MAX_TOTAL_LEVELS, "right")) - 1, 0)])
