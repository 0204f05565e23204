"""Labelling a pool of sample vectors from a few given labels, by guarded self-training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq, minimize_scalar
lazy from scipy.special import log_softmax, softmax

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray
from dtex.classifiers.graph import MAX_GRAPH_SAMPLES, build_graph, smooth_values
from dtex.classifiers.self_training import (
    UNLABELLED,
    SelfTrainingProblem,
    extend_labels,
    run_self_training,
    score_by_ridge,
)
from dtex.classifiers.self_training_guard import compute_separation, cross_validate, find_refusal_reason, weight_views
from dtex.neighbours.search import find_nearest, get_vector_indices

#: The fraction of the eligible predictions that are trained on.
INFERRED_FRACTION = 0.95

_MAX_GIVEN_SAMPLES = 2000  # more are drawn from, though every class keeps one
_MAX_VALIDATION_SAMPLES = 1500  # of the unlabelled ones, because each fold repeats all of self-training
_UNFAMILIAR_QUANTILE = 0.95
_INTERPOLATED_NEIGHBOUR_COUNT = 3
_PRIOR_TEMPERATURE = 8.0
_LOG_TEMPERATURE_PRIOR_STD = 0.3
_MIN_TEMPERATURE_FACTOR = 0.05


class LabelInference(NamedTuple):
    """The result of `infer_labels`. Each array has an entry for each sample.

    Attributes
    ----------
    labels : ndarray of int64
        The given class, or else the predicted one.
    confidences : ndarray of float32
        The probability of that class, calibrated on held-out given labels.
    novelties : ndarray of float32
        The cosine distance to the nearest given sample, up to 1.
    is_unfamiliar : ndarray of bool
    is_inferred : ndarray of bool
        Whether the prediction is certain enough to train on.
    refusal_reason : str or None
        Why no label is inferred, if the guard refused. The predictions then come from the given labels alone.
    """

    labels: IntArray
    confidences: FloatArray
    novelties: FloatArray
    is_unfamiliar: BoolArray
    is_inferred: BoolArray
    refusal_reason: str | None


class Prior(NamedTuple):
    """Another classifier's class probabilities and unfamiliar flags for every sample, from the same given labels."""

    probabilities: FloatArray
    is_unfamiliar: BoolArray


def infer_labels(
    vectors: FloatArray,
    view_sizes: Sequence[int],
    labels: IntArray,
    seed: int,
    prior: Prior | None = None,
    fraction: float = INFERRED_FRACTION,
) -> LabelInference:
    """Predict every sample's class, and choose the predictions to train on.

    Self-training runs on a subset of bounded size, and the other samples take their scores from its nearest members.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, sum(view_sizes))
        Label-free vectors.
    view_sizes : sequence of int
        The number of columns of each view.
    labels : ndarray of int64, shape (sample_count,)
        The given class, or `UNLABELLED`. Every class from 0 to the largest must occur.
    seed : int
    prior : Prior, optional
    fraction : float
        Of the familiar samples' predictions, that with the widest margins is inferred.

    Returns
    -------
    LabelInference
    """
    vectors = weight_views(vectors, view_sizes, labels)
    is_given = labels != UNLABELLED
    subset = _draw_subset(labels, MAX_GRAPH_SAMPLES, seed)
    novelties, is_unfamiliar = _detect_novelty(vectors, subset[is_given[subset]])
    if prior:
        is_unfamiliar |= prior.is_unfamiliar
    is_unfamiliar &= ~is_given
    is_inferred = np.zeros(len(labels), bool)
    if labels.max() == 0:
        confidences = np.ones(len(labels), np.float32)
        reason = "the given labels are all of one class"
        return LabelInference(np.zeros_like(labels), confidences, novelties, is_unfamiliar, is_inferred, reason)

    validation_subset = _draw_subset(labels, _MAX_VALIDATION_SAMPLES, seed)
    validation_problem = _create_problem(vectors[validation_subset], is_unfamiliar[validation_subset])
    validation = cross_validate(validation_problem, labels[validation_subset])
    refusal_reason = find_refusal_reason(compute_separation(vectors, labels), validation)

    scores = score_by_ridge(vectors, labels)
    if prior:
        scores = (scores + prior.probabilities) / 2
    held_out_scores = validation.supervised_scores
    if not refusal_reason:
        problem = _create_problem(vectors[subset], is_unfamiliar[subset])
        subset_scores = run_self_training(problem, labels[subset], scores[subset])
        extended_labels = extend_labels(labels[subset], subset_scores, problem.is_eligible, fraction)
        is_inferred[subset] = extended_labels != UNLABELLED
        scores = _interpolate_scores(vectors, subset, subset_scores)
        held_out_scores = validation.self_trained_scores
    probabilities = softmax(_fit_temperature(held_out_scores, validation.labels) * scores, axis=1)
    return LabelInference(
        labels=np.where(is_given, labels, scores.argmax(axis=1)),
        confidences=np.where(is_given, 1, probabilities.max(axis=1)),
        novelties=np.where(is_given, 0, novelties),
        is_unfamiliar=is_unfamiliar,
        is_inferred=is_inferred & ~is_given,
        refusal_reason=refusal_reason,
    )


