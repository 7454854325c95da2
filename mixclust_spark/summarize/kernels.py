"""The kernels that compare rows with summaries.

Summaries are packed in an array of shape (blocks, numbers + levels, lanes), so that the inner loops
vectorize. A lane holds one summary: its means, and then the cost of each level. Unused lanes are
infinite.
"""

import numpy as np

from mixclust_spark.features.metric import ABSOLUTES, CENTRED, ROOT_OF_SQUARES, SQUARED
from mixclust_spark.jit import kernel, kernel_part

LANE_STEP = 32  # a vectorized loop has no scalar remainder if its length is a multiple of this


@kernel_part
def _compute_block_costs(
    numbers: np.ndarray,
    codes: np.ndarray,
    block: np.ndarray,
    number_form: int,
    lane_count: int,
    costs: np.ndarray,
) -> None:
    """Write one row's costs against `block`. The order of the additions decides near ties."""
    number_count, category_count = len(numbers), len(codes)
    unrolled_numbers = 0 if number_form == ABSOLUTES else number_count - number_count % 4
    unrolled_categories = category_count - category_count % 3
    for lane in range(lane_count):
        costs[lane] = 0
    for j in range(0, unrolled_numbers, 4):
        x0, x1, x2, x3 = numbers[j], numbers[j + 1], numbers[j + 2], numbers[j + 3]
        for lane in range(lane_count):
            a, b = x0 - block[j, lane], x1 - block[j + 1, lane]
            c, d = x2 - block[j + 2, lane], x3 - block[j + 3, lane]
            costs[lane] += (a * a + b * b) + (c * c + d * d)
    for j in range(unrolled_numbers, number_count):
        x0 = numbers[j]
        for lane in range(lane_count):
            a = x0 - block[j, lane]
            costs[lane] += abs(a) if number_form == ABSOLUTES else a * a
    for lane in range(lane_count if number_form == ROOT_OF_SQUARES else 0):
        costs[lane] = np.sqrt(costs[lane])
    for j in range(0, unrolled_categories, 3):
        first, second = number_count + codes[j], number_count + codes[j + 1]
        third = number_count + codes[j + 2]
        for lane in range(lane_count):
            costs[lane] += block[first, lane] + block[second, lane] + block[third, lane]
    for j in range(unrolled_categories, category_count):
        first = number_count + codes[j]
        for lane in range(lane_count):
            costs[lane] += block[first, lane]


@kernel_part
def _find_argmin(bits: np.ndarray, count: int) -> int:
    """Non-negative floats sort as their uint32 `bits` do, and integer reductions vectorize."""
    minimum, argmin = bits[0], np.int32(count)
    for index in range(count):
        minimum = min(minimum, bits[index])
    for index in range(count):
        argmin = min(argmin, np.int32(index) if bits[index] == minimum else np.int32(count))
    return int(argmin)


@kernel
def compute_row_costs(
    numbers: np.ndarray,
    codes: np.ndarray,
    row: int,
    blocks: np.ndarray,
    number_form: int,
    costs: np.ndarray,
) -> None:
    """Write the costs of one `row` into `costs`, of shape (blocks, lanes)."""
    for index in range(len(blocks)):
        _compute_block_costs(
            numbers[row], codes[row], blocks[index], number_form, blocks.shape[2], costs[index]
        )


@kernel
def find_nearest_summaries(
    numbers: np.ndarray,
    codes: np.ndarray,
    row_indices: np.ndarray,
    blocks: np.ndarray,
    summary_indices: np.ndarray,
    number_form: int,
    costs: np.ndarray,
    nearest_indices: np.ndarray,
    nearest_costs: np.ndarray,
) -> None:
    """Fill `nearest_indices` and `nearest_costs`, of shape (1 or 2, all rows), at `row_indices`.

    `costs` is a scratch buffer for the rows that are compared with a block while it is cached.
    """
    lane_count, count, bits = blocks.shape[2], len(summary_indices), costs.view(np.uint32)
    for start in range(0, len(row_indices), len(costs)):
        rows = row_indices[start : start + len(costs)]
        for index in range(len(blocks)):
            offset = index * lane_count
            used_count = min(lane_count, count - offset)
            for i in range(len(rows)):
                row, output = rows[i], costs[i, offset:]
                _compute_block_costs(
                    numbers[row], codes[row], blocks[index], number_form, used_count, output
                )
        for i in range(len(rows)):
            for rank in range(len(nearest_indices)):
                argmin = _find_argmin(bits[i], count)
                nearest_indices[rank, rows[i]] = summary_indices[argmin]
                nearest_costs[rank, rows[i]] = costs[i, argmin]
                costs[i, argmin] = np.inf


