"""The feature vector of a covariance matrix: its Box–Cox transform at unit determinant."""

from math import exp, log

import numpy as np

from dtex.array_types import DoubleArray, FloatArray
from dtex.features.linear_algebra import MAX_ORDER, combine_rows, decompose_symmetric
from dtex.jit.decorators import compile_inline_kernel, compile_kernel
from dtex.jit.simd import store_vector

_RELATIVE_VARIANCE_FLOOR = 0.01  # of the mean eigenvalue
_ABSOLUTE_VARIANCE_FLOOR = 1e-7
_MATRIX_EXPONENT = 0.25


@compile_kernel
def compute_covariance_features(sums: DoubleArray) -> FloatArray:
    """Return the upper triangle of each region's transformed covariance matrix.

    Parameters
    ----------
    sums : ndarray of float64, shape (region_count, order + 1, order + 1)
        The sums of the products of a constant 1 and up to `MAX_ORDER` responses.

    Returns
    -------
    ndarray of float32, shape (region_count, order * (order + 1) / 2)
    """
    order = sums.shape[1] - 1
    features = np.empty((len(sums), order * (order + 1) // 2), np.float32)
    covariance = np.empty((order, order))
    weights = np.empty(order, np.float32)
    row = np.empty(MAX_ORDER, np.float32)
    for region in range(len(sums)):
        count = sums[region, 0, 0]
        totals = sums[region, 0, 1:]
        for i in range(order):
            for j in range(order):
                covariance[i, j] = (sums[region, i + 1, j + 1] - totals[i] * totals[j] / count) / count
        spectrum, axes = decompose_symmetric(covariance)
        _compress_variances(spectrum)
        feature_index = 0
        for i in range(order):
            for j in range(order):
                weights[j] = spectrum[j] * axes[j, i]
            store_vector(row, 0, combine_rows(axes, weights, order))
            for j in range(i, order):
                features[region, feature_index] = row[j]
                feature_index += 1
    return features


@compile_inline_kernel
def _compress_variances(variances: DoubleArray) -> None:
    """Add the floor, scale to a geometric mean of 1 and apply the Box–Cox transform, in place."""
    floor = _ABSOLUTE_VARIANCE_FLOOR
    for variance in variances:
        floor += _RELATIVE_VARIANCE_FLOOR * max(variance, 0) / len(variances)
    mean_logarithm = 0.0
    for i in range(len(variances)):
        variances[i] = log(max(variances[i], 0) + floor)
        mean_logarithm += variances[i] / len(variances)
    for i in range(len(variances)):
        variances[i] = (exp(_MATRIX_EXPONENT * (variances[i] - mean_logarithm)) - 1) / _MATRIX_EXPONENT
