"""Writing a large single-band image as a pyramidal TIFF, one tile at a time."""

from collections.abc import Iterator
from itertools import product
from typing import IO, Any

import numpy as np
lazy import tifffile

from dtex.config.pixel_size import PixelSize
from dtex.io.output_checks import OutputKind
from dtex.storage.compressed_arrays import CHUNK_SIZE, create_compressed_array

_TILES_PER_READ = 16
_METRES_PER_CENTIMETRE = 0.01
_GDAL_NODATA_TAG = 42113
_SOFTWARE = "dtex"


def write_tiff_pyramid(
    file: IO[bytes],
    image: Any,
    description: str,
    *,
    pixel_size: PixelSize | None = None,
    palette: np.ndarray | None = None,
    nodata: float | None = None,
) -> None:
    """Write a tiled BigTIFF in which each page takes every second pixel of the previous one, down to one tile.

    Parameters
    ----------
    file : binary file
        Open for writing, and seekable.
    image : ndarray or zarr.Array, shape (height, width)
        Only slices of a few tiles are read at a time.
    description : str
        The kind of image, by which `define_tiff_kind` recognises the file.
    pixel_size : PixelSize, optional
        Stored as the resolution.
    palette : ndarray of uint8, shape (256, 3), optional
        The colour of each value of an 8-bit image.
    nodata : float, optional
        The value that GDAL treats as missing.
    """
    options: dict[str, Any] = {"tile": (CHUNK_SIZE, CHUNK_SIZE), "compression": "zlib", "maxworkers": 1}
    if palette is not None:
        options |= {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    if nodata is not None:
        options["extratags"] = [(_GDAL_NODATA_TAG, "s", 0, str(nodata), False)]
    handle = tifffile.FileHandle(file, name=description)  # tifffile cannot take a temporary file's name
    with tifffile.TiffWriter(handle, bigtiff=True, shaped=False) as writer:
        for index, level in enumerate(_iterate_levels(image)):
            if pixel_size:
                options["resolution"] = tuple(_METRES_PER_CENTIMETRE / (side * 2**index) for side in pixel_size)
                options["resolutionunit"] = "centimeter"
            writer.write(
                _iterate_tiles(level),
                shape=level.shape,
                dtype=level.dtype,
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if index else 0,
                description=None if index else description,
                software=_SOFTWARE,
                **options,
            )


def define_tiff_kind(description: str) -> OutputKind:
    """Return the kind of file that `write_tiff_pyramid` writes with this description."""

    def matches_file(file: IO[bytes]) -> bool:
        try:
            with tifffile.TiffFile(file) as tiff:
                return (tiff.pages.first.software, tiff.pages.first.description) == (_SOFTWARE, description)
        except ValueError, LookupError:
            return False

    return OutputKind(description, (".tif", ".tiff"), matches_file)


def _iterate_runs(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Yield the slices of horizontal runs of tiles, in row-major order."""
    run_width = _TILES_PER_READ * CHUNK_SIZE
    for y, x in product(range(0, shape[0], CHUNK_SIZE), range(0, shape[1], run_width)):
        yield slice(y, y + CHUNK_SIZE), slice(x, x + run_width)


def _iterate_tiles(level: Any) -> Iterator[np.ndarray]:
    for slices in _iterate_runs(level.shape):
        run = level[slices]
        for x in range(0, run.shape[1], CHUNK_SIZE):
            yield run[:, x : x + CHUNK_SIZE]


def _iterate_levels(level: Any) -> Iterator[Any]:
    yield level
    while max(level.shape) > CHUNK_SIZE:
        height, width = level.shape
        reduced = create_compressed_array(((height + 1) // 2, (width + 1) // 2), level.dtype)
        for rows, columns in _iterate_runs(reduced.shape):
            reduced[rows, columns] = level[2 * rows.start : 2 * rows.stop : 2, 2 * columns.start : 2 * columns.stop : 2]
        level = reduced
        yield level
