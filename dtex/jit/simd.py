"""SIMD intrinsics: numba types of 64 or 8 floats that stay in vector registers.

LLVM vectorises plain loops well, but writes their sums to memory on every iteration, and gives up on a loop that
touches many arrays. Kernels of that kind use these types, which LLVM maps to the registers of any processor.

A vector supports `+`, `-`, `*`, `/`, `abs`, `min` and `max`, where one operand may be a number. As in Python, `min` and
`max` return their first operand if either is NaN. There are no bounds checks: callers pad their arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from dtex.array_types import FloatArray

intrinsic: Any = extending.intrinsic  # numba's annotation keeps the first argument, which callers do not pass

#: The length of a long vector, whose independent sums hide the latency of addition.
WIDTH = 64
#: The length of a short vector, for formulas with many intermediate values.
LANES = 8
_LLVM_INDEX = ir.IntType(32)


class VectorType(types.Type):
    """numba's type for `width` floats."""

    def __init__(self, width: int) -> None:
        super().__init__(name=f"Vector{width}")
        self.width = width


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.width))


@register_jitable
def round_up(count: int, width: int = WIDTH) -> int:
    """Return the smallest multiple of `width` that is at least `count`."""
    return -(-count // width) * width


@register_jitable
def allocate_aligned_zeros(row_count: int, column_count: int) -> FloatArray:
    """Return a float32 matrix of zeros that starts on a cache line, where vector loads are twice as fast."""
    buffer = np.zeros(row_count * column_count + 16, np.float32)
    start = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, width: int) -> Any:
    """Emit a pointer to the `width` elements that start at `array.flat[start]`."""
    data = context.make_array(array_type)(context, builder, array).data
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), width)
    return builder.bitcast(builder.gep(data, [start]), vector_type.as_pointer())


def emit_shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    """Emit the vector of the lanes at `indices` in the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LLVM_INDEX, len(indices)), indices))


def emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    """Emit a vector with `value` in every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, _LLVM_INDEX(0))
    return emit_shuffle(builder, first, first, [0] * width)


def is_contiguous_float32(array: Any) -> bool:
    """Return whether a numba type is that of a C-contiguous float32 array."""
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, for the vector type of its last argument."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{arguments[-1].type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), arguments, **options)


def _emit_freeze(builder: Any, value: Any) -> Any:
    """Emit LLVM's `freeze`, which makes the poison result of an `nnan` operation on NaN an ordinary value."""
    instruction = ir.Instruction(builder.block, value.type, "freeze", [value])
    builder._insert(instruction)
    return instruction


