"""Reference implementations that no Python library provides: VLFeat through ctypes, and two in vectorised NumPy."""

import ctypes
import ctypes.util
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dtex.array_types import FloatArray, IntArray


def create_vlfeat_sift(
    shape: tuple[int, int], stride: int = 6, bin_size: int = 4
) -> Callable[[FloatArray], object] | None:
    """Return a function that computes dense SIFT on images of `shape`, or None if VLFeat is not installed."""
    library_name = ctypes.util.find_library("vl")
    if not library_name:
        return None
    library = ctypes.CDLL(library_name)
    library.vl_dsift_new_basic.restype = ctypes.POINTER(ctypes.c_int)
    state = library.vl_dsift_new_basic(shape[1], shape[0], stride, bin_size)
    assert state[8:13] == [8, 4, 4, bin_size, bin_size]
    state[13] = 1  # useFlatWindow follows the geometry, and its setter is inline
    return lambda image: library.vl_dsift_process(state, ctypes.c_void_p(image.ctypes.data))


def predict_lccrc_labels(
    queries: FloatArray, memory_bank: FloatArray, labels: IntArray, neighbour_count: int, ridge: float = 0.001
) -> IntArray:
    """Return the class whose neighbours reconstruct each query best, by the LC-CRC paper's loop over the queries."""
    index = NearestNeighbors(n_neighbors=neighbour_count, algorithm="brute").fit(memory_bank)
    _, indices_by_query = index.kneighbors(queries)
    predictions = []
    for query, indices in zip(queries, indices_by_query, strict=True):
        neighbours = memory_bank[indices]
        neighbour_labels = labels[indices]
        gram_matrix = neighbours @ neighbours.T + ridge * np.eye(neighbour_count, dtype=memory_bank.dtype)
        coefficients = np.linalg.solve(gram_matrix, neighbours @ query)
        classes = np.unique(neighbour_labels)
        residuals = [
            np.linalg.norm(query - coefficients[neighbour_labels == label] @ neighbours[neighbour_labels == label])
            for label in classes
        ]
        predictions.append(classes[np.argmin(residuals)])
    return np.array(predictions)


def _sum_windows(values: FloatArray, y_weights: Sequence[float], x_weights: Sequence[float]) -> FloatArray:
    """Return the separably weighted sum over every window, computed from shifted slices."""
    height = values.shape[0] - len(y_weights) + 1
    width = values.shape[1] - len(x_weights) + 1
    column_sums = sum(weight * values[y : y + height] for y, weight in enumerate(y_weights))
    return sum(weight * column_sums[:, x : x + width] for x, weight in enumerate(x_weights))


def _compute_gradient_fields(image: FloatArray) -> dict[tuple[int, int], tuple[FloatArray, ...]]:
    """Return the gradient (u, v) and u², v², uv, extrapolated to each (x, y) position of a 3×3 neighbourhood."""
    centre = image[1:-1, 1:-1]
    left = image[1:-1, :-2]
    right = image[1:-1, 2:]
    above = image[:-2, 1:-1]
    below = image[2:, 1:-1]
    gradient_x = (right - left) / 2
    gradient_y = (above - below) / 2
    hessian_xx = right + left - 2 * centre
    hessian_yy = above + below - 2 * centre
    hessian_xy = (image[:-2, 2:] - image[:-2, :-2] - image[2:, 2:] + image[2:, :-2]) / 4
    fields = {}
    for x, y in np.ndindex(3, 3):
        u = gradient_x + hessian_xx * (x - 1) + hessian_xy * (1 - y)
        v = gradient_y + hessian_xy * (x - 1) + hessian_yy * (1 - y)
        fields[x, y] = u, v, u * u, v * v, u * v
    return fields


def _sum_patch_moments(
    fields: dict[tuple[int, int], tuple[FloatArray, ...]], image: FloatArray, patch_size: int
) -> FloatArray:
    """Return each patch's structure tensor (xx, yy, xy), gradient sum (x, y) and first moments (xx, yy, xy)."""
    height = image.shape[0] - patch_size + 1
    width = image.shape[1] - patch_size + 1
    coordinates = ((2 * np.arange(patch_size) + 1 - patch_size) / patch_size).tolist()
    # Along each axis, the offset and coordinates of a patch's first pixel, interior pixels and last pixel.
    segments = [(0, coordinates[:1]), (0, coordinates[1:-1]), (patch_size - 3, coordinates[-1:])]
    sums = np.zeros((8, height, width), image.dtype)
    for (x, y), position_fields in fields.items():
        left, x_coordinates = segments[x]
        top, row_coordinates = segments[y]
        y_coordinates = [-coordinate for coordinate in row_coordinates]
        region = np.s_[top : top + height + len(y_coordinates) - 1, left : left + width + len(x_coordinates) - 1]
        u, v, *products = (field[region] for field in position_fields)
        y_ones = [1] * len(y_coordinates)
        x_ones = [1] * len(x_coordinates)
        for total, field in zip(sums, (*products, u, v), strict=False):
            total += _sum_windows(field, y_ones, x_ones)
        sums[5] += _sum_windows(u, y_ones, x_coordinates)
        sums[6] += _sum_windows(v, y_coordinates, x_ones)
        sums[7] += _sum_windows(u, y_coordinates, x_ones) + _sum_windows(v, y_ones, x_coordinates)
    return sums


def compute_klein_moments(
    image: FloatArray, patch_sizes: Sequence[int] = (3, 4, 5), cutoff: int = 5
) -> list[FloatArray]:
    """Return, for each patch size, the means of cos kα or sin kα times cos mθ or sin mθ over all patches.

    They hold every coefficient of the dense Klein descriptor.
    """
    log_image = np.log1p(image)
    fields = _compute_gradient_fields(log_image)
    squared_dx = np.diff(log_image, axis=1) ** 2
    squared_dy = np.diff(log_image, axis=0) ** 2
    tables = []
    for size in patch_sizes:
        sums = _sum_patch_moments(fields, log_image, size)
        tensor_xx, tensor_yy, tensor_xy, sum_x, sum_y, moment_xx, moment_yy, moment_xy = sums
        ones = [1] * size
        contrast = _sum_windows(squared_dx, ones, ones[1:]) + _sum_windows(squared_dy, ones[1:], ones)
        alpha = np.arctan2(2 * tensor_xy, tensor_xx - tensor_yy) / 2
        kappa = 1 - 1 / size**2
        cos = np.cos(alpha)
        sin = np.sin(alpha)
        linear = (cos * sum_x + sin * sum_y) / size
        quadratic = 3**0.5 * (cos * cos * moment_xx + sin * sin * moment_yy + cos * sin * moment_xy) / size
        energy = tensor_xx + tensor_yy
        is_valid = (contrast >= 1e-4) & (np.hypot(tensor_xx - tensor_yy, 2 * tensor_xy) > 1e-9 * energy)
        is_valid &= linear**2 + quadratic**2 / kappa >= 4.0 ** (1 - size) * energy
        theta = np.arctan2(quadratic / kappa, linear)
        frequencies = np.arange(cutoff + 1, dtype=log_image.dtype)[:, None]
        phases = [frequencies * angle[is_valid] for angle in (alpha, theta)]
        alpha_basis, theta_basis = (np.concatenate([np.cos(phase), np.sin(phase)]) for phase in phases)
        tables.append(alpha_basis @ theta_basis.T / is_valid.sum())
    return tables
