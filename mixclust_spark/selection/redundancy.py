"""Detection of redundancy: functional dependencies, and levels that mark the same rows.

A mixture would model such a dependence as clusters, so the information must count once.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.sample import compute_mid_ranks
from mixclust_spark.features.scaling import find_far_outliers
from mixclust_spark.features.variables import Variable
from mixclust_spark.selection.dependence import (
    build_test_features,
    compute_significance,
    is_significant,
)
from mixclust_spark.threads import map_in_parallel

_MIN_CORRELATION = 0.995  # rank correlation
_FEW_VALUES = 50  # with more values, a column identifies entities and is not their original
_EXACT, _CLOSE = 0.1, 0.4  # change rates, relative to those under independence
_UNEXPLAINED = 0.03  # of the variance of a number
_MIN_ROWS = 10
_MIN_SHARE = 0.02
_EXACT_FORMULA, _NEAR_FORMULA = 1e-5, 2e-3  # residual proportions of a column's variance
_MAX_COPIES = 8
_MAX_TERMS = 200
_MAX_COMPARISONS = 10**9


def find_redundant_columns(
    variables: Sequence[Variable],
    ordinary: dict[int, np.ndarray],
    related: set[int],
    covariates: Sequence[int] = (),
) -> dict[int, int]:
    """Map each redundant encoded column to the column that determines it.

    `variables` has one entry per column, `ordinary` holds each number without its point masses, and
    `related` lists the columns that depend on any other.
    """
    originals = dict(_find_monotonic_copies([v for v in variables if v.levels is None], ordinary))
    rest = [v for v in variables if v.column not in originals]
    rows = max(_MAX_COMPARISONS // (len(rest) ** 2 or 1), _FEW_VALUES * _MIN_ROWS)
    originals |= _DependencyFinder(
        [v._replace(values=v.values[:rows]) for v in rest], related, covariates
    ).find_dependencies()
    for column in originals:
        while originals[column] in originals:
            originals[column] = originals[originals[column]]
    return originals


def _find_monotonic_copies(
    numbers: list[Variable], ordinary: dict[int, np.ndarray]
) -> Iterator[tuple[int, int]]:
    """Yield (copy, original) for numbers that are monotonic in a more complete one."""
    numbers.sort(
        key=lambda v: (
            v.is_automatic,
            np.isnan(v.values).sum(),
            -len(np.unique(v.values)),
        )
    )
    if not numbers:
        return
    same = _are_monotonic([v.values for v in numbers])
    some = np.flatnonzero(same.sum(axis=0) + same.sum(axis=1) > 2 * same.diagonal())
    if len(some):
        same[np.ix_(some, some)] &= _are_monotonic(
            [ordinary[numbers[index].column] for index in some]
        )
    free = np.array([v.is_automatic for v in numbers])
    is_copy = np.zeros(len(numbers), bool)
    for index, kept in enumerate(numbers):
        copies = np.flatnonzero(
            same[index] & free & ~is_copy & ~is_copy[index] & (np.arange(len(is_copy)) > index)
        )
        is_copy[copies] = True
        yield from ((numbers[copy].column, kept.column) for copy in copies)


def _are_monotonic(columns: list[np.ndarray]) -> np.ndarray:
    """Test each pair's rank correlation on their common rows, if those are half the second's."""
    ranks = np.array([_to_unit_vector(compute_mid_ranks(x)) for x in columns], np.float32)
    known = np.array([~np.isnan(x) for x in columns], np.float32)
    gaps = ~known.all(axis=0)  # only these rows need a product
    both = known[:, gaps] @ known[:, gaps].T + np.count_nonzero(~gaps)
    squares = ranks[:, gaps] ** 2 @ known[:, gaps].T + (ranks[:, ~gaps] ** 2).sum(axis=1)[:, None]
    enough = both >= np.maximum(both.diagonal() / 2, _MIN_ROWS)
    return enough & (np.abs(ranks @ ranks.T) > _MIN_CORRELATION * np.sqrt(squares * squares.T))


def _to_unit_vector(values: np.ndarray) -> np.ndarray:
    """Centred, of length 1, and 0 where missing."""
    centred = np.nan_to_num(
        values - np.nansum(values, dtype=float) / max(np.sum(~np.isnan(values)), 1)
    )
    return centred / (np.linalg.norm(centred) or 1)


class _DependencyFinder:
    """Finds functional dependencies: sorted by a column, a function of it rarely changes."""

    def __init__(
        self, variables: list[Variable], related: set[int], covariates: Sequence[int]
    ) -> None:
        self.is_covariate = [v.column in covariates for v in variables]
        self.variables, self._features = variables, dict[int, np.ndarray]()
        self.related = np.array([v.column in related for v in variables], bool)
        self.is_number = np.array([v.levels is None for v in variables], bool)
        codes = [np.unique(v.values, return_inverse=True)[1] for v in variables]
        self.sizes = np.array([column.max() + 1 for column in codes], int)
        self.chance = np.array([1 - np.sum((np.bincount(c) / len(c)) ** 2) for c in codes])
        self.codes = np.array(codes, np.uint16 if codes and len(codes[0]) < 2**16 else int).T.copy()
        numbers = [_to_unit_vector(v.values) for v in variables if v.levels is None]
        self.numbers = np.array(numbers, np.float32).reshape(len(numbers), len(self.codes)).T.copy()
        self.errors = np.reshape(
            map_in_parallel(self._compute_errors, range(len(codes))), (len(codes),) * 2
        )

    def find_dependencies(self) -> dict[int, int]:
        originals: dict[int, int] = {}
        free = np.array([v.is_automatic for v in self.variables], bool)
        skipped: set[int] = set()  # avoids retesting each column of a wide table
        numbers_given = (self.errors < _EXACT) @ self.is_number.astype(int)
        for index in np.lexsort(
            (~self.is_number, -self.sizes, -numbers_given * (numbers_given > 1), free)
        ).tolist():
            if index in originals or index in skipped:
                continue
            others = np.flatnonzero(free & (self.errors[index] < _CLOSE)).tolist()
            others = [b for b in others if b not in originals]
            if len(others) > _MAX_COPIES and self._is_main_structure(index, others):
                skipped.update(others)
                continue
            few = len(others) <= _MAX_COPIES
            dependents = [
                b
                for b in others
                if self.errors[index, b] < _EXACT or (few and self._is_noisy_copy(b, index))
            ]
            coarser = [
                b
                for b in dependents
                if self.sizes[b] < self.sizes[index] / 2 and not self.is_number[b]
            ]
            if (
                coarser
                and free[index]
                and self.sizes[index] > _FEW_VALUES
                and not self.is_number[index]
            ):
                originals[index] = max(coarser, key=self.sizes.__getitem__)
            elif not self._is_main_structure(index, dependents):
                originals |= dict.fromkeys(dependents, index)
        return {self.variables[b].column: self.variables[a].column for b, a in originals.items()}

    def _find_neighbours(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of rows that are equal or adjacent in column `index`."""
        order = np.argsort(self.codes[:, index], kind="stable")
        alike = self.codes[order[1:], index] == self.codes[order[:-1], index]
        alike |= self.is_number[index] and self.sizes[index] > _FEW_VALUES
        return order[1:][alike], order[:-1][alike]

    def _compute_errors(self, index: int) -> np.ndarray:
        """Return each column's change rate between neighbours, relative to independence."""
        first, second = self._find_neighbours(index)
        if 2 * len(first) <= len(self.codes):
            return np.full(len(self.sizes), np.inf)
        by_ties = not self.is_number[index] or self.sizes[index] <= _FEW_VALUES
        targets = np.flatnonzero(~self.is_number | by_ties)
        errors = np.full(len(self.sizes), np.inf)
        codes = self.codes if by_ties else self.codes.take(targets, axis=1)
        changed = codes[first] != codes[second]
        errors[targets] = (changed.sum(axis=0) + 1) / (self.chance[targets] * len(first))
        # Ties among many values are repeated entities, whose attributes all stay the same.
        if (steps := self.codes[first, index] != self.codes[second, index]).any():
            errors[targets[changed[steps].mean(axis=0) > _CLOSE * self.chance[targets]]] = np.inf
        errors[self.is_number & (errors > _EXACT)] = np.inf
        # For example, a period nearly determines its rates. Ties at few values may be clusters.
        # What a covariate leaves of a number may be the clusters, however little it is.
        if (
            by_ties
            and not self.is_covariate[index]
            and len(np.unique(self.codes[first, index])) >= _MIN_ROWS
        ):
            moves = self.numbers[first] - self.numbers[second]
            fixed = (moves**2).mean(axis=0) * len(self.codes) / 2 < _UNEXPLAINED
            if self.is_number[index]:  # the factors model linear dependence
                fixed &= (_to_unit_vector(self.variables[index].values) @ self.numbers) ** 2 < 0.5
            errors[np.flatnonzero(self.is_number)[fixed]] = 0
        errors[index] = np.inf
        return errors

    def _is_noisy_copy(self, copy: int, original: int) -> bool:
        """Whether the residuals of `copy` from `original` are independent of all other columns."""
        first, second = self._find_neighbours(original)
        if np.sum(self.codes[first, copy] != self.codes[second, copy]) < _FEW_VALUES:
            return False
        group = np.minimum(self.errors[original], self.errors[copy]) < _CLOSE
        group[original] = True
        shares = np.full(len(first), 1 / len(first))

        def compute_residuals(index: int) -> np.ndarray:
            if index not in self._features:
                uniform = np.full(len(self.codes), 1 / len(self.codes))
                self._features[index] = build_test_features(self.variables[index], uniform)
            steps = self._features[index].take(first, axis=1) - self._features[index].take(
                second, axis=1
            )
            return steps / (steps.std(axis=1, keepdims=True) + 1e-12)

        residuals, witnesses = (
            compute_residuals(copy),
            np.flatnonzero(~group & self.related)[:_FEW_VALUES],
        )
        scores = (
            compute_significance(residuals, compute_residuals(index), shares, len(first) / 2)
            for index in witnesses
        )
        return not any(is_significant(score, score.size * len(witnesses)).any() for score in scores)

    def _is_main_structure(self, index: int, dependents: list[int]) -> bool:
        """Whether `dependents` are distinct columns that make up most of the table's dependence."""
        if self.is_covariate[index]:
            return False
        rows = len(self.codes)
        exact = (
            self.errors[np.ix_([index, *dependents], dependents)]
            * self.chance[dependents]
            * rows
            / 2
            <= self.sizes[dependents]
        )
        copies = self.errors[dependents, index] * self.chance[index] * rows / 2 <= self.sizes[index]
        different = np.sum(~(copies & exact[0]) & ~np.triu(exact[1:]).any(axis=0))
        return bool(different >= 2 and different + 1 > self.related.sum() - len(dependents) - 1)


