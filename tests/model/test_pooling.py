import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

import mixclust_spark
from mixclust_spark import MixClust, MixClustWarning
from mixclust_spark.features.disclosure import cap_dominant_weights, clip_extreme_values
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows import sampling
from mixclust_spark.workflows.mean_corrections import compute_mean_corrections

TOP_SALARY = 912_345


def make_payroll(row_count, seed=0):
    generator = np.random.default_rng(seed)
    grades = generator.integers(0, 3, row_count)
    frame = pd.DataFrame(
        {
            "salary": generator.normal(40_000 + 20_000 * grades, 3_000),
            "age": generator.normal(30 + 10 * grades, 3),
            "team": np.array(["ops", "sales", "eng"])[grades],
        }
    )
    frame.loc[17, "salary"] = TOP_SALARY
    return frame


def assert_hides_rows(model):
    fitted = model._fitted
    summaries = fitted.summaries
    assert summaries.row_counts.min() >= 5
    index = [column.name for column in fitted.plan.numbers].index("salary")
    raw = np.ones((1, len(fitted.plan.columns)))
    raw[0, index] = TOP_SALARY
    encoded_top = fitted.plan.encoder.encode_rows(raw).numbers[0, index]
    # If the other rows of a summary are alike, its mean and variance give the one that differs.
    implied = summaries.means[:, index] + np.sqrt(
        summaries.variances[:, index] * (summaries.row_counts - 1)
    )
    assert implied.max() < 0.7 * encoded_top
    assert fitted.plan.imputer.numbers[:, index].max() < 0.5 * encoded_top


@pytest.mark.parametrize("method", ["auto", "chameleon", "density_peaks", "annce", "consensus"])
def test_no_method_stores_a_summary_of_under_five_rows(method):
    frame = make_payroll(300)
    model = MixClust(method=method).fit(frame)
    assert_hides_rows(model)
    assert model.clusterSizes == model.transform(frame)["prediction"].value_counts().to_dict()


@pytest.mark.parametrize("max_sample_rows", [50_000, 1000])
def test_an_extreme_row_is_hidden_when_summaries_are_few(max_sample_rows, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", max_sample_rows)
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", max_sample_rows)
    model = MixClust(method="mixture", maxSummaries=60).fit(make_payroll(3000))
    assert_hides_rows(model)
    assert model._fitted.summaries.row_counts.sum() == 3000


def test_every_successor_of_a_model_hides_rows(tmp_path):
    frame = make_payroll(400)
    MixClust(method="mixture").fit(frame).save(tmp_path)
    model = mixclust_spark.load(tmp_path)
    assert_hides_rows(model.refit(make_payroll(400, seed=1)))
    assert_hides_rows(model.update(make_payroll(60, seed=2)))
    assert_hides_rows(model.recluster(k=2, method="chameleon"))
    assert_hides_rows(model.split(0, frame))


@pytest.mark.parametrize("method", ["mixture", "density_peaks"])
def test_merging_a_tiny_cluster_hides_it_unless_a_label_would_change(method):
    x = np.random.default_rng(0).normal(np.repeat([0, 20, 45], [150, 150, 3]), 1)
    frame = pd.DataFrame({"x": x})
    model = MixClust(k=3, method=method).fit(frame)
    labels = model.transform(frame)["prediction"]
    far, near, tiny = labels[[0, 150, 300]].tolist()
    assert model.clusterSizes[tiny] == 3

    merged = model.merge(near, tiny)
    assert merged._fitted.summaries.row_counts.min() >= 5
    assert merged.clusterSizes == {far: 150, near: 153}
    assert merged.transform(frame)["prediction"].tolist() == labels.replace(tiny, near).tolist()
    assert len(merged._fitted.clustering.assigner.clusters) < len(
        model._fitted.clustering.assigner.clusters
    )

    with pytest.warns(MixClustWarning, match="still holds"):
        merged = model.merge(far, tiny)
    assert merged.transform(frame)["prediction"].tolist() == labels.replace(tiny, far).tolist()


def test_a_small_table_is_pooled_once_it_has_grown():
    model = MixClust(method="mixture").fit(make_payroll(80).drop(17))
    assert len(model._fitted.summaries) == 79
    assert model.update(make_payroll(60, seed=1).drop(17))._fitted.summaries.row_counts.min() >= 5


def test_rows_are_counted_as_rows_whatever_their_weights():
    frame = make_payroll(200).assign(weight=100.0)
    model = MixClust(method="mixture", weightCol="weight").fit(pd.concat([frame, frame[20:]]))
    assert_hides_rows(model)
    assert model._fitted.summaries.row_counts.sum() == 380
    assert model._fitted.summaries.weights.sum() == pytest.approx(38_000)


def test_pooling_keeps_the_labels_of_a_rule_of_nearest_summaries():
    points, expected = make_moons(400, noise=0.05, random_state=0)
    frame = pd.DataFrame(points, columns=["x", "y"])
    actual = MixClust(k=2, method="chameleon").fit(frame).transform(frame)["prediction"]
    assert (actual == expected).mean() in (0, 1)


def test_top_coding_clips_only_values_that_under_five_rows_reach():
    numbers = np.append(np.arange(21.0), [1000, np.nan])[:, None]
    clipped = clip_extreme_values(numbers, np.ones(23))
    assert clipped[-2, 0] == 17 + (17 - 4) / 4
    assert np.isnan(clipped[-1, 0])
    np.testing.assert_array_equal(clipped[1:21], numbers[1:21])
    np.testing.assert_array_equal(clip_extreme_values(numbers, np.full(23, 5)), numbers)


def test_one_heavy_row_holds_at_most_half_of_its_group():
    capped = cap_dominant_weights(np.array([96.0, 2, 2, 7]), np.array([0, 0, 0, 1]), np.ones(4))
    np.testing.assert_allclose(capped, [50, 25, 25, 7])


@pytest.mark.parametrize(("crossing_rows", "expected"), [(4, 40), (5, (5 * 19 + 30 * 40) / 35)])
def test_a_mean_correction_needs_five_rows_across_the_border(crossing_rows, expected):
    values = np.concatenate([np.arange(8.0, 22), np.full(30, 40.0)])
    rows = EncodedRows.from_complete(
        values[:, None].astype(np.float32), np.zeros((44, 0), np.int32), np.ones(44)
    )
    summary_ids, cluster_indices = np.arange(44) >= 14, np.arange(44) >= 14 - crossing_rows
    membership = np.array([[1 - crossing_rows / 14, crossing_rows / 14], [0, 1]])
    summaries = Summaries.from_rows(rows, summary_ids.astype(int), 0)
    corrections = compute_mean_corrections(
        summaries,
        membership,
        rows,
        np.ones(44),
        summary_ids.astype(int),
        cluster_indices.astype(int),
    )
    estimate = (crossing_rows * 14.5 + 30 * 40) / (30 + crossing_rows)
    assert estimate + corrections[1, 0] == pytest.approx(expected)
