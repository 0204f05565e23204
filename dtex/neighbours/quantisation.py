"""Quantised vectors, whose inner products are exact in float32 and which fit in int16."""

import numpy as np

from dtex.array_types import FloatArray, Int16Array

QUANTISATION_SCALE = 2048


def quantise_vectors(vectors: np.ndarray) -> FloatArray:
    """Round each component to a multiple of 1 / `QUANTISATION_SCALE`.

    Inner products of the results are exact in float32 in any order of summation, so neither the processor nor the
    sharding can change a neighbour.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        float32 vectors whose norms are at most 1.

    Returns
    -------
    ndarray of shape (n_vectors, n_features)
        The quantised vectors.
    """
    return np.rint(vectors * np.float32(QUANTISATION_SCALE)) / np.float32(QUANTISATION_SCALE)


def convert_to_int16(vectors: FloatArray) -> Int16Array:
    """Convert quantised vectors to int16 without loss.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        The result of `quantise_vectors`.

    Returns
    -------
    ndarray of shape (n_vectors, n_features)
        The components in units of 1 / `QUANTISATION_SCALE`.
    """
    return (vectors * QUANTISATION_SCALE).astype(np.int16)


def convert_from_int16(vectors: Int16Array) -> FloatArray:
    """Invert `convert_to_int16`.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        Components in units of 1 / `QUANTISATION_SCALE`.

    Returns
    -------
    ndarray of shape (n_vectors, n_features)
        The quantised float32 vectors.
    """
    return np.divide(vectors, QUANTISATION_SCALE, dtype=np.float32)
