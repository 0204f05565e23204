"""Training an anomaly detector: sample vectors, fit mixtures, and calibrate the scores on held-out images."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil, prod
from typing import NamedTuple

import numpy as np

import dtex
from dtex.classifiers.anomaly.detector import Detector
from dtex.classifiers.anomaly.distances import Distances, Mixtures
from dtex.classifiers.anomaly.holdout import (
    TrainingVectors,
    compute_held_out_distances,
    fit_mixtures,
    sample_vectors,
)
from dtex.classifiers.anomaly.levels import LevelFeatures
from dtex.config.anomaly import AnomalyRecipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import InputError, UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.images.geometry import scale_box
from dtex.images.value_range import Normalisation, merge_value_ranges
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.reader import Model
from dtex.model.writer import check_writable, open_model_writer
from dtex.pipeline.reading import SampleReader, ScannedSample, choose_probe_paths, create_reread_error
from dtex.pipeline.scanning import adopt_image_settings, scan_for_blocks, select_readable, select_unreadable
from dtex.tasks.anomaly.detection import BLOCK_LAYOUT, fits_one_task
from dtex.tasks.anomaly.labels import check_only_good

_VECTOR_COUNT = 24_000  # of all the tiles together
_FOLD_COUNT = 5
_MAX_TILES = 2000
_MAX_CALIBRATION_TILES = 200
_MAX_CALIBRATION_PIXELS = 50_000_000  # their distances take 1.5 bytes each
_MIN_RELIABLE_HELD_OUT = 5

_logger = logging.getLogger(__name__)


class AnomalyTrainingResult(NamedTuple):
    """The committed model, and the samples that were left out."""

    model: Model[AnomalyManifest]
    unreadable: list[UnreadableSample]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Tile(ScannedSample):
    """A training image, or a block of a large one."""

    index: int
    fold: int
    pixel_count: int  # at the model's pixel size


class _FeatureReader(NamedTuple):
    normalisation: Normalisation
    recipe: AnomalyRecipe
    has_colour: bool

    def read_features(self, batch: Batch[_Tile]) -> Iterator[tuple[_Tile, LevelFeatures]]:
        """Yield each tile that has an opaque pixel, with its features."""
        reader = SampleReader(self.normalisation, self.recipe.channels, self.recipe.pixel_size)
        for tile, pixels in zip(batch.samples, reader.read_pixels(batch.samples), strict=True):
            if isinstance(pixels, UnreadableImageError):
                raise create_reread_error(tile, pixels)
            features = LevelFeatures(pixels, has_colour=self.has_colour)
            if features.is_opaque.any():
                yield tile, features


def train_anomaly_model(
    runner: Runner, location: object, recipe: AnomalyRecipe, samples: Sequence[Sample]
) -> AnomalyTrainingResult:
    """Train on good images, leaving out those that cannot be read.

    Parameters
    ----------
    runner : Runner
    location : path or URL
        A new or empty directory, or a model to replace.
    recipe : AnomalyRecipe
    samples : sequence of Sample
        Good images of one surface or several. Those of a group are held out together.

    Returns
    -------
    AnomalyTrainingResult

    Raises
    ------
    InputError
        If `location` cannot be written, the labels show that some images are not good, or none is readable.
    """
    check_only_good(samples)
    check_writable(location)
    scanned = scan_for_blocks(runner, samples, recipe)
    readable = select_readable(scanned)
    unreadable = select_unreadable(scanned)
    if not readable:
        reason = f"{unreadable[0]}: {unreadable[0].error_message}"
        raise InputError(f"No training image is readable ({reason}); give at least one good image.")
    recipe = adopt_image_settings(recipe, readable)
    normalisation = Normalisation(merge_value_ranges(sample.value_range for sample in readable))
    tiles = _create_tiles(readable, recipe)
    colour_tiles = [tile for tile in tiles if tile.has_colour]

    with runner.require_paths(readable=choose_probe_paths(readable)):
        grey, held_out_count = _fit_detector(runner, _FeatureReader(normalisation, recipe, has_colour=False), tiles)
        colour = None
        if 2 * len(colour_tiles) >= len(tiles):
            colour, _ = _fit_detector(runner, _FeatureReader(normalisation, recipe, has_colour=True), colour_tiles)
    if held_out_count < _MIN_RELIABLE_HELD_OUT:
        _logger.warning(
            "The threshold is approximate, because few images could be held out (%d); ten or more make it reliable.",
            held_out_count,
        )
    with open_model_writer(location) as writer:
        manifest = AnomalyManifest(
            written_by=f"dtex {dtex.__version__}",
            recipe=recipe,
            normalisation=normalisation,
            image_count=len(readable),
            held_out_count=held_out_count,
            grey_detector=writer.write("grey", grey.convert_to_arrays()),
            colour_detector=writer.write("colour", colour.convert_to_arrays()) if colour else None,
        )
        return AnomalyTrainingResult(writer.commit_manifest(manifest), unreadable)


def _select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def _create_tiles(samples: Sequence[ScannedSample], recipe: AnomalyRecipe) -> list[_Tile]:
    """Divide large images, and deal the groups into folds. The tiles of the only group count as groups."""
    parts = []
    for sample in samples:
        shapes = SampleReader(pixel_size=recipe.pixel_size).get_shapes(sample)
        if fits_one_task(shapes):
            parts.append((sample, prod(shapes.resampled)))
            continue
        for block in BLOCK_LAYOUT.compute_blocks(shapes.resampled):
            box = scale_box(block.core, shapes.resampled, shapes.original)
            parts.append((sample.crop_to_box(box), prod(block.core.shape)))
    parts = _select_evenly(parts, _MAX_TILES)
    groups: list[object] = [part.group_id for part, _ in parts]
    if len(set(groups)) == 1:
        groups = [(part.digest, part.box) for part, _ in parts]
    folds = {group: index % _FOLD_COUNT for index, group in enumerate(dict.fromkeys(groups))}
    return [
        part.convert_to(_Tile, index=index, fold=folds[group], pixel_count=pixel_count)
        for index, ((part, pixel_count), group) in enumerate(zip(parts, groups, strict=True))
    ]


def _fit_detector(runner: Runner, reader: _FeatureReader, tiles: Sequence[_Tile]) -> tuple[Detector, int]:
    """Return a detector, and the number of tiles that were held out whole to calibrate it."""
    sample_batch = partial(_sample_batch, reader, ceil(_VECTOR_COUNT / len(tiles)))
    vectors = dict(
        chain.from_iterable(compute_batches(runner, "Sampling features", sample_batch, create_batches(tiles)))
    )
    tiles = [tile for tile in tiles if tile.index in vectors]
    if not tiles:
        raise InputError("Every pixel of the training images is transparent; give images with opaque pixels.")

    folds = sorted({tile.fold for tile in tiles})
    folds = folds if len(folds) > 1 else []
    fit = partial(fit_mixtures, component_count=reader.recipe.components, seed=reader.recipe.seed)
    fits = [partial(fit, list(vectors.values()), half=half) for half in (None, 0, 1)]
    fits += [partial(fit, [vectors[tile.index] for tile in tiles if tile.fold != fold]) for fold in folds]
    fitted = runner.compute_tasks("Fitting mixtures", list(map(runner.create_task, fits)))

    mean_pixel_count = sum(tile.pixel_count for tile in tiles) / len(tiles)
    tiles = _select_evenly(tiles, min(_MAX_CALIBRATION_TILES, ceil(_MAX_CALIBRATION_PIXELS / mean_pixel_count)))
    score_batch = partial(_score_held_out_batch, reader, fitted[1:3], dict(zip(folds, fitted[3:], strict=True)))
    held_out = [*part for part in compute_batches(runner, "Calibrating", score_batch, create_batches(tiles))]
    distances = [tile_distances for tile_distances, _ in held_out]
    held_out_count = sum(is_whole for _, is_whole in held_out)
    return Detector.from_held_out(fitted[0], distances, held_out_count, has_colour=reader.has_colour), held_out_count


def _sample_batch(reader: _FeatureReader, max_count: int, batch: Batch[_Tile]) -> list[tuple[int, TrainingVectors]]:
    return [
        (tile.index, sample_vectors(features, max_count, np.random.default_rng([reader.recipe.seed, tile.index])))
        for tile, features in reader.read_features(batch)
    ]


def _score_held_out_batch(
    reader: _FeatureReader,
    half_mixtures: Sequence[Mixtures],
    mixtures_by_fold: Mapping[int, Mixtures],
    batch: Batch[_Tile],
) -> list[tuple[Distances, bool]]:
    return [
        compute_held_out_distances(features, half_mixtures, mixtures_by_fold.get(tile.fold))
        for tile, features in reader.read_features(batch)
    ]
