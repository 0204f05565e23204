"""A pool: unlabelled samples, each with a vector that was fitted without labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtex.array_types import FloatArray, IntArray
from dtex.config.recipe import Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.batches import Batch, list_selected_samples
from dtex.execution.runner import Runner
from dtex.features.fingerprints import find_near_duplicates
from dtex.images.tiling import Tiling
from dtex.model.reader import Model
from dtex.pipeline.extraction import create_extraction_batches
from dtex.pipeline.reading import ScannedSample
from dtex.pipeline.scanning import select_readable, select_unreadable
from dtex.tasks.embedding import embed_batches, list_view_sizes
from dtex.tasks.training.encoder import fit_encoder, open_scratch_directory
from dtex.tasks.unlabelled import scan_unlabelled


class Pool(NamedTuple):
    """Unlabelled samples and their vectors. The vectors of two pools are not comparable.

    Attributes
    ----------
    samples : list of ScannedSample
        The readable samples, in input order and without labels.
    vectors : ndarray of float32, shape (sample_count, dimensions)
        Unit vectors.
    view_sizes : tuple of int
        The number of columns of each view.
    original_indices : ndarray of int64, shape (sample_count,)
        The index of each sample's earliest duplicate or near-duplicate, or its own.
    unreadable : list of UnreadableSample
    """

    samples: list[ScannedSample]
    vectors: FloatArray
    view_sizes: tuple[int, ...]
    original_indices: IntArray
    unreadable: list[UnreadableSample]


def build_pool(
    runner: Runner, recipe: Recipe, samples: Sequence[Sample], tiling: Tiling | None = None, model: Model | None = None
) -> Pool:
    """Scan samples, fit an encoder on some of them, and embed them all. Their features are cached.

    Parameters
    ----------
    runner : Runner
    recipe : Recipe
        Unused if there is a `model`.
    samples : sequence of Sample
        Their labels are ignored.
    tiling : Tiling, optional
    model : Model, optional
        A model whose extractors to use, so that classifying the pool with it extracts nothing again.

    Returns
    -------
    Pool

    Raises
    ------
    InputError
        If no sample is readable.
    """
    recipe = model.manifest.recipe if model else recipe
    scanned = scan_unlabelled(runner, samples, recipe, tiling)
    pool = embed_pool(runner, recipe, create_extraction_batches(select_readable(scanned), recipe), model)
    return pool._replace(unreadable=select_unreadable(scanned) + pool.unreadable)


def embed_pool(
    runner: Runner, recipe: Recipe, batches: Sequence[Batch[ScannedSample]], model: Model | None = None
) -> Pool:
    """Return the pool of the batches' selected samples, which have no labels. See `build_pool`."""
    with open_scratch_directory(runner) as directory:
        encoder = fit_encoder(runner, directory, recipe, batches, model)
        embedding = embed_batches(runner, encoder, batches)
    results = list(zip(list_selected_samples(batches), embedding.error_messages, strict=True))
    samples = [sample for sample, message in results if not message]
    unreadable = [sample.mark_unreadable(message) for sample, message in results if message]
    vectors = embedding.vectors[[not message for _, message in results]]
    return Pool(samples, vectors, list_view_sizes(encoder), find_original_indices(samples), unreadable)


def find_duplicate_pairs(samples: Sequence[ScannedSample]) -> dict[int, tuple[int, float]]:
    """Return, for each copy of an earlier sample, that sample's index and their similarity: 1 for equal content."""
    near_duplicates = find_near_duplicates([sample.fingerprint for sample in samples])
    pairs = {later: (earlier, round(min(similarity, 0.999), 3)) for earlier, later, similarity in near_duplicates}
    first_indices: dict[object, int] = {}
    for index, sample in enumerate(samples):
        first_index = first_indices.setdefault((sample.digest, sample.box), index)
        if first_index != index:
            pairs[index] = (first_index, 1.0)
    return pairs


def find_original_indices(samples: Sequence[ScannedSample]) -> IntArray:
    """Return the index of each sample's earliest duplicate or near-duplicate, or its own."""
    original_indices = np.arange(len(samples))
    for later, (earlier, _) in sorted(find_duplicate_pairs(samples).items()):
        original_indices[later] = original_indices[earlier]
    return original_indices


def find_similar(pool: Pool, index: int, count: int, candidates: Sequence[int] | None = None) -> list[int]:
    """Return up to `count` other samples, from `candidates` or the whole pool, the most similar to `index` first."""
    indices = np.setdiff1d(
        np.arange(len(pool.samples)) if candidates is None else np.array(candidates, np.int64), index
    )
    similarities = (pool.vectors @ pool.vectors[index])[indices]
    return indices[np.argsort(-similarities, kind="stable")[:count]].tolist()
