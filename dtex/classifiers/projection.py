"""The linear projection from a view's feature vectors to the vectors of its memory bank."""

import numpy as np

from dtex.array_types import FloatArray, IntArray, NamedArrays
from dtex.classifiers.eigenvectors import compute_leading_eigenvectors
from dtex.config.views import MatchSettings
from dtex.features.linear_algebra import multiply_matrices
from dtex.jit.decorators import compile_kernel
from dtex.neighbours.quantisation import QUANTISATION_SCALE, quantise_vectors
from dtex.neighbours.search import compute_squared_norms
lazy from dtex.classifiers.lmnn.training import fit_lmnn

_NO_ANCHOR = np.empty(0, np.float32)


def fit_projection(settings: MatchSettings, features: FloatArray, labels: IntArray, seed: int) -> NamedArrays:
    """Fit a view's projection.

    Parameters
    ----------
    settings : MatchSettings
        The view's settings. `settings.map` selects no projection, within-class whitening or LMNN.
    features : ndarray of shape (n_vectors, n_features)
        The training feature vectors.
    labels : ndarray of shape (n_vectors,)
        The class index of each vector.
    seed : int
        The random seed of LMNN's validation split.

    Returns
    -------
    dict of str to ndarray
        "mean" of shape (n_features,), "matrix" of shape (n_features, n_components) and, for whitening, "anchor" of
        shape (1,). It is empty if there is no projection.

    Raises
    ------
    InputError
        If the projection is LMNN and `labels` has only one class.
    """
    if settings.map == "none":
        return {}
    if settings.map == "whiten":
        return _fit_whitening(features, labels, settings.dimensions, settings.shrinkage)
    mean, matrix = fit_lmnn(features, labels, seed=seed)
    max_norm = np.sqrt(compute_squared_norms((features - mean) @ matrix).max())
    return {"mean": mean.astype(np.float32), "matrix": (matrix / max(max_norm, 1e-12)).astype(np.float32)}


def _fit_whitening(features: FloatArray, labels: IntArray, component_count: int, shrinkage: float) -> NamedArrays:
    """Fit PCA, followed by whitening of the within-class covariance.

    The vectors of one image differ in scale and region, so one image for each class suffices for that covariance.
    """
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = features - mean
    principal_axes = _compute_principal_axes(centred, component_count)
    components = (centred @ principal_axes).astype(np.float64)

    classes = np.unique(labels)
    deviations = components.copy()
    for label in classes:
        deviations[labels == label] -= components[labels == label].mean(axis=0)
    variances, eigenvectors = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    regularisation = shrinkage * variances.mean() + 1e-6 * np.mean(components**2) + 1e-12
    whitening = eigenvectors / np.sqrt(np.maximum(variances, 0) + regularisation)

    rms_norm = np.sqrt(compute_squared_norms(components @ whitening).mean())
    matrix = (principal_axes @ whitening / max(rms_norm, 1e-6)).astype(np.float32)
    anchor = np.full(1, _compute_anchor(len(classes)), np.float32)
    return {"mean": mean, "matrix": matrix, "anchor": anchor}


def _compute_anchor(class_count: int) -> float:
    """Return the constant last coordinate, which preserves a vector's distance from the mean under normalisation.

    Whitened vectors have an RMS norm of 1. With many classes, that is about the distance between two textures. With
    one class it measures only noise, and other textures are several times farther.
    """
    return 0.4 + 2.6 / class_count**3


def _compute_principal_axes(centred: FloatArray, max_count: int) -> FloatArray:
    """Return up to `max_count` principal axes as unit columns, without those of negligible variance."""
    use_gram_matrix = centred.shape[0] < centred.shape[1]
    scatter = centred @ centred.T if use_gram_matrix else centred.T @ centred
    variances, axes = compute_leading_eigenvectors(scatter, max_count)
    negligible_count = np.sum(variances <= 1e-6 * variances[-1])
    axes = axes[:, min(negligible_count, len(variances) - 1) :]
    if use_gram_matrix:
        axes = centred.T @ axes
    return np.divide(axes, np.maximum(np.linalg.norm(axes, axis=0), 1e-20), dtype=np.float32)


def apply_projection(settings: MatchSettings, projection: NamedArrays, features: FloatArray) -> FloatArray:
    """Project, normalise and quantise feature vectors.

    Parameters
    ----------
    settings : MatchSettings
        The view's settings.
    projection : dict of str to ndarray
        The result of `fit_projection`.
    features : ndarray of shape (n_vectors, n_features)
        The feature vectors.

    Returns
    -------
    ndarray of shape (n_vectors, n_dimensions)
        Vectors whose norms are at most 1, quantised so that search is exact. Whitening appends the anchor.
        No vector's rounding depends on the others.
    """
    projected = multiply_matrices(features - projection["mean"], projection["matrix"]) if projection else features
    anchor = projection["anchor"] if settings.map == "whiten" else _NO_ANCHOR
    # A vote needs true distances, so it rescales only vectors that are longer than every training vector.
    min_divisor = 1.0 if settings.map == "lmnn" and settings.scorer == "vote" else 1e-20
    return quantise_vectors(_normalise_with_anchor(np.ascontiguousarray(projected, np.float32), anchor, min_divisor))


@compile_kernel
def _normalise_with_anchor(vectors: FloatArray, anchor: FloatArray, min_divisor: float) -> FloatArray:
    """Append `anchor` to each vector, and divide it by its norm or by `min_divisor` if that is larger."""
    length = vectors.shape[1]
    results = np.empty((len(vectors), length + len(anchor)), np.float32)
    for index in range(len(vectors)):
        result = results[index]
        for i in range(length):
            result[i] = vectors[index, i]
        for i in range(len(anchor)):
            result[length + i] = anchor[i]
        squared_norm = np.float32(0)
        for i in range(len(result)):
            squared_norm += result[i] * result[i]
        divisor = np.float32(max(np.sqrt(squared_norm), min_divisor))
        for i in range(len(result)):
            result[i] /= divisor
    return results


def is_projection_invertible(settings: MatchSettings) -> bool:
    """Return whether `invert_projection` applies.

    Parameters
    ----------
    settings : MatchSettings
        The view's settings.

    Returns
    -------
    bool
        False for an LMNN projection under LC-CRC, which discards each vector's norm.
    """
    return settings.map != "lmnn" or settings.scorer == "vote"


def invert_projection(settings: MatchSettings, projection: NamedArrays, projected: FloatArray) -> FloatArray:
    """Reconstruct training feature vectors from their projections.

    Parameters
    ----------
    settings : MatchSettings
        The view's settings, for which `is_projection_invertible` must be true.
    projection : dict of str to ndarray
        The result of `fit_projection`.
    projected : ndarray of shape (n_vectors, n_dimensions)
        The result of `apply_projection`.

    Returns
    -------
    ndarray of shape (n_vectors, n_features)
        The feature vectors, without the components that the projection dropped. If the view has no projection,
        they stay normalised.
    """
    if settings.map == "none":
        return projected
    if settings.map == "whiten":
        # The anchor was a known constant before normalisation, so it gives the norm.
        norms = projection["anchor"] / np.maximum(projected[:, -1:], 1 / QUANTISATION_SCALE)
        projected = (projected[:, :-1] * norms).astype(np.float32)
    return projected @ np.linalg.pinv(projection["matrix"]) + projection["mean"]
