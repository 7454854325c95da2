"""The table that `MixClustModel.profile` returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.report.descriptions import format_descriptions
from mixclust_spark.report.statistics import ClusterStatistics

_ESTIMATE_NOTE = "Estimated from the model's summaries. Pass a DataFrame for exact figures."
_DOMINANT_IMPORTANCE = 0.85
_MAX_TAGS = 3


def format_dominance_note(statistics: ClusterStatistics) -> str | None:
    (name, importance), *others = statistics.heading_importances.items()
    if not others or importance < _DOMINANT_IMPORTANCE:
        return None
    return (
        f"Column {name!r} decides nearly everything: it makes up {importance:.0%} of the "
        "variance between the clusters. If that is not intended, lower its weight in "
        "columnWeights or leave it out."
    )


def build_profile(statistics: ClusterStatistics, clustering: Clustering | None) -> pd.DataFrame:
    """Return one row per cluster, with the cluster names of `clustering` if it has any."""
    table: dict[str, Any] = {
        "rows": statistics.sizes,
        "share": statistics.proportions,
        "description": format_descriptions(statistics),
    }
    if clustering and clustering.names:
        table = {"name": list(map(clustering.get_name, statistics.ids.tolist()))} | table

    def add_column(name: str, values: Any) -> None:
        while name in table:
            name += "_"
        table[name] = values

    meanings = {}
    for outcome in statistics.outcomes:
        add_column(outcome.title, outcome.means)
        add_column(f"{outcome.title} low", outcome.lows)
        add_column(f"{outcome.title} high", outcome.highs)
        if outcome.is_rate:
            add_column(f"{outcome.title} lift", outcome.lifts)
        else:
            add_column(f"{outcome.title} median", outcome.medians)
            add_column(f"{outcome.title} total share", outcome.total_shares)
        meanings[outcome.title] = (
            f"the rate of {outcome.value or 1}" if outcome.is_rate else "the mean"
        )
    for columns in filter(None, (statistics, statistics.described)):
        for heading in columns.heading_importances:
            for name, values in _summarize_heading(columns, heading):
                add_column(name, values)

    index = pd.Index(statistics.labels or statistics.ids.astype(np.int64), name="cluster")
    frame = pd.DataFrame(table, index=index).sort_index()
    frame.columns.name = None if statistics.exact else "estimated"  # printed in the top left corner
    notes = [None if statistics.exact else _ESTIMATE_NOTE, format_dominance_note(statistics)]
    frame.attrs = {
        "exact": statistics.exact,
        "column_shares": statistics.heading_importances,
        "outcomes": meanings,
        "notes": [note for note in notes if note],
    }
    return frame


def _summarize_heading(statistics: ClusterStatistics, heading: str) -> Iterator[tuple[str, Any]]:
    """Yield the means of numbers, or else the mode or top tags and their frequency."""
    plan, indices = statistics.plan, statistics.plan.indices_by_display_name[heading]
    if (first := indices[0] - len(plan.numbers)) < 0:
        for index in indices:
            yield plan.columns[index].name, [means[index] for means in statistics.display_means]
        return
    category, span = plan.categories[first], slice(plan.offsets[first], plan.offsets[first + 1])
    tags = [c.spellings[0] for i in indices[:-1] if isinstance(c := plan.columns[i], Tag)]
    modes, mode_frequencies = [], []
    for cluster, frequencies in enumerate(statistics.frequencies):
        suppressed = frequencies * statistics.suppressed_levels * statistics.disclosable[cluster]
        frequencies = frequencies - suppressed
        if tags:
            rates = frequencies[plan.offsets[first : first + len(tags)] + 1]
            top = np.argsort(-rates.round(9), kind="stable")[:_MAX_TAGS]
            mode, frequency = ", ".join(tags[i] for i in top if rates[i] > 0), rates.max()
        else:
            rates = frequencies[span]
            rates[len(category.levels)] += suppressed[span].sum()  # the "other" level
            mode, codes = category.find_typical_value(rates)
            frequency = rates[codes].sum()
        modes.append(mode if statistics.weights[cluster] else None)
        mode_frequencies.append(frequency)
    yield heading, modes
    yield f"{heading} share", np.array(mode_frequencies)
