"""Access to the models that generate_format_1.py archived."""

import csv
import io
import json
import tarfile
from functools import cache
from pathlib import Path

ARCHIVE = Path(__file__).with_name("format-1-models.tar.xz")


@cache
def read_archive():
    """Return the content of each archived file, keyed by its relative path."""
    with tarfile.open(ARCHIVE) as archive:
        return {Path(member.name): archive.extractfile(member).read() for member in archive}


def list_model_names():
    return sorted({path.parts[0] for path in read_archive() if path.parts[1] == "model"})


def extract_fixture(name, parent_directory):
    """Extract the directory `name` into `parent_directory`, and return its path."""
    for path, content in read_archive().items():
        if path.parts[0] == name:
            (parent_directory / path).parent.mkdir(parents=True, exist_ok=True)
            (parent_directory / path).write_bytes(content)
    return parent_directory / name


def read_expected(fixture_directory):
    return json.loads((fixture_directory / "expected.json").read_text())


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def find_manifest(model_directory):
    return max((model_directory / "manifests").glob("*.json"))


def read_manifest(model_directory):
    return json.loads(find_manifest(model_directory).read_text())
