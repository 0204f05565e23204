"""Handle local paths and fsspec URLs with one set of functions, none of which expands a glob."""

import contextlib
import errno
import io
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any, BinaryIO

lazy import fsspec

from dtex.errors import ArchiveError, StorageUnavailableError
from dtex.io.range_reader import open_range_reader
from dtex.io.read_ahead import FIRST_BLOCK_BYTES, fetch_first_block
from dtex.redaction import mask_url_secrets, redact_log_record
from dtex.redaction import redact_url as redact_url
lazy from dtex.io.archives import open_archive
lazy from dtex.io.s3 import RETRY_POLICY, RetryingS3FileSystem

_URL_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(?:://|::.*://)")
_ARCHIVE_PREFIXES = ("zip://", "tar://")
# The keys under which remote file systems report what changes when a file is replaced.
_VERSION_KEYS = (
    *("size", "mtime", "created", "modify", "generation", "etag", "ETag", "Content-MD5"),
    *("LastModified", "Last-Modified"),
)
_RETRY_DELAYS = (0.2, 1.0, 3.0)  # seconds between the attempts of a remote read
_PERMANENT_ERRORS = (
    FileNotFoundError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    ArchiveError,
    StorageUnavailableError,
    ImportError,
    MemoryError,
)

logging.getLogger("fsspec.http").addFilter(redact_log_record)  # it logs each URL that it requests


def is_url(location: str) -> bool:
    """Return whether `location` is an fsspec URL, plain or chained, and not a local path."""
    return _URL_PREFIX.match(location) is not None


def is_http_url(location: str) -> bool:
    """Return whether `location` is an HTTP URL, which can have a query and cannot be listed."""
    return location.startswith(("http://", "https://"))


def is_s3_url(location: str) -> bool:
    """Return whether `location` is an S3 URL that is not chained."""
    return location.startswith(("s3://", "s3a://")) and "::" not in location


def split_local_path(location: str) -> tuple[str, str]:
    """Split a location before the local path that it ends in, which is the archive's in ``zip://a.png::b.zip``.

    The first part is empty for a local path, and the second for a location that is entirely remote.
    """
    if location.startswith(("file://", "local://")):
        return "", location.partition("://")[2]
    if not is_url(location):
        return "", location
    head, chain = split_chain(location)
    if not chain:
        return location, ""
    prefix, local_path = split_local_path(chain.removeprefix("::"))
    return f"{head}::{prefix}", local_path


def make_absolute(location: str) -> str:
    """Return the form of a location that does not depend on the working directory.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL.

    Returns
    -------
    str
        `location` with its local path, which may be an archive's, made absolute: with ``~`` expanded and without
        ``file://``.
    """
    prefix, local_path = split_local_path(location)
    return prefix if prefix and not local_path else prefix + os.path.abspath(os.path.expanduser(local_path))


def join_path(directory: str, relative_path: str) -> str:
    """Append a relative path to a location.

    Parameters
    ----------
    directory : str
        A local path or an fsspec URL. In a chained URL such as ``zip://a::b.zip``, the first link is extended.
    relative_path : str
        The path to append, with forward slashes.

    Returns
    -------
    str
        The joined location.
    """
    head, chain = split_chain(directory)
    separator = "" if not head or head.endswith("/") else "/"
    return f"{head}{separator}{relative_path}{chain}"


def split_path(location: str) -> tuple[str, str]:
    """Split a location into its parent directory and its last component.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL.

    Returns
    -------
    directory : str
        The parent, which keeps the other links of a chained URL.
    name : str
        The last component of the path.
    """
    if not is_url(location):
        return os.path.split(location)
    head, chain = split_chain(location)
    protocol, separator, path = head.rpartition("://")
    directory, _, name = path.rpartition("/")
    return f"{protocol}{separator}{directory}{chain}", name


def split_chain(location: str) -> tuple[str, str]:
    """Split a chained URL after the link that contains the path.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL.

    Returns
    -------
    head : str
        The first link, or `location` if it is not chained.
    chain : str
        The links that locate the archive, starting with ``::``, or an empty string.
    """
    if "::" not in location or not is_url(location) or is_http_url(location):
        return location, ""
    index = location.find("::", location.find("://"))
    if index < 0:
        return location, ""
    return location[:index], location[index:]


def strip_query(location: str) -> str:
    """Remove the query and fragment of an HTTP URL, which can contain slashes and are not part of its file name."""
    return re.split(r"[?#]", location, maxsplit=1)[0] if is_http_url(location) else location


def redact_error(error: Exception, url: str) -> Exception:
    """Return `error`, or if `url` has credentials, a substitute of the same built-in type and errno without them."""
    if redact_url(url) == url:
        return error
    error_type = next((base for base in (*_PERMANENT_ERRORS, ValueError) if isinstance(error, base)), OSError)
    substitute = error_type(mask_url_secrets(url, describe_error(error)))
    if isinstance(substitute, OSError):
        substitute.errno = getattr(error, "errno", None)
    return substitute


@contextlib.contextmanager
def redact_errors(url: str) -> Iterator[None]:
    """Apply `redact_error` to any exception that the block raises while it accesses `url`."""
    try:
        yield
    except Exception as error:  # each remote file system has its own exception types
        redacted_error = redact_error(error, url)
        if redacted_error is error:
            raise
        raise redacted_error from None


def get_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of a URL, and the path within it.

    Parameters
    ----------
    url : str
        An fsspec URL.

    Returns
    -------
    filesystem : fsspec.AbstractFileSystem
        The file system, without a listings cache. That of a zip or tar archive is shared by the process's threads
        until the archive changes.
    path : str
        The path of `url` in `filesystem`.
    """
    with redact_errors(url):
        head, chain = split_chain(url)
        if chain and head.startswith(_ARCHIVE_PREFIXES):
            protocol, _, member = head.partition("://")
            archive = make_absolute(chain.removeprefix("::"))
            return open_archive(protocol, archive, _get_version(archive), partial(_open_file, archive)), member.strip(
                "/"
            )
        # Other processes write there too, so no listing may be cached.
        if is_s3_url(url):
            return _open_s3(url)
        return fsspec.url_to_fs(url, use_listings_cache=False)


def _open_s3(url: str) -> tuple[Any, str]:
    fsspec.get_filesystem_class("s3")  # its error names the package to install
    filesystem = RetryingS3FileSystem(use_listings_cache=False)
    return filesystem, filesystem._strip_protocol(url)


def expect_server(location: str) -> None:
    """Wait out an outage at `location` even before its server's first response, because another process has had one."""
    if is_s3_url(location):
        get_filesystem(location)  # raises if s3fs is not installed
        RETRY_POLICY.is_server_expected = True


def _get_version(location: str) -> str:
    """Return a value that changes when the file at `location` is replaced or modified."""
    if not is_url(location):
        status = os.stat(location)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    filesystem, path = get_filesystem(location)
    return format_version(call_with_retries(lambda: filesystem.info(path)))


def format_version(details: Mapping[str, Any]) -> str:
    """Return the values in fsspec's description of a file that change when the file is replaced."""
    return " ".join(str(details[key]) for key in _VERSION_KEYS if key in details)


def _open_file(location: str) -> BinaryIO:
    """Open a file for buffered random access. A remote file is read by range, with retries."""
    if not is_url(location):
        return open_regular_file(location)
    filesystem, path = get_filesystem(location)
    size = call_with_retries(lambda: filesystem.size(path))
    if not size:
        return io.BytesIO(call_with_retries(lambda: filesystem.cat_file(path)))
    return open_range_reader(create_range_fetcher(filesystem, path), size)


def create_range_fetcher(filesystem: Any, path: str) -> Callable[[int, int], bytes]:
    """Return a function that reads a remote file from a start to a stop offset, with retries.

    If an HTTP server does not support ranges, the function fetches the full file once, and keeps it.
    """
    content: bytes | None = None

    def fetch_range(start: int, stop: int) -> bytes:
        nonlocal content
        if content is None:
            try:
                return filesystem.cat_file(path, start=start, end=stop)
            except ValueError as error:
                if "range requests" not in str(error):  # fsspec has no exception type for this
                    raise
                content = full_content = filesystem.cat_file(path)
                return full_content[start:stop]
        return content[start:stop]

    return lambda start, stop: call_with_retries(lambda: fetch_range(start, stop))


def get_entry_type(location: str) -> str | None:
    """Return the type of the file system entry at a location.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL.

    Returns
    -------
    {"file", "directory"} or None
        None if nothing exists at `location`.
    """
    if not is_url(location):
        # In this order, a directory that another job creates between the two calls is not reported as a file.
        if not os.path.exists(location):
            return None
        return "directory" if os.path.isdir(location) else "file"
    filesystem, path = get_filesystem(location)
    try:
        with redact_errors(location):
            return "directory" if filesystem.info(path)["type"] == "directory" else "file"
    except FileNotFoundError:
        return None


def read_file(location: str, *, limit: int) -> bytes:
    """Read all of a file. A remote read is retried after a transient error.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL.
    limit : int
        The maximum size in bytes. At most `FIRST_BLOCK_BYTES` of a larger file are read.

    Returns
    -------
    bytes
        The content of the file.

    Raises
    ------
    OSError
        If the file cannot be read. The errno is EFBIG if it is larger than `limit`, and EINVAL if it is local and
        not a regular file. Remote file systems also raise their own exception types.
    """
    if not is_url(location):
        with open_regular_file(location) as file:
            _check_size(os.fstat(file.fileno()).st_size, limit)
            return file.read()
    filesystem, path = get_filesystem(location)
    with redact_errors(location):
        if is_s3_url(location):
            return _read_s3_object(filesystem, location, limit)
        size = call_with_retries(lambda: filesystem.size(path))
        _check_size(size or 0, limit)
        return call_with_retries(lambda: filesystem.cat_file(path))


def _read_s3_object(filesystem: Any, url: str, limit: int) -> bytes:
    """Read a small object with one request, by asking for its size only if it fills the first block."""
    block_bytes = min(limit + 1, FIRST_BLOCK_BYTES)
    first_block = fetch_first_block(filesystem, url, block_bytes)
    if len(first_block) < block_bytes:
        return first_block
    size = filesystem.size(url)
    _check_size(size, limit)
    return first_block + filesystem.cat_file(url, start=block_bytes, end=size)


def read_prefix(location: str, byte_count: int) -> bytes:
    """Read at most the first `byte_count` bytes of a file. Errors are those of `read_file`."""
    if not is_url(location):
        with open_regular_file(location) as file:
            return file.read(byte_count)
    filesystem, path = get_filesystem(location)
    with redact_errors(location):
        if is_s3_url(location):
            return filesystem.cat_file(path, start=0, end=byte_count)
        size = call_with_retries(lambda: filesystem.size(path))
        return b"" if size == 0 else call_with_retries(lambda: filesystem.cat_file(path, 0, byte_count))[:byte_count]


def read_first_byte(location: str) -> bytes:
    """Read the first byte of a file to verify access to it. Errors are those of `read_file`.

    For a Zarr directory or a group in it, which is one image, this reads its metadata.
    """
    if ".zarr/" in f"{split_chain(location)[0].lower()}/":
        for name in ("zarr.json", ".zattrs"):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return read_prefix(join_path(location, name), 1)
    return read_prefix(location, 1)


def is_readable(location: str) -> bool:
    """Return whether `location` is a file that can be read, or raise StorageUnavailableError."""
    try:
        read_first_byte(location)
    except StorageUnavailableError:
        raise
    except Exception:  # each remote file system has its own exception types
        return False
    return True


def open_regular_file(path: str) -> BinaryIO:
    """Open a local file for reading, or raise OSError with EINVAL if it is not a regular file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "not a regular file")  # a pipe or device could block indefinitely
    return open(path, "rb")


def call_with_retries[T](request: Callable[[], T]) -> T:
    """Call `request`, and retry after each error that may be transient, such as a busy server or a lost connection."""
    delays = iter(_RETRY_DELAYS)
    while True:
        try:
            return request()
        except Exception as error:  # each remote file system has its own exception types
            cause = _find_transient_cause(error) or error
            delay = next(delays, None)
            if isinstance(cause, _PERMANENT_ERRORS) or delay is None:
                raise cause from None
        time.sleep(delay)


def _find_transient_cause(error: Exception) -> BaseException | None:
    """Return the server or connection error that fsspec's HTTP file system reported as a missing file, or None."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    if not type(cause).__module__.startswith("aiohttp") and not isinstance(cause, OSError):
        return None
    is_client_error = HTTPStatus.BAD_REQUEST <= getattr(cause, "status", 0) < HTTPStatus.TOO_MANY_REQUESTS
    return None if is_client_error else cause


def describe_error(error: Exception) -> str:
    """Describe an I/O error in a short phrase.

    Parameters
    ----------
    error : Exception
        An exception from any file system or codec.

    Returns
    -------
    str
        One line without credentials, for use within an error message.
    """
    if isinstance(error, FileNotFoundError):
        return "no such file"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return redact_url(text.splitlines()[0])


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OSError(errno.EFBIG, f"{size:,} bytes are over the limit of {limit:,}")
