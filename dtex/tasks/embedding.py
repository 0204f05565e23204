"""One vector for each image."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray
from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.pooling import normalise_vectors
from dtex.model.reader import Model
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.queries import extract_queries, list_required_paths, select_feature_cache
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import select_readable
from dtex.storage.feature_cache import FeatureCache
from dtex.tasks.inputs import Dataset
from dtex.tasks.parameters import TilingParameters
from dtex.tasks.training.encoder import fit_encoder, open_scratch_directory
from dtex.tasks.unlabelled import scan_unlabelled


class Embedding(NamedTuple):
    """Vectors of shape (sample_count, dimensions), and for each sample the reason that it is unreadable, or None."""

    vectors: FloatArray
    error_messages: list[str | None]


class EmbeddedSamples(NamedTuple):
    """The result of `embed_dataset`, with an entry for each input or tile, in order.

    Attributes
    ----------
    samples : list of Sample
    vectors : ndarray of float32, shape (sample_count, dimensions)
        NaN for an unreadable sample.
    error_messages : list of str or None
    view_sizes : dict of str to int
        The number of columns of each view, in order.
    """

    samples: Sequence[Sample]
    vectors: FloatArray
    error_messages: list[str | None]
    view_sizes: dict[str, int]


def embed_dataset(
    runner: Runner, recipe: Recipe, dataset: Dataset, parameters: TilingParameters, model: Model | None = None
) -> EmbeddedSamples:
    """Embed samples with a model or, without one, with an encoder that is fitted on them.

    Parameters
    ----------
    runner : Runner
    recipe : Recipe
        Unused if there is a `model`.
    dataset : Dataset
        Its labels are ignored.
    parameters : TilingParameters
    model : Model, optional

    Returns
    -------
    EmbeddedSamples

    Raises
    ------
    InputError
        If no sample is readable.
    """
    recipe = model.manifest.recipe if model else recipe
    scanned = scan_unlabelled(runner, dataset.samples, recipe, parameters.tiles)
    batches = create_extraction_batches(select_readable(scanned), recipe)
    with open_scratch_directory(runner) as directory:
        model = model or fit_encoder(runner, directory, recipe, batches)
        embedding = embed_batches(runner, model, batches)

    late_messages = iter(embedding.error_messages)
    is_scanned = [isinstance(sample, ScannedSample) for sample in scanned]
    error_messages = [
        sample.error_message if isinstance(sample, UnreadableSample) else next(late_messages) for sample in scanned
    ]
    vectors = np.empty((len(scanned), embedding.vectors.shape[1]), np.float32)
    vectors[is_scanned] = embedding.vectors
    vectors[[bool(message) for message in error_messages]] = np.nan
    view_sizes = dict(zip(model.manifest.active_views, list_view_sizes(model), strict=True))
    return EmbeddedSamples(scanned, vectors, error_messages, view_sizes)


def embed_samples(runner: Runner, model: Model, samples: Sequence[Sample]) -> Embedding:
    """Concatenate each sample's normalised mean query in every active view, weighted as in the model.

    Parameters
    ----------
    runner : Runner
    model : Model
    samples : sequence of Sample
        At least one.

    Returns
    -------
    Embedding
        Its columns are those of `list_dimension_names`.
    """
    return embed_batches(runner, model, create_extraction_batches(samples, model.manifest.recipe))


def embed_batches(runner: Runner, model: Model, batches: Sequence[Batch]) -> Embedding:
    """Embed the batches' selected samples. Their features are cached under the keys that classification uses."""
    embed = partial(_embed_batch, model, select_feature_cache(runner, batches))
    with runner.require_paths(readable=list_required_paths(model, list_selected_samples(batches))):
        parts = compute_batches(runner, "Extracting features", embed, batches)
    return Embedding(np.concatenate([part.vectors for part in parts]), [*part.error_messages for part in parts])


def list_dimension_names(model: Model) -> list[str]:
    """Return the name of each column of an embedding: its view, and its index there."""
    views = model.manifest.views
    return [f"{name}_{index}" for name in model.manifest.active_views for index in range(views[name].dimensions)]


def list_view_sizes(model: Model) -> tuple[int, ...]:
    """Return the number of an embedding's columns that each active view has."""
    return tuple(model.manifest.views[name].dimensions for name in model.manifest.active_views)


def _embed_batch(model: Model, feature_cache: FeatureCache | None, batch: Batch) -> Embedding:
    queries = extract_queries(model, feature_cache, None, batch)
    by_view = []
    for name, features in queries.features.items():
        view = model.manifest.views[name]
        sums = np.zeros((len(queries.infos), view.dimensions), np.float32)
        np.add.at(sums, features.sample_indices, features.vectors)
        by_view.append(normalise_vectors(sums) * np.float32(view.weight**0.5))
    return Embedding(np.hstack(by_view), [info.error_message for info in queries.infos])
