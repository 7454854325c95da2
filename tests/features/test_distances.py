from itertools import chain, combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from mixclust_spark.features import cooccurrence
from mixclust_spark.features.cooccurrence import Cooccurrence
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.settings import CHOICES, Settings
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.workflows.fit import fit
from mixclust_spark.workflows.label import label_table
from tests.clustering_inputs import METRIC_FORMS, make_rows_and_metric


def make_mixed_frame(numbers, categories, count=40):
    random = np.random.default_rng(0)
    kind = np.arange(count) % 2
    columns = {f"x{j}": 10**j * (random.random(count) + 2 * kind) for j in range(numbers)}
    for j in range(categories):
        columns[f"c{j}"] = np.array(list("abcd"))[2 * kind + random.integers(2, size=count)]
    return pd.DataFrame(columns), kind


def compute_distances(frame, **settings):
    """The model, and the distances between the frame's rows in sorted order."""
    fitted = fit(frame, Settings(k=1, **settings))
    distances = ClusteringInput(fitted.summaries, fitted.metric).distances
    return fitted, np.sort(distances, axis=None)


def assert_distances(found, expected):
    np.testing.assert_allclose(found, np.sort(expected, axis=None), atol=1e-3)


def split_numbers_and_mismatches(frame):
    text = frame.select_dtypes(exclude="number").to_numpy()
    return frame.select_dtypes("number").to_numpy(), (text[:, None] != text).sum(axis=2)


def test_summary_distance_is_the_root_mean_square_of_the_differences():
    frame, _ = make_mixed_frame(2, 2)
    numbers, mismatches = split_numbers_and_mismatches(frame)
    _, found = compute_distances(frame, distance="summary", scaling="none")
    assert_distances(found, np.sqrt((cdist(numbers, numbers, "sqeuclidean") + mismatches) / 4))


def test_summaries_differ_by_the_chance_that_two_of_their_rows_do():
    rows, metric = make_rows_and_metric(
        [0, 2, 4, 4, 4], [[0], [1], [0], [0], [1]], forms=METRIC_FORMS[1]
    )
    centres = Summaries.from_rows(rows, np.array([0, 0, 1, 1, 1]), metric.level_count).centroids
    between = 3**2 + (1 - (1 * 2 + 1 * 1) / (2 * 3)) ** 2
    expected = [[(1 - 2 / 4) ** 2, between], [between, (1 - 5 / 9) ** 2]]
    np.testing.assert_allclose(metric.compute_pairwise_costs(centres, centres), expected)


def test_mostly_numbers_add_mismatches_to_the_euclidean_distance():
    frame, _ = make_mixed_frame(3, 1)
    numbers, mismatches = split_numbers_and_mismatches(frame)
    _, found = compute_distances(frame, distance="dominance", scaling="none")
    assert_distances(found, cdist(numbers, numbers) + mismatches)


def test_mostly_categories_add_mismatches_to_min_max_differences():
    frame, _ = make_mixed_frame(2, 6)
    numbers, mismatches = split_numbers_and_mismatches(frame)
    numbers = numbers / np.ptp(numbers, axis=0)
    _, found = compute_distances(frame, distance="dominance")
    assert_distances(found, cdist(numbers, numbers, "cityblock") + mismatches)


def test_a_balanced_table_takes_the_cooccurrence_distance():
    frame, _ = make_mixed_frame(2, 2)
    _, dominance = compute_distances(frame, distance="dominance")
    assert_distances(dominance, compute_distances(frame, distance="cooccurrence")[1])


def find_best_subset(values, weights, p, q, a, b):
    """The paper's definition: the most that P(Z|a) + P(not Z|b) - 1 can be."""

    def compute_probability(subset, given):
        mine = values[:, p] == given
        return weights[mine & np.isin(values[:, q], subset)].sum() / weights[mine].sum()

    seen = np.unique(values[:, q])
    subsets = chain.from_iterable(combinations(seen, size) for size in range(len(seen) + 1))
    return max(
        compute_probability(subset, a) + (1 - compute_probability(subset, b)) - 1
        for subset in subsets
    )


@pytest.mark.parametrize("seed", range(3))
def test_cooccurrence_agrees_with_brute_force_over_subsets(seed, monkeypatch):
    monkeypatch.setattr(cooccurrence, "_PRIOR_ROWS", 1e-12)
    random = np.random.default_rng(seed)
    values, weights = random.integers([3, 4, 5], size=(60, 3)), random.integers(1, 5, 60)
    rows, metric = make_rows_and_metric(values=values, weights=weights)
    for p in range(3):
        gaps = Cooccurrence(rows, metric.offsets).compute_level_distances(p)
        for a, b in combinations(np.unique(values[:, p]), 2):
            each = [find_best_subset(values, weights, p, q, a, b) for q in range(3) if q != p]
            assert gaps[a, b] == gaps[b, a] == pytest.approx(np.mean(each))


def test_rare_values_are_drawn_towards_the_whole_table():
    # Overall 3/4 have value 0. With one row of that added: (3 + 3/4) / 4 against (3/4) / 2.
    rows, metric = make_rows_and_metric(values=[[0, 0]] * 3 + [[1, 1]])
    assert Cooccurrence(rows, metric.offsets).compute_level_distances(0)[0, 1] == pytest.approx(
        15 / 16 - 3 / 8
    )


def test_a_number_weighs_the_mean_gap_between_its_bins(monkeypatch):
    # Bins 0 and 1 go with one value and bins 2 to 4 with the other: 6 of 10 pairs are 1 apart.
    monkeypatch.setattr(cooccurrence, "_PRIOR_ROWS", 1e-12)
    rows, metric = make_rows_and_metric(np.arange(10), [[0]] * 4 + [[1]] * 6)
    assert Cooccurrence(rows, metric.offsets).compute_column_weight(0) == pytest.approx(
        0.6, abs=0.005
    )


def test_values_that_nothing_tells_apart_still_differ():
    rows, metric = make_rows_and_metric(values=[[0, 0], [0, 1], [1, 0], [1, 1]])
    assert Cooccurrence(rows, metric.offsets).compute_level_distances(0)[0, 1] > 0
    rows, metric = make_rows_and_metric(values=[[0], [1]])
    assert Cooccurrence(rows, metric.offsets).compute_level_distances(0)[0, 1] == 1


def test_cooccurrence_discounts_a_number_of_noise():
    frame, _ = make_mixed_frame(2, 2, 400)
    frame["noise"] = np.random.default_rng(1).normal(size=400)
    fitted, _ = compute_distances(frame, distance="cooccurrence")
    weights = {column.name: column.weight for column in fitted.plan.columns}
    assert weights["noise"] < weights["x0"] / 3


@pytest.mark.parametrize("summarizer", CHOICES["summarizer"])
@pytest.mark.parametrize("distance", CHOICES["distance"])
@pytest.mark.parametrize("shape", [(4, 0), (0, 5), (2, 2), (1, 0)])
def test_every_distance_finds_two_kinds_of_row_despite_missing_values(distance, summarizer, shape):
    frame, kind = make_mixed_frame(*shape, 300)
    if frame.shape[1] > 1:
        frame.iloc[::17, 0] = None
    chosen = {"distance": distance, "summarizer": summarizer, "method": "ppa_fusion"}
    fitted = fit(frame, Settings(k=2, maxSummaries=50, **chosen))
    labels = label_table(fitted, frame, {"predictionCol": "cluster"})["cluster"]
    assert (labels == kind).mean() in (0, 1)
