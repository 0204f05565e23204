"""Fetch and decode the tiles or strips of a TIFF page."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

import numpy as np
lazy import imagecodecs

from dtex.array_types import IntArray
from dtex.errors import UnreadableImageError
from dtex.images.chunks import ChunkIndex, Plane, check_grid, is_constant
from dtex.images.codecs.logs import capture_log
from dtex.images.errors import convert_decoding_errors
from dtex.images.samples import SampleArray
from dtex.io.byte_ranges import RangeReader

DAMAGED_MESSAGE = "the TIFF file is damaged or truncated"

_PLANAR_CONFIGURATION = 2
_LERC_COMPRESSION = 34887
_RAW_CHUNK_PIXELS = 1 << 18
_MAX_UNIFORM_CHUNKS = 16
_MAX_UNIFORM_CHUNK_BYTES = 1 << 15


class _PagePlane(Plane):
    """All the samples of an interleaved page, or one sample of a planar page."""

    def __init__(self, reader: RangeReader, page: Any) -> None:
        self._reader = reader
        self.shape = (page.imagelength, page.imagewidth)
        self.band_count = page.shaped[-1]
        self.dtype = page.dtype


class _SegmentPlane(_PagePlane):
    """A plane whose chunks are the page's tiles or strips."""

    def __init__(self, reader: RangeReader, page: Any, plane_index: int, fill_value: Any) -> None:
        super().__init__(reader, page)
        self.chunk_shape = _get_segment_shape(page)
        self._first_index = plane_index * math.prod(self.grid_shape)
        segments = slice(self._first_index, self._first_index + math.prod(self.grid_shape))
        self._offsets = np.array(page.dataoffsets[segments], np.int64)
        self._sizes = np.array(page.databytecounts[segments], np.int64)
        if len(self._offsets) != len(self._sizes) or len(self._offsets) < math.prod(self.grid_shape):
            raise UnreadableImageError(DAMAGED_MESSAGE)
        self._sizes[self._offsets == 0] = 0
        if np.any(self._offsets + self._sizes > reader.size):
            raise UnreadableImageError("the TIFF file is truncated")
        self._decode = _create_decoder(page)
        self._absent_chunk = self._broadcast_pixel(np.full(self.band_count, fill_value, self.dtype))
        # A slide's background repeats one encoded tile many times.
        self._uniform_chunks: dict[bytes, SampleArray] = {}

    @override
    def read_chunks(self, indices: Sequence[ChunkIndex]) -> Iterator[SampleArray]:
        segments = [row * self.grid_shape[1] + column for row, column in indices]
        ranges = [(int(self._offsets[segment]), int(self._sizes[segment])) for segment in segments]
        contents = self._reader.read_ranges((offset, size) for offset, size in ranges if size)
        for segment, (_, size) in zip(segments, ranges, strict=True):
            yield self._decode_segment(next(contents), segment) if size else self._absent_chunk

    @override
    def get_stored_sizes(self) -> IntArray:
        return self._sizes.reshape(self.grid_shape)

    def _decode_segment(self, content: bytes, segment: int) -> SampleArray:
        may_be_uniform = len(content) <= _MAX_UNIFORM_CHUNK_BYTES
        if may_be_uniform and content in self._uniform_chunks:
            return self._uniform_chunks[content]
        with convert_decoding_errors("TIFF"), capture_log() as log_records:
            chunk = self._decode(content, self._first_index + segment)
            check_log(log_records)
        if may_be_uniform and chunk.shape[:2] == self.chunk_shape and is_constant(chunk):
            chunk = self._broadcast_pixel(chunk[0, 0].copy())
            if len(self._uniform_chunks) < _MAX_UNIFORM_CHUNKS:
                self._uniform_chunks[content] = chunk
        return chunk

    def _broadcast_pixel(self, pixel: SampleArray) -> SampleArray:
        return np.broadcast_to(pixel, (*self.chunk_shape, self.band_count))


