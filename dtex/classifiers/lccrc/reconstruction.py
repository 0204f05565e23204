"""Locality-constrained collaborative representation (Kong and Wang, 2012).

A query z is reconstructed from its neighbours Y with the coefficients a = (YYᵀ + λI)⁻¹Yz. The residual of class c is
‖z − a_c Y_c‖, which uses only that class's neighbours. Both follow from the Gram matrix YYᵀ and from Yz.
"""

from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.lccrc.cholesky import allocate_workspace, solve_ridge
from dtex.jit.decorators import compile_kernel
from dtex.jit.simd import WIDTH
from dtex.neighbours.search import compute_squared_norms, find_unique_indices

_MAX_BATCH_SIZE = 512  # consecutive queries that may share one Gram matrix
_MAX_UNSPLIT_BATCH_SIZE = 16
_MAX_GRAM_SIZE = 4096  # vectors in one Gram matrix


class Reconstruction(NamedTuple):
    """The result of `reconstruct_queries`.

    Attributes
    ----------
    residuals : ndarray of shape (n_queries, n_classes)
        Each class's residual. It is the query's norm for a class with no vector among the neighbours.
    coefficients : ndarray of shape (n_queries, n_neighbours)
        Each neighbour's coefficient, which is 0 for padding.
    """

    residuals: FloatArray
    coefficients: FloatArray


class _BatchPlan(NamedTuple):
    """A partition of consecutive queries into batches.

    Each batch has the indices of the vectors in its shared Gram matrix, or None if each query has a separate one.
    """

    cost: int  # in Gram matrix entries
    batches: list[tuple[slice, IntArray | None]]


@compile_kernel
def _reconstruct_from_gram(
    gram: FloatArray,
    products: FloatArray,
    neighbour_indices: IntArray,
    labels: IntArray,
    query_norms: FloatArray,
    ridge: float,
    system: FloatArray,
    factor: FloatArray,
    residuals: FloatArray,
    coefficients: FloatArray,
) -> None:
    """Write the `residuals` and `coefficients` of queries that share one Gram matrix.

    `neighbour_indices` indexes `gram`, `labels` and the columns of `products`, and is padded with −1 at the end of a
    row. `query_norms` is squared.
    """
    neighbour_labels = np.empty(neighbour_indices.shape[1], np.int32)
    for query in range(len(neighbour_indices)):
        neighbours = neighbour_indices[query]
        solution = coefficients[query]
        size = 0
        while size < len(neighbours) and neighbours[size] >= 0:
            neighbour_labels[size] = labels[neighbours[size]]
            size += 1
        for i in range(size):
            gram_row = gram[neighbours[i]]
            columns = neighbours[i:size]
            system_row = system[i, i:]
            for j in range(len(columns)):
                system_row[j] = gram_row[np.uint64(columns[j])]
            system[i, size] = products[query, neighbours[i]]
        solve_ridge(system, factor, size, ridge, solution)

        residuals[query] = query_norms[query]
        for i in range(size):
            later_products = system[i, i + 1 : size]
            later_coefficients = solution[i + 1 :]
            later_labels = neighbour_labels[i + 1 :]
            cross_term = np.float32(0)
            for j in range(len(later_products)):
                # Multiplying by the boolean avoids a branch, so that the loop vectorises.
                is_same_class = np.float32(later_labels[j] == neighbour_labels[i])
                cross_term += later_products[j] * later_coefficients[j] * is_same_class
            residuals[query, neighbour_labels[i]] += solution[i] * (
                solution[i] * system[i, i] + 2 * (cross_term - system[i, size])
            )
        for label in range(residuals.shape[1]):
            residuals[query, label] = np.sqrt(max(residuals[query, label], np.float32(0)))


