"""The summaries as a weighted nearest-neighbour graph."""

import numpy as np
from scipy import sparse

from mixclust_spark.merge.interface import ClusteringInput

_DISTANCE_OFFSET = 0.1  # in units of the median distance; keeps every similarity finite


def build_summary_graph(
    problem: ClusteringInput, neighbours: int, decay: float = 2.0
) -> sparse.csr_matrix:
    """Return the symmetric similarity graph that links each summary to its `neighbours` nearest.

    Similarity is the geometric mean of the two weights divided by distance ** `decay`, so sparse
    regions are weakly connected. An edge between non-mutual neighbours has half the weight.
    """
    count = len(problem.summaries)
    nearest = problem.neighbours[:, :neighbours]
    first, second = np.repeat(np.arange(count), nearest.shape[1]), nearest.ravel()
    distances = problem.distances[first, second]
    distances = distances / (np.median(distances) or distances.max() or 1.0) + _DISTANCE_OFFSET
    roots = np.sqrt(problem.summaries.weights / problem.summaries.weights.max())
    similarity = np.maximum(roots[first] * roots[second] / distances**decay, 1e-100)
    graph = sparse.csr_matrix((similarity / 2, (first, second)), (count, count))
    return (graph + graph.T).tocsr()


def choose_neighbour_count(
    problem: ClusteringInput, maximum: int, factor_maximum: int | None = None
) -> int:
    """Return `maximum`, or `factor_maximum` in factor space, capped at 1/4 of the summaries.

    Factor space has no thin manifolds to preserve, and more edges bridge random gaps.
    """
    maximum = (factor_maximum or maximum) if problem.space == "factors" else maximum
    return int(np.clip(len(problem.summaries) // 4, 1, maximum))


def sum_edges_by_group(graph: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """Return the (groups, groups) sums of edge weights. Internal edges count twice."""
    members = sparse.identity(groups.max() + 1, format="csr")[groups]
    return (members.T @ graph @ members).toarray()


def compute_normalised_cut(graph: sparse.csr_matrix, labels: np.ndarray) -> float:
    """Return the mean over clusters of external edge weight divided by total edge weight."""
    edges = graph.tocoo()
    source_labels = labels[edges.row]
    external = np.bincount(source_labels, edges.data * (source_labels != labels[edges.col]))
    totals = np.bincount(source_labels, edges.data)
    return float(np.mean(external[totals > 0] / totals[totals > 0]))
