"""Builds a column plan without clustering."""

import pandas as pd

from mixclust_spark.backends.table import as_table
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.reasons import format_reason
from mixclust_spark.selection.planning import build_column_plan
from mixclust_spark.workflows.sampling import count_weighted_rows, draw_sample


def build_plan(columns, scaling="auto", named=False):
    table = as_table(pd.DataFrame(columns))
    sample = draw_sample(table, table.fields, *count_weighted_rows(table, None), 0)
    requests = [ColumnRequest(field, named) for field in table.fields]
    return build_column_plan(requests, {}, sample, scaling, "auto", 0)[0]


def get_role(plan, name):
    return (
        "left out"
        if name in plan.excluded
        else plan.columns[plan.indices_by_display_name[name][0]].role
    )


def get_reason(plan, name):
    if name in plan.excluded:
        return plan.excluded[name]
    column = plan.columns[plan.indices_by_display_name[name][0]]
    return format_reason(column.reason, column.notes)
