"""Training samples whose unprojected features can be loaded: from the feature cache, or from a model's memory bank."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from operator import attrgetter, methodcaller
from typing import NamedTuple, Protocol, Self

import cv2
import numpy as np

from dtex.array_types import IntArray
from dtex.classifiers.projection import invert_projection
from dtex.config.pixel_size import PixelSize
from dtex.datasets.samples import UnreadableSample
from dtex.execution.batches import Batch
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.pyramid import ImagePyramid
from dtex.features.vectors import SAMPLE, Features
from dtex.images.geometry import compute_resampled_shape
from dtex.model.lru_cache import read_cached_part
from dtex.model.memory_bank import get_shard_records, query_shard
from dtex.model.reader import Model
from dtex.model.records import Record, SampleStatistics, read_thumbnails
from dtex.pipeline.extraction import SampleInfo, View, compute_max_batch_size, extract_features
from dtex.pipeline.reading import ScannedSample, create_reread_error
from dtex.redaction import redact_url
from dtex.storage.feature_cache import FeatureCache


class FeatureSource(Protocol):
    """Some samples' features, by reference, so that a task can load them."""

    def load_features(self, view: View) -> Features:
        """Return one view's unprojected features, with the samples numbered from 0."""


@dataclass(frozen=True)
class _CachedBatch:
    feature_cache: FeatureCache
    batch: Batch
    readable_indices: tuple[int, ...]

    def load_features(self, view: View) -> Features:
        infos, features = extract_features(self.feature_cache, [view], self.batch, queries=False)
        for index in self.readable_indices:
            if infos[index].error_message:
                raise create_reread_error(self.batch.selected_samples[index], infos[index].error_message)
        return features[view.name].reindex_samples(_number_selection(len(infos), self.readable_indices))


@dataclass(frozen=True)
class _ShardSlice:
    model: Model
    shard_index: int
    sample_indices: tuple[int, ...]

    def load_features(self, view: View) -> Features:
        manifest = self.model.manifest
        new_indices = _number_selection(manifest.shards[self.shard_index].size, self.sample_indices)
        projected = query_shard(self.model, view.name, self.shard_index, methodcaller("select_features", new_indices))
        projection = read_cached_part(self.model.directory, manifest.views[view.name].projection)
        return Features(invert_projection(view.settings, projection, projected.vectors), projected.metadata)


def _number_selection(count: int, selected: Sequence[int] | IntArray) -> IntArray:
    """Return, for each of `count` samples, its index in `selected`, or -1."""
    new_indices = np.full(count, -1)
    new_indices[list(selected)] = np.arange(len(selected))
    return new_indices


#: Sources, each with a new index for each of its samples, or -1 for those that are not selected.
type Selection = list[tuple[FeatureSource, IntArray]]


class TrainingSample(NamedTuple):
    """One sample's table entry, its thumbnail, and its number of feature vectors in each view."""

    record: Record
    thumbnail: bytes
    vector_counts: dict[str, int]


@dataclass(frozen=True)
class TrainingSet:
    """Readable samples, numbered across their sources. Each source is paired with its number of samples."""

    samples: tuple[TrainingSample, ...] = ()
    sources: tuple[tuple[FeatureSource, int], ...] = ()

    def __len__(self) -> int:
        return len(self.samples)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.samples + other.samples, self.sources + other.sources)

    @property
    def records(self) -> list[Record]:
        """The table entry of each sample."""
        return [sample.record for sample in self.samples]

    @property
    def statistics(self) -> list[SampleStatistics]:
        """The pixel statistics of each sample whose label was given."""
        return [record.statistics for record in self.records if record.statistics and not record.is_inferred]

    @property
    def has_colour(self) -> bool:
        """Whether any sample is not grey."""
        return not all(statistics.is_grey for statistics in self.statistics)

    def replace_records(self, records: Iterable[Record]) -> Self:
        """Return the same features under other records, one for each sample."""
        pairs = zip(self.samples, records, strict=True)
        return replace(self, samples=tuple(sample._replace(record=record) for sample, record in pairs))

    def count_vectors(self, view: str) -> IntArray:
        """Return each sample's number of feature vectors in `view`."""
        return np.array([sample.vector_counts[view] for sample in self.samples], np.int64)

    def select_samples(self, sample_indices: Sequence[int]) -> Selection:
        """Return the sources that hold these samples, whose indices ascend and are renumbered from 0."""
        boundaries = np.cumsum([sample_count for _, sample_count in self.sources])[:-1]
        by_source = np.split(_number_selection(len(self), sample_indices), boundaries)
        pairs = zip(self.sources, by_source, strict=True)
        return [(source, new_indices) for (source, _), new_indices in pairs if new_indices.max() >= 0]


def load_selection(view: View, selection: Selection) -> Iterator[Features]:
    """Yield the unprojected features of a selection, one source at a time."""
    for source, new_indices in selection:
        yield source.load_features(view).reindex_samples(new_indices)


