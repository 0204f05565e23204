"""A worker's loaded shards on its local disk, which are memory-mapped for each use and never converted again."""

import contextlib
import mmap
import pickle
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple, Self, override

import cachetools

from dtex.model.memory_bank import LoadedShard

_ALIGNMENT = 64  # bytes


class _File(NamedTuple):
    """A pickled shard whose arrays are out of band, in the `array_slices` of a file."""

    path: Path
    byte_count: int
    pickled_shard: bytes
    array_slices: list[slice]

    @classmethod
    def write_shard(cls, path: Path, shard: LoadedShard) -> Self:
        buffers: list[pickle.PickleBuffer] = []
        pickled_shard = pickle.dumps(shard, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
        array_slices = []
        with path.open("wb") as file:
            for buffer in buffers:
                start = file.tell()
                file.write(buffer.raw())
                array_slices.append(slice(start, file.tell()))
                file.write(bytes(-file.tell() % _ALIGNMENT))
            return cls(path, file.tell(), pickled_shard, array_slices)

    def map_shard(self) -> LoadedShard:
        with self.path.open("rb") as file:
            # numba would compile each kernel again for read-only arrays, so the mapping is copy-on-write.
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.pickled_shard, buffers=[content[array_slice] for array_slice in self.array_slices])


class _FileCache(cachetools.LRUCache[Hashable, _File]):
    @override
    def popitem(self) -> tuple[Hashable, _File]:
        key, file = super().popitem()
        with contextlib.suppress(OSError):  # Windows cannot delete a file that is mapped
            file.path.unlink()
        return key, file


class ShardStore:
    """A thread-safe LRU cache of shards in files. The kernel's page cache keeps as many in memory as fit.

    Parameters
    ----------
    parent_directory : str
        The store creates a private directory in it, and leaves that to its owner to delete.
    max_bytes : int
        The capacity, unless that is over half of the free space.
    """

    def __init__(self, parent_directory: str, max_bytes: int) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="dtex-shards-", dir=parent_directory))
        capacity = min(max_bytes, shutil.disk_usage(parent_directory).free // 2)
        self._files = _FileCache(capacity, lambda file: file.byte_count)
        self._lock = threading.Lock()

    def load_shard(self, key: Hashable, read_shard: Callable[[], LoadedShard]) -> LoadedShard:
        """Return the shard for `key`, and call `read_shard` only if the store does not have it."""
        with self._lock:
            if file := self._files.get(key):
                with contextlib.suppress(FileNotFoundError):  # a cleaner of temporary files has deleted it
                    return file.map_shard()
            shard = read_shard()
            path = self._directory / uuid.uuid4().hex
            try:
                self._files[key] = _File.write_shard(path, shard)
            except OSError, ValueError:  # the disk is full, or the shard exceeds the capacity
                path.unlink(missing_ok=True)
            return shard
