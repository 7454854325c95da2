import re

import numpy as np
import pandas as pd
import pytest

import mixclust_spark
from mixclust_spark import MixClust, MixClustError
from mixclust_spark.workflows import sampling
from tests.workflows.customers import NUMBERS, encode_frame, make_customers, predict_labels

SIZES = {0: 1000, 1: 600, 2: 400}
OLD = make_customers(SIZES, noise=2)
RING = np.linspace(0, 2 * np.pi, 900) + np.zeros((2, 1))
RINGS = pd.DataFrame(
    np.column_stack([(f(RING) * [[1], [3]]).ravel() for f in (np.cos, np.sin)])
    + np.random.default_rng(0).normal(0, 0.1, (1800, 2)),
    columns=["x", "y"],
)
BY_SUMMARIES = {"method": "modularity", "distance": "summary", "k": 3}


@pytest.fixture(scope="module", params=[{}, BY_SUMMARIES], ids=["classes", "summaries"])
def model(request):
    return MixClust(maxSummaries=150, **request.param).fit(OLD).rename({0: "Many", 2: "Few"})


def compute_moved_share(model, previous, rows):
    return np.mean(predict_labels(model, rows) != predict_labels(previous, rows))


def test_the_same_table_moves_no_row_in_a_continuum():
    rows = make_customers({0: 2000}, noise=3)[["spend", "visits"]]
    first = MixClust(k=5, maxSummaries=100).fit(rows)
    assert compute_moved_share(first.refit(rows).refit(rows), first, rows) == 0


def test_ids_are_stable_in_a_continuum_as_rows_change():
    rows = make_customers({0: 2400}, noise=3)[NUMBERS]
    model = first = MixClust(k=7, maxSummaries=100).fit(rows[:2000])
    for night in range(40, 401, 40):
        model, previous = model.refit(table := rows[night : 2000 + night]), model
        assert model.alignment.moved_share == pytest.approx(
            compute_moved_share(model, previous, table)
        )
        assert model.alignment.moved_share < 0.02
    assert model.alignment.kept == tuple(range(7))
    assert model.clusterSizes == pd.Series(predict_labels(model, table)).value_counts().to_dict()
    assert compute_moved_share(model, first, table) < 0.06


def test_a_new_segment_gets_a_new_id_and_one_that_vanishes_retires(model, tmp_path):
    table = pd.concat([OLD, make_customers({4: 60}, seed=1, noise=2)])
    model.refit(table).save(tmp_path)
    grown = mixclust_spark.load(tmp_path)
    assert (grown.alignment.new, grown.alignment.retired) == ((3,), ())
    assert np.mean(predict_labels(grown, table[-60:]) == 3) > 0.9
    assert compute_moved_share(grown, model, OLD) < 0.01
    shrunk = grown.refit(table[table["label"] != 2])
    assert (shrunk.alignment.new, shrunk.alignment.retired) == ((), (2,))
    assert shrunk.clusterNames == {0: "Many"}
    assert shrunk.refit(OLD).alignment.new == (4,)  # a retired id is never used again


def test_a_segment_that_arrives_a_few_rows_at_a_time(model):
    arriving, counts = make_customers({3: 40}, seed=1), []
    for count in range(8, 41, 8):
        model = model.refit(pd.concat([OLD, arriving[:count]]))
        counts.append(model.numClusters)
    assert (counts[0], counts[-1]) == (3, 4)


def test_a_shrinking_overlapping_segment_retires():
    table = make_customers({0: 1200, 1: 900, 2: 300}, noise=4)
    model, retired = MixClust(k=3, maxSummaries=300).fit(table), {}
    shrinking = table.index[table["label"] == 2]
    for remaining in range(240, -61, -60):
        model = model.refit(table.drop(shrinking[max(remaining, 0) :]))
        retired |= dict.fromkeys(model.alignment.retired, remaining)
    assert list(retired) == [2]
    assert retired[2] <= 0


def test_a_cluster_that_only_grows_or_shrinks_keeps_its_id(model):
    refitted = model.refit(make_customers({0: 100, 1: 600, 2: 2000}, seed=1, noise=2))
    assert (refitted.alignment.kept, refitted.alignment.new) == ((0, 1, 2), ())


def test_a_segment_that_moves_slowly_is_followed(model):
    first, table = model, OLD.copy()
    for _ in range(12):  # it ends up nearer to where another began than to where it did
        table.loc[table["label"] == 2, ["spend", "visits"]] += [1.5, -0.4]
        model = model.refit(table)
    assert (model.alignment.kept, model.clusterNames[2]) == ((0, 1, 2), "Few")
    assert np.mean(predict_labels(model, table) == table["label"]) > 0.97
    assert np.mean(predict_labels(first, table) == table["label"]) < 0.95


def test_a_distant_group_does_not_inherit_a_retired_name(model):
    far = make_customers({2: 400}, seed=1).assign(visits=lambda rows: rows["visits"] + 40)
    refitted = model.refit(pd.concat([OLD[OLD["label"] != 2], far]))
    assert (refitted.alignment.new, refitted.alignment.retired) == ((3,), (2,))


