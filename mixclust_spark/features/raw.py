"""Raw cells: the one float64 that each planned column reads from a row, with NaN for missing.

A backend computes them from Arrow arrays or in SQL, and both ways give the same bits.
"""

from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.tag_sets import TagSets

# A text's cell is the top 53 bits of Spark's xxhash64, which a float64 holds exactly.
KEY_SHIFT = 11
HASH_SEED = 42  # Spark's


class SqlField(Protocol):
    """Spark SQL expressions for one field of a table."""

    @property
    def sql(self) -> str: ...

    @property
    def text(self) -> str: ...

    def to_double_sql(self, origin: int = 0) -> str: ...


class FieldValues(dict[str, pa.Array]):
    """A batch of rows, by field name."""

    def __init__(self, values: dict[str, pa.Array]) -> None:
        super().__init__(values)
        self._elements: dict[str, np.ndarray] = {}
        self._tag_sets: dict[tuple[str, str], TagSets] = {}

    def get_tag_sets(self, name: str, separator: str) -> TagSets:
        if (name, separator) not in self._tag_sets:
            self._tag_sets[name, separator] = TagSets.from_texts(self[name], separator)
        return self._tag_sets[name, separator]

    def get_elements(self, name: str, length: int) -> np.ndarray:
        """(rows, length) float64 from a list array. A null or empty list is all missing."""
        if name not in self._elements:
            lengths = get_list_lengths(self[name])
            if np.any((lengths != length) & (lengths > 0)):
                raise MixClustError(format_length_error(name, length))
            elements = self._elements[name] = np.full((len(lengths), length), np.nan)
            if lengths.any():
                elements[lengths > 0] = to_floats(self[name].flatten()).reshape(-1, length)
        return self._elements[name]


def to_floats(values: pa.Array, origin: int = 0) -> np.ndarray:
    """`values - origin` as float64, NaN where null or not finite. Exact for 64-bit integers."""
    if origin and pa.types.is_integer(values.type):
        whole = values.fill_null(0).to_numpy()
        high = (whole >> whole.dtype.type(32)).astype(np.float64) - (origin >> 32)
        low = (whole & whole.dtype.type(2**32 - 1)).astype(np.float64) - (origin & 2**32 - 1)
        missing = values.is_null().to_numpy(zero_copy_only=False)
        return np.where(missing, np.nan, high * 2.0**32 + low)
    doubles = values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)
    floats = doubles.to_numpy(zero_copy_only=False) + float(-origin)  # also turns -0.0 into 0.0
    floats[~np.isfinite(floats)] = np.nan
    return floats


def has_huge_integers(values: pa.Array) -> bool:
    """Whether these are integers that a float64 would round."""
    if not pa.types.is_integer(values.type) or values.null_count == len(values):
        return False
    return max(-pc.min(values).as_py(), pc.max(values).as_py()) > 2**53


def get_list_lengths(values: pa.Array) -> np.ndarray:
    """Of each list; 0 for a null."""
    if values.null_count == len(values):
        return np.zeros(len(values), np.int64)
    return pc.list_value_length(values).fill_null(0).to_numpy()


def format_length_error(name: str, length: int) -> str:
    return (
        f"Column {name!r} holds an array whose length is not {length}. "
        "Make its arrays equally long, or leave the column out."
    )


def are_integers(floats: np.ndarray) -> bool:
    return bool(np.all((floats == np.floor(floats)) | np.isnan(floats)))
