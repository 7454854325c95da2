"""The position of each summary on the map, and the colour of each cluster."""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.principal_axes import compute_principal_axes
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.pooling import pool_summaries
from mixclust_spark.report.colours import assign_colours


class MapLayout(NamedTuple):
    positions: np.ndarray  # (summaries, 2)
    axis_labels: tuple[str, str]
    uses_original_units: bool  # the axes are columns of the table
    label_positions: dict[int, np.ndarray]  # by cluster id, the largest cluster first
    colours: dict[int, str]


def compute_map_layout(fit: FittedModel) -> MapLayout:
    fit = pool_summaries(fit)  # models of formats 1 and 2 have summaries of single rows
    summaries, columns = fit.summaries, fit.plan.columns
    weights = summaries.weights / summaries.weights.sum()
    is_linear = [
        c.is_measurement and c.weight and not c.scale.uses_arcsinh for c in fit.plan.numbers
    ]
    uses_original_units = len(columns) == len(is_linear) == 2 and all(is_linear)
    if uses_original_units:
        positions = fit.plan.restore_means(summaries.means, summaries.variances)
        axis_labels = columns[0].name, columns[1].name
    else:
        positions, ratios = _project_points(ClusteringInput(summaries, fit.metric).points, weights)
        axis_labels = (
            f"main direction ({ratios[0]:.0%} of the spread)",
            f"second direction ({ratios[1]:.0%})",
        )
    positions = np.column_stack([_clip_outliers(axis, weights) for axis in positions.T])

    normalized = (positions - positions.min(axis=0)) / np.maximum(np.ptp(positions, axis=0), 1e-300)
    cluster_weights = fit.clustering.membership * weights[:, None]
    order = np.argsort(-cluster_weights.sum(axis=0).round(12), kind="stable")
    central = []  # the summary nearest to each centroid, preferring those mostly in the cluster
    for part in cluster_weights.T[order]:
        costs = ((normalized - part @ normalized / max(part.sum(), 1e-300)) ** 2).sum(axis=1)
        central.append(np.where(part >= weights / 2, costs, costs + 10 - part / weights).argmin())
    ids = fit.clustering.ids[order].tolist()
    label_positions = dict(zip(ids, positions[central], strict=True))
    colours = assign_colours(ids, normalized[central])
    return MapLayout(positions, axis_labels, uses_original_units, label_positions, colours)


def _project_points(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first two principal components, and their explained variance ratios."""
    points = points - weights @ points
    variance, roots = weights @ (points**2).sum(axis=1), np.sqrt(weights)[:, None]
    positions = np.zeros((len(points), 2))
    if variance > 0:
        axes = compute_principal_axes(points * roots, 2)
        positions[:, : axes.shape[1]] = points @ axes
    signs = np.sign(positions[np.abs(positions * roots).argmax(axis=0), [0, 1]])  # deterministic
    ratios = weights @ positions**2 / (variance or 1)
    return positions * signs * (ratios > 1e-12), ratios


def _clip_outliers(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Keep an outlier from compressing the other points."""
    low, high = compute_quantiles(values, weights, np.array([0.005, 0.995]))
    return values.clip(2 * low - high, 2 * high - low) if high > low else values