@kernel_part
def _update_level_costs(
    expected: np.ndarray,
    frequencies: np.ndarray,
    summary: int,
    offsets: np.ndarray,
    category_form: int,
    level_costs: np.ndarray,
) -> None:
    """Write each level's cost at `summary`, from its `expected` distance to the summary's rows."""
    for column in range(len(offsets) - 1):
        within = 0.0
        if category_form == CENTRED:
            for level in range(offsets[column], offsets[column + 1]):
                within += frequencies[summary, level] * expected[summary, level]
        for level in range(offsets[column], offsets[column + 1]):
            distance = expected[summary, level]
            centered = distance - within / 2 if distance > within / 2 else 0.0
            level_costs[summary, level] = (
                distance * distance if category_form == SQUARED else centered
            )


@kernel
def compute_level_costs(
    frequencies: np.ndarray,
    offsets: np.ndarray,
    level_distances: np.ndarray,
    category_form: int,
    expected: np.ndarray,
    level_costs: np.ndarray,
) -> None:
    """Fill `level_costs`. It, `frequencies` and the zeroed `expected` are (summaries, levels)."""
    for summary in range(len(frequencies)):
        for column in range(len(offsets) - 1):
            distances = expected[summary, offsets[column] : offsets[column + 1]]
            for level in range(offsets[column], offsets[column + 1]):
                frequency = frequencies[summary, level]
                for other in range(len(distances) if frequency > 0 else 0):
                    distances[other] += frequency * level_distances[level, other]
        _update_level_costs(expected, frequencies, summary, offsets, category_form, level_costs)


@kernel
def run_one_pass(
    numbers: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    level_distances: np.ndarray,
    number_form: int,
    category_form: int,
    max_cost: float,
    blocks: np.ndarray,
    costs: np.ndarray,
    summary_weights: np.ndarray,
    frequencies: np.ndarray,
    expected: np.ndarray,
    level_costs: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Run one-pass clustering into `groups`, until a row needs more summaries than fit."""
    number_count, lane_count, count = numbers.shape[1], blocks.shape[2], 0
    bits = costs.reshape(-1).view(np.uint32)
    for row in range(len(weights)):
        padded_count = (count // LANE_STEP + 1) * LANE_STEP
        for index in range(count // lane_count + 1):
            used_count = min(lane_count, padded_count - index * lane_count)
            _compute_block_costs(
                numbers[row], codes[row], blocks[index], number_form, used_count, costs[index]
            )
        summary = _find_argmin(bits, padded_count)
        if count == 0 or costs[summary // lane_count, summary % lane_count] > max_cost:
            if count == len(summary_weights):
                return
            summary, count = count, count + 1
        groups[row], index, lane = summary, summary // lane_count, summary % lane_count
        step = weights[row] / (summary_weights[summary] + weights[row])
        for j in range(number_count):
            mean = blocks[index, j, lane] if summary_weights[summary] else np.float32(0)
            blocks[index, j, lane] = mean + step * (numbers[row, j] - mean)
        summary_weights[summary] += weights[row]
        for column in range(codes.shape[1]):
            code = codes[row, column]
            for other in range(offsets[column + 1] - offsets[column]):
                level, distance = offsets[column] + other, level_distances[code, other]
                frequencies[summary, level] += step * (
                    (level == code) - frequencies[summary, level]
                )
                expected[summary, level] += step * (distance - expected[summary, level])
        _update_level_costs(expected, frequencies, summary, offsets, category_form, level_costs)
        for level in range(level_costs.shape[1]):
            blocks[index, number_count + level, lane] = level_costs[summary, level]
