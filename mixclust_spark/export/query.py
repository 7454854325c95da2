"""A SELECT built from steps: named expressions over the table's columns or over earlier steps.

A user-supplied name or value appears in an expression only as a placeholder. Placeholders are
replaced in one final pass, so their content is never scanned.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from uuid import uuid4

import numpy as np

from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.export import quoting
from mixclust_spark.export.dialects import SqlDialect
from mixclust_spark.export.formulas import format_number
from mixclust_spark.features.sql_text import quote_path

_SYMBOL = re.compile(r"\b(?:_\w+|placeholder_\d+)")  # a step or a placeholder
_SIZE_HINT = "Fit with fewer columns, a lower k or a lower maxSummaries, or label with transform."
_MAX_HINT_LENGTH = 32  # PostgreSQL truncates identifiers to 63 bytes

type ParameterTable = Mapping[str, np.ndarray]  # each (rows,), or (rows, any) for an array column
type _Stage = dict[str, str]  # expressions by alias, which depend only on earlier stages


class Query:
    def __init__(self, dialect: SqlDialect, column_names: Iterable[str]) -> None:
        """`column_names` are the columns that are known to be in the table."""
        self.dialect = dialect
        self._steps: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        self._case_variants: dict[bytes, set[str]] = defaultdict(set)
        for name in column_names:
            self._case_variants[name.encode().lower()].add(name)  # engines fold only ASCII
        self._step_prefix = "_mc"
        while any(name.startswith(self._step_prefix.encode()) for name in self._case_variants):
            self._step_prefix += "x"

    def add_step(self, hint: str, expression: str) -> str:
        """Return the step's unique name. A step that no output depends on is omitted."""
        words = re.findall(r"[a-z0-9]+", _SYMBOL.sub(self._strip_step_prefix, hint).lower())
        name = f"{self._step_prefix}{len(self._steps)}_{'_'.join(words)[-_MAX_HINT_LENGTH:]}"
        self._steps[name] = expression
        return name

    def add_argmin_step(self, hint: str, parameters: ParameterTable, cost: str) -> str:
        """Add a step for the index of the row of `parameters` with the lowest `cost`."""
        rows = self._add_placeholder(self._format_rows(parameters))
        return self.add_step(hint, self.dialect.argmin.format(rows=rows, cost=cost))

    def add_check_step(self, value: str, condition: str, message: str) -> str:
        """Add a step that fails with `message` if `value` meets `condition`, and is otherwise 0."""
        error = self.dialect.error.format(message=self.quote_text(message), value=value)
        return self.add_step("check", f"CASE WHEN {value} {condition} THEN {error} ELSE 0 END")

    def quote_column(self, path: Sequence[str]) -> str:
        """Valid only in a step that depends on no other step."""
        dialect = self.dialect.name
        variants = sorted(self._case_variants[".".join(path).encode().lower()])
        if len(variants) > 1 and dialect in ("duckdb", "bigquery"):
            raise MixClustError(
                f"Columns {' and '.join(map(repr, variants))} differ only in letter case, which "
                f"{dialect} ignores. Rename one and fit again."
            )
        if dialect == "spark":
            return self._add_placeholder(quote_path(("t", *path)))
        name, *members = path
        column = f"t.{quoting.quote_identifier(name, dialect, preserve_case=len(variants) > 1)}"
        for member in members:
            if dialect == "snowflake":
                column = f"GET({column}, {quoting.quote_text(member, dialect)})"
            else:
                column = f"({column}).{quoting.quote_identifier(member, dialect)}"
        return self._add_placeholder(column)

    def get_parameter(self, parameters: ParameterTable, name: str, index: str | None = None) -> str:
        """In the `cost` of an argmin step: the column `name`, or its element at `index`."""
        if self.dialect.name == "snowflake":  # whose rows are arrays
            column_index = 1 + list(parameters).index(name)
            array = "p" if index is None else f"GET(p, {column_index})"
            return self.get_element(array, index or column_index)
        return f"p.{name}" if index is None else self.get_element(f"p.{name}", index)

    def quote_text(self, value: str) -> str:
        return self._add_placeholder(quoting.quote_text(value, self.dialect.name))

    def get_element(self, array: str, index: object) -> str:
        return self.dialect.element.format(array=array, index=index)

    def lookup_constant(self, values: np.ndarray, index: str) -> str:
        return self.get_element(self._add_placeholder(self._format_array(values)), index)

    def round_to_float32(self, value: str) -> str:
        """Match the precision of the kernels, if the dialect has a 32-bit float."""
        float32, float64 = self.dialect.float32, self.dialect.float64
        value = self.flush_to_zero(value, 1e-29)  # whose ulp is the smallest positive float32
        return f"CAST(CAST({value} AS {float32}) AS {float64})" if float32 else value

    def flush_to_zero(self, value: str, offset: float) -> str:
        """Round a tiny `value` to a multiple of the ulp of `offset`.

        PostgreSQL raises on underflow, whereas the other engines return 0.
        """
        literal = format_number(offset)
        return f"({value} + {literal} - {literal})" if self.dialect.name == "postgres" else value

    def build_select(
        self, table: str, outputs: Mapping[str, str], wrap_table: Callable[[str], str] = str
    ) -> str:
        """Select the columns of `table`, and then `outputs`, which are expressions by alias.

        `wrap_table` turns the table's name into the relation that is read in its place.
        """
        dialect, stages = self.dialect, self._group_steps(outputs)
        if (step_count := sum(map(len, stages))) > dialect.max_columns:
            raise MixClustError(
                f"The query needs {step_count:,} columns, and {dialect.name} allows "
                f"{dialect.max_columns:,}. {_SIZE_HINT}"
            )
        output_stage = {
            self._add_placeholder(quoting.quote_identifier(name, dialect.name)): expression
            for name, expression in outputs.items()
        }
        marker = uuid4().hex
        source = self._add_placeholder(wrap_table(marker))
        if dialect.name == "postgres":
            sql = _build_laterals(source, stages, output_stage)
        elif dialect.name == "duckdb":
            replaced_names = [self.quote_text(name) for name in outputs]
            sql = _build_renaming_ctes(source, stages, output_stage, replaced_names)
        else:
            keyword = "EXCLUDE" if dialect.name == "snowflake" else "EXCEPT"
            sql = _build_ctes(source, stages, output_stage, keyword)
        texts = self._placeholders
        if quoting.is_dbt_relation(table):
            texts = {k: quoting.escape_jinja(text) for k, text in texts.items()}
        texts[source] = texts[source].replace(marker, quoting.format_table(table, dialect.name))
        sql = _SYMBOL.sub(lambda match: texts.get(match[0], match[0]), sql)
        self._check_length(len(sql))
        return sql

    def _check_length(self, length: int) -> None:
        dialect = self.dialect
        cause = f"The query has {length:,} characters, and {dialect.name} allows"
        if length > dialect.max_query_length:
            raise MixClustError(f"{cause} {dialect.max_query_length:,}. {_SIZE_HINT}")
        if length > dialect.max_view_length:
            warnings.warn(
                f"{cause} {dialect.max_view_length:,} in a view. Store the result as a table "
                "(in dbt, materialized='table'), or fit with a lower maxSummaries.",
                MixClustWarning,
                stacklevel=5,
            )

    def _group_steps(self, outputs: Mapping[str, str]) -> list[_Stage]:
        """Group the steps that `outputs` depend on by their depth in the dependency graph."""
        dependencies = {
            name: self._steps.keys() & _SYMBOL.findall(expression)
            for name, expression in self._steps.items()
        }
        required = set(_SYMBOL.findall(" ".join(outputs.values())))
        for name in reversed(self._steps):
            required |= dependencies[name] if name in required else set()
        depths: dict[str, int] = {}
        for name in filter(required.__contains__, self._steps):
            depths[name] = 1 + max((depths[other] for other in dependencies[name]), default=0)
        groups = groupby(sorted(depths, key=depths.__getitem__), depths.__getitem__)
        return [{name: self._steps[name] for name in names} for _, names in groups]

    def _strip_step_prefix(self, match: re.Match[str]) -> str:
        return match[0].split("_", 2)[2] if match[0] in self._steps else match[0]

    def _add_placeholder(self, sql: str) -> str:
        self._placeholders[name := f"placeholder_{len(self._placeholders)}"] = sql
        return name

    def _format_array(self, values: np.ndarray) -> str:
        items = ", ".join(map(format_number, values))
        return {
            "duckdb": f"CAST([{items}] AS DOUBLE[])",
            "postgres": f"CAST(ARRAY[{items}] AS DOUBLE PRECISION[])",
            "spark": f"CAST(ARRAY({items}) AS ARRAY<DOUBLE>)",
            "bigquery": f"ARRAY<FLOAT64>[{items}]",
        }.get(self.dialect.name, f"[{items}]")

    def _format_rows(self, parameters: ParameterTable) -> str:
        """Format a constant relation `p`, whose first column `n` is the row index."""
        dialect, float64 = self.dialect.name, self.dialect.float64
        is_array = {name: values.ndim > 1 for name, values in parameters.items()}
        columns = [
            map(self._format_array if is_array[name] else format_number, values)
            for name, values in parameters.items()
        ]
        rows = [", ".join([str(n), *row]) for n, row in enumerate(zip(*columns, strict=True))]
        if dialect == "snowflake":
            return "[\n" + ",\n".join(f"[{row}]" for row in rows) + "\n]"
        members = ", ".join(
            f"{name} ARRAY<{float64}>" if is_array[name] else f"{name} {float64}"
            for name in parameters
        )
        values = ",\n".join(f"{'STRUCT' * (dialect == 'spark')}({row})" for row in rows)
        if dialect == "spark":
            return f"CAST(ARRAY(\n{values}\n) AS ARRAY<STRUCT<n INT, {members}>>)"
        if dialect == "bigquery":
            return f"UNNEST(ARRAY<STRUCT<n INT64, {members}>>[\n{values}\n]) AS p"
        casts = ", ".join(
            name if is_array[name] else f"CAST({name} AS {float64}) AS {name}"
            for name in parameters
        )
        header = ", ".join(parameters)
        return f"(SELECT n, {casts} FROM (VALUES\n{values}\n) AS v (n, {header})) AS p"


