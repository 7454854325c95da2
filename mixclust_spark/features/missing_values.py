"""The codes in `missingValues`, converted to the type of a field's cells."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import get_list_lengths


def parse_missing_codes(field: Field, codes: Sequence[Any]) -> tuple[Any, ...]:
    """Return `codes` as texts or numbers. A text code of a numeric field is ignored."""
    if field.kind in ("text", "tags", "boolean"):
        return tuple(str(code).lower() if isinstance(code, bool) else str(code) for code in codes)
    parse = _parse_seconds if field.kind == "time" else _parse_number
    return tuple(dict.fromkeys(number for code in codes for number in parse(field, code)))


def mask_missing_codes(values: pa.Array, codes: Sequence[Any]) -> pa.Array:
    """Return `values` with each of `codes` replaced by null."""
    if pa.types.is_large_list(values.type) or pa.types.is_list(values.type):
        starts = np.append(0, np.cumsum(get_list_lengths(values)))
        return pa.LargeListArray.from_arrays(starts, mask_missing_codes(values.flatten(), codes))
    if pa.types.is_null(values.type):
        return values
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    value_type = pa.float64() if is_number else pa.large_string()
    value_set = pa.array([float(code) if is_number else code for code in codes], value_type)
    return pc.if_else(pc.is_in(values.cast(value_type, safe=False), value_set), None, values)


def _parse_number(field: Field, code: Any) -> Iterator[float]:
    with suppress(ValueError):
        if np.isfinite(number := float(code)):
            yield number
            with np.errstate(over="ignore"):  # as a float32 column stores it
                yield from filter(np.isfinite, [float(np.float32(number))] * _is_float32(field))


def _is_float32(field: Field) -> bool:
    return "float" in field.type_name


def _parse_seconds(field: Field, code: Any) -> Iterator[float]:
    if not isinstance(code, str):
        yield float(code)
        return
    try:
        time = pd.Timestamp(code)
    except ValueError:
        raise MixClustError(
            f"missingValues gives {code!r} for {field.name!r}, which holds times. "
            "Write it like 1900-01-01."
        ) from None
    yield (time.tz_localize(field.zone) if field.zone and not time.tz else time).timestamp()
