"""Adding each row's cluster, and other outputs, to a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mixclust_spark.backends.protocol import OutputColumns
from mixclust_spark.backends.table import as_table
from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import check_present
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.labelling import OUTPUT_TYPES, ExplanationFunction, RowOutputs

EXPLANATION_COLUMNS = ("confidence", "runnerUp", "unusualColumns")


def label_table(
    fitted: FittedModel,
    frame: Any,
    columns: Mapping[str, str],
    reasons: ExplanationFunction | None = None,
) -> Any:
    """Add `columns`, which maps params to names, and the explanations if `reasons` is set.

    On Spark this is lazy; the schema is checked immediately.
    """
    table = as_table(frame)
    check_present(fitted.plan.fields, table.fields)
    existing_names = {name.lower() for name in table.column_names}
    for param, name in columns.items():
        if name.lower() in existing_names:
            raise MixClustError(
                f"Output column {name!r} already exists. Drop it, or set {param} to another name."
            )
    explanation_columns = {name: name for name in EXPLANATION_COLUMNS if reasons}
    for name in explanation_columns:
        if name.lower() in existing_names | set(map(str.lower, columns.values())):
            raise MixClustError(f"explain adds a column {name!r}, which already exists. Rename it.")
    plan = fitted.plan
    if not reasons and set(columns) <= {"predictionCol", "nameCol"}:
        plan = plan.restrict_to_columns(fitted.clustering.assigner.get_input_columns(plan.layout))
    return table.with_columns(
        plan, build_outputs(fitted, {**columns, **explanation_columns}, reasons)
    )


def build_outputs(
    fitted: FittedModel, columns: Mapping[str, str], reasons: ExplanationFunction | None = None
) -> OutputColumns:
    clustering, ids = fitted.clustering, np.sort(fitted.clustering.ids)
    needs_probabilities = reasons or "probabilityCol" in columns
    compute = RowOutputs(
        list(columns),
        fitted.labeller,
        ids,
        list(map(clustering.get_name, ids.tolist())) if "nameCol" in columns else [],
        clustering.assigner.make_log_proba_function(fitted.summaries, fitted.centres)
        if needs_probabilities
        else None,
        fitted.outlier_scorer if "outlierCol" in columns else None,
        reasons,
    )
    return OutputColumns(
        compute, pa.schema([(name, OUTPUT_TYPES[key]) for key, name in columns.items()])
    )
