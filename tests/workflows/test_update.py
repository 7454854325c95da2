import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust, MixClustError, MixClustWarning, load
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows import sampling
from tests.workflows.customers import NUMBERS, encode_frame, make_customers, predict_labels

OLD = make_customers({0: 1000, 1: 600, 2: 400})


@pytest.fixture(scope="module")
def model():
    return MixClust(maxSummaries=200).fit(OLD)


@pytest.fixture(params=["its own sample", "beyond the sample"])
def batch_size(request, monkeypatch):
    """A batch that is larger than the sample takes a summarising pass."""
    if request.param == "beyond the sample":
        monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 500)
        monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", 500)


@pytest.mark.usefixtures("batch_size")
@pytest.mark.parametrize("old_rows", [60, 2000])
def test_the_summaries_hold_the_moments_of_all_rows_within_the_budget(old_rows):
    new = make_customers({0: 700, 2: 900, 3: 400}, seed=1)
    fitted = MixClust(k=3, maxSummaries=100).fit(OLD[:old_rows]).update(new)._fitted
    plan, summaries = fitted.plan, fitted.summaries
    rows = encode_frame(plan, pd.concat([OLD[:old_rows], new]))
    expected = Summaries.from_rows(rows, np.zeros(rows.row_count, int), fitted.metric.level_count)
    total = summaries.merge_groups(np.zeros(len(summaries), int))
    assert 80 <= len(summaries) <= 100
    for name in ("weights", "means", "variances", "level_frequencies"):
        np.testing.assert_allclose(getattr(total, name), getattr(expected, name), atol=1e-5)


def test_ids_are_kept_when_another_cluster_becomes_the_largest(model):
    updated = model.update(make_customers({2: 2000}, seed=1))
    assert updated.clusterSizes == {0: 1000, 1: 600, 2: 2400}
    assert list(predict_labels(updated, OLD)) == list(predict_labels(model, OLD))
    assert (updated.alignment.moved_share, updated.alignment.kept) == (0, (0, 1, 2))
    assert model.clusterSizes == {0: 1000, 1: 600, 2: 400}


@pytest.mark.usefixtures("batch_size")
@pytest.mark.parametrize("method", ["auto", "chameleon"])
def test_a_new_group_becomes_a_new_cluster(method):
    model = MixClust(method=method, maxSummaries=200, inputCols=NUMBERS).fit(OLD)
    new = make_customers({0: 300, 1: 200, 3: 300}, seed=1)
    updated = model.update(new)
    assert (updated.alignment.new, updated.alignment.retired) == ((3,), ())
    assert updated.alignment.moved_share < 0.01
    assert list(predict_labels(updated, new)) == list(new["label"])


def test_a_few_far_rows_keep_a_summary_of_their_own(model):
    far = make_customers({0: 5}, seed=1).assign(spend=200.0)
    summaries = model.update(pd.concat([make_customers({0: 3000}, seed=2), far]))._fitted.summaries
    spend = [column.name for column in model._fitted.plan.numbers].index("spend")
    beyond = summaries.means[:, spend] > 2 * model._fitted.summaries.means[:, spend].max()
    assert summaries.weights[beyond].sum() == 5


@pytest.mark.usefixtures("batch_size")
def test_row_order_has_no_effect(model):
    new = make_customers({0: 400, 1: 300, 4: 300}, seed=1, noise=3)
    one, other = model.update(new)._fitted, model.update(new[::-1])._fitted
    np.testing.assert_array_equal(one.summaries.means, other.summaries.means)
    np.testing.assert_array_equal(one.clustering.membership, other.clustering.membership)


def test_rows_that_repeat_old_ones_open_no_summary():
    rows = OLD[["region", "plan"]]
    model = MixClust(k=3).fit(rows)
    before, after = model._fitted.summaries, model.update(rows)._fitted.summaries
    np.testing.assert_allclose(after.weights, 2 * before.weights)


def test_weights_count_as_rows():
    model = MixClust(k=3, maxSummaries=100, weightCol="w").fit(OLD.assign(w=1.0))
    new = make_customers({2: 100}, seed=1)
    assert model.update(new.assign(w=2.5)).clusterSizes == {0: 1000, 1: 600, 2: 650}
    with pytest.raises(MixClustError, match="weightCol"):
        model.update(new)


