import numpy as np
import pandas as pd
import pytest
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F

from mixclust_spark import MixClust, MixClustError, MixClustEvaluator
from mixclust_spark.model.settings import CHOICES


@pytest.fixture(scope="module")
def table(spark, shoppers):
    rows = shoppers.astype(object).where(shoppers.notna(), None).to_numpy().tolist()
    schema = "tenure double, spend double, plan string, shop string, label long"
    return spark.createDataFrame(rows, schema).repartition(3)


@pytest.mark.parametrize(
    "method",
    [m if m == "auto" else pytest.param(m, marks=pytest.mark.matrix) for m in CHOICES["method"]],
)
def test_profile_matches_a_group_by(table, shoppers, method):
    model = MixClust(k=3, method=method, maxSummaries=60).fit(shoppers)
    north = F.avg(F.col("shop").eqNullSafe("north").cast("int"))
    aggregates = F.count("*"), F.avg("tenure"), F.avg("spend"), north
    expected = sorted(model.transform(table).groupBy("prediction").agg(*aggregates).collect())
    profile = model.profile(table).reset_index()
    actual = profile[["cluster", "rows", "tenure", "spend", "shop share"]]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_scores_and_explanations_match_pandas(model, table, shoppers):
    assert model.evaluate(table, "shop") == pytest.approx(model.evaluate(shoppers, "shop"))
    added = ["prediction", "confidence", "runnerUp", "unusualColumns"]
    actual = model.explain(table).orderBy("tenure").toPandas()
    expected = model.explain(shoppers).sort_values("tenure", ignore_index=True)
    pd.testing.assert_frame_equal(actual[added], expected[added])


def test_edits_and_refits_match_pandas(model, table, shoppers):
    model = model.copy({"outcomeCols": ["label"], "nameCol": "name", "probabilityCol": "p"})
    on_spark, local = (model.split(0, rows).refit(rows) for rows in (table, shoppers))
    assert on_spark.alignment == local.alignment
    actual = on_spark.explain(table).orderBy("tenure").toArrow().to_pandas().iloc[:, 5:]
    expected = local.explain(shoppers).sort_values("tenure", ignore_index=True).iloc[:, 5:]
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    for view in (local.rules, local.stability, lambda rows: local.profile(rows, "plan")):
        pd.testing.assert_frame_equal(view(table), view(shoppers))


def test_streams_and_empty_tables_are_refused(spark, model, table):
    with pytest.raises(MixClustError, match="streaming"):
        model.profile(spark.readStream.format("rate").load())
    with pytest.raises(MixClustError, match="no rows"):
        model.profile(table.where("tenure > 1e9"))


def test_the_evaluator_is_saved(spark, tmp_path):
    MixClustEvaluator(metricName="nmi", ordinalCols={"a": [1, 2]}).save(str(tmp_path / "e"))
    loaded = MixClustEvaluator.load(str(tmp_path / "e"))
    assert (loaded.getMetricName(), loaded.getOrdinalCols()) == ("nmi", {"a": [1, 2]})


def test_cross_validation_finds_k(table):
    stage = MixClust(maxSummaries=50)
    search = CrossValidator(
        estimator=stage,
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.k, [9, 3]).build(),
        evaluator=MixClustEvaluator.forEstimator(stage),
        numFolds=2,
        seed=0,
    )
    assert search.fit(table.coalesce(1)).bestModel.numClusters == 3


@pytest.mark.filterwarnings("ignore:Column .* decides nearly everything")
def test_medians_and_described_columns_match_pandas(table, shoppers):
    params = {"outcomeCols": ["label"], "describeCols": ["spend", "shop"], "maxSummaries": 60}
    model = MixClust(k=2, **params).fit(shoppers)
    pd.testing.assert_frame_equal(model.profile(table), model.profile(shoppers))
