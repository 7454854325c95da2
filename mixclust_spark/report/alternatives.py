"""Segmentations side by side: what drives each, its verdict, and the spread of the outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.errors import MixClustError
from mixclust_spark.mixture.alternatives import compute_overlap
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.statistics import ClusterStatistics, describe_clusters
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import as_batch_table, draw_model_sample

_MAX_DRIVERS = 4
_DRIVER_SHARE = 0.8  # of the variance between the clusters


def compare_models(models: Sequence[FittedModel], frame: Any) -> pd.DataFrame:
    """A row for each of `models`. The overlaps are with the first, on a sample of `frame`."""
    if any(model.plan.fields != models[0].plan.fields for model in models):
        raise MixClustError(
            "The alternatives must read the same columns as this model, as those of "
            "findAlternatives do."
        )
    sample = draw_model_sample(models[0], as_batch_table(frame))
    records, reference = [], None
    for model in models:
        statistics = describe_clusters(model, frame)
        with use_driver_threads():
            rows = model.plan.encoder.encode_rows(model.plan.to_raw(sample.values))
            labels, verdict = model.labeller.label(rows), model.verdict
        reference = labels if reference is None else reference
        record = {
            "k": len(model.clustering.ids),
            "columns": ", ".join(_list_drivers(statistics)),
            "verdict": verdict,
            "overlap": compute_overlap(labels, reference, sample.weights),
            "smallest_share": statistics.proportions.min(),
        }
        for outcome in statistics.outcomes:
            means = pd.Series(outcome.means).where(statistics.disclosable)
            record |= {f"{outcome.title} min": means.min(), f"{outcome.title} max": means.max()}
        records.append(record)
    return pd.DataFrame(records).rename_axis("alternative")


def _list_drivers(statistics: ClusterStatistics) -> list[str]:
    importances = statistics.heading_importances
    count = np.searchsorted(np.cumsum(list(importances.values())), _DRIVER_SHARE) + 1
    return list(importances)[: min(int(count), _MAX_DRIVERS)] if len(statistics.ids) > 1 else []
