"""Opening a stored model at its latest complete manifest."""

from dataclasses import dataclass
from typing import Any, cast, overload

from dtex.array_types import NamedArrays
from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.io.model_marker import METADATA_FILENAME, is_model_directory, read_optional_json
from dtex.model.manifest import BaseManifest, Manifest, Part
from dtex.model.manifest_files import format_manifest_name, list_generations, parse_manifest
from dtex.model.migrations import migrate_manifest
from dtex.model.parts import raise_damaged_model, read_part

_MAX_MANIFEST_BYTES = 50_000_000
_MAX_VECTOR_METADATA_BYTES = 10_000


def _check_vector_shapes(directory: Directory, manifest: Manifest) -> None:
    """Compare the first shard with the manifest, whose dimensions shape the queries before any shard is read."""
    for name, view_shard in manifest.shards[0].view_shards.items():
        array_directory = directory / f"parts/{view_shard.part.name}/rows"
        expected_shape = [view_shard.vector_count, manifest.views[name].dimensions]
        match read_optional_json(array_directory, METADATA_FILENAME, _MAX_VECTOR_METADATA_BYTES):
            case {"shape": shape} if shape != expected_shape:
                raise_damaged_model(
                    f"{array_directory / METADATA_FILENAME} does not have the manifest's shape {expected_shape}"
                )


@dataclass(frozen=True)
class Model[M: BaseManifest = Manifest]:
    """A handle to a stored model. It contains no arrays, so it is cheap to send to a worker.

    Attributes
    ----------
    directory : Directory
        The model directory.
    manifest : BaseManifest
        The settings and the part references.
    generation : int
        The sequence number of the manifest file, or 0 if the model is not committed.
    """

    directory: Directory
    manifest: M
    generation: int = 0

    @overload
    @staticmethod
    def open(location: object) -> Model: ...

    @overload
    @staticmethod
    def open[K: BaseManifest](location: object, kind: type[K]) -> Model[K]: ...

    @staticmethod
    def open(location: object, kind: type[BaseManifest] = Manifest) -> Model[Any]:
        """Open the latest committed model at `location`.

        Parameters
        ----------
        location : str, path-like or Directory
            The path or URL of the model directory.
        kind : type, default=Manifest
            The class of its manifest. `BaseManifest` accepts every model.

        Returns
        -------
        Model
            The model. Its arrays are read on demand.

        Raises
        ------
        InputError
            If `location` has no committed model, or one of another kind or a newer format.
        DamagedError
            If the manifest is truncated, altered or inconsistent.
        """
        directory = Directory.from_location(location)
        if not is_model_directory(directory):
            has_content = directory.list_names() or directory.is_file()
            description = "is not a dtex model" if has_content else "contains no model"
            raise InputError(f"{str(location)!r} {description}; give the directory that `dtex train` wrote.")
        generations = list_generations(directory)
        # An older manifest remains only if the writer of the latest one was interrupted.
        for generation in reversed(generations):
            name = f"manifests/{format_manifest_name(generation)}"
            content = read_optional_json(directory, name, _MAX_MANIFEST_BYTES)
            if content is not None:
                manifest = parse_manifest(content, directory / name)
                if isinstance(manifest, Manifest):
                    _check_vector_shapes(directory, manifest)
                    manifest = migrate_manifest(directory, manifest)
                return Model(directory, manifest, generation).require_kind(kind, str(location))
        if list_generations(directory) != generations:  # another job has committed since the listing
            return Model.open(location, kind)
        if generations:
            path = directory / "manifests" / format_manifest_name(generations[-1])
            raise_damaged_model(f"{path} is truncated or altered")
        raise InputError(f"The training of {str(location)!r} did not finish; run `dtex train` again.")

    def require_kind[K: BaseManifest](self, kind: type[K], name: str) -> Model[K]:
        """Return this model, or raise InputError about `name` unless its manifest is a `kind`."""
        if not isinstance(self.manifest, kind):
            manifest = self.manifest
            raise InputError(f"{name!r} is {manifest.description}, not {kind.description}; {manifest.remedy}.")
        return cast("Model[K]", self)

    @property
    def classes(self: Model[Any]) -> list[str]:
        """The class names, in the order of their indices."""
        return list(self.manifest.classes)

    def read(self, part: Part, *names: str) -> NamedArrays:
        """Read and verify arrays of one part.

        Parameters
        ----------
        part : Part
            A part of this model.
        *names : str
            The arrays to read. The default is all of them.

        Returns
        -------
        dict of str to ndarray
            The arrays by name.

        Raises
        ------
        DamagedError
            If an array is missing or does not match its digest.
        """
        return read_part(self.directory, part, *names)

    def measure_bytes(self) -> int:
        """Return the total size of the stored parts."""
        return sum((self.directory / "parts").measure_sizes().values())
