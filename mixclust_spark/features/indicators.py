"""Indicators: internal categories that the plan derives from its columns.

An indicator marks a number as missing or at a point mass, or recombines one-hot columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS

_MIN_EXPECTED_OVERLAPS = 5  # rows that independent flags would share, for none to be evidence
_MIN_COVERAGE = 0.25  # of the rows; rarer flags may just belong to different clusters


@dataclass(frozen=True)
class Indicator:
    """Its level is the first of `columns` whose raw cell equals its entry in `values`.

    The level is "other" if none matches, and "missing" if a cell is missing.
    """

    columns: tuple[int, ...]  # indices in the plan
    values: tuple[float, ...]  # NaN, which equals nothing, for a number with no point mass
    replaces_columns: bool  # if false, it marks the special values of its number
    weight: float = 0.0  # in distances
    likelihood_weight: float | None = None  # as a column's


def find_indicators(
    columns: Sequence[Column], raw: np.ndarray, support: np.ndarray
) -> tuple[Indicator, ...]:
    """Detect the indicators in the sample's `raw` cells."""
    true_cells = {
        index: cell
        for index, c in enumerate(columns)
        if (cell := _get_true_cell(c, raw[:, index])) is not None
    }
    groups = _find_one_hot_groups(
        [columns[index].name for index in true_cells],
        raw[:, list(true_cells)] == [*true_cells.values()],
    )
    members = [[list(true_cells)[index] for index in group] for group in groups]
    indicators = [
        Indicator(tuple(group), tuple(true_cells[index] for index in group), True)
        for group in members
    ]
    grouped = {index for group in members for index in group}
    for index, column in enumerate(columns):
        if index in grouped or not isinstance(column, NumericColumn):
            continue
        cells = raw[~np.isnan(raw[:, index]), index]
        if column.has_stable_values and _has_two_values(raw[:, index], support):
            pair = float(cells.min()), float(cells.max())
            indicators.append(
                Indicator((index, index), pair, True, likelihood_weight=column.likelihood_weight)
            )
        elif column.point_masses or len(cells) < len(raw):
            values = column.point_masses or (np.nan,)
            indicators.append(
                Indicator(
                    (index,) * len(values),
                    values,
                    False,
                    likelihood_weight=column.likelihood_weight,
                )
            )
    return tuple(indicators)


def _has_two_values(cells: np.ndarray, support: np.ndarray) -> bool:
    """Whether `cells` hold exactly two values that a model may store."""
    low, high = np.fmin.reduce(cells), np.fmax.reduce(cells)
    if not low < high or np.any((cells > low) & (cells < high)):
        return False
    min_support = min(support @ (cells == low), support @ (cells == high))
    return (low, high) == (0, 1) or min_support >= MIN_GROUP_ROWS


def _get_true_cell(column: Column, cells: np.ndarray) -> float | None:
    """Return the raw cell that means 1 if `column` could be a one-hot flag, and otherwise None."""
    if column.likelihood_weight is not None:
        return None
    if isinstance(column, Category):
        is_flag = column.field.kind == "boolean" and "true" in column.levels
        return float(column.keys[column.levels.index("true")]) if is_flag else None
    return 1.0 if np.all((cells == 0) | (cells == 1) | np.isnan(cells)) else None


def _find_one_hot_groups(names: list[str], flags: np.ndarray) -> Iterator[list[int]]:
    """Yield the sets of `flags` that are mutually exclusive beyond chance."""
    flags = flags.astype(np.float32)
    cooccurrences, is_ungrouped = flags.T @ flags, np.ones(len(names), bool)
    counts = cooccurrences.diagonal()
    by_prefix: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        for end in (end for end, letter in enumerate(name) if letter in "_="):
            by_prefix.setdefault(name[:end], []).append(index)
    for prefix in sorted(by_prefix, key=len):
        group = [index for index in by_prefix[prefix] if is_ungrouped[index]]
        if len(group) < 2 or np.triu(cooccurrences[np.ix_(group, group)], 1).any():
            continue
        coverage = counts[group].sum() / len(flags)
        overlaps = (counts[group].sum() ** 2 - np.sum(counts[group] ** 2)) / 2 / len(flags)
        is_significant = overlaps >= _MIN_EXPECTED_OVERLAPS
        if coverage == 1 or (is_significant and (coverage >= _MIN_COVERAGE or len(group) > 2)):
            is_ungrouped[group] = False
            yield group
    order = np.argsort(-counts, kind="stable")
    min_member_product = 2 * np.log(len(names) + 1) * len(flags)
    min_product = _MIN_EXPECTED_OVERLAPS * len(flags)
    for first in (index for index in order if is_ungrouped[index]):
        group, is_ungrouped[first] = [int(first)], False
        for index in order[is_ungrouped[order] & (cooccurrences[first, order] == 0)]:
            if (
                counts[group].sum() * counts[index] > min_member_product
                and not cooccurrences[index, group].any()
            ):
                group.append(int(index))
        is_significant = counts[first] * counts[group[1:]].sum() >= min_product
        if is_significant and counts[group].sum() >= _MIN_COVERAGE * len(flags):
            is_ungrouped[group] = False
            yield group
