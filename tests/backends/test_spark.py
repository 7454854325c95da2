"""What only Spark frames have."""

from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.backends.protocol import OutputColumns, Weighting
from mixclust_spark.backends.spark import sql as spark_sql
from mixclust_spark.backends.table import as_table
from tests.backends.all_types import CATEGORIES, NUMBERS
from tests.frames import assert_same_model, get_reasons, get_roles, make_two_groups, predict_labels

GROUP, X = make_two_groups()
VECTORS = T.StructType().add("x", "double").add("features", VectorUDT())


def test_vectors_intervals_indexed_columns_and_names_that_differ_by_case(spark):
    vectors = [Vectors.sparse(2, {1: x}) if x > 5 else Vectors.dense(x, 0) for x in X]
    rows = zip(X.tolist(), [None, *vectors[1:]], strict=True)
    nominal = {"ml_attr": {"type": "nominal", "vals": ["a", "b"]}}
    frame = spark.createDataFrame(rows, VECTORS).select(
        "*",
        (-F.col("x")).alias("X"),
        F.expr("make_dt_interval(0, 0, 0, round(x, 3))").alias("wait"),
        (F.col("x") > 5).cast("double").alias("indexed", metadata=nominal),
        F.monotonically_increasing_id().alias("n"),
    )
    model = MixClust(k=2, predictionCol="the.cluster").fit(frame)
    numbers = dict.fromkeys(["x", "X", "features[0]", "features[1]", "wait"], "number")
    assert get_roles(model) == numbers | {"indexed": "category", "n": "left out"}
    assert "row number" in get_reasons(model)["n"]
    labelled = model.transform(frame)
    assert labelled.schema[:-1] == frame.schema
    assert labelled.columns[-1] == "the.cluster"
    assert [row[-1] for row in labelled.collect()] == GROUP.tolist()


def test_a_vector_past_the_limit_is_refused_without_being_expanded(spark):
    frame = spark.createDataFrame([(1.0, Vectors.sparse(2**30, {7: 1}))], VECTORS)
    with pytest.raises(MixClustError, match=r"elements of 'features'.*limit of 4,000"):
        MixClust().fit(frame)


def test_a_collation_does_not_join_different_texts(spark):
    frame = spark.range(9, numPartitions=1).selectExpr(
        "if(id < 6, 'a', 'A') COLLATE UTF8_LCASE AS c"
    )
    assert predict_labels(MixClust(k=2).fit(frame), frame).tolist() == [0] * 6 + [1] * 3


def test_the_result_resolves_the_column_references_of_the_input(in_spark):
    frame = in_spark({"x": X, "g": GROUP})
    labelled = MixClust(k=2).fit(frame.select("x").toPandas()).transform(frame.alias("t"))
    assert labelled.where(frame["g"] != F.col("prediction")).select("t.x").count() == 0


def test_a_stream_is_labelled_but_not_fitted(spark, in_spark):
    stream = spark.readStream.format("rate").load().selectExpr("double(value) AS x")
    with pytest.raises(MixClustError, match="streaming DataFrame can only be labelled"):
        MixClust().fit(stream)
    assert MixClust(k=2).fit(in_spark({"x": X}).toPandas()).transform(stream).isStreaming


def test_text_outputs_reach_spark(in_spark):
    frame = in_spark({"x": [1.0, 2.0]})
    plan = MixClust(k=1).fit(frame.toPandas())._fitted.plan
    text_outputs = OutputColumns(
        lambda raw: [pa.array([f"{x:g}" for x in raw[:, 0]])], pa.schema({"s": pa.string()})
    )
    assert as_table(frame).with_columns(plan, text_outputs).collect() == [(1, "1"), (2, "2")]


def test_a_small_table_is_read_once_and_gives_the_model_of_the_passes(in_spark, monkeypatch):
    frame = in_spark(NUMBERS | CATEGORIES | {"w": GROUP + 0.5, "none": [None] * len(X)})
    table, estimator = as_table(frame), MixClust(k=2, weightCol="w")
    by_passes = estimator.fit(frame)
    monkeypatch.undo()
    assert isinstance(table.collect_if_small(table.fields, Weighting(), len(X)), LocalTable)
    assert_same_model(by_passes, estimator.fit(frame))


