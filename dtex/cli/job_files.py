"""Reading a job file: a command and its options, in TOML."""

import tomllib
from collections.abc import Iterator
from typing import Any

import click

from dtex.cli.options import LOCATION
from dtex.config.overrides import find_closest_name
from dtex.config.views import ViewSettings
from dtex.datasets.list_paths import resolve_path
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.text import decode_text

_MAX_FILE_BYTES = 1_000_000


def read_job_file(path: str) -> dict[str, Any]:
    """Return a job file's content, or raise InputError."""
    try:
        return tomllib.loads(decode_text(paths.read_file(paths.make_absolute(path), limit=_MAX_FILE_BYTES), path))
    except OSError as error:
        reason = paths.describe_error(error)
        raise InputError(f"Cannot read the job file {path!r}: {reason}; check its path.") from error
    except tomllib.TOMLDecodeError as error:
        hint = "; put a Windows path in 'single quotes'" if "\\" in error.doc else ""
        raise InputError(f"The job file {path!r} is not valid TOML: {error}{hint}.") from error


def flatten_table(table: Any, name: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting in the job file's table `name`."""
    if not isinstance(table, dict):
        raise InputError(
            f"In a job file, {name} is a table; write [{name}], then a line of KEY = VALUE for each setting."
        )
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, name, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def convert_job_values(job_path: str, command: click.Command, content: dict[str, Any]) -> dict[str, Any]:
    """Return a job file's values as `command` takes them, by parameter name, with paths resolved."""
    parameters = {parameter.name: parameter for parameter in command.params}
    values = {}
    for key, value in content.items():
        name = key.replace("-", "_")
        if name not in parameters:
            valid_keys = [str(valid_name).replace("_", "-") for valid_name in (*parameters, "command", "sweep")]
            suggestion = find_closest_name(key, valid_keys)
            raise InputError(f"The job {job_path!r} has an unknown key, {key!r}; did you mean {suggestion!r}?")
        if name == "set":
            value = [(path, _resolve_setting(job_path, path, setting)) for path, setting in flatten_table(value, "set")]
        elif parameters[name].multiple:
            value = value if isinstance(value, list) else [value]
            value = [_resolve_job_path(job_path, item) if _is_path(parameters[name], item) else item for item in value]
        elif _is_path(parameters[name], value):
            value = _resolve_job_path(job_path, value)
        elif name == "classes" and isinstance(value, dict):
            value = ",".join(f"{number}={class_name}" for number, class_name in value.items())
        elif not isinstance(value, list):
            value = str(value)  # as typed, so that 2.5 trials are refused and not rounded
        elif name in ("train_per_class", "channels"):
            value = ",".join(map(str, value))
        else:
            raise InputError(f"In the job {job_path!r}, {key} takes one value, and not a list; got {value!r}.")
        values[name] = value
    return values


def _is_path(parameter: click.Parameter, value: Any) -> bool:
    if parameter.name == "scheduler":
        return str(value).endswith(".json")
    return parameter.type is LOCATION or (isinstance(parameter.type, click.Path) and isinstance(value, str))


def _resolve_job_path(job_path: str, path: Any) -> Any:
    directory, _ = paths.split_path(paths.make_absolute(job_path))
    return resolve_path(path, directory) if isinstance(path, str) and path else path


def _resolve_setting(job_path: str, key: str, value: Any) -> Any:
    """Resolve a setting that is a path. A view's setting is one only if that path exists, and otherwise a name."""
    if key == "dictionary":
        return _resolve_job_path(job_path, value)
    setting_name = key.rpartition(".")[2]
    if not any(setting_name in settings.directory_settings for settings in ViewSettings.__subclasses__()):
        return value
    resolved = _resolve_job_path(job_path, value)
    return resolved if resolved != value and paths.get_entry_type(str(resolved)) else value
