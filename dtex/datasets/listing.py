"""List the files below a directory, in an order that is the same on every system."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field

from dtex.images.formats import is_zarr_name
from dtex.io import paths
from dtex.io.path_lookup import normalise_text

# Directories and files that operating systems, archivers and network drives create.
_SYSTEM_NAMES = frozenset(
    {"__macosx", "__pycache__", "$recycle.bin", "system volume information", "@eadir", "lost+found"}
)
_ZARR_METADATA_NAMES = frozenset({"zarr.json", ".zgroup", ".zarray"})
_DIGITS = re.compile(r"([0-9]+)")


@dataclass
class Listing:
    """The files below a directory, without hidden and system entries.

    Attributes
    ----------
    files : dict of str to list of str
        The file names in each directory. Keys are relative and end in a slash, except the root's, which is "".
        A ``*.zarr`` directory is one image, so it is listed as a file.
    zarr_directories : list of str
        The keys of the Zarr directories with other names, such as models, whose files are not listed.
    symlinks : set of str
        The absolute paths of the files that are symbolic links.
    """

    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    zarr_directories: list[str] = field(default_factory=list)
    symlinks: set[str] = field(default_factory=set)


def list_directory(root: str, *, max_depth: int | None = None) -> Listing:
    """List the absolute path or URL `root` recursively in natural order, to at most `max_depth` levels."""
    listing = _list_remote_directory(root, max_depth) if paths.is_url(root) else _list_local_directory(root, max_depth)
    directories = sorted(listing.files, key=_make_directory_sort_key)
    listing.files = {
        directory: sorted(listing.files[directory], key=make_natural_sort_key) for directory in directories
    }
    return listing


def make_natural_sort_key(name: str) -> str:
    """Return a sort key that ignores case and Unicode form, and orders numbers by value, so that 2 precedes 10.

    Parameters
    ----------
    name : str
        A file name or a label.

    Returns
    -------
    str
        The key. One string sorts several times faster than a tuple of parts.
    """
    parts = _DIGITS.split(normalise_text(name).casefold())
    parts[1::2] = [digits.zfill(24) for digits in parts[1::2]]
    return f"{''.join(parts)}\0{name}"


def _make_directory_sort_key(directory: str) -> list[str]:
    return [make_natural_sort_key(name) for name in directory.split("/")]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _list_local_directory(root: str, max_depth: int | None) -> Listing:
    listing = Listing()
    # Each entry has the real paths of the directory's ancestors and of itself, to detect cycles of symbolic links.
    stack: list[tuple[str, tuple[str, ...]]] = [("", (os.path.join(os.path.realpath(root), ""),))]
    while stack:
        directory, ancestors = stack.pop()
        file_names = listing.files[directory]
        with os.scandir(paths.join_path(root, directory)) as iterator:
            entries = list(iterator)
        if any(entry.name in _ZARR_METADATA_NAMES for entry in entries):
            listing.zarr_directories.append(directory)
            continue
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            is_symlink = entry.is_symlink()
            is_directory = os.path.isdir(entry.path) if is_symlink else entry.is_dir()
            if not is_directory or is_zarr_name(entry.name):
                file_names.append(entry.name)
                if is_symlink:
                    listing.symlinks.add(entry.path)
            elif max_depth is None or len(ancestors) < max_depth:
                real_path = os.path.realpath(entry.path) if is_symlink else ancestors[-1] + entry.name
                real_prefix = os.path.join(real_path, "")
                if not any(ancestor.startswith(real_prefix) for ancestor in ancestors):
                    stack.append((f"{directory}{entry.name}/", (*ancestors, real_prefix)))
    return listing


def _list_remote_directory(root: str, max_depth: int | None) -> Listing:
    listing = Listing()
    filesystem, root_path = paths.get_filesystem(root)
    with paths.redact_errors(root):
        entries = filesystem.find(root_path, maxdepth=max_depth, withdirs=True, detail=True)
    relative_entries = {path.removeprefix(root_path.rstrip("/")).strip("/"): entry for path, entry in entries.items()}
    zarr_directories = {
        directory + separator
        for directory, separator, name in (path.rpartition("/") for path in relative_entries)
        if name in _ZARR_METADATA_NAMES
    }
    files: dict[str, set[str]] = defaultdict(set)
    for relative_path, details in relative_entries.items():
        names = relative_path.split("/")
        directory = ""
        for depth, name in enumerate(names, 1):
            if not name or _is_hidden(name) or directory in zarr_directories:
                break
            if is_zarr_name(name) or (depth == len(names) and details.get("type") != "directory"):
                files[directory].add(name)
                break
            directory += f"{name}/"
            files.setdefault(directory, set())
    listing.files = {directory: list(names) for directory, names in files.items()}
    listing.zarr_directories = sorted(zarr_directories.intersection(["", *files]))
    return listing