class _RawPlane(_PagePlane):
    """Uncompressed, contiguous rows. Any group of them is a chunk, however tall the page's strips are."""

    def __init__(self, reader: RangeReader, page: Any, plane_index: int) -> None:
        super().__init__(reader, page)
        height, width = self.shape
        self.chunk_shape = (min(height, max(1, _RAW_CHUNK_PIXELS // width)), width)
        self._row_bytes = width * self.pixel_bytes
        self._offset = page.dataoffsets[0] + plane_index * height * self._row_bytes
        self._stored_dtype = self.dtype.newbyteorder(page.parent.byteorder)
        if self._offset + height * self._row_bytes > reader.size:
            raise UnreadableImageError("the TIFF file is truncated")

    @override
    def read_chunks(self, indices: Sequence[ChunkIndex]) -> Iterator[SampleArray]:
        ranges = []
        for row, _ in indices:
            y = row * self.chunk_shape[0]
            row_count = min(self.chunk_shape[0], self.shape[0] - y)
            ranges.append((self._offset + y * self._row_bytes, row_count * self._row_bytes))
        for (_, size), content in zip(ranges, self._reader.read_ranges(ranges), strict=True):
            if len(content) < size:
                raise UnreadableImageError("the TIFF file is truncated")
            samples = np.frombuffer(content, self._stored_dtype).astype(self.dtype, copy=False)
            yield samples.reshape(-1, self.shape[1], self.band_count)


def create_planes(reader: RangeReader, page: Any, nodata: Any = None, image_count: int = 1) -> list[Plane]:
    """Return the planes of a page.

    Parameters
    ----------
    reader : RangeReader
    page : tifffile.TiffPage
    nodata : numpy scalar, optional
        The value of the tiles that a sparse file omits. By default, zero.
    image_count : int, optional
        The number of uncompressed images that follow the page's header.

    Raises
    ------
    UnreadableImageError
        If the page is too large, its sample type is unknown, or its data is not all in the file.
    """
    if page.dtype is None:
        raise UnreadableImageError(f"{page.bitspersample}-bit samples of this type are not supported")
    check_grid((page.imagelength, page.imagewidth), _get_segment_shape(page) if page.is_tiled else None)
    plane_count = page.samplesperpixel if page.planarconfig == _PLANAR_CONFIGURATION else 1
    if page.is_final and not page.is_tiled and page.bitspersample == 8 * page.dtype.itemsize:
        return [_RawPlane(reader, page, index) for index in range(plane_count * image_count)]
    return [_SegmentPlane(reader, page, index, 0 if nodata is None else nodata) for index in range(plane_count)]


def check_log(records: list[logging.LogRecord]) -> None:
    """Raise UnreadableImageError if tifffile logged an error, as it does where it continues after losing pixels."""
    if any(record.levelno >= logging.ERROR for record in records):
        raise UnreadableImageError(DAMAGED_MESSAGE)


def _create_decoder(page: Any) -> Callable[[bytes, int], SampleArray]:
    """Return a function that decodes a segment, given its content and index, to (height, width, band_count)."""
    if page.compression == _LERC_COMPRESSION and page.bitspersample >= 8:
        return lambda content, _: _decode_lerc(content, page.shaped[-1])
    if page.planarconfig == _PLANAR_CONFIGURATION:
        page.is_jfif = True  # tifffile would otherwise tell libjpeg that a single plane of RGB has three components
    decode = page.decode
    return lambda content, index: decode(content, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0][0]


def _decode_lerc(content: bytes, band_count: int) -> SampleArray:
    """Restore the NaN or alpha that libtiff stores as LERC's mask, which tifffile ignores."""
    samples, is_valid = imagecodecs.lerc_decode(content, masks=True)
    samples = np.atleast_3d(samples)
    if is_valid is None:
        is_valid = np.ones(samples.shape[:2], bool)
    if samples.shape[2] == band_count - 1:
        return np.dstack([samples, is_valid * np.uint8(255)])
    if samples.dtype.kind == "f":
        samples[~is_valid] = np.nan
    return samples


def _get_segment_shape(page: Any) -> tuple[int, int]:
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
