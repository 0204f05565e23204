"""Resample a rectangle with fractional edges from an image that is read block by block.

OpenCV and Pillow need the entire input in memory, which a coarse view of a slide cannot have.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from dtex.array_types import DoubleArray, FloatArray
from dtex.images.blocks import split_into_blocks
from dtex.images.geometry import Box, Shape

_CUBIC_SHARPNESS = -0.75  # as in OpenCV
# A pyramid's level sizes are rounded, so a level that matches the output is slightly too fine or too coarse.
SCALE_TOLERANCE = 0.01


class AxisMapping(NamedTuple):
    """The part of one axis of the input that is resampled, in input pixels, and the lengths of both axes."""

    start: float
    stop: float
    input_length: int
    output_length: int


def resample_region(
    read_block: Callable[[Box], FloatArray], chunk_shape: Shape, y_mapping: AxisMapping, x_mapping: AxisMapping
) -> FloatArray:
    """Resample a rectangle, by area where it shrinks and by cubic interpolation elsewhere.

    Parameters
    ----------
    read_block : callable
        Returns the input's pixels in a box, in a new array of shape (height, width) or (height, width, 3).
    chunk_shape : tuple of int
        The grid that the blocks are aligned with.
    y_mapping, x_mapping : AxisMapping

    Returns
    -------
    ndarray of float32, shape (height, width) or (height, width, 3)
        Values from 0 to 1, from the opaque input pixels. An output pixel is NaN if half of its weight is transparent.
    """
    top, y_weights = _compute_weights(y_mapping)
    left, x_weights = _compute_weights(x_mapping)
    output_shape = (y_mapping.output_length, x_mapping.output_length)
    sums = None
    transparent_weights = None
    for box in split_into_blocks(Box(left, top, x_weights.shape[1], y_weights.shape[1]), chunk_shape):
        block = np.atleast_3d(read_block(box))
        rows, block_y_weights = _slice_weights(y_weights, box.y - top, box.height)
        columns, block_x_weights = _slice_weights(x_weights, box.x - left, box.width)
        is_transparent = np.isnan(block[..., :1])
        if is_transparent.any():
            np.copyto(block, 0, where=is_transparent)
            if transparent_weights is None:
                transparent_weights = np.zeros((*output_shape, 1), np.float32)
            transparency = is_transparent.astype(np.float32)
            transparent_weights[rows, columns] += _apply_weights(transparency, block_y_weights, block_x_weights)
        if sums is None:
            sums = np.zeros((*output_shape, block.shape[2]), np.float32)
        sums[rows, columns] += _apply_weights(block, block_y_weights, block_x_weights)

    assert sums is not None
    if transparent_weights is not None:
        sums /= np.where(transparent_weights < 0.5, 1 - transparent_weights, np.nan)
    np.clip(sums, 0, 1, out=sums)
    return sums[..., 0] if sums.shape[2] == 1 else sums


def _compute_weights(mapping: AxisMapping) -> tuple[int, Any]:
    """Return the first input index that is used, and a sparse matrix of shape (output_length, used_length)."""
    step = (mapping.stop - mapping.start) / mapping.output_length
    starts = mapping.start + step * np.arange(mapping.output_length)[:, np.newaxis]
    if step > 1 + SCALE_TOLERANCE:
        indices = np.floor(starts) + np.arange(math.ceil(step) + 1)
        weights = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
        weights = weights.clip(0) / step
    else:
        centres = starts + step / 2 - 0.5
        indices = np.floor(centres) + np.arange(-1, 3)
        weights = _evaluate_cubic_kernel(np.abs(indices - centres))
    is_used = np.abs(weights) > 1e-9
    output_indices = np.nonzero(is_used)[0]
    input_indices = indices[is_used].clip(0, mapping.input_length - 1).astype(np.int64)
    first_index = int(input_indices.min())
    entries = (weights[is_used].astype(np.float32), (output_indices, input_indices - first_index))
    return first_index, sparse.csc_array(entries)


def _evaluate_cubic_kernel(distances: DoubleArray) -> DoubleArray:
    inner = ((_CUBIC_SHARPNESS + 2) * distances - (_CUBIC_SHARPNESS + 3)) * distances**2 + 1
    outer = _CUBIC_SHARPNESS * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, inner, outer)


def _slice_weights(weights: Any, start: int, length: int) -> tuple[slice, Any]:
    """Return the output indices that `length` input pixels from `start` contribute to, and their weights."""
    columns = weights[:, start : start + length]
    outputs = slice(int(columns.indices.min()), int(columns.indices.max()) + 1)
    return outputs, columns.tocsr()[outputs]


def _apply_weights(block: FloatArray, y_weights: Any, x_weights: Any) -> FloatArray:
    height, width, band_count = block.shape
    rows = (y_weights @ block.reshape(height, -1)).reshape(-1, width, band_count)
    columns = x_weights @ rows.swapaxes(0, 1).reshape(width, -1)
    return columns.reshape(len(columns), -1, band_count).swapaxes(0, 1)
