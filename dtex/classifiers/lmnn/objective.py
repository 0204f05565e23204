"""The LMNN objective and its gradient, over every triplet but without an array of all pairs.

With δ the squared distance after the projection, j a target neighbour of i, and l of another class than i,

    E = (1 − μ) Σ δ_ij + μ Σ max(0, 1 + δ_ij − δ_il)

as in Weinberger and Saul, "Distance Metric Learning for Large Margin Nearest Neighbor Classification",
JMLR 10, 2009. Where a hinge is active, l is an *impostor*. Given which hinges are active, E is a weighted sum of
squared distances plus μ for each active hinge. So one product with the weights' graph Laplacian yields both E and its
gradient.
"""

import numpy as np
from numpy.typing import NDArray

from dtex.array_types import DoubleArray, IntArray, RealArray
from dtex.classifiers.lmnn.neighbours import NO_TARGET
from dtex.jit.decorators import compile_kernel

_PUSH_WEIGHT = 0.5  # μ
_TILE_SIZE = 512  # a float32 tile of pairs fits in the L2 cache
_MAX_SPARSE_DENSITY = 0.1  # above this fraction of active pairs, two matrix products are faster than a sparse loop


@compile_kernel
def _count_active_hinges(
    tile: RealArray,
    row_offset: int,
    column_offset: int,
    norms: RealArray,
    labels: NDArray[np.int32],
    margins: RealArray,
    impostor_counts: RealArray,
    degrees: RealArray,
    row_pair_counts: IntArray,
) -> None:
    """Replace a tile of inner products with the number of active hinges that involve each pair.

    Only pairs above the diagonal count, each with either vector as the impostor. `norms` is squared. `margins` holds
    1 + δ_ij and `impostor_counts` accumulates each target's impostors; both have shape (n_targets, n_vectors).
    `degrees` accumulates each vector's hinges, and `row_pair_counts` receives the number of active pairs in each row.
    """
    real = tile.dtype.type
    zero = real(0)
    one = real(1)
    two = real(2)
    infinity = real(np.inf)
    column_count = tile.shape[1]
    distances = np.empty(column_count, tile.dtype)
    column_norms = norms[column_offset:]
    column_labels = labels[column_offset:]
    column_degrees = degrees[column_offset:]
    for row in range(len(tile)):
        vector = row_offset + row
        tile_row = tile[row]
        norm = norms[vector]
        label = labels[vector]
        diagonal_column = np.int32(vector - column_offset)
        for column in range(column_count):
            distance = norm + column_norms[column] - two * tile_row[column]
            is_candidate = (column_labels[column] != label) & (np.int32(column) > diagonal_column)
            distances[column] = distance if is_candidate else infinity
            tile_row[column] = zero
        for rank in range(len(margins)):
            margin = margins[rank, vector]
            impostor_count = zero
            column_margins = margins[rank, column_offset:]
            column_impostor_counts = impostor_counts[rank, column_offset:]
            for column in range(column_count):
                # Adding the booleans avoids branches, so that the loop vectorises.
                is_column_impostor = real(distances[column] < margin)
                is_row_impostor = real(distances[column] < column_margins[column])
                impostor_count += is_column_impostor
                column_impostor_counts[column] += is_row_impostor
                tile_row[column] += is_column_impostor + is_row_impostor
            impostor_counts[rank, vector] += impostor_count
        degree = zero
        pair_count = zero
        for column in range(column_count):
            hinge_count = tile_row[column]
            degree += hinge_count
            pair_count += one if hinge_count > zero else zero
            column_degrees[column] += hinge_count
        degrees[vector] += degree
        row_pair_counts[row] = pair_count


