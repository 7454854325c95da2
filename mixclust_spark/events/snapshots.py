"""Migration between two snapshots, of an ordinary table or of an event log."""

from typing import Any

import pandas as pd

from mixclust_spark.errors import MixClustError
from mixclust_spark.events.conversion import to_entity_table
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.workflows.migration import compute_migration


def compare_snapshots(
    before_fit: FittedModel, before: Any, after_fit: FittedModel, after: Any, key_col: str | None
) -> pd.DataFrame:
    """The two fits are one model, each with the `asOf` of its snapshot."""
    if (key_col := key_col or before_fit.settings.entityCol) is None:
        raise MixClustError("keyCol is required: name the column that identifies a row in both.")
    return compute_migration(
        before_fit,
        to_entity_table(before_fit, before, at_latest_event=True),
        after_fit,
        to_entity_table(after_fit, after, at_latest_event=True),
        key_col,
    )
