"""Validate output locations before a job starts. An output replaces only an earlier output of its kind."""

import contextlib
import mimetypes
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import IO

from dtex.errors import InputError
from dtex.io import paths
from dtex.io.directory import Directory, translate_errors
from dtex.io.model_marker import is_model_directory
from dtex.io.outputs import find_descriptor, is_stream, resolve_location

# Formats that the standard library's table of media types lacks.
_DATA_SUFFIXES = (
    *(".jsonl", ".ndjson", ".geojson", ".toml", ".yaml", ".yml", ".tab", ".tex", ".ipynb"),
    *(".parquet", ".pq", ".feather", ".arrow", ".orc", ".avro", ".zarr", ".h5", ".hdf5", ".npy", ".npz", ".mat"),
    *(".pkl", ".pickle", ".joblib", ".rds", ".rdata", ".sav", ".dta", ".db", ".sqlite", ".sqlite3", ".duckdb"),
    *(".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers", ".zst", ".lz4", ".jfif", ".jxl", ".btf", ".dib"),
)


@dataclass(frozen=True)
class OutputKind:
    """One kind of output file.

    Attributes
    ----------
    description : str
        A noun phrase for error messages.
    suffixes : tuple of str
        The suffixes that name its format, the preferred one first.
    matches : callable
        Returns whether an open binary file is an output of this kind.
    """

    description: str
    suffixes: tuple[str, ...]
    matches: Callable[[IO[bytes]], bool]


class InputFiles:
    """The inputs of a job, compared by file identity so that links and other spellings match.

    Parameters
    ----------
    input_locations : iterable of str
        The paths and URLs that the job reads.
    """

    def __init__(self, input_locations: Iterable[str]) -> None:
        self._locations = list(input_locations)

    @cached_property
    def _identities(self) -> set[object]:
        return {_get_identity(location) for location in set(self._locations)} - {None}

    def __contains__(self, location: str) -> bool:
        return _get_identity(location) in self._identities


def _get_identity(location: str) -> object:
    """Return a value that is equal for every location of one file, or None if it cannot be determined."""
    location = paths.make_absolute(location)
    if paths.is_url(location):
        with contextlib.suppress(OSError, InputError):
            return Directory(location).get_canonical_location()
    elif os.path.isfile(location):
        file_status = os.stat(location)
        return file_status.st_dev, file_status.st_ino
    return None


@cache
def _get_format_suffixes() -> frozenset[str]:
    # A new instance has only the built-in types, so the result does not depend on the system's configuration.
    table = mimetypes.MimeTypes()
    suffixes = [*table.types_map[0], *table.types_map[1], *table.encodings_map, *table.suffix_map, *_DATA_SUFFIXES]
    return frozenset(suffix.lower() for suffix in suffixes)


def get_suffix(location: str) -> str:
    """Return the lower-case suffix of the file name in `location`."""
    path, _ = paths.split_chain(paths.make_absolute(location))
    return os.path.splitext(path)[1].lower()


def _quote_location(location: str) -> str:
    return repr(paths.redact_url(location))


@contextlib.contextmanager
def open_output(location: str) -> Iterator[IO[bytes]]:
    """Open an existing output file for reading."""
    filesystem, path = Directory.from_location(location).get_filesystem()
    with translate_errors("read", location), filesystem.open(path, "rb") as file:
        yield file


def is_earlier_output(location: str, kind: OutputKind) -> bool:
    """Return whether `location` is a regular file that dtex wrote as an output of `kind`."""
    if is_stream(location) or not Directory.from_location(location).is_file():
        return False
    with open_output(location) as file:
        return kind.matches(file)


