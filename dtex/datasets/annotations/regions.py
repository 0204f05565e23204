"""The labelled regions that every format is converted to: polygons, lines and rasters."""

import math
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import cv2

from dtex.array_types import BoolArray, DoubleArray
from dtex.datasets.annotations.canvas import Canvas
from dtex.images.geometry import Box, Shape, apply_orientation
from dtex.images.samples import TRANSPOSING_ORIENTATIONS

#: Left, top, right and bottom, in pixels.
type Bounds = tuple[float, float, float, float]

_TILE_SIZE = 512
_MAX_COORDINATE = 1e9
_ELLIPSE_VERTEX_COUNT = 128


class Label(NamedTuple):
    """What a file calls a region.

    Attributes
    ----------
    name : str
        The class, unless ``--classes`` renames it. It is empty for a region that stays unlabelled.
    aliases : tuple of str
        The other keys by which ``--classes`` can select it, such as its number or its colour.
    """

    name: str
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    """A polygon with its holes, or an open line, of which a point is the shortest.

    Attributes
    ----------
    rings : tuple of ndarray of shape (point_count, 2)
    is_filled : bool
    labels : tuple
        One `Label` or, once the classes are known, one class index.
    """

    rings: tuple[DoubleArray, ...]
    is_filled: bool
    labels: tuple[Any, ...]

    @property
    def bounds(self) -> Bounds:
        """The extent of the vertices."""
        points = np.concatenate(self.rings)
        return (*points.min(axis=0), *points.max(axis=0))

    @property
    def area(self) -> float:
        """The area inside the outer ring, or 0 for a line."""
        x, y = (self.rings[0] - self.rings[0][0]).T
        return abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 if self.is_filled else 0.0

    def transform_points(self, transform: Callable[[DoubleArray], DoubleArray]) -> Outline:
        """Return the outline with `transform` applied to each ring."""
        return replace(self, rings=tuple(map(transform, self.rings)))

    def rotate_upright(self, orientation: int, upright_shape: Shape) -> Outline:
        """Return the outline on the upright image, if it was drawn on the pixels as they are stored."""
        return self.transform_points(lambda points: _rotate_points(points, orientation, upright_shape))

    def draw_region(self, canvas: Canvas) -> None:
        """Draw the class index."""
        if self.is_filled:
            canvas.fill_polygon(self.rings, self.labels[0])
        else:
            canvas.draw_line(self.rings[0], self.labels[0])


@dataclass(frozen=True, slots=True)
class Tile:
    """A compressed rectangle of a raster.

    Attributes
    ----------
    box : Box
    content : bytes
        An index into `labels` for each pixel.
    labels : tuple
        A `Label` or a class index for each value, or None for one that draws nothing.
    area : float
        That of the full region, which orders overlapping regions.
    """

    box: Box
    content: bytes
    labels: tuple[Any, ...]
    area: float = 0.0

    @property
    def bounds(self) -> Bounds:
        """The extent of the box."""
        return self.box.x, self.box.y, self.box.x + self.box.width, self.box.y + self.box.height

    def rotate_upright(self, orientation: int, upright_shape: Shape) -> Tile:
        """Return the tile on the upright image, if it was drawn on the pixels as they are stored."""
        x, y = _rotate_points(np.reshape(self.bounds, (2, 2)), orientation, upright_shape).min(axis=0)
        indices = apply_orientation(self._decompress_indices(), orientation)
        return replace(self, box=Box(int(x), int(y), *indices.shape[::-1]), content=_compress_indices(indices))

    def draw_region(self, canvas: Canvas) -> None:
        """Give each canvas pixel the class index at its centre."""
        window, (rows, columns) = canvas.find_sampled_pixels(self.box)
        indices = self._decompress_indices()[rows][:, columns]
        is_drawn = np.array([label is not None for label in self.labels])
        values = np.array([label or 0 for label in self.labels], np.int16)
        np.copyto(canvas.values[window], values[indices], where=is_drawn[indices])

    def draw_thin_parts(self, canvas: Canvas) -> None:
        """Draw the parts that are narrower than a canvas pixel, which `draw_region` can miss."""
        if len(self.labels) == 1:
            return
        indices = self._decompress_indices()
        width, height = (min(math.ceil(1 / scale), _TILE_SIZE) | 1 for scale in canvas.scale)
        kernel = np.ones((height, width), np.uint8)
        for index, label in enumerate(self.labels):
            if label is not None:
                is_inside = indices == index
                # The second dilation restores the corners of wide parts.
                is_wide = cv2.dilate(cv2.erode(is_inside.view(np.uint8), kernel), kernel, iterations=2)
                rows, columns = np.nonzero(is_inside & (is_wide == 0))
                canvas.draw_points(np.column_stack([columns + self.box.x, rows + self.box.y]) + 0.5, label)

    def _decompress_indices(self) -> np.ndarray:
        if len(self.labels) == 1:
            return np.zeros(self.box.shape, np.uint16)
        return np.frombuffer(zstd.decompress(self.content), np.uint16).reshape(self.box.shape)


