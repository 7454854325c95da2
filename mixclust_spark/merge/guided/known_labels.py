"""Clusters that a few labelled rows anchor, and further clusters among the other rows.

A classifier of the labelled rows gives each row a prior over the classes, and EM combines it with
the structure of all rows. Other models replace that mixture if they label more known rows right.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.limits import DEFAULT_MAX_K
from mixclust_spark.merge.guided.gate import (
    FeatureMap,
    build_gate_result,
    fit_classifier,
    score_gate,
)
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.mixture import merge_components
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.estimator import SEARCH_ROWS, FittedMixture, MixtureEstimator
from mixclust_spark.mixture.initialization import bisect_rows
from mixclust_spark.mixture.model_selection import Candidate, Selection
from mixclust_spark.mixture.sampling import thin_rows
from mixclust_spark.mixture.training_set import TrainingSet
from mixclust_spark.selection.views import find_views

_REASON = "The rows were divided into the clusters of the known labels"
_PRIOR_FLOOR, _PRIOR_EXPONENT = 0.01, 2.0
_EM_ITERATIONS = 4
_MAX_VIEWS = 3
_TREE_COUNT, _ROWS_PER_TREE = 100, 1000
_CLASSIFIER_ROWS = 5000
_FOLD_COUNT = 5
_COMPONENTS_PER_CLASS = 5
_MIN_CLAIM_SHARE = 0.25  # of a class's known rows, by which it claims a second cluster


class KnownLabelGuide(NamedTuple):
    rows: EncodedRows  # in random order
    classes: np.ndarray  # (rows,) from 0, and each one occurs

    @property
    def class_count(self) -> int:
        return int(self.classes.max()) + 1

    def merge(self, problem: ClusteringInput, k: int | None) -> ClusteringResult:
        return _KnownLabelSearch(self, problem).find_result(k)

    def match_clusters(self, labels: np.ndarray) -> dict[int, int]:
        """Each class's cluster, one to one, so that most of the known rows' `labels` agree."""
        counts = self.count_by_cluster(labels, int(labels.max()) + 1)
        pairs = zip(*linear_sum_assignment(counts, maximize=True), strict=True)
        return {int(class_): int(cluster) for class_, cluster in pairs if counts[class_, cluster]}

    def count_by_cluster(self, labels: np.ndarray, cluster_count: int) -> np.ndarray:
        """(classes, clusters) the number of known rows."""
        counts = np.zeros((self.class_count, cluster_count))
        np.add.at(counts, (self.classes, labels), 1)
        return counts


class _Solution(NamedTuple):
    result: ClusteringResult
    is_correct: np.ndarray  # (known rows,)
    estimator: MixtureEstimator | None = None


@dataclass(frozen=True, eq=False)
class _KnownLabelSearch:
    """Labels are the classes, followed by the further clusters."""

    guide: KnownLabelGuide
    problem: ClusteringInput

    def find_result(self, k: int | None) -> ClusteringResult:
        class_count, estimator = self.guide.class_count, self.problem.create_estimator()
        min_k, max_k = (k, k) if k else self.problem.k_range
        max_k = max_k or max(DEFAULT_MAX_K, min_k, class_count)
        if not estimator.variables:
            return self._fit_gate(self._predict_classes(self._gate_rows)).result
        views = find_views(estimator.variables, estimator.rows.weights, estimator.observation_count)
        views = views[:_MAX_VIEWS] if len(views) > 1 and class_count > 1 else []
        estimators = [*map(estimator.with_variables, views), estimator]
        solutions = [self._fit_anchored(each, None) for each in estimators if class_count > 1]
        best = max(solutions, key=_count_correct, default=None)
        chosen, plain, candidates = (best and best.estimator) or estimator, None, []
        if max_k > class_count:
            plain = self._find_further_clusters(chosen, min_k, max_k)
            chosen = plain.mixture.estimator if len(estimators) == 1 else chosen
            unanchored = self._describe_mixture(plain.mixture, plain.labels)
            if best is None:
                return unanchored.result
            if plain.labels.max() >= class_count:
                best = self._fit_anchored(chosen, plain)
            # The unanchored fit is the more exact one, if the known labels agree with it.
            if _count_correct(unanchored) >= _count_correct(best):
                candidates.append(unanchored)
        assert best is not None
        candidates += [best, *self._iter_alternatives(chosen, plain)]
        label_count = max(class_count, int(plain.labels.max()) + 1 if plain else 0)
        complete = [each for each in candidates if _count_labels(each) == label_count]
        best, *others = complete or sorted(candidates, key=_count_labels, reverse=True)
        for other in others:
            best = other if _is_significantly_better(other, best) else best
        return best.result

    def _iter_alternatives(
        self, estimator: MixtureEstimator, plain: "_PlainFit | None"
    ) -> Iterator[_Solution]:
        """For classes of several parts, and for classes that do not follow the density."""
        data = self._build_training_set(estimator)
        labels = self._compute_prior(estimator.rows.take_rows(data.row_indices), plain).argmax(1)
        parts = labels * _COMPONENTS_PER_CLASS
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            count = min(_COMPONENTS_PER_CLASS, len(members) // 40)
            *_, cells = bisect_rows(data.points[members], data.weights[members], count)
            parts[members] += cells
        start = to_responsibilities(parts, data.weights)
        memberships = np.arange(labels.max() + 1)[:, None] == labels
        yield self._fit_mixture(estimator, data, start, memberships)
        # The gate has seen the known rows, so it is judged by cross-validation.
        gate = self._fit_gate(self._compute_prior(self._gate_rows, plain))
        yield gate._replace(is_correct=gate.is_correct & self._cross_validate())

    def _find_further_clusters(
        self, estimator: MixtureEstimator, min_k: int, max_k: int
    ) -> "_PlainFit":
        """The clusters of an unguided fit that have no known rows, or the fewest."""
        guide, class_count = self.guide, self.guide.class_count
        mixture = estimator.fit_segments(max(min_k, class_count), max_k)
        clusters = merge_components(mixture, max(min_k, class_count, 2))
        known_labels = clusters[mixture.predict_components(guide.rows)]
        counts = guide.count_by_cluster(known_labels, int(clusters.max()) + 1)
        labels, matches = counts.argmax(axis=0), guide.match_clusters(known_labels)
        labels[list(matches.values())] = list(matches)
        claims = (counts / counts.sum(axis=1, keepdims=True) * (counts > 1)).max(axis=0)
        sizes = np.bincount(clusters, mixture.candidate.result.proportions)
        order = np.lexsort((-sizes, claims))
        unmatched = order[~np.isin(order, list(matches.values()))]
        unclaimed_count = int((claims[unmatched] < _MIN_CLAIM_SHARE).sum())
        further = unmatched[: np.clip(unclaimed_count, min_k - class_count, max_k - class_count)]
        labels[further] = class_count + np.arange(len(further))
        return _PlainFit(mixture, labels[clusters])

    def _fit_anchored(self, estimator: MixtureEstimator, plain: "_PlainFit | None") -> _Solution:
        data = self._build_training_set(estimator)
        prior = self._compute_prior(estimator.rows.take_rows(data.row_indices), plain).T
        log_prior = _PRIOR_EXPONENT * np.log(prior + _PRIOR_FLOOR)
        members = (np.arange(len(prior))[:, None] == prior.argmax(axis=0)).astype(float)
        for _ in range(_EM_ITERATIONS - 1):
            result = run_em(data, members * data.weights, 1)
            if result.component_count < len(members):
                break
            members = softmax(result.log_posteriors + log_prior, axis=0)
        return self._fit_mixture(estimator, data, members * data.weights, members)

    def _fit_mixture(
        self, estimator: MixtureEstimator, data: TrainingSet, start: np.ndarray, members: np.ndarray
    ) -> _Solution:
        """One iteration from `start`. `members` is (labels, rows), and labels the components."""
        result = run_em(data, start, 1)
        if result.component_count == len(start) == len(members):
            labels = np.arange(len(members))
        else:
            labels = (result.responsibilities @ members.T).argmax(axis=1)
        candidate = Candidate(data, result)
        mixture = FittedMixture(estimator, Selection(candidate, candidate, {}, False))
        return self._describe_mixture(mixture, labels)

    def _describe_mixture(self, mixture: FittedMixture, labels: np.ndarray) -> _Solution:
        estimator, (sample, summary_ids) = mixture.estimator, self.problem.weighted_sample
        summary_labels = np.zeros(len(self.problem.summaries), int)
        summaries, first_rows = np.unique(summary_ids, return_index=True)
        summary_labels[summaries] = labels[mixture.predict_components(sample.take_rows(first_rows))]
        columns = np.unique([variable.column for variable in estimator.variables])
        diagnostics = {
            "modelled": columns,
            "adjusted": np.array(estimator.covariates, np.int64),
            "other_views": np.setdiff1d(estimator.informative_columns, columns),
        }
        result = ClusteringResult(
            summary_labels,
            self._describe_count(int(labels.max()) + 1),
            diagnostics=diagnostics,
            assigner="latent_classes",
            parameters={"clusters": labels} | mixture.assigner_parameters,
        )
        is_correct = labels[mixture.predict_components(self.guide.rows)] == self.guide.classes
        return _Solution(result, is_correct, estimator)

    def _fit_gate(self, prior: np.ndarray) -> _Solution:
        """Fitted on the known rows, and on `_gate_rows` with the labels of their `prior`."""
        rows, classes = self._gate_rows, self.guide.classes[self._classifier_indices]
        known_features = self._known_features[self._classifier_indices]
        features = np.vstack([self._feature_map.transform_rows(rows), known_features])
        targets = np.eye(prior.shape[1])[np.append(prior.argmax(axis=1), classes)]
        weights = np.append(rows.weights / rows.weights.mean(), np.ones(len(classes)))
        gate = fit_classifier(features, targets, weights, 1 / len(weights), 60)
        reason = self._describe_count(prior.shape[1])
        is_correct = score_gate(gate, self._known_features).argmax(axis=1) == self.guide.classes
        result = build_gate_result(self.problem, self._feature_map, gate, reason)
        return _Solution(result, is_correct)

    def _describe_count(self, label_count: int) -> str:
        further_count = label_count - self.guide.class_count
        return f"{_REASON}, and {further_count} more." if further_count > 0 else f"{_REASON}."

    def _compute_prior(self, rows: EncodedRows, plain: "_PlainFit | None") -> np.ndarray:
        """(rows, labels) probabilities."""
        prior, class_count = self._predict_classes(rows), self.guide.class_count
        if plain is None or (label_count := int(plain.labels.max()) + 1) <= class_count:
            return prior
        labels = plain.labels[plain.mixture.predict_components(rows)][:, None]
        prior = np.pad(prior, ((0, 0), (0, label_count - class_count)))
        return np.where(labels < class_count, prior, labels == np.arange(label_count))

    def _predict_classes(self, rows: EncodedRows) -> np.ndarray:
        features = self._feature_map.transform_rows(rows)
        linear = np.exp(score_gate(self._linear_classifier, features))
        return (linear + self._forest.predict_proba(features)) / 2

    def _cross_validate(self) -> np.ndarray:
        """Whether a linear classifier of the other folds labels each known row right."""
        classes = self.guide.classes
        folds = np.argsort(np.argsort(classes, kind="stable")) % _FOLD_COUNT
        is_correct, indices = np.zeros(len(classes), bool), self._classifier_indices
        for fold in np.unique(folds):
            gate = self._fit_linear_classifier(indices[folds[indices] != fold])
            labels = score_gate(gate, self._known_features[folds == fold]).argmax(axis=1)
            is_correct[folds == fold] = labels == classes[folds == fold]
        return is_correct

    def _fit_linear_classifier(self, indices: np.ndarray) -> np.ndarray:
        targets = np.eye(self.guide.class_count)[self.guide.classes[indices]]
        weights = np.ones(len(indices))
        return fit_classifier(self._known_features[indices], targets, weights, 1 / len(indices), 50)

    @staticmethod
    def _build_training_set(estimator: MixtureEstimator) -> TrainingSet:
        return estimator.build_training_set(estimator.draw_rows(SEARCH_ROWS))

    @cached_property
    def _linear_classifier(self) -> np.ndarray:
        return self._fit_linear_classifier(self._classifier_indices)

    @cached_property
    def _forest(self) -> ExtraTreesClassifier:
        is_large = self.guide.rows.row_count > _ROWS_PER_TREE
        forest = ExtraTreesClassifier(
            _TREE_COUNT,
            bootstrap=is_large,
            max_samples=_ROWS_PER_TREE if is_large else None,
            random_state=self.problem.seed,
        )
        return forest.fit(self._known_features, self.guide.classes)

    @cached_property
    def _classifier_indices(self) -> np.ndarray:
        classes = self.guide.classes
        return thin_rows(classes, np.ones(len(classes)), _CLASSIFIER_ROWS)[0]

    @cached_property
    def _gate_rows(self) -> EncodedRows:
        sample, _ = self.problem.weighted_sample
        indices, weights = thin_rows(np.zeros(sample.row_count), sample.weights, SEARCH_ROWS)
        return sample.take_rows(indices)._replace(weights=weights)

    @cached_property
    def _feature_map(self) -> FeatureMap:
        return FeatureMap.fit(self.problem.weighted_sample[0], self.problem.layout)

    @cached_property
    def _known_features(self) -> np.ndarray:
        return self._feature_map.transform_rows(self.guide.rows)


class _PlainFit(NamedTuple):
    mixture: FittedMixture
    labels: np.ndarray  # (components,)


def _count_correct(solution: _Solution) -> int:
    return int(solution.is_correct.sum())


def _count_labels(solution: _Solution) -> int:
    return len(np.unique(solution.result.parameters["clusters"]))


def _is_significantly_better(solution: _Solution, other: _Solution) -> bool:
    """McNemar's test, at 1.5 standard errors."""
    difference = _count_correct(solution) - _count_correct(other)
    return bool(difference > 1.5 * np.sqrt((solution.is_correct != other.is_correct).sum()))
