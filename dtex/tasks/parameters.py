"""Validating a task's parameters, in one way for the command line, job files and Python."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dtex.errors import InputError
from dtex.images.tiling import Tiling


def _parse_tiling(value: Any) -> Tiling | None:
    if value is None or isinstance(value, Tiling):
        return value
    if not isinstance(value, str):
        raise InputError(f"tiles must be text such as '3x3' or '200px'; got tiles={value!r}.")
    return Tiling.from_string(value) if value else None


type TilingParameter = Annotated[Tiling | None, BeforeValidator(_parse_tiling)]
type Rate = Annotated[float, Field(ge=0, lt=1)]
type Count = Annotated[int, Field(ge=1)]


class Parameters(BaseModel):
    """A task's validated parameters. Field names are those of the Python API and of job files."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        """Validate arguments, or raise an InputError that names the first invalid one and its value."""
        values = {
            name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in arguments.items()
        }
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
            raise cause
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no parameter {name}; choose from {', '.join(cls.model_fields)}.")
        constraint = problem["msg"].replace("Input should", "must", 1)
        raise InputError(f"{name} {constraint}; got {name}={values[name]!r}.")


class TilingParameters(Parameters):
    """The parameters of a task that only takes `tiles`: ``3x3``, ``200px`` or None."""

    tiles: TilingParameter = None
