"""A model's summary graph as a GraphFrame. The package and its jar are optional."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from scipy import sparse

from mixclust_spark.backends.table import is_connect
from mixclust_spark.errors import MixClustError
from mixclust_spark.merge.graph import build_summary_graph
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.model.fitted import FittedModel

CONNECT_PLUGIN = "org.apache.spark.sql.graphframes.GraphFramesConnect"


def get_jar_coordinate(spark_version: str, connect: bool = False) -> str:
    """Return the Maven coordinate for `spark_version` and the installed graphframes-py."""
    major = spark_version.split(".")[0]
    artifact = "graphframes-connect" if connect else "graphframes"
    return f"io.graphframes:{artifact}-spark{major}_2.13:{_import_graphframes().__version__}"


def build_summary_tables(fitted: FittedModel, neighbours: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the vertex table and the edge table (src < dst) of the summary graph."""
    if not isinstance(neighbours, Integral) or neighbours < 1:
        raise MixClustError(f"neighbours must be an integer of at least 1, not {neighbours!r}.")
    problem, count = ClusteringInput(fitted.summaries, fitted.metric), len(fitted.summaries)
    vertices = {
        "id": np.arange(count),
        "size": fitted.summaries.weights,
        "cluster": fitted.clustering.labels.astype(np.int32),
    }
    graph = build_summary_graph(problem, neighbours) if count > 1 else sparse.csr_matrix((1, 1))
    upper = sparse.triu(graph, format="coo")
    edges = {
        "src": upper.row.astype(np.int64),
        "dst": upper.col.astype(np.int64),
        "weight": upper.data,
        "distance": problem.distances[upper.row, upper.col],
    }
    return pd.DataFrame(vertices), pd.DataFrame(edges)


def to_graph_frame(spark: SparkSession, vertices: pd.DataFrame, edges: pd.DataFrame) -> Any:
    """Build a GraphFrame from `vertices` (column `id`) and `edges` (columns `src` and `dst`)."""
    graphframes = _import_graphframes()
    if not hasattr(spark, "createDataFrame"):
        raise MixClustError(f"toGraphFrame takes a SparkSession; got {type(spark).__name__}.")
    tables = _to_spark(spark, vertices), _to_spark(spark, edges)
    connect = is_connect(spark)
    try:
        graph = graphframes.GraphFrame(*tables)
        if connect:
            graph.triplets.schema  # noqa: B018 - only a request shows if the server has the jar
    except Exception as error:
        if not any(marker in str(error) for marker in ("ClassNotFoundException", "handler")):
            raise
        packages = f"--packages {get_jar_coordinate(spark.version, connect)}"
        hint = (
            f"Start the Connect server with `{packages} --conf "
            f"spark.connect.extensions.relation.classes={CONNECT_PLUGIN}`."
            if connect
            else f"Start Spark with `{packages}`, or put that coordinate in spark.jars.packages "
            "before the session starts."
        )
        raise MixClustError(f"This Spark session has no GraphFrames jar. {hint}") from error
    return graph


def _import_graphframes() -> Any:
    try:
        import graphframes
    except ImportError as error:
        raise MixClustError(
            "A GraphFrame needs the graphframes package. Install mixclust-spark with its `graph` "
            "extra, or run `pip install graphframes-py`."
        ) from error
    return graphframes


def _to_spark(spark: SparkSession, frame: pd.DataFrame) -> DataFrame:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    # Connect cannot infer the schema of an empty table.
    return spark.createDataFrame(table, from_arrow_schema(table.schema))