def test_limits_on_k_hold():
    model = MixClust(minK=3, maxK=3, maxSummaries=100).fit(OLD)
    assert model.refit(pd.concat([OLD, make_customers({5: 200})])).numClusters == 3


def test_density_based_clusters_move_and_gain_a_cluster():
    model = MixClust(maxSummaries=150, scaling="none").fit(RINGS)
    blob = pd.DataFrame(np.random.default_rng(1).normal(7, 0.2, (60, 2)), columns=["x", "y"])
    refitted = model.refit(pd.concat([RINGS + 0.1, blob]))
    assert list(predict_labels(refitted, RINGS + 0.1)) == list(predict_labels(model, RINGS))
    assert set(predict_labels(refitted, blob)) == {2}


def test_new_values_are_learned_unless_personal(model):
    table = OLD.assign(region=OLD["region"].replace("east", "orient"), visits=OLD["visits"][9:])
    assert model.drift(table).unseen_rate > 0.1
    refitted = model.refit(table.assign(channel="web"))
    drift = refitted.drift(table)
    assert (drift.unseen_rate, drift.null_rate_change) == (0, 0)
    assert refitted.profile().loc[2, "region"] == "orient"
    assert refitted.columnPlan.set_index("column").loc["channel", "role"] == "left out"
    assert np.mean(predict_labels(refitted, table) == table["label"]) > 0.98

    table.loc[:49, "plan"] = [f"{index}@example.com" for index in range(50)]
    assert "@" not in repr(model.refit(table)._fitted.plan.columns)


def make_tagged_rows(names, seed):
    """Group g draws three of the six tags with the prefix names[g]."""
    random = np.random.default_rng(seed)
    group = random.integers(0, 3, 1200)
    tags = [[f"{names[g]}{j}" for j in random.choice(6, 3, replace=False)] for g in group]
    size = np.where(random.random(1200) < 0.1, np.nan, random.normal(2 * group, 1))
    return pd.DataFrame({"tags": tags, "size": size, "label": group})


@pytest.mark.parametrize("names", [["new_a", "new_b", "new_c"], ["old_a", "old_b", "new_c"]])
def test_replaced_tags_are_learned_and_keep_their_clusters(names, tmp_path):
    old, new = make_tagged_rows(["old_a", "old_b", "old_c"], 0), make_tagged_rows(names, 1)
    model = MixClust(k=3, maxSummaries=100).fit(old)
    expected = pd.Series(predict_labels(model, old)).groupby(old["label"]).median()[new["label"]]
    model.refit(new).save(tmp_path)
    refitted = mixclust_spark.load(tmp_path)
    assert np.mean(predict_labels(refitted, new) == expected) > 0.97
    assert refitted.drift(new).unseen_rate == 0
    assert "old_c" not in repr(refitted._fitted.plan.columns) + refitted.toSQL("t")


@pytest.mark.parametrize("remaining_count", [0, 4])
def test_values_of_deleted_rows_are_forgotten(remaining_count, tmp_path):
    table = OLD.copy()
    table.loc[:99, ["plan", "basket"]] = "hardship", 7.125
    model = MixClust(k=3, maxSummaries=100).fit(table)
    assert "hardship" in model.toSQL("t")
    assert "7.125" in repr(model._fitted.plan.columns)
    refitted = model.refit(table[100 - remaining_count :])
    refitted.save(tmp_path)
    (manifest,) = tmp_path.glob("generation-*/manifest/part-*")
    for text in (manifest.read_text(), refitted.toSQL("t")):
        assert not re.search(r"hardship|\b7\.125\b", text)
    assert compute_moved_share(refitted, model, table[100:]) < 0.01


def test_imputed_values_are_learned_again(model):
    table = OLD.assign(basket=OLD["basket"] + 3 * (OLD["label"] == 0))
    incomplete = table[table["label"] == 0].assign(basket=np.nan)
    plan = model.refit(table)._fitted.plan
    index = [column.name for column in plan.numbers].index("basket")
    imputed = plan.numbers[index].unscale_mean(encode_frame(plan, incomplete).numbers[:, index])
    assert imputed.mean() == pytest.approx(3, abs=1)


def test_the_verdict_is_judged_again():
    model = MixClust(maxSummaries=100).fit(make_customers(SIZES)[NUMBERS])
    assert model.refit(make_customers(SIZES, seed=1)).verdict == model.verdict == "separate"
    assert model.refit(make_customers(SIZES, noise=7), force=True).verdict != "separate"


def test_row_order_has_no_effect_beyond_the_sample(model, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", 1000)
    table = pd.concat([OLD[40:], make_customers({3: 120}, seed=1)])
    one, other = model.refit(table), model.refit(table[::-1])
    assert one.alignment == other.alignment
    assert one.alignment.new == (3,)
    assert sum(one.clusterSizes.values()) == pytest.approx(len(table), abs=2)
    pd.testing.assert_frame_equal(one.explain(table), other.explain(table), check_exact=True)


def test_tables_that_cannot_be_refitted(model):
    for table, message in [
        (OLD[:0], "no rows"),
        (OLD.drop(columns="spend"), "'spend' is missing.*--fresh"),
        (OLD.assign(spend=1000 * OLD["spend"]), "another unit"),
    ]:
        with pytest.raises(MixClustError, match=message):
            model.refit(table)
