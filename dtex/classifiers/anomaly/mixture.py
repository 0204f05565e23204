"""A Gaussian mixture with full covariances, fitted with hard assignments, and the distance to its nearest component.

Unlike the nearest of a few stored vectors, a component tolerates the variation that its own kind of structure shows: an
edge may vary in contrast, but not in shape.
"""

from typing import NamedTuple

import numpy as np

from dtex.array_types import DoubleArray, FloatArray, IntArray
from dtex.jit.decorators import compile_kernel
from dtex.jit.simd import (
    WIDTH,
    allocate_aligned_zeros,
    broadcast_scalar,
    load_vector,
    round_up,
    select_greater,
    store_vector,
)

_MIN_VECTORS_PER_COMPONENT = 60
_KMEANS_ITERATIONS = 3
_MIXTURE_ITERATIONS = 2
_RELATIVE_VARIANCE_FLOOR = 0.02  # of the mean variance, before whitening
_ABSOLUTE_VARIANCE_FLOOR = 1e-5  # for images without noise
_PRIOR_COUNT = 20  # vectors' worth of the pooled covariance in each component
_SHRINKAGE = 0.05  # towards the pooled covariance
_RIDGE = 0.03  # times the total covariance
_VOLUME_WEIGHT = 1.5  # of a component's log determinant, so that a broad component does not absorb defects
_UNUSED_OFFSET = 1e30


class Mixture(NamedTuple):
    """Components whose squared distance from `x` is ``|factors[k] @ x + biases[k]|² + offsets[k]``.

    Attributes
    ----------
    factors : ndarray of float32, shape (component_count, feature_count, feature_count)
        The inverse Cholesky factor of each covariance. Only the lower triangle is read.
    biases : ndarray of float32, shape (component_count, feature_count)
    offsets : ndarray of float32, shape (component_count,)
    """

    factors: FloatArray
    biases: FloatArray
    offsets: FloatArray

    def find_nearest(self, vectors: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the distance and the index of the nearest component, for `vectors` of shape (feature_count, count)."""
        count = vectors.shape[1]
        results = np.empty((2, round_up(count)), np.float32)
        _find_nearest(np.ascontiguousarray(vectors), self.factors, self.biases, self.offsets, results)
        return np.sqrt(results[0, :count]), results[1, :count].astype(np.int64)


def fit_mixture(vectors: FloatArray, component_count: int, seed: int) -> Mixture:
    """Fit a mixture by k-means on the whitened vectors, followed by hard expectation-maximisation.

    Parameters
    ----------
    vectors : ndarray of float32, shape (feature_count, vector_count)
        At least one vector.
    component_count : int
        Components that there are too few vectors for get an offset that keeps them from being nearest.
    seed : int

    Returns
    -------
    Mixture
    """
    feature_count, vector_count = vectors.shape
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    covariance = (centred @ centred.T).astype(np.float64) / vector_count
    variance_floor = _RELATIVE_VARIANCE_FLOOR * covariance.trace() / feature_count + _ABSOLUTE_VARIANCE_FLOOR
    covariance += variance_floor * np.eye(feature_count)
    whitened = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32) @ centred
    cluster_count = min(component_count, max(1, vector_count // _MIN_VECTORS_PER_COMPONENT))
    labels = _cluster_vectors(whitened.T.copy(), cluster_count, seed)

    for _ in range(_MIXTURE_ITERATIONS):
        mixture, counts = _estimate_components(vectors, labels, covariance)
        priors = 2 * np.log(counts, dtype=np.float32)
        offsets = mixture.offsets - priors
        _, labels = mixture._replace(offsets=offsets - offsets.min()).find_nearest(vectors)
    mixture, counts = _estimate_components(vectors, labels, covariance)
    offsets = np.float32(_VOLUME_WEIGHT) * (mixture.offsets - mixture.offsets.min())
    padding = (0, component_count - len(counts))
    return Mixture(
        np.pad(mixture.factors, (padding, (0, 0), (0, 0))),
        np.pad(mixture.biases, (padding, (0, 0))),
        np.pad(offsets, padding, constant_values=_UNUSED_OFFSET),
    )


def _split_by_label(points: FloatArray, labels: IntArray) -> list[FloatArray]:
    """Return the rows of `points` that have each label that occurs."""
    order = np.argsort(labels, kind="stable")
    return np.split(points[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _cluster_vectors(points: FloatArray, cluster_count: int, seed: int) -> IntArray:
    centres = points[np.random.default_rng(seed).choice(len(points), cluster_count, replace=False)]
    for _ in range(_KMEANS_ITERATIONS):
        labels = (points @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        centres = np.array([members.mean(axis=0) for members in _split_by_label(points, labels)])
    return labels


def _estimate_components(vectors: FloatArray, labels: IntArray, covariance: DoubleArray) -> tuple[Mixture, IntArray]:
    """Return a component for each label, whose offset is its log determinant, and its number of vectors."""
    clusters = _split_by_label(vectors.T, labels)
    counts = np.array([len(members) for members in clusters])
    means = np.array([members.mean(axis=0) for members in clusters])
    deviations = (members - mean for members, mean in zip(clusters, means, strict=True))
    scatters = np.array([rows.T @ rows for rows in deviations], np.float64)
    pooled = scatters.sum(axis=0) / counts.sum()
    covariances = (scatters + _PRIOR_COUNT * pooled) / (counts + _PRIOR_COUNT)[:, None, None]
    covariances += _SHRINKAGE * (pooled - covariances) + _RIDGE * covariance
    roots = np.linalg.cholesky(covariances)
    factors = np.linalg.inv(roots)
    log_determinants = 2 * np.log(np.linalg.diagonal(roots)).sum(axis=1)
    arrays = (factors, -np.matvec(factors, means), log_determinants)
    return Mixture._make(np.ascontiguousarray(array, np.float32) for array in arrays), counts


@compile_kernel
def _find_nearest(
    vectors: FloatArray, factors: FloatArray, biases: FloatArray, offsets: FloatArray, results: FloatArray
) -> None:
    """Write the least squared distances in the first row of `results`, and their components in the second."""
    feature_count, count = vectors.shape
    batch = allocate_aligned_zeros(feature_count, WIDTH)
    for start in range(0, count, WIDTH):
        for feature in range(feature_count):
            source = vectors[feature, start:]
            for lane in range(min(WIDTH, count - start)):
                batch[feature, lane] = source[lane]
        least = broadcast_scalar(np.float32(_UNUSED_OFFSET))
        nearest = broadcast_scalar(np.float32(0))
        for component in range(len(factors)):
            total = broadcast_scalar(offsets[component])
            for row in range(feature_count):
                term = broadcast_scalar(biases[component, row])
                for column in range(row + 1):
                    term = term + broadcast_scalar(factors[component, row, column]) * load_vector(batch, column * WIDTH)
                total = total + term * term
            nearest = select_greater(least, total, broadcast_scalar(np.float32(component)), nearest)
            least = select_greater(least, total, total, least)
        store_vector(results, start, least)
        store_vector(results, results.shape[1] + start, nearest)
