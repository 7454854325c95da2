import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mixclust_spark
from mixclust_spark import MixClust, MixClustError


def make_grouping(prefix, count, distance, seed):
    generator = np.random.default_rng(seed)
    groups = generator.integers(count, size=900)
    centers = distance * np.array([[0, 0, 1, 1], [1, 0, 0, 2], [1, 1, 2, 0]])
    values = generator.normal(centers[groups])
    return pd.DataFrame(values, columns=[f"{prefix}{index}" for index in range(4)]), groups


(FIRST, FIRST_GROUPS), (SECOND, SECOND_GROUPS) = (
    make_grouping("a", 3, 7, 0),
    make_grouping("b", 2, 4, 1),
)
ROWS = pd.concat([FIRST, SECOND], axis=1).assign(churned=SECOND_GROUPS == 1)


def score_labels(model, groups):
    return adjusted_rand_score(groups, model.transform(ROWS)["prediction"])


@pytest.fixture(scope="module")
def model():
    return MixClust(outcomeCols=["churned"], maxSummaries=100).fit(ROWS)


@pytest.fixture(scope="module")
def alternatives(model):
    return model.findAlternatives(ROWS)


def test_the_second_grouping_is_the_only_alternative(model, alternatives):
    (alternative,) = alternatives
    assert score_labels(model, FIRST_GROUPS) > 0.98
    assert score_labels(alternative, SECOND_GROUPS) > 0.98
    assert alternative.uid != model.uid


def test_the_comparison_shows_drivers_and_outcomes(model, alternatives):
    table = model.compareAlternatives(alternatives, ROWS)
    assert table["k"].tolist() == [3, 2]
    assert [{name[0] for name in names.split(", ")} for names in table["columns"]] == [{"a"}, {"b"}]
    assert table["overlap"].tolist() == pytest.approx([1, 0], abs=0.02)
    assert (table["churned max"] - table["churned min"]).tolist() == pytest.approx([0, 1], abs=0.1)


def test_an_alternative_keeps_its_columns(alternatives, tmp_path):
    alternatives[0].save(tmp_path)
    loaded, frame = mixclust_spark.load(tmp_path), ROWS
    labels = alternatives[0].transform(frame)["prediction"].tolist()
    assert duckdb.sql(loaded.toSQL("frame")).df()["prediction"].tolist() == labels
    assert score_labels(loaded.refit(ROWS), SECOND_GROUPS) > 0.98
    assert score_labels(loaded.update(ROWS[:800]), SECOND_GROUPS) > 0.9
    assert set(loaded.stability(ROWS)["reading"]) == {"stable"}


def test_alternatives_do_not_depend_on_row_order(model, alternatives):
    (reordered,) = model.findAlternatives(ROWS[::-1])
    assert reordered.transform(ROWS).equals(alternatives[0].transform(ROWS))


def test_alternatives_keep_k_and_the_size_bounds():
    model = MixClust(k=2, maxClusterSize=450, outcomeCols=["churned"], maxSummaries=100).fit(ROWS)
    alternatives = model.findAlternatives(ROWS)
    assert max(score_labels(each, SECOND_GROUPS) for each in (model, *alternatives)) > 0.8
    assert [each.clusterSizes for each in alternatives] == [{0: 450, 1: 450}] * len(alternatives)


def test_an_alternative_of_a_guided_model_is_unguided():
    guided = MixClust(k=2, targetCol="churned", maxSummaries=100).fit(ROWS)
    alternative, *_ = guided.findAlternatives(ROWS, count=1)
    assert (alternative.getTargetCol(), alternative.getOutcomeCols()) == (None, ["churned"])
    assert score_labels(alternative, SECOND_GROUPS) < 0.1


@pytest.mark.spark
def test_spark_gives_the_same_alternatives(spark, model, alternatives):
    (alternative,) = model.findAlternatives(spark.createDataFrame(ROWS).repartition(3))
    assert alternative.transform(ROWS).equals(alternatives[0].transform(ROWS))


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize(
    "frame", [FIRST, pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4))).add_prefix("x")]
)
def test_a_table_without_other_structure_has_none(frame, k):
    assert MixClust(k=k, maxSummaries=100).fit(frame).findAlternatives(frame) == []


@pytest.mark.parametrize("count", [0, 1.5, True])
def test_an_invalid_count_is_refused(model, count):
    with pytest.raises(MixClustError, match="count must be an integer"):
        model.findAlternatives(ROWS, count)
