"""The dendrogram of the clusters."""

import numpy as np
from matplotlib.collections import LineCollection

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.hierarchy import Hierarchy
from mixclust_spark.report.colours import TEXT_COLOUR
from mixclust_spark.report.plots.canvas import Plot, create_plot, truncate_label

_MAX_TIPS = 24
_BRANCH_COLOUR = "#7b8794"


def plot_hierarchy(fit: FittedModel, colours: dict[int, str]) -> Plot:
    """Plot the merges of whole clusters. Of many clusters, only the last merges are drawn."""
    nodes = Hierarchy(fit).to_table().to_dict("records")
    merges = [index for index, node in enumerate(nodes) if len(node["clusters"]) > 1]
    merges = merges[1 - _MAX_TIPS :]
    tips, pending = list[int](), [len(nodes) - 1]
    while pending:
        if (index := pending.pop()) in merges:
            children = nodes[index]["left"], nodes[index]["right"]
            pending += sorted(children, key=lambda child: -nodes[child]["clusters"][0])
        else:
            tips.append(index)

    # The x coordinate is the merge order, since all clusters with a gap between them merge at 1.
    positions = {tip: (0.0, float(row)) for row, tip in enumerate(tips)}
    segments = []
    for step, index in enumerate(merges, 1):
        first, second = positions[nodes[index]["left"]], positions[nodes[index]["right"]]
        positions[index] = step, (first[1] + second[1]) / 2
        segments.append([first, (step, first[1]), (step, second[1]), second])

    size = 4.6, max(1.2 + 0.26 * len(tips), 2.4)
    plot, axes = create_plot("Hierarchy", "clusters left after the merge", "", size)
    axes.add_collection(LineCollection(segments, colors=_BRANCH_COLOUR, linewidths=1.4))
    labels, tip_colours = [], []
    for first_id, *other_ids in (nodes[tip]["clusters"] for tip in tips):
        name = f"and {len(other_ids)} more" if other_ids else fit.clustering.names.get(first_id, "")
        labels.append(truncate_label(f"{first_id} {name}", 22))
        tip_colours.append(_BRANCH_COLOUR if other_ids else colours[first_id])
    axes.scatter(np.zeros(len(tips)), range(len(tips)), s=55, c=tip_colours, zorder=3)
    axes.set_yticks(range(len(tips)), labels, parse_math=False, color=TEXT_COLOUR)
    steps = range(len(merges), 0, -(len(merges) // 10 + 1))
    axes.set_xticks(steps, [str(len(tips) - step) for step in steps])
    axes.set(xlim=(-0.05 * len(merges), 1.04 * len(merges)), ylim=(len(tips) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return plot
