"""Fitting the views' weights, the temperature and the score percentiles, from held-out training samples."""

from dataclasses import replace
from functools import partial
from math import log

import numpy as np

from dtex.array_types import DoubleArray
from dtex.classifiers.fusion import compute_prior_temperature, fit_region_temperature, fit_temperature, fit_weights
from dtex.classifiers.novelty import compute_score_percentiles, estimate_score_percentiles
from dtex.classifiers.rotation_pairs import find_rotation_pairs
from dtex.execution.runner import Runner
from dtex.features.registry import create_extractor
from dtex.model.manifest import Calibration, Manifest
from dtex.model.memory_bank import LoadedShard, query_shard
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter
from dtex.pipeline.scoring import ViewScores, adjust_scores, fuse_log_distances, fuse_views
from dtex.tasks.training.held_out import HeldOutScores, score_memory_bank
from dtex.tasks.training.regions import get_region_model
from dtex.tasks.training.ridge_classifier import add_ridge_classifier

# Regions of one image are more alike than two images of one class, whose scores are lower by about this factor.
_REGION_SCORE_FACTOR = 0.8
_REGION_DISTANCE_FACTOR = 2.0  # and whose distances are larger by this one


def calibrate_model(runner: Runner, writer: ModelWriter, model: Model, held_out: HeldOutScores | None) -> Model:
    """Return the model with its rotation-equivalent pairs, view weights, ridge classifier and calibration.

    If no sample is held out, because no class has a second group, the weights stay at their priors, and regions of
    the training samples are held out instead.
    """
    manifest = model.manifest.model_copy(update={"rotation_pairs": tuple(_find_rotation_pairs(runner, model))})
    weights = np.array([manifest.recipe.views[name].weight for name in manifest.views])
    if held_out:
        scores = held_out.view_scores
        weights = fit_weights(adjust_scores(manifest, scores), scores.label_indices, weights)
    # Rounding keeps the optimiser's last digits, which vary by processor, out of the model.
    weights = (weights / weights.sum()).round(4)
    changes = {name: {"weight": weight} for name, weight in zip(manifest.views, weights.tolist(), strict=True)}
    model = add_ridge_classifier(runner, writer, replace(model, manifest=manifest.replace_views(**changes)))

    calibration = Calibration(temperature=compute_prior_temperature(len(model.classes)) / 2)
    uses_regions = held_out is None
    held_out = held_out or score_memory_bank(runner, get_region_model(replace(model, manifest=manifest)))
    if held_out:
        scores = held_out.view_scores
        if model.manifest.ridge_classifier:
            scores = scores._replace(ridge_scores=held_out.compute_ridge_scores(model.manifest))
        calibration = _fit_calibration(model.manifest, scores, uses_regions)
    return replace(model, manifest=model.manifest.model_copy(update={"calibration": calibration}))


def _fit_calibration(manifest: Manifest, scores: ViewScores, uses_regions: bool) -> Calibration:
    labels = scores.label_indices
    log_distances = fuse_log_distances(manifest, scores)
    log_distances = log_distances[~np.isnan(log_distances)]
    median_log_distance = round(float(np.median(log_distances)), 4) if len(log_distances) else None
    calibration = Calibration(median_log_distance=median_log_distance)
    fused = fuse_views(manifest.model_copy(update={"calibration": calibration}), scores)
    undiscounted_scores = fuse_views(manifest, scores).in_distribution_scores
    score_factor = 1.0
    if uses_regions:
        score_factor = _REGION_SCORE_FACTOR
        fields = {"temperature": fit_region_temperature(fused.values, labels), "held_out_regions": len(labels)}
        if median_log_distance is not None:
            median_log_distance = round(median_log_distance + log(_REGION_DISTANCE_FACTOR), 4)
    else:
        class_size = float(np.median(list(manifest.classes.values())))
        fields = {"temperature": fit_temperature(fused.values, labels, class_size), "held_out_count": len(labels)}
    return Calibration.model_validate(
        fields
        | {
            "median_log_distance": median_log_distance,
            "in_distribution_percentiles": estimate_score_percentiles(score_factor * fused.in_distribution_scores),
            "undiscounted_percentiles": estimate_score_percentiles(score_factor * undiscounted_scores),
            "label_scores": compute_score_percentiles(score_factor * fused.values[np.arange(len(labels)), labels]),
        }
    )


def _find_rotation_pairs(runner: Runner, model: Model) -> list[tuple[int, int]]:
    """Compare the class means under the texture views that depend on rotation with those under the others."""
    extractors = {name: create_extractor(model.manifest.recipe.views[name]) for name in model.manifest.views}
    names = [name for name, extractor in extractors.items() if extractor.is_illumination_invariant]
    oriented_names = [name for name in names if not extractors[name].is_rotation_invariant]
    invariant_names = [name for name in names if extractors[name].is_rotation_invariant]
    if not oriented_names or not invariant_names:
        return []
    shard_indices = range(len(model.manifest.shards))
    tasks = [
        runner.reduce_tasks(sum, [runner.create_task(partial(_sum_shard, model, name, i)) for i in shard_indices])
        for name in names
    ]
    sums = runner.compute_tasks("Comparing the classes", tasks)
    means = {name: total[:, :-1] / np.maximum(total[:, -1:], 1) for name, total in zip(names, sums, strict=True)}
    oriented_means, invariant_means = (
        np.hstack([means[name] for name in group]) / len(group) ** 0.5 for group in (oriented_names, invariant_names)
    )
    return find_rotation_pairs(oriented_means, invariant_means)


def _sum_shard(model: Model, view_name: str, shard_index: int) -> DoubleArray:
    sum_by_class = partial(_sum_by_class, model.manifest.shards[shard_index].size, len(model.classes))
    return query_shard(model, view_name, shard_index, sum_by_class)


def _sum_by_class(sample_count: int, class_count: int, shard: LoadedShard) -> DoubleArray:
    """Return the sum of each class's vectors in a shard, with their count in a last column."""
    vectors = shard.select_features(np.arange(sample_count)).vectors
    order = np.argsort(shard.labels, kind="stable")
    labels, starts, counts = np.unique(shard.labels[order], return_index=True, return_counts=True)
    sums = np.zeros((class_count, vectors.shape[1] + 1))
    sums[labels, :-1] = np.add.reduceat(vectors[order], starts, dtype=np.float64)
    sums[labels, -1] = counts
    return sums
