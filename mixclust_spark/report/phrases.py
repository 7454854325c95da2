"""The words and figures for one term of a description. A term is an encoded number or a level."""

from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixclust_spark.features.columns.base import MIN_NOTABLE_EFFECT, MISSING, Column
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.report.figures import Comparison, NumberFigures
from mixclust_spark.report.formatting import (
    format_mean,
    format_percent,
    format_value,
    get_direction,
)
from mixclust_spark.report.moments import compute_cohens_h
from mixclust_spark.report.statistics import ClusterStatistics

MIN_SLIGHT_EFFECT = 0.2  # in standard deviations: "somewhat high"
OFTEN = 1 / 3

_MOSTLY, _RARELY = 2 / 3, 0.01
_TYPICAL = " typical"
_LEVEL_PENALTY = 0.02  # on the excess frequency of a range of ordered levels, for each level


class FeatureEffect(NamedTuple):
    """How a cluster differs from all rows in one column."""

    column: Column
    phrase: str
    comparisons: list[Comparison]
    figures: NumberFigures | None = None  # if the last comparison is of a mean or median
    is_typical: bool = False  # it only says that the cluster is like all rows


def list_cycles(statistics: ClusterStatistics) -> list[tuple[Category, np.ndarray]]:
    """Return each cyclic column with its level codes."""
    spans = zip(statistics.plan.categories, pairwise(statistics.plan.offsets), strict=True)
    return [(column, np.arange(*span)) for column, span in spans if column.angles is not None]


def describe_term(statistics: ClusterStatistics, cluster: int, term: int) -> FeatureEffect:
    plan = statistics.plan
    if (code := term - len(plan.numbers)) < 0:
        return _describe_number(statistics, cluster, term)
    frequencies, overall = statistics.frequencies[cluster], statistics.overall.frequencies[0]
    for cycle, codes in list_cycles(statistics):
        if code in codes[: len(cycle.levels)]:
            name, arc = cycle.find_typical_value(frequencies[codes])
            p, q = frequencies[codes[arc]].sum(), overall[codes[arc]].sum()
            return _describe_level(cycle, format_value(name), p, q)
    (column, value), index = plan.level_values[code], statistics.redundancy.column_indices[term]
    is_point_mass = index < len(plan.numbers) and value != MISSING
    if is_point_mass and any(level.value == value for level in statistics.figures[index].levels):
        return _describe_number(statistics, cluster, index)
    return _describe_level(column, format_value(value), frequencies[code], overall[code])


def _describe_number(statistics: ClusterStatistics, cluster: int, index: int) -> FeatureEffect:
    figures = statistics.figures[index]
    if figures.is_discrete:
        return _describe_level_range(figures, cluster)
    column, comparison = figures.column, figures.compare_cluster(cluster)
    if location := _describe_location(statistics, cluster, column):
        return FeatureEffect(column, location, [comparison], figures)
    words = _describe_effect(figures, cluster, statistics.scaled_weights[:, index] > 0)
    details = [] if pd.isna(figures.values[cluster]) else [_format_figure(figures, cluster)]
    if not figures.levels:
        phrase = _append_details(words, details)
        return FeatureEffect(column, phrase, [comparison], figures, words.endswith(_TYPICAL))

    shares = [level.compare_cluster(column, cluster) for level in figures.levels]
    position = int(np.abs([share.effect for share in shares]).round(9).argmax())
    level, share = figures.levels[position], shares[position]
    rest = 1 - sum(other.frequencies[cluster] for other in figures.levels)
    is_typical = max(abs(comparison.effect), abs(share.effect)) < MIN_SLIGHT_EFFECT
    is_figure_first = abs(comparison.effect) >= min(abs(share.effect), MIN_NOTABLE_EFFECT)
    if details and rest > _MOSTLY and (is_figure_first or is_typical):
        details += [f"{s.text} are {s.level}" for s in shares if s.text != format_percent(0)]
    else:
        frequency = level.frequencies[cluster]
        words = column.describe_value(str(share.level), _choose_qualifier(frequency, level.overall))
        details = [share.text] * int(0 < frequency < 1) + [
            f"the rest {detail}" if frequency else detail for detail in details
        ]
    if pd.isna(figures.values[cluster]):
        return FeatureEffect(column, _append_details(words, details), [share])
    return FeatureEffect(
        column, _append_details(words, details), [share, comparison], figures, is_typical
    )


