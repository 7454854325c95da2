"""Communities on four classic graphs, and on a generated one beside two baselines.

python -m benchmarks.communities --data DIRECTORY   # DIRECTORY/graphs/karate.csv and so on
python -m benchmarks.communities --edges 2000000
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import igraph
import pandas as pd
from graphframes import GraphFrame
from pyspark.sql import SparkSession

from benchmarks.graphs import (
    BEST_KNOWN_MODULARITY,
    build_adjacency,
    generate_planted_edges,
    run_plain_cnm,
)
from mixclust_spark import communities
from tests.jars import fetch_graphframes_jars


def measure_classic_graphs(spark, directory):
    for name, best in BEST_KNOWN_MODULARITY.items():
        edges = pd.read_csv(directory / "graphs" / f"{name}.csv", header=0, names=["src", "dst"])
        modularity = communities(spark.createDataFrame(edges)).modularity
        cnm = run_plain_cnm(build_adjacency(edges)).modularity
        print(
            f"{name:9} Q {modularity:.4f}  best known {best:.4f}  plain CNM {cnm:.4f}", flush=True
        )


def measure_generated_graph(spark, scratch, options):
    """Spark's runs are timed from Parquet to Parquet. igraph scores every result."""
    frame = generate_planted_edges(options.edges, options.degree, options.mixing)
    frame.to_parquet(scratch / "edges.parquet", row_group_size=250_000)
    network = igraph.Graph(edges=frame.to_numpy())
    edges, vertices = (
        spark.read.parquet(str(scratch / "edges.parquet")),
        spark.range(network.vcount()),
    )
    # GraphX already sends labels both ways along an edge.
    graph = GraphFrame(vertices, edges)
    runs = {
        "communities": lambda: communities(graph),
        "communities, coarsened": lambda: communities(graph, maxDriverEdges=options.edges // 20),
    }
    for rounds in options.rounds:
        runs[f"label propagation, {rounds} rounds"] = lambda n=rounds: graph.labelPropagation(n)

    random.seed(0)
    leiden = network.community_leiden("modularity", n_iterations=-1).modularity
    print(f"{network.vcount():,} vertices, {network.ecount():,} edges; Leiden's Q {leiden:.4f}")
    reference_seconds = None
    for name, run in runs.items():
        started = time.perf_counter()
        run().toDF("id", "label").write.parquet(str(scratch / "labels"), mode="overwrite")
        seconds = time.perf_counter() - started
        reference_seconds = reference_seconds or seconds
        labels = pd.read_parquet(scratch / "labels").sort_values("id").label
        modularity = network.modularity(pd.factorize(labels)[0])
        print(
            f"{name:29} Q {modularity:.4f} ({modularity / leiden:.1%} of Leiden's)  "
            f"{seconds:.0f} s ({seconds / reference_seconds:.1f}x)",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a directory that contains graphs/NAME.csv")
    parser.add_argument("--edges", type=int, default=2_000_000, help="0 skips the generated graph")
    parser.add_argument("--degree", type=int, default=20)
    parser.add_argument("--mixing", type=float, default=0.3)
    parser.add_argument("--rounds", type=int, nargs="*", default=[5], help="of label propagation")
    options = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.jars": fetch_graphframes_jars(),
        "spark.driver.memory": "6g",
        "spark.sql.shuffle.partitions": 4,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    if options.data:
        measure_classic_graphs(spark, options.data)
    if options.edges:
        # Neither side is timed on a cold session.
        small = GraphFrame(spark.range(200), spark.createDataFrame(generate_planted_edges(2_000)))
        communities(small).collect()
        small.labelPropagation(2).collect()
        with tempfile.TemporaryDirectory() as scratch:
            measure_generated_graph(spark, Path(scratch), options)
    spark.stop()


if __name__ == "__main__":
    main()
