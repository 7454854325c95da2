"""The flows of keys between clusters."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd

from mixclust_spark.report.colours import CLUSTER_COLOURS, LINE_COLOUR, TEXT_COLOUR
from mixclust_spark.report.plots.canvas import Plot, create_plot, truncate_label

_GAP_SHARE = 0.035  # between two bars, of the number of keys
_BAR_WIDTH = 0.03


def plot_migration(migration: pd.DataFrame, names: Mapping[int, str]) -> Plot:
    """Draw a result of `computeMigration` as an alluvial diagram."""
    counts = migration.to_numpy(float)
    title = f"{migration.attrs.get('moved_share', 0):.0%} changed cluster"
    plot, axes = create_plot(title, "", "", (7.5, max(4.0, 0.4 * len(counts))))
    colours = [
        LINE_COLOUR if isinstance(id_, str) else CLUSTER_COLOURS[id_ % len(CLUSTER_COLOURS)]
        for id_ in migration.index
    ]
    offsets = []
    for x, ids, sizes in (
        (0, migration.index, counts.sum(1)),
        (1, migration.columns, counts.sum(0)),
    ):
        starts = np.cumsum(sizes + _GAP_SHARE * counts.sum()) - sizes
        offsets.append(starts)
        axes.bar(x, sizes, _BAR_WIDTH, starts, color=colours, zorder=2)
        for id_, start, size in zip(ids, starts, sizes, strict=True):
            axes.text(
                x + (2 * x - 1) * _BAR_WIDTH,
                start + size / 2,
                f"{truncate_label(_get_label(id_, names))}: {size:,.0f}",
                ha="left" if x else "right",
                va="center",
                color=TEXT_COLOUR,
                parse_math=False,
            )
    positions, (before_offsets, after_offsets) = np.linspace(0, 1, 50), offsets
    smoothstep = positions**2 * (3 - 2 * positions)
    for row, column in np.argwhere(counts):
        start, end, count = before_offsets[row], after_offsets[column], counts[row, column]
        edge = start + (end - start) * smoothstep
        axes.fill_between(positions, edge, edge + count, color=colours[row], alpha=0.45, lw=0)
        before_offsets[row] += count
        after_offsets[column] += count
    axes.set_xticks([0, 1], ["Before", "After"])
    axes.set_yticks([])
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return plot


def render_migration_page(migration: pd.DataFrame, names: Mapping[int, str]) -> str:
    """Return a self-contained HTML page with the diagram and the table."""
    labels = {id_: _get_label(id_, names) for id_ in (*migration.index, *migration.columns)}
    table = migration.rename(index=labels, columns=labels).to_html(border=0)
    image = escape(plot_migration(migration, names).to_data_url())
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Migration</title>'
        "<style>body{font-family:system-ui;margin:2rem}td,th{padding:.3rem .8rem;text-align:right}"
        f'</style><h1>Migration</h1><img alt="Flows between clusters" src="{image}">{table}</html>'
    )


def _get_label(id_: int | str, names: Mapping[int, str]) -> str:
    return id_.capitalize() if isinstance(id_, str) else names.get(id_, f"Cluster {id_}")
