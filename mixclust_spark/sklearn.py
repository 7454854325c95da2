"""The estimator as a scikit-learn clusterer."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from mixclust_spark.api import estimator
from mixclust_spark.errors import MixClustError
from mixclust_spark.model.settings import RESERVED_REASONS

# Output column names that do not collide with a user's columns.
_LABELS, _PROBABILITIES = "mixclust label", "mixclust probabilities"


class MixClust(ClusterMixin, BaseEstimator):
    """Cluster the rows of a table of numbers and categories, with no encoder, scaler or k.

    It takes pandas and Polars frames, Arrow tables and arrays. An array's columns are named by
    their positions, from 0, and `predict` matches columns by position. Each param is that of
    `mixclust_spark.MixClust` in snake case, and gives the same clusters.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row that was fitted. With `entity_col` it is that of the row's entity,
        or -1 if it has none.
    n_clusters_ : int
        The number of clusters. Their ids run from 0, the largest first.
    model_ : MixClustModel
        The fitted model, with its profiles, report and SQL.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where all the columns have names.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        min_k: int = 1,
        max_k: int | None = None,
        input_cols: Sequence[str] | None = None,
        exclude_cols: Sequence[str] | None = None,
        categorical_cols: Sequence[str] | None = None,
        ordinal_cols: Mapping[str, Sequence[Any]] | None = None,
        tag_cols: Sequence[str] | None = None,
        cyclic_cols: Mapping[str, float] | None = None,
        geo_cols: Sequence[Sequence[str]] | None = None,
        column_groups: Mapping[str, Sequence[str]] | None = None,
        relative_cols: Sequence[str] | Sequence[Sequence[str]] | None = None,
        plain_cols: Sequence[str] | None = None,
        missing_values: Mapping[str, Sequence[Any]] | None = None,
        as_of: date | str | None = None,
        column_weights: Mapping[str, float] | None = None,
        weight_col: str | None = None,
        weights_are_counts: bool = False,
        outcome_cols: Sequence[str] | None = None,
        positive_classes: Mapping[str, Any] | None = None,
        describe_cols: Sequence[str] | None = None,
        covariate_cols: Sequence[str] | None = None,
        target_col: str | None = None,
        target_weight: float | None = None,
        known_label_col: str | None = None,
        entity_col: str | None = None,
        time_col: str | None = None,
        method: str = "auto",
        summarizer: str = "one_pass",
        distance: str = "auto",
        scaling: str = "auto",
        max_summaries: int = 1000,
        min_cluster_size: float | None = None,
        max_cluster_size: float | None = None,
        seed: int = 0,
        method_params: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = dict(locals())
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: object = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to cluster.
        y : array-like of shape (n_samples,), optional
            The values of `target_col`, or else of `known_label_col`, if `X` lacks that column.
            Otherwise it is ignored.

        Returns
        -------
        self
        """
        frame, params = self._validate_frame(X, reset=True), self.get_params()
        if y is not None:
            frame = self._append_guide_column(frame, y)
        try:
            camel_case_params = {
                re.sub("_(.)", lambda m: m[1].upper(), name): params[name] for name in params
            }
            self.model_ = estimator.MixClust(**camel_case_params).fit(frame)
        except MixClustError as error:
            raise type(error)(_to_snake_case(str(error), params)) from None
        self.n_clusters_, self.labels_ = self.model_.numClusters, self._predict_labels(frame)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Label each row with its cluster.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that were fitted. A DataFrame may lack the target, the known
            labels, the outcomes and the described columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return self._predict_labels(self._validate_frame(X, reset=False))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each cluster, for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that were fitted.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters_)
        """
        check_is_fitted(self)
        columns = {"predictionCol": _LABELS, "probabilityCol": _PROBABILITIES}
        frame = self._validate_frame(X, reset=False)
        labelled = self._transform_frame(frame, columns)
        probabilities = np.array(nw.from_native(labelled)[_PROBABILITIES].to_list()).reshape(
            -1, self.n_clusters_
        )
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return self._broadcast_to_events(frame, labelled, probabilities, np.nan)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _predict_labels(self, frame: Any) -> np.ndarray:
        labelled = self._transform_frame(frame, {"predictionCol": _LABELS})
        return self._broadcast_to_events(frame, labelled, np.asarray(labelled[_LABELS]), -1)

    def _transform_frame(self, frame: Any, params: Mapping[str, Any]) -> Any:
        as_of = {} if self.as_of is None else {"asOf": self.as_of}
        return self.model_.transform(frame, {**params, **as_of})

    def _broadcast_to_events(
        self, frame: Any, labelled: Any, values: np.ndarray, fill: float
    ) -> np.ndarray:
        """Give each event the `values` of its entity in `labelled`, or `fill` if it has none."""
        if self.entity_col is None:
            return values
        entity_ids, event_ids = (_get_column(table, self.entity_col) for table in (labelled, frame))
        padded = np.concatenate([values, np.full((1, *values.shape[1:]), fill, values.dtype)])
        return padded[entity_ids.get_indexer(event_ids)]

    def _append_guide_column(self, frame: Any, y: Any) -> Any:
        table = nw.from_native(frame, eager_only=True)
        present = {str(label).lower() for label in table.columns}
        for name in (self.target_col, self.known_label_col):
            if name is not None and str(name).lower() not in present:
                check_consistent_length(frame, y)
                values = pa.array(pd.Series(np.asarray(y, object).ravel()), from_pandas=True)
                if isinstance(frame, pd.DataFrame):
                    return frame.assign(**{str(name): pd.arrays.ArrowExtensionArray(values)})
                return table.to_arrow().append_column(str(name), values)
        return frame

    def _lacks_only_reserved_columns(self, X: Any) -> bool:
        """Whether `X` has the named columns of the fit, except some that labelling never reads."""
        names, fitted_names = (
            list(nw.from_native(X).columns),
            getattr(self, "feature_names_in_", ()),
        )
        reserved = {name.lower() for name in self.model_._settings.list_columns(*RESERVED_REASONS)}
        expected = [name for name in fitted_names if name in names or name.lower() not in reserved]
        return len(names) < len(fitted_names) and names == expected

    def _validate_frame(self, X: Any, reset: bool) -> Any:
        """Match the columns of `X` to those of the fit by position, as scikit-learn does."""
        if isinstance(X, list | tuple):  # numpy would turn the numbers of mixed rows into text
            X = np.array(X, object)
        is_frame = nw.dependencies.is_into_dataframe(X)
        if is_frame and not reset and self._lacks_only_reserved_columns(X):
            return X
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False
        )
        X = X if is_frame else pd.DataFrame(X).infer_objects()
        if isinstance(X, pd.DataFrame):
            self._column_labels: Any = X.columns if reset else self._column_labels
            return X.set_axis(self._column_labels, axis=1)
        frame = nw.from_native(X, eager_only=True)
        if reset:
            self._column_labels = frame.columns
        names = map(str, self._column_labels)
        return frame.rename(dict(zip(frame.columns, names, strict=True))).to_native()


def _get_column(frame: Any, name: str) -> pd.Index:
    table = nw.from_native(frame, eager_only=True)
    labels = {str(label).lower(): label for label in table.columns}
    if str(name).lower() not in labels:
        raise MixClustError(f"entity_col must name a top-level column; got {name!r}. Unnest it.")
    return pd.Index(table.get_column(labels[str(name).lower()]).to_list())


def _to_snake_case(message: str, params: Mapping[str, Any]) -> str:
    def convert_name(match: re.Match[str]) -> str:
        name = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), match[0])
        return name if name in params else match[0]

    return re.sub(r"(?<!')\b[a-z]+[A-Z]\w*", convert_name, message)
