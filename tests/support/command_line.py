"""Arguments and output readers that the command-line tests share."""

import csv
import json
from pathlib import Path

from dtex.datasets.synthetic import get_class_name

SMALL_RECIPE = ["--set", "atoms=32", "--set", "rounds=2", "--set", "descriptors=60"]
FAST_RECIPE = ["--preset", "fast"]
CLASS_NAMES = [get_class_name(class_index) for class_index in range(4)]


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_results(output_directory="out"):
    return json.loads(Path(output_directory, "results.json").read_text())


def read_error_line(capsys):
    """Return standard error, which must be a single line."""
    [line] = capsys.readouterr().err.splitlines()
    return line
