"""The objects that are serialized to the executors to label rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mixclust_spark.features.encode import EncodedRows, Encoder
from mixclust_spark.model.assigners.base import LabelFunction, LogProbaFunction
from mixclust_spark.model.outliers import OutlierComponents, OutlierScorer

# Takes the rows, the index of each row's cluster in `ids`, and the outlier components, if any.
type ExplanationFunction = Callable[[EncodedRows, np.ndarray, OutlierComponents | None], pa.Array]

# Keyed by the param that names the column, or by its name in the output of `explain`.
OUTPUT_TYPES = {
    "predictionCol": pa.int32(),
    "nameCol": pa.string(),
    "probabilityCol": pa.list_(pa.float64()),
    "outlierCol": pa.float64(),
    "confidence": pa.float64(),
    "runnerUp": pa.int32(),
    "unusualColumns": pa.string(),
}

_MAX_PROBABILITIES_PER_CHUNK = 2_000_000


@dataclass(frozen=True, eq=False)
class Labeller:
    encoder: Encoder
    label: LabelFunction


@dataclass(frozen=True, eq=False)
class RowOutputs:
    """Computes `requested_columns` from raw cells. Fields that they do not need are None."""

    requested_columns: Sequence[str]
    labeller: Labeller
    ids: np.ndarray  # ascending
    names: Sequence[str]
    predict_log_proba: LogProbaFunction | None = None
    scorer: OutlierScorer | None = None
    explain_rows: ExplanationFunction | None = None

    def __call__(self, raw: np.ndarray) -> list[pa.Array]:
        rows = self.labeller.encoder.encode_rows(raw)
        chunk_size = (
            _MAX_PROBABILITIES_PER_CHUNK // len(self.ids)
            if self.predict_log_proba
            else rows.row_count or 1
        )
        parts = [self._compute_columns(chunk) for chunk in rows.iter_chunks(chunk_size)]
        return [pa.concat_arrays([part[name] for part in parts]) for name in self.requested_columns]

    def _compute_columns(self, rows: EncodedRows) -> dict[str, pa.Array]:
        labels, log_probabilities = (
            self.predict_log_proba(rows)
            if self.predict_log_proba
            else (self.labeller.label(rows), None)
        )
        columns = {"predictionCol": pa.array(labels.astype(np.int32, copy=False))}
        if len(self.requested_columns) == 1:
            return columns
        cluster_indices, components = np.searchsorted(self.ids, labels), None
        if "nameCol" in self.requested_columns:
            columns["nameCol"] = pa.array(self.names, pa.string()).take(cluster_indices)
        if self.scorer:
            components = self.scorer.compute_components(rows)
            columns["outlierCol"] = pa.array(components.scores)
        if log_probabilities is not None and "probabilityCol" in self.requested_columns:
            starts = np.arange(rows.row_count + 1, dtype=np.int32) * len(self.ids)
            probabilities = np.exp(log_probabilities.T, dtype=np.float64).clip(max=1).ravel()
            columns["probabilityCol"] = pa.ListArray.from_arrays(starts, probabilities)
        if log_probabilities is not None and self.explain_rows:
            assigned = cluster_indices, np.arange(rows.row_count)
            columns["confidence"] = pa.array(
                np.exp(log_probabilities[assigned], dtype=np.float64).clip(max=1)
            )
            log_probabilities[assigned] = -np.inf
            runner_up = (
                self.ids[log_probabilities.argmax(axis=0)]
                if len(log_probabilities) > 1
                else np.full(rows.row_count, -1)
            )
            columns["runnerUp"] = pa.array(runner_up.astype(np.int32))
            columns["unusualColumns"] = self.explain_rows(rows, cluster_indices, components)
        return columns
