"""What holds for any schema and any values."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from tests.frames import assert_same_model, in_pandas, predict_labels

YEARS = datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)
SCALARS = [
    (pa.float64(), st.floats()),
    (pa.float32(), st.floats(width=32)),
    (pa.int8(), st.integers(-128, 127)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.decimal128(20, 4), st.decimals(-(10**15), 10**15, places=4)),
    (pa.bool_(), st.booleans()),
    (pa.string(), st.text(max_size=5)),
    (pa.date32(), st.dates(*(year.date() for year in YEARS))),
    (pa.timestamp("us", "UTC"), st.datetimes(*YEARS)),
    (pa.binary(), st.binary(max_size=2)),
    (pa.list_(pa.float64()), st.lists(st.none() | st.floats(), min_size=2, max_size=2)),
    (pa.list_(pa.int32()), st.lists(st.integers(0, 3), max_size=2)),
]
TYPES = st.sampled_from(SCALARS) | st.sampled_from(SCALARS).map(
    lambda leaf: (pa.struct({"f": leaf[0]}), st.fixed_dictionaries({"f": st.none() | leaf[1]}))
)
NAMES = st.text("aB_.` é名$'", min_size=1, max_size=4)


@st.composite
def draw_tables(draw):
    """A table, and for each of its rows the first that is equal to it by construction."""
    rows = draw(st.integers(1, 25))
    columns = {}
    for name in draw(st.lists(NAMES, min_size=1, max_size=5, unique_by=str.lower)):
        type_, values = draw(TYPES)
        cells = st.lists(st.one_of(values, values, st.none()), min_size=rows, max_size=rows)
        columns[name] = pa.array(draw(cells), type_)
    origins = [*range(rows), *draw(st.lists(st.integers(0, rows - 1), max_size=10))]
    return pa.table(columns).take(origins), origins


def try_fit(frame, k):
    """The model, or None if the table has nothing to cluster on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MixClustWarning)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            return MixClust(k=k).fit(frame)
        except MixClustError as error:
            if "No column is left" not in str(error):
                raise
    return None


def check_labels(model, actual, origins):
    assert len(actual) == len(origins)
    assert set(actual) <= set(model.clusterSizes) == set(range(model.numClusters))
    assert np.array_equal(actual, actual[origins])
    assert sum(model.clusterSizes.values()) == len(origins)


@settings(max_examples=60)
@given(draw_tables(), st.none() | st.integers(1, 4))
def test_any_table_in_pandas(example, k):
    table, origins = example
    frame = in_pandas(table)
    if model := try_fit(frame, k):
        labelled = model.transform(frame)
        for unchanged in (frame, labelled.iloc[:, :-1]):
            pd.testing.assert_frame_equal(unchanged, in_pandas(table))
        check_labels(model, labelled["prediction"].to_numpy(), origins)
        assert_same_model(model, try_fit(frame.iloc[::-1, ::-1], k))


def check_in_spark(in_spark, table, origins, k):
    frame, local = in_spark(table), in_pandas(table)
    for name in (field.name for field in table.schema if pa.types.is_struct(field.type)):
        local[name] = table[name].to_pandas(integer_object_nulls=True)  # or they become floats
    model, local_model = try_fit(frame, k), try_fit(local, k)
    assert (model is None) == (local_model is None)
    if model:
        rows = model.transform(frame).collect()
        assert [repr(row[:-1]) for row in rows] == [repr(row[:]) for row in frame.collect()]
        actual = np.array([row[-1] for row in rows])
        check_labels(model, actual, origins)
        assert_same_model(model, local_model)
        assert np.array_equal(predict_labels(model, local), actual)


@pytest.mark.parametrize("examples", [4, pytest.param(60, marks=pytest.mark.matrix)])
def test_any_table_in_spark(in_spark, examples):
    @settings(max_examples=examples)
    @given(draw_tables(), st.none() | st.integers(1, 4))
    def check_table(example, k):
        check_in_spark(in_spark, *example, k)

    check_table()
