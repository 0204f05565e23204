"""Scoring training samples as if they were new, for calibration.

A projection that was fitted on few images makes those very images look typical and easy to classify. Scores measured
under it would give an overconfident model that calls ordinary new images unfamiliar. A small training set is therefore
divided into folds, and each fold is scored under projections that are fitted without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.classifiers.kernel_ridge import fit_kernel_ridge
from dtex.classifiers.matching import average_by_sample, match_queries, score_samples
from dtex.classifiers.projection import apply_projection, fit_projection
from dtex.execution.runner import Runner
from dtex.features.vectors import LEVEL, Features
from dtex.model.manifest import Manifest
from dtex.model.memory_bank import hash_group
from dtex.model.reader import Model
from dtex.model.records import Record
from dtex.neighbours.search import find_nearest, get_vector_indices
from dtex.pipeline.extraction import SampleInfo, View
from dtex.pipeline.ridge_scores import join_view_embeddings
from dtex.pipeline.scoring import ViewScores, score_held_out
from dtex.tasks.training.ridge_classifier import compute_held_out_ridge_scores
from dtex.tasks.training.sampling import draw_balanced_indices, find_multi_group_indices, list_records
from dtex.tasks.training.training_set import Selection, TrainingSet, load_selection

_FOLD_COUNT = 3
_MAX_REFITTED_VECTORS = 12_000  # in a view; with more, one sample has little influence on a projection
_MAX_REFITTED_SAMPLES = 1000
_MAX_HELD_OUT_SAMPLES = 1000
_MAX_HELD_OUT_QUERIES = 30_000  # bounds the cost where each sample has hundreds


class HeldOutScores(NamedTuple):
    """Some training samples' scores, each without its own group.

    Attributes
    ----------
    view_scores : ViewScores
        Without the ridge classifier's scores, which depend on the weights that are fitted on these.
    compute_ridge_scores : callable
        Returns those scores, given a manifest with the weights.
    """

    view_scores: ViewScores
    compute_ridge_scores: Callable[[Manifest], FloatArray]


class _Folds(NamedTuple):
    """Each training sample's class, group hash, and fold or -1 if it is never held out."""

    labels: IntArray
    groups: IntArray
    fold_indices: IntArray

    def count_folds(self) -> int:
        return int(self.fold_indices.max()) + 1


class _RefittedView(NamedTuple):
    """Each sample's results under its own fold's projection, and all samples' embeddings under each fold's."""

    scores: FloatArray
    log_distances: FloatArray
    embeddings: list[FloatArray]


def score_training_set(
    runner: Runner, model: Model, views: Sequence[View], training_set: TrainingSet
) -> HeldOutScores | None:
    """Score the samples whose class has another group, or a subset of them. Return None if there is none."""
    is_small = len(training_set) <= _MAX_REFITTED_SAMPLES and all(
        training_set.count_vectors(view.name).sum() <= _MAX_REFITTED_VECTORS for view in views
    )
    # LMNN is too slow to fit again. A model with regions fits on those too, and they come from every sample.
    is_refittable = all(view.settings.map == "whiten" for view in views) and not model.manifest.region_shards
    if is_small and is_refittable and find_multi_group_indices(training_set.records):
        return _score_folds(runner, model, views, training_set)
    return score_memory_bank(runner, model)


