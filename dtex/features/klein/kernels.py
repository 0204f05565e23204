"""Compiled loops that project patches onto the Klein bottle and sum the basis over them.

Each SIMD lane holds one patch. Pixel (row, column) of the patch in a lane is

    pixels[lane + row * row_step + column * column_step]

which covers both estimators: overlapping patches of a flattened tile have steps (width, 1), and sampled
patches are interleaved with steps (size * lane_count, lane_count). A lane that holds no patch contains a NaN.

Three conventions keep the loops vectorised. Offsets are applied by slicing, so that no index can be negative.
Quantities that are written together lie a constant distance apart, so that they cannot overlap. Constants
are cast to the pixels' type, so that float32 is not widened.

The formulas follow doi:10.1007/978-3-030-13469-3_40, with x to the right and y upwards.
"""

import math
from collections.abc import Iterator

import numpy as np
from numba.extending import register_jitable

from dtex.array_types import DoubleArray, IntArray, RealArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel

# Indices into a vector of totals. See `compute_cell_sums`.
ACCEPTED, VALID, LOG_CONTRAST, FIRST_COEFFICIENT = range(4)
CONTRAST_FLOOR = 0.01
MAX_PATCH_SIZE = 128  # one group of sampled patches must fit a plane

_MAX_LANES = 512  # a batch of this many patches stays in the first-level cache
_LANE_GROUP_SIZE = 32  # a batch is a multiple of this, which leaves no scalar remainder
_TILE_ROWS = 64
_TILE_COLUMNS = 256
_PLANE_STRIDE = 4096 + 144  # not a power of two, or every plane would fall in the same cache sets
_JXX, _JYY, _JXY, _SX, _SY, _MXY, _MYY, _MXX = range(0, 8 * _PLANE_STRIDE, _PLANE_STRIDE)
_ALL_PLANES_SIZE = 8 * _PLANE_STRIDE
# A row of the table of harmonics holds the four waves of one frequency.
_WAVE_STRIDE = _MAX_LANES + 16
_COS_ALPHA, _SIN_ALPHA, _COS_THETA, _SIN_THETA = range(0, 4 * _WAVE_STRIDE, _WAVE_STRIDE)


@compile_kernel
def _fill_prefix(values: RealArray, count: int, value: float) -> None:
    for index in range(count):
        values[index] = value


@compile_kernel
def _write_squared_contrasts(
    pixels: RealArray,
    size: int,
    row_step: int,
    column_step: int,
    lane_count: int,
    partial: RealArray,
    squares: RealArray,
) -> None:
    """Write each patch's squared D-norm: the sum of squared differences between adjacent pixels, each pair once."""
    _fill_prefix(squares, lane_count, 0.0)
    for step, row_count, column_count in ((column_step, size, size - 1), (row_step, size - 1, size)):
        span = lane_count + (column_count - 1) * column_step
        _fill_prefix(partial, span, 0.0)
        for row in range(row_count):
            current = pixels[row * row_step :]
            adjacent = pixels[row * row_step + step :]
            for lane in range(span):
                difference = adjacent[lane] - current[lane]
                partial[lane] += difference * difference
        for column in range(column_count):
            shifted = partial[column * column_step :]
            for lane in range(lane_count):
                squares[lane] += shifted[lane]


