"""Distinguish the failures that an image's content causes from those of its environment."""

from collections.abc import Iterator
from contextlib import contextmanager

from dtex.errors import StorageUnavailableError, UnreadableImageError
from dtex.io.paths import describe_error


class ImageAccessError(UnreadableImageError):
    """An image could not be fetched, or did not fit in memory. Another attempt may succeed."""


@contextmanager
def convert_memory_errors() -> Iterator[None]:
    """Raise ImageAccessError if the block runs out of memory."""
    try:
        yield
    except MemoryError as error:
        raise ImageAccessError("the image does not fit in memory") from error


@contextmanager
def convert_access_errors() -> Iterator[None]:
    """Raise ImageAccessError for any failure of the block, which reads from a file system."""
    try:
        with convert_memory_errors():
            yield
    except UnreadableImageError, StorageUnavailableError:
        raise
    except Exception as error:  # each remote file system has its own exception types
        raise ImageAccessError(describe_error(error)) from error


@contextmanager
def convert_decoding_errors(format_name: str) -> Iterator[None]:
    """Raise UnreadableImageError for any failure of the block, which parses or decodes a file of this format."""
    try:
        with convert_memory_errors():
            yield
    except UnreadableImageError, StorageUnavailableError:
        raise
    except Exception as error:  # each codec has its own exception types
        reason = describe_error(error)
        raise UnreadableImageError(f"the {format_name} file is truncated, damaged or unsupported ({reason})") from error
