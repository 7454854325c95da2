import datetime
from contextlib import ExitStack
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from benchmarks.graphs import build_adjacency, generate_planted_edges
from mixclust_spark import MixClustError, communities
from mixclust_spark.graph import coarsen, keyed_graph, transfer
from mixclust_spark.graph import communities as engine
from mixclust_spark.merge.network import compute_modularity, find_communities

TWO_TRIANGLES = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5)]


def create_table(spark, text):
    """Create a table from SQL literals, which starts no Python worker."""
    return spark.sql(f"SELECT * FROM VALUES {text}")


def create_triangles(spark):
    return create_table(spark, f"{str(TWO_TRIANGLES)[1:-1]} AS t(src, dst)")


def collect_groups(result):
    groups = {}
    for row in result.collect():
        groups.setdefault(row.prediction, set()).add(row.id)
    return [groups[label] for label in range(len(groups))]


def test_karate_club(spark):
    club = nx.karate_club_graph()
    result = communities(spark.createDataFrame(list(club.edges), "src int, dst int"))
    assert result.dtypes == [("id", "int"), ("prediction", "int")]
    groups = collect_groups(result)
    assert list(map(len, groups)) == [12, 11, 6, 5]
    assert result.modularity == pytest.approx(0.4198, abs=1e-4)
    assert result.modularity == pytest.approx(nx.community.modularity(club, groups, weight=None))
    assert result.schema["prediction"].metadata == {"modularity": result.modularity}


def test_loops_repeats_reversals_and_isolated_vertices(spark):
    edges = create_table(
        spark,
        "(1, 2, 1.5), (2, 1, 0.5), (1, 2, 1), (2, 3, 1), (3, 4, 2), (4, 4, 3), (4, 5, 0) "
        "AS t(SRC, Dst, `the.weight`)",
    )
    rows = [(n, f"v{n}", label) for n, label in zip(range(1, 7), [0, 0, 1, 1, 2, 3], strict=True)]
    expected = spark.createDataFrame(rows, "id long, label string, prediction int")
    graph = SimpleNamespace(vertices=expected.drop("prediction"), edges=edges)
    result = communities(graph, weightCol="the.weight")
    assert_df_equality(result, expected, ignore_row_order=True, ignore_metadata=True)
    # The weight is 9 in all. {1, 2} keeps 3 and has degree 7; {3, 4} keeps 5 and has degree 11.
    assert result.modularity == pytest.approx(8 / 9 - (7**2 + 11**2) / 18**2)


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("concat('é', {})", [f"é{n}" for n in range(6)]),
        (
            "struct(IF({0} < 3, {0}, NULL) AS a, IF({0} < 3, NULL, {0} - 3) AS b)",
            [(0, None), (1, None), (2, None), (None, 0), (None, 1), (None, 2)],
        ),
        pytest.param(
            "date_add(DATE'2020-01-01', {})",
            [datetime.date(2020, 1, n + 1) for n in range(6)],
            marks=pytest.mark.matrix,
        ),
        pytest.param(
            "{} + 4611686018427387904", [2**62 + n for n in range(6)], marks=pytest.mark.matrix
        ),
    ],
)
def test_ids_of_any_type(spark, expression, ids):
    edges = create_triangles(spark).selectExpr(
        *(f"{expression.format(c)} AS {c}" for c in ("src", "dst"))
    )
    assert set(map(frozenset, collect_groups(communities(edges)))) == {
        frozenset(ids[:3]),
        frozenset(ids[3:]),
    }


def test_mixed_integer_and_string_ids_are_strings(spark):
    edges = create_table(spark, "(1, 'a'), (2, '1') AS t(src, dst)")
    assert collect_groups(communities(edges, resolution=0.5)) == [{"1", "2", "a"}]


def test_ids_whose_keys_collide_get_other_keys(spark, monkeypatch):
    keying = keyed_graph.make_key_function
    monkeypatch.setattr(
        keyed_graph, "make_key_function", lambda t, salt: keying(t, salt) if salt else F.length
    )
    with ExitStack() as cleanup:
        graph = keyed_graph.read_graph(
            create_table(spark, "('a', 'b') AS t(src, dst)"), None, cleanup
        )
        assert graph.edges.where("node != other").count() == 1


def test_no_edges(spark):
    result = communities(create_triangles(spark).limit(0))
    assert (result.count(), result.modularity) == (0, 0)


@pytest.mark.matrix
def test_order_partitions_and_repeats_within_the_budget_change_nothing(spark):
    rng = np.random.default_rng(0)
    rows = [(*map(int, rng.integers(0, 60, 2)), float(rng.random())) for _ in range(200)] * 3
    edges = spark.createDataFrame(rows, "src long, dst long, w double")
    reversed_edges = edges.toDF("dst", "src", "w").orderBy("w").repartition(3)
    first, second = communities(edges, "w"), communities(reversed_edges, "w", maxDriverEdges=200)
    assert (collect_groups(first), first.modularity) == (collect_groups(second), second.modularity)


