"""Read-only, thread-safe file systems for zip and tar archives, each of which a process indexes once.

fsspec's own read the index again for each URL. Its tar file system is not thread-safe, and searches members linearly.
"""

import contextlib
import errno
import os
import posixpath
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import IO, Any, BinaryIO, override

from cachetools import LRUCache
from fsspec import AbstractFileSystem

from dtex.errors import ArchiveError
from dtex.io.range_reader import open_range_reader

_MAX_OPEN_ARCHIVES = 64
_MAX_EXTRACTED_MEMBERS = 8  # for each archive
_MAX_STREAMED_BYTES = 1 << 20  # a range that ends before this is decompressed from the member's start
_UTF8_NAME_FLAG = 0x800
_FORMAT_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError)

_archives: LRUCache[Hashable, ArchiveFileSystem] = LRUCache(_MAX_OPEN_ARCHIVES)
_archives_lock = threading.RLock()  # reentrant, because an archive can be a member of another


@contextlib.contextmanager
def _translate_format_errors() -> Iterator[None]:
    try:
        yield
    except _FORMAT_ERRORS as error:
        raise ArchiveError(f"the archive is damaged or unsupported ({str(error).splitlines()[0]})") from error


class _TemporaryCopy:
    """The remaining content of a stream, in a temporary file that is deleted with this object."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        shutil.copyfileobj(stream, self.file)
        self.file.seek(0)


class ArchiveFileSystem(AbstractFileSystem):
    """The members of an open archive, which is closed when the file system is garbage-collected.

    Parameters
    ----------
    file : binary file
        The archive.
    version : str
        A value that changes when the archive is replaced. It is each member's ``mtime``.
    """

    protocol = ("zip", "tar")
    cachable = False

    def __init__(self, file: BinaryIO, version: str) -> None:
        super().__init__()
        weakref.finalize(self, file.close)
        self.version = version
        self._lock = threading.Lock()
        self._members: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}
        self._children: defaultdict[str, dict[str, None]] = defaultdict(dict, {"": {}})
        with _translate_format_errors():
            for name, size, member in self._read_index(file):
                self._add_member(posixpath.normpath(f"/{name}").lstrip("/"), size, member)

    def _read_index(self, file: BinaryIO) -> Iterable[tuple[str, int | None, Any]]:
        """Yield each member's name, its size or None for a directory, and its argument for `_read_member`."""
        raise NotImplementedError

    def _read_member(self, member: Any, start: int, end: int) -> bytes:
        raise NotImplementedError

    def _add_member(self, path: str, size: int | None, member: Any) -> None:
        if size is None:
            self._children.setdefault(path, {})
        else:
            self._members[path] = member
            self._sizes[path] = size
        while path:
            parent = path.rpartition("/")[0]
            self._children[parent][path] = None
            path = parent

    @classmethod
    @override
    def _strip_protocol(cls, path: str) -> str:
        return super()._strip_protocol(path).lstrip("/")

    @override
    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        if path in self._sizes:
            return {"name": path, "type": "file", "size": self._sizes[path], "mtime": self.version}
        if path in self._children:
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(errno.ENOENT, "no such member", path)

    @override
    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self.info(path)["name"]
        names = list(self._children.get(path, [path]))
        return [self.info(name) for name in names] if detail else names

    @override
    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        details = self.info(path)
        if details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "it is a directory", path)
        start, end, _ = slice(start, end).indices(details["size"])
        with _translate_format_errors():
            return self._read_member(self._members[details["name"]], start, max(start, end))

    @override
    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> BinaryIO:
        if mode != "rb":
            raise OSError(errno.EROFS, "an archive is read-only")
        return open_range_reader(partial(self.cat_file, path), self.size(path))


class _ZipFileSystem(ArchiveFileSystem):
    @override
    def _read_index(self, file: BinaryIO) -> Iterator[tuple[str, int | None, zipfile.ZipInfo]]:
        self._archive = zipfile.ZipFile(file)
        self._extracted_members: LRUCache[int, _TemporaryCopy] = LRUCache(_MAX_EXTRACTED_MEMBERS)
        for member in self._archive.infolist():
            name = member.filename
            if not member.flag_bits & _UTF8_NAME_FLAG:
                with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without setting the flag
                    name = name.encode("cp437").decode()
            name = name.replace("\\", "/")  # as Windows PowerShell writes it
            yield name, None if name.endswith("/") else member.file_size, member

    @override
    def _read_member(self, member: zipfile.ZipInfo, start: int, end: int) -> bytes:
        if member.flag_bits & 1:
            raise ArchiveError("the archive is encrypted; extract it first")
        is_complete_read = end - start == member.file_size
        if is_complete_read or member.compress_type == zipfile.ZIP_STORED or end <= _MAX_STREAMED_BYTES:
            with self._archive.open(member) as stream:
                stream.seek(start)
                return stream.read(end - start)
        # A compressed stream can only seek by decompressing, which would make ranged reads quadratic.
        with self._lock:
            if member.header_offset not in self._extracted_members:
                with self._archive.open(member) as stream:
                    self._extracted_members[member.header_offset] = _TemporaryCopy(stream)
            file = self._extracted_members[member.header_offset].file
            file.seek(start)
            return file.read(end - start)


class _TarFileSystem(ArchiveFileSystem):
    @override
    def _read_index(self, file: BinaryIO) -> Iterator[tuple[str, int | None, tarfile.TarInfo]]:
        self._archive = tarfile.open(fileobj=file)  # noqa: SIM115
        stream: Any = self._archive.fileobj
        if stream is not file:  # a compressed stream, in which each backward seek would decompress from the start
            with self._archive:
                stream.seek(0)
                self._decompressed_copy = _TemporaryCopy(stream)
            self._archive = tarfile.TarFile(fileobj=self._decompressed_copy.file)
        for member in self._archive.getmembers():
            if member.isdir():
                yield member.name, None, member
                continue
            with contextlib.suppress(KeyError, RecursionError):  # a dangling or cyclic link
                member_file = self._archive.extractfile(member)
                if member_file is not None:
                    yield member.name, member_file.seek(0, os.SEEK_END), member

    @override
    def _read_member(self, member: tarfile.TarInfo, start: int, end: int) -> bytes:
        with self._lock:
            stream: Any = self._archive.extractfile(member)
            stream.seek(start)
            return stream.read(end - start)


def open_archive(protocol: str, location: str, version: str, open_file: Callable[[], BinaryIO]) -> ArchiveFileSystem:
    """Return the file system of an archive, which is indexed unless this process holds that version of it.

    Parameters
    ----------
    protocol : {"zip", "tar"}
    location : str
        The absolute path or URL of the archive.
    version : str
        A value that changes when the archive is replaced.
    open_file : callable
        Opens the archive as a seekable binary file.

    Returns
    -------
    ArchiveFileSystem

    Raises
    ------
    ArchiveError
        If the file is not a valid archive.
    """
    key = (os.getpid(), protocol, location)  # a forked process would share the file's position
    with _archives_lock:
        filesystem = _archives.get(key)
        if filesystem is None or filesystem.version != version:
            filesystem_class = _ZipFileSystem if protocol == "zip" else _TarFileSystem
            filesystem = filesystem_class(open_file(), version)
            _archives[key] = filesystem
        return filesystem
