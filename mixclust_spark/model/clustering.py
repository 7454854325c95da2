"""The clusters of a model: running a method, then numbering and size-checking its clusters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult, Verdict
from mixclust_spark.merge.methods import get_method
from mixclust_spark.model.assigners import ASSIGNERS
from mixclust_spark.model.assigners.base import Assigner, transfer_to_summaries
from mixclust_spark.model.assigners.nearest_summary import NearestSummary
from mixclust_spark.model.assigners.nested import NestedAssigner
from mixclust_spark.summarize.summaries import Summaries

_MAX_RETRIES = 3
# The diagnostics that list encoded columns, and so outlast the summaries. Only an alternative
# segmentation has "alternative", which lists the columns to which it is restricted.
COLUMN_DIAGNOSTICS = (
    "modelled",
    "separating",
    "adjusted",
    "other_views",
    "repeated",
    "alternative",
)
_CHANGED_REASON = (
    "The clusters are those of an earlier fit, but some have since appeared or retired."
)


@dataclass(frozen=True, eq=False)
class Clustering:
    assigner: Assigner
    ids: np.ndarray  # (clusters,) output ids
    membership: np.ndarray  # (summaries, clusters) proportion of each summary's weight
    selection_reason: str
    k_scores: dict[int, float] = field(default_factory=dict)
    diagnostics: dict[str, np.ndarray] = field(default_factory=dict)
    corrections: np.ndarray | None = None  # (clusters, numbers + levels): see `mean_corrections`
    verdict: Verdict | None = None  # None if the method did not set one
    names: dict[int, str] = field(default_factory=dict)  # user-assigned, by id
    # For each id that the user merged or split, the number of original clusters in it.
    edited: dict[int, int] = field(default_factory=dict)

    def get_name(self, id_: int) -> str:
        return self.names.get(id_, f"Cluster {id_}")

    @property
    def labels(self) -> np.ndarray:
        """(summaries,) the id of each summary's majority cluster."""
        return self.ids[self.membership.argmax(axis=1)]

    def with_ids(self, new_ids: np.ndarray) -> "Clustering":
        """Replace the current ids, in ascending order, by `new_ids`."""
        present = np.sort(self.ids)
        clusters = new_ids[np.searchsorted(present, self.assigner.clusters)]
        ids = new_ids[np.searchsorted(present, self.ids)]
        renamed = dict(zip(self.ids.tolist(), ids.tolist(), strict=True))
        return replace(
            self,
            assigner=self.assigner.with_clusters(clusters),
            ids=ids,
            diagnostics=_renumber_isolated(self.diagnostics, renamed),
            names={renamed[id_]: name for id_, name in self.names.items()},
            edited={renamed[id_]: count for id_, count in self.edited.items()},
        )

    def sort_by_size(self, problem: ClusteringInput) -> "Clustering":
        """Number the clusters from 0 by descending size. `ids` must be in ascending order."""
        sizes = problem.summaries.weights @ self.membership
        order = np.argsort(-np.round(sizes / sizes.sum(), 12), kind="stable")
        numbered = self.with_ids(np.argsort(order).astype(np.int32))
        return replace(numbered, ids=numbered.ids[order], membership=self.membership[:, order])

    @property
    def is_user_edited(self) -> bool:
        """Whether the user has named, merged or split a cluster, which disables reclustering."""
        return bool(self.names or self.edited)

    def restrict_input(self, problem: ClusteringInput, keep_views: bool = False) -> ClusteringInput:
        """`problem` with the covariates that these clusters were adjusted for, and without the
        columns of other views unless `keep_views` is set."""
        layout, weights = problem.layout, problem.layout.likelihood_weights.copy()
        if not keep_views:
            weights[self.diagnostics.get("other_views", [])] = 0
        covariates = tuple(np.asarray(self.diagnostics.get("adjusted", layout.covariates)).tolist())
        layout = layout._replace(likelihood_weights=weights, covariates=covariates)
        return replace(problem, planned_layout=layout)

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> "Clustering | None":
        """Transfer the clusters from `previous_summaries` to those of `problem`, and add new ones.

        `new_ids` has each summary's new cluster id, or -1. Returns None if the assigner cannot add
        a cluster.
        """
        assigner = self.assigner.update_clusters(problem, previous_summaries, new_ids)
        if assigner is None and self.is_user_edited:
            inner = transfer_to_summaries(self.assigner, problem, previous_summaries)
            assigner = NestedAssigner.from_assigners(NearestSummary(new_ids), inner)
        return None if assigner is None else self.replace_assigner(assigner, problem)

    def replace_assigner(self, assigner: Assigner, problem: ClusteringInput) -> "Clustering":
        """Use `assigner`, and keep the ids and names of the clusters that still have rows."""
        membership = assigner.compute_membership(problem)
        ids = np.flatnonzero(membership.any(axis=0)).astype(np.int32)
        has_same_ids = np.array_equal(ids, np.sort(self.ids))
        return Clustering(
            assigner.retain_clusters(problem, ids),
            ids,
            membership[:, ids],
            self.selection_reason if has_same_ids else _CHANGED_REASON,
            self.k_scores,
            {key: self.diagnostics[key] for key in COLUMN_DIAGNOSTICS if key in self.diagnostics},
            None,
            self.verdict if has_same_ids else None,
            {id_: name for id_, name in self.names.items() if id_ in ids},
            {id_: count for id_, count in self.edited.items() if id_ in ids},
        )


