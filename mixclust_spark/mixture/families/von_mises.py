"""Cycles, such as the hour of the day, which follow von Mises's distribution over their levels."""

import numpy as np
from scipy.special import log_softmax, softmax

from mixclust_spark.mixture.families.base import DiscreteFamily, LevelParameters

_NEWTON_STEPS = 9
_RIDGE = 1e-4  # bounds the concentration of a component that has a single level
_CONTAMINATION = 0.01  # the proportion of a component's rows that are uniform on the circle


class VonMises(DiscreteFamily):
    """Only the levels that occur share the probability."""

    def estimate_parameters(self, counts: np.ndarray, previous: LevelParameters) -> LevelParameters:
        counts = counts + previous.prior_counts
        if previous.state is not None:  # each level's probability of not being contamination
            counts = counts * previous.state
        level_scores, clean = np.zeros_like(counts), np.zeros_like(counts)
        for index, variable in enumerate(self.variables):
            levels = np.flatnonzero((self.level_variables == index) & (self.margins > 0))
            angles = np.asarray(variable.angles)[levels - self.offsets[index]]
            points = np.column_stack([np.cos(angles), np.sin(angles)])
            log_clean = _fit_von_mises(points, np.vstack([counts[:, levels], self.margins[levels]]))
            log_clean += np.log1p(-_CONTAMINATION)
            log_probabilities = np.logaddexp(log_clean, np.log(_CONTAMINATION / len(levels)))
            level_scores[:, levels] = log_probabilities[:-1] - log_probabilities[-1]
            clean[:, levels] = np.exp(log_clean - log_probabilities)[:-1]
        return previous._replace(level_scores=level_scores, state=clean)

    def count_parameters(self) -> np.ndarray:
        return np.full(len(self.variables), 2.0)


def _fit_von_mises(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log probabilities of `points` on the unit circle, for each row of `counts`."""
    observed_means = counts @ points / counts.sum(axis=1, keepdims=True)
    natural = np.zeros_like(observed_means)  # the concentration times the direction of the mode
    for _ in range(_NEWTON_STEPS):
        probabilities = softmax(natural @ points.T, axis=1)
        means = probabilities @ points
        centred = points - means[:, None]
        hessian = (centred * probabilities[..., None]).mT @ centred + _RIDGE * np.eye(2)
        gradient = observed_means - means - _RIDGE * natural
        natural += np.linalg.solve(hessian, gradient[..., None])[..., 0]
    return log_softmax(natural @ points.T, axis=1)
