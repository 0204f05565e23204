"""Queries: projected features that are ready to search a model, from new images or from its own training samples."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from dask.bag import Bag

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.projection import apply_projection
from dtex.datasets.samples import Sample
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.runner import Runner
from dtex.features.vectors import LEVEL, Features
from dtex.io.model_marker import METADATA_FILENAME
from dtex.model.lru_cache import read_cached_part
from dtex.model.memory_bank import get_shard_records, hash_group, query_shard
from dtex.model.reader import Model
from dtex.model.records import format_inferred_group_id
from dtex.neighbours.index import SearchRequest
from dtex.neighbours.registry import INDEXES
from dtex.pipeline.extraction import SampleInfo, compute_max_batch_size, extract_features, get_model_views
from dtex.pipeline.reading import SampleReader, choose_probe_paths, create_model_reader
from dtex.storage.feature_cache import FeatureCache

_NO_GROUP = -1
_MIN_CACHED_SAMPLES = 64  # fewer are quick to extract again
_MAX_BLOCK_BYTES = 64_000_000
_MAX_HELD_OUT_PER_TASK = 64
_MAX_MERGED_SHARDS = 8


class Queries(NamedTuple):
    """Some samples, numbered from 0, and their projected features.

    Attributes
    ----------
    infos : list of SampleInfo
    features : dict of str to Features
        By view.
    excluded_groups : ndarray of int64, shape (sample_count,), optional
        The hash of the group that each sample must not be matched with.
    """

    infos: list[SampleInfo]
    features: dict[str, Features]
    excluded_groups: IntArray | None = None


class QueryBlock(NamedTuple):
    """The queries that go to the shards together.

    The model goes with them. There is a task for each block and shard, and a copy in each would fill a worker.
    """

    model: Model
    infos: list[SampleInfo]
    metadata: dict[str, FloatArray]
    requests: dict[str, SearchRequest]
    excluded_groups: IntArray  # of each sample


class _ShardSelection(NamedTuple):
    shard_index: int
    sample_indices: tuple[int, ...]


def select_feature_cache(runner: Runner, batches: Sequence[Batch]) -> FeatureCache | None:
    """Return the runner's cache if the batches' queries are worth keeping, for a later trial or a resumed job."""
    samples = list_selected_samples(batches)
    if not batches[0].is_shared and (len(samples) < _MIN_CACHED_SAMPLES or samples[0].array is not None):
        return None
    runner.has_cached_features = True
    return runner.feature_cache


def list_required_paths(model: Model, samples: Sequence[Sample]) -> list[str]:
    """Return files that show whether a worker can read the model and the samples."""
    return [(model.directory / METADATA_FILENAME).url, *choose_probe_paths(samples)]


def project_features(model: Model, view_name: str, features: Features) -> Features:
    """Apply a view's projection."""
    fitted_view = model.manifest.views[view_name]
    if not len(features.vectors):
        return Features(np.empty((0, fitted_view.dimensions), np.float32), features.metadata)
    projection = read_cached_part(model.directory, fitted_view.projection)
    vectors = apply_projection(model.manifest.recipe.views[view_name], projection, features.vectors)
    return Features(vectors, features.metadata)


def extract_queries(
    model: Model,
    feature_cache: FeatureCache | None,
    max_area: int | None,
    batch: Batch,
    reader: SampleReader | None = None,
) -> Queries:
    """Extract and project a batch's features in the model's active views. See `extract_features`."""
    views = get_model_views(model, model.manifest.active_views)
    infos, features = extract_features(feature_cache, views, batch, queries=True, max_area=max_area, reader=reader)
    query_features = {name: _select_query_levels(model, name, features[name]) for name in features}
    projected = {name: project_features(model, name, query_features[name]) for name in features}
    return Queries(infos, projected, hash_inferred_groups(model, batch))


def hash_inferred_groups(model: Model, batch: Batch) -> IntArray | None:
    """Return the group of each sample's inferred copy, if the model can have one. A sample must not match it."""
    if not model.manifest.inferred_count:
        return None
    reader = create_model_reader(model.manifest)
    group_ids = [format_inferred_group_id(reader.get_digest(sample), sample.box) for sample in batch.selected_samples]
    return np.array([hash_group(group_id) for group_id in group_ids], np.int64)


