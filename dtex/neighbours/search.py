"""Exact nearest-neighbour search, and the keys in which every index returns its results.

A *key* is an int64 that packs one neighbour: the float32 bits of its squared distance in the upper half, and its index
in the memory bank in the lower half. Sorting keys ranks neighbours by distance and breaks ties by index, so the
results of several shards merge by sorting.
"""

from collections.abc import Sequence

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import WIDTH, broadcast_scalar, find_max_lane, load_vector

MISSING = np.iinfo(np.int64).max  # the key that pads a result with fewer neighbours than requested
_QUERY_BLOCK_SIZE = 256
_VECTOR_BLOCK_SIZE = 2048


def get_vector_indices(keys: IntArray) -> IntArray:
    """Unpack the memory bank index from each key.

    Parameters
    ----------
    keys : ndarray of any shape
        Neighbour keys.

    Returns
    -------
    ndarray of the same shape
        The indices, with −1 for `MISSING`.
    """
    return np.where(keys == MISSING, -1, keys & 0xFFFFFFFF)


def find_unique_indices(indices: IntArray) -> IntArray:
    """Find the distinct memory bank indices. Sorting is several times faster than the hashing in `np.unique`.

    Parameters
    ----------
    indices : ndarray of any shape
        The result of `get_vector_indices`.

    Returns
    -------
    ndarray of shape (n_unique,)
        The distinct indices other than −1, in ascending order.
    """
    sorted_indices = np.sort(indices, axis=None)
    return sorted_indices[np.diff(sorted_indices, prepend=-1) > 0]


def merge_neighbours(shard_keys: Sequence[IntArray]) -> IntArray:
    """Merge the search results of several shards.

    Parameters
    ----------
    shard_keys : sequence of ndarray of shape (n_queries, n_neighbours)
        Each shard's keys.

    Returns
    -------
    ndarray of shape (n_queries, n_neighbours)
        The keys of the nearest neighbours over all shards, nearest first.
    """
    neighbour_count = shard_keys[0].shape[1]
    sorted_keys = np.sort(np.concatenate(shard_keys, axis=1), axis=1)
    return sorted_keys[:, :neighbour_count].copy()


@compile_inline_kernel
def pack_key(squared_distance: np.float32, index: int | np.int64) -> int:
    """Pack a non-negative squared distance and a memory bank index into a key."""
    return np.int64(np.float32(squared_distance).view(np.int32)) << 32 | index  # type: ignore[return-value]


@compile_inline_kernel
def replace_farthest(heap: IntArray, key: int) -> None:
    """Replace the root of a max-heap with `key`, and sift it down."""
    parent = np.uint64(0)
    child = np.uint64(1)
    one = np.uint64(1)
    size = np.uint64(len(heap))
    while child < size:
        # Adding the boolean selects the larger child without a branch.
        child += np.uint64(heap[min(child + one, size - one)] > heap[child])
        if heap[child] <= key:
            break
        heap[parent] = heap[child]
        parent = child
        child = child + child + one
    heap[parent] = key


@compile_kernel
def _update_heaps(
    heaps: IntArray,
    products: FloatArray,
    query_norms: FloatArray,
    excluded_groups: IntArray,
    vector_norms: FloatArray,
    first_index: int,
    groups: IntArray,
) -> None:
    """Insert a block of vectors into each query's max-heap of keys.

    `products` has shape (n_queries, n_vectors). Norms and distances are squared.
    """
    for query in range(len(heaps)):
        heap = heaps[query]
        query_products = products[query]
        query_norm = query_norms[query]
        max_distance = np.float32(np.inf) if heap[0] == MISSING else np.int32(heap[0] >> 32).view(np.float32)
        for start in range(0, len(vector_norms), WIDTH):
            stop = min(start + WIDTH, len(vector_norms))
            if stop - start == WIDTH:
                # One SIMD comparison skips `WIDTH` vectors if none of them can enter the heap.
                doubled_products = load_vector(query_products, start) + load_vector(query_products, start)
                negated_distances = doubled_products - load_vector(vector_norms, start) - broadcast_scalar(query_norm)
                min_distance = -find_max_lane(negated_distances)[0]
                if min_distance > max_distance * np.float32(1.001):
                    continue
            for vector in range(np.uint64(start), np.uint64(stop)):
                distance = abs(vector_norms[vector] - np.float32(2) * query_products[vector] + query_norm)
                if distance <= max_distance and groups[vector] != excluded_groups[query]:
                    key = pack_key(distance, first_index + np.int64(vector))
                    if key < heap[0]:
                        replace_farthest(heap, key)
                        if heap[0] != MISSING:
                            max_distance = np.int32(heap[0] >> 32).view(np.float32)


def compute_squared_norms(vectors: np.ndarray) -> FloatArray:
    """Compute the squared Euclidean norm of each vector.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        The vectors.

    Returns
    -------
    ndarray of shape (n_vectors,)
        The squared norms, in the dtype of `vectors`.
    """
    return np.einsum("ij,ij->i", vectors, vectors)


def find_nearest(
    queries: FloatArray,
    vectors: FloatArray,
    neighbour_count: int,
    *,
    first_index: int = 0,
    groups: IntArray | None = None,
    excluded_groups: IntArray | None = None,
    vector_norms: FloatArray | None = None,
) -> IntArray:
    """Find each query's nearest vectors by exact search.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_features)
        The float32 query vectors.
    vectors : ndarray of shape (n_vectors, n_features)
        The float32 vectors to search.
    neighbour_count : int
        The number of neighbours to return for each query.
    first_index : int, default=0
        The memory bank index of `vectors[0]`.
    groups : ndarray of shape (n_vectors,), optional
        The group ID of each vector.
    excluded_groups : ndarray of shape (n_queries,), optional
        Each query skips the vectors of this group.
    vector_norms : ndarray of shape (n_vectors,), optional
        The result of `compute_squared_norms` for `vectors`.

    Returns
    -------
    ndarray of shape (n_queries, neighbour_count)
        Keys, nearest first and padded with `MISSING`.
    """
    if groups is None:
        groups = np.zeros(len(vectors), np.int64)
    if excluded_groups is None:
        excluded_groups = np.full(len(queries), -1)
    if vector_norms is None:
        vector_norms = compute_squared_norms(vectors)
    heaps = np.full((len(queries), neighbour_count), MISSING)
    query_norms = compute_squared_norms(queries)
    for query_start in range(0, len(queries), _QUERY_BLOCK_SIZE):
        query_block = slice(query_start, query_start + _QUERY_BLOCK_SIZE)
        for vector_start in range(0, len(vectors), _VECTOR_BLOCK_SIZE):
            vector_block = slice(vector_start, vector_start + _VECTOR_BLOCK_SIZE)
            products = queries[query_block] @ vectors[vector_block].T
            _update_heaps(
                heaps[query_block],
                products,
                query_norms[query_block],
                excluded_groups[query_block],
                vector_norms[vector_block],
                first_index + vector_start,
                groups[vector_block],
            )
    heaps.sort(axis=1)
    return heaps
