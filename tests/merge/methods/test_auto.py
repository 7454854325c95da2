import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks.tables import (
    PlantedClusters,
    generate_interlocked_shapes,
    generate_separated_clusters,
)
from mixclust_spark import MixClust
from mixclust_spark.workflows import sampling
from tests.workflows.customers import NUMBERS, make_customers


def compute_ari(frame, **params):
    model = MixClust(**params).fit(frame)
    return adjusted_rand_score(frame["label"], model.transform(frame)["prediction"]), model


def make_point_table(coordinates, classes):
    return pd.DataFrame(coordinates).add_prefix("x").assign(label=classes)


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize(
    "shape",
    [
        make_moons(600, noise=0.06, random_state=0),
        make_circles(800, noise=0.04, factor=0.5, random_state=0),
    ],
)
def test_follows_shapes(shape, k):
    score, model = compute_ari(make_point_table(*shape), k=k)
    assert score > 0.98
    assert "free shape" in model.choice


@pytest.mark.parametrize("shape", ["rings", "moons", "spirals"])
def test_categories_do_not_break_shapes(shape):
    score, model = compute_ari(generate_interlocked_shapes(shape, 20_000))
    assert (model.numClusters, score > 0.98) == (2, True)


def test_finds_planted_clusters_as_well_as_their_rule():
    planted = PlantedClusters()
    frame = planted.draw_rows(60_000).to_pandas()
    score, model = compute_ari(frame)
    assert model.numClusters == next(iter(model.kScores)) == 8
    assert len(model.kScores) > 3
    assert score > adjusted_rand_score(frame["label"], planted.predict_bayes_labels(frame)) - 0.01


def test_finds_a_hundred_clusters():
    classes = np.repeat(np.arange(100), 60)
    noise = np.random.default_rng(0).normal(0, 0.15, (len(classes), 2))
    score, model = compute_ari(
        make_point_table(np.column_stack(np.divmod(classes, 10)) + noise, classes)
    )
    assert (model.numClusters, score > 0.98) == (100, True)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("shares", [(1000, 1), (1000, 100, 10, 1)])
def test_a_tiny_cluster_is_found(shares, noise):
    frame = generate_separated_clusters(shares, 40_000, noise=noise)
    for k in (None, len(shares)):
        score, model = compute_ari(frame, k=k)
        assert (model.numClusters, score > 0.999) == (len(shares), True)


def test_units_offsets_and_copies_change_nothing():
    frame = generate_separated_clusters((30, 10, 5, 1), 3000)
    labels = MixClust().fit(frame).transform(frame)["prediction"]
    for changed in (
        frame.assign(x0=frame["x0"] * 1e-6),
        frame.assign(x1=frame["x1"] + 1e12),
        pd.concat([frame, frame]),
    ):
        again = MixClust().fit(changed).transform(changed)["prediction"]
        assert list(again[: len(frame)]) == list(labels)


@pytest.mark.parametrize("rows", [150, 3000])
@pytest.mark.parametrize("columns", ["ab", "bb2", "abcdefg", "ef", "cg"])
def test_independent_columns_are_one_cluster(rows, columns):
    rng = np.random.default_rng(rows)
    drawn = {
        "a": rng.normal(size=rows),
        "b": rng.random(rows),
        "2": rng.random(rows),
        "c": rng.lognormal(size=rows),
        "d": rng.integers(0, 5, rows),
        "e": rng.choice(list("xyz"), rows),
        "f": rng.random(rows) < 0.3,
        "g": rng.exponential(size=rows),
    }
    model = MixClust().fit(pd.DataFrame({name: drawn[name] for name in columns}))
    assert model.numClusters == 1
    assert "no clear structure" in model.choice
    assert model.verdict == "none"


@pytest.mark.parametrize(("load", "k"), [(load_iris, 3), (load_wine, 3), (load_wine, None)])
def test_real_tables(load, k):
    assert compute_ari(make_point_table(*load(return_X_y=True)), k=k)[0] > 0.85


def test_iris_has_its_one_gap():
    """Two of the species touch, so the evidence is for two clusters or for three."""
    frame = make_point_table(*load_iris(return_X_y=True))
    model = MixClust().fit(frame)
    labels = model.transform(frame)["prediction"]
    assert model.numClusters in (2, 3)
    assert list(labels == labels[0]) == list(frame["label"] == 0)


@pytest.mark.parametrize("method", ["auto", "mixture"])
def test_outlying_rows_do_not_use_up_k(method):
    frame = generate_separated_clusters((1, 1, 1), 3000)
    frame.loc[:2, ["x0", "x1"]] = [[400, 0], [-300, 900], [1e300, 0]]
    labelled = MixClust(k=3, method=method).fit(frame).transform(frame)[3:]
    assert adjusted_rand_score(labelled["label"], labelled["prediction"]) == 1


def test_small_clusters_give_way_and_k_still_holds():
    frame = generate_separated_clusters((40, 40, 1), 4000)
    labels = MixClust(k=3, minClusterSize=200).fit(frame).transform(frame)["prediction"]
    assert labels.nunique() == 3
    assert labels.value_counts().min() >= 200


@pytest.mark.parametrize("spread", [12, 0.01])
def test_anomalies_score_high_whether_scattered_or_in_a_burst(spread):
    frame = generate_separated_clusters((5, 3, 1), 60_000)
    numbers = [name for name in frame if name.startswith("x")]
    frame.loc[:9, numbers] = np.random.default_rng(0).normal(-8, spread, (10, len(numbers)))
    model = MixClust(outlierCol="score").fit(frame)
    scores = model.transform(frame)["score"]
    assert model.numClusters == 3
    assert roc_auc_score(frame.index < 10, scores) > 0.999
    assert 0 <= scores.min() <= scores.max() <= 1
    assert (scores > 0.5).mean() < 0.03