def create_disconnected_graph(spark):
    """Return planted communities, plus a vertex with only a self-loop and an isolated pair."""
    frame = generate_planted_edges(20_000)
    frame = pd.concat([frame, pd.DataFrame({"src": [2000, 2001], "dst": [2000, 2002]})])
    return build_adjacency(frame), spark.createDataFrame(pa.table(frame.reset_index(drop=True)))


@pytest.mark.filterwarnings("error:PySpark does not yet fully support pandas")
def test_coarsening_approximates_the_driver_result(spark, monkeypatch):
    monkeypatch.setattr(transfer, "ROWS_PER_CHUNK", 1_500)
    monkeypatch.setattr(coarsen, "ENTRIES_PER_BLOCK", 25_000)
    monkeypatch.setattr(engine, "REFINEMENT_ITERATIONS", 2)
    driver_graphs = []
    monkeypatch.setattr(
        engine,
        "find_communities",
        lambda a, *rest: driver_graphs.append(a) or find_communities(a, *rest),
    )
    matrix, edges = create_disconnected_graph(spark)
    result = communities(edges, maxDriverEdges=5_000)
    labels = result.toArrow().to_pandas().sort_values("id").prediction.to_numpy()
    assert result.modularity == pytest.approx(compute_modularity(matrix, labels))
    assert result.modularity >= 0.98 * find_communities(matrix).modularity
    assert (np.diff(np.bincount(labels)) <= 0).all()
    assert np.bincount(labels)[labels[-3:]].tolist() == [1, 2, 2]
    assert [quotient.nnz < 10_000 for quotient in driver_graphs] == [True]


@pytest.mark.matrix
def test_coarsening_ignores_partitions_and_where_labels_are_kept(spark, monkeypatch):
    monkeypatch.setattr(coarsen, "ENTRIES_PER_BLOCK", 15_000)
    _, edges = create_disconnected_graph(spark)
    materialized = communities(edges, maxDriverEdges=5_000)
    monkeypatch.setattr(engine, "MAX_DRIVER_LABELS", 1_000)
    lazy = communities(edges.toDF("dst", "src").repartition(5), maxDriverEdges=5_000)
    assert (collect_groups(materialized), materialized.modularity) == (
        collect_groups(lazy),
        lazy.modularity,
    )


@pytest.mark.matrix
def test_max_driver_edges_below_the_coarsest_graph(spark):
    ring = nx.ring_of_cliques(6, 5)
    edges = spark.createDataFrame(list(ring.edges), "src long, dst long")
    expected = [set(range(start, start + 5)) for start in range(0, 30, 5)]
    assert collect_groups(communities(edges, maxDriverEdges=1)) == expected


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("(1, 2), (NULL, 2) AS t(src, dst)", {}, "1 of the 2 edges have no `src`"),
        ("(1D, double('nan')) AS t(src, dst)", {}, "no `dst`"),
        ("(1, 2, -1) AS t(src, dst, w)", {"weightCol": "w"}, "negative weight in `w`"),
        ("(1, 2, double('inf')) AS t(src, dst, w)", {"weightCol": "w"}, "infinite weight in `w`"),
        ("(1, 2, int(NULL)) AS t(src, dst, w)", {"weightCol": "w"}, "null, NaN or infinite"),
        ("(1, 2, 'x') AS t(src, dst, w)", {"weightCol": "w"}, "`w` is string"),
        ("(1, 2) AS t(src, dst)", {"weightCol": "w"}, "no column `w`.*src, dst"),
        ("(1, 2) AS t(source, target)", {}, "no column `src`.*source, target"),
        ("(1, DATE'2020-01-01') AS t(src, dst)", {}, "`src` is int, `dst` is date"),
        ("(map(1, 1), map(1, 2)) AS t(src, dst)", {}, "to_json"),
        ("(1, 2) AS t(src, dst)", {"resolution": -1}, "resolution"),
        ("(1, 2) AS t(src, dst)", {"seed": None}, "seed"),
        ("(1, 2) AS t(src, dst)", {"maxDriverEdges": 0}, "maxDriverEdges"),
    ],
)
def test_invalid_edges_and_options_raise(spark, edges, options, message):
    with pytest.raises(MixClustError, match=message):
        communities(create_table(spark, edges), **options)


@pytest.mark.parametrize(
    ("vertices", "message"),
    [
        ("(1), (2), (NULL) AS t(id)", "null `id`"),
        ("(1), (2), (2) AS t(id)", "repeat 1 ids, such as 2"),
        ("(1) AS t(id)", "not among the vertices, such as 2"),
        ("(1, 0), (2, 0) AS t(id, Prediction)", "already have a column `prediction`"),
    ],
)
def test_invalid_vertices_raise(spark, vertices, message):
    edges = create_table(spark, "(1, 2) AS t(src, dst)")
    with pytest.raises(MixClustError, match=message):
        communities(SimpleNamespace(vertices=create_table(spark, vertices), edges=edges))


def test_unsupported_graph_types_raise():
    with pytest.raises(MixClustError, match="not pandas"):
        communities(pd.DataFrame({"src": [1], "dst": [2]}))
