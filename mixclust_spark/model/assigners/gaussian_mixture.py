"""Labels a row by the most probable component of a Gaussian and multinomial mixture."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.merge.components import GaussianComponents
from mixclust_spark.mixture import moment_shift
from mixclust_spark.model.assigners.base import AssignedRows, ScoringAssigner


@dataclass(frozen=True, eq=False)
class GaussianMixture(ScoringAssigner):
    """Has the fields of `GaussianComponents`. A density-based cluster has many components.

    The mixtures of model format 1 also use this class.
    """

    saved_as: ClassVar = {
        "bias": "bias",
        "means": "means",
        "slopes": "slopes",
        "whitening": "axes",
        "level_scores": "level_scores",
        "anchors": "reference_statistics",
    }
    score_reducer = np.maximum  # local components overlap, so their scores must not add up

    bias: np.ndarray
    means: np.ndarray
    slopes: np.ndarray
    axes: np.ndarray
    level_scores: np.ndarray
    reference_statistics: np.ndarray | None = None  # see `mixture.moment_shift`

    @property
    def components(self) -> GaussianComponents:
        return GaussianComponents(self.bias, self.means, self.slopes, self.axes, self.level_scores)

    def compute_scores(self, rows: EncodedRows) -> np.ndarray:
        return self.components.compute_scores(rows)

    def apply_recoding(self, recoding: Recoding) -> Self:
        reference = moment_shift.recode_reference(self.reference_statistics, recoding)
        return replace(
            self,
            level_scores=recoding.expand_levels(self.level_scores),
            reference_statistics=reference,
        )

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        return replace(
            self,
            reference_statistics=self._compute_moments(members).to_array(self.reference_statistics),
        )

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        """Shift means and level scores. Covariances are unchanged."""
        if self.reference_statistics is None:
            return self.set_reference_statistics(members)
        moments = self._compute_moments(members)
        shifts, reference = moment_shift.compute_shifts(
            moments, self.reference_statistics, step, self.level_scores, members.offsets
        )
        # With a shared covariance, the slopes are its inverse times the means.
        shared_variances = np.exp(moments.log_mixing_weights[:, 0]) @ np.exp(2 * moments.log_scales)
        slope_shifts = (shifts.means * self.slopes.any(axis=0) / shared_variances).astype(
            np.float32
        )
        bias_shifts = ((self.slopes + slope_shifts / 2) * shifts.means).sum(axis=1)
        return replace(
            self,
            bias=self.bias + shifts.log_mixing_weights[:, 0] + bias_shifts,
            means=self.means + shifts.means,
            slopes=self.slopes + slope_shifts,
            level_scores=self.level_scores + shifts.level_scores,
            reference_statistics=reference,
        )

    def _compute_moments(self, members: AssignedRows) -> moment_shift.ComponentMoments:
        def assign_chunk(rows: EncodedRows) -> moment_shift.AssignedChunk:
            is_best = np.arange(len(self.bias))[:, None] == self.compute_scores(rows).argmax(axis=0)
            return moment_shift.AssignedChunk(rows, rows.numbers.T, is_best)

        parts = map(assign_chunk, moment_shift.iter_chunks(members.rows, len(self.bias)))
        return moment_shift.compute_moments(
            parts, self.means, self.means * 0 + 1e-12, members.offsets[-1]
        )
