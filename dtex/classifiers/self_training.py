"""Self-training on sample vectors: a linear classifier that learns from its own most certain predictions.

Nothing here assumes that the classes have equal sizes. `labels` has a class index for each sample, or `UNLABELLED`.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve, solve_triangular
lazy from scipy.sparse import csr_array

from dtex.array_types import BoolArray, FloatArray, IntArray
from dtex.classifiers.graph import build_graph, smooth_values
from dtex.features.pooling import normalise_vectors

UNLABELLED = -1

_ROUND_FRACTIONS = (0.3, 0.6, 0.85)  # of the predictions, with the widest margins
_SUPERVISED_PENALTY = 0.1
_WHITENED_PENALTY = 2.0
_SHRINKAGE = 1.0  # of the within-class covariance, in units of its mean variance
_INITIAL_SCORE_WEIGHT = np.float32(0.4)  # keeps the rounds from drifting away from the given labels


class SelfTrainingProblem(NamedTuple):
    """What self-training needs, apart from the labels.

    Attributes
    ----------
    vectors : ndarray of float32, shape (sample_count, dimensions)
        Unit vectors.
    graph : sparse array of shape (sample_count, sample_count)
        Their neighbour graph.
    is_eligible : ndarray of bool, shape (sample_count,)
        Whether a sample's predicted label may be learned from.
    """

    vectors: FloatArray
    graph: csr_array
    is_eligible: BoolArray


def score_by_ridge(vectors: FloatArray, labels: IntArray, penalty: float = _SUPERVISED_PENALTY) -> FloatArray:
    """Return the class scores of a ridge regression in which every class has the same weight.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, dimensions)
    labels : ndarray of int64, shape (sample_count,)
        Every class from 0 to the largest must occur.
    penalty : float

    Returns
    -------
    ndarray of float32, shape (sample_count, class_count)
        A labelled sample's scores are those of the regression without it.
    """
    indices = np.flatnonzero(labels != UNLABELLED)
    class_sizes = np.bincount(labels[indices])
    weights = (class_sizes.mean() / class_sizes).astype(np.float32)[labels[indices]]
    weighted = vectors[indices].T * weights
    scatter = weighted @ vectors[indices]
    scatter[np.diag_indices_from(scatter)] += penalty
    solution = cho_solve(cho_factor(scatter), weighted)
    targets = _encode_one_hot(labels[indices], len(class_sizes))
    scores = vectors @ (solution @ targets)
    leverages = np.einsum("ij,ji->i", vectors[indices], solution)[:, None]
    scores[indices] = (scores[indices] - leverages * targets) / (1 - leverages)
    return scores


def run_self_training(problem: SelfTrainingProblem, labels: IntArray, initial_scores: FloatArray) -> FloatArray:
    """Return class scores after rounds that accept predictions, then refit the metric, the graph and the classifier.

    Parameters
    ----------
    problem : SelfTrainingProblem
    labels : ndarray of int64, shape (sample_count,)
        The given labels, of at least two classes.
    initial_scores : ndarray of float32, shape (sample_count, class_count)
        From the given labels alone.

    Returns
    -------
    ndarray of float32, shape (sample_count, class_count)
    """
    scores = _propagate_scores(problem.graph, initial_scores, labels)
    for fraction in _ROUND_FRACTIONS:
        extended_labels = extend_labels(labels, scores, problem.is_eligible, fraction)
        whitened = _whiten_within_classes(problem.vectors, extended_labels)
        scores = score_by_ridge(whitened, extended_labels, _WHITENED_PENALTY)
        scores += _INITIAL_SCORE_WEIGHT * (initial_scores - scores)
        scores = _propagate_scores(build_graph(whitened), scores, labels)
    return scores


def extend_labels(labels: IntArray, scores: FloatArray, is_eligible: BoolArray, fraction: float) -> IntArray:
    """Return `labels`, plus the eligible predictions whose margins are in the widest `fraction`.

    That must hold within the predicted class, so that an easy class does not dominate, and also overall, so
    that a rare class does not take the edge of a common one.
    """
    candidates = np.flatnonzero(is_eligible & (labels == UNLABELLED))
    top_scores = np.partition(scores[candidates], -2, axis=1)
    candidates = candidates[np.argsort(top_scores[:, -2] - top_scores[:, -1], kind="stable")]
    predictions = scores[candidates].argmax(axis=1)
    extended_labels = labels.copy()
    for label in np.unique(predictions):
        members = candidates[predictions == label]
        extended_labels[members[: int(fraction * len(members) + 0.5)]] = label
    extended_labels[candidates[int(fraction * len(candidates) + 0.5) :]] = UNLABELLED
    return extended_labels


def _encode_one_hot(labels: IntArray, class_count: int) -> FloatArray:
    return (labels[:, None] == np.arange(class_count)).astype(np.float32)


def _propagate_scores(graph: csr_array, scores: FloatArray, labels: IntArray) -> FloatArray:
    is_labelled = labels[:, None] != UNLABELLED
    return smooth_values(graph, np.where(is_labelled, _encode_one_hot(labels, scores.shape[1]), scores))


def _whiten_within_classes(vectors: FloatArray, labels: IntArray) -> FloatArray:
    indices = np.flatnonzero(labels != UNLABELLED)
    membership = _encode_one_hot(labels[indices], int(labels.max()) + 1)
    class_means = (membership / membership.sum(axis=0)).T @ vectors[indices]
    deviations = vectors[indices] - class_means[labels[indices]]
    covariance = deviations.T @ deviations / np.float32(len(indices))
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-8
    # The pool's mean would lie inside a dominant class, and split it among the others.
    centred = vectors - class_means.mean(axis=0)
    whitened = solve_triangular(np.linalg.cholesky(covariance), centred.T, lower=True)
    return normalise_vectors(np.ascontiguousarray(whitened.T))
