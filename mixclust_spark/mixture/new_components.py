"""Components for rows that the present clusters do not account for."""

from collections.abc import Callable

import numpy as np
from scipy.special import entr, logsumexp

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.mixture.components import MixtureComponents
from mixclust_spark.mixture.em import EMResult, run_em, to_responsibilities
from mixclust_spark.mixture.estimator import FittedMixture, MixtureEstimator
from mixclust_spark.mixture.initialization import bisect_rows
from mixclust_spark.mixture.model_selection import MAX_ITERATIONS, Candidate, Selection
from mixclust_spark.mixture.training_set import TrainingSet

_SEED_QUANTILE = 0.12  # of the rows' densities
_PROBE_COUNT = 6
_MIN_PROBE_NOVELTY = 0.5  # a probe may hold only a part of a new group

# For each component of a mixture, how clearly its rows are new: above 1 if they are.
type NoveltyFunction = Callable[[FittedMixture], np.ndarray]


def detect_new_component(
    estimator: MixtureEstimator,
    labels: np.ndarray,
    new_row_shares: np.ndarray,
    compute_novelty: NoveltyFunction,
) -> tuple[FittedMixture, int] | None:
    """A mixture, and the index of its component that is new. `new_row_shares` are hints.

    Components that describe the clusters are fitted beside a few probes, which start among the rows
    of lowest density. Real tables always reward more components, so a gain is not enough.
    """
    data = estimator.build_training_set(estimator.draw_rows(estimator.rows.row_count))
    present = run_em(data, to_responsibilities(labels[data.row_indices], data.weights), 1)

    def fit_beside(seeds: np.ndarray, max_iterations: int) -> FittedMixture:
        remaining = np.maximum(1 - seeds.sum(axis=0) / data.weights, 0)
        start = np.vstack([present.responsibilities * remaining, seeds])
        candidate = Candidate(data, run_em(data, start, max_iterations))
        return FittedMixture(estimator, Selection(candidate, candidate, {}))

    probed = fit_beside(
        _seed_probes(data, present, new_row_shares[data.row_indices]), MAX_ITERATIONS
    )
    novelty = compute_novelty(probed)
    if novelty.max() <= _MIN_PROBE_NOVELTY:
        return None
    seed = probed.candidate.result.responsibilities[novelty.argmax()]
    mixture = fit_beside(seed[None], 2 * MAX_ITERATIONS)
    result = mixture.candidate.result
    if result.component_count == 1:
        return None
    index = int((result.responsibilities @ (seed / data.weights) / result.proportions).argmax())
    # Given more iterations, another component would leave its own rows for the new ones.
    others = np.delete(result.log_posteriors, index, axis=0).argmax(axis=0)
    without = Candidate(data, run_em(data, to_responsibilities(others, data.weights), 2))
    # Only the new component's own overlap counts against it.
    posteriors = np.exp(result.log_posteriors[index]).clip(max=1)
    entropy = float(data.weights @ (entr(posteriors) + entr(1 - posteriors)))
    gain = mixture.candidate.penalized_likelihood - entropy / 2 - without.penalized_likelihood
    return (mixture, index) if gain > 0 and compute_novelty(mixture)[index] > 1 else None


def _seed_probes(data: TrainingSet, result: EMResult, new_row_shares: np.ndarray) -> np.ndarray:
    """(probes, rows) responsibilities: cells of the rows that are new or have a low density."""
    fitted = zip(result.families, result.parameters, strict=True)
    scores = sum(family.compute_log_likelihood(values).log_densities for family, values in fitted)
    densities = logsumexp(scores + np.log(result.mixing_weights)[:, None], axis=0)
    is_sparse = densities <= compute_quantiles(densities, data.weights, _SEED_QUANTILE)
    # A large new group widens its cluster's component, and then has no low density.
    rows = np.flatnonzero(is_sparse | (new_row_shares > 1 - _SEED_QUANTILE))
    weights = data.weights[rows] * np.maximum(new_row_shares[rows], 0.05)
    *_, cells = bisect_rows(data.points[rows], weights, _PROBE_COUNT)
    seeds = np.zeros((cells.max() + 1, data.row_count), np.float32)
    seeds[cells, rows] = weights
    return seeds


def describe_new_groups(
    components: MixtureComponents,
    numbers: np.ndarray,
    rows: EncodedRows,
    groups: np.ndarray,
    offsets: np.ndarray,
) -> MixtureComponents:
    """A component for each of `groups` from 0 up, to append to `components`.

    Each is at least as wide as those are on average, and has the correlations of the largest.
    `numbers` are the (numbers, rows) standard scores.
    """
    members = (
        (np.unique(groups[groups >= 0])[:, None] == groups) * rows.weights / rows.weights.sum()
    )
    proportions, mixing_weights = members.sum(axis=1), np.exp(components.log_mixing_weights)
    template = components.take_components(np.full(len(members), mixing_weights.argmax()))
    totals, values = members @ ~np.isnan(numbers.T) + 1e-30, np.nan_to_num(numbers.T).astype(float)
    means, copies = members @ values / totals, components.likelihood_weights
    min_variances = mixing_weights @ (copies / components.inverse_scales**2)
    inverse_scales = np.sqrt(
        copies / np.maximum(members @ values**2 / totals - means**2, min_variances)
    )

    # Level scores are relative to the frequencies at the fit, which the other rows still have.
    frequencies = np.zeros((len(members) + 1, offsets[-1]))
    for counts, weights in zip(frequencies, [*members, (groups < 0) * rows.weights], strict=True):
        counts += np.bincount(
            rows.codes.ravel(), np.repeat(weights, rows.codes.shape[1]), len(counts)
        )
        counts += weights.sum() / 1000
        counts /= np.repeat(np.add.reduceat(counts, offsets[:-1]), np.diff(offsets))
    is_scored = components.level_scores.any(axis=0) | (frequencies[-1] < 0.002)
    return template._replace(
        log_mixing_weights=np.log(proportions / (1 - proportions.sum())),
        means=means,
        inverse_scales=inverse_scales,
        log_norms=template.log_norms + copies * np.log(inverse_scales / template.inverse_scales),
        level_scores=np.log(frequencies[:-1] / frequencies[-1]) * is_scored,
    )
