"""Draw polygons and lines on a region of an image.

OpenCV and Pillow also fill the pixels that a polygon's outline touches, which enlarges small shapes, and their result
depends on where the region clips the outline. Here a polygon covers the pixels whose centres are inside it.
"""

import numpy as np

from dtex.array_types import DoubleArray, Int16Array, IntArray
from dtex.images.geometry import Box, Shape

_X_AXIS, _Y_AXIS = range(2)


class Canvas:
    """The class indices of the image's region `box`, at the resolution of `values`.

    Points are arrays of shape (point_count, 2), with x and y in the image's pixels. (0, 0) is the top left corner of
    the first pixel.

    Attributes
    ----------
    values : ndarray of int16, shape (height, width)
    scale : ndarray of shape (2,)
        The canvas pixels for each image pixel, along x and y.
    """

    def __init__(self, box: Box, shape: Shape, fill_value: int) -> None:
        self.values: Int16Array = np.full(shape, fill_value, np.int16)
        self.scale = np.array([shape[1] / box.width, shape[0] / box.height])
        self._origin = np.array([box.x, box.y]) * self.scale
        self._size = np.array(shape[::-1])

    def fill_polygon(self, rings: tuple[DoubleArray, ...], value: int) -> None:
        """Fill by the even-odd rule. A part that passes between pixel centres is drawn one pixel wide."""
        starts = np.concatenate(rings) * self.scale
        stops = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]) * self.scale
        for axis, lines in ((_Y_AXIS, self.values), (_X_AXIS, self.values.T)):
            indices, crossings = self._find_crossings(starts, stops, axis)
            order = np.lexsort((crossings, indices))
            indices = indices[order[::2]]
            spans = crossings[order].reshape(-1, 2)
            pixel_spans = np.ceil(spans - 0.5).astype(np.int64)
            is_thin = pixel_spans[:, 0] == pixel_spans[:, 1]
            _set_pixels(lines, indices[is_thin], spans[is_thin].mean(axis=1), value)
            if axis == _Y_AXIS:
                for row, (start, stop) in zip(indices.tolist(), pixel_spans.clip(0).tolist(), strict=True):
                    lines[row, start:stop] = value
        if not np.ptp(np.ceil(starts - self._origin - 0.5), axis=0).any():  # it crosses no row and no column
            self.draw_points(rings[0].mean(axis=0, keepdims=True), value)

    def draw_line(self, points: DoubleArray, value: int) -> None:
        """Draw a connected line of one pixel's width through `points`."""
        starts = points[:-1] * self.scale
        stops = points[1:] * self.scale
        longer_axes = np.abs(stops - starts).argmax(axis=1)
        for axis, lines in ((_Y_AXIS, self.values), (_X_AXIS, self.values.T)):
            is_selected = longer_axes == axis
            _set_pixels(lines, *self._find_crossings(starts[is_selected], stops[is_selected], axis), value)
        self.draw_points(points, value)

    def draw_points(self, points: DoubleArray, value: int) -> None:
        """Set the pixels that contain `points`."""
        x, y = (points * self.scale - self._origin).T
        _set_pixels(self.values, y, x, value)

    def find_sampled_pixels(self, box: Box) -> tuple[tuple[slice, slice], tuple[IntArray, IntArray]]:
        """Return the canvas's rows and columns whose centres are in `box`, and the box's rows and columns at those."""
        rows, box_rows = self._sample_axis(box.y, box.height, _Y_AXIS)
        columns, box_columns = self._sample_axis(box.x, box.width, _X_AXIS)
        return (rows, columns), (box_rows, box_columns)

    def _sample_axis(self, start: int, length: int, axis: int) -> tuple[slice, IntArray]:
        centres = (np.arange(self._size[axis]) + 0.5 + self._origin[axis]) / self.scale[axis]
        indices = np.floor(centres).astype(np.int64) - start
        inside = slice(*np.searchsorted(indices, [0, length]))
        return inside, indices[inside]

    def _find_crossings(self, starts: DoubleArray, stops: DoubleArray, axis: int) -> tuple[IntArray, DoubleArray]:
        """Intersect edges with the centre line of each row (for `_Y_AXIS`) or column.

        Return the index of the row or column at each crossing, and the coordinate along it.
        """
        other_axis = 1 - axis
        limits = np.sort([starts[:, axis], stops[:, axis]], axis=0) - self._origin[axis]
        first_indices, stop_indices = np.ceil(limits - 0.5).clip(0, self._size[axis]).astype(np.int64)
        counts = stop_indices - first_indices
        edges = np.repeat(np.arange(len(counts)), counts)
        indices = np.arange(len(edges)) + (stop_indices - np.cumsum(counts))[edges]
        steps = (stops - starts)[edges]
        offsets = indices + 0.5 + self._origin[axis] - starts[edges, axis]
        crossings = starts[edges, other_axis] + offsets * steps[:, other_axis] / steps[:, axis]
        return indices, crossings - self._origin[other_axis]


def _set_pixels(values: Int16Array, rows: np.ndarray, columns: np.ndarray, value: int) -> None:
    is_inside = (rows >= 0) & (rows < values.shape[0]) & (columns >= 0) & (columns < values.shape[1])
    values[rows[is_inside].astype(np.int64), columns[is_inside].astype(np.int64)] = value
