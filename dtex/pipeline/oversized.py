"""Cutting a sample that is much larger than the training samples into tiles of their size."""

from collections.abc import Iterator, Sequence
from math import ceil, prod, sqrt
from typing import NamedTuple

from dtex.datasets.samples import Sample
from dtex.images.geometry import Shape
from dtex.images.tiling import MAX_TILES, Tiling
from dtex.model.manifest import Manifest
from dtex.pipeline.large_images import order_by_band
from dtex.pipeline.reading import SampleShapes

_MAX_JOINED_SCORES = 10_000_000  # tiles × classes, which the scheduler holds at once
_MAX_GROUP_TILES = 100_000
_MAX_GROUP_PIXELS = 1_000_000_000  # so that a group's tiled copies fit in their limit


class OversizedSample(NamedTuple):
    """A sample's index in its job, its shape in its file's pixels, and the grid to cut it by."""

    sample_index: int
    shape: Shape
    tiling: Tiling

    def split_sample(self, sample: Sample) -> list[Sample]:
        """Return the tiles of `sample`, in the order that is cheapest to read."""
        tiles = sample.split_into_tiles(self.tiling, *self.shape)
        return [tiles[index] for index in order_by_band(tiles)]


def group_oversized_samples(
    manifest: Manifest, oversized_shapes: Sequence[SampleShapes | None]
) -> Iterator[list[OversizedSample]]:
    """Yield the samples that have shapes, in groups that one join can hold."""
    max_joined_count = _MAX_JOINED_SCORES // len(manifest.classes)
    max_sample_tiles = min(MAX_TILES, max(max_joined_count, _MAX_GROUP_TILES))
    group: list[OversizedSample] = []
    tile_count = 0
    pixel_count = 0
    for index, shapes in enumerate(list(oversized_shapes)):
        if shapes is None or manifest.tile is None:
            continue
        tiling = _choose_tiling((manifest.tile.height, manifest.tile.width), shapes, max_sample_tiles)
        group.append(OversizedSample(index, shapes.original, tiling))
        tile_count += tiling.rows * tiling.columns
        pixel_count += prod(shapes.original)
        if tile_count >= min(max_joined_count, _MAX_GROUP_TILES) or pixel_count >= _MAX_GROUP_PIXELS:
            yield group
            group = []
            tile_count = 0
            pixel_count = 0
    if group:
        yield group


def _choose_tiling(tile_shape: Shape, shapes: SampleShapes, max_tile_count: int) -> Tiling:
    """Return the grid whose resampled tiles are nearest to `tile_shape`, within the limit on their number."""
    row_count, column_count = (
        min(max(1, round(resampled_length / tile_length)), length)
        for length, resampled_length, tile_length in zip(*shapes, tile_shape, strict=True)
    )
    reduction = ceil(sqrt(row_count * column_count / max_tile_count))
    row_count = min(max(1, row_count // reduction), max_tile_count)
    return Tiling(row_count, min(max(1, column_count // reduction), max_tile_count // row_count))
