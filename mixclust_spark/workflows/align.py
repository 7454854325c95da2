"""Transferring cluster ids and names from a previous model."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import check_present
from mixclust_spark.features.scaling import compute_quantiles
from mixclust_spark.features.translation import find_shared_columns, translate_rows
from mixclust_spark.merge.isolation import compute_neighbour_costs
from mixclust_spark.model.alignment import Contingency, describe_change, inherit_ids
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.progress import log_stage
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import aggregate_table, as_batch_table
from mixclust_spark.workflows.aggregators import CrossTabulator

_COST_TOLERANCE = 2.0  # an in-distribution row costs at most this multiple of the covering cost


def align_models(fitted: FittedModel, previous: FittedModel, frame: Any = None) -> FittedModel:
    """Renumber the clusters of `fitted` with the ids and names of their matches in `previous`."""
    if not find_shared_columns(previous.plan, fitted.plan):
        raise MixClustError(
            "The two models have no column in common, so their clusters cannot be matched. "
            "Check that the previous model is of this table."
        )
    with log_stage("Matching clusters"):
        current = _count_contingency(fitted, previous, frame) if frame is not None else None
        current = current or estimate_contingency(fitted, previous)
        aligned = inherit_cluster_ids(
            fitted, previous, current, estimate_contingency(previous, fitted)
        )
    # The table holds the rows of the earlier updates, which a late retry must not add again.
    batches = [*previous.provenance.get("batches", ()), *fitted.provenance.get("batches", ())]
    inherited = {"batches": list(dict.fromkeys(batches))} if batches else {}
    return replace(aligned, provenance=fitted.provenance | inherited)


def inherit_cluster_ids(
    fitted: FittedModel,
    previous: FittedModel,
    current: Contingency,
    earlier: Contingency,
    is_appended: bool = False,
) -> FittedModel:
    """If `is_appended`, the new rows had no id, so only earlier rows count as moved."""
    old_ids = np.sort(previous.clustering.ids)
    ids = inherit_ids(current, earlier, old_ids, previous.next_id)
    moved_share = (
        earlier.compute_moved_share(old_ids, ids)
        if is_appended
        else current.compute_moved_share(ids, old_ids)
    )
    clustering = fitted.clustering.with_ids(ids)
    used_names = {name.casefold() for name in clustering.names.values()}
    inherited = {
        id_: name
        for id_, name in previous.clustering.names.items()
        if id_ in ids and name.casefold() not in used_names
    }
    return replace(
        fitted,
        clustering=replace(clustering, names=inherited | clustering.names),
        next_id=max(previous.next_id, int(ids.max()) + 1),
        alignment=describe_change(current, earlier, ids, old_ids, moved_share),
    )


def estimate_contingency(fitted: FittedModel, other: FittedModel) -> Contingency:
    """Cross-tabulate both models' labels on the synthetic rows of `fitted`."""
    rows = fitted.synthetic_rows
    clusters = fitted.labeller.label(rows)
    shared = find_shared_columns(fitted.plan, other.plan)
    if fitted.plan is not other.plan:
        rows = other.plan.encoder.encode_rows(
            translate_rows(rows, fitted.plan, other.plan), rows.weights
        )
    # A category that the rows lack must not make them all out of distribution.
    is_absent = np.array([column.name not in shared for column in other.plan.categories], bool)
    extra_cost = float(
        other.centres.level_costs.T[other.plan.layout.missing_codes[np.flatnonzero(is_absent)]]
        .max(axis=1)
        .sum()
    )
    return Contingency(
        *_build_cross_tabulator(fitted, other, extra_cost).count_pairs(clusters, rows)
    )


def _count_contingency(fitted: FittedModel, other: FittedModel, frame: Any) -> Contingency | None:
    """Cross-tabulate the rows of `frame`. None if it lacks a column that `other` reads."""
    table = as_batch_table(frame)
    try:
        check_present(other.plan.fields, table.fields)
    except MixClustError:
        return None
    (state,) = aggregate_table(
        fitted, table, [_build_cross_tabulator(fitted, other)], extra_columns=other.plan.columns
    )
    return Contingency(*state)


def _build_cross_tabulator(
    fitted: FittedModel, other: FittedModel, extra_cost: float = 0.0
) -> CrossTabulator:
    return CrossTabulator(
        np.sort(fitted.clustering.ids),
        np.sort(other.clustering.ids),
        other.labeller,
        other.centres,
        compute_in_distribution_cost(other) + extra_cost,
        first_cell=len(fitted.plan.columns),
    )


def compute_in_distribution_cost(fitted: FittedModel) -> float:
    """The cost against the nearest summary above which a row is out of distribution."""
    summaries = fitted.summaries
    if len(summaries) == 1:
        return _COST_TOLERANCE * fitted.max_cost
    # `max_cost` is 0 if the table had few distinct rows, so the summaries' spacing bounds it.
    with use_driver_threads():
        typical_spacing = float(
            compute_quantiles(
                compute_neighbour_costs(summaries, fitted.metric), summaries.weights, 0.95
            )
        )
    return _COST_TOLERANCE * max(fitted.max_cost, typical_spacing)
