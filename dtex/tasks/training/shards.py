"""Projecting a training set's features, and writing them as a model's shards."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from dtex.execution.runner import Runner
from dtex.features.vectors import Features
from dtex.model.lru_cache import read_cached_part
from dtex.model.manifest import Shard, ViewShard
from dtex.model.memory_bank import SHARD_BYTES, write_view_shard
from dtex.model.reader import Model
from dtex.model.records import pack_records
from dtex.model.writer import ModelWriter
from dtex.pipeline.extraction import View
from dtex.pipeline.queries import project_features
from dtex.tasks.training.training_set import Selection, TrainingSet, load_selection


def _write_view_shard(
    writer: ModelWriter, model: Model, view: View, shard_name: str, selection: Selection
) -> ViewShard:
    fitted_view = model.manifest.views[view.name]
    features = Features.from_parts(
        [project_features(model, view.name, part) for part in load_selection(view, selection)]
    )
    shared = read_cached_part(model.directory, fitted_view.shared)
    return write_view_shard(writer, f"{view.name}-rows-{shard_name}", fitted_view, shared, view.seed, features)


def _partition_samples(model: Model, training_set: TrainingSet) -> list[range]:
    """Return ranges of samples that have about equally many vectors, and that each fit a worker."""
    by_view = [training_set.count_vectors(name) * view.dimensions * 4 for name, view in model.manifest.views.items()]
    byte_counts = np.max(by_view, axis=0)
    shard_count = model.manifest.recipe.shards
    if shard_count == "auto":
        shard_count = max(-(-int(byte_counts.sum()) // SHARD_BYTES), 1)
    byte_offsets = np.arange(1, shard_count) * byte_counts.sum() / shard_count
    boundaries = np.searchsorted(np.cumsum(byte_counts), byte_offsets, side="right")
    return [range(start, stop) for start, stop in pairwise(sorted({0, *boundaries.tolist(), len(training_set)}))]


def write_shards(
    runner: Runner,
    writer: ModelWriter,
    model: Model,
    views: Sequence[View],
    training_set: TrainingSet,
    first_index: int = 0,
) -> tuple[Shard, ...]:
    """Write shards under the model's projections and indexes. Their parts are numbered from `first_index`."""
    if not training_set:
        return ()
    partitions = dict(enumerate(_partition_samples(model, training_set), first_index))
    tasks = []
    for shard_index, sample_indices in partitions.items():
        selection = training_set.select_samples(sample_indices)
        tasks += [
            runner.create_task(partial(_write_view_shard, writer, model, view, str(shard_index), selection))
            for view in views
        ]
    view_shards = iter(runner.compute_tasks("Writing the model", tasks))
    shards = []
    for shard_index, sample_indices in partitions.items():
        samples = [training_set.samples[index] for index in sample_indices]
        arrays = pack_records([sample.record for sample in samples], [sample.thumbnail for sample in samples])
        table = writer.write(f"images-{shard_index}", arrays)
        shards.append(
            Shard(size=len(samples), images=table, view_shards={view.name: next(view_shards) for view in views})
        )
    return tuple(shards)
