"""The estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any, ClassVar, Self, overload

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.api.params import ESTIMATOR_PARAMS, ParamMap, capture_params
from mixclust_spark.api.persistence import Persistent
from mixclust_spark.events.fitting import fit_entities
from mixclust_spark.model.settings import Settings
from mixclust_spark.workflows.fit import fit


class MixClust(Persistent):
    """Cluster the rows of a Spark, pandas, Polars or Arrow table of numbers and categories.

    It needs no indexer, scaler or k: ``MixClust().fit(df).transform(df)``. Each param also has a
    setter and a getter, such as `setK` and `getK`.

    Parameters
    ----------
    inputCols : list of str, optional
        The columns to use. By default, every usable one.
    excludeCols : list of str, optional
        Columns to leave out.
    categoricalCols : list of str, optional
        Columns to treat as categories, whatever their type.
    ordinalCols : dict of str to list, optional
        For each ordered category, its levels, lowest first.
    tagCols : list of str, optional
        Columns that hold sets: arrays of strings, or text with a separator. Arrays and clearly
        delimited text are detected by default.
    cyclicCols : dict of str to float, optional
        For each periodic column, its period, such as 24 for hours. Hours, weekdays, months and
        bearings are detected where both name and values agree.
    geoCols : list of pairs of str, optional
        Pairs of latitude and longitude columns. They are detected where names and values agree.
    columnGroups : dict of str to list of str, optional
        Columns that count as one block, under a name that `columnWeights` takes.
    relativeCols : list of str, or several such lists, optional
        Columns to compare within the row: amounts as shares of its total, and ratings as
        distances from its mean.
    plainCols : list of str, optional
        Columns that must not be detected as tags, a cycle, coordinates or a block.
    missingValues : dict of str to list, optional
        For each column, the values that mean "unknown". No other code is then guessed for it.
    asOf : date, datetime or str, optional
        The time from which ages are measured. With it, each date or timestamp column is used as
        an age. Without it, such columns are left out unless `inputCols` names them or no other
        column is usable. It can be set again on the model.
    columnWeights : dict of str to float, optional
        A factor on a column's distances: 1 is ordinary, and 0 leaves it out. By default the
        weights are learned from the data.
    weightCol : str, optional
        A column of row weights. A row of weight 3 counts as three rows in sizes and means, but the
        scale of the weights is no evidence for clusters.
    weightsAreCounts : bool, default False
        The weights count observations, as in an aggregated table, and so are evidence too.
    outcomeCols : list of str, optional
        Columns such as churn or revenue. They are never clustered on, and `profile` and `report`
        give each one's mean or rate by cluster, with an interval.
    positiveClasses : dict of str to str, number or bool, optional
        For each outcome, the value whose rate and lift are reported.
    describeCols : list of str, optional
        Columns such as demographics. They are never clustered on, and `profile` and `report`
        describe them where the clusters differ in them.
    covariateCols : list of str, optional
        Columns to adjust for, such as a site. The clusters are the differences that these do not
        explain. Rows need these columns to be labelled.
    targetCol : str, optional
        A binary, numeric or categorical outcome in which the clusters should differ. It guides the
        fit, and is never read at labelling.
    targetWeight : float, optional
        How strongly `targetCol` guides the fit, against the similarity of a cluster's rows. By
        default it is 1, and 0 gives an unguided fit.
    knownLabelCol : str, optional
        A column with the cluster of the few rows for which it is known, and null elsewhere. Its
        values become cluster names.
    entityCol : str, optional
        The id of the entity, such as a customer, in a table of events. The events are aggregated,
        and the entities are clustered.
    timeCol : str, optional
        The date or timestamp of each event. It needs `entityCol`.
    k : int, optional
        The number of clusters. By default it is chosen from the data.
    minK : int, default 1
        The minimum chosen number of clusters.
    maxK : int, optional
        The maximum chosen number of clusters. By default it is 200 for "auto" and "mixture".
    method : str, default "auto"
        How summaries are merged into clusters: "auto", "chameleon", "density_peaks",
        "modularity", "annce", "ppa_fusion", "consensus" or "mixture".
    summarizer : {"one_pass", "ppa"}, default "one_pass"
        How rows are reduced to summaries.
    distance : {"auto", "summary", "dominance", "cooccurrence"}, default "auto"
        How rows are compared.
    scaling : {"auto", "standard", "minmax", "none"}, default "auto"
        How numbers are brought to one scale.
    maxSummaries : int, default 1000
        The maximum number of summaries on the driver.
    minClusterSize : int or float, optional
        The minimum rows in a cluster or, below 1, its minimum share of the rows. With `k`, "auto"
        and "mixture" move borders to meet it. Otherwise smaller clusters join their neighbours.
    maxClusterSize : int or float, optional
        The maximum rows in a cluster or, below 1, its maximum share of the rows.
    seed : int, default 0
        The seed of every random choice.
    methodParams : dict, optional
        The method's options, by name.
    predictionCol : str, default "prediction"
        The output column for the cluster id.
    nameCol : str, optional
        An output column for the name that `rename` gave the cluster, or else "Cluster" and its id.
    probabilityCol : str, optional
        An output column for an array of each cluster's probability, in ascending order of id.
    outlierCol : str, optional
        An output column for an outlier score from 0 to 1, where higher is more anomalous.
    """

    _declared = ESTIMATOR_PARAMS
    _saved_kind = "MixClust"
    _record_type = Settings
    _model_type: ClassVar[type[MixClustModel]] = MixClustModel

    @capture_params
    def __init__(
        self,
        *,
        inputCols: Sequence[str] | None = None,
        excludeCols: Sequence[str] | None = None,
        categoricalCols: Sequence[str] | None = None,
        ordinalCols: Mapping[str, Sequence[Any]] | None = None,
        tagCols: Sequence[str] | None = None,
        cyclicCols: Mapping[str, float] | None = None,
        geoCols: Sequence[Sequence[str]] | None = None,
        columnGroups: Mapping[str, Sequence[str]] | None = None,
        relativeCols: Sequence[str] | Sequence[Sequence[str]] | None = None,
        plainCols: Sequence[str] | None = None,
        missingValues: Mapping[str, Sequence[Any]] | None = None,
        asOf: date | str | None = None,
        columnWeights: Mapping[str, float] | None = None,
        weightCol: str | None = None,
        weightsAreCounts: bool = False,
        outcomeCols: Sequence[str] | None = None,
        positiveClasses: Mapping[str, Any] | None = None,
        describeCols: Sequence[str] | None = None,
        covariateCols: Sequence[str] | None = None,
        targetCol: str | None = None,
        targetWeight: float | None = None,
        knownLabelCol: str | None = None,
        entityCol: str | None = None,
        timeCol: str | None = None,
        k: int | None = None,
        minK: int = 1,
        maxK: int | None = None,
        method: str = "auto",
        summarizer: str = "one_pass",
        distance: str = "auto",
        scaling: str = "auto",
        maxSummaries: int = 1000,
        minClusterSize: float | None = None,
        maxClusterSize: float | None = None,
        seed: int = 0,
        methodParams: Mapping[str, Any] | None = None,
        predictionCol: str = "prediction",
        nameCol: str | None = None,
        probabilityCol: str | None = None,
        outlierCol: str | None = None,
    ) -> None:
        super().__init__()

    @overload
    def fit(self, dataset: Any, params: ParamMap | None = None) -> MixClustModel: ...

    @overload
    def fit(self, dataset: Any, params: Sequence[ParamMap]) -> list[MixClustModel]: ...

    def fit(self, dataset: Any, params: Any = None) -> Any:
        """Find the clusters of a table.

        Parameters
        ----------
        dataset : DataFrame
            The rows to cluster.
        params : dict or list of dict, optional
            Values for this call only, keyed by params such as ``estimator.k``, or by their names.

        Returns
        -------
        MixClustModel or list of MixClustModel
            A list of dicts gives a model for each.
        """
        if isinstance(params, list | tuple):
            return [self.fit(dataset, param_map) for param_map in params]
        return self.copy(params)._fit(dataset)

    def _fit(self, dataset: Any) -> Any:
        fitted = fit_entities(fit, dataset, self._settings)
        # As in MLlib, a model has its estimator's uid, and so accepts the estimator's params.
        return self._model_type(fitted)._resetUid(self.uid)

    def _to_record(self) -> Settings:
        return self._settings

    @classmethod
    def _from_record(cls, record: Settings) -> Self:
        return cls(**asdict(record))
