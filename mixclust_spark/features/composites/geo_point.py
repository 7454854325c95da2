"""A latitude and a longitude, projected onto a map that is centered on the rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.column_names import split_name
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.part import Composite, DerivedColumn, FittedColumns
from mixclust_spark.features.derivations import EARTH_RADIUS, LATITUDES, LONGITUDES, MapProjection
from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.roles import GEO
from mixclust_spark.features.scaling import Scale, fit_shared_scales

# Beside these words, "lat" and "long" mean lateral and longitudinal.
_MOTION_WORD = re.compile(r"acc(el.*)?|g|force|vel(ocity)?|speed|slip|jerk|err(or)?|delta|offset")
_OPEN_SEA_DEGREES = 10  # around latitude 0 and longitude 0
_AXIS_BY_WORD = {"lat": 0, "latitude": 0, "lon": 1, "lng": 1, "long": 1, "longitude": 1}
_MAX_CENTER_ROWS = 2000
_MAX_NEAR_RADIUS = 1000  # km
_CENTER_CANDIDATES = 500  # evenly spread over the sphere


@dataclass(frozen=True, kw_only=True, eq=False)
class GeoPoint(Composite):
    saved_as: ClassVar = {"centre": "center", "named": "is_named"}

    display_unit = float(np.degrees(1 / EARTH_RADIUS))

    center: tuple[float, float]  # latitude and longitude
    is_named: bool

    @classmethod
    def find_composites(cls, fitted: FittedColumns) -> Iterator[tuple[Self, list[int]]]:
        for positions, is_named in _find_pairs(fitted):
            sources = fitted.mask_codes(fitted.get_unscaled_columns(positions), positions)
            degrees = fitted.read_sources(sources, positions)
            known = ~np.isnan(degrees).any(axis=1)
            if fitted.support[known].sum() < MIN_GROUP_ROWS:
                continue
            if is_named or _are_coordinates(degrees[known], sources[1].name):
                centre = _choose_center(
                    degrees[known][:_MAX_CENTER_ROWS], fitted.weights[known][:_MAX_CENTER_ROWS]
                )
                yield cls(sources=sources, center=centre, is_named=is_named), positions

    @property
    def role(self) -> str:
        return "place"

    @property
    def reason(self) -> str:
        label = " and ".join(repr(source.name) for source in self.sources) + " are one place"
        if self.is_named:
            return f"in geoCols: {label}"
        return f"{label}, by their names and values (list them in plainCols if not)"

    @cached_property
    def transformer(self) -> MapProjection:
        latitude, longitude = (
            f"A {label} of {{value}} is in column {source.name!r}, but a {label} is from {low} to "
            f"{high}. Correct it, list it in missingValues, or check the order in geoCols."
            for source, label, (low, high) in zip(
                self.sources, ("latitude", "longitude"), (LATITUDES, LONGITUDES), strict=True
            )
        )
        up, north = _to_unit_vectors(np.array([self.center, np.add(self.center, (90, 0))]))
        axes = np.array([north, np.cross(north, up), up])
        return MapProjection(axes, (latitude, longitude) if self.is_named else None)

    def fit_shared_scales(self, parts: np.ndarray, fitted: FittedColumns) -> list[Scale]:
        return fit_shared_scales(parts, fitted.weights, fitted.support, "km")

    def invert_parts(self, parts: np.ndarray) -> np.ndarray:
        angles = np.hypot(*parts.T)[:, None] / EARTH_RADIUS
        on_axes = np.hstack([parts / EARTH_RADIUS * np.sinc(angles / np.pi), np.cos(angles)])
        return _to_degrees(on_axes @ self.transformer.axes)

    def to_display_values(self, means: np.ndarray) -> Sequence[float]:
        return self.invert_parts(means[None])[0].tolist()

    def describe_location(self, means: np.ndarray, deviations: np.ndarray) -> str:
        (latitude, longitude), radius = self.to_display_values(means), float(np.hypot(*deviations))
        digits = int(np.clip(2.5 - np.log10(radius + 1e-9), 1, 4))
        north = f"{abs(latitude):.{digits}f} {'NS'[latitude < 0]}"
        east = f"{abs(longitude):.{digits}f} {'EW'[longitude < 0]}"
        near = "near" if radius < _MAX_NEAR_RADIUS else "widely spread around"
        return f"{self.stem} {near} {north}, {east}".strip()

    @property
    def stem(self) -> str:
        """The words that both names share, such as "pickup"."""
        first, second = (split_name(source.name) for source in self.sources)
        return " ".join(word for word in first if word in second)

    def get_subject(self, position: int) -> str:
        return f"{self.stem} place".strip()

    def to_rule_column(self, part: DerivedColumn) -> Column:
        return self.sources[part.position].to_rule_column()

    def get_sql_operand(self, position: int) -> str | None:
        return self.sources[position].sql_operand


def find_doubtful_coordinates(fitted: FittedColumns) -> list[int]:
    """The indices of columns that are named like coordinates. Those that remain get a hint."""
    return [index for pair, is_named in _find_pairs(fitted) if not is_named for index in pair]


def _find_pairs(fitted: FittedColumns) -> Iterator[tuple[list[int], bool]]:
    """The indices of each latitude and longitude by name, and whether `geoCols` lists them."""
    pairs: dict[object, dict[int, int]] = {}
    for index in fitted.find_indices(lambda c, _: type(c) is Number and not c.is_covariate):
        role = fitted.requests[fitted.columns[index].field].role
        if role.option == GEO:
            pairs.setdefault(role.entry, {})[role.position] = index
        elif not role.option:
            words = split_name(fitted.columns[index].name)
            if len(axis_words := set(words) & set(_AXIS_BY_WORD)) == 1:
                stem = tuple(word for word in words if word not in axis_words)
                pairs.setdefault(stem, {})[_AXIS_BY_WORD[axis_words.pop()]] = index
    for key, pair in pairs.items():
        if len(pair) == 2:
            yield [pair[0], pair[1]], isinstance(key, int)


def _are_coordinates(degrees: np.ndarray, longitude_name: str) -> bool:
    """Whether the values are in range, and not merely measurements that scatter around zero.

    Real coordinates near (0, 0) lose little: plain degrees are nearly a true map there.
    """
    low, high = np.transpose([LATITUDES, LONGITUDES])
    words = split_name(longitude_name)
    if ((degrees < low) | (degrees > high)).any() or any(map(_MOTION_WORD.fullmatch, words)):
        return False
    low, high = np.quantile(degrees, [0.01, 0.99], axis=0)
    extent, margin = np.abs([low, high]).max(), (high - low) / 2
    if extent < _OPEN_SEA_DEGREES / 2:
        return False
    is_around_zero = np.all((low - margin <= 0) & (high + margin >= 0))
    max_extent = _OPEN_SEA_DEGREES if {"longitude", "lng"} & set(words) else 90
    return not (is_around_zero and extent < max_extent)


def _choose_center(degrees: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Choose the center whose antipode, where the map is discontinuous, is far from every row."""
    points, steps = _to_unit_vectors(degrees), np.arange(_CENTER_CANDIDATES) + 0.5
    spiral = np.degrees(
        [np.arcsin(2 * steps / _CENTER_CANDIDATES - 1), np.pi * (1 + 5**0.5) * steps]
    ).T
    candidates = np.vstack(
        [_to_degrees(weights[None] @ points), _to_degrees(_to_unit_vectors(spiral))]
    )
    distortions = (1 + 1e-6 + _to_unit_vectors(candidates) @ points.T) ** -2 @ weights
    latitude, longitude = candidates[distortions.argmin()].round(3).tolist()
    return latitude, longitude


def _to_unit_vectors(degrees: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(degrees).T
    across = np.cos(latitude)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )


def _to_degrees(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
