"""Kernels for the small matrices of feature extraction, where BLAS and LAPACK spend most of their time in overhead."""

from math import copysign, sqrt
from typing import Any

import numpy as np

from dtex.array_types import DoubleArray, FloatArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import allocate_aligned_zeros, define_broadcast, define_load, store_vector, sum_lanes

#: The largest matrix that `decompose_symmetric` accepts, and the length to which its rows are padded.
MAX_ORDER = 40
_TILE_WIDTH = 16
#: The fewest columns that `write_product` accepts.
MIN_PRODUCT_WIDTH = _TILE_WIDTH
_TILE_HEIGHT = 6
_BLOCK_HEIGHT = 8 * _TILE_HEIGHT
_TOLERANCE = 1e-8
_MAX_SWEEPS = 50  # for one eigenvalue, which needs about 2

_load_row = define_load(MAX_ORDER)
_broadcast_row = define_broadcast(MAX_ORDER)
_load_tile_row = define_load(_TILE_WIDTH)
_broadcast_tile_row = define_broadcast(_TILE_WIDTH)


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> FloatArray:
    """Return ``left @ right`` in float32.

    Each element is summed in order. Unlike with BLAS, a row's rounding therefore does not depend on the other rows.
    """
    column_count = right.shape[1]
    if column_count < _TILE_WIDTH:
        padded = np.zeros((len(right), _TILE_WIDTH), np.float32)
        padded[:, :column_count] = right
        return multiply_matrices(left, padded)[:, :column_count].copy()
    if left.shape[1] != len(right):
        raise ValueError(f"left.shape[1] must equal len(right); got shapes {left.shape} and {right.shape}.")
    product = np.empty((len(left), column_count), np.float32)
    write_product(np.ascontiguousarray(left, np.float32), np.ascontiguousarray(right, np.float32), product)
    return product


@compile_kernel
def write_product(left: FloatArray, right: FloatArray, product: FloatArray) -> None:
    """Write `multiply_matrices` to the first rows of `product`, whose width is that of `right`."""
    last_row = len(left) - 1
    width = right.shape[1]
    for block_top in range(0, len(left), _BLOCK_HEIGHT):
        for tile_left in range(0, width, _TILE_WIDTH):
            # The last tiles compute some elements again, so that none extends beyond the matrix.
            column = min(tile_left, width - _TILE_WIDTH)
            for top in range(block_top, min(block_top + _BLOCK_HEIGHT, len(left)), _TILE_HEIGHT):
                rows = (
                    top,
                    min(top + 1, last_row),
                    min(top + 2, last_row),
                    min(top + 3, last_row),
                    min(top + 4, last_row),
                    min(top + 5, last_row),
                )
                first = second = third = fourth = fifth = sixth = _broadcast_tile_row(0)
                for i in range(len(right)):
                    values = _load_tile_row(right, i * width + column)
                    first += left[rows[0], i] * values
                    second += left[rows[1], i] * values
                    third += left[rows[2], i] * values
                    fourth += left[rows[3], i] * values
                    fifth += left[rows[4], i] * values
                    sixth += left[rows[5], i] * values
                for index, total in enumerate((first, second, third, fourth, fifth, sixth)):
                    store_vector(product, rows[index] * width + column, total)


@compile_inline_kernel
def combine_rows(matrix: FloatArray, weights: FloatArray, row_count: int) -> Any:
    """Return ``weights[:row_count] @ matrix[:row_count]`` as a vector of `MAX_ORDER` floats."""
    total = _broadcast_row(0)
    for i in range(row_count):
        total += weights[i] * _load_row(matrix, i * MAX_ORDER)
    return total


