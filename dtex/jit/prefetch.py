"""An intrinsic that asks the processor to load memory into its cache, without waiting for it."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from dtex.jit.simd import intrinsic

_CACHE_LINE_BYTES = 64
# The operands of `llvm.prefetch`: for reading, into the second-level cache, as data.
_PREFETCH_OPTIONS = tuple(map(ir.IntType(32), (0, 2, 1)))


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any) -> Any:
    """Start to load one row of a C-contiguous matrix."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        row_bytes = builder.extract_value(array.strides, 0)
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [builder.mul(arguments[1], row_bytes)])
        function_type = ir.FunctionType(ir.VoidType(), [start.type, *(option.type for option in _PREFETCH_OPTIONS)])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        offsets = (row_bytes.type(0), row_bytes, row_bytes.type(_CACHE_LINE_BYTES))
        with cgutils.for_range_slice(builder, *offsets) as (offset, _):
            builder.call(prefetch, [builder.gep(start, [offset]), *_PREFETCH_OPTIONS])
        return context.get_dummy_value()

    is_matrix = isinstance(matrix, types.Array) and matrix.ndim == 2 and matrix.layout == "C"
    return (types.void(matrix, types.intp), generate_code) if is_matrix else None
