"""From encoded rows to a fitted mixture: its variables, its covariates and its training rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.special import entr

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.variables import Standardizer, Variable, build_variables
from mixclust_spark.mixture.components import MixtureComponents
from mixclust_spark.mixture.density import NumericDensity
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.families.categorical import StratifiedCategorical
from mixclust_spark.mixture.families.student_t import compute_rounding_variance
from mixclust_spark.mixture.initialization import bisect_rows
from mixclust_spark.mixture.model_selection import (
    LABEL_PENALTY,
    Candidate,
    Selection,
    select_mixture,
)
from mixclust_spark.mixture.sampling import Coreset, draw_coreset
from mixclust_spark.mixture.training_set import TrainingSet
from mixclust_spark.selection.adjustment import Adjustment
from mixclust_spark.selection.covariates import (
    assign_strata,
    build_design_matrix,
    create_adjustment,
    find_shifting_variable,
    fit_effects,
)
from mixclust_spark.selection.dependence import find_informative, select_features
from mixclust_spark.selection.entities import count_entities
from mixclust_spark.selection.views import find_views

SEARCH_ROWS = 4000
_REFINED_CELLS = 10_000_000  # rows times components times variables
_MAX_LIKELIHOOD_WEIGHT = 100.0
_MAX_STRATA = 32
_MAX_JUDGED_COMPONENTS = 24  # a covariate is judged with the count open, even if k is given
_MAX_FOUND_COVARIATES = 2
_MIN_GAIN_RATE = 0.4  # of clusters that are distinct, and no artefact of an adjustment
_MAX_SHARED_INFORMATION = 0.02  # of the clusters' entropy, with a covariate


class MixtureEstimator:
    """Holds weighted rows in random order, and those of their variables that could part groups."""

    def __init__(
        self,
        rows: EncodedRows,
        layout: FeatureLayout,
        observation_count: float,
        min_proportion: float = 0.0,
        weights_are_sizes: bool = False,
    ) -> None:
        self.rows, self.layout, self.min_proportion = rows, layout, min_proportion
        self.weights_are_sizes = weights_are_sizes
        self.standardizer = Standardizer.fit(rows, layout)
        self.all_variables = build_variables(rows, layout, self.standardizer)
        self.observation_count = observation_count
        if entity_count := count_entities(self.all_variables):
            self.observation_count = min(observation_count, entity_count)
        self._select_variables(layout.covariates)

    def _select_variables(self, covariates: Sequence[int]) -> None:
        """Adjust the numbers for `covariates`, and keep the variables that are informative then."""
        self.covariates = tuple(covariates)
        self.adjustment: Adjustment | None = None  # its outputs are all the numbers
        sources = self.layout.sources[list(covariates)]
        variables = [v for v in self.all_variables if v.source not in sources]
        self.numeric_columns = [v.column for v in variables if v.levels is None]
        if covariates:
            numbers, weights = variables[: len(self.numeric_columns)], self.rows.weights
            values = np.array([v.values for v in numbers]).reshape(len(numbers), len(weights))
            design = create_adjustment(self.rows, self.layout, covariates)
            self.adjustment = fit_effects(design, self.rows, values)
            residuals = values - self.adjustment.compute_effects(self.rows)
            variables[: len(numbers)] = [
                v._replace(values=adjusted, rounding=compute_rounding_variance(v, weights))
                for v, adjusted in zip(numbers, residuals, strict=True)
            ]

        is_informative = find_informative(variables, self.rows.weights, self.observation_count)
        is_weighted = np.array([not v.is_automatic for v in variables], bool)
        self.has_dependence = bool(is_informative.any())
        self.has_informative_categories = any(
            v.levels is not None for v in compress(variables, is_informative | is_weighted)
        )
        is_used = select_features(is_informative, self.observation_count) | is_weighted
        self.variables = list(compress(variables, is_used))
        self.informative_columns = np.array([v.column for v in self.variables], np.int64)

    def with_covariate(self, column: int) -> Self:
        adjusted = copy(self)
        adjusted._select_variables((*self.covariates, column))
        return adjusted

    def with_variables(self, variables: Sequence[Variable]) -> Self:
        restricted = copy(self)
        restricted.variables = list(variables)
        return restricted

    @property
    def likelihood_weights(self) -> np.ndarray:
        """The user's weights are relative to their median, and one of 2 counts as four columns."""
        weights = np.nan_to_num([v.likelihood_weight for v in self.variables], nan=1.0)
        weights /= np.sort(np.append(weights, np.inf))[max(len(weights) - 1, 0) // 2]
        return np.minimum(weights**2, _MAX_LIKELIHOOD_WEIGHT)

    def draw_rows(self, size: int) -> Coreset:
        coreset = draw_coreset(self.variables, self.rows.weights, self.observation_count, size)
        if not self.weights_are_sizes:
            return coreset
        # A very heavy row was still observed only once.
        is_heavy = coreset.weights > 10 * max(coreset.units.min(), 1 / len(coreset.indices))
        return coreset._replace(units=np.where(is_heavy, coreset.weights, coreset.units))

    def build_training_set(self, coreset: Coreset, max_weight: float = np.inf) -> TrainingSet:
        variables = [
            variable._replace(
                values=variable.values[coreset.indices], likelihood_weight=min(weight, max_weight)
            )
            for variable, weight in zip(self.variables, self.likelihood_weights, strict=True)
        ]
        strata = None
        if self.adjustment is not None:
            _, features = build_design_matrix(self.adjustment, self.rows.take_rows(coreset.indices))
            if features.size:
                *_, strata = bisect_rows(features, coreset.weights, _MAX_STRATA)
        return TrainingSet(variables, coreset, self.min_proportion, strata)

    def fit_mixture(self, min_count: int, max_count: int) -> "FittedMixture":
        """The mixture of these variables, as they are."""
        coreset = self.draw_rows(max(SEARCH_ROWS, 20 * min_count))
        # Where no variable depends on another, only a wide gap makes a cluster.
        label_penalty = LABEL_PENALTY * (1 if self.has_dependence else 5)
        # A weight says what the clusters should follow. It is no evidence of how many there are.
        data = self.build_training_set(coreset, np.inf if min_count == max_count else 1)
        selection = select_mixture(data, min_count, max_count, label_penalty)
        if min_count < max_count and self.likelihood_weights.max() > 1:
            count = selection.best.component_count
            selection = replace(self.fit_mixture(count, count).selection, scores=selection.scores)
        return FittedMixture(self, selection)

    def fit_strongest_view(self, min_count: int, max_count: int) -> "FittedMixture":
        """The mixture of the strongest view, or of the next if only that one has clusters."""
        views = self._find_views()
        if not views or len(views[0]) == len(self.variables):
            return self.fit_mixture(min_count, max_count)
        strongest = self.with_variables(views[0]).fit_mixture(min_count, max_count)
        if not strongest.selection.is_sliced:
            return strongest
        used = {id(variable) for variable in views[0]}
        rest = self.with_variables([v for v in self.variables if id(v) not in used])
        other = rest.fit_strongest_view(min_count, max_count)
        return other if other.selection.has_clusters else strongest

    def fit_segments(self, min_count: int, max_count: int) -> "FittedMixture":
        """Adjusted for any variable within whose values the same clusters repeat.

        The adjusted rows must follow their mixture, whose clusters must be distinct and
        independent of that variable.
        """
        mixture = self.fit_strongest_view(min_count, max_count)
        if len(self.covariates) - len(self.layout.covariates) == _MAX_FOUND_COVARIATES:
            return mixture
        shifting = find_shifting_variable(mixture.estimator.variables, self.rows.weights)
        # The factors already account for a number that only shifts other numbers.
        if shifting is None or (shifting.levels is None and not mixture.selection.is_approximate):
            return mixture
        adjusted = self.with_covariate(shifting.column)
        if not (adjusted.variables and _can_be_fitted(adjusted)):
            return mixture
        result = adjusted.fit_segments(1, max(max_count, _MAX_JUDGED_COMPONENTS))
        if (
            not result.selection.has_clusters
            or result.candidate.has_residual_dependence
            or result.selection.gain_rate < _MIN_GAIN_RATE
            or not _are_independent(result.candidate, assign_strata(shifting))
        ):
            return mixture
        is_allowed = min_count <= result.candidate.component_count <= max_count
        return result if is_allowed else result.estimator.fit_mixture(min_count, max_count)

    def select_variables(self) -> "MixtureEstimator":
        """With the view and the covariates that `fit_segments` chooses, for use by other methods.

        That takes a search, so it is made only where there is a choice.
        """
        has_views = len(self._find_views()) > 1
        shifting = find_shifting_variable(self.variables, self.rows.weights)
        if not has_views and (shifting is None or shifting.levels is None):
            return self
        return self.fit_segments(1, _MAX_JUDGED_COMPONENTS).estimator

    def _find_views(self) -> list[list[Variable]]:
        if len(self.variables) <= 3 or not all(v.is_automatic for v in self.variables):
            return []
        if self.layout.has_principal_components:  # they are uncorrelated by construction
            return []
        return find_views(self.variables, self.rows.weights, self.observation_count)

    def describe_labels(self, labels: np.ndarray, max_iterations: int = 1) -> "FittedMixture":
        """One component for each of these labels of all rows, after so many iterations of EM."""
        data = self.build_training_set(self.draw_rows(SEARCH_ROWS))
        best, baseline = (
            Candidate(data, run_em(data, start, max_iterations))
            for start in (
                to_responsibilities(labels[data.row_indices], data.weights),
                data.weights[None],
            )
        )
        return FittedMixture(self, Selection(best, baseline, {}, best.icl <= baseline.icl))


def _can_be_fitted(estimator: MixtureEstimator) -> bool:
    """A quick look at whether many components leave little dependence, which spares a search."""
    data = estimator.build_training_set(estimator.draw_rows(SEARCH_ROWS // 4))
    *_, labels = bisect_rows(data.points, data.outlier_weights, min(16, data.row_count // 20))
    result = run_em(data, to_responsibilities(labels, data.weights), 4)
    return not Candidate(data, result).has_residual_dependence


def _are_independent(candidate: Candidate, strata: np.ndarray) -> bool:
    data = candidate.data
    members = to_responsibilities(strata[data.row_indices], np.ones(data.row_count))
    joint = candidate.result.responsibilities @ members.T
    information = entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum()
    chance = (len(joint) - 1) * (len(members) - 1) / data.observation_count / 2
    return bool(information - chance < _MAX_SHARED_INFORMATION * candidate.label_entropy)


@dataclass(frozen=True, eq=False)
class FittedMixture:
    estimator: MixtureEstimator
    selection: Selection

    @property
    def candidate(self) -> Candidate:
        return self.selection.best

    @cached_property
    def standardizer(self) -> Standardizer:
        columns = [v.column for v in self.candidate.data.variables if v.levels is None]
        return self.estimator.standardizer.select_columns(columns)

    @cached_property
    def _log_normalizers(self) -> np.ndarray:
        """(components, rows): what the covariates subtract from the categories' log densities."""
        result = self.candidate.result
        for family, parameters in zip(result.families, result.parameters, strict=True):
            if isinstance(family, StratifiedCategorical):
                return family.compute_log_normalizers(parameters)
        return np.zeros(result.responsibilities.shape)

    @cached_property
    def components(self) -> MixtureComponents:
        """With the level scores under the codes of encoded rows."""
        data, result, layout = self.candidate.data, self.candidate.result, self.estimator.layout
        count = result.component_count
        level_scores = np.zeros((count, layout.offsets[-1]), np.float32)
        for family, parameters in zip(
            data.discrete, result.parameters[bool(data.numeric) :], strict=True
        ):
            scores = np.pad(parameters.level_scores * family.level_weights, ((0, 0), (0, 1)))
            for variable, offset in zip(family.variables, family.offsets, strict=False):
                levels = np.nan_to_num(offset + np.asarray(variable.levels), nan=-1).astype(int)
                start = layout.offsets[variable.column - len(layout.indicator_indices)]
                level_scores[:, start : start + len(levels)] += scores[:, levels]
        if data.numeric:
            density = data.numeric.build_density(result.parameters[0])
        else:
            shapes = *[(count, 0)] * 3, (1, 0, 0), (1, 0), (0,)
            density = NumericDensity(*(np.zeros(shape, np.float32) for shape in shapes))
        log_mixing_weights = np.log(result.mixing_weights).astype(np.float32)
        log_mixing_weights -= self._log_normalizers @ data.weights
        return MixtureComponents(log_mixing_weights, level_scores, **density._asdict())

    @cached_property
    def adjustment(self) -> Adjustment | None:
        estimator, data = self.estimator, self.candidate.data
        if estimator.adjustment is None:
            return None
        indices = np.searchsorted(estimator.numeric_columns, self.standardizer.columns)
        rows = estimator.rows.take_rows(data.row_indices)._replace(weights=data.weights)
        score_effects = fit_effects(estimator.adjustment, rows, self._log_normalizers)
        return estimator.adjustment.take_outputs(indices).append_outputs(score_effects)

    @property
    def assigner_parameters(self) -> dict[str, Any]:
        """The fields of the assigner that labels rows by this mixture, but for `clusters`."""
        adjustment = self.adjustment and self.adjustment._asdict()
        return self.components._asdict() | self.standardizer._asdict() | {"effects": adjustment}

    def predict_components(self, rows: EncodedRows) -> np.ndarray:
        scored = self.components.score_rows(rows, self.standardizer, self.adjustment)
        return scored.scores.argmax(axis=0)

    def refine_parameters(self, max_iterations: int) -> Self:
        """Fitted again on as many rows as time allows."""
        estimator, result = self.estimator, self.candidate.result
        size = _REFINED_CELLS // (result.component_count * len(estimator.variables))
        if min(size, estimator.rows.row_count) <= self.candidate.data.row_count:
            return self
        data = estimator.build_training_set(estimator.draw_rows(size))
        labels = self.predict_components(estimator.rows.take_rows(data.row_indices))
        families = data.with_covariance(self.candidate.covariance)
        refined = run_em(data, to_responsibilities(labels, data.weights), max_iterations, families)
        if refined.component_count < result.component_count:
            return self
        return replace(self, selection=replace(self.selection, best=Candidate(data, refined)))
