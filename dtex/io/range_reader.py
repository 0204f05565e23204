"""Present ranged reads as a seekable file."""

import io
import os
from collections.abc import Buffer, Callable
from typing import BinaryIO, override

_BUFFER_BYTES = 128 * 1024


class _RangeReader(io.RawIOBase):
    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError(f"cannot seek to the negative position {origin + offset}")
        self._position = origin + offset
        return self._position

    @override
    def readall(self) -> bytes:
        return self._read_bytes(self._size)

    @override
    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        content = self._read_bytes(len(view))
        view[: len(content)] = content
        return len(content)

    def _read_bytes(self, byte_count: int) -> bytes:
        end = min(self._position + byte_count, self._size)
        content = self._read_range(self._position, end) if end > self._position else b""
        self._position += len(content)
        return content


def open_range_reader(read_range: Callable[[int, int], bytes], size: int) -> BinaryIO:
    """Return a buffered, seekable file of `size` bytes, of which ``read_range(start, end)`` returns any part."""
    return io.BufferedReader(_RangeReader(read_range, size), _BUFFER_BYTES)
