"""Small inputs for the tests of summarizers and methods."""

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.metric import (
    ABSOLUTES,
    CENTRED,
    PLAIN,
    ROOT_OF_SQUARES,
    SQUARED,
    SQUARES,
    Metric,
    stack_gaps,
)
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.summarize.summaries import Summaries

METRIC_FORMS = [
    (SQUARES, CENTRED),
    (SQUARES, SQUARED),
    (ROOT_OF_SQUARES, PLAIN),
    (ABSOLUTES, PLAIN),
]


def make_rows_and_metric(numbers=None, values=None, weights=None, forms=METRIC_FORMS[0]):
    """Rows and a mismatch metric. `values` number each category's levels from 0."""
    count = len(values if numbers is None else numbers)
    numbers = np.zeros((count, 0)) if numbers is None else np.reshape(numbers, (count, -1))
    values = np.zeros((count, 0), int) if values is None else np.asarray(values)
    levels = values.max(axis=0) + 3  # with "other" and "missing"
    offsets = np.concatenate([[0], np.cumsum(levels)]).astype(np.int64)
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    codes = np.ascontiguousarray(values + offsets[:-1], np.int32)
    gaps = stack_gaps([1 - np.eye(size) for size in levels])
    rows = EncodedRows.from_complete(np.ascontiguousarray(numbers, np.float32), codes, weights)
    return rows, Metric("test", *forms, offsets, gaps)


def make_clustering_input(numbers=None, values=None, weights=None, forms=METRIC_FORMS[0], seed=0):
    """One summary for each row."""
    rows, metric = make_rows_and_metric(numbers, values, weights, forms)
    return ClusteringInput(
        Summaries.from_rows(rows, np.arange(rows.row_count), metric.level_count), metric, seed
    )


def make_blobs(count, rows_per_blob=40, seed=0):
    """Well separated points around the corners of a polygon, and their labels."""
    labels = np.repeat(np.arange(count), rows_per_blob)
    angles = 2 * np.pi * labels / count
    centres = 4 * count * np.column_stack([np.cos(angles), np.sin(angles)])
    return centres + np.random.default_rng(seed).normal(size=centres.shape), labels


def make_random_rows(seed, forms, count=120):
    generator = np.random.default_rng(seed)
    numbers, values = generator.normal(size=(count, 5)), generator.integers(3, size=(count, 4))
    return make_rows_and_metric(numbers, values, generator.integers(1, 4, count), forms)


def compute_reference_cost(rows, metric, row, members):
    """The cost of `row` against the summary of `members`, computed from the definitions."""
    fractions = rows.weights[members] / rows.weights[members].sum()
    gaps = rows.numbers[row] - fractions @ rows.numbers[members]
    cost = np.abs(gaps).sum() if metric.number_form == ABSOLUTES else (gaps**2).sum()
    cost = cost**0.5 if metric.number_form == ROOT_OF_SQUARES else cost
    for code, member_codes in zip(rows.codes[row], rows.codes[members].T, strict=True):
        differing, impurity = (
            fractions @ (member_codes != code),
            fractions @ (member_codes[:, None] != member_codes) @ fractions,
        )
        by_form = {SQUARED: differing**2, PLAIN: differing, CENTRED: differing - impurity / 2}
        cost += by_form[metric.category_form]
    return cost