def find_derived_columns(cells: np.ndarray, free: np.ndarray) -> list[int]:
    """Return the `free` columns of (rows, numbers) `cells` that are sums or products of others."""
    derived: list[int] = []
    for in_logs in (False, True):
        fit = np.isnan(cells).mean(axis=0) < 0.5
        fit &= ~np.isin(np.arange(len(free)), derived) & ~(in_logs & (cells <= 0).any(axis=0))
        columns = np.flatnonzero(fit)
        values = cells[:, columns][~np.isnan(cells[:, columns]).any(axis=1)]
        if not 3 <= len(columns) <= min(len(values) / _MIN_ROWS, _MAX_TERMS):
            continue
        values = np.log(values) if in_logs else values
        # Outlying rows would make their columns appear collinear.
        values = values[~np.any([find_far_outliers(x, np.ones(len(x))) for x in values.T], axis=0)]
        values = values - values.mean(axis=0)
        scales = np.abs(values).max(axis=0) + 1e-300
        scales *= np.maximum(np.linalg.norm(values / scales, axis=0), 1)
        values /= scales
        while True:
            strengths, terms = np.linalg.eigh(values.T @ values)
            sizes = np.abs(terms[:, 0])
            factors = (sizes / scales)[sizes > _EXACT]
            # An approximate formula needs equal coefficients, as in total = months * price.
            is_plain = np.ptp(factors) < _EXACT * factors.max() if len(factors) else False
            tolerance = _NEAR_FORMULA if is_plain else _EXACT_FORMULA
            if (
                strengths[0] > tolerance
                or len(factors) < 3
                or not free[columns][sizes > _EXACT].any()
            ):
                break
            # Drop the least complete column, or a row that lacks another would lose both.
            gaps = np.isnan(cells[:, columns]).sum(axis=0)
            index = np.lexsort((sizes, gaps, sizes > _EXACT, free[columns]))[-1]
            derived.append(int(columns[index]))
            values, columns, scales = (
                np.delete(x, index, axis=-1) for x in (values, columns, scales)
            )
    return derived


def find_shared_levels(rows: EncodedRows, layout: FeatureLayout) -> list[list[int]]:
    """Return the sets of codes that mark identical rows, as with structural missingness."""
    sets: dict[bytes, list[int]] = {}
    indicators, min_rows = layout.indicator_indices, max(_MIN_SHARE * rows.row_count, _MIN_ROWS)
    ignored = [*layout.other_codes[indicators[indicators >= 0]], *layout.redundant_levels]
    categories = np.flatnonzero(np.isnan(layout.likelihood_weights[layout.number_count :]))
    for category in sorted(categories, key=lambda category: category in indicators):
        codes, counts = np.unique(rows.codes[:, category], return_counts=True)
        for code in codes[~np.isin(codes, ignored) & (counts >= min_rows)].tolist():
            sets.setdefault(np.packbits(rows.codes[:, category] == code).tobytes(), []).append(code)
    return [codes for codes in sets.values() if len(codes) > 1]
