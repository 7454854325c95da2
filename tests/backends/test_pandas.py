"""What only pandas frames have."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.backends.table import as_table
from tests.frames import get_reasons, get_roles, make_two_groups, predict_labels

GROUP, X = make_two_groups()
WORDS = np.where(GROUP, "b", "a")
FIXED_SIZE = pa.array([None, *([x] for x in X[1:])], pa.list_(pa.float64(), 1))


def with_missing_value(values, dtype):
    return pd.Series(values, dtype=dtype).mask(np.arange(120) == 5)


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (with_missing_value(X.round(), "Int16"), "number"),
        (with_missing_value(X, "Float32"), "number"),
        (with_missing_value(X, object), "number"),
        (X.astype(np.float16), "number"),
        (pd.arrays.SparseArray(X * GROUP), "number"),
        (pd.arrays.ArrowExtensionArray(pa.array(X)), "number"),
        (pd.to_timedelta(X, "h"), "number"),
        (pd.to_datetime(X * 1e15), "number"),
        (pd.to_datetime(X * 1e16).to_period("M"), "number"),
        (with_missing_value(GROUP > 0, "boolean"), "category"),
        (with_missing_value(WORDS, "string"), "category"),
        (with_missing_value(WORDS, "string[pyarrow]"), "category"),
        (with_missing_value(WORDS, "category"), "category"),
        (with_missing_value(GROUP, "category"), "category"),
        (pd.Categorical(WORDS, ["b", "unused", "a"], ordered=True), "ordinal"),
        (pd.cut(X, 4), "ordinal"),
        (pd.Series(pd.cut(X, 2)).astype("interval"), "category"),
        (X.astype(">f8"), "number"),
        (X.astype(np.longdouble), "number"),
        (pd.Series([int(x * 2**70) for x in X], dtype=object), "number"),
        (pd.to_datetime(X * 1e16).to_period("D").astype(object), "number"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_dtypes(values, role):
    frame = pd.DataFrame({"it": values})
    model = MixClust(k=2).fit(frame)
    assert get_roles(model) == {"it": role}
    assert np.delete(predict_labels(model, frame), 5).tolist() == np.delete(GROUP, 5).tolist()


@pytest.mark.parametrize(
    ("values", "columns"),
    [
        ([Vectors.sparse(2, {1: x}) if x > 5 else Vectors.dense(x, 0) for x in X], 2),
        ([np.array([x, -x], np.float32) for x in X], 2),
        (pd.arrays.ArrowExtensionArray(FIXED_SIZE), 1),
        ([Row(a=x, b=Row(c=-x)) for x in X], 2),
    ],
    ids=["vectors", "ndarrays", "fixed-size lists", "rows"],
)
def test_nested_objects(values, columns):
    frame = pd.DataFrame(
        {"x": X, "it": pd.Series([None, *values[1:]] if isinstance(values, list) else values)}
    )
    model = MixClust(k=2).fit(frame)
    assert list(get_roles(model).values()) == ["number"] * (1 + columns)
    assert predict_labels(model, frame).tolist() == GROUP.tolist()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([1, "?"] * 60, "object (int and str)"),
        ([{f"k{index}": 1} for index in range(120)], "map"),
        (X * 1j, "complex"),
        (pd.Series(["\ud800", "a"] * 60, dtype=object), "object (str)"),
        ([Vectors.sparse(2**30, {7: 1})] * 120, "vector of more than 4,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_objects_are_left_out(values, reason):
    frame = pd.DataFrame({"x": X, "it": pd.Series(values)})
    assert reason in get_reasons(MixClust(k=2).fit(frame))["it"]


@pytest.mark.parametrize(
    "index", [WORDS, np.arange(120)[::-1], pd.MultiIndex.from_arrays([WORDS, X], names=["a", "b"])]
)
def test_the_index_is_kept_and_is_no_input(index):
    frame = pd.DataFrame({"x": X}, index=index)
    model = MixClust(k=2).fit(frame)
    expected = frame.assign(prediction=GROUP.astype(np.int32))
    pd.testing.assert_frame_equal(model.transform(frame), expected)
    assert (list(frame.columns), list(get_roles(model))) == (["x"], ["x"])


def test_columns_labelled_by_numbers():
    frame = pd.DataFrame(np.column_stack([X, GROUP, X[::-1], np.ones(120)]))
    model = MixClust(excludeCols=[2], categoricalCols=frame.columns[1:2], weightCol=3, k=2)
    model = model.fit(frame)
    assert get_roles(model) == {"0": "number", "1": "category", "2": "left out", "3": "left out"}
    assert list(model.transform(frame).columns) == [0, 1, 2, 3, "prediction"]


@pytest.mark.filterwarnings("error:Setting a new column")
def test_the_levels_of_a_column_index_nest_like_structs():
    frame = pd.DataFrame({("x", "mean"): X, ("x", "max"): X + 1, ("y", ""): X, ("z", "min"): X})
    model = MixClust(inputCols=["x", "y"], k=2).fit(frame)
    assert list(model.inputKinds) == ["x.max", "x.mean", "y"]
    assert predict_labels(model, frame).tolist() == GROUP.tolist()


def test_columns_of_one_name():
    frame = pd.DataFrame(np.column_stack([X, X, X]), columns=["x", "twin", "twin"])
    with pytest.raises(MixClustError, match="2 columns are called 'twin'"):
        MixClust().fit(frame)
    model = MixClust(excludeCols=["twin"], k=2).fit(frame)
    assert predict_labels(model, frame).tolist() == GROUP.tolist()
    with pytest.raises(MixClustError, match="'x' is there 3 times"):
        model.transform(frame.set_axis(["x"] * 3, axis=1))


def test_a_datetime_among_dates_keeps_its_time():
    table = as_table(pd.DataFrame({"it": [date(1970, 1, 2), None, datetime(1970, 1, 1, 1)]}))
    assert table.get_values(table.fields[0]).to_pylist() == [86_400, None, 3_600]
