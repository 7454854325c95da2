import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust


def make_table(row_count, column_count, distribution="normal", seed=0):
    generator = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(0, 4, (3, column_count))
    noise = getattr(generator, distribution)(size=(row_count, column_count))
    return pd.DataFrame(noise + centres[generator.integers(0, 3, row_count)]).add_prefix("x")


@pytest.mark.parametrize(
    ("row_count", "column_count", "distribution"),
    [(60, 5, "normal"), (120, 60, "normal"), (500, 8, "normal"), (600, 40, "laplace")],
)
def test_few_new_rows_are_outliers_after_a_fit_an_update_and_a_refit(
    row_count, column_count, distribution
):
    first, appended, replaced, holdout = (
        make_table(size, column_count, distribution, seed)
        for seed, size in enumerate([row_count, row_count // 5, row_count, 2000])
    )
    model = MixClust(k=3, method="mixture", outlierCol="score").fit(first)
    for successor in (model, model.update(appended), model.refit(replaced)):
        assert (successor.transform(holdout)["score"] > 0.5).mean() < 0.03
        assert (successor.transform(holdout[:50] + 25)["score"] > 0.5).all()


def test_no_fence_is_the_value_of_a_row():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(300, 4))).add_prefix("x")
    fitted = MixClust(k=1).fit(frame)._fitted
    rows, extremes = fitted.plan.encoder.encode_rows(frame.to_numpy()), fitted.extremes
    unshifted = extremes._replace(starts=np.zeros(8))
    values = unshifted.compute_excesses(rows, np.zeros(300), fitted.plan.encoder.scales)[:8].T
    for bounds in (extremes.starts, extremes.starts + extremes.spans):
        assert not np.isclose(values, bounds, rtol=1e-6, atol=0).any()
