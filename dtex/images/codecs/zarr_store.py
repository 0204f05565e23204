"""A read-only Zarr store over dtex's paths, so that it shares their retries, archives and redaction."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from typing import Any, override

import fsspec
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from dtex.images.errors import convert_access_errors
from dtex.images.files import MAX_FILE_BYTES, hash_blocks
from dtex.io import paths
from dtex.io.byte_ranges import open_byte_ranges

_LOCAL_FILES = fsspec.filesystem("file")


class ReadOnlyStore(Store):
    """The Zarr hierarchy in a local directory or at an fsspec URL."""

    supports_writes = False
    supports_deletes = False
    supports_listing = False

    def __init__(self, root: str) -> None:
        super().__init__(read_only=True)
        self._root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReadOnlyStore) and other._root == self._root

    def compute_version(self, array_path: str) -> str:
        """Return a hash that changes when any file of an array is rewritten, except over HTTP, which cannot list."""
        location = self._locate_key(array_path)
        files = {}
        if not location.startswith(("http://", "https://")):
            with convert_access_errors(), paths.redact_errors(location):
                filesystem, path = (
                    paths.get_filesystem(location) if paths.is_url(location) else (_LOCAL_FILES, location)
                )
                files = paths.call_with_retries(lambda: filesystem.find(path, detail=True))
        return hash_blocks(paths.format_version(files[name]).encode() for name in sorted(files))

    @override
    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        content = await asyncio.to_thread(self._read_file, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    @override
    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    @override
    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(paths.is_readable, self._locate_key(key))

    @override
    async def set(self, key: str, value: Buffer) -> None:
        raise NotImplementedError("the store is read-only")

    @override
    async def delete(self, key: str) -> None:
        raise NotImplementedError("the store is read-only")

    @override
    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError("the store cannot list its keys")

    @override
    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self.list()

    @override
    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self.list()

    def _locate_key(self, key: str) -> str:
        """Return the location of a key, with the query string of an HTTP root after it."""
        directory = paths.strip_query(self._root)
        return paths.join_path(directory, key) + self._root.removeprefix(directory)

    def _read_file(self, key: str, byte_range: Any) -> bytes | None:
        """Return the requested bytes, or None for an absent key. Any other failure must not pass for an empty chunk."""
        location = self._locate_key(key)
        with convert_access_errors():
            try:
                if byte_range is None:
                    return paths.read_file(location, limit=MAX_FILE_BYTES)
                with closing(open_byte_ranges(location)) as reader:
                    return reader.read_range(*_resolve_range(byte_range, reader.size))
            except FileNotFoundError:
                return None


def _resolve_range(request: ByteRequest, file_size: int) -> tuple[int, int]:
    """Return the offset and size of a request."""
    if isinstance(request, RangeByteRequest):
        return request.start, request.end - request.start
    offset = request.offset if isinstance(request, OffsetByteRequest) else max(0, file_size - request.suffix)
    return offset, file_size - offset
