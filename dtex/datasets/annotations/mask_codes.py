"""Represent each pixel of a mask by one integer code: its value if it is grey, and otherwise its colour."""

import numpy as np
lazy import cv2

from dtex.array_types import BoolArray, IntArray
from dtex.errors import UnreadableImageError
from dtex.images.samples import RawImage

#: The code of NaN, nodata and negative values.
VOID_CODE = -1
#: Added to the 24 bits of a colour, to exceed every grey value.
COLOUR_OFFSET = 1 << 40

_ALPHA_WINDOW = np.ones((5, 5), np.uint8)


def encode_pixels(raw: RawImage) -> IntArray:
    """Return the code of each pixel. Transparent pixels are 0. Raise UnreadableImageError for fractional values."""
    samples = raw.colours
    is_void = np.zeros(samples.shape[:2], bool) if raw.is_masked is None else raw.is_masked
    if samples.dtype.kind == "f":
        is_void = is_void | np.isnan(samples).any(axis=2)
        samples = np.where(is_void[..., np.newaxis], 0, samples)
        is_integer = (samples == np.rint(samples)) & (np.abs(samples) < COLOUR_OFFSET)
        if not is_integer.all():
            raise UnreadableImageError(f"it has the value {samples[~is_integer][0]:g}; save integer class numbers")
    codes = encode_colours(samples)
    if raw.alpha is not None:
        is_transparent = _find_transparent_pixels(raw.alpha)
        is_black = (codes == 0) & ~is_transparent
        if np.count_nonzero(is_black) < np.count_nonzero(is_transparent):  # black strokes on a transparent layer
            codes[is_black] = COLOUR_OFFSET
        codes[is_transparent] = 0
    codes[is_void | (codes < 0)] = VOID_CODE
    return codes


def encode_colours(samples: np.ndarray) -> IntArray:
    """Return the codes of an array of shape (..., 1) or (..., 3)."""
    if samples.shape[-1] == 1:
        return samples[..., 0].astype(np.int64)
    red, green, blue = np.moveaxis(samples, -1, 0)
    codes = red.astype(np.int64)
    is_colour = (red != green) | (red != blue)
    colours = samples[is_colour].astype(np.int64)
    if colours.max(initial=0) > 255:
        colours >>= 8
    codes[is_colour] = colours @ (1 << 16, 1 << 8, 1) + COLOUR_OFFSET
    return codes


def decode_colours(codes: np.ndarray) -> np.ndarray:
    """Return the RGB colours of the codes of an 8-bit mask, as uint8 of shape (..., 3)."""
    packed = np.where(codes >= COLOUR_OFFSET, codes, codes.clip(0, 255) * 0x010101)
    return np.stack([(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=-1)


def format_colour(code: int) -> str:
    """Return the code of an 8-bit mask in the form ``#ff0000``."""
    return "#" + decode_colours(np.array(code)).tobytes().hex()


def _find_transparent_pixels(alpha: np.ndarray) -> BoolArray:
    """Compare with the nearby opacity, because a stroke can be translucent throughout."""
    opacity = alpha.astype(np.float32)
    return (opacity == 0) | (2 * opacity < cv2.dilate(opacity, _ALPHA_WINDOW))
