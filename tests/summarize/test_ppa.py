import numpy as np
import pytest

from mixclust_spark.summarize import ppa
from mixclust_spark.summarize.radius import search_radius
from tests.clustering_inputs import (
    METRIC_FORMS,
    compute_reference_cost,
    make_random_rows,
    make_rows_and_metric,
)


def run_reference_ppa(rows, metric, max_cost):
    remaining, groups = list(range(rows.row_count)), np.full(rows.row_count, -1)
    while remaining:
        sample, densest = remaining[: ppa.SAMPLE_ROWS], []
        for seed_index in sample[: ppa.MAX_DRAWS]:
            neighbours = [
                row
                for row in sample
                if compute_reference_cost(rows, metric, row, [seed_index]) <= max_cost
            ]
            densest = max(densest, neighbours, key=len)
            if len(neighbours) >= ppa.MIN_POINTS:
                break
        members = [
            row
            for row in remaining
            if compute_reference_cost(rows, metric, row, densest) <= max_cost
        ]
        groups[members] = groups.max() + 1
        remaining = [row for row in remaining if row not in members]
    return groups.tolist()


def test_a_class_surrounds_the_mean_of_a_typical_neighbourhood():
    # 50 is not typical. The neighbours of 0 average 0.6, which reaches 1.5 but not 1.7.
    rows, metric = make_rows_and_metric([50, 0, 0.8, 1, 1.5, 1.7])
    assert ppa.summarize_rows(rows, metric, 1.0, 10).tolist() == [1, 0, 0, 0, 0, 2]


def test_rows_beyond_max_groups_are_unassigned():
    rows, metric = make_rows_and_metric([0, 10, 20, 0.5])
    assert ppa.summarize_rows(rows, metric, 1.0, 2).tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize("forms", METRIC_FORMS)
def test_a_radius_of_zero_gives_each_distinct_row_a_group(forms):
    rows, metric = make_random_rows(0, forms, 30)
    assert ppa.summarize_rows(rows, metric, 0.0, 30).tolist() == list(range(30))


@pytest.mark.parametrize("forms", METRIC_FORMS)
@pytest.mark.parametrize("sample_rows", [25, 1024])
def test_groups_match_the_reference_implementation(forms, sample_rows, monkeypatch):
    monkeypatch.setattr(ppa, "SAMPLE_ROWS", sample_rows)
    rows, metric = make_random_rows(1, forms)
    expected = run_reference_ppa(rows, metric, 5.1)
    assert 3 < max(expected) < 100
    assert ppa.summarize_rows(rows, metric, 5.1, rows.row_count).tolist() == expected


def test_a_radius_is_found_that_fits_the_budget():
    rows, metric = make_random_rows(2, METRIC_FORMS[0], 2000)
    groups, _ = search_radius(ppa.summarize_rows, rows, metric, 100)
    assert groups.min() == 0
    assert 30 < len(set(groups)) == groups.max() + 1 <= 100
