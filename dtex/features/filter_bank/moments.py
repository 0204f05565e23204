"""Sums of the filter responses' products and powers over grid cells, from which any region's statistics follow.

A cell's sums are one flat array: the lower triangle of the products of a constant 1 and every response, then each
response's high powers. A filter's response is term ``1 + 2 * filter + octave`` of that triangle. Octave 0 is the
image, averaged over blocks of 2×2 responses, and octave 1 is its half-size copy.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.features.filter_bank.responses import (
    FILTER_COUNT,
    Filter,
    allocate_planes,
    compute_log_ratios,
    count_filters,
    write_responses,
)
from dtex.features.grid import compute_cell_edges
from dtex.features.transparency import compute_transparency_mask, fill_by_reflection, has_transparency
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import LANES, allocate_aligned_zeros, broadcast_lanes, load_lanes, round_up, store_vector, sum_lanes

#: The powers of a response that `find_power_indices` locates.
POWERS = (2, 4, 8, 16)
_TERM_COUNT = 1 + 2 * FILTER_COUNT
_PRODUCT_COUNT = _TERM_COUNT * (_TERM_COUNT + 1) // 2
_HIGH_POWER_COUNT = 3
_SUM_COUNT = _PRODUCT_COUNT + _HIGH_POWER_COUNT * 2 * FILTER_COUNT
_MAX_BLOCK_SIZE = 640  # positions whose terms are multiplied together, and stay in the cache
_TILE_SIZE = 3  # terms along each side of a tile of products, which stays in registers


def _list_terms(filters: Sequence[Filter]) -> IntArray:
    return np.array([1 + 2 * index + octave for index in filters for octave in range(2)])


def find_product_indices(filters: Sequence[Filter]) -> IntArray:
    """Return the square matrix of the indices of the products of a constant 1 and these filters at both octaves."""
    terms = np.concatenate([[0], _list_terms(filters)])
    rows = np.maximum.outer(terms, terms)
    return rows * (rows + 1) // 2 + np.minimum.outer(terms, terms)


def find_power_indices(filters: Sequence[Filter]) -> IntArray:
    """Return the indices of these filters' `POWERS` at both octaves, of shape (2 * len(filters), len(POWERS))."""
    products = find_product_indices(filters)
    high_powers = _PRODUCT_COUNT + _HIGH_POWER_COUNT * (_list_terms(filters)[:, None] - 1) + range(_HIGH_POWER_COUNT)
    return np.column_stack([products.diagonal()[1:], high_powers])


def compute_cell_moments(images: FloatArray, row_count: int, column_count: int) -> FloatArray:
    """Sum the products and powers of the filter responses in each cell of a grid.

    Parameters
    ----------
    images : ndarray of float32, shape (image_count, height, width) or (image_count, height, width, 3)
        Values from 0 to 1. A single image may be NaN where it is transparent. Each side is at least 2, and an odd side
        loses its last pixel.
    row_count, column_count : int
        The size of the grid.

    Returns
    -------
    ndarray of float32, shape (image_count, row_count, column_count, sum_count)
        The sums over the opaque blocks of 2×2 pixels, the first being their number. Colour filters give 0 on a grey
        image.
    """
    sums = np.zeros((len(images), row_count, column_count, _SUM_COUNT), np.float32)
    height = images.shape[1] // 2
    width = images.shape[2] // 2
    # The last row is padding, because a cell's last vector may extend beyond the row above it.
    opacity = np.ones((height + 1, round_up(width, LANES)), np.float32)[:height]
    if has_transparency(images):
        mask = compute_transparency_mask(images[0]).view(np.uint8)
        dilated = cv2.dilate(mask, np.ones((2, 2), np.uint8), anchor=(0, 0))
        opacity[:, :width] = dilated[: 2 * height : 2, : 2 * width : 2] == 0
        if not opacity[:, :width].any():
            return sums
        # Leaving out every response that touches a hole would leave none in a narrow strip.
        images = images.copy()
        fill_by_reflection(images[0])
    row_edges = compute_cell_edges(height, row_count)
    column_edges = compute_cell_edges(width, column_count)
    _sum_cells(images.reshape(*images.shape[:3], -1), opacity, row_edges, column_edges, sums)
    return sums


