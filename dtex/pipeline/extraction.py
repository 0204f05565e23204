"""One task's work on its batch: decode, compute local codes, pool and cache. Local codes never leave the task."""

import contextlib
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt
from typing import NamedTuple, Self

import numpy as np

from dtex.array_types import FloatArray
from dtex.config.channels import Channels
from dtex.config.pixel_size import PixelSize
from dtex.config.recipe import Recipe
from dtex.config.views import ViewSettings
from dtex.datasets.samples import Sample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.features.extractor import FeatureExtractor
from dtex.features.pyramid import ImagePyramid, ImageStack
from dtex.features.registry import create_extractor, get_unfitted_extractor
from dtex.features.transparency import has_transparency
from dtex.features.vectors import METADATA_COLUMN_COUNT, SAMPLE, SCALE, Features
from dtex.images.errors import ImageAccessError
from dtex.images.value_range import Normalisation
from dtex.io.directory import Directory
from dtex.model.lru_cache import PROCESS_CACHE, read_cached_part
from dtex.model.manifest import Part
from dtex.model.reader import Model
from dtex.pipeline.large_images import divide_file_samples
from dtex.pipeline.reading import SampleReader, SampleShapes, ScannedSample
from dtex.pipeline.scanning import check_max_area, check_min_size
from dtex.storage.feature_cache import FeatureCache, compute_cache_key

_MAX_BATCH_BYTES = 32_000_000
_MAX_PENDING_PIXELS = (
    400_000  # of the decoded images that await extraction; their pyramids stay in the processor's cache
)
_SCALE_TOLERANCE = 1.2  # a quarter of an octave


class SampleInfo(NamedTuple):
    """The pixel statistics of one sample, or its extraction error.

    Attributes
    ----------
    error_message : str or None
        Why the sample has no features.
    is_grey, is_blank : bool
    brightness : float
        That of the brightest part, from 0 to 1.
    label_index : int
        The sample's class if it is one of a model's own, and otherwise -1.
    is_decoded : bool
        Whether the error arose after decoding, because the sample is too small or too transparent.
    oversized_shape : SampleShapes or None
        The shapes of a sample that was skipped, to be classified in tiles.
    is_mostly_transparent : bool
    """

    error_message: str | None = None
    is_grey: bool = False
    is_blank: bool = False
    brightness: float = 0.0
    label_index: int = -1
    is_decoded: bool = False
    oversized_shape: SampleShapes | None = None
    is_mostly_transparent: bool = False

    @classmethod
    def from_pyramid(cls, pyramid: ImagePyramid) -> Self:
        """Describe a readable sample."""
        return cls.from_stack(pyramid.stack)[0]

    @classmethod
    def from_stack(cls, stack: ImageStack) -> list[Self]:
        """Describe each image of a stack."""
        is_grey = stack.images.ndim == 3
        is_mostly_transparent = not stack.is_opaque and bool(np.isnan(stack.grey).mean() > 0.5)
        return [
            cls(is_grey=is_grey, is_blank=is_blank, brightness=brightness, is_mostly_transparent=is_mostly_transparent)
            for is_blank, brightness in zip(stack.find_blank_images().tolist(), stack.brightnesses, strict=True)
        ]


class BatchFeatures(NamedTuple):
    """The selected samples of a batch, numbered from 0. One with an error has no features in any view."""

    infos: list[SampleInfo]
    features: dict[str, Features]


