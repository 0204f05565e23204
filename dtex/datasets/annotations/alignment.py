"""Bring shapes to the pixels of the upright image, from map coordinates or from a photograph's stored pixels."""

import io

import numpy as np
lazy import pyproj
lazy from PIL import ExifTags, JpegImagePlugin

from dtex.array_types import DoubleArray
from dtex.datasets.annotations.regions import Drawing, Outline, Region, convert_points
from dtex.datasets.samples import Sample
from dtex.errors import InputError, UnreadableImageError
from dtex.images.georeference import Georeference
from dtex.images.samples import TRANSPOSING_ORIENTATIONS
from dtex.images.source import open_image
from dtex.io import paths

_MAX_HEADER_BYTES = 1 << 19
_DEFAULT_CRS = "OGC:CRS84"  # longitude and latitude, which RFC 7946 prescribes


def align_drawing(drawing: Drawing, image: Sample, source: str) -> Drawing:
    """Return `drawing` in the pixels of the upright `image`, or raise an InputError that names `source`."""
    if drawing.crs is None:
        return _rotate_upright(drawing, image.path)
    if not drawing.crs and ".tif" not in image.path.lower():
        return drawing
    try:
        with open_image(image.path, channels=image.channels or (1,)) as image_source:
            georeference = image_source.georeference
            height, width = image_source.shape
    except UnreadableImageError:  # the scan reports it
        return drawing
    try:
        regions = _convert_to_pixels(drawing, georeference)
    except (ValueError, pyproj.exceptions.ProjError) as error:
        if not drawing.crs:
            return drawing
        raise InputError(
            f"Cannot place {source}, whose crs is {drawing.crs!r}, on {image.name!r}: {paths.describe_error(error)}; "
            "give a GeoTIFF with an EPSG code, or pixel coordinates and no crs."
        ) from error
    # Without a crs, the coordinates are pixels unless they fall on the image as longitude and latitude.
    is_on_image = any(
        left < width and top < height and right > 0 and bottom > 0
        for left, top, right, bottom in (region.bounds for region in regions)
    )
    return drawing._replace(regions=regions) if drawing.crs or is_on_image else drawing


def _convert_to_pixels(drawing: Drawing, georeference: Georeference | None) -> list[Region]:
    if georeference is None or not (georeference.epsg or drawing.crs):
        raise ValueError("the image has no map coordinates")
    transformer = None
    if georeference.epsg:
        transformer = pyproj.Transformer.from_crs(drawing.crs or _DEFAULT_CRS, georeference.epsg, always_xy=True)
    matrix = np.reshape(georeference.transform, (2, 3))
    inverse = np.linalg.inv(matrix[:, :2])

    def convert_ring(points: DoubleArray) -> DoubleArray:
        if transformer:
            points = np.column_stack(transformer.transform(points[:, 0].tolist(), points[:, 1].tolist(), errcheck=True))
        return convert_points((points - matrix[:, 2]) @ inverse.T)

    return [region.transform_points(convert_ring) for region in drawing.regions if isinstance(region, Outline)]


def _rotate_upright(drawing: Drawing, image_path: str) -> Drawing:
    """Return `drawing` on the upright image, if its size shows that it was drawn on a JPEG file's stored pixels."""
    if drawing.shape is None or drawing.shape[0] == drawing.shape[1] or ".jp" not in image_path.lower():
        return drawing
    try:
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(paths.read_prefix(image_path, _MAX_HEADER_BYTES)))
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # the scan reports an unreadable image
        return drawing
    if orientation not in TRANSPOSING_ORIENTATIONS or drawing.shape != (image.height, image.width):
        return drawing
    regions = [region.rotate_upright(orientation, image.size) for region in drawing.regions]
    return drawing._replace(regions=regions, shape=image.size)