def _format_select(stage: _Stage, *columns: str) -> str:
    aliased = (f"{expression} AS {name}" for name, expression in stage.items())
    return "SELECT\n  " + ",\n  ".join([*columns, *aliased])


def _format_ctes(source: str, stages: list[_Stage], source_columns: str, final_select: str) -> str:
    ctes = []
    for index, stage in enumerate(stages):
        select = _format_select(stage, "*" if index else source_columns)
        ctes.append(f"mixclust_step_{index} AS (\n{select}\nFROM {source} AS t\n)")
        source = f"mixclust_step_{index}"
    return f"WITH {', '.join(ctes)}\n{final_select}\nFROM {source} AS t"


def _build_ctes(source: str, stages: list[_Stage], outputs: _Stage, except_keyword: str) -> str:
    """A table column that has the name of a step or an output makes its reference ambiguous."""
    stages = [*stages, outputs]
    added_columns = ", ".join(name for stage in stages for name in stage)
    final_select = _format_select({}, f"* {except_keyword} ({added_columns})", *outputs)
    return _format_ctes(source, stages, "*", final_select)


def _build_renaming_ctes(
    source: str, stages: list[_Stage], outputs: _Stage, replaced_names: list[str]
) -> str:
    """DuckDB silently renames duplicate columns, so the table's columns are prefixed meanwhile."""
    excluded = ", ".join(f"LOWER({name})" for name in replaced_names)
    prefixed = rf"COLUMNS(lambda c: LOWER(c) NOT IN ({excluded})) AS 'source_\0'"
    final_select = _format_select(outputs, r"COLUMNS('(?s)^source_(.*)') AS '\1'")
    return _format_ctes(source, stages, prefixed, final_select)


def _build_laterals(source: str, stages: list[_Stage], outputs: _Stage) -> str:
    """PostgreSQL has no `* EXCEPT`. Steps are qualified, and OFFSET prevents their inlining.

    Outputs are unqualified, so a table column of the same name makes their reference ambiguous.
    """
    qualified = {name: f"step_{i}.{name}" for i, stage in enumerate(stages) for name in stage}
    lines = [f"SELECT t.*, {', '.join(outputs)}", f"FROM {source} AS t"]
    for index, stage in enumerate([*stages, outputs]):
        expressions = {
            name: _SYMBOL.sub(lambda match: qualified.get(match[0], match[0]), expression)
            for name, expression in stage.items()
        }
        select = _format_select(expressions)
        lines.append(f"CROSS JOIN LATERAL (\n{select}\nOFFSET 0\n) AS step_{index}")
    return "\n".join(lines)
