"""The in-distribution score, and thresholds on it from the scores of held-out samples."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.special import stdtrit

from dtex.array_types import DoubleArray, FloatArray, IntArray
from dtex.jit.decorators import compile_kernel
from dtex.neighbours.quantisation import QUANTISATION_SCALE

_MIN_SCORE_STD = 0.05
_MAX_TAIL_PERCENTILE = 5
_MIN_TAIL_SCALE = 0.005
_MIN_ANCHOR = 1 / QUANTISATION_SCALE
_MIN_SQUARED_DISTANCE = 1e-4  # about the error of quantisation
_DISTANCE_EXPONENT = 1.5
_NORMALISING_EXPONENT = 0.25  # makes in-distribution scores about normal
_MIN_NORMALISED_STD = 0.02
_BLEND_SAMPLE_COUNT = 60  # at which the fitted and the empirical percentiles have equal weight


@compile_kernel
def compute_log_distances(queries: FloatArray, neighbour_indices: IntArray, vectors: FloatArray) -> FloatArray:
    """Measure how far each query is from its nearest neighbour, before both were scaled to unit length.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_dimensions)
        Whitened and normalised vectors. The last coordinate was one constant before, so it gives the lost scale.
    neighbour_indices : ndarray of shape (n_queries, n_neighbours)
        Indices of `vectors`, or −1 for none.
    vectors : ndarray of shape (n_vectors, n_dimensions)
        Training vectors of the same kind.

    Returns
    -------
    ndarray of shape (n_queries,)
        The logarithm of the distance, in units of that constant, or NaN for a query without a neighbour.
    """
    log_distances = np.full(len(queries), np.nan, np.float32)
    for query in range(len(queries)):
        query_gain = np.float32(1 / max(queries[query, -1], _MIN_ANCHOR))
        min_squared_distance = np.inf
        for index in neighbour_indices[query]:
            if index < 0:
                continue
            gain = np.float32(1 / max(vectors[index, -1], _MIN_ANCHOR))
            squared_distance = np.float32(0)
            for i in range(queries.shape[1] - 1):
                difference = query_gain * queries[query, i] - gain * vectors[index, i]
                squared_distance += difference * difference
            min_squared_distance = min(min_squared_distance, float(squared_distance))
        if min_squared_distance < np.inf:
            log_distances[query] = 0.5 * np.log(min_squared_distance + _MIN_SQUARED_DISTANCE)
    return log_distances


def discount_scores(max_scores: DoubleArray, log_distance_ratios: DoubleArray) -> DoubleArray:
    """Compute in-distribution scores.

    A class score compares directions, so a very distant image can still score well. The distance corrects that.

    Parameters
    ----------
    max_scores : ndarray of shape (n_samples,)
        Each sample's best class score.
    log_distance_ratios : ndarray of shape (n_samples,)
        The logarithm of its distance from the training images over the usual one, or NaN if that is not measured.

    Returns
    -------
    ndarray of shape (n_samples,)
        The scores, reduced for the samples that are farther than usual.
    """
    return max_scores * np.exp(-_DISTANCE_EXPONENT * np.fmax(log_distance_ratios, 0))


def compute_novelties(in_distribution_scores: DoubleArray) -> DoubleArray:
    """Convert in-distribution scores to the novelty that users see, which is from 0 to 1."""
    return np.clip(1 - in_distribution_scores, 0, 1)


def interpolate_threshold(percentiles: Sequence[float], false_positive_rate: float) -> float:
    """Compute the score below which a given fraction of the samples of known classes fall.

    Parameters
    ----------
    percentiles : sequence of float
        The result of `compute_score_percentiles`, or empty for an uncalibrated model.
    false_positive_rate : float
        The fraction, from 0 to 1.

    Returns
    -------
    float
        The threshold. It is −∞ if `percentiles` is empty or `false_positive_rate` is 0.
    """
    if not percentiles or false_positive_rate == 0:
        return -np.inf
    return float(np.interp(false_positive_rate, np.linspace(0, 1, len(percentiles)), percentiles))


def compute_tile_threshold(
    percentiles: Sequence[float], held_out_count: int, false_positive_rate: float, test_count: int
) -> float:
    """Compute the score below which the minimum of several independent samples falls with a given probability.

    Below the lowest percentile that the held-out samples resolve, scores follow the exponential tail that runs from
    the lower quartile through that percentile.

    Parameters
    ----------
    percentiles : sequence of float
        The result of `compute_score_percentiles`, or empty for an uncalibrated model.
    held_out_count : int
        The number of scores from which `percentiles` was computed.
    false_positive_rate : float
        The probability that at least one of the samples falls below the threshold.
    test_count : int
        The number of independent samples.

    Returns
    -------
    float
        The threshold. It is −∞ if `percentiles` is empty or `false_positive_rate` is 0.
    """
    tile_rate = float(-np.expm1(np.log1p(-false_positive_rate) / test_count))
    lowest_resolved = min(-(-100 // (held_out_count + 1)), _MAX_TAIL_PERCENTILE)
    if not percentiles or false_positive_rate == 0 or 100 * tile_rate >= lowest_resolved:
        return interpolate_threshold(percentiles, tile_rate)
    tail_scale = (percentiles[25] - percentiles[lowest_resolved]) / np.log(25 / lowest_resolved)
    tail_offset = max(tail_scale, _MIN_TAIL_SCALE) * np.log(100 * tile_rate / lowest_resolved)
    return float(percentiles[lowest_resolved] + tail_offset)


def estimate_score_percentiles(held_out_scores: DoubleArray) -> tuple[float, ...]:
    """Estimate the distribution of the in-distribution scores of new images of the known classes.

    A low percentile of a few dozen scores depends on the lowest one or two, so one unusual training image would let
    unrelated images pass. The result therefore moves from the predictive distribution of a normal model to
    `compute_score_percentiles` as the samples grow in number.

    Parameters
    ----------
    held_out_scores : ndarray of shape (n_samples,)
        The in-distribution scores of held-out samples. There must be at least one.

    Returns
    -------
    tuple of 101 floats
        Percentiles 0 to 100.
    """
    sample_count = len(held_out_scores)
    normalised = np.maximum(held_out_scores, 0) ** _NORMALISING_EXPONENT
    degrees_of_freedom = max(sample_count - 1, 1)
    std = max(normalised.std() * ((sample_count + 1) / degrees_of_freedom) ** 0.5, _MIN_NORMALISED_STD)
    quantiles = np.clip(np.linspace(0, 1, 101), 1e-3, 1 - 1e-3)
    fitted = np.clip(normalised.mean() + std * stdtrit(degrees_of_freedom, quantiles), 0, 1)
    fitted_weight = 1 / (1 + (sample_count / _BLEND_SAMPLE_COUNT) ** 2)
    empirical = np.array(compute_score_percentiles(held_out_scores))
    percentiles = fitted_weight * fitted ** (1 / _NORMALISING_EXPONENT) + (1 - fitted_weight) * empirical
    return tuple(percentiles.round(4).tolist())


def compute_score_percentiles(held_out_scores: DoubleArray) -> tuple[float, ...]:
    """Estimate the distribution of the scores of new images of the known classes.

    The k-th lowest of n scores estimates the quantile k / (n + 1). Lower quantiles than 1 / (n + 1) are extrapolated
    along an exponential tail.

    Parameters
    ----------
    held_out_scores : ndarray of shape (n_samples,)
        The scores of held-out samples. There must be at least one.

    Returns
    -------
    tuple of 101 floats
        Percentiles 0 to 100.
    """
    sorted_scores = np.sort(held_out_scores)
    sample_count = len(sorted_scores)
    quantiles = np.linspace(0, 1, 101)
    sample_quantiles = np.arange(1, sample_count + 1) / (sample_count + 1)
    interpolated_scores = np.interp(quantiles, sample_quantiles, sorted_scores)
    log_tail_ratios = np.log(np.clip(np.maximum(quantiles, 1e-3) * (sample_count + 1), None, 1))
    percentiles = interpolated_scores + log_tail_ratios * max(sorted_scores.std(), _MIN_SCORE_STD)
    return tuple(percentiles.round(4).tolist())
