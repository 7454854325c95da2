"""The column plan: every decision about columns, fixed at the fit and saved with the model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mixclust_spark.features.columns.age import Age
from mixclust_spark.features.columns.base import MISSING, Column, NumericColumn
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.features.columns.part import Composite, DerivedColumn
from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.features.derivations import Derivation, DerivationStep
from mixclust_spark.features.encode import EncodedRows, Encoder, Imputer
from mixclust_spark.features.fields import Field
from mixclust_spark.features.indicators import Indicator
from mixclust_spark.features.layout import FeatureLayout, compute_offsets, get_missing_codes
from mixclust_spark.features.missing_values import mask_missing_codes
from mixclust_spark.features.raw import FieldValues
from mixclust_spark.features.scaling import Scale


def get_encoding_order(column: Column) -> tuple[bool, bool]:
    """Sort numbers before categories, and columns with levels last, as the encoder requires."""
    return not isinstance(column, NumericColumn), isinstance(column, LevelColumn)


@dataclass(frozen=True, eq=False)
class ColumnPlan:
    columns: tuple[Column, ...]  # in `get_encoding_order`
    excluded: dict[str, str]  # the reason, by name
    imputer: Imputer | None = None
    indicators: tuple[Indicator, ...] = ()  # encoded as categories, after the columns
    redundant_levels: tuple[int, ...] = ()  # codes whose rows another column marks too
    unread: frozenset[int] = frozenset()  # columns whose raw cells are 0; see `restrict_to_columns`

    @cached_property
    def numbers(self) -> list[NumericColumn]:
        """The columns of `EncodedRows.numbers`."""
        return [column for column in self.columns if isinstance(column, NumericColumn)]

    @cached_property
    def categories(self) -> list[Category]:
        """The first columns of `EncodedRows.codes`."""
        return [column for column in self.columns if isinstance(column, Category)]

    @property
    def fields(self) -> list[Field]:
        read = (column for index, column in enumerate(self.columns) if index not in self.unread)
        return list(dict.fromkeys(field for column in read for field in column.fields))

    @cached_property
    def parts(self) -> dict[Composite, list[int]]:
        """The column indices of each composite's parts."""
        indices: dict[Composite, list[int]] = {}
        for index, column in enumerate(self.columns):
            if isinstance(column, DerivedColumn):
                indices.setdefault(column.composite, []).append(index)
        return indices

    @cached_property
    def indices_by_display_name(self) -> dict[str, list[int]]:
        """The column indices for each display name."""
        indices: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            indices.setdefault(column.display_name, []).append(index)
        return indices

    def restrict_to_columns(self, encoded: np.ndarray) -> "ColumnPlan":
        """Return a plan that reads only the sources of the `encoded` columns."""
        read = {
            index for column in encoded.tolist() for index in self.get_source_indices(column)
        } or {0}
        return replace(self, unread=frozenset(range(len(self.columns))) - read)

    @cached_property
    def sources(self) -> list[Column]:
        """The columns whose cells a backend reads, and gives to `derivation`."""
        direct = [self.columns[index] for index in self._direct]
        return direct + [source for composite in self._composites for source in composite.sources]

    @cached_property
    def derivation(self) -> Derivation:
        steps, end = [], len(self._direct)
        for composite in self._composites:
            cells = slice(end, end := end + len(composite.sources))
            encoder, indices = ColumnPlan(composite.sources, {}).encoder, self.parts[composite]
            parts = [
                c.position
                for index in indices
                if isinstance(c := self.columns[index], DerivedColumn)
            ]
            steps.append(DerivationStep(cells, encoder, composite.transformer, parts, indices))
        return Derivation(len(self.columns), self._direct, steps)

    @cached_property
    def _direct(self) -> list[int]:
        plain = (
            index
            for index, column in enumerate(self.columns)
            if not isinstance(column, DerivedColumn)
        )
        return [index for index in plain if index not in self.unread]

    @property
    def _composites(self) -> list[Composite]:
        return [
            composite
            for composite, indices in self.parts.items()
            if not self.unread.issuperset(indices)
        ]

    @cached_property
    def offsets(self) -> np.ndarray:
        """(categories + 1,): category c owns the level codes offsets[c] to offsets[c + 1]."""
        return self.code_offsets[: len(self.categories) + 1]

    @cached_property
    def code_offsets(self) -> np.ndarray:
        """The same for all of `EncodedRows.codes`, which has the indicators too."""
        level_counts = [len(category.levels) for category in self.categories]
        return compute_offsets(level_counts + [len(i.values) for i in self.indicators])

    @property
    def code_weights(self) -> list[float]:
        return [c.weight for c in self.categories] + [i.weight for i in self.indicators]

    @cached_property
    def level_values(self) -> list[tuple[Column, Any]]:
        """The column and value of each level code. The value is None if a number supplies it."""
        levels: list[tuple[Column, Any]]
        levels = [(column, value) for column in self.categories for value in column.level_names]
        for indicator in self.indicators:
            column = self.columns[indicator.columns[0]]
            values: list[Any] = [None] * (len(indicator.values) + 1)
            if isinstance(column, NumericColumn) and not indicator.replaces_columns:
                masses = [
                    column.to_display_value(mass + column.origin) for mass in column.point_masses
                ]
                values[: len(masses)] = masses
            levels += [(column, value) for value in (*values, MISSING)]
        return levels

    def get_category_source(self, category: int) -> int:
        """Return the index of the first column from which a column of `codes` is computed."""
        return self.get_source_indices(len(self.numbers) + category)[0]

    def get_source_indices(self, encoded: int) -> tuple[int, ...]:
        """Return the indices of the columns from which the column `encoded` is computed."""
        count = len(self.columns)
        return (encoded,) if encoded < count else self.indicators[encoded - count].columns

    @cached_property
    def binary_values(self) -> dict[int, tuple[float, ...]]:
        """The two values of each binary numeric column, by column index."""
        pairs: dict[int, tuple[float, ...]] = {}
        for indicator in (indicator for indicator in self.indicators if indicator.replaces_columns):
            is_one_hot = len(set(indicator.columns)) > 1
            pairs |= dict.fromkeys(
                indicator.columns, (0.0, 1.0) if is_one_hot else indicator.values
            )
        return {
            index: pair
            for index, pair in pairs.items()
            if index < len(self.numbers) and self.numbers[index].is_measurement
        }

    @cached_property
    def layout(self) -> FeatureLayout:
        weights = np.array(
            [c.likelihood_weight for c in self.columns]
            + [i.likelihood_weight for i in self.indicators],
            np.float64,
        )
        sources, indicator_indices = np.arange(len(weights)), np.full(len(self.numbers), -1)
        for index, indicator in enumerate(self.indicators, len(self.columns)):
            if indicator.replaces_columns:
                weights[list(indicator.columns)] = 0
            else:
                sources[index] = number = indicator.columns[0]
                indicator_indices[number] = index - len(self.numbers)
        # The missingness of a tag set or block counts once, whatever its column count.
        redundant, seen_groups = list(self.redundant_levels), set()
        categories = [*indicator_indices, *range(len(self.categories))]
        missing_codes = get_missing_codes(self.code_offsets).tolist()
        for column, category in zip(self.columns, categories, strict=True):
            if column.missingness_group is not None and category >= 0:
                if column.missingness_group in seen_groups:
                    redundant.append(missing_codes[category])
                seen_groups.add(column.missingness_group)
        angles = {
            index: column.angles
            for index, column in enumerate(self.categories, len(self.numbers))
            if column.angles is not None
        }
        tags = frozenset(
            index for index, column in enumerate(self.columns) if isinstance(column, Tag)
        )
        number_indices = {column.name: index for index, column in enumerate(self.numbers)}
        originals = [(c.redundant_with or "", index) for index, c in enumerate(self.columns)]
        proxies = tuple(
            (number_indices[name], index) for name, index in originals if name in number_indices
        )
        covariates = tuple(
            index
            for index in np.flatnonzero((weights != 0) & (sources == range(len(sources)))).tolist()
            if self.columns[self.get_source_indices(index)[0]].is_covariate
        )
        return FeatureLayout(
            weights,
            sources,
            indicator_indices,
            self.code_offsets,
            tuple(redundant),
            angles,
            tags,
            proxies,
            covariates,
            any(composite.has_principal_components for composite in self.parts),
        )

    @cached_property
    def encoder(self) -> Encoder:
        keys = [column.keys for column in self.columns if isinstance(column, LevelColumn)]
        scales = [column.scale.to_weighted_parameters(column.weight) for column in self.numbers]
        return Encoder(
            scales=np.array(scales, np.float64).reshape(-1, len(Scale._fields) - 1),
            keys=np.concatenate([[], *map(np.sort, keys)]),
            key_levels=np.concatenate([[], *map(np.argsort, keys)]).astype(np.int32),
            key_starts=np.cumsum([0, *map(len, keys)]).astype(np.int64),
            layout=self.layout,
            tested_columns=np.array(
                [index for i in self.indicators for index in i.columns], np.int64
            ),
            tested_values=np.array([v for i in self.indicators for v in i.values], np.float64),
            test_starts=np.cumsum([0, *(len(i.values) for i in self.indicators)]).astype(np.int64),
            imputer=self.imputer or Imputer.create_empty(len(scales), self.layout.code_count),
        )

    def to_raw(self, values: dict[str, pa.Array]) -> np.ndarray:
        """(rows, columns) raw cells from Arrow arrays keyed by field name."""
        batches: dict[object, FieldValues] = {None: FieldValues(values)}
        cells = []
        for column in self.sources:
            name, codes = column.field.name, column.missing_values
            if (key := (name, codes) if codes else None) not in batches:
                batches[key] = FieldValues(
                    values | {name: mask_missing_codes(values[name], codes or ())}
                )
            cells.append(column.to_raw(batches[key]))
        return self.derivation(np.ascontiguousarray(np.array(cells).T))

    def to_display_values(self, means: np.ndarray) -> list[Any]:
        """A mean of each number, in the columns' own terms."""
        shown = [
            c.to_display_value(mean) for c, mean in zip(self.numbers, means.tolist(), strict=True)
        ]
        for composite, indices in self.parts.items():
            for index, value in zip(
                indices, composite.to_display_values(means[indices]), strict=True
            ):
                shown[index] = value
        return shown

    @property
    def has_ages(self) -> bool:
        """Whether any column is measured from `asOf`."""
        return any(isinstance(column, Age) for column in self.sources)

    def with_as_of(self, as_of: str) -> "ColumnPlan":
        """Return the plan with its ages measured from the ISO 8601 time `as_of`."""

        def move_origin(column: Column) -> Column:
            return column.with_as_of(as_of) if isinstance(column, Age) else column

        composites = {
            composite: replace(composite, sources=tuple(map(move_origin, composite.sources)))
            for composite in self.parts
        }
        columns = tuple(
            replace(c, composite=composites[c.composite])
            if isinstance(c, DerivedColumn)
            else move_origin(c)
            for c in self.columns
        )
        indicators = tuple(
            replace(indicator, values=column.point_masses)
            if isinstance(column := columns[indicator.columns[0]], Age) and column.point_masses
            else indicator
            for indicator in self.indicators
        )
        return replace(self, columns=columns, indicators=indicators)

    def with_rates(self, raw: np.ndarray, rows: EncodedRows, share: float) -> "ColumnPlan":
        """Return the plan with its missing and unlisted rates moved `share` towards `rows`."""
        flags = self.encoder.find_null_and_unlisted(raw, rows)
        nulls, unlisted = (np.average(mask, 0, rows.weights).tolist() for mask in flags)
        columns = (
            replace(
                column,
                missing_rate=column.missing_rate + share * (null - column.missing_rate),
                unlisted_rate=column.unlisted_rate + share * (other - column.unlisted_rate),
            )
            for column, null, other in zip(self.columns, nulls, unlisted, strict=True)
        )
        return replace(self, columns=tuple(columns))

    def restore_means(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Means of encoded numbers, (groups, numbers), in original units."""
        values = np.full(means.shape, np.nan)
        for index, column in enumerate(self.numbers):
            if column.weight:
                values[:, index] = column.unscale_mean(
                    means[:, index], variances[:, index]
                ) + float(column.origin)
        return values
