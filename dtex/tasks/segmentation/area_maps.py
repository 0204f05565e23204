"""The result of segmenting one image: a value for each pixel, and the area of each value."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dtex.array_types import IntArray
from dtex.config.pixel_size import PixelSize, choose_length_unit
from dtex.images.georeference import Georeference
from dtex.model.manifest import Manifest
from dtex.model.pixel_manifest import PixelManifest
from dtex.pipeline.reading import ScannedSample
from dtex.tasks.label_types import parse_labels
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, TRANSPARENT, UNFAMILIAR
lazy from dtex.tasks.segmentation.objects import MapObject, iterate_objects, iterate_polygons

_COUNTED_PIXELS = 2**16  # at a time, because bincount copies its input to 64 bits


class Area(NamedTuple):
    """The pixels of one value in a map: a row of areas.csv.

    Attributes
    ----------
    label : str, int, float, bool or None
        None unless the status is "ok".
    share : float or None
        A class's fraction of the pixels of all classes.
    pixels : int
    status : {"ok", "unfamiliar", "blank", "transparent"}
    value : int
        In `AreaMap.values`.
    area : float or None
        The physical area, if the image has a pixel size.
    unit : str or None
        That of `area`, such as "um2" or "m2".
    """

    label: Any
    share: float | None
    pixels: int
    status: Literal["ok", "unfamiliar", "blank", "transparent"]
    value: int
    area: float | None = None
    unit: str | None = None


class AreaMap(NamedTuple):
    """One image's map.

    Attributes
    ----------
    path : str
    values : ndarray of uint8 or uint16, shape (height, width)
        0 for transparent, 1 for blank, 2 for unfamiliar, and 3 and up for the classes. Above 80 megapixels it is a
        compressed `zarr.Array`, whose slices are ndarrays.
    areas : list of Area
        The classes, largest first, and then the other values.
    background : bytes
        The image as a JPEG file, reduced if it is large.
    fault : str or None
        The error message of an unreadable image, whose map is empty.
    pixel_size : PixelSize or None
        That of the image, in metres.
    origin : tuple of int
        The x and y in the image of the first pixel of `values`. They are 0 unless a list gave a box.
    georeference : Georeference or None
        The transform from the image's pixels to map coordinates, and their EPSG code.
    """

    path: str
    values: Any
    areas: list[Area]
    background: bytes = b""
    fault: str | None = None
    pixel_size: PixelSize | None = None
    origin: tuple[int, int] = (0, 0)
    georeference: Georeference | None = None

    def __repr__(self) -> str:
        if self.fault:
            return f"AreaMap(path={self.path!r}, fault={self.fault!r})"
        return f"AreaMap(path={self.path!r}, values=<shape {self.values.shape}>, areas=<{len(self.areas)} areas>)"

    def list_objects(self) -> list[MapObject]:
        """Return each connected region of a class or of unfamiliar pixels, as a row of objects.csv."""
        return list(iterate_objects(self))

    def list_polygons(self) -> list[tuple[MapObject, list[IntArray]]]:
        """Return each object with its rings: the exterior and then the holes, as arrays of x and y in pixels."""
        return list(iterate_polygons(self))

    @classmethod
    def from_counts(
        cls, sample: ScannedSample, manifest: Manifest | PixelManifest, values: Any, counts: IntArray, background: bytes
    ) -> AreaMap:
        """Return the map of `sample`, given the result of `count_values` for its `values`."""
        areas = list_areas(counts, parse_labels(list(manifest.classes), manifest.label_type))
        if pixel_size := sample.pixel_size:
            areas = [_add_physical_area(area, pixel_size, manifest.recipe.pixel_size or pixel_size) for area in areas]
        origin = (sample.box.x, sample.box.y) if sample.box else (0, 0)
        return cls(sample.name, values, areas, background, None, pixel_size, origin, sample.georeference)

    @classmethod
    def from_error(cls, path: str, error_message: str) -> AreaMap:
        """Return the empty map of an unreadable image."""
        return cls(path, np.empty((0, 0), np.uint8), [], fault=error_message)


def count_values(values: np.ndarray, class_count: int) -> IntArray:
    """Return the number of pixels that have each value of a map."""
    counts = np.zeros(FIRST_CLASS + class_count, np.int64)
    if values.min() == values.max():
        counts[values[0, 0]] = values.size
        return counts
    for rows in np.array_split(values, 1 + values.size // _COUNTED_PIXELS):
        counts += np.bincount(rows.ravel(), minlength=len(counts))
    return counts


def list_areas(counts: IntArray, classes: Sequence[Any]) -> list[Area]:
    """Return the area in pixels of each value that occurs, in the order of `AreaMap.areas`."""
    pixel_counts = counts.tolist()
    labelled_count = sum(pixel_counts[FIRST_CLASS:])
    class_areas = [
        Area(label, round(pixel_counts[value] / labelled_count, 6), pixel_counts[value], "ok", value)
        for value, label in enumerate(classes, FIRST_CLASS)
        if pixel_counts[value]
    ]
    other_areas = [
        Area(None, None, pixel_counts[UNFAMILIAR], "unfamiliar", UNFAMILIAR),
        Area(None, None, pixel_counts[BLANK], "blank", BLANK),
        Area(None, None, pixel_counts[TRANSPARENT], "transparent", TRANSPARENT),
    ]
    return sorted(class_areas, key=lambda area: -area.pixels) + [area for area in other_areas if area.pixels]


def _add_physical_area(area: Area, pixel_size: PixelSize, reference_size: PixelSize) -> Area:
    """Express the area in the unit that suits `reference_size`."""
    unit, unit_length = choose_length_unit(min(reference_size))
    return area._replace(area=round_measurement(area.pixels * pixel_size.area / unit_length**2), unit=f"{unit}2")


def round_measurement(value: float) -> float:
    """Return `value` to nine significant digits, which hides the error of converting its unit."""
    return float(f"{value:.9g}")
