"""A backbone's tokens as planes of a pixel's context features."""

from itertools import pairwise
from math import ceil

import cv2
import numpy as np

from dtex.array_types import FloatArray, NamedArrays
from dtex.config.views import BackboneSettings
from dtex.features.backbone.tokens import compute_token_grid, load_recorded_backbone

#: The level of the context features that has one cell for each token.
TOKEN_LEVEL = 4
_CELL_SIZE = 2**TOKEN_LEVEL
_WINDOW_CELLS = 20
_MARGIN_CELLS = 2
#: Every token attends to its whole window, so the windows lie on a fixed grid with this spacing in pixels.
WINDOW_SIZE = _WINDOW_CELLS * _CELL_SIZE
_DEPTHS = (0.83,)


def compute_token_planes(
    pixels: FloatArray, cells: tuple[int, int, int, int], name: str, learned: NamedArrays
) -> FloatArray:
    """Compute a token for each cell of a block of an image.

    Parameters
    ----------
    pixels : ndarray of float32, shape (height, width) or (height, width, 3)
    cells : tuple of int
        The block's x, y, width and height in the image, in cells. The pixels are padded by reflection to fill it.
    name : str
        The backbone.
    learned : dict of str to ndarray
        The result of `identify_backbone`.

    Returns
    -------
    ndarray of float32, shape (feature_count, row_count, column_count)
    """
    settings = BackboneSettings(backbone=name, depths=_DEPTHS)
    scale = load_recorded_backbone(settings, learned).patch_size / _CELL_SIZE
    x, y, column_count, row_count = cells
    bottom = row_count * _CELL_SIZE - pixels.shape[0]
    right = column_count * _CELL_SIZE - pixels.shape[1]
    padded = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REFLECT)
    strips = []
    for pixel_rows, token_rows in _list_windows(y, row_count):
        windows = []
        for pixel_columns, token_columns in _list_windows(x, column_count):
            window = padded[pixel_rows, pixel_columns]
            resized = cv2.resize(window, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC).view(np.float32)
            windows.append(compute_token_grid(resized, settings, learned)[token_rows, token_columns])
        strips.append(np.hstack(windows))
    return np.ascontiguousarray(np.vstack(strips).transpose(2, 0, 1))


def compute_token_radius(radius: int) -> int:
    """Return the pixels around a block of whole windows that affect the interpolated tokens within `radius` of it."""
    return WINDOW_SIZE * ceil((radius + 2 * _CELL_SIZE) / WINDOW_SIZE) + _MARGIN_CELLS * _CELL_SIZE


def _list_windows(origin: int, cell_count: int) -> list[tuple[slice, slice]]:
    """Return each window's pixels along one axis of a block, and which of its tokens are inside its margin."""
    edges = [0, *range(_WINDOW_CELLS - origin % _WINDOW_CELLS, cell_count, _WINDOW_CELLS), cell_count]
    spans = []
    for start, stop in pairwise(edges):
        first = max(0, start - _MARGIN_CELLS)
        pixel_span = slice(first * _CELL_SIZE, (stop + _MARGIN_CELLS) * _CELL_SIZE)
        spans.append((pixel_span, slice(start - first, stop - first)))
    return spans
