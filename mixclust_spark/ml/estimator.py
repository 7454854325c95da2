"""The estimator as a `pyspark.ml` Estimator."""

from pyspark.ml import Estimator

from mixclust_spark.api import estimator
from mixclust_spark.api.params import ESTIMATOR_PARAMS
from mixclust_spark.ml.model import MixClustModel
from mixclust_spark.ml.persistence import SparkPersistent


class MixClust(estimator.MixClust, SparkPersistent, Estimator[MixClustModel]):  # type: ignore[misc]
    __doc__ = estimator.MixClust.__doc__
    _declared = ESTIMATOR_PARAMS
    _model_type = MixClustModel
