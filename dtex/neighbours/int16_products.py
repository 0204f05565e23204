"""Exact inner products of int16 vectors, which need half the memory bandwidth of float32.

numba widens integer arithmetic to 64 bits, so the loop is written as LLVM IR, in the form that compiles to one
pairwise multiply-add instruction.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from dtex.array_types import FloatArray, Int16Array
from dtex.jit.simd import intrinsic, round_up
from dtex.neighbours.quantisation import convert_to_int16

VECTORS_PER_CALL = 4  # the number of products that one call of `write_products` computes
_LANE_COUNT = 16
_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)


def pad_int16(vectors: FloatArray) -> Int16Array:
    """Convert quantised vectors to int16, with the zero padding on both axes that `write_products` reads."""
    vector_count, feature_count = vectors.shape
    padded = np.zeros((vector_count + VECTORS_PER_CALL, round_up(feature_count, _LANE_COUNT)), np.int16)
    padded[:vector_count, :feature_count] = convert_to_int16(vectors)
    return padded


def _add_adjacent_lanes(builder: Any, left: Any, right: Any, sum_count: int) -> Any:
    """Emit the first `sum_count` sums of adjacent lanes in the concatenation of `left` and `right`."""
    mask_type = ir.VectorType(_INT32, sum_count)
    even_mask = ir.Constant(mask_type, list(range(0, 2 * sum_count, 2)))
    odd_mask = ir.Constant(mask_type, list(range(1, 2 * sum_count, 2)))
    return builder.add(builder.shuffle_vector(left, right, even_mask), builder.shuffle_vector(left, right, odd_mask))


@intrinsic
def write_products(_: Any, vectors: Any, start: Any, queries: Any, query: Any, output: Any, offset: Any) -> Any:
    """Set `output[offset : offset + 4] = vectors[start : start + 4] @ queries[query]` in int32.

    Bounds are not checked.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors, queries, output = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2, 4)
        )
        start, query, offset = arguments[1::2]
        length = builder.extract_value(vectors.shape, 1)
        pair_count = _LANE_COUNT // 2

        def load_lanes(array: Any, row: Any, column: Any) -> Any:
            address = builder.gep(array.data, [builder.add(builder.mul(row, length), column)])
            pointer = builder.bitcast(address, ir.VectorType(_INT16, _LANE_COUNT).as_pointer())
            return builder.sext(builder.load(pointer, align=2), ir.VectorType(_INT32, _LANE_COUNT))

        zero = ir.Constant(ir.VectorType(_INT32, pair_count), None)
        accumulators = [cgutils.alloca_once_value(builder, zero) for _ in range(VECTORS_PER_CALL)]
        with cgutils.for_range_slice(builder, length.type(0), length, length.type(_LANE_COUNT)) as (column, _):
            query_lanes = load_lanes(queries, query, column)
            for i, accumulator in enumerate(accumulators):
                vector_lanes = load_lanes(vectors, builder.add(start, start.type(i)), column)
                terms = builder.mul(vector_lanes, query_lanes)
                total = builder.add(builder.load(accumulator), _add_adjacent_lanes(builder, terms, terms, pair_count))
                builder.store(total, accumulator)

        # Three rounds of pairwise addition reduce each accumulator to one lane.
        totals = [builder.load(accumulator) for accumulator in accumulators]
        lower_sums = _add_adjacent_lanes(builder, totals[0], totals[1], pair_count)
        upper_sums = _add_adjacent_lanes(builder, totals[2], totals[3], pair_count)
        pairs = _add_adjacent_lanes(builder, lower_sums, upper_sums, pair_count)
        products = _add_adjacent_lanes(builder, pairs, pairs, VECTORS_PER_CALL)
        destination = builder.bitcast(builder.gep(output.data, [offset]), products.type.as_pointer())
        builder.store(products, destination, align=4)
        return context.get_dummy_value()

    if vectors == queries == types.int16[:, ::1] and output == types.int32[::1]:
        return types.void(vectors, types.intp, queries, types.intp, output, types.intp), generate_code
    return None
