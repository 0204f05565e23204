"""Flush local files and directory entries to the storage device."""

import errno
import os
from pathlib import Path

# The path was deleted by a later commit, cannot be opened (any directory on Windows), or does not support fsync.
_IGNORED_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def sync_path(path: str | Path) -> None:
    """Flush a file's content or a directory's entries.

    Parameters
    ----------
    path : str or Path
        A local path. It is skipped if it is missing or does not support fsync.

    Raises
    ------
    OSError
        If the device cannot store the data.
    """
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _IGNORED_ERRNOS:
            raise


def sync_tree(directory: str | Path) -> None:
    """Flush `directory` and every file and directory below it."""
    for parent, _, filenames in os.walk(directory):
        for filename in filenames:
            sync_path(os.path.join(parent, filename))
        sync_path(parent)
