"""An image's scores: a coarse grid that is interpolated to the file's pixels on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dtex.array_types import FloatArray, RealArray
from dtex.classifiers.anomaly.levels import CELL_SIZE
from dtex.images.geometry import Box, Shape
from dtex.pipeline.reading import SampleShapes
from dtex.storage.compressed_arrays import CHUNK_SIZE


@dataclass(frozen=True, eq=False, repr=False)
class ScoreMap:
    """The score of each pixel of an image, or NaN where it is transparent.

    ``numpy.asarray(score_map)`` gives all of it as float32, and ``score_map[rows, columns]`` gives the part in two
    slices.

    Attributes
    ----------
    grid : ndarray or zarr.Array of float32, shape (row_count, column_count)
        The score of each cell of 4×4 of the model's pixels.
    shapes : SampleShapes
        The image's height and width in its file's pixels and in the model's.
    """

    grid: Any
    shapes: SampleShapes

    dtype = np.dtype(np.float32)

    def __repr__(self) -> str:
        return f"ScoreMap(shape={self.shape})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, slices: tuple[slice, slice]) -> FloatArray:
        rows, columns = (np.arange(*part.indices(length)) for part, length in zip(slices, self.shape, strict=True))
        return self._interpolate_lattice(rows + 0.5, columns + 0.5)

    @property
    def shape(self) -> Shape:
        """The height and width, in the file's pixels."""
        return self.shapes.original

    @property
    def cell_shape(self) -> tuple[float, float]:
        """The height and width of a cell, in the file's pixels."""
        (height, width), (resampled_height, resampled_width) = self.shapes
        return CELL_SIZE * height / resampled_height, CELL_SIZE * width / resampled_width

    def iterate_bands(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield consecutive rows of the grid, and their scores."""
        for top in range(0, self.grid.shape[0], CHUNK_SIZE):
            rows = slice(top, top + CHUNK_SIZE)
            yield rows, self.grid[rows]

    def convert_cells(self, cells: Box) -> Box:
        """Return the file's pixels under a box of cells."""
        cell_height, cell_width = self.cell_shape
        height, width = self.shape
        top = min(int(cells.y * cell_height), height - 1)
        left = min(int(cells.x * cell_width), width - 1)
        bottom = min(round((cells.y + cells.height) * cell_height), height)
        right = min(round((cells.x + cells.width) * cell_width), width)
        return Box(left, top, max(1, right - left), max(1, bottom - top))

    def resize_scores(self, shape: Shape) -> FloatArray:
        """Return the map at a smaller height and width. A pixel that covers several cells takes their maximum."""
        step = max(1, int(min(self.shape[axis] / shape[axis] / self.cell_shape[axis] for axis in (0, 1))))
        if step == 1:
            centres = ((np.arange(size) + 0.5) * length / size for size, length in zip(shape, self.shape, strict=True))
            return self._interpolate_lattice(*centres)
        row_count, column_count = self.grid.shape
        resized = np.full(shape, np.nan, np.float32)
        column_starts = np.arange(shape[1]) * column_count // shape[1]
        target_rows = np.arange(row_count) * shape[0] // row_count
        for rows, band in self.iterate_bands():
            np.fmax.at(resized, target_rows[rows], np.fmax.reduceat(band, column_starts, axis=1))
        return resized

    def _interpolate_lattice(self, y: RealArray, x: RealArray) -> FloatArray:
        """Return the scores on a lattice of coordinates in the file's pixels."""
        if not (len(y) and len(x)):
            return np.empty((len(y), len(x)), np.float32)
        rows, columns = (
            np.clip(coordinates / cell_size - 0.5, 0, count - 1)
            for coordinates, cell_size, count in zip((y, x), self.cell_shape, self.grid.shape, strict=True)
        )
        top = int(rows.min())
        left = int(columns.min())
        cells = self.grid[top : int(rows.max()) + 2, left : int(columns.max()) + 2]
        return _interpolate_axis(_interpolate_axis(cells, columns - left, 1), rows - top, 0)


def _interpolate_axis(values: FloatArray, positions: RealArray, axis: int) -> FloatArray:
    """Interpolate linearly, or take the nearest value where a neighbour is NaN."""
    indices = positions.astype(np.int64)
    weights = np.expand_dims((positions - indices).astype(np.float32), 1 - axis)
    result = values.take(indices, axis)
    result += weights * (values.take(indices + 1, axis, mode="clip") - result)
    if np.isnan(values).any():
        result = np.where(np.isnan(result), values.take(np.rint(positions).astype(np.int64), axis), result)
    return result
