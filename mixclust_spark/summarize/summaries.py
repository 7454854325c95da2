"""Summaries: the sufficient statistics of groups of rows, which are the input of the merge."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.jit import kernel


@dataclass(frozen=True, eq=False)
class Summaries:
    """All arrays are float64, in the scaled units of `EncodedRows`."""

    weights: np.ndarray  # (summaries,)
    means: np.ndarray  # (summaries, numbers)
    variances: np.ndarray  # (summaries, numbers)
    level_frequencies: np.ndarray  # (summaries, levels) the proportion of the weight
    # (summaries,) unweighted. Model formats 1 and 2 did not record it.
    row_counts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def centroids(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means, self.level_frequencies

    @property
    def min_row_counts(self) -> np.ndarray:
        """`row_counts`, or 1 for each summary if they are unknown."""
        return np.ones(len(self)) if self.row_counts is None else self.row_counts

    @property
    def has_variation(self) -> np.ndarray:
        """(summaries,) false where all rows are identical."""
        return self.variances.any(axis=1) | (self.level_frequencies.round(9) % 1).any(axis=1)

    @classmethod
    def from_rows(
        cls,
        rows: EncodedRows,
        groups: np.ndarray,
        level_count: int,
        copies: np.ndarray | None = None,
    ) -> "Summaries":
        """One summary for each of the groups 0, 1, ..., none of which may be empty.

        `copies` is the number of table rows that each row stands for, by default 1.
        """
        group_count, number_count = int(groups.max(initial=-1)) + 1, rows.numbers.shape[1]
        weights = np.bincount(groups, rows.weights, group_count)
        means, variances = (
            np.zeros((group_count, number_count)),
            np.zeros((group_count, number_count)),
        )
        frequencies = np.zeros((group_count, level_count))
        fractions = rows.weights / weights[groups]
        _add_rows(
            rows.numbers,
            rows.codes,
            fractions,
            groups.astype(np.int32),
            means,
            variances,
            frequencies,
        )
        return cls(
            weights, means, variances, frequencies, np.bincount(groups, copies, group_count) * 1.0
        )

    @classmethod
    def from_parts(cls, parts: Sequence["Summaries"]) -> "Summaries":
        return cls(
            np.concatenate([part.weights for part in parts]),
            np.vstack([part.means for part in parts]),
            np.vstack([part.variances for part in parts]),
            np.vstack([part.level_frequencies for part in parts]),
            np.concatenate([part.min_row_counts for part in parts]),
        )

    def merge_groups(self, groups: np.ndarray) -> "Summaries":
        """Merge into one summary for each of the `groups` 0, 1, ...; group -1 is dropped."""
        order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
        targets, group_count = groups[order], int(groups.max(initial=-1)) + 1
        present, starts = np.unique(targets, return_index=True)
        weights = np.bincount(targets, self.weights[order], group_count)
        fractions = (self.weights[order] / weights[targets])[:, None]

        def average_by_group(values: np.ndarray) -> np.ndarray:
            total = np.zeros((group_count, values.shape[1]))
            total[present] = np.add.reduceat(fractions * values, starts) if len(order) else 0
            return total

        means = average_by_group(self.means[order])
        variances = average_by_group(
            self.variances[order] + (self.means[order] - means[targets]) ** 2
        )
        row_counts = np.bincount(targets, self.min_row_counts[order], group_count)
        return Summaries(
            weights, means, variances, average_by_group(self.level_frequencies[order]), row_counts
        )

    def take_summaries(self, indices: np.ndarray) -> "Summaries":
        """Select by distinct `indices`, or by a boolean mask."""
        groups = np.full(len(self), -1)
        groups[indices] = np.arange(len(groups[indices]))
        return self.merge_groups(groups)

    def reweight_sample(self, sample: EncodedRows, summary_ids: np.ndarray) -> EncodedRows:
        """Reweight `sample` so that the rows of each summary sum to its weight."""
        sampled = np.bincount(summary_ids, sample.weights, len(self))
        return sample._replace(
            weights=sample.weights * self.weights[summary_ids] / sampled[summary_ids]
        )


def renumber_groups(groups: np.ndarray) -> np.ndarray:
    """Renumber `groups` as consecutive integers from 0."""
    return np.unique(groups, return_inverse=True)[1]


@kernel
def _add_rows(
    numbers: np.ndarray,
    codes: np.ndarray,
    fractions: np.ndarray,
    groups: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    frequencies: np.ndarray,
) -> None:
    """Accumulate each row's weight fraction into the moments and frequencies of its group."""
    for i in range(len(groups)):
        for j in range(numbers.shape[1]):
            means[groups[i], j] += fractions[i] * numbers[i, j]
        for c in range(codes.shape[1]):
            frequencies[groups[i], codes[i, c]] += fractions[i]
    for i in range(len(groups)):
        for j in range(numbers.shape[1]):
            variances[groups[i], j] += fractions[i] * (numbers[i, j] - means[groups[i], j]) ** 2
