"""Params that contradict each other are refused before any data is read."""

import pytest

from mixclust_spark.errors import MixClustError
from mixclust_spark.model.settings import Settings


@pytest.mark.parametrize(
    ("params", "expected_message"),
    [
        ({"targetCol": "y", "inputCols": ["x", "Y"]}, "both inputCols and targetCol"),
        ({"targetCol": "y", "columnWeights": {"y": 2}}, "both columnWeights and targetCol"),
        ({"targetCol": "y", "columnGroups": {"g": ["x", "y"]}}, "both columnGroups and targetCol"),
        ({"knownLabelCol": "y", "geoCols": [("x", "y")]}, "both geoCols and knownLabelCol"),
        ({"targetCol": "y", "knownLabelCol": "y"}, "both targetCol and knownLabelCol"),
        ({"targetCol": "y", "covariateCols": ["y"]}, "both covariateCols and targetCol"),
        ({"describeCols": ["y"], "inputCols": ["y"]}, "both inputCols and describeCols"),
        ({"entityCol": "y", "timeCol": "y"}, "both entityCol and timeCol"),
        ({"timeCol": "t"}, "timeCol needs entityCol"),
        ({"targetWeight": 0}, "targetWeight needs targetCol"),
        ({"targetCol": "y", "targetWeight": -1}, "targetWeight must be"),
        ({"positiveClasses": {"y": "Yes"}}, "not an outcome"),
        ({"outcomeCols": ["y"], "positiveClasses": {"y": ["Yes"]}}, "one text"),
        ({"minClusterSize": 20, "maxClusterSize": 10}, "more than maxClusterSize"),
        ({"k": 3, "maxClusterSize": 0.3}, "only 90.0% of the rows"),
    ],
)
def test_conflicting_params_are_refused(params, expected_message):
    with pytest.raises(MixClustError, match=expected_message):
        Settings(**params)


def test_a_target_can_be_an_outcome_and_a_category():
    settings = Settings(
        targetCol="y", outcomeCols=["y", "z"], categoricalCols=["y"], columnWeights={"y": 0}
    )
    assert settings.list_columns("targetCol", "outcomeCols", "columnWeights") == ["y", "y", "z"]


def test_only_params_that_affect_clusters_are_listed_as_changes():
    settings = Settings(targetCol="y", describeCols=["age"], positiveClasses={"y": 1})
    assert settings.list_clustering_changes(Settings()) == ["targetCol"]
