from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.model.assigners import GaussianMixture, NearestSummary
from tests.fixtures import in_spark, never_collected, shoppers

__all__ = ["in_spark", "never_collected", "shoppers"]


@pytest.fixture(scope="session")
def model(shoppers):
    return MixClust(k=3).fit(shoppers)


@pytest.fixture(scope="session")
def line():
    """Two clusters on a line, labelled by the nearest of the summaries 0, 1, 2 | 10, 11."""
    frame = pd.DataFrame({"x": [0.0, 1, 2, 10, 11]})
    fitted = MixClust(k=2, scaling="none").fit(frame)._fitted
    rule = NearestSummary((fitted.summaries.means[:, 0] > 4).astype(np.int32))
    clustering = replace(fitted.clustering, assigner=rule, membership=np.eye(2)[rule.clusters])
    return MixClustModel(replace(fitted, clustering=clustering))


@pytest.fixture(scope="session")
def line_by_components(line):
    """The same, labelled by normal components of deviation 3 at 1 and 11."""
    means = line._fitted.plan.encoder.encode_rows(np.array([[1.0], [11.0]])).numbers
    parts = np.zeros(2), means, np.zeros((2, 1)), np.full((2, 1, 1), 1 / 3), np.zeros((2, 0))
    rule = GaussianMixture(np.array([0, 1], np.int32), *(p.astype(np.float32) for p in parts))
    clustering = replace(line._fitted.clustering, assigner=rule)
    return MixClustModel(replace(line._fitted, clustering=clustering))