@compile_kernel
def _sum_column_moments(
    pixels: RealArray, size: int, row_step: int, column_step: int, span: int, column_shift: int, sums: RealArray
) -> None:
    """Sum the gradient's moments over a patch's left (`column_shift` −1), inner (0) or right (1) column.

    Border pixels extrapolate from the nearest inner pixel by its Hessian, which is exact for quadratics.
    """
    real = pixels.dtype.type
    half = real(0.5)
    quarter = real(0.25)
    shift_x = real(column_shift)
    for plane in range(_JXX, _MXX, _PLANE_STRIDE):
        _fill_prefix(sums[plane:], span, 0.0)
    for row in range(1, size - 1):
        # The first and last inner rows also represent the borders, at shifts δ of 1 and −1. These are the
        # sums of 1, δ, δ², y and yδ over the rows that this row represents.
        above = 1 if row == 1 else 0
        below = 1 if row == size - 2 else 0
        row_count = real(1 + above + below)
        shifts = real(above - below)
        squared_shifts = real(above + below)
        heights = real((size - 1 - 2 * row + (above - below) * (size - 1)) / size)
        shifted_heights = real((above + below) * (size - 1) / size)
        north_west = pixels[(row - 1) * row_step :]
        west = north_west[row_step:]
        south_west = north_west[2 * row_step :]
        north = north_west[column_step:]
        centre = west[column_step:]
        south = south_west[column_step:]
        north_east = north[column_step:]
        east = centre[column_step:]
        south_east = south[column_step:]
        for lane in range(span):
            hxx = (east[lane] - centre[lane]) + (west[lane] - centre[lane])
            hyy = (north[lane] - centre[lane]) + (south[lane] - centre[lane])
            hxy = quarter * ((north_east[lane] - north_west[lane]) - (south_east[lane] - south_west[lane]))
            gx = half * (east[lane] - west[lane]) + hxx * shift_x
            gy = half * (north[lane] - south[lane]) + hxy * shift_x
            total_x = row_count * gx + shifts * hxy
            shifted_x = shifts * gx + squared_shifts * hxy
            total_y = row_count * gy + shifts * hyy
            shifted_y = shifts * gy + squared_shifts * hyy
            sums[_JXX + lane] += gx * total_x + hxy * shifted_x
            sums[_JYY + lane] += gy * total_y + hyy * shifted_y
            sums[_JXY + lane] += gx * total_y + hxy * shifted_y
            sums[_SX + lane] += total_x
            sums[_SY + lane] += total_y
            sums[_MXY + lane] += heights * gx + shifted_heights * hxy
            sums[_MYY + lane] += heights * gy + shifted_heights * hyy


@compile_kernel
def _sum_patch_moments(
    pixels: RealArray, size: int, row_step: int, column_step: int, lane_count: int, partial: RealArray, sums: RealArray
) -> None:
    """Write each patch's structure tensor J, gradient sum S and first moments of the gradient M."""
    for plane in range(0, _ALL_PLANES_SIZE, _PLANE_STRIDE):
        _fill_prefix(sums[plane:], lane_count, 0.0)
    inner_extent = (size - 3) * column_step
    for column_shift in range(-1, 2):
        start = inner_extent if column_shift == 1 else 0
        span = lane_count + inner_extent if column_shift == 0 else lane_count
        _sum_column_moments(pixels[start:], size, row_step, column_step, span, column_shift, partial)
        first_column = 0 if column_shift == -1 else 1 if column_shift == 0 else size - 1
        for offset in range(size - 2 if column_shift == 0 else 1):
            x = pixels.dtype.type((2 * (first_column + offset) + 1 - size) / size)
            column = partial[offset * column_step :]
            for lane in range(lane_count):
                gx = column[_SX + lane]
                gy = column[_SY + lane]
                sums[_JXX + lane] += column[_JXX + lane]
                sums[_JYY + lane] += column[_JYY + lane]
                sums[_JXY + lane] += column[_JXY + lane]
                sums[_SX + lane] += gx
                sums[_SY + lane] += gy
                sums[_MXY + lane] += column[_MXY + lane] + x * gy
                sums[_MYY + lane] += column[_MYY + lane]
                sums[_MXX + lane] += x * gx


