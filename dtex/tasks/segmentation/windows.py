"""The overlapping windows of a large image, and the tiles within which they share local codes."""

from itertools import product
from math import isqrt, prod
from typing import NamedTuple

from dtex.array_types import IntArray
from dtex.features.grid import compute_cell_edges
from dtex.images.geometry import Box

STRIDES_PER_WINDOW = 3  # along a side. The strides divide an image into a grid of cells.
_MAX_TILE_CELLS = 30  # along a side
_MAX_TILE_PIXELS = 1536  # along a side


class TileAxis(NamedTuple):
    """A tile along one axis.

    Attributes
    ----------
    edges : tuple of int
        Its cells' edges, in the image's pixels.
    windows : range
        The first cell, within the tile, of each window that no earlier tile holds.
    first_cell : int
        The index of its first cell in the image.
    """

    edges: tuple[int, ...]
    windows: range
    first_cell: int

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return len(self.edges) - 1

    def get_window_slice(self, window: int) -> slice:
        """Return the pixels, within the tile, of the window that starts at this cell."""
        return slice(self.edges[window] - self.edges[0], self.edges[window + STRIDES_PER_WINDOW] - self.edges[0])


class TileLayout(NamedTuple):
    """A part of an image that one task extracts, and the windows in it."""

    y: TileAxis
    x: TileAxis

    @property
    def box(self) -> Box:
        """Its pixels in the image."""
        return Box(
            self.x.edges[0], self.y.edges[0], self.x.edges[-1] - self.x.edges[0], self.y.edges[-1] - self.y.edges[0]
        )

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The number of its windows along each axis."""
        return len(self.y.windows), len(self.x.windows)

    @property
    def grid_slices(self) -> tuple[slice, ...]:
        """The (row, column) slices of its windows in the image's window grid."""
        return tuple(slice(axis.first_cell + axis.windows.start, axis.first_cell + axis.windows.stop) for axis in self)

    def list_window_corners(self) -> list[tuple[int, int]]:
        """Return the top-left cell of each window, in row-major order."""
        return list(product(self.y.windows, self.x.windows))


def compute_stride_edges(length: int, window_size: int) -> IntArray:
    """Return the edges of equal cells that cover `length` pixels. Windows may be a little larger than requested."""
    return compute_cell_edges(length, max(STRIDES_PER_WINDOW, length * STRIDES_PER_WINDOW // window_size))


def compute_grid_shape(image_shape: tuple[int, int], window_size: int) -> tuple[int, ...]:
    """Return the number of windows along each axis of an image."""
    return tuple(len(compute_stride_edges(length, window_size)) - STRIDES_PER_WINDOW for length in image_shape)


def create_tile_layouts(image_shape: tuple[int, int], window_size: int, max_window_count: int) -> list[TileLayout]:
    """Return tiles that hold each window once, of the size that extracts the fewest pixels twice."""
    edges = [compute_stride_edges(length, window_size) for length in image_shape]
    max_cell_count = min(
        _MAX_TILE_CELLS,
        _MAX_TILE_PIXELS * STRIDES_PER_WINDOW // window_size,
        isqrt(max_window_count) + STRIDES_PER_WINDOW - 1,
    )
    # A `GridExtractor` divides a tile into a multiple of three cells, the same along both axes.
    cell_counts = range(STRIDES_PER_WINDOW, max(max_cell_count, STRIDES_PER_WINDOW) + 1, STRIDES_PER_WINDOW)
    candidates = [[_split_axis(axis_edges, cell_count) for axis_edges in edges] for cell_count in cell_counts]
    y_axes, x_axes = min(candidates, key=lambda axes: prod(len(tiles) * tiles[0].cell_count for tiles in axes))
    return [TileLayout(y, x) for y in y_axes for x in x_axes]


def _split_axis(edges: IntArray, max_cell_count: int) -> list[TileAxis]:
    total_cell_count = len(edges) - 1
    cell_count = min(max_cell_count, total_cell_count)
    windows_per_tile = cell_count - STRIDES_PER_WINDOW + 1
    axes = []
    for first_window in range(0, len(edges) - STRIDES_PER_WINDOW, windows_per_tile):
        first_cell = min(first_window, total_cell_count - cell_count)
        tile_edges = tuple(edges[first_cell : first_cell + cell_count + 1].tolist())
        axes.append(TileAxis(tile_edges, range(first_window - first_cell, windows_per_tile), first_cell))
    return axes
