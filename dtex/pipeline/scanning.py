"""The first pass over samples: which can be read, what their tiles are, and which group each is in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import mode
from typing import NamedTuple

from dtex.config.recipe import BaseRecipe, Recipe
from dtex.datasets.samples import Sample, UnreadableSample
from dtex.errors import UnreadableImageError
from dtex.execution.batches import Batch, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import Runner
from dtex.features.filter_bank.dense import MIN_DENSE_SIZE
from dtex.features.fingerprints import compute_fingerprint
from dtex.features.registry import create_extractors
from dtex.images.geometry import compute_resampled_shape, limit_shape
from dtex.images.samples import MAX_PIXELS
from dtex.images.tiling import Tiling
from dtex.pipeline.large_images import divide_file_samples, order_by_band, prepare_divided_images, prepare_large_images
from dtex.pipeline.reading import SampleReader, SampleShapes, ScannedSample, choose_probe_paths
from dtex.pipeline.thumbnails import encode_thumbnail

type ScanResult = ScannedSample | UnreadableSample

# Stored models hold these prefixes of a group's identifier.
EXPLICIT_GROUP_PREFIX = "group "
_INFERRED_GROUP_PREFIX = "image "
_MAX_PREVIEW_SIZE = 1024  # at which a sample that is read by region gives its thumbnail and fingerprint


def scan_samples(
    runner: Runner,
    samples: Sequence[Sample],
    recipe: BaseRecipe,
    tiling: Tiling | None = None,
    *,
    thumbnails: bool = False,
    fingerprints: bool = True,
) -> list[ScanResult]:
    """Examine each image once, to find out what later stages must know in advance.

    Parameters
    ----------
    runner : Runner
    samples : sequence of Sample
    recipe : BaseRecipe
        Its views set the smallest usable size, and its channels apply to the samples that name none.
    tiling : Tiling, optional
        Replaces each readable sample by its tiles.
    thumbnails, fingerprints : bool
        Whether to make these for each sample. Without either, the tiles of a large image are not read.

    Returns
    -------
    list of ScannedSample and UnreadableSample
        In the order of `samples`.
    """
    scanner = _Scanner(recipe, compute_min_size(recipe), tiling, thumbnails, fingerprints)
    parts: list[Sample] = []
    for sample in prepare_divided_images(runner, samples, recipe.channels, is_tiled=tiling is not None):
        parts += scanner.split_sample(sample) if isinstance(sample, ScannedSample) else [sample]

    indices = order_by_band(parts)
    if not (thumbnails or fingerprints):
        indices = [index for index in indices if not isinstance(parts[index], ScannedSample)]
    batches = create_batches([parts[index] for index in indices], divide_file=divide_file_samples)
    with runner.require_paths(readable=choose_probe_paths(samples)):
        batch_results = compute_batches(runner, "Reading images", partial(_scan_batch, scanner), batches)
    results_by_index = dict(zip(indices, chain.from_iterable(batch_results), strict=True))
    results = [*results_by_index.get(index, [part]) for index, part in enumerate(parts)]

    arrays = {sample.path: sample.array for sample in samples if sample.array is not None}
    single_image_labels = find_single_image_labels(select_readable(results))
    return [
        replace(result, array=arrays.get(result.path), group_id=_get_group_id(result, single_image_labels))
        if isinstance(result, ScannedSample)
        else result
        for result in results
    ]


def scan_for_blocks(runner: Runner, samples: Sequence[Sample], recipe: BaseRecipe) -> list[ScanResult]:
    """Scan samples that will be read in blocks. A large file that is not tiled gets a tiled copy first."""
    prepared = prepare_large_images(runner, samples, recipe.channels, copies_strips=True)
    return scan_samples(runner, prepared, recipe, fingerprints=False)


def adopt_image_settings[R: BaseRecipe](recipe: R, samples: Sequence[ScannedSample]) -> R:
    """Return the recipe with its training samples' channels and median pixel size, unless it has its own."""
    channels = [sample.channels for sample in samples if sample.channels]
    pixel_sizes = sorted((sample.pixel_size for sample in samples if sample.pixel_size), key=lambda size: size.area)
    settings = {
        "channels": recipe.channels or (mode(channels) if channels else None),
        "pixel_size": recipe.pixel_size or (pixel_sizes[len(pixel_sizes) // 2] if pixel_sizes else None),
    }
    return recipe.model_copy(update=settings)


def select_readable(results: Sequence[Sample]) -> list[ScannedSample]:
    """Return the samples that were scanned successfully."""
    return [result for result in results if isinstance(result, ScannedSample)]


def select_unreadable(results: Sequence[Sample]) -> list[UnreadableSample]:
    """Return the samples that cannot be used."""
    return [result for result in results if isinstance(result, UnreadableSample)]


def assign_groups(samples: Sequence[ScannedSample]) -> list[ScannedSample]:
    """Infer the groups again, as if samples from separate scans had been scanned together."""
    single_image_labels = find_single_image_labels(samples)
    return [replace(sample, group_id=_get_group_id(sample, single_image_labels)) for sample in samples]


def find_single_image_labels(samples: Sequence[ScannedSample]) -> set[str | None]:
    """Return the classes that consist of boxes in one image. Each such box counts as a group of its own."""
    digests = defaultdict(set)
    for sample in samples:
        digests[sample.label].add(sample.digest)
    boxed_labels = {sample.label for sample in samples if sample.box and sample.group is None}
    return {label for label in boxed_labels if len(digests[label]) == 1}


def format_box_group_id(sample: ScannedSample) -> str:
    """Return the identifier of a group that holds only this box and its copies."""
    return f"{_INFERRED_GROUP_PREFIX}{sample.digest} at {tuple(sample.box or ())}"


def compute_min_size(recipe: BaseRecipe) -> int:
    """Return the pixels that a sample needs along each side."""
    if not isinstance(recipe, Recipe):
        return MIN_DENSE_SIZE
    return max(extractor.min_size for extractor in create_extractors(recipe).values())


def check_min_size(shapes: SampleShapes, min_size: int) -> None:
    """Raise UnreadableImageError if a sample of these shapes is too small."""
    size = min(shapes.resampled)
    if size < min_size:
        condition = "" if shapes.resampled == shapes.original else " at the model's pixel size"
        raise UnreadableImageError(f"too small: a side of {size} pixels{condition}, where {min_size} are needed")


def check_max_area(shapes: SampleShapes) -> None:
    """Raise UnreadableImageError if a sample of these shapes is too large to be held as one array."""
    height, width = shapes.resampled
    if height * width > MAX_PIXELS:
        raise UnreadableImageError(
            f"{width}×{height} pixels are over the limit of {MAX_PIXELS:,} for one sample; "
            "give --tiles, or boxes in a list"
        )


def _get_group_id(sample: ScannedSample, single_image_labels: set[str | None]) -> str:
    """Without a given group, the content identifies it, so copies of a file stay together."""
    if sample.group is not None:
        return EXPLICIT_GROUP_PREFIX + sample.group
    if sample.box and sample.label in single_image_labels:
        return format_box_group_id(sample)
    return _INFERRED_GROUP_PREFIX + sample.digest


class _Scanner(NamedTuple):
    recipe: BaseRecipe
    min_size: int
    tiling: Tiling | None
    makes_thumbnails: bool
    makes_fingerprints: bool

    def split_sample(self, sample: ScannedSample) -> Sequence[ScanResult]:
        """Return the sample's tiles, or the sample as unreadable if one would be too small."""
        try:
            tiles = sample.split_into_tiles(self.tiling, *sample.shape) if self.tiling else [sample]
            for shape in sorted({tile.shape for tile in tiles}):
                resampled_shape = compute_resampled_shape(shape, sample.pixel_size, self.recipe.pixel_size)
                check_min_size(SampleShapes(shape, resampled_shape), self.min_size)
        except UnreadableImageError as error:
            return [sample.mark_unreadable(str(error))]
        return tiles

    def add_previews(self, reader: SampleReader, sample: Sample, tile: ScanResult) -> ScanResult:
        """Return a tile of `sample` with its thumbnail and fingerprint, and without its in-memory image."""
        if isinstance(tile, UnreadableSample) or not (self.makes_thumbnails or self.makes_fingerprints):
            return tile
        try:
            check_max_area(reader.get_shapes(tile))
            shape = limit_shape(tile.shape, _MAX_PREVIEW_SIZE) if tile.region_access else tile.shape
            pixels = reader.read_sample(replace(sample, box=tile.box), shape)
        except UnreadableImageError as error:
            return tile.mark_unreadable(str(error))
        thumbnail = encode_thumbnail(pixels) if self.makes_thumbnails else b""
        fingerprint = compute_fingerprint(pixels) if self.makes_fingerprints else b""
        return replace(tile, array=None, thumbnail=thumbnail, fingerprint=fingerprint)


def _scan_batch(scanner: _Scanner, batch: Batch) -> list[list[ScanResult]]:
    """Return each sample's tiles. A sample that is scanned already is a tile."""
    reader = SampleReader(channels=scanner.recipe.channels, pixel_size=scanner.recipe.pixel_size)
    results: list[list[ScanResult]] = []
    for sample in batch.samples:
        try:
            tiles = [sample] if isinstance(sample, ScannedSample) else scanner.split_sample(reader.scan_sample(sample))
        except UnreadableImageError as error:
            tiles = [sample.mark_unreadable(str(error))]
        results.append([scanner.add_previews(reader, sample, tile) for tile in tiles])
    return results