@dataclass(frozen=True)
class View:
    """A fitted extractor, by reference to its stored arrays, so that it is cheap to send to a worker.

    Attributes
    ----------
    name : str
    settings : ViewSettings
    seed : int
    directory : Directory
        The model that holds `learned`.
    learned : Part
    normalisation : Normalisation
    depends_on_training_set : bool
        Whether `learned` was fitted on this model's training images.
    channels : tuple of int or None
    pixel_size : PixelSize or None
        Those of the recipe.
    """

    name: str
    settings: ViewSettings
    seed: int
    directory: Directory
    learned: Part
    normalisation: Normalisation
    depends_on_training_set: bool
    channels: Channels | None = None
    pixel_size: PixelSize | None = None

    @classmethod
    def from_recipe(
        cls, recipe: Recipe, name: str, directory: Directory, learned: Part, normalisation: Normalisation
    ) -> Self:
        """Create the view `name` of `recipe`."""
        settings = recipe.views[name]
        is_fitted_here = recipe.dictionary is None and bool(get_unfitted_extractor(settings).image_fitted_arrays)
        return cls(
            name,
            settings,
            recipe.seed,
            directory,
            learned,
            normalisation,
            is_fitted_here,
            recipe.channels,
            recipe.pixel_size,
        )

    def create_reader(self) -> SampleReader:
        """Return a reader that gives samples' pixels as this view's model sees them."""
        return SampleReader(self.normalisation, self.channels, self.pixel_size)

    def get_extractor(self) -> FeatureExtractor:
        """Return the fitted extractor, which each process loads once."""
        key = (self.settings, self.seed, *self.learned.digests.values())
        return PROCESS_CACHE.get(key, self._load_extractor, lambda extractor: extractor.memory_bytes)

    def _load_extractor(self) -> FeatureExtractor:
        return create_extractor(self.settings, self.seed, read_cached_part(self.directory, self.learned))


def get_model_views(model: Model, names: Sequence[str]) -> list[View]:
    """Return the views of `model` that have these names."""
    manifest = model.manifest
    return [
        View.from_recipe(manifest.recipe, name, model.directory, manifest.views[name].learned, manifest.normalisation)
        for name in names
    ]


