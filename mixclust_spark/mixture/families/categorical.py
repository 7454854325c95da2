"""Categories that are independent within a component, given any covariates."""

from collections.abc import Sequence

import numpy as np

from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.families.base import (
    DiscreteFamily,
    LevelParameters,
    Likelihood,
    encode_one_hot,
    look_up_scores,
)


class Categorical(DiscreteFamily):
    """A level's probability is its frequency among all rows times the component's odds for it."""

    def estimate_parameters(self, counts: np.ndarray, previous: LevelParameters) -> LevelParameters:
        counts = counts + previous.prior_counts
        expected = self.sum_by_variable(counts)[:, self.level_variables] * self.margins
        return previous._replace(level_scores=np.log((counts + 1e-30) / (expected + 1e-30)))


class StratifiedCategorical(DiscreteFamily):
    """The component's odds multiply the frequencies in the row's stratum of the covariates.

    This is a multinomial logit that is additive in component and stratum. Its `state` is the
    (components, strata, variables) log of the normalizing constants.
    """

    def __init__(
        self, variables: Sequence[Variable], weights: np.ndarray, strata: np.ndarray
    ) -> None:
        super().__init__(variables, weights)
        level_count, stratum_count = self.offsets[-1], strata.max() + 1
        codes = np.where(self.codes < level_count, self.codes + level_count * strata, np.nan)
        self.strata = strata
        self.cell_codes, self.cell_one_hot = encode_one_hot(codes, level_count * stratum_count)
        counts = (self.cell_one_hot @ weights).reshape(stratum_count, -1)
        counts += self.margins * self.level_counts[self.level_variables] / len(weights)
        margins = counts / self.sum_by_variable(counts)[:, self.level_variables]
        self.stratum_margins = np.vstack([margins, self.margins])  # the last is the prior's

    def compute_log_likelihood(self, parameters: LevelParameters) -> Likelihood:
        scores = parameters.level_scores[:, None] - parameters.state[..., self.level_variables]
        table = (scores[:, :-1] * self.level_weights).reshape(len(scores), -1)
        return Likelihood(look_up_scores(table, self.cell_codes))

    def accumulate_statistics(
        self,
        responsibilities: np.ndarray,
        parameters: LevelParameters,
        likelihood: Likelihood | None,
    ) -> np.ndarray:
        """(components, strata, levels) counts."""
        counts = self.cell_one_hot @ np.ascontiguousarray(responsibilities.T)
        return counts.T.reshape(len(responsibilities), -1, self.offsets[-1])

    def estimate_parameters(self, counts: np.ndarray, previous: LevelParameters) -> LevelParameters:
        """One step of iterative proportional fitting."""
        counts = np.concatenate([counts, previous.prior_counts[:, None]], axis=1)
        totals = self.sum_by_variable(counts) / self._normalize(np.exp(previous.level_scores))
        expected = (totals[..., self.level_variables] * self.stratum_margins).sum(axis=1)
        odds = (counts.sum(axis=1) + 1e-30) / (expected + 1e-30)
        odds /= self._normalize(odds)[:, -1, self.level_variables]
        return previous._replace(level_scores=np.log(odds), state=np.log(self._normalize(odds)))

    def compute_information(self, counts: np.ndarray, parameters: LevelParameters) -> np.ndarray:
        normalizers = (self.sum_by_variable(counts) * parameters.state[:, :-1]).sum(axis=(0, 1))
        information = super().compute_information(counts.sum(axis=1), parameters)
        return information - normalizers * self.level_weights[self.offsets[:-1]]

    def compute_log_normalizers(self, parameters: LevelParameters) -> np.ndarray:
        """(components, rows): the terms of the log density that `level_scores` do not have."""
        weights = (self.codes < self.offsets[-1]).T * self.level_weights[self.offsets[:-1]]
        return np.array(
            [(scores[self.strata] * weights).sum(axis=1) for scores in parameters.state]
        )

    def _normalize(self, odds: np.ndarray) -> np.ndarray:
        return self.sum_by_variable(odds[:, None] * self.stratum_margins)
