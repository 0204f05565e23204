import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from support.ome_zarr import write_ome_zarr

from dtex.errors import UnreadableImageError
from dtex.images.geometry import Box
from dtex.images.source import open_image, read_image

PLANES = np.random.default_rng(4).integers(0, 256, (4, 32, 48), dtype=np.uint8)
CHUNKS = (1, 32, 32)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_channels_levels_depth_and_pixel_size_are_read(tmp_path, version):
    samples = PLANES.astype(np.uint16)
    descriptions = [{"label": label, "window": {"max": 4095}} for label in ("DAPI", "GFP", "RFP", "Cy5")]
    options = {
        "version": version,
        "unit": "nanometer",
        "scale": 250,
        "attributes": {"omero": {"channels": descriptions}},
    }
    write_ome_zarr(tmp_path / "a.ome.zarr", [samples, samples[:, ::2, ::2]], "cyx", CHUNKS, **options)
    with pytest.raises(UnreadableImageError, match=r"4 channels \(1 'DAPI'.*--channels"):
        read_image(tmp_path / "a.ome.zarr")
    with open_image(str(tmp_path / "a.ome.zarr"), channels=(4,)) as source:
        assert source.pixel_size == (0.25e-6, 0.25e-6)
        assert_allclose(source.read_region(), PLANES[3] / 4095, atol=1e-7)
        assert_allclose(source.read_region(scale=0.5), PLANES[3, ::2, ::2] / 4095, atol=1e-7)


def test_scale_without_unit_is_no_pixel_size(tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", [PLANES[0]], "yx", CHUNKS[1:])
    assert open_image(str(tmp_path / "a.zarr")).pixel_size is None


def test_stack_is_rejected(tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", [PLANES], "zyx", CHUNKS)
    with pytest.raises(UnreadableImageError, match="stack"):
        read_image(tmp_path / "a.zarr", channels=1)


def test_bioformats2raw_root_is_read_only_if_it_has_one_image(tmp_path):
    root = tmp_path / "a.zarr"
    zarr.open_group(root, mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_ome_zarr(root / "0", [PLANES[0]], "yx", CHUNKS[1:], version="0.4")
    assert_array_equal(read_image(root), PLANES[0] / np.float32(255))
    write_ome_zarr(root / "1", [PLANES[1]], "yx", CHUNKS[1:], version="0.4")
    with pytest.raises(UnreadableImageError, match="several images"):
        read_image(root)
    assert_array_equal(read_image(root / "1"), PLANES[1] / np.float32(255))


def test_plain_array_and_damaged_chunk_are_rejected(tmp_path):
    zarr.create_array(tmp_path / "plain.zarr", data=PLANES[0])
    with pytest.raises(UnreadableImageError, match="not an OME-Zarr image"):
        read_image(tmp_path / "plain.zarr")
    write_ome_zarr(tmp_path / "a.zarr", [PLANES[0]], "yx", CHUNKS[1:])
    (tmp_path / "a.zarr/0/c/0/1").write_bytes(b"damaged")
    with pytest.raises(UnreadableImageError, match="OME-Zarr file is truncated, damaged"):
        read_image(tmp_path / "a.zarr")


def test_copy_in_archive_has_same_pixels_and_digest(tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", [PLANES[:3]], "cyx", (1, 16, 16), shards=(3, 32, 32))
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path, "a.zarr")
    original = open_image(str(tmp_path / "a.zarr"))
    copy = open_image(f"zip://a.zarr::{archive}")
    assert_array_equal(copy.read_region(Box(5, 6, 40, 20)), original.read_region()[6:26, 5:45])
    assert copy.digest == original.digest


def test_rewriting_one_chunk_changes_version(tmp_path):
    group = write_ome_zarr(tmp_path / "a.zarr", [PLANES[0]], "yx", CHUNKS[1:])
    version = open_image(str(tmp_path / "a.zarr")).version
    assert open_image(str(tmp_path / "a.zarr")).version == version
    group["0"][:, 40:] = 1
    assert open_image(str(tmp_path / "a.zarr")).version != version
