"""Write output files atomically and durably."""

import contextlib
import io
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

from dtex.io import paths
from dtex.io.directory import Directory, open_atomic, translate_errors
from dtex.io.durability import sync_path

_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/(?P<pid>[0-9]+)(?:/task/[0-9]+)?)/fd/(?P<descriptor>[0-9]{1,9})")
_MAX_SYMLINK_DEPTH = 40
_MAX_BUFFER_BYTES = 8 << 20  # a larger output is collected in a temporary file, and uploaded in parts


def find_descriptor(location: str) -> int | None:
    """Return the file descriptor of this process that `location` names, as /dev/stdout and /dev/fd/3 do."""
    path = paths.make_absolute(location)
    if paths.is_url(path):
        return None
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory = os.path.realpath(os.path.dirname(path))
        match = _DESCRIPTOR_PATH.fullmatch(os.path.join(directory, os.path.basename(path)))
        if match and match["pid"] in (None, str(os.getpid())):
            return int(match["descriptor"])
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def is_stream(location: str) -> bool:
    """Return whether `location` is a file descriptor, pipe or character device, which is written but not replaced."""
    path = paths.make_absolute(location)
    if find_descriptor(path) is not None:
        return True
    if paths.is_url(path) or not os.path.exists(path):
        return False
    return stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFCHR, stat.S_IFIFO)


def resolve_location(location: str) -> str:
    """Return the absolute form of `location`, with symbolic links resolved if it is local."""
    location = paths.make_absolute(location)
    return location if paths.is_url(location) else os.path.realpath(location)


def _copy_permissions(path: str, file: IO[bytes]) -> None:
    """Give `file` the mode of the existing file `path` and, where permitted, its group and owner."""
    if not os.path.exists(path):
        return
    file_status = os.stat(path)
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.fchown(file.fileno(), -1, file_status.st_gid)
            os.fchown(file.fileno(), file_status.st_uid, -1)
    if os.fstat(file.fileno()).st_mode != file_status.st_mode:  # file systems without modes reject chmod
        os.fchmod(file.fileno(), stat.S_IMODE(file_status.st_mode))


@contextlib.contextmanager
def _stage_file(location: str, content: IO[bytes]) -> Iterator[None]:
    """Write and flush a temporary file on entry, and rename it to `location` on a normal exit."""
    path = resolve_location(location)
    with contextlib.ExitStack() as stack:
        with translate_errors("write", location):
            file = stack.enter_context(open_atomic(path))
            _copy_permissions(path, file)
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
            file.close()
        yield
        with translate_errors("write", location):
            stack.close()
            sync_path(os.path.dirname(path))


@contextlib.contextmanager
def _defer_write(location: str, content: IO[bytes]) -> Iterator[None]:
    """Write to a URL or a stream, which cannot be renamed, on a normal exit."""
    yield
    target = paths.make_absolute(location)
    if paths.is_url(target):
        _upload_file(target, content)
        return
    # Opening /dev/stdout by name would truncate the file that it is redirected to.
    descriptor = find_descriptor(target)
    with (
        translate_errors("write", location),
        open(target if descriptor is None else descriptor, "wb", closefd=descriptor is None) as file,
    ):
        shutil.copyfileobj(content, file)


def _upload_file(url: str, content: IO[bytes]) -> None:
    head = content.read(_MAX_BUFFER_BYTES)
    if len(head) < _MAX_BUFFER_BYTES:
        directory, name = paths.split_path(url)
        Directory(directory).write(name, head)
        return
    filesystem, path = Directory(url).get_filesystem()
    # A remote file that is open for writing would publish its finished parts if an error closed it.
    with translate_errors("write", url), tempfile.NamedTemporaryFile(delete_on_close=False) as file:
        file.write(head)
        shutil.copyfileobj(content, file)
        file.close()
        paths.call_with_retries(lambda: filesystem.put_file(file.name, path))


def _prepare_write(location: str, content: IO[bytes]) -> contextlib.AbstractContextManager[None]:
    is_renamable = not paths.is_url(paths.make_absolute(location)) and not is_stream(location)
    return _stage_file(location, content) if is_renamable else _defer_write(location, content)


def remove_output(location: str) -> None:
    """Delete one output file if it exists. Writes follow symbolic links, so this does too."""
    if is_stream(location):
        return
    target = Directory(resolve_location(location))
    if target.is_file():
        target.remove()


def write_outputs(contents: Mapping[str, bytes], obsolete_locations: Iterable[str] = ()) -> None:
    """Stage several files, delete obsolete outputs, and then publish the files.

    If staging a local file fails, no output changes.

    Parameters
    ----------
    contents : mapping of str to bytes
        The content for each location. The first location is published last.
    obsolete_locations : iterable of str, optional
        Outputs to delete. A location that is also in `contents` keeps its mode.

    Raises
    ------
    InputError
        If a location is invalid or not writable.
    OSError
        If the file system fails, for example because it is full.
    """
    with contextlib.ExitStack() as stack:
        for location, content in contents.items():
            stack.enter_context(_prepare_write(location, io.BytesIO(content)))
        for location in obsolete_locations:
            remove_output(location)


def write_output(location: str, content: bytes) -> None:
    """Write one output atomically, with the errors of `write_outputs`.

    Parameters
    ----------
    location : str
        A local path, an fsspec URL or a stream such as /dev/stdout.
    content : bytes
        The content to write.
    """
    write_outputs({location: content})


def create_buffer() -> IO[bytes]:
    """Return an empty file that is in memory while it is small. It has no name, so a killed job leaves nothing."""
    return tempfile.SpooledTemporaryFile(_MAX_BUFFER_BYTES)


@contextlib.contextmanager
def open_output_buffer(location: str) -> Iterator[IO[bytes]]:
    """Collect an output of any size, and publish it as `write_output` does on a normal exit.

    Parameters
    ----------
    location : str
        A local path, an fsspec URL or a stream such as /dev/stdout.

    Yields
    ------
    binary file
        An empty, seekable buffer from `create_buffer`. The caller must not close it.
    """
    with create_buffer() as buffer:
        yield buffer
        buffer.seek(0)
        with _prepare_write(location, buffer):
            pass
