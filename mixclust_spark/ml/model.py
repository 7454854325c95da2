"""The model as a `pyspark.ml` Model."""

from pyspark.ml import Model

from mixclust_spark.api import model
from mixclust_spark.api.params import ESTIMATOR_PARAMS
from mixclust_spark.ml.persistence import SparkPersistent


class MixClustModel(model.MixClustModel, SparkPersistent, Model):
    __doc__ = model.MixClustModel.__doc__
    _declared = ESTIMATOR_PARAMS
