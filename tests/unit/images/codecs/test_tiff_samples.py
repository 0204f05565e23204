import cv2
import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.images import convert_array, decode_image
from support.tiff_files import encode_pages, encode_tiff

from dtex.errors import UnreadableImageError
from dtex.images.source import open_image
from dtex.images.value_range import Normalisation, ValueRange

BANDS = np.random.default_rng(2).integers(1, 256, (32, 48, 5), dtype=np.uint8)
RGB = BANDS[..., :3].copy()
GREY = BANDS[..., 0].copy()
SMOOTH_RGB = cv2.resize(RGB[:2, :3], (48, 32))
SMOOTH_YCBCR = np.asarray(Image.fromarray(SMOOTH_RGB).convert("YCbCr"))
IS_MISSING = np.arange(32 * 48).reshape(32, 48) % 48 < 16
MULTI_BAND_LAYOUTS = {
    "interleaved": lambda bands: encode_tiff(bands, photometric="minisblack", planarconfig="contig", metadata=None),
    "planar": lambda bands: encode_planes(bands, planarconfig="separate", tile=(16, 16), metadata=None),
    "OME": lambda bands: encode_planes(bands, ome=True, compression="zlib", metadata={"axes": "CYX"}),
    "ImageJ": lambda bands: encode_planes(bands, imagej=True, metadata={"axes": "CYX"}),
    "ImageJ with one header": lambda bands: encode_planes(bands, imagej=True, truncate=True, metadata={"axes": "CYX"}),
    "tifffile": lambda bands: encode_planes(bands, metadata={"axes": "CYX"}),
}


def encode_planes(bands, **options):
    return encode_tiff(np.moveaxis(bands, 2, 0), photometric="minisblack", **options)


def create_nodata_tag(text):
    return [(42113, "s", 0, text, True)]


def assert_pixels_equal(content, samples, is_missing=None, channels=None):
    expected = samples / np.float32(255)
    if is_missing is not None:
        expected[is_missing] = np.nan
    assert_array_equal(decode_image(content, channels=channels).pixels, expected)


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("u1", "0", 0),
        ("u2", "65535", 65535),
        ("i2", "-32768", -32768),
        ("i4", " -9999.0", -9999),
        ("u8", "18446744073709551615", 2**64 - 1),
        ("f4", "-9999,9", -9999.9),
        ("f4", "-3.40282e+38", np.finfo("f4").min),
        ("f4", "-1.7976931348623157e+308", np.finfo("f4").min),
        ("f4", "-inf", -np.inf),
        ("f4", "nan", np.nan),
        ("f8", "-1.7976931348623157e+308", np.finfo("f8").min),
    ],
)
@pytest.mark.parametrize("samples", [GREY, RGB], ids=["grey", "rgb"])
def test_nodata_is_transparent_and_outside_value_range(samples, dtype, text, value):
    stored = samples.astype(dtype)
    stored[IS_MISSING] = value
    content = encode_tiff(stored, photometric="rgb" if stored.ndim == 3 else None, extratags=create_nodata_tag(text))
    assert_pixels_equal(content, samples, IS_MISSING)


@pytest.mark.parametrize("text", ["-9999", "256", "1.5", "nan", "none", ""])
def test_nodata_that_no_sample_can_equal_is_ignored(text):
    assert_pixels_equal(encode_tiff(GREY, extratags=create_nodata_tag(text)), GREY)


@pytest.mark.parametrize(("dtype", "nodata", "is_masked"), [("u1", 0, False), ("u2", 0, False), ("i2", -9999, True)])
def test_nodata_in_one_band_masks_pixel_only_if_it_is_a_sentinel(dtype, nodata, is_masked):
    stored = RGB.astype(dtype)
    stored[IS_MISSING, 1] = nodata
    content = encode_tiff(stored, photometric="rgb", extratags=create_nodata_tag(str(nodata)))
    assert_pixels_equal(content, stored, IS_MISSING & is_masked)


def test_sparse_tiles_have_nodata_value():
    tiles = [GREY[y : y + 16, x : x + 16].astype("f4").tobytes() if x else b"" for y in (0, 16) for x in (0, 16, 32)]
    options = {"shape": GREY.shape, "dtype": "f4", "tile": (16, 16)}
    assert_pixels_equal(encode_tiff(iter(tiles), extratags=create_nodata_tag("-1"), **options), GREY, IS_MISSING)


def test_lerc_mask_restores_nan():
    tile = imagecodecs.lerc_encode(GREY.astype("f4"), masks=~IS_MISSING, version=4)
    content = encode_tiff(iter([tile]), shape=GREY.shape, dtype="f4", tile=GREY.shape, compression="lerc")
    assert_pixels_equal(content, GREY, IS_MISSING)


