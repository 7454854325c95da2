"""`LocalTable` adapters that read a user's frame and append columns to it."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from mixclust_spark.backends.arrow.fields import (
    iter_arrow_leaves,
    iter_pandas_leaves,
    parse_column_path,
)
from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.features.fields import Field


class PandasTable(LocalTable):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, paths = frame, [parse_column_path(label) for label in frame.columns]
        columns = zip(paths, (series for _, series in frame.items()), strict=True)
        field_values = [
            leaf for path, series in columns for leaf in iter_pandas_leaves(path, series)
        ]
        super().__init__([path[0] for path in paths], field_values, len(frame))

    def create_frame(self, table: pa.Table) -> pd.DataFrame:
        return table.to_pandas()

    def _get_objects(self, column_index: int) -> list[Any]:
        return list(self.frame.iloc[:, column_index])

    def _append_columns(self, added: pa.Table) -> pd.DataFrame:
        labelled = self.frame.assign()  # a copy; lazy in pandas 3
        lower_levels = ("",) * (self.frame.columns.nlevels - 1)
        for name, column in zip(added.column_names, added.columns, strict=True):
            label = (name, *lower_levels) if lower_levels else name
            labelled[label] = column.to_pandas().set_axis(labelled.index)
        return labelled


class ArrowTable(LocalTable):
    """An Arrow table, a Polars frame, or another frame that narwhals converts to Arrow."""

    def __init__(self, frame: Any) -> None:
        self.frame = nw.from_native(frame, eager_only=True)
        field_values = [
            leaf for column in self.frame.iter_columns() for leaf in _read_series(column)
        ]
        super().__init__(self.frame.columns, field_values, len(self.frame))

    def create_frame(self, table: pa.Table) -> Any:
        return nw.from_arrow(table, backend=self.frame.implementation).to_native()

    def _get_objects(self, column_index: int) -> list[Any]:
        return self.frame.get_column(self.column_names[column_index]).to_list()

    def _append_columns(self, added: pa.Table) -> Any:
        columns = nw.from_arrow(added, backend=self.frame.implementation).iter_columns()
        return self.frame.with_columns(*columns).to_native()


def _read_series(series: nw.Series[Any]) -> Iterator[tuple[Field, pa.Array]]:
    if not series.implementation.is_polars():
        return iter_arrow_leaves((series.name,), series.to_frame().to_arrow().column(0))
    import polars as pl

    native = series.to_native()
    if native.dtype == pl.Object:
        return iter_pandas_leaves((series.name,), pd.Series(native.to_list(), dtype=object))
    try:
        native = native.cast(_replace_int128(native.dtype, pl.Int64))
    except pl.exceptions.InvalidOperationError:  # a value needs more than 64 bits
        native = native.cast(_replace_int128(native.dtype, pl.Float64))
    return iter_arrow_leaves((series.name,), native.to_arrow())


def _replace_int128(dtype: Any, replacement: Any) -> Any:
    """Replace the 128-bit integers in a Polars type, since Arrow has none."""
    import polars as pl

    if isinstance(dtype, pl.Struct):
        return pl.Struct({name: _replace_int128(inner, replacement) for name, inner in dtype})
    if isinstance(dtype, pl.List | pl.Array):
        inner = _replace_int128(dtype.inner, replacement)
        return dtype if inner == dtype.inner else pl.List(inner)
    return replacement if str(dtype) in ("Int128", "UInt128") else dtype
