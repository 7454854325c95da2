"""Memory layout for the loops that LLVM vectorizes."""

import math

import numpy as np
import pyarrow as pa

MAX_LANE_COUNT = 256  # summaries in a block, which is the length of the kernels' inner loops
CACHE_LINE = 64  # bytes


def allocate_lanes(*shape: int, lane_count: int = MAX_LANE_COUNT) -> np.ndarray:
    """Return uninitialized float32 of shape (*shape, lane_count), aligned to a cache line."""
    buffer = pa.allocate_buffer(4 * lane_count * math.prod(shape))
    return np.frombuffer(buffer, np.float32).reshape(*shape, lane_count)


def prefetch_array(array: np.ndarray, random_access_bytes: int) -> None:
    """Read `array` into the CPU cache sequentially, if it is smaller than `random_access_bytes`.

    The JVM's work between two batches evicts the cache.
    """
    if random_access_bytes > array.nbytes:
        array.ravel()[:: CACHE_LINE // array.itemsize].copy()