def test_mask_page_of_each_level_is_applied(tmp_path):
    content = encode_pages(
        (RGB, {}),
        (~IS_MISSING, {"photometric": "mask", "subfiletype": 4, "compression": "zlib"}),
        (RGB[::2, ::2], {"subfiletype": 1}),
        (RGB[::4, ::4], {"subfiletype": 1}),
        (~IS_MISSING[::2, ::2], {"photometric": "mask", "subfiletype": 5}),
    )
    assert_pixels_equal(content, RGB, IS_MISSING)
    (tmp_path / "a.tif").write_bytes(content)
    with open_image(str(tmp_path / "a.tif"), prefers_regions=True) as source:
        assert source.level_shapes == [(32, 48), (16, 24)]  # the third level has no mask
        assert_array_equal(np.isnan(source.read_region(scale=0.5)[..., 0]), IS_MISSING[::2, ::2])


@pytest.mark.parametrize(
    "tag",
    [
        (341, "H", 1, 4095),
        (50717, "I", 1, 4095),
        (42112, "s", 0, '<GDALMetadata><Item name="NBITS" domain="IMAGE_STRUCTURE">12</Item></GDALMetadata>'),
        (51123, "s", 0, '{"BitDepth": 12}'),
    ],
    ids=["SMaxSampleValue", "WhiteLevel", "GDAL", "Micro-Manager"],
)
def test_tagged_bit_depth_sets_white_level(tag):
    assert_allclose(decode_image(encode_tiff(GREY.astype("u2"), extratags=[tag])).pixels, GREY / 4095, atol=1e-7)


@pytest.mark.parametrize("normalisation", [Normalisation(), Normalisation(ValueRange(0, 4095))])
@pytest.mark.parametrize("samples", [GREY * np.uint16(3), 65535 - GREY * np.uint16(3)], ids=["dark", "bright"])
def test_16_bit_min_is_white_equals_its_min_is_black_equivalent(samples, normalisation):
    actual = decode_image(encode_tiff(65535 - samples, photometric="miniswhite"), normalisation)
    expected = convert_array(samples, normalisation)
    assert_array_equal(actual.pixels, expected.pixels)
    assert actual.estimated_range == expected.estimated_range


def test_format_1_inverts_min_is_white_within_estimated_range():
    content = encode_tiff(GREY * np.uint16(3), photometric="miniswhite")
    actual = decode_image(content, Normalisation(uses_declared_depth=False)).pixels
    assert_allclose(actual, 1 - GREY * 3.0 / 1023, atol=1e-6)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (SMOOTH_YCBCR, {"compression": 33003, "description": "Aperio Image Library v12\n48x32 J2K/YUV16"}),
        (SMOOTH_RGB, {"compression": 33005, "description": "Aperio Image Library v12\n48x32 J2K/KDU"}),
        (SMOOTH_YCBCR, {"compression": 33004, "software": False}),
        (SMOOTH_RGB, {"compression": 33003, "software": "OME Bio-Formats"}),
        (SMOOTH_RGB, {"compression": 33004, "software": "OME Bio-Formats"}),
    ],
    ids=["Aperio YCbCr", "Aperio RGB", "libvips", "Bio-Formats lossless", "Bio-Formats lossy"],
)
def test_jpeg_2000_tiles_are_rgb_in_each_dialect(samples, options):
    tile = imagecodecs.jpeg2k_encode(samples, codecformat="j2k")
    content = encode_tiff(iter([tile]), shape=RGB.shape, dtype="u1", tile=GREY.shape, metadata=None, **options)
    assert_allclose(decode_image(content).pixels, SMOOTH_RGB / 255, atol=0.02)


@pytest.mark.parametrize("compression", [None, "jpeg"])
@pytest.mark.parametrize(
    ("photometric", "samples"), [("ycbcr", SMOOTH_YCBCR), ("rgb", SMOOTH_RGB)], ids=["ycbcr", "rgb"]
)
def test_planar_colour_is_rgb(photometric, samples, compression):
    options = {
        "photometric": photometric,
        "planarconfig": "separate",
        "compression": compression,
        "subsampling": (1, 1),
    }
    content = encode_tiff(np.moveaxis(samples, 2, 0), **options)
    assert_allclose(decode_image(content).pixels, SMOOTH_RGB / 255, atol=0.03)


@pytest.mark.parametrize("layout", MULTI_BAND_LAYOUTS)
def test_channels_select_bands(layout):
    content = MULTI_BAND_LAYOUTS[layout](BANDS)
    assert_pixels_equal(content, BANDS[..., 4], channels=(5,))
    assert_pixels_equal(content, BANDS[..., [3, 0, 1]], channels=(4, 1, 2))
    with pytest.raises(UnreadableImageError, match="--channels is 6, but the image has 5 channels"):
        decode_image(content, channels=(6,))


