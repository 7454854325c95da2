"""A graph of nearest neighbours, and the hierarchy of its dense regions.

Points are connected to their neighbours, more strongly where they are dense. As in Chameleon, the
*interconnectivity* of two groups is the strength of the edges between them, over that of the edges
across the middle of the narrower one. It is about 1 inside one body, and about 0 across a gap.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from mixclust_spark.jit import kernel
from mixclust_spark.summarize.summaries import renumber_groups

NEIGHBOUR_COUNT = 28  # neighbours that a density is taken over
_LOCAL_NEIGHBOURS = 8  # an edge no longer than the way to this many neighbours crosses no gap
_ONE_WAY_STRENGTH = 0.1  # the strength of an edge that only one end counts among its nearest
_SHARPNESS = 3.0  # strength falls with this power of the spacing, so noise connects little
_PSEUDO_COUNT = 4.0  # edges
_MIN_BASIN_POINTS = 8


class Neighbours(NamedTuple):
    """(points, up to NEIGHBOUR_COUNT): each point's nearest others, nearest first."""

    distances: np.ndarray
    nearest: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray) -> "Neighbours":
        search = NearestNeighbors(n_neighbors=min(NEIGHBOUR_COUNT, len(points) // 4))
        distances, nearest = search.fit(points).kneighbors()
        return cls(np.maximum(distances, 1e-12 * distances.max() + 1e-300), nearest)

    @property
    def dimension(self) -> float:
        """Of the points' surroundings: how fast their neighbours multiply with distance."""
        growth = np.sum(1 / np.arange(3, self.distances.shape[1]))
        return float(
            growth / max(np.log(self.distances[:, -1] / self.distances[:, 2]).mean(), 1e-9)
        )


class NeighbourGraph:
    """The density of distinct points, and the edges between neighbours."""

    def __init__(self, points: np.ndarray, neighbours: Neighbours, degree: int) -> None:
        """Each point is connected to its `degree` nearest."""
        self.points, size, distances = points, len(points), neighbours.distances
        dimension, smoothing = neighbours.dimension, distances.shape[1]
        radii = np.log(distances[:, smoothing // 2 :]).mean(axis=1)
        self.density = np.log(0.75 * smoothing) - dimension * radii

        first, second = np.repeat(np.arange(size), degree), neighbours.nearest[:, :degree].ravel()
        lengths = distances[:, :degree].ravel()
        lower = np.minimum(self.density[first], self.density[second])
        # An edge that is long for its surroundings crosses a sparse region, however dense its ends.
        levels = np.minimum(lower, np.log(_LOCAL_NEIGHBOURS) - dimension * np.log(lengths))
        order = np.lexsort((lengths, -levels))
        self._descending_edges = first[order], second[order]

        strength = np.exp(_SHARPNESS / max(dimension, 2) * (lower - lower.max()))
        strength *= np.where(lengths <= distances[second, degree - 1], 1, _ONE_WAY_STRENGTH)
        edges = sparse.csr_matrix((strength + 1e-200, (first, second)), (size, size))
        self.edges = (edges + edges.T).tocsr()

    def build_hierarchy(self) -> tuple[dict[int, np.ndarray], dict[int, float]]:
        """By number of groups: their labels, and the highest interconnectivity of any two.

        The basins of the density peaks are joined, the most interconnected first.
        """
        size = len(self.points)
        labels = renumber_groups(
            _find_basins(*self._descending_edges, size, max(_MIN_BASIN_POINTS, size // 500))
        )
        count = labels.max() + 1
        between, bisections = self._sum_edges_between(labels), self._bisect_groups(labels)
        sizes = np.bincount(labels)
        bisected_sizes = sizes.copy()
        centres = self.points[np.unique(labels, return_index=True)[1]]
        distances = cdist(centres, centres)
        distances /= distances.max() or 1
        ratios = self._compute_ratios(between, bisections[:, None], bisections) * (
            1 - 0.01 * distances
        )
        np.fill_diagonal(ratios, -1)
        alive = np.ones(count, bool)
        partitions, heights = {}, {}
        for k in range(count, 1, -1):
            kept, removed = np.unravel_index(ratios.argmax(), ratios.shape)
            partitions[k], heights[k] = labels, float(ratios[kept, removed])
            if sizes[kept] < sizes[removed]:
                kept, removed = removed, kept
            labels = np.where(labels == removed, kept, labels)
            sizes[kept] += sizes[removed]
            between[kept] = between[:, kept] = between[kept] + between[removed]
            distances[kept] = distances[:, kept] = np.minimum(distances[kept], distances[removed])
            if sizes[kept] > 1.2 * bisected_sizes[kept]:
                bisections[kept], bisected_sizes[kept] = (
                    self._bisect_group(labels == kept),
                    sizes[kept],
                )
            alive[removed] = False
            new = self._compute_ratios(between[kept], bisections[kept], bisections) * (
                1 - 0.01 * distances[kept]
            )
            ratios[kept] = ratios[:, kept] = np.where(alive, new, -1)
            ratios[removed] = ratios[:, removed] = ratios[kept, kept] = -1
        return partitions, heights

    def compute_interconnectivity(self, labels: np.ndarray) -> float:
        """The highest between a point's group and another, up to 1, averaged over the points."""
        bisections = self._bisect_groups(labels)
        ratios = self._compute_ratios(
            self._sum_edges_between(labels), bisections[:, None], bisections
        )
        np.fill_diagonal(ratios, 0)
        return float(np.minimum(ratios.max(axis=1), 1)[labels].mean())

    def _sum_edges_between(self, labels: np.ndarray) -> np.ndarray:
        members = sparse.csr_matrix((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
        return (members.T @ self.edges @ members).toarray()

    def _bisect_groups(self, labels: np.ndarray) -> np.ndarray:
        return np.array([self._bisect_group(labels == group) for group in range(labels.max() + 1)])

    def _bisect_group(self, inside: np.ndarray) -> tuple[float, float]:
        members = np.flatnonzero(inside)
        peak = members[self.density[members].argmax()]
        cuts = _sweep_cuts(self.edges.indptr, self.edges.indices, self.edges.data, inside, peak)
        middle = np.sort(cuts[:, cuts.shape[1] // 4 : cuts.shape[1] - cuts.shape[1] // 4])
        strength, count = middle[:, middle.shape[1] // 2]
        return max(strength, 1e-200), count

    @staticmethod
    def _compute_ratios(between: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """A bisection of few edges proves little, so its ratio is drawn towards 1."""
        narrower = np.where(one[..., :1] < other[..., :1], one, other)
        strength, count = narrower[..., 0], narrower[..., 1]
        return (between / strength * count + _PSEUDO_COUNT) / (count + _PSEUDO_COUNT)


@kernel
def _find_basins(first: np.ndarray, second: np.ndarray, size: int, min_size: int) -> np.ndarray:
    """Join points along edges, in order, but never two groups of `min_size` points or more."""
    parent, sizes = np.arange(size), np.ones(size, np.int64)
    for edge in range(len(first)):
        a, b = first[edge], second[edge]
        while parent[a] != a:
            a = parent[a]
        while parent[b] != b:
            b = parent[b]
        if sizes[a] < sizes[b]:
            a, b = b, a
        if a != b and sizes[b] < min_size:
            parent[b] = a
            sizes[a] += sizes[b]
    for point in range(size):
        while parent[parent[point]] != parent[point]:
            parent[point] = parent[parent[point]]
    return parent


@kernel
def _sweep_cuts(
    starts: np.ndarray, ends: np.ndarray, strengths: np.ndarray, inside: np.ndarray, origin: int
) -> np.ndarray:
    """(2, points): the strength and count of the edges cut as a front crosses the group."""
    order, positions = np.empty(len(inside), np.int64), np.empty(len(inside), np.int64)
    cuts, visited_count = np.empty((2, len(inside))), 0
    for _ in range(2):  # the first sweep only finds a far end to start from
        positions[:] = -1
        order[0], positions[origin] = origin, 0
        finished_count, visited_count, strength, count = 0, 1, 0.0, 0.0
        while finished_count < visited_count:
            point = order[finished_count]
            for edge in range(starts[point], starts[point + 1]):
                other = ends[edge]
                if inside[other]:
                    if positions[other] < 0:
                        order[visited_count], positions[other] = other, visited_count
                        visited_count += 1
                    sign = 1 if positions[other] > finished_count else -1
                    strength += sign * strengths[edge]
                    count += sign
            cuts[0, finished_count], cuts[1, finished_count] = strength, count
            finished_count += 1
        origin = order[visited_count - 1]
    return cuts[:, :visited_count]
