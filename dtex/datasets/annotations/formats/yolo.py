"""Read YOLO's text files: a class number, and a box or a polygon in fractions of the image's size."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from dtex.datasets.annotations.files import YAML_SUFFIXES, AnnotationFile, Record
from dtex.datasets.annotations.name_files import YOLO_NAME_FILES, find_class_names, read_class_names
from dtex.datasets.annotations.regions import Drawing, Label, Region, create_polygon, create_rectangle
from dtex.io.paths import split_path

FORMAT_NAME = "YOLO"

_OTHER_TEXT_NAME = re.compile(
    r"(?:classes|class_names|labelmap|labels|train|val|valid|trainval|test|licen[cs]e|readme.*)\.txt", re.IGNORECASE
)
_MAX_OVERHANG = 0.5  # of the image's size; pixel coordinates exceed it


def list_records(files: Sequence[AnnotationFile]) -> list[Record]:
    """Return a record for each label file among all the `files` of a location."""
    label_files = [file for file in files if file.suffix == ".txt" and not _OTHER_TEXT_NAME.fullmatch(file.file_name)]
    files_by_directory = {split_path(file.path)[0]: file for file in label_files}

    @cache
    def read_names(directory: str) -> dict[str, str]:
        yaml_names = (read_class_names(file) for file in files if file.suffix in YAML_SUFFIXES)
        return find_class_names(files_by_directory[directory], YOLO_NAME_FILES) or next(filter(None, yaml_names), {})

    return [Record(file, FORMAT_NAME, partial(_read_drawing, file, read_names)) for file in label_files]


def _read_drawing(file: AnnotationFile, read_names: Callable[[str], dict[str, str]]) -> Drawing:
    names = read_names(split_path(file.path)[0])
    regions = []
    for line_number, line in enumerate(file.read_text().splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                regions.append(_parse_region(fields, names))
            except ValueError as error:
                raise ValueError(f"line {line_number}: {error}") from error
    return Drawing(regions, is_relative=True)


def _parse_region(fields: list[str], names: dict[str, str]) -> Region:
    class_number, *values = map(float, fields)
    if not class_number.is_integer() or class_number < 0:
        raise ValueError(f"the class {fields[0]} is not an integer from 0")
    key = str(int(class_number))
    if names and key not in names:
        raise ValueError(f"the class {key} is not among the data set's {len(names)} names")
    if len(values) < 4:
        raise ValueError(f"{len(values)} coordinates are too few for a box")
    if not all(-_MAX_OVERHANG <= value <= 1 + _MAX_OVERHANG for value in values):
        raise ValueError("the coordinates must be fractions from 0 to 1")
    label = Label(names.get(key, key), (key,))
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))  # a prediction ends in its confidence
    if len(points) > 2:
        return create_polygon([points], label)
    (x, y), (width, height) = points
    return create_rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label)
