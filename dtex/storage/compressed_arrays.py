"""Images that are too large for an ndarray, held in memory as compressed chunks."""

from typing import Any

from numpy.typing import DTypeLike
lazy import zarr
lazy from zarr.storage import MemoryStore

CHUNK_SIZE = 512


def create_compressed_array(shape: tuple[int, int], dtype: DTypeLike) -> zarr.Array[Any]:
    """Return a Zarr array of zeros. It is sliced like an ndarray, and `numpy.asarray` expands all of it."""
    return zarr.create_array(MemoryStore(), shape=shape, dtype=dtype, chunks=(CHUNK_SIZE, CHUNK_SIZE), fill_value=0)
