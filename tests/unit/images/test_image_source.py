import gc
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from support.images import convert_array
from support.ome_zarr import write_ome_zarr

from dtex.errors import UnreadableImageError
from dtex.images.geometry import Box
from dtex.images.source import open_array, open_image, read_image
from dtex.images.value_range import Normalisation, ValueRange

RGB = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
SLIDE_SIZE = 100_352
SLIDE_TILE = 512
SLIDE_TILE_COUNT = SLIDE_SIZE // SLIDE_TILE
NORMALISATIONS = [Normalisation(), Normalisation(ValueRange(0, 4095)), Normalisation(uses_declared_depth=False)]
LAYOUTS = [
    {"tile": (16, 32)},
    {"tile": (32, 16), "compression": "zlib", "predictor": True, "bigtiff": True},
    {"rowsperstrip": 7, "compression": "lzw"},
    {"rowsperstrip": 5, "byteorder": ">"},
    {},
]


def crop_array(image, box):
    return image[box.y : box.y + box.height, box.x : box.x + box.width]


def rotate_with_pillow(samples, orientation):
    """Rearrange `samples` as Pillow rearranges an image of their indices."""
    height, width = samples.shape[:2]
    image = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    image.getexif()[274] = orientation
    return samples.reshape(height * width, -1)[np.asarray(ImageOps.exif_transpose(image))]


@st.composite
def draw_boxes(draw, height, width):
    x = draw(st.integers(0, width - 1))
    y = draw(st.integers(0, height - 1))
    return Box(x, y, draw(st.integers(1, width - x)), draw(st.integers(1, height - y)))


@st.composite
def draw_samples(draw, band_counts):
    """Draw an image that is dark and grey but for one patch, so that a region alone would be scaled differently."""
    generator = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = (draw(st.integers(8, 70)), draw(st.integers(8, 70)), draw(st.sampled_from(band_counts)))
    dtype, low, high = draw(st.sampled_from([("u1", 0, 255), ("u2", 0, 4095), ("i2", -900, 9000), ("f4", -1, 3)]))
    samples = generator.uniform(0, high / 8, (*shape[:2], 1)).repeat(shape[2], axis=2)
    patch = crop_array(samples, draw(draw_boxes(*shape[:2])))
    patch[...] = generator.uniform(low, high, patch.shape)
    if shape[2] == 4:
        samples[..., 3] = high
        samples[: shape[0] // 3, :, 3] = 0
    return samples.astype(dtype)


@pytest.fixture
def decoded_tiles(monkeypatch):
    """The page width and segment index of each call to tifffile's decoder."""
    calls = []
    create_decoder = tifffile.TiffPage.decode.func

    def create_recording_decoder(page):
        def decode_segment(content, index, **options):
            calls.append((page.imagewidth, index))
            return create_decoder(page)(content, index, **options)

        return decode_segment

    monkeypatch.setattr(tifffile.TiffPage, "decode", property(create_recording_decoder))
    return calls


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """A sparse file of ten gigapixels, with a white first row of tiles and one tile of noise, and that tile's box."""
    noise = np.random.default_rng(1).integers(0, 256, (SLIDE_TILE, SLIDE_TILE, 3), dtype=np.uint8)
    tiles = [b""] * SLIDE_TILE_COUNT**2
    tiles[:SLIDE_TILE_COUNT] = [tifffile.TIFF.COMPRESSORS[50000](np.full_like(noise, 255))] * SLIDE_TILE_COUNT
    tiles[101 * SLIDE_TILE_COUNT + 37] = tifffile.TIFF.COMPRESSORS[50000](noise)
    path = tmp_path_factory.mktemp("slide") / "slide.tif"
    options = {"shape": (SLIDE_SIZE, SLIDE_SIZE, 3), "dtype": np.uint8, "tile": noise.shape[:2], "compression": "zstd"}
    tifffile.imwrite(path, iter(tiles), photometric="rgb", bigtiff=True, **options)
    return str(path), Box(37 * SLIDE_TILE, 101 * SLIDE_TILE, SLIDE_TILE, SLIDE_TILE), noise


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    samples=draw_samples([1, 3, 4]),
    layout=st.sampled_from(LAYOUTS),
    is_planar=st.booleans(),
    orientation=st.integers(1, 8),
    normalisation=st.sampled_from(NORMALISATIONS),
    data=st.data(),
)
def test_tiff_region_equals_crop_of_whole_decode(
    tmp_path_factory, samples, layout, is_planar, orientation, normalisation, data
):
    path = str(tmp_path_factory.getbasetemp() / "property.tif")
    options = {"extratags": [(274, "H", 1, orientation)], **layout}
    if samples.shape[2] == 1:
        tifffile.imwrite(path, samples[..., 0], **options)
    elif is_planar:
        tifffile.imwrite(path, np.moveaxis(samples, 2, 0), photometric="rgb", planarconfig="separate", **options)
    else:
        tifffile.imwrite(path, samples, photometric="rgb", **options)
    expected = convert_array(rotate_with_pillow(samples, orientation), normalisation).pixels
    box = data.draw(draw_boxes(*expected.shape[:2]))
    with open_image(path, normalisation) as whole, open_image(path, normalisation, prefers_regions=True) as regions:
        assert (whole.is_read_by_region, regions.is_read_by_region) == (False, True)
        assert_array_equal(whole.read_region(), expected, strict=True)
        assert_array_equal(regions.read_region(box), crop_array(expected, box), strict=True)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    samples=draw_samples([1, 3]),
    layout=st.sampled_from(
        [
            {"axes": "cyx", "chunks": (1, 32, 32), "version": "0.4"},
            {"axes": "tczyx", "chunks": (1, 2, 1, 48, 24), "version": "0.4"},
            {"axes": "cyx", "chunks": (3, 16, 32), "shards": (3, 64, 64)},
            {"axes": "yxc", "chunks": (40, 40, 3)},
        ]
    ),
    data=st.data(),
)
def test_zarr_region_equals_crop_of_array(tmp_path_factory, samples, layout, data):
    path = tmp_path_factory.getbasetemp() / "property.zarr"
    planes = np.moveaxis(samples, 2, 0)
    write_ome_zarr(path, [{"cyx": planes, "tczyx": planes[None, :, None], "yxc": samples}[layout["axes"]]], **layout)
    box = data.draw(draw_boxes(*samples.shape[:2]))
    with open_image(str(path)) as source:
        assert_array_equal(source.read_region(box), crop_array(convert_array(samples).pixels, box), strict=True)


