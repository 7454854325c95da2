"""Learning a model's levels, tags and point masses again from a sample.

A new level starts with the parameters of "other", and a new tag with none, so no label changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from mixclust_spark.features.columns.base import Column, NumericColumn
from mixclust_spark.features.columns.category import Category, find_private_values
from mixclust_spark.features.columns.levels import rank_levels
from mixclust_spark.features.columns.tags import Tag, build_vocabulary
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.encode import Recoding
from mixclust_spark.features.fields import ColumnRequest, Field, is_named_exactly
from mixclust_spark.features.indicators import Indicator
from mixclust_spark.features.metric import Metric, stack_gaps
from mixclust_spark.features.missing_values import mask_missing_codes
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.reasons import Exclusion, NoteKind
from mixclust_spark.features.sample import Sample, find_truncated_texts
from mixclust_spark.features.tag_sets import TagSets
from mixclust_spark.limits import MAX_LEVELS, MAX_TOTAL_LEVELS
from mixclust_spark.model.clustering import COLUMN_DIAGNOSTICS
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.selection.keys import KEY_EXCLUSIONS, check_category

_MIN_REPLACED_SHARE = 0.1


class LevelChange(NamedTuple):
    fitted: FittedModel  # it can label rows and be refitted, but has no mean corrections
    replaced_columns: list[int]  # in the new plan, those in which new values replaced old ones


class _Successor(NamedTuple):
    column: Column
    source: int  # in the old plan: the same column, or else another tag of the same set
    is_new: bool = False


def refit_levels(
    fitted: FittedModel, sample: Sample, raw: np.ndarray, is_whole_table: bool
) -> LevelChange:
    """Add the values that are new in `sample` and, if it `is_whole_table`, drop those it lacks.

    `raw` holds the raw cells of its rows under `fitted.plan`.
    """
    old = fitted.plan
    successors = list(_find_successors(fitted, sample, raw, is_whole_table))
    if tuple(successor.column for successor in successors) == old.columns:
        return LevelChange(fitted, [])
    indices = np.full(len(old.columns), -1)
    for index, (_, source, is_new) in enumerate(successors):
        indices[source] = indices[source] if is_new else index
    indices = np.append(indices, len(successors) + np.arange(len(old.indicators)))
    dropped = {old.columns[index].name for index in np.flatnonzero(indices < 0)}
    columns = tuple(_remove_references(successor.column, dropped) for successor in successors)
    indicators = tuple(_move_indicator(indicator, columns, indices) for indicator in old.indicators)
    plan = replace(old, columns=columns, indicators=indicators)
    recoding = _build_recoding(old, plan, successors, indices)

    is_redundant = np.isin(recoding.sources, old.redundant_levels)
    is_redundant &= recoding.new_codes[recoding.sources] == np.arange(len(is_redundant))
    imputer = old.imputer and old.imputer._replace(
        level_costs=recoding.expand_levels(old.imputer.level_costs)
    )
    plan = replace(
        plan, imputer=imputer, redundant_levels=tuple(np.flatnonzero(is_redundant).tolist())
    )
    clustering, extremes = fitted.clustering, fitted.extremes
    diagnostics = clustering.diagnostics | {
        key: np.setdiff1d(indices[clustering.diagnostics[key].astype(int)], -1)
        for key in COLUMN_DIAGNOSTICS
        if key in clustering.diagnostics
    }
    assigner = clustering.assigner.apply_recoding(recoding)
    if extremes is not None and extremes.level_tolerances.size:
        extremes = extremes._replace(level_tolerances=extremes.level_tolerances[recoding.sources])
    shares = _remap_shares(fitted, plan, successors, recoding)
    recoded = replace(
        fitted,
        plan=plan,
        metric=_remap_metric(fitted.metric, recoding, plan.code_offsets),
        summaries=replace(fitted.summaries, level_frequencies=shares),
        clustering=replace(
            clustering, assigner=assigner, diagnostics=diagnostics, corrections=None
        ),
        shortlists=None,
        extremes=extremes,
    )
    return LevelChange(recoded, _find_replaced_columns(fitted, plan, recoding))


def _find_successors(
    fitted: FittedModel, sample: Sample, raw: np.ndarray, is_whole_table: bool
) -> Iterator[_Successor]:
    plan, settings = fitted.plan, fitted.settings
    sample = sample._replace(weights_are_counts=settings.weightsAreCounts)
    names = [*(settings.inputCols or ()), *(settings.categoricalCols or ())]
    names += [*(settings.columnWeights or ()), *(settings.tagCols or ())]
    capacity = MAX_TOTAL_LEVELS - sum(len(column.levels) for column in plan.categories)
    tag_indices: dict[Field, list[int]] = {}
    for index, column in enumerate(plan.columns):
        is_named = any(is_named_exactly(column.field, name) for name in names)
        if isinstance(column, Tag):
            tag_indices.setdefault(column.field, []).append(index)
            if column.is_rest:
                members = tag_indices[column.field]
                tags = _refit_tags(plan, members, sample, is_named, capacity // 2, is_whole_table)
                capacity -= 2 * (len(tags) - len(members))
                yield from tags
            continue
        if is_whole_table:
            column = _drop_absent_values(column, raw[:, index], sample)
        if isinstance(column, Category) and column.angles is None:  # a cycle has all its levels
            count = len(column.levels)
            column = _add_levels(
                column, sample, is_named, max(min(capacity, MAX_LEVELS - count), 0)
            )
            capacity -= len(column.levels) - count
        yield _Successor(column, index)


def _add_levels(column: Category, sample: Sample, is_named: bool, capacity: int) -> Category:
    """Add up to `capacity` levels: the most frequent new values that a fit would store."""
    cells = sample.values[name := column.field.name]
    if column.missing_values:
        sample = sample._replace(values={name: mask_missing_codes(cells, column.missing_values)})
    as_text, values = rank_levels(column.field, sample)
    if as_text != column.as_text or not (is_new := ~column.match_levels(values.distinct)).any():
        return column
    request = ColumnRequest(column.field, is_named, categorical=is_named)
    tolerated = None, Exclusion.POINT_IN_TIME, *(KEY_EXCLUSIONS if column.is_covariate else ())
    if check_category(request, values, sample, warn=False) not in tolerated:
        return column
    is_new &= ~find_private_values(request, values, sample)
    is_new &= ~find_truncated_texts(values.distinct) if as_text else True
    order = np.argsort(-values.sum_weights(sample.weights), kind="stable")
    new_levels = values.distinct[order[is_new[order]][:capacity]].tolist()
    extended = replace(column, levels=(*column.levels, *new_levels))
    return extended if extended.ignores_padding == column.ignores_padding else column


def _drop_absent_values(column: Column, cells: np.ndarray, sample: Sample) -> Column:
    """Remove the levels and point masses that fewer than `MIN_GROUP_ROWS` rows of `sample` have."""

    def find_supported(values: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(cells, return_inverse=True)
        return np.isin(values, distinct[np.bincount(inverse, sample.support) >= MIN_GROUP_ROWS])

    if isinstance(column, NumericColumn) and column.point_masses:
        spikes = tuple(compress(column.point_masses, find_supported(np.array(column.point_masses))))
        stale = (
            () if spikes == column.point_masses else (NoteKind.POINT_MASS, NoteKind.UNKNOWN_CODE)
        )
        notes = tuple(note for note in column.notes if note.kind not in stale)
        return replace(column, point_masses=spikes, notes=notes)
    if isinstance(column, Category) and column.angles is None and column.field.kind != "boolean":
        return replace(column, levels=tuple(compress(column.levels, find_supported(column.keys))))
    return column


def _refit_tags(
    plan: ColumnPlan,
    indices: list[int],
    sample: Sample,
    is_named: bool,
    capacity: int,
    is_whole_table: bool,
) -> list[_Successor]:
    """The columns of the set that has the plan's columns `indices`, the last being its rest."""
    tags = {index: column for index in indices if isinstance(column := plan.columns[index], Tag)}
    rest = tags.pop(indices[-1])
    sets = TagSets.from_texts(sample.values[rest.field.name], rest.separator)
    common_tags, _ = build_vocabulary(sets, sample, is_named)
    vocabulary = {_fold_tag(spellings): spellings for spellings in common_tags}

    def merge_spellings(tag: Tag, spellings: tuple[str, ...]) -> tuple[str, ...]:
        kept = (word for word in tag.spellings if word in spellings or not is_whole_table)
        return tuple(dict.fromkeys([*kept, *spellings]))

    successors = [
        _Successor(replace(tag, spellings=spellings), index)
        for index, tag in tags.items()
        if (spellings := merge_spellings(tag, vocabulary.get(_fold_tag(tag.spellings), ())))
    ]
    known = {_fold_tag(tag.spellings) for tag in tags.values()}
    source, sibling = max(
        tags.items(), key=lambda item: item[1].weight, default=(indices[-1], rest)
    )
    template = replace(
        rest,
        levels=Tag.levels,
        weight=sibling.weight,
        likelihood_weight=sibling.likelihood_weight or None,
    )
    listed: list[str] = []
    for key, spellings in vocabulary.items():
        is_listed = key in known or set(spellings) <= set(rest.spellings)
        has_capacity = capacity > 0 and len(successors) < MAX_LEVELS
        # As at a fit, a tag that every row has is listed, but gets no column.
        if (
            key not in known
            and has_capacity
            and (
                not is_listed or (is_whole_table and (sets.flag_rows(spellings, False) == 0).any())
            )
        ):
            tag = replace(template, spellings=spellings, unlisted_rate=0.0)
            successors.append(_Successor(tag, source, is_new=True))
            capacity, is_listed = capacity - 1, True
        listed += spellings if is_listed else ()
    rest = replace(rest, spellings=merge_spellings(rest, tuple(listed)))
    return [*successors, _Successor(rest, indices[-1])]


