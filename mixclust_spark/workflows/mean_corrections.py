"""Corrections from the cluster means that summaries imply to those of the clusters' rows.

A cluster boundary cuts through summaries, and the rows on one side differ from the summary's mean.
The sample estimates the difference. Only rows near a boundary add noise, so the result is more
precise than the sample means.
"""

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.imputation import encode_one_hot
from mixclust_spark.summarize.summaries import Summaries


def compute_mean_corrections(
    summaries: Summaries,
    membership: np.ndarray,
    sample: EncodedRows,
    copies: np.ndarray,
    summary_ids: np.ndarray,
    cluster_indices: np.ndarray,
) -> np.ndarray:
    """(clusters, numbers + levels) to add to the cluster means that `membership` gives.

    The last three arguments hold, for each row of `sample`, its number of table rows, its summary
    and its cluster's column in `membership`.
    """
    majorities, cluster_count = membership.argmax(axis=1)[summary_ids], membership.shape[1]
    # A correction is a sum over the rows across a boundary, and would reveal them if they are few.
    crossings = np.zeros((cluster_count, cluster_count))
    np.add.at(crossings, (majorities, cluster_indices), copies)
    is_pooled = (crossings + crossings.T)[majorities, cluster_indices] >= MIN_GROUP_ROWS
    cluster_indices = np.where(is_pooled, cluster_indices, majorities)

    weights = summaries.reweight_sample(sample, summary_ids).weights
    sampled = np.zeros(membership.shape)
    np.add.at(sampled, (summary_ids, cluster_indices), weights)
    totals = sampled.sum(axis=1, keepdims=True)
    sampled = np.divide(sampled, totals, out=membership.copy(), where=totals > 0)

    centers, levels = (
        np.hstack(summaries.centroids),
        encode_one_hot(sample.codes, summaries.level_frequencies.shape[1]),
    )
    corrections = np.zeros((cluster_count, centers.shape[1]))
    for index in range(cluster_count):
        stored, observed = (summaries.weights * part[:, index] for part in (membership, sampled))
        if observed.sum() <= stored.sum() / 2:  # too few of its rows were sampled
            continue
        residuals = weights * ((cluster_indices == index) - sampled[summary_ids, index])
        border = np.flatnonzero(residuals)
        shift = np.append(
            residuals[border] @ sample.numbers[border], residuals[border] @ levels[border]
        )
        mean = (observed @ centers + shift) / observed.sum()
        corrections[index] = mean - stored @ centers / stored.sum()
    return corrections
