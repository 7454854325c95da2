"""Arrow's encodings and Polars' own types are read as their plain values."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from mixclust_spark.backends.table import as_table

TEXTS, INTEGERS = ["b", None, "a", "a"], [3, None, -1, -1]
VECTORS, TAGS = [[1.0, 2.0], None, [3.0, 4.0], [5.0, 6.0]], [["b", "a"], None, [], ["a"]]
DATES = [date(2020, 1, 1), None, date(2021, 1, 1), date(2021, 1, 1)]


def read_columns(frame):
    table = as_table(frame)
    return [(field.kind, table.get_values(field).to_pylist()) for field in table.fields]


@pytest.mark.parametrize(
    ("encoded", "plain"),
    [
        (pa.chunked_array(pl.Series(TEXTS, dtype=pl.Categorical)), TEXTS),
        (pa.chunked_array(pl.Series(TEXTS, dtype=pl.Enum(["b", "a"]))), TEXTS),
        (pa.chunked_array(pl.Series(TAGS, dtype=pl.List(pl.Categorical))), TAGS),
        (pc.run_end_encode(pa.array(["c", "b", *TEXTS]))[2:], TEXTS),
        (pa.array(VECTORS, pa.list_view(pa.float64())), VECTORS),
        (pa.array(TAGS, pa.large_list_view(pa.string())), TAGS),
        (pa.array(DATES).dictionary_encode().cast(pa.dictionary("int8", "date32", True)), DATES),
        (pa.bool8().wrap_array(pa.array([2, None, 0], pa.int8())), [True, None, False]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), [[1, 0], [0, 1]]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_encodings(encoded, plain):
    table, expected = pa.table({"it": encoded}), read_columns(pa.table({"it": plain}))
    assert read_columns(table) == expected
    assert read_columns(table.to_pandas(types_mapper=pd.ArrowDtype)) == expected


@pytest.mark.parametrize(
    ("dtype", "values", "plain"),
    [
        (pl.Int128, INTEGERS, INTEGERS),
        (pl.Int128, [2**100, None], [2.0**100, None]),
        (pl.Array(pl.Int128, 1), [[1], [2]], [[1], [2]]),
        (pl.Struct({"n": pl.Int128}), [{"n": 1}], [{"n": 1}]),
        (pl.Object, TEXTS, TEXTS),
    ],
)
def test_polars_types_that_arrow_lacks(dtype, values, plain):
    frame = pl.DataFrame({"it": pl.Series(values, dtype=dtype)})
    assert read_columns(frame) == read_columns(pa.table({"it": plain}))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("values", [(b"a", b"b"), ([[1]], [[2]]), ([True], [False])])
def test_the_checksum_covers_columns_that_cannot_be_clustered(make_frame, values):
    first, second = values
    batches = [first, second], [second, first], [first, first]
    checksums = [
        as_table(make_frame({"x": [1, 1], "it": rows})).compute_checksum() for rows in batches
    ]
    assert checksums[0] == checksums[1] != checksums[2]
