"""Count the cells of each column that match each format. Counts are additive across batches."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.io.redaction import mark_sensitive
from mixclust_spark.io.table import JSON_LINE
from mixclust_spark.io.text import cells, dates, numbers
from mixclust_spark.io.text.cells import mask_values, match_cells, to_mask
from mixclust_spark.io.text.jsonl import merge_types
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.splits import FileSplit, TextBatch
from mixclust_spark.io.text.totals import Record, Sums, find_candidate

_MAX_DISTINCT = 1_000
_ONES = bytes.maketrans(b"23456789", b"11111111")
_PATTERNS = {
    **{mark: numbers.build_pattern(mark) for mark in numbers.MARKS},
    "placeholder": cells.PLACEHOLDER,
    "marker": "|".join(map(re.escape, cells.MISSING)),
    "boolean": cells.BOOLEAN,
    "date": dates.DATE,
    "letter code": r"[A-Z]{2,5}|[a-z]{2}",
    "U+FFFD": r"(?s:.*\x{FFFD}.*)",
}
_NUMBER_PATTERNS = {
    "code": numbers.CODE,
    "canonical": numbers.CANONICAL,
    "integer": r"[+-]?\d{1,19}",
    "point zero": r".*\.0",
    "has mark": r".*\..*|.*,(?:\S.*)?",
    "comma": r".*,(?:\S.*)?",
    "4 digits": r"\d{4}",
    "19 digits": r"[+-]?\d{19}",
    "m:ss": r"[^:]*:[^:]*",
    "h:mm:00": r".*:.*:00",
    "long": r"(?:\D*\d){16}.*|.*[eE][+-]?\d{3,}",
}
_DATE_PATTERNS = {"canonical": dates.ISO, "time": ".*:.*", "zone": dates.ZONE, "lossy": dates.LOSSY}


@dataclass
class ColumnStatistics:
    """`counts` has the number of cells with each property, and `first_cells` the first of them.

    The properties are the patterns above; "non-empty"; "present" (nor a placeholder); "padded";
    "number", "year", "dmy" and "mdy"; "ambiguous decimal" and "ambiguous date_order";
    "rounded"; "line break"; and "not X" for a present cell that is not X.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first_cells: dict[str, tuple[FileSplit, int, str]] = field(default_factory=dict)
    units: Counter[str] = field(default_factory=Counter)
    values: Counter[str] | None = field(default_factory=Counter)  # None above _MAX_DISTINCT
    json_type: pa.DataType = field(default_factory=pa.null)

    @classmethod
    def from_column(cls, batch: TextBatch, name: str, missing: Sequence[str]) -> Self:
        texts = batch.columns[name]
        values = cells.trim_cells(texts, missing)
        stats = cls(values=_count_values(values), json_type=batch.json_types.get(name, pa.null()))
        masks, stats.units = _match_properties(cells.normalize_text(values))
        masks["non-empty"] = to_mask(texts.is_valid())
        masks["padded"] = to_mask(pc.not_equal(pc.binary_length(texts), pc.binary_length(values)))
        if b"\n" in bytes(texts.buffers()[2] or b""):
            masks["line break"] = to_mask(pc.match_substring(texts, "\n"))
        for key, mask in masks.items():
            if count := np.count_nonzero(mask):
                index = mask.argmax()
                line, text = batch.lines[index].as_py(), texts[index].as_py()[:60]
                stats.counts[key], stats.first_cells[key] = int(count), (batch.split, line, text)
        return stats

    def describe_first(self, key: str) -> str:
        split, line, cell = self.first_cells[key]
        return f"{mark_sensitive(cell)} in {split.locate_line(line)}"

    def merge_with(self, other: Self) -> None:
        self.counts.update(other.counts)
        for key, cell in other.first_cells.items():
            self.first_cells[key] = min(cell, self.first_cells.get(key, cell))
        self.units = Counter(dict(sorted((self.units + other.units).items())[:_MAX_DISTINCT]))
        self.json_type = merge_types(self.json_type, other.json_type)
        merged = None if self.values is None or other.values is None else self.values + other.values
        self.values = merged if merged is not None and len(merged) <= _MAX_DISTINCT else None


