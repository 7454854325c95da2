import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust


@pytest.mark.parametrize("method", ["auto", "chameleon", "density_peaks"])
@pytest.mark.parametrize(("min_size", "expected_count"), [(100, 3), (0.2, 2)])
def test_min_cluster_size_merges_whole_clusters_and_cuts_none(method, min_size, expected_count):
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(5), [900, 700, 300, 60, 40])
    frame = pd.DataFrame(generator.normal(0, 8, (5, 4))[groups] + generator.normal(size=(2000, 4)))
    frame = frame.add_prefix("x")
    model = MixClust(method=method, minClusterSize=min_size, maxSummaries=150).fit(frame)
    unbounded = MixClust(method=method, maxSummaries=150).fit(frame).transform(frame)["prediction"]
    assert model.transform(frame)["prediction"].groupby(unbounded).nunique().max() == 1
    assert model.numClusters == expected_count
    assert model.choice.startswith(f"{expected_count} clusters remain")
