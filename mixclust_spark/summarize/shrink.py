"""Reducing the number of summaries to a budget."""

import numpy as np

from mixclust_spark.features.metric import Metric
from mixclust_spark.summarize.summaries import Summaries, renumber_groups


def shrink_summaries(summaries: Summaries, metric: Metric, budget: int) -> Summaries:
    """Merge the closest summaries until at most `budget` are left."""
    if len(summaries) <= budget:
        return summaries
    return summaries.merge_groups(find_merge_groups(summaries, metric, budget))


def find_merge_groups(summaries: Summaries, metric: Metric, budget: int) -> np.ndarray:
    """The group that each summary is merged into.

    The loss grows with the logarithm of the weight, so that a few distant rows keep their summary
    in a table of any size, while light summaries are still merged before heavy ones.
    """
    groups = np.arange(len(summaries))
    while len(summaries) > budget:
        costs = metric.compute_pairwise_costs(summaries.centroids, summaries.centroids)
        np.fill_diagonal(costs, np.inf)
        partner = costs.argmin(axis=1)
        min_weights = np.minimum(summaries.weights, summaries.weights[partner])
        loss = costs.min(axis=1) * np.log1p(min_weights / summaries.weights.min())
        targets, is_merged = np.arange(len(summaries)), np.zeros(len(summaries), bool)
        # One iteration does only the cheapest merges, which can make the others unnecessary.
        for index in np.argsort(loss, kind="stable")[
            : min(len(targets) - budget, len(targets) // 2)
        ]:
            if not is_merged[index] and not is_merged[partner[index]]:
                targets[index] = partner[index]
                is_merged[[index, partner[index]]] = True
        targets = renumber_groups(targets)
        summaries, groups = summaries.merge_groups(targets), targets[groups]
    return groups
