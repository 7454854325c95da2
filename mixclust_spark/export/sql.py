"""Export of a model as one SELECT."""

from dataclasses import replace

from mixclust_spark.errors import MixClustError
from mixclust_spark.export.assigner_sql import add_cluster_steps
from mixclust_spark.export.dialects import DIALECT_ALIASES, DIALECTS
from mixclust_spark.export.encoding_sql import encode_row
from mixclust_spark.export.event_sql import build_aggregation, build_table_source
from mixclust_spark.export.formulas import build_case
from mixclust_spark.export.query import Query
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import check_choice, check_column_name


def to_sql(fitted: FittedModel, table: str, dialect: str) -> str:
    """Select the columns of `table`, `predictionCol` and, if it is set, `nameCol`."""
    dialect = DIALECT_ALIASES.get(str(dialect).lower(), str(dialect).lower())
    plan, settings, clustering = fitted.plan, fitted.settings, fitted.clustering
    input_columns = {field.path[0].lower() for field in plan.fields}
    for param in ("predictionCol", "nameCol"):
        if (name := getattr(settings, param)) and name.lower() in input_columns:
            raise MixClustError(
                f"Output column {name!r} is an input of the model. Set {param} to another name."
            )
    column_names = [*(field.name for field in plan.fields), *plan.excluded]
    query = Query(DIALECTS[check_choice(DIALECTS, "dialect", dialect)], column_names)
    cluster = add_cluster_steps(query, encode_row(query, plan), clustering.assigner, fitted.centres)
    cluster = query.add_step("prediction", query.dialect.pushdown_barrier.format(cluster))
    outputs = {settings.predictionCol: cluster}
    if settings.nameCol:
        ids = sorted(clustering.ids.tolist())
        names = {id_: query.quote_text(clustering.get_name(id_)) for id_ in ids}
        outputs[settings.nameCol] = build_case(cluster, names)
    table = check_column_name("table", table)
    if fitted.events is None:
        return query.build_select(table, outputs)
    events = replace(fitted.events, as_of=settings.asOf or fitted.events.as_of)

    def aggregate_events(name: str) -> str:
        source = build_table_source(events, name, query.dialect)
        return f"({build_aggregation(events, source, query.dialect)})"

    return query.build_select(table, outputs, aggregate_events)
