"""A model's merge tree, from its components to one root, and the clusterings that cut it.

The tree is measured on rows drawn from the summaries, so any model has one, however it was edited.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixclust_spark.merge.component_tree import ComponentTree, build_component_tree
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.mixture.em import run_em
from mixclust_spark.mixture.estimator import SEARCH_ROWS, FittedMixture
from mixclust_spark.mixture.model_selection import Candidate
from mixclust_spark.mixture.sampling import Coreset, thin_rows
from mixclust_spark.model.assigners import LatentClassAssigner
from mixclust_spark.model.assigners.base import AssignedRows, Assigner
from mixclust_spark.model.assigners.nested import DELEGATED, NestedAssigner
from mixclust_spark.model.clustering import Clustering, number_clusters
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.summarize.summaries import renumber_groups
from mixclust_spark.threads import use_driver_threads

MAX_BISECTIONS = 32  # beyond the leaves; each nests one more rule in the assigner


class _Bisection(NamedTuple):
    priority: tuple[bool, float]
    mixture: FittedMixture
    row_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Its leaves are a mixture's components, and the clusters of any other assigner."""

    fitted: FittedModel

    @cached_property
    def _problem(self) -> ClusteringInput:
        problem = replace(self.fitted.stored_input, min_cluster_share=0.0)
        return self.fitted.clustering.restrict_input(problem)

    @cached_property
    def _part_leaves(self) -> np.ndarray:
        """The leaf of each part of the assigner. A component without rows has its cluster's."""
        assigner = self.fitted.clustering.assigner
        if not isinstance(assigner, LatentClassAssigner):
            return renumber_groups(assigner.clusters)
        leaves, rows = np.arange(len(assigner.clusters)), self._problem.weighted_sample[0]
        sizes = np.bincount(assigner.compute_scores(rows).argmax(axis=0), minlength=len(leaves))
        largest = (sizes + 1) * (assigner.clusters[:, None] == assigner.clusters)
        return renumber_groups(np.where(sizes > 0, leaves, largest.argmax(axis=1)))

    @cached_property
    def _row_leaves(self) -> np.ndarray:
        assigner = self.fitted.clustering.assigner.with_clusters(self._part_leaves.astype(np.int32))
        return assigner.label_members(*self._problem.weighted_sample)

    @cached_property
    def leaf_clusters(self) -> np.ndarray:
        """(leaves,) the cluster id of each."""
        firsts = np.unique(self._part_leaves, return_index=True)[1]
        return self.fitted.clustering.assigner.clusters[firsts]

    @cached_property
    def leaf_weights(self) -> np.ndarray:
        """(leaves,) they add up to each cluster's size."""
        rows, clusters = self._problem.weighted_sample[0], self.leaf_clusters
        weights = np.bincount(self._row_leaves, rows.weights, len(clusters)) + 1e-9
        sizes = np.bincount(self.fitted.clustering.ids, self.fitted.sizes)
        return weights * sizes[clusters] / np.bincount(clusters, weights)[clusters]

    @cached_property
    def tree(self) -> ComponentTree:
        leaves, leaf_count = self._row_leaves, len(self.leaf_clusters)
        if leaf_count == 1:
            return ComponentTree(np.zeros((0, 4)), np.zeros(0))
        with use_driver_threads():
            estimator = self._problem.create_estimator()
            estimator = estimator.with_variables(estimator.variables or estimator.all_variables)
            size = max(SEARCH_ROWS, 20 * leaf_count)
            indices, weights = thin_rows(leaves, estimator.rows.weights, size)
            units = np.full(len(indices), 1 / estimator.observation_count)
            data = estimator.build_training_set(Coreset(indices, weights / weights.sum(), units))
            data.min_proportion = 0
            # A leaf without rows gets a trace of every row, so that it keeps its index.
            start = (np.arange(leaf_count)[:, None] == leaves[indices]) + 1e-9
            result = run_em(data, start * data.weights, 1)
            return build_component_tree(Candidate(data, result), self.leaf_clusters)

    def to_table(self) -> pd.DataFrame:
        """One row for each node: the leaves, and then the merges in their order."""
        linkage, leaf_count = self.tree.linkage, len(self.leaf_clusters)
        weights = self.leaf_weights.tolist()
        clusters = [(id_,) for id_ in self.leaf_clusters.tolist()]
        parents = np.full(2 * leaf_count - 1, -1)
        for node, (left, right) in enumerate(linkage[:, :2].astype(int).tolist(), leaf_count):
            parents[[left, right]] = node
            weights.append(weights[left] + weights[right])
            clusters.append(tuple(sorted({*clusters[left], *clusters[right]})))
        leaf_children = np.full((leaf_count, 2), -1)
        left, right = np.vstack([leaf_children, linkage[:, :2].astype(int)]).T
        columns = {
            "left": left,
            "right": right,
            "parent": parents,
            "k": np.append(np.full(leaf_count, leaf_count), np.arange(leaf_count - 1, 0, -1)),
            "height": np.append(np.zeros(leaf_count), linkage[:, 2]),
            "rows": weights,
            "share": np.divide(weights, weights[-1]),
            "clusters": clusters,
        }
        return pd.DataFrame(columns).rename_axis("node")

    def cut_at(self, k: int) -> Clustering | None:
        """The level with `k` clusters. Below the leaves, the clearest bisection is made each time.

        None if `k` is too far below the leaves, or their rows cannot be divided so finely.
        """
        leaf_count, clustering = len(self.leaf_clusters), self.fitted.clustering
        if k > leaf_count + MAX_BISECTIONS:
            return None
        labels = self.tree.cut_at(min(k, leaf_count))[self._part_leaves].astype(np.int32)
        assigner: Assigner | None = clustering.assigner.with_clusters(labels)
        if assigner is not None and k > leaf_count:
            with use_driver_threads():
                assigner = self._bisect_leaves(assigner, k)
        if assigner is None:
            return None
        reason = f"The merge tree was cut into {k} clusters, because k was given."
        result = number_clusters(clustering, assigner, self.fitted.stored_input, reason)
        return result if len(result.ids) == k else None

    def _bisect_leaves(self, assigner: Assigner, k: int) -> Assigner | None:
        members = AssignedRows.from_input(self._problem)
        labels = assigner.label_members(members.rows, members.summary_ids)
        bisections: dict[int, _Bisection | None] = {}
        for new_id in range(int(labels.max()) + 1, k):
            for id_ in sorted(set(labels.tolist()) - set(bisections)):
                bisections[id_] = self._fit_bisection(members, np.flatnonzero(labels == id_))
            possible = {id_: fit for id_, fit in bisections.items() if fit}
            if not possible:
                return None
            id_ = max(possible, key=lambda id_: possible[id_].priority)
            _, mixture, indices = possible[id_]
            rows = members.take_rows(indices)
            inner = LatentClassAssigner(
                np.array([id_, new_id], np.int32), **mixture.assigner_parameters
            )
            labels[indices] = inner.label_rows(rows.rows)
            outer = assigner.with_clusters(
                np.where(assigner.clusters == id_, DELEGATED, assigner.clusters)
            )
            assigner = NestedAssigner.from_assigners(outer, inner.set_reference_statistics(rows))
            del bisections[id_]
        return assigner

    def _fit_bisection(self, members: AssignedRows, indices: np.ndarray) -> _Bisection | None:
        rows = members.rows.take_rows(indices)
        share = rows.weights.sum() / members.rows.weights.sum()
        observation_count = max(share * self._problem.effective_sample_size, 2)
        subset = self.fitted.build_subset_input(
            rows, members.summary_ids[indices], observation_count
        )
        if len(subset.summaries) < 2:
            return None
        estimator = self.fitted.clustering.restrict_input(subset).create_estimator()
        if not estimator.variables:
            return None
        mixture = estimator.fit_mixture(2, 2)
        if len(np.unique(mixture.predict_components(rows))) < 2:
            return None
        selection = mixture.selection
        gain = selection.best.icl - selection.baseline.icl if selection.has_clusters else 1
        return _Bisection((selection.has_clusters, share * gain), mixture, indices)
