"""Best-first search in a nearest-neighbour graph, which pynndescent builds for each shard.

Only pynndescent's graph is kept, because its search recompiles in every process, is not thread-safe and cannot
exclude a group.
"""

import heapq
import threading
from typing import override

import numpy as np
lazy import pynndescent

from dtex.array_types import FloatArray, IntArray, NamedArrays
from dtex.jit.cache import tolerate_cache_errors
from dtex.jit.decorators import compile_kernel
from dtex.neighbours.index import Index, SearchRequest, check_range
from dtex.neighbours.search import MISSING, find_nearest, get_vector_indices, pack_key, replace_farthest

# An image's overlapping regions form a clique, so the degree must exceed the number of vectors in an image.
_GRAPH_DEGREE = 48
_ENTRY_POINT_STRIDE = 17  # a prime, so that entry points do not fall on the same region of every image
_ENTRY_POINTS_PER_QUERY = 16
# Running numba's parallel kernels from two threads at once can abort the process.
_BUILD_LOCK = threading.Lock()


@compile_kernel
def _search_graph(
    heaps: IntArray,
    queries: FloatArray,
    entry_points: IntArray,
    excluded_groups: IntArray,
    vectors: FloatArray,
    groups: IntArray,
    edge_offsets: IntArray,
    edge_targets: IntArray,
    first_index: int,
) -> None:
    """Fill each query's max-heap of keys, expanding the nearest frontier node until it is beyond the heap's root."""
    last_visiting_query = np.full(len(vectors), -1)
    for query in range(len(queries)):
        heap = heaps[query]
        query_vector = queries[query]
        frontier = [MISSING]
        adjacent_nodes = entry_points[query]
        while True:
            for node in adjacent_nodes:
                if last_visiting_query[node] != query:
                    last_visiting_query[node] = query
                    distance = np.float32(0)
                    node_vector = vectors[node]
                    for i in range(len(query_vector)):
                        distance += (query_vector[i] - node_vector[i]) * (query_vector[i] - node_vector[i])
                    key = pack_key(distance, first_index + node)
                    if key < heap[0]:
                        heapq.heappush(frontier, key)
                        if groups[node] != excluded_groups[query]:
                            replace_farthest(heap, key)
            key = heapq.heappop(frontier)
            if key == MISSING or key > heap[0]:
                break
            node = (key & 0xFFFFFFFF) - first_index
            adjacent_nodes = edge_targets[edge_offsets[node] : edge_offsets[node + 1]]


def _symmetrise_graph(graph: IntArray) -> tuple[IntArray, IntArray]:
    """Add the reverse of each edge, and return the offsets and targets of the edges in CSR format.

    Without the reverse edges, a node that is no other node's neighbour would be unreachable.
    """
    node_count, degree = graph.shape
    sources = np.repeat(np.arange(node_count), degree)
    targets = graph.ravel()
    packed_edges = np.sort(np.concatenate([sources << 32 | targets, targets << 32 | sources]))
    packed_edges = packed_edges[np.diff(packed_edges, prepend=-1) > 0]
    edge_offsets = np.searchsorted(packed_edges >> 32, np.arange(node_count + 1))
    return edge_offsets, packed_edges & 0xFFFFFFFF


class NNDescentIndex(Index):
    """An approximate index whose search width is the number of candidates kept beyond the requested neighbours.

    `Index` describes the parameters.
    """

    min_width = 4

    def __init__(
        self,
        vectors: FloatArray,
        groups: IntArray,
        first_index: int,
        shared_arrays: NamedArrays,
        shard_arrays: NamedArrays,
    ) -> None:
        super().__init__(vectors, groups, first_index, shared_arrays, shard_arrays)
        graph = shard_arrays["graph"].astype(np.int64)
        check_range(graph, len(vectors), len(vectors))
        self._edge_offsets, self._edge_targets = _symmetrise_graph(graph)
        self._entry_vectors = np.ascontiguousarray(vectors[::_ENTRY_POINT_STRIDE])

    @staticmethod
    @override
    def build_shard_arrays(vectors: FloatArray, shared_arrays: NamedArrays, seed: int) -> NamedArrays:
        if len(vectors) <= 4 * _GRAPH_DEGREE:
            graph = get_vector_indices(find_nearest(vectors, vectors, _GRAPH_DEGREE))
        else:
            with _BUILD_LOCK, tolerate_cache_errors():  # also covers the lazy import
                graph, _ = pynndescent.NNDescent(
                    vectors, n_neighbors=_GRAPH_DEGREE, random_state=seed, tree_init=False, n_jobs=1
                ).neighbor_graph
        self_loops = np.arange(len(vectors))[:, None]
        return {"graph": np.where(graph < 0, self_loops, graph).astype(np.int32)}

    @override
    def search(self, request: SearchRequest) -> IntArray:
        entry_point_count = min(_ENTRY_POINTS_PER_QUERY, len(self._entry_vectors))
        entry_keys = find_nearest(request.queries, self._entry_vectors, entry_point_count)
        entry_points = get_vector_indices(entry_keys) * _ENTRY_POINT_STRIDE
        heaps = np.full((len(request.queries), request.neighbour_count + request.width), MISSING)
        _search_graph(
            heaps,
            request.queries,
            entry_points,
            request.excluded_groups,
            self.vectors,
            self.groups,
            self._edge_offsets,
            self._edge_targets,
            self.first_index,
        )
        return np.sort(heaps, axis=1)[:, : request.neighbour_count].copy()
