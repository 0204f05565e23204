"""Assemble regions of an image from chunks that are decoded on demand."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from dtex.array_types import IntArray
from dtex.config.pixel_size import PixelSize
from dtex.errors import UnreadableImageError
from dtex.images.geometry import Box, Shape
from dtex.images.georeference import Georeference
from dtex.images.samples import TRANSPOSING_ORIENTATIONS, RawImage, SampleArray, check_size, take_bands

#: The row and column of a chunk in its plane's grid.
type ChunkIndex = tuple[int, int]

MAX_REGION_IMAGE_PIXELS = 10**12
MAX_CHUNK_COUNT = 4_000_000
MAX_CHUNK_BYTES = 1 << 27

_MIN_CACHE_BYTES = 1 << 27
_MAX_CACHE_BYTES = 3 << 27
_MIN_CACHED_CHUNKS = 4
_CACHED_STRIP_ROWS = 1024
_CACHE_ENTRY_OVERHEAD = 512  # bytes


class Plane(ABC):
    """A grid of chunks, each of which holds one or more interleaved bands.

    Attributes
    ----------
    shape, chunk_shape : tuple of int
        The height and width, as stored, of the plane and of one chunk.
    band_count : int
    dtype : numpy.dtype
    """

    shape: Shape
    chunk_shape: Shape
    band_count: int
    dtype: np.dtype[Any]

    @property
    def grid_shape(self) -> Shape:
        """The number of rows and columns of chunks."""
        return -(-self.shape[0] // self.chunk_shape[0]), -(-self.shape[1] // self.chunk_shape[1])

    @property
    def pixel_bytes(self) -> int:
        """The size of one decoded pixel."""
        return self.band_count * self.dtype.itemsize

    @abstractmethod
    def read_chunks(self, indices: Sequence[ChunkIndex]) -> Iterator[SampleArray]:
        """Yield each chunk as an array of shape (height, width, band_count), which may be padded at the edges."""

    def get_stored_sizes(self) -> IntArray | None:
        """Return the compressed size of each chunk, in an array of `grid_shape`, if the format lists them."""
        return None


class Band(NamedTuple):
    """One of the bands of a plane."""

    plane: Plane
    band_index: int


class Level(NamedTuple):
    """One resolution of an image: the bands to read, and a plane that is zero where pixels are missing."""

    bands: Sequence[Band]
    mask: Plane | None = None

    @property
    def planes(self) -> list[Plane]:
        """The distinct planes of the bands, then the mask."""
        planes = [*dict.fromkeys(band.plane for band in self.bands)]
        return planes if self.mask is None else [*planes, self.mask]


class ChunkedImage:
    """An image whose upright regions are read through a cache of decoded chunks.

    Parameters
    ----------
    levels : sequence of Level
        The full resolution, then any smaller ones in descending order.
    interpret_samples : callable
        Converts a level's bands, in an array of shape (height, width, band_count), to a RawImage.
    orientation : int
        The TIFF orientation of the stored pixels.
    pixel_size : PixelSize or None
    georeference : Georeference or None
        Both as stored.

    Attributes
    ----------
    level_shapes : list of tuple of int
    chunk_shape : tuple of int
    pixel_size : PixelSize or None
    georeference : Georeference or None
        All four are upright.
    chunk_bytes : int
        The decoded size of one chunk from each plane.

    Raises
    ------
    UnreadableImageError
        If the image has no pixels, or too many pixels or chunks.
    """

    def __init__(
        self,
        levels: Sequence[Level],
        interpret_samples: Callable[[SampleArray], RawImage],
        orientation: int = 1,
        pixel_size: PixelSize | None = None,
        georeference: Georeference | None = None,
    ) -> None:
        self._levels = levels
        self._interpret_samples = interpret_samples
        self._orientation = orientation
        planes = levels[0].planes
        check_grid(planes[0].shape, planes[0].chunk_shape)
        self.level_shapes = [self._swap_if_transposed(*level.planes[0].shape) for level in levels]
        self.chunk_shape = self._swap_if_transposed(*planes[0].chunk_shape)
        self.pixel_size = PixelSize(*self._swap_if_transposed(*pixel_size)) if pixel_size else None
        self.georeference = georeference.rotate_upright(orientation, planes[0].shape) if georeference else None
        self.chunk_bytes = sum(math.prod(plane.chunk_shape) * plane.pixel_bytes for plane in planes)
        self._cache: LRUCache[tuple[Plane, ChunkIndex], SampleArray]
        self._cache = LRUCache(self._choose_cache_size(), getsizeof=_measure_chunk)
        self._lock = threading.Lock()

    def read_samples(self, box: Box, level_index: int = 0, *, uses_cache: bool = True) -> RawImage:
        """Return the upright samples in `box`, which is in the pixels of that level and inside it."""
        level = self._levels[level_index]
        stored_box = self._convert_to_stored_box(box, level.planes[0].shape)
        raw = self._interpret_samples(self._read_bands(level.bands, stored_box, uses_cache))
        if level.mask is not None:
            is_masked = self._read_bands([Band(level.mask, 0)], stored_box, uses_cache)[..., 0] == 0
            raw = raw._replace(is_masked=is_masked if raw.is_masked is None else is_masked | raw.is_masked)
        return raw.rotate_upright(self._orientation)

    def is_uniform(self, box: Box) -> bool:
        """Return whether every stored band has one value throughout `box`. Reading stops at the first difference."""
        stored_box = self._convert_to_stored_box(box, self._levels[0].planes[0].shape)
        for plane in self._levels[0].planes:
            value = None
            for index in _find_chunk_indices(plane, stored_box):
                [(_, chunk)] = self._iterate_chunks(plane, [index], uses_cache=True)
                part = chunk[_find_overlap(plane, index, stored_box)[0]]
                value = part[0, 0] if value is None else value
                if not is_constant(part) or part[0, 0].tobytes() != value.tobytes():
                    return False
        return True

    def get_stored_sizes(self) -> IntArray | None:
        """Return the compressed size of each of the first band's chunks, if the format lists them."""
        return self._levels[0].planes[0].get_stored_sizes()

    def find_largest_chunks(self, count: int) -> list[Box]:
        """Return the upright boxes of the chunks that compress least, which hold content rather than background."""
        plane = self._levels[0].planes[0]
        sizes = plane.get_stored_sizes()
        if sizes is None:
            return []
        indices = np.argsort(-sizes, axis=None, kind="stable")[:count]
        chunk_height, chunk_width = plane.chunk_shape
        boxes = []
        for row, column in zip(*np.unravel_index(indices, sizes.shape), strict=True):
            y = int(row) * chunk_height
            x = int(column) * chunk_width
            stored_box = Box(x, y, min(chunk_width, plane.shape[1] - x), min(chunk_height, plane.shape[0] - y))
            boxes.append(self._flip_box(self._transpose_box(stored_box), self.level_shapes[0]))
        return boxes

    def resize_cache(self, byte_count: int) -> None:
        """Replace the cache by an empty one of `byte_count` bytes, or of four chunks if those are larger."""
        with self._lock:
            self._cache = LRUCache(max(byte_count, _MIN_CACHED_CHUNKS * self.chunk_bytes), getsizeof=_measure_chunk)

    def clear_cache(self) -> None:
        """Free the decoded chunks."""
        with self._lock:
            self._cache.clear()

    def _choose_cache_size(self) -> int:
        """Return a size that holds the chunks which a row of neighbouring regions shares."""
        planes = self._levels[0].planes
        strip_row_bytes = sum(plane.shape[1] * plane.pixel_bytes for plane in planes if plane.grid_shape[1] == 1)
        needed_bytes = max(_CACHED_STRIP_ROWS * strip_row_bytes, _MIN_CACHED_CHUNKS * self.chunk_bytes)
        return min(max(needed_bytes, _MIN_CACHE_BYTES), _MAX_CACHE_BYTES)

    def _swap_if_transposed[T](self, first: T, second: T) -> tuple[T, T]:
        return (second, first) if self._orientation in TRANSPOSING_ORIENTATIONS else (first, second)

    def _transpose_box(self, box: Box) -> Box:
        return Box(*self._swap_if_transposed(box.x, box.y), *self._swap_if_transposed(box.width, box.height))

    def _flip_box(self, box: Box, upright_shape: Shape) -> Box:
        if self._orientation in (2, 3, 6, 7):
            box = box._replace(x=upright_shape[1] - box.x - box.width)
        if self._orientation in (3, 4, 7, 8):
            box = box._replace(y=upright_shape[0] - box.y - box.height)
        return box

    def _convert_to_stored_box(self, box: Box, stored_shape: Shape) -> Box:
        return self._transpose_box(self._flip_box(box, self._swap_if_transposed(*stored_shape)))

    def _read_bands(self, bands: Sequence[Band], box: Box, uses_cache: bool) -> SampleArray:
        samples = np.empty((box.height, box.width, len(bands)), bands[0].plane.dtype)
        for plane in dict.fromkeys(band.plane for band in bands):
            targets = [index for index, band in enumerate(bands) if band.plane is plane]
            sources = tuple(bands[index].band_index for index in targets)
            target_bands = slice(None) if len(targets) == len(bands) else targets
            for index, chunk in self._iterate_chunks(plane, _find_chunk_indices(plane, box), uses_cache):
                chunk_slices, box_slices = _find_overlap(plane, index, box)
                samples[*box_slices, target_bands] = take_bands(chunk[chunk_slices], sources)
        return samples

    def _iterate_chunks(
        self, plane: Plane, indices: Sequence[ChunkIndex], uses_cache: bool
    ) -> Iterator[tuple[ChunkIndex, SampleArray]]:
        """Yield the cached chunks first, so that decoding the others cannot evict them unused."""
        missing_indices = []
        for index in indices:
            with self._lock:
                cached_chunk = self._cache.get((plane, index))
            if cached_chunk is None:
                missing_indices.append(index)
            else:
                yield index, cached_chunk
        for index, chunk in zip(missing_indices, plane.read_chunks(missing_indices), strict=True):
            if uses_cache and _measure_chunk(chunk) <= self._cache.maxsize:
                with self._lock:
                    self._cache[plane, index] = chunk
            yield index, chunk


