"""Fusion of the views' class scores, with weights and a softmax temperature fitted on held-out training images.

A view's score for a class is 1 minus its residual, so 0 means that the class reconstructs none of the query. Scores
are bounded, so one view that fails under a rotation or a change of illumination cannot dominate the others.
"""

from functools import partial
from math import log

import numpy as np
lazy from scipy.optimize import minimize, minimize_scalar
lazy from scipy.special import softmax

from dtex.array_types import DoubleArray, FloatArray, IntArray

_TEMPERATURE_PER_LOG_CLASS_COUNT = 7.5
_HELD_OUT_PESSIMISM = 0.6  # the relative rise in temperature, divided by the images in a class
# The standard deviations of the normal priors on the logarithms of the weights and of the temperature.
_LOG_WEIGHT_PRIOR_STD = 0.7
_LOG_TEMPERATURE_PRIOR_STD = 0.4
_LOG_RATIO_BOUNDS = (-6, 6)
_PROBABILITY_OFFSET = 1e-3  # limits the influence of a mislabelled image
_MIN_WEIGHT_FRACTION = 0.02  # a view with a smaller weight is not worth computing
_TOP_CLASS_COUNT = 16


def fuse_scores(scores: FloatArray, weights: DoubleArray) -> DoubleArray:
    """Compute the weighted mean of the views' class scores.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_views, n_classes)
        The class scores. NaN marks a view that abstains on a sample.
    weights : ndarray of shape (n_views,)
        The weight of each view. For each sample, they are normalised over the views that do not abstain.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The fused scores.
    """
    is_abstaining = np.isnan(scores[:, :, 0])
    sample_weights = np.where(is_abstaining, 0, weights)
    normalised_weights = sample_weights / np.maximum(sample_weights.sum(axis=1, keepdims=True), 1e-12)
    return np.einsum("nvc,nv->nc", np.nan_to_num(scores).astype(np.float64), normalised_weights)


def compute_probabilities(fused_scores: DoubleArray, temperature: float) -> DoubleArray:
    """Convert fused scores to class probabilities.

    Parameters
    ----------
    fused_scores : ndarray of shape (n_samples, n_classes)
        The result of `fuse_scores`.
    temperature : float
        The factor that multiplies the scores before the softmax. A larger value gives more confident predictions.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The probabilities. Each row sums to 1.
    """
    return softmax(temperature * fused_scores, axis=1)


def compute_prior_temperature(class_count: int) -> float:
    """Return the temperature to expect. The more classes share the remaining probability, the higher it must be."""
    return round(_TEMPERATURE_PER_LOG_CLASS_COUNT * log(class_count + 1), 2)


def _compute_negative_log_posterior(
    fused_scores: DoubleArray, labels: IntArray, prior_temperature: float, log_temperature_ratio: float
) -> float:
    """Return the negative log posterior of the temperature `prior_temperature * exp(log_temperature_ratio)`."""
    probabilities = compute_probabilities(fused_scores, prior_temperature * np.exp(log_temperature_ratio))
    label_probabilities = probabilities[np.arange(len(labels)), labels]
    log_likelihood = np.log(label_probabilities + _PROBABILITY_OFFSET).sum()
    return float(0.5 * (log_temperature_ratio / _LOG_TEMPERATURE_PRIOR_STD) ** 2 - log_likelihood)


def _maximise_posterior(fused_scores: DoubleArray, labels: IntArray, prior_temperature: float) -> float:
    objective = partial(_compute_negative_log_posterior, fused_scores, labels, prior_temperature)
    return prior_temperature * float(np.exp(minimize_scalar(objective, bounds=_LOG_RATIO_BOUNDS).x))


def fit_weights(scores: FloatArray, labels: IntArray, prior_weights: DoubleArray) -> DoubleArray:
    """Fit the weights that, jointly with a temperature, maximise the posterior. With few images they change little.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_views, n_classes)
        The class scores of held-out images.
    labels : ndarray of shape (n_samples,)
        The true class indices.
    prior_weights : ndarray of shape (n_views,)
        The prior weight of each view, on any scale.

    Returns
    -------
    ndarray of shape (n_views,)
        The weights, not normalised. That of a view that is not worth computing is 0.
    """
    if scores.shape[2] < 2:
        return prior_weights
    # Only the true class and the top-scoring other classes affect the weights. The true class is sorted first.
    sort_keys = fuse_scores(scores, prior_weights)
    sort_keys[np.arange(len(labels)), labels] = np.inf
    top_classes = np.argsort(-sort_keys, axis=1)[:, None, :_TOP_CLASS_COUNT]
    top_scores = np.take_along_axis(scores, top_classes, axis=2)
    top_labels = np.zeros_like(labels)
    prior_temperature = compute_prior_temperature(scores.shape[2])

    def compute_loss(log_ratios: DoubleArray) -> float:
        log_weight_ratios = log_ratios[:-1]
        log_temperature_ratio = log_ratios[-1]
        fused_scores = fuse_scores(top_scores, prior_weights * np.exp(log_weight_ratios))
        weight_penalty = 0.5 * np.sum((log_weight_ratios / _LOG_WEIGHT_PRIOR_STD) ** 2)
        return weight_penalty + _compute_negative_log_posterior(
            fused_scores, top_labels, prior_temperature, log_temperature_ratio
        )

    parameter_count = len(prior_weights) + 1
    bounds = [_LOG_RATIO_BOUNDS] * parameter_count
    result = minimize(compute_loss, np.zeros(parameter_count), method="L-BFGS-B", bounds=bounds)
    weights = prior_weights * np.exp(result.x[:-1])
    return np.where(weights < _MIN_WEIGHT_FRACTION * weights.sum(), 0, weights)


def fit_temperature(fused_scores: DoubleArray, labels: IntArray, class_size: float) -> float:
    """Fit the maximum a posteriori temperature. With few images it stays near its prior.

    Parameters
    ----------
    fused_scores : ndarray of shape (n_samples, n_classes)
        The fused scores of held-out images.
    labels : ndarray of shape (n_samples,)
        The true class indices.
    class_size : float
        The usual number of training images in a class. A held-out image is classified with fewer than a new one,
        and so less accurately.

    Returns
    -------
    float
        The factor that multiplies the fused scores before the softmax.
    """
    temperature = _maximise_posterior(fused_scores, labels, compute_prior_temperature(fused_scores.shape[1]))
    return round(temperature * (1 + _HELD_OUT_PESSIMISM / class_size), 2)


def fit_region_temperature(fused_scores: DoubleArray, labels: IntArray) -> float:
    """Fit the maximum a posteriori temperature on held-out regions, whose images stay in the memory bank.

    Such regions are easier to classify than new images, so the prior is half the usual one, which is
    the upper limit.

    Parameters
    ----------
    fused_scores : ndarray of shape (n_regions, n_classes)
        The fused scores of the held-out regions.
    labels : ndarray of shape (n_regions,)
        The true class indices.

    Returns
    -------
    float
        The temperature.
    """
    max_temperature = compute_prior_temperature(fused_scores.shape[1])
    return round(min(_maximise_posterior(fused_scores, labels, max_temperature / 2), max_temperature), 2)
