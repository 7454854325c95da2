"""The `Assigner` protocol, and a base class for assigners that score components."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.features.layout import FeatureLayout, get_missing_codes
from mixclust_spark.merge.components import find_best_components
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries

type LabelFunction = Callable[[EncodedRows], np.ndarray]
# Returns each row's cluster id, and (clusters, rows) log probabilities in ascending order of id.
type LogProbaFunction = Callable[[EncodedRows], tuple[np.ndarray, np.ndarray]]


class AssignedRows(NamedTuple):
    """Rows with the index of each row's summary."""

    rows: EncodedRows
    summary_ids: np.ndarray
    offsets: np.ndarray  # the first code of each category

    @classmethod
    def from_input(cls, problem: ClusteringInput) -> "AssignedRows":
        return cls(*problem.weighted_sample, problem.metric.offsets)

    def take_rows(self, indices: np.ndarray) -> "AssignedRows":
        return AssignedRows(self.rows.take_rows(indices), self.summary_ids[indices], self.offsets)


class Assigner(Protocol):
    """A frozen dataclass of arrays. Each of its parts, such as components, has a cluster id."""

    saved_as: ClassVar[Mapping[str, str]]  # saved key -> field, for every field except `clusters`

    @property
    def clusters(self) -> np.ndarray:
        """(parts,) the cluster id of each part."""

    def with_clusters(self, clusters: np.ndarray) -> Self: ...

    def make_label_function(self, centroids: Centroids) -> LabelFunction:
        """The function that is serialized to the executors. `centroids` are the summaries'."""

    def get_input_columns(self, layout: FeatureLayout) -> np.ndarray:
        """The indices of the encoded columns that can change a row's label."""

    def make_log_proba_function(
        self, summaries: Summaries, centroids: Centroids
    ) -> LogProbaFunction:
        """Like `make_label_function`, with each cluster's log probability."""

    def label_members(self, rows: EncodedRows, summary_ids: np.ndarray) -> np.ndarray:
        """The cluster ids of `rows`, which are known to belong to the summaries `summary_ids`."""

    def compute_membership(self, problem: ClusteringInput) -> np.ndarray:
        """(summaries, highest id + 1) the proportion of each summary's weight in each cluster."""

    def retain_clusters(self, problem: ClusteringInput, retained_ids: np.ndarray) -> "Assigner":
        """Remove all clusters but `retained_ids`. Their rows go to the next best cluster."""

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> "Assigner | None":
        """Transfer the clusters from `previous_summaries` to those of `problem`.

        `new_ids` has each summary's new cluster id, or -1. Returns None if a new cluster cannot be
        added.
        """

    def select_summaries(self, indices: np.ndarray) -> "Assigner":
        """The same rule over pooled summaries, represented by the current ones at `indices`."""

    def apply_recoding(self, recoding: Recoding) -> Self:
        """The same rule for the plan that `recoding` maps to."""

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        """Store the moments of `members`, from which `apply_moment_shift` measures change."""

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        """Shift the parameters by the fraction `step` of the change in the moments of `members`."""


