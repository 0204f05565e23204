"""Optimistic concurrency control for a model that is loaded, changed elsewhere and saved."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

from dtex.errors import DamagedError, InputError
from dtex.io.directory import Directory
from dtex.io.model_marker import is_model_directory
from dtex.model.manifest import BaseManifest
from dtex.model.manifest_files import list_generations
from dtex.model.reader import Model
from dtex.redaction import redact_url


def _hash_strings(*strings: str) -> str:
    return hashlib.sha256(json.dumps(strings).encode()).hexdigest()


def compute_revision(model: Model[BaseManifest]) -> str:
    """Compute an identifier of one commit.

    Parameters
    ----------
    model : Model
        A committed model.

    Returns
    -------
    str
        A hash of the part names, which are unique to the job that wrote them.
    """
    return _hash_strings(*(part.name for part in model.manifest.list_parts()))


def open_committed_model(directory: Directory) -> Model[BaseManifest] | None:
    """Open the model in `directory`, if there is one.

    Parameters
    ----------
    directory : Directory
        Any directory. It need not exist.

    Returns
    -------
    Model or None
        None if `directory` has no committed model, or a damaged one.
    """
    if not is_model_directory(directory) or not list_generations(directory):
        return None
    try:
        return Model.open(directory, BaseManifest)
    except DamagedError:
        return None


def _compute_location_keys(directory: Directory) -> set[str]:
    """Hash the location as given and as resolved. The keys are pickled, and a URL may contain a password."""
    return {_hash_strings(directory.url), _hash_strings(directory.get_canonical_location())}


@dataclass(frozen=True)
class RevisionHistory:
    """The locations that a model was loaded from or saved to, and the revisions that it read or wrote there."""

    location_keys: frozenset[str] = frozenset()
    revisions: frozenset[str] = frozenset()

    def record_model(self, model: Model[BaseManifest]) -> Self:
        """Return a copy that includes the location and the revision of `model`."""
        location_keys = self.location_keys | _compute_location_keys(model.directory)
        return type(self)(location_keys, self.revisions | {compute_revision(model)})

    def find_base(self, directory: Directory) -> Model[BaseManifest] | None:
        """Find the model that must still be the current one when a save to `directory` commits.

        Parameters
        ----------
        directory : Directory
            The destination of the save.

        Returns
        -------
        Model or None
            None if `directory` is not in this history, or has no intact model.

        Raises
        ------
        InputError
            If another job has committed to `directory` since it was loaded or saved.
        """
        if self.location_keys.isdisjoint(_compute_location_keys(directory)):
            return None
        current_model = open_committed_model(directory)
        if current_model is not None and compute_revision(current_model) not in self.revisions:
            raise InputError(
                f"Another job wrote {redact_url(directory.url)!r} after this model was loaded or saved; "
                "load the model again and repeat the change, or save to another path."
            )
        return current_model
