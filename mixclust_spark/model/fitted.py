"""The result of a fit. It holds no sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import Field
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.merge.interface import ClusteringInput, Verdict
from mixclust_spark.merge.isolation import compute_isolation
from mixclust_spark.merge.outlier_thresholds import OutlierThresholds
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.dependence_search import build_dependence_scorer
from mixclust_spark.model.dependences import Dependence
from mixclust_spark.model.event_aggregation import EventAggregation
from mixclust_spark.model.histograms import Histograms
from mixclust_spark.model.labelling import Labeller
from mixclust_spark.model.outliers import OutlierScorer
from mixclust_spark.model.settings import Settings
from mixclust_spark.summarize.inverted_index import InvertedFileIndex, build_centroids
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries, renumber_groups


@dataclass(frozen=True, eq=False)
class FittedModel:
    settings: Settings
    plan: ColumnPlan
    metric: Metric
    summaries: Summaries
    max_cost: float  # the highest cost at which a summary absorbs a row
    clustering: Clustering
    next_id: int  # the lowest cluster id that this model and those before it never used
    shortlists: InvertedFileIndex | None = (
        None  # for a table larger than the sample, until an update
    )
    alignment: Alignment | None = None  # with the model whose ids it inherited
    # (summaries,) the baseline weights, if updates or refits have followed the fit.
    stored_baseline_weights: np.ndarray | None = None
    # Plain JSON values that the command keeps with a model, such as how its file was read.
    provenance: dict[str, Any] = field(default_factory=dict)
    outlier_rate: float | None = None  # among the fitted rows; format 1 did not record it
    extremes: OutlierThresholds | None = None  # format 1 did not record them
    histograms: Histograms | None = None  # formats 1 and 2 did not record them
    batch_means: np.ndarray | None = None  # (numbers,) encoded, of the last update's rows
    dependences: tuple[Dependence, ...] = ()  # that outlier scores test; none in formats 1 and 2
    events: EventAggregation | None = None  # if set, the plan's columns are features of entities

    @property
    def input_fields(self) -> Sequence[Field]:
        """The fields that are read from a user's table."""
        return (self.events or self.plan).fields

    @property
    def baseline_weights(self) -> np.ndarray:
        """(summaries,) the weights against which a new group's growth is measured."""
        return (
            self.summaries.weights
            if self.stored_baseline_weights is None
            else self.stored_baseline_weights
        )

    def get_histograms(self, draw_rows: Callable[[], EncodedRows]) -> Histograms:
        """The stored histograms, or else an estimate for which `draw_rows` gives some new rows."""
        if self.histograms:
            return self.histograms
        missing = np.array([c.missing_rate + c.unlisted_rate for c in self.plan.numbers])
        return Histograms.from_synthetic_rows(self.synthetic_rows, draw_rows(), missing)

    @property
    def fitted_outlier_rate(self) -> float:
        if self.outlier_rate is None:
            return self.outlier_scorer.compute_outlier_rate(self.synthetic_rows)
        return self.outlier_rate

    @cached_property
    def synthetic_rows(self) -> EncodedRows:
        """Rows drawn from the summaries, as a substitute for the fitted rows."""
        return self.stored_input.weighted_sample[0]

    @cached_property
    def stored_input(self) -> ClusteringInput:
        return self.build_clustering_input()

    def build_clustering_input(self, settings: Settings | None = None) -> ClusteringInput:
        """The input for clustering the stored summaries again."""
        settings = settings or self.settings
        return ClusteringInput(
            self.summaries,
            self.metric,
            settings.seed % 2**32,
            planned_layout=self.plan.layout,
            observation_count=None if settings.has_count_weights else len(self.summaries),
            k_range=(settings.minK, settings.maxK),
            min_cluster_share=settings.get_min_cluster_share(self.summaries.weights.sum()),
        )

    def build_subset_input(
        self, rows: EncodedRows, groups: np.ndarray, observations: float
    ) -> ClusteringInput:
        """The input for clustering only `rows`, with one summary for each of `groups`."""
        groups = renumber_groups(groups)
        return replace(
            self.build_clustering_input(),
            summaries=Summaries.from_rows(rows, groups, self.metric.level_count),
            sample=rows,
            summary_ids=groups,
            observation_count=observations,
            k_range=(1, None),
            min_cluster_share=0.0,
            weights_are_sizes=not self.settings.has_count_weights,
        )

    @cached_property
    def verdict(self) -> Verdict:
        if len(self.clustering.ids) == 1:
            return "none"
        if self.clustering.verdict:
            return self.clustering.verdict
        from mixclust_spark.merge.verdict import classify_separation

        problem = self.clustering.restrict_input(self.build_clustering_input())
        assigner = self.clustering.assigner
        return classify_separation(
            problem, self.clustering.labels, assigner.label_members(*problem.weighted_sample)
        )

    @property
    def sizes(self) -> np.ndarray:
        """The weight of each of `clustering.ids`."""
        return self.summaries.weights @ self.clustering.membership

    @cached_property
    def centres(self) -> Centroids:
        return build_centroids(self.summaries, self.metric, self.max_cost, self.shortlists)

    @cached_property
    def labeller(self) -> Labeller:
        return Labeller(
            self.plan.encoder, self.clustering.assigner.make_label_function(self.centres)
        )

    @cached_property
    def outlier_scorer(self) -> OutlierScorer:
        other = self.plan.layout.other_codes[: len(self.plan.categories)]
        unseen = np.zeros(self.metric.level_count, bool)
        unseen[other] = [column.unlisted_rate == 0 for column in self.plan.categories]
        # "other" is an ordinary level if the table has values that the sample missed.
        weights = self.summaries.weights
        unseen &= weights @ self.summaries.level_frequencies < 0.005 * weights.sum()
        isolated, unusual = compute_isolation(self.summaries, self.metric)
        extremes = self.extremes or OutlierThresholds.from_format_1(self.summaries)
        dependences = build_dependence_scorer(self.plan, self.dependences)
        return OutlierScorer(
            self.plan.encoder, self.centres, isolated, unusual, unseen, extremes, dependences
        )
