"""Diagnostic figures of the merge methods."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.report.colours import CLUSTER_COLOURS, LINE_COLOUR, TEXT_COLOUR
from mixclust_spark.report.plots.canvas import Plot, create_plot, label_points

_MAX_BRANCHES = 40


def plot_scores(clustering: Clustering) -> Plot:
    plot, axes = create_plot("Score by number of clusters", "clusters", "score (higher is better)")
    cluster_count, k_scores = len(clustering.ids), clustering.k_scores
    # Truncate a long tail, which would compress the region around the maximum.
    last = max(2 * max(cluster_count, max(k_scores, key=k_scores.__getitem__)), min(k_scores) + 18)
    counts = sorted(k for k in k_scores if k <= last)
    scores = [k_scores[k] for k in counts]
    axes.plot(counts, scores, "o-", color=CLUSTER_COLOURS[0], markersize=3.5, linewidth=1.5)
    axes.axvline(
        cluster_count,
        color=TEXT_COLOUR,
        linestyle=":",
        linewidth=1,
        label=f"this model: {cluster_count}",
    )
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    plot.legend(loc="outside lower right", frameon=False, fontsize=9.5, labelcolor=TEXT_COLOUR)
    return plot


def plot_tree(fit: FittedModel, colours: dict[int, str]) -> Plot:
    """Plot the last merges. A branch that is 90% one cluster gets that cluster's colour."""
    clustering = fit.clustering
    tree, leaves = clustering.diagnostics["tree"], clustering.diagnostics["tree_leaves"]
    count, children = len(tree) + 1, tree[:, :2].astype(int)
    node_weights = np.zeros((2 * count - 1, len(clustering.ids)))
    np.add.at(
        node_weights, leaves.astype(int), clustering.membership * fit.summaries.weights[:, None]
    )
    for step, pair in enumerate(children):
        node_weights[count + step] = node_weights[pair].sum(axis=0)
    owners = clustering.ids[node_weights.argmax(axis=1)].tolist()
    is_pure = node_weights.max(axis=1) >= 0.9 * node_weights.sum(axis=1)

    merge_count = min(max(_MAX_BRANCHES, 2 * len(clustering.ids)), count) - 1
    first = len(node_weights) - merge_count  # the lowest node whose merge is drawn
    tips, pending = [], [len(node_weights) - 1]
    while pending:
        node = pending.pop()
        pending.extend(children[node - count]) if node >= first else tips.append(node)
    # The height is the merge order, since merge distances are not comparable between methods.
    positions = {node: (float(index), 0.0) for index, node in enumerate(tips)}
    segments, segment_colours = [], []
    for node in range(first, len(node_weights)):
        pair = children[node - count]
        x, y = positions[node] = (
            (positions[pair[0]][0] + positions[pair[1]][0]) / 2,
            node - first + 1,
        )
        for child in pair:
            segments.append([positions[child], (positions[child][0], y), (x, y)])
            segment_colours.append(colours[owners[child]] if is_pure[child] else LINE_COLOUR)

    plot, axes = create_plot("Merge tree", "groups of summaries", "groups left after the merge")
    axes.add_collection(
        LineCollection(segments, colors=segment_colours, linewidths=min(1.8, 160 / len(tips)))
    )
    axes.set(xlim=(-0.04 * len(tips) - 0.5, 1.04 * len(tips) - 0.5), xticks=[])
    axes.set_ylim(-0.11 * merge_count, 1.03 * merge_count)
    ticks = [
        n
        for n in MaxNLocator(5, integer=True).tick_values(0, merge_count)
        if 0.1 * merge_count < n <= merge_count
    ]
    ticks = sorted({1, *map(int, ticks)})
    axes.set_yticks([merge_count + 1 - n for n in ticks], map(str, ticks))
    axes.spines["bottom"].set_visible(False)
    labels = []
    for id_, colour in colours.items() if len(colours) <= 20 else ():
        if tip_indices := [index for index, node in enumerate(tips) if owners[node] == id_]:
            labels.append(
                (id_, np.array([tip_indices[len(tip_indices) // 2], -0.05 * merge_count]), colour)
            )
    label_points(plot, axes, labels, size=9)
    return plot


def plot_decision(clustering: Clustering, colours: dict[int, str]) -> Plot:
    """Plot the density-peaks decision graph, where the centres lie towards the top right."""
    diagnostics = clustering.diagnostics
    x, y = diagnostics["density"], diagnostics["separation"]
    positions = np.column_stack([x, y])
    centres = np.arange(len(positions))[diagnostics["centres"]]
    ids = clustering.labels[centres].tolist()
    plot, axes = create_plot("Decision graph", "density", "distance to a denser summary")
    axes.scatter(x, y, s=9, color="#9aa5b1", linewidths=0, rasterized=True)
    axes.scatter(x[centres], y[centres], s=45, c=[colours[id_] for id_ in ids], edgecolors="white")
    axes.margins(0.08)
    axes.locator_params(nbins=5)
    labels = [
        (id_, positions[index], colours[id_]) for id_, index in zip(ids, centres, strict=True)
    ]
    label_points(plot, axes, labels if len(labels) <= 20 else [], size=9)
    return plot
