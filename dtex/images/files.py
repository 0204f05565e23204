"""Fetch the bytes of image files, and identify their content."""

import errno
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, override

import numpy as np

from dtex.errors import UnreadableImageError
from dtex.images.errors import convert_access_errors
from dtex.io import paths
from dtex.io.byte_ranges import ByteRange, MemoryReader, RangeReader, open_byte_ranges

MAX_FILE_BYTES = 4_000_000_000

_MAX_PREFETCHED_BYTES = 1 << 22
_HASH_BUFFER_BYTES = 1 << 23
_DIGEST_LENGTH = 32
_DIGEST_BLOCK_COUNT = 32
_DIGEST_BLOCK_BYTES = 1 << 14


class ContentIdentity(NamedTuple):
    """The functions that compute `ImageSource.digest` and `ImageSource.version`."""

    compute_digest: Callable[[], str] = str
    compute_version: Callable[[], str] = str


class _ImageFileReader(RangeReader):
    """Reports the failures of another reader as ImageAccessError, so that no decoder mistakes them for damage."""

    def __init__(self, reader: RangeReader) -> None:
        self.size = reader.size
        self.version = reader.version
        self._reader = reader

    @override
    def read_range(self, offset: int, size: int) -> bytes:
        with convert_access_errors():
            return self._reader.read_range(offset, size)

    @override
    def read_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        with convert_access_errors():
            yield from self._reader.read_ranges(ranges)

    @override
    def close(self) -> None:
        self._reader.close()


def open_image_file(path: str) -> RangeReader:
    """Open a local path or an fsspec URL. A small file is fetched at once, into a MemoryReader."""
    with convert_access_errors():
        try:
            return MemoryReader(paths.read_file(path, limit=_MAX_PREFETCHED_BYTES))
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
        return _ImageFileReader(open_byte_ranges(path))


def read_content(reader: RangeReader) -> bytes:
    """Return all of a file. Raise UnreadableImageError if it is larger than `MAX_FILE_BYTES`."""
    if reader.size > MAX_FILE_BYTES:
        raise UnreadableImageError(
            f"{reader.size:,} bytes are over the limit of {MAX_FILE_BYTES:,}; save the image as a tiled TIFF"
        )
    return reader.read_range(0, reader.size)


def hash_blocks(blocks: Iterable[bytes]) -> str:
    """Return the digest of the concatenated blocks."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    digest.update(b"''")  # part of the digests in stored models
    return digest.hexdigest()[:_DIGEST_LENGTH]


def hash_file(reader: RangeReader) -> str:
    """Return the digest of a file's content."""
    return hash_blocks(
        reader.read_range(start, _HASH_BUFFER_BYTES) for start in range(0, reader.size, _HASH_BUFFER_BYTES)
    )


def hash_file_sample(reader: RangeReader, summary: bytes) -> str:
    """Return a digest of a file's size, of evenly spaced blocks, and of a `summary` of its content."""
    offsets = np.linspace(0, max(0, reader.size - _DIGEST_BLOCK_BYTES), _DIGEST_BLOCK_COUNT, dtype=np.int64)
    blocks = reader.read_ranges((int(offset), _DIGEST_BLOCK_BYTES) for offset in offsets)
    return hash_blocks([str(reader.size).encode(), summary, *blocks])


def find_version(reader: RangeReader) -> str:
    """Return a value that changes when a file is rewritten."""
    return reader.version or hash_file(reader)
