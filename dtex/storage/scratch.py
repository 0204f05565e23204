"""Scratch directories for temporary models: their names, their lifetime, and reclaiming abandoned ones.

A name ends with the host and the process that created the directory, so other processes can test whether it is in use.
"""

import atexit
import contextlib
import hashlib
import os
import re
import socket
import tempfile
import time
import uuid
from functools import cache
lazy import multiprocessing.util

lazy import psutil

from dtex.errors import InputError
from dtex.io import paths
from dtex.io.directory import Directory

_NAME_PATTERN = re.compile(r"dtex-scratch-[0-9a-f]{32}-(?P<host_id>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})")
_RENEWAL_FILENAME = ".dtex-last-used"
_MAX_IDLE_SECONDS = 7 * 24 * 3600
_MAX_REMOTE_IDLE_SECONDS = 30 * 24 * 3600  # whether another host's process is running cannot be checked


def _get_host_id() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]


def generate_scratch_name() -> str:
    """Return a unique directory name that identifies this host and process."""
    return f"dtex-scratch-{uuid.uuid4().hex}-{_get_host_id()}-{os.getpid()}"


def is_scratch_directory(directory: Directory) -> bool:
    """Return whether the name of `directory` is a result of `generate_scratch_name`."""
    return _NAME_PATTERN.fullmatch(paths.split_path(directory.url)[1]) is not None


def is_abandoned(directory: Directory) -> bool:
    """Return whether the creator of `directory` is not known to be running and the idle timeout has expired."""
    max_idle_seconds = _MAX_IDLE_SECONDS
    owner = _NAME_PATTERN.fullmatch(paths.split_path(directory.url)[1])
    if owner:
        if owner["host_id"] != _get_host_id():
            max_idle_seconds = _MAX_REMOTE_IDLE_SECONDS
        elif psutil.pid_exists(int(owner["pid"])):
            return False
    try:
        return time.time() - directory.get_modification_time() > max_idle_seconds
    except OSError, InputError:  # deleted concurrently, or the file system has no timestamps
        return False


@cache
def _reclaim_temporary_directories(parent: Directory) -> None:
    """Delete the scratch directories that killed processes left in `parent`, once per process."""
    with contextlib.suppress(OSError, InputError):
        for name in parent.list_names():
            if _NAME_PATTERN.fullmatch(name) and is_abandoned(parent / name):
                (parent / name).remove_ignoring_errors()


def create_temporary_directory() -> Directory:
    """Create a private scratch directory in the system's temporary directory.

    Returns
    -------
    Directory
        A new, empty directory. The caller removes it, usually through a `ScratchLease`.
    """
    parent = Directory.from_location(tempfile.gettempdir())
    _reclaim_temporary_directories(parent)
    directory = parent / generate_scratch_name()
    os.mkdir(directory.url, 0o700)
    return directory


class ScratchLease:
    """Shared ownership of a scratch directory by a process and its forks. The last to release it deletes it.

    Forks inherit the write end of a pipe, so its read end is at EOF once each has released the lease or terminated.

    Parameters
    ----------
    directory : Directory
        The scratch directory.
    """

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._is_released = False
        self._read_descriptor: int | None = None
        self._write_descriptor: int | None = None
        _register_exit_handler(os.getpid())
        _leases[id(self)] = self

    def reset_idle_timeout(self) -> None:
        """Restart the idle timeout, which applies on other hosts and after the creating process has exited."""
        with contextlib.suppress(OSError, InputError):
            self.directory.write(_RENEWAL_FILENAME, b"")

    def release_directory(self) -> None:
        """End this process's ownership. Calling it again has no effect."""
        self._is_released = True
        if self._write_descriptor is not None:
            os.close(self._write_descriptor)
            self._write_descriptor = None
        # This includes earlier leases that a fork still held when they were released.
        for lease in list(_leases.values()):
            lease._delete_if_unused()

    def _delete_if_unused(self) -> None:
        if not self._is_released or _leases.pop(id(self), None) is None:
            return
        if self._read_descriptor is not None:
            try:
                os.read(self._read_descriptor, 1)
            except BlockingIOError:
                _leases[id(self)] = self
                return
            os.close(self._read_descriptor)
        self.directory.remove_ignoring_errors()

    def _prepare_fork(self) -> None:
        if self._read_descriptor is None and not self._is_released:
            self._read_descriptor, self._write_descriptor = os.pipe()
            os.set_blocking(self._read_descriptor, False)


# Accessed by single dict operations and without a lock, because garbage collection can release a lease anywhere.
_leases: dict[int, ScratchLease] = {}


def _prepare_leases_for_fork() -> None:
    for lease in list(_leases.values()):
        lease._prepare_fork()


@atexit.register
def _release_leases() -> None:
    for lease in list(_leases.values()):
        lease.release_directory()


@cache
def _register_exit_handler(pid: int) -> None:
    """Release again after multiprocessing has joined its children. Those also run this, but not `atexit` handlers."""
    multiprocessing.util.Finalize(None, _release_leases, exitpriority=-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_leases_for_fork)
