"""The summarizing pass over a whole table, which a fit and a refit share."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.histograms import Histograms
from mixclust_spark.model.settings import Settings
from mixclust_spark.summarize.initialization import InitialSummaries, assign_to_summaries
from mixclust_spark.summarize.inverted_index import (
    InvertedFileIndex,
    build_centroids,
    build_inverted_index,
)
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.partitions import SummaryPass
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows.sampling import NO_ROWS_ON_REREAD


class SummarizedTable(NamedTuple):
    summaries: Summaries
    max_cost: float
    shortlists: InvertedFileIndex | None
    centres: Centroids
    sample: EncodedRows
    summary_ids: np.ndarray  # the summary that absorbed each row of the sample
    is_complete: bool  # the sample holds every distinct row

    def build_clustering_input(
        self, settings: Settings, plan: ColumnPlan, observations: float
    ) -> ClusteringInput:
        summaries, rows = self.summaries, self.sample
        nearest = self.summary_ids if self.is_complete else self.centres.find_nearest_indices(rows)
        return ClusteringInput(
            summaries,
            self.centres.metric,
            settings.seed % 2**32,
            rows if self.is_complete else summaries.reweight_sample(rows, nearest),
            nearest,
            plan.layout,
            observations,
            (settings.minK, settings.maxK),
            settings.get_min_cluster_share(summaries.weights.sum()),
            not settings.has_count_weights,
        )

    def build_model(
        self,
        settings: Settings,
        plan: ColumnPlan,
        problem: ClusteringInput,
        clustering: Clustering,
        next_id: int,
    ) -> FittedModel:
        """The model before `finalize_fit`."""
        assert problem.sample is not None
        return FittedModel(
            settings,
            plan,
            problem.metric,
            self.summaries,
            self.max_cost,
            clustering,
            next_id,
            self.shortlists,
            histograms=Histograms.from_rows(problem.sample),
        )


def get_start_capacity(settings: Settings, sample: Sample) -> int:
    """The number of starting summaries. The rest of `maxSummaries` is for uncovered rows."""
    budget = settings.maxSummaries
    return budget if sample.is_complete else budget - budget // 10


def summarize_table(
    table: Table,
    weighting: Weighting,
    settings: Settings,
    plan: ColumnPlan,
    metric: Metric,
    start: InitialSummaries,
    sample: EncodedRows,
    whole: bool,
) -> SummarizedTable:
    (initial, max_cost), shortlists = start, None
    if whole:
        summaries, summary_ids = assign_to_summaries(initial, sample, metric)
    else:
        initial_centers = build_centroids(
            initial, metric, max_cost, build_inverted_index(initial, metric, sample)
        )
        summarizer, budget = settings.summarizer, settings.maxSummaries
        summary_pass = SummaryPass(
            plan.encoder, initial_centers, max_cost, weighting.units, summarizer, budget
        )
        summaries = summary_pass.collect_summaries(
            table.map_reduce(plan, weighting, summary_pass.map, summary_pass.reduce)
        )
        if len(summaries) == 0:
            raise MixClustError(NO_ROWS_ON_REREAD)
        successors = metric.find_nearest(initial.centroids, summaries.centroids)
        summary_ids = successors[initial_centers.find_nearest_indices(sample)]
        shortlists = build_inverted_index(summaries, metric, sample)
    centres = build_centroids(summaries, metric, max_cost, shortlists)
    return SummarizedTable(summaries, max_cost, shortlists, centres, sample, summary_ids, whole)
