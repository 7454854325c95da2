"""The model's methods that return another model, or compare tables over time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Self

import pandas as pd

from mixclust_spark.api.base_model import BaseModel
from mixclust_spark.errors import MixClustError
from mixclust_spark.events.conversion import (
    check_row_model,
    to_entity_table,
    to_shared_entity_table,
)
from mixclust_spark.events.fitting import refit_entities
from mixclust_spark.merge.options import SUMMARIZER_OPTIONS
from mixclust_spark.model.edits import merge_clusters, rename_clusters
from mixclust_spark.model.settings import check_timestamp
from mixclust_spark.workflows.align import align_models
from mixclust_spark.workflows.drift import Drift, measure_drift
from mixclust_spark.workflows.finalization import finalize_merge, finalize_recluster
from mixclust_spark.workflows.fit import recluster
from mixclust_spark.workflows.refit import refit_model
from mixclust_spark.workflows.split import split_cluster
from mixclust_spark.workflows.update import update_model


class RevisionMethods(BaseModel):
    def rename(self, names: Mapping[int, str | None]) -> Self:
        """Name clusters. Names last through saves, refits, updates and `alignTo`.

        Parameters
        ----------
        names : dict of int to str
            A name for each id, or None to remove its name. Other clusters keep theirs.

        Returns
        -------
        MixClustModel

        Raises
        ------
        MixClustError
            If an id is unknown, or two clusters would have one name.
        """
        return self._make_successor(rename_clusters(self._current_fit, names))

    def merge(self, *ids: int) -> Self:
        """Make one cluster of several. No other row changes its cluster.

        Parameters
        ----------
        *ids : int
            Two or more. The largest cluster's id survives, with the name of the largest that has
            one.

        Returns
        -------
        MixClustModel
            Its `alignment` says which id survived.
        """
        fitted = self._current_fit
        return self._make_successor(finalize_merge(merge_clusters(fitted, ids), fitted))

    def split(self, id: int, df: Any, k: int = 2) -> Self:
        """Divide one cluster, by this model's method. No other row changes its cluster.

        Parameters
        ----------
        id : int
            The cluster. Its largest part keeps this id and its name, and the others get new ids.
        df : DataFrame
            Rows with the columns that the model reads. Only those in the cluster are used.
        k : int, default 2
            The number of parts.

        Returns
        -------
        MixClustModel
            Its `alignment` has the new ids.

        Raises
        ------
        MixClustError
            If the id is unknown, or the cluster's rows are too few or too alike.
        """
        return self._make_successor(split_cluster(self._current_fit, id, self._prepare_rows(df), k))

    def refit(self, df: Any, force: bool = False) -> Self:
        """Fit the whole current table, starting from this model.

        The params, columns, scales, ids, names and edits are kept. Levels, tags, imputed values
        and the verdict are learned again. Clusters move only as far as their rows have. One
        appears or retires only on clear evidence, even if `k` was given, within `minK` and `maxK`.

        Parameters
        ----------
        df : DataFrame
            All rows as they are now.
        force : bool, default False
            Accept a column that has collapsed to one value, or whose numbers have all moved.

        Returns
        -------
        MixClustModel
            Its `alignment` has the share of rows that moved, and the new and retired ids.

        Raises
        ------
        MixClustError
            If a column is missing or, unless `force` is set, has collapsed or moved as a whole.
        """
        refit = partial(refit_model, force=force)
        return self._make_successor(refit_entities(refit, self._current_fit, df))

    def recluster(
        self,
        k: int | None = None,
        method: str | None = None,
        methodParams: Mapping[str, Any] | None = None,
    ) -> Self:
        """Find clusters again from the stored summaries, reading no data.

        With "auto" or "mixture" and no other change, it cuts `hierarchy`, so that coarser and finer
        clusters nest.

        Parameters
        ----------
        k : int, optional
            The number of clusters. By default it is chosen.
        method : str, optional
            By default, this model's.
        methodParams : dict, optional
            The method's options. By default this model's, unless the method changes.

        Returns
        -------
        MixClustModel
            Its ids start again from 0, and it has no names or edits.
        """
        fitted = self._current_fit
        settings = fitted.settings
        inherited = settings.methodParams or {}
        if method not in (None, settings.method) or methodParams is not None:
            inherited = {name: inherited[name] for name in inherited if name in SUMMARIZER_OPTIONS}
        options = {**inherited, **(methodParams or {})} or None
        settings = replace(settings, k=k, method=method or settings.method, methodParams=options)
        from mixclust_spark.workflows.hierarchy_cut import cut_hierarchy

        result = cut_hierarchy(fitted, settings)
        if result is None and (param := settings.guiding_param):
            raise MixClustError(
                f"These clusters need the values of {param}, which a model does not store. Give "
                "recluster only a k that is in `hierarchy`, or fit again."
            )
        result = result or recluster(fitted, settings)
        return self._make_successor(finalize_recluster(result))

    def findAlternatives(self, df: Any, count: int = 3) -> list[Self]:
        """Find other segmentations that are good, and unlike this one and each other.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads. Only a sample is read.
        count : int, default 3
            The maximum number. Fewer are returned if the table has no other structure.

        Returns
        -------
        list of MixClustModel
            Ordinary models, best first. If `k` was given, each has `k` clusters.
        """
        from mixclust_spark.workflows.alternatives import find_alternatives

        alternatives = find_alternatives(self._current_fit, self._prepare_rows(df), count)
        return [type(self)(fitted) for fitted in alternatives]

    def compareAlternatives(self, alternatives: Sequence[BaseModel], df: Any) -> pd.DataFrame:
        """Show this segmentation and its alternatives side by side.

        Parameters
        ----------
        alternatives : list of MixClustModel
            The result of `findAlternatives`.
        df : DataFrame
            Rows with the columns that the model reads, and its outcomes.

        Returns
        -------
        pandas.DataFrame
            Row 0 is this model. Each row has `k`, the `columns` that drive it, its `verdict`, its
            `overlap` with this model as an adjusted Rand index, its `smallest_share`, and each
            outcome's `min` and `max` over the clusters.
        """
        from mixclust_spark.report.alternatives import compare_models

        if not isinstance(alternatives, Sequence) or not all(
            isinstance(model, BaseModel) for model in alternatives
        ):
            raise MixClustError("alternatives must be a list of models, as findAlternatives gives.")
        models = [model._copy_as_of(self)._current_fit for model in (self, *alternatives)]
        return compare_models(models, self._prepare_rows(df))

    def alignTo(self, previous: BaseModel, df: Any = None) -> Self:
        """Give these clusters the ids and names of an earlier model's clusters that they match.

        Parameters
        ----------
        previous : MixClustModel
            The earlier model. Clusters with no match get ids that it never used.
        df : DataFrame, optional
            The rows of this fit. With them the rows that moved are counted, not estimated.

        Returns
        -------
        MixClustModel
            Its `alignment` says what became of each id.
        """
        if not isinstance(previous, BaseModel):
            raise MixClustError(
                f"alignTo takes a MixClustModel; got {type(previous).__name__}. "
                "Load a saved one with MixClustModel.load(path)."
            )
        fitted, previous_fit = self._current_fit, previous._copy_as_of(self)._current_fit
        rows = to_shared_entity_table(fitted, previous_fit, df)
        return self._make_successor(align_models(fitted, previous_fit, rows))

    def update(self, df: Any, force: bool = False) -> Self:
        """Add appended rows, keeping this model's columns, scales and ids.

        Parameters
        ----------
        df : DataFrame
            Only the new rows. A batch that was added before is skipped, with a warning.
        force : bool, default False
            Accept a column that has collapsed to one value, or whose numbers have all moved.

        Returns
        -------
        MixClustModel
            A model of the old rows and the new ones together.

        Raises
        ------
        MixClustError
            If a column is missing or, unless `force` is set, has collapsed or moved as a whole.
        """
        check_row_model(self._fitted, "update")
        return self._make_successor(update_model(self._current_fit, df, force=force))

    def drift(self, df: Any) -> Drift:
        """Measure how a table differs from the fitted rows, in one pass.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads.

        Returns
        -------
        Drift
            The changes in cluster shares, outliers, nulls, unseen values and distributions.
        """
        fitted = self._current_fit
        return measure_drift(fitted, to_entity_table(fitted, df, at_latest_event=True))

    def computeMigration(
        self,
        before: Any,
        after: Any,
        keyCol: str | None = None,
        beforeAsOf: date | str | None = None,
        afterAsOf: date | str | None = None,
    ) -> pd.DataFrame:
        """Count the keys that moved from each cluster to each other between two snapshots.

        Parameters
        ----------
        before, after : DataFrame
            Two tables with one row for each key, or two event logs. This model labels both.
        keyCol : str, optional
            The column that identifies a row in both. By default, `entityCol`.
        beforeAsOf, afterAsOf : date, datetime or str, optional
            The `asOf` of each snapshot. For an event log the default is its latest event.

        Returns
        -------
        pandas.DataFrame
            Keys by cluster before (rows) and after (columns), with the row "arrived" and the column
            "departed". ``attrs["moved_share"]`` is the share of the keys in both that moved.
        """
        from mixclust_spark.events.snapshots import compare_snapshots

        for name, as_of in {"beforeAsOf": beforeAsOf, "afterAsOf": afterAsOf}.items():
            if as_of is not None:
                check_timestamp(name, as_of)
        before_fit, after_fit = (
            self.copy({"asOf": as_of} if as_of or self._fitted.events else None)._current_fit
            for as_of in (beforeAsOf, afterAsOf)
        )
        return compare_snapshots(before_fit, before, after_fit, after, keyCol)
