"""The `path_root` column, which lets a CSV file be read as a list while its `path` column stays as given."""

import os
import posixpath
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from dtex.datasets.list_paths import resolve_path
from dtex.datasets.samples import Sample
from dtex.io import paths
from dtex.io.outputs import resolve_location

_SAMPLES_PER_CHECK = 10_000


def _get_parent(location: str) -> str:
    return paths.split_path(location)[0]


def _is_relative(sample: Sample) -> bool:
    """Return whether `sample.name` is a relative path. The name of an in-memory array equals its `path`."""
    is_absolute = paths.is_url(sample.name) or os.path.isabs(os.path.expanduser(sample.name))
    return not is_absolute and sample.name != sample.path


def _replace_member_by_archive(sample: Sample) -> Sample:
    """Return the archive of a sample that is named in a local one, because the root applies to the archive's path."""
    prefix, archive_name = paths.split_local_path(sample.name)
    if not prefix or not archive_name:
        return sample
    _, archive_path = paths.split_local_path(sample.path)
    return Sample(archive_path or sample.path, archive_name)


def _is_valid_root(sample: Sample, root: str) -> bool:
    """Return whether `sample.name`, starting from `root`, leads to the directory that contains the sample."""
    directory = _get_parent(resolve_path(sample.name, root))
    return resolve_location(directory) == resolve_location(_get_parent(sample.path))


def _find_root(sample: Sample, candidates: Sequence[str]) -> str:
    """Return a directory that `sample.name` is relative to, preferably one of `candidates`."""
    for candidate in candidates:
        if resolve_path(sample.name, candidate) == sample.path:
            return candidate
    has_literal_backslash = os.sep == "/" and "\\" in sample.path
    posix_name = sample.name if has_literal_backslash else sample.name.replace("\\", "/")
    parts = posixpath.normpath(posix_name).split("/")
    parent_count = parts.count("..")
    root = sample.path
    for _ in range(len(parts) - parent_count):
        root = _get_parent(root)
    if parent_count:  # the name does not say which directory it ascends from, so any at that depth is valid
        descendants = () if paths.is_url(root) else Path(root).glob("*/" * parent_count)
        placeholder = paths.join_path(root, "_/" * parent_count)
        root = next((str(path) for path in descendants if not path.is_symlink()), placeholder)
    return root


def _make_relative(root: str, directory: str) -> str:
    """Return `root` relative to `directory`, or unchanged if they are on different drives or file systems."""
    if paths.is_url(root) or paths.is_url(directory):
        root_parts = root.split("/")
        directory_parts = directory.split("/")
        if root_parts[:3] != directory_parts[:3]:  # the protocol and the host or bucket
            return root
        return posixpath.relpath("/".join(["", *root_parts[2:]]), "/".join(["", *directory_parts[2:]]))
    try:
        return os.path.relpath(root, directory).replace(os.sep, "/")
    except ValueError:
        return root


def _compute_path_root(sample: Sample, directories: Sequence[str], candidates: Sequence[str]) -> str:
    if not _is_relative(sample) or all(_is_valid_root(sample, directory) for directory in directories):
        return ""
    root = _find_root(sample, candidates)
    relative_root = _make_relative(root, directories[0])
    is_valid = all(_is_valid_root(sample, resolve_path(relative_root, directory)) for directory in directories)
    return paths.redact_url(relative_root if is_valid else root)


def compute_path_roots(location: str, samples: Sequence[Sample], sources: Sequence[str] = ()) -> list[str]:
    """Return each sample's `path_root` for the CSV file `location`, or "" where its name needs none.

    `sources` are the lists or directories that the samples were found in. A value is relative only if it is valid
    both through `location` and through the file's real path, which symbolic links can make different.
    """
    directories = [_get_parent(paths.make_absolute(location)), _get_parent(resolve_location(location))]
    candidates = [os.getcwd(), *(_get_parent(paths.make_absolute(source)) for source in sources)]
    samples = [_replace_member_by_archive(sample) for sample in samples]
    keys = [(os.path.dirname(sample.name), _get_parent(sample.path), sample.name == sample.path) for sample in samples]
    representatives = dict(zip(keys, samples, strict=True))
    roots = {key: _compute_path_root(sample, directories, candidates) for key, sample in representatives.items()}
    return [roots[key] for key in keys]


def needs_path_roots(location: str, samples: Sequence[Sample], sources: Sequence[str] = ()) -> bool:
    """Return whether `compute_path_roots` gives any sample a value, in memory that does not grow with `samples`."""
    chunks = batched(samples, _SAMPLES_PER_CHECK, strict=False)
    return any(any(compute_path_roots(location, chunk, sources)) for chunk in chunks)
