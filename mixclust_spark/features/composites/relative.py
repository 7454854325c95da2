"""Columns that are compared within the row: amounts as shares, and ratings against their mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.stats import rankdata

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.part import Composite, FittedColumns
from mixclust_spark.features.derivations import RowNormalizer
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.roles import RELATIVE
from mixclust_spark.features.scaling import Scale, fit_shared_scales
from mixclust_spark.features.sql_text import format_number_literal

_MAX_RATING = 10
_MIN_RANK_CORRELATION = 0.5
_MIN_HINTED_COLUMNS, _MAX_HINTED_COLUMNS = 5, 300
_MAX_MEAN_RATIO = 30  # between columns in the same unit
_MAX_TESTED_ROWS = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class RelativeGroup(Composite):
    saved_as: ClassVar = {"as_shares": "as_shares", "typical_level": "level"}
    is_missing_jointly = False

    as_shares: bool
    level: float  # a typical row's total, or its mean rating

    @classmethod
    def find_composites(cls, fitted: FittedColumns) -> Iterator[tuple[Self, list[int]]]:
        lists: dict[int, list[int]] = {}
        for index in fitted.find_indices(lambda _, request: request.role.option == RELATIVE):
            lists.setdefault(fitted.requests[fitted.columns[index].field].role.entry, []).append(
                index
            )
        for positions in lists.values():
            sources = fitted.mask_codes(fitted.get_unscaled_columns(positions), positions)
            if len(sources) < 2:
                raise MixClustError(
                    f"relativeCols has only {sources[0].name!r} to compare within the row. "
                    "List two or more columns that hold values."
                )
            values = (
                ColumnPlan(sources, {})
                .encoder.encode_rows(fitted.read_sources(sources, positions))
                .numbers
            )
            values = np.ma.masked_invalid(values.astype(np.float64))
            as_shares = all(source.role == "number" for source in sources) and _are_amounts(values)
            levels = np.sort(
                (values.sum(axis=1) if as_shares else values.mean(axis=1)).compressed()
            )
            trim = max(len(levels) - MIN_GROUP_ROWS, 0) // 2
            level = levels[trim : len(levels) - trim].mean()  # the median would be one row's
            sources = (
                fitted.get_unscaled_columns(positions) if as_shares else sources
            )  # an amount can be 999
            yield cls(sources=sources, as_shares=as_shares, level=float(level)), positions

    @property
    def role(self) -> str:
        return "share" if self.as_shares else "rating"

    @property
    def reason(self) -> str:
        description = "its share of the total" if self.as_shares else "its distance from the mean"
        return f"in relativeCols: {description} of the row's {len(self.sources)} columns"

    @property
    def transformer(self) -> RowNormalizer:
        return RowNormalizer(self.as_shares)

    def fit_shared_scales(self, parts: np.ndarray, fitted: FittedColumns) -> list[Scale] | None:
        """Shares have tails and a point mass at 0, so each is scaled as an ordinary number."""
        if self.as_shares:
            return None
        return fit_shared_scales(parts, fitted.weights, fitted.support, "from the mean")

    def get_effect_label(self, position: int) -> str:
        return f"{self.sources[position].name} {'share' if self.as_shares else 'rated relatively'}"

    def get_sql_operand(self, position: int) -> str | None:
        if not all(isinstance(source, Number) and source.sql_operand for source in self.sources):
            return None
        values = [_build_observed_sql(source) for source in self.sources]
        has_missing = any(source.missing_rate for source in self.sources)
        total = " + ".join(f"coalesce({value}, 0)" if has_missing else value for value in values)
        if self.as_shares:
            return f"try_divide({values[position]}, {total})"
        count = (
            " + ".join(f"nvl2({value}, 1, 0)" for value in values) if has_missing else len(values)
        )
        return f"({values[position]} - try_divide({total}, {count}))"

    def invert_parts(self, parts: np.ndarray) -> np.ndarray:
        return parts * self.level if self.as_shares else parts + self.level


def add_relative_hints(fitted: FittedColumns) -> list[Column]:
    """Return the columns, with a `relativeCols` hint on amounts that track their row's total."""
    indices = np.array(
        fitted.find_indices(lambda c, r: type(c) is Number and not r.role.option), int
    )
    values = np.nan_to_num(fitted.raw[:_MAX_TESTED_ROWS, indices]).clip(-1e100, 1e100)
    means = values.mean(axis=0)
    is_similar = (values.min(axis=0) >= 0) & (values.min(axis=0) < values.max(axis=0))
    if _MIN_HINTED_COLUMNS <= is_similar.sum() <= _MAX_HINTED_COLUMNS:
        is_similar &= np.abs(np.log(np.maximum(means / np.median(means[is_similar]), 1e-300))) < (
            np.log(_MAX_MEAN_RATIO) / 2
        )
        others = values[:, is_similar].sum(axis=1, keepdims=True) - values[:, is_similar]
        is_correlated = (
            _compute_rank_correlations(values[:, is_similar], others) > _MIN_RANK_CORRELATION
        )
        if is_correlated.sum() >= max(_MIN_HINTED_COLUMNS, is_similar.sum() / 2):
            hinted = set(indices[is_similar][is_correlated].tolist())
            return [
                column.with_note(NoteKind.RELATIVE_HINT, len(hinted)) if index in hinted else column
                for index, column in enumerate(fitted.columns)
            ]
    return fitted.columns


def _build_observed_sql(source: Column) -> str:
    value = f"nanvl({source.sql_operand}, NULL)" if source.missing_rate else str(source.sql_operand)
    for code in (*getattr(source, "unknown_codes", ()), *(source.missing_values or ())):
        value = f"nullif({value}, {format_number_literal(code)})"
    return value


def _are_amounts(values: np.ma.MaskedArray) -> bool:
    """Whether the spread within a row grows with its mean, as for amounts but not ratings."""
    if values.min() >= 1 and values.max() <= _MAX_RATING and not (values % 1).any():
        return False
    if (values < 0).mean() > 0.05:  # more than a few refunds
        return False
    means, spreads = (statistic.filled(0)[:, None] for statistic in (values.mean(1), values.std(1)))
    return bool(
        _compute_rank_correlations(means, spreads)[0] > _MIN_RANK_CORRELATION
        or means.std() < 0.01 * means.mean()
    )


def _compute_rank_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of each pair of corresponding columns."""
    a, b = (rankdata(values, axis=0) - (len(values) + 1) / 2 for values in (first, second))
    return (a * b).sum(axis=0) / np.sqrt((a**2).sum(axis=0) * (b**2).sum(axis=0) + 1e-30)
