"""The first pass: a sample chosen by content, independent of row order and partitioning."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import Field, check_width, find_fields, is_named_exactly
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample, hash_rows
from mixclust_spark.limits import MAX_WEIGHT
from mixclust_spark.summarize.sums import WeightUnits

NO_ROWS = "The table has no rows. Check its source and its filters."
NO_ROWS_ON_REREAD = "The table had no rows when read again. Save it first, then fit."

_MAX_SAMPLE_ROWS = 50_000
_MIN_SAMPLE_ROWS = 5_000
_MAX_SAMPLE_CELLS = 3_000_000
_OVERSAMPLING = 1.4  # so that a few duplicate rows cause no second scan
_HEAVY_SHARE = 0.001
_MISSED_SHARE = 0.01
_HASH_COLUMN, _UNITS_COLUMN = -3, -1  # in the result of `Table.draw_rows`
_MIN_FINE_VALUES = 100


def count_weighted_rows(table: Table, weight_col: str | None) -> tuple[int, Weighting]:
    """Count the rows, and validate the weights in `weight_col`."""
    field = None
    if weight_col is not None:
        field, *duplicates = find_fields(table.fields, weight_col, "weightCol")
        if (
            field.kind not in ("number", "empty")
            or duplicates
            or not is_named_exactly(field, weight_col)
        ):
            raise MixClustError(
                f"weightCol {weight_col!r} must be one column of numbers. Cast it to double."
            )
    count = table.count_rows(field)
    if count.rows == 0:
        raise MixClustError(NO_ROWS)
    if field is None:
        return count.rows, Weighting()
    if count.min_weight < 0:
        cause = "a negative weight"
    elif not (math.isfinite(count.min_weight) and math.isfinite(count.max_weight)):
        cause = "a weight that is null or not finite"
    elif count.max_weight == 0:
        cause = "no weight above 0"
    elif not 1 / MAX_WEIGHT <= count.max_weight <= MAX_WEIGHT:
        raise MixClustError(
            f"The highest weight in weightCol {weight_col!r} must be "
            f"between {1 / MAX_WEIGHT:g} and {MAX_WEIGHT:g}. Scale the weights."
        )
    else:
        return count.rows, Weighting(
            field, WeightUnits.from_max_weight(count.max_weight), count.total_weight
        )
    raise MixClustError(
        f"weightCol {weight_col!r} has {cause}. Give each row a weight of 0 or more."
    )


def draw_sample(
    table: Table, fields: Sequence[Field], rows: int, weighting: Weighting, min_rows: int
) -> Sample:
    """The distinct rows with the lowest hashes: all of them, if they fit in the sample."""
    arrays = [field for field in fields if field.kind == "array"]
    spans = table.measure_array_lengths(arrays) if arrays else []
    lengths = {field.name: span for field, span in zip(arrays, spans, strict=True)}
    cells = len(fields) + sum(max(longest - 1, 0) for _, longest in spans)
    check_width(cells, max(lengths, key=lambda name: lengths[name][1], default=None))
    sample_size = max(min(_MAX_SAMPLE_CELLS // cells, _MAX_SAMPLE_ROWS), _MIN_SAMPLE_ROWS, min_rows)

    rate = min(_OVERSAMPLING * sample_size / rows, 1.0)
    while len(drawn := table.draw_rows(fields, weighting, rate)) <= sample_size and rate < 1:
        # A hash selects all duplicates of a row or none, so the distinct count sets the rate.
        upper_bound = len(drawn) + 3 * math.sqrt(len(drawn)) + 3
        rate = min(rate * _OVERSAMPLING * max(sample_size / upper_bound, 1), 1.0)
    if len(drawn) == 0:
        raise MixClustError(NO_ROWS_ON_REREAD)
    hashes = drawn.column(_HASH_COLUMN).to_numpy()
    # Rows that share the last hash are all kept, so row order has no effect.
    lowest = drawn.filter(hashes <= np.sort(hashes)[:sample_size][-1])
    if not (is_complete := len(drawn) <= sample_size):
        rate = (int(np.sort(hashes)[sample_size - 1]) + 2**63 + 1) / 2**64
        total = rows if weighting.total is None else weighting.total / weighting.units.size
        lowest = _add_heavy_rows(table, fields, weighting, lowest, rate, total)
    *values, _, copies, units = (column.combine_chunks() for column in lowest.columns)
    copies, units = (
        _scale_heavy_amounts(column.to_numpy(), 1 if is_complete else rate)
        for column in (copies, units)
    )
    return Sample(
        {field.name: column for field, column in zip(fields, values, strict=True)},
        copies,
        units * weighting.units.size,
        rows,
        is_complete,
        lengths,
    )


class EncodedSample(NamedTuple):
    """The distinct rows of a sample, encoded by a model's plan and ordered by content hash."""

    raw: np.ndarray
    rows: EncodedRows  # weighted to represent the table
    effective_sample_size: float

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        plan: ColumnPlan,
        weights_are_counts: bool,
        raw: np.ndarray | None = None,
    ) -> "EncodedSample":
        """`raw` is `plan.to_raw(sample.values)`, if the caller has it already."""
        raw = plan.to_raw(sample.values) if raw is None else raw
        hashes = hash_rows(raw.view(np.int64).T, len(raw))
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        growth = 1 if sample.is_complete else sample.table_rows / sample.copies.sum()
        rows = plan.encoder.encode_rows(
            raw[first_indices], np.bincount(inverse, sample.weights) * growth
        )
        counts = sample.weights if weights_are_counts else sample.copies
        observations = float(counts.sum())
        if observations > len(first_indices) and not weights_are_counts:
            # As at a fit, equal rows of fine measurements were copied, and count once.
            max_distinct = max(len(np.unique(cells)) for cells in raw[first_indices].T)
            if 2 * max_distinct >= max(len(first_indices), 2 * _MIN_FINE_VALUES):
                observations = len(first_indices)
        return cls(raw[first_indices], rows, observations)


def _add_heavy_rows(
    table: Table,
    fields: Sequence[Field],
    weighting: Weighting,
    drawn: pa.Table,
    rate: float,
    total: float,
) -> pa.Table:
    """Add the most frequent and heaviest rows, if `drawn` does not account for the `total` weight.

    A hash selects all duplicates of a row or none. Finding heavy rows takes a shuffle, so it runs
    only if the sample shows that some exist.
    """
    units = drawn.column(_UNITS_COLUMN).to_numpy().astype(np.float64)
    light = units[units < _HEAVY_SHARE * total * rate]
    shortfall = total - (light.sum() + 4 * np.linalg.norm(light)) / rate
    if shortfall < _MISSED_SHARE * total:
        return drawn
    heavy = table.draw_rows(fields, weighting, 1.0, _HEAVY_SHARE / 10 * float(f"{total:.6g}"))
    missed = heavy.filter(
        ~np.isin(heavy.column(_HASH_COLUMN).to_numpy(), drawn.column(_HASH_COLUMN).to_numpy())
    )
    return pa.concat_tables([drawn, missed], promote_options="permissive") if len(missed) else drawn


def _scale_heavy_amounts(amounts: np.ndarray, rate: float) -> np.ndarray:
    """A heavy row represents only itself, so its amount is scaled by the sampling `rate`."""
    limit = np.quantile(amounts, 1 - _HEAVY_SHARE, method="lower")
    return np.maximum(np.minimum(amounts, limit), np.ceil(amounts * rate)).astype(np.int64)
