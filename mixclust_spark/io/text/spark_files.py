"""Text files read on executors. Spark supplies the bytes, and our parsers parse them."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, pairwise
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.backends.spark.tasks import map_in_arrow
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.locations import Location, load_paths
from mixclust_spark.io.table import to_spark_schema
from mixclust_spark.io.text.options import TextOptions
from mixclust_spark.io.text.sniffer import HEAD_LINES
from mixclust_spark.io.text.splits import Converter, FileSplit, Parser, TextBatch
from mixclust_spark.io.text.statistics import Aggregator, TableStatistics

Batches = Iterable[pa.RecordBatch]
_REDUCER_COUNT = 4  # bounds the number of results that the driver collects


class SparkFiles:
    """Files are split among tasks unless a split boundary could fall inside a value."""

    def __init__(self, session: Any, location: Location, options: TextOptions) -> None:
        self.session, self.location, self.skip = session, location, options.skip_lines or 0
        self.is_unsplittable = options.codec.startswith(("utf-16", "utf-32"))
        # Listed once, for all the passes.
        lines = location.load(session, "text", lineSep="\n", recursiveFileLookup=True)
        self.lines = lines.selectExpr(
            "CAST(value AS BINARY) AS line",
            "_metadata.file_path AS file",
            "_metadata.file_block_start AS start",
        )

    def open_largest(self) -> tuple[FileSplit, IO[bytes]]:
        files = self.location.load(self.session, "binaryFile", recursiveFileLookup=True)
        if not (largest := files.orderBy(-files.length, "path").select("path").first()):
            raise MixClustError(f"{self.location} is empty.")
        lines = load_paths(self.session, "text", [largest[0]], lineSep="\n")
        lines = lines.where("_metadata.file_block_start = 0").selectExpr("CAST(value AS BINARY)")
        text = b"\n".join(row[0] for row in lines.head(self.skip + HEAD_LINES + 1))
        text += b"\n" * (len(text) % 2)  # half of UTF-16's last line break
        return FileSplit(self.location.get_relative_path(largest[0])), io.BytesIO(text)

    def aggregate_batches(self, parser: Parser, aggregator: Aggregator) -> TableStatistics:
        parse = partial(_parse_splits, parser, self.location)
        task = partial(_aggregate_partition, lambda lines: map(aggregator, parse(lines)))
        parts = map_in_arrow(self._get_lines(), task, "part binary").repartition(_REDUCER_COUNT)
        merged = map_in_arrow(parts, partial(_aggregate_partition, _unpickle_parts), "part binary")
        try:
            stats = TableStatistics.from_parts(map(_unpickle_part, chain(*merged.collect())))
        except MixClustError:
            if self.is_unsplittable:
                raise
            self.is_unsplittable = True  # a split inside a quoted value causes a parse error
            return self.aggregate_batches(parser, aggregator)
        # Spark may choose other split boundaries in the next pass.
        columns = stats.columns.values()
        if all(column.json_type == pa.null() for column in columns):
            self.is_unsplittable |= any(column.counts["line break"] for column in columns)
        return stats

    def map_batches(self, parser: Parser, convert: Converter, schema: pa.Schema) -> Any:
        parse, struct = partial(_parse_splits, parser, self.location), to_spark_schema(schema)

        def convert_partition(lines: Batches) -> Iterator[pa.RecordBatch]:
            return (convert(batch).rename_columns(struct.names) for batch in parse(lines))

        return map_in_arrow(self._get_lines(), convert_partition, struct).toDF(*schema.names)

    def _get_lines(self) -> Any:
        if not self.is_unsplittable:
            return self.lines
        numbered = self.lines.selectExpr("*", "monotonically_increasing_id() AS position")
        ordered = numbered.repartition("file").sortWithinPartitions("file", "start", "position")
        return ordered.selectExpr("line", "file", "0L AS start")


def _parse_splits(parser: Parser, location: Location, lines: Batches) -> Iterator[TextBatch]:
    for (file, start), runs in groupby(_iter_runs(lines), key=lambda run: run[0]):
        with SpooledTemporaryFile(2**26) as stream:
            for index, (_, run) in enumerate(runs):
                stream.write(b"\n" * bool(index) + b"\n".join(run.to_pylist()))
            stream.write(b"\n" * (stream.tell() % 2))  # half of UTF-16's last line break
            stream.seek(0)
            yield from parser(
                FileSplit(location.get_relative_path(file, is_url_encoded=True), start), stream
            )


def _iter_runs(lines: Batches) -> Iterator[tuple[tuple[str, int], pa.Array]]:
    """Runs of consecutive lines from one file split."""
    for line, file, start in (batch.columns for batch in lines if len(batch)):
        ends = {end for key in (file, start) for end in pc.run_end_encode(key).run_ends.to_pylist()}
        for first, end in pairwise([0, *sorted(ends)]):
            yield (file[first].as_py(), start[first].as_py()), line[first:end]


def _aggregate_partition(
    parts: Callable[[Batches], Any], batches: Batches
) -> Iterator[pa.RecordBatch]:
    """An error is returned as a value, which preserves its type and message."""
    result: Any
    try:
        result = TableStatistics.from_parts(parts(batches))
    except MixClustError as error:
        result = error
    yield pa.record_batch([[pickle.dumps(result)]], names=["part"])


def _unpickle_parts(batches: Batches) -> Iterator[Any]:
    return (_unpickle_part(part.as_py()) for batch in batches for part in batch["part"])


def _unpickle_part(part: bytes) -> Any:
    if isinstance(result := pickle.loads(part), MixClustError):
        raise result
    return result
