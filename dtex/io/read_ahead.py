"""Fetch a task's remote files concurrently, so that it does not wait for one round trip after another."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

#: The part of a file that is fetched before its size is known. Most images and arrays are smaller.
FIRST_BLOCK_BYTES = 1 << 20
_MAX_FILE_COUNT = 32

#: The announced files that have not been read, with their first blocks once these are fetched.
_announced_blocks: ContextVar[dict[str, bytes | None]] = ContextVar("announced_blocks")


@contextlib.contextmanager
def announce_reads(locations: Iterable[str]) -> Iterator[None]:
    """Declare the files that the calling thread may read, in order. Nothing is fetched until it reads one."""
    with _announced_blocks.set(dict.fromkeys(locations)):
        yield


def fetch_first_block(filesystem: Any, url: str, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes, at most `FIRST_BLOCK_BYTES`, from the start of a file.

    If `url` is announced, the next announced files of its protocol are fetched with it.
    """
    blocks = _announced_blocks.get({})
    if url in blocks and blocks[url] is None:
        prefix = "".join(url.partition("://")[:2])
        pending_urls = [other for other, block in blocks.items() if block is None and other.startswith(prefix)]
        batch = pending_urls[pending_urls.index(url) :][:_MAX_FILE_COUNT]
        results = filesystem.cat_ranges(batch, 0, FIRST_BLOCK_BYTES, on_error="return")
        for batch_url, result in zip(batch, results, strict=True):
            if isinstance(result, bytes):
                blocks[batch_url] = result
            else:
                del blocks[batch_url]  # its own read raises the error
    block = blocks.pop(url, None)
    return filesystem.cat_file(url, start=0, end=byte_count) if block is None else block[:byte_count]
