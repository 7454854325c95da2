"""The content of the report, computed from a table or estimated without one."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.rules import fit_rules
from mixclust_spark.report.statistics import ClusterStatistics, describe_and_score
from mixclust_spark.workflows.aggregate import as_batch_table, draw_model_sample
from mixclust_spark.workflows.scores import Silhouette
from mixclust_spark.workflows.stability import BootstrapAnalysis


class ReportData(NamedTuple):
    fit: FittedModel  # with `k_scores`, even if k was given
    statistics: ClusterStatistics
    silhouette: Silhouette
    rules: pd.DataFrame | None = None  # by cluster
    stability: pd.DataFrame | None = None

    @classmethod
    def from_model(cls, fit: FittedModel, frame: Any) -> "ReportData":
        statistics, silhouette = describe_and_score(fit, frame)
        if frame is None or len(fit.clustering.ids) == 1:
            return cls(fit, statistics, silhouette)
        sample = draw_model_sample(fit, table := as_batch_table(frame))
        rules, resampling = fit_rules(fit, table, sample), BootstrapAnalysis(fit, sample, table)
        if len(fit.clustering.k_scores) < 2 and not fit.settings.guiding_param:
            fit = replace(
                fit, clustering=replace(fit.clustering, k_scores=resampling.compute_k_scores())
            )
        return cls(
            fit, statistics, silhouette, rules.set_index("cluster"), resampling.compute_stability()
        )
