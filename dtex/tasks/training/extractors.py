"""Fitting the feature extractors, which needs images but no labels."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, NamedArrays
from dtex.config.channels import Channels
from dtex.config.pixel_size import PixelSize
from dtex.config.recipe import Recipe
from dtex.errors import InputError, UnreadableImageError
from dtex.execution.batches import Batch
from dtex.execution.crash_isolation import isolate_crashes
from dtex.execution.runner import Runner
from dtex.features.extractor import FeatureExtractor
from dtex.features.pyramid import ImagePyramid
from dtex.features.registry import create_extractor, create_extractors
from dtex.images.value_range import Normalisation, merge_value_ranges
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter
from dtex.pipeline.extraction import View, get_model_views
from dtex.pipeline.reading import SampleReader, ScannedSample, create_reread_error
from dtex.pipeline.scanning import select_readable
from dtex.storage.feature_cache import compute_cache_key
from dtex.tasks.training.sampling import draw_balanced_indices

type Extractors = dict[str, FeatureExtractor]

_MAX_IMAGES = 256
_PARTITION_COUNT = 4


class _ReadingSettings(NamedTuple):
    """The parameters of a `SampleReader`."""

    normalisation: Normalisation
    channels: Channels | None
    pixel_size: PixelSize | None


def select_view_names(recipe: Recipe, has_colour: bool) -> list[str]:
    """Return the names of the views that apply to the training images."""
    names = [
        name for name, extractor in create_extractors(recipe).items() if has_colour or not extractor.requires_colour
    ]
    if not names:
        raise InputError(
            f"views={','.join(recipe.views)} needs colour, but every training image is grey; choose other views."
        )
    return names


def fit_views(
    runner: Runner, writer: ModelWriter, recipe: Recipe, samples: Sequence[ScannedSample], base: Model | None = None
) -> list[View]:
    """Choose the value range, fit each extractor, and write its arrays.

    Parameters
    ----------
    runner : Runner
    writer : ModelWriter
    recipe : Recipe
    samples : sequence of ScannedSample
    base : Model, optional
        The model that is being updated. Its arrays that do not depend on the images, such as a backbone's, are kept.

    Returns
    -------
    list of View
    """
    names = select_view_names(recipe, any(sample.has_colour for sample in samples))
    normalisation = Normalisation(merge_value_ranges(sample.value_range for sample in samples))
    base_views = get_model_views(base, list(base.manifest.views)) if base else []
    parts = {view.name: view.learned for view in base_views if not view.depends_on_training_set}

    extractors = {name: create_extractor(recipe.views[name], recipe.seed) for name in names if name not in parts}
    image_extractors = {name: extractor for name, extractor in extractors.items() if extractor.image_fitted_arrays}
    learned = _fit_without_images(
        runner, {name: extractors[name] for name in extractors.keys() - image_extractors.keys()}
    )
    if image_extractors and recipe.dictionary is not None:
        learned |= _reuse_arrays(recipe.dictionary, image_extractors)
    elif image_extractors:
        indices = draw_balanced_indices([sample.label for sample in samples], _MAX_IMAGES, recipe.seed)
        reading = _ReadingSettings(normalisation, recipe.channels, recipe.pixel_size)
        learned |= _load_or_fit(runner, image_extractors, [samples[index] for index in indices], reading)
    parts |= {name: writer.write(f"{name}-learned", learned.get(name, {})) for name in extractors}
    return [View.from_recipe(recipe, name, writer.directory, parts[name], normalisation) for name in names]


def _fit_without_images(runner: Runner, extractors: Extractors) -> dict[str, NamedArrays]:
    graphs = {name: extractor.build_fit_graph(runner, []) for name, extractor in extractors.items()}
    tasks = {name: task for name, task in graphs.items() if task is not None}
    return dict(zip(tasks, runner.compute_tasks("Preparing the extractors", list(tasks.values())), strict=True))


def _reuse_arrays(location: str, extractors: Extractors) -> dict[str, NamedArrays]:
    source = Model.open(location)
    learned = {}
    for name, extractor in extractors.items():
        if name not in source.manifest.views:
            raise InputError(f"dictionary={location!r} has no view {name}; give a model with the same preset.")
        source_settings = source.manifest.recipe.views[name]
        learned[name] = source.read(source.manifest.views[name].learned)
        key = extractor.find_incompatible_setting(source_settings, learned[name])
        if key:
            raise InputError(
                f"dictionary={location!r} was learned with another {key}; "
                f"add --set {name}.{key}={source_settings.model_dump()[key]}."
            )
    return learned


def _load_or_fit(
    runner: Runner, extractors: Extractors, samples: Sequence[ScannedSample], reading: _ReadingSettings
) -> dict[str, NamedArrays]:
    """Return each extractor's arrays, from the feature cache if an earlier job fitted them on the same samples."""
    contents = list(map(SampleReader(*reading).get_cache_identity, samples))
    keys = {}
    learned = {}
    for name, extractor in extractors.items():
        inputs = [extractor.settings.dump_extraction_settings(), extractor.seed, reading.normalisation, contents]
        keys[name] = {array: compute_cache_key("learned", array, *inputs) for array in extractor.image_fitted_arrays}
        entries = {array: runner.feature_cache.get(key) for array, key in keys[name].items()}
        if all(entries.values()):
            learned[name] = {array: entry[0] for array, entry in entries.items() if entry}

    missing = {name: extractor for name, extractor in extractors.items() if name not in learned}
    if missing:
        fitted = _fit_on_images(runner, missing, samples, reading)
        learned |= fitted
        if runner.crashing_paths.isdisjoint(sample.path for sample in samples):
            for name, arrays in fitted.items():
                for array, key in keys[name].items():
                    runner.feature_cache.put(key, arrays[array])
    return learned


@isolate_crashes
def _fit_on_images(
    runner: Runner, extractors: Extractors, samples: Sequence[ScannedSample], reading: _ReadingSettings
) -> dict[str, NamedArrays]:
    index_ranges = np.array_split(range(len(samples)), _PARTITION_COUNT)
    batches = [Batch.from_samples([samples[index] for index in indices]) for indices in index_ranges if len(indices)]
    draws = runner.map_batches(partial(_draw_training_vectors, extractors, reading, len(samples)), batches)
    partitions = draws.to_delayed(optimize_graph=False)
    tasks = [
        extractor.build_fit_graph(
            runner, [runner.create_task(partial(_select_view, name), part) for part in partitions]
        )
        for name, extractor in extractors.items()
    ]
    return dict(zip(extractors, runner.compute_tasks("Learning the dictionary", tasks), strict=True))


def _draw_training_vectors(
    extractors: Extractors, reading: _ReadingSettings, image_count: int, batch: Batch
) -> dict[str, list[FloatArray]]:
    draws: dict[str, list[FloatArray]] = {name: [] for name in extractors}
    samples = select_readable(batch.samples)
    for sample, image in zip(samples, SampleReader(*reading).read_pixels(samples), strict=True):
        if isinstance(image, UnreadableImageError):
            raise create_reread_error(sample, image)
        pyramid = ImagePyramid(image)
        for name, extractor in extractors.items():
            draws[name] += extractor.draw_training_vectors(pyramid, image_count, len(draws[name]) + 1)
    return draws


def _select_view(name: str, partition: list[dict[str, list[FloatArray]]]) -> list[FloatArray]:
    [draws] = partition
    return draws[name]
