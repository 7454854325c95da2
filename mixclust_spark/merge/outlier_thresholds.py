"""Outlier thresholds for each side of each number, and for a row's nearest-summary distance.

The *measures* are, in order: the numbers, the negated numbers, and the distance. Numbers are
measured in their original units, so any arcsinh is inverted.
"""

from typing import Any, NamedTuple

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.scaling import Scale, compute_quantiles
from mixclust_spark.merge.tails import INNER_TAIL, START_TAIL, UpperTail
from mixclust_spark.summarize.summaries import Summaries

_FENCE_WIDTH = 1.5  # half-ranges beyond the start: 4.5 standard deviations if normal
_OUTLIER_SHARE = 0.005  # of the rows, for all numbers together, and for the distance
_MIN_LEVEL_ROWS = 20  # for a level to get a tolerance
_TOLERANCE_TAIL = 0.25  # of a level's excesses
_MIN_CROSS_VALIDATED_ROWS, _MAX_CROSS_VALIDATED_ROWS = 20, 2000
_HEADROOM = 0.7  # spans: the excess that the bulk of held-out rows may reach


class RowExcesses(NamedTuple):
    """In spans, so that above 1 a row is an outlier."""

    extreme: np.ndarray  # the largest excess of a number
    measure_index: np.ndarray  # the measure that gave `extreme`, where that is above 1
    distance: np.ndarray  # from the nearest summary, over all columns


