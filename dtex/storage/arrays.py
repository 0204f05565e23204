"""Single-chunk Zarr arrays with a digest that is verified on every read.

An array is two files in Zarr's format 3: its metadata, and its uncompressed values with their CRC-32C. They are encoded
here, because the Zarr library holds the GIL for milliseconds for each array, and a job has thousands. No file is read
beyond its declared size, and two tasks may write one array concurrently.
"""

import errno
import hashlib
import json
from math import prod
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from dtex.errors import DamagedError, InputError
from dtex.io.directory import Directory, InvalidFileError
from dtex.io.model_marker import METADATA_FILENAME

MAX_ARRAY_BYTES = 2**30
_MAX_METADATA_BYTES = 10_000_000
_MAX_DIMENSIONS = 32
_CHECKSUM_BYTES = 4
_CODECS = ({"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"})
_DTYPES = {dtype.name: dtype for dtype in (np.dtype(f"<{code}") for code in "bhiqBHIQefd")}


class MissingFileError(DamagedError):
    """A file of an array does not exist."""


class _Metadata(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    digest: str
    user_metadata: Any


def _format_chunk_name(dimension_count: int) -> str:
    return "c" + "/0" * dimension_count


def _describe_chunk_grid(shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the metadata of a single chunk that covers `shape`. Zarr does not allow a length of 0."""
    return {"name": "regular", "configuration": {"chunk_shape": [max(1, length) for length in shape]}}


def _compute_checksum(content: np.ndarray) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(_CHECKSUM_BYTES, "little")


def compute_array_digest(array: np.ndarray, user_metadata: Any = None) -> str:
    """Hash an array's dtype, shape and values. Unlike Zarr's checksum, this detects another array's valid chunk."""
    digest = hashlib.sha256(json.dumps([array.dtype.name, array.shape, user_metadata]).encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def write_array(directory: Directory, array: np.ndarray, user_metadata: Any = None) -> str:
    """Write an array as one chunk and then its metadata file.

    Parameters
    ----------
    directory : Directory
        The array's directory.
    array : ndarray
        Integer or floating-point values of any shape.
    user_metadata : object, optional
        A JSON-serialisable value to store with the array.

    Returns
    -------
    str
        The digest of `array` and `user_metadata`.

    Raises
    ------
    InputError
        If ``array.nbytes`` exceeds `MAX_ARRAY_BYTES`.
    """
    if array.nbytes > MAX_ARRAY_BYTES:
        raise InputError(
            f"An array of {array.nbytes:,} bytes exceeds the limit of {MAX_ARRAY_BYTES:,}; use more shards."
        )
    digest = compute_array_digest(array, user_metadata)
    if array.size:
        content = np.ascontiguousarray(array, _DTYPES[array.dtype.name]).reshape(-1).view(np.uint8)
        directory.write(_format_chunk_name(array.ndim), b"".join([content.data, _compute_checksum(content)]))
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": _describe_chunk_grid(array.shape),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": _CODECS,
        "attributes": {"digest": digest, "notes": user_metadata},
    }
    directory.write(METADATA_FILENAME, json.dumps(metadata).encode())
    return digest


def _read_file(directory: Directory, filename: str, max_bytes: int) -> bytes:
    try:
        return directory.read(filename, max_bytes)
    except InvalidFileError as error:
        if error.errno == errno.ENOENT:
            raise MissingFileError(f"{directory / filename} is missing") from error
        raise DamagedError(f"{directory / filename} is altered") from error


def _parse_metadata(content: bytes) -> _Metadata:
    """Raise ValueError, LookupError or TypeError unless `write_array` could have written `content`."""
    fields = json.loads(content)
    shape = tuple(fields["shape"])
    dtype = _DTYPES[fields["data_type"]]
    has_valid_lengths = all(type(length) is int and 0 <= length <= MAX_ARRAY_BYTES for length in shape)
    if not has_valid_lengths or len(shape) > _MAX_DIMENSIONS or prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"shape={shape} is invalid, or exceeds the limit of {MAX_ARRAY_BYTES:,} bytes")
    codecs = [codec["name"] for codec in fields["codecs"]]
    if codecs != [codec["name"] for codec in _CODECS] or fields["chunk_grid"] != _describe_chunk_grid(shape):
        raise ValueError(f"expected one uncompressed chunk; got codecs={codecs} and chunks={fields['chunk_grid']}")
    return _Metadata(shape, dtype, fields["attributes"]["digest"], fields["attributes"]["notes"])


def _decode_chunk(chunk: bytes, metadata: _Metadata) -> np.ndarray:
    """Return a new, writable array. Raise ValueError if `chunk` has another size or checksum."""
    content = np.frombuffer(chunk, np.uint8)[:-_CHECKSUM_BYTES]
    if chunk and chunk[-_CHECKSUM_BYTES:] != _compute_checksum(content):
        raise ValueError("the chunk's CRC-32C does not match its content")
    return content.view(metadata.dtype).reshape(metadata.shape).copy()


def _check_digest(digest: str, expected_digest: str) -> None:
    if digest != expected_digest:
        raise ValueError(f"the digest must be {expected_digest!r}; got {digest!r}")


def read_array(directory: Directory, expected_digest: str | None = None) -> tuple[np.ndarray, Any]:
    """Read and verify an array that `write_array` wrote.

    Parameters
    ----------
    directory : Directory
        The array's directory.
    expected_digest : str, optional
        The digest that `write_array` returned. The default is the digest in the array's metadata file.

    Returns
    -------
    array : ndarray
        The values.
    user_metadata : object
        The value that was stored with them.

    Raises
    ------
    DamagedError
        If a file is missing, truncated or altered. The message names the file.
    """
    content = _read_file(directory, METADATA_FILENAME, _MAX_METADATA_BYTES)
    try:
        metadata = _parse_metadata(content)
        if expected_digest is not None:
            _check_digest(metadata.digest, expected_digest)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(f"{directory / METADATA_FILENAME} is truncated or altered") from error

    chunk_name = _format_chunk_name(len(metadata.shape))
    byte_count = prod(metadata.shape) * metadata.dtype.itemsize
    chunk = _read_file(directory, chunk_name, byte_count + _CHECKSUM_BYTES) if byte_count else b""
    try:
        array = _decode_chunk(chunk, metadata)
        _check_digest(compute_array_digest(array, metadata.user_metadata), metadata.digest)
    except ValueError as error:
        raise DamagedError(
            f"{directory / chunk_name} is truncated or altered, or its {METADATA_FILENAME} is"
        ) from error
    return array, metadata.user_metadata
