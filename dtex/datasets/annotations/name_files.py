"""Read the files in which YOLO, LabelMe and CVAT name the class numbers."""

import re

lazy import yaml

from dtex.datasets.annotations.class_names import parse_colour
from dtex.datasets.annotations.files import YAML_SUFFIXES, AnnotationFile, list_sibling_files
from dtex.errors import InputError
from dtex.io.paths import describe_error

YOLO_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "classes.names")
MASK_NAME_FILES = ("class_names.txt", "labelmap.txt")

_SEARCHED_LEVEL_COUNT = 3  # as from labels/train/1.txt to the data set's root
_LABEL_MAP_LINE = re.compile(r"(?P<name>[^#:][^:]*):(?P<colour>[\d, ]*):.*")


def find_class_names(file: AnnotationFile, file_names: tuple[str, ...]) -> dict[str, str]:
    """Return the names in the nearest of `file_names` in or above the directory of `file`, by number and colour."""
    names_file = next(list_sibling_files(file, file_names, _SEARCHED_LEVEL_COUNT), None)
    return {} if names_file is None else read_class_names(names_file)


def read_class_names(names_file: AnnotationFile) -> dict[str, str]:
    """Return the class names in a file, by number and colour."""
    text = names_file.read_text()
    if names_file.suffix in YAML_SUFFIXES:
        return _parse_yaml_names(text, names_file.name)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if names_file.file_name.lower() == "labelmap.txt":
        return _parse_label_map(lines, names_file.name)
    return {str(index): line for index, line in enumerate(lines)}


def _parse_yaml_names(text: str, name: str) -> dict[str, str]:
    try:
        document = yaml.load(text, yaml.BaseLoader)  # every scalar stays text, so a class can be called "no"
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name!r} is not valid YAML ({describe_error(error)}); correct it.") from error
    names = document.get("names", {}) if isinstance(document, dict) else {}
    if isinstance(names, list):
        names = {str(index): class_name for index, class_name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(class_name, str) for class_name in names.values()):
        raise InputError(f"names in {name!r} must be a list of class names, or a mapping from numbers to them.")
    return names


def _parse_label_map(lines: list[str], name: str) -> dict[str, str]:
    """Parse CVAT's lines of the form ``name:red,green,blue:parts:actions``."""
    names = {}
    for index, line in enumerate(line for line in lines if not line.startswith("#")):
        match = _LABEL_MAP_LINE.fullmatch(line)
        if match is None:  # skipping it would renumber the later classes
            raise InputError(f"{name!r} has the line {line!r}; write each class as name:red,green,blue::.")
        names[str(index)] = match["name"]
        if colour := parse_colour(f"rgb({match['colour']})"):
            names[colour] = match["name"]
    return names
