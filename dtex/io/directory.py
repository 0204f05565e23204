"""Read, write and list a directory on any fsspec file system."""

import contextlib
import errno
import glob
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any, Self

import fsspec

from dtex.errors import DtexError, InputError, StorageUnavailableError
from dtex.io import paths

PROBE_PREFIX = ".dtex-probe-"
PARTIAL_PREFIX = ".dtex-partial-"

_MAX_CONCURRENT_REQUESTS = 10  # the size of botocore's connection pool
_NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_LOCATION_ERRORS = (*_NOT_FOUND_ERRORS, FileExistsError, PermissionError)


class InvalidFileError(OSError):
    """A file is missing, too large or not a regular file."""


class FileSystemError(DtexError, OSError):
    """A failure of the file system itself, such as a full disk. Its arguments are the errno and the message."""

    def __str__(self) -> str:
        return str(self.strerror)


@contextlib.contextmanager
def translate_errors(action: str, location: str) -> Iterator[None]:
    """Convert any file system's exceptions to one-line errors, whose tracebacks show no credentials.

    Parameters
    ----------
    action : str
        The verb for the message, such as ``"write"``.
    location : str
        The path or URL that the block accesses.

    Raises
    ------
    InputError
        If `location` is invalid, missing or not permitted.
    FileSystemError
        For any other OSError, with its errno.
    """
    try:
        yield
    except InputError, InvalidFileError, StorageUnavailableError, MemoryError:
        raise
    except Exception as error:  # each remote file system has its own exception types
        cause = paths.redact_error(error, location)
        summary = f"Cannot {action} {paths.redact_url(location)!r} ({paths.describe_error(cause)})"
        error_code = getattr(error, "errno", None)
        remedy = "run again to resume from the finished batches"
        if error_code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise FileSystemError(error_code, f"{summary}; free some space, and {remedy}.") from cause
        if isinstance(error, _LOCATION_ERRORS) or not isinstance(error, OSError) or error_code == errno.EROFS:
            raise InputError(f"{summary}; check the location, and your access to it.") from cause
        raise FileSystemError(error_code, f"{summary}; {remedy}.") from cause


@contextlib.contextmanager
def open_atomic(path: str) -> Iterator[IO[bytes]]:
    """Open a local file for an atomic write, creating its parent directories.

    Parameters
    ----------
    path : str
        The file to create or replace.

    Yields
    ------
    binary file
        A temporary file, which is renamed to `path` on a normal exit and deleted otherwise.
    """
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary_path = os.path.join(os.path.dirname(path), PARTIAL_PREFIX + uuid.uuid4().hex)
    try:
        with open(temporary_path, "xb") as file:
            yield file
        os.replace(temporary_path, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary_path)


