"""The image pyramid: images at several scales, shared by all feature extractors."""

from collections.abc import Callable, Hashable
from math import floor, isqrt, log, log2
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray
from dtex.config.views import ViewSettings
from dtex.features.greyscale import convert_to_grey
from dtex.features.transparency import crop_opaque_region, fill_thin_holes, has_transparency

_WINDOWS_PER_AXIS = 3  # along an axis that is longer than the view's `extent`
_REFERENCE_SIZE = 256  # a recipe's scales suit images up to this size
_BRIGHTNESS_SAMPLE_SIZE = 4096
_MAX_TRANSPARENT_SAMPLE_FRACTION = 0.99  # above this, the sample is too small and every opaque pixel is used
_MIN_BRIGHTNESS = 0.25
BLANK_RANGE = 0.002  # half a grey level in 255


class Window(NamedTuple):
    """A resized crop of an image, and the rectangle of the image that it represents.

    Attributes
    ----------
    pixels : float32 array of shape (crop_height, crop_width) or (crop_height, crop_width, 3)
        The resized crop. In a window of an `ImageStack`, it has a leading axis of images.
    top, left, height, width : float
        The rectangle, in fractions of the image's height and width.
    """

    pixels: FloatArray
    top: float
    left: float
    height: float
    width: float

    def get_coordinates(self, rows: np.ndarray, columns: np.ndarray) -> FloatArray:
        """Convert a grid from window coordinates to image coordinates.

        Parameters
        ----------
        rows : array of shape (row_count,)
            The grid's y coordinates, in fractions of the window's height.
        columns : array of shape (column_count,)
            The grid's x coordinates, in fractions of the window's width.

        Returns
        -------
        float32 array of shape (row_count * column_count, 2)
            The (y, x) of each point in row-major order, in fractions of the image's height and width.
        """
        coordinates = np.empty((len(rows), len(columns), 2), np.float32)
        coordinates[..., 0] = (self.top + self.height * rows)[:, None]
        coordinates[..., 1] = self.left + self.width * columns
        return coordinates.reshape(-1, 2)


def _resize_images(images: FloatArray, scale: float) -> FloatArray:
    height = max(1, round(images.shape[1] * scale))
    width = max(1, round(images.shape[2] * scale))
    if (height, width) == images.shape[1:3]:
        return np.ascontiguousarray(images)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = np.empty((len(images), height, width, *images.shape[3:]), np.float32)
    for image, output in zip(images, resized, strict=True):
        cv2.resize(image, (width, height), output, interpolation=interpolation)
    return resized


