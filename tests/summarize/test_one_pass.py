import numpy as np
import pytest

from mixclust_spark.summarize.one_pass import summarize_rows
from tests.clustering_inputs import (
    METRIC_FORMS,
    compute_reference_cost,
    make_random_rows,
    make_rows_and_metric,
)


def run_reference_one_pass(rows, metric, max_cost):
    members, groups = [], []
    for row in range(rows.row_count):
        costs = [compute_reference_cost(rows, metric, row, group) for group in members]
        if not costs or min(costs) > max_cost:
            members.append([])
            costs.append(-1)
        groups.append(int(np.argmin(costs)))
        members[groups[-1]].append(row)
    return groups


def test_a_summary_moves_as_it_absorbs():
    # 1.4 is beyond the radius from 0, but not from the mean 0.5; 3 is 2.2 from the mean 0.8.
    rows, metric = make_rows_and_metric([0, 1, 1.4, 3])
    assert summarize_rows(rows, metric, 1.0, 10).tolist() == [0, 0, 0, 1]


def test_a_heavy_row_limits_the_shift_of_its_summary():
    rows, metric = make_rows_and_metric([0, 1, 1.4], weights=[9, 1, 1])
    assert summarize_rows(rows, metric, 1.0, 10).tolist() == [0, 0, 1]


def test_rows_beyond_max_groups_are_unassigned():
    rows, metric = make_rows_and_metric([0, 10, 0, 20, 0])
    assert summarize_rows(rows, metric, 1.0, 2).tolist() == [0, 1, 0, -1, -1]


@pytest.mark.parametrize("forms", METRIC_FORMS)
@pytest.mark.parametrize("seed", range(2))
def test_groups_match_the_reference_implementation(forms, seed):
    rows, metric = make_random_rows(seed, forms)
    expected = run_reference_one_pass(rows, metric, 5.1)
    assert 3 < max(expected) < 100
    assert summarize_rows(rows, metric, 5.1, rows.row_count).tolist() == expected
