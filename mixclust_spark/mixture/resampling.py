"""Fresh fits of one number of components to many resamples of the same rows."""

from dataclasses import replace

import numpy as np

from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.estimator import FittedMixture, MixtureEstimator
from mixclust_spark.mixture.model_selection import MAX_ITERATIONS, Candidate, select_mixture
from mixclust_spark.mixture.sampling import Coreset


def fit_resample(
    estimator: MixtureEstimator, resample: Coreset, labels: np.ndarray, count: int
) -> FittedMixture:
    """`labels` are the present clusters of all the estimator's rows."""
    data = estimator.build_training_set(resample)
    selection = select_mixture(data, count, count)
    if not selection.is_sliced:
        # Where the present clusters are clearly better, it is the search that failed.
        best, start = selection.best, to_responsibilities(labels[resample.indices], data.weights)
        present = Candidate(data, run_em(data, start, MAX_ITERATIONS, best.result.families))
        margin = 2 * best.penalties.sum() / max(best.component_count - 1, 1)
        if present.component_count == count and present.icl > best.icl + margin:
            selection = replace(selection, best=present)
    return FittedMixture(estimator, selection)
