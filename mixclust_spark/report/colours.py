"""Colour-blind safe colours for clusters and effect sizes."""

import numpy as np

# Okabe and Ito's palette, with grey instead of black.
CLUSTER_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7"),
    *("#56b4e9", "#d55e00", "#555555", "#f0e442"),
)
TEXT_COLOUR, LINE_COLOUR = "#1d2733", "#c5ccd4"

_MAX_EFFECT = 2.0
_LOW, _MIDDLE, _HIGH = np.array([[88, 158, 212], [248, 248, 246], [240, 140, 56]])


def assign_colours(ids: list[int], positions: np.ndarray) -> dict[int, str]:
    """Index the palette by id, so that colours are stable between fits.

    An id beyond the palette gets the colour whose nearest use is farthest from its position.
    """
    colours = np.array([id_ if id_ < len(CLUSTER_COLOURS) else -1 for id_ in ids])
    for index in np.flatnonzero(colours < 0):
        min_distances, is_assigned = np.full(len(CLUSTER_COLOURS), np.inf), colours >= 0
        distances = ((positions[is_assigned] - positions[index]) ** 2).sum(axis=1)
        np.minimum.at(min_distances, colours[is_assigned], distances)
        colours[index] = min_distances.argmax()
    return {id_: CLUSTER_COLOURS[colour] for id_, colour in zip(ids, colours, strict=True)}


def get_effect_colour(effect: float) -> str:
    """Return blue for a negative `effect` and orange for a positive one, light enough for text."""
    saturation = min(abs(effect) / _MAX_EFFECT, 1.0)
    rgb = _MIDDLE + saturation * ((_HIGH if effect > 0 else _LOW) - _MIDDLE)
    return "#" + bytes(rgb.round().astype(np.uint8)).hex()