@pytest.mark.parametrize("layout", MULTI_BAND_LAYOUTS)
def test_three_untagged_bands_are_rgb(layout):
    assert_pixels_equal(MULTI_BAND_LAYOUTS[layout](RGB), RGB)


@pytest.mark.parametrize("layout", MULTI_BAND_LAYOUTS)
@pytest.mark.parametrize("band_count", [2, 4, 5])
def test_other_band_counts_need_channels(layout, band_count):
    with pytest.raises(UnreadableImageError, match=f"{band_count} channels; choose one or three with --channels"):
        decode_image(MULTI_BAND_LAYOUTS[layout](BANDS[..., :band_count]))


def test_message_lists_channel_names():
    content = encode_planes(BANDS[..., :2], ome=True, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    with pytest.raises(UnreadableImageError, match=r"2 channels \(1 'DAPI', 2 'GFP'\)"):
        decode_image(content)


def test_undescribed_pages_are_channels_only_on_request():
    content = encode_pages(*((band, {}) for band in np.moveaxis(RGB, 2, 0)))
    assert_pixels_equal(content, RGB[..., 1], channels=(2,))
    with pytest.raises(UnreadableImageError, match=r"stack.*--channels"):
        decode_image(content)


def test_gdal_colour_roles_select_bands():
    items = [f'<Item sample="{i}" role="colorinterp">{role}</Item>' for i, role in enumerate(["Blue", "Green", "Red"])]
    tag = (42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>")
    content = encode_tiff(BANDS, photometric="minisblack", planarconfig="contig", extratags=[tag])
    assert_pixels_equal(content, RGB[..., ::-1])


def test_grey_image_suits_selection_among_rgb():
    assert_pixels_equal(encode_tiff(GREY), GREY, channels=(2,))
    with pytest.raises(UnreadableImageError, match="--channels is 4,3,2, but the image has 1 channel"):
        decode_image(encode_tiff(GREY), channels=(4, 3, 2))


def test_constant_second_sample_is_padding():
    samples = np.dstack([GREY, np.full_like(GREY, 9)])
    assert_pixels_equal(encode_tiff(samples, photometric="minisblack", planarconfig="contig", tile=(32, 32)), GREY)


@pytest.mark.parametrize("kind", ["unassalpha", "unspecified"])
@pytest.mark.parametrize(
    "band",
    [BANDS[..., 3], np.where(IS_MISSING, 0, BANDS[..., 3]), SMOOTH_RGB[..., 0]],
    ids=["noise", "with zero border", "smooth"],
)
def test_fourth_band_of_data_is_not_transparency(band, kind):
    content = encode_tiff(np.dstack([RGB, band]), photometric="rgb", extrasamples=[kind])
    assert_pixels_equal(content, RGB)
    assert_pixels_equal(content, np.dstack([band, RGB[..., :2]]), channels=(4, 1, 2))


def test_fourth_band_without_zeros_is_data_in_any_format():
    assert_pixels_equal(bytes(imagecodecs.png_encode(BANDS[..., :4].copy())), RGB)
    assert_array_equal(convert_array(BANDS[..., :4]).pixels, RGB / np.float32(255))


@pytest.mark.parametrize(
    "alpha",
    [
        np.where(IS_MISSING, 0, 255),
        np.where(GREY > 128, 0, 255),
        np.linspace(0, 255, 48)[np.newaxis].repeat(32, axis=0),
        cv2.GaussianBlur(np.where(IS_MISSING, 0.0, 255.0), (0, 0), 7).round(),
    ],
    ids=["border", "speckled", "gradient", "feathered"],
)
def test_opacity_is_transparency_with_any_selection(alpha):
    alpha = alpha.astype(np.uint8)
    content = encode_tiff(np.dstack([BANDS[..., :4], alpha]), photometric="rgb", extrasamples=[0, 2])
    assert_pixels_equal(content, RGB, alpha <= 127)
    assert_pixels_equal(content, BANDS[..., 3], alpha <= 127, channels=(4,))


def test_slide_label_and_thumbnail_are_not_levels(tmp_path):
    samples = np.tile(RGB, (4, 4, 1))
    content = encode_pages(
        (samples, {"tile": (16, 16), "description": "Aperio Image Library v12\n192x128|MPP = 0.499"}),
        (samples[::2, ::2], {}),
        (samples[::4, ::4], {"tile": (16, 16)}),
        (samples[:90, :90], {"description": "Aperio Image Library v12\nlabel 90x90"}),
    )
    (tmp_path / "a.svs").write_bytes(content)
    with open_image(str(tmp_path / "a.svs"), prefers_regions=True) as source:
        assert source.level_shapes == [(128, 192), (32, 48)]
