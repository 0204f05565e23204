"""Preparing large images once for each job, so that many tasks can each read a part."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, groupby
from math import ceil, prod
from statistics import median_low
from typing import NamedTuple

from dtex.config.channels import Channels
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.pipeline.reading import (
    RegionAccess,
    SampleReader,
    ScannedSample,
    check_box,
    choose_probe_paths,
    get_region_access,
    has_strips,
)
from dtex.storage.tiled_copies import COPY_CHUNK_SHAPE, write_tiled_copy

MIN_LARGE_PIXELS = 2**22  # a smaller image is decoded in full by each task that needs a part of it
_BATCH_SIZES_PER_RUN = 8  # enough for a band of 512-pixel tiles across 130,000 pixels
_MAX_TILES_PER_BATCH = 1024  # sample indices are cached as float16
_PIXELS_PER_TILE = 500_000  # decoding this many takes a fraction of the time that extracting a tile's features does

type _FileKey = tuple[str, Channels | None]
#: The files of which a job has made tiled copies, each with its examined image.
type CopiedImages = dict[_FileKey, Sample]


class _Layout(NamedTuple):
    pixel_count: int
    needs_copy: bool


def prepare_large_images(
    runner: Runner, samples: Sequence[Sample], channels: Channels | None, *, copies_strips: bool = False
) -> list[Sample]:
    """Examine each large file once, and make a tiled copy of one that cannot be read by region.

    Parameters
    ----------
    runner : Runner
        Its scratch directory holds the copies, up to its limit.
    samples : sequence of Sample
    channels : tuple of int or None
        The bands of a sample that names none.
    copies_strips : bool
        Whether a striped file needs a copy too, because tasks will read narrow parts of it.

    Returns
    -------
    list of Sample
        In the order of `samples`. One in a large file is a `ScannedSample` without a group, or is unreadable. The
        others are unchanged, and their files have not been decoded.
    """
    files = {_get_file_key(sample): sample for sample in samples if _is_unexamined_file(sample)}
    if not files:
        return list(samples)
    full_images = [replace(sample, box=None, pixel_size=None) for sample in files.values()]
    with runner.require_paths(readable=choose_probe_paths(full_images)):
        read_layouts = partial(_read_layouts, channels, copies_strips)
        parts = compute_batches(runner, "Reading headers", read_layouts, create_batches(full_images))
        layouts = [*part for part in parts]
        large_images = [(image, layout) for image, layout in zip(full_images, layouts, strict=True) if layout]
        copy_locations = {
            _get_file_key(image): runner.tiled_copies.reserve_location(layout.pixel_count)
            for image, layout in large_images
            if layout.needs_copy
        }
        batches = [Batch.from_samples([image]) for image, _ in large_images]
        examine = partial(_examine_image, channels, copy_locations)
        results = compute_batches(runner, "Preparing large images", examine, batches)
    examined = {_get_file_key(image): result for (image, _), result in zip(large_images, results, strict=True)}
    return [
        _describe_part(examined[key], sample)
        if (key := _get_file_key(sample)) in examined and _is_unexamined_file(sample)
        else sample
        for sample in samples
    ]


def prepare_divided_images(
    runner: Runner, samples: Sequence[Sample], channels: Channels | None, *, is_tiled: bool = False
) -> list[Sample]:
    """Apply `prepare_large_images` to the files that have several boxes, or to every file if `is_tiled`."""
    box_counts = Counter(sample.path for sample in samples if sample.box)
    indices = [index for index, sample in enumerate(samples) if is_tiled or box_counts[sample.path] > 1]
    prepared = prepare_large_images(runner, [samples[index] for index in indices], channels)
    prepared_by_index = dict(zip(indices, prepared, strict=True))
    return [prepared_by_index.get(index, sample) for index, sample in enumerate(samples)]


def prepare_boxed_images(
    runner: Runner, samples: Sequence[Sample], channels: Channels | None, copied_images: CopiedImages
) -> list[Sample]:
    """Apply `prepare_divided_images` to one wave of a job. With `copied_images`, no file is copied twice."""
    reused = [
        _describe_part(copied_images[key], sample) if (key := _get_file_key(sample)) in copied_images else sample
        for sample in samples
    ]
    prepared = prepare_divided_images(runner, reused, channels)
    for sample, result in zip(samples, prepared, strict=True):
        access = get_region_access(result)
        if access and access.copy_location:
            copied_images[_get_file_key(sample)] = result
    return prepared


def order_by_band(samples: Sequence[Sample]) -> list[int]:
    """Return the indices of `samples` in the order that is cheapest to read: file by file, and along each band."""
    indices_by_path = defaultdict(list)
    for index, sample in enumerate(samples):
        indices_by_path[sample.path].append(index)
    order = []
    for indices in indices_by_path.values():
        positions = _locate_in_bands([samples[index] for index in indices])
        order += [index for _, index in sorted(zip(positions, indices, strict=True))]
    return order


def divide_file_samples[S: Sample](samples: Sequence[S], batch_size: int) -> Iterator[Sequence[S]]:
    """Yield runs of one file's samples that share their decoding. This is a `divide_file` of `create_batches`."""
    first = samples[0]
    if first.box and get_region_access(first):
        run_length = _BATCH_SIZES_PER_RUN * batch_size
    else:
        # Each batch decodes the full file, so a large file gets large batches.
        pixel_count = prod(first.image_shape) if isinstance(first, ScannedSample) else 0
        run_length = min(max(batch_size, pixel_count // _PIXELS_PER_TILE), _MAX_TILES_PER_BATCH)
    band_indices = (band_index for band_index, _ in _locate_in_bands(samples))
    for _, pairs in groupby(zip(band_indices, samples, strict=True), key=lambda pair: pair[0]):
        yield from batched((sample for _, sample in pairs), run_length, strict=False)


def _locate_in_bands(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """Return the band and the x coordinate of each of one file's samples, or zeros if it is not read by region.

    A band is the fewest rows of tiles that are as tall as a chunk of the file, so no chunk lies under more than two.
    """
    access = get_region_access(samples[0])
    boxes = [sample.box for sample in samples if sample.box]
    if access is None or len(boxes) < len(samples):
        return [(0, 0)] * len(samples)
    tile_height = median_low(box.height for box in boxes)
    band_height = tile_height * ceil(access.chunk_shape[0] / tile_height)
    return [(box.y // band_height, box.x) for box in boxes]


def _get_file_key(sample: Sample) -> _FileKey:
    return sample.path, sample.channels


def _is_unexamined_file(sample: Sample) -> bool:
    return sample.array is None and not isinstance(sample, UnreadableSample) and get_region_access(sample) is None


def _read_layouts(channels: Channels | None, copies_strips: bool, batch: Batch) -> list[_Layout | None]:
    """Return the layout of each large file. An unreadable file has none, and fails again when it is decoded."""
    reader = SampleReader(channels=channels)
    layouts: list[_Layout | None] = []
    for sample in batch.samples:
        try:
            source = reader.open_source(sample)
            pixel_count = prod(source.shape)
            layout = _Layout(pixel_count, not source.is_read_by_region or (copies_strips and has_strips(source)))
            layouts.append(layout if pixel_count > MIN_LARGE_PIXELS else None)
        except UnreadableImageError:
            layouts.append(None)
    return layouts


def _examine_image(channels: Channels | None, copy_locations: dict[_FileKey, str | None], batch: Batch) -> Sample:
    [sample] = batch.samples
    reader = SampleReader(channels=channels)
    copy_location = copy_locations.get(_get_file_key(sample))
    try:
        scanned = reader.scan_sample(sample)
        if copy_location is None:
            return scanned
        source = reader.open_source(sample)
        write_tiled_copy(copy_location, source)
    except UnreadableImageError as error:
        return sample.mark_unreadable(str(error))
    return replace(scanned, region_access=RegionAccess(source.profile, COPY_CHUNK_SHAPE, copy_location=copy_location))


def _describe_part(image: Sample, sample: Sample) -> Sample:
    """Return `sample` with what is known about its full `image`."""
    if isinstance(image, UnreadableSample):
        return sample.mark_unreadable(image.error_message)
    assert isinstance(image, ScannedSample)
    try:
        check_box(sample.box, image.image_shape)
    except UnreadableImageError as error:
        return sample.mark_unreadable(str(error))
    return replace(
        image,
        name=sample.name,
        label=sample.label,
        group=sample.group,
        box=sample.box,
        pixel_size=sample.pixel_size or image.pixel_size,
    )
