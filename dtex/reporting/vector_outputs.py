"""The output of ``dtex embed``: a Zarr group with a row for each sample in each of its arrays."""

import json
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from dtex.errors import InputError
from dtex.io.directory import PARTIAL_PREFIX, Directory
from dtex.io.model_marker import METADATA_FILENAME, ZARR_GROUP, read_optional_json
from dtex.io.output_checks import check_output_directory, get_suffix
from dtex.redaction import redact_url
from dtex.tasks.embedding import EmbeddedSamples

_ARRAY_NAMES = ("vectors", "paths", "reasons", "boxes")
_ROWS_PER_CHUNK = 4096
_MAX_METADATA_BYTES = 100_000
_NO_BOX = (-1, -1, -1, -1)


def check_vector_output(location: str) -> None:
    """Raise InputError unless `location` ends in .zarr, is writable, and is new, empty or an earlier such output."""
    name = redact_url(location)
    if get_suffix(location.rstrip("/")) != ".zarr":
        raise InputError(f"output must be a Zarr directory; got output={name!r}; end its name in .zarr.")
    directory = Directory.from_location(location)
    if directory.is_file() or not _is_replaceable(directory):
        raise InputError(f"The output {name!r} exists and is not as `dtex embed` writes it; choose another output.")
    check_output_directory(location)


def save_vectors(location: str, embedded: EmbeddedSamples) -> None:
    """Write the arrays ``vectors``, ``paths``, ``reasons`` and, if a sample has a box, ``boxes``.

    ``vectors`` is deleted first and completed last, so an interrupted output never looks valid.
    """
    arrays = {
        "paths": _encode_texts([sample.name for sample in embedded.samples]),
        "reasons": _encode_texts([message or "" for message in embedded.error_messages]),
    }
    if any(sample.box for sample in embedded.samples):
        arrays["boxes"] = np.array([sample.box or _NO_BOX for sample in embedded.samples], np.int64)
    arrays["vectors"] = embedded.vectors

    directory = Directory.from_location(location)
    for name in _ARRAY_NAMES:
        (directory / name / METADATA_FILENAME).remove()
        (directory / name).remove()
    attributes = {"dtex": "vectors", "views": embedded.view_sizes}
    directory.write(METADATA_FILENAME, json.dumps(ZARR_GROUP | {"attributes": attributes}).encode())
    for name, array in arrays.items():
        files: dict[str, Any] = {}
        chunks = (min(len(array), _ROWS_PER_CHUNK), *array.shape[1:])
        zarr.create_array(MemoryStore(files), data=array, chunks=chunks, zarr_format=3)
        for filename in sorted(files, key=lambda filename: filename == METADATA_FILENAME):
            (directory / name).write(filename, files.pop(filename).to_bytes())


def _is_replaceable(directory: Directory) -> bool:
    names = {name for name in directory.list_names() if not name.startswith(PARTIAL_PREFIX)}
    match read_optional_json(directory, METADATA_FILENAME, _MAX_METADATA_BYTES):
        case {"attributes": {"dtex": "vectors"}}:
            return names <= {METADATA_FILENAME, *_ARRAY_NAMES}
    return not names


def _encode_texts(texts: list[str]) -> np.ndarray:
    """Zarr's strings are UTF-8, so a file name's undecodable bytes are escaped."""
    return np.array([text.encode(errors="backslashreplace").decode() for text in texts], np.dtypes.StringDType())
