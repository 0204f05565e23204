"""Scale raw samples of any type and range to an image: float32 from 0 to 1, NaN where transparent.

`measure_profile` settles what depends on the entire image. `normalise_samples` then scales any region of it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.errors import UnreadableImageError
from dtex.images.samples import RawImage, SampleArray, get_full_scale, iterate_strips
from dtex.images.transparency import find_transparent_pixels, measure_alpha_threshold
from dtex.images.value_range import (
    DEFAULT_NORMALISATION,
    Normalisation,
    RangeStatistics,
    StripReader,
    ValueRange,
    measure_range_statistics,
)

#: Yields the blocks of an image that its statistics come from, each time it is called.
type BlockReader = Callable[[], Iterable[RawImage]]


class ImageProfile(NamedTuple):
    """What is settled once for an image, so that all of its regions are scaled alike. It suits any model.

    Attributes
    ----------
    has_colour : bool
        False for one band, or for three that are equal in every opaque pixel.
    alpha_threshold : float or None
        The alpha at or below which a pixel is transparent, or None if no band is opacity.
    statistics : RangeStatistics
        Of the opaque samples.
    complement_statistics : RangeStatistics or None
        Of their bitwise complements, where zero is white and the maximum of the sample type is black.
    """

    has_colour: bool
    alpha_threshold: float | None
    statistics: RangeStatistics
    complement_statistics: RangeStatistics | None = None

    @property
    def estimated_range(self) -> ValueRange | None:
        """The range that the samples alone suggest, or None if their type fixes it."""
        return (self.complement_statistics or self.statistics).suggested_range


def measure_profile(read_blocks: BlockReader) -> ImageProfile:
    """Settle an image's transparency, value range, and grey or colour.

    Each question reads blocks only until it is answered, so an 8-bit colour image needs only its first block.

    Raises
    ------
    UnreadableImageError
        If the samples are not real numbers, include infinities or are all transparent.
    """
    first_block = next(iter(read_blocks()))
    dtype = first_block.colours.dtype
    if dtype.kind not in "buif":
        raise UnreadableImageError(f"samples of type {dtype} are not brightness values")
    alpha_threshold = measure_alpha_threshold(read_blocks())
    read_strips = partial(_iterate_opaque_strips, read_blocks, alpha_threshold)
    if next(read_strips(), None) is None:
        raise UnreadableImageError("every pixel is transparent")

    has_colour = first_block.colours.shape[2] == 3 and any(map(_has_colour, read_strips()))
    read_bands: StripReader = read_strips if has_colour else lambda: (strip[..., :1] for strip in read_strips())
    statistics = measure_range_statistics(read_bands, dtype, first_block.declared_white)
    complement_statistics = None
    if first_block.is_inverted and dtype.kind == "u" and not statistics.has_known_depth:
        complement_statistics = measure_range_statistics(lambda: map(np.invert, read_bands()), dtype, None)
    if has_colour and dtype.itemsize > 1:  # rounding and clipping can make different bands equal
        own_range = statistics.choose_range(DEFAULT_NORMALISATION)
        has_colour = any(_has_colour(_scale_samples(strip, own_range.black, own_range.span)) for strip in read_strips())
    return ImageProfile(has_colour, alpha_threshold, statistics, complement_statistics)


def normalise_samples(raw: RawImage, profile: ImageProfile, normalisation: Normalisation) -> FloatArray:
    """Scale the samples of an image, or of one of its regions, into a new array.

    Parameters
    ----------
    raw : RawImage
        The samples, which are not modified.
    profile : ImageProfile
        The profile of the entire image.
    normalisation : Normalisation
        How samples of more than 8 bits are scaled.

    Returns
    -------
    ndarray of float32, shape (height, width) or (height, width, 3)
    """
    colours = raw.colours if profile.has_colour else raw.colours[..., :1]
    if profile.complement_statistics is not None and normalisation.uses_declared_depth:
        value_range = profile.complement_statistics.choose_range(normalisation)
        image = _scale_samples(np.invert(colours), value_range.black, value_range.span)
    else:
        value_range = profile.statistics.choose_range(normalisation)
        if raw.is_inverted:
            image = _scale_samples(colours, value_range.white, -value_range.span)
        else:
            image = _scale_samples(colours, value_range.black, value_range.span)
    is_transparent = find_transparent_pixels(raw, profile.alpha_threshold)
    if is_transparent is not None:
        np.copyto(image, np.nan, where=is_transparent[..., np.newaxis])
    return image if profile.has_colour else image[..., 0]


def _iterate_opaque_strips(read_blocks: BlockReader, alpha_threshold: float | None) -> Iterator[SampleArray]:
    """Yield the opaque samples, in arrays of shape (height, width, band_count) that are not empty."""
    for block in read_blocks():
        is_transparent = find_transparent_pixels(block, alpha_threshold)
        for rows in iterate_strips(block.colours):
            strip = block.colours[rows]
            if is_transparent is not None:
                strip = strip[~is_transparent[rows]][:, np.newaxis]
            if strip.size:
                yield strip


def _has_colour(strip: SampleArray) -> bool:
    if (strip[0, :, 0] != strip[0, :, 1]).any():
        return True  # the first row usually suffices
    return not (np.array_equal(strip[..., 0], strip[..., 1]) and np.array_equal(strip[..., 0], strip[..., 2]))


def _scale_samples(colours: SampleArray, black: float, span: float) -> FloatArray:
    """Return ``(colours - black) / span`` as float32, clipped to [0, 1]."""
    image = np.empty(colours.shape, dtype=np.float32)
    if black == 0 and colours.dtype.kind == "u" and colours.itemsize <= 2:
        np.divide(colours, np.float32(span), out=image)
        if span >= get_full_scale(colours.dtype):
            return image
    else:
        for rows in iterate_strips(colours):
            with np.errstate(over="ignore"):  # transparent pixels may have any value
                image[rows] = np.subtract(colours[rows], black, dtype=np.float64) / span
    return np.clip(image, 0, 1, out=image)
