"""Writing and loading the shards of a memory bank: one view's projected feature vectors of all training samples."""

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dtex.array_types import FloatArray, IntArray, NamedArrays
from dtex.errors import DamagedError
from dtex.features.vectors import METADATA_COLUMN_COUNT, SAMPLE, Features
from dtex.model.lru_cache import PROCESS_CACHE, read_cached_part
from dtex.model.manifest import FittedView, ViewShard
from dtex.model.reader import Model
from dtex.model.records import Record, read_records
from dtex.model.writer import ModelWriter
from dtex.neighbours.brute_force import BruteForceIndex
from dtex.neighbours.index import Index, check_range
from dtex.neighbours.quantisation import convert_from_int16, convert_to_int16
from dtex.neighbours.registry import INDEXES

SHARD_BYTES = 32_000_000  # the target size in memory of one view's feature vectors in a shard
_ESTIMATED_RECORD_BYTES = 500
_ESTIMATED_VECTOR_OVERHEAD_BYTES = 64  # its metadata, label, group and position in an index


@dataclass(frozen=True)
class LoadedShard:
    """One shard of a memory bank, in memory.

    Attributes
    ----------
    index : Index
        The search index over the shard's feature vectors.
    metadata : ndarray of shape (n_vectors, METADATA_COLUMN_COUNT)
        The region metadata of each vector.
    labels : ndarray of shape (n_vectors,)
        The class index of each vector.
    groups : ndarray of shape (n_vectors,)
        The hash of each vector's group. The index may hold its own in another order.
    """

    index: Index
    metadata: FloatArray
    labels: IntArray
    groups: IntArray

    def create_exact_index(self) -> Index:
        """Return a brute-force index over the shard's vectors."""
        first_index = self.index.first_index
        vectors = self.index.get_vectors(first_index + np.arange(len(self.labels)))
        return BruteForceIndex(vectors, self.groups, first_index, {}, {})

    def select_features(self, new_indices: IntArray) -> Features:
        """Return the features of a subset of the shard's samples.

        Parameters
        ----------
        new_indices : ndarray of shape (n_samples,)
            The index of each sample in the result, or -1 to omit it.

        Returns
        -------
        Features
            The projected vectors and their metadata, as from `Features.reindex_samples`.
        """
        sample_indices = self.metadata[:, SAMPLE].astype(np.int64)
        vector_indices = np.flatnonzero(new_indices[sample_indices] >= 0)
        vectors = self.index.get_vectors(vector_indices + self.index.first_index)
        return Features(vectors, self.metadata[vector_indices]).reindex_samples(new_indices)


class ShardAccess:
    """Where loaded shards are kept. This class keeps all in the process's cache, and a cluster overrides it."""

    def cache_shard(self, model: Model, key: Hashable, read_shard: Callable[[], LoadedShard]) -> LoadedShard:
        """Return the shard of `model` that `key` identifies, and call `read_shard` if it is not cached."""
        return PROCESS_CACHE.get(key, read_shard, lambda shard: shard.index.measure_bytes())

    def read_shards(
        self, model: Model, view_name: str, readers: Mapping[int, Callable[[LoadedShard], Any]]
    ) -> dict[int, Any]:
        """Return the result of each function in `readers` for the shard whose index is its key."""
        # In reverse order, because the preceding search has left the last shards in the cache.
        return {index: readers[index](load_shard(model, view_name, index)) for index in sorted(readers, reverse=True)}


_LOCAL_ACCESS = ShardAccess()
_shard_access = ContextVar("shard_access", default=_LOCAL_ACCESS)


@contextlib.contextmanager
def use_shard_access(access: ShardAccess) -> Iterator[None]:
    """Make this thread reach shards through `access`, for the duration of the context."""
    with _shard_access.set(access):
        yield


def estimate_memory_bank_bytes(model: Model) -> int:
    """Return about the most memory that all the loaded shards of all views take."""
    views = model.manifest.views
    return sum(
        view_shard.vector_count * (4 * views[name].dimensions + _ESTIMATED_VECTOR_OVERHEAD_BYTES)
        for shard in model.manifest.shards
        for name, view_shard in shard.view_shards.items()
    )


def hash_group(group_id: str) -> int:
    """Hash a group identifier to the integer by which a search excludes that group.

    Parameters
    ----------
    group_id : str
        The group of a sample.

    Returns
    -------
    int
        A 56-bit value that is equal in every process. It is never -1, which means that no group is excluded.
    """
    return int.from_bytes(hashlib.sha256(group_id.encode(errors="surrogatepass")).digest()[:7])


def write_view_shard(
    writer: ModelWriter, suffix: str, view: FittedView, shared_arrays: NamedArrays, seed: int, features: Features
) -> ViewShard:
    """Build the index of one shard of a memory bank, and write it with the feature vectors.

    Parameters
    ----------
    writer : ModelWriter
        The writer of the model.
    suffix : str
        The end of the part's name.
    view : FittedView
        Gives the dimension count and the index type.
    shared_arrays : dict of str to ndarray
        The index arrays that all shards share.
    seed : int
        The seed for building the index.
    features : Features
        Projected vectors of shape (n_vectors, view.dimensions), and their metadata.

    Returns
    -------
    ViewShard
        The manifest entry.
    """
    vectors = features.vectors.reshape(-1, view.dimensions)
    index_arrays = INDEXES[view.index].build_shard_arrays(vectors, shared_arrays, seed)
    arrays: NamedArrays = {"rows": convert_to_int16(vectors), "origins": features.metadata, **index_arrays}
    return ViewShard(part=writer.write(suffix, arrays), vector_count=len(vectors))