def _fold_tag(spellings: tuple[str, ...]) -> str:
    return spellings[0].strip().casefold()


def _remove_references(column: Column, names: set[str]) -> Column:
    """`column` without any mention of the dropped tags `names`."""
    notes = tuple(note for note in column.notes if note.detail not in names)
    original = None if column.redundant_with in names else column.redundant_with
    return replace(column, notes=notes, redundant_with=original)


def _move_indicator(
    indicator: Indicator, columns: tuple[Column, ...], indices: np.ndarray
) -> Indicator:
    moved = tuple(indices[list(indicator.columns)].tolist())
    if indicator.replaces_columns or not isinstance(column := columns[moved[0]], NumericColumn):
        return replace(indicator, columns=moved)
    values = column.point_masses or (np.nan,)
    return replace(indicator, columns=(moved[0],) * len(values), values=values)


def _build_recoding(
    old: ColumnPlan, plan: ColumnPlan, successors: list[_Successor], indices: np.ndarray
) -> Recoding:
    """`indices` has the new index of each encoded column of `old`, or -1."""
    number_count, old_layout, layout = len(old.numbers), old.layout, plan.layout
    old_values, values = (
        [c.levels for c in version.categories]
        + [tuple(map(str, i.values)) for i in version.indicators]
        for version in (old, plan)
    )
    categories = np.maximum(indices[number_count:] - number_count, -1)
    new_codes, sources = np.full(old_layout.code_count, -1), np.empty(layout.code_count, int)
    for category, (_, source, is_new) in enumerate(successors[number_count:]):
        if is_new:  # no row has the code "other" of a tag's column, so it has no parameters
            sources[layout.get_codes(category)] = old_layout.other_codes[source - number_count]
    for old_category in np.flatnonzero(categories >= 0).tolist():
        category = categories[old_category]
        old_codes, codes = old_layout.get_codes(old_category), layout.get_codes(category)
        new_codes[old_codes] = codes[_match_levels(old_values[old_category], values[category])]
        sources[codes] = old_codes[_match_levels(values[category], old_values[old_category])]
    return Recoding(new_codes, sources, categories, number_count)


