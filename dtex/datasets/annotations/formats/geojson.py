"""Read GeoJSON as QuPath, QGIS and ``dtex map`` write it."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.regions import Drawing, Label, Region, create_line, create_polygon

FORMAT_NAME = "GeoJSON"

_CLASS_PROPERTIES = ("classification", "class", "label", "name")  # in order of precedence
_QUPATH_REGION_CLASS = "Region*"  # marks where to work, not a kind of tissue

_logger = logging.getLogger(__name__)


def list_records(file: AnnotationFile, document: Any) -> list[Record]:
    """Return the record of a feature collection, a list of features or one feature."""
    return [Record(file, FORMAT_NAME, partial(_read_drawing, file, document))]


def _read_drawing(file: AnnotationFile, document: Any) -> Drawing:
    features = document if isinstance(document, list) else document.get("features", [document])
    features = [feature for feature in features if feature["geometry"]]
    properties = [feature.get("properties") or {} for feature in features]
    key = next((key for key in _CLASS_PROPERTIES if any(values.get(key) is not None for values in properties)), "")
    names = [_find_class(values, key) for values in properties]
    if None in names:
        _logger.warning(
            "Left out %d of the %d shapes in %r, which have no class.", names.count(None), len(names), file.name
        )

    regions: list[Region] = []
    for feature, name in zip(features, names, strict=True):
        if name is not None and name != _QUPATH_REGION_CLASS:
            regions += _iterate_regions(feature["geometry"], Label(name))
    crs = document.get("crs") if isinstance(document, dict) else None
    return Drawing(regions, crs=str(crs["properties"]["name"]) if crs else "")


def _find_class(properties: dict[str, Any], key: str) -> str | None:
    """Return a feature's class, an empty name if it is to stay unlabelled, or None if it has none."""
    if properties.keys() >= {"object_id", "label", "status"}:  # an object of `dtex map`, whose label a GIS can edit
        return "" if properties["label"] is None else str(properties["label"])
    value = properties.get(key)
    match value:
        case {"name": "unfamiliar"}:  # such an object, saved again by QuPath
            return ""
        case {"name": name}:
            return str(name)
        case {"names": names}:  # a class that QuPath derives from another
            return ": ".join(names)
        case None | {}:
            return None
    return str(value)


def _iterate_regions(geometry: dict[str, Any], label: Label) -> Iterator[Region]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _iterate_regions(member, label)
        return
    parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    for coordinates in filter(None, parts):
        match kind.removeprefix("Multi"):
            case "Polygon":
                yield create_polygon(coordinates, label)
            case "LineString":
                yield create_line(coordinates, label)
            case "Point":
                yield create_line([coordinates], label)
            case _:
                raise ValueError(f"the geometry type {kind!r} is unknown")
