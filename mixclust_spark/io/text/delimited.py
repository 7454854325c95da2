"""Parse CSV into batches of strings, in process and on executors.

The csv module is used because DuckDB and pyarrow silently lose the rows after an unclosed quote.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.partitions import build_partition_columns
from mixclust_spark.io.text.cells import PADDING, mask_values
from mixclust_spark.io.text.options import TextOptions
from mixclust_spark.io.text.splits import FileSplit, TextBatch

Row = list[str]
Rows = Iterator[tuple[int, Row]]  # each with the line on which it starts
MAX_TITLE_ROWS = 30
_ESCAPE = re.compile(r'\\(?:(\\)|("))')


class CsvDialect(NamedTuple):
    separator: str
    backslash_escapes: bool = False  # \" is an escaped quote
    padded: bool = False  # ignore spaces after separators and around quotes

    def iter_rows(self, lines: Iterable[str], split: FileSplit, skip: int) -> Rows:
        """The rows after the first `skip` lines, except those with only separators and spaces."""
        lines = islice(lines, skip, None)
        if self.backslash_escapes:
            lines = (_ESCAPE.sub(r"\1\2\2", text) if '"' in text else text for text in lines)
        if self.padded and self.separator != " ":
            padding = re.compile(rf'" +(?={re.escape(self.separator)}|\r?$)')
            lines = (padding.sub('"', text) for text in lines)
        csv.field_size_limit(2**26)
        reader = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True
        )
        line = skip + 1
        try:
            for row in reader:
                # The first condition is the fast path. "" is a null in a one-column file.
                if row and (row[0].strip(PADDING) or row == [""] or "".join(row).strip(PADDING)):
                    yield line, row
                line = skip + reader.line_num + 1
        except csv.Error:
            raise MixClustError(
                f"A quote in {split.locate_line(line)} is not closed, or has text after it. "
                "Double the quotes inside a quoted value, or pass --separator or --skip-lines."
            ) from None


@dataclass(frozen=True)
class CsvParser:
    options: TextOptions
    dialect: CsvDialect
    names: list[str]
    title_count: int  # rows above the header
    header: Row | None = None  # `header` and `units` are outputs of `normalize_row`
    units: Row | None = None
    has_typed_header: bool = False  # text over a number or date column, so it cannot be data

    def __call__(self, split: FileSplit, stream: IO[bytes]) -> Iterator[TextBatch]:
        width = len(self.names)
        max_bytes = min(max(2**24, width * 2**16), 2**28)  # amortizes the per-column overhead
        chunks: list[pa.Array] = []
        lines: list[int] = []
        byte_count, rows = 0, self._iter_data_rows(split, stream)
        while True:
            # Short, flat lists minimize garbage collection.
            cells: Row = []
            for line, row in islice(rows, 1 + 20_000 // width):
                cells += row
                lines.append(line)
            if not cells:
                break
            chunks.append(pa.array(cells, pa.string()))
            if (byte_count := byte_count + chunks[-1].get_total_buffer_size()) > max_bytes:
                yield self._build_batch(chunks, split, lines)
                chunks, lines, byte_count = [], [], 0
        if chunks:
            yield self._build_batch(chunks, split, lines)

    def _build_batch(self, chunks: list[pa.Array], split: FileSplit, lines: list[int]) -> TextBatch:
        cells, width = pa.concat_arrays(chunks), len(self.names)
        cells = mask_values(cells, pc.equal(cells, ""))
        columns = (cells.take(np.arange(index, len(cells), width)) for index in range(width))
        named = build_partition_columns(split.file, len(lines))
        named.update(zip(self.names, columns, strict=True))
        return TextBatch(named, split, pa.array(lines, pa.int64()))

    def _iter_data_rows(self, split: FileSplit, stream: IO[bytes]) -> Rows:
        skip = 0 if split.start else self.options.skip_lines or 0
        rows = self.dialect.iter_rows(split.read_lines(stream, self.options), split, skip)
        head = [] if split.start else list(islice(rows, MAX_TITLE_ROWS + 2))
        width, names = len(self.names), set(self.header or ()) - {""}
        for line, row in chain(head[self._count_header_rows(head, split) :], rows):
            if len(row) != width:
                if row == [""]:
                    continue
                if len(row) < width or normalize_row(row[width:]):
                    raise MixClustError(
                        f"The row in {split.locate_line(line)} has {len(row)} cells, and the "
                        f"table has {width} columns. Complete or remove it, and quote values that "
                        "contain the separator; or pass --separator or --skip-lines."
                    )
                row = row[:width]
            if row[-1].strip().lower() in names:  # concatenated files repeat the header
                if normalize_row(row) == self.header and self.has_typed_header:
                    continue
                if width > 2:
                    self._check_second_header(row, split, line)
            yield line, row

    def _count_header_rows(self, head: list[tuple[int, Row]], split: FileSplit) -> int:
        """The number of title, header and unit rows. A part file may have none."""
        rows = [normalize_row(row) for _, row in head]
        if self.header is None:
            return sum(len(row) != len(self.names) for _, row in head[: self.title_count])
        for index, row in enumerate(rows):
            if row == self.header:
                return index + 1 + (rows[index + 1 : index + 2] == [self.units])
            self._check_second_header(row, split, head[index][0])
            if index >= self.title_count and sum(map(bool, row)) > len(self.names) / 2:
                break
        return 0

    def _check_second_header(self, row: Row, split: FileSplit, line: int) -> None:
        words = {name for name in self.header or () if name and not name.isdigit()}
        row = normalize_row(row)
        if row != self.header and len(words & set(row)) > max(1, len(self.names) / 2):
            raise MixClustError(
                f"There is a second header in {split.locate_line(line)}, which differs from the "
                "first. Give every part the same columns in the same order."
            )


def normalize_row(row: Row) -> Row:
    """Lower-case and strip the cells, and drop trailing empty ones."""
    cells = [cell.strip(PADDING).lower() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