def test_slide_decodes_only_the_tiles_that_a_region_touches(slide, decoded_tiles):
    path, box, noise = slide
    with open_image(path) as source:
        assert (source.shape, source.chunk_shape) == ((SLIDE_SIZE, SLIDE_SIZE), (SLIDE_TILE, SLIDE_TILE))
        assert not decoded_tiles
        assert source.profile.has_colour
        assert_array_equal(source.read_region(box), noise / np.float32(255))
        assert_array_equal(source.read_region(box._replace(x=box.x - 9))[:, 9:], noise[:, :-9] / np.float32(255))
    assert len(decoded_tiles) == 1


def test_profile_is_small_and_spares_later_sources_any_measurement(slide, decoded_tiles):
    with open_image(slide[0]) as source:
        message = pickle.dumps(source.profile)
    decoded_tiles.clear()
    with open_image(slide[0], profile=pickle.loads(message)) as source:
        assert source.read_region(Box(0, 0, 10, 10)).shape == (10, 10, 3)
    assert decoded_tiles == [(SLIDE_SIZE, 0)]
    assert len(message) < 500


def test_blank_background_is_decoded_once(slide, decoded_tiles):
    path, box, _ = slide
    with open_image(path) as source:
        assert source.is_blank(Box(0, 0, SLIDE_SIZE, SLIDE_TILE))
        assert source.is_blank(Box(0, SLIDE_TILE, 5000, 5000))
        assert len(decoded_tiles) == 1
        assert not source.is_blank(Box(0, SLIDE_TILE - 1, 10, 2))  # white above black
        assert not source.is_blank(Box(box.x - 100, box.y, 101, 100))


def test_whole_slide_is_refused_quickly(slide):
    with pytest.raises(UnreadableImageError, match="100352×100352 pixels are over the limit of 300,000,000"):
        read_image(slide[0])


def test_coarse_view_without_pyramid_has_bounded_memory(slide):
    path, box, noise = slide
    with open_image(path) as source:
        source.read_region(box, 0.5)  # excludes lazy imports from the measurement
        tracemalloc.start()
        view = source.read_region(box._replace(width=4096, height=4096), 1 / 64)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 4096 * 4096 * 12 / 4
    assert_allclose(view[:8, :8], noise.reshape(8, 64, 8, 64, 3).mean(axis=(1, 3)) / 255, atol=1e-5)


@pytest.mark.parametrize("box", [Box(-1, 0, 5, 5), Box(124, 0, 5, 5), Box(0, 92, 5, 5), Box(0, 0, 0, 5)])
def test_box_outside_image_is_rejected(box):
    with pytest.raises(UnreadableImageError, match="outside the image of 128×96"):
        open_array(RGB).read_region(box)


