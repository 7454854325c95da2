"""The map of the summaries and the heat map of the profiles."""

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import EngFormatter, MaxNLocator

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.pooling import get_row_counts
from mixclust_spark.report.colours import TEXT_COLOUR, get_effect_colour
from mixclust_spark.report.disclosure import find_rare_values
from mixclust_spark.report.heatmap import build_heat_map
from mixclust_spark.report.layout import MapLayout
from mixclust_spark.report.plots.canvas import Plot, create_plot, label_points, truncate_label
from mixclust_spark.report.statistics import ClusterStatistics

_TOTAL_MARKER_AREA = 14_000  # in square points
_MAX_LINES, _MAX_CLUSTERS = 24, 20


def plot_map(fit: FittedModel, layout: MapLayout) -> Plot:
    x, y = map(truncate_label, layout.axis_labels)
    plot, axes = create_plot(
        "Map of the summaries", *((x, y) if layout.uses_original_units else layout.axis_labels)
    )
    weights = fit.summaries.weights
    order = np.argsort(-weights, kind="stable")  # small markers are drawn on top
    row_counts = get_row_counts(fit)
    order = order[~find_rare_values(row_counts[order], row_counts.sum())]
    areas = weights * min(
        _TOTAL_MARKER_AREA / weights.sum(), 400 / weights.max(), 24 / weights.min()
    )
    axes.scatter(
        layout.positions[order, 0],
        layout.positions[order, 1],
        s=areas[order].clip(4),
        c=[layout.colours[id_] for id_ in fit.clustering.labels[order].tolist()],
        alpha=0.8,
        linewidths=0.25,
        edgecolors="white",
        rasterized=True,
    )
    axes.margins(0.07 if len(layout.label_positions) <= 30 else 0.025)
    for axis, values in zip((axes.xaxis, axes.yaxis), layout.positions.T, strict=True):
        if not layout.uses_original_units:
            axis.set_ticks([])
            continue
        axis.set_major_locator(MaxNLocator(5))
        if np.ptp(values) > max(1e4, np.abs(values).max() / 100):
            axis.set_major_formatter(EngFormatter(sep=""))
    plotted_ids = set(fit.clustering.labels[order].tolist())
    labels = [
        (id_, position, layout.colours[id_])
        for id_, position in layout.label_positions.items()
        if id_ in plotted_ids
    ]
    label_points(plot, axes, labels, size=10 if len(labels) <= 30 else 8)
    return plot


def plot_profiles(statistics: ClusterStatistics) -> Plot:
    grid = build_heat_map(statistics, _MAX_LINES, _MAX_CLUSTERS)
    names = [
        truncate_label(first.column)
        + (f" = {truncate_label(first.level, 20)}" if first.level else "")
        + (f", {first.note}" if first.note else "")
        for first, *_ in grid.lines
    ]
    texts = [
        [truncate_label(text, 12) for text in (*(cell.text for cell in line), line[0].overall)]
        for line in grid.lines
    ]
    max_length = max((len(text) for line in texts for text in line), default=0)
    width = 0.085 * max(map(len, names), default=0) + (0.09 * max_length + 0.2) * (
        len(grid.ids) + 1
    )
    suffix = f" (the largest {len(grid.ids)})" if grid.clusters_omitted else ""
    plot, axes = create_plot(
        "Profiles" if statistics.exact else "Profiles, estimated",
        f"cluster{suffix}\norange is above all rows, blue below",
        "",
        (max(width + 0.5, 0.085 * max(map(len, names), default=0) + 3), 1.4 + 0.3 * len(names)),
    )
    if not grid.lines:
        axes.set_axis_off()
        axes.text(0, 0.5, "Too few rows to describe.", color=TEXT_COLOUR)
        return plot
    effects = [[*(cell.effect for cell in line), 0] for line in grid.lines]
    colours = [[to_rgb(get_effect_colour(effect)) for effect in line] for line in effects]
    axes.imshow(np.array(colours), aspect="auto", interpolation="nearest")
    for row, line in enumerate(texts):
        for index, text in enumerate(line):
            axes.text(
                index, row, text, ha="center", va="center", size=9, c=TEXT_COLOUR, parse_math=False
            )
    axes.set_xticks(range(len(grid.ids) + 1), [*map(str, grid.ids), "all"])
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return plot
