"""Limits on change since an earlier model. Exceeding one stops a run before it publishes."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Threshold(NamedTuple):
    metric: str  # an attribute of the model's alignment if `uses_alignment`, else of its drift
    description: str
    uses_alignment: bool = False


THRESHOLDS = {
    "max-moved": Threshold("moved_share", "share of rows that change cluster", uses_alignment=True),
    "max-share-shift": Threshold("share_shift", "shift in the clusters' shares"),
    "max-outlier-change": Threshold("outlier_rate_change", "change in the outlier rate"),
    "max-null-change": Threshold("null_rate_change", "change in a column's rate of nulls"),
    "max-unseen": Threshold("unseen_rate", "rate of unseen categories in a column"),
    "max-column-shift": Threshold("column_shift", "shift in a column's distribution"),
}


class ThresholdError(Exception):
    """The data changed by more than the job allows."""


def enforce_thresholds(limits: Mapping[str, float], metrics: Mapping[str, Any]) -> None:
    """Raise a ThresholdError that lists each of `limits` that `metrics` exceed."""
    violations = []
    for name, limit in limits.items():
        threshold = THRESHOLDS[name]
        if abs(value := metrics.get(threshold.metric, 0)) > limit:
            column = f" in {metrics['shifted_column']!r}" if name == "max-column-shift" else ""
            violations.append(
                f"{threshold.description}: {value:.2%}{column}, over --{name} {limit:g}"
            )
    if violations:
        raise ThresholdError(f"Nothing was published; {'; '.join(violations)}.")
