"""Finding the areas of an image that have no texture."""

import cv2
import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from dtex.array_types import BoolArray, FloatArray
from dtex.features.pyramid import BLANK_RANGE
from dtex.model.reader import Model
from dtex.model.records import read_thumbnails
from dtex.tasks.segmentation.voting import resize_nearest
from dtex.tasks.segmentation.windows import compute_stride_edges

_CELL_SIZE = 8  # averaging over this many pixels a side removes a sensor's noise
_MIN_CELLS_PER_WINDOW = 6
_MAX_TOLERANCE = 0.02  # five grey levels in 255
_MIN_TOLERANCE = 1e-6  # the rounding error of a cell's mean
_TOLERANCE_RATIO = 0.25  # to the contrast of the flattest training image


def find_blank_pixels(grey: FloatArray, window_size: int) -> BoolArray:
    """Return the pixels in any square of a window's size whose values differ by at most `BLANK_RANGE`."""
    row_starts, column_starts = (compute_stride_edges(length, window_size)[:-1] for length in grey.shape)
    cell_maxima, cell_minima = (
        extreme.reduceat(extreme.reduceat(grey, column_starts, axis=1), row_starts) for extreme in (np.fmax, np.fmin)
    )
    if not (cell_maxima - cell_minima <= BLANK_RANGE).any():
        return np.zeros(grey.shape, bool)
    return _find_flat_squares(grey, grey, window_size, BLANK_RANGE)


def find_background_pixels(grey: FloatArray, window_size: int, tolerance: float) -> BoolArray:
    """Return the pixels in any square of a window's size that holds only noise, to the nearest cell.

    The means of the square's cells differ by at most `tolerance`, and so do the pixels from their cell's mean, on
    average. This is much quicker than `find_blank_pixels`, and it finds the empty glass of a slide.
    """
    cell_size = max(1, min(_CELL_SIZE, window_size // _MIN_CELLS_PER_WINDOW))
    means = _average_cells(grey, cell_size)
    deviations = cv2.resize(means, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
    cv2.absdiff(grey, deviations, deviations)
    maxima = np.where(_average_cells(deviations, cell_size) > tolerance, np.float32(2), means)
    return resize_nearest(_find_flat_squares(maxima, means, window_size // cell_size, tolerance), grey.shape)


def estimate_noise_tolerance(model: Model) -> float:
    """Return the `tolerance` of `find_background_pixels` at which no training image comes close to being background.

    A thumbnail's cell covers at least as many pixels as its image's, so it does not overstate the contrast.
    """
    tolerance = _MAX_TOLERANCE
    for shard in model.manifest.shards:
        for thumbnail in filter(None, read_thumbnails(model, shard)):
            grey = np.asarray(cv2.imdecode(np.frombuffer(thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE), np.float32) / 255
            tolerance = min(tolerance, _TOLERANCE_RATIO * float(np.ptp(_average_cells(grey, _CELL_SIZE))))
    return max(tolerance, _MIN_TOLERANCE)


def _average_cells(image: np.ndarray, cell_size: int) -> FloatArray:
    size = [max(1, length // cell_size) for length in image.shape[::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.float32)


def _find_flat_squares(maxima: FloatArray, minima: FloatArray, square_size: int, max_range: float) -> BoolArray:
    """Return the union of the squares in which `maxima` exceed `minima` by at most `max_range`. NaN is ignored."""
    filter_size = square_size | 1
    local_range = maximum_filter(np.nan_to_num(maxima, nan=0), filter_size)
    local_range -= minimum_filter(np.nan_to_num(minima, nan=1), filter_size)
    return maximum_filter((local_range <= max_range) & np.isfinite(minima), filter_size)
