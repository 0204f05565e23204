"""A nearest-neighbour graph over sample vectors, and the smoothing of values along its edges."""

import numpy as np
lazy from scipy.sparse import csr_array, diags_array

from dtex.array_types import FloatArray
from dtex.neighbours.search import find_nearest, get_vector_indices

#: The most unlabelled samples that a graph is built on. Its cost is quadratic, so callers draw a subset of a pool.
MAX_GRAPH_SAMPLES = 4000

_NEIGHBOUR_COUNT = 8
_NEIGHBOUR_WEIGHT = np.float32(0.8)  # the rest stays with a sample's own value
_ITERATION_COUNT = 10


def build_graph(vectors: FloatArray) -> csr_array:
    """Connect each sample to its nearest others. Nearer ranks and mutual neighbours have larger weights.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, dimensions)

    Returns
    -------
    sparse array of shape (sample_count, sample_count)
        Each row sums to 1.
    """
    sample_count = len(vectors)
    if sample_count == 1:
        return csr_array(np.ones((1, 1), np.float32))
    neighbour_count = min(_NEIGHBOUR_COUNT, sample_count - 1)
    indices = np.arange(sample_count)
    keys = find_nearest(vectors, vectors, neighbour_count, groups=indices, excluded_groups=indices)
    weights = np.tile(1 / np.arange(1, neighbour_count + 1, dtype=np.float32), sample_count)
    edges = (indices.repeat(neighbour_count), get_vector_indices(keys).ravel())
    directed = csr_array((weights, edges), shape=(sample_count, sample_count))
    adjacency = directed + directed.T + 2 * directed.multiply(directed.T).sqrt()
    return csr_array(diags_array(1 / adjacency.sum(axis=1)) @ adjacency)


def smooth_values(graph: csr_array, values: FloatArray) -> FloatArray:
    """Replace each sample's values by a weighted mean over its neighbourhood (personalised PageRank).

    Parameters
    ----------
    graph : sparse array of shape (sample_count, sample_count)
        The result of `build_graph`.
    values : ndarray of float32, shape (sample_count, ...)

    Returns
    -------
    ndarray of the shape of `values`
    """
    own_values = (1 - _NEIGHBOUR_WEIGHT) * values
    smoothed = values
    for _ in range(_ITERATION_COUNT):
        smoothed = own_values + _NEIGHBOUR_WEIGHT * (graph @ smoothed)
    return smoothed
