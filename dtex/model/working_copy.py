"""The temporary directory that holds a model between `fit`, `add` or unpickling, and `save`."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

from dtex.io.directory import Directory
from dtex.model.manifest import BaseManifest
from dtex.model.reader import Model
from dtex.model.writer import copy_model
from dtex.storage.scratch import ScratchLease, create_temporary_directory


class WorkingCopy:
    """Owns one scratch directory at a time, and deletes it when it is replaced or this object is collected."""

    def __init__(self) -> None:
        self._lease: ScratchLease | None = None
        self._finalizer: weakref.finalize[[], WorkingCopy] | None = None

    @contextlib.contextmanager
    def replace_directory(self, directory: Directory) -> Iterator[None]:
        """Own `directory`. The previous one is deleted if the block succeeds, and this one if it fails."""
        lease = ScratchLease(directory)
        finalizer = weakref.finalize(self, lease.release_directory)
        try:
            yield
        except BaseException:
            finalizer()
            raise
        if self._finalizer:
            self._finalizer()
        self._finalizer = finalizer
        self._lease = lease

    def renew_lease(self) -> None:
        """Show other processes that the directory is still in use."""
        if self._lease:
            self._lease.reset_idle_timeout()


def read_model_files(model: Model[BaseManifest]) -> dict[str, bytes]:
    """Return the content of each file of a verified copy of `model`, by its relative path."""
    directory = create_temporary_directory()
    try:
        copy_model(model, directory)
        files = [path for path in Path(directory.url).rglob("*") if path.is_file()]
        return {path.relative_to(directory.url).as_posix(): path.read_bytes() for path in files}
    finally:
        directory.remove_ignoring_errors()


def write_model_files[M: BaseManifest](directory: Directory, files: Mapping[str, bytes], kind: type[M]) -> Model[M]:
    """Write the result of `read_model_files`, and open it."""
    for name, content in files.items():
        directory.write(name, content)
    return Model.open(directory, kind)
