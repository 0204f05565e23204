"""Search for the images of a list whose paths do not start from its directory, such as train.csv beside train/."""

import logging
import os
import posixpath
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from dtex.datasets import layouts
from dtex.datasets.list_header import has_image_suffix
from dtex.datasets.listing import list_directory
from dtex.datasets.packed_samples import PackedSamples
from dtex.datasets.samples import Sample
from dtex.errors import InputError, StorageUnavailableError
from dtex.io import paths
from dtex.io.path_lookup import normalise_text

_PROBE_COUNT = 20
_MAX_PREFIX_DEPTH = 3  # the directories that can precede a row's path
_MIN_FOUND_FRACTION = 0.5
_MIN_PREFERRED_FRACTION = 0.9
_MAX_LISTED_DIRECTORIES = 3
# A list in one of these describes images that are beside its directory.
_METADATA_DIRECTORY = re.compile(r"meta(?:data)?|(?:label|annotation|split|list|csv|imageset)s?", re.IGNORECASE)
# Label Studio exports its server's paths, and prefixes an uploaded file's name with eight random digits.
_LABEL_STUDIO_UPLOAD = re.compile(r"/data/upload/(?:\d+/)?((?:[0-9a-f]{8}-)?(.+))")
_LABEL_STUDIO_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=/?(.+)")

_logger = logging.getLogger(__name__)

#: The prefix of each file that could be one row's image.
type _Prefixes = tuple[str, ...]


class _Match(NamedTuple):
    """A file whose path, relative to the search root, is `prefix` and then a row's path."""

    prefix: str
    path: str


def search_images(samples: Sequence[Sample], directory: str, source: str) -> Sequence[Sample]:
    """Correct the paths of a list's samples, if they do not exist and the images are in nearby directories.

    Parameters
    ----------
    samples : sequence of Sample
        The rows of the list.
    directory : str
        The absolute path or URL that their names were resolved against.
    source : str
        The list as the user wrote it.

    Returns
    -------
    sequence of Sample
        One for each of `samples`. They are unchanged unless at least half are found.

    Raises
    ------
    InputError
        If several files could be one row's image.
    """
    probes = samples[:: max(1, len(samples) // _PROBE_COUNT)]
    if paths.is_http_url(directory) or not any(_list_keys(sample.name) for sample in probes):
        return samples
    if any(paths.is_readable(sample.path) for sample in probes):
        return samples
    parent, directory_name = paths.split_path(directory)
    root = parent if _METADATA_DIRECTORY.fullmatch(directory_name) else directory
    key_depth = max(key.count("/") + 1 for sample in samples for key in _list_keys(sample.name))
    file_index = _FileIndex(root, _MAX_PREFIX_DEPTH + key_depth)
    row_prefixes = _share_tuples((match.prefix for match in file_index.find_matches(sample)) for sample in samples)
    if _count_found(row_prefixes) < _MIN_FOUND_FRACTION * len(samples):
        return samples

    row_prefixes = _narrow_prefixes(row_prefixes, samples, source)
    found_samples = PackedSamples()
    for sample, prefixes in zip(samples, row_prefixes, strict=True):
        matches = [match for match in file_index.find_matches(sample) if match.prefix in prefixes]
        if len(matches) > 1:
            raise InputError(
                f"{sample.name!r} in {source!r} could be {matches[0].path!r} or {matches[1].path!r}; "
                "write its path and suffix, or add a column path_root that names the directory of the images."
            )
        found_samples.append(replace(sample, path=paths.join_path(root, matches[0].path)) if matches else sample)
    all_prefixes = list(dict.fromkeys(prefix for prefixes in row_prefixes for prefix in prefixes))
    directories = [paths.redact_url(paths.join_path(root, prefix)) for prefix in all_prefixes[:_MAX_LISTED_DIRECTORIES]]
    summary = ", ".join(map(repr, directories)) + (" and others" if len(all_prefixes) > len(directories) else "")
    _logger.warning("The images of %r were found in %s.", paths.redact_url(source), summary)
    return found_samples


def _list_keys(name: str) -> list[str]:
    """Return the relative paths that the image of a row could end in, from the most specific."""
    if upload := _LABEL_STUDIO_UPLOAD.fullmatch(name):
        keys = [unquote(upload[1]), unquote(upload[2])]
    elif local_file := _LABEL_STUDIO_LOCAL_FILE.fullmatch(name):
        keys = _list_tails(unquote(local_file[1]).replace("\\", "/"))
    elif paths.is_url(name) or os.path.isabs(name):
        keys = []
    else:
        path = posixpath.normpath(name.replace("\\", "/"))
        keys = [path, path.removesuffix(".0")]  # an integer id can be written as a float
    return [normalise_text(key) for key in keys]


def _list_tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[index:]) for index in range(len(parts))]


