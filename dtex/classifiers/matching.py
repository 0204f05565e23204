"""One view's class scores, from the neighbours of its queries."""

from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.lccrc.reconstruction import Reconstruction, reconstruct_queries
from dtex.classifiers.lmnn.neighbours import compute_vote_fractions
from dtex.classifiers.novelty import compute_log_distances
from dtex.config.views import MatchSettings
from dtex.features.vectors import LEVEL, SAMPLE
from dtex.jit.decorators import compile_kernel


class Matches(NamedTuple):
    """The fields of `Reconstruction`, and each query's log distance from its neighbours, or NaN if not measured."""

    residuals: FloatArray
    coefficients: FloatArray
    log_distances: FloatArray


def match_queries(
    settings: MatchSettings,
    queries: FloatArray,
    neighbour_indices: IntArray,
    vectors: FloatArray,
    labels: IntArray,
    class_count: int,
) -> Matches:
    """Apply the view's scorer to each query. The parameters are those of `reconstruct_queries`."""
    if settings.scorer == "vote":
        reconstruction = _count_votes(neighbour_indices, labels, class_count)
    else:
        reconstruction = reconstruct_queries(queries, neighbour_indices, vectors, labels, class_count, settings.ridge)
    if settings.measures_distance:
        return Matches(*reconstruction, compute_log_distances(queries, neighbour_indices, vectors))
    return Matches(*reconstruction, np.full(len(queries), np.nan, np.float32))


def score_samples(
    settings: MatchSettings, matches: Matches, metadata: FloatArray, sample_count: int
) -> tuple[FloatArray, FloatArray]:
    """Combine the matches of each sample's queries.

    Parameters
    ----------
    settings : MatchSettings
    matches : Matches
    metadata : ndarray of shape (n_queries, 6)
        The queries' region metadata, ordered by sample.
    sample_count : int

    Returns
    -------
    scores : ndarray of shape (sample_count, n_classes)
        1 minus the mean residual or, as in the LC-CRC paper, minus the mean over the levels of the least residual.
    log_distances : ndarray of shape (sample_count,)
        Both are NaN for a sample without queries.
    """
    log_distances = average_by_sample(matches.log_distances[:, None], metadata, sample_count)[:, 0]
    residuals = matches.residuals
    if settings.residual == "min" and len(metadata):
        order = np.lexsort(metadata[:, [LEVEL, SAMPLE]].T)
        level_starts = np.flatnonzero(np.diff(metadata[order][:, [SAMPLE, LEVEL]], axis=0, prepend=-1).any(axis=1))
        residuals = np.minimum.reduceat(residuals[order], level_starts)
        metadata = metadata[order[level_starts]]
    return 1 - average_by_sample(residuals, metadata, sample_count), log_distances


def average_by_sample(values: FloatArray, metadata: FloatArray, sample_count: int) -> FloatArray:
    """Return the mean of each sample's rows of `values`, or NaN if it has none."""
    return _average_rows(np.ascontiguousarray(values, np.float32), metadata[:, SAMPLE].astype(np.int64), sample_count)


@compile_kernel
def _average_rows(values: FloatArray, sample_indices: IntArray, sample_count: int) -> FloatArray:
    totals = np.zeros((sample_count, values.shape[1]))
    counts = np.zeros(sample_count)
    for row, sample_index in enumerate(sample_indices):
        if not 0 <= sample_index < sample_count:
            raise IndexError("each sample index in metadata must be less than sample_count")
        counts[sample_index] += 1
        for column in range(values.shape[1]):
            totals[sample_index, column] += values[row, column]
    means = np.empty(totals.shape, np.float32)
    for sample_index in range(sample_count):
        for column in range(values.shape[1]):
            means[sample_index, column] = totals[sample_index, column] / counts[sample_index]
    return means


def _count_votes(neighbour_indices: IntArray, labels: IntArray, class_count: int) -> Reconstruction:
    is_present = neighbour_indices >= 0
    votes = np.where(is_present, labels[neighbour_indices], class_count)
    fractions = compute_vote_fractions(votes, class_count + 1)[:, :class_count]
    # float32 would lose the small weights with which a vote gives a tie to the nearest neighbour.
    fractions[np.arange(len(fractions)), fractions.argmax(axis=1)] += 1e-4
    coefficients = np.where(is_present, 1 / neighbour_indices.shape[1], 0)
    return Reconstruction((1 - fractions).astype(np.float32), coefficients.astype(np.float32))
