"""Tracing the pixel edges of connected components as polygons with holes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dtex.array_types import IntArray
from dtex.images.components import Component
from dtex.jit.decorators import compile_kernel

#: The exterior, and then each hole. A ring has the shape (vertex_count, 2), for x and y, and ends at its first vertex.
type Rings = list[IntArray]


def trace_polygons(components: Sequence[Component], origin: tuple[int, int] = (0, 0)) -> list[Rings]:
    """Trace the polygon that covers exactly the pixels of each component.

    The polygons are valid as the OGC defines it: no ring touches itself, and two rings share at most one corner.

    Parameters
    ----------
    components : sequence of Component
        At least one.
    origin : tuple of int, optional
        The x and y to add to every vertex.

    Returns
    -------
    list of list of ndarray of int64, shape (vertex_count, 2)
        Each component's rings, with a vertex at each corner. An exterior has a positive signed area, and a hole a
        negative one.
    """
    owners, is_right, x, start_y, end_y = _find_vertical_edges(components)
    # Vertices 2k and 2k + 1 start and end edge k. Along a row of vertices, horizontal edges join consecutive pairs.
    # Where two pixels of a component share only a corner, sorting left edges first keeps their rings apart.
    vertices = np.column_stack([x, start_y, x, end_y]).reshape(-1, 2)
    pairs = _argsort_keys(owners.repeat(2), vertices[:, 1], vertices[:, 0], is_right.repeat(2)).reshape(-1, 2)
    partners = np.empty(len(vertices), np.int64)
    partners[pairs] = pairs[:, ::-1]

    path = np.empty(len(vertices) * 5 // 4, np.int64)  # a ring has at least four vertices, and repeats one
    ring_stops = np.empty(len(vertices) // 4, np.int64)
    ring_count = _follow_rings(partners, path, ring_stops)
    ring_offsets = [0, *ring_stops[:ring_count].tolist()]
    ring_vertices = vertices.take(path[: ring_offsets[-1]], axis=0) + origin
    rings = [ring_vertices[start:stop] for start, stop in pairwise(ring_offsets)]
    ring_owners = owners[path[ring_offsets[:-1]] // 2]
    polygon_offsets = np.searchsorted(ring_owners, np.arange(len(components) + 1)).tolist()
    return [rings[start:stop] for start, stop in pairwise(polygon_offsets)]


def _find_vertical_edges(components: Sequence[Component]) -> tuple[IntArray, ...]:
    """Return each maximal vertical edge's component index, side, x, start y and end y.

    A component's edges are consecutive, and its first is on its exterior. Right edges run down, and left edges up.
    """
    runs = np.concatenate([*component.runs for component in components])
    owners = np.arange(len(components)).repeat([component.run_count for component in components])
    edges = np.empty((4, 2, len(runs)), np.int64)
    edges[0] = owners
    edges[1] = [[0], [1]]
    edges[2] = runs[:, 1:3].T
    edges[3] = runs[:, 0]
    unit_edges = edges.reshape(4, -1)
    unit_edges = unit_edges.take(_argsort_keys(*unit_edges), axis=1)
    is_continued = (np.diff(unit_edges) == [[0], [0], [0], [1]]).all(axis=0)
    owners, is_right, x, top = unit_edges.compress(np.append(True, ~is_continued), axis=1)
    bottom = unit_edges[3, np.append(~is_continued, True)] + 1
    return owners, is_right, x, np.where(is_right, top, bottom), np.where(is_right, bottom, top)


def _argsort_keys(*keys: IntArray) -> IntArray:
    """Return the order of distinct tuples of non-negative keys, several times faster than `numpy.lexsort`."""
    return np.argsort(np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys]))


@compile_kernel
def _follow_rings(partners: IntArray, path: IntArray, ring_stops: IntArray) -> int:
    """Write the vertex indices of the closed rings to `path`, and return the number of rings. Overwrite `partners`."""
    length = 0
    ring_count = 0
    for first_vertex in range(0, len(partners), 2):
        if partners[first_vertex] < 0:
            continue
        vertex = first_vertex
        while partners[vertex] >= 0:
            partners[vertex] = -1
            path[length] = vertex
            path[length + 1] = vertex + 1
            length += 2
            vertex = partners[vertex + 1]
        path[length] = first_vertex
        length += 1
        ring_stops[ring_count] = length
        ring_count += 1
    return ring_count
