"""Expectation-maximization of a mixture's log posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mixclust_spark.mixture.families.base import Family, Likelihood
from mixclust_spark.mixture.training_set import TrainingSet

TOLERANCE = 3e-4  # nats a row


@dataclass(frozen=True, eq=False)
class EMResult:
    """Log-likelihoods are in nats a row."""

    families: Sequence[Family]
    parameters: list[Any]  # of each family
    statistics: list[Any]  # from which those were estimated
    mixing_weights: np.ndarray  # (components,)
    responsibilities: np.ndarray  # (components, rows); each row's add up to its weight
    log_posteriors: np.ndarray  # (components, rows)
    log_likelihood: float
    objectives: list[float]  # the log posterior after each iteration
    converged: bool

    @property
    def component_count(self) -> int:
        return len(self.responsibilities)

    @cached_property
    def proportions(self) -> np.ndarray:
        return self.responsibilities.sum(axis=1, dtype=np.float64)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.log_posteriors.argmax(axis=0)

    @cached_property
    def entropy(self) -> float:
        """The mean entropy of a row's posterior."""
        return -float(np.vdot(self.responsibilities, self.log_posteriors))

    @cached_property
    def information(self) -> np.ndarray:
        """(variables,) the mutual information of each with the component."""
        parts = zip(self.families, self.statistics, self.parameters, strict=True)
        return np.concatenate([family.compute_information(*state) for family, *state in parts])


def to_responsibilities(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row wholly in the component of its label."""
    return (np.unique(labels)[:, None] == labels) * weights


def run_em(
    data: TrainingSet,
    responsibilities: np.ndarray,
    max_iterations: int,
    families: Sequence[Family] | None = None,
    tolerance: float = TOLERANCE,
) -> EMResult:
    """Iterate from `responsibilities` until the objective rises by less than `tolerance`.

    A component that falls below `data.min_proportion` is removed, which starts a new run.
    """
    families = families or data.families
    responsibilities, objectives = responsibilities.astype(np.float32), list[float]()
    for _ in range(max_iterations):
        mixing_weights = responsibilities.sum(axis=1, dtype=np.float64)
        is_kept = mixing_weights > min(data.min_proportion, 0.25 / len(mixing_weights))
        if not (objectives and is_kept.all()):
            responsibilities, mixing_weights = responsibilities[is_kept], mixing_weights[is_kept]
            units = responsibilities @ data.units / mixing_weights
            parameters = [
                family.initialize_parameters(responsibilities, units) for family in families
            ]
            likelihoods: Sequence[Likelihood | None] = [None] * len(families)
            objectives = []
        statistics = [
            family.accumulate_statistics(responsibilities, previous, likelihood)
            for family, previous, likelihood in zip(families, parameters, likelihoods, strict=True)
        ]
        parameters = [
            family.estimate_parameters(sums, previous)
            for family, sums, previous in zip(families, statistics, parameters, strict=True)
        ]
        fitted = list(zip(families, parameters, strict=True))
        likelihoods = terms = [family.compute_log_likelihood(values) for family, values in fitted]
        scores = terms[0].log_densities
        for term in terms[1:]:
            scores += term.log_densities
        scores += np.log(mixing_weights).astype(np.float32)[:, None]
        highest = scores.max(axis=0)
        scores -= highest
        responsibilities = np.exp(np.maximum(scores, -40))
        totals = responsibilities.sum(axis=0)
        responsibilities *= data.weights / totals
        log_likelihood = float(data.weights @ (highest + np.log(totals)).astype(np.float64))
        objectives.append(log_likelihood + sum(family.compute_log_prior(p) for family, p in fitted))
        if converged := len(objectives) > 1 and objectives[-1] - objectives[-2] < tolerance:
            break
    scores -= np.log(totals)
    return EMResult(
        families,
        parameters,
        statistics,
        mixing_weights,
        responsibilities,
        scores,
        log_likelihood,
        objectives,
        converged,
    )
