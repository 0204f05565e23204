"""Drawing a bounded number of feature vectors from the labelled blocks."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dtex.array_types import BoolArray, FloatArray, Int16Array, IntArray
from dtex.classifiers.pixels.novelty import NOVELTY_LEVEL, compute_texture_planes
from dtex.datasets.annotations import UNLABELLED
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.filter_bank.context import ContextFeatures
from dtex.features.greyscale import convert_to_grey
from dtex.io.directory import Directory
from dtex.pipeline.reading import SampleReader, create_reread_error
from dtex.storage.arrays import read_array, write_array
from dtex.tasks.segmentation.background import find_blank_pixels
from dtex.tasks.segmentation.pixels.blocks import BlockSet, LabelledBlock
from dtex.tasks.segmentation.pixels.features import BLANK_SIZE, FeaturePlan

_MAX_LABELLED_VECTORS = 48_000
_MIN_VECTORS_PER_CLASS = 500
_MAX_RANDOM_VECTORS = 6000
_STORED_FIELDS = ("vectors", "random_vectors", "descriptors")


class BlockContent(NamedTuple):
    """A block's pixels, features and labels. A transparent pixel is unlabelled."""

    pixels: FloatArray
    features: ContextFeatures
    labels: Int16Array


class BlockLoader(NamedTuple):
    """How a task turns a labelled block into features."""

    create_reader: Callable[[], SampleReader]
    plan: FeaturePlan

    def load_block(self, reader: SampleReader, block: LabelledBlock) -> BlockContent:
        """Read a block, or raise InputError if its image has become unreadable."""
        try:
            reader.open_source(block)  # crash isolation may have replaced the block with an unreadable sample
            pixels = reader.read_sample(block, block.block.extent.shape)
        except UnreadableImageError as error:
            raise create_reread_error(block, error) from None
        features = self.plan.compute_features(pixels, block.block.extent)
        labels = block.rasterise_labels()
        if features.is_transparent is not None:
            labels[features.is_transparent] = UNLABELLED
        return BlockContent(pixels, features, labels)


class PixelSample(NamedTuple):
    """Feature vectors of training pixels.

    Attributes
    ----------
    vectors : ndarray of float32, shape (vector_count, feature_count)
        Of labelled pixels.
    labels, folds : ndarray of int, shape (vector_count,)
    random_vectors : ndarray of float32, shape (random_count, feature_count)
        Of pixels that were drawn without regard to their labels.
    descriptors : ndarray of float32, shape (random_count, descriptor_length)
        The texture descriptors of those.
    has_blank : bool
        Whether a labelled pixel lies in a blank area.
    kinds : list of ndarray of int
        The `FeatureKind` of each level's features.
    """

    vectors: FloatArray
    labels: IntArray
    folds: IntArray
    random_vectors: FloatArray
    descriptors: FloatArray
    has_blank: bool
    kinds: list[IntArray]


class StoredSample(NamedTuple):
    """A `PixelSample` whose vectors are in scratch files, because a task graph should not carry so many bytes."""

    remainder: PixelSample
    directory: Directory
    digests: dict[str, str]

    def load_sample(self) -> PixelSample:
        """Return the sample with its vectors."""
        arrays: dict[str, Any] = {
            name: read_array(self.directory / name, digest)[0] for name, digest in self.digests.items()
        }
        return self.remainder._replace(**arrays)


@contextlib.contextmanager
def store_sample(runner: Runner, sample: PixelSample) -> Iterator[StoredSample]:
    """Write the sample's vectors where the workers can read them, and delete them afterwards."""
    directory = runner.feature_cache.get_scratch_directory()
    try:
        digests = {name: write_array(directory / name, getattr(sample, name)) for name in _STORED_FIELDS}
        omitted: dict[str, Any] = dict.fromkeys(_STORED_FIELDS)
        yield StoredSample(sample._replace(**omitted), directory, digests)
    finally:
        directory.remove_ignoring_errors()


def sample_pixels(runner: Runner, loader: BlockLoader, block_set: BlockSet, seed: int) -> PixelSample:
    """Draw about equally many pixels for each class, and share each class's pixels equally among its blocks."""
    class_quota = max(_MAX_LABELLED_VECTORS // block_set.pixel_counts.shape[1], _MIN_VECTORS_PER_CLASS)
    quotas = -(-class_quota // np.count_nonzero(block_set.pixel_counts, axis=0))
    random_count = -(-_MAX_RANDOM_VECTORS // len(block_set.blocks))
    sample_batch = partial(_sample_batch, loader, quotas, random_count, seed)
    results = compute_batches(runner, "Extracting the pixels' features", sample_batch, create_batches(block_set.blocks))
    return _concatenate_samples(list(chain.from_iterable(results)))


def _concatenate_samples(samples: Sequence[PixelSample]) -> PixelSample:
    *arrays, has_blank, kinds = zip(*samples, strict=True)
    vectors, labels, folds, random_vectors, descriptors = map(np.concatenate, arrays)
    return PixelSample(vectors, labels, folds, random_vectors, descriptors, any(has_blank), kinds[0])


def _sample_batch(
    loader: BlockLoader, quotas: IntArray, random_count: int, seed: int, batch: Batch[LabelledBlock]
) -> list[PixelSample]:
    reader = loader.create_reader()
    return [
        _sample_block(block, loader.load_block(reader, block), quotas, random_count, seed) for block in batch.samples
    ]


def _sample_block(
    block: LabelledBlock, content: BlockContent, quotas: IntArray, random_count: int, seed: int
) -> PixelSample:
    pixels, features, labels = content
    generator = np.random.default_rng([seed, block.index])
    is_labelled = labels != UNLABELLED
    class_pixels = [
        _draw_pixels(generator, labels == label, int(quotas[label])) for label in np.unique(labels[is_labelled])
    ]
    ys, xs = np.hstack([np.empty((2, 0), np.int64), *class_pixels])
    grey = convert_to_grey(pixels)
    is_in_core = np.zeros(labels.shape, bool)
    is_in_core[block.block.inner_core.slices] = True
    random_ys, random_xs = _draw_pixels(generator, is_in_core & ~np.isnan(grey), random_count)
    return PixelSample(
        vectors=features.sample_vectors(ys, xs),
        labels=labels[ys, xs].astype(np.int64),
        folds=block.assign_folds(labels)[ys, xs].astype(np.int64),
        random_vectors=features.sample_vectors(random_ys, random_xs),
        descriptors=compute_texture_planes(features)[:, random_ys >> NOVELTY_LEVEL, random_xs >> NOVELTY_LEVEL].T,
        has_blank=bool(find_blank_pixels(grey, BLANK_SIZE)[is_labelled].any()),
        kinds=features.kinds,
    )


def _draw_pixels(generator: np.random.Generator, mask: BoolArray, max_count: int) -> IntArray:
    """Return the rows and the columns of up to `max_count` distinct pixels of `mask`."""
    indices = np.flatnonzero(mask)
    if len(indices) > max_count:
        indices = np.sort(generator.choice(indices, max_count, replace=False))
    return np.array(np.unravel_index(indices, mask.shape))
