"""Fixtures that several directories of tests share. Their conftest files import them."""

import numpy as np
import pandas as pd
import pytest

from tests.frames import FrameFactory, in_pandas


@pytest.fixture(scope="session")
def in_spark(spark, tmp_path_factory):
    return FrameFactory(spark, tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session", params=["pandas", "spark"])
def frame_factory(request):
    """A factory of frames, for each backend."""
    return in_pandas if request.param == "pandas" else request.getfixturevalue("in_spark")


@pytest.fixture(scope="session", params=["pandas", pytest.param("spark", marks=pytest.mark.matrix)])
def matrix_frame_factory(request):
    """The same, for logic that is shared by the backends: Spark runs only in the matrix."""
    return in_pandas if request.param == "pandas" else request.getfixturevalue("in_spark")


@pytest.fixture(autouse=True)
def never_collected(distributed):
    """Keep small Spark tables on the executors, so that the Spark passes run."""


@pytest.fixture(scope="session")
def shoppers():
    """Three groups of 300, 200 and 100 rows, with nulls. The class is in `label`."""
    random = np.random.default_rng(0)
    label = np.repeat([0, 1, 2], [300, 200, 100])
    frame = pd.DataFrame(
        {
            "tenure": random.normal(np.array([10, 60, 35])[label], 3),
            "spend": random.normal(np.array([20, 20, 90])[label], 4),
            "plan": np.array(["monthly", "yearly", "yearly"], object)[label],
            "shop": random.choice(np.array(["north", "south"], object), 600, p=[0.7, 0.3]),
            "label": label,
        }
    )
    frame.loc[5::97, "spend"] = np.nan
    frame.loc[7::89, "shop"] = None
    return frame
