"""The objects of a map: its connected regions, with their measurements and polygons."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from more_itertools import constrained_batches

from dtex.config.pixel_size import find_unit_length
from dtex.images.components import Component, find_components, split_component
from dtex.images.polygons import Rings, trace_polygons
from dtex.tasks.segmentation.area_maps import AreaMap, round_measurement
from dtex.tasks.segmentation.voting import UNFAMILIAR

# A run adds at most five vertices. GDAL refuses a GeoJSON feature of more than about 500,000.
_MAX_POLYGON_RUNS = 100_000
_MAX_BATCH_RUNS = 50_000
_PIXEL_UNIT = "px"


class MapObject(NamedTuple):
    """One connected region of a class, or of unfamiliar pixels: a row of objects.csv.

    Attributes
    ----------
    object_id : int
        From 1 in each map.
    label : str, int, float, bool or None
        None unless the status is "ok".
    status : {"ok", "unfamiliar"}
    value : int
        In `AreaMap.values`.
    pixels : int
    area : float
    unit : str
        That of `area`, such as "um2" or "m2", or "px" if the image has no pixel size.
    x, y, width, height : int
        The bounding box, in the pixels of the full image.
    centre_x, centre_y : float
        The centroid. That of the image's top left pixel is (0.5, 0.5).
    physical_width, physical_height, physical_centre_x, physical_centre_y : float or None
        The same measurements in the length whose square is `unit`, if the image has a pixel size.
    map_x, map_y : float or None
        The centroid in the coordinate reference system of a georeferenced image.
    """

    object_id: int
    label: Any
    status: Literal["ok", "unfamiliar"]
    value: int
    pixels: int
    area: float
    unit: str
    x: int
    y: int
    width: int
    height: int
    centre_x: float
    centre_y: float
    physical_width: float | None = None
    physical_height: float | None = None
    physical_centre_x: float | None = None
    physical_centre_y: float | None = None
    map_x: float | None = None
    map_y: float | None = None


def iterate_objects(area_map: AreaMap) -> Iterator[MapObject]:
    """Yield the objects of a map, in the order of their last pixels."""
    measure_object = _ObjectMeasurer(area_map)
    for object_id, component in _enumerate_components(area_map):
        yield measure_object(object_id, component)


def iterate_polygons(area_map: AreaMap) -> Iterator[tuple[MapObject, Rings]]:
    """Yield each object with its polygon, in the pixels of the full image.

    An object with a very long boundary comes in several parts, each with its own measurements and the object's ID.
    """
    measure_object = _ObjectMeasurer(area_map)
    parts = (
        (object_id, part)
        for object_id, component in _enumerate_components(area_map)
        for part in split_component(component, _MAX_POLYGON_RUNS)
    )
    for batch in constrained_batches(parts, _MAX_BATCH_RUNS, get_len=lambda pair: pair[1].run_count, strict=False):
        polygons = trace_polygons([part for _, part in batch], area_map.origin)
        for (object_id, part), rings in zip(batch, polygons, strict=True):
            yield measure_object(object_id, part), rings


def _enumerate_components(area_map: AreaMap) -> Iterator[tuple[int, Component]]:
    return enumerate(find_components(area_map.values, min_value=UNFAMILIAR), 1)


class _ObjectMeasurer:
    """Converts the components of one map to objects."""

    def __init__(self, area_map: AreaMap) -> None:
        self._origin = area_map.origin
        self._georeference = area_map.georeference
        self._labels = {area.value: area.label for area in area_map.areas}
        self._unit = next((area.unit for area in area_map.areas if area.unit), _PIXEL_UNIT)
        unit_length = find_unit_length(self._unit.removesuffix("2"))
        self._scales = [side / unit_length for side in area_map.pixel_size or ()] if unit_length else None

    def __call__(self, object_id: int, component: Component) -> MapObject:
        x, y, width, height = component.box
        centre_x, centre_y = component.centre
        origin_x, origin_y = self._origin
        centre_x += origin_x
        centre_y += origin_y
        area: float = component.pixel_count
        lengths: list[Any] = [None] * 4
        if self._scales:
            x_scale, y_scale = self._scales
            area = round_measurement(area * x_scale * y_scale)
            unrounded = (width * x_scale, height * y_scale, centre_x * x_scale, centre_y * y_scale)
            lengths = list(map(round_measurement, unrounded))
        map_centre = self._georeference.transform_point(centre_x, centre_y) if self._georeference else ()
        return MapObject(
            object_id,
            self._labels[component.value],
            "unfamiliar" if component.value == UNFAMILIAR else "ok",
            component.value,
            component.pixel_count,
            area,
            self._unit,
            origin_x + x,
            origin_y + y,
            width,
            height,
            round(centre_x, 3),
            round(centre_y, 3),
            *lengths,
            *map_centre,
        )
