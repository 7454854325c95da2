"""Dates, timestamps and durations, as seconds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.features.columns.base import ColumnCandidate, RequestsByField
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.reasons import Exclusion, NoteKind
from mixclust_spark.features.sample import Sample

_MAX_PANDAS_SECONDS = 9e9  # the approximate range of 64-bit nanoseconds
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Time(Number):
    is_measurement = False

    reason: str = "a time"

    @property
    def is_duration(self) -> bool:
        return not self.field.is_point_in_time

    @property
    def direction_labels(self) -> tuple[str, str]:
        return super().direction_labels if self.is_duration else ("early", "late")

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        if request.field.kind != "time":
            return []
        (candidate,) = super().detect_candidates(request, sample, unclaimed)
        if candidate.exclusion_reason or not request.field.is_point_in_time:
            return [candidate]
        is_requested = request.named or request.missing_values is not None
        exclusion_reason = None if is_requested else Exclusion.POINT_IN_TIME
        column = candidate.column.with_note(NoteKind.AGE_HINT)
        return [ColumnCandidate(column, candidate.values, exclusion_reason)]

    def choose_threshold(self, low: float, high: float) -> float:
        thresholds = (
            round((low + high) / 2 / step) * step for step in (SECONDS_PER_DAY, 3600, 60, 1)
        )
        return next((float(threshold) for threshold in thresholds if low < threshold <= high), high)

    def _format_literal(self, cell: float) -> str:
        if self.is_duration:
            return f"INTERVAL '{cell:.6f}".rstrip("0").rstrip(".") + "' SECOND"
        cell += self.origin
        timestamp = np.datetime_as_string(np.datetime64(round(cell * 1e6), "us"))
        day, time = timestamp.removesuffix(".000000").split("T")
        if self.field.zone or cell % SECONDS_PER_DAY:
            return f"TIMESTAMP '{day} {time}{'Z' * bool(self.field.zone)}'"
        return f"DATE '{day}'"

    def to_display_value(self, mean: float) -> Any:
        if not abs(mean) < _MAX_PANDAS_SECONDS:
            return pd.NaT if math.isnan(mean) else np.datetime64(round(mean), "s")
        return (pd.Timedelta if self.is_duration else pd.Timestamp)(round(mean * 1e6), unit="us")