@compile_kernel
def _project_patches(
    sums: RealArray, squares: RealArray, size: int, lane_count: int, threshold: float, harmonics: RealArray
) -> None:
    """Write frequencies 0 and 1 of each patch's direction α and profile θ, or zeros if it is rejected."""
    real = sums.dtype.type
    zero = real(0)
    one = real(1)
    two = real(2)
    # Rounding alone separates equal eigenvalues by far more than 1e-9 in float32.
    tolerance = 1e-9 if sums.itemsize == 8 else 1e-4
    min_gap = real(tolerance)
    min_squared_contrast = real(threshold * threshold)
    min_closeness = max(math.ldexp(2.0, -size), tolerance)
    min_fit = real(min_closeness * min_closeness)
    # Pixel centres underestimate the mean of x² by κ. Dividing by it inverts the model patch exactly.
    kappa = real(1 - 1 / (size * size))
    slope_scale = real(1 / size)
    bar_scale = real(math.sqrt(3) / size / kappa)
    constant = harmonics[0]
    first = harmonics[1]
    rejected = (zero, zero, zero, zero, zero)
    for lane in range(lane_count):
        energy = sums[_JXX + lane] + sums[_JYY + lane]
        excess = sums[_JXX + lane] - sums[_JYY + lane]
        shear = two * sums[_JXY + lane]
        gap = np.sqrt(excess * excess + shear * shear)
        # Of the two forms of the leading eigenvector, take the one that does not cancel.
        major = gap + abs(excess)
        scale = one / np.sqrt(two * gap * major)
        a = (major if excess >= zero else shear) * scale
        b = (shear if excess >= zero else major) * scale
        slope = slope_scale * (a * sums[_SX + lane] + b * sums[_SY + lane])
        bar = bar_scale * (a * (a * sums[_MXX + lane] + b * sums[_MXY + lane]) + b * b * sums[_MYY + lane])
        scale = one / np.sqrt(slope * slope + bar * bar)
        accepted = (
            (squares[lane] >= min_squared_contrast)
            & (gap > min_gap * energy)
            & (slope * slope + kappa * bar * bar >= min_fit * energy)
        )
        # Choosing every value before storing any leaves the loop free of branches.
        weight, a, b, cosine, sine = (one, a, b, slope * scale, bar * scale) if accepted else rejected
        constant[_COS_ALPHA + lane] = weight
        constant[_COS_THETA + lane] = one
        first[_COS_ALPHA + lane] = a
        first[_SIN_ALPHA + lane] = b
        first[_COS_THETA + lane] = cosine
        first[_SIN_THETA + lane] = sine


@compile_kernel
def _add_basis(harmonics: RealArray, lane_count: int, basis_table: IntArray, totals: DoubleArray) -> None:
    """Compute the higher harmonics by the angle-sum formulas, and add each basis function's sum to `totals`."""
    for frequency in range(2, len(harmonics)):
        for angle in (_COS_ALPHA, _COS_THETA):
            first = harmonics[1, angle:]
            lower = harmonics[frequency - 1, angle:]
            raised = harmonics[frequency, angle:]
            for lane in range(lane_count):
                cosine = first[lane]
                sine = first[_WAVE_STRIDE + lane]
                lower_cosine = lower[lane]
                lower_sine = lower[_WAVE_STRIDE + lane]
                raised[lane] = lower_cosine * cosine - lower_sine * sine
                raised[_WAVE_STRIDE + lane] = lower_sine * cosine + lower_cosine * sine
    for term in range(len(basis_table)):
        k = basis_table[term, 0]
        m = basis_table[term, 2]
        direction = harmonics[k, _COS_ALPHA + basis_table[term, 1] * _WAVE_STRIDE :]
        profile = harmonics[m, _COS_THETA + basis_table[term, 3] * _WAVE_STRIDE :]
        total = harmonics.dtype.type(0)
        for lane in range(lane_count):
            total += direction[lane] * profile[lane]
        totals[FIRST_COEFFICIENT + term] += total * (2.0 if k and m else math.sqrt(2))


