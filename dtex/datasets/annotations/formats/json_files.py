"""Recognise the format of a JSON file by its structure."""

import json
from types import ModuleType

from dtex.datasets.annotations.files import AnnotationFile, Record, convert_format_errors
from dtex.datasets.annotations.formats import coco, geojson, label_studio, labelme

JSON_SUFFIXES = (".json", ".geojson")


def list_records(file: AnnotationFile) -> list[Record]:
    """Return the records of a JSON file, or none if it does not hold annotations."""
    with convert_format_errors(repr(file.name), "JSON"):
        document = json.loads(file.read_text())
    reader: ModuleType
    match document[0] if isinstance(document, list) and document else document:
        case {"images": _, "annotations": _}:
            reader = coco
        case {"shapes": _}:
            reader = labelme
        case {"type": "FeatureCollection" | "Feature"}:
            reader = geojson
        case [] if file.suffix == ".geojson":
            reader = geojson
        case task if label_studio.is_task(task):
            reader = label_studio
        case _:
            return []
    with convert_format_errors(repr(file.name), reader.FORMAT_NAME):
        return reader.list_records(file, document)
