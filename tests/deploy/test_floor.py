import json

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClustModel

pytestmark = pytest.mark.matrix


def test_a_model_fitted_on_the_oldest_versions_labels_alike_on_the_newest(job, environment):
    floor = environment("floor")
    directory = job.run_job(
        "local[2]", "--report", python=floor / "bin/python", JAVA_HOME=floor / "lib/jvm"
    )
    python, java, spark = json.loads((directory / "versions.json").read_text())
    assert (python, java, spark[:4]) == ([3, 12], "17", "4.0.")
    assert "spend" in (directory / "report.html").read_text()
    on_floor = job.read_labels(directory)
    assert adjusted_rand_score(job.rows["label"], on_floor["prediction"]) > 0.9

    actual = MixClustModel.load(directory / "model").transform(job.rows)
    assert list(actual["prediction"]) == list(on_floor["prediction"])
    pd.testing.assert_series_equal(actual["odd"], on_floor["odd"])
