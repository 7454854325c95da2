"""The plan's side of `covariateCols`."""

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustModel

ROW_COUNT = 600


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    segment, site = random.integers(2, size=ROW_COUNT), random.integers(12, size=ROW_COUNT)
    age = random.normal(40, 10, ROW_COUNT)
    return pd.DataFrame(
        {
            "x": 6 * segment + random.normal(size=ROW_COUNT),
            "y": 6 * segment + random.normal(size=ROW_COUNT) + 8 * (site * 5 % 12),
            "site_id": site,
            "region": np.array(list("nsew"))[site % 4],
            "tenure": age,
            "born": 2020 - age,
            "member": random.integers(2, size=ROW_COUNT),
            "noise": random.choice(list("abc"), ROW_COUNT),
            "visit": np.arange(ROW_COUNT),
            "joined": pd.to_datetime(random.integers(10**9, 15 * 10**8, ROW_COUNT), unit="s"),
            "email": [f"user{index % 40}@example.com" for index in range(ROW_COUNT)],
            "comment": [f"the order number {index} came late" for index in range(ROW_COUNT)],
            "constant": 1,
            "vector": [[1.0, index] for index in range(ROW_COUNT)],
        }
    )


def list_covariates(model):
    plan = model._fitted.plan
    assert plan.layout.likelihood_weights[list(plan.layout.covariates)].all()
    return {plan.columns[plan.get_source_indices(c)[0]].name for c in plan.layout.covariates}


def test_covariates_are_planned_saved_and_refitted(frame, tmp_path):
    names = ["member", "noise", "visit", "joined", "site_id"]
    model = MixClust(k=2, inputCols=["x", "y"], covariateCols=names).fit(frame)
    model.save(str(tmp_path / "model"))
    for version in (model, MixClustModel.load(str(tmp_path / "model")), model.refit(frame)):
        assert list_covariates(version) == set(names)
        plan = version.columnPlan.set_index("column").loc[names]
        assert plan["reason"].str.contains("adjusted for").all()
        assert not plan["reason"].str.contains("unrelated|columnWeights").any()
        assert (plan["weight"] == 1).all()
        assert plan["role"]["site_id"] == "category"


def test_only_restatements_of_a_covariate_are_set_aside(frame):
    columns = ["x", "y", "site_id", "region", "tenure", "born"]
    model = MixClust(k=2, covariateCols=["site_id", "tenure"]).fit(frame[columns])
    reasons = model.columnPlan.set_index("column")["reason"]
    assert "restates 'site_id'" in reasons["region"]
    assert "restates 'tenure'" in reasons["born"]
    assert "restates" not in reasons["y"]


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("email", {"inputCols": ["x", "email"]}, "personal"),
        ("comment", {}, "free text"),
        ("constant", {}, "constant"),
        ("vector", {}, "has type"),
        ("tenure", {"columnWeights": {"tenure": 2}}, "columnWeights"),
        ("tenure", {"columnGroups": {"group": ["tenure", "x"]}}, "columnGroups"),
        ("tenure", {"excludeCols": ["tenure"]}, "excludeCols"),
    ],
)
def test_unusable_covariate_is_refused(frame, name, params, message):
    with pytest.raises(MixClustError, match=f"'{name}'.*{message}"):
        MixClust(covariateCols=[name], **params).fit(frame)
