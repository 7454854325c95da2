"""Quoting of user-supplied names and values in each SQL dialect."""

import re

import sqlglot
from sqlglot import exp

from mixclust_spark.errors import MixClustError
from mixclust_spark.features import sql_text

# Control characters, and the position inside an opening delimiter of Jinja or of Spark's ${...}.
_UNSAFE = re.compile(r"([\x00-\x1f])|(?<=[{$])(?=[{%#])")
_DBT_RELATION = re.compile(r"\{\{\s*(ref|source)\([\w\s'\",.=-]*\)\s*\}\}")
_SNOWFLAKE_UNQUOTED = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_SNOWFLAKE_RESERVED = re.compile(
    r"account|all|alter|and|any|as|asof|between|by|case|cast|check|column|connect|connection"
    r"|constraint|create|cross|current|current_(date|time|timestamp|user)|database|delete|distinct"
    r"|drop|else|exists|false|following|for|from|full|grant|group|gscluster|having|ilike|in"
    r"|increment|inner|insert|intersect|into|is|issue|join|lateral|left|like|localtime"
    r"|localtimestamp|match_condition|minus|natural|not|null|of|on|or|order|organization|qualify"
    r"|regexp|revoke|right|rlike|row|rows|sample|schema|select|set|some|start|table|tablesample"
    r"|then|to|trigger|true|try_cast|union|unique|update|using|values|view|when|whenever|where"
    r"|window|with",
    re.IGNORECASE,
)


def quote_text(value: str, dialect: str) -> str:
    if "\0" in value and dialect == "postgres":  # no PostgreSQL text can equal it
        return "NULL"
    pieces = [
        f"CHR({ord(piece)})" if index % 2 else exp.Literal.string(piece).sql(dialect)
        for index, piece in enumerate(_UNSAFE.split(value))
        if piece
    ] or ["''"]
    return pieces[0] if len(pieces) == 1 else f"({' || '.join(pieces)})"


def quote_identifier(name: str, dialect: str, preserve_case: bool = False) -> str:
    """Snowflake stores unquoted names in upper case, which `preserve_case` turns off."""
    if dialect == "spark":
        return sql_text.quote_path((name,))
    if not name or "\0" in name:
        raise MixClustError(
            f"{name!r} is not a valid column name in {dialect}. Rename the column and fit again."
        )
    if dialect == "snowflake" and not preserve_case and _SNOWFLAKE_UNQUOTED.fullmatch(name):
        return f'"{name.upper()}"' if _SNOWFLAKE_RESERVED.fullmatch(name) else name
    return exp.to_identifier(name, quoted=True).sql(dialect)


def is_dbt_relation(table: str) -> bool:
    return bool(_DBT_RELATION.fullmatch(table))


def escape_jinja(sql: str) -> str:
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", sql)


def format_table(name: str, dialect: str) -> str:
    """Validate that `name` is one table reference, and return it as SQL."""
    if is_dbt_relation(name):
        return name
    try:
        table = sqlglot.parse_one(name, dialect, into=exp.Table)
    except sqlglot.errors.SqlglotError:
        table = None
    clauses = {key for key, clause in table.args.items() if clause} if table else set()
    if table is None or clauses - {"this", "db", "catalog"} or not table.name:
        raise MixClustError(
            f"table must name one table or view, such as sales.customers; got {name!r}. "
            "Quote it as the dialect does if it has spaces or special characters."
        )
    return table.sql(dialect)
