"""An `EventAggregation` as one SELECT, which DuckDB and Spark run and `toSQL` embeds.

Every sum is of integers, so the result does not depend on the order of the events.
"""

import re
from collections.abc import Callable

import pandas as pd

from mixclust_spark.errors import MixClustError
from mixclust_spark.export import quoting
from mixclust_spark.export.dialects import SqlDialect
from mixclust_spark.export.formulas import build_case, format_number, sum_terms
from mixclust_spark.features.fields import Field
from mixclust_spark.features.sql_text import format_text_literal
from mixclust_spark.model.event_aggregation import (
    DAY_SECONDS,
    DAYS_PER_BITMAP,
    HOURS_PER_BIN,
    SCORE_UNIT,
    Attribute,
    CategoryMix,
    EventAggregation,
    Measure,
)

EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0

_MONTH_DAYS = 30  # also added to the active span, so that a new entity has no extreme frequency
_FEATURE_DECIMALS, _ARCSINH_DECIMALS = 4, 5
_MAX_BIGINT = 9e18  # Spark's FLOOR returns a BIGINT
# The number of bits set in the union of the 1 << {} of a group.
_DISTINCT_BITS = {
    "duckdb": "BIT_COUNT(BIT_OR(CAST(1 AS BIGINT) << {}))",
    "postgres": "BIT_COUNT(CAST(BIT_OR(CAST(1 AS BIGINT) << {}) AS BIT(64)))",
    "spark": "BIT_COUNT(BIT_OR(SHIFTLEFT(1L, {})))",
    "snowflake": "BITCOUNT(BITOR_AGG(BITSHIFTLEFT(1, {})))",
    "bigquery": "BIT_COUNT(BIT_OR(1 << {}))",
}
_TO_LOCAL_TIME = {
    "duckdb": "TIMEZONE({zone}, {time})",
    "postgres": "TIMEZONE({zone}, {time})",
    "spark": "CONVERT_TIMEZONE(CURRENT_TIMEZONE(), {zone}, CAST({time} AS TIMESTAMP_NTZ))",
    "snowflake": "CONVERT_TIMEZONE({zone}, {time})",
    "bigquery": "DATETIME({time}, {zone})",
}


def to_epoch_seconds(time: str, field: Field) -> float:
    """Return the ISO 8601 `time` on the scale of `field`. A naive one is in the field's zone."""
    timestamp = pd.Timestamp(time)
    if not field.zone:
        timestamp = timestamp.tz_localize(None)
    elif timestamp.tz is None:
        timestamp = timestamp.tz_localize(field.zone, ambiguous=True, nonexistent="shift_forward")
    return timestamp.timestamp()


def build_aggregation(events: EventAggregation, source: str, dialect: SqlDialect) -> str:
    """Select the entity and its features from the relation `source`.

    Its column `field_N` holds `events.fields[N]` as a number, text or epoch seconds, and
    `local_seconds` holds the wall-clock time of the event.
    """
    return _AggregationBuilder(events, dialect).build_select(source)


def build_table_source(events: EventAggregation, table: str, dialect: SqlDialect) -> str:
    """Return the `source` of `build_aggregation` for a warehouse table, given as SQL."""

    def quote_field(field: Field) -> str:
        name, *members = field.path
        column = f"t.{quoting.quote_identifier(name, dialect.name)}"
        for member in members:
            if dialect.name == "snowflake":
                column = f"GET({column}, {quoting.quote_text(member, dialect.name)})"
            else:
                column = f"({column}).{quoting.quote_identifier(member, dialect.name)}"
        return column

    def read_field(field: Field) -> str:
        column = quote_field(field)
        if field.kind == "time":
            seconds = dialect.instant_seconds if field.zone else dialect.local_seconds
            return (seconds if field.zone is not None else _get_duration(dialect)).format(column)
        if field.kind == "number" or field == events.entity:
            return column
        text = dialect.binary_text.format(column)
        return f"RTRIM({text})" if field.is_padded else text

    columns = [f"{read_field(field)} AS field_{i}" for i, field in enumerate(events.fields)]
    if time := events.time:
        seconds = read_field(time)
        if offset := re.fullmatch(r"([+-])(\d\d):(\d\d)", time.zone or ""):
            seconds += f" {offset[1]} {3600 * int(offset[2]) + 60 * int(offset[3])}"
        elif time.zone:
            zone = quoting.quote_text(time.zone, dialect.name)
            local_time = _TO_LOCAL_TIME[dialect.name].format(zone=zone, time=quote_field(time))
            seconds = dialect.local_seconds.format(local_time)
        columns.append(f"{seconds} AS local_seconds")
    return f"({_format_select(columns)}\nFROM {table} AS t)"


def _get_duration(dialect: SqlDialect) -> str:
    if dialect.duration_seconds is None:
        raise MixClustError(
            f"The model reads a duration, which {dialect.name} cannot read. Fit with a number."
        )
    return dialect.duration_seconds


