"""Choosing the samples of a pool that are most worth labelling next."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, IntArray
from dtex.classifiers.herding import select_representatives
from dtex.classifiers.label_inference import infer_labels
from dtex.classifiers.novelty import compute_novelties
from dtex.classifiers.self_training import UNLABELLED
from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.runner import Runner
from dtex.images.geometry import Box
from dtex.io.output_checks import get_suffix
from dtex.io.outputs import resolve_location
from dtex.model.reader import Model
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.classification import ClassificationParameters, classify_samples
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import Count, Parameters, TilingParameter
from dtex.tasks.pool import Pool, build_pool
from dtex.tasks.training.sampling import list_records

_LIST_SUFFIXES = (".csv", ".tsv", ".txt")
_MIN_WEIGHT = 0.05  # so that a confidently mislabelled cluster is still reached


class PoolPredictions(NamedTuple):
    """A prediction for each sample of a pool.

    Attributes
    ----------
    classes : list of str
    labels : ndarray of int64
        Indices into `classes`.
    confidences : ndarray of float64
    novelties : ndarray of float64
        From 0 to 1. Higher is less like every known class.
    is_unfamiliar : ndarray of bool
    is_inferred : ndarray of bool
        Whether self-training accepted the sample's predicted label.
    """

    classes: list[str]
    labels: IntArray
    confidences: DoubleArray
    novelties: DoubleArray
    is_unfamiliar: BoolArray
    is_inferred: BoolArray


class SuggestionParameters(Parameters):
    """The parameters of `suggest_samples`: the most samples to suggest, and the tiles to cut each image into."""

    count: Count
    tiles: TilingParameter = None


class Suggestions(NamedTuple):
    """The samples to label, the most valuable first, and those that could not be read."""

    samples: list[ScannedSample]
    unreadable: list[UnreadableSample]


class Suggestion(NamedTuple):
    """An image that is worth labelling.

    Attributes
    ----------
    path : str
        As it was given.
    input_index : int
        Its position among the inputs that were not excluded.
    box : Box or None
    """

    path: str
    input_index: int
    box: Box | None


def suggest_samples(
    runner: Runner,
    recipe: Recipe,
    dataset: Dataset,
    parameters: SuggestionParameters,
    model: Model | None = None,
    listed_samples: Sequence[Sample] = (),
) -> Suggestions:
    """Choose the samples to label next. None is labelled already, or a duplicate of a labelled or a chosen one.

    Parameters
    ----------
    runner : Runner
    recipe : Recipe
        If there is a `model`, only the seed is used.
    dataset : Dataset
        The pool. Its labels count only if it is a partly labelled list.
    parameters : SuggestionParameters
    model : Model, optional
        Its uncertain and unfamiliar samples are favoured, and those that it was given are labelled already.
        Without it, any other labels predict those of the pool.
    listed_samples : sequence of Sample
        Earlier suggestions. Those that have no label were skipped.

    Returns
    -------
    Suggestions

    Raises
    ------
    InputError
        If no sample is readable.
    """
    pool = build_pool(runner, recipe, dataset.samples, parameters.tiles, model)
    listed_labels = _match_samples(pool, [*_select_labelled_rows(dataset), *listed_samples])
    labels = {index: label for index, label in listed_labels.items() if label}
    labelled = set(labels)
    predictions = None
    if model:
        predictions = classify_pool(runner, model, pool)
        given_keys = {record.key for record in list_records(model) if not record.is_inferred}
        labelled |= {index for index, sample in enumerate(pool.samples) if (sample.digest, sample.box) in given_keys}
    elif labels:
        predictions = predict_pool(pool, labels, recipe.seed)
    indices = suggest_indices(pool, parameters.count, labelled, listed_labels, predictions, recipe.seed)
    return Suggestions([pool.samples[index] for index in indices], pool.unreadable)


def list_suggestions(dataset: Dataset, samples: Sequence[Sample]) -> list[Suggestion]:
    """Return the row of each suggested sample, which is one of the dataset's or a tile of one."""
    by_path = {sample.path: index for index, sample in enumerate(dataset.samples)}
    by_box = {(sample.path, sample.box): index for index, sample in enumerate(dataset.samples)}
    return [
        Suggestion(sample.name, by_box.get((sample.path, sample.box), by_path[sample.path]), sample.box)
        for sample in samples
    ]