@compile_kernel
def _reconstruct_from_vectors(
    queries: FloatArray,
    neighbour_indices: IntArray,
    vectors: FloatArray,
    labels: IntArray,
    query_norms: FloatArray,
    ridge: float,
    system: FloatArray,
    factor: FloatArray,
    residuals: FloatArray,
    coefficients: FloatArray,
) -> None:
    """Write `residuals` and `coefficients` with a separate Gram matrix for each query.

    The query is stacked after its neighbours, so that one matrix product gives both YYᵀ and Yz.
    """
    neighbour_count = neighbour_indices.shape[1]
    stacked_vectors = np.zeros((neighbour_count + 1, vectors.shape[1]), np.float32)
    gram = np.empty((neighbour_count + 1, neighbour_count + 1), np.float32)
    gram_indices = np.empty((1, neighbour_count), np.int64)
    neighbour_labels = np.zeros(neighbour_count, np.int64)
    for query in range(len(queries)):
        for i in range(neighbour_count + 1):
            source = vectors[neighbour_indices[query, i]] if i < neighbour_count else queries[query]
            for j in range(len(source)):
                stacked_vectors[i, j] = source[j]
        for i in range(neighbour_count):
            gram_indices[0, i] = i if neighbour_indices[query, i] >= 0 else -1
            neighbour_labels[i] = labels[neighbour_indices[query, i]]
        np.dot(stacked_vectors, stacked_vectors.T, gram)
        query_slice = slice(query, query + 1)
        _reconstruct_from_gram(
            gram,
            gram[neighbour_count:],
            gram_indices,
            neighbour_labels,
            query_norms[query_slice],
            ridge,
            system,
            factor,
            residuals[query_slice],
            coefficients[query_slice],
        )


def _plan_batches(neighbour_indices: IntArray, start: int, stop: int) -> _BatchPlan:
    """Find the cheapest partition of the queries from `start` to `stop`, by recursive halving.

    Regions of one image often have enough neighbours in common that one shared Gram matrix is cheaper than many.
    """
    batch = slice(start, stop)
    query_count = stop - start
    neighbour_count = neighbour_indices.shape[1]
    plans = [_BatchPlan(2 * query_count * neighbour_count**2, [(batch, None)])]
    shared_indices = find_unique_indices(neighbour_indices[batch])
    if len(shared_indices) <= _MAX_GRAM_SIZE:
        plans.append(_BatchPlan(len(shared_indices) ** 2, [(batch, shared_indices)]))
    if query_count > _MAX_UNSPLIT_BATCH_SIZE and neighbour_count > WIDTH:
        midpoint = (start + stop) // 2
        left = _plan_batches(neighbour_indices, start, midpoint)
        right = _plan_batches(neighbour_indices, midpoint, stop)
        plans.append(_BatchPlan(left.cost + right.cost, left.batches + right.batches))
    return min(plans, key=lambda plan: plan.cost)


def reconstruct_queries(
    queries: FloatArray,
    neighbour_indices: IntArray,
    vectors: FloatArray,
    labels: IntArray,
    class_count: int,
    ridge: float,
) -> Reconstruction:
    """Reconstruct each query from its neighbours, and compute each class's residual.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_features)
        The float32 query vectors.
    neighbour_indices : ndarray of shape (n_queries, n_neighbours)
        Each query's neighbours, as indices of `vectors`. A row with fewer neighbours is padded with −1 at the end.
    vectors : ndarray of shape (n_vectors, n_features)
        The float32 training vectors.
    labels : ndarray of shape (n_vectors,)
        The class index of each training vector.
    class_count : int
        The number of classes.
    ridge : float
        The L2 penalty on the coefficients, λ. It must be positive.

    Returns
    -------
    Reconstruction
        The residuals and the coefficients.
    """
    residuals = np.empty((len(queries), class_count), np.float32)
    coefficients = np.zeros(neighbour_indices.shape, np.float32)
    query_norms = compute_squared_norms(queries)
    system, factor = allocate_workspace(neighbour_indices.shape[1])
    for start in range(0, len(queries), _MAX_BATCH_SIZE):
        plan = _plan_batches(neighbour_indices, start, min(start + _MAX_BATCH_SIZE, len(queries)))
        for batch, shared_indices in plan.batches:
            batch_indices = neighbour_indices[batch]
            solver_arguments = (query_norms[batch], ridge, system, factor, residuals[batch], coefficients[batch])
            if shared_indices is None:
                _reconstruct_from_vectors(queries[batch], batch_indices, vectors, labels, *solver_arguments)
            else:
                shared_vectors = vectors[shared_indices]
                gram_indices = np.where(batch_indices < 0, -1, np.searchsorted(shared_indices, batch_indices))
                _reconstruct_from_gram(
                    shared_vectors @ shared_vectors.T,
                    queries[batch] @ shared_vectors.T,
                    gram_indices,
                    labels[shared_indices],
                    *solver_arguments,
                )
    return Reconstruction(residuals, coefficients)
