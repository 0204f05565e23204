"""The per-process cache of loaded model parts, limited to a fraction of the available memory."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import cachetools

from dtex.array_types import NamedArrays
from dtex.io.directory import Directory
from dtex.model.manifest import Part
from dtex.model.memory_limit import get_memory_limit
from dtex.model.parts import read_part

_BUDGET_FRACTION = 0.15
_MAX_ENTRY_COUNT = 1024
_TOTAL_WEIGHT = 1 << 20


class _Entry(NamedTuple):
    value: Any
    weight: int


def _compute_weight(byte_count: int) -> int:
    """Return `byte_count` relative to the budget, which is unknown at import, before a worker has started.

    The lower bound limits the entry count. The upper bound lets a value larger than the budget be the only entry.
    """
    weight = round(_TOTAL_WEIGHT * byte_count / (_BUDGET_FRACTION * get_memory_limit()))
    return min(max(weight, _TOTAL_WEIGHT // _MAX_ENTRY_COUNT), _TOTAL_WEIGHT)


class LruCache:
    """A thread-safe LRU cache whose capacity is a fraction of the process's memory limit."""

    def __init__(self) -> None:
        self._entries = cachetools.LRUCache[Hashable, _Entry](_TOTAL_WEIGHT, lambda entry: entry.weight)
        self._entries_lock = threading.Lock()
        self._creation_lock = threading.RLock()

    def _find_entry(self, key: Hashable) -> _Entry | None:
        with self._entries_lock:
            return self._entries.get(key)

    def get[T](self, key: Hashable, create_value: Callable[[], T], measure_bytes: Callable[[T], int]) -> T:
        """Return the cached value for `key`, creating it on a miss.

        Parameters
        ----------
        key : hashable
            Identifies the value.
        create_value : callable
            Returns the value. Concurrent requests for one key call it once, and it may call `get`.
        measure_bytes : callable
            Returns the memory that a value occupies.

        Returns
        -------
        object
            The value, which all threads share.
        """
        if entry := self._find_entry(key):
            return entry.value
        with self._creation_lock:
            if entry := self._find_entry(key):
                return entry.value
            value = create_value()
            entry = _Entry(value, _compute_weight(measure_bytes(value)))
            with self._entries_lock:
                self._entries[key] = entry
            return value

    def clear_entries(self) -> None:
        """Remove every entry."""
        with self._entries_lock:
            self._entries.clear()


PROCESS_CACHE = LruCache()


def read_cached_part(directory: Directory, part: Part) -> NamedArrays:
    """Read all arrays of a part, through the process's cache.

    Parameters
    ----------
    directory : Directory
        The model directory.
    part : Part
        The part to read. It is immutable, so its name is a sufficient cache key.

    Returns
    -------
    dict of str to ndarray
        The arrays by name. The caller must not modify them.

    Raises
    ------
    DamagedError
        If an array is missing or does not match its digest.
    """
    if not part.digests:
        return {}
    return PROCESS_CACHE.get(
        (directory, part.name),
        lambda: read_part(directory, part),
        lambda arrays: sum(array.nbytes for array in arrays.values()),
    )
