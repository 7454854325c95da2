"""Vectorized operations on string arrays."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Case-sensitive, since Na, Nan and Null are names.
MISSING = ("?", "NA", "na", "N/A", "N/a", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "\\N")
# Categories in a text column, and missing values in a number or date column.
PLACEHOLDER = (
    r"(?i:[?.\x{2013}\x{2014}]|--?|#?n/?a|n\.a\.|<na>|na[nt]|null|\\n|none|missing|unknown"
    r"|0000-00-00(?: 00:00:00)?|#(?:div/0!|value!|ref!|num!|name\?|null!))"
)
BOOLEAN = "(?i:true|false)"
PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"


def trim_cells(values: pa.Array, missing: Iterable[str] = ()) -> pa.Array:
    """Strip the padding. Empty cells and those in `missing` become null."""
    values = pc.utf8_trim(values, PADDING)
    markers = ["", *(marker.strip().lower() for marker in missing)]
    is_missing = (
        pc.is_in(pc.utf8_lower(values), pa.array(markers)) if markers[1:] else pc.equal(values, "")
    )
    return mask_values(values, is_missing)


def mask_values(values: pa.Array, where: pa.Array | np.ndarray) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, values.type), values)


def replace_values(values: pa.Array, replacements: Mapping[str, str | None]) -> pa.Array:
    indices = pc.index_in(values, pa.array(list(replacements), pa.string()))
    replaced = pa.array(list(replacements.values()), pa.string()).take(indices)
    return pc.if_else(indices.is_valid(), replaced, values)


def match_cells(values: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the values that fully match `pattern`. False for null."""
    return to_mask(pc.match_substring_regex(values, f"^(?:{pattern})$"))


def to_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def normalize_text(values: pa.Array) -> pa.Array:
    """Replace full-width digits, no-break spaces and the Unicode minus with ASCII."""
    if pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        return values
    values = pc.replace_substring_regex(values, r"\p{No}", "^")  # or 10³ would become 103
    return pc.replace_substring(pc.utf8_normalize(values, "NFKD"), "\N{MINUS SIGN}", "-")
