"""Estimating the statistics and fences of dependences, at a fit and at an update."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.jit import kernel, kernel_part
from mixclust_spark.merge.tails import UpperTail
from mixclust_spark.model.dependence_search import (
    build_column_readers,
    build_dependence_scorer,
    find_dependences,
)
from mixclust_spark.model.dependences import (
    MIN_FENCE,
    MIN_ROWS_PER_GROUP,
    ColumnReaders,
    Dependence,
    Moments,
    Observations,
)

_TAIL_SHARE = 0.002  # of the rows pass some fence, if the deviations have exponential tails
_TARGET_OUTLIER_RATE = 0.015  # for all causes together
_MIN_VIOLATION_RATE, _MAX_VIOLATION_RATE = 0.0025, 0.01
# Few rows underestimate a tail, so its fence and its rate get a margin of 1 + this / rows.
_FENCE_MARGIN_ROWS, _RATE_MARGIN_ROWS = 100, 1000
_PRIOR_ROWS = 2000
_TIE_MARGIN = 1.001  # keeps tied rows inside a fence, however they are rounded
_TRIMMING_ITERATIONS = 3
_TRIMMING_WIDTH = 4.5  # mean absolute residuals: 3.6 standard deviations if normal


def fit_dependences(
    plan: ColumnPlan, rows: EncodedRows, counts: np.ndarray, is_outlier: np.ndarray
) -> tuple[tuple[Dependence, ...], np.ndarray]:
    """The dependences of `rows`, and a mask of the rows that break one.

    Each row is `counts` observations. `is_outlier` marks the outliers by other causes.
    """
    is_violation = np.zeros(rows.row_count, bool)
    if counts.sum() < MIN_PROTECTED_TABLE_ROWS:
        return (), is_violation
    readers, dependences, deviations, held_out = build_column_readers(plan), [], [], []
    for candidate in find_dependences(plan, rows, counts):
        observations = candidate.read_observations(readers, rows)
        fitted = replace(
            candidate, statistics=_estimate_statistics(candidate, observations, counts)
        )
        if _can_be_violated(fitted):
            dependences.append(fitted)
            deviations.append(fitted.compute_deviations(observations))
            held_out.append(_estimate_held_out_deviations(fitted, observations, deviations[-1]))
    for index, (high, low) in enumerate(
        _fit_fences(dependences, held_out, counts, is_outlier).tolist()
    ):
        dependences[index] = replace(dependences[index], fences=(high, low))
        is_violation |= (deviations[index] > high) | (deviations[index] < -low)
    return tuple(dependences), is_violation


def update_dependences(
    dependences: Sequence[Dependence],
    plan: ColumnPlan,
    rows: EncodedRows,
    counts: np.ndarray,
    new_share: float,
) -> tuple[Dependence, ...]:
    """Add `rows`, which are `new_share` of all rows, and drop the dependences that they refute."""
    (dependences, readers), updated = build_dependence_scorer(plan, dependences), []
    for dependence in (_add_new_levels(dependence, readers) for dependence in dependences):
        observations = dependence.read_observations(readers, rows)
        old, new = dependence.statistics, _estimate_statistics(dependence, observations, counts)
        is_numeric = dependence.target_keys is None
        pooled = replace(
            dependence, statistics=_pool_moments(old, new) if is_numeric else old + new
        )
        deviations, (high, low) = pooled.compute_deviations(observations), pooled.fences
        violation_rate = np.average((deviations > high) | (deviations < -low), weights=counts)
        if new_share * violation_rate <= 2 * _MAX_VIOLATION_RATE:
            updated.append(pooled)
    return tuple(updated)


def _can_be_violated(dependence: Dependence) -> bool:
    if dependence.target_keys is None:
        return bool(dependence.statistics.any())
    return bool(dependence.level_deviations.max(initial=0) > MIN_FENCE)


def _estimate_held_out_deviations(
    dependence: Dependence, observations: Observations, deviations: np.ndarray
) -> np.ndarray:
    """Externally studentize the rows that their group's moments include.

    Trimmed rows, and the rare levels of a category, are held out already.
    """
    if dependence.target_keys is not None:
        return deviations
    sizes, held_out = np.abs(deviations), deviations.copy()
    included = np.flatnonzero((sizes > 1) & (sizes < MIN_FENCE))
    counts = Moments(*dependence.statistics.T).counts[observations.groups[included]]
    held_out[included] /= np.sqrt(np.maximum(1 - (sizes[included] ** 2 + 2) / counts, 0.25))
    return held_out


def _estimate_statistics(
    dependence: Dependence, observations: Observations, counts: np.ndarray
) -> np.ndarray:
    """`Dependence.statistics`, with one more group than keys, as bin edges need."""
    (groups, x, y), group_count = observations, len(dependence.group_keys) + 1
    if dependence.target_keys is None:
        moments = np.zeros((group_count, len(Moments._fields)))
        limits = np.empty((group_count, 2))
        _estimate_trimmed_moments(groups, x, y, counts, counts.copy(), limits, moments)
        moments[moments[:, 0] < MIN_ROWS_PER_GROUP] = 0
        moments[:, 0] = _round_counts(moments[:, 0])
        return moments
    level_count, is_known = len(dependence.target_keys), groups >= 0
    table = np.bincount(
        (groups * level_count + y)[is_known], counts[is_known], group_count * level_count
    ).reshape(group_count, level_count)
    listed = _round_counts(table)
    return np.column_stack([listed, _round_counts((table * (listed == 0)).sum(axis=1))])


def _round_counts(counts: np.ndarray) -> np.ndarray:
    """Round down, so that no count and no difference from a total is that of a few rows."""
    return (counts + 1e-6) // MIN_GROUP_ROWS * MIN_GROUP_ROWS


@kernel
def _estimate_trimmed_moments(
    groups: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    limits: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Fill the (groups, 6) `Moments`, without the rows that are far from their group's line.

    `weights` starts as a copy of `counts`, and `limits` is (groups, 2) scratch.
    """
    for iteration in range(_TRIMMING_ITERATIONS + 1):
        moments[:] = 0
        for i, g in enumerate(groups):
            if g >= 0 and weights[i] > 0:  # West's weighted running moments
                moments[g, 0] += weights[i]
                step, dx, dy = (
                    weights[i] / moments[g, 0],
                    x[i] - moments[g, 1],
                    y[i] - moments[g, 2],
                )
                moments[g, 1] += step * dx
                moments[g, 2] += step * dy
                moments[g, 3] = (1 - step) * (moments[g, 3] + step * dx * dx)
                moments[g, 4] = (1 - step) * (moments[g, 4] + step * dx * dy)
                moments[g, 5] = (1 - step) * (moments[g, 5] + step * dy * dy)
        if iteration == _TRIMMING_ITERATIONS:
            return
        limits[:] = 1e-12
        for i, g in enumerate(groups):
            if g >= 0 and weights[i] > 0:
                x_error, y_error = _compute_errors(moments, g, x[i], y[i])
                limits[g, 0] += _TRIMMING_WIDTH * x_error * weights[i] / moments[g, 0]
                limits[g, 1] += _TRIMMING_WIDTH * y_error * weights[i] / moments[g, 0]
        for i, g in enumerate(groups):
            x_error, y_error = _compute_errors(moments, g, x[i], y[i])
            weights[i] = counts[i] * ((x_error <= limits[g, 0]) & (y_error <= limits[g, 1]))


