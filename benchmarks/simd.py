"""Compare the nearest-summary kernel, a plain numba loop, with one written in LLVM vector types.

    python -m benchmarks.simd

Both give identical results. The times are process CPU time, the minimum of several runs. LLVM
gains most against 32 summaries, which is the smallest part of the time of a fit.
"""

import time
from functools import partial

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from mixclust_spark.features.metric import ROOT_OF_SQUARES
from mixclust_spark.simd import MAX_LANE_COUNT, allocate_lanes
from mixclust_spark.summarize.kernels import find_nearest_summaries

ROW_COUNT, LEVEL_COUNT, RUN_COUNT, ROWS_PER_BLOCK, VECTOR_LENGTH = 20_000, 8, 7, 32, 32
COLUMN_COUNTS = [(4, 2), (10, 6), (30, 0), (100, 20)]  # numeric and categorical
SUMMARY_COUNTS = [32, 128, 1024]  # the index's cells, one candidate list, and all summaries

INT32 = ir.IntType(32)
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), VECTOR_LENGTH), ir.VectorType(INT32, VECTOR_LENGTH)


class VectorType(types.Type):
    pass


VECTOR = VectorType("float32x32")
register_model(VectorType)(lambda manager, type_: models.PrimitiveModel(manager, type_, FLOATS))


def emit_call(builder, name, result_type, value):
    type_ = ir.FunctionType(result_type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, type_, name), [value])


def emit_address(context, builder, signature, values):
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, FLOATS.as_pointer()), [values[1]])


def emit_broadcast(builder, value):
    first = builder.insert_element(ir.Constant(FLOATS, None), value, INT32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def emit_reduce_min(builder, vector):
    name, bits = f"llvm.vector.reduce.smin.v{VECTOR_LENGTH}i32", builder.bitcast(vector, INTEGERS)
    return builder.bitcast(emit_call(builder, name, INT32, bits), ir.FloatType())


def emit_find_equal(builder, vector, value):
    mask = builder.fcmp_ordered("==", vector, emit_broadcast(builder, value))
    return builder.cttz(builder.bitcast(mask, INT32), ir.IntType(1)(0))


def define_intrinsic(signature, emit):
    definition = signature, lambda _context, builder, _signature, values: emit(builder, *values)
    is_unary = len(signature.args) == 1
    return intrinsic((lambda _, a: definition) if is_unary else (lambda _, a, b: definition))


add = define_intrinsic(VECTOR(VECTOR, VECTOR), ir.IRBuilder.fadd)
subtract = define_intrinsic(VECTOR(VECTOR, VECTOR), ir.IRBuilder.fsub)
square = define_intrinsic(VECTOR(VECTOR), lambda builder, a: builder.fmul(a, a))
sqrt = define_intrinsic(
    VECTOR(VECTOR), lambda builder, a: emit_call(builder, "llvm.sqrt.v32f32", FLOATS, a)
)
minimum = define_intrinsic(
    VECTOR(VECTOR, VECTOR),
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a),
)
broadcast = define_intrinsic(VECTOR(types.float32), emit_broadcast)
reduce_min = define_intrinsic(types.float32(VECTOR), emit_reduce_min)
find_equal = define_intrinsic(types.int32(VECTOR, types.float32), emit_find_equal)


@intrinsic
def load_vector(_, array, index):
    def emit_load(context, builder, signature, values):
        return builder.load(emit_address(context, builder, signature, values), align=4)

    return VECTOR(array, types.intp), emit_load


@intrinsic
def store_vector(_, array, index, vector):
    def emit_store(context, builder, signature, values):
        builder.store(values[2], emit_address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, VECTOR), emit_store