@compile_kernel
def _sum_cells(
    images: FloatArray, opacity: FloatArray, row_edges: IntArray, column_edges: IntArray, sums: FloatArray
) -> None:
    image_count, height, width, channel_count = images.shape
    filter_count = count_filters(channel_count)
    planes = allocate_planes(channel_count, height, width)
    responses = np.empty((2 * filter_count + 1, opacity.size), np.float32)[:-1].reshape(2, filter_count, *opacity.shape)
    halved = np.empty((channel_count, height // 2, width // 2), np.float32)
    # An odd number of cache lines in a row spreads the terms over the cache's sets.
    term_length = round_up(max(_MAX_BLOCK_SIZE, width // 2) + LANES, 32) + 16
    terms = allocate_aligned_zeros(round_up(1 + 2 * filter_count, _TILE_SIZE), term_length)
    products = np.empty((len(terms), len(terms)), np.float32)
    for image_index in range(image_count):
        channels = compute_log_ratios(images[image_index])
        _average_blocks(channels, halved)
        for octave in range(2):
            write_responses(halved if octave else channels, 2 - octave, planes, responses[octave])
        for cell_row in range(len(row_edges) - 1):
            for cell_column in range(len(column_edges) - 1):
                left = column_edges[cell_column]
                cell_width = column_edges[cell_column + 1] - left
                block_height = max(1, _MAX_BLOCK_SIZE // max(cell_width, 1))
                for top in range(row_edges[cell_row], row_edges[cell_row + 1], block_height):
                    bottom = min(top + block_height, row_edges[cell_row + 1])
                    length = _gather_terms(responses, opacity, top, bottom, left, cell_width, terms)
                    _multiply_terms(terms, length, products)
                    _add_moments(
                        terms, 1 + 2 * filter_count, length, products, sums[image_index, cell_row, cell_column]
                    )


@compile_inline_kernel
def _average_blocks(channels: FloatArray, halved: FloatArray) -> None:
    for channel in range(len(halved)):
        for y in range(halved.shape[1]):
            upper = channels[channel, 2 * y]
            lower = channels[channel, 2 * y + 1]
            for x in range(halved.shape[2]):
                total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                halved[channel, y, x] = np.float32(0.25) * total


@compile_inline_kernel
def _gather_terms(
    responses: FloatArray, opacity: FloatArray, top: int, bottom: int, left: int, width: int, terms: FloatArray
) -> int:
    """Copy a rectangle's opacity, and its responses times that, into the rows of `terms`. Return their length."""
    length = (bottom - top) * width
    for term in range(1 + 2 * responses.shape[1]):
        source = responses[(term - 1) % 2, (term - 1) // 2] if term else opacity
        output = terms[term]
        for y in range(top, bottom):
            start = y * opacity.shape[1] + left
            # The next row overwrites what a row's last vector has copied in excess.
            for x in range(0, width, LANES):
                values = load_lanes(source, start + x) * load_lanes(opacity, start + x)
                store_vector(output, (y - top) * width + x, values)
        store_vector(output, length, broadcast_lanes(0))
    return length


@compile_inline_kernel
def _add_tile_row(totals: tuple[Any, Any, Any], values: Any, columns: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    return totals[0] + values * columns[0], totals[1] + values * columns[1], totals[2] + values * columns[2]


@compile_inline_kernel
def _load_terms(terms: FloatArray, first_term: int, start: int) -> tuple[Any, Any, Any]:
    stride = terms.shape[1]
    offset = first_term * stride + start
    return load_lanes(terms, offset), load_lanes(terms, offset + stride), load_lanes(terms, offset + 2 * stride)


@compile_inline_kernel
def _multiply_terms(terms: FloatArray, length: int, products: FloatArray) -> None:
    """Write the lower triangle of ``terms[:, :length] @ terms[:, :length].T``."""
    zero = broadcast_lanes(0)
    for row in range(0, len(terms), _TILE_SIZE):
        for column in range(0, row + 1, _TILE_SIZE):
            first = second = third = (zero, zero, zero)
            for start in range(0, length, LANES):
                rows = _load_terms(terms, row, start)
                columns = _load_terms(terms, column, start)
                first = _add_tile_row(first, rows[0], columns)
                second = _add_tile_row(second, rows[1], columns)
                third = _add_tile_row(third, rows[2], columns)
            for i in range(_TILE_SIZE):
                products[row, column + i] = sum_lanes(first[i])
                products[row + 1, column + i] = sum_lanes(second[i])
                products[row + 2, column + i] = sum_lanes(third[i])


@compile_inline_kernel
def _add_moments(terms: FloatArray, term_count: int, length: int, products: FloatArray, sums: FloatArray) -> None:
    for row in range(term_count):
        triangle_row = sums[row * (row + 1) // 2 :]
        for column in range(row + 1):
            triangle_row[column] += products[row, column]
    for term in range(1, term_count):
        fourth_sums = eighth_sums = sixteenth_sums = broadcast_lanes(0)
        for start in range(0, length, LANES):
            values = load_lanes(terms[term], start)
            square = values * values
            fourth = square * square
            eighth = fourth * fourth
            fourth_sums += fourth
            eighth_sums += eighth
            sixteenth_sums += eighth * eighth
        first_index = _PRODUCT_COUNT + _HIGH_POWER_COUNT * (term - 1)
        sums[first_index] += sum_lanes(fourth_sums)
        sums[first_index + 1] += sum_lanes(eighth_sums)
        sums[first_index + 2] += sum_lanes(sixteenth_sums)
