"""Dates and timestamps measured from `asOf`, so that a model stays valid as time passes."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mixclust_spark.features.columns.base import (
    Column,
    ColumnCandidate,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.time import SECONDS_PER_DAY, Time
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.raw import to_floats
from mixclust_spark.features.sample import RankedValues, Sample
from mixclust_spark.features.scaling import find_far_outliers


@dataclass(frozen=True, kw_only=True)
class Age(Time):
    """`origin` is `asOf` in epoch seconds, so a raw cell is minus the age in seconds."""

    reason: str = "an age in days, measured from asOf"

    @property
    def direction_labels(self) -> tuple[str, str]:
        return "long ago", "recent"

    @property
    def display_unit(self) -> float:
        return 1 / SECONDS_PER_DAY

    @property
    def has_stable_values(self) -> bool:
        return False

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        if request.as_of is None or not request.field.is_point_in_time:
            return []
        column = cls(field=request.field).with_as_of(request.as_of)
        values = RankedValues.from_floats(
            to_floats(sample.values[request.field.name], column.origin)
        )
        return [ColumnCandidate(column, values, check_constant(request, values, sample))]

    def _find_point_masses(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Only placeholder dates such as 1900-01-01: any other could be a date or an age."""
        return super()._find_point_masses(values, counts) & find_far_outliers(
            values, np.ones(len(values))
        )

    def with_as_of(self, as_of: str) -> Self:
        """Move `origin` to the ISO 8601 time `as_of`. Placeholder dates keep their date."""
        time = pd.Timestamp(as_of)
        if not self.field.zone:
            time = time.tz_localize(None)
        elif time.tz is None:
            time = time.tz_localize(self.field.zone, ambiguous=True, nonexistent="shift_forward")
        if self.field.type_name.startswith("date"):  # the hour of a nightly run moves no age
            time = time.normalize()
        origin = math.floor(time.timestamp())
        spikes = tuple(spike + (self.origin - origin) for spike in self.point_masses)
        return replace(self, origin=origin, point_masses=spikes)

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        """Between two models with `asOf`, the age is preserved rather than the date."""
        origin = target.origin if isinstance(target, Age) else self.origin
        return target.convert_numbers(self.unscale_mean(encoded), origin)

    def choose_threshold(self, low: float, high: float) -> float:
        return super().choose_threshold(low + self.origin, high + self.origin) - self.origin

    def to_display_value(self, mean: float) -> float:
        return (self.origin - mean) / SECONDS_PER_DAY
