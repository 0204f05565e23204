"""Resampling and morphology on the grids of window refinement.

A window grid has one element for each window, at its centre cell. An image grid spans the full image, at any
resolution. A point grid has `POINTS_PER_STRIDE` elements for each stride. Lengths are in strides, and areas in
square strides.
"""

import cv2
import numpy as np
from scipy import ndimage

from dtex.array_types import BoolArray, FloatArray
from dtex.tasks.segmentation.voting import resize_nearest
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW

POINTS_PER_STRIDE = 4
_MARGIN_CELLS = STRIDES_PER_WINDOW // 2  # the cells at an image's edge that are the centre of no window


def sample_centres(image_grid: np.ndarray, shape: tuple[int, ...], points_per_stride: int = 1) -> np.ndarray:
    """Resample an image grid to the centre cells of a window grid of `shape`."""
    image_shape = tuple((window_count + 2 * _MARGIN_CELLS) * points_per_stride for window_count in shape)
    margin = _MARGIN_CELLS * points_per_stride
    return resize_nearest(image_grid, image_shape)[margin:-margin, margin:-margin].copy()


def pad_to_image(window_grid: np.ndarray, points_per_stride: int = 1) -> np.ndarray:
    """Extend a grid of centre cells to an image grid, by repeating its edges."""
    return np.pad(window_grid, _MARGIN_CELLS * points_per_stride, mode="edge")


def interpolate_to_points(window_grid: np.ndarray) -> FloatArray:
    """Upsample a window grid to a point grid, by bilinear interpolation."""
    resized = cv2.resize(window_grid.astype(np.float32), None, fx=POINTS_PER_STRIDE, fy=POINTS_PER_STRIDE)
    return np.asarray(resized, np.float32)


def compute_distances(mask: BoolArray) -> FloatArray:
    """Return each point's distance to `mask`, or infinity if `mask` is empty."""
    if not mask.any():
        return np.full(mask.shape, np.inf, np.float32)
    point_distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)
    return np.asarray(point_distances / POINTS_PER_STRIDE, np.float32)


def remove_narrow_regions(mask: BoolArray, min_width: float) -> BoolArray:
    """Return the morphological opening of `mask` by a disc of diameter `min_width`."""
    radius = min_width / 2
    eroded = compute_distances(~mask) >= radius
    return compute_distances(eroded) <= radius


def select_components(mask: BoolArray, weights: np.ndarray, min_area: float) -> BoolArray:
    """Return the connected components of `mask` whose area, weighted by `weights`, is at least `min_area`."""
    component_ids, _ = ndimage.label(mask)
    areas = np.bincount(component_ids[mask], weights[mask], minlength=1) / POINTS_PER_STRIDE**2
    return mask & (areas >= min_area)[component_ids]


def find_boundaries(values: np.ndarray) -> BoolArray:
    """Return the elements whose 2×2 neighbourhood holds more than one value."""
    return np.asarray(ndimage.maximum_filter(values, 2) != ndimage.minimum_filter(values, 2))
