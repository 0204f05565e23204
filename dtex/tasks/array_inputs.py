"""Telling one in-memory image from a sequence of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from PIL import Image

from dtex.errors import InputError, UnreadableImageError
lazy from dtex.images.pillow import convert_pillow_image

_MAX_CHANNEL_COUNT = 4
_MAX_ASPECT_RATIO = 8  # of a 2-D array that is one image; a wider one has the shape of flattened images
_MIN_CHANNEL_CORRELATION = 0.5  # the channels of a photograph exceed this, and different images do not


def list_images(
    images: Any, label_count: int | None, training_area: int | None, *, has_bands: bool = False
) -> list[Any]:
    """Return the elements of a Python caller's `X`.

    Parameters
    ----------
    images : array-like, Pillow image or iterable
        One image, or paths and images.
    label_count : int or None
        The length of `y`, if there is one.
    training_area : int or None
        The number of pixels in the model's training images, if there is a model.
    has_bands : bool
        Whether channels are selected, so that an array of three axes is one image with any number of bands.

    Raises
    ------
    InputError
        If `images` is not iterable, or is an array that may be flattened or channels-first.
    """
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "__array__") and not isinstance(images, np.ndarray):
        images = np.asarray(images)
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return [images] if has_bands and images.ndim == 3 else _split_array(images, label_count, training_area)
    if isinstance(images, Mapping | bytes) or not np.iterable(images):
        raise InputError(f"X must be a path, or a sequence of paths and images; got X of type {type(images).__name__}.")
    if isinstance(images, np.ndarray) and images.ndim == 2 and images.shape[1] == 1:
        images = images[:, 0]  # a column of paths, as scikit-learn's ColumnTransformer gives
    return list(images)


def convert_image(image: Any) -> np.ndarray:
    """Return an in-memory image as an array of grey, RGB or RGBA samples, or raise UnreadableImageError."""
    if isinstance(image, Image.Image):
        return convert_pillow_image(image)
    try:
        return np.asanyarray(image)
    except ValueError as error:
        raise UnreadableImageError("the values do not form a rectangular array of numbers") from error


def _split_array(array: np.ndarray, label_count: int | None, training_area: int | None) -> list[np.ndarray]:
    if array.ndim < 2 and array.size:
        raise InputError(f"X must hold images, not single numbers; got X.shape={array.shape}.")
    if array.ndim == 2 and len(array):
        _check_not_flattened(array, label_count, training_area)
        return [array]
    if array.ndim == 3 and array.shape[2] <= _MAX_CHANNEL_COUNT:
        return [array]
    if array.ndim == 3 and label_count != len(array) and _has_correlated_planes(array):
        raise InputError(
            f"X.shape={array.shape} may be one channels-first image or {len(array)} grey images; "
            "give np.moveaxis(X, 0, -1) for one image, or list(X) for several."
        )
    return list(array)


def _check_not_flattened(array: np.ndarray, label_count: int | None, training_area: int | None) -> None:
    height, width = array.shape
    has_training_area = training_area is not None and width in (training_area, 3 * training_area)
    if has_training_area or width > _MAX_ASPECT_RATIO * height or label_count == height > 1:
        raise InputError(
            f"X.shape={array.shape} may be {height} flattened images or one grey image; "
            "reshape X to (images, height, width), or give [X] for one image."
        )


def _has_correlated_planes(array: np.ndarray) -> bool:
    if len(array) not in (3, _MAX_CHANNEL_COUNT):
        return False
    planes = np.nan_to_num(np.ma.getdata(array[:3]).reshape(3, -1).astype(np.float64))
    with np.errstate(all="ignore"):  # a constant plane has no correlation
        correlations = np.atleast_2d(np.corrcoef(planes))[np.triu_indices(3, 1)]
    return bool(np.median(np.abs(np.nan_to_num(correlations))) > _MIN_CHANNEL_CORRELATION)
