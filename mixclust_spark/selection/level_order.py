"""Infers the order of the levels that a battery of text columns shares, such as survey answers.

A level's profile is the distribution of the other columns in its rows, as in correspondence
analysis. On an ordered scale the profiles form a chain, in which each lies between its neighbors.
Unordered levels are the corners of a simplex instead. Reversing an item changes neither shape.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from mixclust_spark.features.columns.base import ColumnCandidate, RequestsByField
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.imputation import encode_one_hot
from mixclust_spark.features.roles import GROUP
from mixclust_spark.features.sample import RankedValues, Sample

_MIN_COLUMNS, _MAX_TESTED_COLUMNS = 3, 24
_MIN_LEVELS, _MAX_LEVELS = 3, 13
_MAX_OFF_SCALE_LEVELS = 2
_MAX_OFF_SCALE_RATE = 0.2  # of the battery's cells
# Between consecutive steps: 1 on a line, and -0.5 on a regular simplex.
_MIN_COSINE, _MIN_REPLICATE_COSINE = 0.3, 0.85
_MIN_AGREEING_COLUMNS = 10
_MIN_Z_SCORE = 3.0


def infer_ordinals(
    candidates: list[ColumnCandidate], requests: RequestsByField, sample: Sample
) -> list[ColumnCandidate]:
    """Return `candidates`, with the text categories of each ordered battery as ordinals."""
    result = list(candidates)
    counts = sample.weights if sample.weights_are_counts else sample.copies
    for levels, indices in _find_batteries(candidates, requests):
        tested = [candidates[index].values for index in indices[:_MAX_TESTED_COLUMNS]]
        codes = np.transpose([_encode_levels(values, levels) for values in tested])
        if chain := _LevelProfiles(codes, counts, len(levels)).find_chain():
            scale = tuple(levels[index] for index in chain)
            for index in indices:
                result[index] = _to_ordinal(candidates[index], scale)
    return result


def _find_batteries(
    candidates: list[ColumnCandidate], requests: RequestsByField
) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the sorted levels and the indices of the text columns that share most levels."""
    level_sets = {}
    for index, candidate in enumerate(candidates):
        column, is_private = candidate.column, candidate.is_private
        request = requests[column.field]
        is_inferred = not request.categorical and request.role.option in ("", GROUP)
        is_text = type(column) is Category and column.field.kind == "text"
        if is_text and is_inferred and is_private is not None:
            level_sets[index] = set(candidate.values.distinct[~is_private])
    batteries: list[tuple[set[str], list[int]]] = []
    for index, levels in sorted(level_sets.items(), key=lambda item: -len(item[1])):
        for shared_levels, indices in batteries:
            if len(levels & shared_levels) >= max(len(levels) - 1, 2, len(levels) * 0.7):
                shared_levels |= levels
                indices.append(index)
                break
        else:
            batteries += [(levels, [index])] if _MIN_LEVELS <= len(levels) <= _MAX_LEVELS else []
    for levels, indices in batteries:
        if len(indices) >= _MIN_COLUMNS and len(levels) <= _MAX_LEVELS:
            yield sorted(levels), indices


def _encode_levels(values: RankedValues, levels: list[str]) -> np.ndarray:
    """Return each row's index in `levels`, or `len(levels)` for any other value and for null."""
    indices = {level: index for index, level in enumerate(levels)}
    return np.array([*(indices.get(v, len(levels)) for v in values.distinct), len(levels)])[
        values.ranks
    ]


def _to_ordinal(candidate: ColumnCandidate, scale: tuple[str, ...]) -> ColumnCandidate:
    """Values outside `scale` become missing. Private ones are not stored, so they are unlisted."""
    values, is_on_scale = candidate.values, np.isin(candidate.values.distinct, scale)
    is_kept = is_on_scale | np.asarray(candidate.is_private)
    kept_count = is_kept.sum()
    ranks = np.append(np.where(is_kept, is_kept.cumsum() - 1, kept_count), kept_count)
    column = Ordinal(
        field=candidate.column.field,
        reason=f"ordered by the data: {' < '.join(scale)} (list it in categoricalCols if not)",
        notes=candidate.column.notes,
        as_text=True,
        levels=scale,
        is_inferred=True,
        is_covariate=candidate.column.is_covariate,
        missing_values=tuple(values.distinct[~is_kept]) or None,
    )
    return ColumnCandidate(column, RankedValues(values.distinct[is_kept], ranks[values.ranks]))


