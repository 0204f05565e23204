"""Locating a backbone's files, in a directory or on Hugging Face. Only JSON and safetensors files are downloaded."""

import hashlib
import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
lazy from huggingface_hub import snapshot_download
lazy from huggingface_hub.utils import disable_progress_bars

from dtex.array_types import NamedArrays
from dtex.errors import InputError

WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
_PREPROCESSOR_FILE = "preprocessor_config.json"
_SNAPSHOT_FILES = [WEIGHTS_FILE, CONFIG_FILE, _PREPROCESSOR_FILE]
_LIBRARIES = ("torch", "transformers", "safetensors", "huggingface_hub")
PINNED_REVISIONS = frozendict({"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"})
_IMAGENET_STATISTICS = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


def check_installed() -> None:
    """Check that the libraries of the `pretrained` extra are installed, without importing them.

    Raises
    ------
    InputError
        If a library is missing.
    """
    for library in _LIBRARIES:
        if find_spec(library) is None:
            raise InputError(
                f'The pretrained view needs {library}; in dtex\'s source directory, run pip install ".[pretrained]"'
            )


def _get_snapshot(name: str, revision: str | None, *, cache_only: bool) -> Path:
    return Path(snapshot_download(name, revision=revision, allow_patterns=_SNAPSHOT_FILES, local_files_only=cache_only))


def _fetch_snapshot(name: str, revision: str | None) -> Path:
    """Return a snapshot's directory. A complete cached copy is preferred: it needs no network and does not change."""
    try:
        snapshot = _get_snapshot(name, revision, cache_only=True)
        if all((snapshot / file_name).is_file() for file_name in _SNAPSHOT_FILES):
            return snapshot
    except OSError, ValueError:
        pass
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with disable_progress_bars():
            return _get_snapshot(name, revision, cache_only=False)
    except Exception as error:  # the hub's client and its HTTP library raise different exception types
        raise InputError(
            f"The backbone {name!r} is not a directory, and its revision {revision or 'main'} cannot be fetched from "
            f"Hugging Face ({type(error).__name__}); check its name and the network, or give a local directory."
        ) from error


def _is_hub_name(name: str) -> bool:
    """Return whether `name` is a Hugging Face repository. A local directory's name is an absolute path."""
    return not Path(name).is_absolute()


def find_backbone_directory(name: str, revision: str | None = None) -> Path:
    """Return the directory with the backbone's weights and configuration.

    `revision` is a repository's commit hash. It defaults to the entry in `PINNED_REVISIONS`, and then to `main`.
    """
    if _is_hub_name(name):
        directory = _fetch_snapshot(name, revision or PINNED_REVISIONS.get(name))
    else:
        directory = Path(name)
        if not directory.is_dir():
            raise InputError(f"The backbone directory {name!r} does not exist; restore it, on every worker too.")
    for file_name in WEIGHTS_FILE, CONFIG_FILE:
        if not (directory / file_name).is_file():
            raise InputError(
                f"The backbone {name!r} has no {file_name}; choose one with {WEIGHTS_FILE} and {CONFIG_FILE}."
            )
    return directory


def compute_weights_digest(directory: Path) -> bytes:
    """Return the SHA-256 digest of the weights file in `directory`."""
    path = directory / WEIGHTS_FILE
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r} ({error.strerror}); check its permissions.") from error


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or raise `InputError`."""
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{str(path)!r} cannot be read as a JSON object; download the backbone again.") from error


def identify_backbone(name: str) -> NamedArrays:
    """Return the arrays that a model records of its backbone, downloading the backbone if necessary.

    Parameters
    ----------
    name : str
        A Hugging Face repository, or the absolute path of a directory.

    Returns
    -------
    dict of str to array
        `digest`, of shape (32,), is the weights' SHA-256. `pixels`, of shape (2, 3), is the mean and standard deviation
        of the input. A Hugging Face backbone also has `revision`, the bytes of its commit hash.

    Raises
    ------
    InputError
        If the backbone's files are missing, unreadable or invalid.
    """
    directory = find_backbone_directory(name)
    preprocessor_path = directory / _PREPROCESSOR_FILE
    preprocessor = read_json(preprocessor_path) if preprocessor_path.is_file() else {}
    statistics = _IMAGENET_STATISTICS | {
        key: preprocessor[key] for key in _IMAGENET_STATISTICS if preprocessor.get(key) is not None
    }
    try:
        pixels = np.array([np.broadcast_to(value, 3) for value in statistics.values()], np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"image_mean and image_std in {str(preprocessor_path)!r} must each be one or three numbers; "
            f"got {statistics}. Correct the file."
        ) from error
    digest = np.frombuffer(compute_weights_digest(directory), np.uint8)
    arrays: NamedArrays = {"digest": digest, "pixels": pixels}
    if _is_hub_name(name):
        # The Hugging Face cache names each snapshot directory after its commit.
        arrays["revision"] = np.frombuffer(bytes.fromhex(directory.name), np.uint8)
    return arrays
