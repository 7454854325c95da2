"""The model among Spark's own tools. The deployment matrix runs these on Connect too."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust, MixClustError, MixClustEvaluator, MixClustModel, ModelError
from mixclust_spark.io.saving import stores
from mixclust_spark.workflows import sampling
from tests.workflows.customers import make_customers, predict_labels, predict_spark_labels, to_spark

ROWS = make_customers({0: 300, 1: 200, 2: 100})
PARAMS = {"k": 3, "maxSummaries": 60, "excludeCols": ["row"]}


@pytest.fixture(scope="module")
def frame(spark):
    return to_spark(spark, ROWS)


@pytest.fixture(scope="module")
def model():
    return MixClust(**PARAMS).fit(ROWS.assign(row=0))


@pytest.fixture
def through_spark(spark, monkeypatch):
    """As on a cluster whose default file system is not the driver's disk."""
    monkeypatch.setattr(stores, "_get_default_scheme", lambda _: "hdfs:")


@pytest.mark.usefixtures("through_spark")
def test_saving_through_spark(model, frame, tmp_path, monkeypatch):
    path = tmp_path / "a [b] {c,d} 100%"
    model.recluster(k=2).save(path)
    with pytest.raises(MixClustError, match="already holds"):
        model.save(path)
    with pytest.raises(MixClustError, match="never replaced"):
        model.write().overwrite().save(tmp_path)
    with pytest.raises(ModelError, match="no saved"):
        MixClustModel.load(tmp_path / "absent")
    model.write().overwrite().save(path)
    assert len(list(path.glob("generation-*/*/part-*"))) == 2
    assert list(predict_spark_labels(MixClustModel.load(path), frame)) == list(
        predict_labels(model, ROWS)
    )

    with monkeypatch.context() as without_session:
        without_session.setattr(SparkSession, "active", lambda: None)
        assert list(predict_labels(MixClustModel.load(path), ROWS)) == list(
            predict_labels(model, ROWS)
        )
        model.recluster(k=2).write().overwrite().save(path)
    assert MixClustModel.load(path).numClusters == 2


@pytest.mark.usefixtures("through_spark")
def test_a_hadoop_checksum_error_names_the_model(model, tmp_path):
    model.save(tmp_path / "model")
    (file,) = tmp_path.glob("model/generation-*/arrays/part-*")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(ModelError, match="is damaged"):
        MixClustModel.load(tmp_path / "model")


def test_in_a_pipeline_that_is_saved_and_loaded(frame, model, tmp_path):
    first = SQLTransformer(statement="SELECT * FROM __THIS__ WHERE row >= 0")
    Pipeline(stages=[first, MixClust(**PARAMS)]).save(str(tmp_path / "pipeline"))
    fitted = Pipeline.load(str(tmp_path / "pipeline")).fit(frame)
    fitted.write().overwrite().save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))
    assert loaded.stages[1].uid == fitted.stages[1].uid
    assert list(predict_spark_labels(loaded, frame)) == list(predict_labels(model, ROWS))


@pytest.mark.matrix
def test_a_search_over_a_pipeline_is_saved_and_loaded(frame, tmp_path):
    estimator = MixClust(**PARAMS)
    search = CrossValidator(
        estimator=Pipeline(stages=[estimator]),
        estimatorParamMaps=ParamGridBuilder().addGrid(estimator.k, [2, 3]).build(),
        evaluator=MixClustEvaluator.forEstimator(estimator, metricName="ari"),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    search.fit(frame).save(str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(str(tmp_path / "search"))
    assert loaded.bestModel.stages[0].numClusters == 3
    assert adjusted_rand_score(ROWS["label"], predict_spark_labels(loaded, frame)) > 0.99


def test_streaming_labels_match_batch_labels(spark, frame, model, tmp_path):
    source, sink = str(tmp_path / "source"), str(tmp_path / "sink")
    frame.write.parquet(source)
    stream = spark.readStream.schema(frame.schema).option("maxFilesPerTrigger", 2).parquet(source)
    scoring = model.copy().setOutlierCol("odd")
    writer = scoring.transform(stream).writeStream.trigger(availableNow=True)
    writer.start(sink, "parquet", checkpointLocation=str(tmp_path / "state")).awaitTermination()
    streamed = spark.read.parquet(sink).toPandas().sort_values("row", ignore_index=True)
    columns = ["prediction", "odd"]
    pd.testing.assert_frame_equal(streamed[columns], scoring.transform(ROWS)[columns])
    for batch_method in (MixClust(**PARAMS).fit, model.update, model.drift):
        with pytest.raises(MixClustError, match="streaming"):
            batch_method(stream)


def test_input_that_differs_on_every_pass_gives_a_valid_model(spark):
    # rand() fixes its seed when the plan is made; the clock is read anew by each query.
    def build_noise(salt):
        return F.expr(f"xxhash64(id, unix_micros(current_timestamp()), {salt}) / 9.3e18D")

    def build_table(rows):
        return (
            spark.range(rows, numPartitions=3)
            .where(build_noise(0) < 0.8)
            .limit(rows * 8 // 10)
            .select(
                *(
                    (F.col("id") % 3 * 10 + build_noise(name) + F.rand()).alias(f"x{name}")
                    for name in (1, 2)
                )
            )
        )

    model = MixClust(k=3, maxSummaries=100).fit(build_table(70_000))
    assert sum(model.clusterSizes.values()) == pytest.approx(56_000, abs=3)
    centres = pd.DataFrame({"x1": [0.5, 10.5, 20.5], "x2": [0.5, 10.5, 20.5]})
    assert sorted(predict_labels(model, centres)) == [0, 1, 2]


def test_update_drift_and_alignment_agree_with_pandas(spark, model, monkeypatch):
    monkeypatch.setattr(
        sampling, "_MAX_SAMPLE_ROWS", 150
    )  # so that the update takes a summarising pass
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", 150)
    rows = make_customers({0: 100, 1: 100, 5: 150}, seed=1)
    rows.loc[::10, "spend"] = np.nan
    frame = to_spark(spark, rows)
    on_spark, on_pandas = model.update(frame), model.update(rows)
    assert on_spark.alignment == on_pandas.alignment
    assert list(predict_labels(on_spark, rows)) == list(predict_labels(on_pandas, rows))
    assert model.update(frame.limit(0)).clusterSizes == model.clusterSizes

    on_spark, on_pandas = model.drift(frame), model.drift(rows)
    pd.testing.assert_frame_equal(on_spark.clusters, on_pandas.clusters)
    pd.testing.assert_frame_equal(on_spark.columns, on_pandas.columns)

    refit = MixClust(k=3).fit(rows)
    assert refit.alignTo(model, frame).alignment == refit.alignTo(model, rows).alignment
