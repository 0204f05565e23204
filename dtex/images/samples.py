"""Define decoded samples, and choose the bands that make an image."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dtex.array_types import BoolArray
from dtex.config.channels import Channels, format_channels
from dtex.config.pixel_size import PixelSize
from dtex.errors import UnreadableImageError
from dtex.images.geometry import Box, Shape, apply_orientation
from dtex.images.georeference import Georeference

type SampleArray = NDArray[Any]

MAX_PIXELS = 300_000_000
STACK_MESSAGE = "the file is a stack of images; save each one as its own file"
ANIMATION_MESSAGE = "the file is an animation; save each frame as its own file"
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)

_PIXELS_PER_STRIP = 1 << 18
_MAX_LISTED_NAMES = 8


class RawImage(NamedTuple):
    """Decoded samples of an image or of one region, before scaling.

    Attributes
    ----------
    colours : ndarray of shape (height, width, 1) or (height, width, 3)
        Grey or RGB.
    alpha : ndarray of shape (height, width), or None
        Straight opacity.
    is_masked : ndarray of bool, shape (height, width), or None
        The pixels that a mask or a nodata value declares missing.
    declared_white : int or None
        The value of white, where the file declares a bit depth below that of its sample type.
    is_inverted : bool
        Whether zero is white.
    is_alpha_uncertain : bool
        Whether the format's writers tag any fourth band as alpha, so that zeros do not show that it is opacity.
    """

    colours: SampleArray
    alpha: SampleArray | None = None
    is_masked: BoolArray | None = None
    declared_white: int | None = None
    is_inverted: bool = False
    is_alpha_uncertain: bool = False

    def crop_box(self, box: Box) -> Self:
        """Return a view of the samples in `box`."""
        return self._transform_arrays(lambda array: array[box.slices])

    def rotate_upright(self, orientation: int) -> Self:
        """Return an upright view of samples that are stored in an EXIF or TIFF orientation."""
        return self._transform_arrays(lambda array: apply_orientation(array, orientation))

    def _transform_arrays(self, transform: Callable[[SampleArray], SampleArray]) -> Self:
        return self._replace(
            colours=transform(self.colours),
            alpha=None if self.alpha is None else transform(self.alpha),
            is_masked=None if self.is_masked is None else transform(self.is_masked),
        )


class EncodedImage(NamedTuple):
    """An image whose header has been parsed, and whose pixels can only be decoded together."""

    shape: Shape
    decode: Callable[[], RawImage]
    pixel_size: PixelSize | None = None
    georeference: Georeference | None = None

    def rotate_upright(self, orientation: int) -> Self:
        """Return the upright form of an image that is stored in an EXIF orientation."""
        if orientation == 1:
            return self
        shape = self.shape[::-1] if orientation in TRANSPOSING_ORIENTATIONS else self.shape
        return self._replace(shape=shape, decode=lambda: self.decode().rotate_upright(orientation))


class BandSelection(NamedTuple):
    """The indices, from 0, of the grey band or the red, green and blue bands, and of the alpha band."""

    colours: tuple[int, ...]
    alpha: int | None = None

    @property
    def indices(self) -> tuple[int, ...]:
        """The colour bands, then any alpha band."""
        return self.colours if self.alpha is None else (*self.colours, self.alpha)


class BandLayout(NamedTuple):
    """What a file declares about its bands.

    Attributes
    ----------
    band_count : int
        The number of bands, with alpha.
    colours : tuple of int
        The indices of the bands that are tagged as red, green and blue, if any are.
    alpha : int or None
        The index of the band that is tagged as alpha.
    names : tuple of str
        The name of each band, if the file gives any.
    """

    band_count: int
    colours: tuple[int, ...] = ()
    alpha: int | None = None
    names: tuple[str, ...] = ()

    def select_bands(self, channels: Channels | None) -> BandSelection:
        """Return the bands that `channels` chooses or, for None, the only ones that can be meant.

        Raises
        ------
        UnreadableImageError
            If the file lacks a band in `channels`, or needs a choice.
        """
        data_bands = tuple(index for index in range(self.band_count) if index != self.alpha)
        if channels is None:
            colours = self.colours or data_bands
            if len(colours) not in (1, 3):
                raise UnreadableImageError(
                    f"the image has {self._describe_bands()}; choose one or three with --channels"
                )
        elif max(channels) <= 3 and len(data_bands) == 1 and self.band_count < max(channels):
            colours = data_bands  # a grey image equals an RGB image with three equal bands
        elif max(channels) > self.band_count:
            raise UnreadableImageError(
                f"--channels is {format_channels(channels)}, but the image has {self._describe_bands()}"
            )
        else:
            colours = tuple(number - 1 for number in channels)
        return BandSelection(colours, None if self.alpha in colours else self.alpha)

    def _describe_bands(self) -> str:
        description = "1 channel" if self.band_count == 1 else f"{self.band_count} channels"
        names = [f"{number} {name!r}" for number, name in enumerate(self.names, 1) if name]
        if len(names) > _MAX_LISTED_NAMES:
            names[_MAX_LISTED_NAMES:] = ["…"]
        return f"{description} ({', '.join(names)})" if names else description


def create_raw_image(samples: SampleArray, channels: Channels | None = None) -> RawImage:
    """Select the bands of an array of shape (height, width) or (height, width, band_count).

    Two bands are grey and alpha, and four are RGB and alpha. The result shares memory with `samples` where it can.
    """
    samples = np.atleast_3d(samples)
    band_count = samples.shape[2]
    layout = BandLayout(band_count, alpha=band_count - 1 if band_count in (2, 4) else None)
    return split_bands(samples, layout.select_bands(channels))


def split_bands(samples: SampleArray, selection: BandSelection) -> RawImage:
    """Return the selected bands of an array of shape (height, width, band_count)."""
    alpha = None if selection.alpha is None else samples[..., selection.alpha]
    return RawImage(take_bands(samples, selection.colours), alpha)


def take_bands(samples: SampleArray, indices: tuple[int, ...]) -> SampleArray:
    """Return ``samples[..., indices]``, as a view if the indices are consecutive."""
    consecutive = range(indices[0], indices[0] + len(indices))
    if indices == tuple(consecutive):
        return samples[..., consecutive.start : consecutive.stop]
    return np.take(samples, indices, axis=-1)


def check_size(height: int, width: int, max_pixels: int = MAX_PIXELS) -> None:
    """Raise UnreadableImageError if an image of this size is empty or has more than `max_pixels` pixels."""
    if height < 1 or width < 1:
        raise UnreadableImageError("the image has no pixels")
    if height * width > max_pixels:
        remedy = "split the image" if max_pixels > MAX_PIXELS else "crop the image, or read regions of a tiled TIFF"
        raise UnreadableImageError(f"{width}×{height} pixels are over the limit of {max_pixels:,}; {remedy}")


def iterate_strips(samples: SampleArray) -> Iterator[slice]:
    """Yield slices of consecutive rows, so that temporary arrays stay small for a large image."""
    strip_height = max(1, _PIXELS_PER_STRIP // samples.shape[1])
    return (slice(start, start + strip_height) for start in range(0, len(samples), strip_height))


@cache
def get_full_scale(dtype: np.dtype[Any]) -> int:
    """Return the maximum of an integer type, or 1 for floats and booleans."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def find_depth_maximum(value: float, dtype: np.dtype[Any]) -> int | None:
    """Return `value` if it is the maximum of a bit depth from 8 up to, but not including, that of `dtype`."""
    if dtype.kind not in "iu":
        return None
    maxima = (2**bits - 1 for bits in range(8, get_full_scale(dtype).bit_length()))
    return next((maximum for maximum in maxima if maximum == value), None)
