"""Rectified derivative responses of the log image, at one octave.

A plane is a flat array of rows with a reflected margin, so a filter is a sum of shifted slices, with no edge case.
"""

from enum import IntEnum, auto
from math import log
from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtex.array_types import FloatArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.shuffles import add_adjacent_lanes
from dtex.jit.simd import (
    LANES,
    WIDTH,
    allocate_aligned_zeros,
    compute_sqrt,
    load_lanes,
    load_vector,
    round_up,
    store_vector,
)


class Filter(IntEnum):
    """The filters, in the order of their responses. Each response is non-negative."""

    BRIGHT = 0  # the centre minus the surround
    DARK = auto()
    VALLEY = auto()  # the Hessian's larger eigenvalue
    BRIGHT_BLOB = auto()
    DARK_BLOB = auto()  # its smaller eigenvalue
    RIDGE = auto()
    HESSIAN_ANISOTROPY = auto()  # half the difference of the two
    GRADIENT = auto()
    CONVEX_EDGE = auto()  # the second derivative along the edge
    CONCAVE_EDGE = auto()
    GRAIN = auto()  # what the smoothing removes
    CORNER = auto()  # the root of the structure tensor's smaller eigenvalue
    COHERENCE = auto()  # the root of the difference of its eigenvalues
    X = auto()  # the magnitudes of directional derivatives
    Y = auto()
    XX = auto()
    YY = auto()
    DIAGONAL = auto()
    ANTIDIAGONAL = auto()
    RED = auto()  # the centre minus the surround, in two opponent colours
    BLUE = auto()
    GREEN = auto()
    MAGENTA = auto()


FILTER_COUNT = len(Filter)
GREY_FILTER_COUNT = int(Filter.RED)
RESPONSE_OFFSET = 1e-4  # far below one grey level's response; it keeps high powers clear of subnormal numbers

_BLACK = 0.06  # added before the logarithm, so that noise in shadows is not amplified
_COLOUR_GAIN = 3.0  # surfaces vary less in hue than in lightness
_MARGIN = 8  # the radius of the smoothing plus that of the surround
_ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
# The scratch planes. The structure tensor has three, and each further channel has a smoothed plane and a surround.
_UNSMOOTHED, _BUFFER, _TENSOR, _SMOOTHED, _SURROUND = 0, 1, 2, 5, 6


def _create_gaussian_taps(sigma: float, radius: int) -> FloatArray:
    """Return the taps at offsets from 0 to `radius`."""
    taps = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    return (taps / (2 * taps.sum() - 1)).astype(np.float32)


_SMOOTHING_TAPS = _create_gaussian_taps(0.7, 2)
_TENSOR_TAPS = _create_gaussian_taps(1.5, 4)
_SURROUND_TAPS = _create_gaussian_taps(2.5, 6)


def compute_log_planes(pixels: FloatArray) -> FloatArray:
    """Return the logarithms of luma and, for RGB, of two opponent ratios: shape (1 or 3, even height, even width)."""
    return compute_log_ratios(np.ascontiguousarray(np.atleast_3d(pixels)))


