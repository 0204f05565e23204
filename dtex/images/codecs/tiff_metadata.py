"""Read what a TIFF page's tags and descriptions declare: bit depth, nodata, band roles and pixel size."""

import html
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtex.config.pixel_size import PixelSize, create_pixel_size, find_unit_length
from dtex.images.georeference import Georeference
from dtex.images.samples import find_depth_maximum
from dtex.images.transparency import parse_nodata
lazy from dtex.images.codecs.geotiff import find_ground_pixel_size, read_georeference

_MAX_VALUE_TAGS = (281, 341, 50717)  # MaxSampleValue, SMaxSampleValue and WhiteLevel
_MIN_TAGGED_WHITE = 511
_GDAL_METADATA_TAG = 42112
_GDAL_NODATA_TAG = 42113
_MICRO_MANAGER_TAG = 51123
_GEO_KEY_DIRECTORY_TAG = 34735
_RESOLUTION_TAGS = (282, 283)
_CENTIMETRE_RESOLUTION_UNIT = 3

_XML_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(["'])([^<]*?)\2""")
_OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\b([^<>]*)>")
_GDAL_ITEM = re.compile(r"<Item\b([^<>]*)>([^<]*)</Item>")
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*([^|\s]+)")
_JAVA_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})")

_METRES_PER_INCH = 0.0254
# Converters carry these settings of cameras, scanners and screens over as if they were calibrations.
_DEFAULT_DOTS_PER_INCH = (1, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
_DOTS_PER_INCH_TOLERANCE = 1e-4


def read_nodata(page: Any) -> Any:
    """Return GDAL's nodata value as a scalar of the page's type, or None."""
    text = page.tags.valueof(_GDAL_NODATA_TAG)
    return None if text is None or page.dtype is None else parse_nodata(str(text), page.dtype)


def read_gdal_band_items(page: Any, role: str, band_count: int) -> tuple[str, ...]:
    """Return the value of each band's item with this role in GDAL's metadata, or an empty string."""
    values = {item.get("sample"): value for item, value in _iterate_gdal_items(page) if item.get("role") == role}
    return tuple(values.get(str(index), "") for index in range(band_count))


def find_declared_white(page: Any) -> int | None:
    """Return the white level of a bit depth below that of the sample type, from the first tag that states one."""
    if not isinstance(page.bitspersample, int) or page.dtype.kind not in "biu":
        return None
    if page.bitspersample < 8 * page.dtype.itemsize and page.dtype.kind != "i":
        return 2**page.bitspersample - 1
    micro_manager = page.tags.valueof(_MICRO_MANAGER_TAG)
    depths = [
        _read_ome_pixels(page).get("SignificantBits"),
        *(value for item, value in _iterate_gdal_items(page) if item.get("name") == "NBITS"),
        micro_manager.get("BitDepth") if isinstance(micro_manager, dict) else None,
    ]
    whites = [2 ** int(depth) - 1 for depth in map(str, depths) if re.fullmatch("[0-9]{1,2}", depth)]
    # Some writers put the brightest sample in these tags, or leave them at 255, so only a deeper maximum counts.
    maxima = [np.max(page.tags.valueof(tag, 0)) for tag in _MAX_VALUE_TAGS]
    whites += [maximum for maximum in maxima if isinstance(maximum, np.number) and maximum >= _MIN_TAGGED_WHITE]
    return next(filter(None, (find_depth_maximum(white, page.dtype) for white in whites)), None)


def find_pixel_size(file: Any, page: Any) -> PixelSize | None:
    """Return the size of a stored pixel from OME, Aperio, GeoTIFF, ImageJ or slide metadata, if it is valid."""
    try:
        if _GEO_KEY_DIRECTORY_TAG in page.tags:
            return find_ground_pixel_size(page)
        size = _read_ome_size(page) or _read_aperio_size(page) or _read_resolution_size(file, page)
    except ArithmeticError, KeyError, TypeError, ValueError:  # invalid metadata does not affect the pixels
        return None
    return None if size is None or _is_default_resolution(size) else size


def find_georeference(page: Any) -> Georeference | None:
    """Return the map coordinates of the stored pixels, if the page has valid GeoTIFF metadata."""
    try:
        return read_georeference(page) if _GEO_KEY_DIRECTORY_TAG in page.tags else None
    except ArithmeticError, KeyError, TypeError, ValueError:
        return None


def _parse_attributes(text: str) -> dict[str, str]:
    return {name: html.unescape(value) for name, _, value in _XML_ATTRIBUTE.findall(text)}


def _iterate_gdal_items(page: Any) -> Iterator[tuple[dict[str, str], str]]:
    for attributes, value in _GDAL_ITEM.findall(str(page.tags.valueof(_GDAL_METADATA_TAG, ""))):
        yield _parse_attributes(attributes), html.unescape(value).strip()


def _read_ome_pixels(page: Any) -> dict[str, str]:
    """Return the attributes of the OME-XML element that describes an image of the page's size."""
    size = (str(page.imagewidth), str(page.imagelength))
    elements = map(_parse_attributes, _OME_PIXELS.findall(page.parent.pages.first.description))
    return next((item for item in elements if (item.get("SizeX", size[0]), item.get("SizeY", size[1])) == size), {})


def _read_ome_size(page: Any) -> PixelSize | None:
    attributes = _read_ome_pixels(page)
    sides = []
    for name in "PhysicalSizeX", "PhysicalSizeY":
        if name in attributes:
            unit_length = find_unit_length(attributes.get(f"{name}Unit", "µm")) or 0
            sides.append(float(attributes[name]) * unit_length)
    return create_pixel_size(sides[0], sides[-1]) if sides else None


def _read_aperio_size(page: Any) -> PixelSize | None:
    match = _APERIO_MPP.search(page.description) if page.description.startswith("Aperio") else None
    if match is None:
        return None
    side = float(match[1].replace(",", ".")) * 1e-6
    return create_pixel_size(side, side)


def _read_resolution_size(file: Any, page: Any) -> PixelSize | None:
    """Return the size that the resolution tags give, in the dialects that calibrate them."""
    if file.is_imagej:
        metadata = file.imagej_metadata
        units = [str(metadata.get(key, metadata.get("unit", ""))) for key in ("xunit", "yunit")]
    elif (file.is_ndpi or file.is_qpi) and page.resolutionunit == _CENTIMETRE_RESOLUTION_UNIT:
        units = ["cm", "cm"]
    else:
        return None
    sides = []
    for tag, unit in zip(_RESOLUTION_TAGS, units, strict=True):
        pixel_count, unit_count = page.tags[tag].value
        unit_length = find_unit_length(_JAVA_ESCAPE.sub(lambda match: chr(int(match[1], 16)), unit)) or 0
        sides.append(unit_length * unit_count / pixel_count)
    return create_pixel_size(*sides)


def _is_default_resolution(size: PixelSize) -> bool:
    dots_per_inch = _METRES_PER_INCH / size.width
    return any(math.isclose(dots_per_inch, value, rel_tol=_DOTS_PER_INCH_TOLERANCE) for value in _DEFAULT_DOTS_PER_INCH)