def check_grid(shape: Shape, chunk_shape: Shape | None) -> None:
    """Raise UnreadableImageError if an image of `shape` is empty, or has too many pixels or chunks."""
    check_size(*shape, MAX_REGION_IMAGE_PIXELS)
    chunk_count = math.ceil(shape[0] / chunk_shape[0]) * math.ceil(shape[1] / chunk_shape[1]) if chunk_shape else 1
    if chunk_count > MAX_CHUNK_COUNT:
        raise UnreadableImageError(
            f"{chunk_count:,} tiles are over the limit of {MAX_CHUNK_COUNT:,}; save the image with larger tiles"
        )


def is_constant(chunk: SampleArray) -> bool:
    """Return whether all the pixels of an array of shape (height, width, band_count) are equal."""
    if chunk.strides[:2] == (0, 0):
        return True
    first_row = chunk[0]
    if not np.array_equal(first_row[1:], first_row[:-1], equal_nan=True):
        return False
    return np.array_equal(chunk[1:], chunk[:-1], equal_nan=True)


def _measure_chunk(chunk: SampleArray) -> int:
    is_broadcast = chunk.strides[:2] == (0, 0)
    return _CACHE_ENTRY_OVERHEAD if is_broadcast else _CACHE_ENTRY_OVERHEAD + chunk.nbytes


def _find_chunk_indices(plane: Plane, box: Box) -> list[ChunkIndex]:
    chunk_height, chunk_width = plane.chunk_shape
    rows = range(box.y // chunk_height, (box.y + box.height - 1) // chunk_height + 1)
    columns = range(box.x // chunk_width, (box.x + box.width - 1) // chunk_width + 1)
    return [*product(rows, columns)]


def _find_overlap(plane: Plane, index: ChunkIndex, box: Box) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return the rows and columns that a chunk shares with `box`, relative to the chunk and to the box."""
    chunk_slices = []
    box_slices = []
    axes = zip(index, plane.chunk_shape, (box.y, box.x), (box.height, box.width), strict=True)
    for chunk_index, chunk_length, box_start, box_length in axes:
        chunk_start = chunk_index * chunk_length
        start = max(chunk_start, box_start)
        stop = min(chunk_start + chunk_length, box_start + box_length)
        chunk_slices.append(slice(start - chunk_start, stop - chunk_start))
        box_slices.append(slice(start - box_start, stop - box_start))
    return tuple(chunk_slices), tuple(box_slices)
