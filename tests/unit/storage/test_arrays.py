import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec

from dtex.errors import DamagedError
from dtex.io.directory import Directory
from dtex.storage.arrays import compute_array_digest, read_array, write_array

ARRAYS = [
    np.arange(24).reshape(2, 3, 4),
    np.arange(6, dtype=np.float16).reshape(2, 3).T,
    np.arange(5, dtype=np.uint8)[::2],
    np.array(2.5),
    np.empty((0, 3), np.float32),
]


@pytest.mark.parametrize("array", ARRAYS)
def test_zarr_library_reads_written_array(array, tmp_path):
    write_array(Directory(str(tmp_path)), array, {"key": [1]})
    stored = zarr.open_array(tmp_path, mode="r")
    np.testing.assert_array_equal(stored[...], array, strict=True)
    assert stored.attrs["notes"] == {"key": [1]}


@pytest.mark.parametrize("array", ARRAYS)
def test_array_of_zarr_library_is_read(array, tmp_path):
    attributes = {"digest": compute_array_digest(array, "notes"), "notes": "notes"}
    chunks = tuple(max(1, length) for length in array.shape)
    zarr.create_array(tmp_path, data=array, chunks=chunks, compressors=Crc32cCodec(), attributes=attributes)
    values, user_metadata = read_array(Directory(str(tmp_path)))
    np.testing.assert_array_equal(values, array, strict=True)
    assert values.flags.writeable
    assert user_metadata == "notes"


def test_every_truncation_and_changed_byte_of_chunk_is_detected(tmp_path):
    write_array(Directory(str(tmp_path)), np.arange(3, dtype=np.int16))
    path = tmp_path / "c/0"
    content = path.read_bytes()
    for index in range(len(content)):
        for damaged in content[:index], content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(DamagedError, match="c/0 is truncated or altered"):
                read_array(Directory(str(tmp_path)))