@compile_kernel
def _add_counts(squares: RealArray, accepted: RealArray, lane_count: int, totals: DoubleArray) -> None:
    """Add the patch counts and the log contrasts to `totals`. `squares` is overwritten."""
    real = squares.dtype.type
    zero = real(0)
    one = real(1)
    floor = real(CONTRAST_FLOOR)
    valid_count = zero
    accepted_count = zero
    for lane in range(lane_count):
        valid = squares[lane] >= zero
        valid_count += one if valid else zero
        accepted_count += accepted[lane]
        squares[lane] = np.sqrt(squares[lane]) + floor if valid else one
    totals[ACCEPTED] += accepted_count
    totals[VALID] += valid_count
    # Logarithms do not vectorise, so take one for the product of each group.
    for start in range(0, lane_count, _LANE_GROUP_SIZE):
        factors = squares[start:]
        product = 1.0
        for lane in range(_LANE_GROUP_SIZE):
            product *= factors[lane]
        totals[LOG_CONTRAST] += math.log(product)


@compile_kernel
def _add_batch(
    pixels: RealArray,
    size: int,
    steps: tuple[int, int],
    lane_count: int,
    threshold: float,
    basis_table: IntArray,
    scratch: RealArray,
    harmonics: RealArray,
    totals: DoubleArray,
) -> None:
    """Add one batch of patches to `totals`. `steps` is (row_step, column_step)."""
    partial = scratch[:_ALL_PLANES_SIZE]
    sums = scratch[_ALL_PLANES_SIZE:]
    squares = scratch[2 * _ALL_PLANES_SIZE :]
    _write_squared_contrasts(pixels, size, steps[0], steps[1], lane_count, partial, squares)
    _sum_patch_moments(pixels, size, steps[0], steps[1], lane_count, partial, sums)
    _project_patches(sums, squares, size, lane_count, threshold, harmonics)
    _add_basis(harmonics, lane_count, basis_table, totals)
    _add_counts(squares, harmonics[0], lane_count, totals)


@compile_inline_kernel
def _copy_tile(image: RealArray, top: int, left: int, height: int, width: int, size: int, tile: RealArray) -> None:
    """Flatten a rectangle into `tile`. A last column of NaN invalidates the patches that wrap to the next row."""
    for row in range(height):
        source = image[top + row, left:]
        target = tile[row * width :]
        for column in range(width - 1):
            target[column] = source[column]
        target[width - 1] = np.nan
    for index in range(height * width, height * width + _LANE_GROUP_SIZE + size):
        tile[index] = np.nan


