"""Classifying images: dtex's main job."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from dask.bag import Bag

from dtex.array_types import IntArray
from dtex.datasets.samples import Sample
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.crash_isolation import join_built_bag
from dtex.execution.runner import Runner
from dtex.execution.waves import WAVE_FILE_COUNT, Wave, join_waves, split_into_waves
from dtex.model.reader import Model
from dtex.pipeline.batch_scores import ScoringJob, score_batches
from dtex.pipeline.decisions import DecisionRule, Decisions, predict_labels
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.large_images import (
    MIN_LARGE_PIXELS,
    CopiedImages,
    order_by_band,
    prepare_boxed_images,
    prepare_large_images,
)
from dtex.pipeline.oversized import OversizedSample, group_oversized_samples
from dtex.pipeline.queries import list_required_paths, select_feature_cache
from dtex.pipeline.scanning import scan_samples
from dtex.pipeline.score_cache import ScoreCache
from dtex.pipeline.tile_decisions import combine_tiles
from dtex.tasks.parameters import Parameters, Rate, TilingParameter

_TITLE = "Classifying"


class ClassificationParameters(Parameters):
    """The parameters of `classify_samples`.

    Attributes
    ----------
    tiles : Tiling or None
        Gives a decision for each tile, in place of one for each sample.
    unfamiliar : float or None
        The false-positive rate of the unfamiliar status, or None for the model's.
    return_probabilities : bool
        Whether to keep every class's probability.
    """

    tiles: TilingParameter = None
    unfamiliar: Rate | None = None
    return_probabilities: bool = False


class Classification(NamedTuple):
    """The samples, which are the inputs or their tiles, and the decision on each."""

    samples: Sequence[Sample]
    decisions: Decisions


class _Classifier:
    """The stages of one job. With `score_cache` it keeps the batches' scores, and otherwise their features."""

    def __init__(self, runner: Runner, model: Model, rule: DecisionRule, score_cache: ScoreCache | None = None) -> None:
        self._runner = runner
        self._model = model
        self._rule = rule
        self._score_cache = score_cache

    def build_decisions(self, batches: Sequence[Batch]) -> Bag:
        """Return the bag of `Decisions`. A sample that is much larger than the training samples is left undecided."""
        tile = self._model.manifest.tile
        job = self._create_job(batches, tile.max_untiled_area if tile else None)
        return score_batches(self._runner, job, batches, partial(predict_labels, self._rule))

    def decide_oversized(self, samples: Sequence[Sample], decisions: Decisions) -> None:
        """Classify the undecided samples in tiles, and replace their entries in `decisions`."""
        for group in group_oversized_samples(self._model.manifest, decisions.oversized_shapes):
            indices = [oversized.sample_index for oversized in group]
            decisions.replace_samples(indices, self._classify_in_tiles(samples, group))

    def _create_job(self, batches: Sequence[Batch], max_area: int | None) -> ScoringJob:
        return ScoringJob(self._model, self._score_cache or select_feature_cache(self._runner, batches), max_area)

    def _classify_in_tiles(self, samples: Sequence[Sample], group: Sequence[OversizedSample]) -> Decisions:
        runner = self._runner
        recipe = self._model.manifest.recipe
        images = {oversized.sample_index: samples[oversized.sample_index] for oversized in group}
        large_indices = [
            oversized.sample_index
            for oversized in group
            if images[oversized.sample_index].box or prod(oversized.shape) > MIN_LARGE_PIXELS
        ]
        with runner.tiled_copies.limit_lifetime():
            large_images = prepare_large_images(runner, [images[index] for index in large_indices], recipe.channels)
            images |= dict(zip(large_indices, large_images, strict=True))
            tiles_by_sample = [oversized.split_sample(images[oversized.sample_index]) for oversized in group]
            boxes = [[tile.box for tile in tiles if tile.box] for tiles in tiles_by_sample]
            batches = create_extraction_batches([*tiles for tiles in tiles_by_sample], recipe)
            build_scores = partial(score_batches, runner, self._create_job(batches, None), batches)
            return join_built_bag(runner, f"{_TITLE} in tiles", build_scores, partial(combine_tiles, self._rule, boxes))


