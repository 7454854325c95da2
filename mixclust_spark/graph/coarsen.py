"""A graph stored in Spark, with contraction, local moving and modularity."""

import math
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from mixclust_spark.backends.spark.tasks import suppress_pandas_warning
from mixclust_spark.graph.local_moving import MESSAGE_SCHEMA, LocalMoving
from mixclust_spark.graph.transfer import LABEL_SCHEMA

ENTRIES_PER_BLOCK = 1_000_000


@dataclass(frozen=True)
class SparkGraph:
    """An undirected weighted graph. Label tables have the columns `node` and `label`."""

    edges: DataFrame  # node <= other, weight; one row per pair, and a self-loop for every node
    node_count: int
    edge_count: int  # excluding self-loops
    total_degree: int

    @classmethod
    def from_edges(cls, edges: DataFrame) -> "SparkGraph":
        """Sum the weights of repeated and reversed edges, and count the nodes and edges."""
        low, high = F.least("node", "other"), F.greatest("node", "other")
        zero = F.lit(0).cast("long")
        rows = [(low, high, F.col("weight")), (low, low, zero), (high, high, zero)]
        named = [F.struct(a.alias("node"), b.alias("other"), w.alias("weight")) for a, b, w in rows]
        edges = (
            edges.select(F.inline(F.array(*named)))
            .groupBy("node", "other")
            .agg(F.sum("weight").alias("weight"))
            .where("node = other OR weight > 0")
        )
        counts = edges.agg(F.count("*"), F.count_if(F.expr("node = other")), F.sum("weight"))
        pair_count, node_count, weight = counts.collect()[0]
        return cls(edges, node_count, pair_count - node_count, 2 * (weight or 0))

    def create_singleton_labels(self) -> DataFrame:
        return self.edges.where("node = other").select("node", F.col("node").alias("label"))

    def contract_groups(self, labels: DataFrame) -> "SparkGraph":
        return SparkGraph.from_edges(
            relabel_column(relabel_column(self.edges, "node", labels), "other", labels)
        )

    def drop_isolated_nodes(self) -> DataFrame:
        """Return the edges without the self-loops of isolated nodes."""
        links = self.edges.where("node != other")
        endpoints = links.select(F.explode(F.array("node", "other")).alias("node"))
        return links.union(self.edges.where("node = other").join(endpoints, "node", "left_semi"))

    def move_nodes(
        self, labels: DataFrame | None, iterations: int, resolution: float, seed: int
    ) -> DataFrame:
        """Return the labels after local moving from `labels`, or from singletons if None."""
        entries = self._build_adjacency().withColumn("label", F.col("other"))
        if labels is not None:
            entries = relabel_column(entries, "label", labels)
        blocks = math.ceil((self.node_count + 2 * self.edge_count) / ENTRIES_PER_BLOCK)
        moving = LocalMoving(blocks, self.total_degree or 1, resolution, seed)

        def run_superstep(messages: DataFrame, iteration: int) -> DataFrame:
            step, schema = (
                (moving.run_iteration, MESSAGE_SCHEMA)
                if iteration < iterations
                else (moving.run_last_iteration, LABEL_SCHEMA)
            )

            def process_block(block: pa.Table) -> pa.Table:
                return step(block, iteration)

            # An explicit partition count stops Spark from coalescing blocks by their packed size.
            grouped = messages.repartition(blocks, "block").groupBy("block")
            return grouped.applyInArrow(process_block, schema)

        with suppress_pandas_warning():
            messages = entries.mapInArrow(moving.send_initial_messages, MESSAGE_SCHEMA)
            return reduce(run_superstep, range(iterations + 1), messages)

    def compute_modularity(self, labels: DataFrame, resolution: float) -> float:
        entries = relabel_column(
            relabel_column(self._build_adjacency(), "node", labels), "other", labels
        )
        internal = F.sum(F.when(F.expr("node = other"), F.col("weight"))).alias("inside")
        degree = F.sum("weight").cast("decimal(19, 0)").alias("degree")
        sums = entries.groupBy("node").agg(internal, degree)
        inner, squares = sums.agg(F.sum("inside"), F.sum(F.expr("degree * degree"))).collect()[0]
        total = self.total_degree or 1
        return (inner or 0) / total - resolution * (int(squares or 0) / total**2)

    def _build_adjacency(self) -> DataFrame:
        """Return the adjacency entries: edges in both directions, self-loops at double weight."""
        both_ways = F.expr(
            "IF(node = other, array(struct(node, other, 2 * weight AS weight)), "
            "array(struct(node, other, weight), struct(other AS node, node AS other, weight)))"
        )
        return self.edges.select(F.inline(both_ways))


def relabel_column(table: DataFrame, column: str, labels: DataFrame) -> DataFrame:
    """Replace the nodes in `column` by their labels. Nodes without a label are unchanged."""
    joined = table.join(labels.toDF(column, "new"), column, "left")
    new_label = F.coalesce("new", column).alias(column)
    return joined.select([new_label if name == column else name for name in table.columns])


def renumber_by_size(labels: DataFrame) -> DataFrame:
    """Number communities from 0 by descending size, breaking ties by their lowest node."""
    counts = labels.groupBy("label").agg(F.count("*").alias("size"), F.min("node").alias("first"))
    # The constant partition key gives one global window without Spark's warning.
    ranking = Window.partitionBy(F.col("size") > 0).orderBy(F.desc("size"), "first")
    return relabel_column(labels, "label", counts.select("label", F.row_number().over(ranking) - 1))
