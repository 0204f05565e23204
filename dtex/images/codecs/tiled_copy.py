"""Write decoded samples as a tiled TIFF file, from which regions can be read."""

import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import tifffile

from dtex.images.geometry import Box, Shape
from dtex.images.samples import RawImage, SampleArray
from dtex.images.transparency import find_transparent_pixels

_TILE_SIZE = 512
_OPTIONS: dict[str, Any] = {
    "tile": (_TILE_SIZE, _TILE_SIZE),
    "compression": "zstd",
    "compressionargs": {"level": 1},
    "metadata": None,
    "maxworkers": 1,
}


def write_tiled_copy(
    file: str | IO[bytes], read_samples: Callable[[Box], RawImage], shape: Shape, alpha_threshold: float | None
) -> None:
    """Write an image's colours without loss, and its transparent pixels as a mask page, one row of tiles at a time."""
    height, width = shape
    first_pixel = read_samples(Box(0, 0, 1, 1))
    is_grey = first_pixel.colours.shape[2] == 1
    compressed_masks: dict[int, bytes] = {}  # of the rows of tiles that have transparent pixels, by their y

    def iterate_colour_tiles() -> Iterator[SampleArray]:
        for y in range(0, height, _TILE_SIZE):
            raw = read_samples(Box(0, y, width, min(_TILE_SIZE, height - y)))
            is_transparent = find_transparent_pixels(raw, alpha_threshold)
            if is_transparent is not None:
                compressed_masks[y] = zlib.compress(np.packbits(is_transparent, axis=1).tobytes(), 1)
            yield from _split_into_tiles(raw.colours)

    def iterate_mask_tiles() -> Iterator[SampleArray]:
        for y in range(0, height, _TILE_SIZE):
            bits = np.zeros((min(_TILE_SIZE, height - y), -(-width // 8)), np.uint8)
            if y in compressed_masks:
                bits = np.frombuffer(zlib.decompress(compressed_masks[y]), np.uint8).reshape(bits.shape)
            yield from _split_into_tiles(np.unpackbits(bits, axis=1, count=width) == 0)

    with tifffile.TiffWriter(file, bigtiff=True) as writer:
        writer.write(
            iterate_colour_tiles(),
            shape=shape if is_grey else (*shape, 3),
            dtype=first_pixel.colours.dtype,
            photometric="miniswhite" if first_pixel.is_inverted else "minisblack",
            planarconfig=None if is_grey else "contig",
            **_OPTIONS,
        )
        if compressed_masks:
            mask_type = tifffile.FILETYPE.MASK
            writer.write(
                iterate_mask_tiles(), shape=shape, dtype=bool, photometric="mask", subfiletype=mask_type, **_OPTIONS
            )


def _split_into_tiles(rows: SampleArray) -> Iterator[SampleArray]:
    return (rows[:, x : x + _TILE_SIZE] for x in range(0, rows.shape[1], _TILE_SIZE))
