"""A file split (the byte range that one task reads), and the batches parsed from it."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import IO, NamedTuple

import pyarrow as pa

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.text.options import TextOptions


class FileSplit(NamedTuple):
    file: str  # relative to the input
    start: int = 0  # in bytes
    row_label: str = "line"  # the word for a row in messages

    def read_lines(self, stream: IO[bytes], options: TextOptions) -> Iterator[str]:
        """Decode `stream` without translating line endings."""
        try:
            with io.TextIOWrapper(stream, options.codec, newline="") as text:
                first_line = text.readline()
                if first_line.count("\0") > len(first_line) / 4:
                    raise UnicodeError
                yield first_line
                yield from text
        except UnicodeError:
            raise MixClustError(
                f"{self.file} is not {options.encoding or 'UTF-8'} text. Name its encoding: "
                "--encoding utf-16 for Windows' Unicode text, or cp1252 for Western Excel."
            ) from None
        except OSError as error:
            raise MixClustError(f"{self.file} cannot be read: {error.strerror or error}.") from None

    def locate_line(self, line: int) -> str:
        offset = f" after byte {self.start:,}" if self.start else ""
        return f"{self.row_label} {line}{offset} of {self.file}"


class TextBatch(NamedTuple):
    """Columns of text, and the line on which each row starts."""

    columns: dict[str, pa.Array]
    split: FileSplit
    lines: pa.Array
    json_types: Mapping[str, pa.DataType] = {}  # the JSON type of each column


Parser = Callable[[FileSplit, IO[bytes]], Iterator[TextBatch]]
Converter = Callable[[TextBatch], pa.RecordBatch]
