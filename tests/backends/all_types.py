"""A table with a column of every kind. Each usable one separates the same two groups."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from tests.frames import make_two_groups

GROUP, X = make_two_groups()
ROWS = len(GROUP)
SMALL = np.rint(2 * X + 2).astype(np.int64)  # 0 to 4, and 20 to 24
WORD = np.where(GROUP, "naïve ☃", "")


def with_missing_values(values, type_=None, start=0):
    return pa.array(values, type_, mask=np.arange(ROWS) % 29 == start)


def make_decimals(values, precision, scale):
    digits = [Decimal(f"{value}e-{scale}") for value in values]
    return with_missing_values(np.array(digits, object), pa.decimal128(precision, scale), 1)


def add_offset(offset):
    return np.array([offset + int(value) for value in SMALL], object)


def with_non_finite_values(values):
    values = values.copy()
    values[[2, 3, 4]] = np.nan, np.inf, -np.inf
    return with_missing_values(values, start=5)


MICROS = 1_700_000_000_000_000 + SMALL * 1001
NUMBERS = {
    "int8": with_missing_values(SMALL, pa.int8(), 6),
    "int16": pa.array(SMALL, pa.int16()),
    "int32": pa.array(SMALL, pa.int32()),
    "uint8": pa.array(SMALL + 200, pa.uint8()),
    "int64 high": with_missing_values(add_offset(2**63 - 25), pa.int64(), 7),
    "int64 low": with_missing_values(add_offset(-(2**63)), pa.int64(), 8),
    "uint64": with_missing_values(add_offset(2**64 - 25), pa.uint64(), 9),
    "float32": pa.array(X.astype(np.float32)),
    "float64": with_non_finite_values(X),
    "tiny": pa.array(X * 1e-200),
    "epoch seconds": pa.array(1.7e9 + X),
    "money": make_decimals(SMALL * 1013, 12, 2),
    "fine decimal": make_decimals([int(x * 1e15) * 1001 for x in X], 38, 18),
    "whole decimal": make_decimals(add_offset(2**62), 38, 0),
    "date": with_missing_values((SMALL - 10).astype(np.int32), pa.date32(), 10),
    "instant": with_missing_values(MICROS, pa.timestamp("us", "Asia/Tokyo"), 11),
    "local time": with_missing_values(MICROS, pa.timestamp("us"), 12),
    "a.b": pa.array(X),
    "with `backticks`": pa.array(X),
    "收入 (¥)": pa.array(X),
    "${env:HOME}'\\": pa.array(X),
    "v0": pa.array(X),
    "units": pa.array(X),
}
CATEGORIES = {
    "text": with_missing_values(WORD, pa.string(), 13),
    "flag": with_missing_values(GROUP == 1, start=14),
    "store_id": pa.array(GROUP * 7),
    "long_id": with_missing_values(2**62 + GROUP, start=15),
    "present": pa.array(np.ones(ROWS), mask=GROUP == 0),
}
NESTED = {
    "vector": pa.array(
        [
            None if index == 16 else [x, 3.0, None if index == 17 else -x]
            for index, x in enumerate(X)
        ]
    ),
    "person": pa.array(
        [
            None if index == 18 else {"age": x, "home": {"the.city": word}, "photo": b"\xff"}
            for index, (x, word) in enumerate(zip(X, WORD, strict=True))
        ]
    ),
}
UNUSABLE = {
    "map": pa.array(
        [[(f"k{index}", 1)] for index in range(ROWS)], pa.map_(pa.string(), pa.int32())
    ),
    "binary": pa.array([b"\x00\xff"] * ROWS),
    "tags": pa.array([["a", "b"]] * ROWS),
    "ragged": pa.array([[1.0] * (1 + index % 3) for index in range(ROWS)]),
    "review": pa.array(
        [f"order {index} came late and the box was badly torn" for index in range(ROWS)]
    ),
    "document": pa.array([f"{group}{'x' * 2000}" for group in GROUP]),
    "email": pa.array([f"user{index}@example.com" for index in range(ROWS)]),
    "customer_id": pa.array(np.random.default_rng(0).choice(10**9, ROWS, replace=False)),
    "position": pa.array(np.arange(ROWS) + 1),
    "constant": pa.array(["same"] * ROWS),
    "nothing": pa.nulls(ROWS, pa.float64()),
    "only NaN": pa.array(np.full(ROWS, np.nan)),
    "Label": pa.array(GROUP),
}
TABLE = pa.table(NUMBERS | CATEGORIES | NESTED | UNUSABLE)