def test_drift_is_then_measured_from_all_rows(model):
    new = make_customers({0: 1000, 1: 1000}, seed=1).assign(plan=None)
    new.loc[::2, "region"] = "moon"
    drift = model.update(new, force=True).drift(pd.concat([OLD, new]))
    assert (drift.null_rate_change, drift.unseen_rate) == pytest.approx((0, 0), abs=1e-9)
    assert drift.column_shift < 1e-6


def test_a_retried_batch_is_not_added_again(model, tmp_path):
    first, second = (make_customers({0: 60, 1: 40}, seed=seed) for seed in (1, 2))
    model.update(first).update(second).save(tmp_path)
    loaded, table = load(tmp_path), pd.concat([OLD, first, second])
    refitted = MixClust(k=3, maxSummaries=50).fit(table).alignTo(loaded)
    for updated in (loaded, loaded.refit(table), refitted):
        with pytest.warns(MixClustWarning, match="not added again"):
            retried = updated.update(first[::-1], force=True)
        assert sum(retried.clusterSizes.values()) == 2200


def test_new_levels_are_learned_and_absent_levels_are_kept(model):
    batch = make_customers({2: 200}, seed=1).replace({"east": "orient", "south": "orient"})
    updated = model.update(batch)
    assert updated.drift(pd.concat([OLD, batch])).unseen_rate == 0
    assert "'orient'" in updated.toSQL("customers")
    assert list(predict_labels(updated, OLD)) == list(predict_labels(model, OLD))


def test_an_empty_batch_changes_nothing(model):
    updated = model.update(OLD[:0])
    assert (updated.clusterSizes, updated.alignment.moved_share) == (model.clusterSizes, 0)


def test_a_missing_column_is_refused(model):
    with pytest.raises(MixClustError, match="'spend' is missing"):
        model.update(OLD.drop(columns="spend"))


@pytest.mark.parametrize(("method", "k"), [("auto", None), ("chameleon", 5)])
def test_ten_updates_agree_with_one_fit(method, k):
    rows = make_customers({0: 4000, 1: 2500, 2: 2000, 3: 1000, 4: 500}, noise=1.5)
    estimator = MixClust(method=method, k=k, maxSummaries=200)
    model = estimator.fit(rows[::10])
    for tenth in range(1, 10):
        model = model.update(rows[tenth::10])
    assert sum(model.clusterSizes.values()) == pytest.approx(len(rows), abs=3)
    assert (
        adjusted_rand_score(predict_labels(model, rows), predict_labels(estimator.fit(rows), rows))
        >= 0.95
    )


def test_small_updates_move_no_row_where_a_refit_would():
    # Any three-way division of a disc is as good as another.
    rows = make_customers({0: 3600}, noise=3)[["spend", "visits"]]
    first = model = MixClust(k=3, maxSummaries=150).fit(rows[:3000])
    for night in range(3):
        model = model.update(rows[3000 + night :: 3])
        assert model.alignment.moved_share == 0
    assert list(predict_labels(model, rows)) == list(predict_labels(first, rows))


def test_a_group_that_arrives_a_few_rows_at_a_time_becomes_a_cluster():
    model = MixClust(maxSummaries=150, minClusterSize=100).fit(OLD)
    counts = []
    for night in range(5):
        model = model.update(make_customers({0: 20, 3: 24}, seed=night))
        counts.append(model.numClusters)
    assert counts == [3, 3, 3, 3, 4]
    assert model.clusterSizes == pytest.approx({0: 1100, 1: 600, 2: 400, 3: 120}, abs=8)


def test_a_given_k_is_kept():
    model = MixClust(k=3, maxSummaries=150).fit(OLD).update(make_customers({5: 600}, seed=1))
    assert model.numClusters == 3
    assert (len(model.alignment.new), len(model.alignment.retired)) == (1, 1)


def test_a_model_that_outgrows_its_budget_gets_a_radius_like_that_of_a_fit():
    estimator = MixClust(k=3, maxSummaries=200)
    model = estimator.fit(OLD[:200])
    assert model._fitted.max_cost == 0
    model = model.update(OLD[200:400])
    assert 0.3 < model._fitted.max_cost / estimator.fit(OLD[:400])._fitted.max_cost < 3
