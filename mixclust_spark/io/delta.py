"""Delta tables: read one version throughout, and replace the rows but not the definition."""

import json
import re
import uuid
from typing import Any

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.locations import Location
from mixclust_spark.io.table import InputTable, quote_name
from mixclust_spark.progress import log

_GENERATING_FEATURES = {"generatedColumns", "identityColumns", "allowColumnDefaults"}


def describe_table(session: Any, table: Location) -> dict[str, str]:
    """Return a catalog table's details, such as its Provider and Location."""
    rows = session.sql(f"DESCRIBE EXTENDED {table.table}").collect()
    return {row[0]: row[1] or "" for row in rows}


def is_delta_table(session: Any, table: Location) -> bool:
    return describe_table(session, table).get("Provider", "").lower() == "delta"


def get_current_version(session: Any, location: Location) -> int:
    return int(
        session.sql(f"DESCRIBE HISTORY {_get_sql_name(location)} LIMIT 1").collect()[0]["version"]
    )


def read_table(session: Any, location: Location) -> InputTable:
    """Pin the current version, so that every pass reads the same rows."""
    try:
        version = get_current_version(session, location)
        frame = _load_table(session.read.option("versionAsOf", version), location)
        frame.limit(0).collect()  # Spark Connect would refuse only later
        return InputTable(frame, version=version)
    except Exception:  # the class differs by platform; an unrelated error recurs below
        (frame := _load_table(session.read, location)).limit(0).collect()
    log.warning(
        "%s refuses its history or time travel, as tables with masks or row filters do. It is "
        "read unpinned: each pass reads its latest version.",
        location,
    )
    return InputTable(frame)


def overwrite_table(session: Any, location: Location, rows: Any) -> None:
    """Overwrite in one commit. Dropping or retyping a column replaces the table's definition."""
    from pyspark.sql import functions as F

    detail = session.sql(f"DESCRIBE DETAIL {_get_sql_name(location)}").first().asDict()
    old = {field.name.lower(): field for field in _load_table(session.read, location).schema}
    new = {field.name.lower(): field for field in rows.schema}
    partitions, clusters = detail["partitionColumns"], detail.get("clusteringColumns") or []
    absent = [field.name for key, field in old.items() if key not in new]
    absent_layout_columns = [name for name in (*partitions, *clusters) if name in absent]
    generating_features = _GENERATING_FEATURES & set(detail.get("tableFeatures") or ())
    if absent_layout_columns and not generating_features:
        raise _make_mismatch_error(
            location,
            f"is partitioned or clustered by {absent_layout_columns[0]!r}, which the output lacks",
        )
    casts = {
        key: old[key].dataType
        for key in new.keys() & old.keys()
        if old[key].dataType.simpleString() != new[key].dataType.simpleString()
    }
    retyped = [key for key, type_ in casts.items() if not _is_lossless_cast(rows, new[key], type_)]
    # Delta cannot carry these over to a new definition.
    is_constrained = any(not field.nullable for field in old.values()) or any(
        key.startswith("delta.constraints.") for key in detail["properties"]
    )
    if retyped and (is_constrained or absent_layout_columns):
        old_type, new_type = (fields[retyped[0]].dataType.simpleString() for fields in (old, new))
        raise _make_mismatch_error(
            location, f"has {retyped[0]!r} as {old_type}, which cannot hold these {new_type} values"
        )

    def build_column(key: str) -> Any:
        values = F.col(quote_name(new[key].name))
        values = values.cast(casts[key]) if key in casts and key not in retyped else values
        return values.alias(
            old.get(key, new[key]).name, metadata=_filter_metadata(old.get(key, new[key]))
        )

    rows = rows.select(*map(build_column, new))
    if not retyped and (not absent or is_constrained or generating_features):
        if absent:
            log.warning("%s keeps the columns %s, which the output lacks.", location, absent)
        # Without replaceWhere, Delta treats it as a new table, and drops the clustering.
        writer = rows.writeTo(_get_sql_name(location)).options(
            mergeSchema="true", replaceWhere="true"
        )
        writer.option("partitionOverwriteMode", "static").overwrite(F.lit(True))
        return
    # In SQL, because Delta refuses a DataFrame writer's clusterBy when it replaces a table.
    properties = (
        f"{_quote_literal(k)} = {_quote_literal(v)}" for k, v in detail["properties"].items()
    )
    clauses = {
        "PARTITIONED BY": map(quote_name, partitions),
        "CLUSTER BY": map(quote_name, clusters),
        "TBLPROPERTIES": properties,
    }
    parts = [f"{name} ({text})" for name, items in clauses.items() if (text := ", ".join(items))]
    parts += [f"COMMENT {_quote_literal(detail['description'])}"] if detail["description"] else []
    rows.createTempView(view := f"mixclust_{uuid.uuid4().hex}")
    try:
        session.sql(
            f"REPLACE TABLE {_get_sql_name(location)} USING delta {' '.join(parts)} AS TABLE {view}"
        )
    finally:
        session.catalog.dropTempView(view)


def drop_source_metadata(rows: Any) -> Any:
    """Drop column metadata, such as DEFAULT, that would become a rule of the output table."""
    from pyspark.sql import functions as F

    if all(_filter_metadata(field) == field.metadata for field in rows.schema):
        return rows
    return rows.select(
        *(
            F.col(quote_name(f.name)).alias(f.name, metadata=_filter_metadata(f))
            for f in rows.schema
        )
    )


def cast_intervals(rows: Any) -> Any:
    """Cast intervals, at any depth, to text, since Delta has no interval type."""
    from pyspark.sql import functions as F

    interval = re.compile(r'("(?:type|elementType|keyType|valueType)":)"interval[a-z ]*"')
    schema = rows.schema.fromJson(json.loads(interval.sub(r'\1"string"', rows.schema.json())))
    fields = zip(rows.schema, schema, strict=True)
    casts = {
        old.name: F.col(quote_name(old.name)).cast(new.dataType)
        for old, new in fields
        if old != new
    }
    return rows.withColumns(casts) if casts else rows


def _filter_metadata(field: Any) -> dict[str, Any]:
    prefixes = (
        "delta.",
        "default",
        "current_default",
        "exists_default",
        "generation_",
        "identity.",
    )
    metadata = {key: v for key, v in field.metadata.items() if not key.lower().startswith(prefixes)}
    # Spark Connect treats empty metadata as unspecified, and keeps the source's.
    return metadata or ({"comment": ""} if field.metadata else {})


def _is_lossless_cast(rows: Any, field: Any, type_: Any) -> bool:
    """Whether every value of `field` survives a round trip through `type_`."""
    from pyspark.errors import AnalysisException
    from pyspark.sql import functions as F

    values = F.col(quote_name(field.name))
    try:
        round_trip = values.try_cast(type_).try_cast(field.dataType)
        return bool(rows.where(~round_trip.eqNullSafe(values)).isEmpty())
    except AnalysisException:
        return False


def _quote_literal(text: str) -> str:
    """Quote `text`, also escaping ${...}, which Spark would substitute."""
    return "'" + re.sub(r"[\\'{]", r"\\\g<0>", text) + "'"


def _make_mismatch_error(location: Location, cause: str) -> MixClustError:
    return MixClustError(f"--output {location} {cause}. Alter or drop it, or name a new table.")


def _get_sql_name(location: Location) -> str:
    return location.table or f"delta.{quote_name(location.address)}"


def _load_table(reader: Any, location: Location) -> Any:
    return (
        reader.table(location.table)
        if location.table
        else reader.format("delta").load(location.address)
    )
