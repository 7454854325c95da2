"""Tags and sparse flags as Poisson counts, whose rates one continuous trait of the row scales."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.families.base import DiscreteFamily, LevelParameters, Likelihood

_SHAPES = 2.0 ** np.arange(-1, 12, 0.5)  # the largest is in effect no trait


class Counts(DiscreteFamily):
    """The trait has a gamma distribution with mean 1, so the counts are negative multinomial.

    That log density is linear in the counts, and so is a lookup table too. `state` is the index of
    the gamma's shape. Each variable has two levels, of which the rarer is the event.
    """

    def __init__(self, variables: Sequence[Variable], weights: np.ndarray) -> None:
        super().__init__(variables, weights)
        pairs = np.argsort(-self.margins + 2 * self.level_variables, kind="stable")
        self.non_events, self.events = pairs[self.offsets[:-1]], pairs[self.offsets[:-1] + 1]
        totals = np.arange(len(variables) + 1)
        self.row_totals = self.one_hot[self.events].sum(axis=0).astype(int)
        shapes = _SHAPES[:, None]
        self.total_scores = gammaln(shapes + totals) - gammaln(shapes) - totals * np.log(shapes)
        self.mean_total_scores = self.total_scores[:, self.row_totals] @ weights

    def compute_log_likelihood(self, parameters: LevelParameters) -> Likelihood:
        scores = super().compute_log_likelihood(parameters).log_densities
        scores += self.total_scores[parameters.state, self.row_totals].astype(np.float32)
        return Likelihood(scores)

    def estimate_parameters(self, counts: np.ndarray, previous: LevelParameters) -> LevelParameters:
        counts = counts + previous.prior_counts
        events, exposures = counts[:, self.events], self.sum_by_variable(counts)
        rates = events / exposures + 1e-30
        total_rates = rates.sum(axis=1)
        log_scales = np.log1p(total_rates / _SHAPES[:, None])  # (shapes, components)
        exponents = events.sum(axis=1) * (1 + _SHAPES[:, None] / total_rates)
        best = int(np.argmax(self.mean_total_scores - (exponents * log_scales).sum(axis=1)))
        # The constant term is spread over the variables, so that a missing one adds nothing.
        margins = self.margins[self.events] + 1e-30
        constants = margins - rates * (_SHAPES[best] * log_scales[best] / total_rates)[:, None]
        level_scores = np.zeros_like(counts)
        level_scores[:, self.non_events] = constants
        level_scores[:, self.events] = (
            constants + np.log(rates / margins) - log_scales[best, :, None]
        )
        return previous._replace(level_scores=level_scores, state=best)

    def compute_information(self, counts: np.ndarray, parameters: LevelParameters) -> np.ndarray:
        counts = counts + parameters.prior_counts
        events = counts[:, self.events] + 1e-30
        expected = self.sum_by_variable(counts) * self.margins[self.events] + 1e-30
        return (events * np.log(events / expected)).sum(axis=0)