def _extract_and_count(
    feature_cache: FeatureCache, views: Sequence[View], batch: Batch
) -> list[tuple[SampleInfo, dict[str, int]]]:
    infos, features = extract_features(feature_cache, views, batch, queries=False)
    counts = {name: np.bincount(features[name].sample_indices, minlength=len(infos)).tolist() for name in features}
    return [(info, {name: counts[name][index] for name in counts}) for index, info in enumerate(infos)]


def _create_record(sample: ScannedSample, info: SampleInfo, pixel_size: PixelSize | None) -> Record:
    location = redact_url(sample.path) if sample.array is None else None
    shape = compute_resampled_shape(sample.shape, sample.pixel_size, pixel_size)
    statistics = SampleStatistics(info.is_grey, info.is_blank, info.brightness, *shape)
    record = Record(sample.name, sample.label or "", sample.group_id, sample.digest, sample.box, location, statistics)
    return record._replace(channels=sample.channels, pixel_size=sample.pixel_size)


def extract_training_set(
    runner: Runner, views: Sequence[View], batches: Sequence[Batch[ScannedSample]], thumbnails: Sequence[bytes] = ()
) -> tuple[TrainingSet, list[UnreadableSample]]:
    """Extract the features of the batches' selected samples into the cache. Also return those that have none."""
    runner.has_cached_features = True
    extract = partial(_extract_and_count, runner.feature_cache, views)
    results = compute_batches(runner, "Extracting the training features", extract, batches)
    remaining_thumbnails = iter(thumbnails)
    samples = []
    sources = []
    unreadable = []
    for batch, entries in zip(batches, results, strict=True):
        for sample, (info, vector_counts) in zip(batch.selected_samples, entries, strict=True):
            thumbnail = next(remaining_thumbnails, b"")
            if info.error_message:
                unreadable.append(sample.mark_unreadable(info.error_message))
            else:
                record = _create_record(sample, info, views[0].pixel_size)
                samples.append(TrainingSample(record, thumbnail, vector_counts))
        readable_indices = tuple(index for index, (info, _) in enumerate(entries) if not info.error_message)
        if readable_indices:
            source = _CachedBatch(runner.feature_cache, batch.exclude_files(runner.crashing_paths), readable_indices)
            sources.append((source, len(readable_indices)))
    return TrainingSet(tuple(samples), tuple(sources)), unreadable


def _estimate_statistics(model: Model, record: Record, thumbnail: bytes) -> SampleStatistics:
    """Format 1 has statistics for the whole model only, so a sample's come from its thumbnail, within those."""
    totals = model.manifest.training_statistics
    height, width = (record.box[3], record.box[2]) if record.box else (totals.median_size, totals.median_size)
    pixels = cv2.imdecode(np.frombuffer(thumbnail, np.uint8), cv2.IMREAD_UNCHANGED) if thumbnail else None
    if pixels is None:
        return SampleStatistics(totals.has_grey, totals.has_blank, totals.min_brightness, height, width)
    image = ImagePyramid(np.divide(pixels, 255, dtype=np.float32))
    is_blank = totals.has_blank and image.is_blank
    return SampleStatistics(pixels.ndim == 2, is_blank, max(image.brightness, totals.min_brightness), height, width)


def _list_shard_samples(model: Model, shard_index: int) -> list[TrainingSample]:
    records = get_shard_records(model, shard_index)
    thumbnails = read_thumbnails(model, model.manifest.shards[shard_index])
    counts = {}
    for name in model.manifest.views:
        sample_indices = query_shard(model, name, shard_index, attrgetter("metadata"))[:, SAMPLE].astype(np.int64)
        counts[name] = np.bincount(sample_indices, minlength=len(records)).tolist()
    return [
        TrainingSample(
            record._replace(statistics=record.statistics or _estimate_statistics(model, record, thumbnail)),
            thumbnail,
            {name: counts[name][index] for name in counts},
        )
        for index, (record, thumbnail) in enumerate(zip(records, thumbnails, strict=True))
    ]


def reconstruct_training_set(runner: Runner, model: Model, is_retained: Callable[[Record], bool]) -> TrainingSet:
    """Return the samples in a model's shards, whose features are reconstructed without reading any image."""
    tasks = [
        runner.create_task(partial(_list_shard_samples, model, index)) for index in range(len(model.manifest.shards))
    ]
    samples = []
    sources = []
    for shard_index, shard_samples in enumerate(runner.compute_tasks("Reading the model", tasks)):
        retained_indices = [index for index, sample in enumerate(shard_samples) if is_retained(sample.record)]
        samples += [shard_samples[index] for index in retained_indices]
        for sample_indices in batched(retained_indices, compute_max_batch_size(model.manifest.recipe), strict=False):
            sources.append((_ShardSlice(model, shard_index, sample_indices), len(sample_indices)))  # noqa: PERF401
    return TrainingSet(tuple(samples), tuple(sources))
