"""Replaces the sources of each composite by its parts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixclust_spark.features.columns.base import REDUNDANT_WEIGHT, Column, ColumnCandidate
from mixclust_spark.features.columns.part import Composite, DerivedColumn, FittedColumns
from mixclust_spark.features.composites import COMPOSITES
from mixclust_spark.features.composites.geo_point import find_doubtful_coordinates
from mixclust_spark.features.composites.relative import add_relative_hints
from mixclust_spark.features.plan import ColumnPlan, get_encoding_order
from mixclust_spark.features.reasons import NoteKind
from mixclust_spark.features.sample import RankedValues

type FitFunction = Callable[[ColumnCandidate, np.ndarray], Column]  # takes each row's rank


def with_composites(fitted: FittedColumns, fit: FitFunction) -> tuple[list[Column], np.ndarray]:
    """Return the columns in encoding order, and their raw cells."""
    columns, cells, removed = list(add_relative_hints(fitted)), [fitted.raw], set[int]()
    for index in find_doubtful_coordinates(fitted):
        columns[index] = columns[index].with_note(NoteKind.GEO_HINT)
    for kind in COMPOSITES.values():
        for composite, positions in kind.find_composites(fitted):
            raw = fitted.read_sources(composite.sources, positions)
            sources = ColumnPlan(composite.sources, {}).encoder.encode_rows(raw)
            cells.append(composite.transformer(sources))
            columns += _fit_parts(composite, cells[-1], fitted, fit)
            if not composite.keeps_sources:
                removed.update(positions)
                continue
            for index in positions:
                source = columns[index].with_note(NoteKind.BLOCK_MEMBER, columns[-1].display_name)
                columns[index] = replace(source, likelihood_weight=0.0, weight=REDUNDANT_WEIGHT)
    if len(cells) == 1:
        return columns, fitted.raw
    retained = sorted(
        set(range(len(columns))) - removed, key=lambda index: get_encoding_order(columns[index])
    )
    return [columns[index] for index in retained], np.ascontiguousarray(
        np.hstack(cells)[:, retained]
    )


def _fit_parts(
    composite: Composite, cells: np.ndarray, fitted: FittedColumns, fit: FitFunction
) -> list[Column]:
    scales, weights, parts = (
        composite.fit_shared_scales(cells, fitted),
        fitted.weights,
        list[Column](),
    )
    for position, values in enumerate(map(RankedValues.from_floats, cells.T)):
        # A weight on one coordinate would stretch the map, so it applies to both.
        sources = (
            composite.sources if composite.is_missing_jointly else [composite.sources[position]]
        )
        part = DerivedColumn(
            field=sources[0].field,
            reason=composite.reason,
            composite=composite,
            position=position,
            likelihood_weight=max(source.likelihood_weight or 0 for source in sources) or None,
            missing_rate=float(weights @ np.isnan(cells[:, position]) / weights.sum()),
        )
        if scales:
            parts.append(replace(part, scale=scales[position]))
        else:
            parts.append(fit(ColumnCandidate(part, values), values.ranks))
    return parts
