"""Choosing a pixel classifier's features and smoothing, by how well it maps held-out strokes or images."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from dtex.array_types import BoolArray, DoubleArray, IntArray
from dtex.classifiers.pixels.perceptron import Perceptron
from dtex.classifiers.pixels.smoothing import choose_classes
from dtex.classifiers.pixels.training import add_class_priors, fit_perceptron
from dtex.config.pixel_recipe import PixelRecipe
from dtex.datasets.annotations import UNLABELLED
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.backbone.token_planes import TOKEN_LEVEL
from dtex.features.filter_bank.context import FeatureKind
from dtex.model.pixel_manifest import FeatureSelection, Validation
from dtex.tasks.segmentation.pixels.blocks import FOLD_COUNT, BlockSet, LabelledBlock
from dtex.tasks.segmentation.pixels.sampling import BlockLoader, PixelSample, StoredSample

_CONTEXTS = (2, 4, 8, 16, 32)
_SMOOTHINGS = (0.0, 2.0, 6.0, 12.0, 18.0)
_VALIDATION_STEP_COUNT = 200
_MAX_VALIDATION_PIXELS = 3_000_000
# Strokes lie inside regions, so a candidate's mean IoU is adjusted for what they do not show. A wide context displaces
# boundaries. Smoothing mends the other pixels, but more than the least merges regions whose classes are ambiguous.
_PENALTY_PER_LEVEL = 0.007
_BONUS_PER_SMOOTHING_PIXEL = 0.001
_PENALTY_PER_AMBIGUOUS_PIXEL = ((0.8, 1.0), (0.005, 0.0))  # at two values of the best mean IoU


class Choice(NamedTuple):
    """The chosen settings, and their validation result unless a class could not be held out or there was no choice."""

    features: FeatureSelection
    smoothing: float
    validation: Validation | None


def list_feature_selections(recipe: PixelRecipe) -> list[FeatureSelection]:
    """Return the candidates that a recipe allows."""
    contexts = _CONTEXTS if recipe.context == "auto" else [recipe.context]
    orientations = [False, True] if recipe.oriented == "auto" else [recipe.oriented]
    return [
        FeatureSelection(context=context, is_oriented=is_oriented, has_tokens=has_tokens)
        for has_tokens, is_oriented, context in product([False, True], orientations, contexts)
        if not has_tokens or (recipe.backbone and context >= 2**TOKEN_LEVEL)
    ]


def list_smoothings(recipe: PixelRecipe) -> Sequence[float]:
    """Return the candidates that a recipe allows, in ascending order."""
    return _SMOOTHINGS if recipe.smoothing == "auto" else [recipe.smoothing]


def fit_selection(
    selection: FeatureSelection, rows: BoolArray | slice, step_count: int, seed: int, sample: PixelSample
) -> Perceptron:
    """Fit a perceptron to some rows of a sample. It takes every feature up to the selection's coarsest level."""
    level_kinds = sample.kinds[: selection.max_level + 1]
    kinds = np.concatenate(level_kinds)
    is_used = selection.is_oriented | (kinds != FeatureKind.ORIENTED_RESPONSE)
    is_used &= selection.has_tokens | (kinds != FeatureKind.TOKEN)
    vectors = sample.vectors[rows, : len(kinds)]
    perceptron = fit_perceptron(vectors, sample.labels[rows], level_kinds, is_used, step_count=step_count, seed=seed)
    return add_class_priors(perceptron, sample.random_vectors)


def choose_settings(
    runner: Runner, recipe: PixelRecipe, loader: BlockLoader, block_set: BlockSet, sample: StoredSample
) -> Choice:
    """Cross-validate every candidate that the recipe allows, and return the best."""
    selections = list_feature_selections(recipe)
    smoothings = list_smoothings(recipe)
    if len(selections) == len(smoothings) == 1:
        return Choice(selections[0], smoothings[0], None)
    class_count = block_set.pixel_counts.shape[1]
    has_fold = np.zeros((class_count, FOLD_COUNT), bool)
    has_fold[sample.remainder.labels, sample.remainder.folds] = True
    # A class with one stroke stays in every training set. It is still scored, so that no chosen smoothing erases it.
    is_held_out = has_fold.sum(axis=1) > 1
    perceptrons = _fit_folds(runner, selections, sample, is_held_out, recipe.seed)
    validator = _Validator(loader, selections, smoothings, perceptrons, class_count)
    batches = create_batches(_choose_validation_blocks(block_set))
    confusions = compute_batches(runner, "Choosing the context and the smoothing", validator.count_confusions, batches)
    scores = _compute_mean_iou(np.sum(confusions, axis=0))
    selection_index, smoothing_index = _find_best_candidate(scores, selections, smoothings)
    validation = Validation(unit=block_set.unit, mean_iou=scores[selection_index, smoothing_index])
    return Choice(selections[selection_index], smoothings[smoothing_index], validation if is_held_out.all() else None)


