"""Cluster stability under resampling, by Hennig's cluster-wise Jaccard index."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.backends.protocol import Table
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.sample import Sample
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.merge.methods.mixture import merge_components
from mixclust_spark.mixture.estimator import MixtureEstimator
from mixclust_spark.mixture.resampling import fit_resample
from mixclust_spark.mixture.sampling import Coreset, thin_rows
from mixclust_spark.model.assigners import LatentClassAssigner
from mixclust_spark.model.clustering import find_clusters
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.progress import log_stage
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import as_batch_table, draw_model_sample
from mixclust_spark.workflows.guidance import read_model_guide
from mixclust_spark.workflows.sampling import EncodedSample

RESAMPLE_COUNT = 6
READING_THRESHOLDS = {"stable": 0.85, "doubtful": 0.6, "accidental": 0.0}  # lower bounds

_RESAMPLED_ROWS = 2500
_ROWS_PER_CLUSTER = 60
_EVALUATION_MULTIPLE = 3  # the number of compared rows, in resample sizes
_ROWS_PER_SUMMARY = 10
_MIN_CONFUSED_SHARE = 0.1  # of a cluster's rows


def compute_stability(fitted: FittedModel, frame: Any) -> pd.DataFrame:
    table = as_batch_table(frame)
    return BootstrapAnalysis(fitted, draw_model_sample(fitted, table), table).compute_stability()


class BootstrapAnalysis:
    """Clusters resamples of a table by the model's method and column plan."""

    def __init__(self, fitted: FittedModel, sample: Sample, table: Table) -> None:
        self.fitted, self.ids, settings = fitted, np.sort(fitted.clustering.ids), fitted.settings
        _, rows, observations = EncodedSample.from_sample(
            sample, fitted.plan, settings.weightsAreCounts
        )
        self.part_counts = np.array(
            [fitted.clustering.edited.get(id_, 1) for id_ in self.ids.tolist()]
        )
        self.size = max(_RESAMPLED_ROWS, _ROWS_PER_CLUSTER * int(self.part_counts.sum()))
        labels = fitted.labeller.label(rows)
        selected, weights = thin_rows(labels, rows.weights, _EVALUATION_MULTIPLE * self.size)
        self.rows, self.labels = (
            rows.take_rows(selected)._replace(weights=weights),
            labels[selected],
        )
        self.multiplicity = max(observations / rows.row_count, 1)  # observations per row
        # If `auto` chose a mixture, the search for density-based clusters is not repeated.
        is_mixture = isinstance(fitted.clustering.assigner, LatentClassAssigner)
        self.method = "mixture" if settings.method == "auto" and is_mixture else settings.method
        # A resample of a mixture starts from its clusters. Any other guided fit needs its guide.
        self.guide = None if is_mixture else read_model_guide(fitted, table)

    def compute_stability(self) -> pd.DataFrame:
        """A cluster that was merged from n clusters is compared with a union of n."""
        cluster_indices, count = np.searchsorted(self.ids, self.labels), len(self.ids)
        present = np.unique(cluster_indices)
        jaccard_indices, mixing = np.full((RESAMPLE_COUNT, count), np.nan), np.zeros((count, count))
        with log_stage("Resampling"), use_driver_threads():
            for iteration in range(RESAMPLE_COUNT):
                resampled_labels = self._label_by_resample(
                    iteration, int(self.part_counts[present].sum())
                )
                contingency = np.zeros((count, resampled_labels.max() + 1))
                np.add.at(contingency, (cluster_indices, resampled_labels), self.rows.weights)
                for index in present:
                    jaccard_indices[iteration, index] = _compute_jaccard(
                        contingency, index, self.part_counts[index]
                    )
                mixing += contingency / np.maximum(contingency.sum(axis=0), 1e-300) @ contingency.T
        means, shares = (
            jaccard_indices.mean(axis=0),
            mixing / np.maximum(mixing.sum(1)[:, None], 1e-300),
        )
        np.fill_diagonal(shares, 0)
        confused_ids = np.where(
            shares.max(axis=1) >= _MIN_CONFUSED_SHARE, self.ids[shares.argmax(axis=1)], -1
        )
        readings = [
            next(
                (word for word, threshold in READING_THRESHOLDS.items() if mean >= threshold),
                "no rows",
            )
            for mean in means
        ]
        return pd.DataFrame(
            {
                "stability": means,
                "reading": readings,
                "confusedWith": confused_ids.astype(np.int64),
            },
            pd.Index(self.ids.astype(np.int64), name="cluster"),
        )

    def compute_k_scores(self) -> dict[int, float]:
        """The score of each k in a fit where k is not given."""
        with log_stage("Scoring other k"), use_driver_threads():
            options = self.fitted.settings.methodParams or {}
            return find_clusters(self._build_input(self.rows), self.method, None, options).k_scores

    def _label_by_resample(self, iteration: int, k: int) -> np.ndarray:
        """Label all rows by the clusters of one resample, weighted by the Bayesian bootstrap."""
        generator = np.random.default_rng([self.fitted.settings.seed % 2**32, iteration])
        order, rows = generator.permutation(self.rows.row_count), self.rows
        weights = rows.weights * generator.gamma(
            self.multiplicity, 1 / self.multiplicity, rows.row_count
        )
        selected, weights = thin_rows(self.labels[order], weights[order], self.size)
        if k > 1 and self.guide is None and (estimator := self._estimator):
            units = np.full(len(selected), 1 / (self.multiplicity * len(selected)))
            resample = Coreset(order[selected], weights / weights.sum(), units)
            parts = self._part_labels
            count = max(k, len(np.unique(parts)))
            mixture = fit_resample(estimator, resample, parts, count)
            return merge_components(mixture, k, k)[mixture.predict_components(rows)]
        problem = self._build_input(rows.take_rows(order[selected])._replace(weights=weights))
        if guide := self.guide:
            factors = generator.exponential(size=guide.rows.row_count)
            guide = guide._replace(rows=guide.rows._replace(weights=guide.rows.weights * factors))
            problem = replace(problem, guide=guide.merge)
        min_size = self.fitted.build_clustering_input().min_cluster_share * weights.sum()
        clustering = find_clusters(
            problem, self.method, k, self.fitted.settings.methodParams or {}, min_size
        )
        return clustering.assigner.make_label_function(
            Centroids(problem.summaries, problem.metric)
        )(rows)

    @cached_property
    def _part_labels(self) -> np.ndarray:
        """Each row's component, where the fit merged several into one cluster."""
        assigner = self.fitted.clustering.assigner
        if isinstance(assigner, LatentClassAssigner) and not self.fitted.clustering.edited:
            return assigner.compute_scores(self.rows).argmax(axis=0)
        return self.labels

    @cached_property
    def _estimator(self) -> MixtureEstimator | None:
        if self.method != "mixture":
            return None
        count = self.multiplicity * self.rows.row_count
        problem = self.fitted.build_subset_input(self.rows, self.labels, count)
        estimator = self.fitted.clustering.restrict_input(problem).create_estimator()
        return estimator if estimator.variables else None

    def _build_input(self, rows: EncodedRows) -> ClusteringInput:
        """Summarize `rows`, which are in random order, around the first few of them."""
        metric, leaders = self.fitted.metric, rows.take_rows(slice(self.size // _ROWS_PER_SUMMARY))
        leading = Summaries.from_rows(leaders, np.arange(leaders.row_count), metric.level_count)
        groups = Centroids(leading, metric).find_nearest_indices(rows)
        problem = self.fitted.build_subset_input(rows, groups, self.multiplicity * rows.row_count)
        return self.fitted.clustering.restrict_input(problem)


def _compute_jaccard(contingency: np.ndarray, index: int, part_count: int) -> float:
    """The Jaccard index of cluster `index` with its best union of up to `part_count` clusters."""
    overlaps, sizes = contingency[index], contingency.sum(axis=0)
    single_indices = overlaps / (overlaps.sum() + sizes - overlaps)
    order = np.argsort(-single_indices, kind="stable")[:part_count]
    intersections = overlaps[order].cumsum()
    return float((intersections / (overlaps.sum() + sizes[order].cumsum() - intersections)).max())