def test_an_extreme_value_in_a_noise_column_and_a_new_category_are_outliers():
    frame = generate_separated_clusters((1, 1), 2000, noise=True)
    model = MixClust(outlierCol="score").fit(frame)
    row = frame.loc[[model.transform(frame)["score"].idxmin()]]
    rows = pd.concat([row, row.assign(n0=20.0), row.assign(c0="never seen")])
    usual, extreme, unseen = model.transform(rows)["score"]
    assert usual < 0.5 < min(extreme, unseen)


def test_k_holds_for_rows_too_alike_for_a_mixture():
    assert MixClust(k=2).fit(pd.DataFrame({"c": list("abc")})).numClusters == 2
    assert MixClust(k=7).fit(pd.DataFrame({"n": np.arange(300) % 9})).numClusters == 7


@pytest.mark.parametrize("seed", [0, 6])
def test_a_row_that_the_sample_missed_is_no_cluster(monkeypatch, seed):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 500)
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", 500)
    rows = make_customers({0: 1000, 1: 600, 2: 400}, seed)[NUMBERS]
    assert MixClust(maxSummaries=200).fit(rows).clusterSizes == {0: 1000, 1: 600, 2: 400}


@pytest.mark.parametrize("k", [8, None])
def test_scattered_outlier_rows_leave_the_clusters_alone(k):
    frame, random = PlantedClusters().draw_rows(8000).to_pandas(), np.random.default_rng(0)
    frame.iloc[:30, :10] = random.normal(0, 200, (30, 10)) * PlantedClusters().scales
    labels = MixClust(k=k, excludeCols=["label"]).fit(frame).transform(frame)["prediction"]
    assert adjusted_rand_score(frame["label"][30:], labels[30:]) > 0.95


def test_outlier_cells_that_meet_by_chance_are_still_outlier_cells():
    frame, random = PlantedClusters().draw_rows(20_000).to_pandas(), np.random.default_rng(0)
    slipped = random.random((len(frame), 10)) < 0.012
    frame.iloc[:, :10] += (
        slipped * random.uniform(100, 900, slipped.shape) * PlantedClusters().scales
    )
    model = MixClust(excludeCols=["label"]).fit(frame)
    labels, twice = model.transform(frame)["prediction"], slipped.sum(axis=1) > 1
    assert model.numClusters == 8
    assert adjusted_rand_score(frame["label"][twice], labels[twice]) > 0.85


def test_a_group_that_is_far_in_two_columns_is_no_pair_of_outlier_cells():
    frame, random = PlantedClusters().draw_rows(20_000).to_pandas(), np.random.default_rng(0)
    frame.iloc[:, :10] += (random.random((len(frame), 10)) < 0.002) * 300 * PlantedClusters().scales
    frame.iloc[:150, :2] += 40 * PlantedClusters().scales[:2]
    labels = MixClust(excludeCols=["label"]).fit(frame).transform(frame)["prediction"]
    is_member = labels == labels[:150].mode()[0]
    assert is_member[:150].mean() > 0.95
    assert is_member[150:].mean() < 0.001


def test_a_single_outlier_is_no_cluster():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 100)
    table = pd.DataFrame(rng.normal(size=(200, 3)) + 4 * labels[:, None], columns=list("abc"))
    table.loc[0] = [9.0, -6.0, 9.0]

    predictions = MixClust(k=2).fit(table).transform(table).prediction

    assert adjusted_rand_score(labels[1:], predictions[1:]) > 0.95


def test_a_continuum_is_not_merged_because_a_small_group_lies_apart():
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 10, 3800)
    body = np.column_stack([positions, np.sin(positions / 2), (positions - 5) ** 2 / 8])
    points = np.vstack([body, np.full((200, 3), 14.0)]) + rng.normal(0, 0.25, (4000, 3))

    model = MixClust(method="mixture").fit(pd.DataFrame(points, columns=list("abc")))

    assert 3 <= model.numClusters <= 8
    assert max(model.clusterSizes.values()) < 3600


def test_segments_with_their_own_columns_are_one_view():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 1500)
    rates = np.where(np.arange(80) // 20 == labels[:, None], 0.22, 0.01)
    table = pd.DataFrame(rng.random(rates.shape) < rates).add_prefix("flag_")

    ari, model = compute_ari(table.assign(label=labels), excludeCols=["label"])

    assert model.numClusters == 4
    assert ari > 0.85


def test_rows_without_numbers_are_not_joined_to_the_group_nearest_the_median():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [800, 800, 800, 1800])
    means = np.array([[100, 50, 20], [300, 10, 40], [500, 30, 60], [0, 0, 0]])
    numbers = rng.normal(means[labels], [15, 1, 1]) * (labels < 3)[:, None]
    table = pd.DataFrame(numbers, columns=list("abc")).assign(plan=np.array(list("wxyz"))[labels])

    ari, _ = compute_ari(table.assign(label=labels), excludeCols=["label"])

    assert ari > 0.99


def test_an_embedding_does_not_hide_an_independent_number():
    rng = np.random.default_rng(0)
    topics, tiers = rng.integers(0, 2, (2, 1200))
    vectors = 0.5 * rng.normal(size=(2, 64))[topics] + 0.6 * rng.normal(size=(1200, 64))
    vectors += 0.15 * rng.normal(size=(1200, 6)) @ rng.normal(size=(6, 64))
    table = pd.DataFrame({"vector": list(vectors), "price": rng.normal(20 + 60 * tiers, 5)})

    ari, _ = compute_ari(table.assign(label=2 * topics + tiers), excludeCols=["label"])

    assert ari > 0.95
