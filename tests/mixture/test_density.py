import numpy as np
import pytest
from scipy import stats

from mixclust_spark.mixture.density import DEGREES_OF_FREEDOM, NumericDensity
from mixclust_spark.mixture.sampling import draw_systematic_sample


@pytest.mark.parametrize("missing_rate", [0, 0.3])
@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("factor_count", [0, 1, 3])
def test_densities_are_students_t_over_the_observed_cells(factor_count, is_tied, missing_rate):
    generator, shape = np.random.default_rng(factor_count), (3, 5)
    means, scales = generator.normal(size=shape), generator.uniform(0.5, 2, shape)
    loadings = generator.normal(0, 0.5, (1 if is_tied else 3, 5, factor_count))
    uniquenesses = generator.uniform(0.2, 1, loadings.shape[:2])
    log_norms = -np.log(scales**2 * uniquenesses) / 2
    parts = means, 1 / scales, log_norms, loadings, uniquenesses, np.ones(5)
    density = NumericDensity(*(part.astype(np.float32) for part in parts))
    numbers = generator.normal(0, 2, (5, 300)).astype(np.float32)
    numbers[1:][generator.random((4, 300)) < missing_rate] = np.nan
    actual, _ = density.compute_log_densities(numbers)

    for row in range(0, 300, 13):
        is_known, expected = ~np.isnan(numbers[:, row]), []
        for component in range(3):
            model = 0 if is_tied else component
            matrix = loadings[model] @ loadings[model].T + np.diag(uniquenesses[model])
            matrix = (matrix * np.outer(*scales[[component] * 2]))[np.ix_(is_known, is_known)]
            oracle = stats.multivariate_t(means[component, is_known], matrix, DEGREES_OF_FREEDOM)
            expected.append(oracle.logpdf(numbers[is_known, row]))
        assert np.diff(actual[:, row]) == pytest.approx(np.diff(expected), abs=2e-3)


def test_a_systematic_sample_includes_the_largest_and_represents_all():
    sizes = np.append(np.random.default_rng(0).random(1000), [500, 0, 900])
    drawn, probabilities = draw_systematic_sample(sizes, 102)
    assert (len(drawn), list(drawn[-2:]), list(probabilities[-2:])) == (102, [1000, 1002], [1, 1])
    assert np.sum(sizes[drawn] / probabilities) == pytest.approx(sizes.sum())
    assert list(draw_systematic_sample(np.array([3.0, 0, 1]), 5)[0]) == [0, 2]
