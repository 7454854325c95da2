"""The input and the result of every clustering method."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.features.variables import round_to_observed
from mixclust_spark.summarize.summaries import Summaries

if TYPE_CHECKING:
    from mixclust_spark.mixture.estimator import MixtureEstimator

type Verdict = Literal["separate", "overlapping", "continuum", "none"]

_MAX_LOW_DIMENSIONS = 3
_QUANTILE_SUMMARIES = 50
_DISTANCE_CAP_QUANTILE = 0.4  # of the distances between rows
_SYNTHETIC_ROWS = 20_000
_MAX_OBSERVATIONS = 50_000  # with more, any misspecification would be significant


@dataclass(frozen=True, eq=False)
class ClusteringInput:
    """Methods share the cached arrays of one instance, and must not modify them."""

    summaries: Summaries
    metric: Metric
    seed: int = 0  # never negative
    # Rows in random order, weighted so that those of each summary add up to its weight, and the
    # summary of each. A saved model has no sample, and some summaries may have no row in it.
    sample: EncodedRows | None = None
    summary_ids: np.ndarray | None = None
    planned_layout: FeatureLayout | None = None
    observation_count: float | None = None  # independent; by default the total weight
    k_range: tuple[int, int | None] = (1, None)  # applies if k is not given
    min_cluster_share: float = 0.0  # of the total weight
    weights_are_sizes: bool = False  # the sample's weights are not counts
    # The space of `distances`: the metric's, or that of the summaries' `coordinates`.
    space: Literal["distance", "numbers", "factors"] = "distance"
    coordinates: np.ndarray | None = None
    # If set, it runs in place of the method, with the arguments of `MergeMethod.merge`.
    guide: "Callable[[ClusteringInput, int | None], ClusteringResult] | None" = None

    @cached_property
    def layout(self) -> FeatureLayout:
        return self.planned_layout or FeatureLayout.create_default(
            self.summaries.means.shape[1], self.metric.offsets
        )

    @property
    def effective_sample_size(self) -> float:
        count = self.observation_count or max(self.summaries.weights.sum(), len(self.summaries))
        return float(min(count, _MAX_OBSERVATIONS))

    def create_estimator(self) -> "MixtureEstimator":
        from mixclust_spark.mixture.estimator import MixtureEstimator  # executors lack scipy

        return MixtureEstimator(
            self.weighted_sample[0],
            self.layout,
            self.effective_sample_size,
            self.min_cluster_share,
            self.weights_are_sizes,
        )

    @cached_property
    def distances(self) -> np.ndarray:
        """(summaries, summaries), symmetric, with 0 on the diagonal."""
        if self.coordinates is not None:
            from scipy.spatial.distance import pdist, squareform

            return squareform(pdist(self.coordinates))
        costs = self.metric.compute_pairwise_costs(
            self.summaries.centroids, self.summaries.centroids
        )
        distances = self.metric.to_distance((costs + costs.T) / 2)
        np.fill_diagonal(distances, 0)
        return distances

    @property
    def is_high_dimensional(self) -> bool:
        """Whether the space has too many dimensions for summaries to resolve cluster borders."""
        is_wide = self.coordinates is not None and self.coordinates.shape[1] > _MAX_LOW_DIMENSIONS
        return is_wide or self.space == "factors"

    @cached_property
    def bounded_distances(self) -> np.ndarray:
        """`distances`, capped in a high-dimensional space so that no wide gap dominates."""
        if not self.is_high_dimensional:
            return self.distances
        step, weights = -(-len(self.summaries) // _QUANTILE_SUMMARIES), self.summaries.weights
        lengths, shares = self.distances[::step].ravel(), np.outer(weights[::step], weights).ravel()
        return np.minimum(
            self.distances,
            compute_quantiles(lengths, shares * (lengths > 0), _DISTANCE_CAP_QUANTILE) or np.inf,
        )

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(summaries, summaries - 1) the indices of the other summaries, nearest first."""
        distances = self.distances - np.eye(len(self.summaries))
        return np.argsort(distances, axis=1, kind="stable")[:, 1:]

    @cached_property
    def points(self) -> np.ndarray:
        """(summaries, dimensions): the summaries in a Euclidean space that follows the metric."""
        means, frequencies = self.summaries.centroids
        return np.hstack(
            [
                means,
                *(
                    frequencies[:, span] @ level_points
                    for span, level_points in self.metric.embed_levels()
                ),
            ]
        )

    @cached_property
    def weighted_sample(self) -> tuple[EncodedRows, np.ndarray]:
        """Weighted rows that cover every summary, and the summary index of each row.

        They are those of `sample`, and synthetic rows for each summary that has none in it.
        """
        rows_per_summary, sampled_ids = (
            max(_SYNTHETIC_ROWS // len(self.summaries), 1),
            self.summary_ids,
        )
        unsampled = np.setdiff1d(
            np.arange(len(self.summaries)), [] if sampled_ids is None else sampled_ids
        )
        summaries = self.summaries
        counts = np.where(summaries.has_variation, rows_per_summary, 1)
        synthetic_ids = np.repeat(unsampled, counts[unsampled])
        synthetic = self._draw_rows(synthetic_ids, (summaries.weights / counts)[synthetic_ids])
        if self.sample is None or sampled_ids is None:
            return synthetic, synthetic_ids
        # Unrounded synthetic values would make a rounded column look continuous, with gaps.
        for column in range(synthetic.numbers.shape[1] if synthetic.row_count else 0):
            synthetic.numbers[:, column] = round_to_observed(
                synthetic.numbers[:, column], self.sample.numbers[:, column]
            )
        rows = EncodedRows(*map(np.concatenate, zip(self.sample, synthetic, strict=True)))
        return rows, np.concatenate([sampled_ids, synthetic_ids])

    def _draw_rows(self, indices: np.ndarray, weights: np.ndarray) -> EncodedRows:
        summaries, generator = self.summaries, np.random.default_rng(self.seed)
        numbers = generator.normal(summaries.means[indices], np.sqrt(summaries.variances[indices]))
        codes = np.empty((len(indices), len(self.metric.offsets) - 1), np.int32)
        for column, (start, end) in enumerate(pairwise(self.metric.offsets)):
            cumulative = summaries.level_frequencies[:, start : end - 1].cumsum(axis=1)[indices]
            codes[:, column] = start + (cumulative <= generator.random((len(indices), 1))).sum(
                axis=1
            )
        indicators = self.layout.indicator_indices
        missing = np.zeros(numbers.shape, bool)
        missing[:, indicators >= 0] = (codes == self.layout.missing_codes)[
            :, indicators[indicators >= 0]
        ]
        return EncodedRows(numbers.astype(np.float32), codes, weights, missing)


@dataclass(frozen=True, eq=False)
class ClusteringResult:
    """A method's clusters, with any non-negative labels, and its diagnostics."""

    labels: np.ndarray  # (summaries,)
    selection_reason: str  # a sentence on the procedure and the choice of k
    k_scores: dict[int, float] = field(default_factory=dict)  # higher is better
    # Arrays for plots. "tree" is a scipy linkage matrix, and "tree_leaves" each summary's leaf.
    # "density", "separation" and "centres" are the decision graph of density peaks.
    diagnostics: dict[str, np.ndarray] = field(default_factory=dict)
    # A key of `model.assigners.ASSIGNERS`, and the fields of that class. Its `clusters` are
    # `labels`, unless `parameters` has them.
    assigner: str = "nearest_summary"
    parameters: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None  # if None, it is computed from `labels`