class _MethodOutcome(NamedTuple):
    result: ClusteringResult
    assigner: Assigner
    membership: np.ndarray

    @property
    def k(self) -> int:
        return int(self.membership.any(axis=0).sum())


def find_clusters(
    problem: ClusteringInput,
    method: str,
    k: int | None,
    options: Mapping[str, Any],
    min_size: float | None = None,
) -> Clustering:
    """Run `method`. Clusters are numbered from 0 by descending size, and reach `min_size`."""
    if k is None:
        # A method that knew `min_size` would cover the small groups by cutting up larger ones.
        unbounded = (
            replace(problem, min_cluster_share=0.0) if problem.min_cluster_share else problem
        )
        best = _merge_small_clusters(problem, _run_method(unbounded, method, k, options), min_size)
    else:
        best = _dissolve_small_clusters(problem, _run_method(problem, method, k, options), min_size)
    min_k, max_k = problem.k_range
    if k is None and not min_k <= best.k <= (max_k or best.k):
        return find_clusters(problem, method, max_k if best.k > min_k else min_k, options, min_size)
    # Dissolved clusters must not count towards k, so request as many more as were dissolved.
    requested_k = k or 0
    for _ in range(_MAX_RETRIES if k and min_size else 0):
        missing_count = (k or 0) - best.k
        if missing_count <= 0 or (requested_k := requested_k + missing_count) >= len(
            problem.summaries
        ):
            break
        retry = _dissolve_small_clusters(
            problem, _run_method(problem, method, requested_k, options), min_size, max_count=k
        )
        best = retry if retry.k > best.k else best

    return _number_outcome(problem, best)


def build_clustering(
    problem: ClusteringInput, result: ClusteringResult, min_size: float | None
) -> Clustering:
    """The clusters of `result` that reach `min_size`, numbered from 0 by descending size."""
    return _number_outcome(problem, _merge_small_clusters(problem, result, min_size))


def _number_outcome(problem: ClusteringInput, outcome: _MethodOutcome) -> Clustering:
    result, assigner, membership = outcome
    sizes = problem.summaries.weights @ membership
    present = np.flatnonzero(sizes)
    order = present[np.argsort(-np.round(sizes[present] / sizes.sum(), 12), kind="stable")]
    ids = np.full(len(sizes), -1, np.int32)
    ids[order] = np.arange(len(order))
    assigner = assigner.retain_clusters(problem, present)
    assigner = assigner.with_clusters(ids[assigner.clusters])
    is_intact = len(order) == len(np.unique(result.parameters.get("clusters", result.labels)))
    remaining = "1 cluster remains" if len(order) == 1 else f"{len(order)} clusters remain"
    return Clustering(
        assigner,
        ids[order],
        membership[:, order],
        result.selection_reason
        if is_intact
        else f"{remaining} after those that were too small joined others.",
        result.k_scores,
        _renumber_isolated(result.diagnostics, dict(enumerate(ids.tolist())) if is_intact else {}),
        None,
        result.verdict if is_intact else None,
    )


def number_clusters(
    previous: Clustering, assigner: Assigner, problem: ClusteringInput, reason: str
) -> Clustering:
    """The clusters of `assigner`, numbered from 0 by descending size, over the same columns."""
    kept = {
        key: previous.diagnostics[key] for key in COLUMN_DIAGNOSTICS if key in previous.diagnostics
    }
    kept.pop("repeated", None)
    clustering = Clustering(
        assigner, previous.ids[:0], previous.membership, "", previous.k_scores, kept
    )
    clustering = clustering.replace_assigner(assigner, problem).sort_by_size(problem)
    return replace(clustering, selection_reason=reason)


