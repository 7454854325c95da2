"""Offsets to the clusters' scores that bring their sizes within bounds.

They are the dual variables of the transportation problem, so the rows that change cluster are
those that lose the least score by it.
"""

import numpy as np

_COARSE_ROWS = 4000  # a larger problem starts from the solution for a subset of its rows
_COARSENING = 6
_MAX_CELLS = 3e9  # scores read in one solve
_MAX_UPDATES_PER_CLUSTER = 1000
_RESOLUTION = 2e-7  # relative, of float32 scores: closer margins are a tie


def solve_offsets(
    scores: np.ndarray, weights: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> np.ndarray:
    """(clusters,) offsets to the (clusters, rows) `scores`, by dual coordinate ascent.

    `lows` and `highs` are shares of the weight, and the rows are in random order. If tied or heavy
    rows make the bounds infeasible, the result has the least violation that was reached.
    """
    count, weights = len(scores), weights / weights.sum(dtype=np.float64)
    offsets = np.zeros(count)
    violations = compute_violations(np.bincount(scores.argmax(axis=0), weights, count), lows, highs)
    if not violations.any():
        return offsets
    if len(weights) > _COARSE_ROWS and np.abs(violations).max() > 0.02:
        subset = slice(None, None, _COARSENING)
        slack = 2 * _COARSENING / len(weights)
        offsets = solve_offsets(scores[:, subset], weights[subset], lows - slack, highs + slack)
    shifted = scores + offsets[:, None]
    labels, best_offsets, least_violation = shifted.argmax(axis=0), offsets.copy(), np.inf
    for _ in range(int(min(_MAX_UPDATES_PER_CLUSTER * count, _MAX_CELLS / scores.size + count))):
        violations = compute_violations(np.bincount(labels, weights, count), lows, highs)
        if (total := np.abs(violations).sum()) < least_violation:
            best_offsets, least_violation = offsets.copy(), total
        if total == 0:
            break
        cluster = int(np.abs(violations).argmax())
        cluster_scores, direction = shifted[cluster].copy(), -np.sign(violations[cluster])
        shifted[cluster] = -np.inf
        movable = np.flatnonzero((labels == cluster) == (direction < 0))
        margins = direction * (shifted.max(axis=0) - cluster_scores)[movable]
        resolution = _RESOLUTION * (np.abs(cluster_scores[movable]) + abs(offsets[cluster]) + 1)
        step = _find_step(margins, resolution, weights[movable], abs(violations[cluster]))
        offsets[cluster] += direction * step
        shifted[cluster] = cluster_scores + direction * step
        moved = movable[margins < step]
        labels[moved] = shifted[:, moved].argmax(axis=0)
    return best_offsets


def compute_violations(shares: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Each share's excess over its upper bound, or its negative deficit."""
    violations = shares - shares.clip(lows, highs)
    return np.where(np.abs(violations) > 1e-9, violations, 0)


def _find_step(
    margins: np.ndarray, resolution: np.ndarray, weights: np.ndarray, required_weight: float
) -> float:
    """The midpoint of the first gap between sorted `margins` that has `required_weight` below it.

    No row then lies on the border, where rounding would decide its label.
    """
    count = int(2 * required_weight / weights.mean()) + 64
    while True:
        count = min(count, len(margins))
        nearest = np.argpartition(margins, count - 1)[:count]
        nearest = nearest[np.argsort(margins[nearest], kind="stable")]
        gaps = np.diff(margins[nearest])
        is_enough = weights[nearest[:-1]].cumsum() >= required_weight - 1e-10
        if len(indices := np.flatnonzero(is_enough & (gaps > 4 * resolution[nearest[1:]]))):
            return float(margins[nearest[indices[0]]] + gaps[indices[0]] / 2)
        if count == len(margins):
            return float(margins.max() + 1)
        count *= 8