class OutlierThresholds(NamedTuple):
    """A measure is extreme one span beyond its start, plus the largest tolerance of a row's levels.

    For example, a long flight is no outlier if all flights to its destination are long.
    """

    uses_arcsinh: np.ndarray  # (numbers,) true where the arcsinh is inverted
    starts: np.ndarray  # (2 * numbers,)
    spans: np.ndarray  # (2 * numbers,)
    conditional_measures: np.ndarray  # the measures for which some level has a tolerance
    level_tolerances: np.ndarray  # (levels, conditional measures)
    distance_span: float = 1.0  # in units of the scorer's `reference_cost`

    @classmethod
    def fit(
        cls,
        rows: EncodedRows,
        distances: np.ndarray,
        scales: np.ndarray,
        level_count: int,
        copies: np.ndarray,
    ) -> "OutlierThresholds":
        """`scales` are the encoder's, and `copies` the number of table rows behind each row.

        `distances` must be held-out estimates. The numbers are cross-validated here.
        """

        def sort_tail(values: np.ndarray) -> UpperTail:
            order = np.argsort(values)
            return UpperTail(
                values[order], rows.weights[order], copies[order], _get_group_rows(copies)
            )

        fitted = _fit_number_fences(rows, copies, scales)
        inner_distance = compute_quantiles(distances, rows.weights, 1 - INNER_TAIL)
        excesses = fitted.compute_excesses(rows, distances - inner_distance, scales)
        tolerances = _fit_level_tolerances(rows, copies, excesses, level_count)
        measures = np.flatnonzero(tolerances.any(axis=0))
        conditions: dict[str, Any] = {
            "conditional_measures": measures,
            "level_tolerances": tolerances[:, measures],
        }
        fitted = fitted._replace(**conditions)
        extreme, _, distance_excess = fitted.measure_rows(rows, distances, scales)
        if (
            rows.row_count >= _MIN_CROSS_VALIDATED_ROWS
            and copies.sum() <= _MAX_CROSS_VALIDATED_ROWS
        ):
            # Few rows give noisy fences, and among many numbers some are then far too narrow.
            held_out, is_odd = np.zeros(rows.row_count), np.arange(rows.row_count) % 2 == 1
            for fold in (is_odd, ~is_odd):
                trained = _fit_number_fences(rows.take_rows(~fold), copies[~fold], scales)
                held_out[fold] = (
                    trained._replace(**conditions)
                    .measure_rows(rows.take_rows(fold), distances[fold], scales)
                    .extreme
                )
            tolerated = max(sort_tail(extreme).estimate_quantile(START_TAIL), _HEADROOM)
            factor = max(sort_tail(held_out).estimate_quantile(START_TAIL) / tolerated, 1)
            fitted, extreme = fitted._replace(spans=fitted.spans * factor), held_out / factor
        # With many numbers every row is nearly extreme in one, and that adds to its score.
        required_spans = distance_excess / np.sqrt(1 - np.where(extreme < 1, extreme, 0) ** 2)
        span = sort_tail(distance_excess).estimate_quantile(_OUTLIER_SHARE)
        combined_span = sort_tail(required_spans).estimate_quantile(2 * _OUTLIER_SHARE)
        return fitted._replace(distance_span=max(span, combined_span, 1))

    def widen_towards(
        self, previous: "OutlierThresholds", cost_ratio: float, share: float
    ) -> "OutlierThresholds":
        """Move each threshold by `share` of the way to that of `previous`, if that is wider.

        `cost_ratio` converts the distances of `previous` to those of these thresholds.
        """
        with np.errstate(invalid="ignore"):  # a number with no fence starts at infinity
            gaps = previous.starts + previous.spans - self.starts - self.spans
        distance_gap = max(previous.distance_span * cost_ratio - self.distance_span, 0)
        return self._replace(
            spans=self.spans + share * np.where(np.isfinite(gaps), gaps, 0).clip(min=0),
            distance_span=self.distance_span + share * distance_gap,
        )

    @classmethod
    def from_format_1(cls, summaries: Summaries) -> "OutlierThresholds":
        """The thresholds that reproduce the scores of a model of format 1."""
        means, margins = summaries.means, 3 * np.sqrt(summaries.variances)
        lows, highs = (
            np.array([compute_quantiles(values, summaries.weights, share) for values in ends.T])
            for ends, share in ((means - margins, 1 - 0.995), (means + margins, 0.995))
        )
        spans = np.tile(np.where(highs > lows, (highs - lows) / 2, np.inf), 2)
        return cls(np.zeros(len(lows), bool), np.append(highs, -lows), spans, *_NO_TOLERANCES)

    def compute_excesses(
        self, rows: EncodedRows, distances: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        """(measures, rows) the excess over the start and the level tolerance, or 0."""
        excesses = np.empty((len(self.starts) + 1, rows.row_count))
        numbers, negated = np.split(excesses[:-1], 2)
        numbers[:], excesses[-1] = rows.numbers.T, distances
        for index in np.flatnonzero(self.uses_arcsinh):
            numbers[index] = _invert_arcsinh(numbers[index], scales[index])
        np.negative(numbers, out=negated)
        excesses[:-1] -= self.starts[:, None]
        for measure, tolerances in zip(
            self.conditional_measures, self.level_tolerances.T, strict=True
        ):
            exceeding = np.flatnonzero(excesses[measure] > 0)
            excesses[measure, exceeding] -= tolerances[rows.codes[exceeding]].max(axis=1)
        return np.maximum(excesses, 0, out=excesses)

    def measure_rows(
        self, rows: EncodedRows, distances: np.ndarray, scales: np.ndarray
    ) -> RowExcesses:
        excesses = self.compute_excesses(rows, distances, scales)
        distance, excesses[-1] = excesses[-1] / self.distance_span, 0
        excesses[:-1] /= self.spans[:, None]
        extreme, indices = excesses.max(axis=0), np.zeros(rows.row_count, np.int64)
        indices[extreme > 1] = excesses[:, extreme > 1].argmax(axis=0)
        return RowExcesses(extreme.clip(max=1e100), indices, distance)


_NO_TOLERANCES = np.empty(0, np.int64), np.empty((0, 0))


def _fit_number_fences(
    rows: EncodedRows, copies: np.ndarray, scales: np.ndarray
) -> OutlierThresholds:
    named = Scale("", *scales.T)
    number_count, uses_arcsinh = len(scales), np.logical_and(named.uses_arcsinh, named.factor)
    bounds, group_rows = np.full((2, 2, number_count), np.inf), _get_group_rows(copies)
    for index in np.flatnonzero(~rows.missing.all(axis=0)):
        observed = np.flatnonzero(~rows.missing[:, index])
        values = rows.numbers[observed, index].astype(np.float64)
        order = np.argsort(values)
        values, observed = values[order], observed[order]
        weights, counts = rows.weights[observed], copies[observed]
        tails = [
            UpperTail(sign * values[::sign], weights[::sign], counts[::sign], group_rows)
            for sign in (1, -1)
        ]
        scale = scales[index] if uses_arcsinh[index] else None
        bounds[..., index] = _fit_bounds(tails, scale, _OUTLIER_SHARE / number_count)
    starts, spans = bounds.reshape(2, -1)
    return OutlierThresholds(
        uses_arcsinh, starts, np.where(starts < np.inf, spans, 1), *_NO_TOLERANCES
    )


def _invert_arcsinh(values: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
    if scale is None:
        return values
    named = Scale("", *scale)
    return np.sinh(np.clip(values / named.factor + named.shift, -150, 150))


def _get_group_rows(copies: np.ndarray) -> int:
    """The rows that a quantile is averaged over: fewer in a table that is too small to protect."""
    return int(np.clip(MIN_GROUP_ROWS * copies.sum() / MIN_PROTECTED_TABLE_ROWS, 1, MIN_GROUP_ROWS))


def _fit_bounds(tails: list[UpperTail], scale: np.ndarray | None, rare_tail: float) -> np.ndarray:
    """(start and span, high and low side) of one number, from the `tails` of it and its negation.

    The fence of a long tail moves out until `rare_tail` of the rows pass it, but not beyond where
    the arcsinh or an exponential tail puts it, so that many outliers cannot mask each other.
    """
    bounds, half_ranges = np.zeros((2, 2)), np.zeros(2)
    if tails[0].copies.sum() < 2 * tails[0].group_rows:
        return np.full((2, 2), np.inf)
    middle = tails[0].values[tails[0].find_index(0.5)]
    for side, (sign, tail) in enumerate(zip((1, -1), tails, strict=True)):
        median = sign * middle
        half_range_end = median
        if (outer_share := tail.get_share_above(median)) > 0:
            half_range_end = max(tail.estimate_quantile(INNER_TAIL * outer_share), median)
        start = max(tail.estimate_quantile(START_TAIL), half_range_end)
        limit = start + _FENCE_WIDTH * (half_range_end - median)
        if scale is None:
            limit = max(limit, tail.extrapolate_bulk(rare_tail))
        fence = min(limit, tail.estimate_quantile(rare_tail))
        points = np.array([median, half_range_end, start, fence])
        median, half_range_end, start, fence = sign * _invert_arcsinh(sign * points, scale)
        half_ranges[side] = half_range_end - median
        bounds[:, side] = start, max(_FENCE_WIDTH * half_ranges[side], fence - start)
    # The short side of a skewed number is so narrow that a small deviation would be extreme.
    bounds[1] = np.maximum(bounds[1], half_ranges[::-1] / 2)
    return bounds if bounds[1].all() else np.full((2, 2), np.inf)


def _fit_level_tolerances(
    rows: EncodedRows, copies: np.ndarray, excesses: np.ndarray, level_count: int
) -> np.ndarray:
    """(levels, measures) the typical excess of each frequent level whose rows often have one."""

    def sum_by_level(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(codes.ravel(), np.repeat(weights, codes.shape[1]), level_count)

    tolerances, codes = np.zeros((level_count, len(excesses))), rows.codes
    level_weights = sum_by_level(codes, rows.weights)
    is_frequent = level_weights >= _MIN_LEVEL_ROWS * min(np.median(rows.weights), 1)
    for measure, values in enumerate(excesses):
        exceeding = np.flatnonzero(values > 0)
        exceeding_weights = sum_by_level(
            exceeding_codes := codes[exceeding], rows.weights[exceeding]
        )
        for level in np.flatnonzero(
            is_frequent & (exceeding_weights > _TOLERANCE_TAIL * level_weights)
        ):
            category = (exceeding_codes == level).argmax() % codes.shape[1]
            members = np.flatnonzero(codes[:, category] == level)
            if copies[members].sum() >= 2 * MIN_GROUP_ROWS:
                order = members[np.argsort(values[members])]
                tail = UpperTail(values[order], rows.weights[order], copies[order], MIN_GROUP_ROWS)
                tolerances[level, measure] = tail.estimate_quantile(_TOLERANCE_TAIL)
    return tolerances
