"""The default method: a mixture, unless its borders cut through dense regions of the numbers."""

from collections.abc import Mapping

import numpy as np

from mixclust_spark.merge.density.local_components import build_local_result
from mixclust_spark.merge.density.search import DensityClusters, find_density_clusters
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.mixture import build_result, fit_mixture, merge_components
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.estimator import FittedMixture
from mixclust_spark.mixture.model_selection import LABEL_PENALTY

OPTIONS: Mapping[str, MethodOption] = {}

_MAX_BORDER_INTERCONNECTIVITY = 0.45


def merge(problem: ClusteringInput, k: int | None) -> ClusteringResult:
    mixture = fit_mixture(problem, problem.create_estimator(), k)
    # Local components have no adjustment, and a column weight asks for borders across its column.
    if (
        mixture
        and not mixture.estimator.covariates
        and mixture.estimator.likelihood_weights.max() <= 1
    ):
        clusters = merge_components(mixture, k or max(problem.k_range[0], 2))
        dense = find_density_clusters(problem, mixture, clusters, k)
        if dense is not None and not _needs_mixture_borders(mixture, dense):
            return build_local_result(problem, dense)
    return build_result(problem, mixture, k)


def _needs_mixture_borders(mixture: FittedMixture, dense: DensityClusters) -> bool:
    """Whether valleys or categories call for borders that the density-based clusters lack."""
    candidate = mixture.candidate
    data, result = candidate.data, candidate.result
    depth = result.proportions @ candidate.interconnectivity.max(axis=1)
    is_trusted = not mixture.selection.is_approximate or not candidate.covariance.is_tied
    # Of two partitions into as many clusters, the density's has the emptier borders.
    is_comparable = dense.k + candidate.covariance.is_tied <= result.component_count < 3 * dense.k
    if is_trusted and is_comparable and depth < _MAX_BORDER_INTERCONNECTIVITY:
        return True
    labels = dense.label_points(mixture.estimator.rows.numbers[data.row_indices])
    alternative = run_em(data, to_responsibilities(labels, data.weights), 1)
    losses = result.information - alternative.information - candidate.penalties
    is_category = np.array([variable.levels is not None for variable in data.variables])
    return bool(losses[is_category].clip(min=0).sum() > LABEL_PENALTY)