def _fit_folds(
    runner: Runner, selections: Sequence[FeatureSelection], sample: StoredSample, is_held_out: BoolArray, seed: int
) -> list[list[Perceptron]]:
    """Return, for each fold, each selection's perceptron without that fold."""
    sample_task = runner.create_task(sample.load_sample)
    tasks = []
    for fold, selection in product(range(FOLD_COUNT), selections):
        rows = (sample.remainder.folds != fold) | ~is_held_out[sample.remainder.labels]
        fit = partial(fit_selection, selection, rows, _VALIDATION_STEP_COUNT, seed)
        tasks.append(runner.create_task(fit, sample_task))
    perceptrons = runner.compute_tasks("Fitting the candidates", tasks)
    return [perceptrons[fold * len(selections) : (fold + 1) * len(selections)] for fold in range(FOLD_COUNT)]


def _choose_validation_blocks(block_set: BlockSet) -> list[LabelledBlock]:
    """Return a bounded number of blocks, with one for each class at least, that are spread over the set."""
    blocks = block_set.blocks
    stride = -(-sum(prod(block.block.extent.shape) for block in blocks) // _MAX_VALIDATION_PIXELS)
    indices = set(range(0, len(blocks), stride))
    for class_counts in block_set.pixel_counts.T:
        if not class_counts[list(indices)].any():
            indices.add(int(class_counts.argmax()))
    return [blocks[index] for index in sorted(indices)]


class _Validator(NamedTuple):
    loader: BlockLoader
    selections: Sequence[FeatureSelection]
    smoothings: Sequence[float]
    perceptrons: list[list[Perceptron]]
    class_count: int

    def count_confusions(self, batch: Batch[LabelledBlock]) -> IntArray:
        """Return the counts of shape (selection_count, smoothing_count, true class, predicted class)."""
        class_count = self.class_count
        counts = np.zeros((len(self.selections), len(self.smoothings), class_count**2), np.int64)
        reader = self.loader.create_reader()
        for block in batch.samples:
            _, features, labels = self.loader.load_block(reader, block)
            folds = block.assign_folds(labels)
            is_labelled = labels != UNLABELLED
            for fold in np.unique(folds[is_labelled]):
                pixel_indices = np.nonzero(is_labelled & (folds == fold))
                row_offsets = class_count * labels[pixel_indices].astype(np.int64)
                for index, (selection, perceptron) in enumerate(
                    zip(self.selections, self.perceptrons[fold], strict=True)
                ):
                    probabilities = perceptron.compute_probabilities(features.levels[: selection.max_level + 1])
                    for smoothing, cell_counts in zip(self.smoothings, counts[index], strict=True):
                        predictions = choose_classes(probabilities, smoothing)[pixel_indices]
                        cell_counts += np.bincount(row_offsets + predictions, minlength=class_count**2)
        return counts.reshape(*counts.shape[:2], class_count, class_count)


def _compute_mean_iou(confusions: IntArray) -> DoubleArray:
    """Average over the classes that have scored pixels."""
    intersections = confusions.diagonal(axis1=2, axis2=3)
    true_counts = confusions.sum(axis=3)
    unions = true_counts + confusions.sum(axis=2) - intersections
    return (intersections / np.maximum(unions, 1)).sum(axis=2) / np.maximum(np.count_nonzero(true_counts, axis=2), 1)


def _find_best_candidate(
    scores: DoubleArray, selections: Sequence[FeatureSelection], smoothings: Sequence[float]
) -> tuple[int, int]:
    levels = np.array([selection.max_level for selection in selections])
    radii = np.array(smoothings)
    adjusted = scores - _PENALTY_PER_LEVEL * levels[:, None] + _BONUS_PER_SMOOTHING_PIXEL * radii
    adjusted -= np.interp(scores.max(), *_PENALTY_PER_AMBIGUOUS_PIXEL) * np.maximum(radii - _SMOOTHINGS[1], 0)
    return divmod(int(adjusted.argmax()), len(smoothings))
