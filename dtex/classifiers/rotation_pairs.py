"""Rotation-equivalent class pairs: classes that differ mainly in orientation, such as warp and weft defects."""

from collections.abc import Sequence

import numpy as np

from dtex.array_types import BoolArray, FloatArray

_MAX_DISTANCE_RATIO = 0.55
_MAX_PAIRS_PER_CLASS = 8


def find_rotation_pairs(oriented_means: FloatArray, invariant_means: FloatArray) -> list[tuple[int, int]]:
    """Find the pairs of classes that are much closer in rotation-invariant views than in the other views.

    Parameters
    ----------
    oriented_means : ndarray of shape (n_classes, n_oriented_features)
        Each class's mean vector in the views that are sensitive to orientation.
    invariant_means : ndarray of shape (n_classes, n_invariant_features)
        Each class's mean vector in the rotation-invariant views.

    Returns
    -------
    list of (int, int)
        Pairs of class indices, with the lower index first.
    """
    pairs = []
    for label in range(len(oriented_means) - 1):
        oriented_distances = np.linalg.norm(oriented_means[label + 1 :] - oriented_means[label], axis=1)
        invariant_distances = np.linalg.norm(invariant_means[label + 1 :] - invariant_means[label], axis=1)
        distance_ratios = invariant_distances / np.maximum(oriented_distances, 1e-9)
        candidate_offsets = np.argsort(distance_ratios, kind="stable")[:_MAX_PAIRS_PER_CLASS]
        pairs += [
            (label, label + 1 + int(offset))
            for offset in candidate_offsets
            if distance_ratios[offset] < _MAX_DISTANCE_RATIO and oriented_distances[offset] > 0
        ]
    return pairs


def equalise_rotation_pairs(
    scores: FloatArray, rotation_pairs: Sequence[tuple[int, int]], is_rotation_invariant: BoolArray
) -> FloatArray:
    """Give both classes of a pair their maximum score in each rotation-invariant view, where the difference is noise.

    The oriented views then separate the two classes, while the invariant views still recognise a sample at any angle.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_views, n_classes)
        The class scores.
    rotation_pairs : sequence of (int, int)
        The result of `find_rotation_pairs`.
    is_rotation_invariant : ndarray of shape (n_views,)
        The boolean mask of the rotation-invariant views.

    Returns
    -------
    ndarray of shape (n_samples, n_views, n_classes)
        An equalised copy of `scores`.
    """
    equalised = scores.copy()
    for pair in rotation_pairs:
        for label, paired_label in pair, pair[::-1]:
            equalised[:, is_rotation_invariant, label] = np.maximum(
                equalised[:, is_rotation_invariant, label], scores[:, is_rotation_invariant, paired_label]
            )
    return equalised
