from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixclust_spark.summarize.inverted_index import build_centroids, build_inverted_index
from mixclust_spark.summarize.nearest import Centroids
from mixclust_spark.summarize.shrink import shrink_summaries
from mixclust_spark.summarize.summaries import Summaries
from mixclust_spark.summarize.sums import SummarySums, WeightUnits
from tests.clustering_inputs import METRIC_FORMS, make_blobs, make_rows_and_metric


def draw_rows(seed, forms=METRIC_FORMS[0], count=200):
    rng = np.random.default_rng(seed)
    return make_rows_and_metric(
        rng.normal(size=(count, 5)),
        rng.integers(0, 3, (count, 4)),
        rng.integers(1, 4, count),
        forms,
    )


def assert_summaries_equal(actual, expected):
    for actual_array, expected_array in zip(astuple(actual), astuple(expected), strict=True):
        assert actual_array == pytest.approx(expected_array, abs=1e-6)


def test_summary_statistics_match_known_values():
    rows, metric = make_rows_and_metric([0.0, 4.0], [[0], [1]], weights=[3, 1])
    summary = Summaries.from_rows(rows, np.zeros(2, int), metric.level_count)
    assert (summary.weights, summary.means, summary.variances) == (4, 1, 3)
    assert summary.level_frequencies.tolist() == [[0.75, 0.25, 0, 0]]


@given(st.integers(0, 1000))
def test_merging_summaries_equals_summarising_their_rows(seed):
    rows, metric = draw_rows(seed)
    fine = np.arange(rows.row_count) % 12
    merged = Summaries.from_rows(rows, fine, metric.level_count).merge_groups(np.arange(12) % 3)
    assert_summaries_equal(merged, Summaries.from_rows(rows, fine % 3, metric.level_count))


@given(st.integers(0, 1000), st.sampled_from(METRIC_FORMS))
def test_the_kernel_agrees_with_the_matrix_form(seed, forms):
    rows, metric = draw_rows(seed, forms)
    summaries = Summaries.from_rows(rows, np.arange(rows.row_count) % 37, metric.level_count)
    singles = Summaries.from_rows(rows, np.arange(rows.row_count), metric.level_count)
    costs = np.sort(metric.compute_pairwise_costs(singles.centroids, summaries.centroids))
    assert (
        pytest.approx(costs[:, :2], rel=1e-4)
        == Centroids(summaries, metric).find_nearest(rows, 2).costs.T
    )


@pytest.mark.parametrize("count", [1, 31, 32, 33, 100])
def test_a_tie_goes_to_the_lowest_summary_index(count):
    rows, metric = make_rows_and_metric(np.arange(count) % 40.0)
    centres = Centroids(Summaries.from_rows(rows, np.arange(count), metric.level_count), metric)
    nearest = centres.find_nearest(rows, 2)
    assert nearest.indices[0].tolist() == (np.arange(count) % 40).tolist()
    assert not nearest.costs[0].any()
    assert (nearest.costs[1] == {1: np.inf, 100: 0}.get(count, 1)).all()


@given(st.integers(0, 1000))
def test_sums_are_exact_and_the_same_in_any_order(seed):
    rows, metric = draw_rows(seed)
    centres = Centroids(
        Summaries.from_rows(rows.take_rows(slice(9)), np.arange(9), metric.level_count), metric
    )
    in_one_batch, in_batches = (SummarySums(centres, 100.0, WeightUnits(1.0, 4)) for _ in range(2))
    in_one_batch.absorb_rows(rows)
    for batch in np.array_split(np.random.default_rng(seed).permutation(rows.row_count), 7):
        in_batches.absorb_rows(rows.take_rows(batch))
    assert np.array_equal(in_one_batch.sums, in_batches.sums)
    summary_ids = centres.find_nearest(rows).indices[0]
    assert_summaries_equal(
        in_one_batch.to_summaries(), Summaries.from_rows(rows, summary_ids, metric.level_count)
    )


def test_sums_do_not_overflow_at_ten_billion_rows():
    rows, metric = make_rows_and_metric([0.0, 1.0])
    totals = SummarySums(
        Centroids(Summaries.from_rows(rows.take_rows(slice(1)), np.zeros(1, int), 0), metric),
        1.0,
        WeightUnits(),
    )
    totals.absorb_rows(rows)
    totals.sums *= 10**10
    summary = totals.to_summaries()
    assert [summary.weights[0], summary.means[0, 0], summary.variances[0, 0]] == pytest.approx(
        [2e10, 0.5, 0.25]
    )


def test_shrinking_keeps_a_few_far_rows_apart():
    rows, metric = make_rows_and_metric([0.0, 1.0, 2.0, 50.0], weights=[1e9, 1e9, 1e9, 2])
    kept = shrink_summaries(Summaries.from_rows(rows, np.arange(4), 0), metric, 2)
    assert sorted(kept.weights) == [2, 3e9]


@pytest.mark.parametrize("forms", METRIC_FORMS)
def test_the_inverted_index_has_high_recall_and_is_exact_on_coverage(forms):
    rows, metric = make_rows_and_metric(
        make_blobs(12, rows_per_blob=700)[0], np.arange(8400)[:, None] % 2, forms=forms
    )
    rows = rows.take_rows(np.random.default_rng(0).permutation(rows.row_count))
    summaries = Summaries.from_rows(rows.take_rows(slice(300)), np.arange(300), metric.level_count)
    index = build_inverted_index(summaries, metric, rows.take_rows(slice(5000)))
    centres, new_rows = (
        build_centroids(summaries, metric, 0.3, index),
        rows.take_rows(slice(5000, None)),
    )
    approximate, exact = (
        centres.find_nearest(new_rows),
        Centroids(summaries, metric).find_nearest(new_rows),
    )
    assert index.candidates.mean() < 0.3
    assert (approximate.indices == exact.indices).mean() > 0.99
    assert np.array_equal(approximate.costs <= 0.3, exact.costs <= 0.3)
    assert np.array_equal(
        centres.find_nearest(new_rows.take_rows(slice(7))).indices, approximate.indices[:, :7]
    )
    assert centres.find_nearest(new_rows.take_rows(slice(0))).indices.shape == (1, 0)