def _append_details(words: str, details: list[str]) -> str:
    return f"{words} ({'; '.join(details)})" if details else words


def _format_figure(figures: NumberFigures, cluster: int) -> str:
    text = format_mean(figures.column, figures.values[cluster], figures.spread)
    return f"median {text}" if figures.is_median else text


def _describe_effect(figures: NumberFigures, cluster: int, has_values: np.ndarray) -> str:
    """Say "high" or "low" only of a figure that is so against the figure of all rows."""
    column = figures.column
    effect = figures.compare_cluster(cluster).effect * get_direction(column)
    differences = figures.effects[has_values] - figures.effects[cluster]
    is_between = min(differences.max(initial=0), -differences.min(initial=0)) >= MIN_NOTABLE_EFFECT
    if abs(effect) >= MIN_NOTABLE_EFFECT or is_between:
        return column.describe_effect(effect)
    label = column.describe_effect(0).removesuffix(" mid-range")
    if abs(effect) >= MIN_SLIGHT_EFFECT:
        return f"{label} somewhat {column.direction_labels[effect > 0]}"
    return label + _TYPICAL


def _describe_location(statistics: ClusterStatistics, cluster: int, column: Column) -> str | None:
    if not isinstance(column, DerivedColumn):
        return None
    plan, scaled = statistics.plan, statistics.scaled_means[[cluster]]
    parts, steps = plan.parts[column.composite], np.sqrt(statistics.scaled_variances[[cluster]])
    low, high = plan.restore_means(np.vstack([scaled, scaled + steps]), 0 * steps)[:, parts]
    return column.composite.describe_location(statistics.means[cluster, parts], high - low)


def _describe_level_range(figures: NumberFigures, cluster: int) -> FeatureEffect:
    """Name the adjacent levels that are most in excess, since their order may be either way."""
    levels = figures.levels
    frequencies = np.nan_to_num([level.frequencies[cluster] for level in levels])
    overall = np.array([level.overall for level in levels])
    running = np.append(0, (frequencies - overall - _LEVEL_PENALTY).cumsum()).round(9)
    first, last = max(
        combinations_with_replacement(range(len(levels)), 2),
        key=lambda ends: running[ends[1] + 1] - running[ends[0]],
    )
    names = (format_value(levels[index].value) for index in sorted({first, last}))
    name, span = (" or " if last == first + 1 else " to ").join(names), slice(first, last + 1)
    return _describe_level(figures.column, name, frequencies[span].sum(), overall[span].sum())


def _describe_level(column: Column, name: str, frequency: float, overall: float) -> FeatureEffect:
    qualifier = _choose_qualifier(frequency, overall)
    comparison = Comparison.from_frequencies(column, name, frequency, overall)
    phrase = column.describe_value(name, qualifier)
    phrase += f" ({comparison.text})" * (qualifier not in ("=", "not"))
    if column.display_name != column.name:  # one of several columns under a heading
        comparison = comparison._replace(column=column.name)
    return FeatureEffect(column, phrase, [comparison])


def _choose_qualifier(frequency: float, overall: float) -> str:
    effect = compute_cohens_h(frequency, overall)
    if frequency >= _MOSTLY and effect > -MIN_SLIGHT_EFFECT:
        return "="
    if format_percent(frequency) == format_percent(overall):
        return "often" if frequency >= OFTEN else "sometimes"
    if effect < 0:
        return "not" if frequency < _RARELY else "less often"
    return "often" if frequency >= OFTEN else "more often"
