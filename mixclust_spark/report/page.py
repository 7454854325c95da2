"""The HTML report, and its compact form for notebooks."""

import math
import re
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.limits import MAX_K
from mixclust_spark.model.choice import describe_choice
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.colours import get_effect_colour
from mixclust_spark.report.column_plan import list_plan_entries
from mixclust_spark.report.descriptions import (
    format_descriptions,
    select_described_features,
    select_features,
)
from mixclust_spark.report.formatting import (
    VERDICT_SENTENCES,
    format_count,
    format_lift,
    format_outcome,
    format_percent,
    format_score,
    format_value,
)
from mixclust_spark.report.heatmap import build_heat_map
from mixclust_spark.report.histograms import Histograms
from mixclust_spark.report.layout import MapLayout, compute_map_layout
from mixclust_spark.report.phrases import FeatureEffect
from mixclust_spark.report.profile import format_dominance_note
from mixclust_spark.report.report_data import ReportData
from mixclust_spark.report.statistics import ClusterStatistics
from mixclust_spark.report.worth import list_distinct_outcomes, list_findings
from mixclust_spark.workflows.stability import READING_THRESHOLDS, RESAMPLE_COUNT

_MAX_FEATURES, _MAX_DESCRIBED_FEATURES, _MAX_HEAT_MAP_LINES = 4, 2, 24


class ClusterCard(NamedTuple):
    id: int
    colour: str
    rows: float
    share: float
    description: str
    features: list[FeatureEffect]
    described_features: list[FeatureEffect]
    name: str | None
    position: int  # its index in `ClusterStatistics`
    disclosed: bool


def render_full_report(data: ReportData, column_plan: pd.DataFrame) -> str:
    from mixclust_spark.report.plots import plot_fit

    fit, statistics, silhouette, rules, stability = data
    layout = compute_map_layout(fit)
    settings = {
        setting.name: value
        for setting in fields(fit.settings)
        if (value := getattr(fit.settings, setting.name)) != setting.default
        or setting.name in ("method", "distance", "scaling")
    }
    described = statistics.described
    return _render_template(
        "report.html",
        fit,
        statistics,
        layout,
        silhouette=silhouette.overall,
        cluster_silhouettes=silhouette.by_cluster,
        rules={} if rules is None else rules.to_dict("index"),
        stability={} if stability is None else stability.dropna().to_dict("index"),
        resamples=RESAMPLE_COUNT,
        readings=READING_THRESHOLDS,
        outcomes=list_distinct_outcomes(statistics),
        findings=list_findings(statistics, fit.clustering.names),
        get_histograms=cache(Histograms.from_figures) if statistics.exact else lambda _: None,
        entity=fit.events and fit.events.entity.name,
        has_contrasts=bool(statistics.contrast_names),
        adjusted=_list_adjusted_columns(fit),
        described_heat=described
        and build_heat_map(described, _MAX_HEAT_MAP_LINES, MAX_K, significant_only=True),
        min_group_rows=MIN_GROUP_ROWS,
        scored=not math.isnan(silhouette.overall),
        heat=build_heat_map(statistics, _MAX_HEAT_MAP_LINES, MAX_K),
        images={name: plot.to_data_url() for name, plot in plot_fit(fit, layout).items()},
        plan=list_plan_entries(column_plan, statistics.heading_importances),
        settings=settings,
        summaries=len(fit.summaries),
    )


def _list_adjusted_columns(fit: FittedModel) -> list[str]:
    plan, encoded = fit.plan, fit.clustering.diagnostics.get("adjusted", ())
    columns = (plan.columns[i] for index in encoded for i in plan.get_source_indices(int(index)))
    return list(dict.fromkeys(column.display_name for column in columns))


def render_compact_report(fit: FittedModel, statistics: ClusterStatistics) -> str:
    return _render_template("compact.html", fit, statistics, compute_map_layout(fit))


def _render_template(
    template: str,
    fit: FittedModel,
    statistics: ClusterStatistics,
    layout: MapLayout,
    **variables: Any,
) -> str:
    descriptions, clusters = format_descriptions(statistics), []
    placeholder = f"fewer than {MIN_GROUP_ROWS} rows: not shown"
    for index in statistics.size_order:
        id_, size = int(statistics.ids[index]), statistics.sizes[index]
        disclosed = statistics.disclosable[index]
        card = ClusterCard(
            id=id_,
            colour=layout.colours[id_],
            rows=size,
            share=statistics.proportions[index],
            description=descriptions[index] if disclosed or not size else placeholder,
            features=select_features(statistics, index, _MAX_FEATURES) if disclosed else [],
            described_features=select_described_features(
                statistics, index, _MAX_DESCRIBED_FEATURES * int(disclosed)
            ),
            name=fit.clustering.names.get(id_),
            position=index,
            disclosed=disclosed,
        )
        clusters.append(card)
    return (
        _get_environment()
        .get_template(template)
        .render(
            clusters=clusters,
            colours=layout.colours,
            rows=statistics.sizes.sum(),
            columns=len(fit.plan.indices_by_display_name),
            exact=statistics.exact,
            choice=describe_choice(fit),
            verdict=fit.verdict,
            verdict_sentence=VERDICT_SENTENCES[fit.verdict],
            warning=format_dominance_note(statistics),
            **variables,
        )
    )


def _insert_word_breaks(name: str) -> Markup:
    """Escape `name`, and allow line breaks at its underscores and camelCase boundaries."""
    return Markup("<wbr>").join(re.split(r"(?<=_)|(?<=[a-z])(?=[A-Z])", name))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("mixclust_spark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        short=format_value,
        percent=format_percent,
        counted=format_count,
        score=format_score,
        outcome=format_outcome,
        lift=format_lift,
        breakable=_insert_word_breaks,
        shade=get_effect_colour,
    )
    return environment
