import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from mixclust_spark import MixClust, MixClustError, MixClustEvaluator
from mixclust_spark.report.statistics import describe_and_score
from mixclust_spark.workflows import evaluate
from mixclust_spark.workflows.scores import compute_agreement


@pytest.fixture(scope="module")
def model(shoppers):
    return MixClust(k=3).fit(shoppers)


def make_labelled_blobs(row_count):
    generator = np.random.default_rng(0)
    label = generator.choice(3, row_count, p=[0.6, 0.3, 0.1])
    points = generator.normal(size=(row_count, 2)) + np.array([[0, 0], [5, 0], [0, 6]])[label]
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "label": label})


@pytest.mark.parametrize(("row_count", "tolerance"), [(300, 1e-5), (12_000, 0.005)])
def test_silhouette_matches_scikit_learn(row_count, tolerance):
    frame = make_labelled_blobs(row_count)
    model = MixClust(k=3, scaling="none", maxSummaries=100).fit(frame)
    expected = metrics.silhouette_score(frame[["x", "y"]], model.transform(frame)["prediction"])
    assert model.evaluate(frame) == {"silhouette": pytest.approx(expected, abs=tolerance)}
    estimate = describe_and_score(model._fitted)[1].overall
    assert estimate == pytest.approx(expected, abs=0.02)


def test_silhouette_counts_categories_and_repeated_rows():
    frame = make_labelled_blobs(200).round().assign(kind=lambda f: np.where(f.x > 0, "a", "b"))
    model = MixClust(k=3, scaling="none", columnWeights={"kind": 2}).fit(frame)
    points = np.column_stack([frame.x, frame.y, 2 * (frame.kind == "a")])
    expected = metrics.silhouette_score(points, model.transform(frame)["prediction"])
    assert model.evaluate(frame)["silhouette"] == pytest.approx(expected, abs=1e-5)


def test_silhouette_ignores_the_order_of_rows():
    frame = make_labelled_blobs(50_000)
    model = MixClust(k=3, maxSummaries=50).fit(frame.head(500))
    assert model.evaluate(frame) == pytest.approx(model.evaluate(frame[::-1]), abs=1e-12)


def test_one_cluster_has_no_silhouette(shoppers):
    model = MixClust(k=1).fit(shoppers)
    assert np.isnan(model.evaluate(shoppers)["silhouette"])
    assert MixClustEvaluator().evaluate(model.transform(shoppers)) == -1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_agreement_matches_scikit_learn(pairs):
    classes, clusters = np.array(pairs).T
    table = metrics.cluster.contingency_matrix(classes, clusters)
    assert compute_agreement(classes, clusters, np.ones(len(pairs))) == pytest.approx(
        {
            "ari": metrics.adjusted_rand_score(classes, clusters),
            "nmi": metrics.normalized_mutual_info_score(classes, clusters),
            "purity": table.max(axis=0).sum() / len(pairs),
        },
        abs=1e-9,
    )


def test_rows_without_a_label_are_excluded(model, shoppers):
    frame = model.transform(shoppers).assign(kind=shoppers["shop"])
    known = frame.dropna(subset="kind")
    expected = metrics.adjusted_rand_score(known["kind"], known["prediction"])
    assert model.evaluate(frame, labelCol="kind")["ari"] == pytest.approx(expected)


def test_invalid_label_columns_raise_errors(model, shoppers, monkeypatch):
    with pytest.raises(MixClustError, match="Did you mean 'label'"):
        model.evaluate(shoppers, "lable")
    with pytest.raises(MixClustError, match="null in every row"):
        model.evaluate(shoppers.assign(label=None), "label")
    monkeypatch.setattr(evaluate, "MAX_CLASSES", 200)
    with pytest.raises(MixClustError, match="more than 200 different values"):
        model.evaluate(shoppers, "tenure")


def test_the_evaluator_scores_any_clusterers_column():
    frame = make_labelled_blobs(300).assign(
        prediction=lambda f: f.label * 7 - 1, noise=np.arange(300) % 9 * 50
    )
    evaluator = MixClustEvaluator.forEstimator(MixClust(excludeCols=["noise"], scaling="none"))
    expected = metrics.silhouette_score(frame[["x", "y"]], frame["prediction"])
    assert evaluator.evaluate(frame) == pytest.approx(expected, abs=1e-5)
    assert evaluator.evaluate(frame, {evaluator.metricName: "ari"}) == pytest.approx(1)
    assert evaluator.setLabelCol("noise").setExcludeCols(None).evaluate(frame) == pytest.approx(
        expected, abs=1e-5
    )


def test_the_evaluator_checks_its_params():
    with pytest.raises(MixClustError, match="metricName must be one of"):
        MixClustEvaluator(metricName="f1")
    with pytest.raises(MixClustError, match="no param 'k'"):
        MixClustEvaluator(k=3)
