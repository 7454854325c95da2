"""Choosing the dependences that outlier scores test: each column's best predictors, and formulas.

The search tolerates rows that break a dependence, since those are the rows to be found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.imputation import encode_one_hot
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.scaling import Scale, compute_quantiles
from mixclust_spark.model.dependences import (
    ColumnReader,
    ColumnReaders,
    Dependence,
    DependenceScorer,
)

_MAX_COLUMNS, _MAX_LEVELS, _MAX_PAIRS = 128, 1500, 48
_MIN_ROWS, _MAX_ROWS, _MAX_PRODUCTS = 1000, 4000, 10**7  # rows times pairs of columns
_MAX_BINS, _MIN_BIN_ROWS = 32, 50
_WINSORIZED_SHARE = 0.01
# The share of the target's variance that a predictor must explain.
_MIN_NUMBER_STRENGTH, _MIN_CATEGORY_STRENGTH = 0.5, 0.1
_MIN_RELATIVE_SCALE = 0.0025  # of the target's standard deviation
_MIN_SCALE_IN_STEPS = 1 / 8  # of the smallest gap between the target's values
_MAX_FORMULAS, _MAX_TERMS, _ROWS_PER_TERM = 8, 24, 10
_FORMULA_ROWS = 2000
_MAX_FORMULA_RESIDUAL = 0.01  # of the target's variance
_MIN_FORMULA_GAIN = 10  # in residual variance, over its best single term
_TRIMMED_SHARE, _TRIMMING_ITERATIONS = 0.04, 3
_RIDGE = 1e-9


def build_column_readers(plan: ColumnPlan) -> ColumnReaders:
    readers = {
        column.name: ColumnReader(index, Scale("", *plan.encoder.scales[index]))
        for index, column in enumerate(plan.numbers)
    }
    return readers | {
        column.name: ColumnReader(index, keys=column.keys, first_code=int(plan.offsets[index]))
        for index, column in enumerate(plan.categories)
    }


def build_dependence_scorer(
    plan: ColumnPlan, dependences: Sequence[Dependence]
) -> DependenceScorer:
    """The scorer of those `dependences` whose columns are still in `plan`."""
    readers, kept, used = build_column_readers(plan), [], dict[str, ColumnReader]()
    for dependence in dependences:
        if (names := {dependence.target, *dependence.predictors}) <= readers.keys():
            kept.append(dependence)
            used |= {name: readers[name] for name in names}
    return DependenceScorer(tuple(kept), used)


def find_dependences(plan: ColumnPlan, rows: EncodedRows, counts: np.ndarray) -> list[Dependence]:
    """The dependences of `rows`, which are in random order, without statistics or fences."""
    # A wide table is searched in the columns that the plan found redundant or informative.
    ranked = sorted(plan.columns, key=lambda c: (c.likelihood_weight != 0, -c.weight))
    readers, names, level_count = build_column_readers(plan), set[str](), 0
    for column in ranked:
        size = 0 if (keys := readers[column.name].keys) is None else len(keys)
        if column.weight and len(names) < _MAX_COLUMNS and level_count + size <= _MAX_LEVELS:
            names.add(column.name)
            level_count += size
    readers = {name: reader for name, reader in readers.items() if name in names}
    if len(readers) < 2:
        return []
    head = slice(int(np.clip(_MAX_PRODUCTS // len(readers) ** 2, _MIN_ROWS, _MAX_ROWS)))
    rows, counts = rows.take_rows(head), counts[head]
    amounts = {
        c.name: readers[c.name] for c in plan.numbers if c.name in names and c.can_be_derived
    }
    formula_rows = rows.take_rows(slice(_FORMULA_ROWS))
    sums = list(_find_formulas(amounts, formula_rows, uses_logs=False))
    for formula in sums:  # a sum of similar terms is nearly a product too
        del amounts[formula.target]
    products = _find_formulas(amounts, formula_rows, uses_logs=True)
    return [*sums, *products, *_find_pairs(readers, rows, counts)]


def _find_pairs(readers: ColumnReaders, rows: EncodedRows, counts: np.ndarray) -> list[Dependence]:
    """For each column, the category and the number that explain most of its variance."""
    names, group_keys, groups, numbers = list(readers), [], [], []
    for reader in readers.values():
        if reader.keys is None:
            values = reader.read_numbers(rows)
            group_keys.append(_fit_bin_edges(values, counts))
            groups.append(np.where(np.isnan(values), -1, np.searchsorted(group_keys[-1], values)))
            numbers.append(_winsorize_values(values, counts))
        else:
            group_keys.append(np.sort(reader.keys))
            groups.append(reader.read_levels(rows, group_keys[-1]))
    is_number = np.arange(len(names)) < len(numbers)
    strengths = _compute_strengths(np.column_stack(groups), numbers, counts)
    strengths[strengths < np.where(is_number, _MIN_NUMBER_STRENGTH, _MIN_CATEGORY_STRENGTH)] = 0
    np.fill_diagonal(strengths, 0)
    # Two categories have one contingency table, so only the stronger direction is tested.
    is_weaker = (strengths < strengths.T) | np.tril(strengths == strengths.T)
    strengths[is_weaker & np.outer(~is_number, ~is_number)] = 0
    pairs = [
        (int(candidates.argmax()), target)
        for target in range(len(names))
        for is_candidate in (~is_number, is_number)
        if (candidates := strengths[:, target] * is_candidate).any()
    ]
    dependences = []
    for predictor, target in sorted(pairs, key=lambda pair: -strengths[pair])[:_MAX_PAIRS]:
        pair = Dependence(names[target], (names[predictor],), group_keys[predictor], np.empty(0))
        if not is_number[target]:
            dependences.append(replace(pair, target_keys=group_keys[target]))
            continue
        values = numbers[target][~np.isnan(numbers[target])]
        # A power of two, so that it is not the gap between two particular rows.
        step = 2 ** np.round(np.log2(np.diff(np.unique(values)).min()))
        min_scale = max(_MIN_RELATIVE_SCALE * values.std(), _MIN_SCALE_IN_STEPS * step)
        dependences.append(replace(pair, min_scale=float(min_scale)))
    return dependences


def _compute_strengths(
    groups: np.ndarray, numbers: list[np.ndarray], counts: np.ndarray
) -> np.ndarray:
    """(predictors, targets) adjusted R squared, which for a category is Goodman and Kruskal's tau.

    `groups` is (rows, columns) with -1 for unknown, and its first columns are those of `numbers`.
    """
    sizes, number_count = groups.max(axis=0) + 2, len(numbers)
    starts = np.cumsum(sizes) - sizes  # each column's first group is that of the unknown cells
    members = encode_one_hot(groups + starts + 1, int(sizes.sum()))
    weighted = members.multiply(counts[:, None]).T.tocsr()
    values = np.reshape(numbers, (number_count, len(counts))).T
    is_known, values = ~np.isnan(values), np.nan_to_num(values)
    group_counts, sums, squares = (weighted @ term for term in (is_known * 1.0, values, values**2))
    # (groups, targets) squared norms of each group's sum, and (predictors, targets) of the total.
    group_counts[starts] = sums[starts] = squares[starts] = 0
    group_norms, total_norms = sums**2, np.add.reduceat(sums, starts) ** 2
    if number_count < len(sizes):
        level_starts = starts[number_count:] - starts[number_count]
        joint = (weighted @ members[:, starts[number_count] :]).toarray()
        joint[starts] = joint[:, level_starts] = 0
        level_counts, level_norms, level_total_norms = (
            np.add.reduceat(term, level_starts, axis=1)
            for term in (joint, joint**2, np.add.reduceat(joint, starts) ** 2)
        )
        group_counts = np.hstack([group_counts, level_counts])
        squares = np.hstack([squares, level_counts])
        group_norms = np.hstack([group_norms, level_norms])
        total_norms = np.hstack([total_norms, level_total_norms])
    row_counts, squares = np.add.reduceat(group_counts, starts), np.add.reduceat(squares, starts)
    within = squares - np.add.reduceat(group_norms / np.maximum(group_counts, 1e-300), starts)
    total = squares - total_norms / np.maximum(row_counts, 1e-300)
    degrees = row_counts - np.add.reduceat(np.minimum(group_counts, 1), starts)
    is_valid = (degrees >= _MIN_BIN_ROWS) & (total > 1e-9 * squares)
    unexplained = np.ones(total.shape)
    np.divide(within * row_counts, total * degrees, out=unexplained, where=is_valid)
    return (1 - unexplained).round(9)


def _winsorize_values(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if not (is_known := ~np.isnan(values)).any():
        return values
    shares = np.array([_WINSORIZED_SHARE, 1 - _WINSORIZED_SHARE])
    return values.clip(*compute_quantiles(values[is_known], counts[is_known], shares))


def _fit_bin_edges(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The midpoints between the means of quantile bins, so no edge is a row's value."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, counts = _winsorize_values(values[order], counts[order]), counts[order]
    if (bin_count := min(counts.sum() // _MIN_BIN_ROWS, _MAX_BINS)) < 2:
        return np.empty(0)
    bins = ((np.cumsum(counts) - counts / 2) * bin_count / counts.sum()).astype(int)
    totals = np.bincount(bins, counts)
    means = np.unique(
        (np.bincount(bins, counts * values)[totals > 0] / totals[totals > 0]).round(9)
    )
    return (means[1:] + means[:-1]) / 2


def _find_formulas(
    readers: ColumnReaders, rows: EncodedRows, uses_logs: bool
) -> Iterator[Dependence]:
    """Yield each number that is a weighted sum of several others, or their product."""
    amounts = {name: reader.read_amounts(rows, uses_logs) for name, reader in readers.items()}
    is_complete, names = np.ones(rows.row_count, bool), list[str]()
    for name in sorted(amounts, key=lambda name: np.isnan(amounts[name]).sum()):
        if (remaining := is_complete & ~np.isnan(amounts[name])).mean() >= 0.25:
            is_complete, names = remaining, [*names, name]
    row_count = np.count_nonzero(is_complete)
    if len(names) < 3 or row_count < max(_ROWS_PER_TERM * len(names), 2 * _MIN_BIN_ROWS):
        return
    values = np.column_stack([amounts[name][is_complete] for name in names])
    correlations, scales = _estimate_trimmed_correlations(values)
    # Of the terms of a sum, the total usually varies most. A product is a sum of logarithms.
    candidates = [index for index in np.argsort(-scales, kind="stable").tolist() if scales[index]]
    for _ in range(_MAX_FORMULAS):
        block = correlations[np.ix_(candidates, candidates)]
        residuals = 1 / np.linalg.inv(block).diagonal()
        if len(candidates) < 3 or residuals.min() > _MAX_FORMULA_RESIDUAL:
            return
        target = int(np.argmax(residuals <= min(100 * residuals.min(), _MAX_FORMULA_RESIDUAL)))
        terms, weights = _select_terms(block, target)
        columns, total = np.array(candidates)[terms], candidates.pop(target)
        best_single_residual = 1 - np.max(block[target, terms] ** 2)
        if (
            len(terms) <= _MAX_TERMS
            and _MIN_FORMULA_GAIN * residuals[target] < best_single_residual
        ):
            coefficients = weights * scales[total] / scales[columns]
            yield Dependence(
                names[total],
                tuple(names[column] for column in columns),
                _fit_bin_edges(values[:, columns] @ coefficients, np.ones(row_count)),
                np.empty(0),
                coefficients=coefficients,
                uses_logs=uses_logs,
                min_scale=float(_MIN_RELATIVE_SCALE * scales[total]),
            )


def _estimate_trimmed_correlations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlations and standard deviations, without the rows of most Mahalanobis distance."""
    kept, ridge = values, _RIDGE * np.eye(values.shape[1])
    for iteration in range(_TRIMMING_ITERATIONS + 1):
        means, scales = kept.mean(axis=0), kept.std(axis=0) * (np.ptp(kept, axis=0) > 0)
        divisors = np.where(scales > 0, scales, np.inf)
        standardized = (kept - means) / divisors
        correlations = standardized.T @ standardized / len(kept) + ridge
        if iteration < _TRIMMING_ITERATIONS:
            standardized = (values - means) / divisors
            distances = (standardized @ np.linalg.inv(correlations) * standardized).sum(axis=1)
            kept = values[distances <= np.quantile(distances, 1 - _TRIMMED_SHARE)]
    return correlations, scales


def _select_terms(correlations: np.ndarray, target: int) -> tuple[np.ndarray, np.ndarray]:
    """The predictors of `target` and their standardized weights, by backward elimination."""
    precision, terms = np.linalg.inv(correlations), np.delete(np.arange(len(correlations)), target)
    max_residual = 2 / precision[target, target] + _MIN_RELATIVE_SCALE**2 / 100
    while len(terms) > 1:
        remaining = (
            precision[target, target] - precision[target, terms] ** 2 / precision[terms, terms]
        )
        if remaining.max() * max_residual < 1:
            break
        dropped = terms[remaining.argmax()]
        precision -= np.outer(precision[dropped], precision[dropped] / precision[dropped, dropped])
        terms = terms[terms != dropped]
    return terms, np.linalg.solve(correlations[np.ix_(terms, terms)], correlations[terms, target])
