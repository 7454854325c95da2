"""The common form of all distances, so that one set of kernels computes them.

A *cost* is a sum over columns, and a *distance* is the cost or its square root. Numbers contribute
squared differences, absolute differences, or the Euclidean norm. A category has a matrix of level
distances, `gaps`, and contributes through E, the expected distance between a row of each side.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

type Means = tuple[np.ndarray, np.ndarray]  # of summaries: their numbers, and their level shares

# What the numbers contribute.
SQUARES, ABSOLUTES, ROOT_OF_SQUARES = 0, 1, 2
# What a category contributes: E squared, E, or E less half of each side's E with itself.
SQUARED, PLAIN, CENTRED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Metric:
    """Column weights are already in the numbers and in `gaps`."""

    name: str
    number_form: int
    category_form: int
    offsets: np.ndarray  # (categories + 1,) int64: where each category's levels begin
    gaps: np.ndarray  # (levels, max levels per category) float32: distances within each category
    divisor: float = 1.0  # of the cost, before the root

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "blocks"}

    @property
    def level_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def is_rooted(self) -> bool:
        return self.number_form == SQUARES

    def to_distance(self, cost: np.ndarray | float) -> np.ndarray:
        cost = np.divide(cost, self.divisor)
        return np.sqrt(cost) if self.is_rooted else cost

    def to_cost(self, distance: float) -> float:
        return self.divisor * (distance * distance if self.is_rooted else distance)

    def compute_max_difference(self, cost: float) -> float:
        """Return the largest difference in one number that `cost` allows."""
        return cost**0.5 if self.is_rooted else cost

    @cached_property
    def blocks(self) -> list[tuple[slice, np.ndarray]]:
        """For each category, the slice of its codes and its square matrix of level distances."""
        spans = zip(self.offsets[:-1], self.offsets[1:], strict=True)
        return [(slice(a, b), self.gaps[a:b, : b - a].astype(np.float64)) for a, b in spans]

    def compute_pairwise_costs(self, a: Means, b: Means) -> np.ndarray:
        """Return the (len(a), len(b)) costs between two sets of summaries."""
        costs = self._compute_relative_costs(a, b)
        if self.category_form == CENTRED and self.blocks:
            _, shares = a
            costs -= (self._compute_expected_gaps(shares) * shares).sum(axis=1, keepdims=True) / 2
        return np.maximum(costs, 0)

    def find_nearest(self, a: Means, b: Means) -> np.ndarray:
        """Return, for each summary of `a`, the index of the lowest-cost summary of `b`."""
        return self._compute_relative_costs(a, b).argmin(axis=1)

    def _compute_relative_costs(self, a: Means, b: Means) -> np.ndarray:
        """Return the pairwise costs up to an additive constant in each row."""
        (a_means, a_shares), (b_means, b_shares) = a, b
        if self.number_form == ABSOLUTES:
            costs = np.array([np.abs(b_means - mean).sum(axis=1) for mean in a_means])
        else:
            costs = np.add.outer((a_means**2).sum(axis=1), (b_means**2).sum(axis=1))
            costs = np.maximum(costs - 2 * a_means @ b_means.T, 0)
            costs = np.sqrt(costs) if self.number_form == ROOT_OF_SQUARES else costs
        if self.category_form == SQUARED:
            for span, gaps in self.blocks:
                costs += (a_shares[:, span] @ gaps @ b_shares[:, span].T) ** 2
        elif self.blocks:
            b_gaps = self._compute_expected_gaps(b_shares)
            costs += a_shares @ b_gaps.T
            if self.category_form == CENTRED:
                costs -= (b_gaps * b_shares).sum(axis=1) / 2
        return costs

    def _compute_expected_gaps(self, shares: np.ndarray) -> np.ndarray:
        return np.hstack([shares[:, span] @ gaps for span, gaps in self.blocks])

    def embed_levels(self) -> list[tuple[slice, np.ndarray]]:
        """Embed each category's levels by classical multidimensional scaling of the costs."""
        embeddings = []
        for span, gaps in self.blocks:
            costs = gaps**2 if self.category_form == SQUARED else gaps
            centred = costs - costs.mean(axis=0) - costs.mean(axis=1)[:, None] + costs.mean()
            values, vectors = np.linalg.eigh(-centred / 2)
            positive = values > 1e-9 * values.max()
            embeddings.append((span, vectors[:, positive] * np.sqrt(values[positive])))
        return embeddings


def stack_gaps(blocks: list[np.ndarray]) -> np.ndarray:
    """`Metric.gaps` from one square matrix for each category."""
    max_levels = max((len(block) for block in blocks), default=0)
    padded = [np.pad(block, ((0, 0), (0, max_levels - len(block)))) for block in blocks]
    return np.vstack([np.zeros((0, max_levels)), *padded]).astype(np.float32)
