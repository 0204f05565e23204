"""Read ranges of bytes from a file that may be too large to fetch."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import BinaryIO, override

from dtex.io import paths, range_reader

#: An offset and a size, in bytes.
type ByteRange = tuple[int, int]

_MAX_GAP_BYTES = 1 << 12
_MAX_REQUEST_BYTES = 1 << 23


class RangeReader(ABC):
    """Random access to one file, from any number of threads.

    Attributes
    ----------
    size : int
        The file's size in bytes.
    version : str
        A value that changes when the file is rewritten, or an empty string if the file system has none.
    """

    size: int
    version: str = ""

    @abstractmethod
    def read_range(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at the end of the file."""

    def read_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        """Yield the content of each range, in order."""
        return (self.read_range(offset, size) for offset, size in ranges)

    def close(self) -> None:  # noqa: B027  (most readers hold no resource)
        """Release the file."""


class MemoryReader(RangeReader):
    """The content of a file that has been read already."""

    def __init__(self, content: bytes) -> None:
        self.size = len(content)
        self._content = content

    @override
    def read_range(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]


class _LocalReader(RangeReader):
    def __init__(self, path: str) -> None:
        self._file = paths.open_regular_file(path)
        self._finalizer = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        status = os.fstat(self._file.fileno())
        self.size = status.st_size
        self.version = f"{status.st_size} {status.st_mtime_ns}"

    @override
    def read_range(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    @override
    def close(self) -> None:
        self._finalizer()


class _RemoteReader(RangeReader):
    def __init__(self, url: str) -> None:
        self._url = url
        filesystem, path = paths.get_filesystem(url)
        with paths.redact_errors(url):
            details = paths.call_with_retries(lambda: filesystem.info(path))
        self.size = details["size"]
        self._fetch_range = paths.create_range_fetcher(filesystem, path)
        self.version = paths.format_version(details)

    @override
    def read_range(self, offset: int, size: int) -> bytes:
        stop = min(offset + size, self.size)
        if stop <= offset:
            return b""
        with paths.redact_errors(self._url):
            return self._fetch_range(offset, stop)

    @override
    def read_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        for group in _group_adjacent_ranges(ranges):
            start = group[0][0]
            content = self.read_range(start, sum(group[-1]) - start)
            for offset, size in group:
                yield content[offset - start : offset - start + size]


def open_byte_ranges(location: str) -> RangeReader:
    """Open a local path or an fsspec URL. Errors are those of `dtex.io.paths.read_file`."""
    return _RemoteReader(location) if paths.is_url(location) else _LocalReader(location)


def open_stream(reader: RangeReader) -> BinaryIO:
    """Return a buffered, seekable file object for one thread, which is valid while the caller holds `reader`.

    Its reference is weak, so that a parser with reference cycles does not keep a file's content in memory.
    """
    proxy = weakref.proxy(reader)
    return range_reader.open_range_reader(lambda start, stop: proxy.read_range(start, stop - start), reader.size)


def _group_adjacent_ranges(ranges: Iterable[ByteRange]) -> Iterator[list[ByteRange]]:
    """Yield runs of consecutive ranges that one request can fetch with little waste."""
    group: list[ByteRange] = []
    for offset, size in ranges:
        if group:
            is_adjacent = 0 <= offset - sum(group[-1]) <= _MAX_GAP_BYTES
            if not is_adjacent or offset + size - group[0][0] > _MAX_REQUEST_BYTES:
                yield group
                group = []
        group.append((offset, size))
    if group:
        yield group
