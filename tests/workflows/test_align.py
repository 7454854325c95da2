from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.features.translation import translate_rows
from mixclust_spark.model.alignment import Contingency, describe_change, inherit_ids
from tests.workflows.customers import encode_frame, make_customers, predict_labels

OLD = make_customers({0: 500, 1: 300, 2: 200})


def fit_model(rows, k, **params):
    return MixClust(k=k, maxSummaries=150, **params).fit(rows)


def get_group_ids(model, rows):
    return (
        pd.Series(predict_labels(model, rows)).groupby(rows["label"].to_numpy()).median().to_dict()
    )


@pytest.fixture(scope="module")
def old():
    return fit_model(OLD, 3)


def make_contingencies(counts):
    """Both models on one table: `counts` is (current clusters, previous clusters)."""
    counts = np.array(counts, float)
    return Contingency(counts, counts), Contingency(counts.T, counts.T)


def test_split_and_merge_of_known_counts():
    # 3 splits 60:40; 5 and 8 merge; 9 lost its rows.
    current, previous = make_contingencies([[40, 0, 0, 0], [0, 30, 70, 0], [60, 0, 0, 0]])
    old_ids = np.array([3, 5, 8, 9])
    ids = inherit_ids(current, previous, old_ids, next_id=12)
    assert list(ids) == [12, 8, 3]
    change = describe_change(
        current, previous, ids, old_ids, current.compute_moved_share(ids, old_ids)
    )
    assert asdict(change) == {
        "moved_share": (40 + 30) / 200,
        "kept": (3, 8),
        "new": (12,),
        "retired": (5, 9),
        "splits": {3: (3, 12)},
        "merges": {8: (5, 8)},
    }
    assert str(change) == (
        "35.0% of rows moved; 2 ids kept; new: 12; retired: 5, 9; 3 split into 3, 12; "
        "5, 8 merged into 8"
    )


def test_the_match_is_the_best_overall_not_the_greedy_one():
    assert list(inherit_ids(*make_contingencies([[50, 40], [45, 0]]), np.array([0, 1]), 2)) == [
        1,
        0,
    ]


@given(arrays(int, st.tuples(st.integers(1, 5), st.integers(1, 5)), elements=st.integers(0, 50)))
def test_ids_are_distinct_and_either_inherited_or_unused(counts):
    counts[0, 0] += 1
    old_ids = 2 * np.arange(counts.shape[1])
    ids = inherit_ids(*make_contingencies(counts), old_ids, next_id=20)
    assert len(set(ids)) == len(ids)
    assert all(id_ in old_ids or id_ >= 20 for id_ in ids)


@pytest.mark.parametrize("method", ["auto", "chameleon"])
def test_ids_survive_a_change_in_the_order_of_sizes(old, method):
    rows = make_customers({0: 150, 1: 300, 2: 900}, seed=1)
    refit = fit_model(rows, 3, method=method)
    aligned = refit.alignTo(old)
    assert get_group_ids(refit, rows) == {0: 2, 1: 1, 2: 0}
    assert get_group_ids(aligned, rows) == {0: 0, 1: 1, 2: 2}
    assert aligned.clusterSizes == {0: 150, 1: 300, 2: 900}
    assert aligned.alignment.moved_share < 0.005
    assert refit.alignment is None
    assert aligned.recluster(k=2).alignment is None


@pytest.mark.parametrize("group_size", [25, 400])
def test_a_group_that_appears_does_not_take_the_id_of_one_that_vanishes(group_size):
    # The two are each other's nearest, so each model labels the unseen group with the other's id.
    old = fit_model(make_customers({6: 2 * group_size, 3: group_size}), 2)
    rows = make_customers({6: 2 * group_size, 5: group_size}, seed=1)
    assert get_group_ids(old, rows) == {6: 0, 5: 1}
    for aligned in (fit_model(rows, 2).alignTo(old), fit_model(rows, 2).alignTo(old, rows)):
        assert get_group_ids(aligned, rows) == {6: 0, 5: 2}
        assert (aligned.alignment.new, aligned.alignment.retired) == ((2,), (1,))
        assert not aligned.alignment.splits
        assert not aligned.alignment.merges


