"""Fitting the scale of a numeric column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS

# A value this many ranges outside the bulk of its column is an error or a sentinel.
_CLIP_RANGES = 1000.0
_LARGEST = 1e150  # beyond this, squares overflow a float64
_LARGEST_UNSCALED = 1e15  # and beyond this, sums of squares overflow a float32
_MAX_SCALED = 1e9  # of a scaled value
_FENCE = 1.5  # times the range of the bulk, on each side of it
_TRANSFORM_POINTS = 400
_MIN_TRANSFORM_GAIN = 0.1  # nats a row
_MAX_GROUPS = 8
_RANGE_TRIM = 0.002
_BULK_TRIM = 0.02
_STRETCH = 2.0
_FEW_VALUES = 10
_RANGE_UNITS = 3.0  # a third of the range then counts as much as a change of category


class Scale(NamedTuple):
    """u = (clip(x, low, high) - center) / spread; optionally asinh(u); (u - shift) * factor."""

    name: str
    low: float
    high: float
    center: float
    spread: float
    uses_arcsinh: bool = False
    shift: float = 0.0
    factor: float = 1.0

    def to_weighted_parameters(self, weight: float) -> tuple[float, ...]:
        """Return the encoder's parameters, with the column's `weight` included in the factor."""
        affine = self.center, self.spread, self.uses_arcsinh, self.shift, self.factor * weight
        return self.low, self.high, *affine

    def restore_mean(self, mean: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
        """The mean in original units of values with this scaled mean and variance."""
        unit = np.asarray(mean, np.float64) / self.factor + self.shift
        if self.uses_arcsinh:  # exact if the scaled values are normal
            unit = np.sinh(unit) * np.exp(np.minimum(variance / self.factor**2 / 2, 5.0))
        return np.clip(unit * self.spread + self.center, self.low, self.high)


class _Pooler:
    """Replaces an order statistic by a value that stands for `MIN_GROUP_ROWS` rows or more."""

    def __init__(self, values: np.ndarray, support: np.ndarray) -> None:
        self.values, self.support = values, support
        self.median = values[np.searchsorted(np.cumsum(support), support.sum() / 2)]

    def __call__(self, value: float) -> float:
        """The mean of the rows from `value` towards the median, or a frequent value among them."""
        index, step = np.searchsorted(self.values, value), 1 if value <= self.median else -1
        if self.support[index] >= MIN_GROUP_ROWS:
            return float(value)
        steps = np.arange(MIN_GROUP_ROWS)
        indices = index + step * np.append(steps, -1 - steps)  # outwards, if inwards runs out
        indices = indices[(indices >= 0) & (indices < len(self.values))]
        indices = indices[: np.searchsorted(np.cumsum(self.support[indices]), MIN_GROUP_ROWS) + 1]
        if self.support[indices[-1]] >= MIN_GROUP_ROWS:
            return float(self.values[indices[-1]])
        return float(self.values[indices] @ self.support[indices] / self.support[indices].sum())

    def measure_span(self) -> float:
        """From the lowest to the highest value. If only rare values differ, just its magnitude."""
        low, high = self.values[0], self.values[-1]
        return abs(self(high) - self(low)) or _round_to_power_of_two(high - low)


def fit_scale(
    values: np.ndarray, weights: np.ndarray, scaling: str, support: np.ndarray | None = None
) -> Scale:
    """`values` are a column's distinct finite values, ascending, and `weights` their rows.

    Given each value's `support`, no parameter is the value of fewer than `MIN_GROUP_ROWS` rows.
    """
    values = np.clip(values, -_LARGEST, _LARGEST)
    support = np.full(len(values), MIN_GROUP_ROWS) if support is None else support
    low, high = _compute_clip_limits(values, float)
    inliers = (values >= low) & (values <= high)
    pool = _Pooler(values[inliers], support[inliers])
    low, high = _compute_clip_limits(values, pool)
    values, weights = values[inliers], weights[inliers] / weights[inliers].sum()
    median = pool(float(compute_quantiles(values, weights, 0.5)))
    offset, deviation = _compute_moments(values - median, weights)
    if scaling == "none":
        low, high = max(low, median - _LARGEST_UNSCALED), min(high, median + _LARGEST_UNSCALED)
        return Scale("none", low, high, median, 1.0)
    if scaling == "minmax":
        return _limit_scale(Scale("minmax", low, high, pool(values[0]), pool.measure_span()))
    standard = Scale("standard", low, high, median + offset, deviation)
    if scaling == "standard" or len(values) == 1:
        return _limit_scale(standard)
    return _limit_scale(_fit_auto_scale(values, weights, standard._replace(center=median), pool))


def _limit_scale(scale: Scale) -> Scale:
    """Narrow the clip limits where a tiny spread would overflow the scaled values."""
    units = scale.shift + np.array([-_MAX_SCALED, _MAX_SCALED]) / scale.factor
    units = np.sinh(units.clip(-300, 300)) if scale.uses_arcsinh else units
    low, high = (scale.center + scale.spread * units).tolist()
    return scale._replace(low=max(scale.low, low), high=min(scale.high, high))


def fit_shared_scales(
    values: np.ndarray, weights: np.ndarray, support: np.ndarray, name: str
) -> list[Scale]:
    """Scale (rows, columns) `values` that share a unit by the largest column range."""
    known = ~np.isnan(values).any(axis=1)
    if support[known].sum() < MIN_GROUP_ROWS:
        return [Scale(name, -_LARGEST_UNSCALED, _LARGEST_UNSCALED, 0.0, 1.0)] * values.shape[1]
    scales, widest = [], 0.0
    for column in values[known].T:
        distinct, ranks = np.unique(column, return_inverse=True)
        shares, totals = np.bincount(ranks, weights[known]), np.bincount(ranks, support[known])
        scales.append(fit_scale(distinct, shares, "none", totals))
        if len(distinct) > 1:
            widest = max(widest, _measure_range(distinct, shares, _Pooler(distinct, totals)))
    return [scale._replace(name=name, spread=widest / _RANGE_UNITS or 1.0) for scale in scales]


def _fit_auto_scale(
    values: np.ndarray, weights: np.ndarray, centred: Scale, pool: _Pooler
) -> Scale:
    """Scaled by the range, after an arcsinh if that makes the values more nearly normal.

    Standard scores would shrink a column for having distant groups, and inflate one for being
    almost constant.
    """
    # Cap the weight of a majority value, so that it does not determine the range.
    capped = np.minimum(weights, weights.sum() - weights.max())
    if len(values) == 2:  # a flag, whose two values are as far apart as two categories
        return centred._replace(name="range", center=pool(values[0]), spread=pool.measure_span())
    if (transform := _fit_arcsinh(values, weights, pool)) is None:
        return centred._replace(
            name="range", spread=_measure_range(values, capped, pool) / _RANGE_UNITS
        )
    center, spread = transform
    transformed = np.arcsinh((values - center) / spread)
    shift = float(weights @ transformed)
    factor = _RANGE_UNITS / _measure_range(transformed, capped, _Pooler(transformed, pool.support))
    return Scale("arcsinh", centred.low, centred.high, *transform, True, shift, factor)


def _fit_arcsinh(
    values: np.ndarray, weights: np.ndarray, pool: _Pooler
) -> tuple[float, float] | None:
    """Return the arcsinh centre and spread of maximum normal likelihood, as in Box-Cox.

    An arcsinh centred at one end goes from linear to logarithmic as its spread shrinks, in any
    unit. The values may form several groups. The result is None if no transform beats the identity.
    """
    points = compute_quantiles(
        values, weights, (np.arange(_TRANSFORM_POINTS) + 0.5) / _TRANSFORM_POINTS
    )
    points = points[~find_far_outliers(points, np.ones(len(points)), 3 * _FENCE)]
    distinct = np.unique(points)
    first, last = pool(distinct[0]), pool(distinct[-1])
    if len(distinct) <= 3 or (span := last - first) <= 0:
        return None
    points, step = (points - first) / span, np.diff(values).min() / span
    # A spread below the gap at that end would only separate the extreme value from the rest.
    end_gaps = np.abs([[pool(distinct[1]) - first], [last - pool(distinct[-2])]]) / span
    spreads = np.maximum(0.5 ** np.arange(1, 14), end_gaps).reshape(-1, 1)
    centres = np.repeat([0, 1], len(spreads) // 2)[:, None]
    slopes = np.vstack([1 / np.hypot(spreads, points - centres), np.ones(len(points))])
    curves = np.vstack([np.arcsinh((points - centres) / spreads), points])  # the last is a line
    rounding = np.mean((slopes * step) ** 2, axis=1) / 12
    likelihoods, widest = [], np.argsort(-np.diff(points), kind="stable")
    for gaps in range(_MAX_GROUPS):  # a distant group must not count as a heavy tail
        starts = np.append(0, np.sort(widest[:gaps]) + 1)
        sizes = np.diff(starts, append=len(points))
        means = np.repeat(np.add.reduceat(curves, starts, axis=1) / sizes, sizes, axis=1)
        spread = np.log((curves - means).var(axis=1) + rounding + 1e-30) / 2
        likelihoods.append(np.average(np.log(sizes / len(points)), weights=sizes) - spread)
    *nonlinear, linear = np.max(likelihoods, axis=0) + np.log(slopes).mean(axis=1)
    penalty = _MAX_GROUPS * weights.min()  # the likelihood gain per row from overfitting the groups
    if nonlinear[best := int(np.argmax(nonlinear))] < linear + _MIN_TRANSFORM_GAIN + penalty:
        return None
    return float(first + centres[best, 0] * span), float(spreads[best, 0] * span)


def compute_fences(
    values: np.ndarray, weights: np.ndarray, width: float = _FENCE
) -> tuple[float, float]:
    """Return the outlier fences: `width` trimmed ranges beyond the trimmed extremes."""
    low, high = compute_quantiles(values, weights, np.array([_BULK_TRIM, 1 - _BULK_TRIM]))
    margin = width * (float(high) - float(low)) or np.inf
    return low - margin, high + margin


def find_far_outliers(values: np.ndarray, weights: np.ndarray, width: float = _FENCE) -> np.ndarray:
    low, high = compute_fences(values, weights, width)
    return (values < low) | (values > high)


def _measure_range(values: np.ndarray, weights: np.ndarray, pool: _Pooler) -> float:
    """Return the trimmed range, capped at `_STRETCH` times the range of the bulk."""
    marks = np.array([_RANGE_TRIM, _BULK_TRIM, 1 - _BULK_TRIM, 1 - _RANGE_TRIM])
    low, first, last, high = compute_quantiles(values, weights, marks)
    if len(values) >= _FEW_VALUES:
        first, last = max(first, values[1]), min(last, values[-2])
    widest = _STRETCH * abs(pool(last) - pool(first)) or np.inf
    return min(abs(pool(high) - pool(low)), widest) or pool.measure_span()


def compute_quantiles(
    values: np.ndarray, weights: np.ndarray, shares: np.ndarray | float
) -> np.ndarray:
    """Always one of the values, so a weight of 3 equals three rows. NaN counts as highest."""
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return values[order[np.searchsorted(running, np.multiply(shares, running[-1] * (1 - 1e-12)))]]


def _compute_clip_limits(values: np.ndarray, pool: Callable[[float], float]) -> tuple[float, float]:
    """Return clipping limits far outside the bulk of the distinct values."""
    trim = max(len(values) // 50, 1) if len(values) >= 3 else 0
    first, last = sorted([pool(values[trim]), pool(values[-1 - trim])])
    if len(values) == 3:  # too few to trim, so use the smaller gap as the range
        gap = np.diff(values).min()
        return _extend_range(first, last, _round_to_power_of_two(gap) * _CLIP_RANGES)
    span = last - first or _round_to_power_of_two(np.ptp(values[trim : len(values) - trim]))
    return _extend_range(first, last, span)


def _round_to_power_of_two(span: float) -> float:
    return float(2 ** np.round(np.log2(span or 1)))


def _extend_range(first: float, last: float, span: float) -> tuple[float, float]:
    return first - _CLIP_RANGES * span, last + _CLIP_RANGES * span


def _compute_moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation; 1 in place of a deviation of 0."""
    size = float(np.abs(values).max()) or 1.0  # tiny values would vanish when squared
    mean = float(weights @ values)
    return mean, size * float(np.sqrt(weights @ ((values - mean) / size) ** 2)) or 1.0
