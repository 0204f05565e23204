"""SIMD intrinsics that move values between the lanes of short vectors. There are no bounds checks."""

from itertools import batched
from typing import Any

from llvmlite import ir
from numba.core import types

from dtex.jit.simd import (
    LANES,
    VectorType,
    emit_address,
    emit_broadcast,
    emit_shuffle,
    intrinsic,
    is_contiguous_float32,
)

_SHORT_VECTOR = VectorType(LANES)


@intrinsic
def add_adjacent_lanes(_: Any, first: Any, second: Any) -> Any:
    """Return the sums of lanes 0 and 1, 2 and 3 and so on, in the concatenation of `first` and `second`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        even, odd = (emit_shuffle(builder, left, right, list(range(start, 2 * LANES, 2))) for start in (0, 1))
        return builder.fadd(even, odd)

    return _SHORT_VECTOR(_SHORT_VECTOR, _SHORT_VECTOR), generate_code


@intrinsic
def transpose_block(
    _: Any, source: Any, source_start: Any, source_stride: Any, target: Any, target_start: Any, target_stride: Any
) -> Any:
    """Copy the transpose of a block of `LANES` × `LANES` floats, given its flat index and row stride in each array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def emit_row_address(array_type: Any, block: Any, row: int) -> Any:
            array, start, stride = block
            offset = builder.add(start, builder.mul(stride, stride.type(row)))
            return emit_address(context, builder, array_type, array, offset, LANES)

        rows = [builder.load(emit_row_address(source, arguments[:3], row), align=4) for row in range(LANES)]
        # Each round swaps the off-diagonal quarters of every square block whose side is twice `size`.
        for size in (4, 2, 1):
            upper_indices = [LANES + lane - size if lane & size else lane for lane in range(LANES)]
            lower_indices = [index + size for index in upper_indices]
            for upper in (row for row in range(LANES) if not row & size):
                pair = rows[upper], rows[upper + size]
                rows[upper] = emit_shuffle(builder, *pair, upper_indices)
                rows[upper + size] = emit_shuffle(builder, *pair, lower_indices)
        for row, values in enumerate(rows):
            builder.store(values, emit_row_address(target, arguments[3:], row), align=4)
        return context.get_dummy_value()

    if is_contiguous_float32(source) and is_contiguous_float32(target):
        return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate_code
    return None


@intrinsic
def interpolate_pixels(_: Any, image: Any, rows: Any, columns: Any) -> Any:
    """Sample a matrix of under 2³² floats bilinearly. Each coordinate is from 0 to less than its axis's last index."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = builder.extract_value(context.make_array(image)(context, builder, arguments[0]).shape, 1)
        index_type = ir.IntType(32)
        top, left = (builder.fptosi(values, ir.VectorType(index_type, LANES)) for values in arguments[1:])
        corners = builder.add(builder.mul(top, emit_broadcast(builder, builder.trunc(width, index_type), LANES)), left)
        indices = [
            builder.zext(builder.extract_element(corners, index_type(lane)), width.type) for lane in range(LANES)
        ]

        def emit_mixture(first: Any, second: Any, coordinates: Any, floors: Any) -> Any:
            fractions = builder.fsub(coordinates, builder.sitofp(floors, coordinates.type), flags=("contract",))
            step = builder.fmul(fractions, builder.fsub(second, first, flags=("contract",)), flags=("contract",))
            return builder.fadd(first, step, flags=("contract",))

        def emit_row(offset: Any) -> Any:
            # One load gives a pixel and its right neighbour. This order needs no shuffle across halves of a register.
            parts = [
                builder.load(
                    emit_address(context, builder, image, arguments[0], builder.add(indices[lane], offset), 2), align=4
                )
                for lane in (0, 1, 4, 5, 2, 3, 6, 7)
            ]
            for length in (4, 8):
                parts = [emit_shuffle(builder, *pair, list(range(length))) for pair in batched(parts, 2, strict=True)]
            west, east = (
                emit_shuffle(builder, parts[0], parts[1], [i + side for i in (0, 2, 8, 10, 4, 6, 12, 14)])
                for side in (0, 1)
            )
            return emit_mixture(west, east, arguments[2], left)

        return emit_mixture(emit_row(width.type(0)), emit_row(width), arguments[1], top)

    if is_contiguous_float32(image) and image.ndim == 2:
        return _SHORT_VECTOR(image, _SHORT_VECTOR, _SHORT_VECTOR), generate_code
    return None