@compile_inline_kernel
def _reduce_to_tridiagonal(matrix: FloatArray, order: int, axes: FloatArray, tridiagonal: DoubleArray) -> None:
    """Apply Householder reflections to both sides of `matrix` and to the left of `axes`, from the last row up."""
    for row in range(order - 1, -1, -1):
        tridiagonal[0, row] = matrix[row, row]
        normal = matrix[row]
        normal[row:] = 0
        squared_norm = 0.0
        for i in range(row):
            squared_norm += np.float64(normal[i]) ** 2
        tridiagonal[1, row] = 0
        if squared_norm < _TOLERANCE**2:
            continue
        subdiagonal = -copysign(sqrt(squared_norm), normal[row - 1])
        tridiagonal[1, row] = subdiagonal
        gain = 1 / sqrt(squared_norm - subdiagonal * normal[row - 1])  # makes the reflection I - normal normalᵀ
        normal[row - 1] -= subdiagonal
        normal_values = _load_row(normal, 0) * gain
        store_vector(normal, 0, normal_values)

        projection = combine_rows(axes, normal, row)
        for i in range(row):
            store_vector(axes, i * MAX_ORDER, _load_row(axes, i * MAX_ORDER) - normal[i] * projection)
        image = combine_rows(matrix, normal, row)
        update = image - 0.5 * sum_lanes(image * normal_values) * normal_values
        store_vector(matrix, MAX_ORDER * MAX_ORDER, update)
        for i in range(row):
            values = _load_row(matrix, i * MAX_ORDER) - normal[i] * update - matrix[MAX_ORDER, i] * normal_values
            store_vector(matrix, i * MAX_ORDER, values)


@compile_inline_kernel
def _sweep_block(diagonal: DoubleArray, couplings: DoubleArray, first: int, last: int, axes: FloatArray) -> None:
    """Apply one implicit QR step, with Wilkinson's shift, to the rows from `first` to `last` inclusive.

    `couplings[i]` is the element between rows ``i - 1`` and ``i``.
    """
    half_gap = (diagonal[last - 1] - diagonal[last]) / 2
    root = copysign(sqrt(half_gap**2 + couplings[last] ** 2), half_gap)
    pivot = diagonal[first] - diagonal[last] + couplings[last] ** 2 / (half_gap + root)
    bulge = couplings[first + 1]
    upper_axis = _load_row(axes, first * MAX_ORDER)
    for i in range(first, last):
        radius = sqrt(pivot**2 + bulge**2)
        cosine = pivot / radius if radius > 0 else 1.0
        sine = bulge / radius if radius > 0 else 0.0
        if i > first:
            couplings[i] = radius
        mixture = sine * (diagonal[i + 1] - diagonal[i]) + 2 * cosine * couplings[i + 1]
        diagonal[i] += sine * mixture
        diagonal[i + 1] -= sine * mixture
        pivot = cosine * mixture - couplings[i + 1]
        couplings[i + 1] = pivot
        if i + 1 < last:
            bulge = sine * couplings[i + 2]
            couplings[i + 2] *= cosine
        lower_axis = _load_row(axes, (i + 1) * MAX_ORDER)
        store_vector(axes, i * MAX_ORDER, cosine * upper_axis + sine * lower_axis)
        upper_axis = cosine * lower_axis - sine * upper_axis
    store_vector(axes, last * MAX_ORDER, upper_axis)


@compile_kernel
def decompose_symmetric(matrix: DoubleArray) -> tuple[DoubleArray, FloatArray]:
    """Compute the eigenvalues and eigenvectors of a symmetric matrix, to float32's precision relative to the largest.

    Parameters
    ----------
    matrix : ndarray of float64, shape (order, order)
        The order is at most `MAX_ORDER`.

    Returns
    -------
    eigenvalues : ndarray of float64, shape (order,)
        In no particular order.
    axes : ndarray of float32, shape (order, MAX_ORDER)
        The eigenvectors as rows, padded with zeros.
    """
    order = len(matrix)
    scale = 1e-300
    for value in matrix.ravel():
        scale = max(scale, abs(value))
    scaled = allocate_aligned_zeros(MAX_ORDER + 1, MAX_ORDER)  # the last row is a buffer
    axes = allocate_aligned_zeros(order, MAX_ORDER)
    for i in range(order):
        axes[i, i] = 1
        for j in range(order):
            scaled[i, j] = matrix[i, j] / scale
    tridiagonal = np.empty((2, order))
    _reduce_to_tridiagonal(scaled, order, axes, tridiagonal)
    eigenvalues = tridiagonal[0]
    couplings = tridiagonal[1]
    for last in range(order - 1, -1, -1):
        for _ in range(_MAX_SWEEPS):
            first = last
            while abs(couplings[first]) > _TOLERANCE:  # the first coupling is 0
                first -= 1
            if first == last:
                break
            _sweep_block(eigenvalues, couplings, first, last, axes)
        eigenvalues[last] *= scale
    return eigenvalues, axes
