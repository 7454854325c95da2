"""Validate an input graph and convert its ids and weights to integers."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from mixclust_spark.errors import MixClustError
from mixclust_spark.graph.ids import (
    is_collated,
    make_key_function,
    quote_identifier,
    select_first_spelling,
    unify_id_types,
)
from mixclust_spark.graph.views import as_view

PREDICTION = "prediction"


@dataclass(frozen=True)
class KeyedGraph:
    """A graph whose vertices have 64-bit keys, called nodes, and whose weights are integers.

    Integer addition is associative, so no result depends on the partitioning.
    """

    vertices: DataFrame  # the input rows, with their key as the last column
    edges: DataFrame  # node, other, weight; isolated vertices have a zero-weight self-loop
    edge_row_count: int  # of the input table
    max_nodes: int


def read_graph(graph: Any, weight_name: str | None, cleanup: ExitStack) -> KeyedGraph:
    vertices, edges = _get_tables(graph)
    fields = [_find_field(edges, name, "edges") for name in ("src", "dst")]
    fields += [] if vertices is None else [_find_field(vertices, "id", "vertices")]
    id_type, (src, dst, *id_column) = unify_id_types(edges, fields)
    weight = F.lit(1.0) if weight_name is None else _get_weight_column(edges, weight_name)
    edges = as_view(edges.select(src, dst, weight).toDF("src", "dst", "weight"), cleanup)
    row_count, max_weight = _check_edges(edges, id_type, weight_name)

    endpoints = edges.select(F.explode(F.array("src", "dst")).alias("id"))
    ids = None if vertices is None else as_view(vertices.select(*id_column).toDF("id"), cleanup)
    distinct = _count_id_occurrences(endpoints, ids, id_type)
    if ids is None and isinstance(id_type, T.IntegralType):
        key, max_nodes = make_key_function(id_type, salt=0), 2 * row_count
    else:
        key, max_nodes = _check_ids(distinct, ids is not None, id_type)

    def with_key(table: DataFrame, id_: Column, name: str) -> DataFrame:
        if not is_collated(id_type):
            return table.withColumn(name, key(id_))
        # No SQL hash function respects the collation, but a join does.
        keys = distinct.select("id", key(F.col("id"))).toDF(f"{name}_id", name)
        return table.join(keys, id_ == F.col(f"{name}_id")).drop(f"{name}_id")

    keyed = with_key(with_key(edges, F.col("src"), "node"), F.col("dst"), "other")
    keyed = keyed.select("node", "other", _quantize_weights(max_weight, row_count).alias("weight"))
    if ids is not None:
        loops = with_key(ids, F.col("id"), "node").selectExpr("node", "node AS other", "0")
        keyed = keyed.union(loops)
    if vertices is None:
        vertices, id_column = distinct.select("id"), [F.col("id")]
    unused_name = "_" * max(map(len, vertices.columns)) + "node"
    return KeyedGraph(with_key(vertices, id_column[0], unused_name), keyed, row_count, max_nodes)


def _get_tables(graph: Any) -> tuple[DataFrame | None, DataFrame]:
    if isinstance(graph, DataFrame):
        return None, graph
    if not isinstance(getattr(graph, "vertices", None), DataFrame):  # graphframes is optional
        raise MixClustError(
            "communities takes a GraphFrame, or a Spark DataFrame of edges with columns `src` and "
            f"`dst`, not {type(graph).__module__}.{type(graph).__name__}."
        )
    if PREDICTION in map(str.lower, graph.vertices.columns):
        raise MixClustError(
            f"The vertices already have a column `{PREDICTION}`. Drop or rename it."
        )
    return graph.vertices, graph.edges


def _find_field(
    table: DataFrame, name: str, role: str, hint: str = "Rename one to"
) -> T.StructField:
    fields = [field for field in table.schema if field.name.lower() == name.lower()]
    if len(fields) != 1:
        cause = "more than one column" if fields else "no column"
        raise MixClustError(
            f"The {role} have {cause} `{name}`. Their columns are {', '.join(table.columns)}. "
            + ("Keep one." if fields else f"{hint} `{name}`.")
        )
    return fields[0]


def _get_weight_column(edges: DataFrame, name: str) -> Column:
    field = _find_field(edges, str(name), "edges", hint="Set weightCol to one of them, not to")
    if not isinstance(field.dataType, T.NumericType):
        raise MixClustError(
            f"weightCol `{name}` is {field.dataType.simpleString()}. Cast it to a number."
        )
    return F.col(quote_identifier(field.name)).cast("double")


def _is_missing(name: str, id_type: T.DataType) -> Column:
    floating = isinstance(id_type, T.FloatType | T.DoubleType)
    return F.isnull(name) | F.isnan(name) if floating else F.isnull(name)


def _check_edges(edges: DataFrame, id_type: T.DataType, name: str | None) -> tuple[int, float]:
    """Raise on invalid edges, and return the row count and the maximum weight."""
    weight = F.col("weight")
    checks = {
        "no `src`. Drop them, or fill in the id": _is_missing("src", id_type),
        "no `dst`. Drop them, or fill in the id": _is_missing("dst", id_type),
        f"a negative weight in `{name}`. Modularity needs weights of 0 or more: drop those edges, "
        "or turn the values into strengths": weight < 0,
        f"a null, NaN or infinite weight in `{name}`. Drop them, or impute the weight": (
            weight.isNull() | F.isnan(weight) | (weight == math.inf)
        ),
    }
    totals = edges.agg(F.count("*"), F.max(weight), *map(F.count_if, checks.values()))
    row_count, max_weight, *counts = totals.collect()[0]
    for message, count in zip(checks, counts, strict=True):
        if count:
            raise MixClustError(f"{count:,} of the {row_count:,} edges have {message}.")
    return row_count, max_weight or 1.0


def _quantize_weights(max_weight: float, row_count: int) -> Column:
    """Scale the weights by the largest power of two that keeps the total degree below 2**62."""
    unit = 2.0 ** (math.frexp(max_weight)[1] - 1)
    return F.ceil(F.col("weight") / unit * 2.0 ** (59 - row_count.bit_length()))


def _count_id_occurrences(
    endpoints: DataFrame, vertex_ids: DataFrame | None, id_type: T.DataType
) -> DataFrame:
    """Return each distinct `id` with its `count` of rows in the vertex table."""
    all_ids = endpoints.withColumn("count", F.lit(0))
    if vertex_ids is not None:
        all_ids = all_ids.union(vertex_ids.withColumn("count", F.lit(1)))
    spelling = select_first_spelling(F.col("id")) if is_collated(id_type) else F.col("id")
    grouped = all_ids.groupBy("id").agg(spelling.alias("spelling"), F.sum("count"))
    return grouped.drop("id").toDF("id", "count")


def _check_ids(
    ids: DataFrame, has_vertex_table: bool, id_type: T.DataType
) -> tuple[Callable[[Column], Column], int]:
    """Raise on invalid vertices, and return a collision-free key function and the id count."""
    checks = {}
    if has_vertex_table:
        checks = {
            "The vertices have a null `id`. Drop those rows.": _is_missing("id", id_type),
            "The vertices repeat {count:,} ids, such as {example!r}. Keep one row for each `id`.": (
                F.col("count") > 1
            ),
            "The edges name {count:,} ids that are not among the vertices, such as {example!r}. "
            "Add those vertices, drop those edges, or pass the edges alone.": F.col("count") == 0,
        }
    # Spark 4.0.0 collects no row at all if a column has a collation.
    example_id = F.col("id").cast("string") if is_collated(id_type) else F.col("id")
    aggregates = [F.struct(F.count_if(f), F.min(F.when(f, example_id))) for f in checks.values()]
    for salt in range(8):
        key = make_key_function(id_type, salt)
        distinct = F.count if isinstance(id_type, T.IntegralType) else F.count_distinct
        node_count, key_count, *results = ids.agg(
            F.count("*"), distinct(key(F.col("id"))), *aggregates
        ).collect()[0]
        for message, (count, example) in zip(checks, results, strict=True):
            if count:
                raise MixClustError(message.format(count=count, example=example))
        if key_count == node_count:
            return key, node_count
    raise MixClustError("Different ids hash to the same key. Give the vertices integer ids.")
