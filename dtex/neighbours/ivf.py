"""An inverted file (IVF) index: k-means partitions the memory bank into lists, and a query scans the nearest lists.

All shards share the centroids, so the results do not depend on the sharding.
"""

from typing import override

import numpy as np
from numpy.typing import NDArray

from dtex.array_types import FloatArray, Int16Array, IntArray, NamedArrays
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.neighbours.index import Index, SearchRequest, check_range
from dtex.neighbours.int16_products import VECTORS_PER_CALL, pad_int16, write_products
from dtex.neighbours.quantisation import QUANTISATION_SCALE, convert_from_int16, quantise_vectors
from dtex.neighbours.search import (
    MISSING,
    compute_squared_norms,
    find_nearest,
    get_vector_indices,
    pack_key,
    replace_farthest,
)

type Int32Array = NDArray[np.int32 | np.uint32]

# Array names in the model format.
_CENTROIDS_KEY = "centres"
_ASSIGNMENTS_KEY = "cells"

_KMEANS_ITERATIONS = 6
_MIN_SAMPLES_PER_LIST = 8
_MAX_BATCH_CANDIDATES = 2_000_000  # summed over the queries that are scanned together
# Squared distances between unit vectors are at most 4, and quantisation adds a small error.
_MAX_DISTANCE = 5 * QUANTISATION_SCALE**2
_EXCLUDED_DISTANCE = 2**31 - 1  # exceeds `_MAX_DISTANCE`


def _convert_squared_norms(squared_norms: FloatArray) -> Int32Array:
    """Return the squared norms of the vectors' int16 representations."""
    return (squared_norms * QUANTISATION_SCALE**2).astype(np.int32)


def _find_nearest_centroids(vectors: FloatArray, centroids: FloatArray, centroid_count: int) -> IntArray:
    return get_vector_indices(find_nearest(vectors, centroids, min(centroid_count, len(centroids))))