class _AggregationBuilder:
    def __init__(self, events: EventAggregation, dialect: SqlDialect) -> None:
        self.events, self.dialect = events, dialect
        self._columns = {field: f"e.field_{index}" for index, field in enumerate(events.fields)}
        self._aggregates: dict[str, str] = {}  # aliases by expression
        self._joins: list[str] = []

    def build_select(self, source: str) -> str:
        events, key = self.events, self._columns[self.events.entity]
        conditions = [f"{key} <> ''" if events.entity.kind == "text" else self._is_finite(key)]
        if events.time:
            source_columns = f"{self._measure_age(events.time)} AS age_days"
            source = f"(SELECT e.*, {source_columns} FROM {source} AS e)"
            conditions.append("e.age_days >= 0")
        features = {events.entity.name: "entity"}
        features |= {a.name: self._build_activity(a.kind) for a in events.activities}
        features |= {a.name: self._build_attribute(a) for a in events.attributes}
        for measure in events.measures:
            features |= self._build_measure(measure)
        for index, mix in enumerate(events.mixes):
            features |= self._build_mix(mix, f"levels_{index}")
        outputs = [
            f"{expression} AS {quoting.quote_identifier(name, self.dialect.name)}"
            for name, expression in features.items()
        ]
        aggregates = [f"{expression} AS {alias}" for expression, alias in self._aggregates.items()]
        return "\n".join(
            [
                f"{_format_select(outputs)}\nFROM (",
                _format_select([f"{key} AS entity", *aggregates]),
                f"FROM {source} AS e",
                *self._joins,
                f"WHERE {' AND '.join(conditions)}\nGROUP BY {key}\n) AS entities",
            ]
        )

    def _add_aggregate(self, expression: str) -> str:
        alias = self._aggregates.setdefault(expression, f"aggregate_{len(self._aggregates)}")
        return f"entities.{alias}"

    def _to_double(self, value: str) -> str:
        return f"CAST({value} AS {self.dialect.float64})"

    def _is_finite(self, value: str, limit: float = 1e308) -> str:
        return f"ABS({self._to_double(value)}) < {format_number(limit)}"

    def _round(self, value: str, decimals: int = _FEATURE_DECIMALS) -> str:
        return f"{self._to_units(value, decimals)} / {format_number(10.0**decimals)}"

    def _to_units(self, value: str, decimals: int) -> str:
        return self._to_double(f"FLOOR(({value}) * {format_number(10.0**decimals)} + 0.5)")

    def _measure_age(self, field: Field) -> str:
        assert self.events.as_of is not None
        as_of = self._to_double(format_number(to_epoch_seconds(self.events.as_of, field)))
        return f"({as_of} - {self._columns[field]}) / {DAY_SECONDS}"

    def _build_activity(self, kind: str) -> str:
        if kind == "count":
            return self._add_aggregate("COUNT(*)")
        if kind == "active_days":
            return self._count_active_days()
        if kind == "recency":
            return self._round(self._add_aggregate("MIN(e.age_days)"))
        days = self._add_aggregate("MAX(e.age_days)")
        if kind == "tenure":
            return self._round(days)
        count = self._add_aggregate("COUNT(*)")
        if window := self.events.day_bitmap_count * DAYS_PER_BITMAP:
            count, days = self._count_active_days(), f"LEAST({days}, {window})"
        # Up to the last event, or else a lapse would count both here and in the recency.
        days = f"GREATEST({days} - {self._add_aggregate('MIN(e.age_days)')}, 0)"
        return self._round(f"{count} / ({days} + {_MONTH_DAYS}) * {_MONTH_DAYS}")

    def _count_active_days(self) -> str:
        """COUNT(DISTINCT) would take a second shuffle, so the days are bits of integers."""
        counts = []
        for index in range(self.events.day_bitmap_count):
            start = index * DAYS_PER_BITMAP
            is_inside = f"e.age_days >= {start} AND e.age_days < {start + DAYS_PER_BITMAP}"
            bit = f"(CASE WHEN {is_inside} THEN CAST(FLOOR(e.age_days) - {start} AS INT) END)"
            count = self._add_aggregate(_DISTINCT_BITS[self.dialect.name].format(bit))
            counts.append(f"CAST(COALESCE({count}, 0) AS BIGINT)")
        return f"({sum_terms(counts)})"

    def _build_attribute(self, attribute: Attribute) -> str:
        field, value = attribute.field, self._columns[attribute.field]
        if field.is_point_in_time:
            return self._round(self._add_aggregate(f"MIN({self._measure_age(field)})"))
        if field.kind in ("number", "time"):
            value = f"CASE WHEN {self._is_finite(value)} THEN {value} END"
        if field.kind == "boolean":
            value = f"CASE {value} WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        maximum = self._add_aggregate(f"MAX({value})")
        return f"({maximum} = 1)" if field.kind == "boolean" else maximum

    def _shrink_mean(self, total: str, count: str, prior_mean: float, prior_count: float) -> str:
        observations = count
        if self.events.day_bitmap_count:
            observations = f"LEAST({count}, GREATEST({self._count_active_days()}, 1))"
        observations, prior = self._to_double(observations), f"({format_number(prior_mean)})"
        factor = f"SQRT({observations} / NULLIF({observations} + {format_number(prior_count)}, 0))"
        return f"({prior} + ({total} / NULLIF({count}, 0) - {prior}) * {factor})"

    def _build_measure(self, measure: Measure) -> dict[str, str]:
        value, decimals = self._to_double(self._columns[measure.field]), measure.decimals
        condition = self._is_finite(value, _MAX_BIGINT / 10.0**decimals)
        if measure.missing_values:
            codes = ", ".join(map(format_number, measure.missing_values))
            condition += f" AND {value} NOT IN ({codes})"

        def add_sum(term: str, term_decimals: int, condition: str) -> str:
            units = self._to_units(term, term_decimals)
            total = self._add_aggregate(f"SUM(CASE WHEN {condition} THEN {units} END)")
            return f"{total} / {format_number(10.0**term_decimals)}"

        is_typical = condition + f" AND {value} >= 0" * measure.ignores_negatives
        count = self._add_aggregate(f"COUNT(CASE WHEN {is_typical} THEN 1 END)")
        if scale := measure.arcsinh_scale:
            total = add_sum(
                f"ASINH({value} / {format_number(scale)})", _ARCSINH_DECIMALS, is_typical
            )
        else:
            total = add_sum(value, decimals, is_typical)
        mean = self._shrink_mean(total, count, measure.prior_mean, measure.prior_count)
        typical = f"SINH({mean}) * {format_number(scale)}" if scale else mean
        features = {measure.typical_name: self._round(typical, decimals)}
        if measure.total_name:
            features[measure.total_name] = f"COALESCE({add_sum(value, decimals, condition)}, 0)"
        return features

    def _build_mix(self, mix: CategoryMix, alias: str) -> dict[str, str]:
        value = self._read_level(mix)
        read_column = self._add_lookup(mix, value, alias)
        features = {}
        for index, contrast in enumerate(mix.contrasts):
            score = read_column(index)
            total = self._to_double(self._add_aggregate(f"SUM({score})"))
            count = self._add_aggregate(f"COUNT({read_column(0)})")
            mean = self._shrink_mean(total, count, contrast.prior_mean, contrast.prior_count)
            mean = f"COALESCE({mean}, {format_number(contrast.prior_mean)})"
            features[contrast.name] = self._round(f"{mean} / {SCORE_UNIT}")
        for name, level in zip(mix.share_names, mix.levels, strict=False):
            is_level = f"{value} = {self._format_level(level)}"
            count = self._to_double(self._add_aggregate(f"COUNT(CASE WHEN {is_level} THEN 1 END)"))
            features[name] = self._round(f"{count} / {self._add_aggregate('COUNT(*)')}")
        return features

    def _read_level(self, mix: CategoryMix) -> str:
        if mix.source == "value":
            value = self._columns[mix.field]
            return self._to_double(value) if mix.field.kind == "number" else value
        if mix.source == "hour":
            index, period = f"e.local_seconds / {3600 * HOURS_PER_BIN}", 24 // HOURS_PER_BIN
        else:
            index, period = f"e.local_seconds / {DAY_SECONDS} + {EPOCH_WEEKDAY}", 7
        return f"(FLOOR({index}) - {period} * FLOOR(({index}) / {period}))"

    def _format_level(self, level: str | float) -> str:
        if not isinstance(level, str):
            return format_number(level)
        if self.dialect.name == "spark":
            return format_text_literal(level)
        return quoting.quote_text(level, self.dialect.name)

    def _add_lookup(self, mix: CategoryMix, value: str, alias: str) -> Callable[[int], str]:
        """Return a function from the index of a contrast to the score of an event's level."""
        keys = list(map(self._format_level, mix.levels))
        if mix.source != "value" or not mix.contrasts:
            return lambda i: build_case(
                value, dict(zip(keys, mix.contrasts[i].scores, strict=True))
            )
        rows = [
            ", ".join(map(str, row))
            for row in zip(keys, *(contrast.scores for contrast in mix.contrasts), strict=True)
        ]
        names = ["level_value", *(f"score_{index}" for index in range(len(mix.contrasts)))]
        values = ",\n".join(f"({row})" for row in rows)
        if self.dialect.name == "bigquery":
            types = ["FLOAT64" if mix.field.kind == "number" else "STRING", *["INT64"] * len(names)]
            members = ", ".join(map(" ".join, zip(names, types, strict=False)))
            relation = f"(SELECT * FROM UNNEST(ARRAY<STRUCT<{members}>>[\n{values}\n]))"
        else:
            hint = "/*+ BROADCAST(v) */ " * (self.dialect.name == "spark")
            relation = f"(SELECT {hint}* FROM (VALUES\n{values}\n) AS v ({', '.join(names)}))"
        self._joins.append(f"LEFT JOIN {relation} AS {alias} ON {value} = {alias}.level_value")
        return lambda index: f"{alias}.score_{index}"


def _format_select(columns: list[str]) -> str:
    return "SELECT\n  " + ",\n  ".join(columns)
