import json
import subprocess
import sys

import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.graph.graphframes import (
    build_summary_tables,
    get_jar_coordinate,
    to_graph_frame,
)
from tests.jars import fetch_graphframes_jars

VERTICES = pd.DataFrame({"id": [0, 1]})
EDGES = pd.DataFrame({"src": [0], "dst": [1]})

LINE = pd.DataFrame({"x": [0.0, 0.0, 0.0, 1.0, 3.0, 100.0, 101.0]})

WITH_JAR = """
import json, sys
import pandas as pd
from pyspark.sql import SparkSession
from mixclust_spark import MixClust, communities

settings = {"spark.jars": sys.argv[1], "spark.ui.enabled": False, "spark.sql.shuffle.partitions": 2}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
line = pd.read_json(sys.stdin)
graph = MixClust(k=2).fit(line).toGraphFrame(spark, neighbours=1)
single = MixClust().fit(line[:1]).toGraphFrame(spark)
rows = communities(graph, "weight").drop("id").collect()
print(json.dumps([graph.triplets.count(), single.vertices.collect(), single.edges.count(), rows]))
"""


def test_the_summary_graph_of_points_on_a_line():
    vertices, edges = build_summary_tables(MixClust(k=2, scaling="none").fit(LINE)._fitted, 1)
    assert sorted(zip(vertices.cluster, vertices["size"], strict=True)) == [
        (0, 1), (0, 1), (0, 3), (1, 1), (1, 1)
    ]  # fmt: skip
    assert (edges.src < edges.dst).all()
    assert sorted(edges.distance) == pytest.approx([1, 1, 2])
    assert vertices.cluster[edges.src].tolist() == vertices.cluster[edges.dst].tolist()
    assert edges.weight.idxmin() == edges.distance.idxmax()


@pytest.mark.parametrize(("neighbours", "message"), [(0, "neighbours"), (1, "a SparkSession")])
def test_invalid_arguments_raise(neighbours, message):
    with pytest.raises(MixClustError, match=message):
        MixClust(k=2).fit(LINE).toGraphFrame(LINE, neighbours)


@pytest.mark.floor
def test_with_the_real_jar(tmp_path):
    command = [sys.executable, "-c", WITH_JAR, fetch_graphframes_jars()]
    output = subprocess.check_output(command, cwd=tmp_path, input=LINE.to_json(), text=True)
    triplets, single_vertices, single_edge_count, rows = json.loads(output.splitlines()[-1])
    assert (triplets, single_vertices, single_edge_count) == (3, [[0, 1, 0]], 0)
    assert sorted(rows) == [[1, 0, 0], [1, 0, 0], [1, 1, 1], [1, 1, 1], [3, 0, 0]]


def test_without_the_jar_the_message_names_its_coordinate(spark):
    coordinate = rf"--packages io\.graphframes:graphframes-(connect-)?spark{spark.version[0]}_2"
    with pytest.raises(MixClustError, match=coordinate):
        to_graph_frame(spark, VERTICES, EDGES)


def test_without_the_package_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphframes", None)
    with pytest.raises(MixClustError, match="`graph` extra"):
        to_graph_frame(None, VERTICES, EDGES)


def test_coordinates(monkeypatch):
    monkeypatch.setattr("graphframes.__version__", "0.11.0")
    assert get_jar_coordinate("4.0.1") == "io.graphframes:graphframes-spark4_2.13:0.11.0"
    assert (
        get_jar_coordinate("4.1.0", True) == "io.graphframes:graphframes-connect-spark4_2.13:0.11.0"
    )
