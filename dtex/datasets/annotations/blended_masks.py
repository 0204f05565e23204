"""Recover the classes of a mask whose edges are anti-aliased, or which lossy compression has altered."""

from itertools import combinations_with_replacement

import numpy as np
lazy import cv2

from dtex.array_types import BoolArray, IntArray
from dtex.datasets.annotations.mask_codes import COLOUR_OFFSET, VOID_CODE, decode_colours, encode_colours
from dtex.datasets.annotations.regions import find_distinct_values
from dtex.errors import UnreadableImageError

#: The difference in any channel up to which two estimated colours are one class.
COLOUR_TOLERANCE = 24
#: A lossless mask with no brighter value holds class numbers.
MAX_CLASS_NUMBER = 63

_MIN_BLENDED_VALUES = 6
_MAX_FLAT_RANGE = 6
_MIN_FLAT_PIXELS = 8
_MIN_FLAT_FRACTION = 0.2
_MIN_MATCHED_FRACTION = 0.6
_MAX_BLEND_ERROR = 72
_MAX_JPEG_ERROR = 56  # in a stroke that has no flat area
_MAX_STRAY_PEAKS = 4  # for each megapixel
_MAX_LEVEL_COUNT = 32
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_JPEG_MESSAGE = "JPEG compression has mixed its class numbers; save the original mask as PNG"
_PHOTOGRAPH_MESSAGE = "its values vary like a photograph's; give masks with one value or colour for each class"


def has_many_values(values: np.ndarray) -> bool:
    """Return whether a mask has enough distinct values to be blended."""
    return len(find_distinct_values(values)) > _MIN_BLENDED_VALUES


def is_blended(codes: IntArray) -> bool:
    """Return whether most of the codes of an 8-bit mask occur only as transitions between others."""
    if not has_many_values(codes):
        return False
    colours = decode_colours(codes)
    minima, maxima = _find_local_extremes(colours, 3)
    is_flat = (minima == maxima).all(axis=2)
    if colours.max() <= MAX_CLASS_NUMBER and is_flat.mean() >= _MIN_FLAT_FRACTION:
        return False
    solid_codes = find_distinct_values(codes[is_flat])
    if len(find_distinct_values(codes)) - len(solid_codes) < max(_MIN_BLENDED_VALUES, len(solid_codes)):
        return False
    is_transition = ((minima < colours) & (colours < maxima)).any(axis=2)
    return bool(is_transition[~np.isin(codes, solid_codes)].mean() > 0.25)


def quantise_codes(codes: IntArray, *, is_lossy: bool) -> IntArray:
    """Give each pixel the nearest of the colours that were drawn. Raise UnreadableImageError if there are none."""
    colours = decode_colours(codes)
    levels = _find_levels(colours, is_lossy)
    if is_lossy and colours.any() and levels.max() <= COLOUR_TOLERANCE:
        raise UnreadableImageError(_JPEG_MESSAGE)

    nearest_levels = np.zeros(codes.shape, np.uint8)
    nearest_distances = np.full(codes.shape, np.inf, np.float32)
    for index, level in enumerate(levels):
        distances = np.linalg.norm(colours - level, axis=2)
        if _measure_blend_errors(level[np.newaxis], np.delete(levels, index, axis=0))[0] <= COLOUR_TOLERANCE:
            distances[~_find_solid_surroundings(distances <= COLOUR_TOLERANCE)] = np.inf
        nearest_levels[distances < nearest_distances] = index
        np.minimum(nearest_distances, distances, out=nearest_distances)
    if np.mean(nearest_distances <= COLOUR_TOLERANCE / 2) < _MIN_MATCHED_FRACTION:
        raise UnreadableImageError(_PHOTOGRAPH_MESSAGE)

    if is_lossy:
        _check_stroke_peaks(colours, nearest_distances)
        levels = _snap_to_extremes(levels, COLOUR_TOLERANCE / 2)
    is_exact = (codes == VOID_CODE) | (codes == COLOUR_OFFSET)
    return np.where(is_exact, codes, encode_colours(levels)[nearest_levels])


