"""Detect a totals row: a file's last row, labelled as a total, whose numbers are column sums."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import product
from math import sqrt

import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.io.text.cells import trim_cells
from mixclust_spark.io.text.numbers import MARKS, parse_numbers
from mixclust_spark.io.text.splits import TextBatch

Record = dict[str, str | None]
Sums = Counter[tuple[str, ...]]  # by "sum" or "terms", file, column and decimal mark
ALL_FILES = ""
_LABEL = re.compile(r"(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|合计|合計):?", re.I)


def find_candidate(batch: TextBatch) -> Record | None:
    row = {name: column[-1].as_py() for name, column in batch.columns.items()}
    return row if any(_LABEL.fullmatch((cell or "").strip()) for cell in row.values()) else None


def drop_totals(batch: TextBatch, totals: Mapping[str, Record]) -> TextBatch:
    """`totals` maps each file that has a totals row to that row."""
    if batch.split.file not in totals or find_candidate(batch) != totals[batch.split.file]:
        return batch
    columns = {name: column[:-1] for name, column in batch.columns.items()}
    return batch._replace(columns=columns, lines=batch.lines[:-1])


def sum_columns(batch: TextBatch) -> Sums:
    sums = Sums()
    for name, mark, file in product(batch.columns, MARKS, (batch.split.file, ALL_FILES)):
        values = parse_numbers(trim_cells(batch.columns[name]), mark)
        sums["sum", file, name, mark] = pc.sum(values, min_count=0).as_py()
        sums["terms", file, name, mark] = pc.sum(pc.not_equal(values, 0), min_count=0).as_py()
    return sums


def matches_sums(row: Record, file: str, sums: Sums) -> bool:
    """Require a sum of at least two nonzero terms. The tolerance allows for rounded terms."""
    max_term_count = 0
    for name, cell in row.items():
        agreements = []
        for mark in MARKS:
            if (total := parse_numbers(trim_cells(pa.array([cell], "string")), mark)[0]).is_valid:
                term_count = sums["terms", file, name, mark]
                decimals = len(re.split(r"\D", str(cell).partition(mark)[2])[0])
                tolerance = bool(decimals) * sqrt(term_count) / 10**decimals
                error = abs(sums["sum", file, name, mark] - total.as_py())
                agreements.append(error <= tolerance + 1e-12 * abs(total.as_py()))
                max_term_count = max(max_term_count, term_count * agreements[-1])
        if agreements and not any(agreements):
            return False
    return max_term_count > 1