class _LevelProfiles:
    """The inner products of the levels' profiles in each column, in the chi-squared metric."""

    def __init__(self, codes: np.ndarray, row_counts: np.ndarray, level_count: int) -> None:
        column_count, width = codes.shape[1], level_count + 1
        one_hot = encode_one_hot(codes + width * np.arange(column_count), width * column_count)
        burt_table = (one_hot.T.multiply(row_counts) @ one_hot).toarray()
        margins = burt_table.diagonal()
        is_other_column = 1 - np.eye(column_count).repeat(width, axis=1)[:, None]
        tables = burt_table.reshape(column_count, width, -1)[:, :level_count] * is_other_column
        scaled = tables * row_counts.sum() / np.maximum(margins, 1) / (column_count - 1)
        self.counts = margins.reshape(column_count, width)[:, :level_count]
        self.counts = np.where(self.counts >= MIN_GROUP_ROWS, self.counts, 1e-9)
        # Without the pairs of a row with itself, the products are 1 for independent columns.
        identity = np.eye(level_count)
        products = scaled @ tables.mT - scaled.sum(axis=2, keepdims=True) * identity
        pair_counts = self.counts[..., None] * (self.counts[:, None] - identity)
        self.products = np.where(pair_counts >= 1, products / np.maximum(pair_counts, 1), 1)
        # A product's standard error under independence, times the geometric mean of its counts.
        self.noise = np.sqrt(level_count / (column_count - 1))
        # Minus the log of the squared cosine: a squared distance on a Gaussian latent scale.
        logs = np.log(self.products.clip(0) + 0.01)
        norms = logs.diagonal(axis1=1, axis2=2)
        self.distances = norms[..., None] + norms[:, None] - 2 * logs

    def find_chain(self) -> list[int] | None:
        """Return the longest order of levels that is a chain, or None."""
        rates = self.counts.sum(axis=0) / self.counts.sum()
        weights = self.counts**2
        inertias = np.average(self.products.diagonal(axis1=1, axis2=2) - 1, 0, weights)
        errors = self.noise * np.sqrt(2 / weights.sum(axis=0))
        # An answer that is given at random has the mean profile, which lies inside any chain.
        levels = np.flatnonzero(inertias > _MIN_Z_SCORE * errors).tolist()
        min_length = max(len(rates) - _MAX_OFF_SCALE_LEVELS, _MIN_LEVELS)
        for length in range(len(levels), min_length - 1, -1):
            orders = [
                order
                for subset in map(list, combinations(levels, length))
                if rates[subset].sum() >= 1 - _MAX_OFF_SCALE_RATE
                for order in self._propose_orders(subset)
            ]
            chain = max(orders, key=self._compute_min_cosine, default=None)
            if chain and self._is_chain(chain):
                # A level is off the scale only if the data contradict every position on it.
                is_informative = inertias > inertias[chain].min() / 2
                for level in np.setdiff1d(np.flatnonzero(is_informative), chain).tolist():
                    orders = [[*chain[:i], level, *chain[i:]] for i in range(len(chain) + 1)]
                    longer = max(orders, key=self._compute_min_cosine)
                    chain = longer if self._compute_min_cosine(longer) > 0 else chain
                return min(chain, chain[::-1])
        return None

    def _is_chain(self, order: list[int]) -> bool:
        """Many different columns rarely agree on an order by chance, but replicates always do."""
        counts, cosine = self.counts[:, order], self._compute_min_cosine(order)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        if np.mean((counts - expected) ** 2 / expected) < 2:  # all have one distribution
            return cosine > _MIN_REPLICATE_COSINE and self._has_arch(order)
        return cosine > _MIN_COSINE and (
            len(counts) >= _MIN_AGREEING_COLUMNS or self._has_arch(order)
        )

    def _propose_orders(self, levels: list[int]) -> list[list[int]]:
        """Sort by each of two principal coordinates. One may be a tendency to extreme answers."""
        variances = 1 / self.counts[..., None] + 1 / self.counts[:, None]
        pooled = np.average(self.distances, axis=0, weights=variances**-2)[np.ix_(levels, levels)]
        centering = np.eye(len(levels)) - 1 / len(levels)
        axes = np.linalg.eigh(centering @ pooled @ centering).eigenvectors
        return [np.take(levels, np.argsort(axis)).tolist() for axis in axes.T[:2]]

    def _compute_min_cosine(self, order: list[int]) -> float:
        """Return the lowest cosine between consecutive steps, each pooled over the columns."""
        lower, middle, upper = order[:-2], order[1:-1], order[2:]
        weights = sum(1 / self.counts[:, levels] for levels in (lower, middle, upper)) ** -2
        first, second, both = (
            weights * self.distances[:, start, end]
            for start, end in ((lower, middle), (middle, upper), (lower, upper))
        )
        lengths = 2 * np.sqrt(np.abs(first * second)).sum(axis=0)
        return float(((both - first - second).sum(axis=0) / (lengths + 1e-300)).min())

    def _has_arch(self, levels: list[int]) -> bool:
        """Whether the profiles span a second dimension, as those of a graded scale do.

        Two classes of rows put the profiles of any levels on one line, which shows no order.
        """
        roots = np.sqrt(self.counts[:, levels])
        unit = roots / np.linalg.norm(roots, axis=1, keepdims=True)
        centering = (np.eye(len(levels)) - unit[..., None] * unit[:, None]) * roots[:, None]
        inertias = np.linalg.eigvalsh(
            centering @ self.products[:, levels][..., levels] @ centering.mT
        )
        error = self.noise * np.sqrt(4 * (len(levels) - 2) * len(roots))
        return bool(inertias.sum() - inertias.max(axis=1).sum() > _MIN_Z_SCORE * error)
