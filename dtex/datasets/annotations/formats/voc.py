"""Read Pascal VOC's XML."""

from functools import partial
from xml.etree import ElementTree

import numpy as np

from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.regions import Drawing, Label, Region, create_polygon, create_rectangle, parse_shape
from dtex.errors import InputError

FORMAT_NAME = "Pascal VOC"


def list_records(file: AnnotationFile) -> list[Record]:
    """Return the record of an XML file, or none if the file is of another kind."""
    try:
        root = ElementTree.fromstring(file.read_text().lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{file.name!r} is not valid XML ({error}); correct it, or export it again.") from None
    if root.tag != "annotation":
        return []
    return [Record(file, FORMAT_NAME, partial(_read_drawing, root), root.findtext("filename", "").strip())]


def _read_drawing(root: ElementTree.Element) -> Drawing:
    shape = parse_shape(root.findtext("size/height"), root.findtext("size/width"))
    return Drawing(list(map(_read_object, root.iterfind("object"))), shape)


def _read_object(element: ElementTree.Element) -> Region:
    label = Label(_get_text(element, "name"))
    # Roboflow adds <polygon><x1>…<y1>…, and the LabelMe website writes <polygon><pt><x>…<y>….
    coordinates = [float(child.text or "") for child in element.iterfind("polygon//*") if child.tag[0] in "xy"]
    if coordinates:
        return create_polygon([np.reshape(coordinates, (-1, 2))], label)
    texts = [_get_text(element, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")]
    left, top, right, bottom = map(float, texts)
    # VOC numbers its pixels from 1 and includes both ends. The programs that write decimals measure from 0.
    offset = 1 if all(map(str.isdecimal, texts)) else 0
    return create_rectangle(
        min(left, right) - offset, min(top, bottom) - offset, max(left, right), max(top, bottom), label
    )


def _get_text(element: ElementTree.Element, path: str) -> str:
    text = element.findtext(path, "").strip()
    if not text:
        raise ValueError(f"an object has no {path}")
    return text
