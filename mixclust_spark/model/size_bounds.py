"""`minClusterSize` and `maxClusterSize`, which are met by moving the borders between clusters.

A border moves by an offset to a cluster's scores, so labelling, saving and SQL need nothing more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.limits import MAX_K
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.assigners import GaussianMixture, LatentClassAssigner, NestedAssigner
from mixclust_spark.model.assigners.base import AssignedRows, Assigner, reduce_by_cluster
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.score_offsets import compute_violations, solve_offsets
from mixclust_spark.model.settings import SCORING_METHODS, Settings

# Takes k, or None to choose it, and the size below which a cluster is dissolved.
type ClusterFinder = Callable[[int | None, float], Clustering]

_ESTIMATE_TOLERANCE = 0.005  # of the rows, where sizes are estimated from a sample
_ROUNDING_RETRIES = 3
_CHUNK_CELLS = 2_000_000


@dataclass(frozen=True)
class SizeBounds:
    """`low` and `high` are shares of `total_weight`."""

    settings: Settings
    total_weight: float
    low: float
    high: float
    is_exact: bool  # every row is available, so that sizes are counted

    @classmethod
    def from_settings(cls, settings: Settings, total_weight: float, is_exact: bool = False) -> Self:
        low = settings.get_min_cluster_share(total_weight)
        high = settings.get_max_cluster_share(total_weight)
        if is_exact and settings.weightCol is None:  # sizes are integers
            low = math.ceil(low * total_weight - 1e-6) / total_weight
            high = math.floor(high * total_weight + 1e-6) / total_weight
        return cls(settings, total_weight, low, high, is_exact)

    @property
    def min_count(self) -> int:
        return math.ceil(1 / max(self.high, 1e-12) - 1e-9)

    @property
    def max_count(self) -> int:
        return min(math.floor(1 / max(self.low, 1e-12) + 1e-9), MAX_K)

    def check_feasible(self) -> None:
        """Raise an error if no allowed number of clusters can meet the bounds."""
        settings, k = self.settings, self.settings.k
        if not (settings.minClusterSize or settings.maxClusterSize):
            return
        max_k = min(settings.maxK or MAX_K, settings.maxSummaries)
        # With k chosen, a minimum alone is always met, if need be by one cluster.
        max_count = self.max_count if k or self.high < 1 else MAX_K
        if max(k or settings.minK, self.min_count) <= min(k or max_k, max_count):
            return
        if k:
            subject = f"k={k} clusters"
            remedy = f"Their mean size is {self.total_weight / k:,.1f}. Change k or the bound."
        else:
            subject = f"{settings.minK} to {max_k} clusters"
            remedy = "Widen the bounds, or change minK or maxK."
        raise MixClustError(
            f"{self.total_weight:,.0f} rows cannot form {subject} with {self}. {remedy}"
        )

    def are_met(self, clustering: Clustering, problem: ClusteringInput) -> bool:
        shares = problem.summaries.weights @ clustering.membership / self.total_weight
        tolerance = 1e-7 if self.is_exact else _ESTIMATE_TOLERANCE
        return bool(self.low - tolerance <= shares.min() and shares.max() <= self.high + tolerance)

    def __str__(self) -> str:
        sizes = {
            name: getattr(self.settings, name) for name in ("minClusterSize", "maxClusterSize")
        }
        return " and ".join(f"{name}={size:,}" for name, size in sizes.items() if size)


def find_bounded_clusters(
    find: ClusterFinder, problem: ClusteringInput, settings: Settings, is_exact: bool
) -> Clustering:
    """The clusters of `find` within the size bounds, numbered from 0 by descending size."""
    bounds = SizeBounds.from_settings(settings, problem.summaries.weights.sum(), is_exact)
    k, min_size = settings.k, problem.min_cluster_share * bounds.total_weight
    bounds.check_feasible()
    if not has_movable_borders(settings):
        return find(k, min_size)
    if k is None:
        clustering = find(None, min_size)
        sizes = problem.summaries.weights @ clustering.membership
        part_counts = np.ceil(sizes / bounds.total_weight / bounds.high - 1e-9)
        if part_counts.max() == 1:
            return clustering
        k = min(int(part_counts.sum()), bounds.max_count, settings.maxK or settings.maxSummaries)
        reason = f"The rows were divided into {k} clusters, so that each meets {bounds}."
    else:
        reason = ""
    # A cluster far below the minimum is a few outliers. Another split is more useful.
    clustering = find(k, min_size / 2)
    if len(clustering.ids) < k and min_size:
        clustering = find(k, 0)
    bounded = _move_borders(clustering, problem, bounds)
    if len(bounded.ids) == len(clustering.ids) and bounds.are_met(bounded, problem):
        bounded = replace(bounded, selection_reason=reason or bounded.selection_reason)
        return bounded.sort_by_size(problem)
    if bounds.high == 1:  # fewer clusters can still meet the minimum
        return find(k, min_size)
    raise _make_tie_error(bounds)


def restore_size_bounds(
    clustering: Clustering, problem: ClusteringInput, settings: Settings, is_exact: bool
) -> Clustering:
    """`clustering`, with its ids, within the bounds for the rows of a refit or an update."""
    if not has_movable_borders(settings):
        return clustering
    bounds = SizeBounds.from_settings(settings, problem.summaries.weights.sum(), is_exact)
    if bounds.are_met(clustering, problem):
        return clustering
    count = len(clustering.ids)
    if count < bounds.min_count:
        raise MixClustError(
            f"The model's {count} clusters cannot hold {bounds.total_weight:,.0f} rows with "
            f"{bounds}. Split a cluster, or fit a new model with a higher k, or with "
            "maxClusterSize as a share."
        )
    bounded = _move_borders(clustering, problem, bounds)
    if len(bounded.ids) == count and bounds.are_met(bounded, problem):
        return bounded
    if bounds.high == 1:
        return clustering
    raise _make_tie_error(bounds)


def has_movable_borders(settings: Settings) -> bool:
    """Whether borders move to meet a bound. Otherwise a small cluster joins its neighbours."""
    has_bound = settings.maxClusterSize or (settings.k and settings.minClusterSize)
    return bool(has_bound) and settings.method in SCORING_METHODS


def _make_tie_error(bounds: SizeBounds) -> MixClustError:
    return MixClustError(
        f"No borders give clusters with {bounds}: too many rows are equal in the columns that "
        "separate the clusters, or one row has too much weight. Widen the bounds, or add columns."
    )


def _move_borders(
    clustering: Clustering, problem: ClusteringInput, bounds: SizeBounds
) -> Clustering:
    count, members = len(clustering.ids), AssignedRows.from_input(problem)
    if count == 1 or not bounds.min_count <= count <= bounds.max_count:
        return clustering
    low, high = bounds.low, bounds.high
    if not bounds.is_exact:  # a margin of three standard errors, where the bounds leave room
        errors = [3 * math.sqrt(s * (1 - s) / members.rows.row_count) for s in (low, high)]
        low = min(low + errors[0], (low + 1 / count) / 2, 1 / count - _ESTIMATE_TOLERANCE / 20)
        high = max(high - errors[1], (high + 1 / count) / 2, 1 / count + _ESTIMATE_TOLERANCE / 20)
    ids, assigner = np.sort(clustering.ids), clustering.assigner
    for _ in range(_ROUNDING_RETRIES):  # float32 parameters round the offsets
        labels = np.searchsorted(ids, assigner.label_members(members.rows, members.summary_ids))
        shares = np.bincount(labels, members.rows.weights, count)
        lows, highs = np.full(count, low), np.full(count, high)
        if not compute_violations(shares / shares.sum(), lows, highs).any():
            break
        assigner = _offset_scores(assigner, members, lows, highs)
    if assigner is clustering.assigner:
        return clustering
    moved = clustering.replace_assigner(assigner.set_reference_statistics(members), problem)
    # A border that was moved into a cluster no longer lies in a gap.
    return replace(moved, verdict="overlapping" if moved.verdict == "separate" else moved.verdict)


def _offset_scores(
    assigner: Assigner, members: AssignedRows, lows: np.ndarray, highs: np.ndarray
) -> Assigner:
    """`lows` and `highs` are shares of `members`, for the clusters in ascending order of id."""
    if isinstance(assigner, NestedAssigner):
        return _offset_nested_scores(assigner, members, lows, highs)
    if not isinstance(assigner, LatentClassAssigner | GaussianMixture) or len(lows) == 1:
        return assigner
    rows, step = members.rows, max(_CHUNK_CELLS // len(assigner.clusters), 1)
    chunks = (rows.take_rows(slice(i, i + step)) for i in range(0, rows.row_count, step))
    scores = np.hstack(
        [
            reduce_by_cluster(assigner.clusters, assigner.compute_scores(c), np.maximum)
            for c in chunks
        ]
    )
    offsets = solve_offsets(scores, rows.weights, lows, highs)
    offsets = offsets[np.unique(assigner.clusters, return_inverse=True)[1]].astype(np.float32)
    if isinstance(assigner, GaussianMixture):
        return replace(assigner, bias=assigner.bias + offsets)
    return replace(assigner, log_mixing_weights=assigner.log_mixing_weights + offsets)


def _offset_nested_scores(
    assigner: NestedAssigner, members: AssignedRows, lows: np.ndarray, highs: np.ndarray
) -> NestedAssigner:
    """The outer assigner delegates as many rows as the inner one's clusters can hold together."""
    rows, summary_ids = members.rows, members.summary_ids
    indices = np.unique(assigner.clusters, return_inverse=True)[1]
    by_label = assigner.with_clusters(np.arange(len(indices), dtype=np.int32))
    sizes = (
        np.bincount(by_label.label_members(rows, summary_ids), rows.weights, len(indices)) + 1e-12
    )
    # The labels that were merged into one cluster share its bounds in proportion to their sizes.
    bounds = np.array([lows, highs])[:, indices] * sizes / np.bincount(indices, sizes)[indices]
    inner_bounds, outer_bounds = np.hsplit(bounds, [len(assigner.inner_ids)])
    outer_bounds = np.column_stack([inner_bounds.sum(axis=1), outer_bounds])
    outer = _offset_scores(assigner.outer, members, *outer_bounds)
    delegated = members.take_rows(outer.label_members(rows, summary_ids) == 0)
    if delegated.rows.row_count == 0:
        return assigner
    inner_bounds = inner_bounds * rows.weights.sum() / delegated.rows.weights.sum()
    return replace(
        assigner, outer=outer, inner=_offset_scores(assigner.inner, delegated, *inner_bounds)
    )
