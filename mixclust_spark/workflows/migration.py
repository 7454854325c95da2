"""Counts of keys by their cluster in two snapshots."""

from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.backends.table import as_table
from mixclust_spark.backends.transitions import count_transitions
from mixclust_spark.errors import MixClustError
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.workflows.label import label_table
from mixclust_spark.workflows.named_columns import get_scalar_field

ARRIVED, DEPARTED = "arrived", "departed"

_LABEL_COLUMN = "__mixclust_label"


def compute_migration(
    before_fit: FittedModel, before: Any, after_fit: FittedModel, after: Any, key_col: str
) -> pd.DataFrame:
    tables = [
        as_table(label_table(fitted, frame, {"predictionCol": _LABEL_COLUMN}))
        for fitted, frame in ((before_fit, before), (after_fit, after))
    ]
    keys = [get_scalar_field(table, key_col, "keyCol") for table in tables]
    if len({key.kind for key in keys}) > 1:
        types = " and ".join(key.type_name for key in keys)
        raise MixClustError(f"keyCol {key_col!r} has the types {types}. Cast one to the other.")
    transitions = count_transitions(tables, keys, _LABEL_COLUMN)
    if transitions["max_rows"].max() > 1:
        raise MixClustError(
            f"keyCol {key_col!r} repeats within a snapshot. Keep one row for each key or, if the "
            "rows are events, fit with entityCol."
        )
    ids = sorted(before_fit.clustering.ids.tolist())
    counts = np.zeros((len(ids) + 1, len(ids) + 1), np.int64)
    # get_indexer gives -1, the last row or column, for a key that one snapshot lacks.
    rows, columns = (pd.Index(ids).get_indexer(transitions[side]) for side in ("before", "after"))
    np.add.at(counts, (rows, columns), transitions["key_count"].to_numpy())
    table = pd.DataFrame(
        counts, pd.Index([*ids, ARRIVED], name="before"), pd.Index([*ids, DEPARTED], name="after")
    )
    common = counts[:-1, :-1]
    table.attrs["moved_share"] = float(1 - common.trace() / common.sum()) if common.any() else 0.0
    return table