def compute_octave_responses(planes: FloatArray, stride: int) -> FloatArray:
    """Compute every filter's response at one octave.

    Parameters
    ----------
    planes : ndarray of float32, shape (1 or 3, height, width)
        The result of `compute_log_planes`, or a reduced copy.
    stride : {1, 2}
        The side of the blocks of pixels over which the responses are averaged.

    Returns
    -------
    ndarray of float32, shape (filter_count, height // stride, width // stride)
        The square root of each response plus `RESPONSE_OFFSET`. One plane has `GREY_FILTER_COUNT` filters, and three
        have `FILTER_COUNT`.
    """
    channel_count, height, width = planes.shape
    responses = np.empty((count_filters(channel_count), height // stride, round_up(width // stride, LANES)), np.float32)
    write_responses(np.ascontiguousarray(planes), stride, allocate_planes(channel_count, height, width), responses)
    return np.ascontiguousarray(responses[:, :, : width // stride])


@register_jitable
def count_filters(channel_count: int) -> int:
    """Return the number of filters for an image of 1 or 3 channels."""
    return GREY_FILTER_COUNT if channel_count == 1 else FILTER_COUNT


@register_jitable
def allocate_planes(channel_count: int, height: int, width: int) -> FloatArray:
    """Return the scratch planes of `write_responses`, for an image of up to this size."""
    return allocate_aligned_zeros(2 * channel_count + 5, _measure_plane(height, width))


@register_jitable
def _measure_plane(height: int, width: int) -> int:
    """Return a plane's length. Filters write whole vectors, and a few columns beyond the last row."""
    return round_up((height + 2 * _MARGIN) * _measure_row(width)) + 2 * WIDTH


@register_jitable
def _measure_row(width: int) -> int:
    return round_up(width + 2 * _MARGIN, LANES)


@compile_inline_kernel
def _compute_log(value: np.float32) -> np.float32:
    """Return the logarithm of a positive normal number, to float32's precision. Unlike `np.log`, this vectorises."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _ROOT_HALF_BITS) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)  # from √½ to √2
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    return np.float32(np.int32(exponent)) * np.float32(log(2)) + ratio * (np.float32(2) + square * series)


@compile_kernel
def compute_log_ratios(pixels: FloatArray) -> FloatArray:
    """Return `compute_log_planes` of 1 or 3 channels: luma, red over blue, and green over both.

    In logarithms, the illuminant is an offset.
    """
    height = pixels.shape[0] // 2 * 2
    width = pixels.shape[1] // 2 * 2
    channels = np.empty((pixels.shape[2], height, width), np.float32)
    black = np.float32(_BLACK)
    for y in range(height):
        line = pixels[y].ravel()
        if len(channels) == 1:
            for x in range(width):
                channels[0, y, x] = max(line[x], np.float32(0)) + black
            continue
        for x in range(width):
            red = max(line[3 * x], np.float32(0)) + black
            green = max(line[3 * x + 1], np.float32(0)) + black
            blue = max(line[3 * x + 2], np.float32(0)) + black
            channels[0, y, x] = np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue
            channels[1, y, x] = red / blue
            channels[2, y, x] = green / np.sqrt(red * blue)
    values = channels.ravel()
    for i in range(len(values)):
        values[i] = _compute_log(values[i])
    return channels


@compile_kernel
def write_responses(channels: FloatArray, block_size: int, planes: FloatArray, responses: FloatArray) -> None:
    """Write the result of `compute_octave_responses` to `responses`, whose rows are padded to whole short vectors.

    `planes` is from `allocate_planes`. The padding receives meaningless values.
    """
    channel_count, height, width = channels.shape
    stride = _measure_row(width)
    length = _measure_plane(height, width)
    buffer = planes[_BUFFER, :length]
    for channel in range(channel_count - 1, -1, -1):  # so that the unsmoothed plane is luma afterwards
        smoothed = planes[_SMOOTHED + 2 * channel]
        _pad_by_reflection(channels[channel], planes[_UNSMOOTHED])
        _blur_plane(planes[_UNSMOOTHED], _SMOOTHING_TAPS, stride, buffer, smoothed)
        _blur_plane(smoothed, _SURROUND_TAPS, stride, buffer, planes[_SURROUND + 2 * channel])
    _write_gradient_products(planes, stride, length)
    for index in range(_TENSOR, _TENSOR + 3):
        _blur_plane(planes[index], _TENSOR_TAPS, stride, buffer, planes[index])

    # The responses of the rows of pixels that make one row of the result, by row, by vector and by filter.
    filter_count, row_count, padded_width = responses.shape
    vector_count = padded_width // LANES * block_size
    rows = allocate_aligned_zeros(block_size * vector_count, FILTER_COUNT * LANES)
    for y in range(row_count):
        for row in range(block_size):
            start = (_MARGIN + y * block_size + row) * stride + _MARGIN
            for index in range(vector_count):
                _write_grey_responses(planes, start + index * LANES, stride, rows[row * vector_count + index])
                _write_contrasts(planes, start + index * LANES, channel_count, rows[row * vector_count + index])
        for filter_index in range(filter_count):
            for x in range(0, padded_width, LANES):
                start = x * block_size * FILTER_COUNT + filter_index * LANES
                values = load_lanes(rows, start)
                if block_size == 2:
                    lower_start = start + vector_count * rows.shape[1]
                    values += load_lanes(rows, lower_start)
                    right = load_lanes(rows, start + rows.shape[1]) + load_lanes(rows, lower_start + rows.shape[1])
                    values = 0.25 * add_adjacent_lanes(values, right)
                roots = compute_sqrt(values + RESPONSE_OFFSET)
                store_vector(responses, (filter_index * row_count + y) * padded_width + x, roots)


@compile_inline_kernel
def _reflect_index(index: int, length: int) -> int:
    if index < 0 or index >= length:
        index %= 2 * length
    return min(index, 2 * length - 1 - index)


@compile_inline_kernel
def _pad_by_reflection(image: FloatArray, plane: FloatArray) -> None:
    height, width = image.shape
    stride = _measure_row(width)
    for y in range(height + 2 * _MARGIN):
        source = image[_reflect_index(y - _MARGIN, height)]
        interior = plane[y * stride + _MARGIN :]
        for x in range(width):
            interior[x] = source[x]
    for offset in range(_MARGIN):
        for x in (-1 - offset, width + offset):
            source_column = _MARGIN + _reflect_index(x, width)
            for start in range(0, (height + 2 * _MARGIN) * stride, stride):
                plane[np.uint64(start + _MARGIN + x)] = plane[np.uint64(start + source_column)]


@compile_kernel
def _blur_plane(source: FloatArray, taps: FloatArray, stride: int, buffer: FloatArray, output: FloatArray) -> None:
    """Filter along both axes, over the length of `buffer`.

    `output` may be `source`, and is meaningless within the radius of an edge.
    """
    for step, start_values, end_values in ((stride, source, buffer), (1, buffer, output)):
        reach = round_up((len(taps) - 1) * step, LANES)
        for start in range(reach, len(buffer) - reach - WIDTH, WIDTH):
            total = taps[0] * load_vector(start_values, start)
            for offset in range(1, len(taps)):
                before = load_vector(start_values, start - offset * step)
                total += taps[offset] * (before + load_vector(start_values, start + offset * step))
            store_vector(end_values, start, total)


@compile_inline_kernel
def _load_plane(planes: FloatArray, index: int, start: int) -> Any:
    return load_lanes(planes, index * planes.shape[1] + start)


@compile_inline_kernel
def _compute_gradient(planes: FloatArray, start: int, stride: int) -> tuple[Any, Any]:
    """Return the central differences of the smoothed luma by x and by y."""
    dx = 0.5 * (_load_plane(planes, _SMOOTHED, start + 1) - _load_plane(planes, _SMOOTHED, start - 1))
    dy = 0.5 * (_load_plane(planes, _SMOOTHED, start + stride) - _load_plane(planes, _SMOOTHED, start - stride))
    return dx, dy


@compile_inline_kernel
def _write_gradient_products(planes: FloatArray, stride: int, length: int) -> None:
    for start in range(stride, length - stride - LANES, LANES):
        dx, dy = _compute_gradient(planes, start, stride)
        store_vector(planes[_TENSOR], start, dx * dx)
        store_vector(planes[_TENSOR + 1], start, dy * dy)
        store_vector(planes[_TENSOR + 2], start, dx * dy)


@compile_inline_kernel
def _store_response(output: FloatArray, filter_index: int, values: Any) -> None:
    store_vector(output, filter_index * LANES, values)


@compile_inline_kernel
def _store_signed_response(output: FloatArray, filter_index: int, values: Any) -> None:
    """Store the positive part of `values` as one filter's response, and the negative part as the next one's."""
    positive_part = max(values, 0)
    _store_response(output, filter_index, positive_part)
    _store_response(output, filter_index + 1, positive_part - values)


@compile_inline_kernel
def _decompose_matrix(xx: Any, yy: Any, xy: Any) -> tuple[Any, Any]:
    """Return the mean of a symmetric matrix's two eigenvalues, and half their difference."""
    difference = 0.5 * (xx - yy)
    return 0.5 * (xx + yy), compute_sqrt(difference * difference + xy * xy)


@compile_inline_kernel
def _write_grey_responses(planes: FloatArray, start: int, stride: int, output: FloatArray) -> None:
    """Write the responses of `LANES` pixels to the filters from `VALLEY` to `ANTIDIAGONAL`."""
    centre = _load_plane(planes, _SMOOTHED, start)
    dx, dy = _compute_gradient(planes, start, stride)
    xx = _load_plane(planes, _SMOOTHED, start + 1) + _load_plane(planes, _SMOOTHED, start - 1) - 2 * centre
    yy = _load_plane(planes, _SMOOTHED, start + stride) + _load_plane(planes, _SMOOTHED, start - stride) - 2 * centre
    xy = 0.5 * (
        _compute_gradient(planes, start + stride, stride)[0] - _compute_gradient(planes, start - stride, stride)[0]
    )
    curvature, anisotropy = _decompose_matrix(xx, yy, xy)
    squared_gradient = dx * dx + dy * dy
    along_edge = (dy * dy * xx - 2 * dx * dy * xy + dx * dx * yy) / (squared_gradient + 1e-8)
    tensor_xx = _load_plane(planes, _TENSOR, start)
    tensor_yy = _load_plane(planes, _TENSOR + 1, start)
    energy, radius = _decompose_matrix(tensor_xx, tensor_yy, _load_plane(planes, _TENSOR + 2, start))

    _store_response(output, Filter.GRAIN.value, abs(_load_plane(planes, _UNSMOOTHED, start) - centre))
    _store_response(output, Filter.X.value, abs(dx))
    _store_response(output, Filter.Y.value, abs(dy))
    _store_response(output, Filter.XX.value, abs(xx))
    _store_response(output, Filter.YY.value, abs(yy))
    _store_response(output, Filter.DIAGONAL.value, 0.5**0.5 * abs(dx + dy))
    _store_response(output, Filter.ANTIDIAGONAL.value, 0.5**0.5 * abs(dx - dy))
    _store_response(output, Filter.GRADIENT.value, compute_sqrt(squared_gradient))
    _store_response(output, Filter.HESSIAN_ANISOTROPY.value, anisotropy)
    _store_signed_response(output, Filter.VALLEY.value, curvature + anisotropy)
    _store_signed_response(output, Filter.DARK_BLOB.value, curvature - anisotropy)
    _store_signed_response(output, Filter.CONVEX_EDGE.value, along_edge)
    _store_response(output, Filter.CORNER.value, compute_sqrt(max(energy - radius, 0)))
    _store_response(output, Filter.COHERENCE.value, compute_sqrt(radius + radius))


@compile_inline_kernel
def _write_contrasts(planes: FloatArray, start: int, channel_count: int, output: FloatArray) -> None:
    """Write the centre minus the surround of `LANES` pixels, in each channel."""
    for channel in range(channel_count):
        contrast = _load_plane(planes, _SMOOTHED + 2 * channel, start) - _load_plane(
            planes, _SURROUND + 2 * channel, start
        )
        if channel:
            _store_signed_response(output, Filter.RED.value + 2 * (channel - 1), _COLOUR_GAIN * contrast)
        else:
            _store_signed_response(output, Filter.BRIGHT.value, contrast)