def define_load(width: int) -> Any:
    """Return an intrinsic that loads the `width` values that start at `array.flat[start]`, of float32 or int16."""

    @intrinsic
    def load_values(_: Any, array: Any, start: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = emit_address(context, builder, array, arguments[0], arguments[1], width)
            values = builder.load(address, align=array.dtype.bitwidth // 8)
            return (
                values if array.dtype == types.float32 else builder.sitofp(values, ir.VectorType(ir.FloatType(), width))
            )

        if isinstance(array, types.Array) and array.dtype in (types.float32, types.int16) and array.layout == "C":
            return VectorType(width)(array, types.intp), generate_code
        return None

    return load_values


def define_broadcast(width: int) -> Any:
    """Return an intrinsic that gives a vector with its argument in each of `width` lanes."""

    @intrinsic
    def broadcast_value(_: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit_broadcast(builder, arguments[0], width)

        return VectorType(width)(types.float32), generate_code

    return broadcast_value


load_vector = define_load(WIDTH)
load_lanes = define_load(LANES)
broadcast_scalar = define_broadcast(WIDTH)
broadcast_lanes = define_broadcast(LANES)


@intrinsic
def store_vector(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Store the vector `values`, of any length, in the floats that start at `array.flat[start]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_address(context, builder, array, arguments[0], arguments[1], values.width)
        builder.store(arguments[2], address, align=4)
        return context.get_dummy_value()

    return (types.void(array, types.intp, values), generate_code) if is_contiguous_float32(array) else None


@intrinsic
def sum_lanes(_: Any, values: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.FloatType()(-0.0)
        return _emit_call(builder, "vector.reduce.fadd", ir.FloatType(), zero, arguments[0], fastmath=("reassoc",))

    return types.float32(values), generate_code


@intrinsic
def find_max_lane(_: Any, values: Any) -> Any:
    """Return the maximum and its first lane. If a value is NaN, both are arbitrary but the lane is in range."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        maximum = _emit_call(builder, "vector.reduce.fmax", ir.FloatType(), arguments[0], fastmath=("nnan",))
        maximum = _emit_freeze(builder, maximum)
        is_maximum = builder.fcmp_ordered("==", arguments[0], emit_broadcast(builder, maximum, values.width))
        equality_mask = builder.bitcast(is_maximum, ir.IntType(values.width))
        first_lane = builder.zext(builder.cttz(equality_mask, ir.IntType(1)(0)), ir.IntType(64))
        lane = builder.and_(first_lane, first_lane.type(values.width - 1))
        return context.make_tuple(builder, signature.return_type, [maximum, lane])

    return types.Tuple([types.float32, types.int64])(values), generate_code


def _find_vector_type(operand_types: Any) -> VectorType | None:
    """Return the vector type of the operands, or None unless they are numbers and vectors of one length."""
    vector_types = {operand for operand in operand_types if not isinstance(operand, types.Integer | types.Float)}
    vector_type = vector_types.pop() if len(vector_types) == 1 else None
    return vector_type if isinstance(vector_type, VectorType) else None


def _emit_operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emit the arguments as vectors, broadcasting those that are numbers."""
    return [
        argument
        if isinstance(argument_type, VectorType)
        else emit_broadcast(
            builder, context.cast(builder, argument, argument_type, types.float32), signature.return_type.width
        )
        for argument, argument_type in zip(arguments, signature.args, strict=True)
    ]


@intrinsic
def select_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `np.where(left > right, if_greater, otherwise)` as a vector. Some operands may be numbers."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _emit_operands(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered(">", *operands[:2]), *operands[2:])

    vector_type = _find_vector_type([left, right, if_greater, otherwise])
    return (vector_type(left, right, if_greater, otherwise), generate_code) if vector_type else None


@intrinsic
def compute_sqrt(_: Any, values: Any) -> Any:
    """Return the square root of each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_call(builder, "sqrt", arguments[0].type, arguments[0])

    return values(values), generate_code


def _define_unary_function(function: Callable[..., Any], emit_result: Callable[[Any, Any], Any]) -> None:
    """Implement a Python function of a vector, by `emit_result(builder, values)`."""
    type_callable(function)(lambda _: lambda values: _find_vector_type([values]))
    lower_builtin(function, VectorType)(lambda context, builder, signature, arguments: emit_result(builder, *arguments))


def _define_binary_function(function: Callable[..., Any], emit_result: Callable[[Any, Any, Any], Any]) -> None:
    """Implement a Python function of two vectors, or a vector and a number, by `emit_result(builder, left, right)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_result(builder, *_emit_operands(context, builder, signature, arguments))

    type_callable(function)(lambda _: lambda left, right: _find_vector_type([left, right]))
    for operand_types in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operand_types)(generate_code)


def _define_arithmetic(instruction: str, *operators: Callable[..., Any]) -> None:
    """Implement Python operators with an LLVM instruction. Products may be fused, but sums are never reordered."""

    def emit_result(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for function in operators:
        _define_binary_function(function, emit_result)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
_define_binary_function(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
_define_binary_function(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define_unary_function(operator.neg, lambda builder, values: builder.fneg(values))
_define_unary_function(abs, lambda builder, values: _emit_call(builder, "fabs", values.type, values))
