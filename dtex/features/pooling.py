"""Spatial pooling: overlapping regions at several levels, and max, sum and second-order pooling over them."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

from dtex.array_types import BoolArray, FloatArray
from dtex.features.linear_algebra import MIN_PRODUCT_WIDTH, write_product
from dtex.jit.decorators import compile_kernel

REGION_DTYPE = np.dtype([("level", "f4"), ("top", "f4"), ("left", "f4"), ("size", "f4")])
_MEAN_WEIGHT = 0.3  # the constant appended to each vector, so that the second moments include the mean
_ROOT_ITERATIONS = 7


@cache
def build_regions(levels: tuple[int, ...], overlaps: tuple[float, ...]) -> np.ndarray:
    """Return the pooling regions of a spatial pyramid.

    Parameters
    ----------
    levels : tuple of int
        Level L has L×L squares that cover the image.
    overlaps : tuple of float
        The fractions by which adjacent squares overlap. Each level above 1 has one grid for each overlap.

    Returns
    -------
    array of shape (region_count,) and type `REGION_DTYPE`
        The squares, in fractions of the image's height and width. The array is cached, so do not modify it.
    """
    regions = []
    for level in levels:
        # Level 1 is the full image at every overlap.
        level_overlaps = overlaps[:1] if level == 1 else overlaps
        for overlap in level_overlaps:
            size = 1 / (level - (level - 1) * overlap)
            starts = np.arange(level) * size * (1 - overlap)
            regions += [(level, top, left, size) for top in starts for left in starts]
    return np.array(regions, REGION_DTYPE)


@compile_kernel
def _mark_members(coordinates: FloatArray, regions: np.ndarray, members: BoolArray) -> None:
    for region in range(len(regions)):
        top = regions[region].top
        left = regions[region].left
        size = regions[region].size
        for i in range(len(coordinates)):
            y = coordinates[i, 0] - top
            x = coordinates[i, 1] - left
            members[region, i] = (min(y, x) >= 0) & (max(y, x) <= size)


def compute_membership(coordinates: FloatArray, regions: np.ndarray) -> BoolArray:
    """Return which points lie in which regions.

    Parameters
    ----------
    coordinates : float32 array of shape (point_count, 2)
        The (y, x) of each point, in fractions of the image's height and width.
    regions : array of shape (region_count,)
        The result of `build_regions`.

    Returns
    -------
    bool array of shape (region_count, point_count)
        Whether each region contains each point. A region includes its boundary.
    """
    members = np.empty((len(regions), len(coordinates)), np.bool_)
    _mark_members(coordinates, regions, members)
    return members


@compile_kernel
def normalise_vectors(vectors: FloatArray) -> FloatArray:
    """Scale vectors to unit length, in place. A zero vector stays zero.

    Parameters
    ----------
    vectors : float32 array of shape (vector_count, dimension)
        The vectors to modify.

    Returns
    -------
    float32 array of shape (vector_count, dimension)
        The same array.
    """
    for i in range(len(vectors)):
        squared_norm = np.float32(0)
        for j in range(vectors.shape[1]):
            squared_norm += vectors[i, j] * vectors[i, j]
        gain = np.float32(1) / max(np.sqrt(squared_norm), np.float32(1e-20))
        for j in range(vectors.shape[1]):
            vectors[i, j] *= gain
    return vectors


def _count_features(code_count: int, members: BoolArray) -> int:
    """Return the number of regions in all the images, which share `members` and have `code_count` codes together."""
    return code_count // members.shape[1] * len(members)


@compile_kernel
def _pool_codes(
    row_starts: np.ndarray,
    atom_indices: np.ndarray,
    coefficients: FloatArray,
    members: BoolArray,
    use_max: bool,
    features: FloatArray,
) -> None:
    point_count = members.shape[1]
    for index in range(len(features)):
        feature_vector = features[index]
        image_index, region = divmod(index, len(members))
        image_starts = row_starts[image_index * point_count :]
        for code in range(point_count):
            if members[region, code]:
                for i in range(np.uint64(image_starts[code]), np.uint64(image_starts[code + 1])):
                    if use_max:
                        atom = np.uint32(atom_indices[i])
                        feature_vector[atom] = max(feature_vector[atom], abs(coefficients[i]))
                    else:
                        # The comparison is an index offset, which avoids a branch on the sign.
                        feature_vector[np.uint32(2 * atom_indices[i] + (coefficients[i] < 0))] += abs(coefficients[i])


def pool_max(codes: csr_array, members: BoolArray) -> FloatArray:
    """Pool sparse codes by the maximum magnitude of each atom's coefficients.

    Parameters
    ----------
    codes : csr_array of shape (image_count * point_count, atom_count)
        The sparse code of each point of each image.
    members : bool array of shape (region_count, point_count)
        The result of `compute_membership`.

    Returns
    -------
    float32 array of shape (image_count * region_count, atom_count)
        Feature vectors of unit length.
    """
    features = np.zeros((_count_features(codes.shape[0], members), codes.shape[1]), np.float32)
    _pool_codes(codes.indptr, codes.indices, codes.data, members, True, features)
    return normalise_vectors(features)


def pool_sum(codes: csr_array, members: BoolArray) -> FloatArray:
    """Pool sparse codes by the square roots of each atom's positive sum and negative sum.

    Parameters
    ----------
    codes : csr_array of shape (image_count * point_count, atom_count)
        The sparse code of each point of each image.
    members : bool array of shape (region_count, point_count)
        The result of `compute_membership`.

    Returns
    -------
    float32 array of shape (image_count * region_count, 2 * atom_count)
        Feature vectors of unit length.
    """
    features = np.zeros((_count_features(codes.shape[0], members), 2 * codes.shape[1]), np.float32)
    _pool_codes(codes.indptr, codes.indices, codes.data, members, False, features)
    return normalise_vectors(np.sqrt(features))


@compile_kernel
def _compute_root(work: FloatArray) -> FloatArray:
    """Return a multiple of the square root of `work[0]`, by the Newton–Schulz iteration. `work` has four matrices."""
    root = work[0]
    inverse = work[1]
    factor = work[2]
    buffer = work[3]
    root_values = root.ravel()
    factor_values = factor.ravel()
    squared_norm = np.float32(0)
    for i in range(len(root_values)):
        squared_norm += root_values[i] * root_values[i]
    gain = np.float32(1) / np.sqrt(squared_norm)
    for i in range(len(root_values)):
        root_values[i] *= gain
        factor_values[i] = root_values[i]  # `inverse` starts as the identity, so it is not multiplied
    for iteration in range(_ROOT_ITERATIONS):
        if iteration:
            write_product(inverse, root, factor)
        for i in range(len(factor_values)):
            factor_values[i] *= np.float32(-0.5)
        for i in range(len(factor)):
            factor[i, i] += np.float32(1.5)
        write_product(root, factor, buffer)
        root, buffer = buffer, root
        if iteration == 0:
            inverse_values = inverse.ravel()
            for i in range(len(factor_values)):
                inverse_values[i] = factor_values[i]
        elif iteration < _ROOT_ITERATIONS - 1:
            write_product(factor, inverse, buffer)
            inverse, buffer = buffer, inverse
    return root


@compile_kernel
def _compute_moment_roots(vectors: FloatArray, members: BoolArray, features: FloatArray) -> None:
    """Write the upper triangle of a multiple of each moment matrix's square root."""
    dimension = vectors.shape[1]
    point_count = members.shape[1]
    order = max(dimension, MIN_PRODUCT_WIDTH)
    member_vectors = np.zeros((point_count, order), np.float32)
    work = np.empty((4, order, order), np.float32)
    for index in range(len(features)):
        image_index, region = divmod(index, len(members))
        member_count = 0
        for i in range(point_count):
            if members[region, i]:
                vector = vectors[image_index * point_count + i]
                member_vector = member_vectors[member_count]
                for j in range(dimension):
                    member_vector[j] = vector[j]
                member_count += 1
        if member_count == 0:
            continue
        np.dot(member_vectors[:member_count].T, member_vectors[:member_count], work[0])
        root = _compute_root(work)
        feature_index = 0
        for i in range(dimension):
            for j in range(i, dimension):
                features[index, feature_index] = root[i, j] * np.float32(1 if i == j else 2**0.5)
                feature_index += 1


