"""A blocked SIMD Cholesky solver for the small ridge regressions of LC-CRC."""

import numpy as np

from dtex.array_types import FloatArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import WIDTH, allocate_aligned_zeros, broadcast_scalar, load_vector, round_up, store_vector


def allocate_workspace(max_size: int) -> tuple[FloatArray, FloatArray]:
    """Allocate the `system` and `factor` arrays of `solve_ridge`, for up to `max_size` unknowns."""
    padded_size = round_up(max_size + 1)
    system = allocate_aligned_zeros(max_size, padded_size)
    factor = allocate_aligned_zeros(padded_size, padded_size).reshape(-1, padded_size, WIDTH)
    return system, factor


@compile_inline_kernel
def _factorise_tile(
    system: FloatArray,
    factor: FloatArray,
    block: int,
    panel: int,
    size: int,
    ridge: float,
    inverse_diagonal: FloatArray,
) -> None:
    """Compute the factor's rows of one block in one panel. On entry they hold the update from the earlier blocks."""
    output_panel = factor[panel]
    diagonal_panel = factor[block]
    for row in range(block * WIDTH, min((block + 1) * WIDTH, size)):
        remainder = load_vector(system, row * system.shape[1] + panel * WIDTH)
        lane = row - block * WIDTH
        if block:
            remainder = remainder - load_vector(output_panel, row * WIDTH)
        for earlier_row in range(block * WIDTH, row):
            multiplier = broadcast_scalar(diagonal_panel[np.uint64(earlier_row), np.uint64(lane)])
            remainder = remainder - multiplier * load_vector(output_panel, earlier_row * WIDTH)
        if block == panel:
            store_vector(output_panel, row * WIDTH, remainder)
            inverse_diagonal[row] = 1 / np.sqrt(max(output_panel[row, lane] + np.float32(ridge), np.float32(ridge)))
        store_vector(output_panel, row * WIDTH, remainder * broadcast_scalar(inverse_diagonal[row]))


@compile_kernel
def solve_ridge(system: FloatArray, factor: FloatArray, size: int, ridge: float, solution: FloatArray) -> None:
    """Solve (A + ridge × I) x = b, and write x to `solution[:size]`.

    `system[:size, :size]` holds A, of which only the upper triangle matters, and `system[:size, size]` holds b.
    `factor` is stored in panels of `WIDTH` columns, and each panel is computed in blocks of `WIDTH` rows.
    """
    # Until the back substitution, `solution` holds the reciprocals of the factor's diagonal.
    for panel in range(size // WIDTH + 1):
        for block in range(panel + 1):
            if block and block * WIDTH < size:
                first_row = block * WIDTH
                update = factor[panel][first_row : first_row + WIDTH]
                np.dot(factor[block][:first_row].T, factor[panel][:first_row], update)
            _factorise_tile(system, factor, block, panel, size, ridge, solution)
    for row in range(size - 1, -1, -1):
        remainder = factor[size // WIDTH, row, size % WIDTH]
        for start in range((row + 1) // WIDTH * WIDTH, size, WIDTH):
            solved_values = solution[max(start, row + 1) : min(start + WIDTH, size)]
            factor_entries = factor[start // WIDTH, row, max(row + 1 - start, 0) :]
            for i in range(len(solved_values)):
                remainder -= factor_entries[i] * solved_values[i]
        solution[row] *= remainder