def _iter_file_keys(path: str) -> Iterator[tuple[str, str]]:
    """Yield each key that a file matches, with and without its suffix, and the part of `path` before it."""
    for tail in _list_tails(path):
        key = normalise_text(tail)
        prefix = path.removesuffix(tail)
        yield key, prefix
        yield key.rpartition(".")[0], prefix


class _FileIndex:
    """The images below a directory, by the hashes of their keys. A dict would take several times the memory."""

    def __init__(self, root: str, max_depth: int) -> None:
        try:
            files = list_directory(root, max_depth=max_depth).files
        except StorageUnavailableError:
            raise
        except Exception:  # each file system has its own exception types, and each row reports its missing file
            files = {}
        self._directories: list[str] = []
        self._names: list[str] = []
        hashes = array("q")
        file_indices = array("I")
        for directory, file_names in files.items():
            for name in filter(has_image_suffix, file_names):
                for key, _ in _iter_file_keys(directory + name):
                    hashes.append(hash(key))
                    file_indices.append(len(self._names))
                self._directories.append(directory)
                self._names.append(name)
        order = np.argsort(hashes, kind="stable")
        self._hashes = np.asarray(hashes)[order]
        self._file_indices = np.asarray(file_indices)[order]

    def find_matches(self, sample: Sample) -> list[_Match]:
        """Return the files that end in the sample's first key that any file ends in."""
        return next(filter(None, map(self._find_key, _list_keys(sample.name))), [])

    def _find_key(self, key: str) -> list[_Match]:
        start = self._hashes.searchsorted(hash(key))
        stop = self._hashes.searchsorted(hash(key), side="right")
        candidates = (self._directories[index] + self._names[index] for index in self._file_indices[start:stop])
        return [
            _Match(prefix, path) for path in candidates for file_key, prefix in _iter_file_keys(path) if file_key == key
        ]


def _share_tuples(rows: Iterable[Iterable[str]]) -> list[_Prefixes]:
    """Return the rows as tuples, of which equal ones are one object."""
    get_shared = cache(lambda prefixes: prefixes)
    return [get_shared(tuple(row)) for row in rows]


def _count_found(row_prefixes: Iterable[_Prefixes]) -> int:
    return sum(map(bool, row_prefixes))


def _narrow_prefixes(row_prefixes: list[_Prefixes], samples: Sequence[Sample], source: str) -> list[_Prefixes]:
    """While a row has several matches, apply each preference among directories that leaves most rows with a file."""
    split_names = layouts.find_split_names(paths.split_path(source)[1])
    found_count = _count_found(row_prefixes)
    row_counts = Counter(prefix for prefixes in row_prefixes for prefix in set(prefixes))
    image_prefixes = {prefix for prefix in row_counts if not any(map(layouts.is_annotation_name, prefix.split("/")))}
    split_prefixes = {prefix for prefix in row_counts if split_names & layouts.find_split_names(prefix)}
    preferences: list[Callable[[str, Sample], bool]] = [
        lambda prefix, _: prefix in split_prefixes,
        lambda prefix, sample: sample.label in normalise_text(prefix).split("/"),
        lambda prefix, _: prefix in image_prefixes,
        lambda prefix, _: row_counts[prefix] == found_count,
    ]
    for is_preferred in preferences:
        if all(len(prefixes) <= 1 for prefixes in row_prefixes):
            break
        preferred_prefixes = _share_tuples(
            [prefix for prefix in prefixes if is_preferred(prefix, sample)]
            for sample, prefixes in zip(samples, row_prefixes, strict=True)
        )
        if _count_found(preferred_prefixes) >= _MIN_PREFERRED_FRACTION * found_count:
            row_prefixes = preferred_prefixes
    return row_prefixes
