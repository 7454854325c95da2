"""The hash of a row's content, bit-identical to `spark.sql.build_content_hash`.

Both backends therefore draw the same sample. Spark's xxhash64 is XXH64, with
each value's hash as the seed of the next; no library runs that over a column.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from mixclust_spark.features.raw import HASH_SEED, get_list_lengths
from mixclust_spark.jit import kernel, kernel_part

MAX_EXACT_INTEGER = 2**53  # from this magnitude, the low bits are hashed after the double
LOW_BITS_MODULUS = 2**32
_NULL_BYTES = np.float64("nan").tobytes()  # the hash input for a null of any type

_U = np.uint64
_P1, _P2, _P3 = _U(0x9E3779B185EBCA87), _U(0xC2B2AE3D27D4EB4F), _U(0x165667B19E3779F9)
_P4, _P5 = _U(0x85EBCA77C2B2AE63), _U(0x27D4EB2F165667C5)


def compute_content_hashes(columns: Iterable[pa.Array], row_count: int) -> np.ndarray:
    """Return an int64 for each row. `columns` are results of `normalize_values`."""
    hashes = np.full(row_count, HASH_SEED, np.uint64)
    for values in columns:
        if pa.types.is_large_string(values.type):
            texts = values.cast(pa.large_binary()).fill_null(_NULL_BYTES)
            offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :]
            _add_bytes(np.frombuffer(texts.buffers()[2], np.uint8), offsets, hashes)
        elif pa.types.is_large_list(values.type):
            _add_arrays(values, hashes)
        else:
            _add_numbers(values, hashes)
    return hashes.view(np.int64)


def _add_numbers(values: pa.Array, hashes: np.ndarray) -> None:
    """Hash by value, so that 7 and 7.0 are equal."""
    doubles = _to_doubles(values)
    _add_words(doubles.view(np.uint64), hashes)
    if (
        pa.types.is_integer(values.type)
        and (is_inexact := np.abs(doubles) >= MAX_EXACT_INTEGER).any()
    ):
        selected_hashes = hashes[is_inexact]
        _add_words(
            (values.filter(pa.array(is_inexact)).to_numpy() % LOW_BITS_MODULUS).astype(np.uint64),
            selected_hashes,
        )
        hashes[is_inexact] = selected_hashes


def _add_arrays(values: pa.Array, hashes: np.ndarray) -> None:
    lengths = get_list_lengths(values)
    elements, offsets = (
        np.append(_to_doubles(values.flatten()), np.nan),
        np.cumsum(lengths) - lengths,
    )
    offsets[lengths == 0] = -1
    row_indices = np.arange(len(values))
    for position in range(lengths.max(initial=1)):
        selected_hashes = hashes[row_indices]
        _add_words(elements[offsets[row_indices] + position].view(np.uint64), selected_hashes)
        hashes[row_indices] = selected_hashes
        row_indices = row_indices[lengths[row_indices] > position + 1]


def _to_doubles(values: pa.Array) -> np.ndarray:
    """Return float64 with one canonical NaN, which also represents null, and one zero."""
    doubles = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0
    doubles[np.isnan(doubles)] = np.nan
    return doubles


@kernel
def _add_words(words: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        hashes[i] = _finalize_hash(_merge_word(hashes[i] + _P5 + _U(8), words[i]))


@kernel
def _add_bytes(data: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        offset, end, seed = offsets[i], offsets[i + 1], hashes[i]
        state = seed + _P5
        if end - offset >= 32:
            a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
            while end - offset >= 32:
                a, b = (
                    _accumulate_word(a, _read_word(data, offset, 8)),
                    _accumulate_word(b, _read_word(data, offset + 8, 8)),
                )
                c, d = (
                    _accumulate_word(c, _read_word(data, offset + 16, 8)),
                    _accumulate_word(d, _read_word(data, offset + 24, 8)),
                )
                offset += 32
            state = (
                _rotate_left(a, 1) + _rotate_left(b, 7) + _rotate_left(c, 12) + _rotate_left(d, 18)
            )
            for lane in (a, b, c, d):
                state = (state ^ _accumulate_word(_U(0), lane)) * _P1 + _P4
        state += _U(end - offsets[i])
        while end - offset >= 8:
            state = _merge_word(state, _read_word(data, offset, 8))
            offset += 8
        if end - offset >= 4:
            state = _rotate_left(state ^ _read_word(data, offset, 4) * _P1, 23) * _P2 + _P3
            offset += 4
        for index in range(offset, end):
            state = _rotate_left(state ^ _U(data[index]) * _P5, 11) * _P1
        hashes[i] = _finalize_hash(state)


@kernel_part
def _read_word(data: np.ndarray, offset: int, count: int) -> np.uint64:
    word = _U(0)
    for position in range(count):
        word |= _U(data[_U(offset + position)]) << _U(8 * position)
    return word


@kernel_part
def _rotate_left(word: np.uint64, bits: int) -> np.uint64:
    return word << _U(bits) | word >> _U(64 - bits)


@kernel_part
def _accumulate_word(lane: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(lane + word * _P2, 31) * _P1


@kernel_part
def _merge_word(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(state ^ _accumulate_word(_U(0), word), 27) * _P1 + _P4


@kernel_part
def _finalize_hash(state: np.uint64) -> np.uint64:
    state = (state ^ state >> _U(33)) * _P2
    state = (state ^ state >> _U(29)) * _P3
    return state ^ state >> _U(32)