def _check_replaceable(location: str, kind: OutputKind, inputs: InputFiles) -> None:
    """Raise InputError unless `location` is new, empty, a writable stream or an earlier output of `kind`."""
    target = paths.make_absolute(location)
    with translate_errors("open", location):
        file_type = paths.get_entry_type(target)
    if file_type == "directory":
        raise InputError(f"The output {_quote_location(location)} is a directory; give a file name.")
    if file_type == "file" and location in inputs:
        raise InputError(f"The output {_quote_location(location)} is also an input; choose another name.")
    suffix = get_suffix(location)
    if suffix not in kind.suffixes and suffix in _get_format_suffixes():
        raise InputError(
            f"The output {_quote_location(location)} has the suffix {suffix}, but would be {kind.description}; "
            f"end its name in {kind.suffixes[0]}."
        )
    descriptor = find_descriptor(location)
    if descriptor is not None:
        try:
            os.write(descriptor, b"")
        except OSError as error:
            raise InputError(f"The output {location!r} is not open for writing; choose another output.") from error
    if file_type is None or is_stream(location):
        return
    if paths.is_url(target) or os.path.isfile(target):
        with open_output(location) as file:
            is_empty = not file.read(1)
            file.seek(0)
            if is_empty or kind.matches(file):
                return
    raise InputError(
        f"The output {_quote_location(location)} exists and is not {kind.description} as dtex writes it; "
        "choose another output, or move that file."
    )


def check_outputs(kinds: Mapping[str, OutputKind], inputs: InputFiles) -> None:
    """Check that several outputs can be written without destroying the user's data.

    Parameters
    ----------
    kinds : mapping of str to OutputKind
        The kind of output for each location.
    inputs : InputFiles
        The files that the job reads.

    Raises
    ------
    InputError
        If a location is not writable, is inside a model, is an input, has the suffix of another format, or
        contains anything but an earlier output of its kind.
    """
    directories = (paths.split_path(resolve_location(location))[0] for location in kinds if not is_stream(location))
    for directory in dict.fromkeys(directories):
        check_output_directory(directory)
    for location, kind in kinds.items():
        _check_replaceable(location, kind, inputs)


def check_output(location: str, kind: OutputKind, inputs: Iterable[str] = ()) -> None:
    """Check that one output can be written without destroying the user's data.

    Parameters
    ----------
    location : str
        A local path, an fsspec URL or a stream such as /dev/stdout.
    kind : OutputKind
        The kind of output.
    inputs : iterable of str, optional
        The locations that the job reads.

    Raises
    ------
    InputError
        In the cases that `check_outputs` lists.
    """
    identity = _get_identity(location) if Directory.from_location(location).is_file() else None
    # There may be millions of inputs, so only those that are this file are kept.
    same_inputs = [path for path in inputs if _get_identity(path) == identity] if identity else []
    check_outputs({location: kind}, InputFiles(same_inputs))


def _list_ancestors(directory: str) -> list[str]:
    """Return `directory` and its parents, up to the root, drive or bucket."""
    ancestors = [directory]
    while True:
        parent = paths.split_path(ancestors[-1])[0]
        if parent == ancestors[-1] or paths.split_chain(parent)[0].endswith("://"):
            return ancestors
        ancestors.append(parent)


def is_accessible_model_directory(directory: str) -> bool:
    """Return whether `directory` is a model, or False if it cannot be read."""
    try:
        return is_model_directory(Directory(directory))
    except OSError, InputError:  # write access to an output does not imply read access to its ancestors
        return False


def check_output_directory(location: str) -> None:
    """Check that outputs can be written in a directory.

    Parameters
    ----------
    location : str
        A local path or an fsspec URL, which need not exist.

    Raises
    ------
    InputError
        If `location` is inside a model, or can be neither created nor written.
    """
    ancestors = _list_ancestors(resolve_location(location))
    model_directory = next(filter(is_accessible_model_directory, ancestors), None)
    if model_directory:
        raise InputError(
            f"The output directory {_quote_location(location)} is inside the model {_quote_location(model_directory)}; "
            "choose a location outside it."
        )
    if paths.is_url(ancestors[0]):
        probe = Directory.from_location(ancestors[0]).get_probe_directory()
        probe.write("client", b"1")
        probe.remove_ignoring_errors()
        return
    existing_path = next(filter(os.path.exists, ancestors), None)
    if existing_path is None:
        raise InputError(f"The drive {ancestors[-1]!r} of {location!r} does not exist; choose another output.")
    if not os.path.isdir(existing_path) or not os.access(existing_path, os.W_OK):
        raise InputError(f"Cannot write in {existing_path!r}, which is a file or read-only; choose another output.")
