from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust
from tests.frames import predict_labels


@pytest.fixture(scope="module")
def pairs():
    """Four clusters, of which 0 and 1 are close, as are 2 and 3."""
    truth = np.repeat(range(4), [400, 300, 200, 100])
    means = np.array([[0, 0, 0], [0, 6, 0], [30, 30, 30], [30, 30, 36]])
    return pd.DataFrame(np.random.default_rng(0).normal(means[truth])).add_prefix("x"), truth


def test_the_table_runs_from_the_components_to_one_root(pairs):
    table = MixClust(k=4).fit(pairs[0]).hierarchy
    assert table["k"].tolist() == [4, 4, 4, 4, 3, 2, 1]
    assert set(table["clusters"][4:]) == {(0, 1), (2, 3), (0, 1, 2, 3)}
    assert table["rows"].iloc[[0, 3, 6]].tolist() == pytest.approx([400, 100, 1000], abs=3)
    assert table["height"].is_monotonic_increasing
    assert table["parent"][table.loc[6, ["left", "right"]].tolist()].tolist() == [6, 6]


def test_coarser_and_finer_levels_nest(pairs):
    frame, truth = pairs
    model = MixClust(k=3).fit(frame)
    levels = {k: predict_labels(model.recluster(k), frame) for k in range(1, 7)}
    assert [len(set(labels)) for labels in levels.values()] == list(levels)
    for coarse, fine in pairwise(levels.values()):
        assert pd.Series(coarse).groupby(np.asarray(fine)).nunique().max() == 1
    assert adjusted_rand_score(levels[3], predict_labels(model, frame)) == 1
    assert adjusted_rand_score(levels[2], truth // 2) == 1
    assert adjusted_rand_score(levels[4], truth) > 0.97


def test_any_model_has_a_hierarchy(pairs):
    moons = pd.DataFrame(make_moons(400, noise=0.05, random_state=0)[0])
    assert len(MixClust().fit(moons).hierarchy) == 3
    assert len(MixClust(k=1).fit(moons).hierarchy) == 1
    assert len(MixClust(k=4, method="ppa_fusion").fit(pairs[0]).hierarchy) == 7
    merged = MixClust(k=4).fit(pairs[0]).merge(0, 3)
    assert merged.hierarchy["clusters"][4] == (0,)
