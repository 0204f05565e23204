"""Derive an image's map coordinates, and the size of its pixels on the ground, from GeoTIFF's keys."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj

from dtex.array_types import DoubleArray
from dtex.config.pixel_size import PixelSize, create_pixel_size
from dtex.images.georeference import Georeference

_GEOGRAPHIC_MODEL = 2
_PIXEL_IS_POINT = 2
_USER_DEFINED = 32767
_DEGREE = 9102
# Surveyors take a projection's units at face value where its distortion is this small, as it is in UTM.
_MAX_IGNORED_DISTORTION = 0.02
_ELLIPSOID = pyproj.Geod(ellps="WGS84")


def find_ground_pixel_size(page: Any) -> PixelSize | None:
    """Return the size of the central pixel of a tifffile page, or None without a transform or a known unit.

    Degrees are converted at that pixel's latitude. So are the units of a projection that distorts, as Mercator's does.
    """
    keys = page.geotiff_tags or {}
    transform = _read_transform(keys)
    if transform is None:
        return None
    # The central pixel, then its right and lower neighbours.
    pixels = np.array([[0, 1, 0], [0, 0, 1], [1, 1, 1]]) + np.array(
        [[page.imagewidth / 2], [page.imagelength / 2], [0]]
    )
    x, y = transform @ pixels
    code = int(keys.get("ProjectedCSTypeGeoKey", 0))
    if _is_geographic(keys):
        degrees_per_unit = math.degrees(_get_unit_size(int(keys.get("GeogAngularUnitsGeoKey", _DEGREE))))
        return _measure_on_ellipsoid(x * degrees_per_unit, y * degrees_per_unit)

    projection = _create_projection(code)
    projection_unit = projection.crs.axis_info[0].unit_conversion_factor if projection else 0
    unit = _get_unit_size(int(keys.get("ProjLinearUnitsGeoKey", 0))) or keys.get("ProjLinearUnitSizeGeoKey")
    unit = unit or projection_unit
    nominal_size = create_pixel_size(*(unit * np.hypot(*transform[:, :2])))
    if projection is None or nominal_size is None:
        return nominal_size
    ground_size = _measure_on_ellipsoid(
        *projection(x * unit / projection_unit, y * unit / projection_unit, inverse=True)
    )
    if ground_size is None or np.allclose(ground_size, nominal_size, rtol=_MAX_IGNORED_DISTORTION, atol=0):
        return nominal_size
    return ground_size


def read_georeference(page: Any) -> Georeference | None:
    """Return the georeference of a tifffile page, or None without a finite, invertible transform."""
    keys = page.geotiff_tags or {}
    transform = _read_transform(keys)
    if transform is None or not np.isfinite(transform).all() or np.linalg.det(transform[:, :2]) == 0:
        return None
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:  # its origin is the first pixel's centre
        transform[:, 2] -= transform[:, :2].sum(axis=1) / 2
    code = int(keys.get("GeographicTypeGeoKey" if _is_geographic(keys) else "ProjectedCSTypeGeoKey", 0))
    return Georeference(tuple(transform.ravel().tolist()), code if 0 < code < _USER_DEFINED else None)


def _is_geographic(keys: dict[str, Any]) -> bool:
    model_type = keys.get("GTModelTypeGeoKey", _GEOGRAPHIC_MODEL if "GeographicTypeGeoKey" in keys else 0)
    return model_type == _GEOGRAPHIC_MODEL and not keys.get("ProjectedCSTypeGeoKey")


def _read_transform(keys: dict[str, Any]) -> DoubleArray | None:
    """Return the matrix of shape (2, 3) that maps (column, row, 1) to the model's x and y."""
    if "ModelTransformation" in keys:
        return np.reshape(keys["ModelTransformation"], (4, 4))[:2, [0, 1, 3]]
    if "ModelPixelScale" not in keys:
        return None
    x_scale, y_scale = keys["ModelPixelScale"][:2]
    column, row, _, x, y = np.ravel(keys.get("ModelTiepoint", np.zeros(6)))[:5]
    return np.array([[x_scale, 0, x - column * x_scale], [0, -y_scale, y + row * y_scale]])


def _measure_on_ellipsoid(longitudes: DoubleArray, latitudes: DoubleArray) -> PixelSize | None:
    """Return the distances from the first of three points to the other two."""
    *_, distances = _ELLIPSOID.inv(longitudes[[0, 0]], latitudes[[0, 0]], longitudes[1:], latitudes[1:])
    return create_pixel_size(*distances)


@lru_cache
def _get_unit_size(code: int) -> float:
    """Return the metres or radians in the unit with this EPSG code, or 0 if it is unknown."""
    units = pyproj.database.get_units_map("EPSG").values()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), 0)


@lru_cache
def _create_projection(code: int) -> pyproj.Proj | None:
    if code in (0, _USER_DEFINED):
        return None
    try:
        return pyproj.Proj(pyproj.CRS.from_epsg(code))
    except pyproj.exceptions.ProjError:
        return None