@compile_kernel
def _add_sparse_products(
    tile: RealArray,
    row_offset: int,
    column_offset: int,
    row_pair_counts: IntArray,
    projected: RealArray,
    products: RealArray,
) -> None:
    """Add the products of `tile` and of its transpose with `projected` to `products`, skipping the tile's zeros."""
    active_columns = np.empty(tile.shape[1] + 1, np.int64)
    for row in range(len(tile)):
        if row_pair_counts[row] == 0:
            continue
        active_count = np.uint64(0)
        for column in range(tile.shape[1]):
            # Adding the boolean compacts the active columns without a branch.
            active_columns[active_count] = column
            active_count += np.uint64(tile[row, column] > 0)
        for column in active_columns[:active_count]:
            hinge_count = tile[row, column]
            row_vector = row_offset + row
            column_vector = column_offset + column
            for axis in range(projected.shape[1]):
                products[row_vector, axis] += hinge_count * projected[column_vector, axis]
                products[column_vector, axis] += hinge_count * projected[row_vector, axis]


@compile_kernel
def _add_target_terms(
    projected: RealArray, targets: IntArray, impostor_counts: RealArray, laplacian_product: DoubleArray
) -> None:
    """Add the terms of the distances to target neighbours, δ_ij, to `laplacian_product`."""
    for vector in range(len(targets)):
        for rank in range(targets.shape[1]):
            target = targets[vector, rank]
            if target != NO_TARGET:
                weight = 1 - _PUSH_WEIGHT + _PUSH_WEIGHT * impostor_counts[rank, vector]
                for axis in range(projected.shape[1]):
                    term = weight * (projected[vector, axis] - projected[target, axis])
                    laplacian_product[vector, axis] += term
                    laplacian_product[target, axis] -= term


def compute_target_distances(vectors: RealArray, targets: IntArray) -> RealArray:
    """Return the squared distances to target neighbours, of shape (n_targets, n_vectors), with −∞ for `NO_TARGET`."""
    differences = (vectors - vectors[rank_targets] for rank_targets in targets.T)
    distances = np.array([np.einsum("ij,ij->i", difference, difference) for difference in differences])
    distances[targets.T == NO_TARGET] = -np.inf
    return distances


def compute_loss_and_gradient(
    matrix: DoubleArray, vectors: RealArray, labels: IntArray, targets: IntArray
) -> tuple[float, DoubleArray]:
    """Evaluate the objective for the projection `vectors @ matrix`.

    Parameters
    ----------
    matrix : ndarray of shape (n_features, n_features)
        The projection matrix.
    vectors : ndarray of shape (n_vectors, n_features)
        float32 or float64, which sets the precision. They should be centred, since distances are computed from
        inner products.
    labels : ndarray of shape (n_vectors,)
        The class indices.
    targets : ndarray of shape (n_vectors, n_targets)
        The result of `find_targets`.

    Returns
    -------
    loss : float
        E.
    gradient : ndarray of shape (n_features, n_features)
        ∂E/∂matrix.
    """
    projected = vectors @ matrix.astype(vectors.dtype)
    norms = np.einsum("ij,ij->i", projected, projected)
    margins = 1 + compute_target_distances(projected, targets)
    int32_labels = labels.astype(np.int32)
    impostor_counts = np.zeros_like(margins)
    degrees = np.zeros_like(norms)
    products = np.zeros_like(projected)
    row_pair_counts = np.empty(_TILE_SIZE, np.int64)
    for row_offset in range(0, len(projected), _TILE_SIZE):
        rows = slice(row_offset, row_offset + _TILE_SIZE)
        for column_offset in range(row_offset, len(projected), _TILE_SIZE):
            columns = slice(column_offset, column_offset + _TILE_SIZE)
            tile = projected[rows] @ projected[columns].T
            _count_active_hinges(
                tile, row_offset, column_offset, norms, int32_labels, margins, impostor_counts, degrees, row_pair_counts
            )
            if row_pair_counts[: len(tile)].sum() > _MAX_SPARSE_DENSITY * tile.size:
                products[rows] += tile @ projected[columns]
                products[columns] += tile.T @ projected[rows]
            else:
                _add_sparse_products(tile, row_offset, column_offset, row_pair_counts, projected, products)
    laplacian_product = _PUSH_WEIGHT * (products - degrees[:, None] * projected).astype(np.float64)
    _add_target_terms(projected, targets, impostor_counts, laplacian_product)
    gradient = 2 * (vectors.T @ laplacian_product)
    loss = np.vdot(matrix, gradient) / 2 + _PUSH_WEIGHT * impostor_counts.sum(dtype=np.float64)
    return float(loss), gradient
