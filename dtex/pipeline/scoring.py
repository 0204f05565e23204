"""From neighbours to class scores: reconstruct each query, average over a sample's queries, and fuse the views."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from dask.bag import Bag

from dtex.array_types import BoolArray, DoubleArray, FloatArray, IntArray
from dtex.classifiers.fusion import fuse_scores
from dtex.classifiers.matching import Matches, average_by_sample, match_queries, score_samples
from dtex.classifiers.novelty import discount_scores
from dtex.classifiers.rotation_pairs import equalise_rotation_pairs
from dtex.execution.runner import Runner
from dtex.features.registry import get_unfitted_extractor
from dtex.model.manifest import Manifest
from dtex.model.memory_bank import fetch_vectors
from dtex.model.reader import Model
from dtex.neighbours.search import find_unique_indices, get_vector_indices
from dtex.pipeline.extraction import SampleInfo
from dtex.pipeline.queries import QueryBlock, create_held_out_blocks
from dtex.pipeline.ridge_scores import compute_ridge_scores, get_ridge_weights
from dtex.pipeline.search import Neighbours, search_shards

_MAX_FETCH_BYTES = 96_000_000


class ViewScores(NamedTuple):
    """Each view's class scores for some samples.

    Attributes
    ----------
    infos : list of SampleInfo
    view_names : list of str
    values : ndarray of float32, shape (sample_count, view_count, class_count)
        1 minus the residual, or NaN where a view has no features for a sample.
    log_distances : ndarray of float32, shape (sample_count, view_count)
        The mean over a sample's queries, or NaN where a view does not measure it.
    ridge_scores : ndarray of float32, shape (sample_count, class_count)
        The ridge classifier's scores, or NaN where there are none.
    """

    infos: list[SampleInfo]
    view_names: list[str]
    values: FloatArray
    log_distances: FloatArray
    ridge_scores: FloatArray

    @property
    def label_indices(self) -> IntArray:
        """The class of each held-out training sample."""
        return np.array([info.label_index for info in self.infos], np.int64)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the samples of `parts`."""
        infos, view_names, *arrays = zip(*parts, strict=True)
        return cls([*part for part in infos], view_names[0], *map(np.concatenate, arrays))


class FusedScores(NamedTuple):
    """Some samples' scores, over all views.

    Attributes
    ----------
    infos : list of SampleInfo
    values : ndarray of float64, shape (sample_count, class_count)
    in_distribution_scores : ndarray of float64, shape (sample_count,)
        At most 1. A low score means that the sample is unlike every class.
    """

    infos: list[SampleInfo]
    values: DoubleArray
    in_distribution_scores: DoubleArray

    def select_samples(self, indices: Sequence[int]) -> Self:
        """Return the samples at `indices`."""
        indices = list(indices)
        return type(self)([self.infos[i] for i in indices], self.values[indices], self.in_distribution_scores[indices])

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the samples of `parts`."""
        infos, *arrays = zip(*parts, strict=True)
        return cls([*part for part in infos], *map(np.concatenate, arrays))


def score_block(block: QueryBlock, neighbours: Neighbours) -> ViewScores:
    """Return each view's class scores for the samples of a block."""
    scores = []
    log_distances = []
    for name, request in block.requests.items():
        matches = reconstruct_from_neighbours(block.model, name, request.queries, neighbours[name])
        settings = block.model.manifest.recipe.views[name]
        view_scores, view_distances = score_samples(settings, matches, block.metadata[name], len(block.infos))
        scores.append(view_scores)
        log_distances.append(view_distances)
    ridge_scores = compute_ridge_scores(block.model, embed_block(block), block.excluded_groups)
    return ViewScores(
        block.infos, list(block.requests), np.stack(scores, axis=1), np.stack(log_distances, axis=1), ridge_scores
    )


def score_held_out(runner: Runner, model: Model, view_names: Sequence[str], sample_indices: Sequence[int]) -> Bag:
    """Return the bag of `ViewScores` of training samples, each with its own group excluded. The indices ascend."""
    blocks = create_held_out_blocks(runner, model, view_names, sample_indices)
    return runner.map_bags(score_block, blocks, search_shards(runner, model, blocks))


def embed_block(block: QueryBlock) -> dict[str, FloatArray]:
    """Return each sample's mean query, or NaN if it has none, in the block's views that the ridge classifier uses."""
    return {
        name: average_by_sample(block.requests[name].queries, block.metadata[name], len(block.infos))
        for name in get_ridge_weights(block.model.manifest).keys() & block.requests.keys()
    }


