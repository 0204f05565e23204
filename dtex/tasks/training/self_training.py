"""Extending a model with the labels that guarded self-training infers for a pool of unlabelled samples."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from dtex.classifiers.graph import MAX_GRAPH_SAMPLES
from dtex.classifiers.label_inference import INFERRED_FRACTION, Prior, infer_labels, match_confidence
from dtex.classifiers.self_training import UNLABELLED
from dtex.datasets.samples import UnreadableSample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.runner import Runner
from dtex.images.geometry import compute_resampled_shape
from dtex.model.manifest import Manifest
from dtex.model.reader import Model
from dtex.model.records import Record, format_inferred_group_id
from dtex.pipeline.decisions import DecisionRule
from dtex.pipeline.extraction import View
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.thumbnails import compute_thumbnails
from dtex.tasks.classification import classify_batches
from dtex.tasks.embedding import embed_batches, list_view_sizes
from dtex.tasks.pool import find_original_indices
from dtex.tasks.training.encoder import fit_encoder, narrow_batches, open_scratch_directory
from dtex.tasks.training.sampling import draw_balanced_indices
from dtex.tasks.training.training_set import TrainingSet, extract_training_set

_MAX_INFERRED_SAMPLES = 2000  # bounds the model's size, and the time that it takes to classify


class InferredSamples(NamedTuple):
    """The outcome of self-training.

    Attributes
    ----------
    batches : list of Batch
        They select the pool's samples to train on. Empty if there is a `refusal_reason`.
    labels : list of str
        The label of each selected sample.
    refusal_reason : str or None
    unreadable : list of UnreadableSample
        The pool's samples that had no features.
    pool_batches : list of Batch
        The part of the pool that self-training used.
    familiar_indices : list of int
        Its distinct samples that are probably of a known class.
    expected_accuracy : float
        Their mean confidence in self-training, which is calibrated on given labels that it did not see.
    """

    batches: list[Batch[ScannedSample]]
    labels: list[str]
    refusal_reason: str | None
    unreadable: list[UnreadableSample]
    pool_batches: Sequence[Batch[ScannedSample]] = ()
    familiar_indices: Sequence[int] = ()
    expected_accuracy: float = 1.0


def infer_samples(
    runner: Runner,
    model: Model,
    given_batches: Sequence[Batch[ScannedSample]],
    pool_batches: Sequence[Batch[ScannedSample]],
    *,
    is_update: bool,
) -> InferredSamples:
    """Choose samples of a pool to train on, and their labels. Each sample's features are extracted once.

    Parameters
    ----------
    runner : Runner
    model : Model
        Trained on `given_batches` alone.
    given_batches, pool_batches : sequence of Batch
        The pool's samples have no labels. Those that duplicate a given sample, or each other, are left out.
    is_update : bool
        Whether the pool is a model's inferred samples. Dropping the least certain again would shrink it at each update.

    Returns
    -------
    InferredSamples
    """
    recipe = model.manifest.recipe
    pool_batches = _draw_pool_subset(model, pool_batches)
    if not pool_batches:
        return InferredSamples([], [], "the unlabelled images are far larger than the labelled ones; give --tiles", [])
    batches = [*given_batches, *pool_batches]
    samples = list_selected_samples(batches)
    given_count = len(list_selected_samples(given_batches))
    with open_scratch_directory(runner) as directory:
        encoder = fit_encoder(runner, directory, recipe, batches, model)
        vectors, error_messages = embed_batches(runner, encoder, batches)
    rule = DecisionRule.from_manifest(model.manifest, return_probabilities=True)
    decisions = classify_batches(runner, model, batches, rule)

    positions = np.arange(len(samples))
    is_distinct = (positions < given_count) | (find_original_indices(samples) == positions)
    indices = np.flatnonzero(is_distinct & [not message for message in error_messages])
    class_indices = {None: UNLABELLED} | {label: index for index, label in enumerate(model.classes)}
    labels = np.array([class_indices[samples[index].label] for index in indices])
    is_unfamiliar = np.array([status != "ok" for status in decisions.statuses])
    prior = Prior(np.nan_to_num(decisions.probabilities[indices]).astype(np.float32), is_unfamiliar[indices])
    fraction = 1.0 if is_update else INFERRED_FRACTION
    inference = infer_labels(vectors[indices], list_view_sizes(encoder), labels, recipe.seed, prior, fraction)

    inferred = np.flatnonzero(inference.is_inferred)
    inferred = inferred[draw_balanced_indices(inference.labels[inferred].tolist(), _MAX_INFERRED_SAMPLES, recipe.seed)]
    pool_results = zip(samples[given_count:], error_messages[given_count:], strict=True)
    unreadable = [sample.mark_unreadable(message) for sample, message in pool_results if message]
    if not len(inferred):
        return InferredSamples([], [], inference.refusal_reason or "no new image resembles a known class", unreadable)
    is_familiar = (labels == UNLABELLED) & ~inference.is_unfamiliar
    return InferredSamples(
        batches=narrow_batches(batches, indices[inferred].tolist(), recipe),
        labels=[model.classes[label] for label in inference.labels[inferred]],
        refusal_reason=None,
        unreadable=unreadable,
        pool_batches=pool_batches,
        familiar_indices=(indices[is_familiar] - given_count).tolist(),
        expected_accuracy=float(inference.confidences[is_familiar].mean()),
    )


def correct_confidence(runner: Runner, model: Model, inferred: InferredSamples) -> Manifest:
    """Return the manifest of a self-trained model, with its confidence on the pool lowered to the expected accuracy.

    Ordinary calibration is optimistic here: a held-out sample is matched with the samples that took its label.
    """
    rule = DecisionRule.from_manifest(model.manifest, return_probabilities=True)
    probabilities = classify_batches(runner, model, inferred.pool_batches, rule).probabilities
    factor = match_confidence(np.nan_to_num(probabilities[list(inferred.familiar_indices)]), inferred.expected_accuracy)
    calibration = model.manifest.calibration
    calibration = calibration.model_copy(update={"temperature": round(factor * calibration.temperature, 2)})
    return model.manifest.model_copy(update={"calibration": calibration})


def extract_inferred_set(
    runner: Runner, views: Sequence[View], inferred: InferredSamples, *, has_thumbnails: bool
) -> TrainingSet:
    """Extract the training features of inferred samples, and mark their records."""
    samples = list_selected_samples(inferred.batches)
    thumbnails = compute_thumbnails(runner, samples) if has_thumbnails else ()
    training_set, _ = extract_training_set(runner, views, inferred.batches, thumbnails)
    labels = {(sample.digest, sample.box): label for sample, label in zip(samples, inferred.labels, strict=True)}
    return training_set.replace_records(_mark_inferred(record, labels[record.key]) for record in training_set.records)


def _mark_inferred(record: Record, label: str) -> Record:
    return record._replace(label=label, group=format_inferred_group_id(*record.key), is_inferred=True)


def _draw_pool_subset(model: Model, batches: Sequence[Batch[ScannedSample]]) -> list[Batch[ScannedSample]]:
    """Draw as many samples as self-training uses, from those that the model would not classify in tiles."""
    manifest = model.manifest
    indices = np.flatnonzero([not _is_oversized(manifest, sample) for sample in list_selected_samples(batches)])
    drawn_indices = np.random.default_rng(manifest.recipe.seed).permutation(indices)[:MAX_GRAPH_SAMPLES]
    return narrow_batches(batches, drawn_indices.tolist(), manifest.recipe)


def _is_oversized(manifest: Manifest, sample: ScannedSample) -> bool:
    try:
        shape = compute_resampled_shape(sample.shape, sample.pixel_size, manifest.recipe.pixel_size)
    except UnreadableImageError:  # extraction reports it
        return False
    return manifest.tile is not None and prod(shape) > manifest.tile.max_untiled_area
