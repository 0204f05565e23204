"""A pixel's context: the dense extractor's responses and tones, pooled over a radius that doubles at each level.

Level ``n`` has one cell for each ``2 ** n`` pixels a side, and a pixel's feature vector interpolates every level.
Level 0 has only tones and their contrasts, which locate edges and thin lines.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from dtex.array_types import BoolArray, FloatArray, IntArray
from dtex.features.filter_bank.dense import (
    RESPONSE_RADIUS,
    DensePyramid,
    compute_pooling_radius,
    halve_planes,
    pool_planes,
)
from dtex.features.filter_bank.responses import FILTER_COUNT, GREY_FILTER_COUNT, Filter

MAX_LEVEL = 5
#: A block of an image gives the image's own features if it starts at a multiple of this many pixels.
GRID_STEP = 2**MAX_LEVEL
_FILTERED_OCTAVE_COUNT = 4
_RESPONSE_SIGMA = 1.0  # in cells, as are the next two
_CENTRE_SIGMA = 1.6
_SURROUND_SIGMA = 3.2
_BIN_COUNT = 6
_MIN_BIN_SHARE = 0.003
_FINE_SIGMAS = (0.8, _CENTRE_SIGMA, _SURROUND_SIGMA)


class FeatureKind(IntEnum):
    """What a feature measures."""

    LUMA = 0  # the three tones, in the order of a pyramid's planes
    RED_BLUE = auto()
    GREEN_MAGENTA = auto()
    CONTRAST = auto()  # of a tone with its surround
    ISOTROPIC_RESPONSE = auto()
    ORIENTED_RESPONSE = auto()
    HISTOGRAM = auto()  # the root of the local share of a range of luma, which shows a mixture of dark and light
    TOKEN = auto()  # a component of a backbone's token


class ContextFeatures(NamedTuple):
    """The features of every pixel of an image.

    Attributes
    ----------
    levels : list of ndarray of float32, shape (feature_count, padded_height >> level, padded_width >> level)
    kinds : list of ndarray of int, shape (feature_count,)
        The `FeatureKind` of each level's features.
    is_transparent : ndarray of bool, shape (height, width), or None
    """

    levels: list[FloatArray]
    kinds: list[IntArray]
    is_transparent: BoolArray | None

    def append_tokens(self, level: int, tokens: FloatArray) -> None:
        """Add planes of a backbone's tokens to a level."""
        self.levels[level] = np.concatenate([self.levels[level], tokens])
        self.kinds[level] = np.append(self.kinds[level], np.full(len(tokens), FeatureKind.TOKEN))

    def sample_vectors(self, ys: IntArray, xs: IntArray) -> FloatArray:
        """Return the feature vectors of these pixels, of shape (pixel_count, feature_count), finest level first."""
        return np.hstack([_interpolate_cells(planes, 2**level, ys, xs).T for level, planes in enumerate(self.levels)])


