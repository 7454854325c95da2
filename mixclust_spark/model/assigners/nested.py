"""Labels a row by one assigner, which can delegate it to a second."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.assigners.base import (
    AssignedRows,
    Assigner,
    LabelFunction,
    LogProbaFunction,
    estimate_membership,
    reduce_by_cluster,
    transfer_to_summaries,
)
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries

DELEGATED = -1


@dataclass(frozen=True, eq=False)
class NestedAssigner:
    """`outer` delegates the rows that it labels 0 to `inner`. Both number their clusters from 0.

    After a split, `outer` is the previous assigner. After a refit adds a cluster, `inner` is. In
    both cases no row moves between the other clusters.
    """

    saved_as: ClassVar[Mapping[str, str]] = {"outer": "outer", "inner": "inner"}

    clusters: np.ndarray  # the ids of the labels 0, 1, ... of `inner`, then 1, 2, ... of `outer`
    outer: Assigner
    inner: Assigner

    @classmethod
    def from_assigners(cls, outer: Assigner, inner: Assigner) -> Assigner:
        """Combine two assigners that give cluster ids. `outer` can also give `DELEGATED`."""
        if np.all(outer.clusters == DELEGATED):
            return inner
        if DELEGATED not in outer.clusters:
            return outer
        (outer_ids, outer_labels), (inner_ids, inner_labels) = (
            np.unique(assigner.clusters, return_inverse=True) for assigner in (outer, inner)
        )
        return cls(
            np.append(inner_ids, outer_ids[1:]).astype(np.int32),
            outer.with_clusters(outer_labels.astype(np.int32)),
            inner.with_clusters(inner_labels.astype(np.int32)),
        )

    @property
    def inner_ids(self) -> np.ndarray:
        """The cluster id of each label of `inner`."""
        return self.clusters[: self.inner.clusters.max() + 1]

    @property
    def outer_ids(self) -> np.ndarray:
        """The cluster id of each label of `outer`."""
        return np.append(np.int32(DELEGATED), self.clusters[len(self.inner_ids) :])

    def with_clusters(self, clusters: np.ndarray) -> Self:
        return replace(self, clusters=clusters)

    def make_label_function(self, centroids: Centroids) -> LabelFunction:
        return partial(
            self._label_rows,
            self.outer.make_label_function(centroids),
            self.inner.make_label_function(centroids),
        )

    def get_input_columns(self, layout: FeatureLayout) -> np.ndarray:
        return np.arange(len(layout.likelihood_weights))

    def make_log_proba_function(
        self, summaries: Summaries, centroids: Centroids
    ) -> LogProbaFunction:
        outer, inner = (
            assigner.make_log_proba_function(summaries, centroids)
            for assigner in (self.outer, self.inner)
        )
        return partial(self._predict_log_proba, outer, inner)

    def label_members(self, rows: EncodedRows, summary_ids: np.ndarray) -> np.ndarray:
        outer_labels = self.outer.label_members(rows, summary_ids)
        is_delegated = outer_labels == 0
        return self._map_to_ids(
            outer_labels,
            self.inner.label_members(rows.take_rows(is_delegated), summary_ids[is_delegated]),
        )

    def compute_membership(self, problem: ClusteringInput) -> np.ndarray:
        return estimate_membership(self, problem)

    def retain_clusters(self, problem: ClusteringInput, retained_ids: np.ndarray) -> Assigner:
        inner, outer = (np.isin(ids, retained_ids) for ids in (self.inner_ids, self.outer_ids))
        outer[0] = inner.any()
        assigners = [self.outer.retain_clusters(problem, np.flatnonzero(outer)), self.inner]
        if inner.any():
            assigners[1] = self.inner.retain_clusters(problem, np.flatnonzero(inner))
        return self._replace_assigners(*assigners)

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> Assigner | None:
        assigners = (
            transfer_to_summaries(assigner, problem, previous_summaries)
            for assigner in (self.outer, self.inner)
        )
        return None if new_ids.max() >= 0 else self._replace_assigners(*assigners)

    def select_summaries(self, indices: np.ndarray) -> Assigner:
        return self._replace_assigners(
            *(assigner.select_summaries(indices) for assigner in (self.outer, self.inner))
        )

    def apply_recoding(self, recoding: Recoding) -> Self:
        return replace(
            self,
            outer=self.outer.apply_recoding(recoding),
            inner=self.inner.apply_recoding(recoding),
        )

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        inner = self.inner.set_reference_statistics(self._select_delegated(members))
        return replace(self, outer=self.outer.set_reference_statistics(members), inner=inner)

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        inner = self.inner.apply_moment_shift(self._select_delegated(members), step)
        return replace(self, outer=self.outer.apply_moment_shift(members, step), inner=inner)

    def _replace_assigners(self, outer: Assigner, inner: Assigner) -> Assigner:
        """Replace both assigners. The new ones can lack some clusters."""
        return self.from_assigners(
            outer.with_clusters(self.outer_ids[outer.clusters]),
            inner.with_clusters(self.inner_ids[inner.clusters]),
        )

    def _select_delegated(self, members: AssignedRows) -> AssignedRows:
        return members.take_rows(self.outer.label_members(members.rows, members.summary_ids) == 0)

    def _map_to_ids(self, outer_labels: np.ndarray, inner_labels: np.ndarray) -> np.ndarray:
        """Map labels to cluster ids. `inner_labels` covers only the delegated rows."""
        ids = self.outer_ids[outer_labels]
        ids[outer_labels == 0] = self.inner_ids[inner_labels]
        return ids

    def _label_rows(
        self, outer: LabelFunction, inner: LabelFunction, rows: EncodedRows
    ) -> np.ndarray:
        outer_labels = outer(rows)
        return self._map_to_ids(outer_labels, inner(rows.take_rows(outer_labels == 0)))

    def _predict_log_proba(
        self, outer: LogProbaFunction, inner: LogProbaFunction, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        (outer_labels, outer_logs), (inner_labels, inner_logs) = outer(rows), inner(rows)
        log_probabilities = np.vstack([inner_logs + outer_logs[0], outer_logs[1:]])
        return self._map_to_ids(outer_labels, inner_labels[outer_labels == 0]), reduce_by_cluster(
            self.clusters, log_probabilities
        )
