"""The `Table` protocol on Spark. It uses only calls that Spark Connect supports."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from mixclust_spark.backends.arrow.frames import ArrowTable
from mixclust_spark.backends.arrow.values import normalize_numbers
from mixclust_spark.backends.protocol import (
    Mapper,
    OutputColumns,
    Reducer,
    RowCount,
    Table,
    Weighting,
    compute_hash_threshold,
)
from mixclust_spark.backends.spark import sql as spark_sql
from mixclust_spark.backends.spark import tasks as spark_tasks
from mixclust_spark.backends.spark.tasks import map_in_arrow
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import Field, FieldIndex
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.time_zones import normalize_zone

# With many more named columns Spark's planner takes minutes, and then overflows its stack.
_MAX_GROUPING_COLUMNS = 200
# Packed rows are sorted, not hashed, but above this column count that is faster for a sample.
_MAX_SAMPLE_GROUPING_COLUMNS = 64
# Up to these sizes, one collect is faster than the distributed passes, and gives the same model.
_MAX_COLLECTED_ROWS, _MAX_COLLECTED_CELLS = 500_000, 16_000_000
_MAX_BYTES_PER_CELL = 24
_MAX_COMPRESSED_BYTES = 130_000_000  # fits in Spark's default driver heap
_MAX_COLUMNAR_SCAN_COLUMNS = 100  # Spark scans a wider file row by row
# Whole-stage code is one method. For more SQL, or with loops, the JIT does not compile it.
_MAX_INLINED_CHARACTERS = 5000
_MAX_RESULT_SIZE = "spark.driver.maxResultSize"
_FIRST_CELL, _RESULT = "__mixclust_cell", "__mixclust_result"
_SPARK_TYPES = {
    pa.int32(): "int",
    pa.float64(): "double",
    pa.string(): "string",
    pa.list_(pa.float64()): "array<double>",
}


class SparkTable:
    def __init__(self, frame: DataFrame) -> None:
        self.column_names = frame.columns
        # Spark cannot distinguish `a` from `A`, so such columns are renamed by position.
        self._is_renamed = len({name.lower() for name in frame.columns}) < len(frame.columns)
        positions = [f"c{index}" for index in range(len(frame.columns))]
        aliases = positions if self._is_renamed else frame.columns
        self.frame = frame.toDF(*aliases) if self._is_renamed else frame
        leaves = list(spark_sql.iter_leaves(frame.schema, aliases, cache(self._get_session_zone)))
        self._leaves = {leaf.field: leaf for leaf in leaves}
        self.fields = [leaf.field for leaf in leaves]
        self._index = FieldIndex(self.fields)
        self.is_known_empty = False

    def get_leaf(self, field: Field) -> spark_sql.Leaf:
        return self._leaves[self._index.find_counterparts(field)[0]].convert_zone(field)

    def count_rows(self, weight: Field | None) -> RowCount:
        if self.frame.isStreaming:
            raise MixClustError(
                "A streaming DataFrame can only be labelled. Fit on a batch of its rows, then "
                "call transform on the stream."
            )
        if weight is None:
            return RowCount(self.frame.count())
        value = f"coalesce({self.get_leaf(weight).to_double_sql()}, {spark_sql.NAN})"
        aggregates = (f"{function}({value})" for function in ("min", "max", "sum"))
        (row,) = self.frame.selectExpr("count(*)", *aggregates).collect()
        return RowCount(*row)

    def compute_checksum(self) -> int:
        frame, leaves = self._expand_vectors(self.fields)
        hashes = f"CAST({spark_sql.build_content_hash(list(leaves.values()))} AS DECIMAL(38, 0))"
        return int(frame.selectExpr(f"sum({hashes})").collect()[0][0] or 0)

    def collect_if_small(
        self, fields: Sequence[Field], weighting: Weighting, row_count: int
    ) -> Table:
        leaves = {f.name: self.get_leaf(f) for f in (*fields, weighting.field) if f}
        is_large = row_count > _MAX_COLLECTED_ROWS or row_count * len(leaves) > _MAX_COLLECTED_CELLS
        if is_large or any(field.kind == "array" for field in fields):
            return self
        names, packs = spark_sql.pack_by_type(leaves)
        frame = self.frame.selectExpr(*(f"{pack} AS v{index}" for index, pack in enumerate(packs)))
        # Unlike toArrow, this aborts on long texts before they fill the driver's memory.
        limits = _MAX_BYTES_PER_CELL * len(leaves), _MAX_COMPRESSED_BYTES / row_count
        serialize = spark_tasks.make_serialize_task(len(leaves), *limits)
        try:
            parts = map_in_arrow(frame, serialize, "batch binary").toArrow()
        except Exception as error:  # its class differs on Spark Connect
            if _MAX_RESULT_SIZE not in str(error):
                raise
            return self
        tables = [pa.ipc.open_stream(part.as_buffer()).read_all() for part in parts.column(0)]
        if sum(map(len, tables)) != row_count:  # over the byte limit, or nondeterministic
            return self
        return ArrowTable(pa.concat_tables(tables).rename_columns(names))

    def filter_rows(
        self, fields: Sequence[Field], field: Field, excluded: Sequence[str | float]
    ) -> Table:
        leaf = self.get_leaf(field).mask_codes(excluded) if excluded else self.get_leaf(field)
        is_finite = f"abs({leaf.to_double_sql()}) < DOUBLE('Infinity')"  # NaN sorts above it
        subset = copy(self)
        subset.frame = self.frame.where(f"{leaf.sql} IS NOT NULL" if leaf.is_text else is_finite)
        return subset

    def measure_array_lengths(self, fields: Sequence[Field]) -> list[tuple[int, int]]:
        lengths = [_build_length(self.get_leaf(field)) for field in fields]
        bounds = [aggregate(F.when(n > 0, n)) for n in lengths for aggregate in (F.min, F.max)]
        (row,) = self.frame.select(
            *(e.alias(f"n{index}") for index, e in enumerate(bounds))
        ).collect()
        return [(low or 0, high or 0) for low, high in zip(row[::2], row[1::2], strict=True)]

    def draw_rows(
        self, fields: Sequence[Field], weighting: Weighting, rate: float, min_units: float = 0
    ) -> pa.Table:
        frame, leaves = self._expand_vectors(fields)
        selected_leaves = [leaves[field.name] for field in fields]
        units = self._build_units_sql(weighting)
        rows = frame.where(f"{units} > 0")
        if rate < 1:
            rows = rows.where(
                f"{spark_sql.build_content_hash(selected_leaves)} <= {compute_hash_threshold(rate)}"
            )
        if min_units:
            key = spark_sql.build_content_hash(selected_leaves)
            totals = rows.groupBy(F.expr(key).alias("hash")).agg(
                F.expr(f"sum(DOUBLE({units})) AS units")
            )
            frequent_hashes = [
                f"{row.hash}L" for row in totals.where(F.col("units") >= min_units).collect()
            ]
            rows = rows.where(
                f"{key} IN ({', '.join(frequent_hashes)})" if frequent_hashes else "false"
            )
        max_columns = _MAX_GROUPING_COLUMNS if rate == 1 else _MAX_SAMPLE_GROUPING_COLUMNS
        # Spark 4.3 fails to group by an array if a Parquet file has only nulls in it.
        can_group_by_columns = len(selected_leaves) <= max_columns and all(
            field.kind != "array" for field in fields
        )
        group_rows = _group_rows if can_group_by_columns else _group_packed_rows
        table = _collect_table(group_rows(rows, selected_leaves, units), "hash").flatten()
        columns = [
            normalize_numbers(c) if pa.types.is_decimal(c.type) else c for c in table.columns
        ]
        return pa.table(columns, names=table.column_names)

    def map_reduce(
        self, plan: ColumnPlan, weighting: Weighting, mapper: Mapper, reducer: Reducer
    ) -> dict[int, bytes]:
        frame, leaves = self._expand_vectors(plan.fields)
        units = self._build_units_sql(weighting)
        cells = [*spark_sql.build_source_cells(plan, leaves), f"CAST({units} AS DOUBLE)"]
        has_loops = any(field.kind in ("array", "tags") for field in plan.fields)
        if has_loops or sum(map(len, cells)) > _MAX_INLINED_CHARACTERS:
            cells[-1] = spark_sql.disable_codegen(cells[-1])
        arrays = (
            array.alias(f"a{index}") for index, array in enumerate(spark_sql.pack_cells(cells))
        )
        raw = frame.where(f"{units} > 0").select(*arrays)
        records = map_in_arrow(
            raw,
            spark_tasks.make_map_task(mapper, plan.derivation),
            "key long, order long, payload binary",
        )
        ordered = records.repartition("key").sortWithinPartitions("key", "order")
        results = map_in_arrow(
            ordered, spark_tasks.make_reduce_task(reducer), "key long, payload binary"
        )
        return {row["key"]: row["payload"] for row in _collect_table(results, "key").to_pylist()}

    def with_columns(self, plan: ColumnPlan, outputs: OutputColumns) -> DataFrame:
        frame, leaves = self._expand_vectors(plan.fields)
        cells = spark_sql.build_source_cells(plan, leaves)
        # Directly after a columnar scan, newer Spark feeds a UDF by a path that is 50% slower.
        # A projection avoids it, and survives optimization if its result is used twice. A filter
        # would be pushed below the user's columns, and compute them a second time.
        if len(leaves) <= _MAX_COLUMNAR_SCAN_COLUMNS:
            frame = frame.select("*", F.expr(cells[0]).alias(_FIRST_CELL))
            cells[0] = f"nanvl({_FIRST_CELL}, {_FIRST_CELL})"
        raw = spark_sql.pack_cells(cells)
        names, result = outputs.schema.names, _build_udf(outputs, plan, frame.sparkSession)(*raw)
        added = [result.alias(names[0])]
        if len(names) > 1:
            frame = frame.select("*", result.alias(_RESULT))
            added = [F.col(_RESULT)[f"c{index}"].alias(name) for index, name in enumerate(names)]
        vectors = [leaf.sql for leaf in leaves.values() if leaf.is_vector]
        labelled = frame.select("*", *added).drop(_FIRST_CELL, _RESULT, *vectors)
        return labelled.toDF(*self.column_names, *names) if self._is_renamed else labelled

    def _expand_vectors(
        self, fields: Sequence[Field]
    ) -> tuple[DataFrame, dict[str, spark_sql.Leaf]]:
        """Return the frame with a temporary array for each ML vector, which SQL cannot read."""
        leaves = {field.name: self.get_leaf(field) for field in fields}
        vector_arrays: list[Column] = []
        for name, leaf in leaves.items():
            if leaf.is_vector:
                from pyspark.ml.functions import vector_to_array

                alias = f"__mixclust_vector_{len(vector_arrays)}"
                vector = F.expr(leaf.sql)
                vector_arrays.append(
                    F.when(vector.isNotNull(), vector_to_array(vector)).alias(alias)
                )
                leaves[name] = leaf._replace(sql=alias)
        return (self.frame.select("*", *vector_arrays) if vector_arrays else self.frame), leaves

    def _get_session_zone(self) -> str:
        return normalize_zone(str(self.frame.sparkSession.conf.get("spark.sql.session.timeZone")))

    def _build_units_sql(self, weighting: Weighting) -> str:
        if weighting.field is None:
            return "1L"
        weight = self.get_leaf(weighting.field).to_double_sql()
        return f"CAST(ceil({weight} / {weighting.units.size!r}D) AS BIGINT)"


def _collect_table(frame: DataFrame, key: str) -> pa.Table:
    """Collect `frame`. If it exceeds maxResultSize, collect it in several jobs, split by `key`."""
    for job_count in (1, 4, 16):
        parts = (frame.where(f"pmod({key}, {job_count}) = {index}") for index in range(job_count))
        try:
            return (
                pa.concat_tables(part.toArrow() for part in parts)
                if job_count > 1
                else frame.toArrow()
            )
        except Exception as error:  # its class differs on Spark Connect
            if _MAX_RESULT_SIZE not in str(error):
                raise
    raise MixClustError(
        f"The sample or the summaries exceed {_MAX_RESULT_SIZE}. Raise it to 200m or more."
    )


def _group_rows(rows: DataFrame, leaves: list[spark_sql.Leaf], units: str) -> DataFrame:
    """Return each distinct row once, with the columns of `Table.draw_rows`."""
    names = [f"v{index}" for index in range(len(leaves))]
    values = [f"{leaf.value} AS {name}" for leaf, name in zip(leaves, names, strict=True)]
    hashed = rows.selectExpr(
        *values, f"{spark_sql.build_content_hash(leaves)} AS hash", f"{units} AS units"
    )
    return hashed.groupBy(*names, "hash").agg(*_build_aggregates())


def _group_packed_rows(rows: DataFrame, leaves: list[spark_sql.Leaf], units: str) -> DataFrame:
    """As `_group_rows`, with the values in one struct."""
    values = [leaf.value for leaf in leaves]
    members = ", ".join(f"'v{index}', {value}" for index, value in enumerate(values))
    packed = rows.selectExpr(
        f"named_struct({members}) AS row",
        f"{spark_sql.build_content_hash(leaves)} AS hash",
        f"{units} AS units",
    )
    groups = packed.groupBy("hash").agg(F.expr("first(row) AS row"), *_build_aggregates())
    return groups.select("row", "hash", "n", "units")


def _build_aggregates() -> list[Column]:
    return [F.expr("count(*) AS n"), F.expr("sum(units) AS units")]


def _build_length(leaf: spark_sql.Leaf) -> Column:
    if leaf.field.kind == "empty":
        return F.lit(0)
    if not leaf.is_vector:
        return F.expr(f"array_size({leaf.sql})")
    parts = F.unwrap_udt(F.expr(leaf.sql))  # a sparse vector may be far too long to expand
    return F.coalesce(parts["size"], F.array_size(parts["values"]))


def _has_arrow_udfs(session: SparkSession) -> bool:
    """They need Spark 4.1. On Spark Connect the server can be older than the client."""
    server = tuple(map(int, re.findall(r"\d+", session.version)[:2]))
    return hasattr(F, "arrow_udf") and server >= (4, 1)


def _build_udf(outputs: OutputColumns, plan: ColumnPlan, session: SparkSession) -> Any:
    """An Arrow UDF avoids a Python object per row. Several outputs are returned as a struct."""
    functions: Any = F  # its stubs lack the form that infers the kind of UDF
    use_arrow, types = _has_arrow_udfs(session), [_SPARK_TYPES[t] for t in outputs.schema.types]
    register_udf = functions.arrow_udf if use_arrow else functions.pandas_udf
    make_udf = spark_tasks.make_arrow_udf if use_arrow else spark_tasks.make_pandas_udf
    struct = f"struct<{', '.join(f'c{index}: {name}' for index, name in enumerate(types))}>"
    return register_udf(
        make_udf(outputs.compute, plan.derivation, outputs.schema),
        struct if len(types) > 1 else types[0],
    )
