"""Kernel ridge regression from an image's embedding to its class indicators.

LC-CRC matches each view on its own, and only with the nearest vectors. This classifier sees all views together and
every training image, so it learns which differences separate the classes.
"""

from collections.abc import Sequence

import numpy as np

from dtex.array_types import DoubleArray, FloatArray, IntArray, NamedArrays
from dtex.neighbours.quantisation import QUANTISATION_SCALE, convert_to_int16, quantise_vectors

_KERNEL_SLOPE = 0.5  # the kernel is exp(slope * (cosine - 1))
_PENALTY = 0.01


def join_embeddings(view_embeddings: Sequence[FloatArray], weights: Sequence[float]) -> FloatArray:
    """Concatenate the views' embeddings, so that an inner product is the weighted mean of their cosines.

    Parameters
    ----------
    view_embeddings : sequence of ndarray of shape (n_samples, n_dimensions)
        Each view's mean projected vectors, of any length.
    weights : sequence of float
        The weight of each view, on any scale.

    Returns
    -------
    ndarray of shape (n_samples, total_dimensions)
        Quantised vectors of about unit length, whose inner products are exact.
    """
    parts = []
    for vectors, weight in zip(view_embeddings, weights, strict=True):
        norms = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        parts.append(vectors * (np.float32(weight / sum(weights)) ** 0.5 / norms))
    return quantise_vectors(np.hstack(parts))


def fit_kernel_ridge(embeddings: FloatArray, labels: IntArray, groups: IntArray, class_count: int) -> NamedArrays:
    """Fit the classifier, and score each training sample as if its group had been left out.

    Parameters
    ----------
    embeddings : ndarray of shape (n_samples, n_dimensions)
        The result of `join_embeddings`.
    labels : ndarray of shape (n_samples,)
        Class indices.
    groups : ndarray of shape (n_samples,)
        Non-negative group identifiers.
    class_count : int

    Returns
    -------
    dict of str to ndarray
        "embeddings" as int16 and "groups", and "coefficients" and "held_out_scores" of shape (n_samples, class_count).
    """
    targets = np.zeros((len(labels), class_count))
    targets[np.arange(len(labels)), labels] = 1
    system = _compute_kernel(embeddings @ embeddings.T)
    # Each class has the same total weight in the loss, so that a frequent class does not absorb a rare one.
    class_sizes = np.bincount(labels)[labels]
    system[np.diag_indices(len(system))] += _PENALTY * class_sizes * len(np.unique(labels)) / len(labels)
    inverse = np.linalg.inv(system)
    coefficients = inverse @ targets
    held_out_scores = np.empty_like(targets)
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        residuals = np.linalg.solve(inverse[np.ix_(members, members)], coefficients[members])
        held_out_scores[members] = targets[members] - residuals
    return {
        "embeddings": convert_to_int16(embeddings),
        "groups": groups.astype(np.int64),
        "coefficients": coefficients.astype(np.float32),
        "held_out_scores": held_out_scores.astype(np.float32),
    }


class KernelRidge:
    """A fitted classifier, in the types in which it computes.

    Parameters
    ----------
    arrays : dict of str to ndarray
        The result of `fit_kernel_ridge`.

    Raises
    ------
    ValueError
        If the arrays do not have one row for each training sample.
    """

    def __init__(self, arrays: NamedArrays) -> None:
        self.embeddings = np.divide(arrays["embeddings"], QUANTISATION_SCALE, dtype=np.float32)
        self.groups = arrays["groups"]
        self.coefficients = arrays["coefficients"].astype(np.float64)
        self.held_out_scores = arrays["held_out_scores"]
        row_counts = {len(array) for array in arrays.values()}
        if len(row_counts) != 1 or self.held_out_scores.shape != self.coefficients.shape:
            raise ValueError(f"the arrays must have equal shapes; got {[array.shape for array in arrays.values()]}")

    def measure_bytes(self) -> int:
        """Return the size of the arrays."""
        return self.embeddings.nbytes + self.coefficients.nbytes + self.held_out_scores.nbytes

    def compute_scores(self, embeddings: FloatArray, excluded_groups: IntArray) -> FloatArray:
        """Score samples for each class.

        Parameters
        ----------
        embeddings : ndarray of shape (n_samples, n_dimensions)
            The result of `join_embeddings`.
        excluded_groups : ndarray of shape (n_samples,)
            For a sample that is a training sample, or a copy of one, its group. It gets the held-out scores of the
            most similar member of that group. For a new sample, a negative number.

        Returns
        -------
        ndarray of shape (n_samples, class_count)
            Near 1 for the sample's class, and near 0 for the others.
        """
        cosines = embeddings @ self.embeddings.T
        scores = (_compute_kernel(cosines) @ self.coefficients).astype(np.float32)
        for index in np.flatnonzero(excluded_groups >= 0):
            members = np.flatnonzero(self.groups == excluded_groups[index])
            if len(members):
                scores[index] = self.held_out_scores[members[cosines[index, members].argmax()]]
        return scores


def _compute_kernel(cosines: FloatArray) -> DoubleArray:
    return np.exp(_KERNEL_SLOPE * (cosines.astype(np.float64) - 1))