@njit(error_model="numpy", forceinline=True)
def compute_vector_costs(numbers, codes, row, blocks, first):
    number_count, category_count, total = numbers.shape[1], codes.shape[1], broadcast(0)
    for j in range(0, number_count - 3, 4):
        a = square(subtract(broadcast(numbers[row, j]), load_vector(blocks, first + j)))
        b = square(subtract(broadcast(numbers[row, j + 1]), load_vector(blocks, first + j + 1)))
        c = square(subtract(broadcast(numbers[row, j + 2]), load_vector(blocks, first + j + 2)))
        d = square(subtract(broadcast(numbers[row, j + 3]), load_vector(blocks, first + j + 3)))
        total = add(total, add(add(a, b), add(c, d)))
    for j in range(number_count - number_count % 4, number_count):
        a = square(subtract(broadcast(numbers[row, j]), load_vector(blocks, first + j)))
        total = add(total, a)
    total, first = sqrt(total), first + number_count
    for j in range(0, category_count - 2, 3):
        a = load_vector(blocks, first + codes[row, j])
        b = load_vector(blocks, first + codes[row, j + 1])
        total = add(total, add(add(a, b), load_vector(blocks, first + codes[row, j + 2])))
    for j in range(category_count - category_count % 3, category_count):
        total = add(total, load_vector(blocks, first + codes[row, j]))
    return total


@njit(error_model="numpy")
def find_nearest_with_vectors(numbers, codes, blocks, costs, nearest_indices):
    count = len(blocks)
    for start in range(0, len(numbers), ROWS_PER_BLOCK):
        row_count = min(ROWS_PER_BLOCK, len(numbers) - start)
        for block in range(count):
            for i in range(row_count):
                first = block * blocks.shape[1]
                vector = compute_vector_costs(numbers, codes, start + i, blocks, first)
                store_vector(costs, i * count + block, vector)
        for i in range(row_count):
            minima = broadcast(np.inf)
            for block in range(count):
                minima = minimum(minima, load_vector(costs, i * count + block))
            cost, argmin = reduce_min(minima), 0
            for block in range(count - 1, -1, -1):
                lane = find_equal(load_vector(costs, i * count + block), cost)
                argmin = block * VECTOR_LENGTH + lane if lane < VECTOR_LENGTH else argmin
            nearest_indices[start + i] = argmin


def pack_summaries(summaries, lane_count):
    blocks = allocate_lanes(len(summaries) // lane_count, summaries.shape[1], lane_count=lane_count)
    blocks[:] = summaries.reshape(len(blocks), lane_count, -1).mT
    return blocks


def measure_cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def compare_kernels(number_count, category_count, summary_count):
    """Return the seconds of the plain loop and of the LLVM kernel."""
    random = np.random.default_rng(0)
    numbers = random.random((ROW_COUNT, number_count), np.float32)
    codes = random.integers(LEVEL_COUNT, size=(ROW_COUNT, category_count))
    codes = (codes + LEVEL_COUNT * np.arange(category_count)).astype(np.int32)
    shape = summary_count, number_count + LEVEL_COUNT * category_count
    summaries = random.random(shape, np.float32)
    scratch = allocate_lanes(ROWS_PER_BLOCK, lane_count=summary_count)
    expected, actual = np.empty((1, ROW_COUNT), np.int32), np.empty(ROW_COUNT, np.int32)

    blocks = pack_summaries(summaries, min(MAX_LANE_COUNT, summary_count))
    inputs = numbers, codes, np.arange(ROW_COUNT), blocks, np.arange(summary_count)
    outputs = expected, np.empty((1, ROW_COUNT), np.float32)
    run_plain = partial(find_nearest_summaries, *inputs, ROOT_OF_SQUARES, scratch, *outputs)
    blocks = pack_summaries(summaries, VECTOR_LENGTH)
    run_llvm = partial(find_nearest_with_vectors, numbers, codes, blocks, scratch, actual)

    runs = [list(map(measure_cpu_seconds, (run_plain, run_llvm))) for _ in range(RUN_COUNT)]
    np.testing.assert_array_equal(actual, expected[0])
    return np.min(runs, axis=0)


def main():
    print("numbers categories summaries  plain ms  LLVM ms  ratio")
    totals = np.zeros(2)
    for shape in [(*columns, count) for columns in COLUMN_COUNTS for count in SUMMARY_COUNTS]:
        plain, llvm = compare_kernels(*shape) * 1000
        totals += plain, llvm
        print("{:7} {:10} {:9} {:9.1f} {:8.1f} {:6.2f}".format(*shape, plain, llvm, plain / llvm))
    print(f"Ratio of the total times: {totals[0] / totals[1]:.2f}")


if __name__ == "__main__":
    main()
