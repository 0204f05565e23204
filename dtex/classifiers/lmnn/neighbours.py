"""Exact nearest neighbours and their vote, for LMNN's target neighbours, validation and predictions.

These vectors are float64 of any magnitude, so their distances do not fit the keys of `dtex.neighbours.search`.
"""

import numpy as np

from dtex.array_types import DoubleArray, IntArray
from dtex.jit.decorators import compile_kernel

NO_TARGET = -1
_QUERY_BLOCK_SIZE = 256
_POINT_BLOCK_SIZE = 1024


@compile_kernel
def _insert_nearest_points(
    products: DoubleArray, point_norms: DoubleArray, first_index: int, distances: DoubleArray, indices: IntArray
) -> None:
    """Insert a block of points, indexed from `first_index`, into each query's sorted `distances` and `indices`.

    Norms and distances are squared. Distances omit the query's norm, which does not affect their order.
    """
    last_rank = distances.shape[1] - 1
    for query in range(len(products)):
        max_distance = distances[query, last_rank]
        for point in range(len(point_norms)):
            distance = point_norms[point] - 2 * products[query, point]
            if distance < max_distance:
                rank = last_rank
                while rank > 0 and distance < distances[query, rank - 1]:
                    distances[query, rank] = distances[query, rank - 1]
                    indices[query, rank] = indices[query, rank - 1]
                    rank -= 1
                distances[query, rank] = distance
                indices[query, rank] = first_index + point
                max_distance = distances[query, last_rank]


def find_nearest_points(queries: DoubleArray, points: DoubleArray, neighbour_count: int) -> IntArray:
    """Return the indices of each query's nearest points, nearest first. A tie goes to the lower index.

    The result has shape (n_queries, min(neighbour_count, n_points)).
    """
    # Using a point as the origin avoids cancellation and, unlike using the mean, keeps ties on a grid exact.
    origin = points[0]
    queries = queries - origin
    points = points - origin
    point_norms = np.einsum("ij,ij->i", points, points)
    distances = np.full((len(queries), min(neighbour_count, len(points))), np.inf)
    indices = np.zeros(distances.shape, np.int64)
    for query_start in range(0, len(queries), _QUERY_BLOCK_SIZE):
        query_block = slice(query_start, query_start + _QUERY_BLOCK_SIZE)
        for point_start in range(0, len(points), _POINT_BLOCK_SIZE):
            point_block = slice(point_start, point_start + _POINT_BLOCK_SIZE)
            products = queries[query_block] @ points[point_block].T
            _insert_nearest_points(
                products, point_norms[point_block], point_start, distances[query_block], indices[query_block]
            )
    return indices


def find_targets(vectors: DoubleArray, labels: IntArray, target_count: int) -> IntArray:
    """Return the indices of each vector's target neighbours: the nearest other vectors of its class.

    The result has shape (n_vectors, target_count), and is padded with `NO_TARGET`.
    """
    targets = np.full((len(vectors), target_count), NO_TARGET)
    for label in np.unique(labels):
        class_indices = np.flatnonzero(labels == label)
        nearest = find_nearest_points(vectors[class_indices], vectors[class_indices], target_count + 1)
        neighbours = class_indices[nearest]
        # Duplicates can precede the vector itself or displace it, so sort it last and drop the last column.
        is_self = neighbours == class_indices[:, None]
        order = np.argsort(is_self, axis=1, kind="stable")
        targets[class_indices, : neighbours.shape[1] - 1] = np.take_along_axis(neighbours, order[:, :-1], axis=1)
    return targets


def compute_vote_fractions(neighbour_labels: IntArray, class_count: int) -> DoubleArray:
    """Compute each class's fraction of the neighbours' votes.

    Nearer neighbours have weights that are larger by up to 1e-9, so that a tie goes to the class of the nearest.

    Parameters
    ----------
    neighbour_labels : ndarray of shape (n_queries, n_neighbours)
        The class indices of each query's neighbours, nearest first.
    class_count : int
        The number of classes.

    Returns
    -------
    ndarray of shape (n_queries, class_count)
        The fractions. Each row sums to 1.
    """
    query_count, neighbour_count = neighbour_labels.shape
    weights = 1 + 1e-9 * 0.5 ** np.arange(neighbour_count)
    fractions = np.zeros((query_count, class_count))
    np.add.at(fractions, (np.arange(query_count)[:, None], neighbour_labels), weights / weights.sum())
    return fractions
