"""What each cluster is worth, as text for the report and the console."""

from collections.abc import Mapping

import numpy as np

from mixclust_spark.report.formatting import format_lift, format_outcome, format_percent
from mixclust_spark.report.outcomes import Outcome
from mixclust_spark.report.statistics import ClusterStatistics

_MAX_FINDINGS = 3
_MIN_LIFT = 1.1


def list_distinct_outcomes(statistics: ClusterStatistics) -> list[Outcome]:
    """A text outcome with several values lists one of them twice: once under the column's name."""
    return list({(o.column, o.value): o for o in statistics.outcomes}.values())


def list_findings(statistics: ClusterStatistics, names: Mapping[int, str]) -> list[str]:
    """Name, for each outcome, the cluster whose share of it most exceeds its share of the rows."""
    findings = []
    for outcome in (outcome for outcome in statistics.outcomes if outcome.title == outcome.column):
        is_notable = statistics.disclosable & (outcome.lifts >= _MIN_LIFT)
        is_notable &= (outcome.lows > outcome.overall) & (outcome.overall > 0)
        excesses = np.where(is_notable, outcome.total_shares - statistics.proportions, 0)
        if excesses[index := int(np.nan_to_num(excesses).round(9).argmax())] > 0:
            id_, share = int(statistics.ids[index]), format_percent(outcome.total_shares[index])
            subject = names.get(id_) or f"Cluster {id_}"
            total = f"{share} of total {outcome.column}"
            if outcome.is_rate:
                total = f"{share} of those with {outcome.column} = {outcome.value or 1}"
            rows = format_percent(statistics.proportions[index])
            findings.append(f"{subject}: {rows} of the rows, and {total}.")
    return findings[:_MAX_FINDINGS]


def format_outcome_columns(statistics: ClusterStatistics) -> list[tuple[str, list[str]]]:
    """Return the header and the texts of each outcome figure, rounded as in the report."""
    columns = []
    for outcome in (outcome for outcome in statistics.outcomes if outcome.title == outcome.column):
        means, medians, lifts, shares = np.where(
            statistics.disclosable,
            [outcome.means, outcome.medians, outcome.lifts, outcome.total_shares],
            np.nan,
        )
        name, spread = outcome.column, outcome.spread
        if outcome.is_rate:
            columns += [
                (f"{name} = {outcome.value or 1}", list(map(format_percent, means))),
                ("Lift", list(map(format_lift, lifts))),
            ]
        else:
            columns += [
                (f"{name} mean", [format_outcome(mean, False, spread) for mean in means]),
                ("Median", [format_outcome(median, False, spread) for median in medians]),
                ("Of total", list(map(format_percent, shares))),
            ]
    return columns


def build_outcome_record(
    statistics: ClusterStatistics, cluster: int
) -> dict[str, dict[str, float | None]]:
    """Return each outcome's figures as JSON values, with None for one that is withheld."""
    record = {}
    for outcome in statistics.outcomes:
        figures = {"mean": outcome.means, "low": outcome.lows, "high": outcome.highs}
        if outcome.is_rate:
            figures["lift"] = outcome.lifts
        else:
            figures |= {"median": outcome.medians, "total_share": outcome.total_shares}
        record[outcome.title] = {
            name: float(values[cluster])
            if statistics.disclosable[cluster] and np.isfinite(values[cluster])
            else None
            for name, values in figures.items()
        }
    return record