@compile_kernel
def weight_moment_terms(vectors: FloatArray, weights: FloatArray) -> FloatArray:
    """Prepare vectors for `pool_moments`, so that the moments are weighted and include the mean.

    Parameters
    ----------
    vectors : float32 array of shape (point_count, d)
        The descriptor of each point.
    weights : float32 array of shape (point_count,)
        Its weight in the moments.

    Returns
    -------
    float32 array of shape (point_count, d + 1)
        Each vector with a constant appended, times the square root of its weight.
    """
    terms = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    for i in range(len(vectors)):
        gain = np.sqrt(weights[i])
        for j in range(vectors.shape[1]):
            terms[i, j] = gain * vectors[i, j]
        terms[i, -1] = gain * np.float32(_MEAN_WEIGHT)
    return terms


def pool_moments(vectors: FloatArray, members: BoolArray) -> FloatArray:
    """Pool vectors by the square root of their second-moment matrix.

    Parameters
    ----------
    vectors : float32 array of shape (image_count * point_count, d)
        The result of `weight_moment_terms`.
    members : bool array of shape (region_count, point_count)
        The result of `compute_membership`.

    Returns
    -------
    float32 array of shape (image_count * region_count, d * (d + 1) / 2)
        Feature vectors of unit length: the upper triangles of the square roots.
    """
    dimension = vectors.shape[1]
    features = np.zeros((_count_features(len(vectors), members), dimension * (dimension + 1) // 2), np.float32)
    _compute_moment_roots(vectors, members, features)
    return normalise_vectors(features)
