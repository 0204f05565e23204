"""Writing a model atomically: the previous one stays valid until the new one is committed.

Each job writes parts under unique names, then creates the next generation's manifest exclusively.
No file is renamed, because object stores cannot rename.
"""

import contextlib
import json
import logging
import os
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from dtex.array_types import NamedArrays
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.directory import PARTIAL_PREFIX, PROBE_PREFIX, Directory, translate_errors
from dtex.io.durability import sync_path, sync_tree
from dtex.io.model_marker import METADATA_FILENAME, MODEL_MARKER, ZARR_GROUP, is_model_directory
from dtex.model.manifest import PART_NAME_PATTERN, BaseManifest, Part
from dtex.model.manifest_files import encode_manifest, format_manifest_name, list_generations
from dtex.model.reader import Model
from dtex.redaction import redact_url
from dtex.storage.arrays import write_array
from dtex.storage.scratch import is_scratch_directory

logger = logging.getLogger(__name__)


def check_writable(location: object) -> Directory:
    """Check that writing a model to `location` overwrites nothing but another model.

    Parameters
    ----------
    location : str, path-like or Directory
        The path or URL of the model directory.

    Returns
    -------
    Directory
        `location`, made absolute.

    Raises
    ------
    InputError
        If `location` exists and is neither an empty directory nor a model.
    """
    directory = Directory.from_location(location)
    # A killed or concurrent job can leave partial files in an otherwise empty directory.
    is_empty = all(name.startswith(PARTIAL_PREFIX) for name in directory.list_names())
    if directory.is_file() or not (is_empty or is_model_directory(directory)):
        raise InputError(
            f"{redact_url(str(location))!r} exists and is not a dtex model; give a new or empty directory."
        )
    return directory


def _create_conflict_error(directory: Directory, remedy: str = "run again or use another directory") -> InputError:
    return InputError(f"Another job wrote {redact_url(directory.url)!r} concurrently; {remedy}.")


def _generate_job_id() -> str:
    return f"{int(time.time()):010}-{uuid.uuid4().hex[:12]}"


@dataclass(frozen=True)
class ModelWriter:
    """One job's transaction on a model directory, from `open_model_writer`. It may be sent to a worker.

    Attributes
    ----------
    directory : Directory
        The model directory.
    generation : int
        The generation that `commit` creates.
    job_id : str
        The unique prefix of this job's part names.
    """

    directory: Directory
    generation: int
    job_id: str = field(default_factory=_generate_job_id)

    def write(self, suffix: str, arrays: NamedArrays) -> Part:
        """Write one part.

        Parameters
        ----------
        suffix : str
            The end of the part's name, unique within this job.
        arrays : dict of str to ndarray
            The arrays by name. If it is empty, no file is written.

        Returns
        -------
        Part
            The reference to put in the manifest.
        """
        part_name = f"{self.job_id}-{suffix}"
        part_directory = self.directory / f"parts/{part_name}"
        if arrays:
            part_directory.write(METADATA_FILENAME, json.dumps(ZARR_GROUP).encode())
        digests = part_directory.map_requests(lambda name: write_array(part_directory / name, arrays[name]), arrays)
        return Part(name=part_name, digests=dict(zip(arrays, digests, strict=True)))

    def commit_manifest[M: BaseManifest](self, manifest: M) -> Model[M]:
        """Make `manifest` the current model, then delete the earlier manifests and the unreferenced parts.

        Parameters
        ----------
        manifest : BaseManifest
            The new manifest. Its parts must exist in `directory`.

        Returns
        -------
        Model
            The committed model.

        Raises
        ------
        InputError
            If another job has committed first.
        """
        referenced_names = {part.name for part in manifest.list_parts() if part.digests}
        self._flush_paths(
            trees=[f"parts/{name}" for name in referenced_names],
            entries=[f"parts/{METADATA_FILENAME}", "parts", METADATA_FILENAME, os.curdir],
        )
        # Whatever exists before the exclusive write belongs to a job that has ended or can no longer commit.
        existing_names = self._list_part_names()
        stale_paths = self._list_stale_paths(existing_names - referenced_names)
        if self._is_generation_committed() or not referenced_names <= existing_names:
            raise _create_conflict_error(self.directory)
        manifest_name = format_manifest_name(self.generation)
        is_created = (self.directory / "manifests").write_exclusive(manifest_name, encode_manifest(manifest))
        if not is_created:
            raise _create_conflict_error(self.directory)
        self._flush_paths(trees=["manifests"], entries=[os.curdir, os.pardir])
        for path in stale_paths:
            (self.directory / path).remove_ignoring_errors()
        logger.info("Committed generation %d of the model %s", self.generation, redact_url(self.directory.url))
        return Model(self.directory, manifest, self.generation)

    def discard_uncommitted_parts(self) -> None:
        """Delete this job's parts, except those that it committed before it was interrupted."""
        committed_names = set()
        if self._is_generation_committed():
            committed_names = {part.name for part in Model.open(self.directory, BaseManifest).manifest.list_parts()}
        for name in self._list_part_names() - committed_names:
            if name.startswith(self.job_id):
                (self.directory / "parts" / name).remove_ignoring_errors()

    def _is_generation_committed(self) -> bool:
        """Return whether any job has created the manifest of `generation` or a later one."""
        return max(list_generations(self.directory), default=0) >= self.generation

    def _list_part_names(self) -> set[str]:
        return {name for name in (self.directory / "parts").list_names() if re.match(PART_NAME_PATTERN, name)}

    def _list_stale_paths(self, unreferenced_names: set[str]) -> list[str]:
        """Return the relative paths of the probe directories, the unreferenced parts and the existing manifests."""
        probe_paths = [name for name in self.directory.list_names() if name.startswith(PROBE_PREFIX)]
        part_paths = [f"parts/{name}" for name in unreferenced_names]
        generations = list_generations(self.directory)
        manifest_paths = [f"manifests/{format_manifest_name(generation)}" for generation in generations]
        return probe_paths + part_paths + manifest_paths

    def _flush_paths(self, *, trees: list[str], entries: list[str]) -> None:
        """Flush a local model's files, given relative to its directory. A scratch model need not survive a crash."""
        if paths.is_url(self.directory.url) or is_scratch_directory(self.directory):
            return
        with translate_errors("write", self.directory.url):
            for name in trees:
                sync_tree((self.directory / name).url)
            for name in entries:
                sync_path((self.directory / name).url)


