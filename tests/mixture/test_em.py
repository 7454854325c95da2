"""EM against its own objective, and against independent implementations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.mixture import GaussianMixture
from stepmix.stepmix import StepMix

from mixclust_spark.features.variables import Variable
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.families import student_t
from mixclust_spark.mixture.families.student_t import Covariance
from mixclust_spark.mixture.sampling import Coreset
from mixclust_spark.mixture.training_set import TrainingSet


def make_number(values):
    return Variable(np.asarray(values, np.float32), 0, 0, likelihood_weight=1.0)


def make_category(codes, level_count, **fields):
    return Variable(np.asarray(codes, np.float32), 0, 0, np.arange(level_count), 1.0, **fields)


def make_training_set(variables, strata=None, observation_count=None):
    row_count = len(variables[0].values)
    weights = np.full(row_count, 1 / row_count)
    units = np.full(row_count, 1 / (observation_count or row_count))
    return TrainingSet(variables, Coreset(np.arange(row_count), weights, units), strata=strata)


def draw_codes(generator, groups, level_count):
    cumulative = generator.dirichlet(np.ones(level_count), groups.max() + 1).cumsum(axis=1)
    return (generator.random((len(groups), 1)) > cumulative[groups, :-1]).sum(axis=1)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    covariance=st.sampled_from([Covariance(0), Covariance(), Covariance(is_tied=False)]),
    missing_rate=st.sampled_from([0, 0.3]),
    is_stratified=st.booleans(),
)
def test_the_objective_never_falls(seed, covariance, missing_rate, is_stratified):
    generator, row_count = np.random.default_rng(seed), 400
    groups, strata = generator.integers(3, size=(2, row_count))
    trait = generator.normal(size=row_count)
    variables = [
        make_number(generator.normal(generator.normal(size=3)[groups] + trait * slope, 0.7))
        for slope in generator.normal(size=4)
    ]
    variables += [make_category(draw_codes(generator, groups + strata, 4), 4) for _ in range(2)]
    hours = (4 * groups + generator.poisson(2, row_count)) % 12
    variables.append(make_category(hours, 12, angles=np.arange(12) * np.pi / 6))
    for variable in variables:
        variable.values[generator.random(row_count) < missing_rate] = np.nan
    for rates in generator.uniform(0.02, 0.3, (5, 3)):
        flags = generator.random(row_count) < rates[groups] * np.exp(trait / 2)
        variables.append(make_category(flags, 2, is_tag=True))

    data = make_training_set(variables, strata if is_stratified else None)
    start = to_responsibilities(generator.integers(3, size=row_count), data.weights)
    result = run_em(data, start, 25, data.with_covariance(covariance), tolerance=-np.inf)
    # Tiny responsibilities are left out of the scatter matrices, and scores are float32.
    assert np.diff(result.objectives).min() > -1e-4
    assert result.objectives[-1] > result.objectives[0]


def test_convergence_is_reported():
    groups = np.arange(300) % 2
    data = make_training_set([make_number(np.random.default_rng(0).normal(3 * groups))])
    start = to_responsibilities(np.arange(300) % 10 < 4, data.weights) * 0.5
    start += to_responsibilities(groups, data.weights) * 0.5
    assert not run_em(data, start, 2).converged
    result = run_em(data, start, 200, tolerance=1e-6)
    assert result.converged
    assert len(result.objectives) < 200


@pytest.mark.parametrize(
    ("covariance_type", "covariance"), [("diag", Covariance(0)), ("full", Covariance(2, False))]
)
def test_without_priors_or_tails_it_agrees_with_scikit_learn(
    covariance_type, covariance, monkeypatch
):
    for name, value in {"_POOLING": 0, "RIDGE": 1e-6, "_MIN_RESPONSIBILITY": 0}.items():
        monkeypatch.setattr(student_t, name, value)
    generator, groups = np.random.default_rng(0), (np.arange(1500) % 3 == 0) * 1
    mixing = generator.normal(0, 0.4, (2, 3, 3)) + np.eye(3)
    points = np.einsum("rij,rj->ri", mixing[groups], generator.normal(size=(1500, 3)))
    points += 2.5 * groups[:, None]
    data = make_training_set(list(map(make_number, points.T)), observation_count=1e9)
    data.numeric.degrees_of_freedom = 2000
    start = to_responsibilities(groups, data.weights)
    result = run_em(data, start, 300, data.with_covariance(covariance), tolerance=-np.inf)

    starts = [points[groups == group].mean(axis=0) for group in range(2)]
    expected = GaussianMixture(
        2, covariance_type=covariance_type, means_init=starts, tol=1e-9, random_state=0
    ).fit(points)
    actual = result.parameters[0]
    covariances = np.array([actual.compute_covariance(c, slice(None)) for c in range(2)])
    if covariance_type == "diag":
        covariances = np.diagonal(covariances, axis1=1, axis2=2)
    assert result.mixing_weights == pytest.approx(expected.weights_, abs=0.003)
    assert actual.means == pytest.approx(expected.means_, abs=0.01)
    assert covariances == pytest.approx(expected.covariances_, abs=0.02)


def test_latent_classes_with_missing_cells_agree_with_stepmix():
    generator, groups = np.random.default_rng(1), (np.arange(1500) % 3 == 0) * 1
    codes = np.array([draw_codes(generator, groups, 3) for _ in range(6)], float)
    codes[generator.random(codes.shape) < 0.15] = np.nan
    data = make_training_set([make_category(c, 3) for c in codes], observation_count=1e9)
    result = run_em(data, to_responsibilities(groups, data.weights), 400, tolerance=-np.inf)

    oracle = StepMix(
        2, measurement="categorical_nan", abs_tol=1e-10, random_state=0, progress_bar=0
    )
    expected = oracle.fit(codes.T).predict_proba(codes.T)
    actual = np.exp(result.log_posteriors[0])
    assert min(np.abs(actual - column).max() for column in expected.T) < 0.005


@pytest.mark.parametrize(("mode", "concentration"), [(0.0, 1.0), (3.0, 8.0)])
def test_a_cycle_gets_back_the_distribution_of_its_rows(mode, concentration):
    angles = 2 * np.pi * np.arange(24) / 24
    expected = stats.vonmises.pdf(angles, concentration, mode) * 2 * np.pi / 24
    data = make_training_set([make_category(np.arange(24), 24, angles=angles)], None, 1e9)
    (family,) = data.families
    previous = family.initialize_parameters(data.weights[None], np.array([1e-9]))
    scores = family.estimate_parameters(expected[None], previous).level_scores[0]
    assert np.exp(scores) / 24 == pytest.approx(expected, abs=0.015)


def test_flags_have_the_negative_multinomial_density():
    generator = np.random.default_rng(0)
    rates = generator.uniform(0.02, 0.1, 40) * generator.gamma(2, 0.5, (600, 1))
    flags = generator.random(rates.shape) < rates
    data = make_training_set([make_category(column, 2) for column in flags.T], None, 1e9)
    (family,) = data.families
    parameters = run_em(data, data.weights[None], 2).parameters[0]
    actual = family.compute_log_likelihood(parameters).log_densities[0]

    shape, totals, means = 2 ** (parameters.state / 2 - 1), flags.sum(axis=1), flags.mean(axis=0)
    assert 1.4 < shape < 4
    # Against independent Poisson counts, only the distribution of the total differs.
    expected = stats.nbinom.logpmf(totals, shape, shape / (shape + means.sum()))
    assert actual == pytest.approx(expected - stats.poisson.logpmf(totals, means.sum()), abs=1e-3)