def compute_block_size(model: Model, samples_per_element: int) -> int:
    """Return how many elements of `Queries`, of up to `samples_per_element` samples, form one `QueryBlock`.

    A block grows with the number of shards, so that neither the graph nor the reading grows faster than the images.
    """
    max_by_memory = _MAX_BLOCK_BYTES // (estimate_query_bytes(model) * samples_per_element)
    return max(1, min(len(model.manifest.shards), max_by_memory))


def create_query_blocks(runner: Runner, model: Model, queries: Bag, samples_per_element: int) -> Bag:
    """Return the bag of `QueryBlock` for a bag of `Queries`, of up to `samples_per_element` samples each."""
    group_size = compute_block_size(model, samples_per_element)
    return runner.group_elements(partial(build_query_block, model), queries, group_size)


def create_held_out_blocks(
    runner: Runner, model: Model, view_names: Sequence[str], sample_indices: Sequence[int]
) -> Bag:
    """Return a bag of `QueryBlock` for training samples, each to be matched against all the other groups.

    `sample_indices` ascend, and number the samples across the shards.
    """
    task_size = min(compute_max_batch_size(model.manifest.recipe), _MAX_HELD_OUT_PER_TASK)
    selections = []
    offset = 0
    for shard_index, shard in enumerate(model.manifest.shards):
        local_indices = [index - offset for index in sample_indices if offset <= index < offset + shard.size]
        selections += [_ShardSelection(shard_index, chunk) for chunk in batched(local_indices, task_size, strict=False)]
        offset += shard.size
    queries = runner.map_bags(partial(_load_held_out_queries, model, view_names), runner.create_bag(selections))
    return create_query_blocks(runner, model, queries, max(len(selection.sample_indices) for selection in selections))


def estimate_query_bytes(model: Model) -> int:
    """Return about how much memory one sample's queries and their neighbours' keys take."""
    manifest = model.manifest
    merged_shard_count = min(len(manifest.shards), _MAX_MERGED_SHARDS)
    return sum(
        manifest.recipe.views[name].count_vectors(queries=True)
        * (4 * view.dimensions + 8 * view.neighbours * merged_shard_count)
        for name, view in manifest.views.items()
    )


def _select_query_levels(model: Model, view_name: str, features: Features) -> Features:
    levels = model.manifest.recipe.views[view_name].get_levels(queries=True)
    return features.select_vectors((features.metadata[:, LEVEL, None] == levels).any(axis=1))


def _load_held_out_queries(model: Model, view_names: Sequence[str], selection: _ShardSelection) -> Queries:
    shard_records = get_shard_records(model, selection.shard_index)
    records = [shard_records[index] for index in selection.sample_indices]
    new_indices = np.full(len(shard_records), -1)
    new_indices[list(selection.sample_indices)] = np.arange(len(records))
    select_features = methodcaller("select_features", new_indices)
    features = {
        name: _select_query_levels(model, name, query_shard(model, name, selection.shard_index, select_features))
        for name in view_names
    }
    infos = [SampleInfo(label_index=model.classes.index(record.label)) for record in records]
    return Queries(infos, features, np.array([hash_group(record.group) for record in records]))


def build_query_block(model: Model, parts: list[Queries]) -> QueryBlock:
    """Concatenate several tasks' queries, and do the part of the search that all shards share."""
    offsets = np.cumsum([0, *(len(part.infos) for part in parts)])
    excluded_groups = np.concatenate(
        [
            np.full(len(part.infos), _NO_GROUP) if part.excluded_groups is None else part.excluded_groups
            for part in parts
        ]
    )
    metadata = {}
    requests = {}
    for name in parts[0].features:
        view = model.manifest.views[name]
        features = Features.from_parts(
            [part.features[name].reindex_samples(np.arange(offsets[i], offsets[i + 1])) for i, part in enumerate(parts)]
        )
        vectors = features.vectors.reshape(-1, view.dimensions)
        routes = INDEXES[view.index].route_queries(vectors, read_cached_part(model.directory, view.shared), view.width)
        metadata[name] = features.metadata
        requests[name] = SearchRequest(
            vectors, routes, excluded_groups[features.sample_indices], view.neighbours, view.width
        )
    return QueryBlock(model, [*part.infos for part in parts], metadata, requests, excluded_groups)