@kernel_part
def _compute_errors(moments: np.ndarray, group: int, x: float, y: float) -> tuple[float, float]:
    """The distances of `x` from the group's mean, and of `y` from its regression line."""
    offset, slope = x - moments[group, 1], moments[group, 4] / (moments[group, 3] + 1e-12)
    return abs(offset), abs(y - moments[group, 2] - slope * offset)


def _pool_moments(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    old, new = Moments(*first.T), Moments(*second.T)
    share = new.counts / np.maximum(old.counts + new.counts, 1)
    pooled = Moments(*(first + share[:, None] * (second - first)).T)
    dx, dy, between = new.x_means - old.x_means, new.y_means - old.y_means, share * (1 - share)
    return np.column_stack(
        pooled._replace(
            counts=old.counts + new.counts,
            x_variances=pooled.x_variances + between * dx * dx,
            covariances=pooled.covariances + between * dx * dy,
            y_variances=pooled.y_variances + between * dy * dy,
        )
    )


def _add_new_levels(dependence: Dependence, readers: ColumnReaders) -> Dependence:
    """`dependence` with empty statistics for the levels that the plan has gained."""
    statistics, all_keys = dependence.statistics, [dependence.group_keys, dependence.target_keys]
    for axis, name in enumerate([dependence.predictors[0], dependence.target]):
        if (planned := readers[name].keys) is not None and (known := all_keys[axis]) is not None:
            indices = np.searchsorted(known, added := np.setdiff1d(planned, known))
            all_keys[axis] = np.insert(known, indices, added)
            statistics = np.insert(statistics, indices, 0, axis)
    group_keys, target_keys = all_keys
    assert group_keys is not None
    return replace(
        dependence, statistics=statistics, group_keys=group_keys, target_keys=target_keys
    )


def _fit_fences(
    dependences: list[Dependence],
    deviations: list[np.ndarray],
    counts: np.ndarray,
    is_outlier: np.ndarray,
) -> np.ndarray:
    """(dependences, 2) the high and low fences for held-out `deviations`.

    If too many rows pass them, the fences that are passed most often move out first. Where no
    single fence has enough rows beyond it to tell, all move by one factor.
    """
    total, sides = counts.sum(), [(d, sign) for d in range(len(dependences)) for sign in (1, -1)]
    tails = [_build_tail(sign * deviations[index], counts, 1) for index, sign in sides]
    fences = np.full(len(sides), MIN_FENCE)
    if numeric := [
        i for i, (index, _) in enumerate(sides) if dependences[index].target_keys is None
    ]:
        fences[numeric] = _estimate_tail_fences([tails[i] for i in numeric], total)
    ranks = np.full(len(counts), np.inf)  # the least share of rows beyond a row, at any fence
    for (index, sign), fence in zip(sides, fences, strict=True):
        values = sign * deviations[index]
        passing = (passing := np.flatnonzero(values > fence))[np.argsort(-values[passing])]
        ranks[passing] = np.minimum(ranks[passing], np.cumsum(counts[passing]) / total)

    free_rate = _TARGET_OUTLIER_RATE - counts[is_outlier].sum() / total
    max_rate = float(np.clip(free_rate, _MIN_VIOLATION_RATE, _MAX_VIOLATION_RATE))
    max_rate /= 1 + _RATE_MARGIN_ROWS / total
    ranks[is_outlier] = np.inf
    max_share = max(float(compute_quantiles(ranks, counts, max_rate)), 2 * MIN_GROUP_ROWS / total)
    ratios = np.zeros(len(counts))
    for side, ((index, sign), tail) in enumerate(zip(sides, tails, strict=True)):
        if tail.get_share_above(fences[side]) >= max_share:
            fences[side] = max(
                fences[side], _TIE_MARGIN * tail.estimate_quantile(0.999 * max_share)
            )
        np.maximum(ratios, deviations[index] * (sign / fences[side]), out=ratios)
    factor = _build_tail(ratios * ~is_outlier, counts, 0.25).estimate_quantile(max_rate)
    return fences.reshape(-1, 2) * max(_TIE_MARGIN * factor, 1)


def _estimate_tail_fences(tails: list[UpperTail], row_count: float) -> np.ndarray:
    """The fence that each tail's own shape gives, which many outliers cannot move out."""
    share = _TAIL_SHARE / len(tails)
    fences = np.array([min(t.extrapolate_bulk(share), t.estimate_quantile(share)) for t in tails])
    # Of many noisy fences some are too narrow, so those are shrunk towards the median.
    fences += np.maximum(np.median(fences) - fences, 0) * _PRIOR_ROWS / (_PRIOR_ROWS + row_count)
    return np.maximum(fences, MIN_FENCE * (1 + _FENCE_MARGIN_ROWS / row_count))


def _build_tail(values: np.ndarray, counts: np.ndarray, minimum: float) -> UpperTail:
    """The tail of `values` raised to `minimum`, which saves sorting most of them."""
    order = (outer := np.flatnonzero(values > minimum))[np.argsort(values[outer])]
    counts = np.append(counts.sum() - counts[order].sum(), counts[order])
    return UpperTail(np.append(minimum, values[order]), counts, counts, MIN_GROUP_ROWS)