def compute_max_batch_size(recipe: Recipe) -> int:
    """Return the number of samples whose features one task should hold."""
    float_count = sum(
        settings.count_vectors(queries=False) * get_unfitted_extractor(settings).nominal_length
        for settings in recipe.views.values()
    )
    return max(1, _MAX_BATCH_BYTES // (4 * float_count))


def create_extraction_batches[S: Sample](samples: Sequence[S], recipe: Recipe) -> list[Batch[S]]:
    """Divide samples into the batches that `extract_features` takes."""
    # Thumbnails would only enlarge the graph.
    samples = [
        replace(sample, thumbnail=b"") if isinstance(sample, ScannedSample) and sample.thumbnail else sample
        for sample in samples
    ]
    return create_batches(samples, compute_max_batch_size(recipe), divide_file_samples)


def extract_features(
    feature_cache: FeatureCache | None,
    views: Sequence[View],
    batch: Batch,
    *,
    queries: bool,
    max_area: int | None = None,
    reader: SampleReader | None = None,
) -> BatchFeatures:
    """Return a batch's unprojected features, from the cache where it has them.

    Parameters
    ----------
    feature_cache : FeatureCache or None
        None neither reads nor writes a cache.
    views : sequence of View
    batch : Batch
    queries : bool
        Whether only the query levels are needed. A cached entry may have more.
    max_area : int, optional
        A sample of more pixels, after resampling, is not decoded, and only its `oversized_shape` is set.
    reader : SampleReader, optional
        A reader for the views' model that may already hold the batch's files.

    Returns
    -------
    BatchFeatures
    """
    reader = reader or views[0].create_reader()
    oversized_shapes = _find_oversized_samples(reader, batch, max_area) if max_area else {}
    entries = [_CacheEntry(view, batch, queries, oversized_shapes) for view in views]
    missing_entries = _load_entries(feature_cache, reader, batch, entries) if feature_cache else entries
    is_repeatable = _extract_samples(reader, batch, missing_entries)
    # A file that failed now may be readable next time.
    if feature_cache and is_repeatable:
        feature_cache.directory.map_requests(lambda entry: entry.save_to(feature_cache), missing_entries)

    infos = []
    new_indices = {}
    for new_index, index in enumerate(batch.selected_indices):
        if index in oversized_shapes:
            infos.append(SampleInfo(oversized_shape=oversized_shapes[index]))
            continue
        view_infos = [entry.infos[index] for entry in entries]
        infos.append(next((info for info in view_infos if info.error_message), view_infos[0]))
        if not infos[-1].error_message:
            new_indices[index] = new_index
    return BatchFeatures(infos, {entry.view.name: entry.select_features(new_indices) for entry in entries})


def select_resolved_scales(features: Features, settings: ViewSettings, shapes: SampleShapes) -> Features:
    """Drop the scales at which an enlarged image shows interpolation and not texture. The coarsest always remains."""
    enlargement = sqrt(prod(shapes.resampled) / prod(shapes.original))
    if enlargement <= 1 or not len(features.vectors):
        return features
    scales = features.metadata[:, SCALE]
    max_scale = _SCALE_TOLERANCE * max(1, *settings.scales) / enlargement
    return features.select_vectors(scales <= max(max_scale, float(scales.min())))


def _find_oversized_samples(reader: SampleReader, batch: Batch, max_area: int) -> dict[int, SampleShapes]:
    """Return the shapes of the selected samples of more than `max_area` pixels, by their index in the batch."""
    oversized_shapes = {}
    for index in batch.selected_indices:
        with contextlib.suppress(UnreadableImageError):  # extraction reports it
            shapes = reader.get_shapes(batch.samples[index])
            if prod(shapes.resampled) > max_area:
                oversized_shapes[index] = shapes
    return oversized_shapes


def _load_entries(
    feature_cache: FeatureCache, reader: SampleReader, batch: Batch, entries: Sequence[_CacheEntry]
) -> list[_CacheEntry]:
    """Fill the entries that the cache has, and return the others."""
    content_keys = {
        indices: compute_cache_key([reader.get_cache_identity(batch.samples[index]) for index in indices])
        for indices in {entry.sample_indices for entry in entries}
    }
    is_loaded = feature_cache.directory.map_requests(
        lambda entry: entry.load_from(feature_cache, content_keys[entry.sample_indices]), entries
    )
    return [entry for entry, is_entry_loaded in zip(entries, is_loaded, strict=True) if not is_entry_loaded]


class _StackKey(NamedTuple):
    """What the samples of one stack have in common."""

    image_shape: tuple[int, ...]
    shapes: SampleShapes
    entries: tuple[_CacheEntry, ...]
    transparent_index: int | None  # a transparent image is a stack of its own


def _extract_samples(reader: SampleReader, batch: Batch, entries: Sequence[_CacheEntry]) -> bool:
    """Fill the entries, and return whether every error among them is due to an image's content."""
    is_repeatable = True
    pending: dict[_StackKey, dict[int, FloatArray]] = {}
    pending_pixel_count = 0
    first_uniform_indices: dict[Hashable, int] = {}  # the tiles of an empty background are all equal
    original_indices = {}
    for index, sample_entries in _group_entries_by_sample(entries).items():
        sample = batch.samples[index]
        try:
            uniform_colour = reader.find_uniform_colour(sample)
            shapes = reader.get_shapes(sample)
            check_max_area(shapes)
            uniform_key = (uniform_colour, shapes, sample_entries)
            if uniform_colour is not None and uniform_key in first_uniform_indices:
                original_indices[index] = first_uniform_indices[uniform_key]
                continue
            image = reader.read_sample(sample)
            first_uniform_indices[uniform_key] = index
        except UnreadableImageError as error:
            is_repeatable &= not isinstance(error, ImageAccessError)
            for entry in sample_entries:
                entry.infos[index] = SampleInfo(str(error))
            continue
        key = _StackKey(image.shape, shapes, sample_entries, index if has_transparency(image) else None)
        pending.setdefault(key, {})[index] = image
        del image  # so that a large one is freed before the next is decoded
        pending_pixel_count += prod(shapes.resampled)
        if pending_pixel_count >= _MAX_PENDING_PIXELS:
            _extract_pending(pending)
            pending_pixel_count = 0
    _extract_pending(pending)
    for entry in entries:
        entry.join_tables(original_indices)
    return is_repeatable


def _group_entries_by_sample(entries: Sequence[_CacheEntry]) -> dict[int, tuple[_CacheEntry, ...]]:
    """Return the entries that need each sample, by its index in the batch, in ascending order."""
    indices = sorted({*entry.positions for entry in entries})
    return {index: tuple([entry for entry in entries if index in entry.positions]) for index in indices}


def _extract_pending(pending: dict[_StackKey, dict[int, FloatArray]]) -> None:
    """Remove each stack's images, by their index in the batch, and add their features to its entries."""
    while pending:
        key, images = pending.popitem()
        indices = list(images)
        stack = ImageStack(np.stack(list(images.values())) if len(images) > 1 else images[indices[0]][None])
        images.clear()
        for entry in key.entries:
            entry.extractor.start_stack(stack)
        infos = SampleInfo.from_stack(stack)
        for entry in key.entries:
            try:
                entry.add_features(indices, infos, _extract_view(entry, stack, key.shapes))
            except UnreadableImageError as error:
                entry.infos |= dict.fromkeys(indices, SampleInfo(str(error), is_decoded=True))


def _extract_view(entry: _CacheEntry, stack: ImageStack, shapes: SampleShapes) -> Features:
    extractor = entry.extractor
    check_min_size(shapes, extractor.min_size)
    features = select_resolved_scales(extractor.extract_stack(stack, entry.levels), extractor.settings, shapes)
    if not len(features.vectors):
        raise UnreadableImageError("too little of the image is opaque")
    return features


class _CacheEntry:
    """One view's features for some samples of a batch, as the cache keeps them: in float16, with the metadata first."""

    def __init__(self, view: View, batch: Batch, queries: bool, skipped_indices: Container[int]) -> None:
        serves_all_trials = batch.is_shared and not view.depends_on_training_set
        indices = range(len(batch.samples)) if serves_all_trials else batch.selected_indices
        self.view = view
        self.levels = view.settings.get_levels(queries=queries and not serves_all_trials)
        self.sample_indices = tuple(index for index in indices if index not in skipped_indices)
        self.positions = {index: position for position, index in enumerate(self.sample_indices)}
        self.infos: dict[int, SampleInfo] = {}  # by index in the batch
        self._key = ""
        self._table = np.empty((0, METADATA_COLUMN_COUNT), np.float16)
        self._stack_tables: list[np.ndarray] = []

    @cached_property
    def extractor(self) -> FeatureExtractor:
        """The view's fitted extractor."""
        return self.view.get_extractor()

    def load_from(self, feature_cache: FeatureCache, content_key: str) -> bool:
        """Fill the entry from the cache, given the key of its samples' content, and return whether it is complete."""
        if not self.sample_indices:
            return True
        self._key = self._compute_key(content_key)
        cached = feature_cache.get(self._key)
        if cached:
            self._table, infos = cached
            self.infos = {index: SampleInfo(*info) for index, info in zip(self.sample_indices, infos, strict=True)}
        return bool(cached)

    def save_to(self, feature_cache: FeatureCache) -> None:
        """Write an entry that `load_from` did not find."""
        feature_cache.put(self._key, self._table, [self.infos[index] for index in self.sample_indices])

    def add_features(self, indices: list[int], infos: list[SampleInfo], features: Features) -> None:
        """Add the features of a stack, whose images have these indices in the batch."""
        table = np.concatenate([features.metadata, features.vectors], axis=1, dtype=np.float16)
        table[:, SAMPLE] = np.array([self.positions[index] for index in indices])[features.sample_indices]
        self._stack_tables.append(table)
        self.infos.update(zip(indices, infos, strict=True))

    def join_tables(self, original_indices: dict[int, int]) -> None:
        """Order the features by sample. Each key of `original_indices` is a sample that equals an extracted one."""
        table = np.concatenate(self._stack_tables or [self._table])
        self._stack_tables.clear()
        copies = []
        for index in original_indices.keys() & self.positions.keys():
            self.infos[index] = self.infos[original_indices[index]]
            copies.append(table[table[:, SAMPLE] == self.positions[original_indices[index]]])
            copies[-1][:, SAMPLE] = self.positions[index]
        if copies:
            table = np.concatenate([table, *copies])
        self._table = table[np.argsort(table[:, SAMPLE], kind="stable")]

    def select_features(self, new_indices: dict[int, int]) -> Features:
        """Return the features of the samples in `new_indices`, which maps their indices in the batch to new ones."""
        vectors = self._table[:, METADATA_COLUMN_COUNT:].astype(np.float32)
        metadata = self._table[:, :METADATA_COLUMN_COUNT].astype(np.float32)
        sample_indices = np.array([new_indices.get(index, -1) for index in self.sample_indices], np.int64)
        return Features(vectors, metadata).reindex_samples(sample_indices)

    def _compute_key(self, content_key: str) -> str:
        view = self.view
        fitted_state = [view.seed, view.learned.digests, view.normalisation]
        return compute_cache_key(
            "features", view.settings.dump_extraction_settings(), fitted_state, self.levels, content_key
        )
