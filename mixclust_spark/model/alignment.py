"""Matching the clusters of a model with those of its predecessor."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

_MIN_OVERLAP = 0.2  # of a cluster, to inherit its id or to count in its split or merge
_MAJORITY = 0.5


@dataclass(frozen=True)
class Alignment:
    """How a model's clusters relate to those of the model before it.

    Attributes
    ----------
    moved_share : float
        The share of rows to which the two models give different ids.
    kept, new, retired : tuple of int
        The ids that both models have, only this one has, and only the earlier one had.
    splits, merges : dict of int to tuple of int
        From an earlier id to the ids that now share its rows, and the reverse.
    """

    moved_share: float
    kept: tuple[int, ...]
    new: tuple[int, ...]
    retired: tuple[int, ...]
    splits: dict[int, tuple[int, ...]]
    merges: dict[int, tuple[int, ...]]

    @classmethod
    def from_ids(
        cls,
        moved_share: float,
        ids: np.ndarray,
        old_ids: np.ndarray,
        splits: dict[int, tuple[int, ...]],
        merges: dict[int, tuple[int, ...]],
    ) -> "Alignment":
        new_set, old_set = set(ids.tolist()), set(old_ids.tolist())
        groups = new_set & old_set, new_set - old_set, old_set - new_set
        kept, new, retired = (tuple(sorted(group)) for group in groups)
        return cls(moved_share, kept, new, retired, splits, merges)

    def __str__(self) -> str:
        parts = [f"{self.moved_share:.1%} of rows moved", f"{len(self.kept)} ids kept"]
        parts += [f"new: {_format_ids(self.new)}"] if self.new else []
        parts += [f"retired: {_format_ids(self.retired)}"] if self.retired else []
        parts += [f"{old} split into {_format_ids(ids)}" for old, ids in self.splits.items()]
        parts += [f"{_format_ids(olds)} merged into {id_}" for id_, olds in self.merges.items()]
        return "; ".join(parts)


class Contingency(NamedTuple):
    """The weights of one model's rows, by (its clusters, the other model's clusters)."""

    rows: np.ndarray
    in_distribution: np.ndarray  # only the rows that are in the other model's distribution

    @property
    def table_shares(self) -> np.ndarray:
        return self.in_distribution / self.rows.sum()

    @property
    def cluster_shares(self) -> np.ndarray:
        sizes = self.rows.sum(axis=1, keepdims=True)
        return self.in_distribution / np.where(sizes > 0, sizes, 1)

    def compute_moved_share(self, cluster_ids: np.ndarray, other_ids: np.ndarray) -> float:
        return float(self.rows[cluster_ids[:, None] != other_ids].sum() / self.rows.sum())


def inherit_ids(
    current: Contingency, previous: Contingency, old_ids: np.ndarray, next_id: int
) -> np.ndarray:
    """An id for each current cluster, maximizing the rows that keep their id.

    Every model labels every row, so a group that appears is nearest to some old cluster, perhaps
    to one that has just vanished. So only in-distribution rows count, in both directions.
    """
    related = np.maximum(current.cluster_shares, previous.cluster_shares.T) >= _MIN_OVERLAP
    shared = np.minimum(current.table_shares, previous.table_shares.T) + 1e-6 * (
        current.table_shares + previous.table_shares.T
    )
    new_indices, old_indices = linear_sum_assignment(shared * related, maximize=True)
    matched = related[new_indices, old_indices]
    ids = np.full(len(related), -1, np.int32)
    ids[new_indices[matched]] = old_ids[old_indices[matched]]
    unmatched = np.flatnonzero(ids < 0)
    largest_first = np.argsort(-current.rows.sum(axis=1)[unmatched], kind="stable")
    ids[unmatched[largest_first]] = next_id + np.arange(len(unmatched))
    return ids


def describe_change(
    current: Contingency,
    previous: Contingency,
    ids: np.ndarray,
    old_ids: np.ndarray,
    moved_share: float,
) -> Alignment:
    origin_shares, destination_shares = current.cluster_shares, previous.cluster_shares
    same_id = ids[:, None] == old_ids
    return Alignment.from_ids(
        moved_share,
        ids,
        old_ids,
        splits=_find_multiple_links(
            same_id.T | (destination_shares >= _MIN_OVERLAP) | (origin_shares.T >= _MAJORITY),
            old_ids,
            ids,
        ),
        merges=_find_multiple_links(
            same_id | (origin_shares >= _MIN_OVERLAP) | (destination_shares.T >= _MAJORITY),
            ids,
            old_ids,
        ),
    )


def _find_multiple_links(
    is_linked: np.ndarray, ids: np.ndarray, other_ids: np.ndarray
) -> dict[int, tuple[int, ...]]:
    """The ids that are linked to several of the others."""
    indices = (index for index in np.argsort(ids) if is_linked[index].sum() > 1)
    return {
        int(ids[index]): tuple(sorted(other_ids[is_linked[index]].tolist())) for index in indices
    }


def _format_ids(ids: tuple[int, ...]) -> str:
    return ", ".join(map(str, ids))
