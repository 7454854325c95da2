"""Models saved by earlier releases load and give the same labels."""

from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession

import mixclust_spark
from mixclust_spark import MixClust, MixClustEvaluator

FORMAT_1 = Path(__file__).with_name("format1")
OUTLIER_TOLERANCE = 1e-5


def iter_saved_models():
    """Each format's model names, with the file of their rows and expected labels."""
    for file in sorted(Path(__file__).parent.glob("format[0-9]*/expected.*")):
        for name in read_expected(file).columns:
            if name.endswith("_odd") and name != "pipeline_odd":
                name = name.removesuffix("_odd")
                yield pytest.param(file, name, id=f"{file.parent.name}-{name}")


@cache
def read_expected(file):
    return pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)


@pytest.fixture
def no_session(monkeypatch):
    monkeypatch.setattr(SparkSession, "active", lambda: None)


@pytest.mark.usefixtures("no_session")
@pytest.mark.filterwarnings("ignore::mixclust_spark.MixClustWarning")
@pytest.mark.parametrize(("file", "name"), list(iter_saved_models()))
def test_saved_model_is_backward_compatible(file, name, tmp_path):
    model, rows = mixclust_spark.load(file.parent / name), read_expected(file)
    model.save(tmp_path)  # in the present format
    for loaded in (model, mixclust_spark.load(tmp_path)):
        labelled = loaded.transform(rows)
        assert list(labelled["prediction"]) == list(rows[name])
        assert list(labelled["odd"]) == pytest.approx(
            list(rows[f"{name}_odd"]), abs=OUTLIER_TOLERANCE
        )
        assert loaded.alignment == model.alignment
        pd.testing.assert_frame_equal(loaded.profile(), model.profile())
    counts = model.profile(rows)["rows"]
    assert counts[counts > 0].to_dict() == rows[name].value_counts().to_dict()
    assert model.drift(rows).rows == len(rows)
    assert model.recluster(k=2).numClusters == 2
    first, second, *_ = model.clusterSizes
    assert set(model.merge(first, second).transform(rows)["prediction"]) < set(model.clusterSizes)
    repeated = pd.concat([rows] * 3)
    edited = model.rename({first: "A"}).split(rows[name].mode()[0], repeated)
    refitted = edited.refit(repeated).refit(repeated[2:])
    assert refitted.clusterNames == edited.clusterNames
    assert refitted.clusterNames[first] == "A"
    # The 70 rows differ from the fitted table, so the clusters may still be settling.
    assert refitted.alignment.moved_share < 0.1
    assert refitted.alignment.retired == ()
    updated = model.update(rows[:3])
    assert set(updated.alignment.kept) == set(model.clusterSizes)
    assert updated._fitted.sizes.sum() == pytest.approx(model._fitted.sizes.sum() + 3)


@pytest.mark.usefixtures("no_session")
@pytest.mark.parametrize(
    "directory", sorted(FORMAT_1.parent.glob("format[0-9]*")), ids=lambda f: f.name
)
def test_a_saved_estimator(directory):
    assert MixClust.load(directory / "estimator").getOrdinalCols() == {"size": ["S", "M", "L"]}


def test_a_saved_pipeline_and_evaluator(spark):
    rows = read_expected(FORMAT_1 / "expected.parquet")
    table = pa.Table.from_pandas(rows[["spend", "visits", "tenure", "region"]])
    pipeline = PipelineModel.load(str(FORMAT_1 / "pipeline"))
    labelled = pipeline.transform(spark.createDataFrame(table)).toArrow().to_pandas()
    assert list(labelled["prediction"]) == list(rows["pipeline"])
    assert list(labelled["odd"]) == pytest.approx(list(rows["pipeline_odd"]), abs=OUTLIER_TOLERANCE)
    evaluator = MixClustEvaluator.load(str(FORMAT_1 / "evaluator"))
    # The evaluator refits its distance on each call, so it equals a new one with the same params.
    assert evaluator.getOutlierCol() == "odd"
    assert (
        evaluator.evaluate(labelled) == MixClustEvaluator(outlierCol="odd").evaluate(labelled) > 0.3
    )