def suggest_indices(
    pool: Pool,
    count: int,
    labelled: Collection[int] = (),
    skipped: Collection[int] = (),
    predictions: PoolPredictions | None = None,
    seed: int = 0,
) -> list[int]:
    """Choose samples that cover the pool, and most of all its uncertain and novel parts.

    Parameters
    ----------
    pool : Pool
    count : int
    labelled, skipped : collection of int
        Samples that are not chosen, and neither are their duplicates. A labelled one covers its neighbourhood.
    predictions : PoolPredictions, optional
        Without them, every sample has the same weight.
    seed : int

    Returns
    -------
    list of int
        Up to `count` indices, the most valuable first.
    """
    originals = pool.original_indices
    candidates = np.setdiff1d(originals, originals[[*labelled, *skipped]])
    weights = np.ones(len(originals), np.float32)
    if predictions:
        doubts = np.maximum(1 - predictions.confidences, predictions.is_unfamiliar)
        weights = (_MIN_WEIGHT + doubts).astype(np.float32)
    return select_representatives(pool.vectors, count, candidates, np.array(sorted(labelled), np.int64), weights, seed)


def predict_pool(pool: Pool, labels: Mapping[int, str], seed: int = 0) -> PoolPredictions:
    """Predict a pool's labels by guarded self-training on its vectors, without reading an image or writing a model.

    `labels` has at least one given label, by index in the pool. Those samples keep it, with a confidence of 1.
    """
    classes, given_labels = np.unique(np.array(list(labels.values()), object), return_inverse=True)
    label_indices = np.full(len(pool.samples), UNLABELLED)
    label_indices[list(labels)] = given_labels
    inference = infer_labels(pool.vectors, pool.view_sizes, label_indices, seed)
    return PoolPredictions(
        classes.tolist(),
        inference.labels,
        inference.confidences.astype(np.float64),
        inference.novelties.astype(np.float64),
        inference.is_unfamiliar,
        inference.is_inferred,
    )


def classify_pool(runner: Runner, model: Model, pool: Pool) -> PoolPredictions:
    """Classify a pool with a stored model."""
    decisions = classify_samples(runner, model, pool.samples, ClassificationParameters()).decisions
    inferred_keys = {record.key for record in list_records(model) if record.is_inferred}
    return PoolPredictions(
        model.classes,
        decisions.labels,
        np.nan_to_num(decisions.confidences),
        np.nan_to_num(compute_novelties(decisions.in_distribution_scores)),
        np.array([status == "unfamiliar" for status in decisions.statuses]),
        np.array([(sample.digest, sample.box) in inferred_keys for sample in pool.samples]),
    )


def _select_labelled_rows(dataset: Dataset) -> list[Sample]:
    """Return the labelled rows of a partly labelled list. Directory names and a column of predictions do not count."""
    labelled = [sample for sample in dataset.samples if sample.label]
    is_list = all(get_suffix(source) in _LIST_SUFFIXES for source in dataset.sources)
    return labelled if is_list and len(labelled) < len(dataset.samples) else []


def _match_samples(pool: Pool, samples: Sequence[Sample]) -> dict[int, str | None]:
    """Return the labels of `samples` by their index in the pool. A full image stands for each of its tiles."""
    resolve_path = cache(resolve_location)
    labels = {(resolve_path(sample.path), sample.box): sample.label for sample in samples}
    matches = {}
    for index, sample in enumerate(pool.samples if labels else ()):
        for key in (resolve_path(sample.path), None), (resolve_path(sample.path), sample.box):
            if key in labels:
                matches[index] = labels[key]
    return matches