@compile_inline_kernel
def _select_nearest(keys: IntArray, distances: Int32Array, indices: Int32Array) -> None:
    """Write the nearest candidates to `keys`, which must be filled with `MISSING`.

    Counting vectorises and heap insertion does not, so bisection first finds a bound on the distance.
    """
    lower_bound = np.int64(0)
    upper_bound = np.int64(_MAX_DISTANCE)
    selected_count = len(distances)
    while selected_count > len(keys) and lower_bound < upper_bound:
        midpoint = np.int32((lower_bound + upper_bound) // 2)
        nearer_count = np.int32(0)
        for i in range(len(distances)):
            # Adding the boolean avoids a branch, so that the loop vectorises.
            nearer_count = np.int32(nearer_count + (distances[i] <= midpoint))
        if nearer_count < len(keys):
            lower_bound = np.int64(midpoint) + 1
        else:
            upper_bound = np.int64(midpoint)
            selected_count = int(nearer_count)
    key_count = 0
    for i in range(len(distances)):
        if distances[i] <= upper_bound:
            key = pack_key(np.float32(distances[i] / QUANTISATION_SCALE**2), np.int64(indices[i]))
            if selected_count <= len(keys):
                keys[key_count] = key
                key_count += 1
            elif key < keys[0]:
                replace_farthest(keys, key)


@compile_kernel
def _group_queries_by_list(routes: IntArray, list_count: int) -> tuple[IntArray, IntArray]:
    """Invert `routes` by counting sort: list `i` is scanned by `query_indices[offsets[i] : offsets[i + 1]]`."""
    offsets = np.zeros(list_count + 2, np.int64)
    query_indices = np.empty(routes.size, np.int64)
    for routed_list in routes.ravel():
        offsets[routed_list + 2] += 1
    for list_index in range(list_count):
        offsets[list_index + 2] += offsets[list_index + 1]
    for query in range(len(routes)):
        for routed_list in routes[query]:
            query_indices[offsets[routed_list + 1]] = query
            offsets[routed_list + 1] += 1
    return query_indices, offsets


@compile_kernel
def _scan_lists(
    keys: IntArray,
    queries: Int16Array,
    query_norms: Int32Array,
    excluded_groups: IntArray,
    routes: IntArray,
    candidate_offsets: IntArray,
    list_offsets: IntArray,
    vectors: Int16Array,
    vector_norms: Int32Array,
    vector_indices: Int32Array,
    groups: IntArray,
) -> None:
    """Write each query's nearest candidates to `keys`, reading each list once for all the queries routed to it.

    `candidate_offsets` gives the start of each query's range in the candidate buffers. Norms are squared.
    """
    query_indices, query_offsets = _group_queries_by_list(routes, len(list_offsets) - 1)
    distances = np.empty(candidate_offsets[-1], np.int32)
    candidate_indices = np.empty(candidate_offsets[-1], np.uint32)
    candidate_stops = candidate_offsets.copy()
    for list_index in range(len(list_offsets) - 1):
        list_queries = query_indices[query_offsets[list_index] : query_offsets[list_index + 1]]
        start = list_offsets[list_index]
        stop = list_offsets[list_index + 1]
        # `distances` first receives the inner products, which the next loop converts.
        for first_vector in range(start, stop if len(list_queries) else start, VECTORS_PER_CALL):
            for query in list_queries:
                output_offset = candidate_stops[query] + first_vector - start
                write_products(vectors, first_vector, queries, query, distances, output_offset)
        for query in list_queries:
            offset = np.uint64(candidate_stops[query])
            query_norm = query_norms[query]
            excluded_group = excluded_groups[query]
            for i in range(np.uint64(stop - start)):
                vector = np.uint64(start) + i
                distance = np.int32(vector_norms[vector] + query_norm - 2 * distances[offset + i])
                distances[offset + i] = np.int32(_EXCLUDED_DISTANCE) if groups[vector] == excluded_group else distance
                candidate_indices[offset + i] = vector_indices[vector]
            candidate_stops[query] += stop - start
    for query in range(len(keys)):
        _select_nearest(
            keys[query],
            distances[candidate_offsets[query] : candidate_stops[query]],
            candidate_indices[candidate_offsets[query] : candidate_stops[query]],
        )


class IvfIndex(Index):
    """An approximate index whose search width is the number of lists that a query scans.

    `Index` describes the parameters. `vectors` is held as padded int16, sorted by list.
    """

    min_width = 2

    def __init__(
        self,
        vectors: FloatArray,
        groups: IntArray,
        first_index: int,
        shared_arrays: NamedArrays,
        shard_arrays: NamedArrays,
    ) -> None:
        assignments = shard_arrays[_ASSIGNMENTS_KEY]
        list_count = len(shared_arrays[_CENTROIDS_KEY])
        check_range(assignments, len(vectors), list_count)
        order = np.argsort(assignments, kind="stable")
        super().__init__(pad_int16(vectors[order]), groups[order], first_index, shared_arrays, shard_arrays)
        self._vector_indices = (order + first_index).astype(np.uint32)
        self._inverse_order = np.argsort(order)
        self._list_offsets = np.searchsorted(assignments[order], np.arange(list_count + 1))
        self._vector_norms = _convert_squared_norms(compute_squared_norms(vectors))[order]
        self._feature_count = vectors.shape[1]

    @staticmethod
    @override
    def fit_shared_arrays(sample: FloatArray, vector_count: int, seed: int) -> NamedArrays:
        list_count = max(1, min(int(1.5 * vector_count**0.5), len(sample) // _MIN_SAMPLES_PER_LIST))
        centroids = sample[np.random.default_rng(seed).choice(len(sample), list_count, replace=False)]
        for _ in range(_KMEANS_ITERATIONS):
            assignments = _find_nearest_centroids(sample, centroids, 1)[:, 0]
            order = np.argsort(assignments, kind="stable")
            _, list_offsets, list_sizes = np.unique(assignments[order], return_index=True, return_counts=True)
            list_sums = np.add.reduceat(sample[order], list_offsets)
            centroids = quantise_vectors(list_sums / list_sizes[:, None].astype(np.float32))
        return {_CENTROIDS_KEY: centroids}

    @staticmethod
    @override
    def build_shard_arrays(vectors: FloatArray, shared_arrays: NamedArrays, seed: int) -> NamedArrays:
        assignments = _find_nearest_centroids(vectors, shared_arrays[_CENTROIDS_KEY], 1)[:, 0]
        return {_ASSIGNMENTS_KEY: assignments.astype(np.int32)}

    @staticmethod
    @override
    def route_queries(queries: FloatArray, shared_arrays: NamedArrays, width: int) -> IntArray:
        return _find_nearest_centroids(queries, shared_arrays[_CENTROIDS_KEY], width)

    @override
    def search(self, request: SearchRequest) -> IntArray:
        keys = np.full((len(request.queries), request.neighbour_count), MISSING)
        list_sizes = np.diff(self._list_offsets)
        # `write_products` can write past a query's last candidate.
        capacities = list_sizes[request.routes].sum(axis=1) + VECTORS_PER_CALL
        batch_size = max(1, _MAX_BATCH_CANDIDATES // capacities.max(initial=1))
        for start in range(0, len(keys), batch_size):
            batch = slice(start, start + batch_size)
            candidate_offsets = np.cumulative_sum(capacities[batch], include_initial=True)
            _scan_lists(
                keys[batch],
                request.int16_queries[batch],
                _convert_squared_norms(request.squared_norms[batch]),
                request.excluded_groups[batch],
                request.routes[batch],
                candidate_offsets,
                self._list_offsets,
                self.vectors,
                self._vector_norms,
                self._vector_indices,
                self.groups,
            )
        keys.sort(axis=1)
        return keys

    @override
    def get_vectors(self, indices: IntArray) -> FloatArray:
        sorted_indices = self._inverse_order[indices - self.first_index]
        return convert_from_int16(self.vectors[sorted_indices, : self._feature_count])
