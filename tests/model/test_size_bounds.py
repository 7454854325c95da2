import duckdb
import numpy as np
import pandas as pd
import pytest

import mixclust_spark
from mixclust_spark import MixClust, MixClustError
from mixclust_spark.model.score_offsets import solve_offsets


def make_uniform_rows(row_count=1000, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((row_count, 2)), columns=["x", "y"])


def make_groups(sizes, seed=0):
    groups = np.repeat(range(len(sizes)), sizes)
    values = np.random.default_rng(seed).normal(size=(len(groups), 5))
    return pd.DataFrame(values + 8 * np.eye(5)[groups], columns=list("abcde"))


def count_sizes(model, frame):
    return model.transform(frame)["prediction"].value_counts()


@pytest.mark.parametrize(("count", "row_count"), [(2, 10), (7, 700), (25, 1000), (4, 20_000)])
def test_offsets_give_equal_sizes(count, row_count):
    generator = np.random.default_rng(count)
    points, centers = generator.normal(size=(row_count, 2)), generator.normal(size=(count, 1, 2))
    scores, shares = -((points - centers) ** 2).sum(axis=2), np.full(count, 1 / count)
    offsets = solve_offsets(scores, np.ones(row_count), shares, shares)
    assert set(np.bincount((scores + offsets[:, None]).argmax(axis=0))) == {row_count // count}


@pytest.mark.parametrize(("low", "high"), [(90, None), (None, 105), (100, 100), (0.095, 102)])
def test_bounds_hold_with_k(low, high):
    frame = make_uniform_rows()
    model = MixClust(k=10, minClusterSize=low, maxClusterSize=high).fit(frame)
    sizes = count_sizes(model, frame)
    assert len(sizes) == 10
    assert sizes.between(95 if low == 0.095 else low or 1, high or 1000).all()
    assert model.clusterSizes == sizes.to_dict()
    assert sizes.sort_index().is_monotonic_decreasing


def test_only_the_required_rows_move():
    frame = make_groups([400, 300, 90])
    sizes = count_sizes(MixClust(k=3, minClusterSize=100).fit(frame), frame)
    assert sizes[2] == 100
    assert sizes[0] >= 390


def test_the_maximum_raises_a_chosen_k():
    frame = make_groups([700, 150, 150])
    model = MixClust(maxClusterSize=0.4).fit(frame)
    assert model.numClusters == 4
    assert count_sizes(model, frame).max() <= 400
    assert "maxClusterSize=0.4" in model.choice


def test_bounds_follow_the_weights():
    frame = make_uniform_rows().assign(w=lambda rows: 0.1 + 5 * rows["x"] ** 3)
    model = MixClust(k=4, weightCol="w", minClusterSize=0.24, maxClusterSize=0.26).fit(frame)
    shares = model.transform(frame).groupby("prediction")["w"].sum() / frame["w"].sum()
    assert len(shares) == 4
    assert shares.between(0.24, 0.26).all()


def test_bounds_hold_beyond_the_sample():
    frame = make_groups([60_000, 15_000, 5000])
    sizes = count_sizes(MixClust(k=4, maxClusterSize=0.25, maxSummaries=100).fit(frame), frame)
    assert (sizes / len(frame)).between(0.24, 0.26).all()


def test_bounds_last_through_save_sql_and_refit(tmp_path):
    frame, later = make_uniform_rows(), make_uniform_rows(seed=1)
    model = MixClust(k=5, minClusterSize=195, maxClusterSize=205).fit(frame)
    labels = model.transform(frame)["prediction"].tolist()
    model.save(tmp_path)
    loaded = mixclust_spark.load(tmp_path)
    assert duckdb.sql(loaded.toSQL("frame")).df()["prediction"].tolist() == labels
    assert loaded.refit(frame).alignment.moved_share < 0.01
    sizes = count_sizes(loaded.refit(later), later)
    assert sorted(sizes.index) == list(range(5))
    assert sizes.between(195, 205).all()
    with pytest.raises(MixClustError, match="cannot hold 1,200 rows"):
        loaded.refit(make_uniform_rows(1200))
    with pytest.raises(MixClustError, match="exceeds maxClusterSize=205"):
        loaded.merge(0, 1)


def test_bounds_hold_in_the_refit_of_a_split_model():
    frame, later = make_groups([300, 300, 300]), make_groups([390, 230, 330], seed=1)
    model = MixClust(k=3, maxClusterSize=310).fit(frame)
    model = model.split(model.predict(frame.iloc[300].to_dict()), frame)
    sizes = count_sizes(model.refit(later), later)
    assert len(sizes) == 4
    assert sizes.max() <= 310


def test_labels_do_not_depend_on_row_order():
    frame, estimator = make_uniform_rows(), MixClust(k=6, maxClusterSize=170)
    first, second = (estimator.fit(rows).transform(frame) for rows in (frame, frame[::-1]))
    assert first.equals(second)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 10, "minClusterSize": 101}, "1,000 rows cannot form k=10 clusters"),
        ({"k": 3, "maxClusterSize": 333}, "maxClusterSize=333"),
        ({"minClusterSize": 400, "maxClusterSize": 450}, "Widen the bounds"),
        ({"method": "chameleon", "maxClusterSize": 500}, "'chameleon' cannot move"),
    ],
)
def test_infeasible_bounds_are_refused(params, message):
    with pytest.raises(MixClustError, match=message):
        MixClust(**params).fit(make_uniform_rows())


def test_equal_rows_above_the_maximum_are_refused():
    frame = make_uniform_rows(400)
    frame[:300] = 0.5
    with pytest.raises(MixClustError, match="too many rows are equal"):
        MixClust(k=3, maxClusterSize=0.5).fit(frame)
