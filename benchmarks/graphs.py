"""Generated graphs, the best known modularity of four classic ones, and the CNM baseline."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mixclust_spark.merge.network.cnm import apply_merges, compute_merge_order
from mixclust_spark.merge.network.graph import build_csr_graph, renumber_by_size

BEST_KNOWN_MODULARITY = {
    "karate": 0.4198,
    "dolphins": 0.5285,
    "football": 0.6046,
    "polbooks": 0.5272,
}


def generate_planted_edges(edges, degree=20, mixing=0.3, seed=0):
    """Generate distinct edges with Pareto degrees, in communities of 50 to 2,000 vertices.

    The proportion `mixing` of the edges ignores the communities. Ids are randomly permuted.
    """
    rng = np.random.default_rng(seed)
    vertices = 2 * edges // degree
    ends = np.cumsum(50 * 40 ** rng.random(vertices // 50 + 1)).astype(int)
    bounds = np.concatenate([[0], ends[ends < vertices], [vertices]])
    cumulative_weights = np.concatenate(
        [[0], np.cumsum(np.minimum(1 + rng.pareto(2.0, vertices), 30))]
    )

    def draw_vertices(low, high):
        return (
            np.searchsorted(
                cumulative_weights,
                rng.uniform(cumulative_weights[low], cumulative_weights[high]),
                side="right",
            )
            - 1
        )

    draws = 2 * edges
    src = draw_vertices(np.zeros(draws, int), vertices)
    community = np.searchsorted(bounds, src, side="right")
    is_external = rng.random(draws) < mixing
    dst = draw_vertices(
        np.where(is_external, 0, bounds[community - 1]),
        np.where(is_external, vertices, bounds[community]),
    )
    ids = rng.permutation(vertices)
    frame = pd.DataFrame({"src": ids[np.minimum(src, dst)], "dst": ids[np.maximum(src, dst)]})
    return frame[src != dst].drop_duplicates().head(edges).reset_index(drop=True)


def build_adjacency(edges):
    """Return the symmetric adjacency matrix of `edges`, whose ids are integers from 0."""
    size = edges[["src", "dst"]].to_numpy().max() + 1
    directed = sparse.csr_matrix((np.ones(len(edges)), (edges.src, edges.dst)), (size, size))
    return directed + directed.T


class CNMResult(NamedTuple):
    labels: np.ndarray
    modularity: float
    merges: np.ndarray
    gains: np.ndarray


def run_plain_cnm(adjacency, resolution=1.0):
    """Run Clauset-Newman-Moore from singletons, without local moving."""
    graph = build_csr_graph(adjacency)
    merges, gains = compute_merge_order(graph, resolution)
    labels = renumber_by_size(apply_merges(merges, graph.node_count))
    return CNMResult(labels, graph.compute_modularity(labels, resolution), merges, gains)
