from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mixclust_spark
from mixclust_spark import MixClust, MixClustError
from mixclust_spark.model.settings import CHOICES
from tests.workflows.customers import make_customers, predict_labels

ROWS = make_customers({0: 300, 1: 200, 2: 150, 3: 100}, noise=1.5)


@cache
def fit_model(method="auto", distance="auto"):
    return MixClust(k=4, method=method, distance=distance, maxSummaries=80).fit(ROWS)


FAST_METHODS = ("auto", "modularity", "by summaries")
SLOW_METHODS = [
    pytest.param(m, marks=pytest.mark.matrix) for m in CHOICES["method"] if m not in FAST_METHODS
]


@pytest.mark.parametrize("method", [*FAST_METHODS, *SLOW_METHODS])
def test_edits_relabel_no_other_row_and_persist(method, tmp_path):
    model = fit_model("chameleon", "summary") if method == "by summaries" else fit_model(method)
    before = predict_labels(model, ROWS)
    merged = model.rename({3: "Small"}).merge(3, 1)
    assert list(predict_labels(merged, ROWS)) == list(np.where(before == 3, 1, before))
    assert (merged.alignment.merges, merged.clusterNames) == ({1: (1, 3)}, {1: "Small"})

    edited = merged.rename({0: "Big"}).split(0, ROWS, k=3)
    after = predict_labels(edited, ROWS)
    assert set(after[before == 0]) == {0, 4, 5}
    assert list(after[before != 0]) == list(predict_labels(merged, ROWS)[before != 0])
    assert edited.alignment.splits == {0: (0, 4, 5)}
    assert edited.clusterSizes == pytest.approx(pd.Series(after).value_counts().to_dict(), abs=1)
    assert edited.clusterSizes[0] >= edited.clusterSizes[4] >= edited.clusterSizes[5]

    edited.save(tmp_path)
    loaded = mixclust_spark.load(tmp_path)
    assert list(predict_labels(loaded, ROWS)) == list(after)
    doubled = loaded.update(make_customers({0: 300, 1: 200, 2: 150, 3: 100}, seed=1, noise=1.5))
    for successor in (loaded.refit(ROWS[15:]), doubled):
        assert successor.clusterNames == {0: "Big", 1: "Small"}
        assert list(successor.clusterSizes) == [0, 1, 2, 4, 5]
        assert np.mean(predict_labels(successor, ROWS) == after) > 0.95
    assert model.numClusters == 4


def test_a_split_undoes_a_merge_and_an_update_adds_a_group_beside_them():
    model = fit_model().merge(1, 2).split(1, ROWS)
    assert list(predict_labels(model, ROWS)) == list(ROWS["label"].replace(2, 4))
    np.testing.assert_allclose(model.profile()["spend"], model.profile(ROWS)["spend"], atol=0.01)
    new = make_customers({5: 300}, seed=1)
    updated = model.update(new)
    assert set(predict_labels(updated, new)) == {5}
    assert list(predict_labels(updated, ROWS)) == list(predict_labels(model, ROWS))


@settings(max_examples=8)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.integers(1, 9)), max_size=4))
def test_after_any_edits_all_outputs_agree(edits):
    model = fit_model()
    for is_split, first, step in edits:
        ids = list(model.clusterSizes)
        first_id, second_id = ids[first % len(ids)], ids[(first + step) % len(ids)]
        model = (
            model.split(first_id, ROWS)
            if is_split or first_id == second_id
            else model.merge(first_id, second_id)
        )
    explained = model.copy().setProbabilityCol("p").explain(ROWS)
    probabilities, ids = np.stack(explained["p"]), list(model.clusterSizes)
    assert list(explained["prediction"]) == list(predict_labels(model, ROWS))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assigned = probabilities[np.arange(len(ROWS)), np.searchsorted(ids, explained["prediction"])]
    np.testing.assert_array_equal(assigned, explained["confidence"])
    remaining = ROWS[explained["prediction"] != ids[0]]
    if len(ids) > 1:
        assert model.refit(remaining).alignment.kept == tuple(ids[1:])


def test_names_are_written_displayed_and_inherited():
    model = fit_model().rename({0: "=A1 <b>", 1: "Gone"}).rename({1: None}).setNameCol("segment")
    named = model.transform(ROWS).groupby("prediction")["segment"].first()
    assert list(named) == list(model.profile()["name"])
    assert list(named) == ["=A1 <b>", "Cluster 1", "Cluster 2", "Cluster 3"]
    for page in (model.report(), model._repr_html_()):
        assert "=A1 &lt;b&gt;" in page
    assert fit_model("mixture").alignTo(model).clusterNames == {0: "=A1 <b>"}
    assert model.rename({0: "B", 1: "=A1 <b>"}).clusterNames == {0: "B", 1: "=A1 <b>"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.rename({9: "x"}), "no cluster with the id 9. The ids are: 0, 1, 2, 3"),
        (lambda model: model.merge(0, "1"), "no cluster with the id '1'"),
        (lambda model: model.split(4, ROWS), "no cluster with the id 4"),
        (lambda model: model.rename({0: "Gold"}).rename({2: "gold "}), "0 and 2 would both"),
        (lambda model: model.rename({0: "Cluster 1"}), "0 and 1 would both"),
        (lambda model: model.rename({0: " "}), "1 to 200 characters"),
        (lambda model: model.rename({0: "x" * 201}), "1 to 200 characters"),
        (lambda model: model.rename(["x"]), "takes a dict"),
        (lambda model: model.merge(1, 1), "two or more different"),
        (lambda model: model.split(0, ROWS, k=1), "number of parts"),
        (lambda model: model.split(3, ROWS, k=21), "too small to split into 21: it has 100 rows"),
        (lambda model: model.split(3, ROWS[ROWS["label"] < 3]), "too small"),
    ],
)
def test_invalid_edits_raise_errors(edit, message):
    with pytest.raises(MixClustError, match=message):
        edit(fit_model())