def score_memory_bank(runner: Runner, model: Model) -> HeldOutScores | None:
    """Score a balanced subset of the samples whose class has another group, under the model's own projections."""
    manifest = model.manifest
    records = list_records(model)
    candidates = find_multi_group_indices(records)
    if not candidates:
        return None
    queries_per_sample = max(manifest.recipe.views[name].count_vectors(queries=True) for name in manifest.views)
    count = min(_MAX_HELD_OUT_SAMPLES, _MAX_HELD_OUT_QUERIES // queries_per_sample)
    chosen = draw_balanced_indices([records[index].label for index in candidates], count, manifest.recipe.seed)
    indices = [candidates[index] for index in chosen]
    scores = score_held_out(runner, model, list(manifest.views), indices)

    def compute_ridge_scores(weighted: Manifest) -> FloatArray:
        # The regions of the training images need a classifier of their own.
        classifier = weighted.ridge_classifier if weighted.shards == manifest.shards else None
        changes = {"views": weighted.views, "ridge_classifier": classifier}
        weighted_model = replace(model, manifest=manifest.model_copy(update=changes))
        return compute_held_out_ridge_scores(runner, weighted_model, indices)

    return HeldOutScores(runner.join_bag("Calibrating", scores, ViewScores.from_parts), compute_ridge_scores)


def _score_folds(runner: Runner, model: Model, views: Sequence[View], training_set: TrainingSet) -> HeldOutScores:
    folds = _assign_folds(training_set.records, model.classes)
    selection = training_set.select_samples(range(len(training_set)))
    tasks = []
    for view in views:
        features = runner.create_task(partial(_load_features, view, selection))
        refit_fold = partial(_refit_fold, view, folds, model.manifest.views[view.name].neighbours)
        fold_tasks = [runner.create_task(partial(refit_fold, index), features) for index in range(folds.count_folds())]
        tasks.append(runner.create_task(partial(_join_folds, folds), fold_tasks))
    results = dict(zip((view.name for view in views), runner.compute_tasks("Calibrating", tasks), strict=True))
    is_held_out = folds.fold_indices >= 0
    view_scores = ViewScores(
        infos=[SampleInfo(label_index=label) for label in folds.labels[is_held_out].tolist()],
        view_names=list(results),
        values=np.stack([result.scores[is_held_out] for result in results.values()], axis=1),
        log_distances=np.stack([result.log_distances[is_held_out] for result in results.values()], axis=1),
        ridge_scores=np.full((is_held_out.sum(), len(model.classes)), np.nan, np.float32),
    )
    return HeldOutScores(view_scores, partial(_compute_fold_ridge_scores, folds, results))


def _assign_folds(records: Sequence[Record], classes: Sequence[str]) -> _Folds:
    """Give successive groups of a class to different folds."""
    candidates = sorted(find_multi_group_indices(records), key=lambda index: records[index].label)
    groups = dict.fromkeys(records[index].group for index in candidates)
    fold_by_group = {group: index % _FOLD_COUNT for index, group in enumerate(groups)}
    fold_indices = np.full(len(records), -1)
    fold_indices[candidates] = [fold_by_group[records[index].group] for index in candidates]
    class_indices = {label: index for index, label in enumerate(classes)}
    labels = np.array([class_indices[record.label] for record in records])
    return _Folds(labels, np.array([hash_group(record.group) for record in records]), fold_indices)


def _load_features(view: View, selection: Selection) -> Features:
    return Features.from_parts(list(load_selection(view, selection)))


def _refit_fold(view: View, folds: _Folds, neighbour_count: int, fold_index: int, features: Features) -> _RefittedView:
    """Fit a projection without one fold's groups. Only that fold's samples have scores."""
    settings = view.settings
    labels, groups, fold_indices = (values[features.sample_indices] for values in folds)
    is_query = np.isin(features.metadata[:, LEVEL], settings.get_levels(queries=True))
    sample_count = len(folds.labels)
    is_fitted = ~np.isin(groups, folds.groups[folds.fold_indices == fold_index])
    projection = fit_projection(settings, features.vectors[is_fitted], labels[is_fitted], view.seed)
    vectors = apply_projection(settings, projection, features.vectors)
    embeddings = average_by_sample(vectors[is_query], features.metadata[is_query], sample_count)

    is_scored = is_query & (fold_indices == fold_index)
    queries = vectors[is_scored]
    keys = find_nearest(queries, vectors, neighbour_count, groups=groups, excluded_groups=groups[is_scored])
    matches = match_queries(settings, queries, get_vector_indices(keys), vectors, labels, int(folds.labels.max()) + 1)
    scores, log_distances = score_samples(settings, matches, features.metadata[is_scored], sample_count)
    return _RefittedView(scores, log_distances, [embeddings])


def _join_folds(folds: _Folds, results: list[_RefittedView]) -> _RefittedView:
    indices = (folds.fold_indices, np.arange(len(folds.labels)))
    return _RefittedView(
        np.stack([result.scores for result in results])[indices],
        np.stack([result.log_distances for result in results])[indices],
        [*result.embeddings for result in results],
    )


def _compute_fold_ridge_scores(folds: _Folds, results: dict[str, _RefittedView], manifest: Manifest) -> FloatArray:
    class_count = len(manifest.classes)
    scores = np.zeros((len(folds.labels), class_count), np.float32)
    for fold_index in range(folds.count_folds()):
        embeddings = {name: result.embeddings[fold_index] for name, result in results.items()}
        joined = np.nan_to_num(join_view_embeddings(manifest, embeddings))
        is_in_fold = folds.fold_indices == fold_index
        arrays = fit_kernel_ridge(joined, folds.labels, folds.groups, class_count)
        scores[is_in_fold] = arrays["held_out_scores"][is_in_fold]
    return scores[folds.fold_indices >= 0]
