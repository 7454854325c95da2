"""The limits are the documented ones, and exceeding one is refused before any work."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError, limits
from mixclust_spark.selection.planning import _compute_level_cap


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 1001}, "k must be between 1 and 1,000"),
        ({"k": 0}, "k must be between 1 and 1,000"),
        ({"k": 2.5}, "k must be an integer"),
        ({"maxSummaries": 5001}, "maxSummaries must be between 10 and 5,000"),
        ({"k": 50, "maxSummaries": 20}, "Raise maxSummaries"),
        ({"columnWeights": {"x": 1e7}}, "from 0 to 1,000,000"),
    ],
)
def test_params_beyond_a_limit_are_refused(params, message):
    with pytest.raises(MixClustError, match=message):
        MixClust(**params).fit(pd.DataFrame({"x": [1.0]}))


def test_too_many_columns_in_pandas():
    with pytest.raises(MixClustError, match=r"4,001 columns.*limit of 4,000"):
        MixClust().fit(pd.DataFrame(np.zeros((1, 4001))))


@pytest.mark.matrix
def test_too_many_columns_start_no_job(spark):
    wide = spark.range(1).selectExpr(*(f"id AS c{index}" for index in range(4001)))
    with pytest.raises(MixClustError, match=r"4,001 columns.*limit of 4,000"):
        MixClust().fit(wide.where("raise_error('ran') IS NULL"))


def test_array_elements_count_as_columns():
    with pytest.raises(MixClustError, match=r"4,001 columns \(counting the elements of 'long'"):
        MixClust().fit(pd.DataFrame({"short": [[1.0]], "long": [[1.0] * 4000]}))


def test_many_categories_share_the_levels():
    assert _compute_level_cap([1000] * 16) == 255
    assert _compute_level_cap([1000] * 40 + [2] * 48) == 100
    assert _compute_level_cap([1000] * 2000) == 8


def test_the_docs_state_each_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f"{value:,.0f}" if value < 1e9 else f"{value:g}".replace("+", "")) in page, name
