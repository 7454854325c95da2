"""A weighted graph in CSR format, with contraction and modularity."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mixclust_spark.errors import MixClustError


class CSRGraph(NamedTuple):
    """CSR arrays whose weights sum to 1. The dtypes are fixed, so each kernel compiles once."""

    offsets: np.ndarray  # (nodes + 1,) int64
    neighbours: np.ndarray  # (entries,) int32
    weights: np.ndarray  # (entries,) float64
    degrees: np.ndarray  # (nodes,) float64

    @property
    def node_count(self) -> int:
        return len(self.degrees)

    def get_entry_rows(self) -> np.ndarray:
        """Return the row index of each entry."""
        return np.repeat(np.arange(self.node_count, dtype=np.int32), np.diff(self.offsets))

    def mask_internal_entries(self, labels: np.ndarray) -> np.ndarray:
        """Return whether both endpoints of each entry have the same label."""
        return np.repeat(labels, np.diff(self.offsets)) == labels[self.neighbours]

    def compute_modularity(self, labels: np.ndarray, resolution: float) -> float:
        totals = np.bincount(labels, self.degrees)
        return float(
            self.weights[self.mask_internal_entries(labels)].sum() - resolution * (totals**2).sum()
        )

    def contract_groups(self, groups: np.ndarray) -> "CSRGraph":
        """Return the graph with one node per group, which preserves modularity."""
        shape = (self.node_count, count_communities(groups))
        to_groups = sparse.csr_matrix((self.weights, groups[self.neighbours], self.offsets), shape)
        members = sparse.csr_matrix(
            (np.ones(self.node_count), groups, np.arange(self.node_count + 1)), shape
        )
        return _from_csr(members.T.tocsr() @ to_groups, np.bincount(groups, self.degrees))


def _from_csr(matrix: sparse.csr_matrix, degrees: np.ndarray) -> CSRGraph:
    neighbours = matrix.indices.astype(np.int32, copy=False)
    return CSRGraph(matrix.indptr.astype(np.int64), neighbours, matrix.data, degrees)


def build_csr_graph(adjacency: sparse.spmatrix) -> CSRGraph:
    """Validate `adjacency`, and return a normalised copy in canonical CSR format."""
    matrix = sparse.csr_matrix(adjacency, dtype=np.float64, copy=True)
    if matrix.shape[0] != matrix.shape[1]:
        raise MixClustError(f"The adjacency matrix must be square, not of shape {matrix.shape}.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not (np.isfinite(matrix.data) & (matrix.data > 0)).all():
        raise MixClustError("The adjacency matrix needs finite weights that are not negative.")
    if matrix.nnz:
        matrix.data /= matrix.data.max()  # so that the sum cannot overflow
        if abs(matrix - matrix.T).max() > 1e-6:
            raise MixClustError("The adjacency matrix must be symmetric. Add its transpose to it.")
        matrix.data /= matrix.data.sum()
    return _from_csr(matrix, matrix @ np.ones(matrix.shape[0]))


def validate_resolution(resolution: float) -> float:
    if not isinstance(resolution, Real) or not 0 < resolution < math.inf:
        raise MixClustError(f"resolution must be a number above 0, not {resolution!r}.")
    return float(resolution)


def count_communities(labels: np.ndarray) -> int:
    """Return the number of communities, given consecutive labels from 0."""
    return int(labels.max(initial=-1)) + 1


def compress_labels(labels: np.ndarray) -> np.ndarray:
    used = np.bincount(labels) > 0
    return (np.cumsum(used, dtype=np.int32) - np.int32(1))[labels]


def renumber_by_size(labels: np.ndarray) -> np.ndarray:
    """Number communities from 0 by descending size, breaking ties by their lowest node."""
    _, first, codes, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    return np.argsort(np.lexsort((first, -sizes)))[codes]


def compute_modularity(
    adjacency: sparse.spmatrix, labels: ArrayLike, resolution: float = 1.0
) -> float:
    """Return Q of the partition in which node i has the label `labels[i]`."""
    graph = build_csr_graph(adjacency)
    if np.shape(labels) != (graph.node_count,):
        raise MixClustError(f"Give one label for each of the {graph.node_count} nodes.")
    codes = np.unique(labels, return_inverse=True)[1]
    return graph.compute_modularity(codes, validate_resolution(resolution))
