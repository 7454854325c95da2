"""A logged pyfunc has a signature, and gives the labels of `transform` for every payload."""

import json
import re
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations

from mixclust_spark import MixClust
from mixclust_spark.mlflow import log_model

FRAME = pd.DataFrame(
    {
        "count": [1, 2, 3, 2, 91, 92, 93] * 3,
        "plan": pd.Categorical(list("aaaabbb") * 3),
        "active": ([True] * 4 + [False] * 3) * 3,
        "wait": pd.to_timedelta([1, 2, 3, 2, 91, 92, 93] * 3, unit="min"),
    }
)
ROWS = [
    {"count": 92, "plan": "b", "active": False, "wait": "PT92M"},
    {"count": 2.5, "plan": None, "active": None, "wait": None},
]
COLUMNS = {name: [row[name] for row in ROWS] for name in FRAME}


@pytest.fixture(scope="module")
def log_and_load(tmp_path_factory):
    def log_and_load_model(model, **options):
        with mlflow.start_run():
            uri = log_model(model, **options).model_uri
        return mlflow.pyfunc.load_model(uri), Path(mlflow.artifacts.download_artifacts(uri))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path_factory.mktemp("ml") / "runs").as_uri())
        monkeypatch.setattr(sys, "path", list(sys.path))
        yield log_and_load_model


@pytest.fixture(scope="module", params=[{}, {"signature": False}], ids=["signature", "none"])
def served(log_and_load, request):
    return log_and_load(MixClust(k=2, inputCols=list(FRAME)).fit(FRAME), **request.param)[0]


def send_request(served, payload, content_type="application/json"):
    body = payload if isinstance(payload, str) else json.dumps(payload)
    response = invocations(body, content_type, served, served.metadata.get_input_schema()).response
    return [row["prediction"] for row in json.loads(response)["predictions"]]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"inputs": ROWS[0]}, [1]),
        ({"inputs": ROWS[1]}, [0]),
        ({"inputs": ROWS}, [1, 0]),
        ({"inputs": COLUMNS}, [1, 0]),
        ({"instances": ROWS}, [1, 0]),
        ({"instances": ROWS[1:]}, [0]),
        ({"dataframe_records": ROWS}, [1, 0]),
        ({"dataframe_split": {"columns": list(FRAME), "data": [[*ROWS[0].values()]]}}, [1]),
    ],
)
def test_json_payloads(served, payload, expected):
    assert send_request(served, payload) == expected


def test_frames_and_csv(served):
    expected = [0, 0, 0, 0, 1, 1, 1] * 3
    assert served.predict(FRAME)["prediction"].tolist() == expected
    assert send_request(served, FRAME.to_csv(index=False), "text/csv") == expected


def test_a_dict_of_text_columns_is_not_one_row(log_and_load):
    served, _ = log_and_load(MixClust(k=2).fit(FRAME[["plan"]]))
    assert send_request(served, {"inputs": {"plan": ["b", "a"]}}) == [1, 0]


def test_arrays_and_nested_times_in_the_zone_of_the_fit(log_and_load):
    times = pd.to_datetime(["2024-01-01 00:00"] * 8 + ["2024-01-01 09:00"] * 6)
    events = [{"time": time} for time in times.tz_localize("Asia/Tokyo")]
    frame = pd.DataFrame({"a": [[0.0, 1.0]] * 8 + [[0.0, 1.1]] * 6, "event": events})
    weights = {"a": 0.01, "event.time": 1}
    model = MixClust(k=2, inputCols=list(weights), columnWeights=weights, method="ppa_fusion")
    served, _ = log_and_load(model.fit(frame))
    texts = "2024-01-01T00:00", "2024-01-01T00:00Z"
    rows = [{"a": [0, 1], "event": {"time": text}} for text in texts]
    for key in ("inputs", "instances", "dataframe_records"):
        assert send_request(served, {key: rows}) == [0, 1]
    assert send_request(served, {"inputs": rows[1]}) == [1]


def test_options_add_to_the_defaults(log_and_load, tmp_path):
    (helper := tmp_path / "helper.py").touch()
    frame = FRAME[["count", "plan"]]
    served, directory = log_and_load(
        MixClust(k=2, nameCol="name", probabilityCol="p").fit(frame),
        input_example=frame.head(2).assign(note="x"),
        code_paths=[helper],
        extra_pip_requirements=["boto3", "pandas>=2"],
    )
    assert {path.name for path in (directory / "code").iterdir()} == {"helper.py", "mixclust_spark"}
    requirements = (directory / "requirements.txt").read_text()
    assert {"boto3", "pandas>=2"} < set(requirements.split())
    assert "numba==" in requirements
    assert not re.search("pyspark|mixclust|pandas==", requirements)
    signature = served.metadata.signature
    assert signature.inputs.required_input_names() == ["count", "plan"]
    assert signature.outputs.input_names() == list(served.predict(frame))