def test_a_table_read_once_keeps_every_value(spark, monkeypatch):
    monkeypatch.undo()
    rows = [
        ("", 2**62 + 1, "é, ÿ", 0.5, Decimal(2**63 + 5), True),
        (None, None, "\0", None, None, None),
        ("a", -1, None, -2.0, Decimal(7), False),
    ]
    types = "s string, n long, t string, x float, d decimal(20, 0), b boolean"
    table = as_table(spark.createDataFrame(rows, types))
    local = table.collect_if_small(table.fields, Weighting(), 3)
    values = [local.get_values(field).to_pylist() for field in table.fields]
    assert values[:5] == [list(column) for column in zip(*rows, strict=True)][:5]
    assert values[5] == ["true", None, "false"]


def test_a_text_that_holds_the_separator_stays_on_the_executors(spark, monkeypatch):
    monkeypatch.undo()
    table = as_table(spark.sql("SELECT string(X'61FF62') AS s, 'c' AS t"))
    assert table.collect_if_small(table.fields, Weighting(), 1) is table


def test_a_table_of_over_a_hundred_columns_is_labelled_as_in_pandas(in_spark):
    frame = in_spark({f"x{index}": make_two_groups(seed=index)[1] for index in range(110)})
    model = MixClust(k=2).fit(local := frame.toPandas())
    assert model.transform(frame).columns == [*frame.columns, "prediction"]
    assert predict_labels(model, frame).tolist() == predict_labels(model, local).tolist()


def test_a_table_that_compresses_too_little_stays_on_the_executors(in_spark, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("mixclust_spark.backends.spark.table._MAX_COMPRESSED_BYTES", 40_000)
    random_table = as_table(in_spark({"x": make_two_groups(9000)[1]}))
    assert random_table.collect_if_small(random_table.fields, Weighting(), 9000) is random_table
    constant_table = as_table(in_spark({"x": [1.0] * 9000}))
    assert isinstance(
        constant_table.collect_if_small(constant_table.fields, Weighting(), 9000), LocalTable
    )


def test_an_interpreted_cell_keeps_its_projection_out_of_whole_stage_code(spark, capsys):
    frame = spark.range(3).selectExpr(f"{spark_sql.disable_codegen('id')} AS same")
    frame.explain()
    assert "\nProject [" in capsys.readouterr().out  # a star would mark whole-stage code
    assert [row.same for row in frame.collect()] == [0, 1, 2]


def test_an_array_column_with_only_null_elements(in_spark):
    empty = pa.array([[None, None], None] * (len(X) // 2), pa.list_(pa.float64()))
    frame = in_spark({"x": X, "v": empty})
    assert predict_labels(MixClust(k=2).fit(frame), frame).tolist() == GROUP.tolist()


def test_a_small_table_of_long_texts_stays_on_the_executors(in_spark, monkeypatch):
    monkeypatch.undo()
    frame = in_spark({"x": X, "page": ["word " * 100] * len(X)})
    table = as_table(frame)
    assert table.collect_if_small(table.fields, Weighting(), len(X)) is table
    assert predict_labels(MixClust(k=2).fit(frame), frame).tolist() == GROUP.tolist()


def test_the_checksum_covers_binary_values_at_any_depth(spark):
    def compute_checksum(value):
        nested = f"array(named_struct('a b', map(1, {value})))"
        return as_table(spark.sql(f"SELECT 1 AS x, {nested} AS nested")).compute_checksum()

    values = ["X'FF'", "X'FE'"]
    if hasattr(F, "st_geomfromwkb"):
        values += [f"st_geomfromwkb(X'0101000000{'00' * 15}{y}')" for y in ("00", "40")]
    assert len(set(map(compute_checksum, values))) == len(values)


def test_results_beyond_max_result_size_are_collected_in_parts(in_spark, monkeypatch):
    def reject_large_results(frame):
        table = to_arrow(frame)
        if len(table) > len(X) / 2 or table.column_names == ["batch"]:
            raise RuntimeError("Total size is bigger than spark.driver.maxResultSize (1.0 MiB)")
        return table

    monkeypatch.undo()
    frame = in_spark({"x": X})
    table, to_arrow = as_table(frame), type(frame).toArrow
    monkeypatch.setattr(type(frame), "toArrow", reject_large_results)
    assert table.collect_if_small(table.fields, Weighting(), len(X)) is table
    assert sorted(table.draw_rows(table.fields, Weighting(), 1).column(0).to_pylist()) == sorted(X)
