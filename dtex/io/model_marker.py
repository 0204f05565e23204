"""Recognise a model's directory by its marker file, so that no output is written inside it."""

import json
from typing import Any

from dtex.errors import InputError
from dtex.io.directory import Directory, InvalidFileError

METADATA_FILENAME = "zarr.json"
ZARR_GROUP = {"zarr_format": 3, "node_type": "group"}
MODEL_MARKER = ZARR_GROUP | {"attributes": {"dtex": "model"}}

_MAX_MARKER_BYTES = 10_000


def is_model_directory(directory: Directory) -> bool:
    """Return whether `directory` contains the marker that dtex writes for a model."""
    match read_optional_json(directory, METADATA_FILENAME, _MAX_MARKER_BYTES):
        case {"attributes": {"dtex": "model"}}:
            return True
    return False


def read_optional_json(directory: Directory, name: str, limit: int) -> Any:
    """Read a JSON file that may be missing or invalid.

    Parameters
    ----------
    directory : Directory
        The directory that contains the file.
    name : str
        The relative path of the file.
    limit : int
        The maximum size in bytes.

    Returns
    -------
    object or None
        The parsed value, or None if the file is missing, larger than `limit` or not JSON.

    Raises
    ------
    InputError
        If `directory` is not accessible.
    """
    try:
        return json.loads(directory.read(name, limit).decode())
    except InputError:
        raise
    except InvalidFileError, ValueError, RecursionError:
        return None
