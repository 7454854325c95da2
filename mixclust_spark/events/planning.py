"""The choice of an `EventAggregation`, from a sample of the log."""

import calendar
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from mixclust_spark.errors import MixClustError
from mixclust_spark.events import statistics
from mixclust_spark.events.sample import MAX_ENTITY_EVENTS, EventSample
from mixclust_spark.export.event_sql import EPOCH_WEEKDAY
from mixclust_spark.features.column_names import has_code_hint, has_key_hint
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.fields import ColumnRequest, Field
from mixclust_spark.features.personal_values import find_personal_values, is_personal_column
from mixclust_spark.features.raw import are_integers
from mixclust_spark.features.sample import RankedValues, find_truncated_texts
from mixclust_spark.model.event_aggregation import (
    DAY_SECONDS,
    DAYS_PER_BITMAP,
    HOURS_PER_BIN,
    SCORE_UNIT,
    Activity,
    ActivityKind,
    Attribute,
    CategoryMix,
    Contrast,
    EventAggregation,
    LevelSource,
    Measure,
)

_MAX_LEVELS, _MAX_SHARES, _MAX_DAILY_LEVELS = 5000, 16, 50
_MIN_LEVEL_COVERAGE = 0.2
_MIN_BURST_EVENTS, _MIN_ACTIVE_DAYS = 1.5, 2  # means, by active day and by entity
_MAX_DAY_BITMAPS = 12
_MAX_SINGLE_DAY_SHARE = 0.25
_MIN_RELIABILITY = 0.3  # the share of a feature's variance that is not sampling noise
_MAX_PRIOR_COUNT = 100.0
_MAX_NAME_BYTES, _MAX_LEVEL_LENGTH = 58, 20  # PostgreSQL truncates identifiers to 63 bytes
_EVENT_ID = "an event's own id: few entities share each value"
_NO_DIFFERENCE = "entities differ in it little more than by chance"


class EventPlan(NamedTuple):
    events: EventAggregation
    excluded: dict[str, str]  # the reason, by the name of a column of the log
    described: dict[str, str]  # the reason, by the name of a feature that is not clustered on


