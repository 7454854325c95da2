"""Reads `targetCol` or `knownLabelCol`, and builds the guide that the clustering follows."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mixclust_spark.backends.protocol import Table, Weighting
from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features.columns.levels import rank_levels
from mixclust_spark.features.disclosure import clip_extreme_values
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.fields import Field, is_named_exactly
from mixclust_spark.features.holdout import Holdout
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.sample import Sample, compute_mid_ranks, hash_rows
from mixclust_spark.limits import MAX_K, MAX_NAME_LENGTH, MAX_OUTCOME_VALUES
from mixclust_spark.merge.guided.known_labels import KnownLabelGuide
from mixclust_spark.merge.guided.target import TargetGuide
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import Settings
from mixclust_spark.workflows.aggregate import find_weight_column
from mixclust_spark.workflows.named_columns import get_scalar_field
from mixclust_spark.workflows.sampling import count_weighted_rows, draw_sample

_HOLDOUT_RATE = 0.2
_MAX_DUPLICATE_SHARE = 0.02  # equal rows are held out together, so more would skew both parts
_FREQUENT_ROWS = 2000  # distinct sampled rows of one value; rarer values are sampled again
_MAX_STRATA = 3


class GuidingColumn(NamedTuple):
    """A sample of the rows that have a value, in which rare values are oversampled."""

    field: Field
    sample: Sample  # weighted to represent those rows
    values: np.ndarray  # distinct and ascending: float64, or str objects
    codes: np.ndarray  # (rows,) indices of `values`


def get_guiding_field(table: Table, settings: Settings) -> Field | None:
    for param in ("targetCol", "knownLabelCol"):
        if name := getattr(settings, param):
            if (field := get_scalar_field(table, name, param)).kind == "time":
                raise MixClustError(f"{param} {name!r} holds times. Use numbers or text.")
            return field
    return None


def read_guiding_column(
    table: Table, fields: Sequence[Field], field: Field, weighting: Weighting, settings: Settings
) -> GuidingColumn:
    param = "targetCol" if settings.targetCol else "knownLabelCol"
    excluded, strata = _list_missing_values(field, settings), list[Sample]()
    while len(strata) < _MAX_STRATA:
        kept = [*fields, field, *filter(None, [weighting.field])]
        subset = table.filter_rows(kept, field, excluded)
        count = subset.count_rows(weighting.field)
        if count.rows == 0 or count.total_weight == 0:
            break
        subset_weighting = weighting._replace(total=count.total_weight)
        sample = draw_sample(subset, [*fields, field], count.rows, subset_weighting, 0)
        as_text, ranked = rank_levels(field, sample)
        if not sample.is_complete:
            total = count.total_weight or count.rows
            sample = sample._replace(weights=sample.weights * (total / sample.weights.sum()))
        if strata:  # this sample replaces the previous one's rows of rare values
            _, previous = rank_levels(field, strata[-1])
            is_frequent = np.isin(previous.distinct, excluded)[previous.ranks]
            strata[-1] = _filter_sample(strata[-1], is_frequent)
        strata.append(sample)
        is_frequent = (counts := ranked.sum_weights()) >= _FREQUENT_ROWS
        is_exact = field.kind != "number" or not as_text  # huge integers have no exact filter
        has_enough = len(counts) > 1 and counts[~is_frequent].sum() > len(ranked.ranks) / 2
        has_all = settings.targetCol and len(counts) > 1 and is_frequent.all()
        if sample.is_complete or has_enough or has_all or not (is_exact and is_frequent.any()):
            break
        excluded = [*excluded, *ranked.distinct[is_frequent].tolist()]
    if not strata:
        raise MixClustError(f"{param} {field.name!r} is null in every row. Name another column.")
    sample = _concatenate_samples(strata)
    _, ranked = rank_levels(field, sample)
    # Known labels of one class are informative if other rows have none.
    if len(ranked.distinct) == 1 and (
        settings.targetCol or sample.table_rows == table.count_rows(None).rows
    ):
        raise MixClustError(
            f"{param} {field.name!r} is constant: it has only one value. Name another column."
        )
    return GuidingColumn(field, sample, *ranked)


class Guidance(NamedTuple):
    guide: TargetGuide | KnownLabelGuide
    names: Sequence[str] = ()  # of the known classes
    holdout_rate: float = 0.0

    @classmethod
    def from_column(cls, column: GuidingColumn, plan: ColumnPlan, settings: Settings) -> "Guidance":
        raw = plan.to_raw(column.sample.values)
        hashes = hash_rows([*raw.view(np.int64).T, column.codes], len(raw), settings.seed)
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        raw, codes = raw[first_indices], column.codes[first_indices]
        if settings.knownLabelCol:
            names = [_format_label(value) for value in column.values.tolist()]
            _check_class_count(len(names), settings)
            _check_names(names, settings)
            rows = plan.encoder.encode_rows(raw, np.bincount(inverse, column.sample.copies))
            return cls(KnownLabelGuide(rows, codes), names)

        rows = plan.encoder.encode_rows(raw, np.bincount(inverse, column.sample.weights))
        is_training = _select_training_rows(plan, raw, rows, codes)
        targets = _encode_targets(column, codes[is_training], settings)
        weight = 1.0 if settings.targetWeight is None else settings.targetWeight
        guide = TargetGuide(rows.take_rows(is_training), targets, weight)
        return cls(guide, holdout_rate=0.0 if is_training.all() else _HOLDOUT_RATE)

    def annotate_model(self, fitted: FittedModel) -> FittedModel:
        """Record the holdout, or name the clusters and count the known rows that disagree."""
        if isinstance(guide := self.guide, TargetGuide):
            return replace(
                fitted, provenance=fitted.provenance | {"holdout_rate": self.holdout_rate}
            )
        labels = fitted.labeller.label(guide.rows)
        matches = guide.match_clusters(labels)
        if lost := [repr(name) for index, name in enumerate(self.names) if index not in matches]:
            warnings.warn(
                f"No cluster was found for {', '.join(lost)} of knownLabelCol: its rows are like "
                "those of another label, or too few for the size bounds. Label more rows.",
                MixClustWarning,
                stacklevel=2,
            )
        expected = np.array([matches.get(index, -1) for index in range(len(self.names))])
        counts = guide.rows.weights
        disagreement_count = counts @ (labels != expected[guide.classes])
        reason = (
            f"{fitted.clustering.selection_reason} Of the {counts.sum():,.0f} rows with a known "
            f"label, the model labels {disagreement_count:,.0f} otherwise."
        )
        names = {cluster: self.names[index] for index, cluster in matches.items()}
        clustering = replace(fitted.clustering, selection_reason=reason, names=names)
        return replace(fitted, clustering=clustering)


def read_model_guide(fitted: FittedModel, table: Table) -> TargetGuide | KnownLabelGuide | None:
    """The guide of a guided model from the rows of `table`, or None if they cannot give one."""
    settings = fitted.settings
    with suppress(MixClustError):
        if settings.guiding_param and (field := get_guiding_field(table, settings)):
            _, weighting = count_weighted_rows(table, find_weight_column(fitted, table))
            column = read_guiding_column(table, fitted.plan.fields, field, weighting, settings)
            return Guidance.from_column(column, fitted.plan, settings).guide
    return None


def get_holdout(fitted: FittedModel) -> Holdout | None:
    rate = fitted.provenance.get("holdout_rate")
    return _create_holdout(fitted.plan, rate) if rate and fitted.settings.targetCol else None


def _create_holdout(plan: ColumnPlan, rate: float) -> Holdout:
    return Holdout(rate, plan.layout.other_codes[: len(plan.categories)])


def _select_training_rows(
    plan: ColumnPlan, raw: np.ndarray, rows: EncodedRows, codes: np.ndarray
) -> np.ndarray:
    """All but the holdout, unless the rows are too few or too repetitive to have one."""
    holdout = _create_holdout(plan, _HOLDOUT_RATE)
    _, groups = np.unique(holdout.compute_keys(raw, rows), return_inverse=True)
    is_training = ~holdout.select_rows(raw, rows)
    max_share = np.bincount(groups, rows.weights).max() / rows.weights.sum()
    is_usable = max_share <= _MAX_DUPLICATE_SHARE and len(np.unique(codes[is_training])) > 1
    return is_training | (not is_usable)


def _encode_targets(column: GuidingColumn, codes: np.ndarray, settings: Settings) -> np.ndarray:
    """(rows, classes). A number is the mean of its value and its rank, each scaled to 0 to 1."""
    categorical_names = settings.categoricalCols or ()
    is_categorical = any(is_named_exactly(column.field, name) for name in categorical_names)
    if column.field.kind == "number" and not is_categorical:
        values = column.values.astype(np.float64)[codes]
        clipped = clip_extreme_values(values[:, None], np.ones(len(values)))[:, 0]
        parts = [part for part in (clipped, compute_mid_ranks(codes)) if np.ptp(part)]
        highs = np.mean([(part - part.min()) / np.ptp(part) for part in parts], axis=0)
        return np.column_stack([1 - highs, highs])
    if len(column.values) > MAX_OUTCOME_VALUES:
        raise MixClustError(
            f"targetCol {column.field.name!r} has more than {MAX_OUTCOME_VALUES} categories. "
            "Group them, or cast the column to numbers."
        )
    return (codes[:, None] == np.unique(codes)).astype(np.float64)


def _check_class_count(count: int, settings: Settings) -> None:
    if count > min(MAX_K, settings.maxSummaries) // 2:
        raise MixClustError(
            f"knownLabelCol {settings.knownLabelCol!r} has {count:,} different values, which are "
            "too many for clusters. Name another column, or group its values."
        )
    param, limit = ("k", settings.k) if settings.k else ("maxK", settings.maxK)
    if limit and limit < count:
        raise MixClustError(
            f"{param}={limit} is less than the {count} labels in knownLabelCol "
            f"{settings.knownLabelCol!r}. Raise {param}, or unset it."
        )


def _check_names(names: Sequence[str], settings: Settings) -> None:
    names_by_key: dict[str, str] = {}
    for name in names:
        if not name.strip() or len(name) > MAX_NAME_LENGTH:
            raise MixClustError(
                f"knownLabelCol {settings.knownLabelCol!r} has {name!r:.60}, but a cluster name "
                f"has 1 to {MAX_NAME_LENGTH} characters. Replace it, with null if it is unknown."
            )
        if (other := names_by_key.setdefault(name.strip().casefold(), name)) != name:
            raise MixClustError(
                f"knownLabelCol {settings.knownLabelCol!r} has both {other!r} and {name!r}, which "
                "are the same cluster name. Use one spelling."
            )


def _format_label(value: str | float) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _list_missing_values(field: Field, settings: Settings) -> list[str | float]:
    listed = [
        value
        for name, values in (settings.missingValues or {}).items()
        if is_named_exactly(field, name)
        for value in values
    ]
    if field.kind == "number":
        return [float(value) for value in listed if not isinstance(value, str)]
    return ["", *map(str, listed)]


def _filter_sample(sample: Sample, mask: np.ndarray) -> Sample:
    values = {name: column.filter(mask) for name, column in sample.values.items()}
    return sample._replace(values=values, copies=sample.copies[mask], weights=sample.weights[mask])


def _concatenate_samples(samples: Sequence[Sample]) -> Sample:
    tables = [pa.table(sample.values) for sample in samples]
    table = pa.concat_tables(tables, promote_options="permissive")
    return samples[0]._replace(
        values={name: table[name].combine_chunks() for name in table.column_names},
        copies=np.concatenate([sample.copies for sample in samples]),
        weights=np.concatenate([sample.weights for sample in samples]),
    )
