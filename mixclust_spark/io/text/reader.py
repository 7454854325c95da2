"""Read text in two passes: collect statistics of the cells, then convert them.

Each pass is a function of one batch, so the result is the same in process and on Spark.
"""

import io
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.table import JSON_LINE, Fidelity, InputTable, get_source_column_name
from mixclust_spark.io.text import totals
from mixclust_spark.io.text.inference import infer_formats
from mixclust_spark.io.text.jsonl import LAYOUT_HINT, parse_json
from mixclust_spark.io.text.options import ColumnHints, TextOptions
from mixclust_spark.io.text.sniffer import sniff_csv
from mixclust_spark.io.text.splits import Converter, FileSplit, Parser, TextBatch
from mixclust_spark.io.text.statistics import Aggregator, ColumnStatistics, TableStatistics
from mixclust_spark.progress import log

if TYPE_CHECKING:
    from mixclust_spark.io.text.spark_files import SparkFiles


class TooLargeError(Exception):
    """The input exceeds the memory budget of this process."""


class LocalFiles:
    """Files that are parsed once and cached in this process."""

    def __init__(self, files: Mapping[str, Path | bytes], max_bytes: int) -> None:
        self.files, self.batches = files, list[TextBatch]()
        self.sizes = {
            name: file.stat().st_size if isinstance(file, Path) else len(file)
            for name, file in files.items()
        }
        if sum(self.sizes.values()) > max_bytes:
            raise TooLargeError
        self.available_bytes = 3 * max_bytes  # each cell also has a four-byte offset

    def open_largest(self) -> tuple[FileSplit, IO[bytes]]:
        return self._open_file(max(self.sizes, key=self.sizes.__getitem__))

    def aggregate_batches(self, parser: Parser, aggregator: Aggregator) -> TableStatistics:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            batches = self.batches or self._parse_files(parser)
            return TableStatistics.from_parts(pool.map(aggregator, batches))

    def map_batches(self, _: Parser, convert: Converter, schema: pa.Schema) -> Any:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return pa.Table.from_batches(pool.map(convert, self.batches), schema)

    def _parse_files(self, parser: Parser) -> Iterable[TextBatch]:
        for batch in (batch for name in self.files for batch in parser(*self._open_file(name))):
            self.batches.append(batch)
            self.available_bytes -= sum(column.nbytes for column in batch.columns.values())
            if self.available_bytes < 0:
                raise TooLargeError
            yield batch

    def _open_file(self, name: str) -> tuple[FileSplit, IO[bytes]]:
        if isinstance(file := self.files[name], bytes):
            return FileSplit(name), io.BytesIO(file)
        compression = {".gz": "gzip", ".bz2": "bz2"}.get(file.suffix.lower())
        return FileSplit(name), pa.input_stream(file.open("rb"), compression)


def read_text(
    source: "LocalFiles | SparkFiles", format_: str, options: TextOptions, hints: ColumnHints
) -> InputTable:
    parser: Parser = partial(parse_json, options)
    header: list[str] = []
    separator: str | None = ","
    if not (is_json := format_ == "jsonl"):
        parser = sniff_csv(*source.open_largest(), options)
        header, separator = parser.names, None if format_ == "xlsx" else parser.dialect.separator

    def run_pass(aggregator: Aggregator, dropped: Mapping[str, totals.Record]) -> TableStatistics:
        return source.aggregate_batches(
            parser, lambda batch: aggregator(totals.drop_totals(batch, dropped))
        )

    count_cells = partial(TableStatistics.from_batch, options, hints)
    stats = run_pass(count_cells, {})
    dropped = {file: row for file, (_, row) in stats.last_rows.items() if row and not is_json}
    if dropped:
        sums = run_pass(lambda batch: TableStatistics(sums=totals.sum_columns(batch)), dropped).sums
        dropped = {
            file: row
            for file, row in dropped.items()
            if any(totals.matches_sums(row, scope, sums) for scope in (file, totals.ALL_FILES))
        }
        if dropped:
            log.warning("The totals row below the table is skipped.")
            stats = run_pass(count_cells, dropped)
        else:
            log.warning("The last row is labelled as a total but has no sums. It is kept as data.")

    names = [*header, *sorted(stats.columns)]
    columns = {name: stats.columns.get(name, ColumnStatistics()) for name in names}
    is_one_row = [position for position, _ in stats.last_rows.values()] == [(0, 1)]
    nested = (name for name, column in columns.items() if pa.types.is_nested(column.json_type))
    if is_one_row and not hints.kinds and any(map(hints.uses_column, nested)):
        raise MixClustError(f"The input is a single JSON object with nested values. {LAYOUT_HINT}")
    formats = infer_formats(columns, options, hints, separator)
    fidelity = {name: column.fidelity for name, column in formats.items()}
    retained = {
        get_source_column_name(name): name
        for name in formats
        if fidelity[name] < Fidelity.SAME_TEXT
    }
    retained |= {JSON_LINE: JSON_LINE} if is_json else {}
    types = {name: column.type for name, column in formats.items()}
    schema = pa.schema(types | dict.fromkeys(retained, pa.string()))

    def convert_batch(batch: TextBatch) -> pa.RecordBatch:
        batch = totals.drop_totals(batch, dropped)
        cells = dict.fromkeys(formats, pa.nulls(len(batch.lines), pa.string())) | batch.columns
        values = [column.convert_cells(cells[name]) for name, column in formats.items()]
        return pa.record_batch(values + [cells[name] for name in retained.values()], schema)

    rules = {name.lower(): column.rules for name, column in formats.items()}
    return InputTable(source.map_batches(parser, convert_batch, schema), fidelity, rules)
