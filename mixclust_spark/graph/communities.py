"""Community detection: coarsen a large graph on the executors, then merge on the driver."""

from contextlib import ExitStack
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from mixclust_spark.errors import MixClustError
from mixclust_spark.graph.coarsen import SparkGraph, relabel_column, renumber_by_size
from mixclust_spark.graph.keyed_graph import PREDICTION, KeyedGraph, read_graph
from mixclust_spark.graph.transfer import to_matrix, upload_labels
from mixclust_spark.graph.views import as_view
from mixclust_spark.merge.network import find_communities
from mixclust_spark.merge.network.graph import validate_resolution
from mixclust_spark.progress import log_stage

MAX_DRIVER_EDGES = 5_000_000
# Above this node count, labels are not collected, and each action recomputes them.
MAX_DRIVER_LABELS = 10_000_000
MAX_LEVELS = 8
COARSENING_ITERATIONS = 8
REFINEMENT_ITERATIONS = 10


def communities(
    graph: Any,
    weightCol: str | None = None,
    resolution: float = 1.0,
    seed: int = 0,
    *,
    maxDriverEdges: int = MAX_DRIVER_EDGES,
) -> DataFrame:
    """Find the communities of a graph by maximising modularity.

    Parameters
    ----------
    graph : GraphFrame, or DataFrame of edges with columns `src` and `dst`
        Ids may be of any type but maps. Direction is ignored, and repeated edges add up.
    weightCol : str, optional
        A numeric column of the edges. Without it, each edge weighs 1.
    resolution : float, default=1.0
        A higher value gives smaller communities.
    seed : int, default=0
        Seeds the order in which vertices move.
    maxDriverEdges : int, default=5_000_000
        A graph with more distinct edges is first coarsened on the executors.

    Returns
    -------
    DataFrame
        The vertices and their `prediction`, which counts from 0, largest community first. The
        modularity is its `modularity` attribute, and is in the metadata of `prediction` too.
    """
    resolution = validate_resolution(resolution)
    if not isinstance(seed, Integral):
        raise MixClustError(f"seed must be an integer, not {seed!r}.")
    if not isinstance(maxDriverEdges, Integral) or maxDriverEdges < 1:
        raise MixClustError(
            f"maxDriverEdges must be an integer of at least 1, not {maxDriverEdges!r}."
        )
    with ExitStack() as cleanup:
        with log_stage("Checking the graph"):
            source = read_graph(graph, weightCol, cleanup)
        labels, modularity = _partition_graph(
            source, resolution, int(seed), int(maxDriverEdges), cleanup
        )
        key = source.vertices.columns[-1]
        labels = as_view(labels, cleanup).toDF(key, "label")
        prediction = (
            F.col("label").cast("int").alias(PREDICTION, metadata={"modularity": modularity})
        )
        result = as_view(
            source.vertices.join(labels.select(key, prediction), key, "left").drop(key)
        )
    result.modularity = modularity
    return result


def _partition_graph(
    source: KeyedGraph, resolution: float, seed: int, max_edges: int, cleanup: ExitStack
) -> tuple[DataFrame, float]:
    edges, max_nodes = source.edges, max(2 * max_edges, MAX_DRIVER_LABELS)
    if source.edge_row_count > max_edges or source.max_nodes > max_nodes:
        with log_stage("Counting distinct edges"):
            graph = SparkGraph.from_edges(edges)
        if graph.edge_count > max_edges or graph.node_count > max_nodes:
            return _partition_large_graph(graph, resolution, seed, max_edges, cleanup)
        edges = graph.edges
    with log_stage("Merging communities"):
        nodes, adjacency = _collect_adjacency(edges)
        labels, modularity = find_communities(adjacency, None, resolution, seed)
    return upload_labels(edges.sparkSession, np.column_stack([nodes, labels])), modularity


def _partition_large_graph(
    graph: SparkGraph, resolution: float, seed: int, max_edges: int, cleanup: ExitStack
) -> tuple[DataFrame, float]:
    def materialize_labels(labels: DataFrame, node_count: int) -> DataFrame:
        """Collect and upload `labels` if they fit on the driver, since Connect may not cache."""
        if node_count <= MAX_DRIVER_LABELS:
            labels = upload_labels(labels.sparkSession, to_matrix(labels.toArrow()))
        return as_view(labels, cleanup)

    labels, coarse = graph.create_singleton_labels(), graph
    for level in range(MAX_LEVELS):
        if coarse.edge_count <= max_edges:
            break
        with log_stage(f"Coarsening {coarse.edge_count:,} edges"):
            groups = coarse.move_nodes(None, COARSENING_ITERATIONS, resolution, seed + level)
            groups = materialize_labels(groups, coarse.node_count)
            finer, coarse = coarse, coarse.contract_groups(groups)
            labels = relabel_column(labels, "label", groups)
        if coarse.node_count == finer.node_count:
            break  # No merge increases modularity, so the driver has nothing to merge.
    if coarse.edge_count <= max_edges:
        with log_stage("Merging communities"):
            labels = relabel_column(labels, "label", _merge_on_driver(coarse, resolution, seed))

    with log_stage("Moving single vertices"):
        labels = materialize_labels(labels, graph.node_count)
        refined = materialize_labels(
            graph.move_nodes(labels, REFINEMENT_ITERATIONS, resolution, seed - 1), graph.node_count
        )
        # Simultaneous moves can lower modularity although each one alone would raise it.
        modularity = graph.compute_modularity(labels, resolution)
        if (refined_modularity := graph.compute_modularity(refined, resolution)) > modularity:
            labels, modularity = refined, refined_modularity
        return materialize_labels(renumber_by_size(labels), graph.node_count), modularity


def _merge_on_driver(coarse: SparkGraph, resolution: float, seed: int) -> DataFrame:
    """Cluster the non-isolated nodes on the driver. Each label is a node of its community."""
    nodes, adjacency = _collect_adjacency(coarse.drop_isolated_nodes())
    # Isolated nodes contribute only to the total degree, which is equivalent to scaling the
    # resolution.
    proportion = adjacency.sum() / coarse.total_degree if len(nodes) else 1.0
    labels = find_communities(adjacency, None, resolution * proportion, seed).labels
    roots = nodes[np.unique(labels, return_index=True)[1]]
    return upload_labels(coarse.edges.sparkSession, np.column_stack([nodes, roots[labels]]))


def _collect_adjacency(table: DataFrame) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the sorted nodes and the adjacency matrix of a table of node, other and weight."""
    edges = to_matrix(table.toArrow())
    codes, nodes = pd.factorize(edges[:, :2].ravel(), sort=True)
    directed = sparse.csr_matrix((edges[:, 2], (codes[::2], codes[1::2])), (len(nodes), len(nodes)))
    return nodes, directed + directed.T
