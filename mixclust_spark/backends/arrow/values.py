"""Normalization of any Arrow array to a field kind and to the few types that a `Sample` holds."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.features.fields import Field, FieldKind
from mixclust_spark.features.raw import get_list_lengths
from mixclust_spark.features.tag_sets import join_tag_lists
from mixclust_spark.limits import MAX_TEXT_LENGTH


def decode_array(values: pa.Array) -> pa.Array:
    """Return the same values without dictionary, run-end, view or extension encoding."""
    type_ = values.type
    if pa.types.is_string_view(type_):
        return values.cast(pa.large_string())
    if pa.types.is_binary_view(type_):
        return values.cast(pa.large_binary())
    if pa.types.is_dictionary(type_):
        return decode_array(values.dictionary).take(values.indices)
    if pa.types.is_run_end_encoded(type_):
        positions = np.arange(len(values)) + values.offset
        runs = np.searchsorted(values.run_ends.to_numpy(), positions, side="right")
        return decode_array(values.values).take(runs)
    if isinstance(type_, pa.FixedShapeTensorType):
        return values.storage
    if isinstance(type_, pa.Bool8Type):
        return values.storage.cast(pa.bool_())
    if isinstance(type_, pa.ListViewType | pa.LargeListViewType):
        return _rebuild_lists(values, values.flatten())
    return values


def _rebuild_lists(lists: pa.Array, elements: pa.Array) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(get_list_lengths(lists), dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, elements, mask=lists.is_null())


def get_field_kind(type_: pa.DataType) -> FieldKind:
    types = pa.types
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return "number"
    if types.is_timestamp(type_) or types.is_date(type_) or types.is_duration(type_):
        return "time"
    if types.is_string(type_) or types.is_large_string(type_) or types.is_string_view(type_):
        return "text"
    if types.is_boolean(type_):
        return "boolean"
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        list_kinds: dict[FieldKind, FieldKind] = {
            "number": "array",
            "empty": "array",
            "text": "tags",
        }
        element = type_.value_type
        element = element.value_type if types.is_dictionary(element) else element
        return list_kinds.get(get_field_kind(element), "other")
    return "empty" if types.is_null(type_) else "other"


def normalize_values(values: pa.Array, kind: FieldKind) -> pa.Array:
    if kind in ("empty", "other"):
        return pa.nulls(len(values))
    if kind == "number":
        return normalize_numbers(values)
    if kind == "time":
        unit = pa.duration("us") if pa.types.is_duration(values.type) else pa.timestamp("us")
        micros = values.cast(unit, safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(micros, 1e6)
    if kind == "array":
        elements = normalize_numbers(decode_array(values.flatten()))
        return _rebuild_lists(values, elements.cast(pa.float64(), safe=False))
    if kind == "tags":
        return join_tag_lists(_rebuild_lists(values, decode_array(values.flatten())))
    return values.cast(pa.large_string())


def get_time_zone(type_: pa.DataType) -> str | None:
    if pa.types.is_timestamp(type_):
        return type_.tz or ""
    return "" if pa.types.is_date(type_) else None


def convert_zone(seconds: pa.Array, source: Field, target: Field) -> pa.Array:
    """Convert instants to wall-clock times, or wall-clock times to instants in `target.zone`."""
    if offset := re.fullmatch(r"([+-])(\d\d):(\d\d)", source.zone or target.zone or ""):
        offset_seconds = float(offset[1] + "60") * (60 * int(offset[2]) + int(offset[3]))
        return pc.add(
            seconds, offset_seconds if source.zone else -offset_seconds
        )  # pyarrow 19 knows only named zones
    micros = pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64(), safe=False)
    times = micros.cast(pa.timestamp("us", source.zone or None))
    if source.zone:
        return normalize_values(pc.local_timestamp(times), "time")
    instants = pc.assume_timezone(times, target.zone, ambiguous="earliest", nonexistent="latest")
    return normalize_values(instants, "time")


def truncate_texts(values: pa.Array, kind: FieldKind) -> pa.Array:
    """Truncate to `MAX_TEXT_LENGTH` + 1 characters, so that longer texts remain detectable."""
    if kind == "tags" or not pa.types.is_large_string(values.type):
        return values
    return pc.utf8_slice_codeunits(values, 0, MAX_TEXT_LENGTH + 1)


def normalize_numbers(values: pa.Array) -> pa.Array:
    """Return 64-bit integers if the type is integral and the values fit, and otherwise float64."""
    type_ = values.type
    if pa.types.is_integer(type_):
        return values if type_ == pa.uint64() else values.cast(pa.int64())
    if pa.types.is_decimal(type_):
        for integer in (pa.int64(), pa.uint64()) if type_.scale == 0 else ():
            with suppress(pa.ArrowInvalid):
                return values.cast(integer)
        # The direct cast is not correctly rounded.
        return values.cast(pa.string()).cast(pa.float64())
    return values.cast(pa.float64())