def match_confidence(probabilities: DoubleArray, expected_confidence: float) -> float:
    """Return the factor, up to 1, by which a softmax's temperature must change to give a mean confidence.

    Parameters
    ----------
    probabilities : ndarray of shape (sample_count, class_count)
    expected_confidence : float

    Returns
    -------
    float
    """
    logits = np.log(np.maximum(probabilities, 1e-300))

    def compute_excess(factor: float) -> float:
        return float(softmax(factor * logits, axis=1).max(axis=1).mean() - expected_confidence)

    if compute_excess(1) <= 0:
        return 1.0
    if compute_excess(_MIN_TEMPERATURE_FACTOR) >= 0:
        return _MIN_TEMPERATURE_FACTOR
    return brentq(compute_excess, _MIN_TEMPERATURE_FACTOR, 1)


def _create_problem(vectors: FloatArray, is_unfamiliar: BoolArray) -> SelfTrainingProblem:
    graph = build_graph(vectors)
    # A sample among unfamiliar ones is probably of their unknown class.
    is_eligible = ~is_unfamiliar & (smooth_values(graph, is_unfamiliar.astype(np.float32)) < 0.5)
    return SelfTrainingProblem(vectors, graph, is_eligible)


def _draw_subset(labels: IntArray, max_unlabelled_count: int, seed: int) -> IntArray:
    """Return the ascending indices of a bounded number of given and unlabelled samples."""
    order = np.random.default_rng(seed).permutation(len(labels))
    given = order[labels[order] != UNLABELLED]
    unlabelled = order[labels[order] == UNLABELLED]
    _, first_positions = np.unique(labels[given], return_index=True)
    return np.unique([*given[first_positions], *given[:_MAX_GIVEN_SAMPLES], *unlabelled[:max_unlabelled_count]])


def _detect_novelty(vectors: FloatArray, given: IntArray) -> tuple[FloatArray, BoolArray]:
    """Return each sample's distance to the nearest other given one, and whether few given samples are that far."""
    keys = find_nearest(vectors, vectors[given], 1, groups=given, excluded_groups=np.arange(len(vectors)))
    nearest = given[get_vector_indices(keys)[:, 0]]
    distances = 1 - np.einsum("ij,ij->i", vectors, vectors[nearest])
    threshold = np.quantile(distances[given], _UNFAMILIAR_QUANTILE, method="higher") if len(given) > 1 else np.inf
    return distances.clip(0, 1), distances > threshold


def _interpolate_scores(vectors: FloatArray, subset: IntArray, subset_scores: FloatArray) -> FloatArray:
    scores = np.empty((len(vectors), subset_scores.shape[1]), np.float32)
    scores[subset] = subset_scores
    others = np.setdiff1d(np.arange(len(vectors)), subset)
    keys = find_nearest(vectors[others], vectors[subset], _INTERPOLATED_NEIGHBOUR_COUNT)
    scores[others] = subset_scores[get_vector_indices(keys)].mean(axis=1)
    return scores


def _fit_temperature(scores: FloatArray, labels: IntArray) -> float:
    """Return the maximum a posteriori factor of the scores in a softmax."""

    def compute_loss(log_ratio: float) -> float:
        log_probabilities = log_softmax(_PRIOR_TEMPERATURE * np.exp(log_ratio) * scores, axis=1)
        log_likelihood = log_probabilities[np.arange(len(labels)), labels].sum()
        return 0.5 * (log_ratio / _LOG_TEMPERATURE_PRIOR_STD) ** 2 - log_likelihood

    return _PRIOR_TEMPERATURE * float(np.exp(minimize_scalar(compute_loss, bounds=(-3, 3)).x))
