"""Building a merge tree from pairwise scores, and cutting it with a minimum cluster weight.

A tree is a scipy linkage matrix: row r merges two nodes into node leaf_count + r.
"""

from collections.abc import Callable

import numpy as np

from mixclust_spark.summarize.summaries import renumber_groups


def build_merge_tree(
    scores: np.ndarray, merge_pair: Callable[[int, int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the highest-scoring pair until one node remains. Return the tree and merge scores.

    `merge_pair(a, b)` merges b into a and returns the new scores of a. `scores` is overwritten, and
    the heights in the tree are 0.
    """
    count = len(scores)
    np.fill_diagonal(scores, -np.inf)
    partner, best = scores.argmax(axis=1), scores.max(axis=1)
    nodes, sizes, active = np.arange(count), np.ones(count), np.ones(count, bool)
    tree, merge_scores = np.zeros((count - 1, 4)), np.zeros(count - 1)
    for step in range(count - 1):
        a = int(best.argmax())
        b = int(partner[a])
        sizes[a] += sizes[b]
        tree[step], merge_scores[step] = (nodes[a], nodes[b], 0, sizes[a]), best[a]
        nodes[a], active[b] = count + step, False
        row = np.where(active, merge_pair(a, b), -np.inf)
        row[a] = scores[:, b] = best[b] = -np.inf
        scores[a] = scores[:, a] = row
        stale = np.flatnonzero(active & ((partner == a) | (partner == b)) & (row < best))
        partner[row >= best] = a
        best = np.maximum(best, row)
        stale = np.append(stale, a)
        partner[stale] = scores[stale].argmax(axis=1)
        best[stale] = scores[stale, partner[stale]]
    return tree, merge_scores


def _compute_node_weights(tree: np.ndarray, leaf_weights: np.ndarray) -> np.ndarray:
    """Return the total leaf weight of each node, leaves first."""
    weights = leaf_weights.tolist()
    for a, b in tree[:, :2].astype(int).tolist():
        weights.append(weights[a] + weights[b])
    return np.array(weights)


def compute_min_child_weights(tree: np.ndarray, leaf_weights: np.ndarray) -> np.ndarray:
    """Return the smaller of the two child weights of each merge."""
    return _compute_node_weights(tree, leaf_weights)[tree[:, :2].astype(int)].min(axis=1)


def cut_tree(tree: np.ndarray, leaf_weights: np.ndarray, k: int, min_weight: float) -> np.ndarray:
    """Label the leaves by undoing the last k - 1 merges whose children both reach `min_weight`.

    `min_weight` is lowered if there are too few such merges. The leaves of a lighter branch that
    merges above the cut are outliers, labelled -1.
    """
    leaf_count, child_weights = len(tree) + 1, compute_min_child_weights(tree, leaf_weights)
    labels = np.zeros(2 * leaf_count - 1, int)
    if k > 1:
        min_weight = min(min_weight, np.sort(child_weights)[-(k - 1)])
        undone = set(np.flatnonzero(child_weights >= min_weight)[-(k - 1) :].tolist())
        children = tree[:, :2].astype(int).tolist()
        is_split = [False] * leaf_count
        for row, (a, b) in enumerate(children):
            is_split.append(row in undone or is_split[a] or is_split[b])
        for row in reversed(range(leaf_count - 1)):
            for child in children[row]:
                if row in undone:
                    labels[child] = child
                else:
                    labels[child] = -1 if is_split[leaf_count + row] else labels[leaf_count + row]
    labels = labels[:leaf_count]
    labels[labels >= 0] = renumber_groups(labels[labels >= 0])
    return labels
