"""Dense SIFT (Lowe, 2004) with a flat window: eight orientation planes under one triangular filter."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dtex.array_types import FloatArray, IntArray
from dtex.errors import InputError
from dtex.features.greyscale import convert_to_grey
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import WIDTH, allocate_aligned_zeros, broadcast_scalar, load_vector, round_up, store_vector

SPATIAL_BINS = 4
ORIENTATIONS = 8
DESCRIPTOR_LENGTH = SPATIAL_BINS * SPATIAL_BINS * ORIENTATIONS
CONTRAST_FLOOR = 0.005
CLIP_FRACTION = 0.2
MIN_NORM = 1e-30


@compile_inline_kernel
def compute_octant_angle(ratio: Any) -> Any:
    """Return (4/π)·atan of a float32 or a vector from 0 to 1. A polynomial, within 2e-5, vectorises."""
    square = ratio * ratio
    series = np.float32(-0.108430) + square * np.float32(0.026527)
    series = np.float32(0.229363) + square * series
    series = np.float32(-0.420550) + square * series
    return ratio * (np.float32(1.273069) + square * series)


@compile_kernel
def create_bin_taps(bin_size: int) -> FloatArray:
    """Return the triangular filter of a spatial bin, which starts ``bin_size // 2`` pixels before the bin."""
    taps = np.empty(2 * bin_size - bin_size % 2, np.float32)
    for i in range(len(taps)):
        taps[i] = (1 - abs(i - bin_size // 2 - (bin_size - 1) / 2) / bin_size) / bin_size
    return taps


@compile_inline_kernel
def _compute_polar_gradient(image: FloatArray, row: int, magnitude: FloatArray, direction: FloatArray) -> None:
    """Write one row's gradient magnitudes, and its directions in units of 45° from +x (right) toward +y (down)."""
    height, width = image.shape
    above = image[max(row - 1, 0)]
    centre = image[row]
    below = image[min(row + 1, height - 1)]
    left = centre[:-2]
    right = centre[2:]
    inner = magnitude[1:]
    for column in range(width - 2):
        inner[column] = (right[column] - left[column]) * np.float32(0.5)
    magnitude[0] = centre[1] - centre[0]
    magnitude[width - 1] = centre[width - 1] - centre[width - 2]
    spacing = np.float32(0.5 if 0 < row < height - 1 else 1)
    for column in range(width):
        dx = magnitude[column]
        dy = (below[column] - above[column]) * spacing
        abs_dx = abs(dx)
        abs_dy = abs(dy)
        angle = compute_octant_angle(min(abs_dx, abs_dy) / max(abs_dx, abs_dy, np.float32(MIN_NORM)))
        angle = np.float32(2) - angle if abs_dy > abs_dx else angle
        angle = np.float32(4) - angle if dx < 0 else angle
        angle = np.float32(8) - angle if dy < 0 else angle
        # The direction becomes an index, and casting NaN is undefined. The magnitude carries the NaN instead.
        direction[column] = angle if angle > 0 else np.float32(0)
        magnitude[column] = np.sqrt(dx * dx + dy * dy)


@compile_inline_kernel
def _split_by_orientation(magnitude: FloatArray, direction: FloatArray, planes: FloatArray) -> None:
    """Divide each gradient between its two nearest orientations. `planes` interleaves the eight orientations."""
    for i in range(len(magnitude) * ORIENTATIONS):
        planes[i] = 0
    for column in range(len(magnitude)):
        lower = np.int32(direction[column])
        upper_weight = magnitude[column] * (direction[column] - np.float32(lower))
        planes[np.uint64(column * ORIENTATIONS + (lower & 7))] = magnitude[column] - upper_weight
        planes[np.uint64(column * ORIENTATIONS + ((lower + 1) & 7))] = upper_weight


@compile_inline_kernel
def _normalise_descriptor(descriptor: FloatArray, floor: float) -> None:
    """Clip and normalise a descriptor in place. Its length is below 1 if its norm was below `floor`."""
    total = np.float32(0)
    for i in range(DESCRIPTOR_LENGTH):
        total += descriptor[i] * descriptor[i]
    norm = np.sqrt(total)
    ceiling = np.float32(CLIP_FRACTION) * norm
    total = np.float32(0)
    for i in range(DESCRIPTOR_LENGTH):
        descriptor[i] = min(descriptor[i], ceiling)
        total += descriptor[i] * descriptor[i]
    # A transparent pixel makes the norm NaN, and so every element of the descriptor.
    gain = np.float32(min(1.0, norm / floor) / np.sqrt(total) if min(norm, total) > MIN_NORM else norm)
    for i in range(DESCRIPTOR_LENGTH):
        descriptor[i] *= gain


@compile_kernel
def compute_sift(image: FloatArray, tops: IntArray, lefts: IntArray, bin_size: int, floor: float) -> FloatArray:
    """Compute upright SIFT descriptors on a grid, without validating the arguments.

    The kernel makes one pass over the rows. `planes` and `bin_rows` are ring buffers of recent rows, which stay in
    the processor's cache.

    Parameters
    ----------
    image : float32 array of shape (height, width)
        Grey values. NaN marks transparent pixels.
    tops : int64 array of shape (row_count,)
        The increasing y coordinates of the patches' top edges.
    lefts : int64 array of shape (column_count,)
        The increasing x coordinates of the patches' left edges. Every patch must lie inside the image.
    bin_size : int
        The size of each of a patch's 4×4 spatial bins, in pixels.
    floor : float
        The gradient norm below which a descriptor shrinks toward zero.

    Returns
    -------
    float32 array of shape (row_count, column_count, 128)
        The descriptors. One that depends on a transparent pixel is NaN.
    """
    height, width = image.shape
    radius = bin_size // 2
    taps = create_bin_taps(bin_size)
    stride = round_up((width + len(taps)) * ORIENTATIONS) + WIDTH
    planes = allocate_aligned_zeros((SPATIAL_BINS + 1) * bin_size, stride)
    bin_rows = allocate_aligned_zeros(SPATIAL_BINS * bin_size, stride)
    scratch = allocate_aligned_zeros(3, stride)
    bin_columns = _find_bin_columns(lefts, bin_size, width)
    magnitude = scratch[0, :width]
    direction = scratch[1, :width]
    smoothed = scratch[2]
    descriptors = np.empty((len(tops), len(lefts), DESCRIPTOR_LENGTH), np.float32)
    plane_offsets = np.empty(len(taps), np.int64)
    next_plane_row = 0
    buffered_tops = np.full(len(bin_rows), -1)
    for grid_row in range(len(tops)):
        for bin_row in range(SPATIAL_BINS):
            top = tops[grid_row] + bin_row * bin_size
            ring_index = top % len(bin_rows)
            if buffered_tops[ring_index] != top:
                buffered_tops[ring_index] = top
                start_row = max(top - radius, 0)
                stop_row = min(top - radius + len(taps), height)
                for row in range(max(start_row, next_plane_row), stop_row):
                    _compute_polar_gradient(image, row, magnitude, direction)
                    _split_by_orientation(magnitude, direction, planes[row % len(planes), radius * ORIENTATIONS :])
                next_plane_row = max(next_plane_row, stop_row)
                for row in range(start_row, stop_row):
                    plane_offsets[row - start_row] = row % len(planes) * planes.shape[1]
                for start in range(0, planes.shape[1], WIDTH):
                    total = broadcast_scalar(0)
                    for i in range(stop_row - start_row):
                        tap = broadcast_scalar(taps[start_row - top + radius + i])
                        total = total + tap * load_vector(planes, plane_offsets[i] + start)
                    store_vector(smoothed, start, total)
                _filter_columns(smoothed, bin_columns, taps, bin_rows[ring_index])
            source = bin_rows[ring_index]
            for grid_column in range(len(lefts)):
                for bin_column in range(SPATIAL_BINS):
                    source_offset = np.uint64((lefts[grid_column] + bin_column * bin_size) * ORIENTATIONS)
                    target_offset = (bin_row * SPATIAL_BINS + bin_column) * ORIENTATIONS
                    for i in range(ORIENTATIONS):
                        descriptors[grid_row, grid_column, target_offset + i] = source[source_offset + np.uint64(i)]
        for grid_column in range(len(lefts)):
            _normalise_descriptor(descriptors[grid_row, grid_column], floor)
    return descriptors


@compile_kernel
def _find_bin_columns(lefts: IntArray, bin_size: int, width: int) -> IntArray:
    """Return the first columns of runs of eight that cover every column in which a spatial bin starts."""
    is_bin_start = np.zeros(width, np.int64)
    columns = np.empty(width, np.int64)
    for left in lefts:
        for bin_column in range(SPATIAL_BINS):
            is_bin_start[left + bin_column * bin_size] = 1
    count = 0
    for column in range(width):
        if is_bin_start[column] and (count == 0 or column >= columns[count - 1] + WIDTH // ORIENTATIONS):
            columns[count] = column
            count += 1
    return columns[:count]


@compile_inline_kernel
def _filter_columns(smoothed: FloatArray, columns: IntArray, taps: FloatArray, output: FloatArray) -> None:
    """Filter along the row, in runs of eight columns."""
    for column in columns:
        total = broadcast_scalar(0)
        for i in range(len(taps)):
            total = total + broadcast_scalar(taps[i]) * load_vector(smoothed, (column + i) * ORIENTATIONS)
        store_vector(output, column * ORIENTATIONS, total)


def dense_sift(image: ArrayLike, bin_size: int = 4, step: int = 6) -> FloatArray:
    """Compute SIFT descriptors on a regular grid.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, 3)
        Grey or RGB values: floats from 0 to 1, or unsigned integers over their type's range.
    bin_size : int, default=4
        The size of each of a descriptor's 4×4 spatial bins, in pixels.
    step : int, default=6
        The grid's spacing, in pixels. Descriptor (i, j) has its top-left corner at pixel (i·step, j·step).

    Returns
    -------
    float32 array of shape (row_count, column_count, 128)
        Each descriptor is ordered by bin row, bin column and orientation. It has unit length, except that it shrinks
        toward zero where the contrast is at the level of noise.

    Raises
    ------
    InputError
        If `image` is not grey or RGB, is not finite, or has an axis shorter than 4·`bin_size`, or if `bin_size` or
        `step` is less than 1.
    """
    pixels = np.asarray(image)
    if pixels.ndim != 2 and pixels.shape[2:] != (3,):
        raise InputError(f"image must be a grey or RGB array; got shape {pixels.shape}.")
    if bin_size < 1 or step < 1:
        raise InputError(f"bin_size and step must be at least 1; got bin_size={bin_size} and step={step}.")
    patch_size = SPATIAL_BINS * bin_size
    if min(pixels.shape[:2]) < patch_size:
        raise InputError(
            f"image must be at least {patch_size} pixels high and wide for bin_size={bin_size}; "
            f"got shape {pixels.shape}."
        )
    grey = convert_to_grey(np.ascontiguousarray(pixels, np.float32))
    if not np.isfinite(grey.sum()):
        raise InputError("image contains NaN or infinity; replace those pixels with finite values.")
    white_level = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    tops, lefts = (np.arange(0, length - patch_size + 1, step) for length in grey.shape)
    return compute_sift(grey, tops, lefts, bin_size, CONTRAST_FLOOR * white_level)
