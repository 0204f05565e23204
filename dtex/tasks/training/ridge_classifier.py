"""Fitting a model's ridge classifier on its memory bank."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray, NamedArrays
from dtex.classifiers.kernel_ridge import KernelRidge, fit_kernel_ridge
from dtex.execution.runner import Runner, Task
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter
from dtex.pipeline.queries import QueryBlock, create_held_out_blocks
from dtex.pipeline.ridge_scores import get_ridge_weights, join_view_embeddings
from dtex.pipeline.scoring import embed_block
from dtex.tasks.training.sampling import draw_balanced_indices, list_records

_MAX_SAMPLES = 2500  # fitting takes cubic time and quadratic memory
_MIN_SAMPLES_PER_CLASS = 4  # in a subset; with fewer, the classifier would be far weaker than LC-CRC on all samples


class _EmbeddedSamples(NamedTuple):
    embeddings: FloatArray
    labels: IntArray
    groups: IntArray


def add_ridge_classifier(runner: Runner, writer: ModelWriter, model: Model) -> Model:
    """Return the model with a ridge classifier under its views' weights, if its recipe has one and it is useful."""
    class_count = len(model.classes)
    sample_count = sum(model.manifest.classes.values())
    has_too_many_classes = min(sample_count, _MIN_SAMPLES_PER_CLASS * class_count) > _MAX_SAMPLES
    if not get_ridge_weights(model.manifest) or class_count < 2 or has_too_many_classes:
        return model
    task = runner.create_task(partial(writer.write, "ridge"), _create_fit_task(runner, model))
    [part] = runner.compute_tasks("Fitting the ridge classifier", [task])
    return replace(model, manifest=model.manifest.model_copy(update={"ridge_classifier": part}))


def compute_held_out_ridge_scores(runner: Runner, model: Model, sample_indices: Sequence[int]) -> FloatArray:
    """Score the training samples at ascending indices without their own groups. Fit a classifier if there is none."""
    part = model.manifest.ridge_classifier
    arrays = runner.create_task(partial(model.read, part)) if part else _create_fit_task(runner, model)
    task = runner.create_task(_score_samples, arrays, _create_embedding_task(runner, model, sample_indices))
    [scores] = runner.compute_tasks("Calibrating the ridge classifier", [task])
    return scores


def _create_fit_task(runner: Runner, model: Model) -> Task:
    """Return a task that gives the arrays of a classifier, fitted on a balanced subset of the training samples."""
    records = list_records(model)
    indices = draw_balanced_indices([record.label for record in records], _MAX_SAMPLES, model.manifest.recipe.seed)
    samples = _create_embedding_task(runner, model, indices)
    return runner.create_task(partial(_fit_classifier, len(model.classes)), samples)


def _create_embedding_task(runner: Runner, model: Model, sample_indices: Sequence[int]) -> Task:
    """Return a task that gives the `_EmbeddedSamples` at ascending indices."""
    blocks = create_held_out_blocks(runner, model, list(get_ridge_weights(model.manifest)), sample_indices)
    partitions = runner.map_bags(_embed_samples, blocks).to_delayed(optimize_graph=False)
    return runner.create_task(_concatenate_samples, partitions)


def _embed_samples(block: QueryBlock) -> _EmbeddedSamples:
    # A training sample has no query in a view whose query regions are all transparent.
    embeddings = np.nan_to_num(join_view_embeddings(block.model.manifest, embed_block(block)))
    return _EmbeddedSamples(embeddings, np.array([info.label_index for info in block.infos]), block.excluded_groups)


def _concatenate_samples(partitions: list[list[_EmbeddedSamples]]) -> _EmbeddedSamples:
    return _EmbeddedSamples(*map(np.concatenate, zip(*chain.from_iterable(partitions), strict=True)))


def _fit_classifier(class_count: int, samples: _EmbeddedSamples) -> NamedArrays:
    return fit_kernel_ridge(*samples, class_count)


def _score_samples(arrays: NamedArrays, samples: _EmbeddedSamples) -> FloatArray:
    return KernelRidge(arrays).compute_scores(samples.embeddings, samples.groups)
