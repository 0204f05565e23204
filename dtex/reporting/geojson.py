"""The objects of a map as GeoJSON, in the form that both QuPath and GDAL read."""

import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from pydantic_core import to_json

from dtex.images.georeference import Georeference
from dtex.images.polygons import Rings
from dtex.io.output_checks import OutputKind
from dtex.io.outputs import open_output_buffer
from dtex.reporting.map_images import create_palette
from dtex.tasks.segmentation.area_maps import AreaMap
from dtex.tasks.segmentation.objects import iterate_polygons

_HEADER = b'{"type":"FeatureCollection","generator":"dtex",'
_TRAILER = b'\n],"crc32":"%08x"}\n'
_TRAILER_LENGTH = len(_TRAILER % 0)
_READ_SIZE = 1 << 20
_UNKNOWN_CRS = 'LOCAL_CS["Unknown"]'  # without a name, a reader assumes longitude and latitude


def save_geojson(location: str, area_map: AreaMap) -> None:
    """Write a polygon for each object: in map coordinates if the image is georeferenced, and otherwise in pixels."""
    with open_output_buffer(location) as file:
        file.write(_HEADER)
        checksum = zlib.crc32(_HEADER)
        for content in _encode_members(area_map):
            file.write(content)
            checksum = zlib.crc32(content, checksum)
        file.write(_TRAILER % checksum)


def _encode_members(area_map: AreaMap) -> Iterator[bytes]:
    """Yield the text between the header and the trailer, which has one feature on each line."""
    if georeference := area_map.georeference:
        name = f"urn:ogc:def:crs:EPSG::{georeference.epsg}" if georeference.epsg else _UNKNOWN_CRS
        yield b'"crs":%s,' % to_json({"type": "name", "properties": {"name": name}})
    yield b'"features":['
    for index, feature in enumerate(_build_features(area_map)):
        yield (b",\n" if index else b"\n") + to_json(feature)


def _build_features(area_map: AreaMap) -> Iterator[dict[str, Any]]:
    colours = create_palette(max(area.value for area in area_map.areas) + 1).tolist()
    labels = {area.value: _replace_surrogates(area.label) for area in area_map.areas}
    # QuPath requires the colour. A class's name there is one line.
    classifications = {
        area.value: {
            "name": " ".join(str(labels[area.value]).split()) if area.status == "ok" else area.status,
            "color": colours[area.value],
        }
        for area in area_map.areas
    }
    for map_object, rings in iterate_polygons(area_map):
        properties = {
            "object_id": map_object.object_id,
            "label": labels[map_object.value],
            "status": map_object.status,
            "pixels": map_object.pixels,
            "area": map_object.area,
            "unit": map_object.unit,
            # QuPath reads only these three.
            "objectType": "annotation",
            "classification": classifications[map_object.value],
            "measurements": {"object_id": map_object.object_id, f"area ({map_object.unit})": map_object.area},
        }
        geometry = {"type": "Polygon", "coordinates": _convert_rings(rings, area_map.georeference)}
        yield {"type": "Feature", "properties": properties, "geometry": geometry}


def _replace_surrogates(label: Any) -> Any:
    """Return a label that JSON can hold, even if it is the name of a directory that is not UTF-8."""
    return label.encode(errors="backslashreplace").decode() if isinstance(label, str) else label


def _convert_rings(rings: Rings, georeference: Georeference | None) -> list[Any]:
    """Return a polygon's coordinates, with the exterior anticlockwise as RFC 7946 requires."""
    if georeference is None:
        return [ring.tolist() for ring in rings]
    step = -1 if georeference.determinant < 0 else 1
    return [np.column_stack(georeference.transform_point(*ring[::step].T)).tolist() for ring in rings]


def _is_unedited_output(file: IO[bytes]) -> bool:
    """Return whether the checksum still matches. A file with corrected polygons is the user's."""
    content = file.read(len(_HEADER))
    if content != _HEADER:
        return False
    checksum = 0
    while block := file.read(_READ_SIZE):
        content += block
        checksum = zlib.crc32(content[:-_TRAILER_LENGTH], checksum)
        content = content[-_TRAILER_LENGTH:]
    return content == _TRAILER % checksum


GEOJSON_KIND = OutputKind("a map's polygons", (".geojson",), _is_unedited_output)
