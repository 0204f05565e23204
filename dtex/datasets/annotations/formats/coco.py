"""Read COCO's JSON: polygons, run-length encoded masks and boxes."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.regions import (
    Drawing,
    Label,
    Region,
    create_bitmap,
    create_polygon,
    create_rectangle,
    parse_shape,
)
from dtex.images.geometry import Shape
from dtex.images.samples import MAX_PIXELS

FORMAT_NAME = "COCO"


def list_records(file: AnnotationFile, document: Any) -> list[Record]:
    """Return a record for each image of a document."""
    labels = {
        str(category["id"]): Label(str(category.get("name") or category["id"]), (str(category["id"]),))
        for category in document.get("categories") or ()
    }
    annotations_by_image: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
    if len(annotations_by_image) < len(document["images"]):
        raise ValueError("two images have the same id")
    for annotation in document["annotations"]:
        annotations_by_image.setdefault(str(annotation["image_id"]), []).append(annotation)

    images = defaultdict(dict, {str(image["id"]): image for image in document["images"]})
    records = []
    for image_id, annotations in annotations_by_image.items():
        image = images[image_id]
        image_name = str(image["file_name"]) if image else f"image_id {image_id}"
        read_drawing = partial(_read_drawing, image, annotations, labels)
        records.append(Record(file, FORMAT_NAME, read_drawing, image_name, is_named_after_image=False))
    return records


def _read_drawing(image: dict[str, Any], annotations: list[Any], labels: dict[str, Label]) -> Drawing:
    shape = parse_shape(image.get("height"), image.get("width"))
    regions: list[Region] = []
    for annotation in annotations:
        category_id = str(annotation["category_id"])
        label = labels.get(category_id, Label(category_id))
        match annotation.get("segmentation"):
            case {"size": [height, width], "counts": counts}:
                if shape not in (None, (height, width)):
                    raise ValueError(f"a mask of {width}×{height} pixels differs in size from its image")
                shape = (height, width)
                regions += _decode_runs(_parse_counts(counts) if isinstance(counts, str) else counts, shape, label)
            case [int() | float(), *_] as polygon:
                regions.append(create_polygon([np.reshape(polygon, (-1, 2))], label))
            case list(polygons) if any(polygons):
                regions += [create_polygon([np.reshape(polygon, (-1, 2))], label) for polygon in polygons if polygon]
            case _:
                x, y, width, height = map(float, annotation["bbox"])
                regions.append(create_rectangle(x, y, x + width, y + height, label))
    return Drawing(regions, shape)


def _parse_counts(text: str) -> list[int]:
    """Parse compressed run lengths.

    Each character holds five bits and a continuation bit. From the fourth on, a number is the signed difference from
    the run before the previous one.
    """
    counts: list[int] = []
    value = 0
    bit_count = 0
    for character in text:
        code = ord(character) - ord("0")
        value |= (code & 0x1F) << bit_count
        bit_count += 5
        if not 0 <= code < 0x40 or bit_count > 60:
            raise ValueError("the counts of a mask are damaged")
        if code & 0x20:
            continue
        if code & 0x10:
            value -= 1 << bit_count
        counts.append(value + counts[-2] if len(counts) > 2 else value)
        value = 0
        bit_count = 0
    return counts


def _decode_runs(counts: list[int], shape: Shape, label: Label) -> list[Region]:
    """Decode runs that alternate between outside and inside, column by column. Only the columns in use are expanded."""
    height, width = shape
    lengths = np.array(counts, np.int64)
    if lengths.min(initial=0) < 0 or lengths.sum() != height * width:
        raise ValueError(f"the counts of a mask do not add up to its {width}×{height} pixels")
    if len(lengths) < 2:
        return []
    skipped_column_count, lengths[0] = divmod(lengths[0], height)
    if len(lengths) % 2:
        lengths[-1] %= height
    if lengths.sum() > MAX_PIXELS:
        raise ValueError(f"a mask is over the limit of {MAX_PIXELS:,} pixels")
    is_inside = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return create_bitmap(is_inside.reshape(-1, height).T, label, x=int(skipped_column_count))
