"""The dense extractor: filter responses and tones at every position, on which segmentation and detection both stand.

Every operation is local, and each octave's grid starts at the image's corner. A block of an image therefore gives the
image's own values, away from the block's edges, if it starts at a multiple of ``2 ** octave_count`` pixels.
"""

from math import ceil

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray
from dtex.features.filter_bank.responses import compute_log_planes, compute_octave_responses
from dtex.features.greyscale import convert_to_grey
from dtex.features.transparency import compute_transparency_mask, fill_by_reflection, has_transparency

#: The pixels that an image needs along each side.
MIN_DENSE_SIZE = 12
#: The distance, in an octave's own pixels, beyond which a pixel does not affect a response.
RESPONSE_RADIUS = 8
_SIGMAS_PER_RADIUS = 2.5


class DensePyramid:
    """An image's logarithm at each octave, with its filter responses on demand.

    Parameters
    ----------
    pixels : ndarray of float32, shape (height, width) or (height, width, 3)
        Values from 0 to 1, or NaN where transparent.
    octave_count : int
    has_colour : bool
        Whether to give colour features, whatever the shape of `pixels`.

    Attributes
    ----------
    is_transparent : ndarray of bool, shape (height, width), or None
        None if every pixel is opaque. Transparent pixels are filled with a reflection of the opaque ones.
    planes : list of ndarray of float32, shape (1 or 3, padded_height >> octave, padded_width >> octave)
        The logarithms of luma and of two opponent ratios. The image is padded by reflection, below and to the right,
        to a multiple of ``2 ** octave_count`` pixels.
    """

    def __init__(self, pixels: FloatArray, octave_count: int, *, has_colour: bool) -> None:
        self.is_transparent: BoolArray | None = None
        if has_transparency(pixels):
            self.is_transparent = compute_transparency_mask(pixels)
            pixels = np.zeros_like(pixels) if self.is_transparent.all() else pixels.copy()
            fill_by_reflection(pixels)
        if not has_colour:
            pixels = convert_to_grey(pixels)
        bottom, right = (-length % 2**octave_count for length in pixels.shape[:2])
        planes = compute_log_planes(np.asarray(cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REFLECT)))
        if has_colour and len(planes) == 1:
            planes = np.pad(planes, ((0, 2), (0, 0), (0, 0)))  # both ratios of a grey pixel are 1
        self.planes = [planes]
        for _ in range(octave_count - 1):
            self.planes.append(halve_planes(self.planes[-1]))

    def compute_responses(self, octave: int, stride: int = 2) -> FloatArray:
        """Return the square root of each `Filter`'s response, averaged over blocks of `stride` (1 or 2) pixels.

        The shape is (filter_count, padded_height >> octave // stride, padded_width >> octave // stride).
        """
        return compute_octave_responses(self.planes[octave], stride)


def halve_planes(planes: FloatArray) -> FloatArray:
    """Average each block of 2×2 values in an array of shape (plane_count, even height, even width)."""
    plane_count, height, width = planes.shape
    size = (width // 2, plane_count * height // 2)
    halved = cv2.resize(planes.reshape(-1, width), size, interpolation=cv2.INTER_AREA)
    return np.asarray(halved, np.float32).reshape(plane_count, height // 2, width // 2)


def compute_pooling_radius(sigma: float) -> int:
    """Return the distance beyond which a value does not affect the result of `pool_planes`."""
    return ceil(_SIGMAS_PER_RADIUS * sigma)


def pool_planes(planes: FloatArray, sigma: float) -> FloatArray:
    """Blur each plane of an array of shape (plane_count, height, width) with a Gaussian, reflecting at the edges."""
    size = 2 * compute_pooling_radius(sigma) + 1
    pooled = np.empty(planes.shape, np.float32)
    for plane, output in zip(planes, pooled, strict=True):
        cv2.GaussianBlur(plane, (size, size), sigma, output, sigma, cv2.BORDER_REFLECT)
    return pooled