type Region = Outline | Tile


class Drawing(NamedTuple):
    """The regions of one image, as a file gives them.

    Attributes
    ----------
    regions : list of Outline or Tile
    shape : tuple of int or None
        The image's height and width, if the file declares them.
    is_relative : bool
        Whether the coordinates are fractions of the image's size.
    is_complete : bool
        Whether the regions are known to cover every pixel, which leaves none for the background.
    crs : str or None
        The coordinate reference system of GeoJSON, which is empty if the file declares none.
    """

    regions: list[Region]
    shape: Shape | None = None
    is_relative: bool = False
    is_complete: bool = False
    crs: str | None = None


def replace_labels[R: Region](region: R, convert_label: Callable[[Any], Any]) -> R:
    """Return `region` with each of its labels converted, except None."""
    return replace(region, labels=tuple(None if label is None else convert_label(label) for label in region.labels))


def create_polygon(rings: Sequence[ArrayLike], label: Label) -> Outline:
    """Return the polygon with this outer ring and these holes. Raise ValueError for invalid points."""
    if not len(rings):
        raise ValueError("a polygon has no points")
    return Outline(tuple(map(convert_points, rings)), True, (label,))


def create_line(points: ArrayLike, label: Label) -> Outline:
    """Return the line through one or more points. Raise ValueError for invalid points."""
    return Outline((convert_points(points),), False, (label,))


def create_rectangle(left: float, top: float, right: float, bottom: float, label: Label) -> Outline:
    """Return the rectangle with these edges."""
    return create_polygon([[(left, top), (right, top), (right, bottom), (left, bottom)]], label)


def create_ellipse(x: float, y: float, x_radius: float, y_radius: float, label: Label) -> Outline:
    """Return a polygon that approximates the ellipse around (x, y)."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    return create_polygon([np.column_stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)])], label)


def create_bitmap(is_inside: BoolArray, label: Label, x: int = 0, y: int = 0) -> list[Region]:
    """Return the tiles of a binary mask whose first pixel is at (x, y)."""
    area = int(np.count_nonzero(is_inside))
    return [
        Tile(box._replace(x=box.x + x, y=box.y + y), _compress_indices(is_inside[box.slices]), (None, label), area)
        for box in iterate_tile_boxes(is_inside.shape)
        if is_inside[box.slices].any()
    ]


def create_tile(box: Box, values: np.ndarray) -> Tile:
    """Return a tile whose labels are the distinct integers in `values`."""
    distinct_values = find_distinct_values(values)
    content = _compress_indices(np.searchsorted(distinct_values, values)) if len(distinct_values) > 1 else b""
    return Tile(box, content, tuple(distinct_values.tolist()))


def find_distinct_values(values: np.ndarray) -> np.ndarray:
    """Return the sorted values of an array. A mask has long runs, so only the first pixel of each is examined."""
    flat_values = values.ravel()
    return np.union1d(flat_values[:1], flat_values[1:][flat_values[1:] != flat_values[:-1]])


def iterate_tile_boxes(shape: Shape) -> Iterator[Box]:
    """Yield the boxes of the tiles that cover a raster, in row-major order."""
    height, width = shape
    for y, x in product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)):
        yield Box(x, y, min(_TILE_SIZE, width - x), min(_TILE_SIZE, height - y))


def parse_shape(height: Any, width: Any) -> Shape | None:
    """Return a declared size, or None if it is missing or 0."""
    shape = (int(float(height or 0)), int(float(width or 0)))
    return shape if all(shape) else None


def convert_points(points: ArrayLike) -> DoubleArray:
    """Return x and y in an array of shape (point_count, 2). Raise ValueError if they are missing or not finite."""
    array = np.array(points, np.float64)
    if array.ndim != 2 or array.shape[1] < 2 or not len(array):
        raise ValueError("a shape needs one or more points, each with x and y")
    is_valid = np.abs(array[:, :2]) <= _MAX_COORDINATE
    if not is_valid.all():
        raise ValueError(f"a shape has the coordinate {array[:, :2][~is_valid][0]}")
    return array[:, :2]


def _compress_indices(indices: np.ndarray) -> bytes:
    return zstd.compress(indices.astype(np.uint16).tobytes())


def _rotate_points(points: DoubleArray, orientation: int, upright_shape: Shape) -> DoubleArray:
    """Move points as `apply_orientation` moves pixels."""
    x, y = points.T[::-1] if orientation in TRANSPOSING_ORIENTATIONS else points.T
    if orientation in (2, 3, 6, 7):
        x = upright_shape[1] - x
    if orientation in (3, 4, 7, 8):
        y = upright_shape[0] - y
    return np.column_stack([x, y])
