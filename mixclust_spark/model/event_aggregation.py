"""The saved specification of how an event log becomes one row for each entity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mixclust_spark.features.fields import Field

DAY_SECONDS = 86_400
DAYS_PER_BITMAP = 62  # the bits of a non-negative BIGINT that every dialect can shift into
HOURS_PER_BIN = 3
SCORE_UNIT = 100  # level scores are integers, in hundredths of a standard deviation

type ActivityKind = Literal["count", "recency", "tenure", "frequency", "active_days"]
type LevelSource = Literal["value", "hour", "weekday"]


@dataclass(frozen=True)
class Activity:
    """A feature of the number and times of an entity's events."""

    name: str
    kind: ActivityKind


@dataclass(frozen=True)
class Attribute:
    """A column with one value for each entity. A date becomes its age in days."""

    name: str
    field: Field


@dataclass(frozen=True)
class Measure:
    """A number that varies between the events of an entity.

    A mean of n events is shrunk towards `prior_mean` by sqrt(n / (n + prior_count)), under which
    its variance over entities is the same for every n (Louis, 1984).
    """

    field: Field
    typical_name: str
    total_name: str | None
    arcsinh_scale: float | None  # if set, the mean is that of asinh(value / arcsinh_scale)
    prior_mean: float  # on the scale of the mean
    prior_count: float
    decimals: int  # values are rounded to these, so that their sum is exact in any order
    missing_values: tuple[float, ...] = ()
    ignores_negatives: bool = False  # refunds count in the total, and not in the typical value


@dataclass(frozen=True)
class Contrast:
    """The mean score of the levels of an entity's events, shrunk as a `Measure` is."""

    name: str
    scores: tuple[int, ...]  # by level, in `SCORE_UNIT`
    prior_mean: float  # in `SCORE_UNIT`
    prior_count: float


@dataclass(frozen=True)
class CategoryMix:
    """A category that varies between the events of an entity."""

    field: Field
    source: LevelSource  # the field's value, or the hour bin or weekday of its local time
    levels: tuple[str | float, ...]
    share_names: tuple[str, ...]  # of the first levels
    contrasts: tuple[Contrast, ...]


@dataclass(frozen=True)
class EventAggregation:
    entity: Field
    time: Field | None
    as_of: str | None  # ISO 8601, of the last fit or refit. A model's asOf overrides it.
    activities: tuple[Activity, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    measures: tuple[Measure, ...] = ()
    mixes: tuple[CategoryMix, ...] = ()
    # If above 0, events of one day count as one observation, over this many bitmaps of days.
    day_bitmap_count: int = 0

    @property
    def fields(self) -> list[Field]:
        """The fields of the log that it reads."""
        parts: list[Attribute | Measure | CategoryMix]
        parts = [*self.attributes, *self.measures, *self.mixes]
        fields = [self.entity, self.time, *(part.field for part in parts)]
        return list(dict.fromkeys(field for field in fields if field))

    def iter_features(self) -> Iterator[tuple[str, Field | None]]:
        """Yield each feature's name, and the field of the log from which it is computed."""
        yield from ((activity.name, self.time) for activity in self.activities)
        yield from ((attribute.name, attribute.field) for attribute in self.attributes)
        for measure in self.measures:
            names = (measure.typical_name, measure.total_name)
            yield from ((name, measure.field) for name in names if name)
        for mix in self.mixes:
            yield from ((contrast.name, mix.field) for contrast in mix.contrasts)
            yield from ((name, mix.field) for name in mix.share_names)
