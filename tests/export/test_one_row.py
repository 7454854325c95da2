from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mixclust_spark import MixClust, MixClustError
from tests.export.edge_cases import MODELS, make_edge_case_table
from tests.export.test_sql import run_in_duckdb

TABLE = make_edge_case_table(400, 1)


@pytest.mark.parametrize("name", MODELS[:7])
def test_predict_gives_the_labels_of_transform(models, name):
    model = models(name)
    expected = model.transform(TABLE)["prediction"].to_pylist()
    assert list(map(model.predict, TABLE.to_pylist())) == expected


def test_predict_accepts_pandas_and_json_values(models):
    model, table = models("auto"), TABLE.drop_columns("serial")
    expected = [model.predict(row | {"serial": None}) for row in table.to_pylist()]
    records = [row | {"serial": np.nan} for row in table.to_pandas().to_dict("records")]
    assert list(map(model.predict, records)) == expected
    for row in records:
        row |= {name: row[name].isoformat() for name in ("born", "joined") if pd.notna(row[name])}
    assert [model.predict({k.upper(): v for k, v in row.items()}) for row in records] == expected


def test_a_struct_is_a_nested_dict():
    frame = pd.DataFrame({"at": [{"x": value} for value in (0.1, 0.2, 0.3, 9.1, 9.2)]})
    model = MixClust(k=2).fit(frame)
    assert [model.predict(row) for row in ({"at": {"x": 9}}, {"at.x": 0})] == [1, 0]
    assert type(model.predict({"at": None})) is int


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: [row], "takes one row, as a dict; got list"),
        (lambda row: row | {"visits": "3"}, "'visits' must be a number, or None; got str"),
        (lambda row: row | {"born": "soon"}, "'born' must be a date or time"),
        (lambda row: row | {"pair": [1]}, "'pair' holds an array whose length is not 2"),
        (lambda row: {k: v for k, v in row.items() if k != "size"}, "has no 'size'"),
    ],
)
def test_an_invalid_row_is_rejected_by_column_name(models, change, message):
    with pytest.raises(MixClustError, match=message):
        models("auto").predict(change(TABLE.to_pylist()[0]))


def make_pandas_columns():
    cluster = pd.Series(np.arange(60) % 2)
    values = (10 * cluster + np.arange(60) % 3 + 1).mask(cluster.index == 5)
    return {
        "integer bins with a null": pd.cut(values, [0, 5, 20]),
        "quantile bins": pd.qcut(values, 2),
        "period": pd.Series(pd.period_range("2020-01", periods=2, freq="Q")[cluster]),
        "decimal": values.map(lambda value: Decimal(value) / 10, na_action="ignore"),
        "nullable integer": values.astype("Int8"),
        "dict": values.map(lambda value: {"member": value}, na_action="ignore"),
        "array": values.map(lambda value: np.array([value, -value]), na_action="ignore"),
    }


@pytest.mark.parametrize("kind", make_pandas_columns())
@pytest.mark.parametrize("label", ["value", 0, ("outer", "inner")])
def test_predict_accepts_the_rows_of_a_fitted_pandas_frame(kind, label):
    frame = pd.DataFrame({label: make_pandas_columns()[kind]})
    model = MixClust(k=2).fit(frame)
    expected = np.ravel(model.transform(frame)["prediction"]).tolist()
    assert [model.predict(row) for row in frame.to_dict("records")] == expected
    assert [model.predict(frame.iloc[index]) for index in range(6)] == expected[:6]


def test_predict_accepts_polars_values_and_arrow_scalars(models):
    model, table = models("auto"), TABLE.slice(0, 40)
    expected, frame = model.transform(table)["prediction"].to_pylist(), pl.from_arrow(table)
    assert list(map(model.predict, frame.iter_rows(named=True))) == expected
    for source in (frame, table):
        names = table.column_names
        rows = ({name: source[name][index] for name in names} for index in range(40))
        assert list(map(model.predict, rows)) == expected


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_predict_and_sql_measure_ages_from_as_of(zone):
    cluster, start = np.arange(90) % 3, pd.Timestamp("2024-01-01", tz=zone)
    ages = pd.to_timedelta(np.array([3, 30, 90])[cluster] + np.arange(90) % 4, "D")
    model = MixClust(k=3, asOf=start).fit(pd.DataFrame({"last_order": start - ages}))
    expected = [model.predict({"last_order": time}) for time in start - ages]
    assert len(set(zip(cluster, expected, strict=True))) == len(set(expected)) == 3
    later = start + pd.Timedelta(days=60)
    model.setAsOf(later)
    table = pa.table({"last_order": later - ages})
    assert list(map(model.predict, table.to_pylist())) == expected
    assert run_in_duckdb(model.toSQL("customers"), table)["prediction"].to_pylist() == expected