@pytest.mark.parametrize(("scale", "level_width"), [(1, 128), (0.6, 128), (0.5, 64), (0.3, 64), (0.25, 32), (0.1, 32)])
@pytest.mark.parametrize("is_nested", [False, True])
def test_coarsest_sufficient_level_is_read(tmp_path, decoded_tiles, scale, level_width, is_nested):
    levels = {width: cv2.resize(RGB, (width, width * 3 // 4), interpolation=cv2.INTER_AREA) for width in (128, 64, 32)}
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB, tile=(16, 16), subifds=2 if is_nested else None, metadata=None)
        for width in 64, 32:
            writer.write(levels[width], tile=(16, 16), subfiletype=1, metadata=None)
    with open_image(str(tmp_path / "a.tif"), profile=open_array(RGB).profile, prefers_regions=True) as source:
        assert source.level_shapes == [(96, 128), (48, 64), (24, 32)]
        actual = source.read_region(Box(32, 16, 80, 40), scale)
    assert {width for width, _ in decoded_tiles} == {level_width}
    level_box = Box(*(value * level_width // 128 for value in (32, 16, 80, 40)))
    level_pixels = crop_array(levels[level_width], level_box) / np.float32(255)
    assert_allclose(actual, cv2.resize(level_pixels, actual.shape[1::-1], interpolation=cv2.INTER_AREA), atol=1e-5)


@pytest.mark.parametrize(("scale", "method"), [(0.37, cv2.INTER_AREA), (2, cv2.INTER_CUBIC), (1.3, cv2.INTER_CUBIC)])
def test_resampling_matches_opencv(scale, method):
    pixels = np.tile(RGB[..., 0], (12, 10)) / np.float32(255)  # more than one block
    actual = open_array(pixels).read_region(scale=scale)
    assert_allclose(actual, cv2.resize(pixels, actual.shape[::-1], interpolation=method).clip(0, 1), atol=1e-3)
    assert actual.flags.c_contiguous


def test_resampling_averages_only_opaque_pixels():
    pixels = np.full((4, 12), 0.8, np.float32)
    pixels[:, 3:7] = np.nan
    assert_allclose(open_array(pixels).read_region(scale=0.25), [[0.8, np.nan, 0.8]], atol=1e-6)


@pytest.mark.parametrize("photometric", ["rgb", "miniswhite"])
def test_tiled_copy_has_same_pixels(tmp_path, photometric):
    colours = RGB * np.uint16(9) if photometric == "rgb" else RGB[..., 0] * np.uint16(9)
    samples = np.dstack([colours, np.where(RGB[..., 1] > 50, 65535, 0).astype(np.uint16)])
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric=photometric, extrasamples=["unassalpha"])
    with open_image(str(tmp_path / "a.tif")) as source:
        source.write_tiled_copy(str(tmp_path / "copy.tif"))
        with open_image(str(tmp_path / "copy.tif"), profile=source.profile, prefers_regions=True) as copy:
            assert copy.is_read_by_region
            assert_array_equal(copy.read_region(), source.read_region(), strict=True)
            assert_array_equal(np.isnan(np.atleast_3d(copy.read_region()))[..., 0], RGB[..., 1] <= 50)


def test_threads_share_one_source(tmp_path):
    samples = np.tile(RGB, (12, 12, 1))  # too large to be fetched at once
    tifffile.imwrite(tmp_path / "a.tif", samples, tile=(64, 64))
    boxes = [Box(31 * index, 23 * index, 200, 200) for index in range(40)]
    with open_image(str(tmp_path / "a.tif"), prefers_regions=True) as source, ThreadPoolExecutor(4) as executor:
        for box, region in zip(boxes, executor.map(source.read_region, boxes), strict=True):
            assert_array_equal(region, crop_array(samples, box) / np.float32(255))


def test_copies_share_digest_and_rewriting_changes_version(tmp_path):
    identities = []
    for index, name in enumerate(["a.tif", "b.tif", "a.tif"]):
        samples = tifffile.memmap(tmp_path / name, shape=(20_000, 20_000), dtype=np.uint8)
        samples[10_101, 10_101] = index == 2
        del samples
        os.utime(tmp_path / name, (index, index))
        with open_image(str(tmp_path / name)) as source:
            identities.append((source.digest, source.version))
    original, copy, edited = identities
    assert original[0] == copy[0]
    assert original != edited


def test_ome_pyramid_has_levels_for_each_channel_and_ignores_label(tmp_path):
    planes = np.moveaxis(RGB, 2, 0)
    options = {"tile": (16, 16), "photometric": "minisblack"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(planes, subifds=1, metadata={"axes": "CYX"}, **options)
        writer.write(planes[:, ::2, ::2], subfiletype=1, **options)
        writer.write(RGB[:70, :70], metadata={"Name": "label image"})
    with open_image(str(tmp_path / "a.ome.tif"), channels=(3, 1, 2), prefers_regions=True) as source:
        assert_allclose(source.read_region(scale=0.5), RGB[::2, ::2, [2, 0, 1]] / 255, atol=1e-6)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_file_content_is_freed_without_garbage_collection(tmp_path, compression):
    samples = np.random.default_rng(0).integers(0, 256, (1000, 1000), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", samples, compression=compression)
    read_image(tmp_path / "a.tif")  # excludes lazy imports from the measurement
    gc.disable()
    try:
        tracemalloc.start()
        read_image(tmp_path / "a.tif")
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < samples.nbytes / 2
