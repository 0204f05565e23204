"""Tests, on the given labels alone, of whether a pool's clusters are its classes, as self-training assumes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.stats import rankdata

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.self_training import UNLABELLED, SelfTrainingProblem, run_self_training, score_by_ridge
from dtex.features.pooling import normalise_vectors

_MAX_PAIRED_SAMPLES = 600
_MIN_SEPARATION = 0.3
_MIN_VIEW_FACTOR = 0.05
_FOLD_COUNT = 3
# Net corrections on held-out labels, in standard deviations of a sign test.
_SIGNIFICANT_GAIN = 2.0
_SIGNIFICANT_LOSS = -1.0


class CrossValidation(NamedTuple):
    """Held-out labels, of shape (count,), and their class scores without and with self-training."""

    labels: IntArray
    supervised_scores: FloatArray
    self_trained_scores: FloatArray


def compute_separation(vectors: FloatArray, labels: IntArray) -> float | None:
    """Measure how much nearer the labelled samples of one class are to each other than to those of other classes.

    Pairs far outnumber samples, so this is less noisy than a held-out accuracy.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, dimensions)
    labels : ndarray of int64, shape (sample_count,)

    Returns
    -------
    float or None
        2 × AUC − 1 over pairs, so 0 means no relation. None if either kind of pair is missing.
    """
    indices = np.random.default_rng(0).permutation(np.flatnonzero(labels != UNLABELLED))[:_MAX_PAIRED_SAMPLES]
    pairs = np.triu_indices(len(indices), 1)
    is_same_class = np.equal.outer(labels[indices], labels[indices])[pairs]
    if is_same_class.all() or not is_same_class.any():
        return None
    ranks = rankdata((vectors[indices] @ vectors[indices].T)[pairs])
    return float(2 * (ranks[is_same_class].mean() - ranks[~is_same_class].mean()) / len(ranks))


def weight_views(vectors: FloatArray, view_sizes: Sequence[int], labels: IntArray) -> FloatArray:
    """Shrink each view that separates the given labels less than half as well as the best one does.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, sum(view_sizes))
    view_sizes : sequence of int
        The number of columns of each view.
    labels : ndarray of int64, shape (sample_count,)

    Returns
    -------
    ndarray of the shape of `vectors`
        Unit vectors.
    """
    by_view = np.split(vectors, np.cumsum(view_sizes)[:-1], axis=1)
    separations = np.array([max(compute_separation(part, labels) or 0, 1e-6) for part in by_view], np.float32)
    factors = np.clip(2 * separations / separations.max(), _MIN_VIEW_FACTOR, 1)
    return normalise_vectors(vectors * factors.repeat(view_sizes))


def cross_validate(problem: SelfTrainingProblem, labels: IntArray) -> CrossValidation:
    """Hide each fold of the given labels in turn, and predict it. A class of one label is never held out."""
    folds = np.full(len(labels), -1)
    for label in range(labels.max() + 1):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            folds[members] = np.arange(len(members)) % _FOLD_COUNT
    supervised_scores = np.zeros((len(labels), labels.max() + 1), np.float32)
    self_trained_scores = supervised_scores.copy()
    for fold in range(folds.max() + 1):
        is_held_out = folds == fold
        fold_labels = np.where(is_held_out, UNLABELLED, labels)
        initial_scores = score_by_ridge(problem.vectors, fold_labels)
        supervised_scores[is_held_out] = initial_scores[is_held_out]
        self_trained_scores[is_held_out] = run_self_training(problem, fold_labels, initial_scores)[is_held_out]
    is_tested = folds >= 0
    return CrossValidation(labels[is_tested], supervised_scores[is_tested], self_trained_scores[is_tested])


def find_refusal_reason(separation: float | None, validation: CrossValidation) -> str | None:
    """Return why self-training is likely to lose accuracy, or None if nothing shows that it is."""
    was_right = validation.supervised_scores.argmax(axis=1) == validation.labels
    is_right = validation.self_trained_scores.argmax(axis=1) == validation.labels
    gain = (is_right.sum() - was_right.sum()) / np.sqrt(np.sum(is_right != was_right) + 1)
    if gain < _SIGNIFICANT_LOSS:
        return (
            f"self-training predicted {is_right.sum()} of {len(is_right)} held-out labels correctly, "
            f"against {was_right.sum()} without it"
        )
    if separation is not None and separation < _MIN_SEPARATION and gain < _SIGNIFICANT_GAIN:
        return f"the images do not cluster by class (separation {separation:.2f}, where {_MIN_SEPARATION} is needed)"
    return None