def _match_levels(levels: tuple[object, ...], targets: tuple[object, ...]) -> list[int]:
    """The index among `targets` of each level, of "other" and of "missing"."""
    indices, other = {level: index for index, level in enumerate(targets)}, len(targets)
    return [*(indices.get(level, other) for level in levels), other, other + 1]


def _remap_shares(
    fitted: FittedModel, plan: ColumnPlan, successors: list[_Successor], recoding: Recoding
) -> np.ndarray:
    """(summaries, levels) in which a dropped level is "other", and a new tag is absent."""
    old_shares, is_kept = fitted.summaries.level_frequencies, recoding.new_codes >= 0
    shares = np.zeros((len(old_shares), len(recoding.sources)))
    np.add.at(shares.T, recoding.new_codes[is_kept], old_shares.T[is_kept])
    for category, successor in enumerate(successors[len(plan.numbers) :]):
        if successor.is_new:
            absent, missing = plan.code_offsets[category], plan.layout.missing_codes[category]
            shares[:, missing] = old_shares[:, recoding.sources[missing] + 1]
            shares[:, absent] = 1 - shares[:, missing]
    return shares


def _remap_metric(metric: Metric, recoding: Recoding, offsets: np.ndarray) -> Metric:
    blocks = []
    for sources in np.split(recoding.sources, offsets[1:-1])[: len(offsets) - 1]:
        span, gaps = metric.blocks[np.searchsorted(metric.offsets, sources[0], "right") - 1]
        is_apart = (sources[:, None] == sources) & ~np.eye(len(sources), dtype=bool)
        copied = gaps[np.ix_(sources - span.start, sources - span.start)]
        blocks.append(np.where(is_apart, gaps[-2].max(), copied))
    return replace(metric, offsets=offsets, gaps=stack_gaps(blocks))


def _find_replaced_columns(fitted: FittedModel, plan: ColumnPlan, recoding: Recoding) -> list[int]:
    """The columns of each heading that gained values, and lost some that many rows had."""
    old, weights = fitted.plan, fitted.summaries.weights
    level_shares = weights @ fitted.summaries.level_frequencies / weights.sum()
    lost_shares = dict.fromkeys(old.indices_by_display_name, 0.0)
    for column, first in zip(old.categories, old.offsets, strict=False):
        codes = first + np.arange(int(isinstance(column, Tag)), len(column.levels))
        lost_shares[column.display_name] += level_shares[
            np.setdiff1d(codes, recoding.sources)
        ].sum()
    is_new_code = recoding.new_codes[recoding.sources] != np.arange(len(recoding.sources))
    gained = {
        column.display_name
        for column, first in zip(plan.categories, plan.offsets, strict=False)
        if is_new_code[first : first + len(column.levels)].any()
    }
    return [
        index
        for index, column in enumerate(plan.columns)
        if column.display_name in gained and lost_shares[column.display_name] >= _MIN_REPLACED_SHARE
    ]
