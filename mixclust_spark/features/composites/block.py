"""Columns that count as one: a long vector, or a group in `columnGroups`.

A block is encoded as components that span its principal axes with more variance than noise.
Redundant columns therefore reduce its noise without increasing its weight.
"""

import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.columns.array import ArrayElement
from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.part import Composite, FittedColumns
from mixclust_spark.features.derivations import LinearProjection
from mixclust_spark.features.imputation import encode_one_hot
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.features.roles import GROUP
from mixclust_spark.features.scaling import Scale, fit_shared_scales
from mixclust_spark.features.variables import is_multimodal

_MAX_COMPONENTS = 24

_MAX_CELLS = 2_000_000
_MIN_ROWS = 2000
_MAX_ICA_ITERATIONS = 30
_WARNING_FILTER_LOCK = threading.Lock()  # `catch_warnings` changes process-wide state
_MAX_Z_SCORE = 6.0  # a larger outlier would get its own component


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnBlock(Composite):
    has_principal_components: ClassVar[bool] = True
    saved_as: ClassVar = {
        "name": "name",
        "named": "is_named",
        "loadings": "loadings",
        "level_loadings": "level_loadings",
    }

    name: str
    is_named: bool
    loadings: np.ndarray
    level_loadings: np.ndarray

    @classmethod
    def find_composites(cls, fitted: FittedColumns) -> Iterator[tuple[Self, list[int]]]:
        blocks: dict[tuple[str, bool], list[int]] = {}
        for index, column in enumerate(fitted.columns):
            role = fitted.requests[column.field].role
            if role.option == GROUP:
                blocks.setdefault((role.entry, True), []).append(index)
            elif isinstance(column, ArrayElement) and column.is_in_block(role):
                blocks.setdefault((column.field.name, False), []).append(index)
        for (name, is_named), positions in blocks.items():
            row_count = max(_MAX_CELLS // len(positions), _MIN_ROWS)
            sources = fitted.mask_codes([fitted.columns[index] for index in positions], positions)
            raw, row_weights = (
                fitted.read_sources(sources, positions)[:row_count],
                fitted.weights[:row_count],
            )
            row_weights = row_weights / row_weights.sum()
            sources = _standardize_columns(list(sources), raw, row_weights)
            loadings, level_loadings = _fit_loadings(ColumnPlan(sources, {}), raw, row_weights)
            block = cls(
                sources=sources,
                name=name,
                is_named=is_named,
                loadings=loadings,
                level_loadings=level_loadings,
            )
            yield block, positions

    @property
    def role(self) -> str:
        return "block"

    @property
    def reason(self) -> str:
        count = self.loadings.shape[1]
        description = f"count as their {count} component{'s' * (count > 1)}"
        if self.is_named:
            return f"in columnGroups: its columns {description}"
        return f"its {len(self.sources):,} numbers {description} (list it in plainCols to use each)"

    @property
    def keeps_sources(self) -> bool:
        return self.is_named

    @property
    def transformer(self) -> LinearProjection:
        return LinearProjection(self.loadings, self.level_loadings)

    def get_part_names(self, position: int) -> tuple[str, str]:
        return f"{self.name} component {position + 1}", self.name

    def fit_shared_scales(self, parts: np.ndarray, fitted: FittedColumns) -> list[Scale]:
        return fit_shared_scales(parts, fitted.weights, fitted.support, "components")

    def invert_parts(self, parts: np.ndarray) -> np.ndarray:
        return parts @ np.linalg.pinv(self.loadings)


def _standardize_columns(
    columns: list[Column], raw: np.ndarray, row_weights: np.ndarray
) -> tuple[Column, ...]:
    """Return `columns` with each numeric scale adjusted to give z-scores."""
    numbers = np.ma.masked_invalid(ColumnPlan(tuple(columns), {}).encoder.encode_rows(raw).numbers)
    means = np.ma.average(numbers, axis=0, weights=row_weights)
    deviations = np.ma.sqrt(np.ma.average((numbers - means) ** 2, axis=0, weights=row_weights))
    moments = zip(
        np.ma.filled(means, 0).tolist(), np.ma.filled(deviations, 0).tolist(), strict=True
    )
    for index, (mean, deviation) in enumerate(moments):
        column = columns[index]
        assert isinstance(column, NumericColumn)
        scale, deviation = column.scale, deviation or 1.0
        scale = scale._replace(
            shift=scale.shift + mean / scale.factor, factor=scale.factor / deviation
        )
        low, high = scale.restore_mean(np.array([-_MAX_Z_SCORE, _MAX_Z_SCORE])).tolist()
        columns[index] = replace(column, scale=scale._replace(low=low, high=high), point_masses=())
    return tuple(columns)


def _fit_loadings(
    plan: ColumnPlan, raw: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings of the numbers and of the levels, with unit variance per column."""
    rows, sizes = plan.encoder.encode_rows(raw), np.diff(plan.offsets)
    category_indices = np.repeat(np.arange(len(sizes)), sizes)
    levels = encode_one_hot(rows.codes, len(category_indices)).astype(np.float32).toarray()
    margins = row_weights @ levels
    spreads = np.sqrt(np.bincount(category_indices, margins * (1 - margins)) + 1e-12)[
        category_indices
    ]
    features = np.hstack(
        [np.nan_to_num(rows.numbers), (levels - margins) / spreads], dtype=np.float32
    )
    axes = compute_principal_axes(
        features * np.sqrt(row_weights, dtype=np.float32)[:, None], _MAX_COMPONENTS
    )
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    scores = features @ axes
    # Keep the axes beyond the Marchenko-Pastur edge, and the multimodal ones.
    variances, noise_edge = (
        row_weights @ scores**2,
        (1 + np.sqrt(len(plan.columns) * row_weights @ row_weights)) ** 2,
    )
    keep_mask = (variances > noise_edge) | ((variances > 1e-4) & list(map(is_multimodal, scores.T)))
    keep_mask[0] = True
    whitening = (variances[keep_mask] + 1e-30) ** -0.5
    axes = axes[:, keep_mask] * whitening @ _fit_ica_rotation(scores[:, keep_mask] * whitening)
    number_loadings, level_axes = np.split(axes, [rows.numbers.shape[1]])
    level_axes = level_axes / spreads[:, None]
    level_axes -= ((category_indices == np.arange(len(sizes))[:, None]) * margins @ level_axes)[
        category_indices
    ]
    return np.ascontiguousarray(number_loadings, np.float32), np.ascontiguousarray(
        level_axes, np.float32
    )


def _fit_ica_rotation(whitened: np.ndarray) -> np.ndarray:
    """Return the ICA rotation, which separates multimodal directions from Gaussian ones."""
    from sklearn.decomposition import fastica

    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"):  # noise never converges
        start = np.eye(whitened.shape[1])
        return fastica(whitened, whiten=False, w_init=start, max_iter=_MAX_ICA_ITERATIONS)[1].T
