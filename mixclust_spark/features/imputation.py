"""Fitting the prototypes from which missing numbers are imputed."""

import numpy as np
from scipy import sparse

from mixclust_spark.features.disclosure import (
    MIN_GROUP_ROWS,
    cap_dominant_weights,
    clip_extreme_values,
)
from mixclust_spark.features.encode import EncodedRows, Imputer
from mixclust_spark.features.lloyd import run_lloyd
from mixclust_spark.features.plan import ColumnPlan

_MAX_PROTOTYPES = 48


def fit_imputer(plan: ColumnPlan, rows: EncodedRows, start: Imputer | None = None) -> Imputer:
    """The centroids of a few k-means iterations over each row's observed numbers.

    Each number of a prototype is the mean of at least `MIN_GROUP_ROWS` distinct rows. From the
    prototypes `start` there is one iteration, so that a refit imputes nearly the same values.
    """
    is_observed, row_counts = ~rows.missing, np.ones(rows.row_count)
    numbers = np.nan_to_num(clip_extreme_values(rows.numbers, row_counts)).astype(np.float64)
    levels = encode_one_hot(rows.codes, plan.layout.code_count)
    level_weights = np.repeat(np.square(plan.code_weights), np.diff(plan.code_offsets))

    def compute_costs(centroids: Imputer) -> np.ndarray:
        """(rows, prototypes), up to a constant for each row."""
        means, level_costs = centroids
        return is_observed @ (means**2).T - 2 * numbers @ means.T + levels @ level_costs.T

    def assign_rows(centroids: Imputer) -> np.ndarray:
        costs = compute_costs(centroids)
        sizes = np.bincount(costs.argmin(axis=1), minlength=costs.shape[1])
        costs[:, sizes < min(MIN_GROUP_ROWS, int(sizes.max()))] = np.inf
        nearest = costs.argmin(axis=1)
        weights = cap_dominant_weights(rows.weights, nearest, row_counts)
        return (nearest == np.arange(len(sizes))[:, None]) * weights

    def update_centroids(members: np.ndarray, centroids: Imputer) -> Imputer:
        occupied = members.any(axis=1)
        members, means = members[occupied], centroids.numbers[occupied]
        observed_weights = members @ is_observed
        # Keep a number that no member has, since the overall mean can lie between clusters.
        means = np.where(
            observed_weights > 0, members @ numbers / np.maximum(observed_weights, 1e-300), means
        )
        frequencies = members @ levels / members.sum(axis=1, keepdims=True)
        return Imputer(means, level_weights * (1 - frequencies))

    iterations = 3 if start is None else 1
    if start is None:
        overall = rows.weights @ numbers / np.maximum(rows.weights @ is_observed, 1e-300)
        count = min(_MAX_PROTOTYPES, rows.row_count // 8 + 1)
        seeds = np.argsort(-is_observed.sum(axis=1), kind="stable")[:count, None] == np.arange(
            rows.row_count
        )
        start = update_centroids(
            seeds * 1.0, Imputer(np.tile(overall, (len(seeds), 1)), np.empty(0))
        )
    centroids, members = run_lloyd(start, assign_rows, update_centroids, iterations)

    # A number that too few members have is taken from the nearest rows that have it.
    is_sparse = (members[members.any(axis=1)] > 0) @ is_observed.astype(np.float64) < MIN_GROUP_ROWS
    if is_sparse.any():
        distances = compute_costs(centroids) + (numbers**2).sum(axis=1, keepdims=True)
        for index, columns in enumerate(is_sparse):
            order = np.argsort(distances[:, index], kind="stable")
            observed = is_observed[:, columns][order]
            donors = observed & (observed.cumsum(axis=0) <= MIN_GROUP_ROWS)
            totals = (numbers[:, columns][order] * donors).sum(axis=0)
            centroids.numbers[index, columns] = (
                totals / MIN_GROUP_ROWS * (donors.sum(axis=0) == MIN_GROUP_ROWS)
            )
    return Imputer(*(part.astype(np.float32, order="C") for part in centroids))


def encode_one_hot(codes: np.ndarray, level_count: int) -> sparse.csr_matrix:
    """The sparse (rows, levels) indicator matrix of `codes`."""
    starts = np.arange(len(codes) + 1) * codes.shape[1]
    return sparse.csr_matrix(
        (np.ones(codes.size), codes.ravel(), starts), (len(codes), level_count)
    )
