"""Equality of ids under collations and CHAR padding."""

from types import SimpleNamespace

import pytest

from mixclust_spark import MixClustError, communities

# Two triangles and a bridge. The second spelling of each vertex is in capitals.
EDGES = ["ab", "Bc", "CA", "cx", "Xy", "Yz", "Zx"]
MODULARITY = 5 / 14
SLOW = pytest.mark.matrix


def create_edges(spark, src, dst=None):
    """Each expression makes an id from a letter `{0}`."""
    endpoints = (f"{(dst or src).format('dst')} AS dst", f"{src.format('src')} AS src")
    rows = ", ".join(str(tuple(edge)) for edge in EDGES)
    return spark.sql(f"SELECT * FROM VALUES {rows} AS t(src, dst)").selectExpr(*endpoints)


def collect_groups(result, letter="id"):
    rows = result.selectExpr(f"{letter} COLLATE UTF8_BINARY AS letter", "prediction").collect()
    labels = {row.prediction for row in rows}
    return sorted(
        "".join(sorted(r.letter for r in rows if r.prediction == label)) for label in labels
    )


@pytest.mark.parametrize(
    ("expression", "letter", "groups"),
    [
        ("{0} COLLATE UTF8_LCASE", "id", ["ABC", "XYZ"]),
        (
            "array(named_struct('n', 1, 'the.name', {0} COLLATE UNICODE_CI))",
            "id[0].`the.name`",
            ["ABC", "XYZ"],
        ),
        pytest.param(
            "IF({0} < 'a', lower({0}) || ' ', {0}) COLLATE UTF8_BINARY_RTRIM",
            "id",
            ["abc", "xyz"],
            marks=SLOW,
        ),
        pytest.param(
            "translate({0}, 'ABCXYZ', 'áḃçẋýž') COLLATE UNICODE_AI",
            "id",
            ["abc", "xyz"],
            marks=SLOW,
        ),
    ],
)
def test_spellings_that_a_collation_equates_are_one_vertex(spark, expression, letter, groups):
    if "RTRIM" in expression and spark.version.startswith("4.0."):
        pytest.skip("Spark 4.0 refuses RTRIM collations")
    edges = create_edges(spark, expression)
    result = communities(edges)
    assert collect_groups(result, letter) == groups
    assert result.modularity == pytest.approx(MODULARITY)
    assert result.dtypes[0] == ("id", edges.dtypes[0][1])


def test_plain_edges_take_the_collation_of_the_vertices(spark):
    names = spark.sql("SELECT explode(array('a', 'B', 'c', 'X', 'y', 'z', 'q')) AS name")
    vertices = names.selectExpr("named_struct('name', name COLLATE UTF8_LCASE) AS id")
    edges = create_edges(spark, "named_struct('name', {0})")
    result = communities(SimpleNamespace(vertices=vertices, edges=edges))
    assert collect_groups(result, "id.name") == ["Bac", "Xyz", "q"]


@SLOW
def test_a_vertex_listed_in_two_spellings_is_repeated(spark):
    vertices = spark.sql("SELECT explode(split('a b c x y z A', ' ')) AS id")
    edges = create_edges(spark, "{0} COLLATE UTF8_LCASE")
    with pytest.raises(MixClustError, match="repeat 1 ids, such as 'A'"):
        communities(SimpleNamespace(vertices=vertices, edges=edges))


def test_two_collations_raise(spark):
    edges = create_edges(spark, "{0} COLLATE UTF8_LCASE", "{0} COLLATE UNICODE")
    with pytest.raises(MixClustError, match="UTF8_LCASE, `dst` is string collate UNICODE"):
        communities(edges)


@pytest.mark.parametrize(
    ("columns", "expression", "letter", "groups"),
    [
        ("src CHAR(2), dst STRING", "lower({0})", "id", ["abc", "xyz"]),
        pytest.param(
            "src CHAR(2), dst CHAR(2)", "lower({0})", "id", ["a b c ", "x y z "], marks=SLOW
        ),
        pytest.param(
            "src ARRAY<STRUCT<name: CHAR(2)>>, dst ARRAY<STRUCT<name: CHAR(4)>>",
            "array(named_struct('name', lower({0})))",
            "id[0].name",
            ["abc", "xyz"],
            marks=SLOW,
        ),
    ],
)
def test_char_padding_is_ignored(spark, tmp_path, columns, expression, letter, groups):
    spark.sql(f"CREATE TABLE padded_edges ({columns}) USING parquet LOCATION '{tmp_path}'")
    try:
        create_edges(spark, expression).select("src", "dst").write.insertInto("padded_edges")
        result = communities(spark.table("padded_edges"))
        assert collect_groups(result, letter) == groups
        assert result.modularity == pytest.approx(MODULARITY)
    finally:
        spark.sql("DROP TABLE padded_edges")