def _find_levels(colours: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Return the colours of the flat areas, and then those of thinner strokes, as float32 of shape (count, 3)."""
    if is_lossy and _is_grey(colours):  # only its level tells a grey stroke from the edge of a brighter one
        minima, maxima = _find_local_extremes(cv2.medianBlur(colours, 3), 3)
    else:
        minima, maxima = _find_local_extremes(colours, 5)
    is_flat = (maxima - minima).max(axis=2) <= _MAX_FLAT_RANGE
    if is_flat.mean() < _MIN_FLAT_FRACTION:
        raise UnreadableImageError(_PHOTOGRAPH_MESSAGE)
    flat_codes, counts = np.unique(encode_colours(colours[is_flat]), return_counts=True)
    candidates = decode_colours(flat_codes).astype(np.float32)
    levels: list[np.ndarray] = []
    while counts.any():
        level = candidates[counts.argmax()]
        differences = np.abs(candidates - level).max(axis=1)
        pixel_count = counts[differences <= COLOUR_TOLERANCE].sum()
        if pixel_count >= _MIN_FLAT_PIXELS or not levels:
            levels.append(level)
        is_ringing = (differences <= 1.5 * COLOUR_TOLERANCE) & (counts < 0.01 * pixel_count)
        counts[(differences <= COLOUR_TOLERANCE) | is_ringing] = 0

    candidates = decode_colours(np.unique(encode_colours(colours[~is_flat]))).astype(np.float32)
    while len(levels) <= _MAX_LEVEL_COUNT:
        blended_levels = np.array(levels)
        if is_lossy:  # chroma subsampling also blends a colour with the grey of its luma
            blended_levels = np.vstack([blended_levels, np.outer(blended_levels @ _LUMA_WEIGHTS, np.ones(3))])
        errors = _measure_blend_errors(candidates, blended_levels)
        if errors.max(initial=0) <= _MAX_BLEND_ERROR:
            return np.array(levels)
        levels.append(_snap_to_extremes(candidates[errors.argmax()], _MAX_JPEG_ERROR if is_lossy else 0))
        candidates = candidates[errors > _MAX_BLEND_ERROR]
    raise UnreadableImageError(_PHOTOGRAPH_MESSAGE)


def _is_grey(colours: np.ndarray) -> bool:
    return bool((colours == colours[..., :1]).all())


def _check_stroke_peaks(colours: np.ndarray, distances: np.ndarray) -> None:
    """Raise UnreadableImageError if grey strokes, too thin to have a flat area, fit none of the levels."""
    if _is_grey(colours):
        grey = colours[..., 0]
        is_peak = (grey == _find_local_extremes(grey, 9)[1]) & (grey > _MAX_JPEG_ERROR)
        if np.count_nonzero(distances[is_peak] > _MAX_BLEND_ERROR) > _MAX_STRAY_PEAKS * (1 + grey.size / 1e6):
            raise UnreadableImageError(_JPEG_MESSAGE)


def _snap_to_extremes(colours: np.ndarray, tolerance: float) -> np.ndarray:
    return np.select([colours <= tolerance, colours >= 255 - tolerance], [0, 255], colours)


def _measure_blend_errors(colours: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the largest channel difference between each colour and the nearest blend of two levels."""
    errors = np.full(len(colours), np.inf)
    for start, stop in combinations_with_replacement(levels, 2):
        step = stop - start
        fractions = ((colours - start) @ step / max(step @ step, 1)).clip(0, 1)
        errors = np.minimum(errors, np.abs(colours - start - np.outer(fractions, step)).max(axis=1))
    return errors


def _find_solid_surroundings(is_similar: BoolArray) -> BoolArray:
    """Return the pixels near an area of a colour, which excludes the edges where two other colours blend into it."""
    kernel = np.ones((3, 3), np.uint8)
    return cv2.dilate(cv2.erode(is_similar.view(np.uint8), kernel), kernel, iterations=3) > 0


def _find_local_extremes(colours: np.ndarray, window_size: int) -> tuple[np.ndarray, np.ndarray]:
    kernel = np.ones((window_size, window_size), np.uint8)
    return cv2.erode(colours, kernel), cv2.dilate(colours, kernel)