def classify_batches(runner: Runner, model: Model, batches: Sequence[Batch], rule: DecisionRule) -> Decisions:
    """Return a decision on each selected sample. One that is much larger than the training samples is tiled."""
    samples = list_selected_samples(batches)
    classifier = _Classifier(runner, model, rule)
    with runner.require_paths(readable=list_required_paths(model, samples)):
        decisions = join_built_bag(runner, _TITLE, partial(classifier.build_decisions, batches), Decisions.from_parts)
        classifier.decide_oversized(samples, decisions)
    return decisions


def classify_samples(
    runner: Runner, model: Model, samples: Sequence[Sample], parameters: ClassificationParameters
) -> Classification:
    """Label samples with a model.

    Parameters
    ----------
    runner : Runner
    model : Model
    samples : sequence of Sample
        At least one.
    parameters : ClassificationParameters

    Returns
    -------
    Classification
        In input order. An unreadable sample has that status, and raises nothing.
    """
    parts = list(stream_classifications(runner, model, samples, parameters))
    return Classification([*part.samples for part in parts], Decisions.from_parts([part.decisions for part in parts]))


def stream_classifications(
    runner: Runner, model: Model, samples: Sequence[Sample], parameters: ClassificationParameters
) -> Generator[Classification]:
    """Yield the result of `classify_samples` in consecutive parts, and hold only a few of them at a time."""
    rule = DecisionRule.from_manifest(
        model.manifest, parameters.unfamiliar, return_probabilities=parameters.return_probabilities
    )
    # Features would serve another model too, but take hundreds of times the space.
    score_cache = None
    if len(samples) > WAVE_FILE_COUNT and samples[0].array is None:
        score_cache = ScoreCache.from_manifest(runner.feature_cache, model.manifest)
        runner.has_cached_features = True
    classifier = _Classifier(runner, model, rule, score_cache)
    waves = _prepare_waves(runner, model, samples, parameters, classifier)
    with (
        runner.require_paths(readable=list_required_paths(model, samples)),
        contextlib.closing(join_waves(runner, _TITLE, waves, Decisions.from_parts)) as results,
    ):
        for (wave_samples, order), decisions in results:
            classifier.decide_oversized([wave_samples[index] for index in order], decisions)
            yield Classification(wave_samples, _select_decisions(decisions, np.argsort(order)))


def _prepare_waves(
    runner: Runner,
    model: Model,
    samples: Sequence[Sample],
    parameters: ClassificationParameters,
    classifier: _Classifier,
) -> Iterator[Wave[tuple[Sequence[Sample], list[int]]]]:
    """Yield each wave. Its subject is its samples or their tiles, and the order in which its batches have them."""
    recipe = model.manifest.recipe
    copied_images: CopiedImages = {}
    for inputs in split_into_waves(samples):
        if recipe.channels:  # reports read the samples without the model
            inputs = [replace(sample, channels=sample.channels or recipe.channels) for sample in inputs]
        wave_samples: Sequence[Sample]
        if parameters.tiles:
            wave_samples = scan_samples(runner, inputs, recipe, parameters.tiles, fingerprints=False)
        else:
            wave_samples = prepare_boxed_images(runner, inputs, recipe.channels, copied_images)
        order = order_by_band(wave_samples)
        batches = create_extraction_batches([wave_samples[index] for index in order], recipe)
        yield Wave((wave_samples, order), len(inputs) / len(samples), partial(classifier.build_decisions, batches))


def _select_decisions(decisions: Decisions, indices: IntArray) -> Decisions:
    columns: list[Any] = [
        [column[index] for index in indices] if isinstance(column, list) else column[indices] for column in decisions
    ]
    return type(decisions)(*columns)
