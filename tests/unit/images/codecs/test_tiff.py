import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.images import decode_image
from support.tiff_files import encode_pages, encode_tiff

from dtex.errors import UnreadableImageError

RGB = np.random.default_rng(1).integers(0, 256, (32, 48, 3), dtype=np.uint8)
GREY = RGB[..., 0].copy()
EXPECTED_PIXELS = (RGB / 255).astype(np.float32)


def decode_pixels(content):
    return decode_image(content).pixels


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": name} for name in ("lzw", "zstd", "zlib", "packbits")),
        {"byteorder": ">"},
        {"bigtiff": True},
        {"tile": (16, 32)},
        {"ome": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "samples", [RGB, RGB * np.uint16(257), EXPECTED_PIXELS, RGB / 255], ids=lambda samples: samples.dtype.name
)
def test_storage_options_preserve_pixels(samples, options):
    assert_array_equal(decode_pixels(encode_tiff(samples, photometric="rgb", **options)), EXPECTED_PIXELS, strict=True)


def test_planar_16_bit_samples_are_interleaved():
    planes = np.moveaxis(RGB * np.uint16(257), 2, 0)
    assert_array_equal(decode_pixels(encode_tiff(planes, photometric="rgb", planarconfig="separate")), EXPECTED_PIXELS)


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_min_is_white_is_inverted(white):
    samples = np.rint(GREY / 255 * white).astype(np.min_scalar_type(white))
    assert_allclose(decode_pixels(encode_tiff(white - samples, photometric="miniswhite")), samples / white, atol=1e-7)


def test_one_bit_min_is_white_is_inverted():
    assert_array_equal(decode_pixels(encode_tiff(GREY > 99, photometric="miniswhite")), GREY <= 99)


@pytest.mark.parametrize("bits", [4, 12])
def test_packed_samples_use_declared_depth(bits):
    samples = np.rint(GREY / 255 * (2**bits - 1)).astype(np.min_scalar_type(2**bits))
    assert_allclose(decode_pixels(encode_tiff(samples, bitspersample=bits)), samples / (2**bits - 1), atol=1e-7)


def test_cmyk_is_converted_to_rgb():
    cmyk = np.dstack([RGB, GREY[::-1]])
    expected = np.asarray(Image.frombytes("CMYK", GREY.shape[::-1], cmyk.tobytes()).convert("RGB")) / 255
    assert_allclose(decode_pixels(encode_tiff(cmyk, photometric="separated")), expected, atol=1.01 / 255)


def test_ycbcr_is_converted_to_rgb():
    samples = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    assert_allclose(
        decode_pixels(encode_tiff(samples, photometric="ycbcr", subsampling=(1, 1))), EXPECTED_PIXELS, atol=0.02
    )


def test_jpeg_compression_is_decoded():
    content = encode_tiff(RGB, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1))
    assert_allclose(decode_pixels(content), EXPECTED_PIXELS, atol=0.03)


def test_premultiplied_alpha_is_divided_out():
    alpha = np.full_like(GREY, 204)
    alpha[0] = 0
    alpha[1] = 255
    samples = np.dstack([np.rint(RGB * (alpha[..., None] / 255)).astype(np.uint8), alpha])
    image = decode_pixels(encode_tiff(samples, photometric="rgb", extrasamples=["assocalpha"]))
    assert np.isnan(image[0]).all()
    assert_allclose(image[1:], EXPECTED_PIXELS[1:], atol=1.01 / 255)


def test_alpha_does_not_set_bit_depth():
    samples = np.dstack([RGB * np.uint16(16), np.full(GREY.shape, 65535, np.uint16)])
    assert_allclose(decode_pixels(encode_tiff(samples, photometric="rgb")), RGB * 16.0 / 4095, atol=1e-7)


def test_padding_channel_is_dropped():
    content = encode_tiff(np.dstack([RGB, 0 * GREY]), photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(decode_pixels(content), EXPECTED_PIXELS)


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
@pytest.mark.parametrize("channels", [None, (1,)])
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}], ids=str)
def test_stack_of_slices_or_frames_is_rejected(options, axes, channels):
    content = encode_tiff(np.moveaxis(RGB, 2, 0), photometric="minisblack", metadata={"axes": axes}, **options)
    with pytest.raises(UnreadableImageError, match="stack"):
        decode_image(content, channels=channels)


def test_volumetric_page_is_rejected():
    with pytest.raises(UnreadableImageError, match="stack"):
        decode_pixels(encode_tiff(np.moveaxis(RGB, 2, 0), photometric="minisblack", volumetric=True))


def test_page_with_other_aspect_ratio_is_rejected_as_stack():
    with pytest.raises(UnreadableImageError, match="stack"):
        decode_pixels(encode_pages((RGB, {}), (RGB[:30, :20], {})))


@pytest.mark.parametrize(
    "pages",
    [
        [(RGB, {"subifds": 1}), (RGB[::2, ::2], {"subfiletype": 1})],
        [(RGB, {}), (RGB[::2, ::2], {}), (RGB[::4, ::4], {})],
        [(RGB, {}), (RGB[:8, :8], {"subfiletype": 1})],
        [(RGB[:8, :8], {"subfiletype": 1}), (RGB, {})],
        [(RGB[::4, ::4], {"subfiletype": 1, "subifds": 1}), (RGB, {})],
    ],
    ids=["nested pyramid", "flat pyramid", "thumbnail last", "thumbnail first", "image in SubIFD of thumbnail"],
)
def test_preview_pages_are_ignored(pages):
    assert_array_equal(decode_pixels(encode_pages(*pages)), EXPECTED_PIXELS)


@pytest.mark.parametrize("compression", [None, "lzw", "zstd", "jpeg"])
def test_truncated_file_is_rejected(compression):
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_pixels(encode_tiff(RGB, compression=compression)[:-20])


def test_stack_truncated_after_first_page_is_rejected(caplog):
    content = encode_pages((GREY, {}), (GREY, {}))
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        second_page_offset = file.pages[1].offset
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_pixels(content[:second_page_offset])
    assert not caplog.text


def test_unsupported_colour_space_is_named():
    with pytest.raises(UnreadableImageError, match="CIELAB"):
        decode_pixels(encode_tiff(RGB, photometric="cielab"))


@pytest.mark.parametrize(
    ("options", "size", "reason"),
    [
        ({}, 2_000_000, "2000000×2000000 pixels are over the limit"),
        ({"tile": (16, 16)}, 100_000, "39,062,500 tiles are over the limit"),
        ({"compression": "zlib"}, 100_000, "strip or tile of 10,000,000,000 bytes is over the limit"),
    ],
    ids=["pixels", "tiles", "strip"],
)
def test_limits_are_checked_in_header(options, size, reason):
    file = io.BytesIO(encode_tiff(GREY, metadata=None, **options))
    with tifffile.TiffFile(file) as tiff_file:
        for tag in tiff_file.pages.first.tags:
            if tag.name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tag.overwrite(size)
    with pytest.raises(UnreadableImageError, match=reason):
        decode_pixels(file.getvalue())