def compute_shard_offsets(model: Model, view: str) -> IntArray:
    """Compute the boundaries of the shards in a memory bank.

    Parameters
    ----------
    model : Model
        The model.
    view : str
        The name of the view.

    Returns
    -------
    ndarray of shape (n_shards + 1,)
        The index of each shard's first vector, followed by the total vector count.
    """
    return np.cumsum([0, *(shard.view_shards[view].vector_count for shard in model.manifest.shards)])


def get_shard_records(model: Model, shard_index: int) -> list[Record]:
    """Return the records of one shard's samples, through the process's cache.

    Parameters
    ----------
    model : Model
        The model.
    shard_index : int
        An index into ``model.manifest.shards``.

    Returns
    -------
    list of Record
        One record for each sample. The caller must not modify the list.
    """
    shard = model.manifest.shards[shard_index]
    return PROCESS_CACHE.get(
        (model.directory, shard.images.name),
        lambda: read_records(model, shard),
        lambda records: _ESTIMATED_RECORD_BYTES * len(records),
    )


def _check_shape(name: str, array: np.ndarray, expected_shape: tuple[int, int]) -> None:
    if array.shape != expected_shape:
        raise ValueError(f"{name}.shape must be {expected_shape}; got {array.shape}")


def _read_shard(model: Model, view_name: str, shard_index: int, first_index: int) -> LoadedShard:
    view = model.manifest.views[view_name]
    view_shard = model.manifest.shards[shard_index].view_shards[view_name]
    vector_count = view_shard.vector_count
    arrays = model.read(view_shard.part)
    shared_arrays = read_cached_part(model.directory, view.shared)
    try:
        records = get_shard_records(model, shard_index)
        vectors = convert_from_int16(arrays["rows"])
        metadata = arrays["origins"].astype(np.float32)
        _check_shape("vectors", vectors, (vector_count, view.dimensions))
        _check_shape("metadata", metadata, (vector_count, METADATA_COLUMN_COUNT))
        sample_indices = metadata[:, SAMPLE].astype(np.int64)
        check_range(sample_indices, vector_count, len(records))
        class_indices = {label: index for index, label in enumerate(model.classes)}
        labels = np.array([class_indices[record.label] for record in records], np.int64)[sample_indices]
        groups = np.array([hash_group(record.group) for record in records], np.int64)[sample_indices]
        search_index = INDEXES[view.index](vectors, groups, first_index, shared_arrays, arrays)
        return LoadedShard(search_index, metadata, labels, groups)
    except DamagedError:
        raise
    except (ValueError, KeyError, TypeError, IndexError) as error:
        path = model.directory / "parts" / view_shard.part.name
        raise DamagedError(f"The model is damaged: {path} does not match the manifest; train it again.") from error


def load_shard(model: Model, view: str, shard_index: int) -> LoadedShard:
    """Load one shard of a memory bank in this process, through a cache. To use little of it, call `query_shard`.

    Parameters
    ----------
    model : Model
        The model.
    view : str
        The name of the view.
    shard_index : int
        An index into ``model.manifest.shards``.

    Returns
    -------
    LoadedShard
        The shard, which all threads share.

    Raises
    ------
    DamagedError
        If the stored arrays do not match the manifest.
    """
    first_index = int(compute_shard_offsets(model, view)[shard_index])
    part = model.manifest.shards[shard_index].view_shards[view].part
    key = (model.directory, part.name, model.manifest.views[view].index, first_index, *model.classes)
    return _shard_access.get().cache_shard(model, key, lambda: _read_shard(model, view, shard_index, first_index))


def query_shard[T](model: Model, view: str, shard_index: int, reader: Callable[[LoadedShard], T]) -> T:
    """Return the result of `reader`, which is quick and can be pickled, for one shard. It may run on another worker."""
    return _shard_access.get().read_shards(model, view, {shard_index: reader})[shard_index]


def _gather_vectors(vector_indices: IntArray, shard: LoadedShard) -> tuple[FloatArray, IntArray]:
    return shard.index.get_vectors(vector_indices), shard.labels[vector_indices - shard.index.first_index]


def fetch_vectors(model: Model, view: str, vector_indices: IntArray) -> tuple[FloatArray, IntArray]:
    """Gather feature vectors and their labels from a memory bank, loading each shard at most once.

    Parameters
    ----------
    model : Model
        The model.
    view : str
        The name of the view.
    vector_indices : ndarray of shape (n_vectors,)
        Indices into the memory bank, in ascending order.

    Returns
    -------
    vectors : ndarray of shape (n_vectors, n_dimensions)
        The projected feature vectors.
    labels : ndarray of shape (n_vectors,)
        The class index of each vector.
    """
    bounds = np.searchsorted(vector_indices, compute_shard_offsets(model, view))
    readers = {
        index: partial(_gather_vectors, vector_indices[bounds[index] : bounds[index + 1]])
        for index in np.flatnonzero(np.diff(bounds)).tolist()
    }
    vectors = np.empty((len(vector_indices), model.manifest.views[view].dimensions), np.float32)
    labels = np.empty(len(vector_indices), np.int64)
    parts = _shard_access.get().read_shards(model, view, readers)
    while parts:  # each part is freed once it is copied
        index, part = parts.popitem()
        selection = slice(bounds[index], bounds[index + 1])
        vectors[selection], labels[selection] = part
    return vectors, labels
