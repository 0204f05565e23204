"""The features that anomaly detection models: the dense extractor's responses, pooled in several shapes.

A level is one octave with one pooling window. Every operation is local, so a block of an image gives the image's own
values further than `MARGIN` from the block's edges, if it starts at a multiple of `ALIGNMENT`.
"""

from collections.abc import Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray
from dtex.features.filter_bank.dense import DensePyramid, compute_pooling_radius, halve_planes, pool_planes
from dtex.features.filter_bank.responses import FILTER_COUNT, GREY_FILTER_COUNT


class Level(NamedTuple):
    """An octave, and the standard deviations of a Gaussian pooling window in that octave's cells."""

    octave: int
    sigma_x: float
    sigma_y: float


LEVELS = (
    Level(0, 0.5, 0.5),  # pits
    Level(0, 0.3, 3),  # faint vertical lines
    Level(0, 3, 0.3),  # faint horizontal lines
    Level(0, 2, 2),  # changes of texture
    Level(1, 1.2, 1.2),
    Level(2, 1.2, 1.2),
)
#: The side of a cell of a score grid, in pixels.
CELL_SIZE = 4
ALIGNMENT = 16
#: Covers the coarsest filter, the surround of the features, that of the distances, and the final smoothing.
MARGIN = 432

_OCTAVE_COUNT = 3
_PYRAMID_OCTAVE_COUNT = 4  # pads the image to a multiple of `ALIGNMENT`
_SURROUND_SIGMA = 4.0  # in cells of `ALIGNMENT` pixels
_SURFACE_SIGMA = 2.0
_SURROUND_WEIGHT = 0.85  # 1 would hide a defect that is wider than the surround
_RESPONSE_FLOOR = 0.02


def count_features(*, has_colour: bool) -> tuple[int, int]:
    """Return the lengths of a level's feature vector and of a surface's."""
    filter_count = FILTER_COUNT if has_colour else GREY_FILTER_COUNT
    tone_count = 3 if has_colour else 1
    return filter_count + tone_count, _OCTAVE_COUNT * filter_count + tone_count


def compute_grid_shape(image_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the numbers of rows and columns of cells that cover an image."""
    return ceil(image_shape[0] / CELL_SIZE), ceil(image_shape[1] / CELL_SIZE)


def enlarge_planes(planes: FloatArray, factor: int) -> FloatArray:
    """Interpolate each plane of an array of shape (plane_count, height, width) bilinearly."""
    plane_count, height, width = planes.shape
    enlarged = np.empty((plane_count, height * factor, width * factor), np.float32)
    for plane, output in zip(planes, enlarged, strict=True):
        cv2.resize(plane, output.shape[::-1], output)
    return enlarged


def compute_surround(planes: FloatArray, cell_size: int, sigma: float = _SURROUND_SIGMA) -> FloatArray:
    """Return wide local means, on cells of `ALIGNMENT` pixels, of planes whose cells have `cell_size` pixels."""
    while cell_size < ALIGNMENT:
        planes = halve_planes(planes)
        cell_size *= 2
    return pool_planes(planes, sigma)


def get_cell_size(octave: int) -> int:
    """Return the side of the cells at which an octave's levels have feature vectors, in pixels."""
    return max(CELL_SIZE, 2 << octave)


class LevelFeatures:
    """An image's features at each of `LEVELS`.

    Parameters
    ----------
    pixels : ndarray of float32, shape (height, width) or (height, width, 3)
        Values from 0 to 1, or NaN where transparent.
    has_colour : bool
        Whether to give colour features.

    Attributes
    ----------
    is_opaque : ndarray of bool, shape (row_count, column_count)
        Whether each cell of the score grid has an opaque pixel.
    surface : ndarray of float32, shape (feature_count, padded_height // ALIGNMENT, padded_width // ALIGNMENT)
        The wide means of every octave's responses, and then of the tones. They identify the kind of surface.
    """

    def __init__(self, pixels: FloatArray, *, has_colour: bool) -> None:
        pyramid = DensePyramid(pixels, _PYRAMID_OCTAVE_COUNT, has_colour=has_colour)
        self.pixels = pixels
        self.has_colour = has_colour
        self._filter_count = FILTER_COUNT if has_colour else GREY_FILTER_COUNT
        self._planes = [_compute_octave_planes(pyramid, octave) for octave in range(_OCTAVE_COUNT)]
        *finer_means, coarsest_means = (
            self._compress_responses(compute_surround(planes, get_cell_size(octave), _SURFACE_SIGMA))
            for octave, planes in enumerate(self._planes)
        )
        self.surface = np.concatenate([*(means[: self._filter_count] for means in finer_means), coarsest_means])
        self.is_opaque: BoolArray = np.ones(compute_grid_shape(pixels.shape), bool)
        if pyramid.is_transparent is not None:
            kernel = np.ones((CELL_SIZE, CELL_SIZE), np.uint8)
            eroded = cv2.erode(pyramid.is_transparent.view(np.uint8), kernel, anchor=(0, 0))
            self.is_opaque = eroded[::CELL_SIZE, ::CELL_SIZE] == 0

    def iterate_levels(self) -> Iterator[FloatArray]:
        """Yield each level's features, of shape (feature_count, height, width). They cover the padded image."""
        for octave, levels in groupby(LEVELS, key=lambda level: level.octave):
            cell_size = get_cell_size(octave)
            surround = self._compress_responses(compute_surround(self._planes[octave], cell_size))
            reference = enlarge_planes(_SURROUND_WEIGHT * surround, ALIGNMENT // cell_size)
            for level in levels:
                features = self._compress_responses(_pool_level(self._planes[octave], level))
                features -= reference
                yield features

    def _compress_responses(self, planes: FloatArray) -> FloatArray:
        """Take the logarithm of the responses in place, so that a change of contrast is an offset."""
        responses = planes[: self._filter_count]
        responses += _RESPONSE_FLOOR
        np.log(responses, out=responses)
        return planes


def _compute_octave_planes(pyramid: DensePyramid, octave: int) -> FloatArray:
    """Return an octave's responses and tones, on its cells."""
    responses = pyramid.compute_responses(octave)
    if octave == 0:
        responses = halve_planes(responses)
    return np.concatenate([responses, pyramid.planes[get_cell_size(octave).bit_length() - 1]])


def _pool_level(planes: FloatArray, level: Level) -> FloatArray:
    x_kernel, y_kernel = (
        cv2.getGaussianKernel(2 * compute_pooling_radius(sigma) + 1, sigma, cv2.CV_32F)
        for sigma in (level.sigma_x, level.sigma_y)
    )
    pooled = np.empty_like(planes)
    for plane, output in zip(planes, pooled, strict=True):
        cv2.sepFilter2D(plane, -1, x_kernel, y_kernel, output, borderType=cv2.BORDER_REFLECT)
    return pooled
