"""The demo's directory. Its marker file has digests of what the demo wrote, so a rerun replaces nothing else."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.io.output_checks import check_output, check_output_directory
from dtex.model.manifest import Manifest
from dtex.model.revisions import compute_revision, open_committed_model
from dtex.model.writer import check_writable
from dtex.reporting.tables import PREDICTIONS

_MARKER_FILENAME = ".dtex-demo"
_MODEL_NAME = "model"
_LABELS_FILENAME = "labels.csv"


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class DemoDirectory:
    """The directory that the demo writes its images, model and labels to.

    Parameters
    ----------
    path : pathlib.Path
        The directory, which need not exist.
    images : mapping of str to bytes
        Each image file's content, by relative path.
    class_sizes : mapping of str to int
        The number of training images of each class in the demo's model.
    """

    def __init__(self, path: Path, images: Mapping[str, bytes], class_sizes: Mapping[str, int]) -> None:
        self._path = path
        self._images = images
        self._class_sizes = class_sizes
        self.model_path = path / _MODEL_NAME
        self.labels_path = path / _LABELS_FILENAME

    def check_outputs(self) -> None:
        """Raise InputError if the demo would replace anything that it did not write, or that was edited since."""
        path = self._path
        if path.is_file() or (path.is_dir() and any(path.iterdir()) and not (path / _MARKER_FILENAME).exists()):
            raise InputError(f"DIR {str(path)!r} exists and is not a demo directory; give a new or empty one.")
        check_output_directory(str(path))
        check_writable(self.model_path)
        check_output(str(self.labels_path), PREDICTIONS)
        recorded_digests = self._read_marker()
        for name, digest in self._compute_digests().items():
            if name in self._images:
                is_unchanged = digest in (recorded_digests.get(name), _hash_bytes(self._images[name]))
            elif name in recorded_digests:
                is_unchanged = digest == recorded_digests[name]
            else:  # 0.1.0 and an interrupted demo record no digest
                is_unchanged = name == _LABELS_FILENAME or self._has_demo_classes()
            if not is_unchanged:
                raise InputError(
                    f"{str(path / name)!r} differs from what the demo wrote; move it, or give another directory."
                )

    def write_images(self) -> None:
        """Write an empty marker, and then each image that is missing or different."""
        directory = Directory.from_location(self._path)
        directory.write(_MARKER_FILENAME, b"{}")
        for name, content in self._images.items():
            if not (self._path / name).exists() or (self._path / name).read_bytes() != content:
                directory.write(name, content)

    def write_marker(self) -> None:
        """Record the digests of the demo's outputs in the marker file."""
        Directory.from_location(self._path).write(_MARKER_FILENAME, json.dumps(self._compute_digests()).encode())

    def _read_marker(self) -> dict[str, str]:
        try:
            return dict(json.loads((self._path / _MARKER_FILENAME).read_bytes()))
        except FileNotFoundError, TypeError, ValueError:
            return {}

    def _compute_digests(self) -> dict[str, str]:
        """Return the digest of each of the demo's outputs that exists, by relative path."""
        names = [name for name in (*self._images, _LABELS_FILENAME) if (self._path / name).exists()]
        digests = {name: _hash_bytes((self._path / name).read_bytes()) for name in names}
        model = open_committed_model(Directory.from_location(self.model_path))
        if model:
            digests[_MODEL_NAME] = compute_revision(model)
        return digests

    def _has_demo_classes(self) -> bool:
        model = open_committed_model(Directory.from_location(self.model_path))
        return (
            model is not None and isinstance(model.manifest, Manifest) and model.manifest.classes == self._class_sizes
        )
