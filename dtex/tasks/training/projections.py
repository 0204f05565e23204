"""Fitting each view's projection, and the part of its index that all shards share."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.projection import apply_projection, fit_projection
from dtex.config.recipe import Recipe
from dtex.execution.runner import Runner
from dtex.model.manifest import FittedView
from dtex.model.writer import ModelWriter
from dtex.neighbours.registry import INDEXES, choose_index
from dtex.pipeline.extraction import View
from dtex.tasks.training.regions import MAX_SPLIT_SAMPLES
from dtex.tasks.training.training_set import Selection, TrainingSet, load_selection

_MAX_SUBSAMPLE_BYTES = 64_000_000
_MAX_SUBSAMPLE_VECTORS = 60_000


def fit_projections(
    runner: Runner,
    writer: ModelWriter,
    recipe: Recipe,
    views: Sequence[View],
    training_set: TrainingSet,
    regions: TrainingSet,
) -> dict[str, FittedView]:
    """Fit and write each view's projection and shared index arrays, in one task for each view."""
    classes = sorted({record.label for record in training_set.records})
    class_indices = {label: index for index, label in enumerate(classes)}
    tasks = {}
    for view in views:
        # Regions show whitening how a class varies, provided that every sample has them.
        uses_regions = view.settings.map == "whiten" and len(training_set) <= MAX_SPLIT_SAMPLES
        fitted_set = training_set + regions if uses_regions else training_set
        labels = np.array([class_indices[record.label] for record in fitted_set.records])
        selection = fitted_set.select_samples(range(len(fitted_set)))
        vector_counts = fitted_set.count_vectors(view.name)
        tasks[view.name] = runner.create_task(
            partial(_fit_view, writer, recipe, view, selection, labels, vector_counts)
        )
    return dict(zip(tasks, runner.compute_tasks("Fitting the projections", list(tasks.values())), strict=True))


def _fit_view(
    writer: ModelWriter, recipe: Recipe, view: View, selection: Selection, labels: IntArray, vector_counts: IntArray
) -> FittedView:
    settings = view.settings
    vectors, vector_labels = _draw_balanced_vectors(view, selection, labels, vector_counts)
    projection = fit_projection(settings, vectors, vector_labels, recipe.seed)
    vectors = apply_projection(settings, projection, vectors)

    total_vector_count = int(vector_counts.sum())
    dimensions = vectors.shape[1]
    index_name = choose_index(total_vector_count, dimensions) if recipe.index == "auto" else recipe.index
    shared_arrays = INDEXES[index_name].fit_shared_arrays(vectors, total_vector_count, recipe.seed)
    neighbour_count = settings.neighbours
    if neighbour_count == "auto":  # the LC-CRC paper's rule
        neighbour_count = 100 if np.median(np.bincount(labels)) <= 2 else 300
    return FittedView(
        learned=view.learned,
        projection=writer.write(f"{view.name}-map", projection),
        shared=writer.write(f"{view.name}-index", shared_arrays),
        dimensions=dimensions,
        neighbours=neighbour_count,
        index=index_name,
        weight=settings.weight,
    )


def _draw_balanced_vectors(
    view: View, selection: Selection, labels: IntArray, vector_counts: IntArray
) -> tuple[FloatArray, IntArray]:
    """Return a subsample of the feature vectors in which no class dominates, and their labels."""
    generator = np.random.default_rng(view.seed)
    class_vector_counts = np.bincount(labels, vector_counts).astype(np.int64)
    vector_parts = []
    label_parts = []
    for features in load_selection(view, selection):
        max_count = min(_MAX_SUBSAMPLE_VECTORS, _MAX_SUBSAMPLE_BYTES // (4 * features.vectors.shape[1]))
        quota = _compute_class_quota(class_vector_counts, max_count)
        vector_labels = labels[features.sample_indices]
        is_drawn = generator.random(len(vector_labels)) * class_vector_counts[vector_labels] < quota
        vector_parts.append(features.vectors[is_drawn])
        label_parts.append(vector_labels[is_drawn])
    return np.concatenate(vector_parts), np.concatenate(label_parts)


def _compute_class_quota(vector_counts: IntArray, max_total: int) -> int:
    """Return the largest number of vectors that each class may give, for all together to give at most `max_total`."""
    ascending = np.sort(vector_counts)
    equal_quotas = (max_total - np.cumsum(ascending) + ascending) // np.arange(len(ascending), 0, -1)
    binding_quotas = equal_quotas[equal_quotas < ascending]
    return max(1, int(binding_quotas[0] if len(binding_quotas) else ascending[-1]))
