import functools
import http.server
import threading
import zipfile

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from support.tiff_files import encode_tiff

from dtex.images.errors import ImageAccessError
from dtex.images.geometry import Box
from dtex.images.source import open_image, read_image
from dtex.io import paths

SAMPLES = np.random.default_rng(5).integers(0, 256, (4096, 4352), dtype=np.uint8)
BOX = Box(1000, 2000, 600, 100)
EXPECTED_PIXELS = SAMPLES[2000:2100, 1000:1600] / np.float32(255)


@pytest.fixture(scope="module")
def tiff_path(tmp_path_factory):
    """A tiled file that is large enough to be read by region."""
    path = tmp_path_factory.mktemp("files") / "a.tif"
    path.write_bytes(encode_tiff(SAMPLES, tile=(256, 256)))
    return path


@pytest.fixture
def remote_url(tiff_path):
    fsspec.filesystem("memory").pipe_file("/files/a.tif", tiff_path.read_bytes())
    yield "memory://files/a.tif"
    fsspec.filesystem("memory").rm_file("/files/a.tif")


def test_remote_region_fetches_only_its_tiles_with_one_request_for_each_row(remote_url, monkeypatch):
    sizes = []
    cat_file = MemoryFileSystem.cat_file

    def record_request(self, path, start, end):
        sizes.append(end - start)
        return cat_file(self, path, start, end)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", record_request)
    with open_image(remote_url) as source:
        assert source.profile.has_colour is False
        assert sum(sizes) < SAMPLES.nbytes / 8
        sizes.clear()
        assert_array_equal(source.read_region(BOX), EXPECTED_PIXELS)
    assert sizes == [4 * 256 * 256] * 2


def test_lost_connection_is_not_reported_as_damage(remote_url, monkeypatch):
    def fail_request(*_, **__):
        raise ConnectionResetError("connection reset")

    with open_image(remote_url) as source:
        monkeypatch.setattr(paths, "_RETRY_DELAYS", ())
        monkeypatch.setattr(MemoryFileSystem, "cat_file", fail_request)
        with pytest.raises(ImageAccessError, match=r"^connection reset$"):
            source.read_region(BOX)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_archive_member_is_read_by_region(tiff_path, tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", compression, compresslevel=0) as archive:
        archive.write(tiff_path, "a.tif")
    with open_image(f"zip://a.tif::{tmp_path / 'a.zip'}") as source, open_image(str(tiff_path)) as original:
        assert source.is_read_by_region
        assert_array_equal(source.read_region(BOX), EXPECTED_PIXELS)
        assert source.digest == original.digest


def test_http_server_without_range_requests_is_read(tiff_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tiff_path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            pixels = read_image(f"http://127.0.0.1:{server.server_port}/a.tif?version=1")
        finally:
            server.shutdown()
    assert_array_equal(pixels, SAMPLES / np.float32(255))
