"""Masks of the statistics that would reveal individual rows. Small tables are exempt."""

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS, MIN_PROTECTED_TABLE_ROWS


def find_rare_values(row_counts: np.ndarray, table_row_count: float) -> np.ndarray:
    """Return a mask of the `row_counts` that are too small to disclose. They may be estimates."""
    return (np.round(row_counts) < MIN_GROUP_ROWS) & (table_row_count >= MIN_PROTECTED_TABLE_ROWS)


def find_sparse_means(value_counts: np.ndarray, cluster_sizes: np.ndarray) -> np.ndarray:
    """Return a mask of the means over too few values, in clusters that are not withheld anyway."""
    return find_rare_values(value_counts, cluster_sizes.sum()) & (cluster_sizes >= MIN_GROUP_ROWS)