@dataclass
class TableStatistics:
    columns: dict[str, ColumnStatistics] = field(default_factory=dict)
    # For each file: the (split start, line) of its last row, and that row if it may be a total.
    last_rows: dict[str, tuple[tuple[int, int], Record | None]] = field(default_factory=dict)
    sums: Sums = field(default_factory=Sums)

    @classmethod
    def from_batch(cls, options: TextOptions, hints: ColumnHints, batch: TextBatch) -> Self:
        if not len(batch.lines):
            return cls()
        columns = {
            name: ColumnStatistics.from_column(batch, name, hints.get_missing(name, options))
            for name in batch.columns
            if name != JSON_LINE
        }
        position = (batch.split.start, batch.lines[-1].as_py())
        return cls(columns, {batch.split.file: (position, find_candidate(batch))})

    @classmethod
    def from_parts(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            for name, column in part.columns.items():
                total.columns.setdefault(name, ColumnStatistics()).merge_with(column)
            for file, row in part.last_rows.items():
                total.last_rows[file] = max(row, total.last_rows.get(file, row), key=itemgetter(0))
            total.sums.update(part.sums)
        return total


type Aggregator = Callable[[TextBatch], TableStatistics]


def _count_values(values: pa.Array) -> Counter[str] | None:
    if len(pc.unique(values[: 5 * _MAX_DISTINCT].drop_null())) > _MAX_DISTINCT:
        return None
    if len(counts := pc.value_counts(values.drop_null())) > _MAX_DISTINCT:
        return None
    return Counter({pair["values"]: pair["counts"] for pair in counts.to_pylist()})


def _match_shapes(shapes: pa.Array) -> dict[str, np.ndarray]:
    masks = {key: match_cells(shapes, pattern) for key, pattern in _PATTERNS.items()}
    masks["present"] = to_mask(shapes.is_valid()) & ~masks["placeholder"]
    for key in ("date", "letter code"):
        masks[key] = masks[key] & masks["present"]
    masks["number"] = masks["."] | masks[","]
    for kind, patterns in (("number", _NUMBER_PATTERNS), ("date", _DATE_PATTERNS)):
        for key, pattern in patterns.items() if masks[kind].any() else ():
            masks[key] = masks.get(key, False) | (masks[kind] & match_cells(shapes, pattern))
    masks["ambiguous decimal"] = masks["."] & masks[","] & masks.get("has mark", False)
    return masks


def _match_properties(values: pa.Array) -> tuple[dict[str, np.ndarray], Counter[str]]:
    """A mask of `values` for each property, and the count of each unit."""
    # Mapping digits 2-9 to 1 leaves few distinct shapes, so each pattern runs on few strings.
    *layout, text = values.buffers()
    buffers = [*layout, pa.py_buffer(bytes(text or b"").translate(_ONES))]
    encoded = pa.Array.from_buffers(values.type, len(values), buffers, offset=values.offset)
    encoded = encoded.dictionary_encode(null_encoding="encode")
    shapes, shape_indices = encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)
    shape_masks = _match_shapes(shapes)
    masks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(values), bool))
    masks.update({key: mask[shape_indices] for key, mask in shape_masks.items() if mask.any()})
    if masks["19 digits"].any():
        overflows = to_mask(pc.greater(pc.utf8_ltrim(values, "+-"), str(2**63 - 1)))
        masks["code"] |= overflows & masks["19 digits"]
    for mark, long in ((".", masks["long"] & masks["."]), (",", masks["long"] & ~masks["."])):
        if long.any() and numbers.has_precision_loss(values.filter(long), mark):
            masks["rounded"] = long
    if masks["date"].any():
        texts = mask_values(values, ~masks["date"])
        is_iso = shape_masks["canonical"][shape_masks["date"]].all()
        dmy = dates.parse_dates(texts, "dmy")
        mdy = dmy if is_iso else dates.parse_dates(texts, "mdy")
        masks["dmy"], masks["mdy"] = to_mask(dmy.is_valid()), to_mask(mdy.is_valid())
        masks["date"] = masks["dmy"] | masks["mdy"]
        masks["ambiguous date_order"] = to_mask(pc.not_equal(dmy, mdy))
    if (candidates := masks["4 digits"]).any():
        masks["year"][candidates] = dates.match_years(values.filter(candidates))
    for key in (*numbers.MARKS, "boolean"):
        masks[f"not {key}"] = masks["present"] & ~masks[key]
    for order in dates.ORDERS:
        masks[f"not {order}"] = masks["present"] & ~masks[order] & ~masks["year"]
    frequencies = np.bincount(shape_indices, minlength=len(shapes))[shape_masks["number"]]
    return masks, numbers.count_units(shapes.filter(shape_masks["number"]), frequencies)