def _compute_window_spans(length: int, max_length: int) -> list[slice]:
    """Return the slices of the windows along one axis, whose total length is at most `max_length`."""
    if length <= max_length:
        return [slice(None)]
    window_size = max_length // _WINDOWS_PER_AXIS
    starts = ((2 * i + 1) * length // (2 * _WINDOWS_PER_AXIS) - window_size // 2 for i in range(_WINDOWS_PER_AXIS))
    return [slice(start, start + window_size) for start in starts]


def _crop_window(
    source: FloatArray, row_spans: list[slice], column_spans: list[slice], row: int, column: int
) -> FloatArray:
    """Return the pixels of one window. If any is transparent, the window moves within the block that it samples."""
    pixels = source[row_spans[row], column_spans[column]]
    if not has_transparency(pixels):
        return pixels
    strip = np.array_split(source, len(row_spans))[row]
    block = np.array_split(strip, len(column_spans), axis=1)[column]
    return crop_opaque_region(block, *pixels.shape[:2])


def _measure_brightness(images: FloatArray, *, is_opaque: bool) -> list[float]:
    """Return the 99.9th percentile of a sample of each image's opaque pixels, or 0 if there is none."""
    stride = max(1, isqrt(images.shape[1] * images.shape[2] // _BRIGHTNESS_SAMPLE_SIZE))
    values = images[:, ::stride, ::stride].copy().reshape(len(images), -1)
    if not is_opaque:
        if np.isnan(values).mean() > _MAX_TRANSPARENT_SAMPLE_FRACTION:
            values = images
        values = values[np.isfinite(values)][None]
    if not values.size:
        return [0.0]
    rank = values.shape[1] * 999 // 1000
    values.partition(rank, axis=1)
    return values[:, rank].tolist()


def _convert_images_to_grey(images: FloatArray) -> FloatArray:
    if images.ndim == 3:
        return images
    grey = np.empty(images.shape[:3], np.float32)
    for image, output in zip(images, grey, strict=True):
        convert_to_grey(image, output)
    return grey


class ImageStack:
    """Images of one shape with their resized copies, which are computed on demand and cached.

    The Python code around the kernels runs once for a stack, and not once for each image. No image's values depend on
    the others.

    Parameters
    ----------
    images : float32 array of shape (image_count, height, width) or (image_count, height, width, 3)
        Grey or RGB values from 0 to 1. Only a single image may have transparent pixels, which are NaN. Thin holes are
        filled; the other transparent pixels remain NaN at every scale.

    Attributes
    ----------
    images : float32 array
        The input itself or, if an image is dark, a copy in which it is amplified.
    grey : float32 array of shape (image_count, height, width)
    brightnesses : list of float
        The 99.9th percentile of each input's values, which excludes a few hot pixels.
    is_opaque : bool
        Whether no pixel is transparent.

    Raises
    ------
    ValueError
        If one of several images has a transparent pixel.
    """

    def __init__(self, images: FloatArray) -> None:
        grey = _convert_images_to_grey(images)
        self.is_opaque = not has_transparency(grey)
        if len(images) > 1 and not self.is_opaque:
            raise ValueError(f"images must be opaque unless there is one; got {len(images)} images with NaN.")
        self.brightnesses = _measure_brightness(images, is_opaque=self.is_opaque)
        self.images = images
        # A dark image, or one that uses a small part of its type's range, would be below every contrast floor.
        dark_indices = [index for index, value in enumerate(self.brightnesses) if 0 < value < _MIN_BRIGHTNESS]
        if dark_indices:
            self.images = images.copy()
            for index in dark_indices:
                gain = np.float32(_MIN_BRIGHTNESS / max(self.brightnesses[index], 1e-30))
                np.minimum(images[index] * gain, 1, out=self.images[index])
            grey = _convert_images_to_grey(self.images)
        self.grey = grey
        self._cache: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.images)

    @property
    def pyramids(self) -> list[ImagePyramid]:
        """Each image on its own."""
        return [self.get_pyramid(index) for index in range(len(self))]

    def get_pyramid(self, index: int) -> ImagePyramid:
        """Return one image on its own. It has a separate cache, unless it is the only one."""
        if len(self) == 1:
            return ImagePyramid.from_stack(self)
        single = object.__new__(ImageStack)
        single.images = self.images[index : index + 1]
        single.grey = self.grey[index : index + 1]
        single.brightnesses = self.brightnesses[index : index + 1]
        single.is_opaque = self.is_opaque
        single._cache = {}
        return ImagePyramid.from_stack(single)

    def find_blank_images(self) -> BoolArray:
        """Return whether each image's grey values span at most `BLANK_RANGE`, so that it has no texture."""
        value_ranges = np.fmax.reduce(self.grey, axis=(1, 2)) - np.fmin.reduce(self.grey, axis=(1, 2))
        return ~(value_ranges > BLANK_RANGE)

    def get_cached[T](self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """Return the value cached under `key`, calling `compute` on a miss. All extractors share this cache."""
        if key not in self._cache:
            self._cache[key] = compute(*arguments)
        return self._cache[key]

    def get_windows(self, scale: float, extent: int, *, colour: bool = False) -> list[Window]:
        """Return the images at one scale, as one window or a grid of windows.

        Parameters
        ----------
        scale : float
            The resize factor.
        extent : int
            The maximum length of an axis after resizing, in pixels. A longer axis is sampled by evenly spaced windows.
        colour : bool, default=False
            Whether to keep the channels of RGB images.

        Returns
        -------
        list of Window
            The windows in row-major order.
        """
        colour = colour and self.images.ndim == 4
        return self.get_cached((scale, extent, colour), self._build_windows, scale, extent, colour)

    def _get_octave(self, octave: int, colour: bool) -> FloatArray:
        """Return the images halved `octave` times, with their thin holes filled."""
        return self.get_cached((octave, colour), self._build_octave, octave, colour)

    def _build_octave(self, octave: int, colour: bool) -> FloatArray:
        if octave == 0:
            images = self.images if colour else self.grey
        else:
            images = _resize_images(self._get_octave(octave - 1, colour), 0.5)
        return images if self.is_opaque else fill_thin_holes(images[0])[None]

    def _build_windows(self, scale: float, extent: int, colour: bool) -> list[Window]:
        octave = max(0, floor(-log2(scale) + 1e-3))
        source = self._get_octave(octave, colour)
        residual_scale = scale * 2**octave
        max_length = int(extent / residual_scale)
        row_spans = _compute_window_spans(source.shape[1], max_length)
        column_spans = _compute_window_spans(source.shape[2], max_length)
        height = 1 / len(row_spans)
        width = 1 / len(column_spans)
        windows = []
        for row in range(len(row_spans)):
            for column in range(len(column_spans)):
                if self.is_opaque:
                    pixels = source[:, row_spans[row], column_spans[column]]
                else:
                    pixels = _crop_window(source[0], row_spans, column_spans, row, column)[None]
                pixels = _resize_images(pixels, residual_scale)
                windows.append(Window(pixels, row * height, column * width, height, width))
        return windows


class ImagePyramid:
    """One image at several scales: an `ImageStack` of one, whose arrays have no leading axis.

    Parameters
    ----------
    image : float32 array of shape (height, width) or (height, width, 3)
        Grey or RGB values from 0 to 1. NaN marks transparent pixels.

    Attributes
    ----------
    stack : ImageStack
    image : float32 array of shape (height, width) or (height, width, 3)
        The input itself or, if it is dark, an amplified copy.
    """

    def __init__(self, image: FloatArray) -> None:
        images = image[None]
        self.stack = ImageStack(images)
        self.image = image if self.stack.images is images else self.stack.images[0]

    @classmethod
    def from_stack(cls, stack: ImageStack) -> Self:
        """Wrap a stack of one image."""
        pyramid = object.__new__(cls)
        pyramid.stack = stack
        [pyramid.image] = stack.images
        return pyramid

    @property
    def grey(self) -> FloatArray:
        """The greyscale image, of shape (height, width)."""
        return self.stack.grey[0]

    @property
    def brightness(self) -> float:
        """The 99.9th percentile of the input's values."""
        return self.stack.brightnesses[0]

    @property
    def is_blank(self) -> bool:
        """Whether the image has no texture."""
        return bool(self.stack.find_blank_images()[0])

    def get_scales(self, settings: ViewSettings) -> list[float]:
        """Return the scales at which a view describes this image.

        Parameters
        ----------
        settings : ViewSettings
            The view's `scales`. With `follow_size`, a large image also gets coarser scales, for its large structure.

        Returns
        -------
        list of float
            Resize factors, finest first.
        """
        scales = sorted(set(settings.scales), reverse=True)
        if not settings.follow_size or len(scales) < 2:
            return scales
        ratio = max(scales[-2] / scales[-1], 1.4)
        extra_count = floor(log(min(self.image.shape[:2]) / _REFERENCE_SIZE, ratio))
        return scales + [scales[-1] / ratio**step for step in range(1, extra_count + 1)]

    def get_windows(self, scale: float, extent: int, *, colour: bool = False) -> list[Window]:
        """Return `ImageStack.get_windows` for this image."""
        windows = self.stack.get_windows(scale, extent, colour=colour)
        return [window._replace(pixels=window.pixels[0]) for window in windows]
