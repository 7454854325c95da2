"""The rules that label rows. A new one implements `base.Assigner` and is added to `ASSIGNERS`.

Executors import these modules, so their top-level imports are limited to numpy and numba.
"""

from mixclust_spark.model.assigners.base import Assigner
from mixclust_spark.model.assigners.gaussian_mixture import GaussianMixture
from mixclust_spark.model.assigners.latent_classes import LatentClassAssigner
from mixclust_spark.model.assigners.nearest_summary import NearestSummary
from mixclust_spark.model.assigners.nested import NestedAssigner

# Keyed by the name in `ClusteringResult.assigner` and in saved models.
ASSIGNERS: dict[str, type[Assigner]] = {
    "nearest_summary": NearestSummary,
    "gaussian_mixture": GaussianMixture,
    "latent_classes": LatentClassAssigner,
    "nested": NestedAssigner,
}