@compile_kernel
def _add_cells(
    images: RealArray,
    size: int,
    row_edges: IntArray,
    column_edges: IntArray,
    threshold: float,
    basis_table: IntArray,
    totals: DoubleArray,
) -> None:
    """Add every patch of each image's grid cells to `totals`, one tile at a time."""
    tile = _allocate_aligned((_TILE_ROWS + size) * (_TILE_COLUMNS + size), images)
    scratch, harmonics = _allocate_workspace(images, basis_table)
    for image_index, cell_row, cell_column in np.ndindex(totals.shape[:3]):
        bottom = row_edges[cell_row + 1]
        right = column_edges[cell_column + 1]
        cell_totals = totals[image_index, cell_row, cell_column]
        for top in range(row_edges[cell_row], bottom, _TILE_ROWS):
            for left in range(column_edges[cell_column], right, _TILE_COLUMNS):
                row_count = min(_TILE_ROWS, bottom - top)
                width = min(_TILE_COLUMNS, right - left) + size
                _copy_tile(images[image_index], top, left, row_count + size - 1, width, size, tile)
                position_count = -(-(row_count * width - size) // _LANE_GROUP_SIZE) * _LANE_GROUP_SIZE
                for start in range(0, position_count, _MAX_LANES):
                    lane_count = min(_MAX_LANES, position_count - start)
                    _add_batch(
                        tile[start:],
                        size,
                        (width, 1),
                        lane_count,
                        threshold,
                        basis_table,
                        scratch,
                        harmonics,
                        cell_totals,
                    )


@compile_kernel
def _interleave_patches(image: RealArray, size: int, corners: IntArray, lane_count: int, pixels: RealArray) -> None:
    """Copy the patches at `corners` into `pixels`, one for each lane. Unused lanes are NaN."""
    flat = image.reshape(-1)
    for pixel in range(size * size):
        source = flat[pixel // size * image.shape[1] + pixel % size :]
        target = pixels[pixel * lane_count :]
        for lane in range(len(corners)):
            target[lane] = source[np.uint64(corners[lane])]
        _fill_prefix(target[len(corners) :], lane_count - len(corners), np.nan)


@register_jitable
def _allocate_aligned(count: int, prototype: RealArray) -> RealArray:
    """Return an uninitialised array that starts on a cache line, so that no vector store spans two lines."""
    padded = np.empty(count + 16, prototype.dtype)
    start = -np.int64(padded.ctypes.data) % 64 // prototype.itemsize
    return padded[start : start + count]


@register_jitable
def _allocate_workspace(image: RealArray, basis_table: IntArray) -> tuple[RealArray, RealArray]:
    """Return the scratch planes and the table of harmonics that `_add_batch` needs."""
    frequency_count = int(basis_table[-1, 0] + basis_table[-1, 2]) + 1
    harmonics = _allocate_aligned(frequency_count * 4 * _WAVE_STRIDE, image).reshape(frequency_count, -1)
    return _allocate_aligned(2 * _ALL_PLANES_SIZE + _MAX_LANES, image), harmonics


def _iterate_batches(image: RealArray, size: int, corners: IntArray) -> Iterator[tuple[RealArray, int]]:
    """Yield interleaved patches and their number of lanes. Each batch overwrites the one before."""
    # Column sums of all the batch's columns must fit one plane.
    lane_count = min(_MAX_LANES, _PLANE_STRIDE // size // _LANE_GROUP_SIZE * _LANE_GROUP_SIZE)
    pixels = _allocate_aligned(size * size * lane_count, image)
    for start in range(0, len(corners), lane_count):
        _interleave_patches(image, size, corners[start : start + lane_count], lane_count, pixels)
        yield pixels, lane_count


def sum_cells(
    images: RealArray, size: int, row_edges: IntArray, column_edges: IntArray, threshold: float, basis_table: IntArray
) -> DoubleArray:
    """Return the totals over every patch of each cell, of shape (images, cell rows, cell columns, 3 + coefficients)."""
    totals = np.zeros((len(images), len(row_edges) - 1, len(column_edges) - 1, FIRST_COEFFICIENT + len(basis_table)))
    _add_cells(images, size, row_edges, column_edges, threshold, basis_table, totals)
    return totals


def sum_patches(image: RealArray, size: int, corners: IntArray, threshold: float, basis_table: IntArray) -> DoubleArray:
    """Return the totals, of shape (3 + coefficients,), over the patches at the flat indices `corners`."""
    totals = np.zeros(FIRST_COEFFICIENT + len(basis_table))
    scratch, harmonics = _allocate_workspace(image, basis_table)
    for pixels, lane_count in _iterate_batches(image, size, corners):
        steps = (size * lane_count, lane_count)
        _add_batch(pixels, size, steps, lane_count, threshold, basis_table, scratch, harmonics, totals)
    return totals


def compute_squared_contrasts(image: RealArray, size: int, corners: IntArray) -> RealArray:
    """Return the squared D-norms of the patches whose top-left pixels have the flat indices `corners`."""
    partial = _allocate_aligned(_PLANE_STRIDE, image)
    batches = []
    for pixels, lane_count in _iterate_batches(image, size, corners):
        squares = np.empty(lane_count, image.dtype)
        _write_squared_contrasts(pixels, size, size * lane_count, lane_count, lane_count, partial, squares)
        batches.append(squares)
    return np.concatenate(batches)[: len(corners)]
