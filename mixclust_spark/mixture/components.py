"""A fitted mixture in the form in which it scores encoded rows. Executors import this module."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.variables import Standardizer
from mixclust_spark.mixture.density import NumericDensity, add_level_scores
from mixclust_spark.selection.adjustment import Adjustment


class ScoredRows(NamedTuple):
    numbers: np.ndarray  # (numbers, rows) adjusted standard scores, NaN where missing
    scores: np.ndarray  # (components, rows) log joint densities, up to a constant for each row
    latent_scales: np.ndarray  # (components, rows) the weights that Student's t gives the rows


class MixtureComponents(NamedTuple):
    """The fields of `NumericDensity`, the mixing weights, and a score for each level code."""

    log_mixing_weights: np.ndarray  # (components,)
    level_scores: np.ndarray  # (components, levels): log probability, less that among all rows
    means: np.ndarray
    inverse_scales: np.ndarray
    log_norms: np.ndarray
    loadings: np.ndarray
    uniquenesses: np.ndarray
    likelihood_weights: np.ndarray

    @property
    def numeric_density(self) -> NumericDensity:
        return NumericDensity(*(getattr(self, name) for name in NumericDensity._fields))

    @property
    def _component_fields(self) -> set[str]:
        factors = {"loadings", "uniquenesses"} if len(self.loadings) == 1 else set()
        return set(self._fields) - factors - {"likelihood_weights"}

    def take_components(self, indices: np.ndarray) -> "MixtureComponents":
        return self._replace(**{n: getattr(self, n)[indices] for n in self._component_fields})

    def append_components(self, other: "MixtureComponents") -> "MixtureComponents":
        """If the factors of these components are shared, those of `other` are not used."""
        names = self._component_fields
        return self._replace(
            **{
                n: np.concatenate([getattr(self, n), getattr(other, n)], dtype=np.float32)
                for n in names
            }
        )

    def score_rows(
        self, rows: EncodedRows, standardizer: Standardizer, adjustment: Adjustment | None = None
    ) -> ScoredRows:
        numbers = standardizer.standardize_rows(rows)
        effects = None if adjustment is None else adjustment.compute_effects(rows)
        if effects is not None:
            numbers -= effects[: len(numbers)]
        scores, latent_scales = self.numeric_density.compute_log_densities(numbers)
        add_level_scores(rows.codes.T.astype(np.uint32, order="C"), self.level_scores, scores)
        scores += self.log_mixing_weights[:, None]
        if effects is not None:
            scores -= effects[len(numbers) :]
        return ScoredRows(numbers, scores, latent_scales)