def compute_context_features(pixels: FloatArray, max_level: int, *, has_colour: bool) -> ContextFeatures:
    """Compute the levels up to `max_level` for an image whose values are from 0 to 1, or NaN where transparent."""
    pyramid = DensePyramid(pixels, MAX_LEVEL, has_colour=has_colour)
    tone_kinds = np.arange(len(pyramid.planes[0]))
    contrast_kinds = np.full(len(tone_kinds), FeatureKind.CONTRAST)
    filters = np.arange(FILTER_COUNT if has_colour else GREY_FILTER_COUNT)
    is_oriented = (filters >= Filter.X) & (filters <= Filter.ANTIDIAGONAL)
    response_kinds = np.where(is_oriented, FeatureKind.ORIENTED_RESPONSE, FeatureKind.ISOTROPIC_RESPONSE)

    levels = [_compute_fine_level(pyramid.planes[0])]
    kinds = [np.concatenate([tone_kinds, *[contrast_kinds] * len(_FINE_SIGMAS)])]
    responses: list[FloatArray] = []  # of each octave so far, pooled at the current level
    histograms = _compute_soft_bins(pyramid.planes[1][0])
    for level in range(1, max_level + 1):
        responses = [halve_planes(planes) for planes in responses]
        if level <= _FILTERED_OCTAVE_COUNT:
            responses.append(pyramid.compute_responses(level - 1))
        responses = [pool_planes(planes, _RESPONSE_SIGMA) for planes in responses]
        tones = pyramid.planes[level] if level < MAX_LEVEL else halve_planes(pyramid.planes[-1])
        centres = pool_planes(tones, _CENTRE_SIGMA)
        parts = [(centres, tone_kinds), (centres - pool_planes(tones, _SURROUND_SIGMA), contrast_kinds)]
        parts += [(np.log(planes), response_kinds) for planes in responses]  # a change of contrast is then an offset
        if level > 1:
            histograms = pool_planes(halve_planes(histograms), _RESPONSE_SIGMA)
            parts.append((np.sqrt(histograms + _MIN_BIN_SHARE), np.full(_BIN_COUNT, FeatureKind.HISTOGRAM)))
        levels.append(np.concatenate([planes for planes, _ in parts]))
        kinds.append(np.concatenate([part_kinds for _, part_kinds in parts]))
    return ContextFeatures(levels, kinds, pyramid.is_transparent)


def compute_context_radius(max_level: int) -> int:
    """Return the distance in pixels beyond which a pixel affects no feature vector up to `max_level`."""
    response_radius = 0
    for level in range(1, max_level + 1):
        if level <= _FILTERED_OCTAVE_COUNT:
            response_radius = max(response_radius, RESPONSE_RADIUS << (level - 1))
        response_radius += compute_pooling_radius(_RESPONSE_SIGMA) << level
    interpolation_radius = 2 << max_level
    return max(response_radius, compute_pooling_radius(_SURROUND_SIGMA) << max_level) + interpolation_radius


def _compute_fine_level(tones: FloatArray) -> FloatArray:
    """Return the smoothed tones, and the difference between each blur and the next."""
    planes = np.empty((1 + len(_FINE_SIGMAS), *tones.shape), np.float32)
    finer = tones
    for index, sigma in enumerate(_FINE_SIGMAS):
        coarser = pool_planes(tones, sigma)
        np.subtract(finer, coarser, out=planes[index + 1])
        if index == 0:
            planes[0] = coarser
        finer = coarser
    return planes.reshape(-1, *tones.shape[1:])


def _compute_soft_bins(log_luma: FloatArray) -> FloatArray:
    """Share each pixel between the two nearest of `_BIN_COUNT` evenly spaced values of luma."""
    positions = np.minimum(np.exp(log_luma), 1) * (_BIN_COUNT - 1)
    return np.maximum(1 - np.abs(positions - np.arange(_BIN_COUNT, dtype=np.float32)[:, None, None]), 0)


def _interpolate_cells(planes: FloatArray, stride: int, ys: IntArray, xs: IntArray) -> FloatArray:
    """Return each plane's bilinear interpolation at the centres of these pixels."""
    (top, bottom, y_fractions), (left, right, x_fractions) = (
        _locate_cells(coordinates, stride, length)
        for coordinates, length in zip((ys, xs), planes.shape[1:], strict=True)
    )
    upper = planes[:, top, left] * (1 - x_fractions) + planes[:, top, right] * x_fractions
    lower = planes[:, bottom, left] * (1 - x_fractions) + planes[:, bottom, right] * x_fractions
    return np.asarray(upper * (1 - y_fractions) + lower * y_fractions, np.float32)


def _locate_cells(coordinates: IntArray, stride: int, length: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the cells before and after each pixel along one axis, and the weight of the second."""
    positions = np.clip((coordinates + 0.5) / stride - 0.5, 0, length - 1)
    before = positions.astype(np.int64)
    return before, np.minimum(before + 1, length - 1), (positions - before).astype(np.float32)