class AggregationPlanner:
    def __init__(self, events: EventAggregation, sample: EventSample, taken: Iterable[str]) -> None:
        """`events` has no features yet. No feature gets a name in `taken`."""
        self.events, self.sample = events, sample
        self._names = {name.lower() for name in taken}
        self._excluded: dict[str, str] = {}
        self._described: dict[str, str] = {}
        self._categories: dict[Field, RankedValues] = {}
        day_count = len(sample.daily_indices)
        self._has_several_days = day_count >= _MIN_ACTIVE_DAYS * len(sample.event_counts)
        is_bursty = self._has_several_days and len(sample.entities) >= _MIN_BURST_EVENTS * day_count
        # Events of one day, such as the lines of an order, are not independent observations.
        self._is_bursty = is_bursty
        self._observations = sample.daily_indices if is_bursty else np.arange(len(sample.entities))
        if is_bursty and sample.local_seconds is not None:
            bitmap_count = int(np.ptp(sample.local_seconds) / DAY_SECONDS / DAYS_PER_BITMAP) + 2
            self.events = replace(events, day_bitmap_count=min(bitmap_count, _MAX_DAY_BITMAPS))

    def build_plan(self, requests: Sequence[ColumnRequest]) -> EventPlan:
        self._add_activities()
        # Of two columns that determine each other, the one with longer texts is more readable.
        for request in sorted(requests, key=self._measure_text_length, reverse=True):
            if reason := self._add_column(request):
                self._excluded[request.field.name] = reason
        self._add_habits()
        return EventPlan(self.events, self._excluded, self._described)

    def _measure_text_length(self, request: ColumnRequest) -> int:
        texts = self.sample.values[request.field][:1000].drop_null().to_pylist()
        return sum(map(len, texts)) if request.field.kind == "text" else 0

    def _create_name(self, *words: object, reason: str | None = None) -> str:
        """Return an unused feature name. With a `reason`, the feature is only described."""
        stem = re.sub(r"[\W_]+", "_", "_".join(map(str, words))).strip("_")
        name = stem = stem.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        for number in range(2, len(self._names) + 3):
            if name.lower() not in self._names:
                break
            name = f"{stem}_{number}"
        self._names.add(name.lower())
        if reason:
            self._described[name] = reason
        return name

    def _add_activities(self) -> None:
        names: dict[ActivityKind, str] = {}
        reason = "it follows from the frequency, recency and tenure" if self.events.time else None
        names["count"] = self._create_name("event_count", reason=reason)
        if self.events.time:
            names["recency"] = self._create_name("recency_days")
            names["tenure"] = self._create_name("tenure_days")
            unit = "active_days" if self.events.day_bitmap_count else "events"
            names["frequency"] = self._create_name(unit, "per_month")
        if self.events.day_bitmap_count:
            names["active_days"] = self._create_name("active_days", reason=reason)
        activities = tuple(Activity(name, kind) for kind, name in names.items())
        self.events = replace(self.events, activities=activities)

    def _add_column(self, request: ColumnRequest) -> str | None:
        """Add the features of a column, or return the reason that it has none."""
        field, entities = request.field, self.sample.entities
        values = self.sample.rank_values(field, request.missing_values or ())
        if len(np.unique(entities[values.ranks < len(values.distinct)])) < MIN_GROUP_ROWS:
            return f"fewer than {MIN_GROUP_ROWS} entities have a value"
        if field.is_point_in_time and not (request.named and self.events.as_of):
            return "a point in time: name it in timeCol, or in inputCols to use its age"
        if field.is_point_in_time or statistics.is_constant_within(values, entities):
            attributes = (*self.events.attributes, Attribute(field.name, field))
            self.events = replace(self.events, attributes=attributes)
            return None
        if request.role.option == "tagCols":
            raise MixClustError(
                f"tagCols names {field.name!r}, which varies within an entity. Give each tag a row "
                "of its own, and the column is used as a category."
            )
        is_integer = field.kind == "number" and are_integers(values.distinct)
        if is_integer and not request.named and self._is_serial_number(field, values):
            return "an event's own id or sequence number"
        is_category = request.categorical or request.declared or request.role.option == "cyclicCols"
        is_category |= is_integer and has_code_hint(field.name) and not request.listed
        if field.kind in ("text", "boolean") or is_category:
            return self._add_category(request, values)
        self._add_measure(request, values)
        return None

    def _is_serial_number(self, field: Field, values: RankedValues) -> bool:
        sample, is_known = self.sample, values.ranks < len(values.distinct)
        numbers, entities = values.distinct[values.ranks[is_known]], sample.entities[is_known]
        entity_counts = statistics.count_entities_by_value(values, sample.entities)
        if entity_counts.mean() < 1.05 and len(values.distinct) >= 20:
            if has_key_hint(field.name) or np.ptp(numbers) < 2 * len(numbers):
                return True
            if sample.local_seconds is not None:
                return bool(stats.spearmanr(numbers, sample.local_seconds[is_known])[0] > 0.99)
            return entity_counts.max() == 1 and len(values.distinct) == len(numbers) >= 1000
        order = np.lexsort((numbers, entities))
        is_complete = sample.event_counts[entities[order]] < MAX_ENTITY_EVENTS
        steps = np.diff(numbers[order])[(np.diff(entities[order]) == 0) & is_complete[1:]]
        return bool(len(steps) and np.mean(steps == 1) > 0.95)

    def _fit_effect(self, values: np.ndarray, is_daily: bool) -> tuple[float, float, bool]:
        """Return the prior mean and count of `values`, and whether entities differ in them."""
        is_known = ~np.isnan(values)
        values, entities = values[is_known], self.sample.entities[is_known]
        if is_daily:
            days = self.sample.active_days[is_known]
            _, first_indices, days = np.unique(days, return_index=True, return_inverse=True)
            values, entities = (
                np.bincount(days, values) / np.bincount(days),
                entities[first_indices],
            )
        effect = statistics.fit_random_effect(values, entities)
        counts = np.unique(entities, return_counts=True)[1]
        reliability = np.mean(counts / (counts + effect.prior_count))
        is_informative = effect.is_significant and reliability >= _MIN_RELIABILITY
        # A feature that is only described is not shrunk.
        prior_count = float(f"{min(effect.prior_count, _MAX_PRIOR_COUNT):.3g}") * is_informative
        return effect.mean, prior_count, bool(is_informative)

    def _add_measure(self, request: ColumnRequest, values: RankedValues) -> None:
        name, numbers = request.field.name, np.append(values.distinct, np.nan)[values.ranks]
        known = numbers[~np.isnan(numbers)]
        is_amount = np.mean(known >= 0) > 0.9 and stats.skew(known[known >= 0]) > 1
        is_amount &= len(values.distinct) > 2
        magnitude, scale = known.std(), None
        if is_amount or (len(values.distinct) > 2 and stats.kurtosis(known) > 10):
            scale = magnitude = float(f"{np.quantile(np.abs(known[known != 0]), 0.1):.1g}")
            numbers = np.arcsinh(np.where(is_amount & (numbers < 0), np.nan, numbers) / scale)
        decimals = 3 - math.floor(math.log10(magnitude))
        mean, prior_count, is_informative = self._fit_effect(numbers, self._is_bursty)
        is_used = is_informative or request.named
        typical_name = self._create_name(
            name, "typical", reason=None if is_used else _NO_DIFFERENCE
        )
        reason = "it follows from the typical value and the number of events"
        total_name = self._create_name(name, "total", reason=reason)
        codes = tuple(c for c in request.missing_values or () if isinstance(c, int | float))
        mean = round(mean, 2 if scale else decimals - 1)
        measure = Measure(
            request.field,
            typical_name,
            total_name,
            scale,
            mean,
            prior_count,
            decimals,
            codes,
            bool(is_amount),
        )
        self.events = replace(self.events, measures=(*self.events.measures, measure))

    def _add_category(self, request: ColumnRequest, values: RankedValues) -> str | None:
        field = request.field
        entity_counts = statistics.count_entities_by_value(values, self.sample.entities)
        is_listed = entity_counts >= MIN_GROUP_ROWS
        if field.kind == "text":
            is_listed &= ~find_truncated_texts(values.distinct)
            if not request.named:
                if is_personal_column(field.name, values.distinct.tolist()):
                    return "a key: its values look personal"
                is_listed[is_listed] = ~find_personal_values(values.distinct[is_listed].tolist())
        order = np.argsort(-values.sum_weights(), kind="stable")
        indices = order[is_listed[order]][:_MAX_LEVELS]
        event_counts = values.sum_weights()
        if event_counts[indices].sum() < _MIN_LEVEL_COVERAGE * event_counts.sum():
            return _EVENT_ID
        for other, other_values in self._categories.items():
            if statistics.is_constant_within(values, other_values.ranks) and (
                statistics.is_constant_within(other_values, values.ranks)
            ):
                return f"it restates {other.name}"
        self._categories[field] = values
        level_by_rank = np.full(len(values.distinct) + 1, -1)
        level_by_rank[indices] = np.arange(len(indices))
        levels = values.distinct[indices].tolist()
        labels = [level if isinstance(level, str) else f"{level:.15g}" for level in levels]
        mix = CategoryMix(field, "value", tuple(levels), (), ())
        is_small = len(levels) <= _MAX_DAILY_LEVELS
        observations = self._observations if is_small else np.arange(len(values.ranks))
        return self._add_mix(mix, field.name, labels, level_by_rank[values.ranks], observations)

    def _add_habits(self) -> None:
        time, seconds = self.events.time, self.sample.local_seconds
        if time is None or seconds is None or not self._has_several_days:
            return
        # One day shows no habit, and entities with one day would form a cluster for each weekday.
        day_counts = np.bincount(self.sample.entities[self.sample.daily_indices])
        has_habits = np.mean(day_counts == 1) <= _MAX_SINGLE_DAY_SHARE
        observations = self.sample.daily_indices if has_habits else np.arange(0)
        hours = [f"{hour:02}_{hour + HOURS_PER_BIN:02}" for hour in range(0, 24, HOURS_PER_BIN)]
        weekdays = [day.name.lower()[:3] for day in calendar.Day]
        habits: list[tuple[LevelSource, list[str], np.ndarray]] = [
            ("hour", hours, seconds % DAY_SECONDS // (3600 * HOURS_PER_BIN)),
            ("weekday", weekdays, (seconds // DAY_SECONDS + EPOCH_WEEKDAY) % 7),
        ]
        for source, labels, bins in habits:
            levels, event_levels = np.unique(bins.astype(int), return_inverse=True)
            if len(levels) > 1:
                mix = CategoryMix(time, source, tuple(levels.tolist()), (), ())
                labels = [labels[level] for level in levels]
                self._add_mix(mix, source, labels, event_levels, observations)

    def _add_mix(
        self,
        mix: CategoryMix,
        name: str,
        labels: list[str],
        event_levels: np.ndarray,
        observations: np.ndarray,
    ) -> str | None:
        """`event_levels` has the index of each event's level in `mix.levels`, or -1."""
        is_daily = self._is_bursty or mix.source != "value"
        labels = [label[:_MAX_LEVEL_LENGTH] for label in labels]
        observations = observations[event_levels[observations] >= 0]
        levels, entities = event_levels[observations], self.sample.entities[observations]
        frequencies, contrasts = np.bincount(levels, minlength=len(labels)), []
        for axis in statistics.fit_level_scores(levels, entities, len(labels)):
            contributions = frequencies * axis * np.abs(axis)
            # The sign of an axis is arbitrary, and so is fixed by the order of the levels.
            sign = 1 if contributions.argmax() < contributions.argmin() else -1
            scores = np.round(sign * SCORE_UNIT * axis)
            event_scores = np.append(scores, np.nan)[event_levels]
            mean, prior_count, is_informative = self._fit_effect(event_scores, is_daily)
            if is_informative:
                high, low = (labels[(s * contributions).argmax()] for s in (sign, -sign))
                feature = self._create_name(name, high, "vs", low)
                integers = tuple(scores.astype(int).tolist())
                contrasts.append(Contrast(feature, integers, round(mean), prior_count))
        reason = f"the mix of {name} is clustered by its contrasts" if contrasts else _NO_DIFFERENCE
        reason = reason if len(observations) else "too many entities were active on only one day"
        share_labels = labels if len(labels) <= _MAX_SHARES else []
        shares = tuple(self._create_name(name, x, "share", reason=reason) for x in share_labels)
        if not contrasts and not shares:
            return _NO_DIFFERENCE
        mix = replace(mix, share_names=shares, contrasts=tuple(contrasts))
        self.events = replace(self.events, mixes=(*self.events.mixes, mix))
        return None
