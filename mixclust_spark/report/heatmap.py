"""The heat map of clusters by columns, for the plot and the report."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.report.descriptions import score_significant_terms
from mixclust_spark.report.figures import Comparison
from mixclust_spark.report.formatting import format_value
from mixclust_spark.report.moments import compute_cohens_h
from mixclust_spark.report.statistics import ClusterStatistics

_MAX_LEVELS = 3

type HeatMapRow = list[Comparison]  # by cluster: a number's figures, or a level's frequencies


class HeatMap(NamedTuple):
    ids: list[int]
    lines: list[HeatMapRow]
    omitted_columns: list[str]
    clusters_omitted: int


def build_heat_map(
    statistics: ClusterStatistics, max_lines: int, max_clusters: int, significant_only: bool = False
) -> HeatMap:
    """Show the largest clusters, in id order, by the columns that separate them best."""
    order, columns = statistics.size_order, statistics.plan.columns
    clusters = np.sort(order[statistics.disclosable[order]][:max_clusters])
    is_eligible = np.full(len(columns), len(clusters) > 0 and not significant_only)
    for cluster in clusters if significant_only else ():
        terms = score_significant_terms(statistics, cluster) > 0
        is_eligible[statistics.redundancy.column_indices[terms]] = True
    lines: list[HeatMapRow] = []
    omitted = dict.fromkeys(statistics.plan.indices_by_display_name)
    for index in np.argsort(-statistics.column_separations.round(9), kind="stable"):
        if len(lines) < max_lines and is_eligible[index]:
            is_number = index < len(statistics.plan.numbers)
            lines += (_describe_number if is_number else _describe_levels)(
                statistics, index, clusters
            )
            omitted.pop(columns[index].display_name, None)
    ids = statistics.ids[clusters].tolist()
    return HeatMap(ids, lines, list(omitted), len(order) - len(clusters))


def _describe_number(
    statistics: ClusterStatistics, index: int, clusters: np.ndarray
) -> Iterator[HeatMapRow]:
    figures = statistics.figures[index]
    levels = list(figures.levels)
    if figures.is_discrete and len(levels) == 2:  # one implies the other
        levels = levels[1:]
    scores = [
        statistics.proportions @ compute_cohens_h(level.frequencies, level.overall) ** 2
        for level in levels
    ]
    for position in np.sort(np.argsort(-np.round(scores, 9), kind="stable")[:_MAX_LEVELS]):
        yield [levels[position].compare_cluster(figures.column, cluster) for cluster in clusters]
    if not figures.is_discrete:
        yield [figures.compare_cluster(cluster) for cluster in clusters]


def _describe_levels(
    statistics: ClusterStatistics, index: int, clusters: np.ndarray
) -> Iterator[HeatMapRow]:
    plan, category_index = statistics.plan, index - len(statistics.plan.numbers)
    category = plan.categories[category_index]
    span = slice(plan.offsets[category_index], plan.offsets[category_index + 1])
    frequencies, overall = (
        statistics.frequencies[clusters, span],
        statistics.overall.frequencies[0, span],
    )
    effects = statistics.level_effects[clusters, span]
    # A level with under 3 rows in every cluster may be a name, and is uninformative.
    eligible = (frequencies * statistics.row_counts[clusters, None]).max(axis=0) >= 2.5
    eligible &= category.describable_levels & ~statistics.suppressed_levels[span]
    if (non_redundant := eligible & ~statistics.redundant_levels[span]).any():
        eligible = non_redundant
    scores = (statistics.proportions[clusters] @ effects**2 + 1e-6) * frequencies.max(axis=0)
    order = np.argsort(-(scores * eligible).round(12), kind="stable")
    max_levels = 1 if np.count_nonzero(overall) == 2 else _MAX_LEVELS  # one implies the other
    for level in order[: min(max_levels, eligible.sum())]:
        name = format_value(category.level_names[level])
        name = category.spellings[0] if isinstance(category, Tag) and name == "True" else name
        yield [
            Comparison.from_frequencies(category, name, frequency, overall[level])
            for frequency in frequencies[:, level]
        ]
