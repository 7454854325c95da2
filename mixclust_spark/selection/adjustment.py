"""The additive effects of covariates, which a model subtracts before it labels a row.

Executors import this module.
"""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows


class Adjustment(NamedTuple):
    """A category has an effect for each level. A number's effect is a sum of ramps.

    A ramp rises from 0 to 1 between two knots, and is centred. A missing number and a level that
    the fit did not see have the average effect, which is 0.
    """

    categories: np.ndarray  # the covariates' columns of `EncodedRows.codes`
    ramp_columns: np.ndarray  # (ramps,) columns of `EncodedRows.numbers`
    ramp_starts: np.ndarray
    ramp_ends: np.ndarray
    ramp_centers: np.ndarray
    # The outputs are the mixture's numbers, from whose standard scores the effects are subtracted,
    # and then its components, from whose log densities they are.
    level_effects: np.ndarray  # (outputs, levels) float32
    ramp_effects: np.ndarray  # (outputs, ramps) float32

    def compute_ramps(self, rows: EncodedRows) -> np.ndarray:
        """(rows, ramps) float32."""
        lengths = self.ramp_ends - self.ramp_starts
        ramps = ((rows.numbers[:, self.ramp_columns] - self.ramp_starts) / lengths).clip(0, 1)
        return np.where(rows.missing[:, self.ramp_columns], 0, ramps - self.ramp_centers)

    def compute_effects(self, rows: EncodedRows) -> np.ndarray:
        """(outputs, rows) float32. A matrix product could round differently in each batch."""
        effects = np.zeros((len(self.level_effects), rows.row_count), np.float32)
        for category in self.categories:
            effects += self.level_effects.take(rows.codes[:, category], axis=1)
        for slopes, ramp in zip(self.ramp_effects.T, self.compute_ramps(rows).T, strict=True):
            effects += np.outer(slopes, ramp)
        return effects

    def take_outputs(self, indices: np.ndarray) -> "Adjustment":
        return self._replace(
            level_effects=self.level_effects[indices], ramp_effects=self.ramp_effects[indices]
        )

    def append_outputs(self, other: "Adjustment") -> "Adjustment":
        return self._replace(
            level_effects=np.vstack([self.level_effects, other.level_effects]),
            ramp_effects=np.vstack([self.ramp_effects, other.ramp_effects]),
        )
