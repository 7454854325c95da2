"""The differences between SQL dialects. The command imports this module, so it must load fast."""

from typing import NamedTuple


class SqlDialect(NamedTuple):
    """Type names and `str.format` templates. None marks an unsupported feature."""

    name: str  # the sqlglot dialect
    float64: str
    float32: str | None
    binary_text: str  # {} as text that compares bytewise, regardless of its collation
    element: str  # of {array} at the 0-based {index}; null if out of bounds
    array_length: str
    instant_seconds: str  # epoch seconds of a timestamp with a time zone
    local_seconds: str  # epoch seconds of a date, or of a timestamp without a time zone
    duration_seconds: str | None
    array_join: str  # the strings of {array}, separated by {separator}
    regexp_replace: str  # every match of {pattern} in {text} becomes {replacement}
    position: str  # 1-based, of {substring} in {text}; 0 if absent
    argmin: str  # `n` of the row `p` of {rows} with the lowest {cost}; ties go to the lowest `n`
    error: str  # an integer expression that fails with {message}
    # The identity on {}. A filter that is pushed below it would inline every step, and so grow
    # exponentially in the number of stages.
    pushdown_barrier: str = "{}"
    max_query_length: float = float("inf")
    max_view_length: float = float("inf")
    max_columns: float = float("inf")


_ARGMIN_SUBQUERY = "(SELECT p.n FROM {rows} ORDER BY {cost}, p.n LIMIT 1)"
_EXTRACT_EPOCH = "CAST(EXTRACT(EPOCH FROM {}) AS DOUBLE PRECISION)"
# The message includes {value}, so that the cast is not evaluated by constant folding.
_FAILING_CAST = "CAST({message} || ' Got ' || CAST({value} AS VARCHAR) AS INT)"

DIALECTS = {
    "duckdb": SqlDialect(
        name="duckdb",
        float64="DOUBLE",
        float32="REAL",
        binary_text='(CAST({} AS TEXT) COLLATE "C")',
        element="{array}[{index} + 1]",
        array_length="LEN({})",
        instant_seconds="EPOCH({})",
        local_seconds="EPOCH({})",
        duration_seconds="EPOCH({})",
        array_join="ARRAY_TO_STRING({array}, {separator})",
        regexp_replace="REGEXP_REPLACE({text}, {pattern}, {replacement}, 'g')",
        position="STRPOS({text}, {substring})",
        argmin=_ARGMIN_SUBQUERY,
        error="ERROR({message})",
        pushdown_barrier="UNNEST([{}])",
    ),
    "postgres": SqlDialect(
        name="postgres",
        float64="DOUBLE PRECISION",
        float32="REAL",
        binary_text='(CAST({} AS TEXT) COLLATE "C")',
        element="({array})[{index} + 1]",
        array_length="CARDINALITY({})",
        instant_seconds=_EXTRACT_EPOCH,
        local_seconds=_EXTRACT_EPOCH,
        duration_seconds=_EXTRACT_EPOCH,
        array_join="ARRAY_TO_STRING({array}, {separator})",
        regexp_replace="REGEXP_REPLACE({text}, {pattern}, {replacement}, 'g')",
        position="STRPOS({text}, {substring})",
        argmin=_ARGMIN_SUBQUERY,
        error=_FAILING_CAST,
        max_columns=1664,
    ),
    "spark": SqlDialect(
        name="spark",
        float64="DOUBLE",
        float32="FLOAT",
        binary_text="CAST({} AS STRING)",
        element="GET({array}, {index})",
        array_length="ARRAY_SIZE({})",
        instant_seconds="UNIX_MICROS(CAST({} AS TIMESTAMP_LTZ)) / 1e6",
        local_seconds=(
            "TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), "
            "CAST({} AS TIMESTAMP_NTZ)) / 1e6"
        ),
        duration_seconds="CAST(CAST(CAST({} AS INTERVAL SECOND) AS DECIMAL(20, 6)) AS DOUBLE)",
        array_join="ARRAY_JOIN({array}, {separator})",
        regexp_replace="REGEXP_REPLACE({text}, {pattern}, {replacement})",
        position="INSTR({text}, {substring})",
        argmin="ARRAY_MIN(TRANSFORM({rows}, p -> STRUCT({cost} AS cost, p.n AS n))).n",
        error="RAISE_ERROR({message})",
        pushdown_barrier="EXPLODE_OUTER(ARRAY({}))",
    ),
    "snowflake": SqlDialect(
        name="snowflake",
        float64="DOUBLE",
        float32=None,
        binary_text="COLLATE(CAST({} AS VARCHAR), '')",
        element="CAST(GET({array}, {index}) AS DOUBLE)",
        array_length="ARRAY_SIZE({})",
        instant_seconds="DATE_PART(EPOCH_MICROSECOND, {}) / 1e6",
        local_seconds="DATE_PART(EPOCH_MICROSECOND, CAST({} AS TIMESTAMP_NTZ)) / 1e6",
        duration_seconds=None,
        array_join="ARRAY_TO_STRING({array}, {separator})",
        regexp_replace="REGEXP_REPLACE({text}, {pattern}, {replacement})",
        position="CHARINDEX({substring}, {text})",
        argmin=(
            "CAST(GET(REDUCE(TRANSFORM({rows}, p -> [{cost}, GET(p, 0)]), [1e308, 0], (a, b) -> "
            "IFF(CAST(GET(b, 0) AS DOUBLE) < CAST(GET(a, 0) AS DOUBLE), b, a)), 1) AS INT)"
        ),
        error=_FAILING_CAST,
    ),
    "bigquery": SqlDialect(
        name="bigquery",
        float64="FLOAT64",
        float32=None,
        binary_text="COLLATE(CAST({} AS STRING), '')",
        element="{array}[SAFE_OFFSET({index})]",
        array_length="ARRAY_LENGTH({})",
        instant_seconds="UNIX_MICROS({}) / 1e6",
        local_seconds="UNIX_MICROS(CAST({} AS TIMESTAMP)) / 1e6",
        duration_seconds=None,
        array_join="ARRAY_TO_STRING({array}, {separator})",
        regexp_replace="REGEXP_REPLACE({text}, {pattern}, {replacement})",
        position="STRPOS({text}, {substring})",
        argmin=_ARGMIN_SUBQUERY,
        error="ERROR({message})",
        max_query_length=1024 * 1024,
        max_view_length=256 * 1024,
        max_columns=10_000,
    ),
}
DIALECT_ALIASES = {"postgresql": "postgres", "databricks": "spark"}
