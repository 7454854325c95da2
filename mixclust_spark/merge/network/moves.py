"""Local moving: each node moves to the community with the highest modularity gain."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from mixclust_spark.jit import kernel
from mixclust_spark.merge.network.graph import CSRGraph, compress_labels

# The minimum gain of a move, relative to the node's degree. It prevents cycles caused by rounding.
_MIN_GAIN = 1e-11


class CountConstraint(Enum):
    """The constraint on the number of communities during local moving."""

    FREE = auto()
    FIXED = auto()
    NON_INCREASING = auto()


class _MoveState(NamedTuple):
    labels: np.ndarray  # by node
    is_queued: np.ndarray  # by node: in the queue, or excluded from moving
    totals: np.ndarray  # by community: total degree
    sizes: np.ndarray  # by community: node count
    links: np.ndarray  # scratch, by community: edge weight from the current node
    touched: np.ndarray  # scratch: the communities with a nonzero entry in `links`


def _create_state(graph: CSRGraph, labels: np.ndarray) -> _MoveState:
    return _MoveState(
        labels=labels.astype(np.int32),
        is_queued=np.ones(graph.node_count, bool),
        totals=np.bincount(labels, graph.degrees, graph.node_count),
        sizes=np.bincount(labels, minlength=graph.node_count),
        links=np.zeros(graph.node_count),
        touched=np.empty(graph.node_count, np.int32),
    )


def move_nodes(
    graph: CSRGraph,
    labels: np.ndarray,
    order: np.ndarray,
    resolution: float,
    constraint: CountConstraint,
    totals: np.ndarray | None = None,
) -> np.ndarray:
    """Move the nodes in `order`, revisiting those whose neighbour moved. Other nodes are fixed.

    Labels must be below the node count, and consecutive if `constraint` is FIXED. `totals`
    overrides the community degrees when `graph` is a subgraph.
    """
    state = _create_state(graph, labels)
    if totals is not None:
        state.totals[:] = totals
    unused = np.flatnonzero((state.sizes == 0) & (constraint is CountConstraint.FREE))
    fixed_count = np.count_nonzero(state.sizes) if constraint is CountConstraint.FIXED else 0
    _process_queue(graph, state, order.astype(np.int64), unused, int(fixed_count), resolution)
    return state.labels


def refine_communities(
    graph: CSRGraph, labels: np.ndarray, order: np.ndarray, resolution: float
) -> np.ndarray:
    """Split each community into small connected groups, as in Leiden's refinement phase."""
    state = _create_state(graph, np.arange(graph.node_count))
    inner = graph._replace(weights=graph.weights * graph.mask_internal_entries(labels))
    _merge_singletons(inner, state, order.astype(np.int64), resolution)
    return compress_labels(state.labels)


@kernel
def _move_to_best(
    graph: CSRGraph, state: _MoveState, node: int, fallback: int, resolution: float
) -> int:
    """Move `node` to the best of its current, adjacent and `fallback` (-1: none) communities."""
    starts, neighbours, weights, degrees = graph
    labels, _, totals, _, links, touched = state
    touched_count = 0
    for entry in range(starts[node], starts[node + 1]):
        if neighbours[entry] != node and weights[entry] > 0:
            community = labels[neighbours[entry]]
            if links[community] == 0:
                touched[touched_count] = community
                touched_count += 1
            links[community] += weights[entry]

    current, degree = labels[node], degrees[node]
    best = current
    best_score = (
        links[current] - resolution * degree * (totals[current] - degree) + _MIN_GAIN * degree
    )
    if fallback >= 0 and -resolution * degree * totals[fallback] > best_score:
        best, best_score = fallback, -resolution * degree * totals[fallback]
    for index in range(touched_count):
        community = touched[index]
        score = links[community] - resolution * degree * totals[community]
        links[community] = 0
        if score > best_score and community != current:
            best, best_score = community, score
    if best != current:
        labels[node] = best
        totals[current] -= degree
        totals[best] += degree
        state.sizes[current] -= 1
        state.sizes[best] += 1
    return best


@kernel
def _process_queue(
    graph: CSRGraph,
    state: _MoveState,
    queue: np.ndarray,
    unused: np.ndarray,
    fixed_count: int,
    resolution: float,
) -> None:
    """Process the circular `queue`. `fixed_count` is the community count to preserve, or 0."""
    labels, is_queued, totals, sizes, _, _ = state
    head, length, used_count, fallback = 0, len(queue), 0, -1
    while length:
        node = queue[head]
        head, length, is_queued[node] = (head + 1) % len(queue), length - 1, False
        current = labels[node]
        # The best non-adjacent community is an empty one or the one of lowest degree.
        if not fixed_count:
            fallback = unused[used_count] if used_count < len(unused) else -1
        elif sizes[current] == 1:
            continue
        elif fallback < 0:
            fallback = 0
            for community in range(fixed_count):
                if totals[community] < totals[fallback]:
                    fallback = community
        best = _move_to_best(graph, state, node, fallback, resolution)
        if best == current:
            continue
        if best == fallback:
            used_count, fallback = used_count + 1, -1
        elif fixed_count and totals[current] < totals[fallback]:
            fallback = current
        for entry in range(graph.offsets[node], graph.offsets[node + 1]):
            other = graph.neighbours[entry]
            if not is_queued[other] and labels[other] != best:
                queue[(head + length) % len(queue)] = other
                length, is_queued[other] = length + 1, True


@kernel
def _merge_singletons(
    graph: CSRGraph, state: _MoveState, order: np.ndarray, resolution: float
) -> None:
    """Move each singleton node to the best adjacent group."""
    fallback = int(np.int64(-1))  # a literal would compile `_move_to_best` a second time
    for node in order:
        if state.sizes[state.labels[node]] == 1:
            _move_to_best(graph, state, node, fallback, resolution)
