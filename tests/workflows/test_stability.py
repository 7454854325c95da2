import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust
from mixclust_spark.workflows.stability import _compute_jaccard
from tests.workflows.customers import make_customers

ROWS = make_customers({0: 400, 1: 300, 2: 200}, noise=1.5).drop(columns=["region", "plan"])


@pytest.mark.parametrize("method", ["auto", "annce"])
def test_true_clusters_are_stable_and_those_of_an_excessive_k_are_not(method):
    correct, forced = (MixClust(k=k, method=method, maxSummaries=100).fit(ROWS) for k in (3, 6))
    actual = correct.stability(ROWS)
    assert actual.to_dict("list") == {
        "stability": pytest.approx([1, 1, 1], abs=0.02),
        "reading": ["stable"] * 3,
        "confusedWith": [-1] * 3,
    }
    actual = forced.stability(ROWS)
    assert (actual["stability"] < 0.7).sum() >= 3
    assert actual["confusedWith"].max() >= 0
    pd.testing.assert_frame_equal(forced.stability(ROWS[::-1]), actual)


def test_a_merged_cluster_is_stable_and_an_absent_one_has_no_index():
    model = MixClust(k=3, maxSummaries=100).fit(ROWS)
    assert list(model.merge(0, 2).stability(ROWS)["reading"]) == ["stable"] * 2
    assert list(model.stability(ROWS[ROWS["label"] == 1])["reading"]) == [
        "no rows",
        "stable",
        "no rows",
    ]


def test_the_jaccard_index_matches_known_values():
    contingency = np.array([[6.0, 3, 1], [2, 0, 8]])
    assert (_compute_jaccard(contingency, 0, 1), _compute_jaccard(contingency, 0, 2)) == (
        6 / 12,
        9 / 12,
    )
