"""Reading the immutable parts of a model, and reporting damage."""

from typing import NoReturn

import numpy as np

from dtex.array_types import NamedArrays
from dtex.errors import DamagedError
from dtex.io.directory import Directory
from dtex.model.manifest import Part
from dtex.storage.arrays import read_array

_DAMAGE_REMEDY = "restore the model from a copy, or train it again"


def raise_damaged_model(description: str) -> NoReturn:
    """Raise DamagedError with `description`, which names the file, and the remedy."""
    raise DamagedError(f"The model is damaged: {description}; {_DAMAGE_REMEDY}.")


def read_part(directory: Directory, part: Part, *array_names: str) -> NamedArrays:
    """Read and verify the named arrays of `part` in the model `directory`. Without `array_names`, read all."""

    def read_named_array(name: str) -> tuple[str, np.ndarray]:
        array, _ = read_array(directory / f"parts/{part.name}/{name}", part.digests.get(name, "absent"))
        return name, array

    try:
        return dict(directory.map_requests(read_named_array, array_names or part.digests))
    except DamagedError as error:
        raise DamagedError(f"The model is damaged or was replaced: {error}; {_DAMAGE_REMEDY}.") from error
