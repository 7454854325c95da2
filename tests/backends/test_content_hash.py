"""Both engines hash a row alike, and so draw the same sample."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh64_intdigest

from mixclust_spark.backends.arrow.content_hash import compute_content_hashes
from mixclust_spark.backends.protocol import Weighting
from mixclust_spark.backends.table import as_table
from tests.backends.all_types import CATEGORIES, NUMBERS, ROWS, TABLE
from tests.frames import in_pandas


def compute_hashes(*columns):
    return compute_content_hashes(columns, len(columns[0])).view(np.uint64).tolist()


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.text(max_size=100)), min_size=2))
def test_each_value_is_hashed_with_the_hash_before_as_its_seed(rows):
    numbers, texts = zip(*rows, strict=True)
    expected = [
        xxh64_intdigest(text.encode(), xxh64_intdigest(np.float64(number + 0.0).tobytes(), 42))
        for number, text in rows
    ]
    assert (
        compute_hashes(pa.array(numbers)[1:], pa.array(texts, pa.large_string())[1:])
        == expected[1:]
    )


def test_all_empty_texts():
    empty_texts = pa.array(["", ""]).cast(pa.large_string())
    assert compute_hashes(empty_texts) == [xxh64_intdigest(b"", 42)] * 2


def test_a_number_is_hashed_by_its_value_and_a_null_whatever_its_type():
    assert compute_hashes(pa.array([7, 0, None])) == compute_hashes(pa.array([7.0, -0.0, -np.nan]))
    assert len(set(compute_hashes(pa.array([2**62, 2**62 + 1])))) == 2
    assert len(set(compute_hashes(pa.array([None, 1]), pa.array([1, None])))) == 2
    types = pa.null(), pa.int64(), pa.large_string(), pa.large_list(pa.float64())
    assert len({compute_hashes(pa.nulls(1, type_))[0] for type_ in types}) == 1


def test_spark_hashes_every_type_alike(in_spark):
    table = TABLE.append_column("no text", pa.nulls(ROWS, pa.string()))
    table = table.append_column("gaps", pa.array([[row, None] for row in range(ROWS)]))
    hashes = []
    for engine in map(as_table, (in_pandas(table), in_spark(table))):
        fields = [field for field in engine.fields if field.kind != "other"]
        fields.sort(key=lambda field: field.name)
        hashes.append(sorted(engine.draw_rows(fields, Weighting(), 0.5).column(-3).to_pylist()))
    assert ROWS / 3 < len(hashes[0]) < ROWS * 2 / 3
    assert hashes[0] == hashes[1]


def test_the_checksum_follows_the_rows_and_not_their_order_or_engine(in_spark):
    table = pa.table(NUMBERS | CATEGORIES)
    checksums = [
        as_table(in_pandas(table)).compute_checksum(),
        as_table(in_spark(table[::-1])).compute_checksum(),
    ]
    assert (checksums[0] - checksums[1]) % 2**64 == 0
    for make in (in_pandas, in_spark):
        assert (
            len(
                {as_table(make({"x": [1], "id": [id_]})).compute_checksum() for id_ in (b"a", b"b")}
            )
            == 2
        )
    assert (
        as_table(in_spark(TABLE)).compute_checksum()
        != as_table(in_spark(TABLE[1:])).compute_checksum()
    )
