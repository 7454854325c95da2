"""Labelling on Spark, classic or Connect, among the columns and types that users bring."""

import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline
from pyspark.sql import functions as F

from mixclust_spark import MixClust, MixClustEvaluator
from mixclust_spark.backends.spark import table as spark_table

GROUP = np.arange(90) % 3
ROWS = pd.DataFrame({"a": 9.0 * GROUP + np.arange(90) / 90, "b": np.array(["x", "yy", "z"])[GROUP]})


@pytest.fixture(scope="module")
def model():
    return MixClust(k=3, outlierCol="odd").fit(ROWS)


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(pa.Table.from_pandas(ROWS)).coalesce(1)


@pytest.mark.parametrize("name", ["a", "b"])
def test_an_upstream_udf_runs_once(model, frame, tmp_path, name):
    calls = tmp_path / "calls"

    def count_call(value):
        with calls.open("a") as file:
            file.write(".")
        return value

    column = F.udf(count_call, frame.schema[name].dataType, useArrow=False)(name)
    assert len(model.explain(frame.withColumn(name, column)).collect()) == 90
    assert len(calls.read_text()) == 90


def test_a_random_column_is_labelled_with_its_output_values(model, frame):
    labelled = model.transform(frame.withColumn("a", F.rand() * 19)).toArrow().to_pandas()
    pd.testing.assert_frame_equal(labelled, model.transform(labelled[["a", "b"]]))


def test_a_later_filter_is_pushed_down(spark, model, frame, tmp_path):
    frame.write.partitionBy("b").parquet(str(tmp_path / "t"))
    labelled = model.transform(spark.read.parquet(str(tmp_path / "t")))
    next((tmp_path / "t" / "b=z").glob("part-*")).write_bytes(b"unreadable")
    assert len(labelled.where("b = 'x'").collect()) == 30


def test_fitting_and_labelling_emit_no_warning(spark, model, frame):
    if not spark_table._has_arrow_udfs(spark):
        pytest.skip("pandas UDFs warn about pandas 3 themselves")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FutureWarning)
        MixClust(k=3).fit(frame).explain(frame).collect()
        model.drift(frame)
    assert [str(item.message) for item in caught if "pandas" in str(item.message)] == []


def test_an_older_server_gets_pandas_udfs(model, frame, monkeypatch):
    assert not spark_table._has_arrow_udfs(SimpleNamespace(version="4.0.1-amzn-0"))
    newer = SimpleNamespace(version="4.10.0")
    assert spark_table._has_arrow_udfs(newer) == hasattr(F, "arrow_udf")
    monkeypatch.setattr(spark_table, "_has_arrow_udfs", lambda session: False)
    monkeypatch.setattr(F, "arrow_udf", None, raising=False)
    actual = model.explain(frame).toArrow().to_pandas()
    pd.testing.assert_frame_equal(actual, model.explain(ROWS), check_dtype=False)


def test_char_matches_string_in_either_direction_and_inside_structs(spark, frame, tmp_path):
    plain = frame.selectExpr("a", "b", "named_struct('n', 1.5, 't', named_struct('c', b)) AS s")
    columns = "a DOUBLE, b CHAR(5), s STRUCT<n: DECIMAL(2, 1), t: STRUCT<c: CHAR(3)>>"
    spark.sql(f"CREATE TABLE padded ({columns}) USING parquet LOCATION '{tmp_path / 't'}'")
    try:
        plain.write.insertInto("padded")
        padded = spark.table("padded")
        copied, unpadded = padded.toArrow().to_pandas(), plain.toArrow().to_pandas()
        assert copied["b"][0] == "x    "
        on_char, on_string, on_copy = map(MixClust(k=3).fit, (padded, unpadded, copied))
        assert set(on_char.profile()["s.t.c"]) == {"x", "yy", "z"}
        pairs = [(on_char, unpadded), (on_char, copied), (on_string, padded), (on_copy, plain)]
        assert [model.drift(rows).unseen_rate for model, rows in pairs] == [0] * 4
        assert on_string.transform(padded).first()["b"] == "x    "
    finally:
        spark.sql("DROP TABLE padded")


def test_the_estimators_params_work_in_every_map(frame):
    estimator, other = MixClust(k=2), MixClust(k=2, predictionCol="other", inputCols=["a"])
    names = {estimator.predictionCol: "segment", estimator.outlierCol: "odd"}
    model = estimator.fit(ROWS, {estimator.k: 3})
    for item in (model, model.recluster(k=3), model.copy()):
        assert item.transform(frame, names).columns == ["a", "b", "segment", "odd"]
    assert model.copy(names).getOutlierCol() == "odd"
    assert model.transform(frame).columns == ["a", "b", "prediction"]

    pipeline = Pipeline(stages=[estimator, other]).fit(ROWS, {estimator.k: 3})
    assert [stage.numClusters for stage in pipeline.stages] == [3, 2]
    assert pipeline.transform(frame, names).columns == ["a", "b", "segment", "odd", "other"]

    evaluator = MixClustEvaluator(metricName="ari")
    params = {evaluator.predictionCol: "segment", evaluator.labelCol: "b"}
    assert evaluator.evaluate(model.transform(ROWS, names), params) == pytest.approx(1)


def test_times_with_and_without_a_zone_get_the_same_labels(spark):
    hours = pd.Timestamp("2024-07-01") + pd.to_timedelta(9 * GROUP + np.arange(90) / 90, "h")
    naive = pd.DataFrame({"at": hours})
    local = naive.assign(at=naive["at"].dt.tz_localize("Asia/Tokyo"))
    previous_zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "+09:00")
    try:
        instants = spark.createDataFrame(pa.Table.from_pandas(local)).coalesce(1)
        wall_clock = instants.selectExpr("CAST(at AS TIMESTAMP_NTZ) AS at")
        for model in (MixClust(k=3).fit(naive), MixClust(k=3).fit(instants)):
            actual = [list(model.transform(rows)["prediction"]) for rows in (naive, local)]
            for rows in (instants, wall_clock):
                actual.append([row["prediction"] for row in model.transform(rows).collect()])
            assert actual == [actual[0][:3] * 30] * 4
            assert len(set(actual[0])) == 3
    finally:
        spark.conf.set("spark.sql.session.timeZone", previous_zone)
