"""The profile of an image above the pixel limit comes from a sample, which must find a small area of content."""

import numpy as np
import pytest
import tifffile

from dtex.images import blocks
from dtex.images.source import open_image

SIZE = 1024


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_PIXELS", SIZE)
    monkeypatch.setattr(blocks, "_SAMPLE_BLOCK_PIXELS", 1)
    monkeypatch.setattr(blocks, "_OVERVIEW_PIXELS", SIZE**2 // 2)


@pytest.mark.parametrize(
    ("noise_level", "compression", "has_overview", "is_found"),
    [(2, "zstd", False, True), (2, None, True, True), (1, None, False, True), (2, None, False, False)],
    ids=["by tile size", "by overview", "by search of an empty image", "not without any of these"],
)
def test_sample_finds_content_between_lattice_points(tmp_path, noise_level, compression, has_overview, is_found):
    generator = np.random.default_rng(0)
    samples = generator.integers(0, noise_level, (SIZE, SIZE, 1), dtype=np.uint16).repeat(3, axis=2)
    samples[528:544, 528:544] = generator.integers(0, 16_000, (16, 16, 3))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(samples, tile=(16, 16), compression=compression, metadata=None)
        if has_overview:
            writer.write(samples[::8, ::8], tile=(16, 16), subfiletype=1, metadata=None)
    with open_image(str(tmp_path / "a.tif"), prefers_regions=True) as source:
        assert source.profile.has_colour == is_found
