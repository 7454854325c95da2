"""A run's results, for the console and for the record."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.cli.console import Display
from mixclust_spark.cli.options import replace_params_with_flags
from mixclust_spark.errors import MixClustWarning
from mixclust_spark.report.column_plan import list_plan_entries
from mixclust_spark.report.descriptions import format_descriptions
from mixclust_spark.report.formatting import format_count, format_lift, format_percent, format_value
from mixclust_spark.report.profile import format_dominance_note
from mixclust_spark.report.statistics import ClusterStatistics
from mixclust_spark.report.worth import build_outcome_record, format_outcome_columns

Records = list[dict[str, Any]]

_ESTIMATE_NOTE = (
    "The figures in the descriptions are the model's estimates. --report or `mixclust profile` "
    "counts them."
)


def show_column_plan(display: Display, model: MixClustModel) -> Records:
    plan = model.columnPlan
    plan["reason"] = plan["reason"].map(replace_params_with_flags)
    entries = list_plan_entries(plan, model._describe_clusters().heading_importances)
    used = [entry for entry in entries if entry.importance is not None]
    roles = dict.fromkeys(entry.role for entry in used)
    display.print_line(f"Clustered on {format_count(len(used), 'column')}, most influential first:")
    for role in roles:
        names = [entry.column for entry in used if entry.role == role]
        display.print_line(f"  as {role}: {_format_names(names)}")
    if noted := [(entry.column, entry.note) for entry in used if entry.note]:
        display.print_table(("Column", "Note"), noted)
    if unused := [(e.column, e.role, e.note) for e in entries if e.importance is None]:
        display.print_table(("Other columns", "", "Why"), unused)
    return plan.to_dict("records")


def _format_names(names: list[str], max_count: int = 30) -> str:
    remainder = f" and {len(names) - max_count:,} more" * (len(names) > max_count)
    return ", ".join(names[:max_count]) + remainder


def build_cluster_records(
    model: MixClustModel, counts: Mapping[int, int], statistics: ClusterStatistics
) -> Records:
    """Combine `counts` of the labelled rows with the names, descriptions and outcomes."""
    if note := format_dominance_note(statistics):
        warnings.warn(note, MixClustWarning, stacklevel=2)
    total, descriptions = max(sum(counts.values()), 1), format_descriptions(statistics)
    records = []
    for index, cluster in enumerate(statistics.ids.tolist()):
        record = {
            "cluster": cluster,
            "name": model.clusterNames.get(cluster),
            "rows": counts.get(cluster, 0),
            "share": counts.get(cluster, 0) / total,
            "description": descriptions[index] if statistics.disclosable[index] else "",
        }
        if statistics.outcomes:
            record["outcomes"] = build_outcome_record(statistics, index)
        records.append(record)
    return records


def redact_small_clusters(profile: pd.DataFrame) -> pd.DataFrame:
    """Keep only the name and size of a cluster whose statistics would reveal single rows."""
    redacted, is_small = profile.copy(), profile.index.isin(profile.attrs["small_clusters"])
    for name in profile.loc[:, "description":]:
        redacted[name] = profile[name].mask(is_small)
    return redacted


def show_clusters(display: Display, records: Records, statistics: ClusterStatistics) -> None:
    columns = {
        "Cluster": [record["cluster"] for record in records],
        "Rows": [f"{record['rows']:,}" for record in records],
        "Share": [f"{record['share']:.1%}" for record in records],
    }
    descriptions = [": ".join(filter(None, (r["name"], r["description"]))) for r in records]
    figures = [*columns.items(), *format_outcome_columns(statistics)]
    header = [name for name, _ in figures]
    rows = zip(*(values for _, values in figures), descriptions, strict=True)
    display.print_table([*header, "Description"], rows, right_aligned=header)
    if not statistics.exact:
        display.print_line(_ESTIMATE_NOTE)


def show_profile(display: Display, profile: pd.DataFrame) -> None:
    """Print the sizes, outcomes and descriptions. The record has every column."""
    shown = profile.loc[:, :"rows"].assign(share=profile["share"].map("{:.1%}".format))
    start = list(profile.columns).index("description") + 1
    for name, meaning in profile.attrs["outcomes"].items():
        # Each outcome has a mean and two bounds, and then a lift, or a median and a total share.
        intervals = profile.iloc[:, start : start + 3].to_numpy()
        columns = {name: ["{:.4g} ({:.4g} to {:.4g})".format(*row) for row in intervals]}
        if meaning == "the mean":
            columns[f"{name} median"] = list(profile.iloc[:, start + 3].map(format_value))
            columns[f"{name} total share"] = list(profile.iloc[:, start + 4].map(format_percent))
        else:
            columns[f"{name} lift"] = list(profile.iloc[:, start + 3].map(format_lift))
        for title, texts in columns.items():
            shown.insert(shown.shape[1], title, texts, allow_duplicates=True)
        start += 2 + len(columns)
    shown.insert(
        shown.shape[1], "description", profile["description"].fillna(""), allow_duplicates=True
    )
    show_table(display, shown.reset_index(allow_duplicates=True))


def show_table(display: Display, table: pd.DataFrame) -> None:
    numeric_columns = list(table.select_dtypes("number").columns)
    rows = (
        [format_value(cell, 0.5) if isinstance(cell, float) else cell for cell in row]
        for row in table.itertuples(index=False)
    )
    display.print_table(list(table.columns), rows, right_aligned=numeric_columns)


def to_records(table: pd.DataFrame) -> Records:
    """Return the rows as strict JSON values, with null for NaN."""
    return json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