def test_a_retired_id_is_not_reused_when_its_group_returns(old):
    without = fit_model(OLD[OLD["label"] < 2], 2).alignTo(old)
    still_without = fit_model(OLD[OLD["label"] < 2], 2).alignTo(without)
    assert without.alignment.retired == (2,)
    assert get_group_ids(old.alignTo(still_without), OLD) == {0: 0, 1: 1, 2: 3}


def test_a_group_that_shifts_a_little_keeps_its_id(old):
    rows = OLD.assign(spend=OLD["spend"] + 2, visits=OLD["visits"] - 1)
    assert fit_model(rows, 3).alignTo(old).alignment.kept == (0, 1, 2)


def test_splits_merges_and_the_moved_share(old):
    coarse = fit_model(OLD, 2)
    merged = coarse.alignTo(old, OLD)
    moved = np.mean(predict_labels(merged, OLD) != predict_labels(old, OLD))
    assert merged.alignment.moved_share == pytest.approx(moved)
    assert coarse.alignTo(old).alignment.moved_share == pytest.approx(moved, abs=0.02)
    ((survivor, parts),) = merged.alignment.merges.items()
    assert parts == (survivor, *merged.alignment.retired)
    assert old.alignTo(merged).alignment.splits == {survivor: (survivor, 3)}


@pytest.mark.parametrize("with_rows", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.drop(columns=["region", "basket"]),
        lambda rows: rows.assign(channel=np.array(["web", "shop", "phone"])[rows["label"]]),
    ],
    ids=["dropped", "added"],
)
def test_models_with_other_columns_and_scales(old, change, with_rows):
    rows = change(make_customers({0: 200, 1: 300, 2: 500}, seed=2))
    aligned = fit_model(rows, 3, scaling="minmax").alignTo(old, rows if with_rows else None)
    assert get_group_ids(aligned, rows) == {0: 0, 1: 1, 2: 2}


def test_unrelated_models_are_refused(old):
    with pytest.raises(MixClustError, match="no column in common"):
        fit_model(OLD.add_prefix("x_"), 3).alignTo(old)
    with pytest.raises(MixClustError, match=r"MixClustModel\.load"):
        old.alignTo("models/yesterday")


def test_translation_matches_encoding_the_rows_themselves():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "amount": np.exp(random.normal(0, 2, 300)),
            "stamp": 2**60 + random.integers(0, 1000, 300),
            "code": random.choice([10, 20, 35], 300),
            "serial": 2**61 + random.integers(0, 3, 300),
            "size": random.choice(["S", "M", "L"], 300),
            "town": random.choice(["Ayr", "Ely", "Rye", None], 300),
        }
    )
    first = fit_model(
        rows, 1, categoricalCols=["code", "serial"], ordinalCols={"size": ["S", "M", "L"]}
    )
    second = fit_model(rows[rows["town"] != "Ely"], 1, scaling="standard")
    plans = first._fitted.plan, second._fitted.plan
    encoded = [encode_frame(plan, rows) for plan in plans]
    translated = plans[1].encoder.encode_rows(translate_rows(encoded[0], *plans))
    np.testing.assert_allclose(translated.numbers, encoded[1].numbers, atol=1e-3)
    np.testing.assert_array_equal(translated.codes, encoded[1].codes)
    translated = plans[0].encoder.encode_rows(translate_rows(encoded[1], plans[1], plans[0]))
    known = (rows["town"] != "Ely").to_numpy()
    np.testing.assert_allclose(translated.numbers, encoded[0].numbers, atol=1e-3)
    np.testing.assert_array_equal(translated.codes[known], encoded[0].codes[known])
