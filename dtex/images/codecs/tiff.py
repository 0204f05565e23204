"""Open TIFF files, with their slide, GeoTIFF, OME and ImageJ dialects, through tifffile."""

import math
from typing import Any

import tifffile

from dtex.config.channels import Channels
from dtex.images.chunks import Band, ChunkedImage, Level, is_constant
from dtex.images.codecs.logs import capture_log
from dtex.images.codecs.tiff_metadata import find_georeference, find_pixel_size, read_nodata
from dtex.images.codecs.tiff_pages import LevelPages, find_levels
from dtex.images.codecs.tiff_planes import check_log, create_planes
from dtex.images.codecs.tiff_samples import SampleInterpreter, describe_bands, find_decoded_colour_space
from dtex.images.errors import convert_decoding_errors
from dtex.images.geometry import Box
from dtex.images.samples import BandLayout, RawImage
from dtex.io.byte_ranges import MemoryReader, RangeReader, open_stream

_ORIENTATION_TAG = 274
_MAX_PADDED_PIXELS = 1 << 24


def open_tiff(reader: RangeReader, channels: Channels | None) -> ChunkedImage:
    """Parse the headers of a TIFF file.

    Parameters
    ----------
    reader : RangeReader
        The file, which must stay open while the image is read.
    channels : tuple of int or None
        The bands to read, from 1.

    Returns
    -------
    ChunkedImage

    Raises
    ------
    UnreadableImageError
        With the reason alone, if the file is damaged, unsupported, too large or a stack, or needs other `channels`.
    """
    with convert_decoding_errors("TIFF"), capture_log() as log_records, _parse_file(reader) as file:
        full_level, *reduced_levels = find_levels(file, has_channel_choice=channels is not None)
        check_log(log_records)
        page = full_level.pages[0]
        nodata = read_nodata(page)
        bands = _create_bands(reader, full_level, nodata)
        layout = describe_bands(page, len(bands), full_level.names)
        if channels is None and _is_grey_with_padding(layout, bands):
            layout = BandLayout(1)
        colour_space = find_decoded_colour_space(reader, page, len(bands))
        interpreter = SampleInterpreter(page, colour_space, len(bands), layout.select_bands(channels), nodata)

        levels = [_create_level(reader, full_level, bands, interpreter)]
        for level in reduced_levels:
            if find_decoded_colour_space(reader, level.pages[0], len(bands)) != colour_space:
                continue
            reduced_bands = _create_bands(reader, level, nodata)
            levels.append(_create_level(reader, level, reduced_bands, interpreter))
        pixel_size = find_pixel_size(file, page)
        georeference = find_georeference(page)
        return ChunkedImage(levels, interpreter.interpret_samples, _get_orientation(page), pixel_size, georeference)


def read_exif_orientation(exif: bytes) -> int:
    """Read the orientation from an EXIF block, which is a TIFF file without pixels."""
    reader = MemoryReader(exif.removeprefix(b"Exif\0\0"))
    try:
        with capture_log(), _parse_file(reader) as file:
            return _get_orientation(file.pages.first)
    except Exception:  # image viewers also show an image with invalid EXIF data as it is stored
        return 1


def _parse_file(reader: RangeReader) -> Any:
    # Without these flags, tifffile would look for companion files.
    return tifffile.TiffFile(open_stream(reader), _multifile=False, is_mmstack=False, is_ndtiff=False)


def _get_orientation(page: Any) -> int:
    return int(page.tags.valueof(_ORIENTATION_TAG, 1))


def _create_bands(reader: RangeReader, level: LevelPages, nodata: Any) -> list[Band]:
    planes = [*create_planes(reader, page, nodata, level.images_per_page) for page in level.pages]
    return [Band(plane, index) for plane in planes for index in range(plane.band_count)]


def _create_level(reader: RangeReader, level: LevelPages, bands: list[Band], interpreter: SampleInterpreter) -> Level:
    mask = None if level.mask is None else create_planes(reader, level.mask)[0]
    return Level([bands[index] for index in interpreter.stored_bands], mask)


def _is_grey_with_padding(layout: BandLayout, bands: list[Band]) -> bool:
    """Return whether the second of two interleaved, untagged samples is one constant, as padding is."""
    plane = bands[0].plane
    if layout != BandLayout(2) or plane.band_count != 2 or math.prod(plane.shape) > _MAX_PADDED_PIXELS:
        return False
    height, width = plane.shape
    second_band = ChunkedImage([Level(bands[1:])], RawImage).read_samples(Box(0, 0, width, height), uses_cache=False)
    return is_constant(second_band.colours)
