"""Decide which pixels are transparent: by alpha, by a nodata value, or by being NaN."""

import math
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from dtex.array_types import BoolArray
from dtex.images.samples import RawImage, SampleArray, get_full_scale, iterate_strips

_SUFFICIENT_ALPHA_PIXELS = 1 << 24
_PLATEAU_LEVEL = 0.98  # of the maximum, which allows for lossy compression
_MIN_PLATEAU_FRACTION = 0.5
_MAX_REVERSAL_FRACTION = 0.05
_PROFILE_LINE_COUNT = 32
_FLOAT_LIMIT_TOLERANCE = 1e-5  # writers print the largest float with as few as six digits


def measure_alpha_threshold(blocks: Iterable[RawImage]) -> float | None:
    """Return the alpha at or below which a pixel is transparent, or None if no band is opacity.

    The threshold is half the maximum alpha. `blocks` are parts of one image, and are read until they settle it.
    """
    max_alpha = 0.0
    pixel_count = 0
    is_certain = False
    lines: list[SampleArray] = []
    for block in blocks:
        if block.alpha is None:
            return None
        full_scale = get_full_scale(block.alpha.dtype)
        max_alpha = float(np.fmax(max_alpha, np.fmax.reduce(block.alpha, axis=None)))
        lines += _draw_lines(block.alpha)
        is_certain = is_certain or not (block.is_alpha_uncertain or block.alpha.all())
        pixel_count += block.alpha.size
        if pixel_count >= _SUFFICIENT_ALPHA_PIXELS and max_alpha >= full_scale:
            break
    if not is_certain and max_alpha > 0 and _is_measurement(lines, max_alpha, full_scale):
        return None
    return max_alpha / 2


def find_transparent_pixels(raw: RawImage, alpha_threshold: float | None) -> BoolArray | None:
    """Return a mask of the pixels that are masked, NaN or not above `alpha_threshold`, or None if there are none."""
    masks = [] if raw.is_masked is None else [raw.is_masked]
    if raw.alpha is not None and alpha_threshold is not None:
        masks.append(~(raw.alpha > alpha_threshold))
    if raw.colours.dtype.kind == "f":
        masks += [np.isnan(band) for band in np.moveaxis(raw.colours, 2, 0)]
    is_transparent = None
    for mask in masks:
        if mask.any():
            is_transparent = mask if is_transparent is None else is_transparent | mask
    return is_transparent


def parse_nodata(text: str, dtype: np.dtype[Any]) -> Any:
    """Return GDAL's nodata value as a scalar of `dtype`, or None if no sample of that type can equal it."""
    try:
        value = Decimal(text.strip("\0 ").replace(",", ".").replace("1.#INF", "inf"))
    except InvalidOperation:
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(math.nan if value.is_nan() else float(value))
    minimum = np.iinfo(dtype).min if dtype.kind == "i" else 0
    if not value.is_finite() or not minimum <= value <= get_full_scale(dtype) or value != int(value):
        return None
    return dtype.type(int(value))


def find_nodata_pixels(colours: SampleArray, nodata: Any) -> BoolArray:
    """Return a mask of the pixels that the nodata value marks, in samples of shape (height, width, band_count).

    Zero, like any 8-bit value, also occurs in one band of valid colours, so every band must have it. Any other value
    is a sentinel, and one band suffices.
    """
    needs_every_band = colours.itemsize == 1 or nodata == 0
    combine = np.logical_and if needs_every_band else np.logical_or
    is_nodata = _match_nodata(colours[..., 0], nodata)
    for index in range(1, colours.shape[2]):
        combine(is_nodata, _match_nodata(colours[..., index], nodata), out=is_nodata)
    return is_nodata


def unpremultiply_alpha(colours: SampleArray, alpha: SampleArray, declared_white: int | None = None) -> SampleArray:
    """Return `colours`, of shape (height, width, band_count), divided by their opacity."""
    full_scale = declared_white or get_full_scale(colours.dtype)
    straight = np.empty(colours.shape, colours.dtype)
    for rows in iterate_strips(colours):
        opacity = alpha[rows, :, np.newaxis] / full_scale
        values = colours[rows] / np.where(opacity > 0, opacity, 1)
        straight[rows] = values if colours.dtype.kind == "f" else np.rint(values).clip(0, full_scale)
    return straight


def _match_nodata(band: SampleArray, nodata: Any) -> BoolArray:
    if band.dtype.kind == "f":
        limit = np.finfo(band.dtype).max * (1 - _FLOAT_LIMIT_TOLERANCE)
        if abs(nodata) >= limit:
            return band >= limit if nodata > 0 else band <= -limit
    return band == nodata


def _draw_lines(alpha: SampleArray) -> list[SampleArray]:
    """Return copies of some evenly spaced rows and columns."""
    lines = []
    for plane in alpha, alpha.T:
        lines += [*plane[:: len(plane) // _PROFILE_LINE_COUNT + 1].copy()]
    return lines


def _is_measurement(lines: list[SampleArray], max_alpha: float, full_scale: int) -> bool:
    """Return whether lines through a band show a texture of its own, as opposed to opacity.

    Opacity is at its maximum in most of the visible pixels, or else rises smoothly to full scale.
    """
    values = np.concatenate(lines)
    visible_count = int(np.count_nonzero(values > 0))
    if np.count_nonzero(values >= _PLATEAU_LEVEL * max_alpha) >= _MIN_PLATEAU_FRACTION * visible_count:
        return False
    reversal_count = 0
    for line in lines:
        slopes = np.sign(np.diff(line.astype(np.float64)))
        reversal_count += int(np.count_nonzero(np.diff(slopes[slopes != 0])))
    return max_alpha != full_scale or reversal_count > _MAX_REVERSAL_FRACTION * visible_count
