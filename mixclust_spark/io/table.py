"""An input table, in this process or as a Spark DataFrame."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import pyarrow as pa

_HIDDEN_PREFIX = "__mixclust_"
JSON_LINE = f"{_HIDDEN_PREFIX}json"


class Fidelity(IntEnum):
    """How much of the original text a column's parsed values preserve."""

    LOSSY = 0  # 5 for "5 kg"
    LOSSLESS = 1  # 1.1 for "1.10"
    EXACT = 2  # 1.1 for "1.1"
    SAME_TEXT = 3


@dataclass(frozen=True)
class InputTable:
    """`table` is an Arrow table or a Spark DataFrame of parsed values.

    If parsing changed a column, a hidden column has its original cells.
    """

    table: Any
    fidelity: Mapping[str, Fidelity] = field(default_factory=dict)
    formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by lower-case name
    version: int | None = None  # of a Delta table

    @property
    def in_process(self) -> bool:
        return isinstance(self.table, pa.Table)

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.table.schema.names if not name.startswith(_HIDDEN_PREFIX)]

    @cached_property
    def frame(self) -> Any:
        """The DataFrame that is passed to the model."""
        if not self.in_process:
            return (
                _select_columns(self.table, self.names, self.names) if self.fidelity else self.table
            )
        import pandas as pd  # executors import this module

        values = self.table.select(range(len(self.names)))
        return values.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)

    def label_rows(
        self, transform: Callable[[Any], Any], format_: str | None, used_names: Collection[str]
    ) -> Any:
        """The original rows plus the columns that `transform` adds. `used_names` is lower-case."""
        rows, input_count = self.table, len(self.table.schema.names)
        if self.in_process:
            for name, values in transform(self.frame).iloc[:, len(self.names) :].items():
                rows = rows.append_column(name, pa.array(values))
            rows = rows.replace_schema_metadata()
        else:
            rows = transform(rows)
        if not self.fidelity:
            return rows
        added = rows.schema.names[input_count:]
        if format_ == "jsonl" and JSON_LINE in rows.schema.names:
            return _select_columns(rows, [JSON_LINE, *added], [JSON_LINE, *added])

        def get_source(name: str) -> str:
            required = Fidelity.LOSSLESS if name.lower() in used_names else Fidelity.EXACT
            required = Fidelity.SAME_TEXT if format_ in ("csv", "tsv") else required
            return (
                get_source_column_name(name)
                if self.fidelity.get(name, required) < required
                else name
            )

        return _select_columns(rows, [*map(get_source, self.names), *added], [*self.names, *added])


def get_source_column_name(name: str) -> str:
    return _HIDDEN_PREFIX + name.encode().hex()


def quote_name(name: str) -> str:
    """Quote a column name for Spark SQL."""
    return "`" + name.replace("`", "``") + "`"


def to_spark_schema(schema: pa.Schema) -> Any:
    """Columns are named by position, since mapInArrow and Parquet reject some names."""
    from pyspark.sql.pandas.types import from_arrow_schema

    fields = [(f"c{index}", type_) for index, type_ in enumerate(schema.types)]
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def _select_columns(rows: Any, columns: list[str], names: list[str]) -> Any:
    if isinstance(rows, pa.Table):
        return rows.select(columns).rename_columns(names)
    return rows.select(*map(quote_name, columns)).toDF(*names)