def adjust_scores(manifest: Manifest, scores: ViewScores) -> FloatArray:
    """Equalise rotation-equivalent pairs, and omit colour views for grey samples if no training image was grey."""
    extractors = [get_unfitted_extractor(manifest.recipe.views[name]) for name in scores.view_names]
    is_rotation_invariant = np.array([extractor.is_rotation_invariant for extractor in extractors])
    values = equalise_rotation_pairs(scores.values, manifest.rotation_pairs, is_rotation_invariant)
    values[_find_omitted_views(manifest, scores)] = np.nan
    return values


def fuse_log_distances(manifest: Manifest, scores: ViewScores) -> DoubleArray:
    """Return each sample's weighted mean log distance, or NaN if no view measures it."""
    weights = np.array([manifest.recipe.views[name].novelty_weight for name in scores.view_names])
    log_distances = np.where(_find_omitted_views(manifest, scores), np.nan, scores.log_distances)
    # The statistics of a small opaque part vary more than those of the full images that set the usual distance.
    log_distances[np.array([info.is_mostly_transparent for info in scores.infos], bool)] = np.nan
    means = fuse_scores(log_distances[:, :, None], weights)[:, 0]
    return np.where(np.isnan(log_distances).all(axis=1), np.nan, means)


def fuse_views(manifest: Manifest, scores: ViewScores) -> FusedScores:
    """Return the weighted mean of the views' adjusted scores and the ridge classifier's."""
    weights = np.array([manifest.views[name].weight for name in scores.view_names])
    view_scores = adjust_scores(manifest, scores)
    values = fuse_scores(view_scores, weights)
    in_distribution_scores = values.max(axis=1)
    if manifest.calibration.median_log_distance is not None:
        log_ratios = fuse_log_distances(manifest, scores) - manifest.calibration.median_log_distance
        in_distribution_scores = discount_scores(in_distribution_scores, log_ratios)

    ridge_weights = get_ridge_weights(manifest)
    given_weights = np.array([ridge_weights.get(name, 0) for name in scores.view_names])
    # The ridge classifier was fitted on all its views, so it abstains if one of them does.
    has_ridge = ~np.isnan(view_scores[:, given_weights > 0, 0]).any(axis=1) & ~np.isnan(scores.ridge_scores[:, 0])
    all_scores = np.concatenate([view_scores[has_ridge], scores.ridge_scores[has_ridge, None]], axis=1)
    values[has_ridge] = fuse_scores(all_scores, np.append(weights - given_weights, given_weights.sum()))
    return FusedScores(scores.infos, values, in_distribution_scores)


def reconstruct_from_neighbours(model: Model, view_name: str, queries: FloatArray, keys: IntArray) -> Matches:
    """Return each class's residual for each query, and each neighbour's coefficient, by the view's scorer.

    `queries` has shape (query_count, dimensions), and `keys` has shape (query_count, neighbour_count).
    """
    settings = model.manifest.recipe.views[view_name]
    indices = get_vector_indices(keys)
    class_count = len(model.classes)
    residuals = np.ones((len(queries), class_count), np.float32)
    coefficients = np.zeros(keys.shape, np.float32)
    log_distances = np.full(len(queries), np.nan, np.float32)
    max_vector_count = _MAX_FETCH_BYTES // (4 * queries.shape[1])
    for chunk, unique_indices in _split_for_fetching(indices, 0, len(indices), max_vector_count):
        if not len(unique_indices):
            continue
        vectors, labels = fetch_vectors(model, view_name, unique_indices)
        local_indices = np.where(indices[chunk] < 0, -1, np.searchsorted(unique_indices, indices[chunk]))
        matches = match_queries(settings, queries[chunk], local_indices, vectors, labels, class_count)
        residuals[chunk], coefficients[chunk], log_distances[chunk] = matches
    return Matches(residuals, coefficients, log_distances)


def _find_omitted_views(manifest: Manifest, scores: ViewScores) -> BoolArray:
    """Return the mask, of shape (sample_count, view_count), of the colour views of unexpectedly grey samples."""
    is_unexpected = [info.is_grey and not manifest.training_statistics.has_grey for info in scores.infos]
    requires_colour = [
        get_unfitted_extractor(manifest.recipe.views[name]).requires_colour for name in scores.view_names
    ]
    return np.logical_and.outer(is_unexpected, requires_colour)


def _split_for_fetching(indices: IntArray, start: int, stop: int, max_count: int) -> Iterator[tuple[slice, IntArray]]:
    """Yield chunks of queries that have at most `max_count` distinct neighbours, with those neighbours."""
    unique_indices = find_unique_indices(indices[start:stop])
    if len(unique_indices) <= max_count or stop - start == 1:
        yield slice(start, stop), unique_indices
    else:
        middle = (start + stop) // 2
        yield from _split_for_fetching(indices, start, middle, max_count)
        yield from _split_for_fetching(indices, middle, stop, max_count)
