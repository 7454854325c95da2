"""The fitted model, with its properties and the methods that label rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mixclust_spark.api.description_methods import DescriptionMethods
from mixclust_spark.api.params import ESTIMATOR_PARAMS, ParamMap
from mixclust_spark.api.revision_methods import RevisionMethods
from mixclust_spark.errors import MixClustError
from mixclust_spark.export.one_row import RowLabeller
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.choice import describe_choice
from mixclust_spark.report.column_plan import build_column_plan
from mixclust_spark.report.explain import explain_rows
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.label import label_table


class MixClustModel(DescriptionMethods, RevisionMethods):
    """The clusters of a table: it labels rows, describes the clusters and follows new data.

    It is made by `MixClust.fit` or `mixclust_spark.load`. It has the estimator's params, of which
    only `asOf`, the output columns, `outcomeCols`, `positiveClasses` and `describeCols` have an
    effect when they are set after the fit. A method that changes the clusters returns a new model.
    """

    _declared = ESTIMATOR_PARAMS
    _row_labeller: tuple[str | None, RowLabeller] | None = None

    def __repr__(self) -> str:
        column_count = len(self._fitted.plan.indices_by_display_name)
        return f"MixClustModel: uid={self.uid}, clusters={self.numClusters}, columns={column_count}"

    @property
    def numClusters(self) -> int:
        """The number of clusters."""
        return len(self._fitted.clustering.ids)

    @property
    def clusterSizes(self) -> dict[int, int]:
        """The rows in each cluster, by id. For a table beyond the sample, close estimates."""
        ids, sizes = self._fitted.clustering.ids, self._fitted.sizes
        return {int(id_): round(size) for id_, size in sorted(zip(ids, sizes, strict=True))}

    @property
    def clusterNames(self) -> dict[int, str]:
        """The names that `rename` gave, by id."""
        return dict(sorted(self._fitted.clustering.names.items()))

    @property
    def choice(self) -> str:
        """Sentences on what was chosen, and why."""
        with use_driver_threads():
            return describe_choice(self._fitted)

    @property
    def verdict(self) -> str:
        """How far the clusters are apart.

        ``"separate"``: there are gaps between them. ``"overlapping"``: they are real, but some
        rows could be in either of two. ``"continuum"``: they partition one continuous
        distribution. ``"none"``: there is one cluster.
        """
        with use_driver_threads():
            return self._fitted.verdict

    @property
    def kScores(self) -> dict[int, float]:
        """The score of each k that was considered, best first."""
        return dict(sorted(self._fitted.clustering.k_scores.items(), key=lambda item: -item[1]))

    @property
    def hierarchy(self) -> pd.DataFrame:
        """The merge tree, with a row for each `node`: the components first, and the root last.

        `left`, `right` and `parent` are nodes, or -1. `k` clusters remain after the merge, at its
        `height`. `rows`, `share` and `clusters` are the size and the cluster ids below the node.
        """
        from mixclust_spark.model.hierarchy import Hierarchy

        return Hierarchy(self._fitted).to_table()

    @property
    def columnPlan(self) -> pd.DataFrame:
        """A table of every `column` with its `role`, `scaling`, `weight` and the `reason`."""
        return build_column_plan(self._current_fit)

    @property
    def inputKinds(self) -> dict[str, str]:
        """The columns that the model reads, each as number, time, text, boolean, array or tags."""
        return {field.name: field.kind for field in self._fitted.input_fields}

    @property
    def alignment(self) -> Alignment | None:
        """What the last refit, update, edit or `alignTo` did to the ids. None for a fresh fit."""
        return self._fitted.alignment

    def transform(self, dataset: Any, params: ParamMap | None = None) -> Any:
        """Label each row with its cluster. On Spark this is lazy, and takes streams.

        Parameters
        ----------
        dataset : DataFrame
            Rows with the columns that the model reads.
        params : dict, optional
            Values for this call only, keyed by params of the model or of its estimator, such as
            ``model.predictionCol``, or by their names.

        Returns
        -------
        DataFrame
            `dataset` unchanged, plus `predictionCol` and those of `nameCol`, `probabilityCol` and
            `outlierCol` that are set. With `entityCol`, one row for each entity, with its id and
            features, takes the place of `dataset`.
        """
        return self.copy(params)._transform(dataset)

    def predict(self, row: Mapping[str, Any]) -> int:
        """Label one row, with no DataFrame and no JVM.

        Parameters
        ----------
        row : dict
            A value for each column that the model reads. None and NaN are missing. With
            `entityCol`, these are the features of one entity, as `transform` names them.

        Returns
        -------
        int
            The id of its cluster.
        """
        # Not a cached_property, which pyspark would evaluate while it looks for params.
        as_of = self._get_value("asOf")
        cached_as_of, labeller = self._row_labeller or (None, None)
        if labeller is None or cached_as_of != as_of:
            labeller = RowLabeller(self._current_fit)
            self._row_labeller = as_of, labeller
        try:
            return labeller(row)
        except MixClustError as error:
            if self._fitted.events is None:
                raise
            raise MixClustError(
                f"{error} With entityCol, predict takes an entity's features. To label events, "
                "call transform."
            ) from None

    def toSQL(self, table: str, dialect: str = "duckdb") -> str:
        """Write the model as one SELECT, which labels a table's rows where the table is.

        Parameters
        ----------
        table : str
            The table or view, as the dialect writes its name, or a dbt ``{{ ref(...) }}``.
        dialect : {"duckdb", "postgres", "spark", "snowflake", "bigquery"}, default "duckdb"

        Returns
        -------
        str
            It selects the table's columns, `predictionCol` and, if it is set, `nameCol`.

        Raises
        ------
        MixClustError
            If the dialect cannot read a column, or the query would exceed its size limit.
        """
        from mixclust_spark.export.sql import to_sql

        return to_sql(self._current_fit, table, dialect)

    def explain(self, df: Any) -> Any:
        """Label each row, and give the label's probability and the row's unusual columns.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads.

        Returns
        -------
        DataFrame
            What `transform` gives, plus `confidence`, which is the label's probability, `runnerUp`
            and `unusualColumns`.
        """
        return explain_rows(self._current_fit, self._prepare_rows(df))

    def _transform(self, dataset: Any) -> Any:
        fitted = self._current_fit
        return label_table(fitted, self._prepare_rows(dataset), fitted.settings.output_cols)
