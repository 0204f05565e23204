"""Read LabelMe's JSON."""

import base64
import math
from functools import partial
from typing import Any

from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.regions import (
    Drawing,
    Label,
    Region,
    convert_points,
    create_bitmap,
    create_ellipse,
    create_line,
    create_polygon,
    create_rectangle,
    parse_shape,
)
from dtex.images.codecs.raster import open_raster

FORMAT_NAME = "LabelMe"


def list_records(file: AnnotationFile, document: Any) -> list[Record]:
    """Return the record of a document, without the copy of the image that it may hold."""
    read_drawing = partial(_read_drawing, document["shapes"], document.get("imageHeight"), document.get("imageWidth"))
    return [Record(file, FORMAT_NAME, read_drawing, str(document.get("imagePath") or ""))]


def _read_drawing(entries: list[Any], height: Any, width: Any) -> Drawing:
    return Drawing([region for entry in entries for region in _read_regions(entry)], parse_shape(height, width))


def _read_regions(entry: dict[str, Any]) -> list[Region]:
    label = Label(str(entry["label"] or ""))
    points = convert_points(entry["points"])
    match entry.get("shape_type"), len(points):
        case ("rectangle", 2):
            return [create_rectangle(points[0, 0], points[0, 1], points[1, 0], points[1, 1], label)]
        # X-AnyLabeling writes a rectangle's four corners, and calls an oriented one a rotation.
        case (None | "polygon" | "oriented_rectangle" | "rotation", _) | ("rectangle", 4):
            return [create_polygon([points], label)]
        case ("circle", 2):
            radius = math.dist(points[0], points[1])
            return [create_ellipse(points[0, 0], points[0, 1], radius, radius, label)]
        case ("line" | "linestrip", _):
            return [create_line(points, label)]
        case ("point" | "points", _):
            return [create_line([point], label) for point in points]
        case ("mask", 2):
            samples = open_raster(base64.b64decode(entry["mask"]), "PNG", None).decode().colours
            return create_bitmap(samples.any(axis=2), label, round(points[0, 0]), round(points[0, 1]))
    raise ValueError(f"shape_type {entry['shape_type']!r} with {len(points)} points is unknown")
