"""The merge tree over a mixture's components, by Chameleon's relative interconnectivity."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from mixclust_spark.merge.tree import build_merge_tree
from mixclust_spark.mixture.model_selection import Candidate
from mixclust_spark.summarize.summaries import renumber_groups

_GAP = 0.05  # below this interconnectivity, Ward's criterion orders the merges


class ComponentTree(NamedTuple):
    linkage: np.ndarray  # scipy's form, with 1 - interconnectivity as the height
    interconnectivity: np.ndarray  # (merges,)

    def cut_at(self, cluster_count: int) -> np.ndarray:
        """Each component's cluster, from 0."""
        leaf_count = len(self.linkage) + 1
        nodes = np.arange(leaf_count)
        for index, children in enumerate(self.linkage[: leaf_count - cluster_count, :2]):
            nodes[np.isin(nodes, children)] = leaf_count + index
        return renumber_groups(nodes)


def build_component_tree(candidate: Candidate, clusters: np.ndarray | None = None) -> ComponentTree:
    """Join the most interconnected groups first, and given `clusters`, within each of those first.

    Two groups' interconnectivity is the density summed over their border, relative to the geometric
    mean of each group's densest cross-section.
    """
    data, result = candidate.data, candidate.result
    weights = result.proportions.copy()
    clusters = np.arange(len(weights)) if clusters is None else clusters
    borders = candidate.interconnectivity * np.sqrt(np.outer(weights, weights))
    cross_sections = weights.copy()
    centroids = result.responsibilities @ data.points / weights[:, None]
    total_scatter = (data.weights @ data.points**2).sum() + 1e-30
    merged_ratios: list[float] = []

    def compute_ratios(group: int) -> np.ndarray:
        return np.minimum(borders[group] / np.sqrt(cross_sections[group] * cross_sections), 1)

    def score_merges(group: int) -> np.ndarray:
        distances = cdist(centroids[[group]], centroids, "sqeuclidean")[0]
        losses = distances * weights[group] * weights / (weights[group] + weights) / total_scatter
        return (
            np.maximum(compute_ratios(group), _GAP)
            - _GAP * losses
            + 2 * (clusters == clusters[group])
        )

    def join_groups(kept: int, other: int) -> np.ndarray:
        merged_ratios.append(compute_ratios(kept)[other])
        cross_sections[kept] = max(
            cross_sections[kept], cross_sections[other], borders[kept, other]
        )
        centroids[kept] = np.average(centroids[[kept, other]], 0, weights[[kept, other]])
        weights[kept] += weights[other]
        borders[kept] = borders[:, kept] = borders[kept] + borders[other]
        return score_merges(kept)

    linkage, _ = build_merge_tree(np.array([*map(score_merges, range(len(weights)))]), join_groups)
    linkage[:, 2] = np.maximum.accumulate(1 - np.array(merged_ratios))
    return ComponentTree(linkage, np.array(merged_ratios))