@dataclass(frozen=True, eq=False)
class ScoringAssigner:
    """Assigns the cluster of the best component. Subclasses add fields and `compute_scores`.

    To follow a refit, a subclass also overrides `apply_recoding`, `set_reference_statistics` and
    `apply_moment_shift`.
    """

    saved_as: ClassVar[Mapping[str, str]]
    imputes: ClassVar[bool] = True  # whether the scores use imputed numbers
    score_reducer: ClassVar[np.ufunc] = np.logaddexp  # reduces component scores by cluster

    clusters: np.ndarray

    def compute_scores(self, rows: EncodedRows) -> np.ndarray:
        """(components, rows) log probabilities, up to a constant for each row."""
        raise NotImplementedError

    def take_components(self, indices: np.ndarray) -> Self:
        """Select the components `indices`. Override it if a field is not indexed by component."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: array[indices] for name, array in arrays.items() if array is not None}
        )

    def label_rows(self, rows: EncodedRows) -> np.ndarray:
        return self.clusters[find_best_components(self.compute_scores, len(self.clusters), rows)]

    def predict_log_proba(
        self, offsets: np.ndarray, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = self.compute_scores(rows)
        log_probabilities = normalize_log_scores(
            reduce_by_cluster(self.clusters, scores, self.score_reducer)
        )
        labels = self.clusters[scores.argmax(axis=0)]
        return labels, shrink_towards_uniform(
            log_probabilities, rows, offsets
        ) if self.imputes else log_probabilities

    def with_clusters(self, clusters: np.ndarray) -> Self:
        return replace(self, clusters=clusters)

    def make_label_function(self, centroids: Centroids) -> LabelFunction:
        return self.label_rows

    def get_input_columns(self, layout: FeatureLayout) -> np.ndarray:
        return np.arange(len(layout.likelihood_weights))

    def make_log_proba_function(
        self, summaries: Summaries, centroids: Centroids
    ) -> LogProbaFunction:
        return partial(self.predict_log_proba, centroids.metric.offsets)

    def label_members(self, rows: EncodedRows, summary_ids: np.ndarray) -> np.ndarray:
        return self.label_rows(rows)

    def compute_membership(self, problem: ClusteringInput) -> np.ndarray:
        return estimate_membership(self, problem)

    def retain_clusters(self, problem: ClusteringInput, retained_ids: np.ndarray) -> Self:
        return self.take_components(np.isin(self.clusters, retained_ids))

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> Self | None:
        return None if new_ids.max() >= 0 else self

    def select_summaries(self, indices: np.ndarray) -> Self:
        return self

    def apply_recoding(self, recoding: Recoding) -> Self:
        return self

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        return self

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        return self


def transfer_to_summaries(
    assigner: Assigner, problem: ClusteringInput, previous_summaries: Summaries
) -> Assigner:
    """Transfer `assigner` to the summaries of `problem` without adding a cluster."""
    return (
        assigner.update_clusters(problem, previous_summaries, np.full(len(problem.summaries), -1))
        or assigner
    )


def estimate_membership(assigner: Assigner, problem: ClusteringInput) -> np.ndarray:
    """Estimate the membership by labelling `problem.weighted_sample`."""
    rows, summary_ids = problem.weighted_sample
    cluster_weights = np.zeros((len(problem.summaries), assigner.clusters.max() + 1))
    np.add.at(
        cluster_weights, (summary_ids, assigner.label_members(rows, summary_ids)), rows.weights
    )
    return cluster_weights / cluster_weights.sum(axis=1, keepdims=True)


def reduce_by_cluster(
    clusters: np.ndarray, scores: np.ndarray, reducer: np.ufunc = np.logaddexp
) -> np.ndarray:
    """Reduce (parts, rows) `scores` to (clusters, rows), in ascending order of id."""
    order = np.argsort(clusters, kind="stable")
    starts = np.unique(clusters[order], return_index=True)[1]
    if len(starts) == len(order):
        return scores[order]
    return np.array([reducer.reduce(scores[parts]) for parts in np.split(order, starts[1:])])


def normalize_log_scores(scores: np.ndarray) -> np.ndarray:
    """Convert (clusters, rows) `scores` to log probabilities, in place."""
    scores -= scores.max(axis=0)
    scores -= np.log(np.exp(np.maximum(scores, -40)).sum(axis=0))
    return scores


def shrink_towards_uniform(
    log_probabilities: np.ndarray, rows: EncodedRows, offsets: np.ndarray
) -> np.ndarray:
    """Shrink by the proportion of imputed cells, so that a row of nulls is uniform."""
    shrinkage = (
        np.hstack([rows.missing, rows.codes == get_missing_codes(offsets)]).mean(axis=1) ** 2
    )
    incomplete = np.flatnonzero(shrinkage)
    log_probabilities[:, incomplete] = np.log(
        np.exp(log_probabilities[:, incomplete]) * (1 - shrinkage[incomplete])
        + shrinkage[incomplete] / len(log_probabilities)
    )
    return log_probabilities
