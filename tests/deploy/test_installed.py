"""The command and every way to score, with the oldest versions and with no pyspark."""

import os
import subprocess

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

pytestmark = pytest.mark.matrix

LOAD = """
import importlib.util, pandas as pd, mixclust_spark
labelled = mixclust_spark.load("model").transform(pd.read_parquet("fitted.parquet").iloc[:, :-1])
labelled.to_parquet("loaded.parquet")
import pickle, duckdb
from mixclust_spark.sklearn import MixClust
model, rows = pickle.loads(pickle.dumps(mixclust_spark.load("model"))), labelled.iloc[:, :-1]
expected = labelled["prediction"].tolist()
assert [model.predict(row) for row in rows.to_dict("records")] == expected
assert sorted(duckdb.sql(model.toSQL("rows")).df()["prediction"]) == sorted(expected)
assert MixClust(5, method=model.getMethod()).fit_predict(rows).tolist() == expected
if importlib.util.find_spec("mlflow"):
    import mlflow, polars
    from mixclust_spark.mlflow import log_model
    assert model.transform(polars.from_pandas(rows))["prediction"].to_list() == expected
    served = mlflow.pyfunc.load_model(log_model(model).model_uri)
    assert served.predict(rows)["prediction"].tolist() == expected
print(importlib.util.find_spec("pyspark") is not None)
"""


# Chameleon is the method that needs pymetis.
@pytest.mark.parametrize(
    ("name", "method", "has_pyspark"), [("floor", "chameleon", True), ("no-spark", "auto", False)]
)
def test_fit_report_assign_and_load(environment, job, tmp_path, name, method, has_pyspark):
    def run_program(program, *arguments):
        command = [environment(name) / "bin" / program, *arguments]
        variables = {
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_TRACKING_URI": f"{tmp_path.as_uri()}/runs",
        }
        process = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        assert (
            name == "floor" or "Warning" not in process.stderr
        )  # old libraries warn of each other
        return process.stdout

    rows = job.rows.sample(2_000, random_state=0)
    rows.drop(columns=["label", "row"]).to_csv(tmp_path / "rows.csv", index=False)
    fit = f"fit rows.csv --method {method} --k 5 --model model --report report.html"
    run_program("mixclust", *fit.split(), "--output", "fitted.parquet")
    run_program(
        "mixclust", "assign", "rows.csv", "--model", "model", "--output", "assigned.parquet"
    )
    assert run_program("python", "-c", LOAD).strip() == str(has_pyspark)

    fitted, assigned, loaded = (
        pd.read_parquet(tmp_path / f"{step}.parquet")["prediction"].tolist()
        for step in ("fitted", "assigned", "loaded")
    )
    assert fitted == assigned == loaded
    assert adjusted_rand_score(rows["label"], fitted) > 0.5
    assert "spend" in (tmp_path / "report.html").read_text()