@dataclass(frozen=True)
class Directory:
    """A directory on any file system. It can be pickled and sent to a worker.

    The methods that access the file system raise the errors of `translate_errors`.

    Parameters
    ----------
    url : str
        An absolute path or an fsspec URL. `str` returns it with its credentials, and `repr` without them.
    """

    url: str

    @classmethod
    def from_location(cls, location: object) -> Self:
        """Create a directory from a URL or from an absolute or relative path."""
        return cls(paths.make_absolute(str(location)).rstrip("/") or "/")

    def __truediv__(self, name: str) -> Self:
        return type(self)(paths.join_path(self.url, name))

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}(url={paths.redact_url(self.url)!r})"

    def get_filesystem(self) -> tuple[Any, str]:
        """Return the fsspec file system, and the path of this directory within it."""
        if not paths.is_url(self.url):
            filesystem = fsspec.filesystem("file", auto_mkdir=True)
            return filesystem, filesystem._strip_protocol(self.url)  # forward slashes on Windows, as in listings
        with translate_errors("open", self.url):
            return paths.get_filesystem(self.url)

    def list_names(self) -> list[str]:
        """Return the sorted names of the entries, or an empty list if the directory does not exist."""
        filesystem, path = self.get_filesystem()
        entries = []
        with translate_errors("list", self.url), contextlib.suppress(*_NOT_FOUND_ERRORS):
            entries = filesystem.ls(path, detail=False)
        return sorted(entry.rstrip("/").rpartition("/")[2] for entry in entries if entry.rstrip("/") != path)

    def measure_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file at any depth, keyed by its relative path."""
        filesystem, path = self.get_filesystem()
        with translate_errors("list", self.url):
            files = filesystem.find(path, detail=True)
        sizes = {name.removeprefix(path).strip("/"): details["size"] for name, details in files.items()}
        return {name: size for name, size in sizes.items() if name}

    def get_canonical_location(self) -> str:
        """Return a string that is equal for every spelling of this location, symbolic links included."""
        if not paths.is_url(self.url):
            return os.path.normcase(os.path.realpath(self.url))
        filesystem, path = self.get_filesystem()
        return f"{filesystem.storage_options.get('host', '')} {filesystem.unstrip_protocol(path)}"

    def get_modification_time(self) -> float:
        """Return the POSIX timestamp of a local directory, or of the newest file below a URL."""
        if not paths.is_url(self.url):
            return os.path.getmtime(self.url)
        filesystem, path = self.get_filesystem()
        with translate_errors("list", self.url):
            return max(filesystem.modified(file).timestamp() for file in filesystem.find(path))

    def is_file(self) -> bool:
        """Return whether a file, and not a directory, exists at this location."""
        with translate_errors("open", self.url):
            return paths.get_entry_type(self.url) == "file"

    def read(self, name: str, limit: int) -> bytes:
        """Read all of a file in this directory.

        Parameters
        ----------
        name : str
            The relative path of the file.
        limit : int
            The maximum size in bytes.

        Returns
        -------
        bytes
            The content of the file.

        Raises
        ------
        InvalidFileError
            If the file is missing, larger than `limit` or not a regular file.
        """
        location = (self / name).url
        with translate_errors("read", location):
            try:
                return paths.read_file(location, limit=limit)
            except _NOT_FOUND_ERRORS as error:
                raise InvalidFileError(errno.ENOENT, "no such file", paths.redact_url(location)) from error
            except OSError as error:
                if error.errno == errno.EFBIG or (error.errno == errno.EINVAL and not paths.is_url(location)):
                    reason = paths.describe_error(error)
                    raise InvalidFileError(error.errno, reason, paths.redact_url(location)) from error
                raise

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file atomically.

        Parameters
        ----------
        name : str
            The relative path of the file.
        content : bytes
            The content to write.
        """
        target = self / name
        with translate_errors("write", target.url):
            if paths.is_url(target.url):
                filesystem, path = target.get_filesystem()
                filesystem.pipe_file(path, content)
            else:
                with open_atomic(target.url) as file:
                    file.write(content)

    def write_exclusive(self, name: str, content: bytes) -> bool:
        """Create a file unless it exists.

        Parameters
        ----------
        name : str
            The relative path of the file.
        content : bytes
            The content to write. Each writer's must differ from the others'.

        Returns
        -------
        bool
            Whether this call created the file. Of several concurrent writers, exactly one gets True.
        """
        target = self / name
        filesystem, path = target.get_filesystem()
        with translate_errors("write", target.url):
            try:
                with filesystem.open(path, "xb") as file:
                    file.write(content)
            except OSError as error:
                # A retry after a lost response conflicts with its own first attempt. Servers also differ in how they
                # report a conflict, so the stored content decides.
                if paths.is_url(target.url) and target.is_file():
                    return paths.read_prefix(target.url, len(content) + 1) == content
                if isinstance(error, FileExistsError):
                    return False
                raise
        return True

    def map_requests[T, R](self, function: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        """Return the results of independent reads or writes below this directory. On S3, their round trips overlap."""
        if not paths.is_s3_url(self.url):
            return list(map(function, arguments))
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS, "dtex-request") as executor:
            return list(executor.map(function, arguments))

    def get_probe_directory(self) -> Self:
        """Return a uniquely named subdirectory, not yet created, for testing write access."""
        return self / (PROBE_PREFIX + uuid.uuid4().hex)

    def remove(self) -> None:
        """Delete this directory recursively, if it exists."""
        filesystem, path = self.get_filesystem()
        with translate_errors("delete", self.url), contextlib.suppress(*_NOT_FOUND_ERRORS):
            if paths.is_url(self.url) and glob.has_magic(path):  # `rm` would expand it to other directories
                for file in filesystem.find(path):
                    filesystem.rm_file(file)
            else:
                filesystem.rm(path, recursive=True)

    def remove_ignoring_errors(self) -> None:
        """Delete this directory and ignore errors, so that cleanup neither fails a job nor masks its error."""
        with contextlib.suppress(OSError, InputError):
            self.remove()
