"""For each cluster, a short SQL condition on the table's columns."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mixclust_spark.backends.protocol import Table
from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.levels import LevelColumn
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample, hash_rows
from mixclust_spark.mixture.sampling import thin_rows
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.progress import log_stage
from mixclust_spark.report.aggregators import Conjunction, Predicate, RuleAggregator
from mixclust_spark.report.disclosure import find_rare_values
from mixclust_spark.report.rule_search import Binning, RuleSearch
from mixclust_spark.report.rule_tree import RuleTree
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.aggregate import aggregate_table, as_batch_table, draw_model_sample
from mixclust_spark.workflows.aggregators import LabelledBatch

_MAX_SEARCH_CELLS = 300_000
_MIN_SEARCH_ROWS = 2000


def find_rules(fit: FittedModel, frame: Any, exclusive: bool = False) -> pd.DataFrame:
    table = as_batch_table(frame)
    return fit_rules(fit, table, draw_model_sample(fit, table), exclusive)


def fit_rules(
    fit: FittedModel, table: Table, sample: Sample, exclusive: bool = False
) -> pd.DataFrame:
    """Search `sample` for the rules, and score them on `table`."""
    ids, planned = np.sort(fit.clustering.ids), fit.plan.columns
    operands = {
        i: column.to_rule_column() for i, column in enumerate(planned) if column.sql_operand
    }
    # Only an operand that differs from its planned column needs a raw cell of its own.
    extra = {index: column for index, column in operands.items() if column != planned[index]}
    extra_cells = {index: cell for cell, index in enumerate(extra, len(planned))}
    columns, cells = tuple(operands.values()), [extra_cells.get(i, i) for i in operands]
    with log_stage("Finding rules"):
        raw = ColumnPlan((*planned, *extra.values()), {}).to_raw(sample.values)
        order = np.argsort(hash_rows(raw.view(np.int64).T, len(raw)))
        rows = fit.plan.encoder.encode_rows(raw[order], sample.weights[order])
        batch = LabelledBatch(raw[order], rows, fit.labeller.label(rows))
        row_counts = (sample.weights if fit.settings.weightsAreCounts else sample.copies)[order]
        with use_driver_threads():
            best = _search_rules(
                columns, batch._replace(raw=batch.raw[:, cells]), ids, row_counts, exclusive
            )
        aggregator = RuleAggregator(ids, best, cells)
        if sample.is_complete and fit.settings.weightCol is None:  # a sample's weights are rounded
            state = aggregator.aggregate_batch(batch)
        else:
            (state,) = aggregate_table(fit, table, [aggregator], extra_columns=list(extra.values()))
    members, matches, true_positives = state
    with np.errstate(invalid="ignore"):
        rules = pd.DataFrame(
            {
                "cluster": ids.astype(np.int64),
                "rule": [_format_rule(rule, columns, sample) for rule in best],
                "precision": true_positives / matches,
                "recall": true_positives / members,
            }
        )
    if exclusive:
        rules.attrs["agreement"] = float(true_positives.sum() / members.sum())
    return rules


def _search_rules(
    columns: tuple[Column, ...],
    batch: LabelledBatch,
    ids: np.ndarray,
    row_counts: np.ndarray,
    exclusive: bool,
) -> list[list[Conjunction]]:
    """Return the conjunctions of each cluster's rule. A rule with none matches no row."""
    if not columns:
        sizes = np.bincount(np.searchsorted(ids, batch.clusters), batch.rows.weights, len(ids))
        has_rule = np.arange(len(ids)) == sizes.argmax() if exclusive else sizes > 0
        return [[[]] if value else [] for value in has_rule]
    max_rows = max(_MAX_SEARCH_CELLS // len(columns), _MIN_SEARCH_ROWS)
    subset, weights = thin_rows(batch.clusters, batch.rows.weights, max_rows)
    clusters = np.searchsorted(ids, batch.clusters[subset])
    balanced_weights = weights / np.bincount(clusters, weights)[clusters]  # equal bins per cluster
    binnings = []
    for column, cells in zip(columns, batch.raw.T, strict=True):
        if isinstance(column, LevelColumn):
            values, inverse = np.unique(cells, return_inverse=True)
            is_rare = find_rare_values(np.bincount(inverse, row_counts), row_counts.sum())
            binnings.append(Binning(keys=np.intersect1d(column.keys, values[~is_rare])))
        else:
            assert isinstance(column, NumericColumn)
            binnings.append(Binning.from_numbers(column, cells[subset], balanced_weights, clusters))
    if exclusive:
        tree = RuleTree(binnings, batch.raw[subset], weights, row_counts[subset], clusters)
        return tree.find_rules(len(ids))
    search = RuleSearch(binnings, batch.raw[subset], weights)
    return [[search.find_rule(clusters == i)] if i in clusters else [] for i in range(len(ids))]


def _format_rule(rule: list[Conjunction], columns: tuple[Column, ...], sample: Sample) -> str:
    texts = [
        " AND ".join(_format_predicate(p, columns[p.cell_index], sample) for p in conjunction)
        or "true"
        for conjunction in rule
    ]
    if len(rule) > 1:  # in parentheses, so that a user can append AND
        terms = (f"({t})" if len(c) > 1 else t for t, c in zip(texts, rule, strict=True))
        return f"({' OR '.join(terms)})"
    return texts[0] if texts else "false"


def _format_predicate(predicate: Predicate, column: Column, sample: Sample) -> str:
    operand = str(column.sql_operand)
    if any(_has_nan(sample.values[field.name]) for field in column.fields):
        operand = f"nanvl({operand}, NULL)"  # Spark orders NaN above every number
    if isinstance(column, LevelColumn) and len(predicate.keys):
        levels = np.flatnonzero(np.isin(column.keys, predicate.keys)).tolist()
        condition = column.format_level_condition(operand, levels, predicate.negated)
    elif isinstance(column, NumericColumn) and not np.isnan(predicate.threshold):
        condition = column.format_threshold_condition(
            operand, predicate.threshold, not predicate.negated
        )
    else:
        return f"{operand} IS {'NOT ' * predicate.negated}NULL"
    return f"({condition} OR {operand} IS NULL)" if predicate.accepts_missing else condition


def _has_nan(values: pa.Array) -> bool:
    values = values.flatten() if hasattr(values, "offsets") else values
    return pa.types.is_floating(values.type) and values.is_nan().true_count > 0