def _renumber_isolated(
    diagnostics: dict[str, np.ndarray], new_ids: Mapping[int, int]
) -> dict[str, np.ndarray]:
    """The diagnostic "isolated" lists the ids of the clusters that stand apart."""
    if "isolated" not in diagnostics:
        return diagnostics
    ids = sorted(new_ids[id_] for id_ in diagnostics["isolated"].tolist() if id_ in new_ids)
    return diagnostics | {"isolated": np.array(ids, np.int64)}


def _run_method(
    problem: ClusteringInput, name: str, k: int | None, options: Mapping[str, Any]
) -> ClusteringResult:
    count = len(problem.summaries)
    if count == 1 or k == 1:
        return ClusteringResult(np.zeros(count, int), "All rows are in one cluster.")
    if k is not None and k >= count:
        if problem.sample is not None and problem.sample.row_count > 2 * count:
            raise MixClustError(
                f"k={k:,} needs more than the {count:,} summaries of this table. Raise "
                "maxSummaries to several times k, or lower k."
            )
        return ClusteringResult(np.arange(count), "Each distinct row is a cluster of its own.")
    if problem.guide:
        return problem.guide(problem, k)
    method = get_method(name)
    return method.merge(
        problem, k, **{key: options[key] for key in options if key in method.OPTIONS}
    )


def _merge_small_clusters(
    problem: ClusteringInput, result: ClusteringResult, min_size: float | None
) -> _MethodOutcome:
    """Dissolve the clusters that would reveal their rows, then merge each one under `min_size`.

    Such a cluster stays whole, and joins the one that would take most of its rows.
    """
    assigner, weights = _create_assigner(result), problem.summaries.weights
    membership = assigner.compute_membership(problem)
    # Recorded row counts can omit duplicates, which the number of observations includes.
    shares = weights @ membership / weights.sum()
    row_counts = np.maximum(
        problem.summaries.min_row_counts @ membership,
        shares * (problem.observation_count or weights.sum()),
    )
    is_large = row_counts.round(6) >= MIN_GROUP_ROWS
    if row_counts.sum().round(6) >= MIN_PROTECTED_TABLE_ROWS and 0 < is_large.sum() < len(shares):
        assigner = assigner.retain_clusters(problem, np.flatnonzero(is_large))
        membership = assigner.compute_membership(problem)
    while (smallest := _find_undersized_cluster(problem, membership, min_size)) is not None:
        others = np.setdiff1d(np.flatnonzero(weights @ membership), smallest)
        gains = (
            weights
            @ assigner.retain_clusters(problem, others).compute_membership(problem)[:, others]
        )
        target = others[(gains - weights @ membership[:, others]).argmax()]
        clusters = assigner.clusters
        assigner = assigner.with_clusters(np.where(clusters == smallest, target, clusters))
        membership[:, target] += membership[:, smallest]
        membership[:, smallest] = 0
    return _MethodOutcome(result, assigner, membership)


def _create_assigner(result: ClusteringResult) -> Assigner:
    return ASSIGNERS[result.assigner](**{"clusters": result.labels} | result.parameters)


def _find_undersized_cluster(
    problem: ClusteringInput,
    membership: np.ndarray,
    min_size: float | None,
    max_count: int | None = None,
) -> int | None:
    """The smallest of several clusters, if it is under `min_size` or they exceed `max_count`."""
    sizes = problem.summaries.weights @ membership
    present = np.flatnonzero(sizes)
    smallest = int(present[sizes[present].argmin()])
    required = (min_size or 0) * (1 - 1e-9)
    if min_size and problem.summaries.variances.any():
        required += _compute_size_margin(problem, membership[:, smallest])
    is_valid = sizes[smallest] >= required and len(present) <= (max_count or np.inf)
    return None if is_valid or len(present) == 1 else smallest


def _dissolve_small_clusters(
    problem: ClusteringInput,
    result: ClusteringResult,
    min_size: float | None,
    max_count: int | None = None,
) -> _MethodOutcome:
    """Dissolve the smallest cluster until all reach `min_size` and at most `max_count` remain."""
    assigner = _create_assigner(result)
    while True:
        membership = assigner.compute_membership(problem)
        if (smallest := _find_undersized_cluster(problem, membership, min_size, max_count)) is None:
            return _MethodOutcome(result, assigner, membership)
        present = np.flatnonzero(membership.any(axis=0))
        assigner = assigner.retain_clusters(problem, present[present != smallest])


def _compute_size_margin(problem: ClusteringInput, proportions: np.ndarray) -> float:
    """Three standard errors of a cluster's size, whose `proportions` are sample estimates."""
    weights = problem.summaries.weights
    sampled = np.bincount(problem.weighted_sample[1], minlength=len(weights))
    variance_factors = weights * np.maximum(weights - sampled, 0) / sampled
    return 3 * float(np.sqrt(variance_factors @ (proportions * (1 - proportions))))
