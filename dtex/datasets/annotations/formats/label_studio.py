"""Read Label Studio's exports: JSON and JSON-MIN, whose coordinates are percentages, and brush labels as PNG."""

import base64
import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from dtex.array_types import BoolArray
from dtex.datasets.annotations.files import AnnotationFile, Record
from dtex.datasets.annotations.masks import read_opacity
from dtex.datasets.annotations.regions import (
    Drawing,
    Label,
    Outline,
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
from dtex.images.formats import is_image_name
from dtex.images.geometry import Shape
from dtex.images.samples import check_size

FORMAT_NAME = "Label Studio"

# The parts are the task, the annotation, its author, the labelling tool's name, the label and a counter.
_BRUSH_FILE_NAME = re.compile(r"(task-\d+)-annotation-(\d+)-by-[^-]*-[^-]+-(.+)-\d+\.png")
_STORAGE_PREFIX = re.compile(r"^.*/data/(?:local-files/\?d=|upload/\d+/)")

_logger = logging.getLogger(__name__)


def is_task(document: Any) -> bool:
    """Return whether a JSON value is an exported task."""
    return isinstance(document, dict) and (
        "annotation_id" in document or ("data" in document and ("annotations" in document or "completions" in document))
    )


def list_records(file: AnnotationFile, document: Any) -> list[Record]:
    """Return a record for each task that has been annotated."""
    results_by_task = {}
    for index, task in enumerate(document if isinstance(document, list) else [document]):
        results = _select_results(task)
        if results is not None:  # JSON-MIN repeats a task for each of its annotations
            results_by_task[task.get("id", index)] = (_find_image_name(task), results)
    return [
        Record(file, FORMAT_NAME, partial(_read_drawing, file, results), image_name, is_named_after_image=False)
        for image_name, results in results_by_task.values()
    ]


def is_brush_file(file: AnnotationFile) -> bool:
    """Return whether a file is named like one label's mask in the PNG export."""
    return _BRUSH_FILE_NAME.fullmatch(file.file_name) is not None


def list_brush_records(files: Sequence[AnnotationFile]) -> list[Record]:
    """Return a record for the latest annotation of each task of a PNG export. Its image is named like ``task-12``."""
    layers_by_task: defaultdict[str, defaultdict[int, list[tuple[AnnotationFile, Label]]]]
    layers_by_task = defaultdict(lambda: defaultdict(list))
    for file in files:
        if match := _BRUSH_FILE_NAME.fullmatch(file.file_name):
            layers_by_task[match[1]][int(match[2])].append((file, Label(match[3])))
    records = []
    for task_name, layers_by_annotation in layers_by_task.items():
        layers = layers_by_annotation[max(layers_by_annotation)]
        records.append(Record(layers[0][0], FORMAT_NAME, partial(_read_brush_files, layers), task_name))
    return records


def _read_brush_files(layers: list[tuple[AnnotationFile, Label]]) -> Drawing:
    regions = []
    shapes = set()
    for file, label in layers:
        opacity = read_opacity(file)
        regions += create_bitmap(_threshold_opacity(opacity), label)
        shapes.add(opacity.shape)
    if len(shapes) > 1:
        raise ValueError("the masks of its task differ in size")
    return Drawing(regions, shapes.pop())


def _select_results(task: dict[str, Any]) -> list[Any] | None:
    """Return the results of the annotation that is marked as ground truth, or else of the latest."""
    if "data" not in task:
        values = [value for field in task.values() if isinstance(field, list) for value in field]
        results = [
            value | {"value": value} for value in values if isinstance(value, dict) and "original_width" in value
        ]
        return results if task.get("annotation_id") else None
    annotations = task.get("annotations") or task.get("completions") or []
    annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    annotations.sort(key=lambda annotation: (bool(annotation.get("ground_truth")), str(annotation.get("updated_at"))))
    return annotations[-1]["result"] if annotations else None


def _find_image_name(task: dict[str, Any]) -> str:
    texts = [value for value in task.get("data", task).values() if isinstance(value, str)]
    names = [unquote(_STORAGE_PREFIX.sub("", text).partition("?")[0]) for text in texts]
    return next(filter(is_image_name, names), None) or str(task.get("file_upload") or f"task-{task.get('id')}")


def _read_drawing(file: AnnotationFile, results: list[Any]) -> Drawing:
    regions: list[Region] = []
    shape = None
    # A tool that is apart from its labels gives a region two results, with one id.
    results_by_id = defaultdict(list)
    for index, result in enumerate(results):
        if "original_width" in result and result.get("type") not in ("choices", "textarea", "rating"):
            results_by_id[result.get("id", index)].append(result)
    for region_results in results_by_id.values():
        shape = parse_shape(region_results[0]["original_height"], region_results[0]["original_width"])
        if shape is None:
            raise ValueError("original_width or original_height is 0")
        value = {key: item for result in region_results for key, item in result["value"].items()}
        names = next((item for key, item in value.items() if key.endswith("labels") and item), None)
        if names:
            regions += _read_regions(value, shape, Label(str(names[0])))
        else:
            _logger.warning("Left out a region of %r that has no label.", file.name)
    return Drawing(regions, shape)


def _read_regions(value: dict[str, Any], shape: Shape, label: Label) -> list[Region]:
    scale = np.array(shape[::-1]) / 100
    match value:
        case {"rle": content}:
            return create_bitmap(_threshold_opacity(_decode_brush(bytes(list(content)), shape)), label)
        case {"imageDataURL": url}:
            raw = open_raster(base64.b64decode(url.partition(",")[2]), "PNG", None).decode()
            return create_bitmap(_threshold_opacity(raw.colours[..., 0] if raw.alpha is None else raw.alpha), label)
        case {"points": points}:
            return [create_polygon([convert_points(points) * scale], label)]
        case {"radiusX": x_radius, "radiusY": y_radius}:  # x and y are its centre
            outline = create_ellipse(0, 0, float(x_radius) * scale[0], float(y_radius) * scale[1], label)
        case {"width": width, "height": height}:  # x and y are the corner that it rotates about
            outline = create_rectangle(0, 0, float(width) * scale[0], float(height) * scale[1], label)
        case _:
            outline = create_line([(0, 0)], label)
    origin = convert_points([(value["x"], value["y"])]) * scale
    return [_rotate_clockwise(outline, float(value.get("rotation") or 0)).transform_points(origin.__add__)]


def _rotate_clockwise(outline: Outline, degrees: float) -> Outline:
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return outline.transform_points(lambda points: convert_points(points @ [[cosine, sine], [-sine, cosine]]))


def _threshold_opacity(opacity: np.ndarray) -> BoolArray:
    return opacity > opacity.max() / 2


def _decode_brush(content: bytes, shape: Shape) -> np.ndarray:
    """Return the alpha channel of a run-length encoded RGBA image.

    The header gives the number of values, their size in bits, and four sizes that a run's length can have. A run is
    one bit for whether it repeats one value, two bits that select the size of its length, the length, and the values.
    """
    check_size(*shape)
    bits = f"{int.from_bytes(content):0{8 * len(content)}b}"
    offset = 0

    def read_integer(bit_count: int) -> int:
        nonlocal offset
        offset += bit_count
        if offset > len(bits):
            raise ValueError("the rle of a brush label is truncated")
        return int(bits[offset - bit_count : offset], 2)

    value_count = read_integer(32)
    if value_count != 4 * math.prod(shape) or read_integer(5) + 1 != 8:
        raise ValueError(f"the rle of a brush label is not an image of {shape[1]}×{shape[0]} pixels")
    length_sizes = [read_integer(4) + 1 for _ in range(4)]
    values = bytearray()
    while len(values) < value_count:
        is_repeated = read_integer(1)
        length = read_integer(length_sizes[read_integer(2)]) + 1
        values += read_integer(8).to_bytes() * length if is_repeated else read_integer(8 * length).to_bytes(length)
    return np.frombuffer(values, np.uint8)[3:value_count:4].reshape(shape)
