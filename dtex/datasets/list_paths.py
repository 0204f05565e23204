"""Resolve the relative paths in a list or a job file."""

import os
import posixpath
import re
from collections.abc import Iterable
from functools import cache

from dtex.io import paths

_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")


def resolve_path(path: str, directory: str) -> str:
    """Resolve a path that is written in a file.

    Parameters
    ----------
    path : str
        An absolute path, a URL, or a path relative to `directory`, which may be that of an archive in a URL.
        Backslashes are accepted as separators.
    directory : str
        An absolute local path or a URL.

    Returns
    -------
    str
        An absolute local path or a URL. ``..`` is resolved lexically, as it is in a command's arguments.
    """
    if paths.is_url(path):
        prefix, local_path = paths.split_local_path(path)
        return prefix + resolve_path(local_path, directory) if prefix and local_path else paths.make_absolute(path)
    # Outside Windows, a backslash can also be part of a file name.
    if "\\" in path and not os.path.lexists(os.path.join(directory, path)):
        path = path.replace("\\", "/")
    if path.startswith(("/", "~/")) or _WINDOWS_DRIVE.match(path):
        return os.path.normpath(os.path.expanduser(path))
    if not paths.is_url(directory):
        return os.path.normpath(f"{directory.rstrip('/')}/{path}")
    parts = [part for part in posixpath.normpath(path).split("/") if part != "."]
    while parts[:1] == [".."]:  # object stores treat ".." as a literal name
        directory, _ = paths.split_path(directory)
        del parts[0]
    return paths.join_path(directory, "/".join(parts)) if parts else directory


def resolve_row_path(path: str, path_root: str, base_directory: str) -> str:
    """Resolve a row's `path` against its `path_root`, which is empty or is resolved against `base_directory`."""
    root = resolve_path(path_root, base_directory) if path_root else base_directory
    return resolve_path(path, root)


def select_base_directory(location: str, row_paths: Iterable[tuple[str, str]], *, prefer_real_path: bool) -> str:
    """Select the directory that the relative paths of a list start from.

    A list that is read through a symbolic link has two candidates: the parent of `location`, and the parent of its
    real path. One is selected for all rows, so that a missing image is not replaced by another file of that name.

    Parameters
    ----------
    location : str
        The absolute path or URL of the list.
    row_paths : iterable of tuple of (str, str)
        The ``path`` and ``path_root`` of each row. It is consumed only if the candidates differ.
    prefer_real_path : bool
        Whether the parent of the real path takes precedence.

    Returns
    -------
    str
        The preferred candidate, unless only the other has files for the rows on which they disagree. If they agree
        on every row, the parent of `location`.
    """
    given_directory, _ = paths.split_path(paths.strip_query(location))
    if paths.is_url(location):
        return given_directory
    real_directory = os.path.dirname(os.path.realpath(location))
    if real_directory == given_directory:
        return given_directory
    preferred_directory = real_directory if prefer_real_path else given_directory
    fallback_directory = given_directory if prefer_real_path else real_directory

    resolve_directory = cache(os.path.realpath)
    is_ambiguous = False
    has_fallback_file = False
    for path, path_root in row_paths:
        preferred_path = resolve_row_path(path, path_root, preferred_directory)
        fallback_path = resolve_row_path(path, path_root, fallback_directory)
        if preferred_path == fallback_path or "\0" in preferred_path:
            continue
        if resolve_directory(os.path.dirname(preferred_path)) == resolve_directory(os.path.dirname(fallback_path)):
            continue
        if os.path.exists(preferred_path):
            return preferred_directory
        is_ambiguous = True
        has_fallback_file = has_fallback_file or os.path.exists(fallback_path)
    if has_fallback_file:
        return fallback_directory
    return preferred_directory if is_ambiguous else given_directory
