"""The model's methods that describe and score its clusters."""

import warnings
from itertools import compress
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from mixclust_spark.api.base_model import BaseModel
from mixclust_spark.api.report_file import check_report_path, write_report
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.report.column_plan import build_column_plan
from mixclust_spark.report.profile import build_profile, format_dominance_note
from mixclust_spark.report.report_data import ReportData
from mixclust_spark.report.rules import find_rules
from mixclust_spark.report.statistics import ClusterStatistics, describe_clusters
from mixclust_spark.workflows.evaluate import evaluate_model
from mixclust_spark.workflows.stability import compute_stability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixclust_spark.report.plots.canvas import Plots


class DescriptionMethods(BaseModel):
    def profile(self, df: Any = None, predictionCol: str | None = None) -> pd.DataFrame:
        """Describe each cluster.

        Parameters
        ----------
        df : DataFrame, optional
            Rows to count, in one pass. Without them the figures are estimated from the summaries.
        predictionCol : str, optional
            A column of `df` that already holds labels, as integers or text, from any source.
            These are then described, and not the model's own clusters.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster: `rows`, `share`, `description`, the outcomes with their
            intervals, then means and top categories. Its `attrs` hold `exact`, `column_shares`,
            `outcomes`, `notes` and `small_clusters`, whose figures can reveal single rows.
        """
        if predictionCol is not None and df is None:
            raise MixClustError("predictionCol names a column of df, so pass df too.")
        statistics = self._describe_clusters(df, predictionCol)
        if note := format_dominance_note(statistics):
            warnings.warn(note, MixClustWarning, stacklevel=2)
        table = build_profile(statistics, None if predictionCol else self._fitted.clustering)
        labels = statistics.labels or statistics.ids.tolist()
        table.attrs["small_clusters"] = list(compress(labels, ~statistics.disclosable))
        return table

    def rules(self, df: Any, exclusive: bool = False) -> pd.DataFrame:
        """Find a short SQL condition for each cluster, on the table's own columns.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads.
        exclusive : bool, default False
            Give rules of which any row meets exactly one, instead of rules of up to four terms.
            ``attrs["agreement"]`` is then the share of rows that meet their own cluster's rule.

        Returns
        -------
        pandas.DataFrame
            For each `cluster`, a `rule` in Spark SQL. Its `precision` is the
            share of the rows that meet it which are in the cluster, and its `recall` is the share
            of the cluster's rows that meet it. Both are counted over all of `df`.
        """
        return find_rules(self._current_fit, self._prepare_rows(df), exclusive)

    def stability(self, df: Any) -> pd.DataFrame:
        """Find which clusters recur when the rows are resampled and clustered afresh.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster. `stability` is its mean Jaccard index, from 0 to 1, with the
            cluster most like it. `reading` is "stable", "doubtful" or "accidental".
            `confusedWith` is the cluster that its rows are most often put with, or -1.
        """
        return compute_stability(self._current_fit, self._prepare_rows(df))

    def evaluate(self, df: Any, labelCol: str | None = None) -> dict[str, float]:
        """Score the clusters of a table.

        Parameters
        ----------
        df : DataFrame
            Rows with the columns that the model reads.
        labelCol : str, optional
            A column of known classes to compare the clusters with.

        Returns
        -------
        dict of str to float
            `silhouette` on the model's distance and, given `labelCol`, `ari`, `nmi` and `purity`.
        """
        return evaluate_model(self._current_fit, self._prepare_rows(df, labelCol), labelCol)

    def plot(self, df: Any = None) -> "Plots":
        """Draw the clusters.

        Parameters
        ----------
        df : DataFrame, optional
            Rows to count, which makes the profiles exact.

        Returns
        -------
        dict of str to matplotlib.figure.Figure
            `map`, `profiles` and, from three clusters, `hierarchy`; and what the method has of
            `scores`, `tree` and `decision`.
        """
        from mixclust_spark.report.layout import compute_map_layout
        from mixclust_spark.report.plots import plot_fit
        from mixclust_spark.report.plots.clusters import plot_profiles

        plots = plot_fit(self._current_fit, compute_map_layout(self._current_fit))
        plots["profiles"] = plot_profiles(self._describe_clusters(df))
        return plots

    def plotMigration(self, migration: pd.DataFrame) -> "Figure":
        """Draw the flows between the clusters of two snapshots.

        Parameters
        ----------
        migration : pandas.DataFrame
            A result of `computeMigration`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from mixclust_spark.report.plots.migration import plot_migration

        if "departed" not in getattr(migration, "columns", ()):
            raise MixClustError("plotMigration takes a result of computeMigration.")
        return plot_migration(migration, self._fitted.clustering.names)

    def report(
        self, path: str | PathLike[str] | None = None, df: Any = None, overwrite: bool = False
    ) -> str | None:
        """Make one self-contained HTML page about the clusters.

        Parameters
        ----------
        path : str or path-like, optional
            A file on this machine to write.
        df : DataFrame, optional
            Rows to count. Without them the figures are estimated from the summaries, and there
            are no rules, outcomes or stability.
        overwrite : bool, default False
            Whether to replace a file that exists.

        Returns
        -------
        str or None
            The page, if there is no `path`.
        """
        target = None if path is None else check_report_path(path, overwrite)
        page, _ = self._render_report(df)
        if target is None:
            return page
        write_report(target, page)
        return None

    def toGraphFrame(self, spark: Any, neighbours: int = 10) -> Any:
        """Give the graph of the summaries. It needs the `graph` extra and the GraphFrames jar.

        Parameters
        ----------
        spark : pyspark.sql.SparkSession
            The session that is to hold it.
        neighbours : int, default 10
            Each summary is joined to this many of its nearest.

        Returns
        -------
        graphframes.GraphFrame
            Vertices have `id`, `size` and `cluster`; edges `src`, `dst`, `weight` and `distance`.
        """
        from mixclust_spark.graph.graphframes import build_summary_tables, to_graph_frame

        return to_graph_frame(spark, *build_summary_tables(self._fitted, neighbours))

    def _describe_clusters(self, df: Any = None, label_col: str | None = None) -> ClusterStatistics:
        return describe_clusters(self._current_fit, self._prepare_rows(df, label_col), label_col)

    def _render_report(self, df: Any) -> tuple[str, ClusterStatistics]:
        """Return the page, and the statistics that it shows."""
        from mixclust_spark.report.page import render_full_report

        data = ReportData.from_model(self._current_fit, self._prepare_rows(df))
        return render_full_report(data, build_column_plan(self._current_fit)), data.statistics

    def _repr_html_(self) -> str:
        from mixclust_spark.report.page import render_compact_report

        return render_compact_report(self._current_fit, describe_clusters(self._current_fit))
