"""The matplotlib figures. They do not use pyplot, so they need no display."""

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.pooling import pool_summaries
from mixclust_spark.report.layout import MapLayout
from mixclust_spark.report.plots.canvas import Plots
from mixclust_spark.report.plots.clusters import plot_map
from mixclust_spark.report.plots.hierarchy import plot_hierarchy
from mixclust_spark.report.plots.merging import plot_decision, plot_scores, plot_tree


def plot_fit(fit: FittedModel, layout: MapLayout) -> Plots:
    """Plot the map, the hierarchy, and the diagnostics that the merge method recorded."""
    unpooled, fit = fit, pool_summaries(fit)  # `layout` has the pooled summaries' positions
    clustering = fit.clustering
    plots = Plots(map=plot_map(fit, layout))
    if len(clustering.ids) > 2:
        plots["hierarchy"] = plot_hierarchy(unpooled, layout.colours)
    if len(clustering.k_scores) > 1:
        plots["scores"] = plot_scores(clustering)
    if len(clustering.diagnostics.get("tree", ())):
        plots["tree"] = plot_tree(fit, layout.colours)
    if "density" in clustering.diagnostics:
        plots["decision"] = plot_decision(clustering, layout.colours)
    return plots
