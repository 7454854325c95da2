"""The command, the estimator and the scikit-learn clusterer agree on the columns' roles."""

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, load, sklearn

REFIT = "fit rows.csv --output out --previous model --model model --overwrite --record run.json"


def make_rows(row_count=400):
    """Two segments at two sites, whose effect on the numbers is larger than the segments'."""
    random, index = np.random.default_rng(0), np.arange(row_count)
    segment, site = index % 3 == 0, index % 2
    columns = {name: random.normal(7 * segment + 20 * site).round(3) for name in "abc"}
    return pd.DataFrame(columns).assign(
        site=np.array(["north", "south"])[site],
        age=random.normal(30 + 20 * segment, 5).round(),
        churn=np.where(random.random(row_count) < 0.1 + 0.6 * segment, "left", "stayed"),
    ), segment.astype(int)


def test_covariates_and_described_columns_last_through_a_refit(mixclust):
    rows, segments = make_rows()
    rows.to_csv("rows.csv", index=False)
    mixclust(
        "fit rows.csv --output out --model model --k 2 --covariates site --describe age "
        "--outcomes churn --positive-class churn=left"
    )
    settings = mixclust(REFIT).record["settings"]
    params = {
        "covariateCols": ["site"],
        "describeCols": ["age"],
        "outcomeCols": ["churn"],
        "positiveClasses": {"churn": "left"},
    }
    assert settings.items() >= params.items()
    assert set(load("model").inputKinds) == {"a", "b", "c", "site"}
    clusterer = sklearn.MixClust(
        2, covariate_cols=["site"], describe_cols=["age"], outcome_cols=["churn"]
    )
    for labels in (
        pd.read_parquet("out")["prediction"],
        MixClust(k=2, **params).fit(rows).transform(rows.drop(columns="age"))["prediction"],
        clusterer.fit_predict(rows),
    ):
        assert labels.tolist() == segments.tolist()


@pytest.mark.parametrize(
    "flag", ["--covariates", "--describe", "--target-col", "--known-label-col"]
)
def test_an_absent_column_is_refused_with_its_flag(mixclust, flag):
    error = mixclust("fit people.csv --output out", flag, "plann", code=2).err
    assert flag in error
    assert "Did you mean 'plan'?" in error


@pytest.mark.parametrize(
    ("flag", "param", "snake_case_param", "value"),
    [
        ("--target-col", "targetCol", "target_col", "churn"),
        ("--known-label-col", "knownLabelCol", "known_label_col", "known"),
        ("--max-cluster-size", "maxClusterSize", "max_cluster_size", 220),
    ],
)
def test_a_steered_fit_is_the_same_in_each_interface(
    mixclust, flag, param, snake_case_param, value
):
    rows, segments = make_rows()
    rows["known"] = pd.Series(np.array(["young", "old"])[segments[:12]])
    rows.to_csv("rows.csv", index=False)
    inputs = ["a", "b", "c", "age"]
    mixclust("fit rows.csv --output out --model model --k 2 --columns a,b,c,age", flag, value)
    labels = pd.read_parquet("out")["prediction"].tolist()
    model = MixClust(k=2, inputCols=inputs, **{param: value}).fit(rows)
    assert model.transform(rows[inputs])["prediction"].tolist() == labels
    clusterer = sklearn.MixClust(2, input_cols=inputs, **{snake_case_param: value})
    assert clusterer.fit_predict(rows).tolist() == labels
    assert mixclust(REFIT).record["settings"][param] == value
    assert load("model").clusterNames == model.clusterNames
