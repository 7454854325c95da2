"""The interface of a distribution family, and the base class of the discrete families."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.density import add_level_scores


class Likelihood(NamedTuple):
    log_densities: np.ndarray  # (components, rows) float32
    latent_scales: np.ndarray | None = None  # the same shape: the row weights of Student's t


class Family(Protocol):
    """The distribution of some variables within each component. It holds their values.

    Responsibilities are (components, rows), and add up to each row's weight. The weights of all
    rows add up to 1, so every log-likelihood is in nats a row.
    """

    variables: Sequence[Variable]

    def initialize_parameters(self, responsibilities: np.ndarray, units: np.ndarray) -> Any:
        """Fix the prior of one run of EM. `units` is an observation's weight in each component."""

    def compute_log_likelihood(self, parameters: Any) -> Likelihood: ...

    def accumulate_statistics(
        self, responsibilities: np.ndarray, parameters: Any, likelihood: Likelihood | None
    ) -> Any:
        """The expected sufficient statistics, which are additive over rows."""

    def estimate_parameters(self, statistics: Any, previous: Any) -> Any:
        """Parameters whose expected log posterior is at least that of `previous`."""

    def compute_log_prior(self, parameters: Any) -> float: ...

    def count_parameters(self) -> np.ndarray:
        """(variables,) the free parameters of each in one component."""

    def compute_information(self, statistics: Any, parameters: Any) -> np.ndarray:
        """(variables,) the mutual information of each with the component."""


class LevelParameters(NamedTuple):
    level_scores: np.ndarray  # (components, levels): log probability, less that among all rows
    prior_counts: np.ndarray  # (components, levels)
    state: Any = None  # the family's own parameters, from which `level_scores` follow


class DiscreteFamily:
    """Its statistics are the (components, levels) counts, and its log density is a lookup table."""

    def __init__(self, variables: Sequence[Variable], weights: np.ndarray) -> None:
        self.variables = variables
        sizes = [int(np.nanmax(v.levels)) + 1 for v in variables if v.levels is not None]
        self.offsets = np.cumsum([0, *sizes])
        self.level_variables = np.repeat(np.arange(len(sizes)), sizes)
        self.level_weights = np.array([v.likelihood_weight for v in variables])[
            self.level_variables
        ]
        codes = np.array([v.values for v in variables]) + self.offsets[:-1, None]
        self.codes, self.one_hot = encode_one_hot(codes, self.offsets[-1])
        totals = self.one_hot @ weights
        self.margins = totals / (self.sum_by_variable(totals)[self.level_variables] + 1e-30)
        self.level_counts = self.sum_by_variable((totals > 0) * 1.0)

    def sum_by_variable(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis from levels to variables."""
        return np.add.reduceat(values, self.offsets[:-1], axis=-1)

    def initialize_parameters(
        self, responsibilities: np.ndarray, units: np.ndarray
    ) -> LevelParameters:
        """The prior is one observation for each parameter, distributed as all rows are."""
        prior_counts = np.outer(
            units, (self.count_parameters() + 1)[self.level_variables] * self.margins
        )
        return LevelParameters(np.zeros_like(prior_counts), prior_counts)

    def compute_log_likelihood(self, parameters: LevelParameters) -> Likelihood:
        return Likelihood(look_up_scores(parameters.level_scores * self.level_weights, self.codes))

    def accumulate_statistics(
        self,
        responsibilities: np.ndarray,
        parameters: LevelParameters,
        likelihood: Likelihood | None,
    ) -> np.ndarray:
        return (self.one_hot @ np.ascontiguousarray(responsibilities.T)).T

    def compute_log_prior(self, parameters: LevelParameters) -> float:
        return float(np.sum(parameters.prior_counts * parameters.level_scores * self.level_weights))

    def count_parameters(self) -> np.ndarray:
        return self.level_counts - 1

    def compute_information(self, counts: np.ndarray, parameters: LevelParameters) -> np.ndarray:
        scores = parameters.level_scores * self.level_weights
        return self.sum_by_variable((counts * scores).sum(axis=0))


def encode_one_hot(codes: np.ndarray, level_count: int) -> tuple[np.ndarray, sparse.csr_array]:
    """(variables, rows) codes with `level_count` for NaN, and the (levels, rows) indicators."""
    codes = np.nan_to_num(codes, nan=level_count).astype(np.uint32, order="C")
    row_indices = np.tile(np.arange(codes.shape[1]), len(codes))
    entries = np.ones(codes.size, np.float32), (codes.ravel(), row_indices)
    return codes, sparse.csr_array(entries, (level_count + 1, codes.shape[1]))[:-1]


def look_up_scores(level_scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(components, rows) sums of the scores of each row's levels. A missing cell adds 0."""
    table = np.zeros((len(level_scores), level_scores.shape[1] + 1), np.float32)
    table[:, :-1] = level_scores
    scores = np.zeros((len(table), codes.shape[1]), np.float32)
    add_level_scores(codes, table, scores)
    return scores
