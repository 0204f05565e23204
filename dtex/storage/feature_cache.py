"""The feature cache: extracted features and learned arrays, stored so that later jobs need not recompute them.

An entry's key is a hash of every input that determines it, so a stale entry is never requested. A damaged or
partially written entry fails its digest, and is recomputed.
"""

import contextlib
import hashlib
import importlib
import json
import logging
import os
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import platformdirs

from dtex.errors import DamagedError, InputError
from dtex.io.directory import Directory
from dtex.redaction import redact_url
from dtex.storage.arrays import MissingFileError, read_array, write_array
from dtex.storage.scratch import generate_scratch_name, is_abandoned
from dtex.storage.source_digest import compute_source_digest

DEFAULT_MAX_BYTES = 5 * 10**9

# The source files and the libraries that determine the content of an entry.
_FEATURE_SOURCE_PATHS = (
    "features",
    "images",
    "jit",
    "pipeline/reading.py",
    "pipeline/extraction.py",
    "tasks/training/extractors.py",
)
_FEATURE_LIBRARIES = ("cv2", "imagecodecs", "numba", "numpy", "scipy", "tifffile")

logger = logging.getLogger(__name__)


def compute_cache_key(*inputs: Any) -> str:
    """Compute the key of a cache entry.

    The key also covers the source files and the library versions that determine features.

    Parameters
    ----------
    *inputs : object
        JSON-serialisable values that determine the entry, such as settings and digests of images.

    Returns
    -------
    str
        32 hexadecimal digits.
    """
    source_digest = compute_source_digest(_FEATURE_SOURCE_PATHS)
    # `importlib.metadata` would search sys.path, and OpenCV has several distribution names.
    library_versions = [importlib.import_module(name).__version__ for name in _FEATURE_LIBRARIES]
    return hashlib.sha256(json.dumps([source_digest, library_versions, inputs]).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class FeatureCache:
    """A directory of cached arrays. dtex modifies only two subdirectories of it, so it may contain other files.

    Attributes
    ----------
    directory : Directory
        The root directory.
    is_default : bool
        Whether it is the default location, which alone is trimmed.
    """

    directory: Directory
    is_default: bool = False

    @classmethod
    def from_location(cls, location: str | os.PathLike[str] | None) -> Self:
        """Resolve the location of the cache.

        Parameters
        ----------
        location : str, path-like or None
            A path or URL. None selects $DTEX_STORE or, if that is unset, the user's cache directory.

        Returns
        -------
        FeatureCache
            The cache. Its directory is created on the first write.

        Raises
        ------
        InputError
            If the location is a file.
        """
        location = location or os.environ.get("DTEX_STORE")
        directory = Directory.from_location(location or platformdirs.user_cache_dir("dtex"))
        if directory.is_file():
            raise InputError(f"store={directory.url!r} is a file; give a directory.")
        return cls(directory, is_default=not location)

    @property
    def _entry_root(self) -> Directory:
        return self.directory / "dtex-rows"

    @property
    def scratch(self) -> Directory:
        """The parent of the scratch directories."""
        return self.directory / "dtex-scratch"

    def get(self, key: str) -> tuple[np.ndarray, Any] | None:
        """Read one entry.

        Parameters
        ----------
        key : str
            A result of `compute_cache_key`.

        Returns
        -------
        tuple of (ndarray, object) or None
            The array and the metadata that were given to `put`, or None if the entry is missing or damaged.
        """
        try:
            array, header = read_array(self._entry_root / key)
        except MissingFileError:
            return None
        except DamagedError as error:
            logger.info("Recomputing a damaged entry of the feature cache: %s", error)
            return None
        if header["key"] != key:
            logger.info("Recomputing the entry %s of the feature cache, which has the content of another", key)
            return None
        return array, header["notes"]

    def put(self, key: str, array: np.ndarray, metadata: Any = None) -> None:
        """Write one entry. Several tasks may write the same entry concurrently.

        Parameters
        ----------
        key : str
            A result of `compute_cache_key`.
        array : ndarray
            Integer or floating-point values of any shape.
        metadata : object, optional
            A JSON-serialisable value to store with the array.
        """
        write_array(self._entry_root / key, array, {"key": key, "notes": metadata})

    def get_scratch_directory(self) -> Directory:
        """Return a unique directory that the workers can access. The caller creates and removes it."""
        return self.scratch / generate_scratch_name()

    def measure_sizes(self) -> Counter[str]:
        """Return the size in bytes of each entry and scratch directory, by path."""
        sizes: Counter[str] = Counter()
        for parent in (self._entry_root, self.scratch):
            for relative_path, size in parent.measure_sizes().items():
                child_name = relative_path.partition("/")[0]
                sizes[(parent / child_name).url] += size
        return sizes

    def clear_entries(self) -> None:
        """Delete every entry, and the scratch directories that no job or fitted estimator uses."""
        self._entry_root.remove()
        self._remove_abandoned_scratch()

    def trim_entries(self, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        """Evict the oldest entries until the size is at most `max_bytes`, unless the user chose the location."""
        if not self.is_default:
            return
        # Another job may be modifying the cache, and will trim it when it ends.
        with contextlib.suppress(OSError, InputError):
            self._remove_abandoned_scratch()
            self._evict_oldest_entries(max_bytes)

    def _remove_abandoned_scratch(self) -> None:
        for name in self.scratch.list_names():
            directory = self.scratch / name
            if is_abandoned(directory):
                directory.remove()
                logger.debug("Removed the abandoned scratch directory %s", redact_url(directory.url))

    def _evict_oldest_entries(self, max_bytes: int) -> None:
        sizes = self.measure_sizes()
        total_bytes = sizes.total()
        if total_bytes <= max_bytes:
            return
        entry_paths = [path for path in sizes if path.startswith(self._entry_root.url)]
        for path in sorted(entry_paths, key=os.path.getmtime):
            Directory(path).remove()
            total_bytes -= sizes[path]
            if total_bytes <= max_bytes:
                break
        logger.info("Trimmed the feature cache from %d to %d bytes", sizes.total(), total_bytes)
