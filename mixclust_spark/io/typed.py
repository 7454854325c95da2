"""Apply a model's saved text formats to typed input, so that labels do not depend on the format."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.io.table import Fidelity, InputTable, get_source_column_name, quote_name
from mixclust_spark.io.text.cells import mask_values, replace_values
from mixclust_spark.io.text.inference import infer_formats
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.splits import FileSplit, TextBatch
from mixclust_spark.io.text.statistics import ColumnStatistics

_NESTED = ("struct", "list", "large_list", "array", "map")
_MAX_DISTINCT = 100_000  # the most frequent values of a column that the driver collects


def apply_saved_formats(data: InputTable, options: TextOptions, hints: ColumnHints) -> InputTable:
    """Apply the fit's missing markers and spellings. The output keeps the original cells."""
    table, fidelity = data.table, dict(data.fidelity)
    types = table.schema.types if data.in_process else [type_ for _, type_ in table.dtypes]
    for name, type_ in zip(data.names, map(str, types), strict=False):
        rules, kind = hints.formats.get(name.lower()), hints.kinds.get(name.lower())
        changes: dict[Any, Any] = {}
        if rules and kind == "text" and "string" in type_ and not type_.startswith(_NESTED):
            changes = _normalize_texts(name, _collect_distinct(table, name), options, hints)
        elif rules and kind == "number" and re.search("int|double|float|dec", type_):
            for marker in rules["missing"]:
                with suppress(ValueError):
                    changes[float(marker)] = None
        if changes:
            table, fidelity[name] = _replace_values(table, name, changes), Fidelity.LOSSY
    return replace(data, table=table, fidelity=fidelity)


def _normalize_texts(
    name: str, texts: pa.Array, options: TextOptions, hints: ColumnHints
) -> dict[str, str | None]:
    """Map each text that the CSV reader would change to its new value."""
    batch = TextBatch({name: texts}, FileSplit("its distinct values"), pa.array(range(len(texts))))
    stats = ColumnStatistics.from_column(batch, name, hints.get_missing(name, options))
    values = infer_formats({name: stats}, options, hints, ",")[name].convert_cells(texts)
    pairs = zip(texts.to_pylist(), values.to_pylist(), strict=True)
    return {old: new for old, new in pairs if old != new}


def _collect_distinct(table: Any, name: str) -> pa.Array:
    if isinstance(table, pa.Table):
        return pc.unique(table[name].cast(pa.string())).drop_null()
    counts = table.select(quote_name(name)).toDF("value").dropna().groupBy("value").count()
    rows = counts.orderBy(-counts["count"], "value").head(_MAX_DISTINCT)
    return pa.array([row[0] for row in rows], pa.string())


def _replace_values(table: Any, name: str, changes: dict[Any, Any]) -> Any:
    is_text = isinstance(next(iter(changes)), str)
    if isinstance(table, pa.Table):
        if is_text:
            values = replace_values(table[name].cast(pa.string()), changes)
        else:
            numbers = table[name].cast(pa.float64(), safe=False)
            values = mask_values(table[name], pc.is_in(numbers, pa.array(list(changes))))
        table = table.append_column(get_source_column_name(name), table[name])
        return table.set_column(table.column_names.index(name), name, values)
    from pyspark.sql import functions as F

    cells = values = F.col(quote_name(name))
    if pairs := [F.lit(text) for pair in changes.items() if pair[1] is not None for text in pair]:
        values = F.coalesce(F.try_element_at(F.create_map(*pairs), cells), cells)
    is_missing = cells.isin([old for old, new in changes.items() if new is None])
    return table.withColumns(
        {name: F.when(~is_missing, values), get_source_column_name(name): cells}
    )
