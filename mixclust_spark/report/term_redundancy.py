"""Redundancy between the terms of a description. A term is an encoded number or a level."""

from functools import cached_property

import numpy as np

from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.summarize.summaries import Summaries

_IDENTICAL_CORRELATION, _MIN_CORRELATION, _MIN_WITHIN_CORRELATION = 0.999, 0.7, 0.6
_MAX_EXCEPTION_RATE = 0.005  # of an implication between levels
_MAX_IMPLIED_FREQUENCY = 0.9  # a more frequent level is implied trivially


class TermRedundancy:
    """Estimated from the summaries.

    Any two informative columns correlate through the clusters, so redundancy also requires a
    correlation within clusters, unless the columns are identical.
    """

    def __init__(self, plan: ColumnPlan, summaries: Summaries, labels: np.ndarray) -> None:
        self.plan, self.summaries, self.labels = plan, summaries, labels

    @cached_property
    def column_indices(self) -> np.ndarray:
        """(terms,) the index of each term's column in the plan."""
        plan, number_count = self.plan, len(self.plan.numbers)
        sizes = np.diff(plan.code_offsets)
        owners = [plan.get_source_indices(number_count + index)[0] for index in range(len(sizes))]
        return np.append(np.arange(number_count), np.repeat(owners, sizes)).astype(int)

    def find_redundant_terms(self, term: int) -> np.ndarray:
        """Return a mask of all terms of the columns that add no information to `term`."""
        overall, within = (np.abs(features[:, term] @ features) for features in self._features)
        sources = np.array([c.redundant_with or c.name for c in self.plan.columns])[
            self.column_indices
        ]
        is_related = (within >= _MIN_WITHIN_CORRELATION) | (sources == sources[term])
        mask = (overall >= _IDENTICAL_CORRELATION) | ((overall >= _MIN_CORRELATION) & is_related)
        mask[term] = True
        number_count = len(self.plan.numbers)
        if (code := term - number_count) >= 0:  # implied levels, as "wife" implies "married"
            weights, frequencies = self.summaries.weights, self.summaries.level_frequencies
            exceptions = weights @ np.maximum(frequencies[:, [code]] - frequencies, 0)
            is_implied = exceptions < _MAX_EXCEPTION_RATE * (weights @ frequencies[:, code])
            is_informative = weights @ frequencies < _MAX_IMPLIED_FREQUENCY * weights.sum()
            mask[number_count:] |= is_implied & is_informative
        return np.isin(self.subject_ids, self.subject_ids[mask])

    @cached_property
    def subject_ids(self) -> np.ndarray:
        """(terms,) an integer for each column's subject. A one-hot group shares one."""
        ids = np.unique([c.subject for c in self.plan.columns], return_inverse=True)[1]
        for indicator in self.plan.indicators:
            ids[list(indicator.columns)] = ids[indicator.columns[0]]
        return ids[self.column_indices]

    @cached_property
    def _features(self) -> list[np.ndarray]:
        """Two (summaries, terms) matrices of unit columns, centred overall and by cluster."""
        summaries = self.summaries
        clusters = np.unique(self.labels, return_inverse=True)[1]
        matrices, roots = [], np.sqrt(summaries.weights / summaries.weights.sum())[:, None]
        for groups in (0 * clusters, clusters):
            group_means = np.hstack(summaries.merge_groups(groups).centroids)[groups]
            residuals = (np.hstack(summaries.centroids) - group_means) * roots
            norms = np.linalg.norm(residuals, axis=0)
            matrices.append((residuals / np.where(norms > 1e-9, norms, np.inf)).astype(np.float32))
        return matrices
