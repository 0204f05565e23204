"""An encoder: a model that is fitted without labels, and that serves only to embed images.

Each image stands in for a class, so whitening removes what varies among one image's regions and scales.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from dtex.config.recipe import Recipe
from dtex.execution.batches import Batch, list_selected_samples, select_samples
from dtex.execution.runner import Runner
from dtex.io.directory import Directory
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter, open_model_writer
from dtex.pipeline.extraction import View, create_extraction_batches
from dtex.pipeline.reading import ScannedSample, choose_probe_paths
from dtex.pipeline.scanning import adopt_image_settings, select_readable
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.assembly import write_memory_bank
from dtex.tasks.training.extractors import fit_views
from dtex.tasks.training.projections import fit_projections
from dtex.tasks.training.training_set import TrainingSet, extract_training_set
from dtex.tasks.unlabelled import create_empty_pool_error, scan_unlabelled

_MAX_FITTED_SAMPLES = 256
_SHRINKAGE_FACTOR = 0.1  # hundreds of images determine the covariance better than a few labelled ones do
_NO_LABEL = ""  # which no class can have


def train_encoder(
    runner: Runner, location: object, recipe: Recipe, dataset: Dataset, parameters: TilingParameters
) -> Model:
    """Scan samples, and fit an encoder on the readable ones. See `fit_encoder`."""
    scanned = scan_unlabelled(runner, dataset.samples, recipe, parameters.tiles)
    return fit_encoder(runner, location, recipe, create_extraction_batches(select_readable(scanned), recipe))


def fit_encoder(
    runner: Runner,
    location: object,
    recipe: Recipe,
    batches: Sequence[Batch[ScannedSample]],
    source: Model | None = None,
) -> Model:
    """Fit an encoder on a random subset of the batches' selected samples.

    Parameters
    ----------
    runner : Runner
    location : path or URL
        A new or empty directory.
    recipe : Recipe
    batches : sequence of Batch
        Of samples without labels.
    source : Model, optional
        A model of `recipe` whose active extractors are reused, so that the two share cached features.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If no sample of the subset has features.
    """
    samples = list_selected_samples(batches)
    indices = np.random.default_rng(recipe.seed).permutation(len(samples))[:_MAX_FITTED_SAMPLES]
    recipe = _adapt_recipe(recipe if source else adopt_image_settings(recipe, samples))
    with (
        open_model_writer(location) as writer,
        runner.require_paths(readable=choose_probe_paths(samples), writable=[writer.directory]),
    ):
        views = copy_views(writer, recipe, source) if source else fit_views(runner, writer, recipe, samples)
        views = [view for view in views if not source or view.name in source.manifest.active_views]
        training_set, unreadable = extract_training_set(
            runner, views, narrow_batches(batches, indices.tolist(), recipe)
        )
        if not training_set:
            raise create_empty_pool_error(unreadable)
        records = [record._replace(label=_NO_LABEL) for record in training_set.records]
        training_set = training_set.replace_records(records)
        instances = training_set.replace_records(record._replace(label=str(record.key)) for record in records)
        fitted_views = fit_projections(runner, writer, recipe, views, instances, TrainingSet())
        manifest = write_memory_bank(runner, writer, recipe, views, fitted_views, training_set, TrainingSet(), "str")
        total_weight = sum(view.weight for view in fitted_views.values())
        weights = {name: {"weight": view.weight / total_weight} for name, view in fitted_views.items()}
        return writer.commit_manifest(manifest.replace_views(**weights))


def is_encoder(model: Model) -> bool:
    """Return whether `fit_encoder` made this model."""
    return model.classes == [_NO_LABEL]


@contextlib.contextmanager
def open_scratch_directory(runner: Runner) -> Iterator[Directory]:
    """Yield a directory for a temporary model, which the workers can access, and delete it afterwards."""
    directory = runner.feature_cache.get_scratch_directory()
    try:
        yield directory
    finally:
        directory.remove()


def copy_views(writer: ModelWriter, recipe: Recipe, source: Model) -> list[View]:
    """Write the fitted extractors of `source` into another model, and return them with the settings of `recipe`."""
    manifest = source.manifest
    parts = {name: writer.write(f"{name}-learned", source.read(view.learned)) for name, view in manifest.views.items()}
    return [View.from_recipe(recipe, name, writer.directory, parts[name], manifest.normalisation) for name in parts]


def narrow_batches(
    batches: Sequence[Batch[ScannedSample]], indices: Sequence[int], recipe: Recipe
) -> list[Batch[ScannedSample]]:
    """Return batches of some of the selected samples, in their order. Shared batches keep their cached features."""
    narrowed = select_samples(batches, indices)
    return narrowed if batches[0].is_shared else create_extraction_batches(list_selected_samples(narrowed), recipe)


def _adapt_recipe(recipe: Recipe) -> Recipe:
    """LMNN needs labels, and unprojected vectors are too long for a large pool. The features stay the same."""
    views = {
        name: settings.model_copy(update={"map": "whiten", "shrinkage": _SHRINKAGE_FACTOR * settings.shrinkage})
        for name, settings in recipe.views.items()
    }
    return recipe.model_copy(update={"views": views, "index": "exact", "shards": "auto"})
