"""What `transform` accepts. Its checks need no job, so the refused Spark frames cannot be run."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mixclust_spark import MixClust, MixClustError
from tests.frames import in_pandas, make_two_groups, predict_labels

GROUP, X = make_two_groups()
TABLE = pa.table({"x": X, "c": GROUP.astype(str), "s": [{"y": x, "v": [x, -x]} for x in X]})


@pytest.fixture(scope="module")
def model():
    return MixClust(k=2).fit(in_pandas(TABLE))


def make_unrunnable(frame):
    return frame if isinstance(frame, pd.DataFrame) else frame.where("raise_error('ran') IS NULL")


def replace_column(name, values):
    return TABLE.drop([name]).append_column(name, pa.array(values))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(["x", "c"]), "'x' is missing, 'c' is missing"),
        (replace_column("s", [{"v": [1.0, 2.0]}] * 120), "'s.y' is missing"),
        (replace_column("x", X.astype(str)), "'x' is string but was double"),
        (replace_column("c", GROUP), "'c' is (int64|bigint) but was string"),
        (TABLE.append_column("Prediction", [GROUP]), "'prediction' already exists.*predictionCol"),
    ],
    ids=["missing", "missing field", "now text", "now a number", "output exists"],
)
def test_schema_errors_are_raised_before_any_job(frame_factory, model, table, message):
    with pytest.raises(MixClustError, match=message):
        model.transform(make_unrunnable(frame_factory(table)))


def test_transform_is_lazy(in_spark, model):
    assert model.transform(make_unrunnable(in_spark(TABLE))).dtypes[-1] == ("prediction", "int")


def make_noisy_table(rows=900):
    random, (group, x) = np.random.default_rng(0), make_two_groups(rows)
    return pd.DataFrame(
        {
            "noise": random.normal(size=rows),
            "x": np.where(random.random(rows) < 0.2, np.nan, x),
            "spend": np.where(random.random(rows) < 0.2 + 0.6 * group, 0, random.gamma(9, 1, rows)),
            "dice": random.choice(list("abcdef"), rows),
            "kind": np.where(random.random(rows) < 0.8, group, 2).astype(str),
            "lat": random.uniform(40, 41, rows),
            "lon": random.uniform(10, 11, rows),
        }
    )


@pytest.mark.parametrize("has_redundant_column", [False, True])
def test_labels_from_the_needed_columns_are_those_from_all(frame_factory, has_redundant_column):
    rows = make_noisy_table()
    if has_redundant_column:
        rows["inches"] = make_two_groups(len(rows))[1] / 2.54
        rows.loc[rows["x"].notna() & (rows.index % 3 == 1), "inches"] = np.nan
    model = MixClust(k=3).fit(rows)
    from_all = model.explain(rows)["prediction"].tolist()
    assert predict_labels(model, frame_factory(pa.Table.from_pandas(rows))).tolist() == from_all


def test_a_column_that_cannot_change_a_label_is_not_read(in_spark):
    model = MixClust(k=2).fit(rows := make_noisy_table())
    frame = in_spark(pa.Table.from_pandas(rows))
    kept = [name for name in rows if name not in ("noise", "dice", "lat")]
    failing_columns = ["DOUBLE(raise_error('read')) noise", "STRING(raise_error('read')) dice"]
    frame = frame.selectExpr(*kept, *failing_columns, "DOUBLE(raise_error('read')) lat")
    collected = model.transform(frame).select("prediction").collect()
    assert [row[0] for row in collected] == predict_labels(model, rows).tolist()


def test_extra_reordered_recased_and_widened_columns_are_fine(frame_factory, model):
    table = {"extra": [b"x"] * 120, "S": TABLE["s"], "C": TABLE["c"], "x": X.round().astype("int8")}
    frame = frame_factory(table)
    assert list(model.transform(frame).columns) == [*table, "prediction"]
    assert predict_labels(model, frame).tolist() == GROUP.tolist()


def test_columns_of_untyped_nulls_are_missing_values(frame_factory, model):
    frame = frame_factory({"x": [0.0, 10.0], "c": pa.nulls(2), "s": pa.nulls(2)})
    if not isinstance(frame, pd.DataFrame):
        frame = frame.selectExpr("x", "NULL AS c", "NULL AS s")
    assert predict_labels(model, frame).tolist() == [0, 1]


def test_an_array_of_another_length_is_named(frame_factory, model):
    frame = frame_factory(replace_column("s", [{"y": 1.0, "v": [1.0, 2.0, 3.0]}] * 120))
    with pytest.raises(Exception, match=r"'s\.v' holds an array whose length is not 2"):
        predict_labels(model, frame)


@pytest.mark.parametrize("argument", [[(1, 2)], {"x": [1.0]}, None])
def test_only_frames_are_accepted(model, argument):
    with pytest.raises(MixClustError, match="or an Arrow table; got"):
        model.transform(argument)
