"""Adjusted models, through their whole life."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust, MixClustModel
from tests.frames import predict_labels


def make_table(seed, site_count=4, row_count=1500):
    """Three segments at every site. Site and age shift the numbers, and site tilts `brand`."""
    generator, offsets = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 3, (9, 6))
    truth, sites = (
        generator.integers(3, size=row_count),
        generator.integers(site_count, size=row_count),
    )
    ages = generator.uniform(20, 80, row_count)
    means = 4 * (np.arange(6) % 3 == truth[:, None]) + offsets[sites]
    frame = pd.DataFrame(generator.normal(means + np.outer(ages / 20, offsets[-1]))).add_prefix("m")
    brands = np.where(generator.random(row_count) < 0.5, truth, sites % 3)
    return frame.assign(
        site=np.array(list("ABCDEF"))[sites], age=ages.round(), brand=np.array(list("xyz"))[brands]
    ), truth


@pytest.fixture(scope="module")
def adjusted():
    frame, truth = make_table(1)
    return MixClust(covariateCols=["site", "age"]).fit(frame), frame, truth


def test_the_clusters_are_what_the_covariates_do_not_explain(adjusted):
    model, frame, truth = adjusted
    assert adjusted_rand_score(truth, predict_labels(model, frame)) > 0.98
    assert model.stability(frame)["reading"].tolist() == ["stable"] * 3


def test_sql_predict_and_a_saved_model_give_the_labels_of_transform(adjusted, tmp_path):
    model, frame, _ = adjusted
    frame = frame.head(200).copy()
    frame.loc[:20, "age"], frame.loc[15:40, "site"], frame.loc[50:70, "site"] = np.nan, None, "new"
    expected = list(predict_labels(model, frame))
    connection = duckdb.connect(config={"threads": 1})
    connection.register("customers", frame)
    assert connection.sql(model.toSQL("customers")).df()["prediction"].tolist() == expected
    assert [model.predict(row) for row in frame.to_dict("records")] == expected
    model.save(str(tmp_path / "model"))
    assert list(predict_labels(MixClustModel.load(str(tmp_path / "model")), frame)) == expected


def test_a_refit_learns_the_offset_of_a_new_site(adjusted):
    frame, truth = make_table(2, site_count=5)
    refitted = adjusted[0].refit(frame)
    assert sorted(refitted.clusterSizes) == [0, 1, 2]
    assert adjusted_rand_score(truth, predict_labels(refitted, frame)) > 0.97


def test_edits_and_updates_stay_adjusted(adjusted):
    model, frame, truth = adjusted
    edited = model.merge(0, 1)
    edited = edited.split(max(edited.clusterSizes, key=edited.clusterSizes.get), frame, 2)
    for successor in (edited, model.update(make_table(3)[0])):
        assert adjusted_rand_score(truth, predict_labels(successor, frame)) > 0.97


@pytest.mark.parametrize("method", ["chameleon", "density_peaks", "modularity", "ppa_fusion"])
def test_the_papers_methods_are_adjusted_too(method):
    frame, truth = make_table(4, row_count=600)
    model = MixClust(k=3, method=method, covariateCols=["site", "age"]).fit(frame)
    assert adjusted_rand_score(truth, predict_labels(model, frame)) > 0.95


def test_categories_alone_are_adjusted():
    generator = np.random.default_rng(5)
    truth, countries = generator.integers(2, size=(2, 2000))
    logits = 3 * np.outer(2 * truth - 1, [1, -1] * 5) + 2 * (2 * countries - 1)[:, None]
    frame = (
        pd.DataFrame(generator.logistic(logits) > 0).add_prefix("q").assign(country=countries > 0)
    )
    model = MixClust(covariateCols=["country"]).fit(frame)
    assert adjusted_rand_score(truth, predict_labels(model, frame)) > 0.8


def test_a_site_is_found_unless_it_has_a_weight():
    frame, truth = make_table(6)
    frame.iloc[:, :6] -= np.outer(
        frame.pop("age") / 20, np.random.default_rng(0).normal(0, 3, (9, 6))[-1]
    )
    model = MixClust().fit(frame)
    assert adjusted_rand_score(truth, predict_labels(model, frame)) > 0.98
    assert "adjusted for" in model.columnPlan.set_index("column")["reason"]["site"]
    assert MixClust(columnWeights={"site": 1}).fit(frame).numClusters == 12
