"""The evaluator. Saved evaluators name this module, so it must not move."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Self

from pyspark.ml.evaluation import Evaluator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

from mixclust_spark.api.params import ESTIMATOR_PARAMS, Param, ParamMap, Params, capture_params
from mixclust_spark.ml.params import SparkParams
from mixclust_spark.model.settings import OUTPUT_COLS, check_choice, check_column_name
from mixclust_spark.workflows.evaluate import compare_columns, compute_column_silhouette

METRICS = ("silhouette", "ari", "nmi", "purity")

_EVALUATOR_PARAMS = (
    Param(
        "metricName", ", ".join(METRICS), "silhouette", partial(check_choice, METRICS, "metricName")
    ),
    Param("labelCol", "column of known classes", "label", partial(check_column_name, "labelCol")),
)
# The estimator's params that define the columns and the distance.
_SHARED_PARAMS = (
    *("inputCols", "excludeCols", "categoricalCols", "ordinalCols", "columnWeights"),
    *("weightCol", "distance", "scaling", "predictionCol", "outlierCol", "outcomeCols"),
    *("nameCol", "probabilityCol", "asOf"),
)


class MixClustEvaluator(SparkParams, Evaluator, DefaultParamsReadable, DefaultParamsWritable):
    """Score the clusters of any clusterer, for `CrossValidator` and `TrainValidationSplit`.

    The silhouette's distance comes from the evaluator's own column params and the rows that it
    is given, so that every candidate of a search is measured with the same metric.

    Parameters
    ----------
    metricName : {"silhouette", "ari", "nmi", "purity"}, default "silhouette"
        The score. Higher is better.
    labelCol : str, default "label"
        The known classes, for all but the silhouette.
    inputCols, excludeCols, categoricalCols, ordinalCols, columnWeights, distance, scaling, asOf
        The silhouette's distance, as for `MixClust`.
    weightCol, predictionCol, outlierCol : str
        The row weights, the clusters and a column of outlier scores to leave out.
    outcomeCols, nameCol, probabilityCol
        More columns to leave out, as for `MixClust`.
    """

    _declared = {param.name: param for param in _EVALUATOR_PARAMS} | {
        name: ESTIMATOR_PARAMS[name] for name in _SHARED_PARAMS
    }

    @capture_params
    def __init__(
        self,
        *,
        metricName: str = "silhouette",
        labelCol: str = "label",
        inputCols: Sequence[str] | None = None,
        excludeCols: Sequence[str] | None = None,
        categoricalCols: Sequence[str] | None = None,
        ordinalCols: Mapping[str, Sequence[Any]] | None = None,
        columnWeights: Mapping[str, float] | None = None,
        weightCol: str | None = None,
        distance: str = "auto",
        scaling: str = "auto",
        predictionCol: str = "prediction",
        outlierCol: str | None = None,
        outcomeCols: Sequence[str] | None = None,
        nameCol: str | None = None,
        probabilityCol: str | None = None,
        asOf: date | str | None = None,
    ) -> None:
        super().__init__()

    @classmethod
    def forEstimator(cls, estimator: Params, **params: Any) -> Self:
        """Make an evaluator that reads the columns as an estimator does.

        Parameters
        ----------
        estimator : MixClust or MixClustModel
            Its column params are copied.
        **params
            Any of the constructor's keywords, which take precedence.

        Returns
        -------
        MixClustEvaluator
        """
        names: Sequence[str] = _SHARED_PARAMS
        if estimator._get_value("entityCol"):  # the labelled rows lack the columns of the log
            names = (*OUTPUT_COLS, "outcomeCols", "weightCol", "distance", "scaling")
        shared: dict[str, Any] = {name: estimator._get_value(name) for name in names}
        excluded = estimator._settings.list_columns(
            "entityCol" if estimator._get_value("entityCol") else "excludeCols",
            *("targetCol", "knownLabelCol", "describeCols", "covariateCols"),
        )
        shared["excludeCols"] = excluded or None
        return cls(**shared | params)

    def evaluate(self, dataset: Any, params: ParamMap | None = None) -> float:
        """Score the clusters in `predictionCol`.

        Parameters
        ----------
        dataset : Spark or pandas DataFrame
            Rows that have been labelled.
        params : dict, optional
            Values for this call only, keyed by the evaluator's params or by their names.

        Returns
        -------
        float
            A single cluster has a silhouette of -1.
        """
        return self.copy(params)._evaluate(dataset)

    def _evaluate(self, dataset: Any) -> float:
        settings, metric, label = self._settings, self.getMetricName(), self.getLabelCol()
        if metric != "silhouette":
            columns = label, settings.predictionCol, settings.weightCol
            return compare_columns(dataset, *columns)[metric]
        if self.isSet(self.labelCol):
            settings = replace(settings, excludeCols=[*(settings.excludeCols or ()), label])
        score = compute_column_silhouette(dataset, settings)
        return -1.0 if math.isnan(score) else score  # a search would pick NaN as its best
