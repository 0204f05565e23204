"""The first pass of segmentation: overlapping windows vote on the points that they cover."""

from typing import NamedTuple

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW

#: The values in a label image. Class i of the model has the value `FIRST_CLASS + i`.
TRANSPARENT, BLANK, UNFAMILIAR, FIRST_CLASS = range(4)

#: The prediction for one window. `label` is −1 if a worker could not read the image, `score` is the
#: in-distribution score, and `is_familiar` is whether the window has features and the status "ok".
WINDOW_DTYPE = np.dtype([("label", "i4"), ("score", "f4"), ("has_features", "?"), ("is_familiar", "?")])

_POINTS_PER_CELL = 4  # along each axis
_VOTE_SHARPNESS = 10.0  # a window's weight is exp(_VOTE_SHARPNESS × score)
_MIN_FAMILIAR_FRACTION = 0.6  # of the windows that cover a point


class Votes(NamedTuple):
    """The result of voting, on a grid of points that spans the image.

    Attributes
    ----------
    values : ndarray of unsigned int, shape (point_row_count, point_column_count)
        The value of the class with the most votes, or `UNFAMILIAR` where no window has features.
    is_unfamiliar : ndarray of bool, shape (point_row_count, point_column_count)
        Whether too few of the windows that cover the point are in distribution.
    """

    values: np.ndarray
    is_unfamiliar: BoolArray


def count_votes(windows: np.ndarray, class_count: int) -> Votes:
    """Give each point the class with the largest total weight among the windows that cover it.

    A window across a class boundary has a low in-distribution score, and therefore a low weight.

    Parameters
    ----------
    windows : ndarray of WINDOW_DTYPE, shape (row_count, column_count)
        The predictions for an image's windows.
    class_count : int
        The number of classes in the model.

    Returns
    -------
    Votes
    """
    weights = np.where(windows["has_features"], np.exp(_VOTE_SHARPNESS * windows["score"]), 0)
    point_shape = [(window_count + STRIDES_PER_WINDOW - 1) * _POINTS_PER_CELL for window_count in windows.shape]
    max_votes = np.zeros(point_shape, np.float32)
    values = np.full(point_shape, UNFAMILIAR, get_value_dtype(class_count))
    for label in np.unique(windows["label"][windows["has_features"]]):
        class_votes = _sum_covering_windows(np.where(windows["label"] == label, weights, 0))
        values[class_votes > max_votes] = FIRST_CLASS + label
        np.maximum(max_votes, class_votes, out=max_votes)
    familiar_counts = _sum_covering_windows(windows["is_familiar"])
    window_counts = _sum_covering_windows(windows["has_features"])
    return Votes(values, is_unfamiliar=familiar_counts < _MIN_FAMILIAR_FRACTION * window_counts)


def get_value_dtype(class_count: int) -> np.dtype:
    """Return the smallest unsigned type that holds the values of a map with this many classes."""
    return np.min_scalar_type(FIRST_CLASS + class_count - 1)


def resize_nearest(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample a 2-D integer or boolean array to `shape`, by nearest-neighbour interpolation."""
    if values.dtype == bool:
        return resize_nearest(values.view(np.uint8), shape).view(bool)
    return cv2.resize(values, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _sum_covering_windows(window_values: np.ndarray) -> FloatArray:
    """Return, for each point, the sum of `window_values` over the windows that cover it."""
    padded = np.pad(window_values.astype(np.float32), STRIDES_PER_WINDOW // 2)
    kernel_size = (STRIDES_PER_WINDOW, STRIDES_PER_WINDOW)
    cell_sums = cv2.boxFilter(padded, -1, kernel_size, normalize=False, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(cv2.resize(cell_sums, None, fx=_POINTS_PER_CELL, fy=_POINTS_PER_CELL), np.float32)
