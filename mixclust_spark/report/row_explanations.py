"""Finding the most anomalous terms of each row. This runs on the executors.

Terms are indexed as the high side of each number, the low side of each number, each level, and the
two sides of each dependence. A term's score is its negative log-likelihood in nats, relative to a
typical row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.jit import kernel
from mixclust_spark.model.dependences import DependenceScorer
from mixclust_spark.model.outliers import OUTLIER_THRESHOLD, OutlierComponents, OutlierScorer

_MIN_SCORE = 2.0  # two standard deviations, or a level 7 times rarer than is typical
_MAX_TERMS = 3


class NeighbourhoodStatistics(NamedTuple):
    """The distribution of the rows around each summary."""

    scorer: OutlierScorer
    means: np.ndarray  # (summaries, numbers)
    inverse_scales: np.ndarray  # (summaries, numbers)
    modes: np.ndarray  # (summaries, categories) level codes
    mismatch_scores: np.ndarray  # (summaries, categories) of any level but the mode
    has_description: np.ndarray  # (levels,)

    def find_most_anomalous(self, rows: EncodedRows) -> np.ndarray:
        """Return the term in which each row differs most from its neighbourhood."""
        number_count, nearest = (
            rows.numbers.shape[1],
            self.scorer.centroids.find_nearest_indices(rows),
        )
        z = (rows.numbers - self.means[nearest]) * self.inverse_scales[nearest] * ~rows.missing
        level_scores = self.mismatch_scores[nearest] * (rows.codes != self.modes[nearest])
        level_scores[self.scorer.unseen[rows.codes]] = np.inf
        level_scores[~self.has_description[rows.codes]] = -1
        number_terms = np.arange(number_count) + number_count * (z < 0)
        terms = np.hstack([number_terms, 2 * number_count + rows.codes])
        return terms[np.arange(rows.row_count), np.hstack([z**2 / 2, level_scores]).argmax(axis=1)]


class RowExplainer(NamedTuple):
    """Computes `unusualColumns`, which is never empty for an outlier."""

    means: np.ndarray  # (clusters, numbers) float32
    inverse_scales: np.ndarray  # (clusters, numbers) float32
    level_scores: np.ndarray  # (clusters, levels) float32
    subject_ids: np.ndarray  # (terms,) a row gets at most one term per subject
    phrases: Sequence[str]  # (terms,)
    dependences: DependenceScorer
    neighbourhoods: NeighbourhoodStatistics | None

    def describe_rows(
        self, rows: EncodedRows, clusters: np.ndarray, outliers: OutlierComponents | None
    ) -> pa.Array:
        terms = np.full((rows.row_count, _MAX_TERMS), -1, np.int64)
        violations = outliers.violations if outliers else self.dependences.find_violations(rows)
        first_term = len(self.phrases) - 2 * len(self.dependences.dependences)
        terms[:, 0] = np.where(violations.excesses > 1, first_term + violations.indices, -1)
        if outliers:  # the larger of an extreme number and a violation comes first
            extreme, measure_indices, _ = outliers.excesses
            terms[:, 1] = np.where(extreme > 1, measure_indices, -1)
            is_swapped = extreme > np.maximum(violations.excesses, 1)
            terms[is_swapped, :2] = terms[is_swapped, 1::-1]
        column_count = rows.numbers.shape[1] + rows.codes.shape[1]
        _select_terms(
            *(rows.numbers, rows.codes, rows.missing, clusters),
            *(self.means, self.inverse_scales, self.level_scores, self.subject_ids),
            *(np.empty(column_count, np.float32), np.empty(column_count, np.int64), terms),
        )
        if outliers and self.neighbourhoods:  # multivariate outliers have no anomalous term yet
            is_empty = (outliers.scores > OUTLIER_THRESHOLD) & (terms[:, 0] < 0)
            terms[is_empty, 0] = self.neighbourhoods.find_most_anomalous(rows.take_rows(is_empty))
        # There are few distinct combinations of terms, so each is formatted once.
        shape = (len(self.phrases) + 1,) * _MAX_TERMS
        keys = pa.array(np.ravel_multi_index(tuple(terms.T + 1), shape)).dictionary_encode()
        first, *others = np.unravel_index(keys.dictionary.to_numpy(), shape)
        prefixes = pa.array(["", *self.phrases], pa.string())
        suffixes = pa.array(["", *(f", {phrase}" for phrase in self.phrases)], pa.string())
        texts = pc.binary_join_element_wise(prefixes.take(first), *map(suffixes.take, others), "")
        return texts.take(keys.indices)


@kernel
def _select_terms(
    numbers: np.ndarray,
    codes: np.ndarray,
    missing: np.ndarray,
    clusters: np.ndarray,
    means: np.ndarray,
    inverse_scales: np.ndarray,
    level_scores: np.ndarray,
    subject_ids: np.ndarray,
    scores: np.ndarray,
    candidates: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Fill the empty slots of `terms` by descending score. `scores`, `candidates` are scratch."""
    number_count = numbers.shape[1]
    for i in range(len(numbers)):
        cluster, count = clusters[i], 0
        # Branchless append: every candidate is written, and only `count` is conditional.
        for j in range(number_count):
            z = (numbers[i, j] - means[cluster, j]) * inverse_scales[cluster, j]
            scores[count], candidates[count] = z * z / 2, j + number_count * (z < 0)
            count += (z * z >= 2 * _MIN_SCORE) & (not missing[i, j])
        for j in range(codes.shape[1]):
            score = level_scores[cluster, codes[i, j]]
            scores[count], candidates[count] = score, 2 * number_count + codes[i, j]
            count += score >= _MIN_SCORE
        slot, threshold = int(terms[i, 0] >= 0) + int(terms[i, 1] >= 0), 0.0
        for _ in range(count):
            best = 0
            for j in range(1, count):
                best = j if scores[j] > scores[best] else best
            # One outlying cell can move a row to a cluster where its valid cells also score high.
            threshold = threshold or scores[best] / 100
            if scores[best] < threshold or slot == _MAX_TERMS:
                break
            is_duplicate = False
            for j in range(slot):
                is_duplicate |= subject_ids[terms[i, j]] == subject_ids[candidates[best]]
            if not is_duplicate:
                terms[i, slot] = candidates[best]
                slot += 1
            scores[best] = -1
