"""The weighted rows that EM fits, with their variables sorted into distribution families."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.families.base import DiscreteFamily, Family
from mixclust_spark.mixture.families.categorical import Categorical, StratifiedCategorical
from mixclust_spark.mixture.families.counts import Counts
from mixclust_spark.mixture.families.student_t import Covariance, StudentT
from mixclust_spark.mixture.families.von_mises import VonMises
from mixclust_spark.mixture.sampling import Coreset

_MIN_PROPORTION = 0.0003  # fewer rows are outliers, and no component
_MAX_AXES = 24
_MIN_FLAGS, _MAX_FLAG_RATE = 12, 0.25  # so many flags, this rare on average, are counts of events


class TrainingSet:
    """`weights` add up to 1. `units` is the weight that one observation has, for each row."""

    def __init__(
        self,
        variables: Sequence[Variable],
        coreset: Coreset,
        min_proportion: float = 0,
        strata: np.ndarray | None = None,
    ) -> None:
        self.row_indices, weights, units = coreset
        self.strata = strata
        self.row_count = len(weights)
        self.weights, self.units = weights.astype(np.float32), units.astype(np.float32)
        self.observation_count = 1 / float(weights @ units)
        # One or two rows are outliers too, unless the table is tiny.
        min_rows = 2.5 * float(units.min()) if self.observation_count >= 100 else 0
        self.min_proportion = max(min_proportion, _MIN_PROPORTION, min_rows)
        numbers = [v for v in variables if v.levels is None]
        self.numeric = StudentT(numbers, weights, self.observation_count) if numbers else None
        self.discrete = _build_discrete_families(variables, weights, strata)
        self.families = self.with_covariance(Covariance())
        self.variables = [v for family in self.families for v in family.variables]

    def with_covariance(self, covariance: Covariance) -> list[Family]:
        """The families, with this structure for the numbers."""
        families: list[Family] = list(self.discrete)  # type: ignore[arg-type]
        if self.numeric:
            numeric = copy(self.numeric)
            numeric.covariance = covariance
            families.insert(0, numeric)
        return families

    @cached_property
    def outlier_weights(self) -> np.ndarray:
        return self.numeric.outlier_weights if self.numeric else np.ones(self.row_count, np.float32)

    @cached_property
    def feature_blocks(self) -> list[np.ndarray]:
        """For each variable, (rows, features) that are centred, and 0 where it is missing."""
        blocks = list(self.numeric.filled.T[..., None]) if self.numeric else []
        for family in self.discrete:
            for variable, margins in zip(
                family.variables, np.split(family.margins, family.offsets[1:-1]), strict=True
            ):
                if variable.angles is None:  # a rare level counts for more
                    table = (np.eye(len(margins)) - margins) * 0.8 / (margins + 1e-9) ** 0.25
                    table = table[:, margins > 0]
                else:
                    angles = np.resize(variable.angles, len(margins))
                    table = np.column_stack([np.cos(angles), np.sin(angles)])
                    table -= margins @ table
                    table /= np.sqrt(margins @ table**2).max()
                codes = np.nan_to_num(variable.values, nan=len(margins)).astype(int)
                blocks.append(np.vstack([table, 0 * table[0]]).astype(np.float32)[codes])
        return blocks

    @cached_property
    def feature_variables(self) -> np.ndarray:
        """(features,) the index of each one's variable."""
        return np.repeat(range(len(self.variables)), [b.shape[1] for b in self.feature_blocks])

    @cached_property
    def features(self) -> np.ndarray:
        """(rows, features). Those of categories are centred within each stratum."""
        features = np.hstack(self.feature_blocks)
        if self.strata is not None:
            levels = features[:, len(self.numeric.variables) if self.numeric else 0 :]
            members = (np.unique(self.strata)[:, None] == self.strata) * self.weights
            means = members @ levels / (members @ (levels != 0) + 1e-30)
            levels -= means[self.strata] * (levels != 0)
        return features

    @property
    def feature_scales(self) -> np.ndarray:
        weights = [variable.likelihood_weight for variable in self.variables]
        return np.sqrt(weights, dtype=np.float32)[self.feature_variables]

    @cached_property
    def points(self) -> np.ndarray:
        """(rows, a few): the features along their principal axes, for k-means."""
        scales = np.sqrt(
            [variable.likelihood_weight for variable in self.variables], dtype=np.float32
        )
        features = self.features * scales[self.feature_variables]
        return features @ compute_principal_axes(
            features * np.sqrt(self.weights)[:, None], _MAX_AXES
        )


def _build_discrete_families(
    variables: Sequence[Variable], weights: np.ndarray, strata: np.ndarray | None
) -> list[DiscreteFamily]:
    discrete = [v for v in variables if v.levels is not None]
    rates = {id(v): _compute_flag_rate(v, weights) for v in discrete if v.angles is None}
    rates = {key: rate for key, rate in rates.items() if rate}
    are_sparse = len(rates) >= _MIN_FLAGS and np.mean(list(rates.values())) < _MAX_FLAG_RATE
    counts = [v for v in discrete if id(v) in rates and strata is None and (v.is_tag or are_sparse)]
    cycles = [v for v in discrete if v.angles is not None]
    taken = set(map(id, counts + cycles))
    families: list[DiscreteFamily] = []
    if categories := [v for v in discrete if id(v) not in taken]:
        families.append(
            Categorical(categories, weights)
            if strata is None
            else StratifiedCategorical(categories, weights, strata)
        )
    if counts:
        families.append(Counts(counts, weights))
    if cycles:
        families.append(VonMises(cycles, weights))
    return families


def _compute_flag_rate(variable: Variable, weights: np.ndarray) -> float:
    """The frequency of the rarer level of a variable with two, and otherwise 0."""
    is_known = ~np.isnan(variable.values)
    totals = np.bincount(variable.values[is_known].astype(int), weights[is_known])
    totals = totals[totals > 0]
    return float(totals.min() / totals.sum()) if len(totals) == 2 else 0.0