@contextlib.contextmanager
def open_model_writer(location: object, base: Model[BaseManifest] | None = None) -> Iterator[ModelWriter]:
    """Open a model directory for one commit. If the block raises, its uncommitted parts are deleted.

    Parameters
    ----------
    location : str, path-like or Directory
        The path or URL of a new directory, an empty one or a model.
    base : Model, optional
        The model that this job updates. It must still be the current one.

    Yields
    ------
    ModelWriter
        The writer. The caller calls its `commit`.

    Raises
    ------
    InputError
        If `location` has other content, or another job commits first.
    """
    directory = check_writable(location)
    writer = ModelWriter(directory, max(list_generations(directory), default=0) + 1)
    if base is not None and Model.open(directory, BaseManifest).manifest.list_parts() != base.manifest.list_parts():
        raise _create_conflict_error(directory, "load the model again")
    if not is_model_directory(directory):
        directory.write(METADATA_FILENAME, json.dumps(MODEL_MARKER).encode())
    directory.write(f"parts/{METADATA_FILENAME}", json.dumps(ZARR_GROUP).encode())
    try:
        yield writer
    except BaseException as error:
        is_superseded = False
        with contextlib.suppress(OSError, InputError):
            writer.discard_uncommitted_parts()
            is_superseded = Model.open(directory, BaseManifest).generation >= writer.generation
        if is_superseded and isinstance(error, OSError | InputError):  # the other commit deleted this job's files
            raise _create_conflict_error(directory) from error
        raise


def copy_model[M: BaseManifest](model: Model[M], location: object, base: Model[BaseManifest] | None = None) -> Model[M]:
    """Copy a model to `location`, verifying every array.

    Parameters
    ----------
    model : Model
        The source.
    location : str, path-like or Directory
        The path or URL of a new directory, an empty one or a model to replace.
    base : Model, optional
        The model that must still be the current one at `location`.

    Returns
    -------
    Model
        The committed copy.

    Raises
    ------
    DamagedError
        If an array of `model` is missing or does not match its digest.
    InputError
        If `location` has other content, or another job commits first.
    """
    with open_model_writer(location, base) as writer:
        manifest_json = json.dumps(model.manifest.model_dump())
        for index, part in enumerate(model.manifest.list_parts()):
            # Remove the job identifier, and the index that an earlier copy added.
            suffix = part.name.split("-", 2)[2].lstrip("0123456789-")
            copied_part = writer.write(f"{index}-{suffix}", model.read(part))
            manifest_json = manifest_json.replace(f'"{part.name}"', f'"{copied_part.name}"')
        return writer.commit_manifest(model.manifest.model_validate(json.loads(manifest_json)))
