"""Choosing the samples that best cover a pool, by greedy kernel herding."""

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.graph import MAX_GRAPH_SAMPLES, build_graph, smooth_values
from dtex.features.pooling import normalise_vectors

_KERNEL_RATE = 2  # the kernel is exp(-rate × squared distance), between unit vectors
_MAX_PICKS_PER_SUBSET = MAX_GRAPH_SAMPLES // 4
_MAX_COVERING_SAMPLES = 2000


def select_representatives(
    vectors: FloatArray, count: int, candidates: IntArray, labelled: IntArray, weights: FloatArray, seed: int
) -> list[int]:
    """Choose samples so that as much as possible of the candidates' weight is near a chosen or a labelled one.

    The work is done on random subsets of bounded size, which favour large weights, so it is linear in `count`.

    Parameters
    ----------
    vectors : ndarray of float32, shape (sample_count, dimensions)
        Unit vectors.
    count : int
        The most samples to choose.
    candidates, labelled : ndarray of int64
        Disjoint sets of indices: those to choose from, and those that cover their neighbourhoods already.
    weights : ndarray of shape (sample_count,)
        The positive value of covering each sample.
    seed : int

    Returns
    -------
    list of int
        Indices, in the order of choice. Any prefix is a good choice of its own length.
    """
    generator = np.random.default_rng(seed)
    chosen: list[int] = []
    while len(chosen) < count and len(candidates):
        # The smallest exponential variates are a weighted sample without replacement.
        order = np.argsort(generator.exponential(size=len(candidates)) / weights[candidates])
        subset = np.sort(candidates[order[:MAX_GRAPH_SAMPLES]])
        covering = generator.permutation(np.array([*labelled, *chosen], np.int64))[:_MAX_COVERING_SAMPLES]
        pick_count = min(count - len(chosen), len(subset), _MAX_PICKS_PER_SUBSET)
        kernel = _compute_kernel(vectors[np.concatenate([subset, covering])], len(subset))
        picks = subset[_maximise_coverage(kernel, weights[subset], pick_count)]
        chosen += picks.tolist()
        candidates = np.setdiff1d(candidates, picks)
    return chosen


def _compute_kernel(vectors: FloatArray, target_count: int) -> FloatArray:
    """Return the similarity of each sample to each of the first `target_count`. Smoothing contracts each cluster."""
    smoothed = normalise_vectors(smooth_values(build_graph(vectors), vectors))
    kernel = smoothed @ smoothed[:target_count].T
    kernel -= 1
    kernel *= 2 * _KERNEL_RATE
    return np.exp(kernel, out=kernel)


def _maximise_coverage(kernel: FloatArray, weights: FloatArray, count: int) -> list[int]:
    """Pick among the first rows of `kernel`, one for each column. Its other rows are chosen already."""
    target_count = len(weights)
    coverage = kernel[target_count:].max(axis=0, initial=0)
    # A sample's gain only falls as others are picked, so an outdated gain is an upper bound.
    gain_bounds = np.full(target_count, np.inf)
    picks: list[int] = []
    while len(picks) < count:
        index = int(gain_bounds.argmax())
        gain_bounds[index] = np.maximum(kernel[index] - coverage, 0) @ weights
        if gain_bounds[index] >= gain_bounds.max():
            picks.append(index)
            coverage = np.maximum(coverage, kernel[index])
            gain_bounds[index] = -np.inf
    return picks
