"""Clauset-Newman-Moore (CNM): greedily merge the pair with the highest modularity gain."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.jit import kernel
from mixclust_spark.merge.network.graph import CSRGraph, compress_labels


def compute_merge_order(
    graph: CSRGraph, resolution: float, k: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the merges and their gains: all positive ones, or those that leave `k` communities.

    As in scipy's linkage, step s merges the pair `merges[s]` into community node_count + s.
    """
    steps = graph.node_count - (k or 1)
    merges, gains = np.empty((max(steps, 0), 2), np.int64), np.empty(max(steps, 0))
    slots, entries = 2 * graph.node_count, len(graph.weights)
    has_entries = np.diff(graph.offsets) > 0
    first, last = np.full((2, slots), -1)
    first[: graph.node_count][has_entries] = graph.offsets[:-1][has_entries]
    last[: graph.node_count][has_entries] = graph.offsets[1:][has_entries] - 1
    next_entry = np.arange(1, entries + 1)
    next_entry[last[last >= 0]] = -1
    rows = _LinkedRows(
        first=first,
        last=last,
        next_entry=next_entry,
        neighbours=graph.neighbours.astype(np.int64),
        weights=graph.weights.copy(),
        degrees=np.concatenate([graph.degrees, np.zeros(graph.node_count)]),
        parents=np.arange(slots),
        partners=np.full(slots, -1),
        seen=np.full(slots, -1),
    )
    min_gain = 0.0 if k is None else -np.inf
    merge_count = _merge_greedily(
        rows, _create_heap(slots), _create_heap(slots), resolution, min_gain, merges, gains
    )
    return merges[:merge_count], gains[:merge_count]


def apply_merges(merges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the label of each node after `merges`."""
    parents = np.arange(node_count + len(merges))
    parents[merges] = node_count + np.arange(len(merges))[:, None]
    while not np.array_equal(ancestors := parents[parents], parents):
        parents = ancestors
    return compress_labels(parents[:node_count])


class _LinkedRows(NamedTuple):
    """The weights between communities. Each row is a linked list terminated by -1."""

    first: np.ndarray
    last: np.ndarray
    next_entry: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    degrees: np.ndarray
    parents: np.ndarray  # union-find; an unmerged community is a root
    partners: np.ndarray  # the best partner of each row at its last scan
    seen: np.ndarray  # scratch: the entry that holds each neighbour during a scan


class _Heap(NamedTuple):
    """A tournament heap over communities: `winners[1]` has the largest key."""

    keys: np.ndarray
    winners: np.ndarray


def _create_heap(slots: int) -> _Heap:
    # The last slot is never a community, so it is the winner wherever no key is set.
    winners = np.concatenate([np.full(slots, slots - 1), np.arange(slots)])
    return _Heap(np.full(slots, -np.inf), winners)


@kernel
def _set_key(heap: _Heap, community: int, key: float) -> None:
    keys, winners = heap
    keys[community] = key
    index = (len(keys) + community) // 2
    while index:
        left, right = winners[2 * index], winners[2 * index + 1]
        winners[index] = left if keys[left] >= keys[right] else right
        index //= 2


@kernel
def _scan_row(rows: _LinkedRows, community: int, resolution: float) -> float:
    """Sum a row's entries by current community, store its best partner and return the gain.

    A pair belongs to the row of its newer community, so a merge rescans only one row, and a stale
    key is an upper bound.
    """
    first, last, next_entry, neighbours, weights, degrees, parents, partners, seen = rows
    entry, tail = first[community], -1
    first[community] = -1
    while entry >= 0:
        other = neighbours[entry]
        while parents[other] != other:
            parents[other] = parents[parents[other]]
            other = parents[other]
        if seen[other] >= 0:
            weights[seen[other]] += weights[entry]
        elif other != community:
            seen[other], neighbours[entry] = entry, other
            if tail < 0:
                first[community] = entry
            else:
                next_entry[tail] = entry
            tail = entry
        entry = next_entry[entry]
    last[community] = tail
    if tail >= 0:
        next_entry[tail] = -1

    best, entry = -np.inf, first[community]
    while entry >= 0:
        other = neighbours[entry]
        seen[other] = -1
        gain = 2 * (weights[entry] - resolution * degrees[community] * degrees[other])
        if other < community and gain > best:
            best, partners[community] = gain, other
        entry = next_entry[entry]
    return best


@kernel
def _merge_greedily(
    rows: _LinkedRows,
    by_gain: _Heap,
    by_degree: _Heap,
    resolution: float,
    min_gain: float,
    merges: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Fill `merges` and `gains` while the gain exceeds `min_gain`, and return the merge count."""
    first, last, next_entry, _, _, degrees, parents, partners, _ = rows
    node_count = len(degrees) // 2
    for node in range(node_count):
        _set_key(by_gain, node, _scan_row(rows, node, resolution))
        _set_key(by_degree, node, -degrees[node])
    for step in range(len(gains)):
        source = by_gain.winners[1]
        while by_gain.keys[source] > -np.inf and parents[partners[source]] != partners[source]:
            _set_key(by_gain, source, _scan_row(rows, source, resolution))
            source = by_gain.winners[1]
        gain, target = by_gain.keys[source], partners[source]
        if gain <= 0:
            # Among non-adjacent pairs, the two communities of lowest degree have the highest gain.
            lowest = by_degree.winners[1]
            _set_key(by_degree, lowest, -np.inf)
            second = by_degree.winners[1]
            _set_key(by_degree, lowest, -degrees[lowest])
            unlinked_gain = -2 * resolution * degrees[lowest] * degrees[second]
            if unlinked_gain > gain:
                gain, source, target = unlinked_gain, lowest, second
        if gain <= min_gain:
            return step

        union = node_count + step
        merges[step, 0], merges[step, 1], gains[step] = target, source, gain
        for part in (source, target):
            parents[part] = union
            degrees[union] += degrees[part]
            if first[part] >= 0:
                next_entry[last[part]] = first[union]
                first[union] = first[part]
            _set_key(by_gain, part, -np.inf)
            _set_key(by_degree, part, -np.inf)
        _set_key(by_gain, union, _scan_row(rows, union, resolution))
        _set_key(by_degree, union, -degrees[union])
    return len(gains)
